"""The `inspect` job: what whisperq understands of a source. It loads no model."""

from collections import Counter
from dataclasses import dataclass

from whisperq.audio.cautions import counting_warnings
from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SECONDS
from whisperq.data.clip import Entry
from whisperq.data.languages import known_language_code
from whisperq.data.readers.columns import ColumnChoice
from whisperq.data.sampling import across_speakers
from whisperq.data.scanning import name_of, scan, warn_of
from whisperq.data.selection import overlay_as_heard
from whisperq.data.sources import check_sources, open_source
from whisperq.errors import InputError
from whisperq.options import AudioOptions, PathLike, ReadingOptions, takes_keywords
from whisperq.system.progress import progress
from whisperq.system.staging import scratch_folder


@dataclass(frozen=True, slots=True)
class Inspected:
    file: str  # for audio inside a table, the row's name
    text: str | None
    language: str | None
    seconds: float | None  # None where the audio cannot be used
    offset: float | None  # where the clip is a part of the file
    speaker: str | None
    silent: bool
    problem: str | None
    channel: int | None = None  # where one alone is heard
    warnings: tuple[str, ...] = ()  # about audio that can be used


@dataclass(frozen=True)
class Inspection:
    source: str
    kind: str  # what was read
    listed: int  # more than the clips, where a sample was asked for
    clips: tuple[Inspected, ...]

    @property
    def hours(self) -> float:
        return sum(clip.seconds or 0 for clip in self.clips) / 3600

    @property
    def languages(self) -> dict[str | None, int]:
        return dict(Counter(clip.language for clip in self.clips).most_common())

    @property
    def problems(self) -> list[str]:
        return [clip.problem for clip in self.clips if clip.problem]

    @property
    def cautions(self) -> list[str]:
        """What can be used, and may not be what was meant."""
        good = [clip for clip in self.clips if not clip.problem]
        places = Counter((clip.file, clip.offset, clip.channel) for clip in good)
        some = any(clip.text is not None for clip in good)
        kinds = {
            "no transcript, so they are timed and not scored": [clip for clip in good if some and clip.text is None],
            "sound and an empty transcript": [clip for clip in good if clip.text == "" and not clip.silent],
            "silence and a transcript": [clip for clip in good if clip.text and clip.silent],
            "a warning about their audio": [clip for clip in good if clip.warnings],
            "the same audio as another row": [
                clip for clip in good if places[clip.file, clip.offset, clip.channel] > 1
            ],
            f"over {WINDOW_SECONDS} s, so they take several windows": [
                clip for clip in good if (clip.seconds or 0) > WINDOW_SECONDS
            ],
        }
        return [
            f"{len(clips):,} clip(s), such as {clips[0].file}, have {what}." for what, clips in kinds.items() if clips
        ]


def _inspected(entry: Entry, language: str | None, heard: AudioOptions) -> Inspected:
    file, seconds, silent, problem = entry.name, None, False, None
    span, channel, warnings = entry.span, entry.channel, tuple[str, ...]()
    try:
        file = name_of(entry)
        found = scan(entry, heard)
        warn_of([found])
        span, channel, warnings = found.span, found.channel, tuple(caution.about(file) for caution in found.cautions)
        seconds, silent = round(found.recording.samples / SAMPLE_RATE, 4), not found.speech_windows
    except InputError as error:
        problem = str(error)
    offset, language = span.start if span else None, entry.language or language
    return Inspected(file, entry.text, language, seconds, offset, entry.speaker, silent, problem, channel, warnings)


@takes_keywords
def inspect(src: PathLike, *, options: ReadingOptions) -> Inspection:
    """Decodes every clip, in the source's own order, or a sample of `limit`. Bad audio is a result, and no error."""
    limit, seed = options.limit, options.seed
    check_sources(options.encoding, evaluation=src)
    code = known_language_code(options.language) if options.language else None
    choice = ColumnChoice(options.audio_column, options.text_column, encoding=options.encoding)
    with scratch_folder() as scratch, counting_warnings():
        source = open_source(src, "evaluation", limit, seed, scratch, choice)
        choice.check_met()
        overlay_as_heard(source, src, options, options.encoding)
        entries = across_speakers(source.entries, seed)[:limit] if limit else source.entries
        clips = []
        with progress("Decoding", len(entries)) as advance:
            for entry in entries:
                clips.append(_inspected(entry, code, options))
                advance(1)
    return Inspection(source.name, source.kind, source.listed, tuple(clips))
