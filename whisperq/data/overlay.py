"""Laying a sheet's transcripts over its source. Rows are matched by their sound, since names can shift."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from whisperq.data.clip import Clip, Entry
from whisperq.data.readers.sheets import CLIP, Sheet
from whisperq.data.scanning import Scanner
from whisperq.options import AudioOptions
from whisperq.system.progress import log


def clip_key(clip: Clip) -> str:
    """A window's file is named for its recording and its first sample."""
    return _key(clip.path.stem if clip.is_window else clip.recording.digest)


def overlay_entries(entries: Sequence[Entry], sheet: Sheet, heard: AudioOptions | None = None) -> None:
    """For those who see a source before it is cut into clips. Only entries that a filled row names are decoded."""
    named, transcripts = {row[CLIP] for row in sheet.filled}, sheet.transcripts
    scan = Scanner(skip_bad=True, heard=heard or AudioOptions()).scan
    for entry in entries:
        found = scan(entry) if entry.label in named else None
        if found and (text := transcripts.get(_key(found.recording.digest))) is not None:
            entry.text = text


def overlay_clips(clips: Sequence[Clip], transcripts: Mapping[str, str | None]) -> tuple[list[Clip], tuple[str, ...]]:
    """(the clips, a note of the transcripts that found no clip)"""

    def overlaid(clip: Clip) -> Clip:
        if (key := clip_key(clip)) not in transcripts:
            return clip
        text = transcripts[key]
        return replace(clip, text=clip.text or None) if text is None else replace(clip, text=text, from_sheet=True)

    unused = {key for key, text in transcripts.items() if text is not None} - set(map(clip_key, clips))
    if not unused:
        return list(map(overlaid, clips)), ()
    note = f"{len(unused):,} filled row(s) of the sheet match no clip of this run, and were not used."
    log.warning(
        "%s Give the same audio, --limit, --seed, --channel, --track and --calibration as the run that wrote it.", note
    )
    return list(map(overlaid, clips)), (note,)


def _key(content: str) -> str:
    return f"clip-{content}"  # bare, a digest may look like a number
