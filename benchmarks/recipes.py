"""Recipes side by side: the time to make each, its size, and its KL divergence from the float model.

python -m benchmarks.recipes MODEL RECIPE... --calibration SRC [--data SRC]... --out DIR

The divergence is measured on clips of the calibration source that calibration never saw, which is the way to tune, and
then on each --data. The first recipe is the one that the others are held against. Checkpoints already in DIR are
reused, and have no time.

Against stock-w4a16 on base with 32 clips, the targets for w4a16 are at most its time, and 0.5, 0.34 and 0.27 of its
divergence in English, German and Chinese, from an export of 46.5 MB.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import whisperq
import whisperq.quantization.oneshot  # so that the first recipe is not charged for the import
from whisperq.checkpoint import open_checkpoint
from whisperq.data.clip import ClipSet
from whisperq.data.selection import selecting
from whisperq.decoding.teacher_forcing import ForcedTranscript
from whisperq.quantization.build import Quantizer
from whisperq.quantization.recipes import load_recipe
from whisperq.reporting.markdown import table
from whisperq.runtimes import EXPORTERS
from whisperq.system.tables import Table, with_interval

_RESAMPLES = 2000


def ratio(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Of two sums over the same clips, with a paired bootstrap's 95% interval."""
    draws = np.random.default_rng(0).integers(len(ours), size=(_RESAMPLES, len(ours)))
    low, high = np.percentile(ours[draws].sum(axis=1) / theirs[draws].sum(axis=1), [2.5, 97.5])
    return with_interval(ours.sum() / theirs.sum(), None if ours is theirs else (low, high), ".2f")


def divergences(model: str, folders: Sequence[Path], clips: ClipSet, threads: int) -> list[list[str]]:
    """For each folder, its millinats a token and their ratio to the first folder's."""
    teacher = whisperq.load(model, "onnx", threads=threads)
    lessons = [ForcedTranscript.of(teacher, clip.audio(), clip.language) for clip in clips.clips]
    tokens = sum(len(lesson.expected) for lesson in lessons)
    students = (whisperq.load(folder, "onnx", threads=threads) for folder in folders)
    nats = [np.array([lesson.divergence(student).nats for lesson in lessons]) for student in students]
    return [[f"{1000 * own.sum() / tokens:.2f}", ratio(own, nats[0])] for own in nats]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--calibration", required=True)
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--data", action="append", default=[])
    parser.add_argument("--limit", type=int, default=32)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()

    base, threads = open_checkpoint(arguments.model), arguments.threads
    recipes = [load_recipe(recipe, base.shape) for recipe in arguments.recipes]
    rows = {}
    with selecting() as select:
        tuning, held_out = select.both(arguments.calibration, arguments.samples, arguments.calibration, arguments.limit)
        for recipe in recipes:
            folder, seconds = arguments.out / recipe.name, ""
            quantizer = Quantizer(base, tuning, threads=threads)  # anew, so that each recipe pays for transcribing
            if not quantizer.already_built(recipe, folder):
                started = time.perf_counter()
                quantizer.build(recipe, folder)
                seconds = f"{time.perf_counter() - started:.0f}"
            saved = open_checkpoint(folder)
            sizes = saved.size_bytes, open_checkpoint(EXPORTERS["onnx"].bundle(saved)).size_bytes
            rows[recipe.name] = [recipe.name, seconds, *(f"{size / 1e6:.1f}" for size in sizes)]

        header = ["recipe", "s to make", "MB", "MB in ONNX"]
        folders = [arguments.out / name for name in rows]
        for clips in [held_out, *(select.evaluation(source, arguments.limit) for source in arguments.data)]:
            header += [f"{Path(clips.source).name}: millinats a token", "against the first"]
            for row, cells in zip(rows.values(), divergences(arguments.model, folders, clips, threads), strict=True):
                row += cells
    print(table(Table(header, list(rows.values()))))


if __name__ == "__main__":
    main()
