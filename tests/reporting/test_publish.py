"""`publish`, through the real client, against a loopback Hub."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import pytest
from command_line import cli
from helpers import TINY, demo_audio, demo_rows, edit_json, write_recipe, write_table, write_wav
from huggingface_hub import ModelCard
from loopback import serving
from loopback_hub import REPO, TOKEN, Hub
from made_up import baseline, finished, judged, variant, wrong

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.checkpoint.record import Settings
from whisperq.reporting.folder import write_reports
from whisperq.reporting.invocation import Invocation
from whisperq.system import retries


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = Hub()
    with serving(hub.handler()) as url:
        settings = {"HF_ENDPOINT": url, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1", "HF_HOME": str(tmp_path / "hf")}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(retries, "_FIRST_WAIT_S", 0.001)
        monkeypatch.setattr(huggingface_hub.utils._http, "time", SimpleNamespace(sleep=lambda seconds: None))
        yield hub


def run_snippets(card, folder):
    write_wav(folder / "speech.wav", demo_audio(1)[0])
    script = "\n".join(re.findall(r"```python\n(.*?)```", card, re.DOTALL))
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [line.strip() for line in done.stdout.splitlines()]


def test_a_checkpoint_goes_up_in_one_commit_and_its_snippets_run(tiny_run, hub, tmp_path):
    out, _, report = tiny_run
    done = cli("publish", out / "w8a8", REPO, "--report", out, "--private")
    assert done.returncode == 0, done.stderr
    assert (hub.commits, hub.private) == (["main"], True) and f"{REPO}/commit/" in done.stdout
    files, rows = hub.branches["main"], {row["name"]: row for row in report["variants"]}
    assert files["model.safetensors"] == (out / "w8a8" / "model.safetensors").read_bytes()
    card = ModelCard(files["README.md"].decode())
    facts = (card.data.base_model, card.data.base_model_relation, card.data.license, card.data.pipeline_tag)
    assert facts == (TINY, "quantized", "apache-2.0", "automatic-speech-recognition")
    assert {"en", "no"} < set(card.data.language) and {"w8a8", "vllm", "compressed-tensors"} < set(card.data.tags)
    [result] = card.data.eval_results
    assert result.metric_value == round(rows["w8a8"]["error_rate"], 2) and "synthetic" in result.dataset_name
    assert "onnx" in result.metric_name and "int8 head" in result.metric_name
    assert f"**w8a8: {rows['w8a8']['verdict']}.**" in card.text and "w4a16" not in card.text
    assert "GPTQModifier" in card.text and report["environment"]["cpu"] in card.text
    heard = run_snippets(card.text, tmp_path)
    assert len(heard) == 2 and all(text.startswith(demo_rows(1)[0][1][:11]) for text in heard)


def test_an_export_on_a_branch_is_downloaded_and_runs(tiny_run, hub, tmp_path):
    bundle = whisperq.export(tiny_run[0] / "w4a16", out=tmp_path / "bundle").folder
    card = whisperq.publish(bundle, REPO, report=tiny_run[0], revision="onnx").card
    assert (hub.commits, hub.branches["main"], hub.private) == (["onnx"], {}, False)
    assert ModelCard(card).data.base_model == TINY and "vllm" not in card.lower()
    [heard] = run_snippets(card, tmp_path)
    assert heard == whisperq.load(bundle).transcribe(tmp_path / "speech.wav").text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "library"), [("ctranslate2", "ctranslate2"), ("ggml", "whisper.cpp"), ("executorch", "executorch")]
)
def test_another_runtimes_export_has_its_own_card_and_loads_by_name(tiny_run, hub, tmp_path, target, library):
    bundle = whisperq.export(tiny_run[0] / "w8a8", target, out=tmp_path / "bundle").folder
    with pytest.raises(whisperq.InputError, match=f"in the {target} runtime"):
        whisperq.publish(bundle, REPO, report=tiny_run[0])
    card = whisperq.publish(bundle, REPO).card
    assert ModelCard(card).data.library_name == library and "int8 head" in card
    by_name = f'import whisperq; print(whisperq.load("{REPO}").transcribe("speech.wav").text)'
    heard = run_snippets(card.replace("```python", f"```python\n{by_name}", 1), tmp_path)
    assert len(heard) == 3 and all(text.startswith(demo_rows(1)[0][1][:5]) for text in heard)


@pytest.mark.parametrize("exported", [False, True])
def test_nothing_private_goes_up(small_model, hub, tmp_path, exported):
    home = tmp_path / "secret-home"
    base = shutil.copytree(small_model, home / "secret-model")
    edit_json(base / "config.json", _name_or_path="secret/checkpoint-500")
    (base / "tokenizer_config.json").write_text(json.dumps({"vocab_file": "secret.json", "log": "C:\\secret", "a": 1}))
    (base / "README.md").write_text("---\nlicense: mit\nlanguage: no\n---\nsecret")
    clips = [shutil.copy(path, home / f"secret-{index}.opus") for index, (path, _) in enumerate(demo_rows(2))]
    data = write_table(
        home / "secret.csv", ["file", "text", "speaker"], [[clip, "secret words", "secret"] for clip in clips]
    )
    recipe = write_recipe(home / "secret.yaml", "GPTQModifier", scheme="W4A16", targets="Linear")
    recipe.write_text(f"# by secret\n{recipe.read_text()}")
    folder = whisperq.quantize(base, recipe, calibration=data, samples=1, out=home / "secret-q").folder
    whisperq.evaluate(f"secret-float={base}", folder, data=data, language="en", batch_size=2, out=folder / "eval")
    report, folder = folder / "eval", whisperq.export(folder, out=home / "bundle").folder if exported else folder
    shutil.copy(clips[0], folder)
    card = ModelCard(whisperq.publish(folder, REPO, report=report).card)
    assert [name for name, content in hub.branches["main"].items() if b"secret" in name.encode() + content] == []
    assert not any(
        word in content for content in hub.branches["main"].values() for word in (TOKEN.encode(), b'"recordings"')
    )
    assert (card.data.license, card.data.language, card.data.base_model) == ("mit", ["no"], None)
    assert "1 clip, " in card.text  # the other was calibrated on


def test_best_goes_up_with_its_results_and_without_what_is_private(small_model, small_w8a8, hub, tmp_path):
    def clip(at):
        return {"columns": {"queue": f"secret-{at % 2}"}}

    techniques, out = {"fold": 16, "beam_size": 2}, tmp_path / "secret-run"
    settings = Settings(language="de", prompt="secret")
    finished(out, small_model, small_w8a8, 100, settings, techniques=techniques, change=clip)
    done = cli("publish", out / "best", REPO)
    assert "Left out, as possibly private: the prompt" in done.stderr and done.returncode == 0, done.stderr
    files = hub.branches["main"]
    assert [name for name, content in files.items() if b"secret" in content] == [] and "requirements.txt" in files
    card = files["README.md"].decode()
    assert "this runs the row **w8a8+fold16+beam2**" in card and "only likely" in card
    # The random model's tokens spell no text. The card's call is followed by one with no settings.
    show = "print(model.engine.beams, model.engine.thinning.fold, said.language, said.tokens)"
    bare = f'model = whisperq.load("{REPO}")\nsaid = model.transcribe("speech.wav")'
    heard = run_snippets(re.sub(r"print\((.*)\.text\)\n", f"said = \\1\n{show}\n{bare}\n{show}\n", card), tmp_path)
    [row] = whisperq.transcribe(small_w8a8, tmp_path / "speech.wav", language="de", **techniques)
    assert row.tokens and heard == [f"2 16 de {row.tokens}"] * 2


def test_a_snippet_turns_off_what_is_stored_and_was_not_in_its_row(small_w8a8, tmp_path):
    folder = shutil.copytree(small_w8a8, tmp_path / "q")
    edit_json(folder / "whisperq.json", settings={"techniques": {"fold": 16, "beam_size": 2, "vad": True}})
    card = whisperq.publish(folder, REPO, report=save_report(tmp_path / "r", folder), dry_run=True).card
    assert 'runtime="onnx", fold=0, beam_size=1, vad=False)' in card and "--beam-size 2 --vad, which is not" in card


def save_report(folder, model, **changes):
    own = variant("mine", weights_digest=open_checkpoint(model).digest, **changes)
    write_reports([judged(baseline(), own)], folder)
    return folder


def test_a_dry_run_uses_no_network_and_tells_a_bad_verdict(small_w8a8, hub, tmp_path):
    folder = shutil.copytree(small_w8a8, tmp_path / "q")
    report = save_report(tmp_path / "report", folder, change=lambda index: {"text": wrong(3)})
    options = ["--report", report, "--dry-run", "--base-model", "team/base", "--dataset-name", "<b>calls</b> | [a](b)"]
    done = cli("publish", folder, REPO, *options, env={"HF_TOKEN": ""})
    assert (done.returncode, hub.requests) == (0, []) and "model.safetensors" in done.stdout, done.stderr
    card = ModelCard.load(folder / "README.md")
    assert "**w8a8: hurts-accuracy.**" in card.text and card.data.eval_results[0].metric_value == 15
    assert card.data.base_model == "team/base" and "<b>" not in card.text and "--license" in done.stderr


def test_a_card_that_was_edited_is_kept_and_one_that_was_not_goes_with_its_weights(small_model, small_w8a8, tmp_path):
    folder = shutil.copytree(small_w8a8, tmp_path / "q")
    for _ in range(2):
        text = whisperq.publish(folder, REPO, dry_run=True).card
    assert "Not evaluated" in text and "model-index" not in text
    whisperq.quantize(small_model, "fp8", out=folder, overwrite=True)
    assert not (folder / "README.md").exists()
    (folder / "README.md").write_text(text.replace("## Results", "## Our results"))
    with pytest.raises(whisperq.InputError, match="--overwrite"):
        whisperq.publish(folder, REPO, dry_run=True)


def test_what_is_refused_is_refused_before_any_request(quantized, hub, tmp_path):
    folder = quantized["w8a8"]
    bundle = whisperq.export(folder, out=tmp_path / "bundle").folder
    for model, repo, options, message in [
        (quantized["fp8"], REPO, {"report": save_report(tmp_path / "a", folder)}, "belongs to other weights"),
        (bundle, REPO, {"report": save_report(tmp_path / "b", folder, runtime="vllm")}, "in the onnx runtime"),
        (quantized["float"], REPO, {}, r"no whisperq\.json"),
        (folder.parent, REPO, {}, "inside it: w8a8"),
        (folder, "model", {}, "OWNER/NAME"),
        (folder, REPO, {"revision": '"; import os #'}, "not a branch name"),
        (folder, REPO, {"report": tmp_path / "a", "dataset_name": TOKEN}, "access token"),
    ]:
        with pytest.raises(whisperq.InputError, match=message):
            whisperq.publish(model, repo, **options)
    assert hub.requests == []


@pytest.mark.parametrize("create_pr", [False, True])
def test_running_it_again_changes_nothing(small_w8a8, hub, create_pr):
    hub.faults = {"/commit/": ["lose the reply"]}
    first, second = (whisperq.publish(small_w8a8, REPO, create_pr=create_pr).url for _ in range(2))
    assert first == second and hub.commits == ["refs/pr/1" if create_pr else "main"]
    assert bool(hub.branches["main"]) != create_pr


def test_another_model_is_not_replaced_unasked_nor_left_to_shadow_ours(small_w8a8, hub):
    theirs = {"pytorch_model.bin": b"float", "notes.txt": b"kept"}
    hub.branches["main"] = dict(theirs)
    for options, message in (({}, "did not publish"), ({"private": True, "overwrite": True}, "is public")):
        with pytest.raises(whisperq.InputError, match=message):
            whisperq.publish(small_w8a8, REPO, **options)
    whisperq.publish(small_w8a8, REPO, revision="int8")
    assert hub.branches["main"] == theirs
    whisperq.publish(small_w8a8, REPO, overwrite=True)
    assert set(hub.branches["main"]) == set(hub.branches["int8"]) and set(theirs) & set(hub.branches["main"]) == {
        "notes.txt"
    }


STEPS = ["/repos/create", "/validate-yaml", "/preupload/", "/objects/batch", "/blobs/", "/commit/"]


@pytest.mark.parametrize("step", STEPS)
def test_passing_faults_are_retried(small_w8a8, hub, monkeypatch, step):
    monkeypatch.setenv("WHISPERQ_REQUEST_TIMEOUT", "1")
    hub.faults = {step: [429, 503, "drop", "stall"]}
    whisperq.publish(small_w8a8, REPO)
    assert (hub.commits, hub.faults[step]) == (["main"], [])
    assert hub.branches["main"]["model.safetensors"] == (small_w8a8 / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("step", "fault", "message"),
    [
        ("/repos/create", 403, "may not write to team/model"),
        ("/repos/create", 409, "busy with another operation"),
        ("/api/models", 401, "did not accept the token"),
        ("/api/models", "stall", "stalled"),
        ("/preupload/", 429, "limiting your requests"),
        ("/blobs/", 500, "HTTP 500.*again is safe"),
        ("/blobs/", "drop", "again is safe"),
        ("/commit/", 403, "--create-pr"),
    ],
)
def test_lasting_faults_are_explained_and_leave_no_commit(small_w8a8, hub, monkeypatch, step, fault, message):
    monkeypatch.setenv("WHISPERQ_REQUEST_TIMEOUT", "0.2" if fault == "stall" else "20")
    hub.faults = {step: [fault] * 7}
    with pytest.raises(whisperq.WhisperqError, match=message) as caught:
        whisperq.publish(small_w8a8, REPO)
    assert hub.commits == [] and hub.faults[step] and "\n" not in str(caught.value)


def test_a_missing_token_or_a_bad_card_gets_one_line(small_w8a8, hub):
    done = cli("publish", small_w8a8, REPO, env={"HF_TOKEN": ""})
    assert (done.returncode, hub.requests) == (2, []) and "hf auth login" in done.stderr.splitlines()[-1]
    with pytest.raises(whisperq.InputError, match=r"refused the card.*--license"):
        whisperq.publish(small_w8a8, REPO, license="unheard-of")


def test_a_card_has_no_slices_values_or_prompt_and_says_which_size_it_means(small_w8a8, tmp_path):
    def clip(at):
        return {"columns": {"secret-column": f"secret-{at % 2}"}}

    digest = open_checkpoint(small_w8a8).digest
    row = variant("q", 100, change=lambda at: clip(at) | {"text": wrong(5 * (at % 2))}, weights_digest=digest)
    today = variant("current", model="secret-model", current=True, candidate=False, weights_digest=digest)
    asked = Invocation("evaluate", ("secret",), {"data": "secret", "out": "secret", "prompt": "secret"})
    write_reports([replace(judged(baseline(change=clip), row, today), invocation=asked)], tmp_path)
    card = whisperq.publish(small_w8a8, REPO, report=tmp_path, dry_run=True, out=tmp_path / "card.md").card
    assert "secret" not in card, card
    assert "and the slice language=en and 1 more" in card and "given a prompt" in card
    assert "The table's 60 MB is the size of what onnx loads" in card
