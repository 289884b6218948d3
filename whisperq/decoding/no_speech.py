"""Telling the text that Whisper invents for tones, knocks and noise from faint speech and from song.

It is asked only about a window in which Silero is never sure of speech. Silero can miss a singer, and large and
fine-tuned models never predict the no-speech token, so neither can decide alone.
"""

import re
from statistics import fmean

from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.checkpoint import Vocabulary
from whisperq.decoding.stretch import Attempt
from whisperq.decoding.transcript import Decoded

_NO_VOICE, _NEARLY_SURE = 0.5, 0.95  # Silero's probability; a crowd's murmur reaches 0.9
_NO_SPEECH = 0.5  # Whisper's
_CONFIDENT, _GUESSING = -0.5, -1.5  # mean log probability of the tokens
_PHRASE = 5  # different tokens; "Thank you." has 3
_ECHO = 0.8  # of the tokens, found in the prompt
_SLOWEST_SONG = 0.8  # tokens a second
# The closing lines of the subtitles that Whisper learnt from
_CREDITS = re.compile(
    r"amara\.org|subtit|subtít|sottotit|sous-titr|untertitel|ondertitel|legendas|napisy|altyaz|субтитр|字幕|"
    r"for watching|subscribe|zuschauen|продолжение следует|ご視聴|시청해|구독|订阅|訂閱",
    re.IGNORECASE,
)


def is_invented(attempt: Attempt, decoded: Decoded, vocabulary: Vocabulary) -> bool:
    tokens, text = list(filter(vocabulary.is_text, decoded.tokens)), vocabulary.decode(decoded.tokens)
    if decoded.stop_reason == "repetition_guard" or _CREDITS.search(text) or not any(map(str.isalnum, text)):
        return True
    scores = [
        score for token, score in zip(decoded.tokens, decoded.logprobs, strict=False) if vocabulary.is_text(token)
    ]
    likelihood = fmean(scores or [0])  # a runtime may give no scores
    if likelihood < (_CONFIDENT if (decoded.no_speech or 0) > _NO_SPEECH else _GUESSING):
        return True
    if attempt.voice > _NEARLY_SURE:
        return False
    prompt = attempt.window.prompt
    if min(len(prompt), sum(token in prompt for token in tokens)) >= _ECHO * len(tokens):
        return True
    sparse = len(tokens) < _SLOWEST_SONG * len(attempt.window.audio) / SAMPLE_RATE
    return len(set(tokens)) < _PHRASE or (sparse and attempt.voice < _NO_VOICE)
