"""whisper.cpp's own features and greedy loop, on our windows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import _pywhispercpp as cpp
import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.checkpoint import Checkpoint, Record
from whisperq.decoding import Decoded, Engine, Options, Rules, Stopwatch, Window
from whisperq.errors import WhisperqError
from whisperq.runtimes.bundles import native_execution, unloadable
from whisperq.runtimes.ggml.context import open_context

_SHORTEST = SAMPLE_RATE * 11 // 10  # it passes over less
_LAST_TIMESTAMP = 1500


class GgmlEngine(Engine):
    def __init__(self, folder: Path, checkpoint: Checkpoint, threads: int) -> None:
        record = Record.read(folder)
        self._shape, self._vocabulary, self._threads = checkpoint.shape, checkpoint.vocabulary, threads
        self.execution = native_execution(record, "whisper.cpp's own token rules", "loops are cut after decoding")
        self._context = open_context(folder / record.model_file, self, unloadable)

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        return [self._decode(window, options) for window in windows]

    def _decode(self, window: Window, options: Options) -> Decoded:
        rules = Rules(self._vocabulary, self._shape.text_positions, options, window)
        audio = np.pad(window.audio, (0, max(0, _SHORTEST - len(window.audio))))
        if cpp.whisper_full(self._context, self._parameters(window, options), audio, len(audio)):
            raise WhisperqError("whisper.cpp failed to decode a window. Export the model again.")
        context, zero, tokens = self._context, self._vocabulary.no_timestamps + 1, list[int]()
        for segment in range(cpp.whisper_full_n_segments(context)):
            count = cpp.whisper_full_n_tokens(context, segment)
            ids = (cpp.whisper_full_get_token_id(context, segment, place) for place in range(count))
            text = [token for token in ids if token < self._vocabulary.end]
            # Its own timestamp tokens count from wherever it last resumed. A segment's times are in 10 ms.
            clocks = cpp.whisper_full_get_segment_t0, cpp.whisper_full_get_segment_t1
            start, end = (zero + min(clock(context, segment) // 2, _LAST_TIMESTAMP) for clock in clocks)
            tokens += [start, *text, end] if options.timestamps else text
        language = window.language or cpp.whisper_lang_str(cpp.whisper_full_lang_id(context))
        limit = rules.max_tokens if options.timestamps else self._shape.text_positions // 2 - 4
        return rules.review(tokens, language, limit)

    def _parameters(self, window: Window, options: Options) -> Any:
        parameters = cpp.whisper_full_default_params(cpp.whisper_sampling_strategy.WHISPER_SAMPLING_GREEDY)
        chosen = {
            "n_threads": self._threads,
            "language": window.language or "auto",
            "translate": options.task == "translate",
            "no_timestamps": not options.timestamps,
            "max_tokens": options.max_tokens or 0,
            "no_context": True,
            "temperature_inc": 0.0,  # no second try by sampling
            "print_progress": False,
        }
        for name, value in chosen.items():
            setattr(parameters, name, value)
        if window.prompt:
            parameters.set_prompt_tokens(list(window.prompt[1:]))
        return parameters
