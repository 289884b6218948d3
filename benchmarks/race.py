"""Several programs on the same audio, taking turns, each in its own process."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from whisperq.audio.waveform import Floats
from whisperq.evaluation.runner import shuffled
from whisperq.runtimes.process.parent import WorkerProcess
from whisperq.system.machine import cpu_features

# Each of these makes a peer faster. NumPy's idle BLAS threads compete with CTranslate2's, which picks AVX2 on AMD.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"} | ({"CT2_FORCE_CPU_ISA": "AVX512"} if "avx512f" in cpu_features() else {})
_SETTLE_SECONDS = 0.03  # for the last program's threads to stop spinning


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)  # for each call
    texts: list[str] = field(default_factory=list)  # for each clip
    rounds: list[int] = field(default_factory=list)  # for each call


def race(programs: dict[str, dict[str, Any]], calls: Sequence[Sequence[Floats]], rounds: int) -> dict[str, Result]:
    """Consecutive calls share a round, and each round starts and warms up new processes."""
    results: dict[str, Result] = defaultdict(Result)
    environment = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for number in range(rounds):
        share = range(number * len(calls) // rounds, (number + 1) * len(calls) // rounds)
        with ExitStack() as stack:
            workers = {}
            for name, request in programs.items():
                worker = WorkerProcess(name, [sys.executable, "-m", "benchmarks.peers"], environment)
                workers[name] = stack.enter_context(closing(worker))
                worker.send(request)
            for worker in workers.values():
                worker.receive()
                worker.ask({}, [audio[:48_000] for audio in calls[share[0]][:2]])
            for call in share:
                for name in shuffled(list(programs), call):
                    time.sleep(_SETTLE_SECONDS)
                    reply = workers[name].ask({}, calls[call])
                    results[name].seconds.append(reply["seconds"])
                    results[name].texts += reply["texts"]
                    results[name].rounds.append(number)
    return {name: results[name] for name in programs}
