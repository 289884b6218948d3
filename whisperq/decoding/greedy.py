"""The greedy loop, for runtimes that offer steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Shape, Vocabulary
from whisperq.decoding.engine import Batch, Engine, Steps
from whisperq.decoding.features import log_mel
from whisperq.decoding.folding import Layout, Thinning
from whisperq.decoding.rules import Rules
from whisperq.decoding.transcript import RUNAWAYS, Decoded, Options, Stopwatch, Window


class GreedyEngine(Engine):
    def __init__(self, steps: Steps, shape: Shape, vocabulary: Vocabulary) -> None:
        self.execution = steps.execution
        self.steps = steps
        self.shape = shape
        self.vocabulary = vocabulary
        self.thinning = Thinning()

    def peak_memory_bytes(self) -> int | None:
        return self.steps.peak_memory_bytes()

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        results = self.decode_once(windows, self.thinning, options, watch)
        for index, window in enumerate(windows):
            if self.thinning and self._went_wrong(results[index], options) and self.lay_out(window.audio).thinned:
                [again] = self.decode_once([window], Thinning(), options, watch)
                results[index] = replace(again, unfolded_again=True)
        return results

    def lay_out(self, audio: Floats) -> Layout:
        return self.thinning.lay_out(len(audio), self.shape.encoder_layers)

    def _went_wrong(self, result: Decoded, options: Options) -> bool:
        if result.stop_reason == "timeout" or len(result.tokens) == options.max_tokens:  # the caller's own limits
            return False
        return result.stop_reason in RUNAWAYS or not self.vocabulary.decode(result.tokens).strip()

    def decode_once(
        self, windows: Sequence[Window], thinning: Thinning, options: Options, watch: Stopwatch
    ) -> list[Decoded]:
        encoded = self.encode(windows, thinning, watch)
        with watch.stage("decoder"):
            batch = self.steps.start(encoded)
            return self._generate(batch, windows, options)

    def encode(self, windows: Sequence[Window], thinning: Thinning, watch: Stopwatch) -> list[Any]:
        # Each window is encoded alone: it is already a large product, and so nothing is padded.
        encoded = []
        for window in windows:
            with watch.stage("features"):
                layout = thinning.lay_out(len(window.audio), self.shape.encoder_layers)
                features = log_mel(window.audio, self.shape.mels, layout.mel_frames)
            with watch.stage("encoder"):
                encoded.append(self.steps.encode(features, layout))
        return encoded

    def languages(self, batch: Batch, windows: Sequence[Window]) -> list[str]:
        if all(window.language for window in windows):
            return [str(window.language) for window in windows]
        codes, ids = zip(*self.vocabulary.languages.items(), strict=True)
        logits = batch.step(np.full((len(windows), 1), self.vocabulary.start))[:, -1, ids]
        batch.rewind(0)
        return [window.language or codes[best] for window, best in zip(windows, logits.argmax(axis=1), strict=True)]

    def _generate(self, batch: Batch, windows: Sequence[Window], options: Options) -> list[Decoded]:
        languages = self.languages(batch, windows)
        rules = Rules(self.vocabulary, self.shape.text_positions, options, windows[0])
        tokens: list[list[int]] = [[] for _ in languages]
        results: dict[int, Decoded] = {}
        live = list(range(len(languages)))  # the sequence in each row of the batch
        fed = list(map(rules.prefix, windows, languages))
        while live:
            logits = batch.step(np.array(fed))[:, -1]
            for row in reversed(range(len(live))):  # backwards, since dropping a row moves the last one
                index = live[row]
                if reason := rules.append(tokens[index], rules.pick(logits[row], tokens[index])):
                    results[index] = Decoded(tuple(tokens[index]), languages[index], reason)
                    batch.drop(row)
                    live[row] = live[-1]
                    live.pop()
            fed = [tokens[index][-1:] for index in live]
        return [results[index] for index in range(len(languages))]
