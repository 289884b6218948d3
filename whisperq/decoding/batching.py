"""Which windows are decoded together. Each has its own audio, language and prompt, so none affects another's text."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from whisperq.decoding.engine import Engine
from whisperq.decoding.job import Job
from whisperq.decoding.stretch import Stretch
from whisperq.decoding.transcript import Options, Stopwatch
from whisperq.errors import check_positive

_Batch = list[tuple[Job, Stretch]]


class Scheduler:
    """For jobs that come at any time. They take turns, and one's failure is its own."""

    def __init__(self, engine: Engine, batch_size: int) -> None:
        check_positive(batch_size=batch_size)
        self._engine, self._size = engine, batch_size
        self._arrived: deque[Job] = deque()
        self._waiting: list[Job] = []

    def __len__(self) -> int:
        """The jobs that `step` has not yet returned as finished."""
        return len(self._arrived) + len(self._waiting)

    def add(self, job: Job) -> None:
        """From any thread."""
        self._arrived.append(job)

    def step(self, watch: Stopwatch | None = None) -> list[Job]:
        """Decodes up to `batch_size` windows, and returns the jobs that moved on or finished. It does not raise.

        A job that had its turn goes behind all the others, even those that arrived meanwhile.
        """
        self._admit()
        for job in self._waiting:
            if job.cancelled:
                job.settle()
        batches = next_batches(self._waiting, self._size)
        for batch in batches:
            self._decode(batch, watch or Stopwatch())
        served = settle(batches)
        ended = [job for job in self._waiting if job.finished and job not in served]
        self._waiting = [job for job in self._waiting if not (job.finished or job in served)]
        self._admit()
        self._waiting += [job for job in served if not job.finished]
        return [*served, *ended]

    def _admit(self) -> None:
        while self._arrived:
            self._waiting.append(self._arrived.popleft())

    def _decode(self, batch: _Batch, watch: Stopwatch) -> None:
        try:
            decode(self._engine, batch, watch)
        except Exception as error:
            jobs = _jobs_in([batch])
            if len(jobs) == 1:
                return jobs[0].fail(error)
            for job in jobs:  # alone, it shows whose fault that was
                self._decode([pair for pair in batch if pair[0] is job], watch)


def next_batches(jobs: Iterable[Job], size: int) -> list[_Batch]:
    """Up to `size` windows: one from each of the first jobs, and more of theirs if there is room.

    Windows share a batch if they have the same options, and prompts of one length.
    """
    busy = list(islice((job for job in jobs if job.ready(1)), size))
    batches: dict[tuple[Options, int], _Batch] = defaultdict(list)
    spare = size - len(busy)
    for job in busy:
        stretches = job.ready(1 + spare)
        spare -= len(stretches) - 1
        for stretch in stretches:
            window, options = job.window(stretch)
            batches[replace(options, deadline=0), len(window.prompt)].append((job, stretch))
    return list(batches.values())


def decode(engine: Engine, batch: _Batch, watch: Stopwatch) -> None:
    """If the engine raises, the jobs are as they were."""
    if not (batch := [(job, stretch) for job, stretch in batch if not job.finished]):
        return
    windows, asked = zip(*(job.window(stretch) for job, stretch in batch), strict=True)
    deadline = max(options.deadline for options in asked)
    options = replace(asked[0], deadline=deadline, cancelled=lambda: all(job.cancelled for job, _ in batch))
    results = list(zip(batch, engine.decode(list(windows), options, watch), strict=True))
    for (job, stretch), decoded in results:
        job.add(stretch, decoded)


def settle(batches: Sequence[_Batch]) -> list[Job]:
    """Returns the jobs that these batches served."""
    for job in (jobs := _jobs_in(batches)):
        job.settle()
    return jobs


def _jobs_in(batches: Sequence[_Batch]) -> list[Job]:
    return list(dict.fromkeys(job for batch in batches for job, _ in batch))
