import shutil

import numpy as np
import pytest
import transformers
from helpers import ROOT, babble, edit_json, step_logits
from made_up import baseline, errors_every, judged, lead, variant

import whisperq
from whisperq.checkpoint import Record, open_checkpoint
from whisperq.decoding import lay_out, sinks
from whisperq.decoding.teacher_forcing import ForcedTranscript
from whisperq.quantization import oneshot


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_folding_is_exact_when_the_padding_frames_are_equal(small_model, tmp_path, runtime):
    """With no position embedding they are. This fails if ln K is missing from either kind of attention."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(small_model)
    model.model.encoder.embed_positions.weight.data.zero_()
    model.save_pretrained(shutil.copytree(small_model, tmp_path / "flat"))
    flat, tokens = whisperq.load(tmp_path / "flat", runtime), [257, 40, 41, 42, 43]
    unfolded = step_logits(flat, babble(0, 3), tokens)
    np.testing.assert_allclose(step_logits(flat, babble(0, 3), tokens, fold=16), unfolded, atol=2e-3)


def test_a_full_window_is_the_same_folded(small_w8a8):
    model, tokens = whisperq.load(small_w8a8), [257, 40, 41, 42]
    assert np.array_equal(*(step_logits(model, babble(0, 30), tokens, fold) for fold in (None, 16)))


def test_a_runtime_that_cannot_fold_says_so(small_model):
    with pytest.raises(whisperq.InputError, match="transformers runtime cannot fold"):
        whisperq.load(small_model, "transformers", fold=16)


def test_a_gain_from_folding_is_not_credited_to_quantization():
    folded = baseline("float+fold16", encoder=100, techniques={"fold": 16}, baseline="float", change=errors_every(100))
    quantized = variant(
        "q+fold16", encoder=100, techniques={"fold": 16}, baseline="float+fold16", change=errors_every(100)
    )
    report = judged(baseline(), folded, quantized, clips=400)
    row = report["q+fold16"]
    assert (row.speedup, row.total_speedup) == pytest.approx((1, 2), abs=0.02)
    assert row.error_delta == pytest.approx(0.05)  # against plain float, not against folded float
    assert row.verdict == "smaller-only" and not report.pays_off
    assert report.choices[0].suggested == "float+fold16" and lead(report).startswith("A faster setting pays off")


@pytest.fixture(scope="module")
def with_sinks(small_model, tmp_path_factory):
    """A fine-tune whose first layer attends to two frames, which only their position embedding marks."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(small_model)
    encoder, attention = model.model.encoder, model.model.encoder.layers[0].self_attn
    encoder.embed_positions.weight.data.zero_()[[700, 1203], 0] = 300
    for layer in encoder.layers:
        layer.self_attn.q_proj.weight.data.zero_(), layer.self_attn.q_proj.bias.data.zero_()
    attention.k_proj.weight.data.zero_()[[0, 64], 0], attention.q_proj.bias.data[[0, 64]] = 1, 8
    model.save_pretrained(folder := shutil.copytree(small_model, tmp_path_factory.mktemp("sinks") / "model"))
    return folder


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_a_fine_tunes_own_sinks_are_found_and_kept(with_sinks, runtime):
    folded, audio = whisperq.load(with_sinks, runtime, fold=16), babble(0, 3)
    assert folded.engine.thinning.sinks == (700, 1203)
    transcript = ForcedTranscript.of(whisperq.load(with_sinks, runtime), audio, "en")
    assert transcript.divergence(folded).millinats < 0.1 < transcript.divergence(folded, lay_out(48_000, 16)).millinats


def test_sinks_are_measured_once_and_reach_calibration_checkpoints_and_exports(with_sinks, tmp_path, monkeypatch):
    sinks.sinks_of(open_checkpoint(with_sinks))
    monkeypatch.setattr(sinks, "find_sinks", lambda _: pytest.fail("measured again"))
    seen, inputs = [], oneshot.folded_inputs
    monkeypatch.setattr(oneshot, "folded_inputs", lambda *given: seen.append(given[3]) or inputs(*given))
    made = whisperq.quantize(with_sinks, "w8a8", out=tmp_path / "w8a8", calibration="demo", samples=1).folder
    assert seen and all({700, 1203} <= set(layout.positions[layout.log_weights == 0]) for layout in seen)
    export = whisperq.export(made, out=tmp_path / "export").folder
    assert Record.read(made).sinks == Record.read(export).sinks == [700, 1203]
    assert whisperq.load(export, fold=16).engine.thinning.sinks == (700, 1203)


def test_an_export_with_no_sinks_is_never_folded(tmp_path):
    folder = shutil.copytree(ROOT / "tests/release/stored/onnx", tmp_path / "old")
    with pytest.raises(whisperq.InputError, match=r"does not list its attention sinks.*drop --fold"):
        whisperq.load(folder, fold=16)
    edit_json(folder / "whisperq.json", settings={"techniques": {"fold": 16}})
    assert not whisperq.load(folder).engine.thinning
