"""Compiling the kernels, once for each instruction set. The installer runs this, so it imports nothing of whisperq."""

import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
_FLAGS = (
    "-std=c++17 -O2 -shared -fPIC -pthread -fvisibility=hidden -ffp-contract=off -fno-math-errno -fno-strict-aliasing"
)


def library_file(path: str, folder: Path = FOLDER) -> Path:
    return folder / f"kernels-{path}.so"


def source_digest() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted((FOLDER / "source").iterdir())))).hexdigest()


def compile_library(target: Path, flags: Sequence[str], compiler: str | None = None) -> None:
    """The file is replaced whole, since a running process may have the old one mapped."""
    partial = target.with_name(f"{target.stem}.{os.getpid()}.so")
    command = [*shlex.split(compiler or os.environ.get("CXX") or "c++"), *_FLAGS.split(), *flags]
    command += [f'-DSOURCE_DIGEST="{source_digest()}"', str(FOLDER / "source" / "library.cpp"), "-o", str(partial)]
    subprocess.run(command, check=True, capture_output=True, text=True)
    partial.replace(target)


def compile_all(folder: Path = FOLDER) -> dict[str, str]:
    """Builds each path that this kind of machine may have. Returns the error of each that could not be built."""
    machine = platform.machine().lower()
    prefixes = {"x86_64": ("amx", "avx"), "aarch64": ("arm",), "arm64": ("arm",)}.get(machine, ())
    paths = [path for path in PATHS if path.startswith((*prefixes, PORTABLE))]

    def attempt(path: str) -> str:
        try:
            compile_library(library_file(path, folder), PATHS[path])
        except (OSError, subprocess.CalledProcessError) as error:
            return getattr(error, "stderr", None) or str(error)
        return ""

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return {path: error for path, error in zip(paths, pool.map(attempt, paths), strict=True) if error}
