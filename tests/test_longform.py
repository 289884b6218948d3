"""Long recordings, quiet, loops and subtitles."""

import json
import tracemalloc

import numpy as np
import pytest
import srt
import webvtt
from helpers import SPEECH, TINY, babble, cli, demo_audio, demo_rows, needs_speech, with_pauses, write_wav
from hypothesis import given, settings
from hypothesis import strategies as st

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.data.activity import activity
from whisperq.data.files import load_audio
from whisperq.decoding.engine import Engine
from whisperq.decoding.model import Model
from whisperq.decoding.rules import loops
from whisperq.decoding.subtitles import to_srt, to_vtt
from whisperq.decoding.transcript import Decoded, Segment
from whisperq.evaluation.scoring import count_errors

WORD = 4800  # samples
CUT = 30  # the token for part of a word


def spoken(words, gaps, hiss=0.0):
    """A word is a tone whose height names it."""
    tone = np.resize(np.float32([1, 1, 1, 1, -1, -1, -1, -1]), WORD)
    parts = [part for word, gap in zip(words, gaps, strict=True) for part in (tone * word / 256, np.zeros(gap))]
    audio = np.concatenate(parts).astype(np.float32)
    return np.where(audio, audio, np.random.default_rng(0).uniform(-hiss, hiss, len(audio))).astype(np.float32)


class Listener(Engine):
    """Hears `spoken` perfectly, with one of Whisper's habits."""

    def __init__(self, vocabulary, habit):
        self.vocabulary, self.habit, self.batches = vocabulary, habit, []
        self.writes_timestamps = habit != "no rules"

    def peak_memory_bytes(self):
        return None

    def decode(self, windows, options, watch):
        self.batches.append([(len(window.audio), window.language) for window in windows])
        return [self.listen(window.audio, options.timestamps) for window in windows]

    def listen(self, audio, timestamps):
        assert len(audio) <= 480_000
        level = np.where(np.abs(audio) > 0.15, np.rint(np.abs(audio) * 256), 0)
        edges = np.flatnonzero(np.diff(level, prepend=0, append=0))
        words = [(start, end) for start, end in zip(edges, edges[1:], strict=False) if level[start]]  # noqa: RUF007
        tokens = [int(level[start]) if end - start == WORD else CUT for start, end in words]
        if self.habit == "loops" and len(audio) > 320_000:
            tokens = [50] * 40
        if looped := next((count for count in range(len(tokens) + 1) if loops(tokens[:count])), None):
            return Decoded(tuple(tokens[:looped]), "en", "repetition_guard")
        zero = self.vocabulary.no_timestamps + 1
        if not timestamps or self.habit == "forgot timestamps":
            return Decoded((*[zero] * timestamps, *tokens), "de", "eos")
        written = []
        for first in range(0, len(words), 5):
            span = words[first : first + 5]
            if self.habit == "stops early" and first == 15 and len(words) > 20:
                break
            if self.habit == "leaves the last" and first and span[-1][1] > 400_000:
                written.append(written[-1])
                break
            written += [zero + span[0][0] // 320, *tokens[first : first + 5], zero - (-span[-1][1] // 320)]
        return Decoded(tuple(written), "de", "eos")


def listener(folder, habit="none"):
    checkpoint = open_checkpoint(folder)
    return Model(Listener(checkpoint.vocabulary, habit), checkpoint)


def words_of(result):
    return [token for token in result.tokens if token < 256]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    count=st.integers(60, 200),
    pauses=st.sampled_from([(3200,), (3200, 3200, 9000), (3200,) * 30 + (40_000, 120_000, 700_000)]),
    habit=st.sampled_from(["none", "stops early", "leaves the last", "forgot timestamps", "loops"]),
    hiss=st.sampled_from([0, 0.02]),
)
def test_every_word_is_written_once(small_model, seed, count, pauses, habit, hiss):
    rng = np.random.default_rng(seed)
    words = rng.integers(64, 90, count).tolist()
    audio = spoken(words, rng.choice(pauses, count), hiss)
    result = listener(small_model, habit).transcribe(audio, "en")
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
    vocabulary, engine = checkpoint.vocabulary, Listener(checkpoint.vocabulary, "none")
    engine.decode = lambda windows, *rest: prompts.append(windows[0].prompt) or Listener.decode(engine, windows, *rest)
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
    assert max(map(len, model.engine.batches)) == 2


def test_memory_does_not_grow_with_the_recording(small_model, tmp_path):
    def peak(minutes):
        path = write_wav(tmp_path / "long.wav", np.tile(spoken(range(64, 94), [27_200] * 30), minutes))
        tracemalloc.start()
        model.transcribe(path, "en")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    model = listener(small_model)
    assert peak(20) < 1.2 * peak(2)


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


def test_speech_is_found_when_it_is_faint_or_under_noise():
    [speech] = demo_audio(1)
    noise = np.random.default_rng(0).standard_normal(len(speech), np.float32) * speech.std()
    assert activity(speech / 300).mean() > 0.4 and activity(speech + 1.5 * noise).mean() > 0.2


def test_the_real_model_keeps_a_sentence_that_is_said_again():
    sentence = with_pauses([demo_audio(1)[0]], 1)
    words = demo_rows(1)[0][1].split()
    result = whisperq.load(TINY).transcribe(np.concatenate([noises(40)["faint"], np.tile(sentence, 7)]))
    score = count_errors(" ".join(words * 7), result.text, "en")
    assert result.language == "en" and score.errors / score.words < 0.15
    assert result.segments[0].start == pytest.approx(40, abs=1)


def test_a_prompt_is_given_as_transformers_gives_it():
    import transformers

    processor, [audio] = transformers.WhisperProcessor.from_pretrained(TINY), demo_audio(1)
    features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
    prompt = "all in lower case and with no stops at all and then"
    [expected] = transformers.WhisperForConditionalGeneration.from_pretrained(TINY).generate(
        features, language="en", prompt_ids=processor.get_prompt_ids(prompt, return_tensors="pt")
    )
    model = whisperq.load(TINY)
    found = model.transcribe(audio, "en", prompt=prompt)
    assert found.tokens == tuple(expected.tolist()) != model.transcribe(audio, "en").tokens
    assert max(model.checkpoint.vocabulary.prompt("<|endoftext|> <|0.00|>", 99)[1:]) < model.checkpoint.vocabulary.end
    with pytest.raises(whisperq.InputError, match="at most 223 fit"):
        model.transcribe(audio, prompt="word " * 224)


@needs_speech
def test_translation_writes_english():
    audio = with_pauses([load_audio(path) for path in sorted((SPEECH / "commonvoice-de/clips").iterdir())[:8]])
    model = whisperq.load(TINY)
    same, english = (model.transcribe(audio, task=task) for task in ("transcribe", "translate"))
    assert english.language == "de" and english.text.lower().split().count("the") > 2 + same.text.count(" the ")


def test_translating_asks_for_that_task(small_model):
    model, seen = whisperq.load(small_model), []
    embed = model.engine.steps.embed
    model.engine.steps.embed = lambda tokens: seen.append(tokens[0].tolist()) or embed(tokens)
    model.transcribe(babble(0), "de", task="translate", max_tokens=1)
    assert model.checkpoint.vocabulary.tokenizer.id_to_token(seen[0][2]) == "<|translate|>"


def test_subtitles_keep_text_as_text():
    segments = [Segment(0, 0, "a --> b\n\n2"), Segment(0, 3725.5, "<b>R&D</b>")]
    cues = list(srt.parse(to_srt(segments)))
    assert [cue.content.replace("\u2060", "") for cue in cues] == ["a --> b 2", "<b>R&D</b>"]
    assert len(list(srt.sort_and_reindex(cues))) == 2 and cues[1].end.total_seconds() == 3725.5
    captions = webvtt.from_string(to_vtt(segments)).captions
    assert [caption.text for caption in captions] == ["a --&gt; b 2", "&lt;b&gt;R&amp;D&lt;/b&gt;"]
    assert captions[1].end == "01:02:05.500"


def test_the_command_writes_subtitles_and_goes_on_after_a_bad_file(tmp_path):
    long, short = write_wav(tmp_path / "long.wav", with_pauses(demo_audio(7))), demo_rows(1)[0][0]
    (tmp_path / "bad.wav").write_text("no audio")
    done = cli("transcribe", TINY, long, tmp_path / "bad.wav", short, "--format", "srt", "--out", tmp_path / "subs")
    assert done.returncode == 1 and "bad.wav cannot be decoded" in done.stderr
    assert {path.name for path in (tmp_path / "subs").iterdir()} == {"long.srt", f"{short.stem}.srt"}
    cues = list(srt.parse((tmp_path / "subs" / "long.srt").read_text()))
    segments = json.loads(cli("transcribe", TINY, long, "--format", "json").stdout)["segments"]
    assert [(cue.start.total_seconds(), cue.content) for cue in cues] == [(s["start"], s["text"]) for s in segments]
    assert webvtt.from_string(cli("transcribe", TINY, short, "--format", "vtt").stdout).captions
    assert "Pass --out with a folder" in cli("transcribe", TINY, long, short, "--format", "vtt").stderr
