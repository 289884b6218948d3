import json
import math

import numpy as np
import pytest
import srt
from command_line import cli
from helpers import SPEECH, TINY, demo_audio, demo_rows, needs_speech, slow, with_pauses
from hypothesis import given, settings
from hypothesis import strategies as st
from listener import DecoderProbe

import whisperq
from whisperq.audio.decode import load_audio
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding import Decoded, Model
from whisperq.decoding.words import split_words


@pytest.fixture(scope="module")
def tiny():
    return open_checkpoint(TINY)


def times_of(parts):
    return [time for part in parts for time in (part.start, part.end)]


@pytest.mark.parametrize(
    "expected",
    [
        ' He| said,| "don\'t| re-enter."',
        " ¿Qué| tal?| ¡Hola!",
        " R&D| costs| 3.5%| (or| more).",
        " Bonjour !| « Ça| va »",
        "我|用|Python|写|「饕|餮」。",
        " 안녕하세요| 여러분",
    ],
)
def test_tokens_are_grouped_into_words(tiny, expected):
    tokens = tiny.vocabulary.encode(expected.replace("|", ""))
    assert "|".join(word.text for word in split_words(tiny.vocabulary, tokens)) == expected


@pytest.mark.parametrize("text", ["สวัสดีครับ ยินดีต้อนรับ", "今日は、いい天気ですね。", "မင်္ဂလာပါ"])
def test_a_script_without_spaces_is_split_between_whole_characters(tiny, text):
    words = [word.text for word in split_words(tiny.vocabulary, tiny.vocabulary.encode(text))]
    assert "".join(words) == text and len(words) > 3


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    samples=st.sampled_from([29_001, 480_000, 480_001, 480_170, 513_333, 960_500]),
    batch_size=st.sampled_from([1, 2]),
    scored=st.booleans(),
)
def test_whatever_the_model_says_times_are_in_order_and_within_the_audio(tiny, seed, samples, batch_size, scored):
    rng, vocabulary = np.random.default_rng(seed), tiny.vocabulary

    def listen(audio, timestamps):
        stamps = (vocabulary.no_timestamps + 1 + np.sort(rng.integers(0, 1501, 4))).tolist()
        text = vocabulary.encode(" One, two. Three")
        tokens = (stamps[0], *text, *stamps[1:3], *text, stamps[3]) if timestamps else tuple(text)
        edges = np.sort(rng.uniform(0, 30, len(tokens) + 1)).tolist()
        times, logprobs = tuple(zip(edges, edges[1:], strict=False)), (-0.5,) * len(tokens) * scored  # noqa: RUF007
        return Decoded(tokens, "en", "eos", logprobs=logprobs, times=times)

    (engine := DecoderProbe(vocabulary, "none")).listen = listen
    audio = np.resize(demo_audio(1)[0][8_000:56_000], samples)
    result = Model(engine, tiny).transcribe(audio, "en", word_timestamps=True, batch_size=batch_size)
    cues = [(cue.start.total_seconds(), cue.end.total_seconds()) for cue in srt.parse(result.to_srt())]
    for times in (times_of(result.words), times_of(result.segments), [time for cue in cues for time in cue]):
        assert times == sorted(times) and 0 <= times[0] <= times[-1] <= samples / 16_000
    assert "".join(word.word for word in result.words).strip() == result.text
    assert result.to_json()["words"][0]["probability"] == (round(math.exp(-0.5), 4) if scored else None)


@pytest.mark.parametrize("options", [{"fold": 16, "merge": 50}, slow({"beam_size": 3}), slow({"runtime": "torch"})])
def test_no_word_lies_in_a_pause(options):
    first, second = demo_audio(2)
    result = whisperq.load(TINY, **options).transcribe(with_pauses([first, second], 3), word_timestamps=True)
    end = len(first) / 16_000
    before = [word for word in result.words if word.end < end + 0.2]
    after = [word for word in result.words if word.start > end + 2.8]
    assert (*before, *after) == result.words
    assert len(before) == pytest.approx(len(demo_rows(1)[0][1].split()), abs=2)


@needs_speech
def test_chinese_is_timed_in_short_pieces():
    audio = load_audio(min((SPEECH / "commonvoice-zh/clips").iterdir()))
    result = whisperq.load(TINY, fold=16).transcribe(audio, "zh", word_timestamps=True)
    assert "".join(word.word for word in result.words) == result.text
    assert len(set(times_of(result.words))) > len(result.text) / 2


def test_the_command_gives_words_in_json():
    [(path, _)] = demo_rows(1)
    done = cli("transcribe", TINY, path, "--word-timestamps", "--vad", "--beam-size", 2, "--format", "json")
    found = json.loads(done.stdout)
    assert list(found["words"][0]) == ["start", "end", "word", "probability"]
    assert "".join(word["word"] for word in found["words"]).strip() == found["text"]
