"""The greedy loop kept on the device, so that the host never waits for a single token."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES
from whisperq.checkpoint import ENCODER_POSITIONS, Vocabulary
from whisperq.decoding import GreedyEngine, Rules, lay_out
from whisperq.decoding.transcript import SETUP, Decoded, Options, Stopwatch, Window
from whisperq.runtimes.torch.network import Network
from whisperq.runtimes.torch.replay import Recorder, Work
from whisperq.runtimes.torch.steps import TorchSteps, layout_tensors, wait_for

# A graph has one shape. So folded windows are lengthened to a multiple of this, and keep more of their padding.
BUCKET_SAMPLES = 5 * SAMPLE_RATE // 2
_STEPS_BETWEEN_CHECKS = 8
_DETECT = -1  # in a prefix, where the model is to choose the language


class Program:
    """The buffers for one batch size and one bucket, and the two pieces of work on them."""

    def __init__(
        self, network: Network, vocabulary: Vocabulary, store: Tensor, rows: int, samples: int, fold: int | None
    ) -> None:
        shape, device = network.shape, network.target.device
        self._network = network
        layout = lay_out(samples, fold)
        self._rows, self._positions, bias = layout_tensors(layout, network)
        self._bias = bias if layout.folded else None
        self.features = torch.zeros(rows, shape.mels, layout.mel_frames, device=device)
        self.tokens = torch.zeros(rows, shape.text_positions, dtype=torch.int64, device=device)
        self.position = torch.zeros(1, dtype=torch.int64, device=device)

        # Programs run one at a time, so all of them lay their caches over the same memory.
        own, cross = (network.cache_shape(rows, n) for n in (shape.text_positions, len(layout.positions)))
        self._past = [layer[: prod(own)].view(own) for layer in store]
        self._cross = [layer[-prod(cross) :].view(cross) for layer in store]

        # The token rules as data: a row of `masks` for each position says which tokens may follow it.
        self._begin = len(vocabulary.prefix(next(iter(vocabulary.languages), "en")))
        masks = np.zeros((3, shape.vocabulary), np.float32)
        masks[:2, list(vocabulary.suppress)] = -np.inf
        masks[1, list(vocabulary.suppress_first)] = -np.inf
        masks[2] = np.where(np.isin(np.arange(shape.vocabulary), list(vocabulary.languages.values())), 0, -np.inf)
        kinds = [2] * (self._begin - 1) + [1] + [0] * (shape.text_positions - self._begin)
        self._masks, self._kinds = network.target.put(masks), network.target.put(np.array(kinds))

    def encode(self) -> None:
        self._network.encode(self.features, self._rows, self._positions, self._bias, self._cross)

    def step(self) -> None:
        """Reads the token at `position`, and writes the next one unless the prefix has fixed it."""
        position = self.position
        logits = self._network.decode(
            self.tokens.index_select(1, position), position, self._past, self._cross, self._bias
        )
        best = (logits + self._masks.index_select(0, self._kinds.index_select(0, position))).argmax(dim=-1)
        position.add_(1)
        fixed = self.tokens.index_select(1, position)
        self.tokens.index_copy_(1, position, torch.where((position < self._begin) & (fixed != _DETECT), fixed, best))


@dataclass(frozen=True)
class _Ready:
    program: Program
    encode: Work
    step: Work


class DeviceEngine(GreedyEngine):
    """A batch keeps its shape, so here a finished sequence costs until the batch ends."""

    def __init__(self, steps: TorchSteps, vocabulary: Vocabulary, fold: int | None) -> None:
        super().__init__(steps, steps.network.shape, vocabulary, fold)
        self._network = steps.network
        self._record = Recorder(steps.network.target.device)
        self._ready: dict[tuple[int, int], _Ready] = {}
        self._store, self._store_rows = torch.empty(0), 0

    @torch.no_grad()
    def decode_once(
        self, windows: Sequence[Window], fold: int | None, options: Options, watch: Stopwatch
    ) -> list[Decoded]:
        # Timestamp rules look back over the tokens, and a prompt moves the place where the text begins.
        if options.timestamps or windows[0].prompt:
            return super().decode_once(windows, fold, options, watch)
        device = self._network.target.device
        longest = max(len(window.audio) for window in windows)
        samples = -(-longest // BUCKET_SAMPLES) * BUCKET_SAMPLES if fold else WINDOW_SAMPLES
        if (len(windows), samples) not in self._ready:
            with watch.stage(SETUP):
                self._prepare(len(windows), samples, fold)
        ready = self._ready[len(windows), samples]
        with watch.stage("features"):
            audio = torch.from_numpy(
                np.stack([np.pad(window.audio, (0, longest - len(window.audio))) for window in windows])
            )
            features = ready.program.features
            features.copy_(self._network.features(audio.to(device))[:, :, : features.shape[2]])
            wait_for(device)
        with watch.stage("encoder"):
            ready.encode()
            wait_for(device)
        with watch.stage("decoder"):
            return self._run(ready, windows, options)

    def _prepare(self, rows: int, samples: int, fold: int | None) -> None:
        network, shape = self._network, self.shape
        if rows > self._store_rows:
            self._ready.clear()
            self._record = Recorder(network.target.device)  # a memory pool ends with its last graph
            size = (shape.decoder_layers, prod(network.cache_shape(rows, shape.text_positions + ENCODER_POSITIONS)))
            self._store = torch.zeros(size, dtype=network.target.dtype, device=network.target.device)
            self._store_rows = rows
        program = Program(network, self.vocabulary, self._store, rows, samples, fold)
        self._ready[rows, samples] = _Ready(program, self._record(program.encode), self._record(program.step))

    def _run(self, ready: _Ready, windows: Sequence[Window], options: Options) -> list[Decoded]:
        vocabulary, program = self.vocabulary, ready.program
        rules = Rules(vocabulary, self.shape.text_positions, options, windows[0])
        codes = {index: code for code, index in vocabulary.languages.items()}
        prefixes = torch.tensor(
            [rules.prefix(window, window.language or next(iter(codes.values()))) for window in windows]
        )
        prefixes[[window.language is None for window in windows], 1] = _DETECT
        begin = prefixes.shape[1]
        program.tokens[:, :begin].copy_(prefixes)
        program.position.zero_()
        for _ in range(begin - 1):
            ready.step()

        results: dict[int, Decoded] = {}
        written = 0
        while len(results) < len(windows):
            checked, written = written, min(written + _STEPS_BETWEEN_CHECKS, rules.max_tokens)
            for _ in range(written - checked):
                ready.step()
            for row, sequence in enumerate(program.tokens[:, : begin + written].tolist()):
                if row not in results and (end := rules.ending(sequence[begin:], checked)):
                    results[row] = Decoded(end[0], windows[row].language or codes[sequence[1]], end[1])
        return [results[row] for row in range(len(windows))]
