"""CTranslate2 and whisper.cpp: the checkpoint's own integers, in the programs that people run."""

import json
import os
import shutil
import struct
import subprocess

import numpy as np
import pytest
import torch
from helpers import TINY, babble, demo_audio, demo_rows, make_whisper, slow, with_pauses, write_table, write_wav
from huggingface_hub import snapshot_download

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.evaluation.spec import without_calibration_audio
from whisperq.quantization.head import round_table
from whisperq.reporting.privacy import public_files, public_provenance
from whisperq.runtimes import base
from whisperq.runtimes.ggml.container import tensor_name
from whisperq.runtimes.variant import Variant
from whisperq.scoring.error_counts import count_errors


def hears_the_demo(text, clips=1):
    score = count_errors(" ".join(said for _, said in demo_rows(clips)), text, "en")
    return score.errors / score.words < 0.2


@pytest.fixture(scope="module")
def exported(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")

    def export(recipe, target):
        if not (out := folder / f"{recipe}-{target}").exists():
            few = write_table(folder / "few.csv", ["path"], [[path] for path, _ in demo_rows(3, "calibration")])
            source = TINY if recipe == "float" else tiny_run[0] / recipe
            whisperq.export(source, target, out=out, calibration=few if recipe == "w4a16" else None)
        return out

    return export


def read_ctranslate2(path):
    def text():
        return file.read(struct.unpack("<H", file.read(2))[0])[:-1].decode()

    found = {}
    with path.open("rb") as file:
        file.read(4), text(), file.read(4)
        for _ in range(struct.unpack("<I", file.read(4))[0]):
            name, rank = text(), file.read(1)[0]
            *size, kind, length = struct.unpack(f"<{rank}IBI", file.read(4 * rank + 5))
            found[name] = np.frombuffer(file.read(length), ["f4", "i1", "i2", "i4", "f2"][kind]).reshape(size)
    return found


def read_ggml(path):
    """Name -> (integers, scales), for the tensors in blocks."""

    def ints(count):
        return struct.unpack(f"<{count}i", file.read(4 * count))

    found = {}
    with path.open("rb") as file:
        file.read(4 * np.prod(ints(14)[-2:]))
        for _ in range(ints(1)[0]):
            file.read(ints(1)[0])
        while file.peek(1):
            rank, length, kind = ints(3)
            size, name = ints(rank)[::-1], file.read(length).decode()
            content = file.read(np.prod(size) * {0: 128, 1: 64, 2: 18, 8: 34}[kind] // 32)
            if kind > 1:
                blocks = np.frombuffer(content, [("scale", "<f2"), ("bytes", "u1", 16 if kind == 2 else 32)])
                values = blocks["bytes"]
                values = np.hstack([values & 15, values >> 4]).astype("i1") - 8 if kind == 2 else values.astype("i1")
                found[name] = values.reshape(size), blocks["scale"].repeat(32).reshape(size)
    return found


def test_ctranslate2_holds_the_checkpoints_integers(tiny_run, exported):
    weights, stored = (
        open_checkpoint(tiny_run[0] / "w8a8").weights,
        read_ctranslate2(exported("w8a8", "ctranslate2") / "model.bin"),
    )
    products = {
        "self_attention/linear_0": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        "self_attention/linear_1": ["self_attn.out_proj"],
        "attention/linear_0": ["encoder_attn.q_proj"],
        "attention/linear_1": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
        "attention/linear_2": ["encoder_attn.out_proj"],
        "ffn/linear_0": ["fc1"],
        "ffn/linear_1": ["fc2"],
    }
    checked = []
    for side, index, product in np.broadcast(*np.ix_(["encoder", "decoder"], range(4), list(products))):
        if (name := f"{side}/layer_{index}/{product}/weight") in stored:
            layers = [weights.linear(f"model.{side}.layers.{index}.{part}") for part in products[product]]
            assert np.array_equal(stored[name], np.vstack([layer.values for layer in layers]))
            np.testing.assert_allclose(
                1 / stored[f"{name}_scale"], np.vstack([one.scales for one in layers])[:, 0], 1e-6
            )
            checked += layers
    assert len(checked) == len(weights.schemes) and min(layer.values.min() for layer in checked) == -128


@pytest.mark.parametrize("recipe", ["w8a8", "w4a16"])
def test_ggml_holds_the_checkpoints_integers(tiny_run, exported, recipe):
    weights, stored = (
        open_checkpoint(tiny_run[0] / recipe).weights,
        read_ggml(exported(recipe, "ggml") / "ggml-model.bin"),
    )
    assert len(stored) == len(weights.schemes) + 1
    for name in weights.schemes:
        values, scales = stored[tensor_name(f"{name}.weight")]
        assert np.array_equal(values, weights.linear(name).values)
        assert np.array_equal(values * scales.astype("f4"), weights.linear(name).dequantized())


@pytest.mark.parametrize(
    ("recipe", "target"),
    [slow("float", "ctranslate2"), ("w8a8", "ctranslate2"), slow("float", "ggml"), ("w4a16", "ggml")],
)
def test_each_runs_in_its_own_runtime(tiny_run, exported, recipe, target):
    model = whisperq.load(exported(recipe, target))
    assert (model.execution.runtime, model.execution.scheme, model.execution.kernels) == (target, recipe, "native")
    assert ("token embedding" in str(model.execution.deviations)) == (recipe != "float")
    [audio] = demo_audio(1)
    short, long = model.transcribe_batch([audio, with_pauses(demo_audio(7))], [None, "en"])
    assert short.language == "en" and hears_the_demo(short.text) and hears_the_demo(long.text, 7)
    assert len(long.segments) > 3 and long.segments[-1].end > 30
    limited = model.transcribe(audio, "en", max_tokens=3, prompt="The harbour.")
    assert (limited.generated_tokens, limited.stop_reason) == (3, "max_tokens")
    with pytest.raises(whisperq.InputError, match="no time limit"):
        model.transcribe(audio, timeout=9)


def test_faster_whisper_opens_it_offline_with_word_times(tiny_run, exported):
    from faster_whisper import WhisperModel

    model = WhisperModel(str(exported("w8a8", "ctranslate2")), "cpu", local_files_only=True)
    segments, info = model.transcribe(demo_audio(1)[0], word_timestamps=True)
    words = [word for segment in segments for word in segment.words]
    assert model.model.compute_type.startswith("int8") and info.language == "en"
    assert hears_the_demo("".join(word.word for word in words))
    assert [word.start for word in words] == sorted(word.start for word in words) and words[-1].start > 3


@pytest.fixture(scope="module")
def like_large_v3(tmp_path_factory):
    """128 mels, the added language, and a teacher's alignment heads, on one small random layer."""
    folder = tmp_path_factory.mktemp("v3")
    make_whisper(
        folder,
        mels=128,
        encoder_layers=1,
        decoder_layers=1,
        vocab_size=51866,
        max_target_positions=448,
        encoder_ffn_dim=512,
        decoder_ffn_dim=512,
    )
    content = json.loads(open_checkpoint(snapshot_download(TINY, local_files_only=True)).vocabulary.tokenizer.to_str())
    for token in content["added_tokens"]:
        token["id"] += token["id"] >= 50358
    content["added_tokens"].insert(101, content["added_tokens"][100] | {"id": 50358, "content": "<|yue|>"})
    (folder / "tokenizer.json").write_text(json.dumps(content))
    (folder / "generation_config.json").write_text(json.dumps({"alignment_heads": [[25, 6]]}))
    return folder


@pytest.mark.parametrize("target", ["ctranslate2", "ggml"])
def test_a_model_with_128_mels_gives_the_checkpoints_first_token(like_large_v3, tmp_path, target):
    export = whisperq.export(like_large_v3, target, out=tmp_path / "out").folder
    [audio] = demo_audio(1)
    assert (
        len({whisperq.load(model).transcribe(audio, "yue", max_tokens=1).tokens for model in (export, like_large_v3)})
        == 1
    )
    if target == "ctranslate2":
        from faster_whisper import WhisperModel

        model = WhisperModel(str(export), "cpu", local_files_only=True)
        segments, _ = model.transcribe(audio, "en", beam_size=1, temperature=0, word_timestamps=True, max_new_tokens=20)
        assert model.feature_extractor.mel_filters.shape[0] == 128 and next(segments).words


@pytest.mark.skipif(not shutil.which("whisper-cli"), reason="needs whisper.cpp's own program")
@pytest.mark.parametrize("recipe", ["float", "w8a8", "w4a16"])
def test_whisper_cli_runs_it(tiny_run, exported, tmp_path, recipe):
    clip = write_wav(tmp_path / "a.wav", demo_audio(1)[0])
    command = ["whisper-cli", "-m", exported(recipe, "ggml") / "ggml-model.bin", "-f", clip, "-nt", "-t", "1"]
    assert hears_the_demo(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def test_the_4_bit_heads_audio_is_remembered_and_stays_private(tiny_run, exported):
    export = open_checkpoint(exported("w4a16", "ggml"))
    with selecting() as select:
        clips = select.evaluation(export.folder.with_name("few.csv"), None)
    export.provenance.calibration.recordings.clear()  # so that only the head's can count
    with pytest.raises(whisperq.InputError, match="was calibrated on all of"):
        without_calibration_audio(clips, [Variant(export)])
    public = public_files(export, public_provenance(export.provenance, None, None))["whisperq.json"].decode()
    assert not any(clip.recording.digest in public for clip in clips.clips)


def test_the_4_bit_head_beats_plain_rounding_on_unseen_inputs():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((500, 64), np.float32)
    seen, unseen = rng.standard_normal((2, 300, 64), np.float32) + 5 * rng.standard_normal(64, np.float32)
    blocks = table.reshape(-1, 32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    plain = (np.rint(blocks / scales).clip(-8, 7) * scales).reshape(table.shape)
    ours = round_table(table, torch.tensor(seen))
    assert np.square(unseen @ (ours.dequantized() - table).T).sum() < 0.3 * np.square(unseen @ (plain - table).T).sum()
    assert np.array_equal(ours.scales, ours.scales.astype("f2")) and set(ours.values.flat) == set(range(-8, 8))


def test_a_missing_extra_is_named(small_model, monkeypatch):
    monkeypatch.setattr(base, "find_spec", lambda name: None)
    with pytest.raises(whisperq.InputError, match=r"pip install '\.\[ctranslate2\]'"):
        whisperq.load(small_model, "ctranslate2")


def test_a_cut_file_is_refused_and_a_named_one_is_taken(tiny_run, exported, tmp_path):
    path = shutil.copytree(exported("w8a8", "ggml"), tmp_path / "copy") / "ggml-model.bin"
    assert whisperq.load(path).transcribe(babble(0, 0.05), "en").stop_reason == "eos"
    os.truncate(path, 100)
    with pytest.raises(whisperq.InputError, match="another size"):
        whisperq.load(path)
