"""Whisper's encoder and decoder as ONNX graphs, built from tensors with no tracing."""

from dataclasses import replace
from math import gcd
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import EMBEDDING, Linear, Rounding, Scheme
from whisperq.checkpoint.weights import GROUP, SmallHead, Weights, round_rows
from whisperq.decoding.merging import SINK_RATIO
from whisperq.runtimes.onnx.graph import Graph
from whisperq.runtimes.onnx.linear import Linears, block_size

_CACHES = ("key", "value")
_LAST_NORM = "model.decoder.layer_norm"
_END = np.iinfo(np.int32).max


class Builder:
    def __init__(self, weights: Weights, path: Path, few_rows: bool) -> None:
        self.weights = weights
        self.shape = weights.shape
        self.graph = Graph(path)
        self.linears = Linears(self.graph, few_rows)
        self.tensors: dict[str, dict[str, Any]] = {}  # where all but the linear layers lie in the data file
        self._values: dict[str, str] = {}

    def tensor(self, name: str, values: Floats | None = None) -> str:
        if name not in self._values:
            graph, values = self.graph, self.weights.floats(name) if values is None else values
            value, constant = graph.compact(values) if values.ndim > 1 else [graph.floats(values, external=True)] * 2
            self._values[name], self.tensors[name] = value, graph.places[constant]
        return self._values[name]

    def linear(self, x: str, name: str) -> str:
        return self.linears(x, self.weights.linear(name))

    def norm(self, x: str, name: str) -> str:
        return self.graph.op("LayerNormalization", x, self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias"))

    def convolution(self, x: str, name: str, stride: int) -> str:
        """[1, frames, channels] in and out, as a product with each frame and its two neighbours.

        `Conv` orders its sums by the number of threads. Rounding activations magnifies that into other words, so a
        one-core Ray worker would not score as this machine does. A product with a constant has one order.
        """
        graph, kernel = self.graph, self.weights.floats(f"{name}.weight")  # [out, in, 3]
        padded = graph.op("Pad", x, graph.ints(0, 1, 0, 0, 1, 0))
        taps = (
            graph.op("Slice", padded, *map(graph.ints, (first, end, 1, stride)))
            for first, end in enumerate((-2, -1, np.iinfo(np.int32).max))
        )
        matrix = self.tensor(f"{name}.weight", kernel.transpose(2, 1, 0).reshape(-1, len(kernel)))
        product = graph.op("MatMul", graph.op("Concat", *taps, axis=2), matrix)
        return graph.op("Add", product, self.tensor(f"{name}.bias"))

    def feed_forward(self, x: str, layer: str) -> str:
        self.graph.scope = "feed-forward"
        hidden = self.graph.op("Gelu", self.linear(self.norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
        return self.graph.op("Add", x, self.linear(hidden, f"{layer}.fc2"))

    def by_head(self, x: str, heads: int) -> str:
        """[batch, n, channels] -> [batch, n, heads, head size]"""
        return self.graph.op("Reshape", x, self.graph.ints(0, 0, heads, -1))


def build_encoder(weights: Weights, path: Path) -> Builder:
    """One window in; every decoder layer's cross-attention keys and values out, each [1, heads, n, head size].

    `key_channel` and `query_channel` carry folding's ln K. An attention bias would take ONNX Runtime off its
    blocked attention kernel, so the term rides as one more channel of each head: ln K in the keys, and the
    inverse of the score's scale in the queries. Unfolded, the channel has no width.

    `merges` has the number of frames to merge before each layer and before the last norm, among the first `speech`.
    Both may be left out. `merged_key_channel` then has each remaining frame's ln(size).

    `cross.onnx` is the last part alone, for a draft that takes the `hidden` states of its target's encoder.
    """
    build = Builder(weights, path, few_rows=False)
    graph, shape = build.graph, weights.shape
    heads = shape.encoder_heads
    x = graph.input("features", np.float32, [1, shape.mels, "frames"])
    rows = graph.input("rows", np.int64, ["n"])
    positions = graph.input("positions", np.int64, ["n"])
    channels = [graph.input(f"{part}_channel", np.float32, [1, "n", heads, "extra"]) for part in ("query", "key")]
    merges = graph.optional_input("merges", np.zeros(shape.encoder_layers + 1, np.int64))
    speech = graph.optional_input("speech", np.zeros(1, np.int64))

    def merged(index: int, norm: str, x: str, speech: str) -> list[str]:
        graph.scope, count = "merging", graph.op("Gather", merges, graph.ints(index))
        state = [x, *channels]
        state = graph.only_if(
            graph.op("Greater", count, graph.ints(0)),
            state,
            lambda: merge_frames(graph, build.norm(x, norm), *state, speech=speech, count=count),
        )
        return [state[0], graph.op("Sub", speech, count), *state[1:]]

    graph.scope = "convolutions"
    x = graph.op("Transpose", x, perm=[0, 2, 1])
    for name, stride in (("model.encoder.conv1", 1), ("model.encoder.conv2", 2)):
        x = graph.op("Gelu", build.convolution(x, name, stride))
    x = graph.op("Gather", x, rows, axis=1)
    x = graph.op("Add", x, graph.op("Gather", build.tensor("model.encoder.embed_positions.weight"), positions))

    for index in range(shape.encoder_layers):
        layer = f"model.encoder.layers.{index}"
        x, speech, *channels = merged(index, f"{layer}.self_attn_layer_norm", x, speech)
        graph.scope = "self-attention"
        normed = build.norm(x, f"{layer}.self_attn_layer_norm")
        # Three products of one rounded input: at this size a joined product gains nothing, and splitting it copies.
        query, key, value = (build.linear(normed, f"{layer}.self_attn.{part}_proj") for part in "qkv")
        heads, own = shape.encoder_layer(index)[0], channels
        if heads < shape.encoder_heads:
            own = [graph.op("Slice", each, *map(graph.ints, (0, heads, 2))) for each in channels]
        query, key = (
            graph.op("Reshape", graph.op("Concat", build.by_head(part, heads), channel, axis=3), graph.ints(0, 0, -1))
            for part, channel in zip((query, key), own, strict=True)
        )
        attended = graph.op("MultiHeadAttention", query, key, value, num_heads=heads, scale=shape.head_size**-0.5)
        x = graph.op("Add", x, build.linear(attended, f"{layer}.self_attn.out_proj"))
        x = build.feed_forward(x, layer)

    x, speech, *channels = merged(shape.encoder_layers, "model.encoder.layer_norm", x, speech)
    key_channel = graph.op("Identity", channels[1])
    graph.scope = "cross-attention"
    graph.output(build.norm(x, "model.encoder.layer_norm"), "hidden")
    for index in range(shape.decoder_layers):
        for part, name in (("k", "key"), ("v", "value")):
            projected = build.linear("hidden", f"model.decoder.layers.{index}.encoder_attn.{part}_proj")
            by_head = build.by_head(projected, shape.decoder_heads)
            graph.output(graph.op("Transpose", by_head, perm=[0, 2, 1, 3]), f"cross_{name}{index}")
    graph.output(key_channel, "merged_key_channel")  # last, so that the other outputs keep their places
    graph.save()
    graph.save_after("hidden", path.with_name("cross.onnx"))
    return build


def build_decoder(weights: Weights, path: Path) -> tuple[Builder, dict[str, Any]]:
    """Any number of new tokens in, as embeddings; logits out. Also returns where the token embedding is stored.

    The caller binds each `past` and its `present` to one buffer, so a step writes its keys and values in place.

    The batch may have a run of several beams for each window. Their queries meet its cross-attention cache together.
    Each layer's `cross_query` [windows, beams * new, width] is an output too, for word times.
    """
    build = Builder(weights, path, few_rows=True)
    graph, shape = build.graph, weights.shape
    heads, head_size = shape.decoder_heads, shape.width // shape.decoder_heads
    x = graph.input("embeddings", np.float32, ["batch", "new", shape.width])
    positions = graph.input("positions", np.int64, ["new"])
    last = graph.input("last_position", np.int32, ["batch"])
    length = graph.input("length", np.int32, [])
    kept = graph.input("kept", np.int64, ["keep"])  # which of the new tokens need logits
    cross_bias = graph.input("cross_bias", np.float32, ["windows", 1, "queries", "n"])

    graph.scope = "embedding"
    x = graph.op("Add", x, graph.op("Gather", build.tensor("model.decoder.embed_positions.weight"), positions))
    by_row = graph.op("Shape", x)
    by_window = graph.op("Concat", graph.op("Shape", cross_bias, end=1), graph.ints(-1, shape.width), axis=0)
    for index in range(shape.decoder_layers):
        layer = f"model.decoder.layers.{index}"
        past, cross = (
            [graph.input(f"{kind}_{part}{index}", np.float32, [rows, heads, n, head_size]) for part in _CACHES]
            for kind, rows, n in (("past", "batch", "capacity"), ("cross", "windows", "n"))
        )
        graph.scope = "self-attention"
        projections = [weights.linear(f"{layer}.self_attn.{part}_proj") for part in "qkv"]
        packed = build.linears.joined(build.norm(x, f"{layer}.self_attn_layer_norm"), projections)
        attended, *present = graph.ops(
            3, "GroupQueryAttention", packed, "", "", *past, last, length, num_heads=heads, kv_num_heads=heads
        )
        graph.output(present[0], f"present_key{index}")
        graph.output(present[1], f"present_value{index}")
        x = graph.op("Add", x, build.linear(attended, f"{layer}.self_attn.out_proj"))

        graph.scope = "cross-attention"
        query = build.linear(build.norm(x, f"{layer}.encoder_attn_layer_norm"), f"{layer}.encoder_attn.q_proj")
        graph.output(graph.op("Reshape", query, by_window), query := f"cross_query{index}")
        attended = graph.op("MultiHeadAttention", query, *cross, "", "", cross_bias, num_heads=heads)
        attended = graph.op("Reshape", attended, by_row)
        x = graph.op("Add", x, build.linear(attended, f"{layer}.encoder_attn.out_proj"))
        x = build.feed_forward(x, layer)

    graph.scope = "head"
    logits, embedding = _head(build, graph.op("Gather", x, kept, axis=1))
    graph.output(logits, "logits")
    graph.save()
    return build, embedding


def _head(build: Builder, x: str) -> tuple[str, dict[str, Any]]:
    """The head stays row-major, so that a tied embedding can be read from the same bytes of the data file."""
    graph, weights = build.graph, build.weights
    head = weights.head()
    # The head is half of a small model's decoder traffic. An emulated model gains nothing from rounding it.
    integers = bool(weights.schemes) and "emulated" not in build.linears.kernels
    if integers and weights.small_head:
        return _small_head(build, x, head, SmallHead.read(weights.small_head, weights.shape))
    x = build.norm(x, _LAST_NORM)
    if integers and head.scheme is None and block_size(rounded := _in_bytes(head)):
        logits, table = _byte_head(build, x, rounded)
    elif weights.tied:
        values = graph.constant(head.values, external=True)
        logits = graph.op("FusedMatMul", x, values, transB=1)
        table = {"type": "float32", "offset": graph.places[values]["offset"]}
        build.tensors["head"] = graph.places[values]
    else:
        logits, table = build.linears(x, head), {}

    rounded_head = table.get("type") == "uint8"
    if not weights.tied:
        values = graph.constant(weights.floats(f"{EMBEDDING}.weight"), external=True)
        table = {"type": "float32", "offset": graph.places[values]["offset"]}
    return logits, {**table, "rounded_head": rounded_head}


def _in_bytes(head: Linear) -> Linear:
    return round_rows(head, gcd(head.values.shape[1], 256))


def _byte_head(build: Builder, x: str, rounded: Linear) -> tuple[str, dict[str, Any]]:
    logits, *constants = build.linears.blocks(x, rounded)
    values, scales = (build.graph.places[constant] for constant in constants)
    build.tensors |= {"head": values, "head_scales": scales}
    table = {"type": "uint8", "offset": values["offset"], "block": block_size(rounded)}
    return logits, table | {"scales_offset": scales["offset"]}


def _small_head(build: Builder, x: str, head: Linear, small: SmallHead) -> tuple[str, dict[str, Any]]:
    """The spread goes into the last norm. The mean would add the same to every logit, so it is left out."""
    graph, (tokens, width) = build.graph, small.integers.shape
    for name in (f"{_LAST_NORM}.weight", f"{_LAST_NORM}.bias"):
        build.tensor(name, build.weights.floats(name) * small.spread)
    x = build.norm(x, _LAST_NORM)
    common = (np.delete(head.values, slice(small.first, small.first + tokens), 0) - small.mean) / small.spread
    logits, table = _byte_head(build, x, _in_bytes(replace(head, values=common)))
    order = np.arange(width).reshape(-1, 2, GROUP // 2).swapaxes(1, 2).ravel()  # as RareRows has them
    scheme, scales = Scheme(Rounding(4, "int", "group", group_size=GROUP), None), small.scales.astype(np.float32)
    rare = replace(head, values=small.integers[:, order], scheme=scheme, scales=scales, column_order=order)
    middle, *constants = build.linears.blocks(x, rare)
    constants.append(graph.floats([small.mean, small.spread], external=True))
    offsets = (graph.places[constant]["offset"] for constant in constants)
    table["rare"] = dict(zip(("values", "scales", "channels"), offsets, strict=True), first=small.first, tokens=tokens)
    before, after = graph.ops(2, "Split", logits, graph.ints(small.first, len(common) - small.first), axis=-1)
    return graph.op("Concat", before, middle, after, axis=-1), table | {"rounded_head": True}


def build_probe(path: Path) -> None:
    """One int8 product with the largest weights, which shows whether this CPU's kernel saturates."""
    graph = Graph(path)
    values = graph.constant(np.full((64, 16), 127, np.int8))
    one = graph.floats(1)
    graph.output(graph.op("MatMulIntegerToFloat", graph.input("x", np.uint8, ["rows", 64]), values, one, one), "y")
    graph.save()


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
