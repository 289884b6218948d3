"""The only code that needs a CUDA card: compiling the blocks, and recording CUDA graphs."""

import os
from collections.abc import Callable

import torch

from whisperq.runtimes.torch.network import Network

Work = Callable[[], None]

_RECOMPILES = 64  # a mixed recipe has several kinds of block, each at several shapes


def compile_blocks(network: Network) -> None:
    """Fuses each layer's rounding and scaling. Blocks share their code, so 32 layers compile as one."""
    if os.environ.get("WHISPERQ_COMPILE") != "0":
        for block in (*network.encoder, *network.cross, *network.decoder):
            block.compile(fullgraph=True)


class Recorder:
    """Turns work on fixed buffers into one launch. On other devices it returns the work as it is."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Graphs run one at a time and keep nothing of their own, so they share their scratch memory.
        self._pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None

    def __call__(self, work: Work) -> Work:
        if self._pool is None:
            return work
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._device), torch._dynamo.config.patch(recompile_limit=_RECOMPILES):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # compiling and tuning must be over before the recording starts
                work()
                work()
            torch.cuda.current_stream().wait_stream(side)
            with torch.cuda.graph(graph, pool=self._pool):
                work()
        return graph.replay
