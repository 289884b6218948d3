"""The unmodified openai client against the real process, which serves an export of whisper-tiny with no torch."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import srt
import webvtt
from helpers import TINY, demo_audio, demo_rows, with_pauses, write_wav
from media import write_media
from openai.types import Model
from openai.types.audio import Transcription, TranscriptionTextDeltaEvent, TranscriptionVerbose, TranslationVerbose
from served import SLIM, served

import whisperq

pytestmark = pytest.mark.xdist_group("served_tiny")
CLIPS = [path for path, _ in demo_rows(4)]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return whisperq.export(TINY, out=tmp_path_factory.mktemp("served") / "tiny", fold=16).folder


@pytest.fixture(scope="module")
def server(bundle):
    with served(bundle, "--languages", "de,en", program=SLIM) as running:
        yield running


@pytest.fixture(scope="module")
def model(bundle):
    return whisperq.load(bundle, threads=1)


def checked(kind, result):
    """The client itself takes whatever comes."""
    return kind.model_validate(result.to_dict())


def test_requests_that_come_together_get_the_text_of_the_model_in_process(server, model):
    prompts = [None, None, "Good morning.", None]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda path, text: server.transcribe(path, prompt=text or openai.omit), CLIPS, prompts))
    for path, prompt, result in zip(CLIPS, prompts, results, strict=True):
        expected = model.transcribe(path, prompt=prompt)
        assert checked(Transcription, result).text == expected.text
        assert 0 <= result.usage.seconds - expected.duration_s < 1
    assert "telescope" in results[0].text and "stored --fold 16" in server.log


def test_text_and_subtitles(server):
    text = server.transcribe(CLIPS[0], response_format="text")
    [cue] = srt.parse(server.transcribe(CLIPS[0], response_format="srt"))
    assert "telescope" in text and "telescope" in cue.content and 4 < cue.end.total_seconds() < 5.3
    captions = webvtt.from_string(server.transcribe(CLIPS[0], response_format="vtt", timestamp_granularities=["word"]))
    lines = [line for caption in captions for line in caption.lines]
    assert " ".join(lines) == cue.content and max(map(len, lines)) <= 42


def test_verbose_json_has_what_the_granularities_ask_for(server):
    def asked(*grains):
        fields = {"response_format": "verbose_json", "timestamp_granularities": list(grains), "language": "English"}
        return checked(TranscriptionVerbose, server.transcribe(CLIPS[0], **fields))

    plain, words, both = asked(), asked("word"), asked("word", "segment")
    assert (plain.language, round(plain.duration, 1), plain.words, words.segments) == ("english", 5.2, None, None)
    [segment] = plain.segments
    assert segment.text == f" {plain.text}" and -1 < segment.avg_logprob < 0 <= segment.no_speech_prob < 0.1
    assert [word.word for word in both.words] == both.segments[0].text.split() and both.words == words.words
    times = [time for word in both.words for time in (word.start, word.end)]
    assert times == sorted(times) and 4 < times[-1] <= both.duration


@pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of translations
def test_language_temperature_and_task_reach_the_model(server, model):
    french = server.transcribe(CLIPS[1], language="fr", response_format="verbose_json")
    assert french.language == "french"  # --languages limits only detection
    assert server.transcribe(CLIPS[1], languages=["es", "it"], response_format="verbose_json").language in (
        "spanish",
        "italian",
    )
    sampled = server.transcribe(CLIPS[1], language="en", temperature=1).text
    assert sampled == model.transcribe(CLIPS[1], "en", temperature=1).text != model.transcribe(CLIPS[1], "en").text
    translated = server.client.audio.translations.create(
        file=CLIPS[1], model="any", response_format="verbose_json", extra_body={"language": "fr"}
    )
    assert checked(TranslationVerbose, translated).language == "english"
    assert translated.text == model.transcribe(CLIPS[1], "fr", task="translate", timestamps=True).text != french.text


def test_a_long_recording_streams_the_text_that_it_has_in_process(server, model, tmp_path):
    first, second = demo_audio(2)
    path = write_wav(tmp_path / "long.wav", with_pauses([first, second], 26))
    *deltas, done = server.transcribe(path, stream=True)
    text = "".join(checked(TranscriptionTextDeltaEvent, event).delta for event in deltas)
    assert len(deltas) > 1 and done.type == "transcript.text.done"
    assert text == done.text == model.transcribe(path).text


def test_an_upload_is_read_by_its_content_and_timed_on_its_own_clock(server, tmp_path):
    path = write_media(tmp_path / "late.mkv", "aac", demo_audio(1)[0], start=3, video=("mpeg4", 0, 1))
    result = server.transcribe(("../notes.txt", path.read_bytes(), "text/plain"), response_format="verbose_json")
    assert "telescope" in result.text and result.segments[0].start > 2.5
    silence = write_wav(tmp_path / "silence.wav", np.zeros(16_000)).read_bytes()
    result = checked(TranscriptionVerbose, server.transcribe(io.BytesIO(silence), response_format="verbose_json"))
    assert (result.text, result.segments) == ("", [])


def test_the_model_is_listed_without_its_path_and_answers_to_any_name(server):
    [listed] = server.client.models.list()
    assert checked(Model, listed).id == "tiny"
    assert server.client.models.retrieve("openai/whisper-large-v3").id == "openai/whisper-large-v3"


def test_evaluate_measures_it(server, tmp_path):
    report = whisperq.evaluate(server.url, data="demo", limit=2, language="en", concurrency=2, out=tmp_path / "out")
    [row] = report.variants
    assert row.runtime == "server" and row.error_rate < 20


@pytest.mark.slow
def test_techniques_and_defaults_are_flags(bundle, model):
    flags = "--beam-size 3 --vad --merge 30 --word-timestamps --language en --prompt Telescopes."
    with served(bundle, *flags.split(), program=SLIM) as server:
        result = server.transcribe(CLIPS[0], response_format="verbose_json")
    loaded = whisperq.load(bundle, beam_size=3, vad=True, merge=30, threads=1)
    expected = loaded.transcribe(CLIPS[0], "en", prompt="Telescopes.", word_timestamps=True, timestamps=True)
    assert [(word.word, word.start, word.probability) for word in result.words] == [
        (word.word.strip(), word.start, word.probability) for word in expected.words
    ]
