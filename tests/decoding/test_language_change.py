"""Recordings in more than one language."""

import csv
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from helpers import SPEECH, TINY, with_pauses
from hypothesis import given, settings
from hypothesis import strategies as st
from listener import DecoderProbe, spoken, words_of

import whisperq
from whisperq.audio.decode import load_audio
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.model import Model
from whisperq.options import DecodingOptions
from whisperq.scoring.error_counts import count_errors

FIRST_CHINESE, INVENTED = 100, 63


class Bilingual(DecoderProbe):
    """Low words are German, and high ones Chinese. It garbles those that are not in the language that it is given."""

    def __init__(self, vocabulary, accent=False):
        super().__init__(vocabulary, "none")
        self.accent = accent  # all words are German, and the high ones only sound Chinese

    def decode(self, windows, options, watch):
        return [self.hear(window, options) for window in windows]

    def hear(self, window, options):
        result = self.listen(window.audio, options.timestamps)
        words = [token for token in result.tokens if token < 256]
        share = np.mean([word >= FIRST_CHINESE for word in words] or [0])
        detected = ("zh", share) if share > 0.5 else ("de", 1 - share)
        language = window.language or detected[0]
        right = [
            token >= 256 or (token >= FIRST_CHINESE and not self.accent) == (language == "zh")
            for token in result.tokens
        ]
        tokens = tuple(
            token if own else INVENTED - at % 9
            for at, (token, own) in enumerate(zip(result.tokens, right, strict=True))
        )
        logprobs = tuple(-0.2 if own else -2 for own in right)
        return replace(
            result, tokens=tokens, language=language, logprobs=logprobs, detected=detected if window.detects else None
        )


def talk(rng, counts):
    """Sentences of five words, with the longest pause where the language changes."""
    words = [int(word) for at, count in enumerate(counts) for word in rng.integers(64, 90, 5 * count) + 36 * (at % 2)]
    gaps = np.resize([3200, 3200, 3200, 3200, 9600], len(words))
    return words, spoken(words, gaps)


def bilingual(folder, refusals=None, **habits):
    checkpoint = open_checkpoint(folder)
    return Model(Bilingual(checkpoint.vocabulary, **habits), checkpoint, refusals=refusals)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    counts=st.lists(st.integers(25, 40), min_size=2, max_size=3),
    batch_size=st.sampled_from([1, 4]),
    timed=st.booleans(),
)
def test_each_part_is_written_once_in_its_language(small_model, seed, counts, batch_size, timed):
    words, audio = talk(np.random.default_rng(seed), counts)
    model, told = bilingual(small_model, None if timed else {"timestamps": "none"}), []
    job = model.start(audio, DecodingOptions())
    while not job.finished:
        model.advance([job], batch_size)
        told += job.segments(len(told))
    result = job.transcript()
    assert words_of(result) == words and tuple(told) == result.segments
    assert [language for language, _ in groupby(each.language for each in told)] == ["de", "zh", "de"][: len(counts)]


def test_an_accent_changes_nothing_and_neither_does_a_named_language(small_model):
    words, audio = talk(np.random.default_rng(0), [25, 30])
    accented = bilingual(small_model, accent=True)
    assert words_of(accented.transcribe(audio)) == words == words_of(accented.transcribe(audio, batch_size=3))
    assert {each.language for each in bilingual(small_model).transcribe(audio, "de").segments} == {"de"}


@pytest.mark.skipif(not SPEECH.is_dir(), reason="it needs real speech")
def test_german_after_english_is_written_in_german():
    def part(name, count):
        with (SPEECH / name / "metadata.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))[:count]
        return [load_audio(SPEECH / name / row["file_name"]) for row in rows], [row["transcription"] for row in rows]

    (english, said), (german, gesagt) = part("librispeech-train", 2), part("commonvoice-de", 10)
    result = whisperq.load(TINY).transcribe(with_pauses([*english, *german], 0.4))
    texts = {
        code: "".join(each.text for each in own) for code, own in groupby(result.segments, lambda each: each.language)
    }
    assert list(texts) == ["en", "de"] and "".join(texts.values()).strip() == result.text
    for code, lines, most in (("en", said, 0.15), ("de", gesagt, 0.5)):
        found = count_errors(" ".join(lines), texts[code], code)
        assert found.errors < most * found.words
