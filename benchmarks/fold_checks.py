"""What folding costs, against the same model unfolded.

python -m benchmarks.fold_checks MODEL SRC... [--edges] [--merge 50]

Targets: at most 0.2 WER points on LibriSpeech test-clean, and 0.4 on test-other.
`--edges` checks language detection, timestamps, 1 s clips and silence instead, on a few clips of each source.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy import BATCH, compared, load_bare
from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.data.clip import Clip
from whisperq.data.selection import selecting
from whisperq.decoding.folding import DEFAULT_FOLD
from whisperq.decoding.transcript import RUNAWAYS, Transcript
from whisperq.reporting.markdown import table
from whisperq.scoring.error_counts import units
from whisperq.system.tables import Table


class Pair:
    def __init__(self, model: str, merge: int | None) -> None:
        self._models = [load_bare(model, None), load_bare(model, DEFAULT_FOLD, merge=merge)]

    def transcribe(
        self, audios: list[Floats], languages: Sequence[str | None], **options: Any
    ) -> list[list[Transcript]]:
        """[unfolded, folded]"""
        return [model.transcribe_batch(audios, languages, batch_size=BATCH, **options) for model in self._models]


def cost(name: str, clips: Sequence[Clip], results: list[list[Transcript]]) -> list[str]:
    again = sum(result.unfolded_windows for result in results[1])
    return [name, str(len(clips)), *compared(clips, *results), str(again)]


def print_edges(pair: Pair, clips: Sequence[Clip]) -> list[str]:
    """Returns the row for timestamped decoding."""
    audios, languages = [clip.audio() for clip in clips], [clip.language for clip in clips]
    detected = pair.transcribe(audios, [None] * len(clips), max_tokens=1)
    right = [sum(result.language == code for result, code in zip(part, languages, strict=True)) for part in detected]
    print(f"Language detected rightly: {right[0]} of {len(clips)} unfolded, {right[1]} folded.")

    timed = pair.transcribe(audios, languages, timestamps=True)
    spoken = [(a.segments, b.segments) for a, b in zip(*timed, strict=True) if a.segments and b.segments]
    shifts = [abs(a[-1].end - b[-1].end) for a, b in spoken]
    print(
        f"Timestamps: as many segments on {sum(len(a) == len(b) for a, b in spoken)} of {len(spoken)} clips. The last "
        f"one's end moves by {np.median(shifts):.2f} s at the median, and {max(shifts):.2f} s at most."
    )

    rng = np.random.default_rng(0)
    quiet = [
        rng.normal(0, level, seconds * SAMPLE_RATE).astype(np.float32) for level in (0, 1e-3) for seconds in (1, 5, 15)
    ]
    middles = [audio[len(audio) // 2 :][:SAMPLE_RATE] for audio in audios]
    for name, cuts, codes in (
        ("1 s cuts", middles, languages),
        ("Silence and faint noise", quiet, ["en"] * len(quiet)),
    ):
        results = pair.transcribe(cuts, codes)
        words = [[units(result.text, result.language) for result in part] for part in results]
        runaways = [sum(result.stop_reason in RUNAWAYS for result in part) for part in results]
        print(
            f"{name}: the same text on {sum(a == b for a, b in zip(*words, strict=True))} of {len(cuts)}. Unfolded and "
            f"folded, words: {[sum(map(len, part)) for part in words]}; runaways: {runaways}."
        )
    return cost("with timestamps", clips, timed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--merge", type=int, help="percent, on top of folding")
    parser.add_argument("--edges", action="store_true")
    arguments = parser.parse_args()

    pair, rows = Pair(arguments.model, arguments.merge), []
    with selecting() as select:
        sets = {Path(source).name: select.evaluation(source, arguments.limit).clips for source in arguments.sources}
        if arguments.edges:
            rows.append(print_edges(pair, [clip for clips in sets.values() for clip in clips]))
        else:
            for name, unsorted in sets.items():
                clips = sorted(unsorted, key=lambda clip: clip.samples)
                results = pair.transcribe([clip.audio() for clip in clips], [clip.language for clip in clips])
                rows.append(cost(name, clips, results))
    header = ["data", "clips", "unfolded %", "folded %", "change, points", "runaways", "decoded again"]
    print(f"\n{table(Table(header, rows))}")


if __name__ == "__main__":
    main()
