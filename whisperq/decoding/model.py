"""A loaded model: recordings of any length in, transcripts out."""

import time
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import repeat

from whisperq.audio.silero import Silero, shared
from whisperq.audio.speech import Sensitivity, Speech
from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Checkpoint
from whisperq.decoding import batching
from whisperq.decoding.beam import MOST_BEAMS, BeamEngine
from whisperq.decoding.engine import Engine, Execution
from whisperq.decoding.greedy import GreedyEngine
from whisperq.decoding.recording import Audio, Recording, seconds_of, sides_of
from whisperq.decoding.requests import Requests
from whisperq.decoding.stream import Stream
from whisperq.decoding.transcript import Decoded, Options, Segment, Stopwatch, Transcript, Window
from whisperq.decoding.transcription import Transcription
from whisperq.errors import InputError, check_at_most, check_positive
from whisperq.options import EACH, DecodingOptions, takes_keywords
from whisperq.system.forking import never_free_in_a_child

_Texts = Mapping[str, str]


class Model:
    """What `whisperq.load` returns."""

    def __init__(
        self, engine: Engine, checkpoint: Checkpoint, levelled: bool = False, refusals: _Texts | None = None
    ) -> None:
        """`levelled` is for arrays that were scaled with their whole files, and may be quiet parts of them.

        `refusals` has a message for each of `timestamps`, `timeout`, `words` and `temperature` that the runtime lacks.
        """
        self.engine = engine
        self.checkpoint = checkpoint
        self.requests = Requests(checkpoint, refusals or {})
        self._levelled = levelled
        self.detector: Silero | None = None
        self.sensitivity = Sensitivity()
        never_free_in_a_child(self)

    @property
    def execution(self) -> Execution:
        return self.engine.execution

    @takes_keywords
    def transcribe(
        self,
        audio: Audio,
        language: str | None = None,
        *,
        batch_size: int | None = None,
        decoding: DecodingOptions,
    ) -> Transcript:
        """Transcribes a path, a file's bytes, a binary file object, or a float array at 16 kHz, of any length.

        `prompt` and `max_tokens` hold for each 30 s window, and `timeout` (seconds) for the whole call. With no
        `task`, `language`, `languages` or `prompt`, those that the model was saved with apply. `language="auto"` and
        `prompt=""` turn them off. `batch_size` windows are decoded together, by default as suits the runtime.
        """
        check_positive(batch_size=batch_size)
        return or_raise(
            *self._run([audio], [replace(decoding, language=language)], batch_size or self.engine.batch_size)
        )

    @takes_keywords
    def transcribe_batch(
        self,
        audios: Sequence[Audio],
        language: str | Sequence[str | None] | None = None,
        *,
        batch_size: int | None = None,
        decoding: DecodingOptions,
    ) -> list[Transcript]:
        """Decodes `batch_size` windows at a time (default: one or more for each recording). Like lengths batch best."""
        check_positive(batch_size=batch_size)
        if language is None or isinstance(language, str):
            asked = [replace(decoding, language=language)] * len(audios)
        elif len(language) == len(audios):
            asked = [replace(decoding, language=name, languages=None) if name else decoding for name in language]
        else:
            raise InputError(f"Got {len(language)} languages for {len(audios)} recordings. Give one, or one for each.")
        return list(map(or_raise, self._run(audios, asked, batch_size or max(len(audios), self.engine.batch_size))))

    @takes_keywords
    def transcribe_many(
        self,
        audios: Sequence[Audio],
        language: str | None = None,
        *,
        batch_size: int | None = None,
        decoding: DecodingOptions,
    ) -> Iterator[Transcript | InputError]:
        """Yields a result for each recording, in order, having batched those of similar length.

        A recording that cannot be read yields its error, and the rest go on. `timeout` holds for each batch.
        """
        check_positive(batch_size=batch_size)
        asked = replace(decoding, language=language)
        size = batch_size or self.engine.batch_size
        together = batch_size or (1 if decoding.timeout else size)  # or else one's time would count against another
        for span in batching.spans(map(seconds_of, audios) if together > 1 else repeat(0, len(audios)), together):
            results: dict[int, Transcript | InputError] = {}
            for batch in span:
                found = self._run([audios[at] for at in batch], [asked] * len(batch), size)
                results.update(zip(batch, found, strict=True))
            yield from (results[index] for index in sorted(results))

    @takes_keywords
    def stream(
        self,
        audio: Audio,
        language: str | None = None,
        *,
        batch_size: int | None = None,
        decoding: DecodingOptions,
        fallback: Sequence[float] = (),
        context: bool = True,
        one_language: bool = False,
    ) -> Stream:
        """As `transcribe`, but the segments come as they are decoded, each with `avg_logprob` and `no_speech_prob`.

        A window that loops or guesses is tried again at each temperature of `fallback`. Without `context`, no window
        is shown the text before it. With `one_language`, the first that is detected stays.
        """
        check_positive(batch_size=batch_size)
        decoding = replace(decoding, language=language)
        for warmer in fallback:
            self.requests.of(replace(decoding, temperature=warmer))  # for its refusals
        asked = self.requests.of(decoding, scores=True)
        transcription = self._transcription(
            audio, decoding, replace(asked, fallback=tuple(fallback), context=context, one_language=one_language)
        )
        return Stream(transcription, lambda: self.advance([transcription], batch_size or self.engine.batch_size))

    def adjusted(self, *, beam_size: int | None = None, vad: bool | Sensitivity | None = None) -> "Model":
        """The same loaded weights, with another beam search or voice detection. None leaves one as it is."""
        check_positive(beam_size=beam_size)
        check_at_most(MOST_BEAMS, beam_size=beam_size)
        model, engine = copy(self), self.engine
        if beam_size not in (None, getattr(engine, "beams", 1)):
            if not isinstance(engine, GreedyEngine):
                raise InputError(
                    f"In the {engine.execution.runtime} runtime, beam_size is chosen on loading. Leave it out."
                )
            model.engine = (
                BeamEngine(engine, beam_size) if beam_size and beam_size > 1 else getattr(engine, "greedy", engine)
            )
        if vad is not None:
            model.detector = shared() if vad else None
            model.sensitivity = vad if isinstance(vad, Sensitivity) else self.sensitivity
        return model

    def decode_windows(self, audios: Sequence[Floats], languages: Sequence[str | None]) -> list[Decoded]:
        """What the decoder writes for each window of at most 30 s, with no skipping and no second try at a loop."""
        codes = map(self.checkpoint.vocabulary.language, languages)
        options = Options(task=self.checkpoint.vocabulary.default_task)
        return self.engine.decode(list(map(Window, audios, codes)), options, Stopwatch())

    def start(self, audio: Audio, options: DecodingOptions, *, scores: bool = False) -> Transcription:
        """A transcription for `advance`. The options are checked, and no audio is read yet.

        `scores` fills each segment's `avg_logprob` and `no_speech`.
        """
        return self._transcription(audio, options, self.requests.of(options, scores))

    def _transcription(self, audio: Audio, options: DecodingOptions, asked: Options) -> Transcription:
        speech = Speech(self.detector, self.sensitivity) if self.detector else None
        return Transcription(Recording(audio, options, self._levelled), self.checkpoint, asked, speech)

    def advance(self, transcriptions: Sequence[Transcription], batch_size: int, watch: Stopwatch | None = None) -> None:
        """Decodes up to `batch_size` windows of the first transcriptions. An error in reading one becomes its `error`.

        An error of the engine is raised, and leaves the transcriptions as they were.
        """
        for batch in (batches := batching.next_batches(transcriptions, batch_size)):
            batching.decode(self.engine, batch, watch or Stopwatch())
        for transcription in dict.fromkeys(transcription for batch in batches for transcription, _ in batch):
            transcription.settle()

    def _run(
        self, audios: Sequence[Audio], asked: Sequence[DecodingOptions], batch_size: int
    ) -> list[Transcript | InputError]:
        started, watch = time.perf_counter(), Stopwatch()
        timed = "timestamps" not in self.requests.refusals
        sides = [[self.start(*side) for side in sides_of(*pair, timed)] for pair in zip(audios, asked, strict=True)]
        waiting = [transcription for own in sides for transcription in own]
        while waiting:
            self.advance(waiting, batch_size, watch)
            for transcription in waiting:
                if transcription.error and not isinstance(transcription.error, InputError):
                    raise transcription.error
            waiting = [transcription for transcription in waiting if not transcription.finished]
        spent = time.perf_counter() - started - watch.excluded, watch.seconds

        def result(own: list[Transcription], options: DecodingOptions) -> Transcript | InputError:
            if error := next(
                (transcription.error for transcription in own if isinstance(transcription.error, InputError)), None
            ):
                return error
            found = [transcription.transcript(*spent) for transcription in own]
            return interleaved(found) if options.channel == EACH else found[0]

        return list(map(result, sides, asked))


def or_raise(result: Transcript | InputError) -> Transcript:
    if isinstance(result, InputError):
        raise result
    return result


def interleaved(sides: Sequence[Transcript]) -> Transcript:
    """In order of time. A channel that only repeats another, as in mono saved as stereo, is left out."""
    distinct = {side.segments: number for number, side in reversed(list(enumerate(sides)))}
    found = (replace(segment, channel=number) for segments, number in distinct.items() for segment in segments)
    segments: list[Segment] = sorted(found, key=lambda segment: (segment.start, segment.channel))
    longest = max(sides, key=lambda side: len(side.tokens))
    return replace(
        longest,
        text="".join(segment.text for segment in segments).lstrip(),
        segments=tuple(segments),
        tokens=tuple(token for segment in segments for token in segment.tokens),
        stop_reason=next((side.stop_reason for side in sides if side.stop_reason != "eos"), "eos"),
        words=None if longest.words is None else tuple(word for segment in segments for word in segment.words),
        windows=sum(side.windows for side in sides),
        unfolded_windows=sum(side.unfolded_windows for side in sides),
        retried_windows=sum(side.retried_windows for side in sides),
    )
