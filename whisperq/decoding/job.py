"""One recording on its way through the decoder, and the transcript that comes of it."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

from whisperq.audio.silero import Silero
from whisperq.audio.speech import Speech
from whisperq.audio.vad import voice_activity
from whisperq.audio.waveform import WINDOW_SAMPLES
from whisperq.audio.windows import AudioBuffer, split_at_pauses
from whisperq.checkpoint import Checkpoint
from whisperq.data.languages import UNSPACED
from whisperq.decoding.longform import TimedStretch
from whisperq.decoding.recording import Recording
from whisperq.decoding.stretch import Hearing, OneWindow, Passage, Request, Stretch
from whisperq.decoding.transcript import Decoded, Drafting, Options, Segment, Transcript, Window, Word

_GUESSING = -1.0  # mean log probability of a window's tokens, below which Whisper itself distrusts them


class Job:
    """`Model.start` makes one. Only `cancel` may be called while another thread is decoding it."""

    def __init__(self, recording: Recording, checkpoint: Checkpoint, asked: Request, detector: Silero | None) -> None:
        self.finished = False
        self.error: Exception | None = None  # an InputError where the audio is at fault
        self._recording, self._vocabulary, self._asked = recording, checkpoint.vocabulary, asked
        self._language = asked.language
        self._speech = Speech(detector) if detector else None
        self._coming = _stretches(recording, checkpoint, asked, self._speech)
        self._open: deque[Stretch] = deque()  # begun, in order
        self._passages: list[Passage] = []  # of the stretches before those
        self._decoded: list[Decoded] = []  # also those that were not kept
        self._retried = 0
        self._timed_out = False
        self._started = time.perf_counter()

    def cancel(self) -> None:
        """From any thread. No more of its audio is read or decoded."""
        self._recording.abandoned = True

    @property
    def cancelled(self) -> bool:
        return self._recording.abandoned

    def ready(self, room: int) -> list[Stretch]:
        """Up to `room` stretches with a window to decode. It reads what audio that takes, and commits to nothing."""
        if self.cancelled or self._timed_out:
            self._finish()
        room = room if self._language else 1  # the others wait for the language that the first one finds
        ready = [stretch for stretch in self._open if stretch.attempt]
        with self._on_its_own():
            while len(ready) < room and (stretch := next(self._coming, None)):
                if stretch.attempt:
                    self._open.append(stretch)
                    ready.append(stretch)
        if not ready or self.cancelled:
            self._finish()
        return [] if self.finished else ready[:room]

    def window(self, stretch: Stretch) -> tuple[Window, Options]:
        assert stretch.attempt
        scores = self._asked.options.scores or self._is_doubtful(stretch)
        options = replace(self._asked.options, timestamps=stretch.attempt.timestamps, scores=scores)
        return replace(stretch.attempt.window, language=self._language), options

    def _is_doubtful(self, stretch: Stretch) -> bool:
        assert stretch.attempt
        return bool(self._speech and not self._speech.is_sure(stretch.attempt.start, len(stretch.attempt.window.audio)))

    def add(self, stretch: Stretch, decoded: Decoded) -> None:
        if self.finished:
            return
        self._decoded.append(decoded)
        self._timed_out |= decoded.stop_reason == "timeout"
        if decoded.logprobs and fmean(decoded.logprobs) < _GUESSING and self._is_doubtful(stretch):
            decoded = Decoded((), decoded.language, "eos")  # neither model makes out words, as in a crowd's murmur
        with self._on_its_own():
            # Music and knocks come back with no words, and with any language.
            if self._language is None and any(map(str.isalpha, self._vocabulary.decode(decoded.tokens))):
                self._language = decoded.language
            stretch.keep(decoded)
        while self._open and not self._open[0].attempt:
            self._close_first()

    def settle(self) -> None:
        """After a batch. One that is shared runs to the latest of its jobs' deadlines, so ours is checked here."""
        if self.ready(1) and time.perf_counter() > self._asked.options.deadline:
            self._timed_out = True
            self._finish()

    def fail(self, error: Exception) -> None:
        self.error = error
        self._finish()

    @contextmanager
    def _on_its_own(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fail(error)

    def _finish(self) -> None:
        while self._open:
            self._close_first()
        self._coming = iter(())  # which closes the file
        self.finished = True

    def _close_first(self) -> None:
        stretch = self._open.popleft()
        self._passages += stretch.passages
        self._retried += stretch.retried

    @property
    def language(self) -> str | None:
        return self._language or next((decoded.language for decoded in self._decoded), None)

    @property
    def separator(self) -> str:
        """What joins the texts of the segments."""
        return "" if self.language in UNSPACED and self._asked.options.task != "translate" else " "

    def segments(self, first: int = 0) -> list[Segment]:
        """Those that are settled, from number `first`. Later calls only add to them."""
        passages = [*self._passages, *(self._open[0].settled if self._open else ())]
        return [self._segment(passage) for passage in [each for each in passages if each.text][first:]]

    def _segment(self, passage: Passage) -> Segment:
        clock = self._recording.time
        words = (Word(clock(word.start), clock(word.end), word.text, word.probability) for word in passage.words)
        return Segment(
            clock(passage.start),
            clock(passage.end),
            passage.text,
            tokens=tuple(passage.tokens),
            avg_logprob=fmean(passage.logprobs) if passage.logprobs else None,
            no_speech=passage.no_speech,
            words=tuple(words),
        )

    def transcript(self, elapsed_s: float | None = None, stages_s: dict[str, float] | None = None) -> Transcript:
        """Of a finished job. With no `elapsed_s`, that is the time since it was started."""
        segments = tuple(self.segments())
        reasons = (passage.stop_reason for passage in self._passages if passage.stop_reason != "eos")
        drafted = [decoded.drafting for decoded in self._decoded if decoded.drafting]
        return Transcript(
            file=self._recording.file,
            text=self.separator.join(segment.text for segment in segments),
            language=self.language,
            segments=segments,
            tokens=tuple(token for passage in self._passages for token in passage.tokens),
            stop_reason="timeout" if self._timed_out else next(reasons, "eos"),
            elapsed_s=time.perf_counter() - self._started if elapsed_s is None else elapsed_s,
            stages_s=dict(stages_s or {}),
            windows=len(self._decoded),
            unfolded_windows=sum(decoded.unfolded_again for decoded in self._decoded),
            retried_windows=self._retried,
            drafting=sum(drafted, Drafting()) if drafted else None,
            choices=tuple(token for decoded in self._decoded for token in decoded.choices(self._vocabulary.end)),
            words=tuple(word for each in segments for word in each.words) if self._asked.options.words else None,
            duration_s=self._recording.seconds,
        )


def _stretches(
    recording: Recording, checkpoint: Checkpoint, asked: Request, speech: Speech | None
) -> Iterator[Stretch]:
    if speech:
        buffer, hearing = AudioBuffer(speech.alone(recording)), Hearing(speech.activity, speech_only=True)
    else:
        buffer, hearing = AudioBuffer(recording), Hearing(lambda _, audio: voice_activity(audio), speech_only=False)
    long = len(buffer.peek(WINDOW_SAMPLES + 1)) > WINDOW_SAMPLES
    if not asked.timed:
        for start, audio in split_at_pauses(buffer.rest()):
            yield OneWindow(start, audio, checkpoint, asked, hearing)
    elif long and asked.batched:
        for start, audio in split_at_pauses(buffer.rest()):
            yield TimedStretch(AudioBuffer([audio], start), long, checkpoint, asked, hearing)
    else:
        yield TimedStretch(buffer, long, checkpoint, asked, hearing)
