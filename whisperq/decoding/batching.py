"""Which windows are decoded together. Each has its own audio, language and prompt, so none affects another's text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from whisperq.audio.waveform import WINDOW_SECONDS
from whisperq.decoding.engine import Engine
from whisperq.decoding.sections import Section
from whisperq.decoding.transcript import Options, Stopwatch, Window
from whisperq.decoding.transcription import Transcription

_Batch = list[tuple[Transcription, Section]]
_BATCHES_SORTED = 4  # of windows; no more, so that results keep coming and a kill loses little


def spans(seconds: Iterable[float], size: int) -> Iterator[list[list[int]]]:
    """For each run of recordings in turn, their places in batches of like length."""
    held, windows = dict[int, float](), 0.0

    def batches() -> list[list[int]]:
        ordered = sorted(held, key=held.__getitem__)
        return [ordered[first : first + size] for first in range(0, len(ordered), size)]

    for place, own in enumerate(seconds):
        held[place], windows = own, windows + max(1, own / WINDOW_SECONDS)
        if size == 1 or windows >= size * _BATCHES_SORTED:
            yield batches()
            held, windows = {}, 0
    yield batches()


def likeness(window: Window, options: Options) -> tuple[Options, int]:
    """Equal for windows that can share a batch: those with the same options, and prompts of one length."""
    return replace(options, deadline=0, cancelled=None), len(window.prompt)


def next_batches(transcriptions: Iterable[Transcription], size: int) -> list[_Batch]:
    """Up to `size` windows: one from each of the first transcriptions, and more of theirs if there is room."""
    busy = list(islice((transcription for transcription in transcriptions if transcription.ready(1)), size))
    batches: dict[tuple[Options, int], _Batch] = defaultdict(list)
    spare = size - len(busy)
    for transcription in busy:
        sections = transcription.ready(1 + spare)
        spare -= len(sections) - 1
        for section in sections:
            batches[likeness(*transcription.window(section))].append((transcription, section))
    return list(batches.values())


def decode(engine: Engine, batch: _Batch, watch: Stopwatch) -> None:
    """If the engine raises, the transcriptions are as they were."""
    if not (batch := [(transcription, section) for transcription, section in batch if not transcription.finished]):
        return
    windows, asked = zip(*(transcription.window(section) for transcription, section in batch), strict=True)
    deadline = max(options.deadline for options in asked)
    options = replace(
        asked[0], deadline=deadline, cancelled=lambda: all(transcription.cancelled for transcription, _ in batch)
    )
    results = list(zip(batch, engine.decode(list(windows), options, watch), strict=True))
    for (transcription, section), decoded in results:
        transcription.add(section, decoded)
