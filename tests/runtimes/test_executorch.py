"""Our `.pte` files under other people's clients, and other people's under ours."""

import shutil

import numpy as np
import pytest
import torch
from command_line import cli, cli_process
from executorch.exir import to_edge
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.extension.pybindings.portable_lib import _load_for_executorch
from helpers import babble, make_whisper, step_logits, write_recipe, write_wav

import whisperq
from whisperq.checkpoint import open_checkpoint

pytestmark = pytest.mark.xdist_group("executorch")  # an export takes half a minute
TOKENS = [257, 40, 41, 42, 43, 44]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """(checkpoint, export), with 128 mels, and with W8A8, W4A16 and float layers."""
    folder = tmp_path_factory.mktemp("executorch")
    base = make_whisper(folder / "float", mels=128, encoder_layers=1, decoder_layers=1, init_std=0.05)
    groups = {
        "group_0": {
            "targets": ["re:.*_proj$"],
            "weights": {"num_bits": 8, "strategy": "channel"},
            "input_activations": {"num_bits": 8, "strategy": "token", "dynamic": True},
        },
        "group_1": {"targets": ["re:.*fc1$"], "weights": {"num_bits": 4, "strategy": "group", "group_size": 64}},
    }
    checkpoint = whisperq.quantize(base, write_recipe(folder / "r.yaml", config_groups=groups), out=folder / "q").folder
    done = cli_process(
        "export", checkpoint, "--to", "executorch", "--out", folder / "out", "--model-filename", "whisper_x.pte"
    )
    assert done.returncode == 0 and "bfloat16" in done.stdout and len(done.stderr.splitlines()) == 1, done.stderr
    return checkpoint, folder / "out"


def test_an_existing_client_gets_the_checkpoints_logits(made):
    checkpoint, out = made
    preprocessor, model = (
        _load_for_executorch(str(out / name)) for name in ("whisper_preprocessor.pte", "whisper_x.pte")
    )
    results = []
    for audio in (babble(0, 2), 0.01 * babble(1, 30), babble(0, 2)):
        [features] = preprocessor.forward([torch.tensor(audio)])
        hidden = model.run_method("encoder", [features])[0].to(torch.float32)
        steps = [[torch.tensor([[token]]), hidden, torch.tensor([at])] for at, token in enumerate(TOKENS)]
        results.append(np.concatenate([model.run_method("text_decoder", step)[0][0] for step in steps]))
        expected = step_logits(whisperq.load(checkpoint), audio, TOKENS)
        assert np.abs(results[-1] - expected).max() < 0.1 * expected.std()
    assert np.array_equal(results[0], results[2]) and np.abs(results[0] - results[1]).max() > expected.std()


def test_the_file_holds_the_checkpoints_integers(made):
    weights, content = open_checkpoint(made[0]).weights, (made[1] / "whisper_x.pte").read_bytes()
    assert {scheme.weights.bits for scheme in weights.schemes.values()} == {4, 8}
    for layer in map(weights.linear, weights.schemes):
        values = layer.values
        if layer.scheme.weights.bits == 4:
            unsigned = (values + 8).astype(np.uint8)
            values = unsigned[:, 0::2] | (unsigned[:, 1::2] << 4)
        else:
            assert layer.scales.tobytes() in content
        assert values.tobytes() in content, layer.name


def test_cross_attention_is_filled_once_and_stays_in_place(made):
    path = made[1] / "whisper_x.pte"
    model, hidden = _load_for_executorch(str(path)), torch.randn(1, 1500, 128)

    def second_step(later):
        model.run_method("text_decoder", [torch.tensor([[257]]), hidden, torch.tensor([0])])
        return model.run_method("text_decoder", [torch.tensor([[40]]), later, torch.tensor([1])])[0]

    assert torch.equal(second_step(hidden), second_step(torch.cat([hidden[:, :2], hidden[:, 2:] * torch.nan], 1)))
    [plan] = [
        plan for plan in deserialize_pte_binary(path.read_bytes()).program.execution_plan if plan.name == "text_decoder"
    ]
    operators = {operator.name for operator in plan.operators}
    assert "aten::index_put_" in operators and not operators & {
        "aten::copy_",
        "aten::index_put",
        "aten::mm",
        "aten::addmm",
    }
    assert {name.partition("::")[0] for name in operators} <= {"aten", "executorch_prim"}
    assert not model.method_meta("text_decoder").input_tensor_meta(1).is_memory_planned()


def test_our_runtime_has_the_limits_of_transcribe(made):
    model = whisperq.load(made[1])
    [given, detected] = model.transcribe_batch([babble(0), babble(0)], [model.transcribe(babble(0)).language, None])
    assert given.tokens == detected.tokens and given.stop_reason in ("repetition_guard", "max_tokens")
    assert model.transcribe(babble(0), max_tokens=2).generated_tokens == 2
    assert model.transcribe(babble(0), timeout=1e-9).stop_reason == "timeout"


@pytest.mark.slow
def test_a_strangers_bundle_needs_only_the_program_and_a_tokenizer(made, tmp_path):
    shutil.copy(made[1] / "whisper_x.pte", tmp_path)
    with pytest.raises(whisperq.InputError, match="--base-model"):
        whisperq.load(tmp_path)
    model = whisperq.load(tmp_path, base_model=made[0])
    assert (model.execution.scheme, model.execution.kernels) == ("unknown", "unknown")
    assert model.transcribe(babble(0), "en").tokens == whisperq.load(made[1]).transcribe(babble(0), "en").tokens
    shutil.copy(made[1] / "tokenizer.json", tmp_path)
    report = whisperq.evaluate(made[1], tmp_path, data="demo", limit=1, out=tmp_path / "report")
    assert (report.variants[1].float16_bytes, report.variants[1].kernels) == (None, "unknown")
    shutil.copy(made[1] / "whisper_x.pte", tmp_path / "other.pte")
    assert "Name one file" in cli("transcribe", tmp_path, write_wav(tmp_path / "a.wav", babble(0))).stderr


class Counting(torch.nn.Module):
    """After the prefix, it writes the tokens from 65 up, and ends after 67."""

    def __init__(self, last_only):
        super().__init__()
        self.last_only = last_only
        following = torch.full((1765,), 65)
        following[65:68] = torch.tensor([66, 67, 256])
        self.register_buffer("logits", torch.eye(1765)[following])

    def forward(self, features, ids):
        logits = torch.nn.functional.embedding(ids, self.logits) + 0 * features[:, :1, :1]
        return logits[:, -1:] if self.last_only else logits


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_program_with_one_forward(small_model, tmp_path, dynamic):
    shapes = (None, {1: torch.export.Dim("length", max=20)}) if dynamic else None
    inputs = torch.zeros(1, 80, 3000), torch.zeros(1, 20, dtype=torch.int32 if dynamic else torch.int64)
    program = to_edge(torch.export.export(Counting(dynamic), inputs, dynamic_shapes=shapes)).to_executorch()
    (tmp_path / "any name.pte").write_bytes(program.buffer)
    shutil.copy(small_model / "tokenizer.json", tmp_path)
    result = whisperq.load(tmp_path / "any name.pte").transcribe(babble(0))
    assert (result.tokens, result.stop_reason) == ((65, 66, 67), "eos")


def test_what_is_no_whisper_program_is_named(small_model, tmp_path):
    (tmp_path / "a.pte").write_bytes(b"version https://git-lfs")
    with pytest.raises(whisperq.InputError, match="not an ExecuTorch program"):
        whisperq.load(tmp_path, base_model=small_model)
    (tmp_path / "a.pte").write_bytes(
        to_edge(torch.export.export(torch.nn.ReLU(), (torch.ones(2),))).to_executorch().buffer
    )
    with pytest.raises(whisperq.InputError, match="needs encoder and text_decoder"):
        whisperq.load(tmp_path, base_model=small_model)
    with pytest.raises(whisperq.InputError, match="plain file name"):
        whisperq.export(small_model, "executorch", out=tmp_path / "out", model_filename="../a.pte")
