"""What programs read of a release's output, and the manual's examples of Python."""

import re
import subprocess
import sys

import numpy as np
import pytest

import whisperq
from whisperq.data.files import load_audio

from .samples import CLIP, STORED, fields, read, run

pytestmark = pytest.mark.xdist_group("release")

WITHOUT_EVALUATE = "import sys; sys.modules['evaluate'] = None\n"


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize(
    "arguments",
    [
        ("transcribe", STORED / "onnx", CLIP, "--language", "en"),
        ("inspect", "demo", "--limit", 1),
        ("explain", "openai/whisper-tiny", "--gpu", "a100", "--measured-ms", 100),
    ],
    ids=lambda arguments: arguments[0],
)
def test_printed_json_keeps_its_fields(arguments, tmp_path):
    status = int(arguments[0] == "transcribe")  # a random model never ends its text
    (printed := tmp_path / "printed.json").write_text(
        run(*arguments, "--format", "json", status=status), encoding="utf-8"
    )
    assert fields(read(STORED / "printed.json")[arguments[0]]) - fields(read(printed)) == set()


def test_main_exits_with_2_on_bad_input(tmp_path):
    done = python("from whisperq.cli import main; main()", "report", tmp_path)
    assert done.returncode == 2
    assert "report.json" in done.stderr


def test_error_rate_computes_the_documented_example():
    rate = whisperq.ErrorRate().compute(predictions=["The hat sat."], references=["THE CAT SAT"], language="en")
    assert rate == pytest.approx(1 / 3)


def test_load_audio_gives_floats_at_16_khz():
    audio = load_audio(path=CLIP)
    assert (audio.dtype, audio.ndim) == (np.float32, 1)
    assert len(audio) / 16_000 == pytest.approx(5.34, abs=0.05)


def test_load_audio_takes_a_str():
    assert np.array_equal(load_audio(str(CLIP)), load_audio(CLIP))


def test_every_name_imports_without_the_metric_extra():
    done = python(WITHOUT_EVALUATE + "from whisperq import *\nprint(*dir())")
    assert done.returncode == 0, done.stderr
    assert set(whisperq.__all__) <= set(done.stdout.split())


def test_calling_error_rate_without_its_extra_names_the_extra():
    call = "from whisperq import ErrorRate, InputError\ntry: ErrorRate()\nexcept InputError as error: print(error)"
    done = python(WITHOUT_EVALUATE + call)
    assert done.returncode == 0, done.stderr
    assert re.search(r"\bmetric\b.*\bextra\b", done.stdout)
