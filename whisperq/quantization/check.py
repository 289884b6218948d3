"""Judging a saved checkpoint against float, on a few clips that calibration did not see."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import isfinite

import numpy as np
from rapidfuzz.distance import Levenshtein

from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.record import CheckRecord
from whisperq.data.clip import Clip
from whisperq.data.sampling import clips_across_speakers
from whisperq.data.selection import selecting
from whisperq.decoding import DEFAULT_FOLD, RUNAWAYS, Model
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript
from whisperq.decoding.techniques import just
from whisperq.errors import BrokenCheckpointError, InputError, first_line
from whisperq.options import Placement
from whisperq.quantization.modifiers import SMOOTHING
from whisperq.quantization.recipes import Recipe
from whisperq.runtimes import Variant, open_model, place
from whisperq.scoring.error_counts import units
from whisperq.system.files import sample_clip
from whisperq.system.progress import log, progress

CLIPS = 4  # that are judged
CANDIDATES = 2 * CLIPS  # of the user's, among which they are sought
_SECONDS = 3, 15  # a shorter clip turns on one word, and a longer one costs time
_CONFIDENT = -1.0  # mean log probability of a token, below which Whisper's own decoder distrusts a transcript
_FAR_MILLINATS = {4: 200, 8: 50}  # by the narrowest weights: several times what a sound recipe gives
# Shares of the text that differ. A poor transcript has many wrong words, and still much of the spelling.
_UNRELATED_WORDS, _UNRELATED_LETTERS = 0.75, 0.5
_FAULTS = {"empty": "writes no words", "runaways": "loops", "unrelated": "writes text unrelated to float's"}


@dataclass(frozen=True)
class _Reference:
    """A clip that float transcribes well enough to judge by."""

    forced: ForcedTranscript
    language: str
    text: str


@dataclass
class Checker:
    """Float's side is computed once, for any number of recipes."""

    base: Checkpoint
    unseen: Sequence[Clip]  # the user's. The built-in synthetic clips make up the number.
    calibration: Sequence[Clip]
    threads: int

    def check(self, saved: Checkpoint, recipe: Recipe) -> tuple[CheckRecord, str]:
        """Returns the result and what it hears in a demo clip, or raises `BrokenCheckpointError`."""
        warnings = _check_values(saved, recipe)
        references = self._references
        try:
            sample = self._open(saved, None).transcribe(sample_clip(), "en", max_tokens=64).text
            model, faults, divergence = self._open(saved, DEFAULT_FOLD), Counter[str | None](), Divergence()
            with progress(f"Checking {recipe.name} against float", max(1, len(references))) as advance:
                for reference in references:
                    faults[_fault(model, reference)] += 1
                    divergence += reference.forced.divergence(model)
                    advance(1)
        except InputError:  # this machine's fault, such as a setting or its memory
            raise
        except Exception as error:
            raise _broken(recipe, f"it does not run ({first_line(error)})") from error

        clips = len(references)
        found = " and ".join(f"{does} on {faults[name]}" for name, does in _FAULTS.items() if faults[name])
        if clips - faults[None] > clips / 2:
            raise _broken(recipe, f"it {found} of {clips} clips that float transcribes")
        if not isfinite(divergence.nats):
            raise _broken(recipe, "its outputs are not finite")
        bits = min(scheme.weights.bits for scheme in recipe.schemes.values())
        far = clips > 0 and divergence.millinats > _FAR_MILLINATS[bits]
        if found:
            warnings.append(f"It {found} of {clips} clips that float transcribes.")
        if not clips:
            warnings.append("Its text could not be judged, since float transcribes none of the clips with confidence.")
        if far:
            warnings.append(f"It diverges from float by {divergence.millinats:,.0f} millinats, a lot for {bits} bits.")
        if warnings:
            said = " ".join([*warnings, *[f"The likely cause: {_likely_cause(recipe)}"] * bool(found or far)])
            log.warning("%s: %s Measure it with `whisperq evaluate` before you use it.", recipe.name, said)
        result = CheckRecord(
            runtime=model.execution.runtime,
            clips=clips,
            divergence=round(divergence.millinats, 2) if clips else None,
            empty=faults["empty"],
            runaways=faults["runaways"],
            unrelated=faults["unrelated"],
            warnings=warnings,
        )
        return result, sample

    @cached_property
    def _references(self) -> list[_Reference]:
        model = self._open(self.base, DEFAULT_FOLD)
        with progress("Transcribing the check's clips in float", CLIPS) as advance:
            references = []
            for reference in islice(filter(None, (_reference(model, clip) for clip in self._candidates())), CLIPS):
                references.append(reference)
                advance(1)
        return references

    def _candidates(self) -> Iterator[Clip]:
        def usable(clip: Clip) -> bool:
            return not (clip.silent or any(clip.recording.same_as(seen.recording) for seen in self.calibration))

        spread = clips_across_speakers(self.unseen, 0)
        ranked = sorted(spread, key=lambda clip: max(_SECONDS[0] - clip.seconds, clip.seconds - _SECONDS[1], 0))
        yield from islice(filter(usable, ranked), CANDIDATES)
        with selecting() as select:
            yield from select.spare("demo", CLIPS, self.calibration, "evaluation")

    def _open(self, checkpoint: Checkpoint, fold: int | None) -> Model:
        placement, techniques = Placement("cpu", self.threads), just(fold=fold or 0)
        try:
            return open_model(place(Variant(checkpoint, "onnx", techniques=techniques), placement))
        except InputError as error:
            log.warning("%s The check uses the torch runtime.", error)
            return open_model(place(Variant(checkpoint, "torch", techniques=techniques), placement))


def _reference(model: Model, clip: Clip) -> _Reference | None:
    """None where float itself writes nothing, loops or guesses: a checkpoint cannot be blamed for those."""
    vocabulary = model.checkpoint.vocabulary
    try:
        language = vocabulary.language(clip.language)
    except InputError:
        return None
    forced = ForcedTranscript.of(model, clip.audio()[: _SECONDS[1] * SAMPLE_RATE].copy(), language)
    prefix = len(forced.tokens) - len(forced.expected) + 1
    language = language or next(code for code, token in vocabulary.languages.items() if token in forced.tokens[:prefix])
    tokens = forced.tokens[prefix:]
    text = vocabulary.decode(tokens)
    ended = forced.expected[-1, : vocabulary.end + 1].argmax() == vocabulary.end  # a loop is cut before its end
    if ended and units(text, language) and forced.expected[np.arange(len(tokens)), tokens].mean() > _CONFIDENT:
        return _Reference(forced, language, text)
    return None


def _fault(model: Model, reference: _Reference) -> str | None:
    [heard] = model.decode_windows([reference.forced.audio], [reference.language])
    if heard.stop_reason in RUNAWAYS:
        return "runaways"
    return text_fault(model.checkpoint.vocabulary.decode(heard.tokens), reference.text, reference.language)


def text_fault(text: str, floats: str, language: str) -> str | None:
    found, expected = units(text, language), units(floats, language)
    if not found:
        return "empty"
    words = Levenshtein.normalized_distance(found, expected)
    letters = Levenshtein.normalized_distance("".join(found), "".join(expected))
    return "unrelated" if words > _UNRELATED_WORDS and letters > _UNRELATED_LETTERS else None


def _check_values(saved: Checkpoint, recipe: Recipe) -> list[str]:
    """Returns warnings. It reads every tensor, since smoothing and training also change those that stay float."""
    tensors, flat = saved.weights.tensors, []
    for name in tensors:
        if not np.isfinite(values := tensors[name]).all():
            cause = "calibration met values that overflow, or never reached this layer. Try other --calibration audio"
            raise _broken(recipe, f"{name} is not finite", f"{cause}, or a built-in recipe.")
        if name.endswith("_scale") and (values <= 0).any():
            flat.append(name)
    return [f"{len(flat)} tensor(s) of scales hold one that is not above zero, such as {flat[0]}."] if flat else []


def _broken(recipe: Recipe, fault: str, cause: str | None = None) -> BrokenCheckpointError:
    return BrokenCheckpointError(
        f"The recipe {recipe.name} made a broken model, which was not kept: {fault}. "
        f"The likely cause: {cause or _likely_cause(recipe)}"
    )


def _likely_cause(recipe: Recipe) -> str:
    schemes = recipe.schemes.values()
    whole = [own.activations for own in schemes if own.activations and own.activations.strategy == "tensor"]
    narrow = [own.weights for own in schemes if own.weights.bits < 8]
    if whole and (not narrow or any(own.type == "int" for own in whole)):
        kind = "dynamic" if all(own.dynamic for own in whole) else "static"
        return (
            f"{kind} per-tensor activations. A few of Whisper's are far larger than the rest, so one scale rounds "
            "most to zero. Use `strategy: token` with `dynamic: true`, as the recipe w8a8 does."
        )
    if any(not own.group_size for own in narrow):
        return "4-bit weights with too few scales. Use `strategy: group` with `group_size: 64`, as w4a16 does."
    if any(name in recipe.text for name in SMOOTHING):
        return "smoothing that moves too much into the weights. Weaken it or leave it out, or use 8-bit weights."
    if narrow and not recipe.needs_data:
        return "4-bit weights with plain rounding, which is too coarse here. Calibrate them, as w4a16 does."
    bits = ", or use 8-bit weights" if narrow else ", or leave the activations float, as w8a16 does"
    return f"rounding that is too coarse for this model. Calibrate on more --samples of audio like yours{bits}."
