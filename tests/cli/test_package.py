import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, slow

import whisperq


def test_no_room_hides_a_public_name():
    rooms = {path.stem for path in (ROOT / "whisperq").iterdir()}
    assert "commands" in rooms and not rooms & set(whisperq.__all__)
    assert set(whisperq.__all__) <= set(dir(whisperq))


@pytest.mark.parametrize("compiler", ["no-such-compiler", slow("c++")])
def test_the_main_job_runs_from_a_wheel(small_model, tmp_path, compiler, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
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
    site = str(tmp_path / "site")
    command = [sys.executable, "-c", script, small_model, site]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": site}, capture_output=True, text=True)
    assert done.stdout == f"w4a16 {not shutil.which(compiler)}\n", done.stderr
