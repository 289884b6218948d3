"""What folding and merging cost: the divergence from plain float, with the change in WER beside it.

python -m benchmarks.thinning FLOAT_MODEL SRC[,CONDITION]... --model MODEL [--model MODEL]... [--plain]

A CONDITION is as for --condition. WER is held against a source's first row: the first model folded or, with
--plain, as it is.

Targets, in millinats a token:
turbo, folded              15 in float, and 25 in W8A8
base, what merging adds    5 on clean speech, and 15 in noise and in German
"""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path

from benchmarks.accuracy import BATCH, compared, load_bare
from whisperq.data.clip import Clip
from whisperq.data.conditions import degraded, parse_conditions
from whisperq.data.selection import Selector, selecting
from whisperq.decoding import DEFAULT_FOLD, Model
from whisperq.decoding.merging import DEFAULT_MERGE
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript
from whisperq.reporting.markdown import table
from whisperq.system.tables import Table

HEADER = ["data", "row", "clips", "tokens", "millinats", "first %", "this %", "change, points", "runaways", "again"]


def clips_of(written: str, select: Selector, limit: int | None) -> tuple[str, list[Clip]]:
    """(a name, the clips) for SRC[,CONDITION]"""
    source, *conditions = written.split(",")
    clips = list(select.evaluation(source, limit).clips)
    for condition in parse_conditions(conditions):
        clips = [degraded(clip, condition, seed=0) for clip in clips]
    return ", ".join(Path(part).name for part in (source, *conditions)), clips


def rows_for(
    name: str, clips: Sequence[Clip], teacher: Model, models: dict[str, Model], forced: int
) -> list[list[str]]:
    sample = random.Random(0).sample(list(clips), min(forced, len(clips)))
    transcripts = [ForcedTranscript.of(teacher, clip.audio(), clip.language) for clip in sample]
    clips = sorted(clips, key=lambda clip: clip.samples)
    audios, languages = [clip.audio() for clip in clips], [clip.language for clip in clips]
    results = {label: model.transcribe_batch(audios, languages, batch_size=BATCH) for label, model in models.items()}
    first, rows = next(iter(results.values())), []
    for label, model in models.items():
        found = sum((transcript.divergence(model) for transcript in transcripts), Divergence())
        again = sum(result.unfolded_windows for result in results[label])
        figures = [str(len(clips)), str(found.tokens), f"{found.millinats:.1f}"]
        rows.append([name, label, *figures, *compared(clips, first, results[label]), str(again)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("float_model")
    parser.add_argument("--model", action="append", required=True)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--forced", type=int, default=20, help="clips for the divergence")
    parser.add_argument("--plain", action="store_true")
    arguments = parser.parse_args()

    settings = {"folded": (DEFAULT_FOLD, None), "folded and merged": (DEFAULT_FOLD, DEFAULT_MERGE)}
    chosen = {"plain": (None, None), **settings} if arguments.plain else settings
    models = {
        f"{Path(model).name}, {label}": load_bare(model, fold, merge=merge)
        for model in arguments.model
        for label, (fold, merge) in chosen.items()
    }
    teacher = models.get(f"{Path(arguments.float_model).name}, plain")
    teacher = teacher or load_bare(arguments.float_model, None)
    with selecting() as select:
        for source in arguments.sources:
            name, clips = clips_of(source, select, arguments.limit)
            print(table(Table(HEADER, rows_for(name, clips, teacher, models, arguments.forced), (0, 1))), flush=True)


if __name__ == "__main__":
    main()
