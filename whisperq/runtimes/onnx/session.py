"""Running a bundle in ONNX Runtime, one step at a time."""

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Record, Shape
from whisperq.decoding import Heads, Layout, Steps
from whisperq.errors import first_line, unloadable
from whisperq.kernels.embedding import Embedding
from whisperq.runtimes.onnx.deviations import activation_bits, describe_ort

_MASKED = -1e30  # an attention score that softmax turns into zero
_FIRST_WITH_QUERIES = 3  # of the graphs' versions: the decoder groups its cross-attention's queries, and shows them


def open_session(path: Path, threads: int, data: str | None = None) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors arrive as exceptions
    # The graphs are already written for the fastest kernels. The higher levels' fusions (SkipLayerNormalization,
    # BiasGelu) are several times slower than the nodes that they replace. This one widens the float16 constants.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.enable_mem_pattern = False  # a plan for each input length only grows
    # Long enough to stay awake from one decoder step to the next. Unbounded, an idle session steals the cores.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "500")
    options.add_session_config_entry("session.dynamic_block_base", "4")  # so that a slow core holds up no other
    if data:  # given the file's name, it would keep some weights mapped; given its bytes, it copies them
        weights = np.memmap(path.with_name(data), np.uint8, "r")
        options.add_external_initializers_from_files_in_memory([data], [weights], [len(weights)])
    try:
        return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # each of ONNX Runtime's status codes has a class of its own
        raise unloadable(path, first_line(error)) from error


def safe_activation_bits(probe: Path) -> int:
    """8 where the int8 kernel sums in 32 bits (VNNI, AMX, Arm). Plain AVX2 sums pairs in 16, which 7 bits fit."""
    session = open_session(probe, threads=1)
    for rows in (1, 32):  # one row takes another kernel
        [product] = session.run(None, {"x": np.full((rows, 64), 255, np.uint8)})
        if (product != 255 * 127 * 64).any():
            return 7
    return 8


def activation_inputs(bits: int) -> dict[str, NDArray[Any]]:
    """A row's peak maps to 127.5 (or 63.5) steps from zero, as in compressed-tensors."""
    zero = 1 << (bits - 1)
    return {"activation_step": np.array(1 / (zero - 0.5), np.float32), "activation_zero": np.array(zero, np.uint8)}


@dataclass(frozen=True)
class Encoded:
    cross: list[Floats]  # a key and a value for each decoder layer: [1, heads, n, head size]
    log_weights: Floats  # [n]
    hidden: Floats  # [1, n, width]


class OnnxSteps(Steps):
    def __init__(
        self,
        folder: Path,
        record: Record,
        shape: Shape,
        embed: Embedding,
        *,
        threads: int,
        reason: str,
        borrows: bool = False,
    ) -> None:
        """With `borrows`, the encoder's own layers are not loaded. `reason` says why our own kernels do not run."""
        bits = activation_bits(safe_activation_bits(folder / "probe.onnx"))
        self.shape, self.embed = shape, embed
        self.execution = describe_ort(folder, record, shape, bits, reason)
        self.activations = activation_inputs(bits)
        self.decoder = open_session(folder / "decoder.onnx", threads, "decoder.data")
        self.encoder = open_session(folder / ("cross.onnx" if borrows else "encoder.onnx"), threads, "encoder.data")
        self.groups_queries = record.details["graph_version"] >= _FIRST_WITH_QUERIES
        if not self.groups_queries:
            self.refusals = {
                "words": "This model was exported by an earlier release, whose graphs give no word times. "
                "Export the checkpoint again, or drop --word-timestamps."
            }

    def encode(self, features: Floats, layout: Layout) -> Encoded:
        heads = self.shape.encoder_heads
        channel = (1, len(layout.positions), heads, int(layout.thinned))
        inputs = {
            "features": features[None],
            "rows": layout.rows,
            "positions": layout.positions,
            "query_channel": np.full(channel, (self.shape.width // heads) ** 0.5, np.float32),
            "key_channel": np.full(channel, layout.log_weights[:, None, None], np.float32),
        }
        if not any(layout.merges):
            hidden, *cross = self.encoder.run(self._outputs(), inputs | self.activations)
            return Encoded(cross, layout.log_weights, hidden)
        inputs |= {"merges": np.array(layout.merges, np.int64), "speech": np.array([layout.speech], np.int64)}
        key_channel, hidden, *cross = self.encoder.run(
            ["merged_key_channel", *self._outputs()], inputs | self.activations
        )
        return Encoded(cross, key_channel[0, :, 0, 0].copy(), hidden)

    def _outputs(self) -> list[str]:
        layers = range(self.shape.decoder_layers)
        return ["hidden", *(f"cross_{part}{index}" for index in layers for part in ("key", "value"))]

    def borrow(self, encoded: Any) -> Encoded:
        hidden = encoded.hidden.reshape(1, -1, self.shape.width)  # it may come from our own kernels
        inputs = self.activations | {"hidden": hidden}
        needed = {value.name: inputs[value.name] for value in self.encoder.get_inputs()}
        return Encoded(self.encoder.run(None, needed), encoded.log_weights, hidden)

    def start(self, encoded: list[Encoded]) -> "OnnxBatch":
        return OnnxBatch(self, encoded)

    def attention(self, encoded: Encoded, tokens: Sequence[int], heads: Heads) -> Iterator[Floats]:
        queries, size = self.start([encoded]).queries(tokens), self.shape.width // self.shape.decoder_heads
        for layer, head in heads:
            own = queries[layer, :, head * size : (head + 1) * size]
            yield own * np.float32(size**-0.5) @ encoded.cross[2 * layer][0, head].T


class OnnxBatch:
    """The caches are bound once, and stay where they are between steps."""

    def __init__(self, steps: OnnxSteps, encoded: list[Encoded]) -> None:
        self._steps = steps
        self._windows, self._beams, self._length = len(encoded), 1, 0
        self._cross, self._bias = _stack(encoded)
        self._past = self._empty_past()
        self._bindings: dict[tuple[int, int], ort.IOBinding] = {}  # by first row and end

    def step(self, tokens: NDArray[np.int64], keep: int = 1) -> Floats:
        rows, new = tokens.shape
        start, self._length = self._length, self._length + new
        logits = np.empty((rows, keep, self._steps.shape.vocabulary), np.float32)
        # GroupQueryAttention appends several tokens to a filled cache for only one row at a time.
        one_by_one = (start and new > 1) or (self._beams > 1 and not self._steps.groups_queries)
        for span in [(row, row + 1) for row in range(rows)] if one_by_one else [(0, rows)]:
            own = slice(*span)
            binding = self._bindings[span] = self._bindings.get(span) or self._bind(own)
            self._run(binding, own, tokens[own], logits[own])
        return logits

    def queries(self, tokens: Sequence[int]) -> Floats:
        """Feeds the one row its whole text. Returns the cross-attention's queries: [layers, tokens, width]."""
        shape, row, self._length = self._steps.shape, slice(0, 1), len(tokens)
        binding, queries = self._bind(row), np.empty((shape.decoder_layers, 1, len(tokens), shape.width), np.float32)
        for index, own in enumerate(queries):
            _bind_output(binding, f"cross_query{index}", own)
        self._run(binding, row, np.array([tokens]), np.empty((1, 1, shape.vocabulary), np.float32))
        return queries[:, 0]

    def rewind(self, length: int) -> None:
        self._length = length

    def drop(self, window: int) -> None:
        last = self._windows = self._windows - 1
        if window != last:
            for array in (*self._cross, self._bias):
                array[window] = array[last]
            for beam in range(self._beams):
                self.copy(last * self._beams + beam, window * self._beams + beam, 0)

    def fork(self, beams: int) -> None:
        written, self._beams, self._bindings = self._past[:, : self._windows, :, : self._length], beams, {}
        self._past = self._empty_past()
        self._past[:, :, :, : self._length] = written.repeat(beams, axis=1)

    def copy(self, source: int, target: int, start: int) -> None:
        self._past[:, target, :, start : self._length] = self._past[:, source, :, start : self._length]

    def _empty_past(self) -> Floats:
        """Mapped, so that only the positions that get written take memory. NumPy would ask for huge pages."""
        shape, heads = self._steps.shape, self._steps.shape.decoder_heads
        size = (len(self._cross), self._windows * self._beams, heads, shape.text_positions, shape.width // heads)
        return np.frombuffer(mmap.mmap(-1, 4 * prod(size)), np.float32).reshape(size)

    def _windows_of(self, rows: slice) -> slice:
        return slice(rows.start // self._beams, (rows.stop - 1) // self._beams + 1)

    def _run(self, binding: ort.IOBinding, rows: slice, tokens: NDArray[np.int64], logits: Floats) -> None:
        new, bias = tokens.shape[1], self._bias[self._windows_of(rows)]
        inputs = {
            "embeddings": self._steps.embed(tokens),
            "positions": np.arange(self._length - new, self._length, dtype=np.int64),
            "last_position": np.full(len(tokens), self._length - 1, np.int32),
            "length": np.array(self._length, np.int32),
            "kept": np.arange(new - logits.shape[1], new, dtype=np.int64),
            "cross_bias": np.repeat(bias, tokens.size // len(bias), axis=2),
        }
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        _bind_output(binding, "logits", logits)
        self._steps.decoder.run_with_iobinding(binding)

    def _bind(self, rows: slice) -> ort.IOBinding:
        binding = self._steps.decoder.io_binding()
        for name, array in self._steps.activations.items():
            binding.bind_cpu_input(name, array)
        for index, (cross, past) in enumerate(zip(self._cross, self._past[:, rows], strict=True)):
            name = f"{('key', 'value')[index % 2]}{index // 2}"
            binding.bind_cpu_input(f"cross_{name}", cross[self._windows_of(rows)])
            binding.bind_cpu_input(f"past_{name}", past)
            _bind_output(binding, f"present_{name}", past)
        return binding


def _bind_output(binding: ort.IOBinding, name: str, array: Floats) -> None:
    binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)


def _stack(encoded: list[Encoded]) -> tuple[list[Floats], Floats]:
    """The batch's cross-attention caches and bias. Shorter windows are padded, and the padding is masked."""
    longest = max(len(window.log_weights) for window in encoded)
    bias = np.full((len(encoded), 1, 1, longest), _MASKED, np.float32)
    for row, window in enumerate(encoded):
        bias[row, 0, 0, : len(window.log_weights)] = window.log_weights
    if len(encoded) == 1:
        return encoded[0].cross, bias
    _, heads, _, head_size = encoded[0].cross[0].shape
    cross = np.zeros((len(encoded[0].cross), len(encoded), heads, longest, head_size), np.float32)
    while encoded:
        for index, array in enumerate(encoded.pop().cross):
            cross[index, len(encoded), :, : array.shape[2]] = array[0]
    return list(cross), bias
