import random
from types import SimpleNamespace

import pytest
import torch

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.diagnose.hardware import GPUS
from whisperq.options import DataOptions
from whisperq.quantization.calibration import prepare_calibration
from whisperq.quantization.search.auto import pick
from whisperq.quantization.search.plans import (
    Goal,
    blocks_of,
    checkpoint_bytes,
    choose,
    parse_size,
    recipe_text,
    trade_offs,
)
from whisperq.quantization.search.sensitivity import measure_sensitivity
from whisperq.runtimes.vllm import unreachable_layers


@pytest.fixture(scope="module")
def base(small_model):
    return open_checkpoint(small_model)


def plans_for(base, touchy=None):
    losses = {block: {4: 100 if block.name == touchy else 1, 8: 0.05, 16: 0} for block in blocks_of(base.shape)}
    return trade_offs(base, losses, GPUS["a100"])


def bits(plan):
    return {block.name: chosen for block, chosen in plan.widths.items()}


def test_bits_go_to_the_block_that_needs_them(base):
    chosen = bits(choose(plans_for(base, "decoder.1.mlp"), Goal("size", None, 10), 10))
    assert chosen.pop("decoder.1.mlp") == 8 and set(chosen.values()) == {4}


def test_for_speed_the_encoder_gets_int8_products_and_the_decoder_few_bytes(base):
    chosen = bits(choose(plans_for(base), Goal("speed", None, 100), 100))
    assert (chosen["encoder.0.mlp"], chosen["decoder.0.mlp"]) == (8, 4)


def test_the_size_limit_is_kept_even_where_the_budget_cannot_be(base):
    plans = plans_for(base)
    least = min(plan.size_bytes for plan in plans)
    for most in (least, 1.1 * least, 10 * least):
        plan = choose(plans, Goal("speed", most, 0), 0)
        assert plan.size_bytes <= most and set(plan.widths.values()) != {16}
    assert 16 in plan.widths.values()


def test_sensitivity_is_each_blocks_own(base, tmp_path):
    from safetensors.torch import load_file, save_file

    tensors = load_file(base.folder / "model.safetensors")
    for name in ("model.encoder.layers.0.fc2", "model.decoder.layers.1.self_attn.out_proj"):
        tensors[f"{name}.weight"] = torch.zeros_like(tensors[f"{name}.weight"])  # the block now adds only its bias
    for path in base.folder.glob("*.json"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    save_file(tensors, tmp_path / "model.safetensors", metadata={"format": "pt"})
    model = open_checkpoint(tmp_path)
    with selecting(DataOptions(language="en")) as select:
        found = measure_sensitivity(
            model, prepare_calibration(model, select.calibration("demo", 1), "model", 2).examples
        )
    assert {block.name for block in found if found[block][4] < 1e-6} == {"encoder.0.mlp", "decoder.1.self_attn"}
    assert all(loss[4] >= 10 * loss[8] for loss in found.values())


def test_any_mixture_is_saved_as_planned_and_reaches_vllm(base, tmp_path, caplog):
    rng = random.Random(0)
    widths = {block: rng.choice((4, 8, 16)) for block in blocks_of(base.shape)}
    assert set(widths.values()) == {4, 8, 16}
    (tmp_path / "r.yaml").write_text(recipe_text(widths))
    made = whisperq.quantize(base.folder, tmp_path / "r.yaml", out=tmp_path / "q", calibration="demo", samples=1)
    saved = open_checkpoint(made.folder)
    schemes = {name: scheme.weights.bits for name, scheme in saved.weights.schemes.items()}
    assert schemes == {name: bits for block, bits in widths.items() for name, *_ in block.linears if bits < 16}
    assert unreachable_layers(saved) == [] and "vLLM would load wrongly" not in caplog.text
    assert 0 <= checkpoint_bytes(base.shape, widths, True) - made.size_bytes < 10_000


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (("holds", 0.1), ("holds", 0.0), (0, "confirmed")),
        (("unknown", 0.1), ("holds", 0.0), (1, "confirmed")),
        (("unknown", 0.4), ("unknown", 0.0), (0, "unconfirmed")),
        (("unknown", 0.6), ("unknown", 0.2), (1, "unconfirmed")),
        (("hurts", 3.0), ("unknown", 0.9), (1, "missed")),
    ],
)
def test_the_outcome_follows_the_unseen_clips(first, second, expected):
    rows = [SimpleNamespace(accuracy=accuracy, error_delta=delta) for accuracy, delta in (first, second)]
    assert pick(rows, SimpleNamespace(scoring=SimpleNamespace(budget=0.5, unusable=None))) == (
        rows[expected[0]],
        expected[1],
    )


def test_sizes():
    sizes = ["90", 90.0, "90MB", "90 mb", "0.09G", "1MiB", "500B"]
    assert list(map(parse_size, sizes)) == [90e6, 90e6, 90e6, 90e6, 90e6, 2**20, 500]
