"""whisperq's W8A8 against its peers, interleaved in one run.

python -m benchmarks.speed {clips,lengths,batch,settings} FLOAT_MODEL W8A8_MODEL --data SRC

clips     every program at batch 1, with its WER
lengths   windows of 7, 15 and 30 s cut from long recordings: folding gains less as the window fills
batch     throughput at batch 8
settings  the peers' own options, to choose their best on tuning audio
"""

import argparse
import random
from typing import Any

import numpy as np

from benchmarks.peer_models import ctranslate2_model, ggml_model
from benchmarks.race import Result, race
from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import open_checkpoint
from whisperq.data.clip import Clip
from whisperq.data.selection import selecting
from whisperq.decoding.folding import DEFAULT_FOLD
from whisperq.options import DataOptions
from whisperq.reporting.markdown import table
from whisperq.scoring.error_counts import count_errors
from whisperq.scoring.intervals import speedup_interval
from whisperq.system.machine import cpu_name, package_versions
from whisperq.system.tables import Table, with_interval

FOLDED, UNFOLDED, PEER = f"whisperq W8A8, fold {DEFAULT_FOLD}", "whisperq W8A8", "faster-whisper int8"
TARGETS = {"clips": {FOLDED: 5.0, UNFOLDED: 1.6}, "batch": {FOLDED: 3.0}}  # times the speed of faster-whisper's best
BATCH = 8

Programs = dict[str, dict[str, Any]]


def programs_for(arguments: argparse.Namespace) -> Programs:
    base = open_checkpoint(arguments.float_model)
    ours = {"program": "ours", "model": arguments.w8a8_model}
    peer = {"program": "faster_whisper", "model": str(ctranslate2_model(base))}
    reference = {"program": "transformers_float", "model": str(base.folder)}

    def cpp(kind: str, **options: Any) -> dict[str, Any]:
        return {"program": "whisper_cpp", "model": str(ggml_model(base, kind)), **options}

    programs = {FOLDED: ours | {"fold": DEFAULT_FOLD}, UNFOLDED: ours, PEER: peer}
    if arguments.mode == "batch":
        programs |= {f"{PEER}, {mode}": peer | {"mode": mode} for mode in ("batched", "workers")}
    elif arguments.mode == "clips":
        programs |= {f"whisper.cpp {kind}": cpp(kind, flash=arguments.flash) for kind in ("q8_0", "q4_0")}
        programs["whisper.cpp q8_0, audio_ctx cut"] = cpp("q8_0", flash=arguments.flash, spare_seconds=arguments.spare)
        programs[f"transformers {arguments.dtype}"] = reference | {"dtype": arguments.dtype}
    elif arguments.mode == "settings":
        programs |= {f"whisper.cpp q8_0, flash {flash}": cpp("q8_0", flash=flash) for flash in (True, False)}
        programs |= {f"whisper.cpp q8_0, {spare} s spare": cpp("q8_0", spare_seconds=spare) for spare in (0, 2.5)}
        programs |= {f"transformers {dtype}": reference | {"dtype": dtype} for dtype in ("float32", "bfloat16")}
    return {name: request | {"threads": arguments.threads} for name, request in programs.items()}


def gain(peer: Result, result: Result) -> str:
    interval = speedup_interval(peer.seconds, result.seconds, range(len(peer.seconds)), peer.rounds, seed=0)
    return with_interval(sum(peer.seconds) / sum(result.seconds), None if result is peer else interval, ".2f", "x")


def race_clips(programs: Programs, clips: list[Clip], arguments: argparse.Namespace) -> str:
    size = BATCH if arguments.mode == "batch" else 1
    clips = sorted(clips, key=lambda clip: clip.samples)
    batches = shuffled_batches(clips, size)
    results = race(programs, [[clip.audio() for clip in batch] for batch in batches], arguments.rounds)
    peer = min((result for name, result in results.items() if PEER in name), key=lambda result: sum(result.seconds))
    references = [clip.text or "" for batch in batches for clip in batch]
    seconds, rows = sum(clip.seconds for clip in clips), []
    for name, result in results.items():
        counts = [count_errors(*pair, "en") for pair in zip(references, result.texts, strict=True)]
        errors, words, total = sum(c.errors for c in counts), sum(c.words for c in counts), sum(result.seconds)
        target = TARGETS.get(arguments.mode, {}).get(name)
        outcome = f"{target}x: {'met' if sum(peer.seconds) / total >= target else 'missed'}" if target else ""
        figures = [f"{1000 * total / len(clips):,.0f}", f"{seconds / total:.1f}", gain(peer, result)]
        rows.append([name, *figures, f"{100 * errors / words:.2f}", outcome])
    header = ["program", "ms a clip", "RTFx", "against faster-whisper", "WER %", "target"]
    return (
        f"{len(clips)} clips of {seconds / len(clips):.1f} s, {words:,} words.\n\n{table(Table(header, rows, (0, 5)))}"
    )


def shuffled_batches(clips: list[Clip], size: int) -> list[list[Clip]]:
    batches = [clips[first : first + size] for first in range(0, len(clips), size)]
    return random.Random(0).sample(batches, len(batches))


def race_lengths(programs: Programs, audios: list[Floats], rounds: int) -> str:
    lengths = (7, 15, 30)
    results = race(programs, [[audio[: length * SAMPLE_RATE]] for audio in audios for length in lengths], rounds)
    rows = []
    for index, length in enumerate(lengths):
        every = slice(index, None, len(lengths))
        part = {name: Result(result.seconds[every], [], result.rounds[every]) for name, result in results.items()}
        times = [f"{1000 * np.mean(part[name].seconds):,.0f}" for name in (PEER, UNFOLDED, FOLDED)]
        rows.append([f"{length} s", *times, gain(part[PEER], part[UNFOLDED]), gain(part[PEER], part[FOLDED])])
    header = ["clip", "faster-whisper ms", "unfolded ms", "folded ms", "unfolded gain", "folded gain"]
    return f"{len(audios)} recordings.\n\n{table(Table(header, rows))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["clips", "lengths", "batch", "settings"])
    parser.add_argument("float_model")
    parser.add_argument("w8a8_model")
    parser.add_argument("--data", required=True, help="transcribed English speech")
    parser.add_argument("--limit", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=4, choices=range(1, 6))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--flash", action=argparse.BooleanOptionalAction, default=True, help="in whisper.cpp")
    parser.add_argument("--spare", type=float, default=2.5, help="seconds of audio_ctx past the clip")
    parser.add_argument("--dtype", default="bfloat16", help="of transformers; float32 on CPUs without it")
    arguments = parser.parse_args()

    programs = programs_for(arguments)
    with selecting(DataOptions(language="en")) as select:
        clips = list(select.evaluation(arguments.data, arguments.limit).clips)
        if arguments.mode == "lengths":
            outcome = race_lengths(programs, [clip.audio()[: 30 * SAMPLE_RATE] for clip in clips], arguments.rounds)
        else:
            outcome = race_clips(programs, clips, arguments)
    versions = package_versions("onnxruntime", "faster-whisper", "ctranslate2", "pywhispercpp", "transformers", "torch")
    print(f"{arguments.float_model}, {outcome}\n")
    print(f"{cpu_name()}, {arguments.threads} threads. {', '.join(map(' '.join, versions.items()))}.")


if __name__ == "__main__":
    main()
