"""The same calls, in both libraries, on the same weights."""

import dataclasses
import inspect
import subprocess
import sys

import faster_whisper as theirs
import jiwer
import numpy as np
import pytest
from helpers import TINY, demo_audio, demo_rows, with_pauses, write_call, write_wav

import whisperq
from whisperq.compat import faster_whisper as ours

pytestmark = pytest.mark.xdist_group("compat")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = whisperq.export(TINY, "ctranslate2", out=tmp_path_factory.mktemp("ct2") / "tiny").folder
    return ours.WhisperModel("tiny", device="cpu"), theirs.WhisperModel(str(folder), "cpu", compute_type="float32")


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    return str(write_wav(tmp_path_factory.mktemp("speech") / "a.wav", with_pauses(demo_audio(2), 3)))


def text_of(segments):
    return "".join(filter(lambda letter: letter.isalnum() or letter == " ", "".join(s.text for s in segments).lower()))


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 5, "vad_filter": True, "word_timestamps": True},
        {"language": "en", "task": "transcribe", "without_timestamps": True, "temperature": [0, 0.2]},
        {"initial_prompt": "A story.", "hotwords": "harbor", "condition_on_previous_text": False, "temperature": 0},
        {
            "vad_filter": True,
            "vad_parameters": {"min_silence_duration_ms": 500, "threshold": 0.4},
            "multilingual": True,
        },
        {"clip_timestamps": "8"},
    ],
)
def test_both_libraries_answer_alike(models, speech, options):
    (own, info), (other, expected) = (model.transcribe(speech, **{"beam_size": 1} | options) for model in models)
    own, other = list(own), list(other)
    assert jiwer.wer(text_of(other), text_of(own)) <= 0.1
    assert (info.language, info.duration) == (expected.language, pytest.approx(expected.duration))
    assert info.language_probability == pytest.approx(expected.language_probability, abs=0.05)
    assert info.duration_after_vad == pytest.approx(expected.duration_after_vad, abs=0.5)
    assert own[0].id == other[0].id and own[0].avg_logprob == pytest.approx(other[0].avg_logprob, abs=0.25)
    if options.get("word_timestamps"):
        ends = [{word.word: word.end for each in segments for word in each.words} for segments in (own, other)]
        assert np.median([abs(ends[0][word] - ends[1][word]) for word in ends[0].keys() & ends[1].keys()]) < 0.1
    else:
        assert own[0].words is other[0].words is None


def test_the_rest_of_the_interface(models, tmp_path):
    long = with_pauses(demo_audio(8))
    batched = (lib.BatchedInferencePipeline(model) for lib, model in zip((ours, theirs), models, strict=True))
    own, other = (text_of(each.transcribe(long, batch_size=4, beam_size=1)[0]) for each in batched)
    assert jiwer.wer(other, own) <= 0.1
    own, other = (model.detect_language(long[:160_000]) for model in models)
    assert own[:2] == (other[0], pytest.approx(other[1], abs=0.02)) and len(own[2]) >= 99
    assert set(models[0].supported_languages) == set(models[1].supported_languages) - {"yue"}
    call = str(write_call(tmp_path / "call.wav", demo_audio(2)))
    for own, other in zip(*(lib.decode_audio(call, split_stereo=True) for lib in (ours, theirs)), strict=True):
        assert own.dtype == other.dtype and np.corrcoef(own[:100_000], other[:100_000])[0, 1] > 0.99


@pytest.mark.parametrize("name", ["Segment", "Word", "TranscriptionInfo"])
def test_the_fields_are_the_same(name):
    own, other = (dataclasses.fields(getattr(library, name)) for library in (ours, theirs.transcribe))
    assert [each.name for each in own] == [each.name for each in other]


def test_every_argument_is_taken_at_its_default_and_no_other_value_is_ignored(models, speech):
    parameters = list(inspect.signature(theirs.WhisperModel.transcribe).parameters.values())[2:]
    assert text_of(models[0].transcribe(speech, **{each.name: each.default for each in parameters})[0])
    for name, value in {"patience": 2, "prefix": "The", "suppress_tokens": [], "no_such": 1}.items():
        with pytest.raises(whisperq.InputError, match=f"cannot honour {name}"):
            models[0].transcribe(speech, **{name: value})


def test_a_best_folder_runs_as_it_was_measured_and_without_torch(tmp_path):
    folder = whisperq.export(TINY, "onnx", out=tmp_path / "best", fold=16).folder
    script = (
        "import sys; from whisperq.compat import faster_whisper\n"
        "model = faster_whisper.WhisperModel(sys.argv[1], device='cpu', compute_type='int8')\n"
        "segments, _ = model.transcribe(sys.argv[2], without_timestamps=True)\n"
        "print(''.join(each.text for each in segments).strip(), 'torch' in sys.modules)"
    )
    [(path, _)] = demo_rows(1)
    done = subprocess.run([sys.executable, "-c", script, folder, path], capture_output=True, text=True)
    assert done.stdout == f"{whisperq.load(folder).transcribe(path).text} False\n", done.stderr
