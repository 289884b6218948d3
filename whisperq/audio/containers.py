"""Opening a media file with FFmpeg, and nothing but that file."""

import codecs
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

from whisperq.audio.source import Source
from whisperq.errors import InputError
from whisperq.options import PathLike
from whisperq.system.interrupts import interruptible

_SOUND = (
    ".3ga .aa3 .aac .ac3 .act .adts .aif .aifc .aiff .amr .ape .au .awb .bwf .caf .dsf .dss .dts .eac3 .ec3 .f4a .flac "
    ".gsm .m2a .m4a .m4b .m4r .mka .mp2 .mp3 .mpa .mpc .mpga .oga .ogg .oma .opus .qcp .ra .rf64 .shn .snd .sph .spx "
    ".tak .tta .voc .w64 .wav .wave .weba .wma .wv"
)
_VIDEO = (
    ".3g2 .3gp .3gp2 .3gpp .asf .avi .dif .divx .dv .dvr-ms .f4v .flv .gxf .lxf .m2p .m2t .m2ts .m4v .mkv .mod .mov "
    ".mp4 .mpe .mpeg .mpg .mts .mxf .nut .ogm .ogv .qt .rm .rmvb .tod .trp .ts .vob .vro .webm .wmv .wtv"
)
SUFFIXES = frozenset(f"{_SOUND} {_VIDEO}".split())

_POINTERS = frozenset("concat dash hls imf rtp rtsp sap sdp vobsub".split())  # they name other files, or addresses
_FORMATS = ",".join(sorted(av.formats_available - _POINTERS))
_OPENING_BYTES = 4096


@contextmanager
def opened(source: Source) -> Iterator[InputContainer]:
    with source.open("rb") as file, _contents(file) as container:
        yield container


def format_of(container: InputContainer) -> str:
    """FFmpeg's first name for it: `mov` is also MP4, and `matroska` also WebM."""
    return container.format.name.partition(",")[0]


def is_media(path: PathLike) -> bool:
    """Whether it is a regular file that holds sound or pictures, whatever its name."""
    if not os.path.isfile(path):  # noqa: PTH113 (it cannot raise for an absurd name)
        return False
    try:
        # Through its descriptor, since FFmpeg also guesses from a name.
        with interruptible(), Path(path).open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
            if _is_text(file):
                return False
            with _contents(file) as container:
                return bool(container.streams.audio or container.streams.video) and format_of(container) != "tty"
    except (av.FFmpegError, OSError):
        return False


def check_not_media(out: Path) -> None:
    """By its name too, since a recording that was cut short may no longer open."""
    if out.is_file() and (out.resolve().suffix.lower() in SUFFIXES or is_media(out)):
        raise InputError(f"--out {out} is a recording or a video, which is never replaced. Name another file.")


def _is_text(file: BinaryIO) -> bool:
    """FFmpeg draws some text as a picture, and the mark of UTF-16 is also the start of an MPEG frame."""
    opening = file.read(_OPENING_BYTES)
    file.seek(0)
    wide = opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-16" if wide else "utf-8")().decode(opening)
    except UnicodeError:
        return False


def _contents(file: BinaryIO) -> InputContainer:
    raw, options = _big_endian_floats(file)
    # A file object and no protocols: neither a name nor a playlist can make FFmpeg open anything else.
    options |= {"protocol_whitelist": "none", "format_whitelist": _FORMATS}
    return av.open(file, "r", format=raw, options=options, metadata_errors="ignore")


def _big_endian_floats(file: BinaryIO) -> tuple[str | None, dict[str, str]]:
    """FFmpeg refuses a float RIFX file, but reads its samples as a raw stream. Returns (format, options)."""
    header = file.read(_OPENING_BYTES)
    file.seek(0)
    described, data = header.find(b"fmt "), header.find(b"data")
    if header[:4] != b"RIFX" or not 0 < described <= data - 24:
        return None, {}
    tag, channels, rate, _, _, bits = struct.unpack_from(">HHIIHH", header, described + 8)
    if (tag, bits) not in ((3, 32), (3, 64)):
        return None, {}
    return f"f{bits}be", {"sample_rate": str(rate), "ch_layout": f"{channels}c", "skip_initial_bytes": str(data + 8)}
