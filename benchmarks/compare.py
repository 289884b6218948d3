"""How long `compare` takes to its answer, against plain float32 transcribing the same data once.

    python -m benchmarks.compare MODEL --calibration SRC --data SRC --out DIR

The target is the status `proven` within three times float's time, quantizing included, with the plan printed within
30 s and right within a third. Float's time is its mean in that same run, for all of the data's audio.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

import whisperq
from whisperq.reporting.folder import read_reports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    for name in ("--calibration", "--data", "--out"):
        parser.add_argument(name, required=True)
    arguments = parser.parse_args()
    started, plan = time.monotonic(), "No plan was printed."
    with subprocess.Popen(
        [sys.executable, "-m", "whisperq", "compare", *sys.argv[1:]], stderr=subprocess.PIPE, text=True
    ) as run:
        for line in run.stderr or ():
            print(f"{time.monotonic() - started:5.0f} s  {line}", end="", file=sys.stderr, flush=True)
            if found := re.match(r"Plan: .* about ([\d,]+) min", line):
                plan = f"The plan came after {time.monotonic() - started:.0f} s, and expected {found[1]} min."
    minutes = (time.monotonic() - started) / 60
    if run.returncode:
        sys.exit(run.returncode)
    [report] = read_reports(Path(arguments.out))
    once = 60 * whisperq.inspect(arguments.data).hours / (report.variants[0].rtfx or float("nan"))
    print(
        f"\n{report.choices[0].status} after {minutes:.1f} min: {minutes / once:.1f} times float's {once:.1f}. {plan}"
    )


if __name__ == "__main__":
    main()
