"""Whisper on the kernels: a call for each encoder layer, and two for a step of the decoder."""

import mmap
from collections.abc import Iterator, Sequence
from ctypes import c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import ENCODER_POSITIONS, HEAD, Shape, Vocabulary
from whisperq.decoding import Execution, Heads, Layout, Steps
from whisperq.decoding.merging import SINK_RATIO
from whisperq.kernels.embedding import Embedding
from whisperq.kernels.library import BLOCK, WIDEST_PANEL, Attention, Layer, Library, Norm, Owned, Settings
from whisperq.kernels.weights import StoredWeights, float_kind, pack_floats

_NO_NIBBLES = 0, 0, None, None
_GELU = 2  # of `Finish`


@dataclass(frozen=True)
class Encoded:
    cross_cache: Owned  # every decoder layer's cross-attention keys and values
    log_weights: Floats  # [n]
    hidden: Floats  # [n, width]


class NativeSteps(Steps):
    def __init__(
        self,
        library: Library,
        stored: StoredWeights,
        shape: Shape,
        vocabulary: Vocabulary,
        embed: Embedding,
        execution: Execution,
        *,
        threads: int,
        byte_bits: int,
        integer_attention: bool,
        bfloat: bool,
        borrows: bool = False,
    ) -> None:
        """With `borrows`, the encoder's own layers are not loaded."""
        self.library, self.shape, self.embed, self.execution = library, shape, embed, execution
        self._stored, self._sizes, self._kept = stored, shape.linears(), list[Any]()
        # Beyond this, reading the windows' own caches outweighs reading the weights that they share.
        self.batch_size = 8 if integer_attention else 4
        self._pool = Owned(library, "pool", threads)
        self.settings = Settings(
            shape.width, byte_bits, integer_attention, shape.text_positions, self._pool.address, bfloat
        )
        self._encoder = [self._layer("encoder", index) for index in range(0 if borrows else shape.encoder_layers)]
        self._encoder_norm = self._norm("model.encoder.layer_norm")
        self._convolutions = [self._convolution(at, size) for at, size in ((1, shape.mels), (2, shape.width))]
        self._places = stored.array("model.encoder.embed_positions.weight", (ENCODER_POSITIONS, shape.width)).copy()
        self.text_places = stored.floats("model.decoder.embed_positions.weight", shape.text_positions, shape.width)
        layers = [self._layer("decoder", index) for index in range(shape.decoder_layers)]
        self.decoder = (Layer * len(layers))(*layers)
        self.head = (self._norm("model.decoder.layer_norm"), *self._head(vocabulary))

    def _norm(self, name: str) -> Norm:
        parts = [self._stored.floats(f"{name}.{part}", self.shape.width) for part in ("weight", "bias")]
        self._kept += parts
        return Norm(*(part.ctypes.data for part in parts))

    def _matrix(self, name: str) -> int:
        """The products of a step are bound by memory, where bfloat16 is no smaller than float16."""
        of_frames = ".encoder." in name or name.endswith(("encoder_attn.k_proj", "encoder_attn.v_proj"))
        bfloat = of_frames and bool(self.settings.bfloat)
        self._kept.append(matrix := self._stored.matrix(self.library, self._pool, name, *self._sizes[name], bfloat))
        return matrix.address

    def _layer(self, side: str, index: int) -> Layer:
        def attention(name: str) -> Attention:
            products = (self._matrix(f"{name}.{part}_proj") for part in ("q", "k", "v", "out"))
            return Attention(self._norm(f"{name}_layer_norm"), *products)

        name = f"model.{side}.layers.{index}"
        cross = attention(f"{name}.encoder_attn") if side == "decoder" else Attention()
        products = self._matrix(f"{name}.fc1"), self._matrix(f"{name}.fc2")
        return Layer(attention(f"{name}.self_attn"), cross, self._norm(f"{name}.final_layer_norm"), *products)

    def _convolution(self, number: int, channels: int) -> Owned:
        name, width = f"model.encoder.conv{number}", self.shape.width
        kernel = self._stored.array(f"{name}.weight", (3 * channels, width))
        bias = self._stored.floats(f"{name}.bias", width)
        return pack_floats(
            self.library, self._pool, kernel, bias, float_kind(kernel.dtype == np.float16, self.settings.bfloat)
        )

    def _head(self, vocabulary: Vocabulary) -> tuple[Owned | None, Owned | None]:
        """One of (a head with a shortlist, a plain matrix)"""
        shape, rare = self.shape, self.embed.rare
        nibbles = (rare.first, len(rare.values), rare.values, rare.scales.astype(np.float32)) if rare else _NO_NIBBLES
        if not (rows := self._stored.head_rows(shape.vocabulary - nibbles[1], shape.width)):
            return None, self._stored.matrix(self.library, self._pool, HEAD, shape.vocabulary, shape.width)
        text = min(max(vocabulary.end, 1), shape.vocabulary)
        barred = np.isin(np.arange(text), [*vocabulary.suppress, *vocabulary.suppress_first])
        arguments = self.settings, shape.vocabulary, *rows, text, barred, *nibbles
        return Owned(self.library, "head", *arguments, keeps=arguments), None

    def encode(self, features: Floats, layout: Layout) -> Encoded:
        x = self._convolve(features)[layout.rows]
        x += self._places[layout.positions]
        log_weights, speech, scratch = layout.log_weights, layout.speech, self._scratch(len(x))
        for index, layer in enumerate([*self._encoder, None]):
            norm = layer.self.norm if layer else self._encoder_norm
            if count := layout.merges_before(index):
                assert 0 < count < speech <= len(x)
                sizes = np.exp(log_weights).round()
                self.library("merge", self.settings, norm, x, sizes, len(x), speech, count, SINK_RATIO)
                x, log_weights, speech = x[:-count], np.log(sizes[:-count]), speech - count
            if layer:
                self.library("encoder_layer", self.settings, layer, x, len(x), log_weights, scratch, scratch.shape[1])
        self.library("norm", self.settings, self._encoder_norm, x, len(x))
        return self._with_cross_cache(x, log_weights, scratch)

    def borrow(self, encoded: Any) -> Encoded:
        hidden = encoded.hidden.reshape(len(encoded.log_weights), self.shape.width)  # it may come from ONNX Runtime
        return self._with_cross_cache(hidden, encoded.log_weights, self._scratch(len(hidden)))

    def start(self, encoded: list[Encoded]) -> "NativeBatch":
        return NativeBatch(self, [window.cross_cache for window in encoded])

    def attention(self, encoded: Encoded, tokens: Sequence[int], heads: Heads) -> Iterator[Floats]:
        layers, frames = 1 + max(layer for layer, _ in heads), len(encoded.log_weights)
        assert layers <= len(self.decoder) and all(0 <= head < self.shape.decoder_heads for _, head in heads)
        queries = np.empty((layers, len(tokens), self.shape.width), np.float32)
        self.start([encoded]).feed(np.array([tokens]), queries)
        for layer, head in heads:
            out = np.empty((len(tokens), frames), np.float32)
            self.library(
                "scores", self.settings, encoded.cross_cache, layer, head, queries[layer], len(tokens), frames, out
            )
            yield out

    def _convolve(self, features: Floats) -> Floats:
        """Each is a product with three neighbouring frames, which lie side by side once a frame of zeros is added."""
        width, frames = self.shape.width, features.shape[1]
        x, middle = np.zeros((frames + 2, self.shape.mels), np.float32), np.empty((frames + 2, width), np.float32)
        x[1:-1], middle[[0, -1]] = features.T, 0
        out = np.empty(((frames + 1) // 2, width), np.float32)
        first, second = self._convolutions
        self.library("product", self.settings, first, x, self.shape.mels, frames, middle[1:], width, _GELU)
        self.library("product", self.settings, second, middle, 2 * width, len(out), out, width, _GELU)
        return out

    def _scratch(self, frames: int) -> Floats:
        return np.empty((frames, 3 * self.shape.width + 16), np.float32)  # an odd number of cache lines to a row

    def _with_cross_cache(self, hidden: Floats, log_weights: Floats, scratch: Floats) -> Encoded:
        arguments = self.decoder, len(self.decoder), hidden, len(hidden), log_weights, scratch, scratch.shape[1]
        return Encoded(Owned(self.library, "cross_cache", self.settings, *arguments), log_weights, hidden)


class NativeBatch:
    """Each window and each sequence has its own caches, so a batch is neither padded nor copied."""

    def __init__(self, steps: NativeSteps, cross_cache: list[Owned]) -> None:
        self._steps, self._cross_caches, self._length, self._beams = steps, cross_cache, 0, 1
        self._past = [self._empty_past() for _ in cross_cache]
        self._point()

    def step(self, tokens: NDArray[np.int64], keep: int = 1) -> Floats:
        steps, (rows, new), size = self._steps, tokens.shape, self._steps.shape.vocabulary
        if not 0 < keep <= new:
            raise IndexError(f"{new} tokens do not have {keep} logits.")
        kept = np.ascontiguousarray(self.feed(tokens)[:, -keep:])
        logits = np.empty((rows, keep, size + WIDEST_PANEL), np.float32)
        steps.library("logits", steps.settings, *steps.head, kept, rows * keep, logits, logits.shape[2])
        return logits[:, :, :size]

    def feed(self, tokens: NDArray[np.int64], queries: Floats | None = None) -> Floats:
        """The layers' output. With `queries` [layers, rows * n, width], only so many layers run, and they fill it."""
        steps, (rows, new), start = self._steps, tokens.shape, self._length
        if not (rows == len(self._past) and 0 <= start <= steps.shape.text_positions - new):
            raise IndexError(f"{rows} rows of {new} tokens do not fit this batch at position {start}.")
        self._length += new
        x = steps.embed(tokens) + steps.text_places[start : self._length]
        layers = steps.decoder, len(steps.decoder if queries is None else queries)
        steps.library("decode", steps.settings, *layers, *self._pointers, rows, self._beams, x, start, new, queries)
        return x

    def rewind(self, length: int) -> None:
        self._length = length

    def drop(self, window: int) -> None:
        beams = self._beams
        self._cross_caches[window] = self._cross_caches[-1]
        self._past[window * beams : (window + 1) * beams] = self._past[-beams:]
        del self._cross_caches[-1], self._past[-beams:]
        self._point()

    def fork(self, beams: int) -> None:
        self._beams = beams
        self._past = [self._empty_past() if beam else past for past in self._past for beam in range(beams)]
        for row in range(len(self._past)):
            self.copy(row - row % beams, row, 0)
        self._point()

    def copy(self, source: int, target: int, start: int) -> None:
        self._past[target][:, start : self._length] = self._past[source][:, start : self._length]

    def _empty_past(self) -> Floats:
        """Mapped, so that only the positions that get written take memory."""
        shape = self._steps.shape
        size = 4 * 2 * shape.decoder_layers * shape.text_positions * shape.width
        return np.frombuffer(mmap.mmap(-1, size), np.float32).reshape(-1, shape.text_positions, BLOCK)

    def _point(self) -> None:
        addresses = (
            [cross_cache.address for cross_cache in self._cross_caches],
            [past.ctypes.data for past in self._past],
        )
        self._pointers = [(c_void_p * len(each))(*each) for each in addresses]
