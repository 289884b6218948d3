"""The recordings in a file that was joined from several, or that went on after its header was written.

FFmpeg reads only the first of them in most formats.
"""

import re
import struct
from collections.abc import Hashable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from whisperq.audio.cautions import version_of
from whisperq.audio.source import Part, Source, size_of
from whisperq.audio.truncation import after_id3, stated_bytes

_WAV = re.compile(rb"R(?:IF[FX]|F64).{4}WAVE", re.DOTALL)
_AIFF = re.compile(rb"FORM.{4}AIF[FC]", re.DOTALL)
_MP4 = re.compile(rb"\0\0\0.ftyp[\w ]{4}", re.DOTALL)
_FLAC = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_OTHERS = (
    rb"riff\x2e\x91\xcf\x11\xa5\xd6",  # Wave64
    rb"caff\0\x01\0\0desc",
    rb"\.snd\0\0..{5}\0\0\0",
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # ASF
    rb"\x1a\x45\xdf\xa3.{1,8}\x42\x86\x81\x01",  # Matroska
    rb"FLV\x01[\x04\x05]\0\0\0\x09",
    rb"OggS\0\x02\0{8}.{4}\0{4}.{4}\x01.\x7fFLAC",  # FFmpeg follows a chain of any other codec
    rb"wvpk.{12}\0{4}.{5}[\x08-\x0f\x18-\x1f]",  # a first block, at sample 0
)
_OPENINGS = (_WAV, _AIFF, _MP4, _FLAC, *(re.compile(each, re.DOTALL) for each in _OTHERS))
_MP3 = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff]")
_ID3 = re.compile(rb"ID3[\x02-\x04]\0[\0\x10\x40\x80\xc0][\0-\x7f]{4}")
_TAGS = (b"ID3", b"id3 ", b"TAG", b"APETAGEX", b"LYRICSBEGIN", b"LIST")
_HEAD, _BLOCK = 64, 1 << 20  # bytes
_LEAST_SAMPLES = 2048  # bytes; less is a writer's leftovers
_MOST_CHUNKS = 100_000


def parts_of(source: Source) -> list[Source]:
    """In order. An ordinary file is its own only part."""
    return _kept_parts(source, version_of(source)) if isinstance(source, Path) else _parts(source)


@lru_cache(maxsize=4096)
def _kept_parts(path: Path, _version: Hashable) -> list[Source]:
    return _parts(path)


def _parts(source: Source) -> list[Source]:
    size, start, parts = size_of(source), 0, list[Part]()
    while start < size:
        with Part(source, start, size).open() as file:
            end = start + _next_opening(file, size - start)
        if end < size or not parts or end - start > _HEAD:
            parts += _with_unstated_samples(Part(source, start, end))
        start = end
    return [*parts] if parts[1:] or (parts and parts[0].header) else [source]


def _next_opening(file: BinaryIO, size: int) -> int:
    """Where a second file of the same format begins, or else `size`."""
    first = file.seek(after_id3(file))
    head = file.read(_HEAD)
    if not (opening := _ID3 if _MP3.match(head) else next((each for each in _OPENINGS if each.match(head)), None)):
        return size
    stated = 0 if head.startswith(b"OggS") else stated_bytes(file, size)
    at = stated - _HEAD if _HEAD < stated <= size else 0  # what a file states is its own, whatever it holds
    for block in range(max(at, first + 1), size, _BLOCK):
        file.seek(block)
        if found := opening.search(file.read(_BLOCK + _HEAD)):
            file.seek(after_id3(file, block + found.start()))
            return block + found.start() if len(file.read(_HEAD)) == _HEAD else size  # or it is a closing tag
    return size


def _with_unstated_samples(part: Part) -> Iterator[Part]:
    """A recorder that writes in chunks may state only the first, and add bare samples or further `data` chunks."""
    with part.open() as file:
        head = file.read(12)
        runs = list(_sample_runs(file, part.size, head)) if _WAV.match(head) or _AIFF.match(head) else []
        if len(runs) < 2 or head.startswith(b"RF64"):
            yield part
            return
        file.seek(0)
        header = file.read(runs[0][0])
    order, place = "<I" if head.startswith(b"RIFF") else ">I", len(header) - (12 if head.startswith(b"FORM") else 4)
    if runs[1][0] == runs[0][1]:
        runs[:2] = [(runs[0][0], runs[1][1])]
    for start, end in runs:
        total, own = (min(len(header) - before + end - start, 2**32 - 1) for before in (8, place + 4))
        stated = (
            header[:4] + struct.pack(order, total) + header[8:place] + struct.pack(order, own) + header[place + 4 :]
        )
        yield Part(part, start, end, stated)


def _sample_runs(file: BinaryIO, size: int, head: bytes) -> Iterator[tuple[int, int]]:
    """(start, end) in bytes"""
    chunk, at, ended, odd = struct.Struct("<4sI" if head.startswith(b"RIFF") else ">4sI"), 12, 0, 0
    for _ in range(_MOST_CHUNKS):
        file.seek(at + odd)
        if len(found := file.read(_LEAST_SAMPLES)) < chunk.size:
            return
        name, length = chunk.unpack_from(found)
        if not (re.fullmatch(rb"[ -~]{4}", name) and at + odd + chunk.size + length <= size):
            file.seek(at)
            is_tag = any(each.startswith(_TAGS) for each in (found, file.read(_HEAD)))
            if ended and len(found) == _LEAST_SAMPLES and not is_tag and not _is_padding(file):
                yield at, size
            return
        start, at, odd = at + odd + chunk.size, at + odd + chunk.size + length, length % 2
        if name in (b"data", b"SSND"):
            yield start + 8 * (name == b"SSND"), (ended := at)


def _is_padding(file: BinaryIO) -> bool:
    return not any(block.strip(b"\0\xff") for block in iter(lambda: file.read(_BLOCK), b""))
