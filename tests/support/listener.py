"""Made-up speech, and an engine that hears it without fault, to test what happens around the decoder."""

import numpy as np

from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.engine import Engine
from whisperq.decoding.model import Model
from whisperq.decoding.rules import loops
from whisperq.decoding.transcript import Decoded

WORD = 4800  # samples
CUT = 30  # the token for part of a word


def spoken(words, gaps, hiss=0.0):
    """A word is a tone whose height names it."""
    tone = np.resize(np.float32([1, 1, 1, 1, -1, -1, -1, -1]), WORD)
    parts = [part for word, gap in zip(words, gaps, strict=True) for part in (tone * word / 256, np.zeros(gap))]
    audio = np.concatenate(parts).astype(np.float32)
    return np.where(audio, audio, np.random.default_rng(0).uniform(-hiss, hiss, len(audio))).astype(np.float32)


class DecoderProbe(Engine):
    """Hears `spoken` perfectly, with one of Whisper's habits."""

    def __init__(self, vocabulary, habit):
        self.vocabulary, self.habit, self.batches = vocabulary, habit, []

    def peak_memory_bytes(self):
        return None

    def decode(self, windows, options, watch):
        self.batches.append([(len(window.audio), window.language) for window in windows])
        return [self.listen(window.audio, options.timestamps) for window in windows]

    def listen(self, audio, timestamps):
        assert len(audio) <= 480_000
        level = np.where(np.abs(audio) > 0.15, np.rint(np.abs(audio) * 256), 0)
        edges = np.flatnonzero(np.diff(level, prepend=0, append=0))
        words = [(start, end) for start, end in zip(edges, edges[1:], strict=False) if level[start]]  # noqa: RUF007
        tokens = [int(level[start]) if end - start == WORD else CUT for start, end in words]
        if self.habit == "loops" and len(audio) > 320_000:
            tokens = [50] * 40
        if looped := next((count for count in range(len(tokens) + 1) if loops(tokens[:count])), None):
            return Decoded(tuple(tokens[:looped]), "en", "repetition_guard")
        zero = self.vocabulary.no_timestamps + 1
        if not timestamps or self.habit == "forgot timestamps":
            return Decoded((*[zero] * timestamps, *tokens), "de", "eos")
        written = []
        for first in range(0, len(words), 5):
            span = words[first : first + 5]
            if self.habit == "stops early" and first == 15 and len(words) > 20:
                break
            if self.habit == "leaves the last" and first and span[-1][1] > 400_000:
                written.append(written[-1])
                break
            written += [zero + span[0][0] // 320, *tokens[first : first + 5], zero - (-span[-1][1] // 320)]
        return Decoded(tuple(written), "de", "eos")


def listener(folder, habit="none"):
    checkpoint = open_checkpoint(folder)
    refusals = {"timestamps": "It has no timestamp rules."} if habit == "no rules" else {}
    return Model(DecoderProbe(checkpoint.vocabulary, habit), checkpoint, refusals=refusals)


def words_of(result):
    return [token for token in result.tokens if token < 256]
