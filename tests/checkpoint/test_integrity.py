"""Files that change before a model is loaded, and after."""

import shutil
import sys
from pathlib import Path

import pytest
from helpers import babble, slow

import whisperq


def zero_some(path):
    with path.open("rb+") as file:
        file.seek(path.stat().st_size * 3 // 4)
        file.write(bytes(4_000))


@pytest.mark.parametrize("target", [None, "onnx", "ctranslate2"])
def test_damaged_weights_are_refused(small_w8a8, tmp_path, target):
    folder = tmp_path / "model"
    whisperq.export(small_w8a8, target, out=folder) if target else shutil.copytree(small_w8a8, folder)
    whisperq.load(folder)
    zero_some(max(folder.iterdir(), key=lambda path: path.stat().st_size))
    with pytest.raises(whisperq.InputError, match="do not match the digest"):
        whisperq.load(folder)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's mappings")
@pytest.mark.parametrize("runtime", ["onnx", "stock", "torch", "transformers", "ctranslate2", slow("executorch")])
@pytest.mark.parametrize("scheme", ["float", "w8a8"])
def test_a_loaded_model_does_not_depend_on_its_files(quantized, load_in, tmp_path, runtime, scheme):
    folder = tmp_path / "model"
    if runtime in ("torch", "transformers"):
        shutil.copytree(quantized[scheme], folder)
    else:
        whisperq.export(quantized[scheme], runtime.replace("stock", "onnx"), out=folder)
    model = load_in(folder, runtime)
    assert str(folder) not in Path("/proc/self/maps").read_text()
    before = model.transcribe(babble(0), "en", max_tokens=6).tokens
    for path in folder.iterdir():
        path.write_bytes(b"")
    assert model.transcribe(babble(0), "en", max_tokens=6).tokens == before
