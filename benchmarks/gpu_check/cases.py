"""The cases, and the order in which they run."""

import random
from collections.abc import Sequence
from statistics import median

from benchmarks.gpu_check.pool import WorkerPool
from benchmarks.gpu_check.timing import TOKENS
from whisperq.checkpoint import Shape
from whisperq.diagnose.floor import KNOWN_SCHEMES, stages
from whisperq.diagnose.hardware import Hardware
from whisperq.runtimes.process.messages import Message

# The most valuable come first. Profiles follow all the timing, as a profiler leaves a process slower.
# The folded shapes compile anew, which is most of the last cases' cost.
CASES = (
    "kernels tokens-single time-1 tokens-batched time-32 time-8 time-64 profile-1 profile-32 "
    "tokens-timestamps tokens-folded tokens-long"
).split()
_TURNS = {"1": 20, "8": 10, "32": 6, "64": 5}  # by batch size
_REHEARSED_ROWS = {"1": 1, "8": 2, "32": 3, "64": 4}


def run_case(
    case: str, pool: WorkerPool, schemes: Sequence[str], shape: Shape, card: Hardware, rehearsal: bool
) -> Message:
    """Scheme -> result"""
    job, _, detail = case.partition("-")
    pool.start(schemes)
    if job in ("kernels", "tokens"):
        return pool.ask(schemes, job, detail)
    rows, turns = (_REHEARSED_ROWS[detail], 1) if rehearsal else (int(detail), _TURNS[detail])
    emulated = [name for name, own in pool.executions.items() if own["kernels"] == "emulated"]
    results = pool.ask([name for name in schemes if name not in emulated], "warm", rows)
    warm = {name: reply["total"] / 1000 for name, reply in results.items() if "failure" not in reply}
    results |= {name: {"passed": True, "skipped": "emulated, so not timed"} for name in emulated}
    if job == "profile":
        return results | {name: pool.ask([name], job, rows)[name] for name in warm}

    calls: dict[str, list[Message]] = {name: [] for name in warm}
    for turn in range(turns):
        for name in random.Random(turn).sample(list(calls), len(calls)):
            calls[name].append(reply := pool.ask([name], job, rows)[name])
            if "failure" in reply:
                results[name] = calls.pop(name)[-1]
    for name, own in calls.items():
        floors = stages(shape, name, card, rows, [TOKENS] * rows) if name in KNOWN_SCHEMES else ()
        ratios = [plain["total"] / call["total"] for plain, call in zip(calls.get("float", ()), own, strict=False)]
        results[name] = {
            "passed": True,
            "batch": rows,
            "first_call_s": warm[name],
            "ms": {stage: median(call[stage] for call in own) for stage in own[0]},
            "totals_ms": [call["total"] for call in own],
            "floor_ms": {stage: part.floor_ms for stage, part in zip(("encoder", "decoder"), floors, strict=False)},
            "against_float": median(ratios) if ratios else None,
        }
    return results
