"""`WhisperModel.transcribe`, with its own defaults for whatever the user did not set."""

from inspect import signature
from pathlib import Path

import ctranslate2
from faster_whisper import WhisperModel
from faster_whisper.feature_extractor import FeatureExtractor

from whisperq.audio.waveform import Floats
from whisperq.decoding import Execution
from whisperq.errors import InputError, first_line
from whisperq.runtimes.ctranslate2.files import PREPROCESSOR, TOKENIZER, scheme_of, with_tokenizer
from whisperq.runtimes.external import Output, Transcriber, beam_size
from whisperq.runtimes.variant import ExternalModel

_SEED = 0


class FasterWhisper(Transcriber):
    def __init__(self, model: ExternalModel, device: str, threads: int) -> None:
        self._model, names = _load(model, device, threads), {Path(file).name for file in model.files}
        self._beams = beam_size(model.settings) or signature(WhisperModel.transcribe).parameters["beam_size"].default
        self._vad = model.settings.get("vad", False)
        inner = self._model.model
        deviations = [f"compute type {inner.compute_type}", f"beam size {self._beams}"]
        deviations.append("VAD on" if self._vad else "VAD off")
        if TOKENIZER not in names:
            deviations.append(f"no {TOKENIZER}: made from the model's vocabulary")
        if PREPROCESSOR not in names:  # faster-whisper would assume 80
            self._model.feature_extractor = FeatureExtractor(feature_size=inner.n_mels)
            deviations.append(f"no {PREPROCESSOR}: {inner.n_mels} mel bins, as the weights have")
        self.execution = Execution("faster-whisper", device, scheme_of(inner.compute_type), "native", (*deviations,))

    def knows(self, language: str) -> bool:
        listed = self._model.hf_tokenizer.token_to_id(f"<|{language}|>") is not None
        return listed and language in self._model.supported_languages

    def transcribe(self, audio: Floats, language: str | None, prompt: str | None) -> Output:
        ctranslate2.set_random_seed(_SEED)  # so that a sampled text does not depend on the recordings before it
        options = {"beam_size": self._beams, "vad_filter": self._vad, "initial_prompt": prompt}
        lazy, facts = self._model.transcribe(audio, language, **options)
        segments, end = list(lazy), self._model.hf_tokenizer.token_to_id("<|endoftext|>")
        tokens = sum(token < end for segment in segments for token in segment.tokens)
        text = "".join(segment.text for segment in segments).strip()
        return Output(text, language or (facts.language if segments else None), tokens)


def _load(model: ExternalModel, device: str, threads: int) -> WhisperModel:
    (kind, _, number), folder = device.partition(":"), with_tokenizer(model)
    asked, index = model.settings.get("compute-type", "default"), int(number or 0)
    if asked not in ("default", "auto", *(able := ctranslate2.get_supported_compute_types(kind, index))):
        raise InputError(
            f"This machine's {device} has no compute-type {asked}. Choose from: {', '.join(sorted(able))}."
        )
    try:
        return WhisperModel(str(folder), kind, index, asked, cpu_threads=threads)
    except Exception as error:  # tokenizers raises the bare class
        raise InputError(
            f"faster-whisper cannot load {model.name} on {device} ({first_line(error)}). "
            "Check that its files are whole, and that this CTranslate2 can use the device."
        ) from error
