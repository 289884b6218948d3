import os
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, slow, write_program

import whisperq
from whisperq.kernels import compiler


def test_no_room_hides_a_public_name():
    rooms = {path.stem for path in (ROOT / "whisperq").iterdir()}
    assert "commands" in rooms and not rooms & set(whisperq.__all__)
    assert set(whisperq.__all__) <= set(dir(whisperq))


def test_a_build_whose_compiler_fails_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(SystemExit, match=r"could not be built.*WHISPERQ_KERNELS=stock"):
        compiler.compile_all(tmp_path)


def test_the_systems_compiler_is_passed_over_if_it_lacks_an_instruction_set(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert compiler.system_compiler() is None
    for status, found in ((1, None), (0, ["c++"])):
        write_program(tmp_path / "c++", f"exit {status}")
        assert compiler.system_compiler() == found


@pytest.mark.parametrize(
    ("system", "machine", "tag"),
    [
        ("macosx-14.5-arm64", "arm64", "macosx_14_0_arm64"),
        ("macosx-10.9-universal2", "x86_64", "macosx_10_9_x86_64"),
        ("macosx-10.9-universal2", "arm64", "macosx_11_0_arm64"),
        ("linux-x86_64", "x86_64", "linux_x86_64"),
    ],
)
def test_the_wheels_tag_is_one_that_pip_takes(system, machine, tag):
    assert compiler.platform_tag(system, machine) == tag


@pytest.mark.parametrize("kernels", ["stock", slow("")])
def test_the_main_job_runs_from_a_wheel(small_model, tmp_path, kernels, monkeypatch):
    monkeypatch.setenv("WHISPERQ_KERNELS", kernels)
    # By way of the source archive, as a release is built.
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    assert (tmp_path / "site/whisperq/audio/silero/LICENSE").is_file()
    script = (
        "import sys, whisperq; assert whisperq.__file__.startswith(sys.argv[2])\n"
        "from whisperq.audio.silero import Silero; Silero()\n"
        "report = whisperq.compare(sys.argv[1], data='demo', calibration='demo', samples=1, limit=1, fold=0, "
        "recipes=['w4a16'], out='out')\n"
        "row = report.variants[1]; print(row.scheme, 'were not built' in row.deviations[-1])"
    )
    monkeypatch.delenv("WHISPERQ_KERNELS")
    site = str(tmp_path / "site")
    command = [sys.executable, "-c", script, small_model, site]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": site}, capture_output=True, text=True)
    assert done.stdout == f"w4a16 {bool(kernels)}\n", done.stderr


@pytest.mark.slow
def test_with_no_compiler_the_build_takes_zigs(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "CXX"} | {"PATH": str(tmp_path)}
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", ROOT]
    subprocess.run(command, check=True, env=environment)
    script = "from whisperq.kernels.library import *; print(library_file(choose_library().path))"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "site", capture_output=True, text=True)
    assert done.stdout.startswith(str(tmp_path / "site")), done.stderr
