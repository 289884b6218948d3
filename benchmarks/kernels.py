"""What whisperq's own kernels add to the divergence, against the stock graphs on the same weights.

python -m benchmarks.kernels FLOAT_MODEL MODEL... --data SRC

The teacher is the float model on the stock graphs. Target: at most 2 millinats more, on base.
"""

import argparse
import os
import random

from benchmarks.accuracy import BATCH, compared, load_bare
from whisperq.data.selection import selecting
from whisperq.decoding import Model
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript
from whisperq.kernels.library import KERNELS_VARIABLE, ORT
from whisperq.reporting.markdown import table
from whisperq.system.tables import Table


def load_on(kernels: str, model: str) -> Model:
    os.environ[KERNELS_VARIABLE] = kernels
    return load_bare(model, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="the float model first")
    parser.add_argument("--data", required=True)
    parser.add_argument("--limit", type=int, default=40)
    parser.add_argument("--forced", type=int, default=20, help="clips for the divergence")
    arguments = parser.parse_args()

    rows, teacher = [], load_on(ORT, arguments.models[0])
    with selecting() as select:
        clips = select.evaluation(arguments.data, arguments.limit).clips
        audios, languages = [clip.audio() for clip in clips], [clip.language for clip in clips]
        sample = random.Random(0).sample(clips, min(arguments.forced, len(clips)))
        transcripts = [ForcedTranscript.of(teacher, clip.audio(), clip.language) for clip in sample]
    for name in arguments.models:
        pair = [load_on(kernels, name) for kernels in (ORT, "")]
        found = [sum((each.divergence(model) for each in transcripts), Divergence()) for model in pair]
        results = (model.transcribe_batch(audios, languages, batch_size=BATCH) for model in pair)
        rows.append(
            [pair[0].execution.scheme, *(f"{each.millinats:.2f}" for each in found), *compared(clips, *results)]
        )
    header = ["scheme", "stock millinats", "own millinats", "stock %", "own %", "change, points", "runaways"]
    print(f"{len(clips)} clips, and {found[0].tokens} tokens for the divergence\n\n{table(Table(header, rows))}")


if __name__ == "__main__":
    main()
