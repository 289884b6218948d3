import shutil
import subprocess
import sys
import tomllib

import pytest
from command_line import cli
from helpers import ROOT, TINY, demo_rows, edit_json
from packaging.requirements import Requirement

import whisperq
from whisperq.commands import serve
from whisperq.runtimes.table import EXPORTERS


@pytest.mark.parametrize(
    ("scheme", "target", "able"),
    [
        ("w4a16", "ctranslate2", "onnx or ggml or executorch"),
        ("fp8", "ctranslate2", "onnx"),
        ("fp8", "ggml", "onnx"),
        ("fp8", "executorch", "onnx"),
        ("w8a8", "ggml", "onnx or ctranslate2 or executorch"),  # for its made-up tokens
    ],
)
def test_what_a_format_cannot_hold_is_refused(quantized, tmp_path, scheme, target, able):
    with pytest.raises(whisperq.InputError, match=rf"{target} cannot hold .* Use {able}\.$"):
        whisperq.export(quantized[scheme], target, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_an_export_that_hears_nonsense_is_not_kept(tmp_path, monkeypatch):
    export = (ctranslate2 := EXPORTERS["ctranslate2"]).export

    def broken(checkpoint, folder, options):
        export(checkpoint, folder, options)
        edit_json(folder / "config.json", suppress_ids=list(range(20_000)))

    monkeypatch.setattr(ctranslate2, "export", broken)
    with pytest.raises(whisperq.WhisperqError, match="where its checkpoint hears"):
        whisperq.export(TINY, "ctranslate2", out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def thinned(small_w8a8, tmp_path_factory):
    out = tmp_path_factory.mktemp("thinned") / "bundle"
    done = cli("export", small_w8a8, "--to", "onnx", "--fold", 16, "--merge", 50, "--out", out)
    assert "It stores --fold 16 --merge 50." in done.stdout, done.stderr
    return out


def test_stored_techniques_apply_until_they_are_turned_off(small_w8a8, thinned):
    def thinning(model, **techniques):
        return whisperq.load(model, **techniques).engine.thinning

    assert thinning(thinned) == thinning(small_w8a8, fold=16, merge=50) != thinning(small_w8a8)
    assert thinning(thinned, fold=0) == thinning(small_w8a8, merge=50)
    assert thinning(thinned, fold=8, merge=0) == thinning(small_w8a8, fold=8)


def test_a_technique_that_the_target_cannot_carry_is_refused(small_w8a8, tmp_path):
    with pytest.raises(whisperq.InputError, match=r"cannot carry --fold 16\. Drop that, or pass --to onnx"):
        whisperq.export(small_w8a8, "ctranslate2", out=tmp_path / "out", fold=16)


@pytest.mark.parametrize(("exported", "name"), [(False, "model.safetensors"), (True, "decoder.data")])
def test_damaged_weights_are_neither_exported_nor_published(small_w8a8, thinned, tmp_path, exported, name):
    folder = shutil.copytree(thinned if exported else small_w8a8, tmp_path / "q")
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: len(content) * 3 // 4].ljust(len(content), b"\0"))
    jobs = [["publish", folder, "team/model", "--dry-run"], ["export", folder, "--to", "onnx", "--out", tmp_path / "o"]]
    for job in jobs[: 2 - exported]:
        done = cli(*job)
        assert done.returncode == 2 and f"({name}) do not match the digest" in done.stderr
    assert list(tmp_path.iterdir()) == [folder] and not (folder / "README.md").exists()


def test_an_exports_requirements_start_where_whisperqs_do_and_end_somewhere(thinned):
    def bounds(lines):
        found = (Requirement(line) for line in lines if not line.startswith("#"))
        return {each.name: {part.operator: part.version for part in each.specifier} for each in found}

    ours = bounds(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    listed = bounds((thinned / "requirements.txt").read_text().splitlines())
    assert list(listed) == ["av", "numpy", "onnxruntime", "tokenizers", "typer", *sorted(serve.PACKAGES)]
    assert all(own[">="] == ours[name][">="] and "<" in own for name, own in listed.items())


def test_an_export_runs_alone_and_without_torch(thinned, tmp_path):
    bundle = shutil.copytree(thinned, tmp_path / "moved")
    clip = demo_rows(1)[0][0]
    hidden = "torch transformers onnx huggingface_hub yaml pydantic filelock psutil pynvml tenacity jiwer httpx2 jinja2"
    hidden += " ml_dtypes safetensors datasets"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({hidden.split()}))\n"
        "import whisperq.cli; print(whisperq.load(sys.argv[1]).transcribe(sys.argv[2]).tokens)"
    )
    # What the export's requirements install, and transformers does not allow. Its interface differs.
    newer = ["install", "--no-deps", "--target", tmp_path, "tokenizers==1.0.1"]
    subprocess.run([sys.executable, "-m", "pip", *newer], check=True, capture_output=True)
    printed = subprocess.run([sys.executable, "-c", script, bundle, clip], cwd=tmp_path, capture_output=True, text=True)
    assert printed.stdout.strip() == str(whisperq.load(thinned).transcribe(clip).tokens), printed.stderr
