import json
import shutil
from types import SimpleNamespace

import pytest
from helpers import DEMO, TINY, edit_json, write_clips, write_recipe
from safetensors.torch import load_file, save_file

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.errors import BrokenCheckpointError
from whisperq.quantization import check
from whisperq.quantization.build import Quantizer, open_float
from whisperq.quantization.recipes import Recipe, load_recipe
from whisperq.quantization.search.auto import AutoRecipe

SAID = "The ferry left the harbor before sunrise."


def everywhere(path, weights, activations=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return write_recipe(path, config_groups={"all": group})


def test_the_record_keeps_the_check(tiny_run):
    w8a8, w4a16 = (
        json.loads((tiny_run[0] / name / "whisperq.json").read_text())["check"] for name in ("w8a8", "w4a16")
    )
    assert (w8a8["clips"], w8a8["empty"], w8a8["runaways"], w8a8["unrelated"], w8a8["warnings"]) == (4, 0, 0, 0, [])
    assert 0 < w8a8["divergence"] < w4a16["divergence"]


def test_recipes_share_the_float_transcripts_of_the_check(small_model, tmp_path, caplog):
    quantizer = Quantizer(open_float(small_model, None, None), None)
    with caplog.at_level("INFO", "whisperq"):
        for name in ("fp8", "rtn-w8a8"):
            quantizer.build(load_recipe(name, quantizer.base.shape), tmp_path / name)
    assert caplog.text.count("check's clips in float") == 1


def test_a_broken_model_replaces_nothing(small_w8a8, tmp_path):
    out = shutil.copytree(small_w8a8, tmp_path / "place" / "q")
    recipe = everywhere(tmp_path / "r.yaml", {"num_bits": 4, "strategy": "tensor"})
    with pytest.raises(BrokenCheckpointError, match=r"of 4 clips.*4-bit weights with too few scales"):
        whisperq.quantize(TINY, recipe, out=out, overwrite=True)
    assert list(out.parent.iterdir()) == [out] and open_checkpoint(out).digest == open_checkpoint(small_w8a8).digest


def test_static_activations_are_refused_and_named_as_the_cause(tmp_path):
    """Plain tiny only sometimes breaks. So one channel is made an outlier, which leaves float as it was."""
    model = shutil.copytree(open_checkpoint(TINY).folder, tmp_path / "float")
    tensors = load_file(model / "model.safetensors")
    for layer in (f"model.{side}.layers.{at}" for side in ("encoder", "decoder") for at in range(4)):
        for part in ("weight", "bias"):
            tensors[f"{layer}.final_layer_norm.{part}"][0] *= 512
        tensors[f"{layer}.fc1.weight"][:, 0] /= 512
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    recipe = everywhere(
        tmp_path / "r.yaml", {"strategy": "tensor"}, {"strategy": "tensor", "observer": "static_minmax"}
    )
    with pytest.raises(BrokenCheckpointError, match=r"4 of 4 clips.*static per-tensor activations"):
        whisperq.quantize(model, recipe, out=tmp_path / "q", calibration="demo", samples=2)
    assert not (tmp_path / "q").exists()


def test_what_float_gets_wrong_is_not_the_checkpoints_fault(small_w8a8):
    result = open_checkpoint(small_w8a8).record.check
    assert (result.clips, result.divergence) == (0, None) and "could not be judged" in result.warnings[0]


@pytest.mark.parametrize("scale", [float("nan"), float("inf"), 0])
def test_a_scale_that_is_not_finite_is_broken_and_zero_is_a_warning(small_model, small_w8a8, tmp_path, scale):
    weights, name = shutil.copytree(small_w8a8, tmp_path / "q") / "model.safetensors", "layers.1.fc2.weight_scale"
    tensors = load_file(weights)
    tensors[f"model.decoder.{name}"][3] = scale
    save_file(tensors, weights)
    edit_json(weights.with_name("whisperq.json"), digest=None)
    base = open_checkpoint(small_model)
    arguments = open_checkpoint(weights.parent), load_recipe("w8a8", base.shape)
    if scale == 0:
        assert name in check.Checker(base, (), (), 1).check(*arguments)[0].warnings[0]
    else:
        with pytest.raises(BrokenCheckpointError, match=f"{name} is not finite"):
            check.Checker(base, (), (), 1).check(*arguments)


@pytest.mark.parametrize(
    ("faults", "broken"), [(["empty", "runaways", None, None], False), (["empty", "runaways", "unrelated", None], True)]
)
def test_half_of_the_clips_is_a_warning_and_most_is_broken(small_model, small_w8a8, monkeypatch, faults, broken):
    base = open_checkpoint(small_model)
    checker, forced = check.Checker(base, (), (), 1), SimpleNamespace(divergence=lambda _: check.Divergence(1, 0.01, 1))
    checker._references = [SimpleNamespace(forced=forced, fault=fault) for fault in faults]
    monkeypatch.setattr(check, "_fault", lambda _, reference: reference.fault)
    arguments = open_checkpoint(small_w8a8), load_recipe("w8a8", base.shape)
    if broken:
        with pytest.raises(BrokenCheckpointError, match="no words on 1 and loops on 1 and writes text unrelated"):
            checker.check(*arguments)
    else:
        result = checker.check(*arguments)[0]
        assert (result.empty, result.runaways, result.unrelated, len(result.warnings)) == (1, 1, 0, 1)


@pytest.mark.parametrize(
    ("text", "floats", "language", "fault"),
    [
        ("the fairy left harbour before sun rise", SAID, "en", None),
        (" [ [ [", SAID, "en", "empty"),
        ("Thanks for watching!", SAID, "en", "unrelated"),
        ("Donau Dampf Schiff Fahrt", "Donaudampfschifffahrt", "de", None),
        ("今天天汽很好", "今天天气很好", "zh", None),
        ("谢谢观看", "今天天气很好", "zh", "unrelated"),
    ],
)
def test_a_poor_transcript_is_not_an_unrelated_one(text, floats, language, fault):
    assert check.text_fault(text, floats, language) == fault


def test_spare_clips_are_unseen_and_change_no_calibration(tmp_path):
    folder = write_clips(tmp_path, 6)
    with selecting() as select:
        clips, spare = select.calibration_and_spare(folder, 4, 8)
        assert clips == select.calibration(folder, 4) and len(spare) == 2
        assert not {clip.id for clip in spare} & {clip.id for clip in clips.clips}


def test_the_users_clips_come_first_and_no_demo_clip_that_calibrated(small_model, tmp_path):
    with selecting() as select:
        own, seen = select.spare(write_clips(tmp_path, 2), 8), select.spare("demo", 2, purpose="evaluation")
        assert seen[0].path.is_relative_to(DEMO)
        candidates = list(check.Checker(open_checkpoint(small_model), own, seen, 1)._candidates())
    assert set(candidates[:2]) == set(own) and len(candidates) == 6 and not set(candidates) & set(seen)


def test_auto_drops_a_broken_plan_and_fails_only_with_none_left(small_model, tmp_path):
    def build(recipe, folder):
        if recipe.name == "bad":
            raise BrokenCheckpointError("It loops.")
        return folder

    auto, quantizer = SimpleNamespace(_shape=None, _pruned=False), SimpleNamespace(build=build)
    bad, good = (
        SimpleNamespace(summary="", recipe=lambda _, name=name: Recipe(name, "", False, False, {}))
        for name in ("bad", "good")
    )
    assert list(AutoRecipe._build_working(auto, quantizer, {"a": bad, "b": good}, tmp_path)) == ["b"]
    with pytest.raises(BrokenCheckpointError, match="No plan"):
        AutoRecipe._build_working(auto, quantizer, {"a": bad}, tmp_path)
