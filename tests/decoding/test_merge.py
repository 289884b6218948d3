import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from helpers import ROOT, TINY, babble, demo_audio, step_logits, with_pauses
from hypothesis import given, settings
from hypothesis import strategies as st

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding import Decoded, Thinning, log_mel
from whisperq.decoding.merging import frame_spans, merge_counts
from whisperq.decoding.techniques import Techniques
from whisperq.evaluation.plan import place_all, plan_rows
from whisperq.options import Placement
from whisperq.runtimes import Variant
from whisperq.runtimes.onnx.graph import Graph
from whisperq.runtimes.onnx.session import open_session
from whisperq.runtimes.onnx.whisper import merge_frames as merge_in_a_graph
from whisperq.runtimes.torch.network import merge_frames

TOKENS = [257, 40, 41, 42, 43]


@pytest.fixture(params=["onnx", "stock", "torch"])
def load(request, monkeypatch):
    if request.param == "stock":
        monkeypatch.setenv("WHISPERQ_KERNELS", "stock")
    return lambda folder, **options: whisperq.load(folder, request.param.replace("stock", "onnx"), **options)


@settings(max_examples=200, derandomize=True)
@given(st.integers(1, 1500), st.integers(1, 75), st.integers(1, 32))
def test_the_schedule_removes_the_share_that_was_asked(speech, percent, layers):
    counts = merge_counts(speech, percent, layers)
    assert len(counts) == layers + 1 and min(counts) >= 0 and sum(counts) < speech
    assert abs(sum(counts) - speech * percent / 100) < 1


def test_merging_is_exact_when_the_frames_are_equal(small_model, tmp_path, load):
    """Those of digital silence are, with no position embedding. This fails if any attention lacks ln(size)."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(small_model)
    model.model.encoder.embed_positions.weight.data.zero_()
    model.save_pretrained(shutil.copytree(small_model, tmp_path / "flat"))
    flat, audio = load(tmp_path / "flat"), with_pauses([babble(0), babble(1)], 3)
    merged = step_logits(flat, audio, TOKENS, fold=16, merge=50)
    np.testing.assert_allclose(merged, step_logits(flat, audio, TOKENS, fold=16), atol=2e-3)


@pytest.mark.parametrize(("seconds", "fold"), [(0.01, 16), (3, 16), (30, None)])
def test_the_runtimes_merge_the_same_frames_and_keep_their_times(small_model, load, seconds, fold):
    audio = babble(0, seconds)
    layout = Thinning(fold, merge=50).lay_out(len(audio), 2)
    ours, theirs = (
        frame_spans(model.engine.steps.encode(log_mel(audio, 80, layout.mel_frames), layout).log_weights)
        for model in (load(small_model), whisperq.load(small_model, "torch"))
    )
    assert np.isin(ours[:, 0], theirs[:, 0]).mean() > 0.99  # rounding may turn a near-tie
    assert (ours[0, 0], ours[-1, 1]) == (0, 30) and np.array_equal(ours[1:, 0], ours[:-1, 1])
    assert (ours[:, 0] < 0.02 * layout.speech - 0.01).sum() == round(layout.speech / 2)


def test_sinks_are_never_merged_though_they_are_the_most_alike(tmp_path):
    x = np.random.default_rng(0).standard_normal((1, 40, 8)).astype("f")
    x[0, 10] = x[0, 11] = 40 * x[0, 10]
    normed, channel = x / np.linalg.norm(x, axis=2, keepdims=True), np.zeros((1, 40, 1, 1), "f")
    graph = Graph(tmp_path / "merge.onnx")
    arguments = map(graph.floats, (normed, x, channel, channel))
    graph.output(merge_in_a_graph(graph, *arguments, speech=graph.ints(40), count=graph.ints(30))[0], "x")
    graph.save()
    [stock] = open_session(tmp_path / "merge.onnx", 1).run(None, {})
    in_torch, _ = merge_frames(torch.tensor(x), torch.tensor(normed), torch.ones(1, 40), 40, 30)
    np.testing.assert_allclose(stock, in_torch, atol=1e-5)
    assert stock.shape[1] == 10 and np.isclose(stock[0], x[0, 10]).all(axis=1).sum() == 2


def test_zero_is_off(small_w8a8):
    plain, zero = (whisperq.load(small_w8a8, fold=16, merge=merge) for merge in (None, 0))
    assert zero.engine.thinning == plain.engine.thinning and not zero.engine.lay_out(babble(0)).merges


@pytest.mark.parametrize("percent", [-1, 76, 100, 0.5, "half"])
def test_a_percentage_out_of_range_is_refused(small_model, percent):
    with pytest.raises(whisperq.InputError, match="--merge must be a whole percentage from 0 to 75"):
        whisperq.load(small_model, merge=percent)


def test_a_released_export_cannot_merge_and_says_so():
    with pytest.raises(whisperq.InputError, match=r"cannot merge frames\. Export the checkpoint again"):
        whisperq.load(ROOT / "tests/release/stored/onnx", merge=50)


def test_real_speech_survives_with_timestamps_detection_batches_a_draft_and_a_long_recording():
    from whisperq.scoring.error_counts import count_errors

    audios = [*demo_audio(2), with_pauses(demo_audio(8))]
    assert len(audios[-1]) > 30 * 16_000
    plain = whisperq.load(TINY, fold=16).transcribe_batch(audios, timestamps=True)
    merged = whisperq.load(TINY, fold=16, merge=50, draft=TINY).transcribe_batch(audios, timestamps=True)
    counts = [count_errors(before.text, after.text, "en") for before, after in zip(plain, merged, strict=True)]
    assert sum(count.errors for count in counts) < 0.1 * sum(count.words for count in counts)
    for before, after in zip(plain, merged, strict=True):
        assert (after.language, after.unfolded_windows) == ("en", 0) and after.drafting.accepted
        assert after.segments[-1].end == pytest.approx(before.segments[-1].end, abs=1)


@pytest.mark.parametrize("wrong", [Decoded((), "en", "eos"), Decoded((40,) * 40, "en", "repetition_guard")])
def test_a_merged_window_that_goes_wrong_is_decoded_again_plainly(wrong, monkeypatch):
    model, audio = whisperq.load(TINY, merge=50), demo_audio(1)[0]
    once = model.engine.decode_once
    monkeypatch.setattr(model.engine, "decode_once", lambda *given: [wrong] if given[1] else once(*given))
    result = model.transcribe(audio, "en")
    assert (result.unfolded_windows, result.text) == (1, whisperq.load(TINY).transcribe(audio, "en").text)


def test_compare_merges_only_on_top_of_folding_and_only_for_float_and_the_fastest_scheme(quantized):
    def rows(schemes, **techniques):
        asked = Variant(open_checkpoint(quantized["float"]), techniques=Techniques(**techniques), label="float")
        models = [asked, *(replace(asked, model=open_checkpoint(quantized[name]), label=name) for name in schemes)]
        return {row.name: row.baseline for row in plan_rows(place_all(models, [], Placement("cpu"), suggest=True))}

    schemes = ("w4a16", "w8a8", "fp8")
    released = rows(schemes, merge=0)
    added = {"float+fold16+merge50": "float", "w8a8+fold16+merge50": "float+fold16+merge50"}
    assert len(released) == 7 and rows(schemes) == released | added
    assert list(rows(schemes, fold=0)) == ["float", *schemes]
    assert "w4a16+fold16+merge50" in rows(("fp8", "w4a16"))
    assert {"float+merge30", "w4a16+merge30", "w4a16+fold16+merge30"} <= set(rows(schemes, merge=30))
