"""whisper.cpp's features and loop: on our windows, or with its own defaults on a whole recording."""

import atexit
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import _pywhispercpp as cpp
import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import Checkpoint, Record
from whisperq.decoding import Decoded, Engine, Execution, Options, Rules, Stopwatch, Window
from whisperq.decoding.rules import likeliest_among
from whisperq.errors import WhisperqError, unloadable
from whisperq.runtimes.bundles import native_execution
from whisperq.runtimes.external import Output, Transcriber, beam_size, damaged
from whisperq.runtimes.ggml.container import weight_type
from whisperq.runtimes.variant import ExternalModel

_SHORTEST = SAMPLE_RATE * 11 // 10  # it passes over less
_LAST_TIMESTAMP = 1500
_ERROR_LEVEL = 4

_errors: deque[str] = deque(maxlen=8)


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


cpp.whisper_log_set(lambda level, text: _errors.append(text) if level == _ERROR_LEVEL else None)
atexit.register(cpp.whisper_log_set, None)  # a callback that outlives the interpreter aborts the process


def open_context(path: Path, owner: object, refusal: Callable[[Path, str], Exception]) -> Any:
    """On the CPU. It is freed with its `owner`."""
    settings = cpp.whisper_context_default_params()
    settings.use_gpu = False
    _errors.clear()
    context = cpp.whisper_init_from_file_with_params(str(path), settings)
    if _errors:  # the context is then null, and using it would crash
        raise refusal(path, _errors[0].partition(": ")[2].strip())
    weakref.finalize(owner, cpp.whisper_free, context)
    return context


class WhisperCpp(Transcriber):
    def __init__(self, model: ExternalModel, threads: int) -> None:
        self._name, self._threads, self._beams = model.name, threads, beam_size(model.settings) or 1
        self._context = open_context(Path(model.path), self, damaged)
        self._multilingual = bool(cpp.whisper_is_multilingual(self._context))
        deviations = f"{weight_type(Path(model.path))} weights", f"beam size {self._beams}", "VAD off"
        self.execution = Execution("whisper.cpp", "cpu", model.scheme, "native", deviations)

    def knows(self, language: str) -> bool:
        if not self._multilingual:
            return language == "en"
        index, context = cpp.whisper_lang_id(language), self._context
        return index >= 0 and cpp.whisper_token_lang(context, index) < cpp.whisper_token_translate(context)

    def transcribe(self, audio: Floats, language: str | None, prompt: str | None) -> Output:
        context, ways = self._context, cpp.whisper_sampling_strategy
        language = language if self._multilingual else "en"
        way = ways.WHISPER_SAMPLING_BEAM_SEARCH if self._beams > 1 else ways.WHISPER_SAMPLING_GREEDY
        parameters = cpp.whisper_full_default_params(way)
        parameters.n_threads, parameters.language, parameters.print_progress = self._threads, language or "auto", False
        if self._beams > 1:
            parameters.beam_search = parameters.beam_search | {"beam_size": self._beams}
        if prompt:
            parameters.initial_prompt = prompt
        if status := cpp.whisper_full(context, parameters, audio, len(audio)):
            raise WhisperqError(f"whisper.cpp failed on a recording with {self._name} (status {status}).")
        segments, end = range(cpp.whisper_full_n_segments(context)), cpp.whisper_token_eot(context)
        text = b"".join(cpp.whisper_full_get_segment_text(context, segment) for segment in segments)
        tokens = sum(
            cpp.whisper_full_get_token_id(context, segment, place) < end
            for segment in segments
            for place in range(cpp.whisper_full_n_tokens(context, segment))
        )
        detected = cpp.whisper_lang_str(cpp.whisper_full_lang_id(context)) if segments else None
        return Output(text.decode(errors="replace").strip(), language or detected, tokens)
