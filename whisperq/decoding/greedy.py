"""The greedy loop, for runtimes that offer steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Shape, Vocabulary
from whisperq.decoding.alignment import Alignment
from whisperq.decoding.engine import Batch, Engine, Steps
from whisperq.decoding.features import log_mel
from whisperq.decoding.folding import Layout, Thinning
from whisperq.decoding.rules import (
    Hypothesis,
    Rules,
    is_cancelled,
    language_chances,
    likeliest_among,
    no_speech_probability,
)
from whisperq.decoding.transcript import RUNAWAYS, Decoded, Options, Stopwatch, Window


class _CancelledError(Exception):
    """Between two windows' encodings"""


class GreedyEngine(Engine):
    def __init__(self, steps: Steps, shape: Shape, vocabulary: Vocabulary) -> None:
        self.execution, self.batch_size = steps.execution, steps.batch_size
        self.steps = steps
        self.shape = shape
        self.vocabulary = vocabulary
        self.thinning = Thinning()

    @property
    def refusals(self) -> Mapping[str, str]:
        return self.steps.refusals

    def peak_memory_bytes(self) -> int | None:
        return self.steps.peak_memory_bytes()

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        results = self._attempt(windows, self.thinning, options, watch)
        for index, window in enumerate(windows):
            if self.thinning and self._went_wrong(results[index], options) and self.lay_out(window.audio).thinned:
                [again] = self._attempt([window], Thinning(), options, watch)
                results[index] = replace(again, unfolded_again=True)
        return results

    def _attempt(
        self, windows: Sequence[Window], thinning: Thinning, options: Options, watch: Stopwatch
    ) -> list[Decoded]:
        try:
            return self.decode_once(windows, thinning, options, watch)
        except _CancelledError:
            undetected = next(iter(options.languages or self.vocabulary.languages), "en")
            return [Decoded((), window.language or undetected, "timeout") for window in windows]

    def lay_out(self, audio: Floats) -> Layout:
        return self.thinning.lay_out(len(audio), self.shape.encoder_layers)

    def _went_wrong(self, result: Decoded, options: Options) -> bool:
        if result.stop_reason == "timeout" or len(result.tokens) == options.max_tokens:  # the caller's own limits
            return False
        return result.stop_reason in RUNAWAYS or not self.vocabulary.decode(result.tokens).strip()

    def decode_once(
        self, windows: Sequence[Window], thinning: Thinning, options: Options, watch: Stopwatch
    ) -> list[Decoded]:
        encoded = self.encode(windows, thinning, options, watch)
        if not options.words:
            return self.write(encoded, windows, options, watch)
        results = self.write(list(encoded), windows, options, watch)
        with watch.stage("decoder"):
            return [self._timed(*each, options) for each in zip(results, encoded, windows, strict=True)]

    def encode(self, windows: Sequence[Window], thinning: Thinning, options: Options, watch: Stopwatch) -> list[Any]:
        # Each window is encoded alone: it is already a large product, and so nothing is padded.
        encoded = []
        for window in windows:
            if is_cancelled(options):
                raise _CancelledError
            with watch.stage("features"):
                layout = thinning.lay_out(len(window.audio), self.shape.encoder_layers)
                features = log_mel(window.audio, self.shape.mels, layout.mel_frames)
            with watch.stage("encoder"):
                encoded.append(self.steps.encode(features, layout))
        return encoded

    def write(self, encoded: list[Any], windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        """The text of each encoded window. It may empty the list."""
        with watch.stage("decoder"):
            batch = self.steps.start(encoded)
            rules, texts = self.begin(batch, windows, options)
            live = list(texts)  # the text in each row of the batch
            fed = [text.prefix for text in live]
            while live:
                logits = batch.step(np.array(fed))[:, -1]
                for row in reversed(range(len(live))):  # backwards, since dropping a row moves the last one
                    text = live[row]
                    text.append(text.choose(logits[row], rules), logits[row], rules)
                    if text.stop_reason:
                        batch.drop(row)
                        live[row] = live[-1]
                        live.pop()
                fed = [text.tokens[-1:] for text in live]
            return [text.result() for text in texts]

    def begin(self, batch: Batch, windows: Sequence[Window], options: Options) -> tuple[Rules, list[Hypothesis]]:
        """The rules, and an empty text for each window, in the language that it has or is found to have."""
        vocabulary, rules = self.vocabulary, Rules(self.vocabulary, self.shape.text_positions, options, windows[0])
        if options.scores or any(window.detects for window in windows):
            logits = batch.step(np.full((len(windows), 1), vocabulary.start))[:, -1]
            batch.rewind(0)
        texts = []
        for row, window in enumerate(windows):
            chances = language_chances(vocabulary, options, logits[row]) if window.detects else {}
            detected = likeliest_among(chances) if chances else None
            no_speech = no_speech_probability(vocabulary, logits[row]) if options.scores else None
            texts.append(Hypothesis.of(window, window.language_given(detected), no_speech, rules, options))
            texts[-1].detected, texts[-1].chances = detected, chances
        return rules, texts

    def _timed(self, result: Decoded, encoded: Any, window: Window, options: Options) -> Decoded:
        alignment = Alignment(self.vocabulary, self.shape, result, len(window.audio), options.task)
        scores = self.steps.attention(encoded, alignment.fed, alignment.heads)
        return replace(result, times=alignment.times(scores, encoded.log_weights))
