"""How `evaluate` grows with the number of clips. Give it a very small model, so that whisperq's own costs show.

python -m benchmarks.scaling MODEL [--clips N]

Targets: 10 times the clips takes about 10 times the time and at most 1.2 times the memory, and a manifest of a
million rows with --limit 100 starts within 15 s.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.startup import OURS, REPORT_PEAK
from whisperq.audio.decode import load_audio
from whisperq.reporting.markdown import table
from whisperq.runtimes.server.client import to_wav
from whisperq.system.files import sample_clip
from whisperq.system.tables import Table

TEXT = "The ferry left the harbor before sunrise, and most of the passengers slept until the coast came into view"


def write_manifest(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write("path,text,speaker,language\n" * (path.suffix == ".csv"))
        for row in range(rows):
            cells = {"path": "a.wav", "text": f"{TEXT} {row}", "speaker": str(row % 500), "language": "en"}
            file.write(
                (json.dumps(cells) if path.suffix == ".jsonl" else 'a.wav,"{text}",{speaker},en'.format(**cells)) + "\n"
            )


def run(model: str, manifest: Path, *options: str) -> list[str]:
    """Seconds until the models start and until the end, and the peak MB of the main process."""
    command = [sys.executable, "-c", REPORT_PEAK + OURS, "evaluate", model, "--data", str(manifest), "--fold", "64"]
    command += [*options, "--out", str(manifest.with_name("out")), "--overwrite"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        lines = [(time.perf_counter() - started, line) for line in process.stdout]
    if process.returncode:
        raise SystemExit("".join(line for _, line in lines))
    ready = next(when for when, line in lines if line.startswith(("Comparing", "Evaluating")))
    peak = next(int(line.split()[1]) for _, line in lines if line.startswith("VmHWM"))
    return [f"{ready:.1f}", f"{lines[-1][0]:.1f}", f"{peak * 1024 / 1e6:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--clips", type=int, default=300)
    arguments = parser.parse_args()
    cases: list[tuple[str, int, tuple[str, ...]]] = [
        ("m.csv", arguments.clips, ()),
        ("m.csv", 10 * arguments.clips, ()),
    ]
    cases += [(name, 1_000_000, ("--limit", "100")) for name in ("m.csv", "m.jsonl")]
    rows = []
    with TemporaryDirectory() as folder:
        Path(folder, "a.wav").write_bytes(to_wav(load_audio(sample_clip())))
        for name, count, options in cases:
            write_manifest(Path(folder, name), count)
            rows.append(
                [" ".join([f"{name}, {count:,} rows", *options]), *run(arguments.model, Path(folder, name), *options)]
            )
    print(table(Table(["data", "start, s", "whole, s", "peak MB"], rows)))


if __name__ == "__main__":
    main()
