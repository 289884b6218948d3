import os
import shutil

import pytest
from helpers import edit_json, wav_header

import whisperq
from whisperq.audio.decode import load_audio
from whisperq.checkpoint import open_checkpoint
from whisperq.checkpoint.record import read_card

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{at}: &a{at} [*a{at - 1}, *a{at - 1}]\n" for at in range(1, 60))


@pytest.mark.parametrize(
    "text", ["[" * 5000, ALIASES, "a: &a [*a]", "#" * 1_000_001], ids=["deep", "wide", "endless", "long"]
)
def test_yaml_past_the_limits(small_model, tmp_path, text):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(whisperq.InputError, match="limit"):
        whisperq.quantize(small_model, tmp_path / "r.yaml", out=tmp_path / "q")
    (tmp_path / "README.md").write_text(f"---\nlicense: mit\n{text}\n---\n")
    assert read_card(tmp_path) == {}


@pytest.mark.parametrize("change", [{"encoder_layers": 10**9}, {"d_model": 10**6}, {"max_target_positions": 10**9}])
def test_dimensions_past_the_limits(small_model, tmp_path, change):
    edit_json(shutil.copytree(small_model, tmp_path / "m") / "config.json", **change)
    with pytest.raises(whisperq.InputError, match="over the limit"):
        open_checkpoint(tmp_path / "m")


@pytest.mark.parametrize(("samples", "rate"), [(49 * 3600 * 1000, 1000), (10_000, 1)])
def test_audio_past_the_limits(tmp_path, samples, rate):
    (tmp_path / "a.wav").write_bytes(wav_header(samples, rate))
    os.truncate(tmp_path / "a.wav", 44 + 2 * samples)  # sparse
    with pytest.raises(whisperq.InputError, match="limit"):
        load_audio(tmp_path / "a.wav")


def test_a_manifest_past_the_limit(tmp_path):
    (tmp_path / "m.csv").touch()
    os.truncate(tmp_path / "m.csv", 4_000_000_001)
    with pytest.raises(whisperq.InputError, match="the limit is 4,000 MB"):
        whisperq.inspect(tmp_path / "m.csv")
