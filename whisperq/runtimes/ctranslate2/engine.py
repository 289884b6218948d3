"""CTranslate2's own loop, on our windows and features."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Checkpoint, Record
from whisperq.decoding import Decoded, Engine, Options, Rules, Stopwatch, Window, log_mel
from whisperq.decoding.alignment import SMOOTHING, Alignment
from whisperq.decoding.rules import likeliest_among
from whisperq.errors import first_line, unloadable
from whisperq.runtimes.bundles import native_execution


class CTranslate2Engine(Engine):
    def __init__(self, folder: Path, checkpoint: Checkpoint, threads: int, beams: int) -> None:
        self._shape, self._vocabulary, self._beams = checkpoint.shape, checkpoint.vocabulary, beams
        self.execution = native_execution(Record.read(folder), "loops are cut after decoding")
        # Named, since the default is a guess from one weight.
        precision = "float32" if self.execution.scheme == "float" else "int8_float32"
        try:
            self._model = ctranslate2.models.Whisper(str(folder), "cpu", compute_type=precision, intra_threads=threads)
        except (RuntimeError, ValueError, IndexError) as error:
            raise unloadable(folder / "model.bin", first_line(error)) from error

    @property
    def refusals(self) -> Mapping[str, str]:
        cause = "CTranslate2 takes this export's added tokens for timestamps. Export its checkpoint for onnx."
        return {"timestamps": cause} if self._vocabulary.added else {}

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        with watch.stage("features"):
            features = np.stack([log_mel(window.audio, self._shape.mels) for window in windows])
        with watch.stage("encoder"):
            encoded = self._model.encode(ctranslate2.StorageView.from_array(features))
        with watch.stage("decoder"):
            detected = self._detected(encoded, windows, options)
            languages = list(map(Window.language_given, windows, detected))
            rules = Rules(self._vocabulary, self._shape.text_positions, options, windows[0])
            prefixes = list(map(rules.prefix, windows, languages))
            # It writes at most half of `max_length`, and no more than the prefix leaves of it.
            most = min(rules.max_tokens, self._shape.text_positions // 2)
            length = min(self._shape.text_positions, max(2 * most, most + len(prefixes[0])))
            sampled = {"beam_size": 1, "sampling_topk": 0, "sampling_temperature": rules.temperature}
            scored = options.scores or options.words
            written = self._model.generate(
                encoded,
                prefixes,
                max_length=length,
                return_scores=scored,
                return_no_speech_prob=options.scores,
                **(sampled if options.temperature else {"beam_size": self._beams}),
            )
            results = []
            for own, code, found in zip(written, languages, detected, strict=True):
                result = replace(rules.review(own.sequences_ids[0], code, most), detected=found)
                if scored:  # it gives only the window's mean
                    no_speech = own.no_speech_prob if options.scores else None
                    result = replace(result, logprobs=(own.scores[0],) * len(result.tokens), no_speech=no_speech)
                results.append(result)
            if not options.words:
                return results
            return [self._timed(*each, options) for each in zip(results, np.asarray(encoded), windows, strict=True)]

    def _detected(self, encoded: Any, windows: Sequence[Window], options: Options) -> list[tuple[str, float] | None]:
        if not any(window.detects for window in windows):
            return [None] * len(windows)
        allowed = options.languages or self._vocabulary.languages
        chances = map(dict, self._model.detect_language(encoded))
        return [
            likeliest_among({code: own.get(f"<|{code}|>", 0) for code in allowed}) if window.detects else None
            for window, own in zip(windows, chances, strict=True)
        ]

    def _timed(self, result: Decoded, encoded: Floats, window: Window, options: Options) -> Decoded:
        """By its own alignment, which also gives each token's probability."""
        alignment = Alignment(self._vocabulary, self._shape, result, len(window.audio), options.task)
        if not alignment.text:
            return replace(result, times=alignment.times_from([0]))
        start, frames = alignment.prefix[:-1], 2 * max(alignment.positions, SMOOTHING)  # it adds <|notimestamps|>
        [found] = self._model.align(ctranslate2.StorageView.from_array(encoded[None]), start, [alignment.text], frames)
        rows, columns = np.array(found.alignments).T
        onsets = columns[rows.searchsorted(np.arange(len(alignment.text) + 1))]
        heard = iter(np.log(np.maximum(found.text_token_probs, np.finfo(np.float32).tiny)).tolist())
        pairs = zip(result.tokens, result.logprobs, strict=True)
        logprobs = tuple(next(heard) if self._vocabulary.is_text(token) else mean for token, mean in pairs)
        return replace(result, times=alignment.times_from(onsets.tolist()), logprobs=logprobs)
