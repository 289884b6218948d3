"""Our side of the vLLM runtime, with a stand-in for vLLM in another interpreter and for the GPU's driver."""

import html
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from math import ceil
from types import SimpleNamespace

import pytest
from command_line import cli
from helpers import ROOT, babble, write_program, write_recipe

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.techniques import just
from whisperq.diagnose.work import STANDARD_SHAPES
from whisperq.evaluation import runner
from whisperq.options import Placement
from whisperq.runtimes import base
from whisperq.runtimes.placing import place
from whisperq.runtimes.table import RUNTIMES
from whisperq.runtimes.variant import Variant
from whisperq.runtimes.vllm import unreachable_layers
from whisperq.runtimes.vllm.settings import Settings, hub_command, paged_cache_bytes


@pytest.fixture
def python(tmp_path):
    """It has vLLM and NumPy, and cannot import whisperq or torch."""
    for name in ("whisperq", "torch"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    search = shlex.quote(f"{ROOT / 'tests/support/fake_vllm'}:{tmp_path}")
    return write_program(tmp_path / "python", f'PYTHONPATH={search} exec {shlex.quote(sys.executable)} "$@"')


def test_long_audio_is_split_and_its_language_detected(small_model, python):
    result = whisperq.load(small_model, runtime_python=python).transcribe(babble(0, 45))
    assert (result.language, result.stop_reason, result.windows) == ("de", "eos", 2)
    assert sum(map(int, result.text.split())) in (449, 450)


@pytest.mark.parametrize(
    ("name", "capability", "kernel", "kernels"),
    [
        ("NVIDIA A100-SXM4-80GB", "8.0", "MarlinFP8ScaledMMLinearKernel", "weight-only"),
        ("NVIDIA H100 80GB HBM3", "9.0", "CutlassFP8ScaledMMLinearKernel", "native"),
    ],
)
def test_compare_on_a_gpu(small_model, python, card, tmp_path, name, capability, kernel, kernels):
    card(name, capability, kernel)
    report = whisperq.compare(
        small_model, data="demo", limit=1, recipes="fp8", runtime_python=python, out=tmp_path / "out"
    )
    assert [row.name for row in report.variants] == ["float", "fp8", "vllm-fp8", "float@32", "fp8@32", "vllm-fp8@32"]
    assert ([choice.batch_size for choice in report.choices], report.environment["gpu"]) == ([1, 32], name)
    for row in report.variants[1:3]:
        assert (row.runtime, row.device, row.kernels, row.peak_memory_bytes) == ("vllm", "cuda", kernels, 1000)
        assert f"kernels: {kernel}" in row.deviations and row.estimated_floor_ms
    assert "--quantization fp8_per_tensor " in report["vllm-fp8"].serve_command
    assert "--max-num-seqs 32 --max-num-batched-tokens 48000 " in report["float"].serve_command


def run_in_a_shell(command, folder):
    """(OMP_NUM_THREADS, the arguments) that `vllm` would get"""
    write_program(folder / "vllm", 'printf "%s\\n" "$OMP_NUM_THREADS" "$@"')
    done = subprocess.run(["/bin/sh", "-c", command], env={"PATH": folder}, cwd=folder, capture_output=True, text=True)
    threads, *arguments = done.stdout.splitlines()
    return threads, arguments


def test_features_are_a_parallel_stage_and_every_view_says_how_to_serve(small_w8a8, python, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_CLIPS_AT_ONCE", "2")
    folder, out = shutil.copytree(small_w8a8, tmp_path / "secret's ```$(model) <b>"), tmp_path / "out"
    options = {"data": "demo", "limit": 2, "batch_size": 2, "threads": 3, "runtime_python": python}
    [row] = whisperq.evaluate(folder, out=out, **options).variants
    assert row.stages_ms["features"] > 0 and (row.stages_ms["encoder"], row.stages_ms["decoder"]) == (None, None)

    command = json.loads((out / "report.json").read_text())["variants"][0]["serve_command"]
    assert f"\n````sh\n{command}\n````\n" in (out / "report.md").read_text()
    assert html.unescape(re.findall("<pre>([^<]*)</pre>", (out / "report.html").read_text())[1]) == command
    threads, (serve, model, *flags) = run_in_a_shell(command, tmp_path)
    given = dict(zip(flags[::2], flags[1::2], strict=True))
    assert (threads, serve, model, given["--api-server-count"]) == ("3", "serve", str(folder), "2")
    assert (given["--max-num-batched-tokens"], json.loads(given["--limit-mm-per-prompt"])) == ("3000", {"audio": 1})

    card = whisperq.publish(folder, "team/model", report=out, revision="int8", dry_run=True).card
    published = re.search("```sh\n(.*)\n", card)[1]
    assert run_in_a_shell(published, tmp_path) == ("3", ["serve", "team/model", "--revision", "int8", *flags])
    assert "secret" not in card


def test_on_a_gpu_the_feature_workers_share_the_threads_and_no_card_is_published(small_model, card):
    card("NVIDIA H100", "9.0")
    one = Variant(open_checkpoint(small_model), "vllm", "cuda", threads=16)
    alone, batched = (RUNTIMES["vllm"].serve_command(each) for each in (one, replace(one, batch_size=32)))
    assert re.fullmatch("OMP_NUM_THREADS=8 CUDA_VISIBLE_DEVICES=0 vllm .* --api-server-count 1", alone)
    assert re.fullmatch(
        "OMP_NUM_THREADS=1 vllm serve a/b --dtype .* --api-server-count 8", hub_command("a/b", None, batched)
    )
    assert hub_command("a/b", None, "edited by hand") is None


def test_the_cache_is_the_batchs_own_in_whole_pages():
    shape = STANDARD_SHAPES["openai/whisper-large-v3"]
    model = SimpleNamespace(shape=shape, weights=SimpleNamespace(schemes={}))
    reserved = paged_cache_bytes(SimpleNamespace(checkpoint=model, on_gpu=True, batch_size=32))
    position = shape.decoder_layers * 2 * shape.width * 2  # bytes
    for page in (16, 32, 64, 128):
        assert reserved // (page * position) >= 32 * (ceil(1500 / page) + ceil(448 / page)) + 1
    assert reserved < 1.06 * shape.cache_bytes(32, 2)


@pytest.mark.parametrize(
    ("features", "types"),
    [(["avx512f"], ["float32", "float32", "bfloat16", "bfloat16"]), (["avx512f", "avx512_bf16"], ["bfloat16"] * 4)],
)
def test_float_is_not_slowed_by_a_type_that_the_cpu_lacks(quantized, monkeypatch, features, types):
    monkeypatch.setattr("whisperq.runtimes.vllm.settings.cpu_features", lambda: features)
    models = [open_checkpoint(quantized[scheme]) for scheme in ("float", "w8a8", "w4a16", "fp8")]
    found = [Settings.of(Variant(model, "vllm", "cpu", 1), 0).arguments for model in models]
    assert [each["dtype"] for each in found] == types
    assert found[0]["kv_cache_memory_bytes"] == found[2]["kv_cache_memory_bytes"] * (1 + (types[0] == "float32"))


@pytest.mark.parametrize(
    ("runtime", "device", "caches"), [("vllm", "cuda", 1), ("torch", "cuda", 1), ("onnx", "cpu", 2)]
)
def test_a_second_cache_is_counted_only_where_one_is_held(small_model, runtime, device, caches):
    model = open_checkpoint(small_model)
    held = RUNTIMES[runtime].cache_bytes(Variant(model, runtime, device, batch_size=32), model.shape, 2)
    assert round(held / model.shape.cache_bytes(32, 2)) == caches


def test_each_beam_is_counted_with_its_own_past_and_not_with_the_audio(small_model):
    model, runtime = open_checkpoint(small_model), RUNTIMES["torch"]
    one, five = (
        runtime.memory_needed(Variant(model, "torch", "cuda", techniques=just(beam_size=size))) for size in (1, 5)
    )
    assert five - one == 4 * (2 * 2 * 48 * 128 * 2)  # layers, keys and values, positions, width, bytes


def test_fp8_on_a_cpu_is_emulated_and_its_memory_unknown(quantized, python):
    model = whisperq.load(quantized["fp8"], runtime_python=python)
    assert (model.execution.kernels, model.engine.peak_memory_bytes()) == ("emulated", None)


@pytest.mark.parametrize(("installed", "runtime"), [(True, "vllm"), (False, "torch")])
def test_the_default_on_a_gpu(small_model, card, python, monkeypatch, installed, runtime):
    card("NVIDIA L4", "8.9")
    monkeypatch.setattr(base, "find_spec", lambda name: installed or None)
    monkeypatch.setattr("whisperq.system.gpu.torch_obstacle", lambda: None)
    monkeypatch.setattr(sys, "executable", str(python))
    chosen = place(Variant(open_checkpoint(small_model)), Placement())
    assert (chosen.runtime, chosen.device) == (runtime, "cuda")


def test_variants_share_a_card_or_alternate(small_model, card, monkeypatch):
    card("NVIDIA H100", "9.0")
    variants = [Variant(open_checkpoint(small_model), "vllm", "cuda", 1, batch_size=32, label=name) for name in "abc"]
    needed = RUNTIMES["vllm"].memory_needed(variants[0])
    assert Settings.of(variants[0], needed).arguments["gpu_memory_utilization"] < 0.1
    assert runner.fitting_together(variants) == [variants]
    monkeypatch.setattr(runner, "free_memory_bytes", lambda device: 2.5 * needed)
    assert runner.fitting_together(variants) == [variants[:2], variants[2:]]


@pytest.mark.parametrize(
    ("arguments", "wrong"),
    [
        ({"targets": ["Linear"]}, 0),
        ({"targets": [r"re:.*\.encoder\.layers\.1\.(.*\.)?fc1$"]}, 0),
        ({"targets": ["model.encoder.layers.1.fc1"]}, 1),
        ({"targets": ["Linear"], "ignore": ["proj_out", "model.encoder.layers.0.fc2"]}, 1),
        ({"targets": [r"re:.*\.decoder\.layers\.1\.(.*\.)?self_attn\.q_proj$"]}, 2),
    ],
)
def test_a_recipe_that_vllm_would_misread_is_refused(small_model, python, tmp_path, arguments, wrong):
    recipe = write_recipe(tmp_path / "r.yaml", scheme="W8A8", **arguments)
    folder = whisperq.quantize(small_model, recipe, out=tmp_path / "q").folder
    assert len(unreachable_layers(open_checkpoint(folder))) == wrong
    if wrong:
        with pytest.raises(whisperq.InputError, match="wrong scheme"):
            whisperq.load(folder, runtime_python=python)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--runtime", "vllm"], "'vllm' extra"),
        (["--runtime-python", "/no/such/python"], "is not a program"),
        (["--runtime", "vllm", "--fold", 16], "vllm runtime cannot fold"),
        (["--runtime", "torch", "--device", "cuda"], "needs a CUDA GPU"),
    ],
)
def test_what_is_missing_gets_one_line(small_model, tmp_path, options, message):
    done = cli("evaluate", small_model, "--data", "demo", "--limit", 1, "--out", tmp_path / "out", *options)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and message in line


def test_w4afp8_is_refused_off_an_h100_before_any_work(small_model, python, card, tmp_path):
    card("NVIDIA A100-SXM4-80GB", "8.0")
    with pytest.raises(whisperq.InputError, match=r"w4afp8 only on compute capability 9\.0"):
        whisperq.compare(small_model, data="demo", recipes="w4afp8", runtime_python=python, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_four_bit_weights_in_a_byte_each_are_kept_from_vllm_and_still_run(small_model, python, card, tmp_path):
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 128}}
    group["input_activations"] = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
    packed, loose = (
        whisperq.quantize(
            small_model, write_recipe(tmp_path / "r.yaml", config_groups={"g": group | own}), out=tmp_path / name
        ).folder
        for name, own in (("packed", {}), ("loose", {"format": "int-quantized"}))
    )
    assert len({whisperq.load(each).transcribe(babble(0)).tokens for each in (packed, loose)}) == 1
    card("NVIDIA H100 80GB HBM3", "9.0")
    assert whisperq.load(packed, runtime_python=python).execution.device == "cuda"
    with pytest.raises(whisperq.InputError, match="vLLM needs them packed"):
        whisperq.load(loose, runtime_python=python)
