"""Choosing the calibration and evaluation clips, so that no recording is in both."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from whisperq.audio.cautions import counting_warnings
from whisperq.data.clip import Clip, ClipSet, Entry, Recording, Source
from whisperq.data.copies import Distinct
from whisperq.data.languages import language_code
from whisperq.data.overlay import overlay_clips, overlay_entries
from whisperq.data.readers.columns import ColumnChoice, SliceColumns
from whisperq.data.readers.paths import Listed
from whisperq.data.sampling import across_speakers, pieces_of, take_clips
from whisperq.data.scanning import Scan, Scanner, warn_of
from whisperq.data.sources import Purpose, identity, location_of, open_source, sheet_at
from whisperq.errors import InputError
from whisperq.options import PEOPLES_SPEECH, AudioOptions, DataOptions, PathLike
from whisperq.system.progress import log, progress
from whisperq.system.staging import scratch_folder

_NAMED = 20
_TRIES = 4  # recordings that are read for each spare clip, at most


@contextmanager
def selecting(options: DataOptions = DataOptions(), by: Sequence[str] = ()) -> Iterator["Selector"]:
    """Clips stay readable until the block ends: windows and streamed audio live in a scratch folder.

    `by` names the columns whose values the evaluation clips carry.
    """
    language = language_code(options.language) if options.language else None
    columns = ColumnChoice(options.audio_column, options.text_column, encoding=options.encoding)
    with scratch_folder() as scratch:
        yield Selector(options.seed, language, scratch, columns, options.skip_bad, tuple(by), options)


def overlay_as_heard(source: Source, src: PathLike, heard: AudioOptions, encoding: str | None) -> None:
    """A sheet's rows are matched by their sound, which a chosen channel or track changes."""
    if (heard.channel, heard.track) != (None, None) and (sheet := sheet_at(src, encoding)):
        overlay_entries(source.entries, sheet, heard)


@dataclass(frozen=True)
class Selector:
    seed: int
    language: str | None  # for clips whose source gives none
    scratch: Path
    choice: ColumnChoice
    skip_bad: bool
    by: tuple[str, ...]
    heard: AudioOptions

    @counting_warnings()
    def calibration(self, src: PathLike, samples: int) -> ClipSet:
        source = self._open(src, "calibration", samples)
        self.choice.check_met()
        return self._calibration(source, samples, apart_from=())[0]

    @counting_warnings()
    def calibration_and_spare(self, src: PathLike, samples: int, spare: int) -> tuple[ClipSet, list[Clip]]:
        """The clips of `calibration`, and up to `spare` from recordings that it left over."""
        source = self._open(src, "calibration", samples)
        self.choice.check_met()
        clips = self._calibration(source, samples, apart_from=())[0]
        return clips, self._spare(source, spare, clips.clips)

    def spare(
        self, src: PathLike, count: int, apart_from: Sequence[Clip] = (), purpose: Purpose = "calibration"
    ) -> list[Clip]:
        return self._spare(self._open(src, purpose, count + len(apart_from)), count, apart_from)

    def _spare(self, source: Source, count: int, apart_from: Sequence[Clip]) -> list[Clip]:
        """From the back, since calibration takes from the front. Nobody asked for these, so bad ones are skipped."""
        used, seen = {clip.id.partition("#")[0] for clip in apart_from}, {clip.recording for clip in apart_from}
        entries = islice((entry for entry in reversed(source.entries) if entry.label not in used), _TRIES * count)
        scans: list[Scan] = []
        for found in Scanner(skip_bad=True, heard=self._heard_in(source)).scan_all(entries, None):
            if found.speech_windows and not any(found.recording.same_as(other) for other in seen):
                scans.append(found)
            if sum(own.speech_windows for own in scans) >= count:
                break
        return take_clips(scans, count, self.seed, self.scratch, calibrating=True)

    @counting_warnings()
    def evaluation(self, src: PathLike, limit: int | None) -> ClipSet:
        source = self._open(src, "evaluation", limit)
        self.choice.check_met()
        return self._evaluation(source, limit)

    @counting_warnings()
    def both(self, calibration: PathLike, samples: int, data: PathLike, limit: int | None) -> tuple[ClipSet, ClipSet]:
        """(calibration, evaluation). One source named twice is split; two that overlap are pulled apart."""
        # One stream that serves both purposes has to be read for both.
        location = identity(location_of(data, self.choice.encoding))
        same = identity(location_of(calibration, self.choice.encoding)) == location
        wanted = limit + samples if limit and same else limit
        scored = self._open(data, "evaluation", wanted)
        one_stream = same and location.startswith("hf:")
        tuned = scored if one_stream else self._open(calibration, "calibration", samples)
        self.choice.check_met()
        if tuned.origin == scored.origin:
            return self._split(scored, samples, limit)

        evaluation = self._evaluation(scored, limit)
        listed = _files(tuned.entries) & _files(scored.entries)
        apart_from = {clip.recording for clip in evaluation.clips}
        clips, skipped = self._calibration(tuned, samples, list(apart_from), may_be_empty=True)
        if not clips.clips:
            log.warning("%s overlaps %s entirely, so one set of recordings is split.", tuned.name, scored.name)
            return self._split(scored, samples, limit)
        if shared := max(skipped, len(listed)):
            note = (
                f"{tuned.name} and {scored.name} overlap in at least {shared} recording(s). "
                "None that is evaluated was used for calibration."
            )
            log.warning(note)
            evaluation = replace(evaluation, notes=(*evaluation.notes, note))
        return clips, evaluation

    def _open(self, src: PathLike, purpose: Purpose, wanted: int | None) -> Source:
        self.choice.by = SliceColumns(self.by if purpose == "evaluation" else ())
        source = open_source(src, purpose, wanted, self.seed, self.scratch, self.choice, self.language)
        overlay_as_heard(source, src, self.heard, self.choice.encoding)
        return replace(source, entries=across_speakers(source.entries, self.seed))

    def _heard_in(self, source: Source) -> AudioOptions:
        """--channel and --track are for the user's audio, and whisperq's own sources have one of each."""
        is_own = source.synthetic or source.name == PEOPLES_SPEECH
        return AudioOptions() if is_own else self.heard

    def _evaluation(self, source: Source, limit: int | None) -> ClipSet:
        scanner, distinct = Scanner(self.skip_bad, self._heard_in(source)), Distinct(len(source.entries))
        waiting = iter(source.entries)
        with progress("Checking the audio", min(limit or source.listed, source.listed)) as advance:
            for _ in islice(filter(distinct.add, scanner.scan_all(waiting, limit)), limit):
                advance(1)
        notes = _checked(scanner, source, bool(distinct.scans))
        warn_of(distinct.scans)
        for note in distinct.notes:
            log.warning(note)
        clips = take_clips(distinct.scans, limit, self.seed, self.scratch, calibrating=False)
        more = (
            source.listed > len(source.entries)
            or len(pieces_of(distinct.scans, calibrating=False)) > len(clips)
            or not all(map(distinct.holds, Scanner(skip_bad=True, heard=scanner.heard).scan_all(waiting, None)))
        )
        clips, unused = overlay_clips(clips, source.typed)
        notes += distinct.notes + unused
        skipped = len(scanner.problems)
        return ClipSet(source.name, _in_order(clips), source.synthetic, source.hub_id, notes, skipped, more)

    def _calibration(
        self, source: Source, samples: int, apart_from: Sequence[Recording], may_be_empty: bool = False
    ) -> tuple[ClipSet, int]:
        """Also returns how many recordings were passed over for being evaluated."""
        scans: list[Scan] = []
        scanner, skipped = Scanner(self.skip_bad, self._heard_in(source)), 0
        for found in scanner.scan_all(source.entries, samples):
            if found.speech_windows == 0:
                continue
            if any(found.recording.same_as(other) for other in apart_from):
                skipped += 1
                continue
            scans.append(found)
            if len(scans) == samples:
                break
        _checked(scanner, source, bool(scans or skipped))
        warn_of(scans)
        clips = take_clips(scans, samples, self.seed, self.scratch, calibrating=True)
        if not clips and not (may_be_empty and skipped):
            raise InputError(
                f"{source.name} has no speech to calibrate on{' that is not also evaluated' if skipped else ''}. "
                "Pass other audio as --calibration, or --calibration demo."
            )
        if 0 < len(clips) < samples:
            log.info("%s has only %d clips to spare for calibration.", source.name, len(clips))
        drawn = () if any(clip.is_window for clip in clips) else tuple(clip.id for clip in clips)
        return ClipSet(source.name, _in_order(clips), source.synthetic, source.hub_id, drawn=drawn), skipped

    def _split(self, source: Source, samples: int, limit: int | None) -> tuple[ClipSet, ClipSet]:
        untranscribed_first = sorted(source.entries, key=lambda entry: entry.text is not None)
        tuned = _calibration_share(untranscribed_first, samples, self._heard_in(source))
        if not tuned:
            self._evaluation(source, limit)  # bad audio is the likelier cause
            raise InputError(
                f"{source.name} has too few recordings to split: calibration and evaluation never share one. "
                "Add a recording, or pass another --calibration, such as demo."
            )
        taken = set(map(id, tuned))
        rest = [entry for entry in source.entries if id(entry) not in taken]
        left = source.listed - len(tuned)
        evaluation = self._evaluation(replace(source, entries=rest, listed=left), limit)
        apart_from = list({clip.recording for clip in evaluation.clips})  # a source may hold copies
        clips, _ = self._calibration(replace(source, entries=tuned), samples, apart_from)
        note = f"{source.name} was split: {len(tuned)} recording(s) for calibration, {left} for evaluation."
        log.info(note)
        return clips, replace(evaluation, notes=(*evaluation.notes, note))


def _calibration_share(entries: Sequence[Entry], samples: int, heard: AudioOptions) -> list[Entry]:
    """Enough recordings for `samples` windows, leaving at least half of the recordings and of the audio.

    Takes from the front and reserves from the back, so a large source is never decoded whole.
    """
    waiting = deque(entries)
    scan = Scanner(skip_bad=True, heard=heard).scan  # a bad one stays for evaluation, which reports it
    taken: list[Entry] = []
    windows = taken_samples = kept = kept_samples = 0
    sizes: deque[Scan] = deque()  # recordings reserved from the back, which the front may still reach
    while windows < samples and (waiting or sizes):
        if waiting:
            if not (found := scan(waiting.popleft())):
                continue
        else:
            found = sizes.pop()
            kept, kept_samples = kept - 1, kept_samples - found.recording.samples
        need = taken_samples + found.recording.samples
        while waiting and (kept <= len(taken) or kept_samples < need):
            if reserved := scan(waiting.pop()):
                sizes.append(reserved)
                kept, kept_samples = kept + 1, kept_samples + reserved.recording.samples
        if found.speech_windows and kept > len(taken) and kept_samples >= need:
            taken.append(found.entry)
            windows, taken_samples = windows + found.speech_windows, need
        else:
            kept, kept_samples = kept + 1, kept_samples + found.recording.samples
    return taken


def _checked(scanner: Scanner, source: Source, usable: bool) -> tuple[str, ...]:
    """Raises, or returns a note of what was left out."""
    scanner.check(source.name, usable)
    for problem in islice(scanner.problems.values(), _NAMED):
        log.warning("Skipped: %s", problem)
    more = f", and {len(scanner.problems) - _NAMED:,} more" if len(scanner.problems) > _NAMED else ""
    return (f"Skipped: {', '.join(islice(scanner.problems, _NAMED))}{more}.",) if scanner.problems else ()


def _files(entries: Sequence[Entry]) -> set[tuple[str, object, int | None]]:
    own = (entry for entry in entries if isinstance(entry.audio, Path | Listed))
    return {(os.path.realpath(str(entry.path()).replace("\0", "")), entry.span, entry.channel) for entry in own}


def _in_order(clips: list[Clip]) -> tuple[Clip, ...]:
    return tuple(sorted(clips, key=lambda clip: clip.id))
