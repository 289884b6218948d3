"""whisperq's W8A8 against its peers, interleaved in one run.

python -m benchmarks.speed {clips,lengths,batch,settings,smaller} FLOAT_MODEL W8A8_MODEL --data SRC

clips     every program at batch 1, with its WER
lengths   windows of 7, 15 and 30 s cut from long recordings: folding gains less as the window fills, and merging more
batch     throughput at batch 8
settings  the peers' own options, to choose their best on tuning audio
smaller   against faster-whisper with this model, and with those of --smaller

Targets against faster-whisper: folded and merged, 8 times its speed on base and 7 on small (with AMX 11 and 9);
plain, 3 (2.5 for small without VNNI); folded in batches, 3. Plain W8A8 should be 1.3 times as fast as any other peer,
our float as fast as OpenVINO's, and W4A16 1.8 times our float. On full windows, merging should gain 1.35 times.
"""

import argparse
import random
import re
from typing import Any

import numpy as np

from benchmarks.peer_models import ctranslate2_model, ggml_model, openvino_model, sherpa_model
from benchmarks.peers import openvino_precision
from benchmarks.race import Result, race
from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import open_checkpoint
from whisperq.data.clip import Clip
from whisperq.data.selection import selecting
from whisperq.decoding.folding import DEFAULT_FOLD
from whisperq.decoding.merging import DEFAULT_MERGE
from whisperq.options import DataOptions
from whisperq.reporting.markdown import table
from whisperq.scoring.error_counts import count_errors
from whisperq.scoring.intervals import speedup_interval
from whisperq.system.machine import cpu_name, package_versions
from whisperq.system.tables import Table, with_interval

UNFOLDED, FOLDED, MERGED = "whisperq W8A8", "whisperq W8A8, folded", "whisperq W8A8, folded and merged"
PEER = "faster-whisper int8"
BATCH = 8

Programs = dict[str, dict[str, Any]]


def programs_for(arguments: argparse.Namespace) -> Programs:
    base = open_checkpoint(arguments.float_model)
    ours = {"program": "ours", "model": arguments.w8a8_model}
    peer = {"program": "faster_whisper", "model": str(ctranslate2_model(base))}
    reference = {"program": "transformers_float", "model": str(base.folder)}

    def wanted(name: str) -> bool:  # asked before a peer's model is made, which can take minutes
        return name == PEER or not re.search(arguments.skip, name)

    def cpp(kind: str, **options: Any) -> dict[str, Any]:
        return {"program": "whisper_cpp", "model": str(ggml_model(base, kind)), **options}

    def sherpa(**options: Any) -> dict[str, Any]:
        return {"program": "sherpa_onnx", "model": str(sherpa_model(base)), **options}

    folded = ours | {"fold": DEFAULT_FOLD}
    programs = {MERGED: folded | {"merge": DEFAULT_MERGE}, FOLDED: folded, UNFOLDED: ours, PEER: peer}
    if arguments.mode == "batch":
        programs[f"{FOLDED}, workers"] = folded | {"mode": "workers"}
        programs |= {f"{PEER}, {mode}": peer | {"mode": mode} for mode in ("batched", "workers")}
    elif arguments.mode == "clips":
        programs[f"{UNFOLDED}, stock kernels"] = ours | {"kernels": "stock"}
        programs["whisperq float"] = ours | {"model": arguments.float_model}
        programs |= {"whisperq W4A16": ours | {"model": arguments.w4a16}} if arguments.w4a16 else {}
        for kind in ("float", "int8-weights", "int8"):
            if wanted(name := f"OpenVINO {kind}"):
                model = openvino_model(base, kind, arguments.calibration, arguments.samples)
                programs[name] = {"program": "openvino", "model": str(model)}
        if wanted(name := "sherpa-onnx int8"):
            programs[name] = sherpa()
        for kind in ("q8_0", "q4_0"):
            if wanted(name := f"whisper.cpp {kind}"):
                programs[name] = cpp(kind, flash=arguments.flash)
        if wanted(name := "whisper.cpp q8_0, audio_ctx cut"):
            programs[name] = cpp("q8_0", flash=arguments.flash, spare_seconds=arguments.spare)
        programs[f"transformers {arguments.dtype}"] = reference | {"dtype": arguments.dtype}
    elif arguments.mode == "smaller":
        programs[f"{FOLDED}, stock kernels"] = folded | {"kernels": "stock"}
        programs["whisperq float"] = ours | {"model": arguments.float_model}
        for name in arguments.smaller:
            programs[f"faster-whisper, {name}"] = peer | {"model": str(ctranslate2_model(open_checkpoint(name)))}
    elif arguments.mode == "settings":
        programs |= {f"whisper.cpp q8_0, flash {flash}": cpp("q8_0", flash=flash) for flash in (True, False)}
        programs |= {f"whisper.cpp q8_0, {spare} s spare": cpp("q8_0", spare_seconds=spare) for spare in (0, 2.5)}
        programs |= {f"sherpa-onnx, {spare} s spare": sherpa(spare_seconds=spare) for spare in (3, 10, 30)}
        programs |= {f"transformers {dtype}": reference | {"dtype": dtype} for dtype in ("float32", "bfloat16")}
    return {name: request | {"threads": arguments.threads} for name, request in programs.items() if wanted(name)}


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
        figures = [f"{1000 * total / len(clips):,.0f}", f"{seconds / total:.1f}", gain(peer, result)]
        rows.append([name, *figures, f"{100 * errors / words:.2f}"])
    header = ["program", "ms a clip", "RTFx", "against faster-whisper", "WER %"]
    return f"{len(clips)} clips of {seconds / len(clips):.1f} s, {words:,} words.\n\n{table(Table(header, rows))}"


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
        gains = [gain(part[PEER], part[name]) for name in (UNFOLDED, FOLDED, MERGED)]
        rows.append(
            [f"{length} s", f"{1000 * np.mean(part[PEER].seconds):,.0f}", *gains, gain(part[FOLDED], part[MERGED])]
        )
    header = ["clip", "faster-whisper ms", "plain", "folded", "folded and merged", "merging's own gain"]
    return f"{len(audios)} recordings.\n\n{table(Table(header, rows))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["clips", "lengths", "batch", "settings", "smaller"])
    parser.add_argument("float_model")
    parser.add_argument("w8a8_model")
    parser.add_argument("--data", required=True, help="transcribed English speech")
    parser.add_argument("--w4a16", help="the same model in W4A16")
    parser.add_argument("--calibration", help="speech for OpenVINO's int8, which `clips` needs")
    parser.add_argument("--samples", type=int, default=32, help="clips of it")
    parser.add_argument("--smaller", action="append", default=[])
    parser.add_argument("--skip", default="^$", help="a regular expression for programs to leave out")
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
    if "OpenVINO float" in programs:
        versions |= package_versions("openvino-genai", "sherpa-onnx")
        print(f"OpenVINO computes float in {openvino_precision()} here.")
    print(f"{cpu_name()}, {arguments.threads} threads. {', '.join(map(' '.join, versions.items()))}.")


if __name__ == "__main__":
    main()
