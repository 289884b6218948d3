"""What the model is shown during calibration: each clip with its tokens, and variations on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import fftconvolve, resample_poly

from whisperq.audio.degrade import at_unit_power, with_noise
from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import Checkpoint
from whisperq.data.clip import Clip, ClipSet
from whisperq.decoding import DEFAULT_FOLD, RUNAWAYS, Model, Options, Stopwatch, Window
from whisperq.decoding.teacher_forcing import RUNAWAY_TOKENS
from whisperq.decoding.techniques import just
from whisperq.errors import InputError
from whisperq.options import Placement
from whisperq.runtimes import Variant, open_model, place
from whisperq.system.progress import log, progress

_BATCH = 8
_VARIATIONS = 64
_SECONDS = 3, 6
_PAUSES = 0.8, 0.5  # at most, in seconds, before and after
_SLOWEST, _FASTEST, _USUAL = 17, 25, 20  # speeds, which shift the pitch too
_CUTOFFS = (8000, 8000, 8000, 6500, 3800)  # Hz
_BANDS, _BAND_DECIBELS = 8, 6  # of the random equalizer
_ECHO_SHARE, _ECHO_SAMPLES = 0.4, 4000
_NOISE_DECIBELS = 5, 50  # below the speech
_MOST_QUIETING = 24  # dB

# The languages that a model is made to write in: those of Whisper's training data with the most hours, or a script
# of their own. Each variation takes one of each list.
_COMMON = ("zh", "de", "es", "ru")
_OTHERS = tuple("ko fr ja pt tr pl it nl ar sv id hi fi vi he uk el th cs".split())


@dataclass(frozen=True)
class Example:
    clip: Clip
    language: str
    tokens: tuple[int, ...]  # the prefix, then the text
    variation: int | None = None  # the seed, where this is a variation on the clip
    others: tuple[tuple[int, ...], ...] = ()  # like `tokens`, in further languages

    def audio(self) -> Floats:
        audio = self.clip.audio()
        return audio if self.variation is None else varied(audio, self.variation)


@dataclass(frozen=True)
class Calibration:
    clips: ClipSet
    text: str  # model, given or capitalized
    examples: tuple[Example, ...]


def prepare_calibration(
    checkpoint: Checkpoint, clips: ClipSet, text: str, threads: int | None, device: str = "cpu"
) -> Calibration:
    """By default the text is the float model's own: corpora have their own case and punctuation, or no text at all."""
    if text != "model" and (bare := next((clip for clip in clips.clips if clip.text is None), None)):
        way_out = "Drop --calibration-text" if text == "given" else "A stock recipe needs one: choose another"
        raise InputError(f"{bare.id} has no transcript of its own (windows of a long recording never do). {way_out}.")
    vocabulary = checkpoint.vocabulary
    known = {clip.id: vocabulary.language(clip.language) for clip in clips.clips}
    unheard = [clip for clip in clips.clips if text == "model" or not known[clip.id]]
    heard = _transcribe(checkpoint, unheard, Placement(device, threads))
    examples = []
    for clip in clips.clips:
        language = known[clip.id] or heard[clip.id][0]
        given = (clip.text or "").capitalize() if text == "capitalized" else clip.text
        words = heard[clip.id][1] if text == "model" else vocabulary.encode(f" {given}".rstrip())
        tokens = (*vocabulary.prefix(language), *words)
        if len(tokens) > (room := checkpoint.shape.text_positions):
            log.warning("The transcript of %s is cut to the decoder's %d tokens for calibration.", clip.id, room)
        examples.append(Example(clip, language, tokens[:room]))
    return Calibration(clips, text, tuple(examples))


def prepare_variations(
    checkpoint: Checkpoint, examples: Sequence[Example], one_language: bool, seed: int, placement: Placement
) -> tuple[Example, ...]:
    """Each has what the float model writes for it. Unless `one_language`, it is made to write in others.

    Such text is loosely related to the audio, but it shows the decoder the tokens and states of those languages.
    """
    model, vocabulary, variations = open_folded(checkpoint, placement), checkpoint.vocabulary, []
    options = Options(max_tokens=RUNAWAY_TOKENS, task=vocabulary.default_task)
    count = min(_VARIATIONS, 2 * len(examples))
    with progress("Transcribing variations on the calibration clips", count) as advance:
        for number in range(count):
            example = replace(examples[number // 2], variation=seed % 2**32 * _VARIATIONS + number)
            languages = [code for code in languages_of(number) if code in vocabulary.languages and not one_language]
            audio = example.audio()
            windows = [Window(audio, vocabulary.language(code)) for code in languages or [example.language]]
            heard = model.engine.decode(windows, options, Stopwatch())
            room = checkpoint.shape.text_positions
            first, *others = ((*vocabulary.prefix(each.language), *each.tokens)[:room] for each in heard)
            variations.append(replace(example, language=heard[0].language, tokens=first, others=tuple(others)))
            advance(1)
    return tuple(variations)


def open_folded(checkpoint: Checkpoint, placement: Placement) -> Model:
    runtime, fold = ("onnx", DEFAULT_FOLD) if placement.device == "cpu" else ("transformers", None)
    return open_model(place(Variant(checkpoint, runtime, techniques=just(fold=fold or 0)), placement))


def _transcribe(
    checkpoint: Checkpoint, clips: Sequence[Clip], placement: Placement
) -> dict[str, tuple[str, Sequence[int]]]:
    """Clip id -> (language, tokens)"""
    if not clips:
        return {}
    model = open_folded(checkpoint, placement)
    clips = sorted(clips, key=lambda clip: clip.samples)  # a batch is padded to its longest
    heard: dict[str, tuple[str, Sequence[int]]] = {}
    with progress("Transcribing the calibration clips", len(clips)) as advance:
        for first in range(0, len(clips), _BATCH):
            batch = clips[first : first + _BATCH]
            results = model.decode_windows([clip.audio() for clip in batch], [clip.language for clip in batch])
            for clip, result in zip(batch, results, strict=True):
                runaway = result.stop_reason in RUNAWAYS
                heard[clip.id] = result.language, result.tokens[: RUNAWAY_TOKENS if runaway else None]
            advance(len(batch))
    return heard


def languages_of(variation: int) -> tuple[str, str]:
    return _COMMON[variation // 2 % len(_COMMON)], _OTHERS[variation % len(_OTHERS)]


def varied(audio: Floats, variation: int) -> Floats:
    """A few seconds of `audio`, in another voice and room.

    Every other variation runs backwards, which keeps the sounds of speech and drops the habits of its language.
    """
    rng = np.random.default_rng(variation)
    length = min(len(audio), int(rng.uniform(*_SECONDS) * SAMPLE_RATE))
    start = rng.integers(len(audio) - length + 1)
    sound = resample_poly(audio[start : start + length], _USUAL, rng.integers(_SLOWEST, _FASTEST + 1))
    pauses = [int(rng.uniform(0, most) * SAMPLE_RATE) for most in _PAUSES]
    sound = _equalized(np.pad(sound[::-1] if variation % 2 else sound, pauses), rng, cutoff=rng.choice(_CUTOFFS))
    if rng.random() < _ECHO_SHARE:
        room = 0.04 * rng.normal(size=_ECHO_SAMPLES) * np.exp(-np.arange(_ECHO_SAMPLES) / rng.uniform(200, 900))
        sound = fftconvolve(sound, np.append(1, room))[: len(sound)].astype(np.float32)
    noise = at_unit_power(_equalized(rng.normal(size=len(sound)), rng, slope=rng.random()))
    sound = with_noise(sound, noise, rng.uniform(*_NOISE_DECIBELS), rng)
    return sound * np.float32(10 ** (-rng.uniform(0, _MOST_QUIETING) / 20) / (np.abs(sound).max() or 1))


def _equalized(sound: np.ndarray, rng: np.random.Generator, cutoff: float = SAMPLE_RATE, slope: float = 0) -> Floats:
    """A `slope` of 1 turns white noise brown."""
    hertz = np.fft.rfftfreq(len(sound), 1 / SAMPLE_RATE)
    pitch = np.log1p(hertz / 300)
    decibels = np.interp(pitch, np.linspace(0, pitch[-1], _BANDS), rng.normal(0, _BAND_DECIBELS, _BANDS))
    gains = 10 ** (decibels / 20) * (hertz <= cutoff) / (1 + hertz / 200) ** slope
    return np.fft.irfft(np.fft.rfft(sound) * gains, len(sound)).astype(np.float32)
