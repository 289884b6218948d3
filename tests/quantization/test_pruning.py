import json
import logging
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, demo_audio, edit_json, make_whisper, slow, step_logits
from safetensors.torch import load_file, save_file

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.features import log_mel
from whisperq.diagnose.work import share_pruned
from whisperq.quantization.pruning import search
from whisperq.quantization.pruning.encoder import narrow
from whisperq.reporting.answer import answers
from whisperq.reporting.reasons import explain
from whisperq.runtimes.transformers.engine import load_pretrained

pytestmark = pytest.mark.xdist_group("pruning")
TOKENS = [257, 258, 262, 263, 70, 80, 90]
DATA = {"calibration": "demo", "samples": 4}


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """In its first two layers, three neurons of four do next to nothing. So does every other head of the second."""
    heads = {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
    folder = tmp_path_factory.mktemp("idle")
    make_whisper(folder, encoder_layers=4, decoder_layers=1, d_model=256, encoder_ffn_dim=512, init_std=0.06, **heads)
    tensors = load_file(folder / "model.safetensors")
    for index in (0, 1):
        tensors[f"model.encoder.layers.{index}.fc2.weight"][:, torch.arange(512) % 4 != 3] *= 1e-3
    tensors["model.encoder.layers.1.self_attn.out_proj.weight"][:, torch.arange(256) // 64 % 2 == 0] *= 1e-3
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def run(idle, tmp_path_factory):
    out = tmp_path_factory.mktemp("pruned")
    options = {"data": "demo", "limit": 3, "out": out, "recipes": "rtn-w8a8", "fold": 0, "merge": 0, "prune": True}
    return out, whisperq.compare(idle, **options, **DATA)


def transformers_logits(folder, audio):
    features = torch.from_numpy(log_mel(audio, 80))[None]
    with torch.no_grad():
        model = load_pretrained(open_checkpoint(folder), torch.float32)
        return model(input_features=features, decoder_input_ids=torch.tensor([TOKENS])).logits[0].numpy()


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_others_stand_in_for_an_input_and_the_bias_takes_its_mean():
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(4000, 8), torch.randn(3, 8), torch.randn(3)
    inputs[:, 2], inputs[:, 5] = 2 * inputs[:, 0], 7
    weight[:, 2] = weight[:, 0] / 10
    outputs = inputs @ weight.T + bias
    found = narrow(weight, bias, inputs, 1, 0.003 * float(outputs.var(0).sum()))
    assert found.kept.tolist() == [0, 1, 3, 4, 6, 7]
    assert distance(inputs[:, found.kept] @ found.weight.T + found.bias, outputs) < 0.005


def test_an_input_that_hardly_moves_gets_no_weight_that_would_ruin_the_rounding():
    torch.manual_seed(0)
    inputs, weight = torch.randn(4000, 6), torch.ones(3, 6)
    inputs[:, 1], weight[:, 1], weight[:, 0] = inputs[:, 0] / 1000, 300, 0.1
    found = narrow(weight, torch.zeros(3), inputs, 1, 0.02)
    assert (found.weight / weight[:, found.kept]).abs().max() < 1.1


def test_what_is_idle_goes_and_the_checkpoint_keeps_its_shapes(run, idle):
    saved = open_checkpoint(run[0] / "rtn-w8a8-pruned")
    pruning = saved.record.pruning
    assert (pruning.heads, pruning.neurons) == ([4, 2, 4, 4], [128, 128, 512, 512])
    assert pruning.divergence < 0.1 and pruning.allowance == 10
    assert len(saved.record.calibration.recordings) == 4  # though the recipe itself hears none
    values = saved.weights.linear("model.encoder.layers.1.fc2").values
    assert values.shape == (256, 512) and values[:, :128].any(0).all() and not values[:, 128:].any()
    [audio] = demo_audio(1)
    assert distance(transformers_logits(saved.folder, audio), transformers_logits(idle, audio)) < 0.05


@pytest.mark.parametrize("recipe", ["w8a8", "w4a16", "fp8", *map(slow, ["w4a16-asym", "w8a16", "w4a8", "w4afp8"])])
def test_runtimes_that_leave_the_zeros_out_compute_the_same(idle, recipe, tmp_path, load_in):
    made = whisperq.quantize(idle, recipe, out=tmp_path / "q", prune=True, **DATA)
    assert made.pruning.neurons[:2] == [128, 128] and "scales" not in " ".join(made.check.warnings)
    whole = shutil.copytree(made.folder, tmp_path / "whole")
    edit_json(whole / "whisperq.json", pruning=None)
    [audio] = demo_audio(1)
    for runtime in ("onnx", "stock", "torch"):
        found, expected = (step_logits(load_in(each, runtime), audio, TOKENS, 16, 50) for each in (made.folder, whole))
        assert distance(found, expected) < 0.02


def test_an_export_is_smaller_and_runs_alone(run, tmp_path):
    names = "rtn-w8a8-pruned", "rtn-w8a8"
    pruned, plain = (whisperq.export(run[0] / name, "onnx", out=tmp_path / name) for name in names)
    assert plain.size_bytes - pruned.size_bytes == pytest.approx((2 * 2 * 384 + 4 * 128) * 256, rel=0.02)
    [audio] = demo_audio(1)
    found, expected = (step_logits(whisperq.load(each / names[0]), audio, TOKENS) for each in (tmp_path, run[0]))
    np.testing.assert_array_equal(found, expected)


def test_pruning_has_its_own_factor(run):
    report = run[1]
    pruned, plain = report["rtn-w8a8-pruned"], report["rtn-w8a8"]
    assert pruned.unpruned == plain.name and pruned.pruned == pytest.approx(0.158, abs=0.005) and plain.pruned is None
    assert pruned.pruning_speedup * plain.speedup == pytest.approx(pruned.speedup, rel=0.01)
    table = answers(report)[0].table
    cells = {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}
    assert cells[pruned.name]["from quantization"] == cells[plain.name]["from quantization"] != ""
    assert cells[pruned.name]["from pruning"] and not cells[plain.name]["from pruning"]


@pytest.mark.parametrize("runtime", ["onnx", "ctranslate2"])
def test_with_no_unpruned_row_quantization_is_credited_only_where_the_zeros_are_computed(run, idle, runtime, tmp_path):
    report = whisperq.evaluate(idle, run[0] / "rtn-w8a8-pruned", data="demo", limit=2, out=tmp_path, runtime=runtime)
    said, header = explain(report.variants[-1], report), answers(report)[0].table.header
    assert ("from quantization" in header) == ("gains nothing" in said) == (runtime == "ctranslate2")


def test_the_card_and_explain_count_what_was_removed(run, tmp_path):
    pruned, plain = run[0] / "rtn-w8a8-pruned", run[0] / "rtn-w8a8"
    whisperq.publish(pruned, "team/model", report=run[0], dry_run=True, out=tmp_path / "card.md")
    card = (tmp_path / "card.md").read_text()
    assert "14 of 16 heads and 1,280 of 2,048 neurons" in card
    assert "another w8a8" not in card and "from pruning" in card
    less, more = (whisperq.explain(each, "a100").schemes[0].encoder.ops for each in (pruned, plain))
    assert 1 - less / more == pytest.approx(share_pruned(open_checkpoint(pruned).pruned_shape))


def test_a_models_own_merging_schedule_is_followed(run, tmp_path):
    folder = shutil.copytree(run[0] / "rtn-w8a8-pruned", tmp_path / "copy")
    pruning = json.loads((folder / "whisperq.json").read_text())["pruning"]
    edit_json(folder / "whisperq.json", pruning=pruning | {"merging": [0.25, 0.5]})
    merges = whisperq.load(folder, merge=50).engine.lay_out(np.zeros(480_000, np.float32)).merges
    assert merges == (0, 439, 311, 0, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"neurons": [64, 128, 512, 512]}, "has weights where"), ({"heads": [4]}, "does not fit config.json")],
)
def test_a_record_that_does_not_match_the_zeros_is_refused(run, tmp_path, change, message):
    folder = shutil.copytree(run[0] / "rtn-w8a8-pruned", tmp_path / "copy")
    edit_json(folder / "whisperq.json", pruning=json.loads((folder / "whisperq.json").read_text())["pruning"] | change)
    with pytest.raises(whisperq.InputError, match=message):
        whisperq.load(folder)


def test_layers_are_given_back_until_the_divergence_is_allowed(idle, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "WORTH_IT", 0.01)
    monkeypatch.setattr(search, "_divergence", lambda base, layers, *_: 6.0 * len(layers))
    pruning = whisperq.quantize(idle, "fp8", out=tmp_path / "q", prune=True, **DATA).pruning
    assert (pruning.neurons, pruning.divergence) == ([128, 512, 512, 512], 6)


def test_a_model_with_little_to_spare_is_left_whole(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "whisperq"):
        made = whisperq.quantize(TINY, "rtn-w8a8", out=tmp_path / "q", prune=True, **DATA)
    assert made.pruning is None and "Nothing is pruned" in caplog.text
    assert open_checkpoint(made.folder).weights.linear("model.encoder.layers.0.fc2").values.any(0).all()


def test_too_few_clips_are_refused(idle, tmp_path):
    with pytest.raises(whisperq.InputError, match="at least 4 calibration clips"):
        whisperq.quantize(idle, "fp8", out=tmp_path / "q", prune=True, calibration="demo", samples=2)
