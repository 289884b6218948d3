"""From a caller's options to what one model is asked to do: the saved settings filled in, and the rest checked."""

import time
from collections.abc import Mapping
from logging import INFO, WARNING

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.record import Settings
from whisperq.decoding.transcript import Options
from whisperq.errors import InputError
from whisperq.options import DecodingOptions
from whisperq.system.progress import log

AUTO = "auto"  # as a language: detect it, whatever the model was saved with


class Requests:
    def __init__(self, checkpoint: Checkpoint, refusals: Mapping[str, str]) -> None:
        self.stored = Settings()  # the defaults
        self._checkpoint, self._vocabulary = checkpoint, checkpoint.vocabulary
        self.refusals = refusals
        self._said: set[str] = set()

    def of(self, asked: DecodingOptions, scores: bool = False) -> Options:
        wanted = {
            "timestamps": asked.timestamps,
            "timeout": asked.timeout,
            "words": asked.word_timestamps,
            "temperature": asked.temperature,
        }
        if lacked := next((ability for ability in self.refusals if wanted[ability]), None):
            raise InputError(self.refusals[lacked])
        language, among = self._language(asked)
        return Options(
            asked.timestamps,
            asked.max_tokens,
            deadline=time.perf_counter() + (asked.timeout or float("inf")),
            task=self._task(asked),
            temperature=asked.temperature,
            languages=among,
            words=asked.word_timestamps,
            scores=scores,
            language=language,
            prompt=self._prompt(asked),
            timed="timestamps" not in self.refusals,
        )

    def _task(self, asked: DecodingOptions) -> str:
        if (task := asked.task or self._vocabulary.default_task) == "translate" and not self._vocabulary.languages:
            raise InputError("This model is English-only, and cannot translate. Use a multilingual one.")
        if task == "translate" and asked.task is None:
            self._say_once("was saved to translate, so it writes English. To transcribe, pass --task transcribe")
        return task

    def _language(self, asked: DecodingOptions) -> tuple[str | None, tuple[str, ...]]:
        """(the language, ()), or (None, those that detection is limited to)"""
        vocabulary, name = self._vocabulary, asked.language
        names = asked.languages
        if not (name or names) and (name := self.stored.language):
            self._say_once(f"runs with its stored --language {name}. To detect it, pass --language auto", INFO)
        elif not name and names is None and (names := self.stored.languages):
            self._say_once(f"runs with its stored --languages {','.join(names)}", INFO)
        among = vocabulary.languages_among(names or ())
        if name and name.strip().lower() != AUTO:
            language = vocabulary.language(name)
            if asked.languages and language not in among:
                listed = ",".join(among)
                raise InputError(f"--language {language} is not among --languages {listed}. Drop one of the two.")
            return language, ()
        if len(among) == 1 or not vocabulary.languages:
            return (*among, "en")[0], ()
        if not (name or among) and (saved := vocabulary.default_language):
            self._say_once(f"was saved with the language '{saved}', so none is detected. For another, pass --language")
            return vocabulary.language(None), ()
        return None, among

    def _prompt(self, asked: DecodingOptions) -> tuple[int, ...]:
        if (text := asked.prompt) is None and (text := self.stored.prompt):
            self._say_once("runs with its stored prompt. For none, pass --prompt ''", INFO)
        most = self._checkpoint.shape.text_positions // 2
        if len(self._vocabulary.prompt(text, most + 1)) > most:
            self._say_once(f"takes a prompt of {most - 1} tokens, so only the end of a longer one is used")
        return self._vocabulary.prompt(text, most)

    def _say_once(self, setting: str, level: int = WARNING) -> None:
        if setting not in self._said:
            self._said.add(setting)
            log.log(level, "%s %s.", self._checkpoint.name, setting)
