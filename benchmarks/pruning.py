"""A pruned checkpoint against the same recipe with no pruning, both folded and merged.

python -m benchmarks.pruning FLOAT_MODEL PLAIN PRUNED SRC[,CONDITION]...

Targets on large-v3-turbo in W8A8: the encoder 1.4 times as fast; an export of at most 650 MB; at most 10 millinats
more in English, and 25 in German, Chinese and café noise at 5 dB; at most twice `w8a8`'s time to make, and 10 GB.
"""

import argparse
import time
from collections.abc import Sequence
from itertools import product

import numpy as np

import whisperq
from benchmarks.thinning import clips_of
from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.decoding import DEFAULT_FOLD, Model
from whisperq.decoding.merging import DEFAULT_MERGE
from whisperq.decoding.sinks import find_sinks, sinks_of
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript, encoded_by
from whisperq.options import DataOptions
from whisperq.reporting.markdown import table
from whisperq.runtimes.onnx import OnnxRuntime
from whisperq.system.tables import Table


def compared(forced: Sequence[ForcedTranscript], models: Sequence[Model]) -> list[str]:
    divergences, seconds = [Divergence(), Divergence()], np.zeros(2)
    for each, (place, model) in product(forced, enumerate(models)):
        started, encoded = time.perf_counter(), encoded_by(model, each.audio)
        seconds[place] += time.perf_counter() - started
        divergences[place] += each.divergence_after(*encoded)
    plain, pruned = seconds
    return [f"{divergences[0].tokens:,}", *(f"{each.millinats:.1f}" for each in divergences), f"{plain / pruned:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("float_model")
    parser.add_argument("models", nargs=2)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--limit", type=int, default=12)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    teacher = whisperq.load(arguments.float_model, threads=arguments.threads, fold=DEFAULT_FOLD)
    settings = {"threads": arguments.threads, "fold": DEFAULT_FOLD, "merge": DEFAULT_MERGE}
    models, rows = [whisperq.load(name, **settings) for name in arguments.models], []
    with selecting(DataOptions(seed=1)) as select:  # the first clips of seed 0 were tuned on
        for name, clips in [clips_of(source, select, arguments.limit) for source in arguments.sources]:
            forced = [ForcedTranscript.of(teacher, clip.audio(), clip.language) for clip in clips]
            rows.append([name, *compared(forced, models)])
    print(table(Table(["speech", "tokens", "millinats, plain", "pruned", "the encoder's speed"], rows)))
    sizes = (open_checkpoint(OnnxRuntime().bundle(model.checkpoint)).size_bytes / 1e6 for model in models)
    print("Exports: {:.0f} and {:.0f} MB.".format(*sizes))
    before, after = set(sinks_of(teacher.checkpoint)), set(find_sinks(models[1].checkpoint.weights))
    print(f"Of {len(before)} attention sinks, {len(before & after)} remain. {len(after - before)} are new.")


if __name__ == "__main__":
    main()
