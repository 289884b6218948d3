"""Moving through a recording by the model's own timestamps.

A window ends in a pause where it has one. The next starts where the model says that it stopped, so speech that it
left out is heard again. docs/transcribing.md has the rules in full.
"""

from dataclasses import replace

import numpy as np

from whisperq.audio.waveform import FRAME, SAMPLE_RATE, WINDOW_SAMPLES, Floats
from whisperq.audio.windows import AHEAD, AudioBuffer, last_pause, quietest
from whisperq.checkpoint import Checkpoint
from whisperq.decoding.sections import MARGIN, Activity, Attempt, Passage, Section
from whisperq.decoding.transcript import Decoded, Options, Window

_SECOND = SAMPLE_RATE
_LONG_QUIET = 5 * _SECOND  # skipped at the start of a clip, and an early end for a window of a long recording
_QUIET = _SECOND  # skipped at the start of a window of a long recording, and left out of a segment's times
_UNHEARD = _SECOND  # of sound after the last timestamp; less is the timestamp's own error
_WORD = _SECOND // 4
_LEAST_STEP = _SECOND
_SHORTEST_RETRY = 3 * _SECOND
_CONTEXT = 64  # tokens; 128 did no better
_CONTEXT_STEP = 32  # few lengths, so that windows of different recordings can share a batch
_SNAP = _SECOND * 3 // 10  # how far a timestamp may move to reach a quiet point


class TimedSection(Section):
    def __init__(
        self, start: int, audio: Floats, long: bool, checkpoint: Checkpoint, asked: Options, activity: Activity
    ) -> None:
        """`long` says that the recording, which this may be a part of, is longer than a window."""
        super().__init__(checkpoint, asked, activity)
        self.whole = start, audio
        self._buffer, self._long = AudioBuffer([audio], start), long
        self._reach = WINDOW_SAMPLES
        self._cautious_until = 0  # windows stay short up to the end of one that looped
        # A short clip's first result, if it looped. It replaces the later ones, should they loop too.
        self._looped: tuple[Attempt, Decoded, list[Passage]] | None = None
        self.attempt = self._next()

    @property
    def settled(self) -> list[Passage]:
        return [] if self._looped and self.attempt else self.passages

    def keep(self, decoded: Decoded) -> None:
        assert self.attempt
        self._keep(self.attempt, decoded)
        self.attempt = self._next()

    def skip(self) -> None:
        assert self.attempt
        self._buffer.advance(len(self.attempt.window.audio))
        self.attempt = self._next()

    def _next(self) -> Attempt | None:
        buffer, speech_only = self._buffer, self._activity.speech_only
        while len(ahead := buffer.peek(AHEAD)):
            self._active = self._activity.of(buffer.position, ahead)
            onset = int(self._active.argmax()) * FRAME
            if not self._active.any():
                buffer.advance(len(ahead) - _QUIET * (len(ahead) == AHEAD))
            elif onset > (_QUIET if self._long or speech_only else _LONG_QUIET):
                buffer.advance(onset - MARGIN)
            else:
                end, self._in_speech = self._window_end(ahead)
                checked = self._long and self._asked.checks_language
                window = Window(ahead[:end], self._asked.language, self._prompt(), checked)
                return Attempt(buffer.position, window, self._long or self._asked.timestamps)
        return None

    def _prompt(self) -> tuple[int, ...]:
        """The user's prompt, and then the latest text. After a loop there is none, since it could feed the next."""
        given, marker = self._asked.prompt, self._vocabulary.previous
        if marker is None or not self._asked.context or self._buffer.position < self._cautious_until:
            return given
        recent: list[int] = []
        for passage in reversed(self.passages):
            if passage.stop_reason != "eos" or len(recent) >= _CONTEXT:
                break
            recent[:0] = [token for token in passage.tokens if not self._vocabulary.is_timestamp(token)]
        room = min(len(recent), _CONTEXT, self._shape.text_positions // 2 - max(1, len(given)))
        count = room - room % _CONTEXT_STEP
        return (*(given or [marker]), *recent[-count:]) if count else given

    def _window_end(self, ahead: Floats) -> tuple[int, bool]:
        """(samples, whether that may cut a word)"""
        reach = self._reach if self._buffer.position < self._cautious_until else WINDOW_SAMPLES
        sounding = np.flatnonzero(self._active[: reach // FRAME]) * FRAME
        if self._long and len(sounding):
            # Whisper invents text in a long quiet, and stops early at one.
            gaps = np.diff(sounding, append=min(reach, len(ahead)))
            if (gaps > _LONG_QUIET).any():
                return int(sounding[np.argmax(gaps > _LONG_QUIET)]) + MARGIN, False
        if len(ahead) <= reach:
            trimmed = self._activity.speech_only and len(sounding)
            return min(len(ahead), int(sounding[-1]) + MARGIN) if trimmed else len(ahead), False
        end, is_pause = last_pause(ahead, reach)
        return end, not is_pause

    def _keep(self, attempt: Attempt, decoded: Decoded) -> None:
        size = len(attempt.window.audio)
        passages, resume = self._split(attempt, decoded)
        if decoded.stop_reason == "repetition_guard":
            # A shorter window breaks a loop, and holds too few repeats of real speech to pass for one.
            if size >= 2 * _SHORTEST_RETRY:
                self.retried += 1
                self._reach, self._cautious_until = size * 3 // 5, max(self._cautious_until, attempt.start + size)
                self._looped = self._looped or (None if self._long else (attempt, decoded, passages))
                return
            if self._looped:
                self.passages, self._active = [], np.zeros(0, bool)
                self._add(*self._looped)
                self._buffer.advance(len(self._buffer.peek(AHEAD)))
                return
        if attempt.timestamps:
            passages, resume = self._settled(attempt, decoded, passages, resume)
        kept = [self._tightened(passage, attempt.start) for passage in passages]
        self._add(attempt, decoded, kept)
        self._buffer.advance(resume)

    def _split(self, attempt: Attempt, decoded: Decoded) -> tuple[list[Passage], int]:
        """A passage for each pair of timestamps. Also returns how many samples the model says that it has covered."""
        vocabulary, size = self._vocabulary, len(attempt.window.audio)
        passages: list[Passage] = []
        opened = time = 0
        tokens: list[int] = []
        worded = False
        for token in decoded.tokens:
            tokens.append(token)
            if not (attempt.timestamps and vocabulary.is_timestamp(token)):
                worded = True
                continue
            time = min(size, vocabulary.timestamps.index(token) * FRAME)
            if worded:
                passages.append(Passage(attempt.start + opened, attempt.start + time, tokens))
                tokens, worded = [], False
            opened = time
        if worded or not passages:
            passages.append(Passage(attempt.start + opened, attempt.start + size, tokens))
            time = size
        else:
            passages[-1] = replace(passages[-1], tokens=[*passages[-1].tokens, *tokens])
        passages[-1] = replace(passages[-1], stop_reason=decoded.stop_reason)
        return passages, time

    def _settled(
        self, attempt: Attempt, decoded: Decoded, passages: list[Passage], covered: int
    ) -> tuple[list[Passage], int]:
        """(what is kept, where the next window starts)"""
        audio = attempt.window.audio
        if decoded.stop_reason in ("timeout", "repetition_guard"):
            return passages, len(audio)
        unheard = int(self._active[covered // FRAME : len(audio) // FRAME].sum()) * FRAME
        # Two timestamps at the end open a segment that the model has left for the next window.
        unfinished = len(decoded.tokens) > 1 and all(map(self._vocabulary.is_timestamp, decoded.tokens[-2:]))
        if unheard > (_WORD if unfinished else _UNHEARD) or (self._in_speech and covered < len(audio) - MARGIN):
            kept, resume = passages, covered
        elif self._in_speech or decoded.stop_reason == "max_tokens":  # the last passage may be cut short
            kept, resume = passages[:-1], passages[-1].start - attempt.start
        else:
            return passages, len(audio)
        if resume < _LEAST_STEP or not kept:
            return passages, len(audio)
        kept[-1] = replace(kept[-1], stop_reason="eos")
        return kept, quietest(audio, resume - _SNAP, min(len(audio), resume + _SNAP))

    def _tightened(self, passage: Passage, origin: int) -> Passage:
        """Without the quiet at its ends, and never before the last one's end."""
        start = max(passage.start, self.passages[-1].end if self.passages else 0)
        end = max(passage.end, start)
        sounding = np.flatnonzero(self._active[(start - origin) // FRAME : (end - origin) // FRAME]) * FRAME + start
        if len(sounding) and sounding[0] - start > _QUIET:
            start = int(sounding[0]) - MARGIN
        if len(sounding) and end - sounding[-1] > _QUIET:
            end = int(sounding[-1]) + MARGIN
        return replace(passage, start=start, end=end)
