"""The kernels' tests again, on builds that the installer does not make."""

import os
import platform
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT
from kernels import runnable_paths

import whisperq
from whisperq.kernels.compiler import PATHS, compile_library

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="it needs GCC")]
SANITIZERS = ("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
BUILDS = {path: PATHS[path] for path in runnable_paths()} | {
    name: (f"-D{name}", "-Wno-psabi") for name in ("WIDE_TILES", "PLAIN_TILES")
}


WHOLE_MODELS = """
import pathlib, sys, whisperq
from whisperq.kernels import library
library.library_file = lambda path: pathlib.Path(sys.argv[1])
sys.path.insert(0, "tests/support")
from helpers import babble
audios = [babble(1, seconds) for seconds in (0.4, 1.319, 2.5)]  # a seed for which none counts as silence
for folder in sys.argv[2:]:
    for technique in ({"draft": folder}, {"beam_size": 5}):
        model = whisperq.load(folder, fold=16, merge=75, threads=3, **technique)
        assert not any("stock" in each for each in model.execution.deviations)
        results = model.transcribe_batch(audios, timestamps=True, word_timestamps=True, max_tokens=16)
        assert all(result.windows for result in results)
"""


@pytest.mark.skipif(platform.system() != "Linux", reason="it preloads the sanitizer's library")
@pytest.mark.parametrize("build", BUILDS)
def test_the_sanitizers_find_nothing(build, quantized, tmp_path):
    compile_library(built := tmp_path / "sanitized.so", (*BUILDS[build], *SANITIZERS), ["g++"])
    names = ("libasan.so", "libstdc++.so")
    preloaded = (subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip() for name in names)
    environment = os.environ | {"LD_PRELOAD": " ".join(preloaded), "ASAN_OPTIONS": "detect_leaks=0"}
    environment |= {"KERNELS_UNDER_TEST": str(built), "WHISPERQ_KERNELS": "portable"}
    environment |= {"WHISPERQ_BFLOAT16": str(int(build.endswith(("TILES", "amx", "bf16"))))}
    folders = [quantized[scheme] for scheme in ("float", "w8a8", "w4a16")]
    for folder in folders:  # so that no conversion runs under the sanitizers
        whisperq.load(folder, fold=16)
    for arguments in (
        ["-m", "pytest", "-qxs", "--noconftest", "tests/runtimes/native/test_kernels.py"],
        ["-c", WHOLE_MODELS, built, *folders],
    ):
        done = subprocess.run([sys.executable, *arguments], env=environment, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
