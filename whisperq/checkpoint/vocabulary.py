"""A checkpoint's tokenizer and special tokens."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from whisperq.data.languages import language_code
from whisperq.errors import InputError, first_line
from whisperq.system.files import read_json

# Whisper's English-only models end their text with this id. The multilingual ones have one more text token.
_ENGLISH_ONLY_END = 50256
_TIMESTAMPS = 1501  # 0 to 30 s, 20 ms apart
_SUPPRESSION_KEYS = ("suppress_tokens", "begin_suppress_tokens")

# The first is enough for us. Some converters and older loaders want the others.
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "normalizer.json",
)


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer = field(repr=False)
    file: Path | None  # tokenizer.json, where that alone holds the tokenizer
    start: int
    end: int
    no_timestamps: int
    timestamps: range  # which follow it; empty where a fine-tune has lost them
    added: range  # by a fine-tune, after the timestamps
    tasks: dict[str, int]  # empty for an English-only model
    languages: dict[str, int]  # empty for an English-only model
    default_language: str | None  # what a fine-tuned checkpoint fixes
    suppress: tuple[int, ...]
    suppress_first: tuple[int, ...]
    generation_config: dict[str, Any] = field(repr=False)  # complete, for other programs to read
    repairs: tuple[str, ...] = ()  # how that differs from the saved one, in words

    @property
    def default_task(self) -> str:
        return "translate" if self.tasks and self.generation_config.get("task") == "translate" else "transcribe"

    @classmethod
    def read(cls, folder: Path, config: dict[str, Any]) -> "Vocabulary":
        """Ids come from the tokenizer, because fine-tuned checkpoints often carry a stale generation config."""
        tokenizer, file = _read_tokenizer(folder)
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
        needed = {
            "decoder_start_token_id": start,
            "eos_token_id": end,
            "pad_token_id": end,
            "no_timestamps_token_id": no_timestamps,
            "is_multilingual": multilingual,
            "max_length": config["max_target_positions"],
        }
        if multilingual:
            needed["lang_to_id"] = tags
            needed["task_to_id"] = {task: special(task) for task in ("transcribe", "translate")}
        # Checkpoints from before `language` existed fix it in the prompt's ids.
        # OpenAI's config.json forces English and every fine-tune inherits that, so there it says nothing.
        forced = _forced_tokens(generation) + [token for token in _forced_tokens(config) if token != tags.get("<|en|>")]
        fixed = generation.get("language") or next((tag for tag, index in tags.items() if index in forced), None)
        rebuilt = [f"{saved.name} is missing, and was rebuilt"]
        repairs = _repairs(generation, needed, fixed) if saved.is_file() else rebuilt
        generation |= suppression | needed | ({"language": fixed} if fixed and multilingual else {})
        if multilingual and not generation.get("task") and special("translate") in forced:
            generation["task"] = "translate"
        for key in ("_from_model_config", "forced_decoder_ids"):
            generation.pop(key, None)
        suppress, suppress_first = (
            tuple(token for token in suppression[key] if 0 <= token < config["vocab_size"]) for key in _SUPPRESSION_KEYS
        )
        # An old tokenizer lists no timestamps, so tokens that are added to it take their ids.
        zero = no_timestamps + 1
        timed = config["vocab_size"] >= zero + _TIMESTAMPS and tokenizer.id_to_token(zero) in (None, "<|0.00|>")
        timestamps = range(zero, zero + _TIMESTAMPS * timed)
        return cls(
            tokenizer=tokenizer,
            file=file,
            start=start,
            end=end,
            no_timestamps=no_timestamps,
            timestamps=timestamps,
            added=range(timestamps.stop, config["vocab_size"]),
            tasks=generation["task_to_id"] if multilingual else {},
            languages={tag[2:-2]: index for tag, index in tags.items()},
            default_language=language_code(fixed) if multilingual and isinstance(fixed, str) else None,
            suppress=suppress,
            suppress_first=suppress_first,
            generation_config=generation,
            repairs=tuple(repairs),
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

    def languages_among(self, names: Sequence[str]) -> tuple[str, ...]:
        """The codes that detection is limited to."""
        return tuple(dict.fromkeys(str(self.language(name)) for name in names))

    def prefix(self, language: str, timestamps: bool = False, task: str | None = None) -> list[int]:
        """What the decoder is given before it writes."""
        asked = [self.languages[language], self.tasks[task or self.default_task]] if self.tasks else []
        return [self.start, *asked, *([] if timestamps else [self.no_timestamps])]

    @property
    def previous(self) -> int | None:
        return self.tokenizer.token_to_id("<|startofprev|>")

    @property
    def no_speech(self) -> int | None:
        return self.tokenizer.token_to_id("<|nospeech|>") or self.tokenizer.token_to_id("<|nocaptions|>")

    def prompt(self, text: str | None, most: int) -> tuple[int, ...]:
        """The tokens that present `text` as what was said before. Of too long a text, Whisper keeps the end."""
        if not (text and text.strip()):
            return ()
        if self.previous is None:
            raise InputError("This model's tokenizer has no <|startofprev|>, so it takes no prompt. Drop --prompt.")
        return (self.previous, *self.encode(f" {text.strip()}")[1 - most :])

    def token_names(self, count: int) -> list[str]:
        """Equal in two models where the tokens mean the same. Not every tokenizer lists the timestamps."""
        names = [self.tokenizer.id_to_token(token) for token in range(count)]
        for step, token in enumerate(filter(self.is_timestamp, range(count))):
            names[token] = f"<|{step / 50:.2f}|>"
        renamed = {"<|nocaptions|>": "<|nospeech|>"}
        return [f"<|unused {at}|>" if name is None else renamed.get(name, name) for at, name in enumerate(names)]

    def is_timestamp(self, token: int) -> bool:
        return token in self.timestamps

    def is_text(self, token: int) -> bool:
        return token < self.end or token >= self.added.start

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(filter(self.is_text, tokens)), skip_special_tokens=True))

    def encode(self, text: str) -> list[int]:
        parts = re.split(r"(?<=<)(?=\|)", text)  # so that a written <|endoftext|> stays text
        return [token for part in parts for token in self.tokenizer.encode(part, add_special_tokens=False).ids]


def _forced_tokens(settings: dict[str, Any]) -> list[Any]:
    pairs = settings.get("forced_decoder_ids")
    return [pair[-1] for pair in pairs if isinstance(pair, list) and pair] if isinstance(pairs, list) else []


def _repairs(generation: dict[str, Any], needed: dict[str, Any], language: Any) -> list[str]:
    repairs = []
    # `max_length` may be any number, and the padding token is never read.
    stale = [key for key, value in needed.items() if generation.get(key) != value and key != "pad_token_id"]
    if stale := [key for key in stale if key != "max_length" or not generation.get(key)]:
        repairs.append(f"generation_config.json had stale or missing {', '.join(stale)}, now taken from the model")
    if language and not generation.get("language"):
        repairs.append(f"the old forced_decoder_ids fix the language to {language}, which is kept as the default")
    return repairs


def has_tokenizer(folder: Path) -> bool:
    return (folder / "tokenizer.json").is_file() or (folder / "vocab.json").is_file()


def _read_tokenizer(folder: Path) -> tuple[Tokenizer, Path | None]:
    if not has_tokenizer(folder):
        raise InputError(
            f"{folder} has no tokenizer files, as Trainer checkpoints often do not. Name the model that it was trained "
            "from, as in --base-model openai/whisper-small."
        )
    # transformers 4 saves added tokens beside the base model's tokenizer.json, and leaves that as it was.
    listed = read_json(path) if (path := folder / "added_tokens.json").is_file() else {}
    try:
        if (file := folder / "tokenizer.json").is_file():
            tokenizer = Tokenizer.from_file(str(file))
            # From tokenizers 1.0, which an export's requirements allow, only a compiled one can be asked anything.
            tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
            if max(listed.values(), default=0) < tokenizer.get_vocab_size():
                return tokenizer, file
        from transformers import WhisperTokenizer

        return WhisperTokenizer.from_pretrained(folder).backend_tokenizer, None
    except Exception as error:  # tokenizers raises the bare class
        raise InputError(
            f"The tokenizer in {folder} cannot be read ({first_line(error)}). Copy it again from the base model."
        ) from error
