"""The conditions of --condition: the same clips again, as a telephone line or a noisy room would leave them."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from whisperq.audio.decode import Reading
from whisperq.audio.degrade import at_unit_power
from whisperq.audio.waveform import SAMPLE_RATE, Floats, is_silent
from whisperq.audio.windows import AudioBuffer
from whisperq.data.clip import Clip, Condition
from whisperq.errors import InputError, did_you_mean

__all__ = ["Condition", "degraded", "parse_conditions"]

_NOISE_MINUTES = 10  # of a file, held in memory
_MOST_DECIBELS = 100
_EXAMPLE = "as in noise:cafe.wav:10"


def parse_conditions(specs: Sequence[str]) -> tuple[Condition, ...]:
    """Two spellings of one condition count once, under the first."""
    found: dict[str, Condition] = {}
    for spec in dict.fromkeys(specs):
        try:
            condition = _parsed(spec)
        except InputError as error:
            raise InputError(f"--condition '{spec}': {error}") from error
        found.setdefault(condition.digest, condition)
    return tuple(found.values())


def degraded(clip: Clip, condition: Condition, seed: int) -> Clip:
    """No audio is read until the clip's own is asked for."""
    return replace(clip, id=f"{clip.id} [{condition.name}]", condition=condition, seed=seed)


def _parsed(spec: str) -> Condition:
    kind, _, rest = spec.strip().partition(":")
    if (kind := kind.lower()) == "phone" and not rest:
        return Condition(spec, "phone")
    if kind != "noise":
        near = did_you_mean(kind, ["phone", "noise"])
        raise InputError(f"There is no such condition.{near} Write phone, or noise:FILE:DB, {_EXAMPLE}.")
    file, _, level = rest.rpartition(":")
    if not file:
        raise InputError(f"It needs a file and a signal-to-noise ratio in decibels, {_EXAMPLE}.")
    decibels, noise = _decibels(level), _noise(file)
    digest = hashlib.sha256(noise.tobytes() + repr(decibels).encode()).hexdigest()[:16]
    return Condition(spec, digest, at_unit_power(noise), decibels)


def _decibels(text: str) -> float:
    value = math.nan
    with suppress(ValueError):
        value = float(text.lower().removesuffix("db"))
    if not abs(value) <= _MOST_DECIBELS:
        raise InputError(
            f"'{text[:40]}' is not a signal-to-noise ratio. "
            f"End with decibels from -{_MOST_DECIBELS} to {_MOST_DECIBELS}, {_EXAMPLE}."
        )
    return value


def _noise(file: str) -> Floats:
    path = Path(file)
    with suppress(RuntimeError):  # there is no such user, so the tilde is part of the name
        path = path.expanduser()
    noise = AudioBuffer(Reading(path)).peek(_NOISE_MINUTES * 60 * SAMPLE_RATE)
    noise = noise - noise.mean()  # an offset has power, and cannot be heard
    if is_silent(noise):
        raise InputError(f"{path} is silent, so it cannot be mixed in. Give a recording of noise.")
    return noise
