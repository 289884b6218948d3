"""This CPU's arithmetic rates and memory bandwidth, as the better of ONNX Runtime's kernels and our own reach them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from whisperq.kernels.library import Owned, Settings, Unavailable, choose_library
from whisperq.kernels.weights import pack_integers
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
            return lambda: _fastest(lambda: session.run(None, {"x": x}))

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
        own = _own_int8_product(threads, rng)
        yield lambda: (2 * _SIDE**3 / min(int8(), own()), 2 * _SIDE**3 / floats(), _STREAMED_BYTES / read())


def _own_int8_product(threads: int, rng: np.random.Generator) -> Callable[[], float]:
    """On numbers as small as a model's mostly are, which AVX2 sums faster."""
    try:
        library = choose_library()
    except Unavailable:
        return lambda: np.inf
    pool = Owned(library, "pool", threads)
    weights, scales = rng.integers(-32, 32, (_SIDE, _SIDE), np.int8), np.ones((_SIDE, 1), np.float32)
    matrix = pack_integers(library, pool, weights, scales, None, 8, row_scale=True)
    x, out = rng.standard_normal((2, _SIDE, _SIDE + 16), np.float32)

    def product() -> None:
        settings = Settings(_SIDE, library.functions.wq_byte_bits(), 0, 0, pool.address)
        library("product", settings, matrix, x, x.shape[1], _SIDE, out, out.shape[1], 0)

    return lambda: _fastest(product)


def _fastest(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
