"""A program written against the release keeps working."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import whisperq
from whisperq.data.files import load_audio

from .interface import cli_breaks, describe_cli, describe_python, parameter_breaks, parameters, python_breaks
from .samples import CLIP, ROOT, STORED, fields, read, run

pytestmark = pytest.mark.xdist_group("release")

RELEASED = read(STORED / "interface.json")
CHANGELOG = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
WITHOUT_EVALUATE = "import sys; sys.modules['evaluate'] = None\n"


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_python_keeps_every_name_parameter_and_attribute():
    """But for those whose upgrade step CHANGELOG.md gives."""
    for broken in python_breaks(RELEASED["python"], describe_python(RELEASED["python"])):
        field = re.match(r"Report\.(?:(?:data|choices|variants|__getitem__)\.)?(\w+)", broken)
        field = field or re.match(r"[\w.]+: (?:the default of )?(\w+)", broken)
        assert field and (f"`{field[1]}`" in CHANGELOG or f"`--{field[1]}`" in CHANGELOG), broken


def test_the_command_line_keeps_every_command_argument_and_flag():
    for broken in cli_breaks(RELEASED["cli"], describe_cli()):
        assert (flag := re.search(r"--[\w-]+", broken)) and f"`{flag[0]}`" in CHANGELOG, broken


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, b=1, *, c, d=2: None, False),
        (lambda a, b=1, e=0, *, d=2, c=None, f=0: None, False),
        (lambda a, b=1, *, c: None, True),
        (lambda z, b=1, *, c, d=2: None, True),
        (lambda a, e=0, b=1, *, c, d=2: None, True),
        (lambda a, *, b=1, c, d=2: None, True),
        (lambda a, /, b=1, *, c, d=2: None, True),
        (lambda a, b=1, *, c, d=3: None, True),
        (lambda a, b=1, *, c, d: None, True),
        (lambda a, b=1, *, c, d=2, e: None, True),
    ],
)
def test_only_additions_to_a_signature_pass(later, breaks):
    released = parameters(lambda a, b=1, *, c, d=2: None)
    assert any(parameter_breaks(released, parameters(later))) == breaks


@pytest.mark.parametrize("name", sorted(set(RELEASED["environment"]) - {"VLLM_API_KEY"}))  # see CHANGELOG.md
def test_a_documented_variable_is_still_named_in_the_code(name):
    sources = Path(whisperq.__file__).parent.rglob("*.py")
    assert any(f'"{name}"' in path.read_text(encoding="utf-8") for path in sources)


@pytest.mark.parametrize(
    ("names", "ask"),
    [
        ("recipes", lambda out: whisperq.quantize(STORED / "float", "?", out=out, calibration="demo")),
        ("runtimes", lambda out: whisperq.load(STORED / "float", "?")),
        ("export_targets", lambda out: whisperq.export(STORED / "float", "?", out=out)),
        ("gpus", lambda out: whisperq.explain("openai/whisper-tiny", "?")),
    ],
)
def test_every_released_name_is_still_offered(names, ask, tmp_path):
    with pytest.raises(whisperq.InputError) as refusal:
        ask(tmp_path / "out")
    assert set(RELEASED[names]) - set(re.findall(r"[\w-]+", str(refusal.value))) == set()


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
    assert {name for name in RELEASED["python"] if "." not in name} <= set(done.stdout.split())


def test_calling_error_rate_without_its_extra_names_the_extra():
    call = "from whisperq import ErrorRate, InputError\ntry: ErrorRate()\nexcept InputError as error: print(error)"
    done = python(WITHOUT_EVALUATE + call)
    assert done.returncode == 0, done.stderr
    assert re.search(r"\bmetric\b.*\bextra\b", done.stdout)
