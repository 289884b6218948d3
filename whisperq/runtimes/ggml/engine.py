"""whisper.cpp's own features and loop, on our windows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import _pywhispercpp as cpp
import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import Checkpoint, Record
from whisperq.decoding import Decoded, Engine, Options, Rules, Stopwatch, Window
from whisperq.decoding.rules import likeliest_among
from whisperq.errors import WhisperqError
from whisperq.runtimes.bundles import native_execution, unloadable
from whisperq.runtimes.ggml.context import open_context

_SHORTEST = SAMPLE_RATE * 11 // 10  # it passes over less
_LAST_TIMESTAMP = 1500


class GgmlEngine(Engine):
    def __init__(self, folder: Path, checkpoint: Checkpoint, threads: int, beams: int) -> None:
        record, self._beams = Record.read(folder), beams
        self._shape, self._vocabulary, self._threads = checkpoint.shape, checkpoint.vocabulary, threads
        self.execution = native_execution(record, "whisper.cpp's own token rules", "loops are cut after decoding")
        self._context = open_context(folder / record.model_file, self, unloadable)

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        return [self._decode(window, options) for window in windows]

    def _decode(self, window: Window, options: Options) -> Decoded:
        rules = Rules(self._vocabulary, self._shape.text_positions, options, window)
        audio = np.pad(window.audio, (0, max(0, _SHORTEST - len(window.audio))))
        detected = None
        if window.checked or (window.detects and options.languages):  # its loop encodes the window again
            detected = self._likeliest(audio, options.languages or list(self._vocabulary.languages))
            window = replace(window, language=window.language_given(detected))
        if cpp.whisper_full(self._context, self._parameters(window, options), audio, len(audio)):
            raise WhisperqError("whisper.cpp failed to decode a window. Export the model again.")
        context, zero, tokens = self._context, self._vocabulary.no_timestamps + 1, list[int]()
        logprobs: list[float] = []
        for segment in range(cpp.whisper_full_n_segments(context)):
            count = cpp.whisper_full_n_tokens(context, segment)
            written = [cpp.whisper_full_get_token_data(context, segment, place) for place in range(count)]
            text = [token.id for token in written if token.id < self._vocabulary.end]
            scores = [token.plog for token in written if token.id < self._vocabulary.end]
            # Its own timestamp tokens count from wherever it last resumed. A segment's times are in 10 ms.
            clocks = cpp.whisper_full_get_segment_t0, cpp.whisper_full_get_segment_t1
            start, end = (zero + min(clock(context, segment) // 2, _LAST_TIMESTAMP) for clock in clocks)
            tokens += [start, *text, end] if options.timestamps else text
            mean = fmean(scores or [0])  # stands for those of the timestamps
            logprobs += [mean, *scores, mean] if options.timestamps else scores
        language = window.language or cpp.whisper_lang_str(cpp.whisper_full_lang_id(context))
        limit = rules.max_tokens if options.timestamps else self._shape.text_positions // 2 - 4
        result = replace(rules.review(tokens, language, limit), detected=detected)
        return replace(result, logprobs=tuple(logprobs[: len(result.tokens)])) if options.scores else result

    def _likeliest(self, audio: Floats, languages: Sequence[str]) -> tuple[str, float]:
        chances = np.zeros(cpp.whisper_lang_max_id() + 1, np.float32)
        cpp.whisper_pcm_to_mel(self._context, audio, len(audio), self._threads)
        cpp.whisper_lang_auto_detect(self._context, 0, self._threads, chances)
        return likeliest_among({code: float(chances[cpp.whisper_lang_id(code)]) for code in languages})

    def _parameters(self, window: Window, options: Options) -> Any:
        ways, searches = cpp.whisper_sampling_strategy, self._beams > 1 and not options.temperature
        way = ways.WHISPER_SAMPLING_BEAM_SEARCH if searches else ways.WHISPER_SAMPLING_GREEDY
        parameters = cpp.whisper_full_default_params(way)
        chosen = {
            "n_threads": self._threads,
            "language": window.language or "auto",
            "translate": options.task == "translate",
            "no_timestamps": not options.timestamps,
            "max_tokens": options.max_tokens or 0,
            "no_context": True,
            "beam_search": parameters.beam_search | {"beam_size": self._beams},
            "greedy": {"best_of": 1},
            "temperature": options.temperature,
            "temperature_inc": 0.0,  # no second try by sampling
            "print_progress": False,
        }
        for name, value in chosen.items():
            setattr(parameters, name, value)
        if window.prompt:
            parameters.set_prompt_tokens(list(window.prompt[1:]))
        return parameters
