"""Peak memory of `quantize` against the number of clips. Linux only.

python -m benchmarks.calibration_memory MODEL RECIPE --calibration SRC

The target is at most 1.5 times as much at 320 clips as at 32.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.startup import OURS, run
from whisperq.checkpoint.record import Record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("recipe")
    parser.add_argument("--calibration", required=True)
    parser.add_argument("--threads", default="2")
    arguments = parser.parse_args()

    for samples in (32, 320):
        with TemporaryDirectory() as folder:
            out = Path(folder, "made")
            options = {"recipe": arguments.recipe, "calibration": arguments.calibration, "threads": arguments.threads}
            flags = [f"--{name}={value}" for name, value in (options | {"samples": samples, "out": out}).items()]
            _, peak = run(OURS, "quantize", arguments.model, *flags)
            calibration = Record.read(out).calibration
            assert calibration
            print(f"{calibration.clips} clips: {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
