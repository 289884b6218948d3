"""faster-whisper 1.2's interface. What a call leaves out takes the model's stored setting, and nothing is ignored."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import chain
from math import inf
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import whisperq
from whisperq.audio.decode import Reading, Span, channels_of
from whisperq.audio.source import source_of
from whisperq.audio.speech import Sensitivity, Speech
from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SECONDS, Floats
from whisperq.checkpoint.locate import HUB_IDS, full_name, locate
from whisperq.errors import InputError
from whisperq.system.progress import log

# Arguments that whisperq has no counterpart for, with the only value that each may have
_FIXED: dict[str, Any] = {
    "log_progress": False,
    "best_of": 5,
    "patience": 1,
    "length_penalty": 1,
    "repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "compression_ratio_threshold": 2.4,
    "log_prob_threshold": -1.0,
    "no_speech_threshold": 0.6,
    "prompt_reset_on_temperature": 0.5,
    "prefix": None,
    "suppress_blank": True,
    "suppress_tokens": [-1],
    "max_initial_timestamp": 1.0,
    "prepend_punctuations": "\"'“¿([{-",
    "append_punctuations": "\"'.。,，!！?？:：”)]}、",
    "chunk_length": None,
    "hallucination_silence_threshold": None,
    "language_detection_threshold": 0.5,
    "language_detection_segments": 1,
    "features": None,
    "num_workers": 1,
    "files": None,
}


@dataclass
class Word:
    start: float
    end: float
    word: str
    probability: float | None

    def _asdict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class Segment:
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    avg_logprob: float | None
    compression_ratio: float
    no_speech_prob: float | None
    words: list[Word] | None
    temperature: float

    def _asdict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class VadOptions:
    threshold: float = 0.5
    neg_threshold: float | None = None
    min_speech_duration_ms: int = 0
    max_speech_duration_s: float = inf
    min_silence_duration_ms: int = 2000
    speech_pad_ms: int = 400


@dataclass
class TranscriptionInfo:
    language: str
    language_probability: float
    duration: float
    duration_after_vad: float
    all_language_probs: list[tuple[str, float]] | None
    transcription_options: SimpleNamespace
    vad_options: VadOptions | None


def available_models() -> list[str]:
    return list(HUB_IDS)


def decode_audio(input_file: Any, sampling_rate: int = SAMPLE_RATE, split_stereo: bool = False) -> Any:
    if sampling_rate != SAMPLE_RATE:
        raise InputError(f"whisperq cannot honour sampling_rate={sampling_rate!r}. Leave it out, for {SAMPLE_RATE}.")
    source = source_of(Path(input_file) if isinstance(input_file, str) else input_file)

    def read(channel: int | None) -> Floats:
        audio = (reading := Reading(source, Span(0, None), channel=channel)).whole()
        if reading.loss:
            log.warning("%s", reading.loss.about(source))
        return audio

    return (read(0), read(min(1, channels_of(source, None) - 1))) if split_stereo else read(None)


class WhisperModel:
    def __init__(
        self,
        model_size_or_path: Any,
        device: str = "auto",
        device_index: int | list[int] = 0,
        compute_type: str = "default",
        cpu_threads: int = 0,
        num_workers: int = 1,
        download_root: str | None = None,
        local_files_only: bool = False,
        files: Any = None,
        revision: str | None = None,
        use_auth_token: str | bool | None = None,
        **others: Any,
    ) -> None:
        _refuse_unless_default(num_workers=num_workers, files=files, **others)
        card, *more = [device_index] if isinstance(device_index, int) else device_index
        if more:
            raise InputError(f"whisperq cannot honour device_index={device_index!r}. Load one model for each card.")
        name = str(model_size_or_path)
        if not Path(name).expanduser().exists():
            name = full_name(re.sub("^Systran/faster-(distil-)?whisper-", r"\1", name))
            hub: dict[str, Any] = {
                "cache_dir": download_root,
                "local_files_only": local_files_only,
                "revision": revision,
                "token": use_auth_token,
            }
            name = str(locate(name, **hub)[0]) if any(hub.values()) else name
        place = f"cuda:{card}" if card and device != "cpu" else None if device == "auto" else device
        self.whisperq = whisperq.load(name, device=place, threads=cpu_threads or None)
        _check_compute_type(compute_type, self.whisperq)

    @property
    def supported_languages(self) -> list[str]:
        return list(self.whisperq.checkpoint.vocabulary.languages) or ["en"]

    def transcribe(self, audio: Any, language: str | None = None, task: str | None = None, **options: Any) -> Any:
        """Returns (the segments, which are decoded as they are taken; a `TranscriptionInfo`)."""
        if "batch_size" in options:
            raise InputError("batch_size is for BatchedInferencePipeline(model).transcribe.")
        return _transcribe(self.whisperq, audio, language, task, batch_size=None, **options)

    def detect_language(
        self, audio: Any = None, *, vad_filter: bool | None = None, vad_parameters: Any = None, **others: Any
    ) -> tuple[str, float, list[tuple[str, float]]]:
        _refuse_unless_default(**others)
        model = self.whisperq.adjusted(vad=vad_filter and (_sensitivity(_vad_options(vad_parameters)) or True))
        ranked = list(model.stream(audio, "auto", languages=(), max_tokens=8).languages().items()) or [("en", 0.0)]
        return *ranked[0], ranked


class BatchedInferencePipeline:
    def __init__(self, model: WhisperModel) -> None:
        self.model = model

    def transcribe(
        self, audio: Any, language: str | None = None, task: str | None = None, *, batch_size: int = 8, **options: Any
    ) -> Any:
        return _transcribe(self.model.whisperq, audio, language, task, batch_size=batch_size, **options)


def _transcribe(
    model: whisperq.Model,
    audio: Any,
    language: str | None,
    task: str | None,
    *,
    batch_size: int | None,
    beam_size: int | None = None,
    temperature: float | Iterable[float] = 0,
    initial_prompt: str | Iterable[int] | None = None,
    hotwords: str | None = None,
    condition_on_previous_text: bool = True,
    word_timestamps: bool = False,
    without_timestamps: bool = False,
    vad_filter: bool | None = None,
    vad_parameters: Any = None,
    clip_timestamps: Any = None,
    multilingual: bool | None = None,
    max_new_tokens: int | None = None,
    **others: Any,
) -> tuple[Iterator[Segment], TranscriptionInfo]:
    _refuse_unless_default(**others)
    audio = audio if isinstance(audio, np.ndarray) else decode_audio(audio)
    first, *fallback = [temperature] if isinstance(temperature, int | float) else temperature
    if not isinstance(initial_prompt, str | None):
        initial_prompt = model.checkpoint.vocabulary.decode(list(initial_prompt))
    given = [text for text in (hotwords, initial_prompt) if text is not None]
    voice, clips = _vad_options(vad_parameters), _clips(clip_timestamps, len(audio) / SAMPLE_RATE)
    filtered = (model.detector is not None if vad_filter is None else vad_filter) and clips == [(0, inf)]
    model = model.adjusted(beam_size=beam_size, vad=filtered and (_sensitivity(voice) or True))
    streams = [
        model.stream(
            audio[round(start * SAMPLE_RATE) : round(min(end * SAMPLE_RATE, len(audio)))],
            "auto" if multilingual else language,
            batch_size=batch_size,
            task=task,
            prompt=" ".join(given) if given else None,
            timestamps=not without_timestamps,
            max_tokens=max_new_tokens,
            word_timestamps=word_timestamps,
            temperature=first,
            fallback=fallback,
            context=condition_on_previous_text,
            one_language=multilingual is False,
        )
        for start, end in clips
    ]
    ranked = next(filter(None, (list(stream.languages().items()) for stream in streams)), [("en", 0.0)])
    shifted = chain.from_iterable(
        ((start, own) for own in stream) for (start, _), stream in zip(clips, streams, strict=True)
    )
    asked = {"beam_size": getattr(model.engine, "beams", 1), "temperatures": [first, *fallback], "hotwords": hotwords}
    asked |= {"initial_prompt": initial_prompt, "condition_on_previous_text": condition_on_previous_text}
    asked |= {
        "word_timestamps": word_timestamps,
        "without_timestamps": without_timestamps,
        "max_new_tokens": max_new_tokens,
    }
    asked |= {"multilingual": bool(multilingual), "clip_timestamps": clip_timestamps}
    seconds = len(audio) / SAMPLE_RATE
    info = TranscriptionInfo(
        *ranked[0],
        duration=seconds,
        duration_after_vad=Speech(model.detector, model.sensitivity).seconds_kept(audio) if model.detector else seconds,
        all_language_probs=ranked if ranked[1:] else None,
        transcription_options=SimpleNamespace(**_FIXED | asked),
        vad_options=voice or VadOptions() if filtered else None,
    )
    return (_segment(number, *each, word_timestamps) for number, each in enumerate(shifted, 1)), info


def _segment(number: int, origin: float, own: whisperq.Segment, has_words: bool) -> Segment:
    words = [
        Word(round(origin + each.start, 3), round(origin + each.end, 3), each.word, each.probability)
        for each in own.words
    ]
    start, end, content = round(origin + own.start, 3), round(origin + own.end, 3), own.text.encode()
    scores = own.avg_logprob, len(content) / len(zlib.compress(content)), own.no_speech_prob
    return Segment(
        number,
        round(100 * start),
        start,
        end,
        own.text,
        list(own.tokens),
        *scores,
        words if has_words else None,
        own.temperature,
    )


def _clips(given: Any, seconds: float) -> list[tuple[float, float]]:
    """(start, end), from "0,5,9", a list of such times, or a list of {"start": 0, "end": 5}"""
    items = list(filter(str.strip, given.split(",")) if isinstance(given, str) else given or ()) or [0]
    try:
        times = [
            float(time)
            for item in items
            for time in ((item["start"], item["end"]) if isinstance(item, Mapping) else [item])
        ]
    except (KeyError, TypeError, ValueError):
        times = [-1]
    clips = list(zip(times[::2], [*times[1::2], inf], strict=False))
    if not all(0 <= start < end for start, end in clips):
        raise InputError(f"clip_timestamps must be pairs of a start and an end, in seconds, not {given!r}.")
    return [(start, end) for start, end in clips if start < seconds]


def _vad_options(given: Any) -> VadOptions | None:
    fields = given if isinstance(given, Mapping | None) else vars(given)
    if unknown := set(fields or ()) - set(vars(VadOptions())):
        raise InputError(f"whisperq cannot honour {min(unknown)} in vad_parameters. Leave it out.")
    return VadOptions(**fields) if fields else None


def _sensitivity(options: VadOptions | None) -> Sensitivity | None:
    if options is None:
        return None
    if options.max_speech_duration_s < WINDOW_SECONDS:
        raise InputError(f"whisperq cannot honour a max_speech_duration_s under {WINDOW_SECONDS}. Leave it out.")
    goes_on = max(options.threshold - 0.15, 0.01) if options.neg_threshold is None else options.neg_threshold
    lengths = options.min_speech_duration_ms, options.min_silence_duration_ms, options.speech_pad_ms
    return Sensitivity(options.threshold, goes_on, *(round(ms * SAMPLE_RATE / 1000) for ms in lengths))


def _refuse_unless_default(**given: Any) -> None:
    for name, value in given.items():
        if name not in _FIXED:
            raise InputError(f"whisperq cannot honour {name}, which it does not know. Leave it out.")
        if (list(value) if isinstance(value, tuple | np.ndarray) else value) != _FIXED[name]:
            raise InputError(f"whisperq cannot honour {name}={value!r}. Leave it out, for {_FIXED[name]!r}.")


def _check_compute_type(asked: str, model: whisperq.Model) -> None:
    """A model runs in the precision that it was saved in. More than was asked for costs only time."""
    scheme, name = model.execution.scheme, model.checkpoint.name
    known = re.fullmatch(r"default|auto|int8(_b?float(16|32))?|int16|b?float16|float32", asked)
    if not known or (scheme != "float" and not asked.startswith(("default", "auto", "int8"))):
        raise InputError(f"whisperq cannot honour compute_type={asked!r}: {name} is {scheme}. Leave it out.")
    if scheme == "float" and asked.startswith("int"):
        log.warning("compute_type=%r: %s runs in float, which is slower. `whisperq compare` quantizes it.", asked, name)
