"""The greedy loop kept on the device, so that the host never waits for a single token.

A graph has one shape, so every size here is rounded up to one of a few.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES
from whisperq.checkpoint import Vocabulary
from whisperq.decoding import GreedyEngine, Rules, Thinning
from whisperq.decoding.rules import language_tokens, likeliest_among
from whisperq.decoding.transcript import SETUP, Decoded, Options, StopReason, Stopwatch, Window
from whisperq.runtimes.torch.network import Run
from whisperq.runtimes.torch.picking import Picker
from whisperq.runtimes.torch.program import DETECT, Program, Store
from whisperq.runtimes.torch.replay import Recorder, Work
from whisperq.runtimes.torch.steps import TorchSteps, wait_for

_BUCKET_SAMPLES = 5 * SAMPLE_RATE // 2  # a folded or merged window counts as speech up to a multiple of this
_PREFIX_MULTIPLE = 4
_SHORTEST_SPAN = 64  # of the positions that self-attention reads; it doubles as the text grows
_STEPS_BETWEEN_CHECKS = 8

Piece = tuple[Any, ...]  # a method of Program, and its arguments


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def bucket_samples(windows: Sequence[Window], thinning: Thinning) -> int:
    return round_up(max(len(window.audio) for window in windows), _BUCKET_SAMPLES) if thinning else WINDOW_SAMPLES


def bucket_rows(count: int) -> int:
    """1 to 8, then 10, 12, 14, 16, 20 and so on."""
    return round_up(count, 1 << max(0, count.bit_length() - 3))


class DeviceEngine(GreedyEngine):
    """A batch keeps its shape, so here a finished sequence costs until the batch ends."""

    def __init__(self, steps: TorchSteps, vocabulary: Vocabulary, run: Run) -> None:
        super().__init__(steps, steps.network.shape, vocabulary)
        self._network, self.run, self._device = steps.network, run, steps.network.target.device
        self._pickers = {timestamps: Picker(steps.network, vocabulary, timestamps) for timestamps in (False, True)}
        self._store: Store | None = None
        self._programs: dict[tuple[int, int, Thinning], tuple[Program, dict[Piece, Work]]] = {}  # rows, samples

    @torch.no_grad()
    def decode_once(
        self, windows: Sequence[Window], thinning: Thinning, options: Options, watch: Stopwatch
    ) -> list[Decoded]:
        if options.temperature or options.scores or options.words:  # these need the logits or the attention on the host
            return super().decode_once(windows, thinning, options, watch)
        rules = Rules(self.vocabulary, self.shape.text_positions, options, windows[0])
        prefixes = torch.tensor([self._prefix(rules, window) for window in windows])
        begin, picker = prefixes.shape[1], self._pickers[options.timestamps]
        count = min(round_up(begin, _PREFIX_MULTIPLE), self.shape.text_positions)
        detect: list[Piece] = [(Program.detect,)] * any(window.detects for window in windows)
        # One piece for each token that may be written
        writes: list[Piece] = [(Program.prefill, picker, count, self._span(count))]
        while len(writes) < rules.max_tokens:  # a span at a time, since this is in every call's latency
            span = self._span(begin + len(writes))
            writes += [(Program.step, picker, span)] * (min(span - begin + 1, rules.max_tokens) - len(writes))
        key = bucket_rows(len(windows)), bucket_samples(windows, thinning), thinning
        needed = dict.fromkeys([(Program.encode,), *detect, *writes])
        if key not in self._programs or not needed.keys() <= self._programs[key][1].keys():
            with watch.stage(SETUP):
                self._set_up(*key, list(needed))
        program, recorded = self._programs[key]

        with watch.stage("features"):
            self._fill_features(program, windows)
            wait_for(self._device)
        with watch.stage("encoder"):
            recorded[Program.encode,]()
            wait_for(self._device)
        with watch.stage("decoder"):
            program.start(prefixes)
            for piece in detect:
                allowed = language_tokens(self.vocabulary, options)
                program.bar_languages([token not in allowed for token in self.vocabulary.languages.values()])
                recorded[piece]()
            return self._write(program, [recorded[piece] for piece in writes], windows, rules, begin)

    def _prefix(self, rules: Rules, window: Window) -> list[int]:
        prefix = rules.prefix(window, window.language or next(iter(self.vocabulary.languages)))
        if window.language is None:
            prefix[len(window.prompt) + 1] = DETECT
        return prefix

    def _span(self, length: int) -> int:
        return min(max(_SHORTEST_SPAN, 1 << (length - 1).bit_length()), self.shape.text_positions)

    def _set_up(self, rows: int, samples: int, thinning: Thinning, pieces: Sequence[Piece]) -> None:
        layout = thinning.lay_out(samples, self.shape.encoder_layers)
        old = (self._store.rows, self._store.widened) if self._store else (0, False)
        if self._store is None or rows > old[0] or layout.thinned > old[1]:
            self._programs, self._store = {}, None  # first, so that two stores are never held at once
            torch.cuda.empty_cache()
            self._record = Recorder(self._device)  # a memory pool ends with its last graph
            self._store = Store.of(self._network, max(rows, old[0]), bool(thinning) or old[1])
        if (rows, samples, thinning) not in self._programs:
            program = Program(self._network, self.vocabulary, self._store, rows, layout, self.run)
            self._fill_features(program, [])  # the FFT plans for each batch size
            self._programs[rows, samples, thinning] = program, {}
        program, recorded = self._programs[rows, samples, thinning]
        for piece in pieces:
            if piece not in recorded:
                program.tokens.zero_()
                program.start(torch.zeros(1, 1, dtype=torch.int64))
                recorded[piece] = self._record(partial(piece[0], program, *piece[1:]))
        wait_for(self._device)

    def _fill_features(self, program: Program, windows: Sequence[Window]) -> None:
        audio = torch.zeros(len(program.features), WINDOW_SAMPLES, device=self._device)
        for row, window in zip(audio, windows, strict=False):
            row[: len(window.audio)].copy_(torch.tensor(window.audio))
        program.features.copy_(self._network.features(audio)[:, :, : program.features.shape[2]])

    def _write(
        self, program: Program, writes: Sequence[Work], windows: Sequence[Window], rules: Rules, begin: int
    ) -> list[Decoded]:
        results: dict[int, tuple[tuple[int, ...], StopReason]] = {}
        written = 0
        while len(results) < len(windows):
            checked, written = written, min(written + _STEPS_BETWEEN_CHECKS, len(writes))
            for write in writes[checked:written]:
                write()
            sequences = program.tokens[: len(windows), : begin + written].tolist()
            for row, sequence in enumerate(sequences):
                if row not in results and (end := rules.ending(sequence[begin:], checked)):
                    results[row] = end
        detected = self._detected(program, windows)
        return [
            Decoded(results[row][0], window.language_given(detected[row]), results[row][1], detected=detected[row])
            for row, window in enumerate(windows)
        ]

    def _detected(self, program: Program, windows: Sequence[Window]) -> list[tuple[str, float] | None]:
        if not any(window.detects for window in windows):
            return [None] * len(windows)
        chances = (
            dict(zip(self.vocabulary.languages, row, strict=True))
            for row in program.language_logits.softmax(1).tolist()
        )
        return [likeliest_among(own) if window.detects else None for window, own in zip(windows, chances, strict=False)]
