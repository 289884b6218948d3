"""Merging frames in stock operators. decoding/merging.py has the method."""

import numpy as np
from onnx import TensorProto

from whisperq.decoding.merging import SINK_RATIO
from whisperq.runtimes.onnx.graph import Graph

_END = np.iinfo(np.int32).max


def merge_frames(
    graph: Graph, normed: str, x: str, query_channel: str, key_channel: str, *, speech: str, count: str
) -> list[str]:
    """`x` and its two channels, with `count` fewer frames."""
    op, ints = graph.op, graph.ints
    sizes = op("Round", op("Exp", op("ReduceMax", key_channel, ints(0, 2, 3), keepdims=0)))  # [n]
    frames = op("Squeeze", x, ints(0))
    spoken = (op("Slice", each, ints(0), speech) for each in (frames, op("Squeeze", normed, ints(0)), sizes))
    _, cheapest = graph.ops(2, "TopK", _costs(graph, *spoken), count, largest=0)
    # A frame ends its group unless the boundary after it goes.
    ones = op("Expand", ints(1), op("Shape", sizes))
    stays = op("ScatterElements", ones, cheapest, op("Sub", cheapest, cheapest))
    ends = op("Squeeze", op("NonZero", stays), ints(0))

    def sums(values: str) -> str:
        """Of each group. ScatterND would add in an order that depends on the threads."""
        wide = op("Cast", values, to=TensorProto.DOUBLE)
        running = op("Pad", op("Gather", op("CumSum", wide, graph.constant(0, np.int64)), ends), ints(1, 0, 0, 0))
        before, after = _neighbours(graph, running)
        return op("Cast", op("Sub", after, before), to=TensorProto.FLOAT)

    column = op("Unsqueeze", sizes, ints(1))
    merged = sums(column)
    x = op("Unsqueeze", op("Div", sums(op("Mul", frames, column)), merged), ints(0))
    query_channel = op("Gather", query_channel, ends, axis=1)
    key_channel = op("Expand", op("Unsqueeze", op("Log", merged), ints(0, 3)), op("Shape", query_channel))
    return [x, query_channel, key_channel]


def _costs(graph: Graph, frames: str, normed: str, sizes: str) -> str:
    """[speech - 1]"""
    op, ints, never = graph.op, graph.ints, graph.floats(np.inf)
    distances = op("ReduceSumSquare", op("Sub", *_neighbours(graph, normed)), ints(1), keepdims=0)
    pair = _neighbours(graph, sizes)
    own = op("Div", op("Mul", distances, op("Mul", *pair)), op("Add", *pair))
    padded, zero = op("Pad", own, ints(1, 1), never), graph.floats(0)
    left, right = op("Slice", padded, ints(0), ints(-2)), op("Slice", padded, ints(2), ints(_END))
    costs = op("Add", own, op("Where", op("Less", left, own), left, zero))
    costs = op("Add", costs, op("Where", op("LessOrEqual", right, own), right, zero))
    lengths = op("ReduceL2", frames, ints(1), keepdims=0)
    sinks = op("Greater", lengths, op("Mul", op("ReduceMean", lengths), graph.floats(SINK_RATIO)))
    return op("Where", op("Or", *_neighbours(graph, sinks)), never, costs)


def _neighbours(graph: Graph, values: str) -> list[str]:
    """All but the last, and all but the first"""
    return [graph.op("Slice", values, graph.ints(first), graph.ints(end)) for first, end in ((0, -1), (1, _END))]
