"""Whether a file holds less than it says.

FFmpeg hides this: for most formats it trims the stated length to the file, and it does not tell a stated length from an
estimated one. So the size is read from the header here.
"""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

from whisperq.audio.source import Source, size_of

# Their headers count the samples or frames of the audio itself, and FFmpeg passes that on.
_COUNTED = frozenset("ape flac mp3 mxf nistsphere rm tak tta wv".split())
_SLACK_BYTES = 64  # some writers count their header twice, or leave out a last byte of padding
_SLACK_SECONDS = 0.1
_MP3_SLACK_SECONDS = 0.5  # encoders differ on whether their delay and padding count
_JOINED = 1.05  # FFmpeg takes an MP3 that is this much larger than it states for several, and estimates
_OPENING_BYTES = 4096
_MOST_CHUNKS = 100_000
_LONGEST_OGG_PAGE = 65_307
_ASF, _ASF_PROPERTIES = bytes.fromhex("3026b2758e66cf11"), bytes.fromhex("a1dcab8c47a9cf11")


def lacks_bytes(source: Source) -> bool:
    size = size_of(source)
    with source.open("rb") as file:
        return stated_bytes(file, size) > size + _SLACK_BYTES


def stated_bytes(file: BinaryIO, size: int) -> int:
    """Up to the end of the audio, or 0."""
    try:
        file.seek(0)
        return _stated_bytes(file, size)
    except (struct.error, ValueError, OverflowError, OSError):  # a header that cannot be followed states nothing
        return 0


def after_id3(file: BinaryIO, start: int = 0) -> int:
    file.seek(start)
    while len(tag := file.read(10)) == 10 and tag.startswith(b"ID3"):
        start = file.seek(start + 10 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(tag[:5:-1])))
    return start


def has_its_seconds(source: Source, form: str, stated: float, decoded: float) -> bool | None:
    """None where `stated` is only FFmpeg's estimate, or may be that of the video."""
    if form not in _COUNTED or not stated:
        return None
    slack = _SLACK_SECONDS
    if form == "mp3":
        with source.open("rb") as file:
            size, found = _mp3_bytes(file), size_of(source)
        if size is None or 0 < size * _JOINED < found:
            return True  # and not None, since what fails to decode at its end is usually a tag
        slack = _SLACK_SECONDS if found < size else _MP3_SLACK_SECONDS
    return stated <= decoded + slack


def _stated_bytes(file: BinaryIO, size: int) -> int:
    head = file.read(_OPENING_BYTES)
    magic = head[:4]
    if magic in (b"RF64", b"BW64"):
        return _unless_placeholder(struct.unpack_from("<Q", head, 20)[0])
    if magic in (b"RIFF", b"RIFX") and head[8:12] == b"WAVE":
        return _end_of(b"data", _chunks(file, 12, "<4sI" if magic == b"RIFF" else ">4sI"))
    if magic == b"RIFF":  # a large AVI is a row of them
        return _end_of(b"RIFF", _chunks(file, 0, "<4sI"))
    if magic == b"riff":  # Wave64
        return _unless_placeholder(struct.unpack_from("<Q", head, 16)[0])
    if magic == b"FORM":
        return _end_of(b"SSND", _chunks(file, 12, ">4sI"))
    if magic == b"caff":
        return _end_of(b"data", _chunks(file, 8, ">4sQ", padded=False))
    if magic == b".snd":
        offset, length = struct.unpack_from(">II", head, 4)
        return _unless_placeholder(length) and offset + length
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"styp"):
        return _mp4_bytes(file)
    if magic == b"\x1a\x45\xdf\xa3":
        return _matroska_bytes(head)
    if magic == b"OggS":
        return _ogg_bytes(file, size)
    if head.startswith(_ASF):
        length, flags = struct.unpack_from("<Q40xI", head, head.index(_ASF_PROPERTIES) + 40)
        return 0 if flags & 1 else length  # a broadcast
    if magic == b"FLV\x01":
        return int(struct.unpack_from(">d", head, head.index(b"\x08filesize\0") + 10)[0])
    return 0


def _unless_placeholder(length: int) -> int:
    """A program that writes to a pipe cannot go back, so it states about the most that the field holds."""
    is_placeholder = 0x7F00_0000 <= length <= 0x8001_0000 or 0xFFF0_0000 <= length <= 0x1_0001_0000 or length >> 60
    return 0 if is_placeholder else length


def _chunks(file: BinaryIO, at: int, layout: str, padded: bool = True) -> Iterator[tuple[bytes, int]]:
    """(name, where it ends), up to the first that states no length"""
    header = struct.Struct(layout)
    for _ in range(_MOST_CHUNKS):
        file.seek(at)
        if len(found := file.read(header.size)) < header.size:
            return
        name, length = header.unpack(found)
        if length != _unless_placeholder(length) or not name.strip(b"\0"):
            return
        yield name, (at := at + header.size + length)
        at += padded and length % 2


def _end_of(wanted: bytes, chunks: Iterator[tuple[bytes, int]]) -> int:
    return max((end for name, end in chunks if name == wanted), default=0)


def _mp4_bytes(file: BinaryIO) -> int:
    at = end = 0
    for _ in range(_MOST_CHUNKS):
        file.seek(at)
        length, name, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        if (length := _unless_placeholder(long_length if length == 1 else length)) < 8 or (end and name == b"ftyp"):
            break
        at += length
        if name in (b"mdat", b"moov", b"moof"):  # phones append data of their own, which is no box
            end = at
    return end


def _matroska_bytes(head: bytes) -> int:
    at = head.index(b"\x18\x53\x80\x67") + 4  # the segment's size, whose leading zeros give its width
    width = 9 - int.from_bytes(head[at : at + 1]).bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[at : at + width]) & unknown
    return 0 if length == unknown else at + width + length


def _ogg_bytes(file: BinaryIO, size: int) -> int:
    """Only each page states its size."""
    start = file.seek(max(0, size - _LONGEST_OGG_PAGE))
    tail = file.read()
    page = tail.rindex(b"OggS\0")
    [segments] = struct.unpack_from("B", tail, page + 26)
    return start + page + 27 + segments + sum(tail[page + 27 : page + 27 + segments])


def _mp3_bytes(file: BinaryIO) -> int | None:
    """What a Xing or VBRI header states. 0 if it counts only the frames, and None if it does not count those."""
    start = file.seek(after_id3(file))
    found = re.search(rb"\xff.{12,37}?(Xing|Info|VBRI)(.{14})", file.read(_OPENING_BYTES), re.DOTALL)
    if not found:
        return None
    if found[1] == b"VBRI":
        return start + int.from_bytes(found[2][6:10])
    flags, frames, length = struct.unpack_from(">III", found[2])
    if not (flags & 1 and frames):
        return None
    return start + length if flags & 2 and length else 0
