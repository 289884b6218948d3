import subprocess
import sys

import pytest
from helpers import TINY, demo_rows, edit_json

import whisperq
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


def test_an_export_runs_alone_and_without_torch(small_w8a8, tmp_path):
    bundle = whisperq.export(small_w8a8, "onnx", out=tmp_path / "bundle").folder.rename(tmp_path / "moved")
    clip = demo_rows(1)[0][0]
    hidden = "torch transformers onnx huggingface_hub yaml pydantic filelock psutil pynvml tenacity jiwer httpx2 jinja2"
    hidden += " ml_dtypes safetensors datasets"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({hidden.split()}))\n"
        "import whisperq.cli; print(whisperq.load(sys.argv[1]).transcribe(sys.argv[2]).tokens)"
    )
    printed = subprocess.run([sys.executable, "-c", script, bundle, clip], capture_output=True, text=True)
    assert printed.stdout.strip() == str(whisperq.load(small_w8a8).transcribe(clip).tokens), printed.stderr
