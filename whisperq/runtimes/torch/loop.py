"""The greedy loop kept on the device, so that the host never waits for a single token.

A graph has one shape, so every size here is rounded up to one of a few.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch

from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES
from whisperq.checkpoint import Vocabulary
from whisperq.decoding import GreedyEngine, Rules, Thinning
from whisperq.decoding.rules import language_tokens, likeliest_among
from whisperq.decoding.transcript import SETUP, Decoded, Options, StopReason, Stopwatch, Window
from whisperq.runtimes.torch.network import Run
from whisperq.runtimes.torch.program import DETECT, Picker, Program, Store
from whisperq.runtimes.torch.replay import Compiler, Launch, Recorder
from whisperq.runtimes.torch.steps import TorchSteps, wait_for
from whisperq.system.progress import progress

_BUCKET_SAMPLES = 5 * SAMPLE_RATE // 2  # a folded or merged window counts as speech up to a multiple of this
_PLAIN_PREFIX = 4  # tokens, where there is no prompt
_SHORTEST_SPAN = 64  # of the positions that self-attention reads; it doubles as the text grows
_STEPS_BETWEEN_CHECKS = 8

Piece = tuple[Any, ...]  # a method of Program, and its arguments
Text = tuple[tuple[int, ...], StopReason]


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
        self._programs: dict[tuple[int, int, Thinning], tuple[Program, dict[Piece, Launch]]] = {}  # rows, samples

    @torch.no_grad()
    def decode_once(
        self, windows: Sequence[Window], thinning: Thinning, options: Options, watch: Stopwatch
    ) -> list[Decoded]:
        if options.temperature or options.words:  # these need the logits or the attention on the host
            return super().decode_once(windows, thinning, options, watch)
        rules = Rules(self.vocabulary, self.shape.text_positions, options, windows[0])
        prefixes = torch.tensor([self._prefix(rules, window) for window in windows])
        begin, picker = prefixes.shape[1], self._pickers[options.timestamps]
        detect: list[Piece] = [(Program.detect,)] * (options.scores or any(window.detects for window in windows))
        # One piece for each token that may be written
        writes: list[Piece] = [self._prefill(picker, begin)]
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
            texts = self._write(program, [recorded[piece] for piece in writes], len(windows), rules, begin)
            return list(self._results(program, windows, texts, options, begin))

    @torch.no_grad()
    def warm_up(self, batch_size: int) -> None:
        """Records one clip of any length, and full windows in any number. Other shapes are recorded as they come."""
        lengths = range(_BUCKET_SAMPLES, WINDOW_SAMPLES + 1, _BUCKET_SAMPLES) if self.thinning else [WINDOW_SAMPLES]
        sizes = sorted({bucket_rows(count) for count in range(1, batch_size + 1)}, reverse=True)
        keys = [
            (sizes[0], lengths[0], self.thinning),  # first, so that the store never has to grow
            *((rows, WINDOW_SAMPLES, self.thinning) for rows in sizes),
            *((1, samples, self.thinning) for samples in lengths),
            (1, WINDOW_SAMPLES, Thinning()),  # for a second try
        ]
        pieces: list[Piece] = [(Program.encode,), (Program.detect,)]
        for picker, length in product(self._pickers.values(), range(1, self.shape.text_positions + 1)):
            pieces += self._prefill(picker, length), (Program.step, picker, self._span(length))
        with progress("Preparing the GPU", len(keys)) as advance:
            for key in keys:
                self._set_up(*key, list(dict.fromkeys(pieces)))
                advance(1)
        if isinstance(self.run, Compiler):
            self.run.frozen = True

    def _prefill(self, picker: Picker, length: int) -> Piece:
        return (
            Program.prefill,
            picker,
            _PLAIN_PREFIX if length <= _PLAIN_PREFIX else self._span(length),
            self._span(length),
        )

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

    def _write(self, program: Program, writes: Sequence[Launch], rows: int, rules: Rules, begin: int) -> list[Text]:
        texts: dict[int, Text] = {}
        written = 0
        while len(texts) < rows:
            checked, written = written, min(written + _STEPS_BETWEEN_CHECKS, len(writes))
            for write in writes[checked:written]:
                write()
            for row, sequence in enumerate(program.tokens[:rows, : begin + written].tolist()):
                if row not in texts and (end := rules.ending(sequence[begin:], checked)):
                    texts[row] = end
        return [texts[row] for row in range(rows)]

    def _results(
        self, program: Program, windows: Sequence[Window], texts: Sequence[Text], options: Options, begin: int
    ) -> Iterator[Decoded]:
        """Each copy from the card is a wait, so only what was asked for is fetched."""
        codes, detects = list(self.vocabulary.languages), any(window.detects for window in windows)
        languages = program.language_logits.softmax(1).tolist() if detects else []
        logprobs, no_speech = (program.logprobs.cpu(), program.no_speech.tolist()) if options.scores else ([], [])
        for row, (window, (tokens, reason)) in enumerate(zip(windows, texts, strict=True)):
            chances = dict(zip(codes, languages[row], strict=True)) if window.detects else {}
            chances = {code: chances[code] for code in options.languages or codes if chances}
            detected = likeliest_among(chances) if chances else None
            yield Decoded(
                tokens,
                window.language_given(detected),
                reason,
                logprobs=tuple(logprobs[row][begin : begin + len(tokens)].tolist()) if options.scores else (),
                no_speech=no_speech[row] if options.scores and self.vocabulary.no_speech is not None else None,
                detected=detected,
                chances=chances,
            )
