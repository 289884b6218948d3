"""This CPU's arithmetic rates and memory bandwidth, as ONNX Runtime's kernels reach them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from whisperq.runtimes.onnx.graph import Graph
from whisperq.runtimes.onnx.session import open_session

_SIDE = 1024  # large enough to be bound by arithmetic, small enough to stay in cache
_STREAMED_BYTES = 1 << 29  # well past any last-level cache


@contextmanager
def measuring_limits(threads: int) -> Iterator[Callable[[], tuple[float, float, float]]]:
    """Yields a function that measures (int8 operations, float32 operations, bytes read) a second, in about 0.1 s."""
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as scratch:

        def timer(name: str, x: np.ndarray, build: Callable[[Graph, str], str]) -> Callable[[], float]:
            graph = Graph(Path(scratch) / f"{name}.onnx")
            graph.output(build(graph, graph.input("x", x.dtype, list(x.shape))), "y")
            graph.save()
            session = open_session(Path(scratch) / f"{name}.onnx", threads)
            return lambda: _fastest(session, x)

        def int8_product(graph: Graph, x: str) -> str:
            weights, one = graph.constant(rng.integers(-128, 128, (_SIDE, _SIDE)), np.int8), graph.floats(1)
            return graph.op("MatMulIntegerToFloat", x, weights, one, one)

        square = rng.integers(0, 128, (_SIDE, _SIDE))
        int8 = timer("int8", square.astype(np.uint8), int8_product)
        floats = timer(
            "floats", square.astype(np.float32), lambda graph, x: graph.op("MatMul", x, graph.floats(square))
        )
        streamed = np.ones((_STREAMED_BYTES // 4 // 65536, 65536), np.float32)
        read = timer("read", streamed, lambda graph, x: graph.op("ReduceMax", x, graph.ints(1)))
        yield lambda: (2 * _SIDE**3 / int8(), 2 * _SIDE**3 / floats(), _STREAMED_BYTES / read())


def _fastest(session: Any, x: np.ndarray) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        session.run(None, {"x": x})
        times.append(time.perf_counter() - started)
    return min(times)
