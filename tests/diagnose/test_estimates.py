import time

import pytest
import torch
import transformers
from helpers import TINY, TURBO
from torch.utils.flop_counter import FlopCounterMode

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.diagnose.hardware import GPUS, known_gpu, measure_rates
from whisperq.diagnose.work import STANDARD_SHAPES, decoder_step, encoder_pass


def model_without_weights(shape):
    config = transformers.WhisperConfig(**shape.to_config(), attn_implementation="eager")
    with torch.device("meta"):
        return transformers.WhisperForConditionalGeneration(config).eval()


@pytest.mark.parametrize("name", [TINY, TURBO])
def test_operation_counts_equal_torchs(name):
    shape = STANDARD_SHAPES[name]
    model, token = model_without_weights(shape), torch.zeros(1, 1, dtype=torch.int64, device="meta")
    with FlopCounterMode(display=False) as first:
        output = model(torch.empty(1, shape.mels, 3000, device="meta"), decoder_input_ids=token, use_cache=True)
    with FlopCounterMode(display=False) as second:
        encoded = (output.encoder_last_hidden_state,)
        model(encoder_outputs=encoded, decoder_input_ids=token, past_key_values=output.past_key_values)
    parts = [encoder_pass(shape), decoder_step(shape, length=1), decoder_step(shape, length=2)]
    encoder, one, two = (part.linear_ops + part.other_ops for part in parts)
    assert (first.get_total_flops(), second.get_total_flops()) == (encoder + one, two)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        (TURBO, 809),
        ("openai/whisper-large-v3", 1543),
        ("distil-whisper/distil-large-v3", 756),
        ("openai/whisper-small", 242),
    ],
)
def test_the_built_in_shapes_have_the_published_sizes(name, millions):
    assert round(STANDARD_SHAPES[name].float16_bytes / 2e6) == millions


def test_a_built_in_shape_equals_the_real_one():
    assert STANDARD_SHAPES[TINY] == open_checkpoint(TINY).shape


def test_fp8_on_an_a100_saves_no_arithmetic():
    plain, _, _, fp8 = whisperq.explain(TURBO, "a100", batch_size=1).schemes
    assert fp8.kernels == "weight-only" and fp8.encoder.compute_ms == plain.encoder.compute_ms
    assert fp8.weight_bytes < 0.6 * plain.weight_bytes


def test_a_batch_that_does_not_fit_is_marked():
    assert [
        found.fits for found in whisperq.explain("openai/whisper-large-v3", "t4", batch_size=[1, 64]).schemes[::4]
    ] == [True, False]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA A100-PCIE-40GB", "a100-40gb"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("Tesla T4", "t4"),
        ("NVIDIA L40S", None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
    ],
)
def test_the_drivers_name_finds_the_card(name, key):
    assert known_gpu(name) == GPUS.get(key)


def test_fp8_is_timed_on_its_own_kernel(monkeypatch):
    product = torch._scaled_mm
    monkeypatch.setattr(torch, "_scaled_mm", lambda *given, **named: (time.sleep(0.02), product(*given, **named)))
    _, int8, fp8, _ = measure_rates("cpu", 32, has_fp8=True)
    assert fp8 <= 2 * 32**3 / 0.02 < int8
    assert measure_rates("cpu", 32, has_fp8=False)[2] is None
