"""`whisper_full` with its own defaults. pywhispercpp's `Model` makes the same call, and ignores its failures."""

from pathlib import Path

import _pywhispercpp as cpp

from whisperq.audio.waveform import Floats
from whisperq.decoding import Execution
from whisperq.errors import WhisperqError
from whisperq.runtimes.ggml.context import open_context
from whisperq.runtimes.stock import Heard, Transcriber, beam_size, damaged
from whisperq.runtimes.variant import Stock
from whisperq.runtimes.whisper_cpp.files import weight_type


class WhisperCpp(Transcriber):
    def __init__(self, model: Stock, threads: int) -> None:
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

    def transcribe(self, audio: Floats, language: str | None, prompt: str | None) -> Heard:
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
        return Heard(text.decode(errors="replace").strip(), language or detected, tokens)
