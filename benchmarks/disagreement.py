"""Disagreement beside the true change in WER, from evaluations of transcribed tuning audio.

python -m benchmarks.disagreement REPORT_DIR...

The default of `--max-disagreement` should pass the variants that are harmless, and none that is not.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from whisperq.reporting.markdown import table
from whisperq.scoring.accuracy import Scorer
from whisperq.scoring.rows import Line
from whisperq.system.tables import Table, with_interval


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    rows = []
    for folder in parser.parse_args().folders:
        baseline, *others = json.loads((folder / "report.json").read_text())["variants"]
        lines = [Line(**json.loads(line)) for line in (folder / "clips.jsonl").read_text().splitlines()]
        blind = [replace(line, reference=None) for line in sorted(lines, key=lambda line: line.clip)]
        plain = [line for line in blind if line.variant == baseline["name"] and not line.condition]
        for row in others:
            score = Scorer(plain).compare(plain, [line for line in blind if line.variant == row["name"]])
            change = with_interval(row["error_delta"], row["error_delta_ci"], "+.2f")
            rows.append([baseline["model"], row["name"], with_interval(score.delta, score.interval(), ".2f"), change])
    print(table(Table(["model", "variant", "disagreement %", "WER change, points"], rows, (0, 1))))


if __name__ == "__main__":
    main()
