"""The torch runtime's device loop, run on a CPU."""

from contextlib import nullcontext
from operator import call

import numpy as np
import pytest
import torch
from helpers import SHAPES, TINY, babble, demo_audio, make_whisper, slow, with_pauses
from torch._dynamo.testing import CompileCounter
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding import Model, Options, Rules, Thinning, Window
from whisperq.decoding.rules import log_total
from whisperq.decoding.transcript import SETUP, Stopwatch
from whisperq.evaluation import worker
from whisperq.runtimes import Variant
from whisperq.runtimes.torch.linear import Target
from whisperq.runtimes.torch.loop import DeviceEngine, bucket_rows
from whisperq.runtimes.torch.network import Network
from whisperq.runtimes.torch.program import Picker, Program, Store
from whisperq.runtimes.torch.replay import Compiler, compiler_obstacle

# Meta tensors have shapes and no values, and torch checks them by CUDA's rules, also in a build without CUDA.
H100 = Target(torch.device("meta"), (9, 0))


def both_loops(folder, fold, run=call, merge=None):
    host = whisperq.load(folder, "torch", fold=fold, merge=merge)
    engine = DeviceEngine(host.engine.steps, host.checkpoint.vocabulary, run)
    engine.thinning = host.engine.thinning
    return host, Model(engine, host.checkpoint)


def outcomes(model, audios, language=None, **options):
    results = model.transcribe_batch(audios, language, **options)
    return [(result.tokens, result.language, result.stop_reason) for result in results]


@pytest.mark.parametrize(
    ("shape", "fold", "merge"), [("large-v3", 16, 50), ("distil.en", None, None), slow("base", None, 50)]
)
def test_the_device_loop_equals_the_hosts(tmp_path, shape, fold, merge):
    host, device = both_loops(make_whisper(tmp_path, **SHAPES[shape], max_target_positions=70), fold, merge=merge)
    # Whole buckets, so that both fold alike. The sizes go up and down, since programs share their memory.
    for count, seconds, options in ((1, 5, {}), (9, 2.5, {"max_tokens": 11}), (2, 5, {"timestamps": True}), (1, 5, {})):
        audios, languages = [babble(seed, seconds) for seed in range(count)], ([None, "en", None] * 3)[:count]
        assert outcomes(device, audios, languages, **options) == outcomes(host, audios, languages, **options)


def test_the_device_loop_follows_the_hosts_through_real_speech():
    host, device = both_loops(TINY, None)
    audios = [audio[: 30_000 * (1 + at)] for at, audio in enumerate(demo_audio(2))]
    expected = outcomes(host, audios, prompt="A talk about the weather.")
    assert outcomes(device, audios, prompt="A talk about the weather.") == expected
    assert len({len(tokens) for tokens, _, _ in expected}) == 2


@pytest.mark.slow
def test_the_device_loop_follows_the_hosts_through_a_long_recording():
    host, device = both_loops(TINY, None)
    long = [with_pauses(demo_audio(12))[: 34 * 16_000]]
    assert len(long[0]) > 30 * 16_000 and outcomes(device, long, "en") == outcomes(host, long, "en")


@pytest.mark.parametrize("timestamps", [False, True])
def test_the_picker_obeys_the_hosts_rules(small_model, timestamps):
    checkpoint, rng = open_checkpoint(small_model), np.random.default_rng(0)
    vocabulary, size = checkpoint.vocabulary, checkpoint.shape.vocabulary
    picker = Picker(Network(checkpoint.weights, Target.of("cpu")), vocabulary, timestamps)
    rules = Rules(vocabulary, 48, Options(timestamps), Window(babble(0), "en"))
    kinds = set()
    for _ in range(40):
        prefix, tokens = rules.prefix(Window(babble(0), "en"), "en"), []
        for _ in range(10):
            logits = rng.normal(0, 3, size).astype(np.float32)
            logits[: vocabulary.no_timestamps + 1] += rng.choice([0, 4, 12])
            logits[max(tokens, default=0)] += rng.choice([0, 20])  # the same time again is allowed only after a text
            before, last = [*prefix, *tokens][-2:]
            state = [torch.tensor([[value]]) for value in (last, before, max(tokens, default=0))]
            found, logprob = picker(torch.tensor(logits[None]), torch.tensor([len(tokens)]), *state)
            tokens.append(rules.pick(logits, tokens))
            assert found == tokens[-1] and logprob.item() == pytest.approx(logits[found] - log_total(logits), abs=1e-4)
            kinds.add(tuple(map(vocabulary.is_timestamp, tokens[-2:])))
    assert not timestamps or {(True, True), (True, False), (False, True), (False, False)} <= kinds


def test_batch_sizes_share_a_few_shapes():
    assert len({bucket_rows(count) for count in range(1, 65)}) == 20
    assert all(count <= bucket_rows(count) < 1.25 * count for count in range(1, 300))


@pytest.mark.slow
def test_new_lengths_and_batch_sizes_compile_nothing_new(tmp_path):
    torch.compiler.reset()
    counter, folder = CompileCounter(), make_whisper(tmp_path, max_target_positions=80, encoder_layers=1)
    (_, eager), (_, compiled) = (both_loops(folder, 16, run, 50) for run in (call, Compiler(counter)))
    options = {"timestamps": True, "max_tokens": 70}
    for count in (1, 2):
        audios = [babble(seed, 3) for seed in range(count)]
        assert outcomes(compiled, audios, **options) == outcomes(eager, audios, **options)
    compiles = counter.frame_count
    for count, seconds in ((1, 6), (3, 11), (9, 1), (1, 17)):
        compiled.transcribe_batch([babble(seed, seconds) for seed in range(count)], **options | {"max_tokens": 3})
    assert counter.frame_count == compiles <= 16


def test_the_device_loop_gives_the_hosts_scores():
    host, device = both_loops(TINY, None)
    windows = [Window(audio[:40_000], language) for audio, language in zip(demo_audio(2), (None, "en"), strict=True)]
    options, watch = Options(timestamps=True, max_tokens=8, scores=True, languages=("en", "de")), Stopwatch()
    pairs = zip(
        host.engine.decode(windows, options, Stopwatch()), device.engine.decode(windows, options, watch), strict=True
    )
    assert SETUP in watch.seconds  # so it was not handed to the host's loop
    for expected, found in pairs:
        assert found.tokens == expected.tokens and found.chances == pytest.approx(expected.chances, abs=1e-4)
        assert found.logprobs == pytest.approx(expected.logprobs, abs=1e-3) and found.logprobs
        assert found.no_speech == pytest.approx(expected.no_speech, rel=1e-2)


def test_a_warm_engine_keeps_its_graphs_and_records_no_usual_call(tmp_path, monkeypatch):
    monkeypatch.setattr("whisperq.runtimes.torch.loop._BUCKET_SAMPLES", 15 * 16_000)
    host, device = both_loops(make_whisper(tmp_path, encoder_layers=1, decoder_layers=1, max_target_positions=80), 16)
    device.engine.warm_up(2)
    recorded = dict(device.engine._programs)
    for seconds, options in (([15], {}), ([30, 30], {"timestamps": True}), ([15, 15], {})):
        audios = [babble(seed, own) for seed, own in enumerate(seconds)]
        assert not any(SETUP in each.stages_s for each in device.transcribe_batch(audios, **options))
        assert outcomes(device, audios, **options) == outcomes(host, audios, **options)
    assert device.engine._programs == recorded


def test_a_frozen_compiler_runs_a_new_shape_as_it_is():
    compiler = Compiler(counter := CompileCounter())
    assert compiler(lambda x: x + 1, torch.ones(3)).tolist() == [2] * 3
    compiler.frozen = True
    assert compiler(lambda x: x * 3, torch.ones(1)).tolist() == [3] and counter.frame_count == 1


def test_a_host_with_no_c_compiler_is_not_compiled_for(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert compiler_obstacle(torch.device("cuda")) == "there is no C compiler"


def test_cudnn_is_kept_from_every_attention(small_model, monkeypatch):
    allowed, attend = [], torch.nn.functional.scaled_dot_product_attention

    def spy(*given, **named):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*given, **named)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    for model in both_loops(small_model, None):
        model.transcribe(babble(0), max_tokens=2)
    assert allowed and not any(allowed) and torch.backends.cuda.cudnn_sdp_enabled()


def test_a_batch_that_keeps_compiling_is_not_timed(small_model, monkeypatch):
    _, device = both_loops(small_model, None)
    monkeypatch.setattr(worker, "open_model", lambda *_, **__: device)
    _, transcribe = worker.load(worker.to_message(Variant(open_checkpoint(small_model), "torch", "cpu", 1)))
    request = {"languages": ["en"], "batch_size": 1}
    assert set(transcribe(request, [babble(0)])["clips"][0]["stages_ms"]) == {"features", "encoder", "decoder"}

    decode = device.engine.decode
    monkeypatch.setattr(device.engine, "decode", lambda *given: device.engine._programs.clear() or decode(*given))
    with pytest.raises(whisperq.WhisperqError, match="still compiles"):
        transcribe(request, [babble(0)])


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.append((operator.overloadpacket.__name__, args))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("scheme", "kernel"), [("w8a8", "_int_mm"), ("fp8", "_scaled_mm"), ("w4a16", "_weight_int4pack_mm")]
)
@torch.no_grad()
def test_a_cards_kernels_get_the_shapes_that_they_demand(quantized, scheme, kernel, rows):
    """Any wait on the host for a value would raise too."""
    checkpoint = open_checkpoint(quantized[scheme])
    assert checkpoint.shape.vocabulary % 8  # as awkward as 51,865
    # torch's rule for the int4 kernel reads an attribute that only a FakeTensor has.
    with FakeTensorMode(allow_non_fake_inputs=True) if scheme == "w4a16" else nullcontext():
        network, vocabulary = Network(checkpoint.weights, H100), checkpoint.vocabulary
        layout = Thinning(16, merge=50).lay_out(80_000, checkpoint.shape.encoder_layers)
        program = Program(network, vocabulary, Store.of(network, rows, True), rows, layout, call)
        picker = Picker(network, vocabulary, timestamps=True)
        with Calls() as calls:
            program.encode()
            program.detect()
            program.prefill(picker, 4, 48)
            program.step(picker, 48)
    assert len(network.head.weight) % 16 == 0
    products = [args[:2] for name, args in calls.seen if name == kernel]
    assert len(products) >= 2 * 6
    for left, right in products:
        assert left.is_contiguous() and left.shape[1] % 16 == 0
        if kernel == "_weight_int4pack_mm":
            assert left.dtype == torch.bfloat16
        else:
            assert right.t().is_contiguous() and right.shape[1] % 16 == 0
            assert kernel != "_int_mm" or left.shape[0] > 16
