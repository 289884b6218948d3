"""Compiling the kernels, once for each instruction set. The installer runs this, so it imports nothing of whisperq."""

import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

FOLDER = Path(__file__).parent
PORTABLE = "portable"
_AVX2 = ("-mavx2", "-mfma", "-mf16c")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl")
_VNNI = (*_AVX512, "-mavx512vnni")
# Path -> its flags, the fastest first
PATHS: dict[str, tuple[str, ...]] = {
    "amx": (*_VNNI, "-mavx512bf16", "-mamx-tile", "-mamx-int8", "-mamx-bf16"),
    "avx512-bf16": (*_VNNI, "-mavx512bf16"),
    "avx512-vnni": _VNNI,
    "avx-vnni": (*_AVX2, "-mavxvnni"),
    "avx512": _AVX512,
    "avx2": _AVX2,
    "arm-dot": ("-march=armv8.2-a+dotprod",),
    PORTABLE: (),
}
ZIG = "ziglang>=0.15,<0.17"  # a C++ compiler that pip can install
_ZIG_FLAGS = {"arm-dot": ("-mcpu=baseline+v8_2a+dotprod",)}
_FLAGS = (
    "-std=c++17 -O2 -shared -fPIC -pthread -fvisibility=hidden -ffp-contract=off -fno-math-errno -fno-strict-aliasing"
)


def library_file(path: str, folder: Path = FOLDER) -> Path:
    return folder / f"kernels-{path}.so"


def source_digest() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted((FOLDER / "source").iterdir())))).hexdigest()


def compile_library(target: Path, flags: Sequence[str], compiler: Sequence[str]) -> None:
    """The file is replaced whole, since a running process may have the old one mapped."""
    partial = target.with_name(f"{target.stem}.{os.getpid()}.so")
    command = [*compiler, *_FLAGS.split(), *flags, f'-DSOURCE_DIGEST="{source_digest()}"']
    subprocess.run([*command, FOLDER / "source/library.cpp", "-o", partial], check=True, capture_output=True, text=True)
    partial.replace(target)


def paths_here() -> list[str]:
    prefixes = {"x86_64": ("amx", "avx"), "aarch64": ("arm",), "arm64": ("arm",)}.get(platform.machine().lower(), ())
    return [path for path in PATHS if path.startswith((*prefixes, PORTABLE))]


def system_compiler() -> list[str] | None:
    """`CXX`, or else `c++` if it is there and knows every instruction set."""
    if named := os.environ.get("CXX"):
        return shlex.split(named)
    flags = [flag for path in paths_here() for flag in PATHS[path]]
    with suppress(OSError, subprocess.CalledProcessError):
        trial = ["c++", "-std=c++17", *flags, "-fsyntax-only", "-xc++", "-"]
        subprocess.run(trial, input=b"#include <thread>", check=True, capture_output=True)
        return ["c++"]
    return None


def compile_all(folder: Path = FOLDER) -> None:
    """Builds each path that this kind of machine may have."""
    compiler = system_compiler()

    def build(path: str) -> None:
        if compiler:
            compile_library(library_file(path, folder), PATHS[path], compiler)
        else:  # Zig would tune for this very CPU
            flags = _ZIG_FLAGS.get(path, ("-mcpu=baseline", *PATHS[path]))
            compile_library(library_file(path, folder), ("-s", *flags), [sys.executable, "-m", "ziglang", "c++"])

    try:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(build, paths_here()))
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            f"{(getattr(error, 'stderr', None) or str(error))[-2000:]}\n\nwhisperq's CPU kernels could not be built. "
            "Name GCC 11 or Clang 12, or a later one, in CXX. To install without them, at about half the speed, "
            "set WHISPERQ_KERNELS=stock."
        ) from None


def platform_tag(system: str, machine: str) -> str:
    """From `sysconfig.get_platform`. Since macOS 11 pip knows no minor version, and only one architecture is built."""
    if found := re.match(r"macosx-(\d+)\.(\d+)", system):
        major = max(int(found[1]), 11 if machine == "arm64" else 10)
        return f"macosx_{major}_{found[2] if major == 10 else 0}_{machine}"
    return re.sub(r"[-.]", "_", system)
