"""The 4-bit recipes: corrected rounding, varied calibration and the small head."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import demo_audio, edit_json, step_logits, write_recipe
from schemes import FP8, INT4, ROWS

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.checkpoint.weights import SMALL_HEAD, SmallHead
from whisperq.data.selection import selecting
from whisperq.decoding import lay_out, log_mel
from whisperq.options import Placement
from whisperq.quantization.calibration import prepare_calibration, prepare_variations, varied
from whisperq.quantization.folded import folded_inputs, forward
from whisperq.quantization.modifiers import CORRECTING
from whisperq.quantization.oneshot import run_oneshot
from whisperq.quantization.recipes import load_recipe, shipped_recipes
from whisperq.runtimes.transformers.engine import load_pretrained

GROUPS = INT4 | {"group_size": 64}


def rounding(weights=GROUPS, targets="Linear"):
    return {"config_groups": {"g": {"targets": [targets], "weights": weights}}}


@pytest.fixture(scope="module")
def calibrated(small_model):
    base = open_checkpoint(small_model)
    with selecting() as select:
        yield base, prepare_calibration(base, select.calibration("demo", 2), "given", 1).examples


@pytest.fixture(scope="module")
def w4a16(small_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("corrected") / "q"
    return whisperq.quantize(small_model, "w4a16", out=out, calibration="demo", samples=1).folder


@torch.no_grad()
def last_states(model, audio, tokens, others=()):
    inputs = folded_inputs(audio, tokens, 80, lay_out(len(audio), 16), others)
    return forward(model, **{name: tensor[None] for name, tensor in inputs.items()})[0]


def test_correcting_ends_nearer_to_float_than_passing_errors_on(calibrated, tmp_path):
    base, examples = calibrated
    shown, errors = (examples[0].audio(), examples[0].tokens), []
    expected = last_states(load_pretrained(base, torch.float32), *shown)
    for modifier, options in [(CORRECTING, {}), (CORRECTING, {"correction_dampening_frac": 1e6}), ("GPTQModifier", {})]:
        recipe = load_recipe(write_recipe(tmp_path / "r.yaml", modifier, **rounding(), **options), base.shape)
        model = run_oneshot(base, recipe, examples, 0, "cpu")
        errors.append((last_states(model, *shown) - expected).square().mean())
    assert errors[0] < 0.8 * min(errors[1:])


def test_it_leaves_other_layers_alone_and_saves_its_zero_points(calibrated, tmp_path):
    base = calibrated[0]
    name = "model.decoder.layers.0.encoder_attn.v_proj"
    path = write_recipe(tmp_path / "r.yaml", CORRECTING, **rounding(GROUPS | {"symmetric": False}, name))
    saved = open_checkpoint(
        whisperq.quantize(base.folder, path, out=tmp_path / "q", calibration="demo", samples=1).folder
    )
    layer, before = saved.weights.linear(name), base.weights.linear(name).values
    assert layer.zero_points.any() and np.linalg.norm(layer.dequantized() - before) < 0.15 * np.linalg.norm(before)
    other = name.replace("v_proj", "k_proj")
    assert np.array_equal(saved.weights.linear(other).values, base.weights.linear(other).values.astype("f2"))


@pytest.mark.parametrize(
    ("weights", "top", "message"),
    [
        (FP8 | ROWS, "", "integer weights by channel or by group"),
        (GROUPS | {"observer": "mse"}, "", "its own scales"),
        (GROUPS, "calibration: stock", "folded windows"),
        (GROUPS, "head: 4", "can only be `small`"),
    ],
)
def test_what_it_cannot_do_is_refused(calibrated, tmp_path, weights, top, message):
    path = write_recipe(tmp_path / "r.yaml", CORRECTING, **rounding(weights))
    path.write_text(f"{top}\n{path.read_text()}")
    with pytest.raises(whisperq.InputError, match=message):
        load_recipe(path, calibrated[0].shape)


def test_each_four_bit_recipe_has_the_scheme_that_it_is_named_for(calibrated):
    for name in filter(lambda name: name.startswith("w4"), shipped_recipes()):
        assert {scheme.name for scheme in load_recipe(name, calibrated[0].shape).schemes.values()} == {name}


def test_variations_cover_other_languages_unless_one_is_named(calibrated):
    base, examples = calibrated
    free, named = (prepare_variations(base, examples, one, 0, Placement("cpu", 1)) for one in (False, True))
    assert {each.language for each in named} == {"en"} and not any(each.others for each in named)
    tags = {tokens[1] for each in free for tokens in (each.tokens, *each.others)}
    assert tags - {base.vocabulary.languages["en"]}
    assert np.array_equal(free[0].audio(), named[0].audio()) and len(free[0].audio()) != len(free[1].audio())


@pytest.mark.parametrize("audio", [np.zeros(16_000, "f"), np.ones(1, "f"), np.full(480_000, -1, "f")])
def test_any_audio_can_be_varied(audio):
    for sound in (varied(audio, seed) for seed in range(8)):
        assert sound.dtype == np.float32 and 0 < len(sound) < 9 * 16_000 and np.abs(sound).max() <= 1


def test_transcripts_of_one_clip_do_not_see_each_other(calibrated):
    model, [audio] = load_pretrained(calibrated[0], torch.float32), demo_audio(1)
    apart = torch.cat([last_states(model, audio, tokens) for tokens in ([5, 6, 7], [8, 9])])
    torch.testing.assert_close(last_states(model, audio, [5, 6, 7], [[8, 9]]), apart, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("runtime", ["onnx", "stock"])
@torch.no_grad()
def test_the_small_head_computes_what_it_stores(w4a16, load_in, runtime):
    saved, [audio] = open_checkpoint(w4a16), demo_audio(1)
    head, reference = SmallHead.read(w4a16 / SMALL_HEAD, saved.shape), load_pretrained(saved, torch.float32)
    last = head.first + len(head.integers)
    table, tokens = reference.proj_out.weight, [0, head.first - 1, head.first, last - 1, last, last + 3]
    rows = head.mean + head.spread * head.integers * head.scales.astype("f").repeat(64, axis=1)
    assert 0 < np.linalg.norm(rows - table[head.first : last].numpy()) < 0.15 * np.linalg.norm(rows)
    table[head.first : last] = torch.from_numpy(rows)

    model = load_in(w4a16, runtime)
    assert any("4-bit head" in each for each in model.execution.deviations)
    np.testing.assert_allclose(model.engine.steps.embed(np.array(tokens)), table[tokens], atol=0.01 * table.abs().max())
    expected = reference(torch.from_numpy(log_mel(audio, 80))[None], decoder_input_ids=torch.tensor([tokens])).logits[0]
    errors = step_logits(model, audio, tokens).reshape(expected.shape) - expected.numpy()
    assert errors.std(axis=1).max() < 0.1 * expected.std()  # each row may be shifted as a whole


def test_the_small_head_is_exported_and_guarded(w4a16, tmp_path):
    copy = shutil.copytree(w4a16, tmp_path / "copy")
    small = whisperq.export(copy, "onnx", out=tmp_path / "small").folder
    head = SmallHead.read(copy / SMALL_HEAD, open_checkpoint(copy).shape)
    for damage in (lambda: replace(head, first=10**6).write(copy), lambda: (copy / SMALL_HEAD).write_bytes(b"PK")):
        damage()
        shutil.copy(w4a16 / "whisperq.json", copy)
        with pytest.raises(whisperq.InputError, match="do not match the digest"):
            whisperq.export(copy, "onnx", out=tmp_path / "damaged")
        edit_json(copy / "whisperq.json", digest=None)
        with pytest.raises(whisperq.InputError, match=r"head\.npz cannot be used"):
            whisperq.load(copy, "onnx")
    assert any("4-bit head" in each for each in whisperq.load(small).execution.deviations)
