"""Long recordings: W8A8 against faster-whisper int8, memory against length, and audio with no speech.

python -m benchmarks.longform {race,settings,memory} FLOAT_MODEL W8A8_MODEL --data SRC

race      WER at most faster-whisper's plus 0.3 points, and merged at 5 times its speed on base and 4.5 on small
          (with AMX 7 and 6.5), and at 3 times its batched pipeline's (with AMX 4)
settings  faster-whisper's own options, to choose its best on tuning audio
memory    the peak for 60 minutes at most 1.2 times that for 6; no text for 60 s of silence or of white noise
"""

import argparse
import subprocess
import sys
import wave
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import whisperq
from benchmarks.accuracy import error_change
from benchmarks.peer_models import ctranslate2_model
from benchmarks.race import race
from benchmarks.speed import MERGED, PEER, UNFOLDED, Programs, gain
from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.checkpoint import open_checkpoint
from whisperq.data.clip import Clip
from whisperq.data.selection import selecting
from whisperq.decoding.folding import DEFAULT_FOLD
from whisperq.decoding.merging import DEFAULT_MERGE
from whisperq.options import DataOptions
from whisperq.reporting.markdown import table
from whisperq.system.machine import cpu_name
from whisperq.system.tables import Table

PEER_SETTINGS = {
    "timestamps and context": {"without_timestamps": False, "condition_on_previous_text": True},  # its default
    "timestamps": {"without_timestamps": False, "condition_on_previous_text": False},
    "neither": {"without_timestamps": True, "condition_on_previous_text": False},
}
PIPELINE = f"{PEER}, BatchedInferencePipeline"
_PEAK = (
    "import sys, whisperq; from whisperq.system.machine import peak_memory_bytes\n"
    "whisperq.load(sys.argv[1], threads=int(sys.argv[3])).transcribe(sys.argv[2], 'en'); print(peak_memory_bytes())"
)


def race_recordings(clips: Sequence[Clip], arguments: argparse.Namespace) -> str:
    peer = {"program": "faster_whisper", "model": str(ctranslate2_model(open_checkpoint(arguments.float_model)))}
    chosen = list(PEER_SETTINGS) if arguments.mode == "settings" else [arguments.peer]
    programs: Programs = {f"{PEER}, {name}": peer | {"options": PEER_SETTINGS[name]} for name in chosen}
    if arguments.mode == "race":
        programs[PIPELINE] = peer | {"mode": "pipeline"}
        programs[UNFOLDED] = {"program": "ours", "model": arguments.w8a8_model}
        programs[MERGED] = programs[UNFOLDED] | {"fold": DEFAULT_FOLD, "merge": DEFAULT_MERGE}
    requests = {name: request | {"threads": arguments.threads} for name, request in programs.items()}
    results = race(requests, [[clip.audio()] for clip in clips], arguments.rounds)
    first, seconds = next(iter(results.values())), sum(clip.seconds for clip in clips)
    rows = [
        [
            name,
            f"{seconds / sum(result.seconds):.1f}",
            gain(first, result),
            gain(results.get(PIPELINE, first), result),
            *error_change(clips, first.texts, result.texts)[1:],
        ]
        for name, result in results.items()
    ]
    header = ["program", "RTFx", "speed", "against the batched", "WER %", "change, points"]
    return f"{len(clips)} recordings, {seconds / 60:.0f} minutes.\n\n{table(Table(header, rows))}"


def peak_megabytes(clips: Sequence[Clip], minutes: int, arguments: argparse.Namespace) -> float:
    with TemporaryDirectory() as folder:
        path, left = Path(folder, "long.wav"), minutes * 60 * SAMPLE_RATE
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            for clip in cycle(clips):
                audio = clip.audio()[:left]
                file.writeframes((audio.clip(-1, 1) * 32767).astype("<i2").tobytes())
                if not (left := left - len(audio)):
                    break
        command = [sys.executable, "-c", _PEAK, arguments.w8a8_model, str(path), str(arguments.threads)]
        return int(subprocess.run(command, check=True, capture_output=True).stdout) / 1e6


def memory_and_quiet(clips: Sequence[Clip], arguments: argparse.Namespace) -> str:
    model = whisperq.load(arguments.w8a8_model, threads=arguments.threads)
    noise = np.random.default_rng(0).standard_normal(60 * SAMPLE_RATE, np.float32)
    texts = {level: model.transcribe(noise * level, "en").text for level in (0, 0.001, 0.03, 0.3)}
    short, long = (peak_megabytes(clips, minutes, arguments) for minutes in (6, 60))
    return f"{short:.0f} MB for 6 minutes and {long:.0f} for 60: {long / short:.2f}x. Text by noise level: {texts}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["race", "settings", "memory"])
    parser.add_argument("float_model")
    parser.add_argument("w8a8_model")
    parser.add_argument("--data", required=True, help="long, transcribed English speech")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--peer", choices=PEER_SETTINGS, default="timestamps and context")
    parser.add_argument("--rounds", type=int, default=4, choices=range(1, 6))
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    with selecting(DataOptions(language="en")) as select:
        clips = select.evaluation(arguments.data, arguments.limit).clips
        outcome = (memory_and_quiet if arguments.mode == "memory" else race_recordings)(clips, arguments)
    print(f"{arguments.float_model}, {outcome}\n\n{cpu_name()}, {arguments.threads} threads.")


if __name__ == "__main__":
    main()
