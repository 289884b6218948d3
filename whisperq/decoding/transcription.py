"""One recording on its way through the decoder, and the transcript that comes of it."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

from whisperq.audio.speech import SURE, Speech
from whisperq.audio.waveform import WINDOW_SAMPLES, Floats
from whisperq.audio.windows import AudioBuffer, split_at_pauses, split_into_sections, voice_activity
from whisperq.checkpoint import Checkpoint
from whisperq.decoding.language_change import ChangeSearch, other_language
from whisperq.decoding.longform import TimedSection
from whisperq.decoding.recording import Recording
from whisperq.decoding.sections import Activity, Attempt, OneWindow, Passage, Section, is_invented
from whisperq.decoding.transcript import Decoded, Drafting, Options, Segment, Transcript, Window, Word

# Windows that are decoded in order, each with the text before it. Sections share a batch, whatever its size.
# Its end often leaves a short window more, so where the decoder is a small part of the model, sections are longer.
_SECTION, _LONGEST_SECTION = 3, 8
_GUESSING = -1.0  # mean log probability of a window's tokens, below which Whisper itself distrusts them


class Transcription:
    """`Model.start` makes one. Only `cancel` may be called while another thread is decoding it."""

    def __init__(self, recording: Recording, checkpoint: Checkpoint, asked: Options, speech: Speech | None) -> None:
        self.finished = False
        self.error: Exception | None = None  # an InputError where the audio is at fault
        self._recording, self._vocabulary, self._asked = recording, checkpoint.vocabulary, asked
        self._checkpoint = checkpoint
        self._language = asked.language  # of the latest words
        self.languages = (
            {asked.language: 1.0} if asked.language else {}
        )  # in the first window with words, likeliest first
        self._tries: dict[Section, list[Decoded]] = {}  # of a window that failed
        self._activity = (
            Activity(speech.activity, True) if speech else Activity(lambda _, audio: voice_activity(audio), False)
        )
        self._coming = self._sections(speech.alone(recording) if speech else recording)
        self._open: deque[Section] = deque()  # begun, in order
        self._passages: list[Passage] = []  # of the sections before those
        self._latest: Attempt | None = None  # the window that gave the last of them
        self._changing: Section | None = None  # its window is in another language, and what follows has to wait
        self._decoded: list[Decoded] = []  # also those that were not kept
        self._retried = self._held_from = 0
        self._timed_out = self._has_gap = False
        self._started = time.perf_counter()

    def cancel(self) -> None:
        """From any thread. No more of its audio is read or decoded."""
        self._recording.abandoned = True

    @property
    def cancelled(self) -> bool:
        return self._recording.abandoned

    def ready(self, room: int) -> list[Section]:
        """Up to `room` sections with a window to decode. It reads what audio that takes, and commits to nothing."""
        if self.cancelled or self._timed_out:
            self._finish()
        room = room if self._language and not self._changing else 1  # the others wait for the first one's language
        ready = [section for section in self._open if section.attempt]
        with self._on_its_own():
            while len(ready) < room and (section := next(self._coming, None)):
                if section.attempt:
                    self._open.append(section)
                    ready.append(section)
        if not ready or self.cancelled:
            self._finish()
        return [] if self.finished else ready[:room]

    def window(self, section: Section) -> tuple[Window, Options]:
        assert section.attempt
        window, options = section.attempt.window, self._asked
        if isinstance(section, ChangeSearch):
            return window, section.options
        if self._is_doubtful(section.attempt) or self._asked.fallback:
            options = replace(options, scores=True, temperature=self._temperature(section))
        window = replace(
            window, language=window.language or self._language, checked=window.checked and bool(self._language)
        )
        return window, replace(options, timestamps=section.attempt.timestamps)

    def _temperature(self, section: Section) -> float:
        return (self._asked.temperature, *self._asked.fallback)[len(self._tries.get(section, ()))]

    def _best_try(self, section: Section, decoded: Decoded) -> Decoded | None:
        """None while the window is to be tried again."""
        tries = [*self._tries.pop(section, ()), decoded]
        failed = decoded.stop_reason == "repetition_guard" or fmean(decoded.logprobs or [0]) < _GUESSING
        if not failed or self._timed_out:
            return decoded
        if len(tries) <= len(self._asked.fallback):
            self._tries[section] = tries
            return None
        return max(tries, key=lambda each: (each.stop_reason != "repetition_guard", fmean(each.logprobs or [0])))

    def _is_doubtful(self, attempt: Attempt) -> bool:
        return self._vocabulary.no_speech is not None and attempt.voice < SURE

    def add(self, section: Section, decoded: Decoded) -> None:
        if self.finished:
            return
        self._timed_out |= decoded.stop_reason == "timeout"
        with self._on_its_own():
            if isinstance(section, ChangeSearch):
                section.keep(decoded)
            else:
                self._decoded.append(decoded)
                if not self._changing or section is self._open[0]:
                    self._keep(section, decoded)
            while self._open and not (first := self._open[0]).attempt:
                self._close_first()
                if isinstance(first, ChangeSearch):
                    self._change_language(first)

    def _keep(self, section: Section, decoded: Decoded) -> None:
        assert section.attempt
        decoded = replace(decoded, temperature=self._temperature(section))
        if section is self._changing:
            self._changing = None
        if self._is_doubtful(section.attempt):
            if is_invented(section.attempt, decoded, self._vocabulary):
                decoded = Decoded((), decoded.language, "eos")
        elif (new := other_language(section.attempt.window, decoded)) and not self._timed_out:
            self._changing = section
            self._tries.pop(section, None)
            if section is self._open[0]:
                self._seek_change(section, decoded, new)
            return
        if (best := self._best_try(section, decoded)) is None:
            return
        decoded = best
        # Music and knocks come back with no words, and with any language.
        if self._language is None and any(map(str.isalpha, self._vocabulary.decode(decoded.tokens))):
            self._language = decoded.language
            chances = decoded.chances or dict([decoded.detected or (decoded.language, 1.0)])
            self.languages = dict(sorted(chances.items(), key=lambda each: -each[1]))
        section.keep(decoded)

    def _seek_change(self, section: Section, decoded: Decoded, new: str) -> None:
        """In this window and the one before, whose last words may be in the new language too."""
        assert section.attempt
        start, before = section.attempt.start, section.latest or self._latest
        pieces = [(before.start, before.window.audio[: start - before.start])] if before else []
        pieces.append((start, section.attempt.window.audio))
        self._changing = ChangeSearch(pieces, decoded, new, self._checkpoint, self._asked, self._activity)
        self._open.appendleft(self._changing)

    def _change_language(self, search: ChangeSearch) -> None:
        section, self._changing = self._open[0], None
        if search.change is None:
            section.keep(search.doubted)
            return
        self._passages += section.passages
        section.passages, section.latest = [], None  # so the old language is no context for the new
        section.skip()
        self._open = deque([section, *(self._piece(*later.whole, self._asked) for later in list(self._open)[1:])])
        pieces = [(start, audio) for start, audio in search.pieces if start + len(audio) > search.change]
        while self._passages and self._passages[-1].window >= pieces[0][0]:
            self._passages.pop()
        for start, audio in reversed(pieces):
            cut = max(0, search.change - start)
            for language, first, part in ((search.new, start + cut, audio[cut:]), (search.old, start, audio[:cut])):
                if len(part):
                    self._open.appendleft(self._piece(first, part, replace(self._asked, language=language)))
        self._language = search.new

    def settle(self) -> None:
        """After a batch. One that is shared runs to the latest of their deadlines, so ours is checked here."""
        if self.ready(1) and time.perf_counter() > self._asked.deadline:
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
        section = self._open.popleft()
        self._passages += () if self._has_gap else section.passages  # a text that is cut off ends there
        self._has_gap |= bool(section.attempt) or any(each.stop_reason == "timeout" for each in section.passages)
        self._latest = section.latest or self._latest
        self._retried += section.retried

    def _main_language(self) -> str | None:
        spoken = Counter[str]()
        for passage in self._passages:
            if any(map(str.isalpha, passage.text)):
                spoken[passage.language] += passage.end - passage.start
        written = (passage.language for passage in self._passages if passage.text)
        return max(spoken, key=spoken.__getitem__, default=self._language or next(written, None))

    def segments(self, first: int = 0) -> list[Segment]:
        """Those that are settled, from number `first`. Later calls only add to them."""
        passages = [*self._passages, *(self._open[0].settled if self._open else ())]
        if (
            passages and self._asked.checks_language and not self.finished
        ):  # a change of language may take a window back
            self._held_from = max(self._held_from, passages[-1].window)
            passages = [passage for passage in passages if passage.window < self._held_from]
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
            language=passage.language,
            temperature=passage.temperature,
        )

    def transcript(self, elapsed_s: float | None = None, stages_s: dict[str, float] | None = None) -> Transcript:
        """Of a finished transcription. With no `elapsed_s`, that is the time since it was started."""
        segments = tuple(self.segments())
        reasons = (passage.stop_reason for passage in self._passages if passage.stop_reason != "eos")
        drafted = [decoded.drafting for decoded in self._decoded if decoded.drafting]
        return Transcript(
            file=self._recording.file,
            text="".join(segment.text for segment in segments).lstrip(),
            language=(language := self._main_language()),
            segments=segments,
            tokens=tuple(token for passage in self._passages for token in passage.tokens),
            stop_reason="timeout"
            if self._timed_out
            else next(reasons, "cut_short" if self._recording.incomplete else "eos"),
            elapsed_s=time.perf_counter() - self._started if elapsed_s is None else elapsed_s,
            stages_s=dict(stages_s or {}),
            windows=len(self._decoded),
            unfolded_windows=sum(decoded.unfolded_again for decoded in self._decoded),
            retried_windows=self._retried,
            drafting=sum(drafted, Drafting()) if drafted else None,
            choices=tuple(token for decoded in self._decoded for token in decoded.choices(self._vocabulary.end)),
            words=tuple(word for each in segments for word in each.words) if self._asked.words else None,
            duration_s=self._recording.seconds,
            language_probability=None if self._asked.language else self.languages.get(language or ""),
        )

    def _sections(self, pieces: Iterable[Floats]) -> Iterator[Section]:
        buffer, asked = AudioBuffer(pieces), self._asked
        long = len(buffer.peek(WINDOW_SAMPLES + 1)) > WINDOW_SAMPLES
        shape = self._checkpoint.shape
        windows = (
            min(_LONGEST_SECTION, _SECTION * max(1, shape.encoder_layers // shape.decoder_layers))
            if asked.context
            else 1
        )
        for start, audio in split_into_sections(buffer, windows) if asked.timed else split_at_pauses(buffer.rest()):
            yield self._piece(start, audio, asked, long)

    def _piece(self, start: int, audio: Floats, asked: Options, long: bool = True) -> Section:
        if asked.timed:
            return TimedSection(start, audio, long, self._checkpoint, asked, self._activity)
        return OneWindow(start, audio, self._checkpoint, asked, self._activity)
