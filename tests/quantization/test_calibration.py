"""What the model is shown during calibration, and the divergence by which recipes are told apart."""

import numpy as np
import pytest
import torch
from helpers import TINY, babble, demo_rows, step_logits, write_table

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.decoding import lay_out
from whisperq.quantization.build import Quantizer
from whisperq.quantization.calibration import prepare_calibration
from whisperq.quantization.folded import folded_inputs, forward
from whisperq.runtimes.transformers.engine import load_pretrained


def test_the_decoder_sees_the_true_prefix_and_the_models_own_style(tmp_path):
    path, text = demo_rows(1)[0]
    write_table(tmp_path / "m.csv", ["file_name", "text"], [[path, text.upper()]])
    checkpoint = open_checkpoint(TINY)
    with selecting() as select:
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
    inputs = {
        name: tensor[None] for name, tensor in folded_inputs(audio, tokens, 80, lay_out(len(audio), fold)).items()
    }
    with torch.no_grad():
        logits = model.proj_out(forward(model, **inputs))[0]
    np.testing.assert_allclose(logits, step_logits(whisperq.load(small_model, "torch"), audio, tokens, fold), atol=0.01)


def test_a_stock_recipe_takes_the_datas_text(small_model, tmp_path):
    made = whisperq.quantize(small_model, "stock-w8a8", out=tmp_path / "q", calibration="demo", samples=1)
    assert open_checkpoint(made.folder).record.calibration.text == "capitalized"
    with pytest.raises(whisperq.InputError, match="A stock recipe needs one"):
        whisperq.quantize(small_model, "stock-w8a8", out=tmp_path / "bare", calibration=demo_rows(1)[0][0])


def test_a_recipes_clips_do_not_depend_on_how_many_were_drawn(small_model):
    with selecting() as select:
        few, many = (select.calibration("demo", count) for count in (5, 12))
    assert Quantizer(open_checkpoint(small_model), many)._first(5).fingerprint == few.fingerprint
