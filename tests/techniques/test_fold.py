import shutil

import numpy as np
import pytest
import transformers
from helpers import babble, step_logits
from made_up import baseline, errors_every, judged, variant

import whisperq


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
    folded = baseline("float+fold16", encoder=100, fold=16, baseline="float", change=errors_every(100))
    quantized = variant("q+fold16", encoder=100, fold=16, baseline="float+fold16", change=errors_every(100))
    report = judged(baseline(), folded, quantized)
    row = report["q+fold16"]
    assert (row.speedup, row.total_speedup) == pytest.approx((1, 2), abs=0.02)
    assert row.fold_speedup * row.quantization_speedup == pytest.approx(row.total_speedup)
    assert row.error_delta == pytest.approx(0.05)  # against plain float, not against folded float
    assert row.verdict == "smaller-only" and not report.pays_off
    assert report.choices[0].suggested == "float+fold16" and "not from quantization" in report.recommendation
