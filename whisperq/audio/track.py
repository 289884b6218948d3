"""One audio track of a file, at 16 kHz and on the container's timeline, with its channels still apart."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, pairwise

import av
import numpy as np
from av.container import InputContainer

from whisperq.audio.cautions import Caution, Kind
from whisperq.audio.channels import weighted
from whisperq.audio.containers import format_of, opened
from whisperq.audio.joined import parts_of
from whisperq.audio.source import Contents, Source
from whisperq.audio.truncation import has_its_seconds, lacks_bytes
from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.errors import InputError, is_shortage
from whisperq.system.limits import AUDIO_HOURS, SAMPLE_RATES

_FILTER_SECONDS = 0.01  # longer than the resampler's filter
# Seconds decoded before a part, for the codec to settle. The later ones are for a seek that lands too late.
_RUN_UPS = (1, 10, 100, math.inf)
_BROADCAST = frozenset("mpeg mpegts wtv".split())  # a capture starts within a frame, and reception drops some
_UNBOUNDED = ("pcm_f", "wavpack")  # codecs that store floats as they are given
_STEPS = {"u8": 2.0**-7, "s16": 2.0**-15}
_SYLLABLE = 0.15  # seconds; a shorter loss costs no word

_Frames = Iterator[av.AudioFrame]
_Played = Iterator[av.AudioFrame | float]  # with the seconds of each gap
# Other formats store no times, and FFmpeg's guesses at them can drift.
_FROM_ZERO = frozenset("asf avi matroska mov mxf nut".split())
_FROM_ANY_CLOCK = frozenset("flv live_flv mpeg mpegts ogg wtv".split())

# In seconds
_CODEC_DELAY = 0.3  # at most: AAC's 2,112 samples at 8 kHz
_SHORTEST_GAP = 0.2  # shorter ones are closed until they add up to this
_JITTER = 0.015
_STEP = 1  # the most between two frames that belong together
_LONGEST_WAIT = 3 * 3600  # a later time is that of a clock, which was started long before
_LONGEST_DROPOUT = 600  # where a clock may be set anew at any point


class TooLong(InputError):
    pass


def check_length(source: Source, seconds: float, most: float | None) -> None:
    if seconds > (most or AUDIO_HOURS * 3600):
        limit = f"{most:,g} s" if most else f"{AUDIO_HOURS} hours"
        raise TooLong(f"{source} is over the limit of {limit}. Cut it into parts.")


class Track:
    """Its attributes are filled in as it is read."""

    def __init__(self, source: Source, number: int | None, channel: int | None, most_seconds: float | None) -> None:
        """A file that lacks `channel` is refused."""
        self._source, self._number, self._channel = source, number, channel
        self._most_seconds = most_seconds
        self._failure: av.FFmpegError | None = None  # since the last good frame
        self._lost = 0.0  # seconds that failed before good audio
        self._pace = source.pace if isinstance(source, Contents) else lambda: None
        self.cautions: dict[Kind, str] = {}
        self.lead = 0.0  # seconds before its first sample
        self.unbounded = False  # its samples may have any size
        self.step = 0.0  # between two values of a sample, where that is coarse

    def pieces(self, start: float | None) -> Generator[Floats, None, None]:
        """[samples, channels], from `start` seconds or else from the first sample. Silence has one channel."""
        with closing(self._pieces(start)) as pieces:
            for piece in pieces:
                self._pace()
                yield piece

    def _pieces(self, start: float | None) -> Generator[Floats, None, None]:
        part, *later = parts_of(self._source)
        for run_up in (math.inf,) if later else _RUN_UPS:
            with opened(part) as container:
                if not container.streams.audio:
                    return
                # Matroska states when it ends, by a clock that may have started long before it.
                stated = ((container.duration or 0) - (container.start_time or 0)) / av.time_base
                check_length(self._source, stated, self._most_seconds)
                stream = self._chosen(container)
                frames = self._frames(container, stream)
                if (first := next(frames, None)) is None:
                    if later:  # a recorder may send its header first, as a file with no samples
                        yield from self._from(start or 0, self._joined(later))
                        return
                    break
                self._describe(container, stream, first)
                at, start = self.lead, self.lead if start is None else start
                if start - at > run_up and (began := time_of(first, stream)) is not None:
                    frames = self._frames_after(container, stream, first, start - at - run_up)
                    landed = next(frames, None)
                    if landed is None or (time := time_of(landed, stream)) is None or at + time - began > start:
                        continue
                    first, at = landed, at + time - began
                own = self._played(part, container, stream, chain([first], frames), at - self.lead)
                yield from self._from(start - at, chain(own, self._joined(later)))
                return
        if self._failure:
            raise self._failure

    def _from(self, seconds: float, frames: _Played) -> Iterator[Floats]:
        skip, samples = round(seconds * SAMPLE_RATE), 0
        yield from _silence(-skip)
        for piece in self._resampled(frames):
            if skip < samples + len(piece):
                yield piece[max(skip - samples, 0) :]
            samples += len(piece)

    def _joined(self, parts: Sequence[Source]) -> _Played:
        for part in parts:
            try:
                with opened(part) as container:
                    if container.streams.audio:
                        stream = self._chosen(container)
                        yield from self._played(part, container, stream, self._frames(container, stream), 0)
            except av.FFmpegError as error:
                if is_shortage(error):
                    raise
                self._cut_short("a file that was joined to it does not open")

    def _played(
        self, part: Source, container: InputContainer, stream: av.AudioStream, frames: _Frames, seconds: float
    ) -> _Played:
        """`seconds` of the part come before the frames. At their end, it is known whether any are missing."""
        for frame in with_gaps(frames, container, stream):
            seconds += frame if isinstance(frame, float) else frame.samples / (frame.sample_rate or 1)
            yield frame
        stated = float((stream.duration or 0) * (stream.time_base or 0))
        whole = has_its_seconds(part, format_of(container), stated, seconds + self._lost)
        if lacks_bytes(part):
            self._cut_short("it has fewer bytes than it states")
        elif whole is False:
            self._cut_short(f"it states {stated:,.1f} s, and holds {seconds:,.1f} s")
        elif whole is None and self._failure and format_of(container) not in _BROADCAST:
            self._cut_short("it ends in a broken frame")

    def found(self) -> list[Caution]:
        return [Caution(kind, text) for kind, text in self.cautions.items()]

    def _chosen(self, container: InputContainer) -> av.AudioStream:
        streams, number = container.streams.audio, self._number
        if number is None:
            number = min(range(len(streams)), key=lambda at: _rank(streams[at]))
            if len(streams) > 1:
                language = (
                    f" ({name})" if (name := streams[number].language or "und") != "und" and name.isalpha() else ""
                )
                self.cautions[Kind.TRACKS] = (
                    f"has {len(streams)} audio tracks, and track {number}{language} is heard. "
                    f"To choose, give --track with 0 to {len(streams) - 1}."
                )
        elif not 0 <= number < len(streams):
            raise InputError(_lacking(self._source, "track", number, len(streams)))
        if streams[number].codec_context is None:
            raise InputError(f"{self._source} has a codec in track {number} that cannot be decoded. Export it again.")
        return streams[number]

    def _describe(self, container: InputContainer, stream: av.AudioStream, first: av.AudioFrame) -> None:
        self.lead = lead_in(container, stream, first)
        self.unbounded = stream.codec_context.name.startswith(_UNBOUNDED)
        self.step = _STEPS.get(first.format.name.removesuffix("p"), 0)

    def _cut_short(self, sign: str) -> None:
        self.cautions.setdefault(Kind.CUT_SHORT, f"is cut short: {sign}. Copy or export it again.")

    def _frames(self, container: InputContainer, stream: av.AudioStream) -> _Frames:
        """What fails at the very end is a cut. What fails before good audio is left out, as a player does."""
        self._failure, packets, begun, lost = None, container.demux(stream), False, 0.0
        while True:
            self._pace()
            packet = None
            try:
                if (packet := next(packets, None)) is None:
                    return
                frames = stream.decode(packet)
            except av.FFmpegError as error:
                if is_shortage(error):
                    raise
                self._failure = self._failure or error
                lost += _seconds_in(packet, stream) if packet else 0
                continue
            if frames and self._failure and packet.size:
                self._lost += lost if begun or format_of(container) not in _BROADCAST else 0
                self._failure, lost = None, 0
                if self._lost > _SYLLABLE:
                    self.cautions[Kind.DAMAGED] = (
                        f"is damaged: {self._lost:,.1f} s cannot be decoded. Copy or export it again."
                    )
            begun = begun or bool(frames)
            yield from frames

    def _frames_after(
        self, container: InputContainer, stream: av.AudioStream, first: av.AudioFrame, seconds: float
    ) -> Iterator[av.AudioFrame]:
        """So a file's many parts cost one reading of it. Codecs have their own idea of zero, hence `first`."""
        assert first.pts is not None and stream.time_base
        try:
            container.seek(first.pts + int(seconds / stream.time_base), stream=stream)
        except (av.FFmpegError, OverflowError):
            return iter(())
        return self._frames(container, stream)

    def _resampled(self, frames: _Played) -> Iterator[Floats]:
        resampler, source, seconds = None, None, 0.0
        for frame in frames:
            if isinstance(frame, float):
                yield from self._converted(resampler, None)
                yield from _silence(round(frame * SAMPLE_RATE))
                resampler = source = None
                continue
            # Joined MP3 files may change rate or layout midway.
            if (shape := (frame.format.name, frame.layout.name, frame.sample_rate)) != source:
                self._check_shape(frame)
                yield from self._converted(resampler, None)
                # A second at a time: handling each of a codec's short frames costs as much as decoding it.
                # Its pool of threads would do nothing, and live until the garbage is collected.
                resampler, source = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=SAMPLE_RATE, threads=1), shape
            frame.pts = None
            seconds += frame.samples / frame.sample_rate
            yield from self._converted(resampler, frame)
        yield from self._converted(resampler, None)
        if 0 < seconds < _FILTER_SECONDS:  # the resampler may have returned nothing, and the file is not empty
            yield from _silence(1)

    def _converted(self, resampler: av.AudioResampler | None, frame: av.AudioFrame | None) -> Iterator[Floats]:
        for out in resampler.resample(frame) if resampler else ():
            piece = out.to_ndarray().reshape(out.samples, -1).astype(np.float32, copy=False)
            yield weighted(piece, out.layout.name) if self._channel is None else piece

    def _check_shape(self, frame: av.AudioFrame) -> None:
        if frame.sample_rate not in SAMPLE_RATES:
            raise InputError(
                f"{self._source} says that it has {frame.sample_rate:,} samples a second, outside the limits of "
                f"{SAMPLE_RATES[0]:,} to {SAMPLE_RATES[-1]:,}. Export it again."
            )
        if self._channel is not None and not 0 <= self._channel < frame.layout.nb_channels:
            raise InputError(_lacking(self._source, "channel", self._channel, frame.layout.nb_channels))


def _rank(stream: av.AudioStream) -> tuple[bool, bool]:
    """Lowest for the track that a player would choose."""
    return stream.codec_context is None, not stream.disposition & av.stream.Disposition.default


def _lacking(source: Source, noun: str, wanted: int, count: int) -> str:
    has = f"{noun}s 0 to {count - 1}" if count > 1 else f"only {noun} 0"
    return f"{source} has no {noun} {wanted}: it has {has}. --{noun} counts from 0."


def _seconds_in(packet: av.Packet, stream: av.AudioStream) -> float:
    """By its size too, since a parser hands over a long run of damage as one frame."""
    by_size = 8 * packet.size / stream.bit_rate if stream.bit_rate else 0
    return max(by_size, float((packet.duration or 0) * (stream.time_base or 0)))


def _silence(samples: int) -> Iterator[Floats]:
    for left in range(samples, 0, -SAMPLE_RATE):
        yield np.zeros((min(left, SAMPLE_RATE), 1), np.float32)


def lead_in(container: InputContainer, stream: av.AudioStream, first: av.AudioFrame) -> float:
    """The seconds before the track's first frame."""
    form, time = format_of(container), time_of(first, stream)
    if time is None or form not in _FROM_ZERO | _FROM_ANY_CLOCK:
        return 0
    start = time if container.start_time is None else container.start_time / av.time_base
    lead = time if form in _FROM_ZERO and start <= _LONGEST_WAIT else time - start
    return lead if _CODEC_DELAY < lead <= _longest_gap(form) else 0


def with_gaps(
    frames: Iterator[av.AudioFrame], container: InputContainer, stream: av.AudioStream
) -> Iterator[av.AudioFrame | float]:
    """The frames, and between them the seconds for which the track has none."""
    form = format_of(container)
    if form not in _FROM_ZERO | _FROM_ANY_CLOCK:
        yield from frames
        return
    due = ended = None  # by the samples so far; by the last frame's own time
    for frame, following in pairwise(chain(frames, [None])):
        assert frame is not None
        time, then = time_of(frame, stream), time_of(following, stream) if following else None
        seconds = frame.samples / (frame.sample_rate or 1)
        if due is None or ended is None:
            due = ended = time
        elif time is not None and then is not None and abs(then - time - seconds) < _STEP:  # or it is a stray time
            late = time - due
            if not -_STEP < late <= _longest_gap(form):
                due = time
            elif late > _SHORTEST_GAP and time - ended > _JITTER:  # a clock that only drifts leaves no gap
                yield late
                due = time
            ended = time
        if due is not None and ended is not None:
            due, ended = due + seconds, ended + seconds
        yield frame


def time_of(frame: av.AudioFrame, stream: av.AudioStream) -> float | None:
    base = stream.time_base
    return None if frame.pts is None or not base else frame.pts * base.numerator / base.denominator


def _longest_gap(form: str) -> float:
    return _LONGEST_WAIT if form in _FROM_ZERO else _LONGEST_DROPOUT
