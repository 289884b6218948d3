"""A checkpoint's tokenizer and special tokens."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from whisperq.errors import InputError, first_line
from whisperq.files import read_json
from whisperq.languages import language_code

# Whisper's English-only models end their text with this id. The multilingual ones have one more text token.
_ENGLISH_ONLY_END = 50256
_SUPPRESSION_KEYS = ("suppress_tokens", "begin_suppress_tokens")


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer = field(repr=False)
    start: int
    end: int
    no_timestamps: int  # the timestamps follow it, 20 ms apart
    transcribe: int | None
    languages: dict[str, int]  # empty for an English-only model
    default_language: str | None  # what a fine-tuned checkpoint fixes
    suppress: tuple[int, ...]
    suppress_first: tuple[int, ...]
    generation_config: dict[str, Any] = field(repr=False)  # complete, for other programs to read

    @classmethod
    def read(cls, folder: Path, config: dict[str, Any]) -> "Vocabulary":
        """Ids come from the tokenizer, because fine-tuned checkpoints often carry a stale generation config."""
        tokenizer = _read_tokenizer(folder)
        added = {token.content: index for index, token in tokenizer.get_added_tokens_decoder().items()}

        def special(name: str) -> int:
            index = tokenizer.token_to_id(f"<|{name}|>")
            if index is None or index >= config["vocab_size"]:
                raise InputError(f"The tokenizer in {folder} has no usable <|{name}|>. Copy the base model's files.")
            return int(index)

        start, end, no_timestamps = special("startoftranscript"), special("endoftext"), special("notimestamps")
        saved = folder / "generation_config.json"
        generation = read_json(saved) if saved.is_file() else {}
        if generation.get("no_timestamps_token_id", no_timestamps) != no_timestamps:
            raise InputError(
                f"The tokenizer in {folder} and its generation_config.json disagree about <|notimestamps|>, "
                "so they come from different models. Copy both from the base model."
            )
        multilingual = generation.get("is_multilingual", end != _ENGLISH_ONLY_END)
        tags = {tag: index for tag, index in added.items() if multilingual and re.fullmatch(r"<\|[a-z]{2,3}\|>", tag)}
        tags = dict(sorted(tags.items(), key=lambda item: item[1]))
        suppression = {key: generation.get(key, config.get(key)) or [] for key in _SUPPRESSION_KEYS}
        generation |= suppression | {
            "decoder_start_token_id": start,
            "eos_token_id": end,
            "pad_token_id": end,
            "no_timestamps_token_id": no_timestamps,
            "is_multilingual": multilingual,
            "max_length": config["max_target_positions"],
        }
        generation.pop("_from_model_config", None)
        if multilingual:
            generation["lang_to_id"] = tags
            generation["task_to_id"] = {task: special(task) for task in ("transcribe", "translate")}
        suppress, suppress_first = (
            tuple(token for token in suppression[key] if 0 <= token < config["vocab_size"]) for key in _SUPPRESSION_KEYS
        )
        fixed = generation.get("language")
        return cls(
            tokenizer=tokenizer,
            start=start,
            end=end,
            no_timestamps=no_timestamps,
            transcribe=special("transcribe") if multilingual else None,
            languages={tag[2:-2]: index for tag, index in tags.items()},
            default_language=language_code(fixed) if multilingual and isinstance(fixed, str) else None,
            suppress=suppress,
            suppress_first=suppress_first,
            generation_config=generation,
        )

    def language(self, name: str | None) -> str | None:
        """The code to decode with. None means that the model has to detect it."""
        code = language_code(name) if name else self.default_language
        if not self.languages:
            if code not in (None, "en"):
                raise InputError(f"This model is English-only, and cannot transcribe '{name}'. Use a multilingual one.")
            return "en"
        if code is not None and code not in self.languages:
            raise InputError(f"This model has no language '{name}'. It knows: {' '.join(sorted(self.languages))}.")
        return code

    def prefix(self, language: str, timestamps: bool = False) -> list[int]:
        """What the decoder is given before it writes."""
        task = [] if self.transcribe is None else [self.languages[language], self.transcribe]
        return [self.start, *task, *([] if timestamps else [self.no_timestamps])]

    def is_timestamp(self, token: int) -> bool:
        return self.no_timestamps < token <= self.no_timestamps + 1501

    def decode(self, tokens: Sequence[int]) -> str:
        # Tokens that a fine-tune added come after the timestamps, and are text.
        text = [token for token in tokens if token < self.end or token > self.no_timestamps + 1501]
        return str(self.tokenizer.decode(text, skip_special_tokens=False))

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


def _read_tokenizer(folder: Path) -> Tokenizer:
    has_fast, has_slow = (folder / "tokenizer.json").is_file(), (folder / "vocab.json").is_file()
    if not (has_fast or has_slow):
        raise InputError(
            f"{folder} has no tokenizer files. Save the base model's processor there: "
            "WhisperProcessor.from_pretrained(BASE_MODEL).save_pretrained(FOLDER)."
        )
    try:
        if has_fast:
            return Tokenizer.from_file(str(folder / "tokenizer.json"))
        from transformers import WhisperTokenizer

        return WhisperTokenizer.from_pretrained(folder).backend_tokenizer
    except Exception as error:  # tokenizers raises the bare class
        raise InputError(
            f"The tokenizer in {folder} cannot be read ({first_line(error)}). Copy it again from the base model."
        ) from error
