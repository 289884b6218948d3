"""Checks the torch runtime on a CUDA card, and times each scheme against float.

python -m benchmarks.gpu_check --out DIR

It needs a clone, torch, triton, transformers and numpy, and no network. DIR/gpu_check.json and DIR/gpu_check.md are
written again after each case. The exit status is 0 only if every case ran and passed.

Goals, on an H100 with turbo's shape: 15 ms at batch 1, and the best scheme 1.1 times as fast as float at batch 1 and
1.4 times at batch 32.
"""

import argparse
import os
import sys
import time
import wave
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import Shape, open_checkpoint
from whisperq.checkpoint.locate import full_name
from whisperq.diagnose.hardware import GPUS, known_gpu, measure_gpu
from whisperq.diagnose.work import STANDARD_SHAPES
from whisperq.errors import InputError, first_line
from whisperq.system.files import check_writable, write_json, write_text
from whisperq.system.gpu import gpu_name, torch_obstacle
from whisperq.system.machine import cpu_name, default_threads

STARTED = time.monotonic()  # before torch is imported, which counts towards the limit
TURBO = "openai/whisper-large-v3-turbo"
SMALL = Shape(80, 64, 2_501, 128, 1, 2, 128, 2, 2, 128)


def main() -> int:
    import torch

    from benchmarks.gpu_check.cases import CASES, run_case
    from benchmarks.gpu_check.models import SCHEMES
    from benchmarks.gpu_check.pool import WorkerPool
    from benchmarks.gpu_check.summary import render
    from benchmarks.gpu_check.timing import SECONDS, TOKENS

    parser = argparse.ArgumentParser("gpu_check", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR")
    add(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu rehearses the check on a small shape and small batches",
    )
    add("--model", help=f"a checkpoint's folder or, for its shape with random weights, a name (default: {TURBO})")
    add("--audio", type=Path, metavar="WAV", help="16 kHz, mono, 16-bit (default: made-up tones)")
    add("--schemes", nargs="+", choices=SCHEMES, default=list(SCHEMES), metavar="S", help=" ".join(SCHEMES))
    add("--cases", nargs="+", choices=CASES, default=CASES, metavar="C", help=" ".join(CASES))
    add("--seconds", type=float, default=570, help="when to stop, done or not (default: 570)")
    add("--backend", default="eager", help="torch.compile's, for a rehearsal (default: eager, which only traces)")
    asked = parser.parse_args()
    rehearsal = asked.device == "cpu"
    if obstacle := not rehearsal and (torch_obstacle() if gpu_name() else "There is no CUDA card here."):
        raise InputError(f"{obstacle} To rehearse the check on a CPU, pass --device cpu.")
    check_writable(asked.out)
    audio, schemes, folder = _audio(asked.audio, SECONDS), list(dict.fromkeys(asked.schemes)), None
    if asked.model is None or full_name(asked.model) in STANDARD_SHAPES:
        name = full_name(asked.model) if asked.model else None if rehearsal else TURBO
        shape, model = (
            STANDARD_SHAPES[name] if name else SMALL,
            f"Random weights in {name or 'a small Whisper'}'s shape",
        )
    else:
        checkpoint = open_checkpoint(Path(asked.model))
        shape, folder, own = checkpoint.shape, str(checkpoint.folder), checkpoint.weights.scheme
        model = f"{checkpoint.folder.resolve().name} ({own} as stored, the other schemes plainly rounded from it)"
        schemes += [own] * (own not in SCHEMES)

    if rehearsal:
        os.environ["TRITON_INTERPRET"] = "1"
    threads = max(1, default_threads() // len(schemes))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(1, (os.cpu_count() or 1) // len(schemes))))
    card = GPUS["h100"] if rehearsal else known_gpu(gpu_name() or "") or measure_gpu()
    settings = {"folder": folder, "shape": asdict(shape), "device": asked.device, "backend": asked.backend}
    pool = WorkerPool(settings | {"threads": threads}, audio, STARTED + asked.seconds)
    cases: dict[str, Any] = {case: {} for case in CASES if case in asked.cases}
    hardware = cpu_name() if rehearsal else gpu_name()
    report = {"model": model, "hardware": hardware, "torch": torch.__version__, "rehearsal": rehearsal}
    report |= {"floor_of": card.name, "clip_seconds": SECONDS, "tokens": TOKENS, "schemes": schemes}
    report |= {"executions": pool.executions, "cases": cases, "case_seconds": {}}

    def save(outcome: str) -> None:
        report.update(outcome=outcome, seconds=time.monotonic() - STARTED)
        write_json(asked.out / "gpu_check.json", report)
        write_text(asked.out / "gpu_check.md", render(report))

    with closing(pool):
        for case in cases:
            save("unfinished")
            if (began := time.monotonic()) > STARTED + asked.seconds:
                break
            cases[case] = run_case(case, pool, schemes, shape, card, rehearsal)
            report["case_seconds"][case] = seconds = time.monotonic() - began
            failed = [scheme for scheme, result in cases[case].items() if not result["passed"]]
            print(
                f"{case}: {'FAILED for ' + ', '.join(failed) if failed else 'passed'}, in {seconds:.0f} s", flush=True
            )
        sound = all(result["passed"] for results in cases.values() for result in results.values())
        save("failed" if not sound else "passed" if all(cases.values()) else "unfinished")
    print(f"\n{render(report)}")
    return int(report["outcome"] != "passed")


def _audio(path: Path | None, seconds: int) -> Floats:
    if path is None:  # a new tone every tenth of a second, over a little noise
        rng, count = np.random.default_rng(0), seconds * SAMPLE_RATE
        hertz, loudness = np.repeat(rng.uniform((100, 0), (6000, 0.3), (10 * seconds, 2)), SAMPLE_RATE // 10, axis=0).T
        tones = loudness * np.sin(2 * np.pi * hertz.cumsum() / SAMPLE_RATE)
        return (tones + rng.normal(0, 0.001, count)).astype(np.float32)
    try:
        with wave.open(str(path)) as file:
            if file.getparams()[:3] != (1, 2, SAMPLE_RATE) or not file.getnframes():
                raise wave.Error("it is empty, or of another kind")
            samples = np.frombuffer(file.readframes(seconds * SAMPLE_RATE), np.int16)
    except (OSError, EOFError, wave.Error) as error:
        raise InputError(f"{path} cannot be used ({first_line(error)}). Give 16 kHz, mono, 16-bit WAV.") from error
    return np.resize(samples / 32768, seconds * SAMPLE_RATE).astype(np.float32)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as refusal:
        sys.exit(str(refusal))
