"""Every runtime in the table does what it declares, and refuses by name what it does not."""

import ast
import re
import shlex
import sys

import pytest
from helpers import ROOT, TINY, babble, decoded, demo_audio, slow, write_program

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding import GreedyEngine
from whisperq.decoding.techniques import TECHNIQUES, just
from whisperq.options import Placement
from whisperq.runtimes import EXPORTERS, RUNTIMES, Variant, open_model, place


@pytest.fixture
def variant(runtime, small_model, tmp_path):
    """Makes a placed variant of the smallest model that the runtime holds."""
    stand_in = shlex.quote(str(ROOT / "tests/support/fake_vllm"))
    python = write_program(tmp_path / "python", f'PYTHONPATH={stand_in} exec {shlex.quote(sys.executable)} "$@"')
    small = open_checkpoint(small_model)
    usual = open_checkpoint(TINY) if runtime.obstacle(small) else small

    def make(model=usual, device="cpu", **fields):
        placement = Placement(device, runtime_python=python if runtime.takes_python else None)
        return place(Variant(model, runtime.name, **fields), placement)

    return make


# An ExecuTorch export takes half a minute, and its own tests already make one.
CASES = [slow(runtime) if name == "executorch" else runtime for name, runtime in RUNTIMES.items()]


@pytest.mark.parametrize("runtime", CASES, ids=RUNTIMES)
def test_a_runtime_does_what_it_declares(runtime, variant, small_model, quantized, tmp_path):
    name, audio, plain = runtime.name, babble(0), variant()
    model = open_model(plain)
    assert (model.execution.runtime, model.execution.device, model.execution.scheme) == (name, "cpu", "float")
    assert runtime.prepare(plain) and model.execution.kernels == "native"
    assert set(runtime.versions(plain)) >= set(runtime.packages)
    assert runtime.memory_needed(plain) > runtime.fixed_bytes
    result = model.transcribe(audio, "en", max_tokens=4)
    assert (result.language, result.windows) == ("en", 1) and result.generated_tokens <= 4

    for declared, asked, refusal in (
        (runtime.timestamps, {"timestamps": True}, "no timestamp rules"),
        (runtime.timeout, {"timeout": 1e-9}, "no time limit"),
    ):
        if not declared:
            with pytest.raises(whisperq.InputError, match=f"The {name} runtime has {refusal}"):
                model.transcribe(audio, "en", **asked)
        elif "timeout" in asked:
            assert model.transcribe(audio, "en", **asked).stop_reason == "timeout"
        else:
            tokens = model.transcribe(demo_audio(1)[0], "en", max_tokens=8, **asked).tokens
            assert model.checkpoint.vocabulary.is_timestamp(tokens[0])

    examples = {"fold": 16, "merge": 50, "draft": small_model, "beam_size": 3, "vad": True}
    assert list(examples) == list(TECHNIQUES)
    assert isinstance(model.engine, GreedyEngine) or not runtime.steps
    for technique, setting in examples.items():
        if runtime.supports(technique):
            changed = open_model(variant(techniques=just(**{technique: setting}))).transcribe(audio, "en", max_tokens=4)
            assert changed.windows == (0 if technique == "vad" else 1)  # the noise is no speech
            assert technique != "draft" or changed.tokens == result.tokens
        else:
            with pytest.raises(whisperq.InputError, match=f"The {name} runtime {TECHNIQUES[technique].lacking}"):
                variant(techniques=just(**{technique: setting}))

    for checkpoint in map(open_checkpoint, quantized.values()):
        if runtime.holds(checkpoint.weights.schemes, checkpoint.shape) and not runtime.obstacle(checkpoint):
            assert variant(checkpoint).scheme == checkpoint.scheme
        else:
            with pytest.raises(whisperq.InputError, match=f"{name} cannot hold .* Use onnx"):
                variant(checkpoint)

    if "mps" not in runtime.devices:
        with pytest.raises(whisperq.InputError, match=f"The {name} runtime cannot use mps"):
            variant(device="mps")
    if "fp8" not in runtime.load_time_schemes:
        with pytest.raises(whisperq.InputError, match="Write MODEL,runtime=vllm,quantization=fp8"):
            variant(quantization="fp8")
    if name in EXPORTERS:
        bundle = open_checkpoint(runtime.bundle(plain.checkpoint))
        assert bundle.export_target == name
        assert all(re.fullmatch(runtime.weight_pattern, path.name) for path in bundle.weight_files)
    else:
        with pytest.raises(whisperq.InputError, match=f"no export to '{name}'"):
            whisperq.export(small_model, name, out=tmp_path / "export")


# These need the real model: CTranslate2 tells a multilingual one by the size of its vocabulary.
REAL = ("ctranslate2", "ggml")


@pytest.mark.parametrize(
    "runtime", [slow(each) if name in (*REAL, "executorch") else each for name, each in RUNTIMES.items()], ids=RUNTIMES
)
def test_a_runtime_times_words_samples_and_limits_detection_as_it_declares(runtime, variant):
    model = open_model(variant(open_checkpoint(TINY)) if runtime.name in REAL else variant())
    audio = demo_audio(1)[0][:32_000]
    for declared, asked, refusal in (
        (runtime.word_times, {"word_timestamps": True}, "cannot time words"),
        (runtime.sampling, {"temperature": 1}, "cannot sample"),
    ):
        if not (declared or runtime.steps):
            with pytest.raises(whisperq.InputError, match=f"The {runtime.name} runtime {refusal}"):
                model.transcribe(audio, "en", **asked)
    plain = decoded(model, [audio], max_tokens=6)[0].tokens
    if runtime.word_times or runtime.steps:
        [timed] = decoded(model, [audio], max_tokens=6, words=True)
        assert timed.tokens == plain and len(timed.times) == len(timed.logprobs) == len(plain)
    [hot] = decoded(model, [audio], max_tokens=6, temperature=2, scores=True)
    assert hot.tokens != plain and len(hot.logprobs) in (0, len(hot.tokens))
    for among in (("de", "zh"), ("en", "zh"), ("de", "en")):
        assert decoded(model, [audio], None, max_tokens=1, languages=among)[0].language in among


def test_ggml_refuses_more_beams_than_it_has():
    with pytest.raises(whisperq.InputError, match="at most 8 beams"):
        whisperq.load(TINY, "ggml", beam_size=9)


def test_no_code_outside_a_runtimes_folder_tests_its_name():
    names, found = {*RUNTIMES, "server"}, []
    for path in (ROOT / "whisperq").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare):
                words = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
                found += [f"{path.name}:{node.lineno}" for name in words & names if path.parent.name != name]
    assert not found
