"""`--current SPEC`: each kind is placed, is run by its own program, and is refused by name."""

import json
import shutil
import socket
from dataclasses import replace

import numpy as np
import pytest
from helpers import TINY, babble, demo_audio, make_whisper, with_pauses
from loopback import Handler, serving
from stock_models import stock_ct2, stock_ggml
from tokenizers import Tokenizer

import whisperq
from whisperq import InputError
from whisperq.checkpoint import open_checkpoint
from whisperq.evaluation import worker
from whisperq.evaluation.current import check_runs, place_current
from whisperq.evaluation.plan import parse_variant
from whisperq.options import Placement
from whisperq.runtimes import ALL_RUNTIMES, RUNTIMES, base, runtime_of
from whisperq.runtimes.ctranslate2.files import with_tokenizer

PROMPT = "The Library will lend you a Telescope."  # the first demo clip then gets these capitals


@pytest.fixture(scope="module")
def ct2(tmp_path_factory):
    return stock_ct2(TINY, tmp_path_factory.mktemp("stock") / "our model,vad=no")


@pytest.fixture(scope="module")
def ggml(tmp_path_factory):
    return stock_ggml(TINY, tmp_path_factory.mktemp("stock") / "ggml-tiny.bin")


def placed(spec, batch_size=1, **placement):
    return place_current(spec, Placement(threads=1, **placement), None, batch_size)


def loaded(variant):
    """(the execution, a function from audio to the clips of a reply)"""
    execution, handle = worker.load(json.loads(json.dumps(worker.to_message(variant))))

    def ask(audios, language="en", prompt=None):
        request = {"languages": [language] * len(audios), "batch_size": len(audios), "concurrency": None}
        return handle(request | {"prompt": prompt}, audios)["clips"]

    return execution, ask


def test_a_stock_folder_is_run_by_faster_whisper(ct2):
    from faster_whisper import WhisperModel

    variant = placed(f"{ct2},compute-type=int8,beam-size=2,vad=true", batch_size=2)
    assert (variant.name, variant.current, variant.candidate, variant.opaque) == ("current", True, False, True)
    assert (variant.model.name, variant.scheme) == (str(ct2), "int8")
    assert variant.model.size_bytes == (ct2 / "model.bin").stat().st_size
    runtime = runtime_of(variant)
    assert runtime.prepare(variant) and runtime.memory_needed(variant) > variant.model.size_bytes
    assert "faster-whisper" in runtime.versions(variant)
    assert ALL_RUNTIMES[runtime.name] is runtime and runtime.name not in RUNTIMES

    execution, ask = loaded(variant)
    assert (execution["runtime"], execution["device"], execution["scheme"]) == ("faster-whisper", "cpu", "int8")
    assert execution["deviations"][:3] == ("compute type int8_float32", "beam size 2", "VAD on")
    assert all(any(word in each for each in execution["deviations"]) for word in ("tokenizer", "80 mel", "one after"))
    [speech], prompt = demo_audio(1), PROMPT
    heard, silent = ask([speech, np.zeros(16_000, np.float32)], prompt=prompt)
    theirs = WhisperModel(str(with_tokenizer(variant.model)), compute_type="int8", cpu_threads=1)
    segments, _ = theirs.transcribe(speech, "en", beam_size=2, vad_filter=True, initial_prompt=prompt)
    assert heard["text"] == "".join(segment.text for segment in segments).strip() != ""
    assert "Telescope" in heard["text"] and heard["generated_tokens"] > 3 and silent["text"] == ""
    assert heard["latency_ms"] == silent["latency_ms"] == pytest.approx(heard["busy_ms"] + silent["busy_ms"], abs=0.01)
    with pytest.raises(InputError, match="has no language 'yue'"):
        ask([speech], "yue")


def test_the_tokenizer_that_is_made_of_a_vocabulary_is_the_real_one(ct2):
    made = Tokenizer.from_file(str(with_tokenizer(placed(ct2).model) / "tokenizer.json"))
    real = open_checkpoint(TINY).vocabulary.tokenizer
    text = " Kubernetes, GmbH & Söhne: -50€ for 0042... 你好，世界 ♪♪ don't"
    ids = real.encode(text, add_special_tokens=False).ids
    assert made.encode(text).ids == ids and made.decode(ids) == text
    assert made.token_to_id("<|notimestamps|>") == real.token_to_id("<|notimestamps|>")


@pytest.mark.slow
def test_a_sampled_text_does_not_depend_on_the_clips_before_it(ct2, monkeypatch):
    from faster_whisper import WhisperModel

    usual = WhisperModel.transcribe
    sampling = {"temperature": 1.0, "best_of": 1, "max_new_tokens": 8}
    monkeypatch.setattr(WhisperModel, "transcribe", lambda *given, **more: usual(*given, **sampling | more))
    _, ask = loaded(placed(f"{ct2},compute-type=int8,beam-size=1"))
    texts = [clip["text"] for clip in ask([demo_audio(1)[0][8000:24000]] * 3, "de")]
    assert texts[0] and len(set(texts)) == 1


@pytest.mark.slow
def test_faster_whisper_gets_a_long_recording_whole_and_detects_its_language(ct2):
    audio = with_pauses(demo_audio(9))
    execution, ask = loaded(placed(ct2))
    [clip] = ask([audio], None)
    assert execution["deviations"][:3] == ("compute type float32", "beam size 5", "VAD off")
    assert clip["language"] == "en" and clip["windows"] > 1 and len(clip["text"].split()) > len(audio) / 16_000


def test_a_ggml_file_is_run_by_whisper_cpp(ggml):
    from pywhispercpp.model import Model

    execution, ask = loaded(placed(f"{ggml},beam-size=2", device="cuda"))
    assert (execution["runtime"], execution["device"], execution["scheme"]) == ("whisper.cpp", "cpu", "float")
    assert execution["deviations"] == ("f16 weights", "beam size 2", "VAD off")
    [speech], prompt = demo_audio(1), PROMPT
    [clip] = ask([speech], prompt=prompt)
    theirs = Model(str(ggml), params_sampling_strategy=1, beam_search={"beam_size": 2, "patience": -1}, n_threads=1)
    segments = theirs.transcribe(speech, language="en", initial_prompt=prompt, print_progress=False)
    assert clip["text"] == " ".join(segment.text for segment in segments) != ""
    assert (clip["language"], clip["stop_reason"]) == ("en", None) and "Telescope" in clip["text"]


def test_a_hub_id_is_fetched_with_its_weights(ct2, tmp_path, monkeypatch):
    def download(repo_id, allow_patterns, revision=None):
        for path in (path for pattern in allow_patterns for path in ct2.glob(pattern)):
            if not (tmp_path / path.name).exists():
                (tmp_path / path.name).symlink_to(path)
        return str(tmp_path)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    model = placed("acme/faster-whisper,beam-size=1").model
    assert (model.name, model.digest) == ("acme/faster-whisper", placed(f"{ct2},beam-size=1").model.digest)


def test_the_mel_bins_are_those_of_the_weights(tmp_path):
    from faster_whisper.audio import pad_or_trim

    from whisperq.runtimes.ctranslate2.spec import write_model

    (folder := tmp_path / "ct2").mkdir()
    write_model(open_checkpoint(make_whisper(tmp_path / "wide", mels=128)), folder)
    (folder / "preprocessor_config.json").unlink()
    variant = placed(folder)
    model = runtime_of(variant).transcriber(variant)._model
    assert model.encode(pad_or_trim(model.feature_extractor(babble(0)))).shape == [1, 1500, 128]


def test_our_own_export_is_run_as_its_user_would(small_model, tmp_path):
    whisperq.export(small_model, "ctranslate2", out=tmp_path / "out")
    variant = placed(f"{tmp_path / 'out'},beam-size=1")
    assert (variant.runtime, variant.scheme) == ("faster-whisper", "float")
    assert with_tokenizer(variant.model) == tmp_path / "out"


def test_a_checkpoint_takes_its_own_techniques_and_keeps_its_name(small_model):
    variant = placed(f"{small_model},runtime=torch,fold=16,device=cpu", batch_size=4)
    assert (variant.name, variant.runtime, variant.settings) == ("current", "torch", {"fold": 16})
    assert (variant.opaque, variant.batch_size) == (False, 4)
    assert placed(small_model).settings == {}


def test_a_local_worker_passes_the_prompt_on(small_model):
    _, ask = loaded(placed(f"{small_model},runtime=torch"))
    with pytest.raises(InputError, match="takes no prompt"):  # this tokenizer has no token for one
        ask([babble(0)], prompt="Acme")


def test_the_digest_follows_the_settings_and_not_the_spelling(ct2, monkeypatch):
    monkeypatch.setenv("HOME", str(ct2.parent))
    specs = f"{ct2},beam-size=2,vad=true", f"~/{ct2.name}/model.bin,vad=on,beam-size=2", f"{ct2},beam-size=3,vad=true"
    first, same, other = (placed(spec).model.digest for spec in specs)
    assert first == same != other


def test_any_variant_may_have_signs_in_its_path(small_model, tmp_path):
    (folder := tmp_path / "a,runtime=b").symlink_to(small_model)
    variant = parse_variant(f"mine={folder},runtime=torch")
    assert (variant.label, variant.model.name, variant.runtime) == ("mine", str(folder), "torch")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "names no model"),
        ("./nowhere,beam-size=5", "no file or folder './nowhere'"),
        ("models/ggml-base.bin", "no file or folder"),
        ("{ct2},beam_size=5", "Did you mean 'beam-size'"),
        ("{ct2},fold=16", "A CTranslate2 model has no setting 'fold'"),
        ("{ct2},beam-size=0", "1 or more"),
        ("{ct2},beam-size=wide", "a whole number, not 'wide'"),
        ("{ct2},beam-size=1,beam-size=2", "given twice"),
        ("{ct2},vad=maybe", "true or false"),
        ("{ct2},compute-type=int4", "no compute-type 'int4'"),
        ("{ct2},compute-type=", "has no value"),
        ("{ct2},device=cuda", "no such card.*,device=cpu"),
        ("{ct2},device=mps", "Write ,device=cpu or ,device=cuda"),
        ("{ggml},vad=true", "A ggml file has no setting 'vad'"),
        ("{ggml},beam-size=9", "at most 8"),
        ("{model},compute-type=int8", "A checkpoint has no setting 'compute-type'"),
        ("{model},fold=-1", ": fold must be 0 or more"),
        ("{model},runtime=ctranslate2,fold=16", "Drop fold, or pass ,runtime=onnx"),
        ("{model},runtime=faster-whisper", "no runtime 'faster-whisper'"),
        ("http://127.0.0.1,beam-size=5", "A server has no setting"),
    ],
)
def test_a_bad_spec_is_refused_by_name(ct2, ggml, small_model, spec, message):
    with pytest.raises(InputError, match=f"^--current.*{message}"):
        placed(spec.format(ct2=ct2, ggml=ggml, model=small_model))


def test_a_missing_package_names_its_extra(ct2, ggml, monkeypatch):
    monkeypatch.setattr(base, "find_spec", lambda name: None)
    for model, extra in ((ct2, "faster-whisper"), (ggml, "ggml")):
        with pytest.raises(InputError, match=rf"^--current.*\.\[{extra}\]"):
            placed(model)


def test_files_that_are_not_whole_are_refused(ct2, ggml, tmp_path):
    folder, file = shutil.copytree(ct2, tmp_path / "ct2"), shutil.copy(ggml, tmp_path / "model.bin")
    for model, weights in ((folder, folder / "model.bin"), (file, file)):
        for size in (weights.stat().st_size - 1000, 30):
            with weights.open("r+b") as opened:
                opened.truncate(size)
            with pytest.raises(InputError, match=r"^--current.*cut short"):
                placed(model)
    (folder / "model.bin").unlink()
    with pytest.raises(InputError, match=r"^--current.*lacks model\.bin"):
        placed(folder)


def test_a_compute_type_that_the_device_lacks_is_not_replaced(ct2):
    with pytest.raises(InputError, match=r"^--current .*our model.*no compute-type int8_float16.*int8_float32"):
        check_runs(placed(f"{ct2},compute-type=int8_float16"))


@pytest.mark.real_workers
def test_a_worker_that_dies_is_blamed_on_current(ggml, tmp_path, monkeypatch):
    (crash := tmp_path / "crash.py").write_text("import os; os._exit(7)")
    monkeypatch.setattr(worker, "__file__", str(crash))
    with pytest.raises(InputError, match=r"^--current .*ggml-tiny\.bin cannot run.*status was 7"):
        check_runs(placed(ggml))


def test_a_server_is_sent_one_request_and_is_not_waited_for():
    sizes = []

    class Hearing(Handler):
        def do_POST(self):
            sizes.append(len(self.form()["file"]))
            self.reply({"text": ""})

    with serving(Hearing) as url:
        variant = placed(f"{url},served-model=ours")
        check_runs(variant)
    assert sizes == [44 + 32_000] and variant.opaque
    with socket.socket() as deaf:  # bound, so that the port is ours, and not listening
        deaf.bind(("127.0.0.1", 0))
        closed = replace(variant.model, url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1/audio/transcriptions")
        with pytest.raises(InputError, match=r"^--current http://127.*No connection could be made"):
            check_runs(replace(variant, model=closed))
