"""A loaded model: recordings of any length in, transcripts out."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Checkpoint
from whisperq.decoding.engine import Engine, Execution
from whisperq.decoding.job import Attempt, Audio, CutJob, Job, Request, seconds_of
from whisperq.decoding.longform import TimedJob
from whisperq.decoding.transcript import Decoded, Options, Stopwatch, Transcript, Window
from whisperq.errors import InputError, check_positive
from whisperq.options import DecodingOptions
from whisperq.system.forking import never_free_in_a_child
from whisperq.system.progress import log

_Texts = Mapping[str, str]
_Languages = Sequence[str | None]
_BATCHES_SORTED = 16  # recordings are sorted by length this many batches at a time, so results keep coming


class Model:
    """What `whisperq.load` returns."""

    def __init__(
        self, engine: Engine, checkpoint: Checkpoint, bare_clips: bool = False, refusals: _Texts | None = None
    ) -> None:
        """With `bare_clips`, a clip that fits one window is decoded once as it is, so that the model's faults show.

        `refusals` has a message under `timestamps` and under `timeout`, where the runtime lacks them.
        """
        self._refusals = refusals or {}
        self._bare_clips = bare_clips
        self.engine = engine
        self.checkpoint = checkpoint
        self._said: set[str] = set()
        never_free_in_a_child(self)

    @property
    def execution(self) -> Execution:
        return self.engine.execution

    def transcribe(
        self,
        audio: Audio,
        language: str | None = None,
        *,
        task: str | None = None,
        prompt: str | None = None,
        timestamps: bool = False,
        max_tokens: int | None = None,
        timeout: float | None = None,
        channel: int | None = None,
        track: int | None = None,
    ) -> Transcript:
        """Transcribes a file, or a float array at 16 kHz, of any length.

        `prompt` and `max_tokens` hold for each 30 s window, and `timeout` (seconds) for the whole call. With no
        `task` or `language`, those that the checkpoint was saved with apply.
        """
        [result] = self.transcribe_batch(
            [audio],
            language,
            task=task,
            prompt=prompt,
            timestamps=timestamps,
            max_tokens=max_tokens,
            timeout=timeout,
            channel=channel,
            track=track,
        )
        return result

    def transcribe_batch(
        self,
        audios: Sequence[Audio],
        language: str | Sequence[str | None] | None = None,
        *,
        batch_size: int | None = None,
        task: str | None = None,
        prompt: str | None = None,
        timestamps: bool = False,
        max_tokens: int | None = None,
        timeout: float | None = None,
        channel: int | None = None,
        track: int | None = None,
    ) -> list[Transcript]:
        """Decodes `batch_size` windows at a time (default: one for each recording). Similar lengths batch best."""
        check_positive(batch_size=batch_size, timeout=timeout)
        languages = [language] * len(audios) if language is None or isinstance(language, str) else language
        if len(languages) != len(audios):
            raise InputError(f"Got {len(languages)} languages for {len(audios)} recordings. Give one, or one for each.")
        asked = self._request(DecodingOptions(None, task, prompt, timestamps, max_tokens, channel=channel, track=track))
        return list(map(or_raise, self._run(audios, languages, batch_size or len(audios), asked, timeout)))

    def transcribe_many(
        self,
        audios: Sequence[Audio],
        language: str | None = None,
        *,
        batch_size: int = 1,
        task: str | None = None,
        prompt: str | None = None,
        timestamps: bool = False,
        max_tokens: int | None = None,
        timeout: float | None = None,
        channel: int | None = None,
        track: int | None = None,
        languages: str | Sequence[str] | None = None,
        word_timestamps: bool = False,
        temperature: float = 0,
    ) -> Iterator[Transcript | InputError]:
        """Yields a result for each recording, in order, having batched those of similar length.

        A recording that cannot be read yields its error, and the rest go on. `timeout` holds for each batch.
        """
        check_positive(batch_size=batch_size, timeout=timeout)
        asked = self._request(DecodingOptions(None, task, prompt, timestamps, max_tokens, channel=channel, track=track))
        span = batch_size * _BATCHES_SORTED if batch_size > 1 else 1
        for first in range(0, len(audios), span):
            indices = list(range(first, min(first + span, len(audios))))
            ordered = sorted(indices, key=lambda index: seconds_of(audios[index])) if batch_size > 1 else indices
            results: dict[int, Transcript | InputError] = {}
            for start in range(0, len(ordered), batch_size):
                batch = ordered[start : start + batch_size]
                found = self._run([audios[at] for at in batch], [language] * len(batch), batch_size, asked, timeout)
                results.update(zip(batch, found, strict=True))
            yield from (results[index] for index in indices)

    def decode_windows(self, audios: Sequence[Floats], languages: Sequence[str | None]) -> list[Decoded]:
        """What the decoder writes for each window of at most 30 s, with no skipping and no second try at a loop."""
        codes = map(self.checkpoint.vocabulary.language, languages)
        options = Options(task=self.checkpoint.vocabulary.default_task)
        return self.engine.decode(list(map(Window, audios, codes)), options, Stopwatch())

    def _request(self, asked: DecodingOptions) -> Request:
        vocabulary = self.checkpoint.vocabulary
        if (task := asked.task or vocabulary.default_task) == "translate" and not vocabulary.languages:
            raise InputError("This model is English-only, and cannot translate. Use a multilingual one.")
        if task == "translate" and asked.task is None:
            self._say_once("was saved to translate, so it writes English. To transcribe, pass --task transcribe")
        words = vocabulary.prompt(asked.prompt, most=self.checkpoint.shape.text_positions // 2)
        options = Options(asked.timestamps, asked.max_tokens, task=task)
        return Request(options, words, self._bare_clips, channel=asked.channel, track=asked.track)

    def _say_once(self, setting: str) -> None:
        if setting not in self._said:
            self._said.add(setting)
            log.warning("%s %s.", self.checkpoint.name, setting)

    def _run(
        self, audios: Sequence[Audio], languages: _Languages, batch_size: int, asked: Request, timeout: float | None
    ) -> list[Transcript | InputError]:
        started, watch = time.perf_counter(), Stopwatch()
        options = replace(asked.options, deadline=started + (timeout or float("inf")))
        for ability, wanted in (("timestamps", options.timestamps), ("timeout", timeout)):
            if wanted and ability in self._refusals:
                raise InputError(self._refusals[ability])
        if (saved := self.checkpoint.vocabulary.default_language) and not all(languages):
            self._say_once(f"was saved with the language '{saved}', so none is detected. For another, pass --language")
        kind = CutJob if "timestamps" in self._refusals else TimedJob
        jobs = [kind(*pair, self.checkpoint, asked) for pair in zip(audios, languages, strict=True)]
        waiting: deque[Job] = deque(jobs)
        while batch := _fill(waiting, batch_size):
            for timestamps, length in sorted({attempt.form for _, attempt in batch}):
                alike = [(job, attempt) for job, attempt in batch if attempt.form == (timestamps, length)]
                windows = [attempt.window for _, attempt in alike]
                results = self.engine.decode(windows, replace(options, timestamps=timestamps), watch)
                for (job, attempt), decoded in zip(alike, results, strict=True):
                    job.add(attempt, decoded)
        elapsed = time.perf_counter() - started - watch.excluded
        return [job.error or job.transcript(elapsed, dict(watch.seconds)) for job in jobs]


def or_raise(result: Transcript | InputError) -> Transcript:
    if isinstance(result, InputError):
        raise result
    return result


def _fill(waiting: deque[Job], size: int) -> list[tuple[Job, Attempt]]:
    """The next batch, from the first jobs that have work. Finished jobs leave the queue."""
    batch: list[tuple[Job, Attempt]] = []
    busy = []
    while waiting and len(batch) < size:
        job = waiting.popleft()
        if attempts := job.attempts(size - len(batch)):
            batch += [(job, attempt) for attempt in attempts]
            busy.append(job)
    waiting.extendleft(reversed(busy))
    return batch
