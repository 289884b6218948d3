"""Requests with options of their own, as a server makes them, and the forms that audio can take."""

import io
import json

import numpy as np
import pytest
from helpers import TINY, babble, demo_audio, write_wav
from listener import listener, spoken, words_of

import whisperq
from whisperq.checkpoint import RECORD, open_checkpoint
from whisperq.options import DecodingOptions

LONG = [*range(64, 90)] * 5


def said(words):
    return spoken(words, [6000] * len(words))


def finish(model, jobs, batch_size=8):
    while not all(job.finished for job in jobs):
        model.advance(jobs, batch_size)


def test_each_job_of_a_batch_gets_what_it_would_get_alone():
    model, audios = whisperq.load(TINY, fold=16), demo_audio(2) * 2
    asked = [
        DecodingOptions("en", prompt="all in lower case", max_tokens=8),
        DecodingOptions("de", prompt="ALL. Of. It", max_tokens=8),
        DecodingOptions(max_tokens=8),
        DecodingOptions(languages="es,fr", word_timestamps=True, max_tokens=8),
    ]
    finish(model, jobs := [model.start(*pair) for pair in zip(audios, asked, strict=True)])
    alone = [model.transcribe(audio, **vars(options)) for audio, options in zip(audios, asked, strict=True)]
    together = [job.transcript() for job in jobs]
    assert [(each.tokens, each.words) for each in together] == [(each.tokens, each.words) for each in alone]
    assert [each.language for each in together[:3]] == ["en", "de", "en"] and together[3].language in ("es", "fr")


def test_a_long_job_takes_only_the_rows_that_others_leave(small_model):
    model, options = listener(small_model), DecodingOptions("en", timestamps=True)
    long, short = (model.start(said(words), options) for words in (LONG * 2, [70]))
    model.advance([long, short], 3)
    assert short.finished and not long.finished and list(map(len, model.engine.batches)) == [3]


@pytest.mark.parametrize("habit", ["none", "stops early", "loops", "no rules"])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_segments_come_early_and_are_never_taken_back(small_model, habit, batch_size):
    model, seen, counts = listener(small_model, habit), [], set()
    job = model.start(said(LONG), DecodingOptions("en"))
    while not job.finished:
        model.advance([job], batch_size)
        seen += job.segments(len(seen))
        counts.add(len(seen))
    assert tuple(seen) == job.transcript().segments and len(counts - {0}) > 1
    assert words_of(job.transcript()) == LONG


def test_a_cancelled_job_is_read_no_further(small_model, tmp_path):
    model, path = listener(small_model), write_wav(tmp_path / "long.wav", said(LONG * 2))
    jobs = gone, other = [model.start(audio, DecodingOptions("en")) for audio in (path, said(LONG))]
    model.advance(jobs, 2)
    gone.cancel()
    finish(model, jobs)
    assert gone.transcript().windows == 1 and gone.transcript().duration_s < 100 and not gone.error
    assert words_of(other.transcript()) == LONG


def test_bad_audio_and_a_deadline_end_only_their_own_jobs(small_model):
    model, options, audio = listener(small_model), DecodingOptions("en"), said(LONG)
    jobs = junk, late, good = [
        model.start(b"not audio", options),
        model.start(audio, DecodingOptions("en", timeout=1e-6)),
        model.start(audio, options),
    ]
    finish(model, jobs)
    assert "cannot be decoded" in str(junk.error)
    assert (late.transcript().stop_reason, late.transcript().windows) == ("timeout", 1)
    assert (words_of(good.transcript()), good.transcript().stop_reason) == (LONG, "eos")


def test_jobs_can_go_on_after_the_engine_fails(small_model, monkeypatch):
    model = listener(small_model)
    job = model.start(said([70, 71]), DecodingOptions("en"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(model.engine, "listen", lambda *_: 1 / 0)
        model.advance([job], 1)
    finish(model, [job])
    assert words_of(job.transcript()) == [70, 71]


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def test_bytes_and_file_objects_are_heard_as_their_file_is(small_model, tmp_path):
    path, model = write_wav(tmp_path / "a.wav", said([70, 71])), listener(small_model)
    data = path.read_bytes()
    with path.open("rb") as file:
        results = list(model.transcribe_many([data, bytearray(data), Pipe(data), file], "en", batch_size=4))
        assert not file.closed
    assert list(map(words_of, results)) == [[70, 71]] * 4
    assert [result.file for result in results] == [None, None, None, str(path)]
    with path.open() as file, pytest.raises(whisperq.InputError, match="'rb'"):
        model.transcribe(file)
    assert len(whisperq.transcribe(small_model, data, max_tokens=1)) == 1


@pytest.mark.parametrize(
    ("stored", "asked", "language", "among", "prompt"),
    [
        ({"language": "de", "prompt": "Ada"}, {}, "de", (), "Ada"),
        ({"language": "de", "prompt": "Ada"}, {"language": "en", "prompt": "Bo"}, "en", (), "Bo"),
        ({"language": "de", "prompt": "Ada"}, {"language": "auto", "prompt": ""}, None, (), ""),
        ({"language": "de"}, {"languages": "en,zh"}, None, ("en", "zh"), ""),
        ({"languages": ["de", "en"]}, {}, None, ("de", "en"), ""),
        ({"languages": ["de", "en"]}, {"language": "zh"}, "zh", (), ""),
        ({"languages": ["de", "en"]}, {"languages": ["Chinese"]}, "zh", (), ""),
    ],
)
def test_stored_settings_apply_unless_others_are_given(tmp_path, stored, asked, language, among, prompt):
    for path in open_checkpoint(TINY).folder.iterdir():
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / RECORD).write_text(json.dumps({"format_version": 1, "kind": "checkpoint", "settings": stored}))
    model = whisperq.load(tmp_path)
    job = model.start(babble(0), DecodingOptions(**asked))
    window, options = job.window(*job.ready(1))
    assert (window.language, options.languages) == (language, among)
    assert window.prompt == model.checkpoint.vocabulary.prompt(prompt, 99)


def test_a_language_outside_the_listed_ones_is_refused(small_model):
    with pytest.raises(whisperq.InputError, match="not among --languages de,en"):
        listener(small_model).transcribe(np.zeros(9, np.float32), "zh", languages="de,en")
