import json

import pytest
from command_line import cli, cli_process
from helpers import babble, demo_rows, write_wav

import whisperq

CLIP = demo_rows(1)[0][0]


def test_help_imports_nothing_heavy():
    done = cli_process("compare", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported
    assert not imported & {"torch", "transformers", "onnxruntime", "onnx", "av"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("transcribe ./nowhere CLIP", "neither a folder nor a Hub id"),
        ("transcribe MODEL missing.wav", "missing.wav"),
        ("transcribe MODEL CLIP --runtime onx", "Did you mean 'onnx'"),
        ("transcribe MODEL CLIP --language xx", "no language 'xx'"),
        ("transcribe MODEL CLIP --device cuda", "needs a CUDA GPU"),
        ("transcribe MODEL CLIP --out CLIP --overwrite", "own input"),
        ("quantize MODEL --recipe w8a9 --out out", "Did you mean 'w8a8'"),
        ("export MODEL --to tflite --out out", "no export to 'tflite'"),
        ("evaluate MODEL --data deom --out out", "Did you mean 'demo'"),
        ("evaluate MODEL MODEL,runtim=onnx --data demo --out out", "Did you mean 'runtime'"),
        ("evaluate MODEL --data demo --out CLIP", "is a file"),
        ("compare MODEL --data demo --out out --samples 0", "--samples must be above 0"),
        ("compare MODEL --data demo --out out --batch-size 1,0", "--batch-size must be above 0"),
        ("compare MODEL --data demo --out out --max-wer-increase nan", "--max-wer-increase must be 0 or more"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(small_model, tmp_path, arguments, message):
    words = [word.replace("MODEL", str(small_model)).replace("CLIP", str(CLIP)) for word in arguments.split()]
    whisperq.load(small_model)  # its first use converts it, and says so in a line of its own
    done = cli(*words, cwd=tmp_path)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert line.startswith("error: ") and message in line


@pytest.mark.parametrize(
    ("job", "option"),
    [("evaluate", "data"), ("compare", "data"), ("compare", "calibration"), ("quantize", "calibration")],
)
def test_a_slip_in_the_datas_name_is_refused_before_the_model_is_fetched(tmp_path, job, option):
    sources = ({} if job == "quantize" else {"data": "demo"}) | {option: "dem0"}
    with pytest.raises(whisperq.InputError, match="data 'dem0' does not exist"):
        getattr(whisperq, job)(tmp_path / "no-model", out=tmp_path / "out", **sources)


def test_json_is_utf8_in_any_locale(tmp_path):
    write_wav(tmp_path / "a.wav", babble(0)).with_suffix(".txt").write_text("Café 中", encoding="utf-8")
    done = cli_process("inspect", tmp_path, "--format", "json", env={"PYTHONIOENCODING": "ascii"})
    assert json.loads(done.stdout)["text"] == "Café 中"
