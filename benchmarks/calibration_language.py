"""Calibration in the deployment language, against a checkpoint that was calibrated in another.

python -m benchmarks.calibration_language MODEL CHECKPOINT --data SRC

SRC is split by speaker. CHECKPOINT's recipe is calibrated again on one half, and both are measured on the other.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks.recipes import divergences
from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.quantization.build import Quantizer
from whisperq.quantization.recipes import load_recipe
from whisperq.reporting.markdown import table
from whisperq.system.tables import Table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--data", required=True)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    base, threads = open_checkpoint(arguments.model), arguments.threads
    recipe = load_recipe(arguments.checkpoint / "recipe.yaml", base.shape)
    with selecting() as select:
        source = select.evaluation(arguments.data, None)
        chosen = set(sorted({clip.speaker or clip.id for clip in source.clips})[::2])
        tuning, unseen = (
            replace(source, clips=tuple(clip for clip in source.clips if ((clip.speaker or clip.id) in chosen) == half))
            for half in (True, False)
        )
        again = select.scratch / "again"
        Quantizer(base, tuning, threads=threads).build(recipe, again)
        given, own = divergences(arguments.model, [arguments.checkpoint, again], unseen, threads)
    header = ["calibration", f"millinats a token, {len(unseen.clips)} clips", "against the first"]
    print(table(Table(header, [["as given", *given], [f"{len(tuning.clips)} clips of the source", *own]])))


if __name__ == "__main__":
    main()
