"""From the start of the command to its first text, and its peak memory, against faster-whisper. Linux only.

python -m benchmarks.startup FLOAT_MODEL BUNDLE AUDIO

The target for both is at most faster-whisper's, and for memory also at most that of the stock kernels.
"""

import argparse
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.peer_models import ctranslate2_model
from benchmarks.peers import GREEDY
from benchmarks.race import ENVIRONMENT
from whisperq.checkpoint import open_checkpoint
from whisperq.evaluation.runner import shuffled
from whisperq.reporting.markdown import table
from whisperq.system.tables import Table

# A child's own ru_maxrss starts from its parent's, so each program reports its high-water mark as it exits.
REPORT_PEAK = "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
OURS = "from whisperq.cli import main; main()"
STOCK = "import os; os.environ['WHISPERQ_KERNELS'] = 'stock'\n"
# With torch and transformers hidden, as in an environment of its own: CTranslate2 imports them if it can.
THEIRS = f"""
sys.modules.update(torch=None, transformers=None)
from faster_whisper import WhisperModel
model = WhisperModel(sys.argv[1], "cpu", compute_type="int8", cpu_threads=int(sys.argv[3]))
print(next(model.transcribe(sys.argv[2], **{GREEDY})[0]).text, flush=True)
"""


def run(script: str, *arguments: str) -> tuple[float, float]:
    """(seconds to the first line, peak MB)"""
    command = [sys.executable, "-c", REPORT_PEAK + script, *arguments]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | ENVIRONMENT) as process:
        assert process.stdout
        process.stdout.readline()
        seconds = time.perf_counter() - started
        [peak] = [int(line.split()[1]) for line in process.stdout if line.startswith("VmHWM")]
    if process.returncode:
        raise SystemExit(f"{arguments} failed")
    return seconds, peak * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("float_model")
    parser.add_argument("bundle")
    parser.add_argument("audio", type=Path)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    audio, threads = str(arguments.audio), arguments.threads
    ours = [OURS, "transcribe", arguments.bundle, audio, "--language", "en", "--threads", threads]
    commands = {
        "whisperq W8A8, fold 16, stock kernels": [STOCK + OURS, *ours[1:], "--fold", "16"],
        "whisperq W8A8, fold 16": [*ours, "--fold", "16"],
        "whisperq W8A8": ours,
        "faster-whisper int8": [THEIRS, str(ctranslate2_model(open_checkpoint(arguments.float_model))), audio, threads],
    }
    runs = defaultdict(list)
    for repeat in range(arguments.repeats + 1):  # the first fills the file cache
        for name in shuffled(list(commands), repeat):
            runs[name].append(run(*commands[name]))
    rows = [
        [name, f"{median(seconds for seconds, _ in runs[name][1:]):.2f}", f"{max(peak for _, peak in runs[name]):.0f}"]
        for name in commands
    ]
    print(table(Table(["program", "s to first text", "peak MB"], rows)))


if __name__ == "__main__":
    main()
