import pytest
import transformers
from helpers import SPEECH, TINY, babble, demo_audio, make_whisper, needs_speech, with_pauses

import whisperq
from whisperq.audio.decode import load_audio


def test_a_prompt_is_given_as_transformers_gives_it():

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


def test_only_the_end_of_a_long_prompt_is_used(caplog):
    model, [audio] = whisperq.load(TINY, fold=16), demo_audio(1)
    vocabulary, end = model.checkpoint.vocabulary, "Ada" + " word" * 222
    assert vocabulary.prompt(f"lost words {end}", 224) == (vocabulary.previous, *vocabulary.encode(f" {end}"))
    kept = model.transcribe(audio, "en", prompt=end, max_tokens=5)
    assert not caplog.messages
    assert model.transcribe(audio, "en", prompt=f"lost words {end}", max_tokens=5).tokens == kept.tokens
    assert "a prompt of 223 tokens" in caplog.text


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


def test_an_english_only_model_has_no_language_token(tmp_path):
    model = whisperq.load(make_whisper(tmp_path, languages=()))
    vocabulary = model.checkpoint.vocabulary
    assert vocabulary.prefix("en") == [vocabulary.start, vocabulary.no_timestamps]
    assert model.transcribe(babble(0), "English").language == "en"
    with pytest.raises(whisperq.InputError, match="English-only"):
        model.transcribe(babble(0), "fr")
