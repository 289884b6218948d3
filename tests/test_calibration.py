"""What the model is shown during calibration, and the divergence by which recipes are told apart."""

import numpy as np
import pytest
import torch
import yaml
from helpers import TINY, babble, demo_rows, step_logits, write_recipe, write_table

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.decoding.forcing import compare_distributions
from whisperq.quantization.calibration import prepare_calibration
from whisperq.quantization.folded import folded_inputs, forward
from whisperq.quantization.hessians import accumulate
from whisperq.runtimes.transformers import load_pretrained


def test_the_decoder_sees_the_true_prefix_and_the_models_own_style(tmp_path):
    path, text = demo_rows(1)[0]
    write_table(tmp_path / "m.csv", ["file_name", "text"], [[path, text.upper()]])
    checkpoint = open_checkpoint(TINY)
    with selecting(0, None) as select:
        clips = select.calibration(tmp_path / "m.csv", 1)
        [own], [given], [stock] = (
            prepare_calibration(checkpoint, clips, source, None).examples
            for source in ("model", "given", "capitalized")
        )
    assert own.tokens[:4] == given.tokens[:4] == (50258, 50259, 50359, 50363)
    assert checkpoint.vocabulary.decode(own.tokens).startswith(" " + text[:12])
    assert checkpoint.vocabulary.decode(given.tokens) == " " + text.upper()
    assert checkpoint.vocabulary.decode(stock.tokens) == " " + text.capitalize()


def test_a_transcript_too_long_for_the_decoder_is_cut_aloud(small_model, tmp_path, caplog):
    manifest = write_table(tmp_path / "m.csv", ["file_name", "text"], [[demo_rows(1)[0][0], "word " * 500]])
    made = whisperq.quantize(small_model, out=tmp_path / "q", calibration=manifest, calibration_text="given")
    assert made.calibration_clips == 1 and "cut to the decoder's 48 tokens" in caplog.text


@pytest.mark.parametrize("fold", [None, 16])
def test_calibration_computes_what_the_runtime_does(small_model, fold):
    checkpoint, audio = open_checkpoint(small_model), babble(1, 3)
    model, tokens = load_pretrained(checkpoint, torch.float32), [*checkpoint.vocabulary.prefix("en"), 70, 71]
    inputs = {name: tensor[None] for name, tensor in folded_inputs(audio, tokens, 80, fold).items()}
    with torch.no_grad():
        logits = model.proj_out(forward(model, **inputs))[0]
    np.testing.assert_allclose(logits, step_logits(whisperq.load(small_model), audio, tokens, fold), atol=0.01)


def test_a_stock_recipe_takes_the_datas_text(small_model, tmp_path):
    made = whisperq.quantize(small_model, "stock-w8a8", out=tmp_path / "q", calibration="demo", samples=1)
    assert open_checkpoint(made.folder).record["calibration"]["text"] == "capitalized"
    with pytest.raises(whisperq.InputError, match="A stock recipe needs one"):
        whisperq.quantize(small_model, "stock-w8a8", out=tmp_path / "bare", calibration=demo_rows(1)[0][0])


def test_falling_back_to_rounding_is_a_warning(small_model, tmp_path, caplog):
    # One clip has far fewer tokens than fc2 has inputs, so with no dampening its Hessian is singular on any CPU.
    options = {"scheme": "W8A16", "targets": "model.decoder.layers.0.fc2", "dampening_frac": 0.0}
    recipe = write_recipe(tmp_path / "r.yaml", "GPTQModifier", **options)
    whisperq.quantize(small_model, recipe, out=tmp_path / "q", calibration="demo", samples=1)
    assert "round-to-nearest instead of GPTQ" in caplog.text and "model.decoder.layers.0" in caplog.text


def test_a_nearly_singular_hessian_names_the_way_out(small_model, tmp_path, monkeypatch):
    cholesky = torch.linalg.cholesky  # GPTQ's second factorization, whose failure on real data depends on the CPU
    monkeypatch.setattr(torch.linalg, "cholesky", lambda matrix, **options: cholesky(-matrix, **options))
    with pytest.raises(whisperq.WhisperqError, match="Raise the recipe's dampening_frac"):
        whisperq.quantize(small_model, "w8a8", out=tmp_path / "q", calibration="demo", samples=1)
    assert not (tmp_path / "q").exists()


def test_divergence_by_hand():
    found = compare_distributions(np.log([[0.6, 0.4], [0.9, 0.1]]), np.log([[0.3, 0.7], [0.9, 0.1]]))
    assert found.nats == pytest.approx(0.6 * np.log(2) + 0.4 * np.log(4 / 7))
    assert (found.tokens, found.agreement) == (2, 50)


def test_a_report_ranks_the_schemes_by_divergence(tiny_run):
    rows = {row["name"]: row for row in tiny_run[2]["variants"]}
    assert rows["float"]["kl_millinats"] is None
    assert 0 < rows["w8a8"]["kl_millinats"] < rows["w4a16"]["kl_millinats"]
    assert rows["w8a8"]["top1_agreement"] > 95 and rows["w8a8"]["forced_tokens"] > 100


def test_evaluating_in_another_language_is_a_warning(small_model, small_w8a8, tmp_path):
    manifest = write_table(tmp_path / "m.csv", ["file_name", "text", "language"], [[demo_rows(1)[0][0], "ja", "de"]])
    report = whisperq.evaluate(small_model, small_w8a8, data=manifest, out=tmp_path / "out")
    assert any("calibrated in en, and evaluated in de" in note for note in report.notes)


def test_awq_runs_without_a_gpu(small_model, tmp_path):
    mapping = {
        "smooth_layer": r"re:.*encoder\.layers\.0\.final_layer_norm",
        "balance_layers": [r"re:.*encoder\.layers\.0\.fc1"],
    }
    rounding = {"targets": ["Linear"], "scheme": "W8A16", "ignore": ["proj_out"]}
    modifiers = {"AWQModifier": {"mappings": [mapping], "n_grid": 4}, "QuantizationModifier": rounding}
    (tmp_path / "awq.yaml").write_text(
        yaml.safe_dump({"quantization_stage": {"quantization_modifiers": modifiers}}, sort_keys=False)
    )
    made = whisperq.quantize(small_model, tmp_path / "awq.yaml", out=tmp_path / "q", calibration="demo", samples=2)
    assert (made.scheme, made.calibration_clips) == ("w8a16", 2)


def test_hessians_equal_llm_compressors_own():
    from llmcompressor.modifiers.gptq.helpers import accumulate_hessian

    torch.manual_seed(0)
    layer = torch.nn.Linear(600, 1)
    ours, theirs = ((torch.zeros(600, 600), torch.zeros(())) for _ in range(2))
    for rows in (300, 7, 400):
        inputs = torch.randn(1, rows, 600)
        ours, theirs = accumulate(inputs, layer, *ours), accumulate_hessian(inputs, layer, *theirs)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-5)
