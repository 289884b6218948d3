"""A loaded model: recordings of any length in, transcripts out."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from whisperq.checkpoint import Checkpoint
from whisperq.decoding.engine import Engine, Execution
from whisperq.decoding.job import Audio, Job, seconds_of
from whisperq.decoding.transcript import Options, Stopwatch, Transcript
from whisperq.errors import InputError, check_positive

_BATCHES_SORTED = 16  # recordings are sorted by length this many batches at a time, so results keep coming


class Model:
    """What `whisperq.load` returns."""

    def __init__(self, engine: Engine, checkpoint: Checkpoint) -> None:
        self.engine = engine
        self.checkpoint = checkpoint

    @property
    def execution(self) -> Execution:
        return self.engine.execution

    def transcribe(
        self,
        audio: Audio,
        language: str | None = None,
        *,
        timestamps: bool = False,
        max_tokens: int | None = None,
        timeout: float | None = None,
    ) -> Transcript:
        """Transcribes a file, or a float array at 16 kHz, of any length.

        `max_tokens` holds for each 30 s window, and `timeout` (seconds) for the whole call.
        """
        return self.transcribe_batch([audio], language, timestamps=timestamps, max_tokens=max_tokens, timeout=timeout)[
            0
        ]

    def transcribe_batch(
        self,
        audios: Sequence[Audio],
        language: str | Sequence[str | None] | None = None,
        *,
        batch_size: int | None = None,
        timestamps: bool = False,
        max_tokens: int | None = None,
        timeout: float | None = None,
    ) -> list[Transcript]:
        """Decodes `batch_size` windows at a time (default: one for each recording). Similar lengths batch best."""
        check_positive(batch_size=batch_size, max_tokens=max_tokens, timeout=timeout)
        languages = [language] * len(audios) if language is None or isinstance(language, str) else language
        if len(languages) != len(audios):
            raise InputError(f"Got {len(languages)} languages for {len(audios)} recordings. Give one, or one for each.")

        started, watch = time.perf_counter(), Stopwatch()
        options = Options(timestamps, max_tokens, started + (timeout or float("inf")))
        vocabulary = self.checkpoint.vocabulary
        jobs = [Job(audio, code, vocabulary, timestamps) for audio, code in zip(audios, languages, strict=True)]
        waiting = ((job, start, window) for job in jobs for start, window in job.windows())
        while batch := list(islice(waiting, batch_size or len(jobs))):
            results = self.engine.decode([window for _, _, window in batch], options, watch)
            for (job, start, window), decoded in zip(batch, results, strict=True):
                job.add(start, window, decoded)
        elapsed = time.perf_counter() - started - watch.excluded
        return [job.transcript(elapsed, dict(watch.seconds)) for job in jobs]

    def transcribe_many(
        self,
        audios: Sequence[Audio],
        language: str | None = None,
        *,
        batch_size: int = 1,
        timestamps: bool = False,
        max_tokens: int | None = None,
        timeout: float | None = None,
    ) -> Iterator[Transcript | InputError]:
        """Yields a result for each recording, in order, having batched those of similar length.

        A recording that cannot be read yields its error, and the rest go on. `timeout` holds for each batch.
        """
        check_positive(batch_size=batch_size, max_tokens=max_tokens, timeout=timeout)
        self.checkpoint.vocabulary.language(language)
        run = partial(self.transcribe_batch, timestamps=timestamps, max_tokens=max_tokens, timeout=timeout)

        def attempt(indices: list[int]) -> dict[int, Transcript | InputError]:
            try:
                batch = [audios[index] for index in indices]
                return dict(zip(indices, run(batch, language, batch_size=batch_size), strict=True))
            except InputError as error:
                if len(indices) == 1:
                    return {indices[0]: error}
                return {index: attempt([index])[index] for index in indices}

        span = batch_size * _BATCHES_SORTED if batch_size > 1 else 1
        for first in range(0, len(audios), span):
            indices = list(range(first, min(first + span, len(audios))))
            ordered = sorted(indices, key=lambda index: seconds_of(audios[index])) if batch_size > 1 else indices
            results: dict[int, Transcript | InputError] = {}
            for start in range(0, len(ordered), batch_size):
                results |= attempt(ordered[start : start + batch_size])
            yield from (results[index] for index in indices)
