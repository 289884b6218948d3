"""Compiling the network's parts, and recording work as CUDA graphs. Both happen only while a shape is set up."""

import os
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import torch

from whisperq.errors import first_line
from whisperq.system.progress import log

Launch = Callable[[], None]

# torch counts by function, over every model in the process. Each kind of block compiles at most 8 times:
# for one row and for several, folded and not, and for one token and for several.
_RECOMPILES = 1024


class Compiler:
    """A `Run` for the network. Blocks share their code, so 32 layers compile as one."""

    def __init__(self, backend: str) -> None:
        self._compiled = cache(partial(torch.compile, backend=backend, fullgraph=True, dynamic=False))
        self.frozen = False  # what has not been compiled by then runs as it is

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        for tensor in filter(torch.is_tensor, arguments):
            # Sizes of 1, and those that the weights fix, are compiled in all the same.
            torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.ndim)))
        with torch.compiler.set_stance("eager_on_recompile") if self.frozen else nullcontext():
            return self._compiled(function)(*arguments)


def compiler_obstacle(device: torch.device) -> str | None:
    """Why Inductor cannot be used. Its kernels are Triton's, which builds a C extension to launch them."""
    if os.environ.get("WHISPERQ_COMPILE") == "0":
        return "WHISPERQ_COMPILE is 0"
    if not any(map(shutil.which, filter(None, (os.environ.get("CC"), "gcc", "clang")))):
        return "there is no C compiler"
    try:
        from triton.runtime import driver

        with torch.cuda.device(device):
            driver.active.get_current_target()
    except Exception as error:  # Triton, Python's headers or the driver's library may be missing
        log.debug("Triton does not start: %s", first_line(error))
        return "Triton does not start, as happens without Python's headers"
    return None


class Recorder:
    """Turns work on fixed buffers into one launch, which can never compile."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Graphs run one at a time and keep nothing of their own, so they share their scratch memory.
        self._pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None
        self._side = torch.cuda.Stream(device) if device.type == "cuda" else None  # memory is reused within a stream

    def __call__(self, work: Launch) -> Launch:
        """Also runs the work twice, since compiling and tuning must be over before the recording starts."""
        with torch._dynamo.config.patch(recompile_limit=_RECOMPILES, accumulated_recompile_limit=_RECOMPILES):
            if self._side is None:  # a rehearsal, with no card
                work()
                return partial(_without_compiling, work)
            graph, side = torch.cuda.CUDAGraph(), self._side
            with torch.cuda.device(self._device):
                side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(side):
                    work()
                    work()
                torch.cuda.current_stream().wait_stream(side)
                with torch.cuda.graph(graph, pool=self._pool, stream=side):
                    work()
        return graph.replay


def _without_compiling(work: Launch) -> None:
    with torch.compiler.set_stance("fail_on_recompile"):
        work()
