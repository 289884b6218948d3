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
from typing import Any

from benchmarks.accuracy import BATCH, compared, load_bare
from whisperq.audio.waveform import Floats
from whisperq.data.clip import Clip
from whisperq.data.conditions import degraded, parse_conditions
from whisperq.data.selection import selecting
from whisperq.decoding import DEFAULT_FOLD, GreedyEngine, Layout, Model
from whisperq.decoding.merging import DEFAULT_MERGE
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript
from whisperq.reporting.markdown import table
from whisperq.system.tables import Table

_REMEMBERED = 20  # windows
HEADER = ["data", "row", "clips", "tokens", "millinats", "first %", "this %", "change, points", "runaways", "again"]


def remembering(model: Model) -> Model:
    """A clip is transcribed and then teacher-forced, and a large encoder is too slow to run twice."""
    assert isinstance(model.engine, GreedyEngine)
    steps: Any = model.engine.steps
    encode, seen = steps.encode, dict[tuple[bytes, int], Any]()

    def encode_once(features: Floats, layout: Layout) -> Any:
        if (key := (features.tobytes(), len(layout.rows) - sum(layout.merges))) not in seen:
            seen[key] = encode(features, layout)
        if len(seen) > _REMEMBERED:
            del seen[next(iter(seen))]
        return seen[key]

    steps.encode = encode_once
    return model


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
        f"{Path(model).name}, {label}": remembering(load_bare(model, fold, merge=merge))
        for model in arguments.model
        for label, (fold, merge) in chosen.items()
    }
    teacher = models.get(f"{Path(arguments.float_model).name}, plain")
    teacher = teacher or remembering(load_bare(arguments.float_model, None))
    with selecting() as select:
        for source, *conditions in (source.split(",") for source in arguments.sources):
            clips = list(select.evaluation(source, arguments.limit).clips)
            for condition in parse_conditions(conditions):
                clips = [degraded(clip, condition, seed=0) for clip in clips]
            name = ", ".join(Path(part).name for part in (source, *conditions))
            print(table(Table(HEADER, rows_for(name, clips, teacher, models, arguments.forced), (0, 1))), flush=True)


if __name__ == "__main__":
    main()
