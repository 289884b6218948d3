import json
import subprocess
import sys

import pytest
from command_line import cli
from helpers import babble, write_clips, write_table, write_wav

import whisperq


def test_a_folder_named_like_a_built_in_source_is_pointed_out(tmp_path):
    write_clips(tmp_path / "demo", 1)
    assert "write ./demo" in cli("inspect", "demo", "--limit", 1, cwd=tmp_path).stderr
    own = cli("inspect", "./demo", "--format", "json", cwd=tmp_path)
    assert json.loads(own.stdout)["text"] == "clip 0" and "warning" not in own.stderr


def test_inspect_lists_problems_and_loads_no_model(tmp_path):
    said = {"a.wav": "Café au lait", "b.wav": "NA"}
    rows = [[write_wav(tmp_path / name, babble(at)).name, said[name], "zh-CN"] for at, name in enumerate(said)]
    (tmp_path / "bad.wav").write_text("text")
    bad = [["gone.wav", "x", ""], ["bad.wav", "y", ""]]
    folder = write_table(tmp_path / "metadata.csv", ["file_name", "text", "language"], rows + bad).parent
    script = "import sys; sys.modules.update(torch=None, onnxruntime=None); from whisperq.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "inspect", folder, "--format", "json"], capture_output=True)
    rows = [
        (row["text"], row["language"], row["seconds"], bool(row["problem"]))
        for row in map(json.loads, done.stdout.splitlines())
    ]
    assert rows == [
        ("Café au lait", "zh", 1, False),
        ("NA", "zh", 1, False),
        ("x", None, None, True),
        ("y", None, None, True),
    ]
    shown = cli("inspect", folder).stdout
    assert (
        "zh (2), not given (2)" in shown and "gone.wav does not exist" in shown and "bad.wav cannot be decoded" in shown
    )


def test_a_language_that_whisper_lacks_is_refused(tmp_path):
    path = write_wav(tmp_path / "a.wav", babble(0))
    with pytest.raises(whisperq.InputError, match="'xx' is not a language"):
        whisperq.inspect(path, language="xx")
    assert whisperq.inspect(path, language="nb-NO").languages == {"no": 1}
