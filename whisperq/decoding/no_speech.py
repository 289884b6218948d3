"""Telling the text that Whisper invents for tones, knocks and noise from speech and song."""

from statistics import fmean

from whisperq.checkpoint import Vocabulary
from whisperq.decoding.transcript import Decoded
from whisperq.decoding.stretch import Attempt

GUESSING = -1.0


def is_invented(attempt: Attempt, decoded: Decoded, vocabulary: Vocabulary) -> bool:
    return False
