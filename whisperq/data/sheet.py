"""Writing `to-transcribe.csv`: the clips that are worth a person's time, with what is needed to pass it back."""

import csv
import io
import wave
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.data.clip import Clip, ClipSet
from whisperq.data.overlay import clip_key
from whisperq.data.readers.columns import plain_name
from whisperq.data.readers.paths import SAVED_AUDIO
from whisperq.data.readers.sheets import CLIP, KEY, SOURCE, TEXT, Row, Sheet, as_text, key_of, read_sheet
from whisperq.data.sources import identity, location_of, sheet_at
from whisperq.errors import InputError
from whisperq.options import PathLike
from whisperq.system.files import hidden_sibling, write_text
from whisperq.system.progress import harmless, log

_FIRST, _LAST = ("file_name", "offset", "duration", "channel", "track", TEXT, "language"), (CLIP, KEY, SOURCE)
_PLACES = ("offset", "duration", "channel", "track")
_CELL_CHARACTERS = 32_000  # Excel holds 32,767


def write_sheet(
    path: Path,
    data: PathLike,
    clips: ClipSet,
    wanted: Sequence[tuple[str, Mapping[str, str]]],
    encoding: str | None = None,
) -> None:
    """`wanted` is (clip id, {column title: what a model heard}). Rows that were filled in before come after those."""
    source, folder = location_of(data, encoding), path.absolute().with_suffix("")
    given = sheet_at(data, encoding)
    filled = {key_of(row): row for row in given.filled} if given else {}
    earlier = _earlier_sheet(path, encoding)
    ours = earlier is not None and (not earlier.source or identity(earlier.source) == identity(source))
    displaced = path.exists() and not ours
    for row in earlier.filled if earlier and ours else ():
        displaced |= filled.setdefault(key_of(row), row)[TEXT] != row[TEXT]

    by_id, blank = {clip.id: clip for clip in clips.clips}, dict[str, Row]()
    for name, heard in wanted:
        if (key := clip_key(by_id[name])) not in filled and key not in blank:
            blank[key] = _row(by_id[name], heard, folder)
    rows = [row | {SOURCE: source} for row in chain(blank.values(), filled.values())]

    if not rows and earlier and not earlier.filled:
        _remove(path, folder)
    elif displaced:
        _set_aside(path)
    if rows:
        write_text(path, _as_csv(rows))


def _earlier_sheet(path: Path, encoding: str | None) -> Sheet | None:
    with suppress(InputError, OSError):
        return read_sheet(path, encoding)
    return None


def _row(clip: Clip, heard: Mapping[str, str], folder: Path) -> Row:
    file, span = clip.cut_from or (clip.path, clip.span)
    chosen = {"channel": clip.channel, "track": clip.track}
    if file.suffix == ".audio":  # from inside a table, and gone when the run ends
        file, span, chosen = _saved(clip, folder / f"{clip_key(clip)}.wav"), None, {}
    row = {
        "file_name": str(file.absolute()),
        "language": clip.language or "",
        CLIP: harmless(clip.id),
        KEY: clip_key(clip),
    }
    if span:
        row |= {"offset": f"{span.start:.3f}", "duration": f"{clip.seconds:.3f}"}
    row |= {title: str(number) for title, number in chosen.items() if number is not None}
    own = set(map(plain_name, (*_FIRST, *_LAST)))
    for title, text in heard.items():
        row[harmless(f"{title} heard" if plain_name(title) in own else title)] = _one_line(text)[:_CELL_CHARACTERS]
    return row


def _one_line(text: str) -> str:
    return harmless(" ".join(text.replace("\0", " ").split()))


def _saved(clip: Clip, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = hidden_sibling(path)
    try:
        with wave.open(str(draft), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(np.clip(np.rint(clip.audio() * 32768), -32768, 32767).astype(np.int16).tobytes())
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _as_csv(rows: Sequence[Row]) -> str:
    used = dict.fromkeys(title for row in rows for title in row)
    first = [title for title in _FIRST if title in used or title not in _PLACES]
    titles = [*first, *(title for title in used if title not in (*_FIRST, *_LAST)), *_LAST]

    def cell(row: Row, title: str) -> str:
        text = row.get(title, "")
        return text if title in _PLACES and text[:1].isdigit() else as_text(text)

    out = io.StringIO()
    csv.writer(out).writerow(map(as_text, titles))
    # LibreOffice also splits a bare cell at a semicolon, and what follows could be a formula.
    csv.writer(out, quoting=csv.QUOTE_ALL).writerows([cell(row, title) for title in titles] for row in rows)
    return f"\ufeff{out.getvalue()}"  # without the mark, Excel reads a legacy encoding


def _set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}-earlier-{number}") for number in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    log.warning("%s held what the new sheet cannot carry along, so it is now %s.", path, kept.name)


def _remove(path: Path, folder: Path) -> None:
    """The saved audio goes too, unless a sheet that was set aside may name it."""
    path.unlink()
    if folder.is_dir() and not any(other.name.startswith(f"{path.stem}-earlier-") for other in path.parent.iterdir()):
        for file in folder.iterdir():
            if SAVED_AUDIO.fullmatch(file.name):
                file.unlink()
        with suppress(OSError):
            folder.rmdir()
