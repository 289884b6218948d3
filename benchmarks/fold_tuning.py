"""Choosing folding's K, margin, tail and spacing, on tuning audio only.

python -m benchmarks.fold_tuning openai/whisper-base --data SRC

WER is too noisy to steer by. The measure is the KL divergence from the unfolded model's next-token
distribution, along the unfolded model's own transcript. Clips are cut to between 1 and 12 s, where folding
removes the most.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

import whisperq
from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.data.selection import selecting
from whisperq.decoding.folding import DEFAULT_FOLD, Layout, lay_out
from whisperq.decoding.sinks import sinks_of
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript
from whisperq.reporting.markdown import table
from whisperq.system.tables import Table

# (K, margin, tail, growth)
SETTINGS = [(16, 50, 8, 1.5), (16, 25, 8, 1.5), (16, 50, 8, 1), (8, 50, 8, 1.5), (32, 50, 8, 1.5)]


def layouts(sinks: Sequence[int]) -> dict[str, Callable[[int], Layout]]:
    def unweighted(samples: int) -> Layout:
        layout = lay_out(samples, DEFAULT_FOLD, sinks)
        return replace(layout, log_weights=0 * layout.log_weights)

    tried: dict[str, Callable[[int], Layout]] = {
        f"K {k}, margin {m}, tail {t}, growth {g}": partial(lay_out, fold=k, sinks=sinks, margin=m, tail=t, growth=g)
        for k, m, t, g in SETTINGS
    }
    return tried | {"without the sinks": partial(lay_out, fold=DEFAULT_FOLD), "without ln K": unweighted}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--limit", type=int, default=56)
    arguments = parser.parse_args()
    model = whisperq.load(arguments.model, "onnx")
    tried = layouts(sinks_of(model.checkpoint))
    divergences: dict[str, Divergence] = defaultdict(Divergence)
    frames = defaultdict(list)
    rng = np.random.default_rng(0)
    with selecting() as select:
        for clip in select.evaluation(arguments.data, arguments.limit).clips:
            lesson = ForcedTranscript.of(model, clip.audio()[: int(rng.uniform(1, 12) * SAMPLE_RATE)], clip.language)
            for name, make in tried.items():
                layout = make(len(lesson.audio))
                divergences[name] += lesson.divergence(model, layout)
                frames[name].append(len(layout.positions))
    rows = [[name, f"{np.mean(frames[name]):.0f}", f"{divergences[name].millinats:.2f}"] for name in tried]
    print(table(Table(["layout", "frames", "KL, millinats a token"], rows)))


if __name__ == "__main__":
    main()
