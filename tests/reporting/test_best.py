"""`DIR/best`, from runs with invented figures, so that the winner does not depend on a clock."""

import json
import shutil
import subprocess

import pytest
from helpers import babble, edit_json, write_clips, write_program, write_recipe
from made_up import errors_every, finished, wrong

import whisperq
from whisperq.checkpoint import Record
from whisperq.checkpoint.record import Settings

CALIBRATION = {"synthetic": False, "clips": 1, "seconds": 1, "languages": [], "text": "own", "fingerprint": "f"}
SERVED = {"fold": 16, "beam_size": 2}


def test_it_runs_alone_with_the_winners_settings(small_model, small_w8a8, tmp_path):
    source = shutil.copytree(small_w8a8, tmp_path / "q")
    finished(tmp_path / "out", small_model, source, settings=Settings(language="de"), techniques=SERVED)
    shutil.rmtree(source)
    best = (tmp_path / "out" / "best").rename(tmp_path / "moved")
    evidence = Record.read(best).evidence
    assert (evidence.row, evidence.status, evidence.clips, evidence.caution) == ("q", "proven", 320, None)
    assert evidence.speedup == pytest.approx(2, rel=0.01) and "oops" not in (best / "evaluation.json").read_text()
    stored, asked, plain = (
        whisperq.transcribe(model, babble(0), **options)[0].tokens
        for model, options in ((best, {}), (small_w8a8, SERVED | {"language": "de"}), (small_w8a8, {}))
    )
    assert stored == asked != plain
    with pytest.raises(whisperq.InputError, match="stores --beam-size 2, which --beam-size 1 turns off"):
        whisperq.load(best, draft=small_model)


def test_it_holds_float_where_nothing_pays_off(small_model, small_w8a8, tmp_path):
    finished(tmp_path, small_model, small_w8a8, change=lambda at: {"text": wrong(3)}, techniques=SERVED)
    record = Record.read(tmp_path / "best")
    assert (record.scheme, record.evidence.status, record.stored.techniques) == ("float", "keep", {})


def test_it_follows_a_report_that_is_judged_again(small_model, small_w8a8, tmp_path):
    def held(**budget):
        whisperq.report(tmp_path / "moved", **budget)
        record = Record.read(tmp_path / "moved" / "best")
        return record.scheme, record.evidence.status

    base = shutil.copytree(small_model, tmp_path / "base")
    finished(tmp_path / "out", base, small_w8a8, change=errors_every(2))
    (tmp_path / "out").rename(tmp_path / "moved")
    assert [held(), held(max_wer_increase=5)] == [("float", "keep"), ("w8a8", "proven")]
    shutil.rmtree(base)
    assert held(max_wer_increase=0.5) == ("w8a8", "superseded")


def test_a_best_that_is_not_ours_is_left_alone(small_model, small_w8a8, tmp_path):
    theirs = shutil.copytree(small_model, tmp_path / "best")
    for _ in range(2):
        assert finished(tmp_path, small_model, small_w8a8).best.folder == str(tmp_path / "best-2")
    assert {path.name for path in theirs.iterdir()} == {path.name for path in small_model.iterdir()}
    with pytest.raises(whisperq.InputError, match="would replace its own input"):
        whisperq.evaluate(small_model, tmp_path / "best-2", data="demo", out=tmp_path, overwrite=True)


def test_a_vllm_winner_is_the_checkpoint_and_its_command(small_model, small_w8a8, tmp_path):
    command = f"OMP_NUM_THREADS=3 CUDA_VISIBLE_DEVICES=1 vllm serve {small_w8a8} --max-num-seqs 32"
    report = finished(tmp_path, small_model, small_w8a8, runtime="vllm", serve_command=command)
    best = tmp_path / "best"
    assert (best / "model.safetensors").read_bytes() == (small_w8a8 / "model.safetensors").read_bytes()
    assert report.choices[0].command == f"OMP_NUM_THREADS=3 vllm serve {best} --max-num-seqs 32"
    write_program(tmp_path / "vllm", 'echo "$PWD" "$OMP_NUM_THREADS" "$@"')
    done = subprocess.run(
        [best / "serve.sh", "--port", "1"], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, stdout=subprocess.PIPE
    )
    assert done.stdout.decode() == f"{best} 3 serve . --max-num-seqs 32 --port 1\n"
    published = whisperq.publish(best, "team/model", dry_run=True)
    assert "vllm serve team/model --max-num-seqs 32" in published.card and "serve.sh" not in published.files


def test_a_draft_goes_with_it_and_is_not_published(small_model, small_w8a8, tmp_path):
    out, drafted = tmp_path / "out", {"techniques": {"draft": str(small_model)}, "undrafted": "float"}
    finished(out, small_model, small_w8a8, **drafted)
    assert whisperq.load(out / "best").transcribe(babble(0)).drafting
    assert not [name for name in whisperq.publish(out / "best", "a/b", dry_run=True).files if "draft" in name]
    edit_json(out / "best" / "whisperq.json", settings={"techniques": {"draft": "../best"}})
    with pytest.raises(whisperq.InputError, match="cannot be used"):
        whisperq.load(out / "best")


def test_an_evaluation_gives_every_row_the_stored_language(small_model, small_w8a8, tmp_path):
    finished(tmp_path / "out", small_model, small_w8a8, settings=Settings(language="zh"), techniques={"beam_size": 2})
    data = write_clips(tmp_path / "data", 1)
    (data / "metadata.csv").unlink()
    report = whisperq.evaluate(small_model, tmp_path / "out" / "best", data=data, out=tmp_path / "again")
    assert {line.variant: line.language for line in report.lines} == dict.fromkeys(
        ["float", "float+beam2", "best+beam2"], "zh"
    )
    assert json.loads((tmp_path / "again" / "best" / "whisperq.json").read_text())["settings"]["language"] == "zh"


@pytest.mark.parametrize("runtime", ["onnx", "torch", "vllm"])
def test_it_and_an_export_hold_nothing_of_the_machine_or_the_clips(small_model, tmp_path, runtime):
    home = tmp_path / "zebedee"
    edit_json(shutil.copytree(small_model, home / "base") / "config.json", _name_or_path=str(home / "base"))
    recipe = write_recipe(home / "r.yaml", scheme="W8A16", targets="Linear")
    recipe.write_text(f"# from {home}\n{recipe.read_text()}")
    model = whisperq.quantize(home / "base", recipe, out=home / "q").folder
    edit_json(model / "whisperq.json", calibration=CALIBRATION | {"source": str(home / "calls")})
    command = f"vllm serve {model} --max-num-seqs 32" if runtime == "vllm" else None
    report = finished(home / "out", home / "base", model, runtime=runtime, scheme="w8a16", serve_command=command)
    assert "zebedee" in (home / "out" / "report.json").read_text() and report.best
    folders = [home / "out" / "best", whisperq.export(model, "onnx", out=home / "export").folder]
    assert not [path for folder in folders for path in folder.iterdir() if b"zebedee" in path.read_bytes()]
    assert "2.00x" in whisperq.publish(folders[0], "a/b", dry_run=True).card
