import json
import shutil

import pytest
from helpers import ROOT, edit_json

import whisperq
from whisperq.checkpoint import Record

STORED = sorted((ROOT / "tests/release/stored").glob("*/whisperq.json"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.parent.name)
def test_a_released_record_is_written_back_as_it_was(path):
    assert Record.read(path.parent).to_json() == json.loads(path.read_text())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"files": "model.safetensors"}, "files has the wrong type"),
        ({"files": [1]}, "files has the wrong type"),
        ({"recipe": {"name": "w8a8"}}, "yaml"),
        ({"calibration": []}, "calibration has the wrong type"),
        ({"kind": None}, "kind is missing"),
        ({"kind": "export"}, "target is missing"),
    ],
)
def test_a_damaged_record_is_refused_with_its_cause(small_w8a8, tmp_path, changes, cause):
    edit_json(shutil.copytree(small_w8a8, tmp_path / "copy") / "whisperq.json", **changes)
    with pytest.raises(whisperq.InputError, match=f"whisperq.json is not a whole record .*{cause}"):
        whisperq.load(tmp_path / "copy")
