"""Runs made of invented lines, for testing what is derived from them."""

from dataclasses import replace

import numpy as np

from whisperq.checkpoint import open_checkpoint
from whisperq.checkpoint.record import Settings
from whisperq.evaluation.results import Data
from whisperq.evaluation.scores import score_run
from whisperq.options import Budget
from whisperq.reporting.folder import finish_run
from whisperq.reporting.next_steps import judged_again, report_of
from whisperq.reporting.terminal import render_terminal
from whisperq.runtimes import Variant
from whisperq.scoring.rows import Line, Row

WORDS = [f"word{letter}{other}" for letter in "abcd" for other in "abcde"]
TEXT = " ".join(WORDS)
ENVIRONMENT = {"cpu": "Test CPU", "cpu_features": [], "gpu": None, "threads": 2, "versions": {"whisperq": "0"}}


def wrong(count):
    return " ".join(["oops"] * count + WORDS[count:])


def variant(name, encoder=300, decoder=100, change=lambda index: {}, **subject):
    """`change(index)` gives the fields of that clip's line that differ from a perfect one."""
    facts = {
        "name": name,
        "model": name,
        "baseline": "float",
        "plain": "float",
        "candidate": True,
        "runtime": "onnx",
        "device": "cpu",
        "scheme": "w8a8",
        "batch_size": 1,
        "kernels": "native",
        "deviations": (),
        "weights_digest": name,
        "size_bytes": 60_000_000,
        "float16_bytes": 100_000_000,
        "peak_memory_bytes": 300_000_000,
    }
    return Row.unscored(**facts | subject), encoder, decoder, change


def baseline(name="float", **changes):
    facts = {"baseline": None, "candidate": False, "scheme": "float", "size_bytes": 200_000_000}
    return variant(name, **facts | {"weights_digest": "float"} | changes)


def judged(
    *variants,
    clips=100,
    reference=TEXT,
    language="en",
    environment=ENVIRONMENT,
    price_per_hour=None,
    terms=None,
    seconds=8.0,
    **budget,
):
    rng, lines = np.random.default_rng(0), []
    for subject, encoder, decoder, change in variants:
        for index in range(clips):
            noise, timed = rng.lognormal(0, 0.01), subject.kernels != "emulated"
            stages = {"features": 0.0, "encoder": encoder * noise, "decoder": decoder * noise}
            fields = {
                "variant": subject.name,
                "clip": f"{index:03}.wav",
                "speaker": None,
                "recording": str(index),
                "seconds": seconds,
                "silent": False,
                "given_language": language,
                "reference": reference(index) if callable(reference) else reference,
                "text": TEXT,
                "language": language,
                "generated_tokens": 24,
                "stop_reason": "eos",
                "round": index % 5,
                "call": index,
                "latency_ms": sum(stages.values()) if timed else None,
                "busy_ms": sum(stages.values()) if timed else None,
                "stages_ms": stages if timed else None,
            }
            lines.append(Line(**fields | change(index)))
    data = Data("made-up", clips, seconds * clips, "0" * 16, synthetic=False)
    report = report_of(score_run([row for row, *_ in variants], lines, data, environment, seed=0, terms=terms))
    return judged_again(replace(report, created="2026-01-01T00:00:00+00:00"), Budget(**budget), price_per_hour)


def lead(report):
    """All that comes before the table."""
    return " ".join(render_terminal(report).partition("\n\n")[0].split())


def errors_every(step, count=1):
    return lambda index: {"text": wrong(count)} if index % step == 0 else {}


def a_run(gpu=None, encoder=100, **options):
    faster = variant("w8a8", encoder=encoder, change=lambda index: {"text": wrong(index % 25 == 0)})
    return judged(baseline(), faster, environment=ENVIRONMENT | {"gpu": gpu}, **options)


def finished(out, base, winner, clips=320, settings=None, **row):
    """A run of two real folders in which the second is faster, left in `out` with its `best`."""
    models = open_checkpoint(base), open_checkpoint(winner)
    plain, own = ({"model": model.name, "weights_digest": model.digest} for model in models)
    report = judged(baseline(**plain), variant("q", 100, **{"change": errors_every(25)} | own | row), clips=clips)
    out.mkdir(exist_ok=True)
    return finish_run(replace(report, settings=settings or Settings()), out, list(map(Variant, models)))
