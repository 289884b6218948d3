"""Whole models on the CPU kernels: against the stock graphs, from damaged files, and where the kernels are missing."""

import json
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, babble, edit_json, make_whisper, step_logits
from kernels import plain_tiles, runnable_paths

import whisperq
from whisperq.decoding import Thinning, log_mel
from whisperq.kernels import compiler, library
from whisperq.kernels.compiler import PATHS, paths_here
from whisperq.runtimes import onnx as opening
from whisperq.runtimes.onnx.deviations import BFLOAT
from whisperq.runtimes.table import RUNTIMES

TOKENS = [257, 40, 41, 42, 43, 44]


@pytest.fixture(autouse=True)
def _first_path(monkeypatch):
    monkeypatch.setenv("WHISPERQ_KERNELS", runnable_paths()[0])


@pytest.mark.parametrize("scheme", ["float", "w8a8", "w4a16"])
def test_every_path_is_about_as_near_to_float_as_the_stock_graphs(quantized, scheme, monkeypatch):
    def logits(folder, kernels):
        monkeypatch.setenv("WHISPERQ_KERNELS", kernels)
        model = whisperq.load(folder)
        assert kernels == "stock" or not any("stock" in each for each in model.execution.deviations)
        return step_logits(model, babble(0, 2), TOKENS, fold=16)[:, 256:]  # the tokens that are never shortlisted

    exact = logits(quantized["float"], "stock")
    allowed = 2 * np.std(logits(quantized[scheme], "stock") - exact) + 1e-4  # they round attention too
    for path in runnable_paths():
        assert np.std(logits(quantized[scheme], path) - exact) < allowed, path


@pytest.mark.parametrize("scheme", ["float", "w8a8", "w4a16"])
def test_whole_models_in_bfloat16_and_on_amx(quantized, scheme, monkeypatch):
    def logits(folder, bfloat):
        monkeypatch.setenv("WHISPERQ_BFLOAT16", bfloat)
        model = whisperq.load(folder)
        assert (BFLOAT in model.execution.deviations) == (bfloat != "0")
        return step_logits(model, babble(0, 2), TOKENS * 3, fold=16)[:, 256:]

    monkeypatch.setenv("WHISPERQ_KERNELS", "portable")
    exact, plain = logits(quantized["float"], "0"), logits(quantized[scheme], "0")
    allowed = 1.5 * np.std(plain - exact) + 0.01 * np.std(exact)
    assert 0 < np.std(logits(quantized[scheme], "1") - exact) < allowed
    monkeypatch.setattr(opening, "choose_library", plain_tiles)
    assert 0 < np.std(logits(quantized[scheme], "") - exact) < allowed


def test_what_goes_beyond_the_scheme_is_listed_and_can_be_asked_of_another_machine(small_w8a8):
    deviations = whisperq.load(small_w8a8).execution.deviations
    assert {"int8 encoder attention", "int8 cross-attention and cache", "int8 head"} <= set(deviations)
    assert RUNTIMES["onnx"].environment_like(deviations)["WHISPERQ_KERNELS"] == runnable_paths()[0]


def test_another_machine_is_made_to_give_the_same_reason_for_the_stock_graphs(small_w8a8, monkeypatch):
    released = whisperq.load(ROOT / "tests/release/stored/onnx").execution.deviations
    assert "WHISPERQ_KERNELS" not in RUNTIMES["onnx"].environment_like(released)
    monkeypatch.setenv("WHISPERQ_KERNELS", "stock")
    asked = whisperq.load(small_w8a8).execution.deviations
    assert RUNTIMES["onnx"].environment_like(asked)["WHISPERQ_KERNELS"] == "stock"


def test_a_batch_and_several_callers_change_no_token(small_w8a8):
    model, audios = whisperq.load(small_w8a8, fold=16, threads=2), [babble(at, 1 + at / 3) for at in range(14)]
    alone = [model.transcribe(audio).tokens for audio in audios]
    assert len(set(alone)) > 1
    assert [result.tokens for result in model.transcribe_batch(audios)] == alone
    with ThreadPoolExecutor(3) as pool:
        assert [result.tokens for result in pool.map(model.transcribe, audios)] == alone


@pytest.mark.parametrize("scheme", ["float", "w8a8"])
def test_every_path_gives_the_stock_graphs_attention_scores(quantized, scheme, monkeypatch):
    def scores(kernels):
        monkeypatch.setenv("WHISPERQ_KERNELS", kernels)
        steps, layout = whisperq.load(quantized[scheme]).engine.steps, Thinning(16).lay_out(32_000, 2)
        encoded = steps.encode(log_mel(babble(0, 2), 80, layout.mel_frames), layout)
        found = np.array(list(steps.attention(encoded, TOKENS * 5, [(0, 1), (1, 0), (1, 1)])))
        return found - found.mean(axis=2, keepdims=True)  # which softmax ignores

    expected = scores("stock")
    for path in runnable_paths():
        assert np.std(scores(path) - expected) < np.std(expected) * (1e-4 if scheme == "float" else 0.25), path


@pytest.mark.parametrize("path", runnable_paths())
@pytest.mark.parametrize("beams", [2, 5, 13])
def test_a_beam_gets_the_logits_of_a_row_of_its_own(small_w8a8, path, beams, monkeypatch):
    monkeypatch.setenv("WHISPERQ_KERNELS", path)
    model, layout = whisperq.load(small_w8a8), Thinning(16).lay_out(16_000, 2)
    steps = model.engine.steps
    encoded = [steps.encode(log_mel(babble(seed), 80, layout.mel_frames), layout) for seed in (0, 1)]
    shared, apart = steps.start(encoded), steps.start([window for window in encoded for _ in range(beams)])
    shared.step(np.array([TOKENS] * 2))
    apart.step(np.array([TOKENS] * 2 * beams))
    shared.fork(beams)
    for tokens in np.random.default_rng(0).integers(3, 200, (3, 2 * beams, 1)):
        np.testing.assert_array_equal(shared.step(tokens), apart.step(tokens))


def test_a_step_past_the_cache_is_refused(small_model):
    with pytest.raises(IndexError, match="do not fit"):
        step_logits(whisperq.load(small_model), babble(0), [40] * 49, fold=16)


@pytest.fixture(scope="module")
def exported(small_w8a8, tmp_path_factory):
    return whisperq.export(small_w8a8, out=tmp_path_factory.mktemp("native") / "export").folder


@pytest.mark.parametrize(
    "change",
    [
        {"bits": 4},
        {"bits": 7},
        {"groups": 0},
        {"groups": 4},
        {"part": 1},
        {"parts": 2},
        {"transposed": False},
        {"values": None},
        {"values": {"offset": 2**40}},
        {"values": {"offset": -4}},
        {"scales": {"offset": 1}},
        {"scales": {"count": 3}},
        {"bias": {"type": "int8"}},
        {"values": {"file": "../encoder.data"}},
    ],
    ids=str,
)
def test_an_index_that_does_not_fit_never_reaches_a_kernel(exported, tmp_path, change):
    folder = shutil.copytree(exported, tmp_path / "export")
    index = json.loads((folder / "tensors.json").read_text())
    layer = index["linears"]["model.encoder.layers.0.fc1"]
    layer |= {key: layer[key] | value if isinstance(value, dict) else value for key, value in change.items()}
    edit_json(folder / "tensors.json", **index)
    with pytest.raises(whisperq.InputError, match=r"tensors.json cannot be loaded .*fc1.*Export it again"):
        whisperq.load(folder)


@pytest.mark.parametrize("change", [{"encoder_ffn_dim": 512}, {"max_target_positions": 448}, {"num_mel_bins": 128}])
def test_a_config_that_does_not_fit_never_reaches_a_kernel(exported, tmp_path, change):
    edit_json(shutil.copytree(exported, tmp_path / "export") / "config.json", **change)
    with pytest.raises(whisperq.InputError, match="does not fit the model"):
        whisperq.load(tmp_path / "export")


def test_without_the_kernels_the_stock_graphs_run_and_say_why(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(library, "library_file", lambda path: compiler.library_file(path, tmp_path))
    with pytest.raises(whisperq.InputError, match=r"WHISPERQ_KERNELS asks for .* not built"):
        whisperq.load(exported)
    monkeypatch.delenv("WHISPERQ_KERNELS")
    model = whisperq.load(exported, fold=16, merge=50)
    assert model.transcribe(babble(0), max_tokens=3).windows == 1
    assert "stock ONNX Runtime kernels (whisperq's own were not built" in model.execution.deviations[-1]


def test_kernels_from_other_sources_are_not_used(monkeypatch):
    monkeypatch.setattr(library, "source_digest", lambda: "newer")
    with pytest.raises(library.Unavailable, match="reinstall"):
        library.Library(compiler.library_file("portable"), "portable")


def test_a_path_that_computes_wrongly_is_not_used(exported, monkeypatch):
    right = library._sample_results(library.open_library("portable"))
    answers = iter([right[:, ::-1], right])
    monkeypatch.setattr(library, "_sample_results", lambda _: next(answers))
    assert "compute wrongly on this CPU" in whisperq.load(exported).execution.deviations[-1]


@pytest.mark.parametrize("refused", [False, True])
def test_the_next_path_runs_where_the_tiles_are_refused_or_wrong(monkeypatch, refused):
    monkeypatch.delenv("WHISPERQ_KERNELS")
    plain, tiles = library.open_library("portable"), plain_tiles()
    libraries = {
        "amx": tiles,
        "avx512-vnni": library.Library(compiler.library_file("portable"), "vnni"),
        "portable": plain,
    }
    monkeypatch.setattr(library, "open_library", libraries.get)
    monkeypatch.setattr(library, "library_file", lambda _: compiler.library_file("portable"))
    monkeypatch.setattr(plain.functions, "wq_cpu_runs", lambda path: path.decode() in list(libraries)[refused:])
    assert library.choose_library().path == ("vnni" if refused else "amx")
    right = library._sample_results(plain)
    for part in range(len(right)):  # a fault in any one of them shows
        wrong = np.where(np.arange(len(right))[:, None, None] == part, right[:, ::-1], right)
        monkeypatch.setattr(library, "_sample_results", lambda own, wrong=wrong: wrong if own is tiles else right)
        assert library.choose_library().path == "vnni"


def test_a_path_that_this_cpu_lacks_is_refused(exported, monkeypatch):
    monkeypatch.setenv("WHISPERQ_KERNELS", next(path for path in compiler.PATHS if path not in runnable_paths()))
    with pytest.raises(whisperq.InputError, match=r"On this CPU it can be .*portable or stock"):
        whisperq.load(exported)


def test_models_that_the_kernels_do_not_take_say_so(tmp_path):
    narrow = make_whisper(tmp_path, encoder_attention_heads=4, decoder_attention_heads=4)
    assert "do not take this model's sizes" in whisperq.load(narrow).execution.deviations[-1]
    assert "export it again" in whisperq.load(ROOT / "tests/release/stored/onnx").execution.deviations[-1]


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="it reads x86's /proc/cpuinfo")
def test_the_paths_that_run_are_those_whose_instructions_linux_lists():
    listed = set(Path("/proc/cpuinfo").read_text().replace("_", "").split())
    paths = [path for path in paths_here() if path != "amx"]  # whose tiles Linux may refuse
    expected = [path for path in paths if {flag.removeprefix("-m") for flag in PATHS[path]} <= listed]
    assert [path for path in runnable_paths() if path != "amx"] == expected
