"""Long recordings, quiet, loops and subtitles."""

import tracemalloc

import numpy as np
import pytest
from command_line import cli
from helpers import TINY, demo_audio, demo_rows, slow, with_pauses, write_call, write_wav
from hypothesis import given, settings
from hypothesis import strategies as st
from listener import DecoderProbe, listener, spoken, words_of

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.model import Model
from whisperq.decoding.transcript import Decoded
from whisperq.options import DecodingOptions
from whisperq.scoring.error_counts import count_errors


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    count=st.integers(60, 200),
    pauses=st.sampled_from([(3200,), (3200, 3200, 9000), (3200,) * 30 + (40_000, 120_000, 700_000)]),
    habit=st.sampled_from(["none", "stops early", "leaves the last", "forgot timestamps", "loops"]),
    hiss=st.sampled_from([0, 0.02]),
    batch_size=st.sampled_from([1, 1, 3]),
)
def test_every_word_is_written_once(small_model, seed, count, pauses, habit, hiss, batch_size):
    rng = np.random.default_rng(seed)
    words = rng.integers(64, 90, count).tolist()
    audio = spoken(words, rng.choice(pauses, count), hiss)
    result = listener(small_model, habit).transcribe(audio, "en", batch_size=batch_size)
    assert (words_of(result), result.stop_reason) == (words, "eos")
    times = [0, *(time for part in result.segments for time in (part.start, part.end)), len(audio) / 16_000 + 0.01]
    assert times == sorted(times)


@pytest.mark.parametrize("count", [45, 130], ids=["short", "long"])
def test_speech_that_really_repeats_is_kept(small_model, count):
    result = listener(small_model).transcribe(spoken([70] * count, [4800] * count), "en")
    assert (words_of(result), result.stop_reason) == ([70] * count, "eos") and result.retried_windows


def test_a_loop_that_no_retry_breaks_is_reported_and_the_rest_is_done(small_model):
    model = listener(small_model)
    hear = model.engine.listen
    stuck = Decoded((50,) * 32, "en", "repetition_guard")
    model.engine.listen = lambda audio, timed: stuck if audio.max() > 0.5 else hear(audio, timed)
    words = [*range(64, 90)] * 2 + [200] + [*range(64, 90)] * 2
    result = model.transcribe(spoken(words, [6000] * len(words)), "en")
    assert result.stop_reason == "repetition_guard" and words_of(result)[-40:] == words[-40:]


@pytest.mark.parametrize("habit", ["none", "no rules"])
def test_quiet_is_never_decoded_and_the_language_comes_from_speech(small_model, habit):
    model, quiet = listener(small_model, habit), np.zeros(70 * 16_000, np.float32)
    speech = spoken(range(64, 84), [4800] * 20)
    result = model.transcribe(np.concatenate([quiet, speech, quiet, speech]))
    assert [language for batch in model.engine.batches for _, language in batch][:2] == [None, "de"]
    assert result.windows <= 4 and words_of(result) == [*range(64, 84)] * 2
    assert result.segments[0].start > (69 if habit == "none" else 40)


def test_a_window_is_shown_the_prompt_and_the_latest_text():
    checkpoint, prompts = open_checkpoint(TINY), []
    vocabulary, engine = checkpoint.vocabulary, DecoderProbe(checkpoint.vocabulary, "none")
    engine.decode = lambda windows, *rest: (
        prompts.append(windows[0].prompt) or DecoderProbe.decode(engine, windows, *rest)
    )
    words = [*range(64, 90)] * 5
    Model(engine, checkpoint).transcribe(spoken(words, [6000] * len(words)), "en", prompt="Ada")
    given = vocabulary.prompt("Ada", 9)
    assert [len(prompt) - len(given) for prompt in prompts[:3]] == [0, 32, 64]
    assert all(prompt[: len(given)] == given and bytes(prompt[len(given) :]) in bytes(words) for prompt in prompts)


def test_short_and_long_share_a_run_with_a_bad_file(small_model, tmp_path):
    texts = [[70, 71], [*range(64, 90)] * 3, None, [72], [*range(65, 90)] * 3]
    audios = [tmp_path / "gone.wav" if words is None else spoken(words, [6000] * len(words)) for words in texts]
    model = listener(small_model)
    results = list(model.transcribe_many(audios, "en", batch_size=5))
    assert [None if isinstance(result, Exception) else words_of(result) for result in results] == texts
    assert list(map(len, model.engine.batches)) == [2, 2, 2]  # the short clips are decoded with no timestamps


def test_one_recording_fills_a_batch_once_its_language_is_known(small_model):
    model, words = listener(small_model), [*range(64, 90)] * 20
    result = model.transcribe(spoken(words, [6000] * len(words)), batch_size=4)
    assert words_of(result) == words
    first, *later = ([language for _, language in batch] for batch in model.engine.batches)
    assert first == [None] and ["de"] * 4 in later


def test_no_batch_size_changes_a_window_or_its_context():
    def shown(batch_size):
        engine, seen = DecoderProbe(checkpoint.vocabulary, "none"), set()
        engine.decode = lambda windows, *rest: (
            seen.update((each.audio.tobytes(), each.prompt) for each in windows)
            or DecoderProbe.decode(engine, windows, *rest)
        )
        return Model(engine, checkpoint).transcribe(audio, "en", batch_size=batch_size).segments, seen

    checkpoint, words = open_checkpoint(TINY), [*range(64, 90)] * 12
    audio = spoken(words, [6000] * len(words))
    assert (alone := shown(1)) == shown(8) and sum(bool(prompt) for _, prompt in alone[1]) > len(alone[1]) / 2


def test_a_text_that_is_cut_off_has_no_gap(small_model):
    model, words = listener(small_model), [*range(64, 90)] * 12
    job = model.start(spoken(words, [6000] * len(words)), DecodingOptions("en"))
    model.advance([job], 4)
    job.cancel()
    model.advance([job], 4)
    assert (heard := words_of(job.transcript())) == words[: len(heard)] and job.transcript().segments[-1].end <= 30


@pytest.mark.parametrize("batch_size", [1, slow(4)])
def test_memory_does_not_grow_with_the_recording(small_model, tmp_path, batch_size):
    def peak(minutes):
        path = write_wav(tmp_path / "long.wav", np.tile(spoken(range(64, 94), [27_200] * 30), minutes))
        tracemalloc.start()
        model.transcribe(path, "en", batch_size=batch_size)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    model = listener(small_model)
    assert peak(20 * batch_size) < 1.2 * peak(4 * batch_size)  # minutes; the shorter fills each lane twice


def noises(seconds):
    white = np.random.default_rng(0).standard_normal(16_000 * seconds)
    spectrum = np.fft.rfft(white)
    brown = np.fft.irfft(spectrum / (np.arange(len(spectrum)) + 20 * seconds))
    hum = np.sin(np.arange(len(white)) * 2 * np.pi * 60 / 16_000)
    found = {"silence": white * 0, "faint": white / 1000, "loud": white / 4, "brown": brown / brown.std() / 9}
    found |= {"hum": hum / 3 + white / 999, "a fan starts": white / 20 * (np.arange(len(white)) > len(white) // 3)}
    return {name: noise.astype(np.float32) for name, noise in found.items()}


def test_silence_and_steady_noise_give_no_text():
    model = whisperq.load(TINY)
    for seconds in (5, 60):
        results = {name: model.transcribe(noise) for name, noise in noises(seconds).items()}
        assert {name: (result.text, result.language) for name, result in results.items()} == dict.fromkeys(
            results, ("", None)
        )


def test_the_real_model_keeps_a_sentence_that_is_said_again():
    sentence = with_pauses([demo_audio(1)[0]], 1)
    words = demo_rows(1)[0][1].split()
    result = whisperq.load(TINY).transcribe(np.concatenate([noises(40)["faint"], np.tile(sentence, 7)]))
    score = count_errors(" ".join(words * 7), result.text, "en")
    assert result.language == "en" and score.errors / score.words < 0.15
    assert result.segments[0].start == pytest.approx(40, abs=1)


@pytest.mark.parametrize(("runtime", "fold"), [("onnx", None), ("onnx", 16), slow("transformers", None)])
def test_a_long_call_is_transcribed_whole(tmp_path, runtime, fold):
    call = write_call(tmp_path / "call.wav", demo_audio(12))
    result = whisperq.load(TINY, runtime, fold=fold).transcribe(call)
    score = count_errors(" ".join(text for _, text in demo_rows(12)), result.text, "en")
    assert result.windows >= 3 and result.stop_reason == "eos"
    assert score.errors / score.words < 0.15


def test_timestamps_follow_the_speech():
    first, second = demo_audio(2)
    result = whisperq.load(TINY, fold=16).transcribe(with_pauses([first, second], 1), timestamps=True)
    times = [time for segment in result.segments for time in (segment.start, segment.end)]
    assert times == sorted(times) and len(result.segments) > 1
    assert times[-1] == pytest.approx((len(first) + len(second)) / 16_000 + 1, abs=1)


def test_a_short_clip_goes_on_from_its_last_timestamp(small_model):
    words = list(range(64, 89))
    result = listener(small_model, "stops early").transcribe(spoken(words, [4800] * 25), "en", timestamps=True)
    assert (words_of(result), result.windows, result.stop_reason) == (words, 2, "eos")
    assert "".join(segment.text for segment in result.segments) == f" {result.text}"


def test_a_file_that_is_cut_short_gives_what_is_there_and_status_1(tmp_path):
    path = write_wav(tmp_path / "a.wav", with_pauses(demo_audio(2)))
    path.write_bytes(path.read_bytes()[:180_000])
    done = cli("transcribe", TINY, path, "--format", "json", "--fold", 16)
    assert done.returncode == 1 and '"cut_short"' in done.stdout and "telescope" in done.stdout
