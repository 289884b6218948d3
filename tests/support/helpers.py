"""Small models, audio and command lines for the tests."""

import csv
import json
import struct
import wave
from pathlib import Path

import numpy as np
import pytest

from whisperq.audio.decode import load_audio
from whisperq.decoding.features import log_mel
from whisperq.decoding.folding import Thinning
from whisperq.decoding.transcript import Options, Stopwatch, Window
from whisperq.system.files import shipped

ROOT = Path(__file__).parents[2]
DEMO = shipped("calibration") / "demo"
SPEECH = ROOT.parent / "shared" / "speech"
TINY = "openai/whisper-tiny"
TURBO = "openai/whisper-large-v3-turbo"

SHAPES = {
    "base": {},
    "large-v3": {"mels": 128, "languages": ("en", "de", "zh", "yue")},
    "turbo": {"mels": 128, "encoder_layers": 3, "decoder_layers": 1, "languages": ("en", "de", "zh", "yue")},
    "distil.en": {"decoder_layers": 1, "languages": ()},
    "untied": {"tie_word_embeddings": False},
}

needs_speech = pytest.mark.skipif(not SPEECH.is_dir(), reason="real speech is not at hand")


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def demo_rows(count, part="evaluation"):
    with (DEMO / part / "metadata.csv").open() as file:
        return [(DEMO / part / row["file_name"], row["transcription"]) for row in csv.DictReader(file)][:count]


def demo_audio(count):
    return [load_audio(path) for path, _ in demo_rows(count)]


def with_pauses(audios, seconds=0.7):
    pause = np.zeros(int(16_000 * seconds), np.float32)
    return np.concatenate([part for audio in audios for part in (audio, pause)])


def write_wav(path, samples, rate=16_000):
    """`samples` is [n] or [n, channels]."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
    return path


def write_call(path, audios):
    """A telephone call: 8 kHz, with the two speakers on a channel each."""
    turns = []
    for index, audio in enumerate(audios):
        narrow = with_pauses([audio])[: len(audio) // 2 * 2 + 8000].reshape(-1, 2).mean(axis=1)
        turns.append(np.outer(narrow, [index % 2, 1 - index % 2]))
    return write_wav(path, np.concatenate(turns), 8_000)


def babble(seed, seconds=1.0):
    """Noise with a loudness pattern of its own, so that no two count as one recording."""
    rng = np.random.default_rng(seed)
    count = int(16_000 * seconds)
    return (rng.uniform(-0.3, 0.3, count) * np.repeat(rng.random(count // 800 + 1), 800)[:count]).astype(np.float32)


def write_table(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_clips(folder, count):
    rows = [[write_wav(folder / f"{at}.wav", babble(at, 1 + at / 10)).name, f"clip {at}", "en"] for at in range(count)]
    return write_table(folder / "metadata.csv", ["file_name", "text", "language"], rows).parent


def scores(out):
    """A run's lines without their times, by (variant, clip)."""
    lines = [json.loads(line) for line in (out / "clips.jsonl").read_text().splitlines()]
    found = {
        (line["variant"], line["clip"]): line | dict.fromkeys(["latency_ms", "busy_ms", "stages_ms"]) for line in lines
    }
    assert len(found) == len(lines)
    return found


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def make_whisper(
    folder, *, mels=80, encoder_layers=2, decoder_layers=2, languages=("en", "de", "zh"), seed=0, **config
):
    """A random Whisper with a byte-level tokenizer. No languages makes it English-only."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    # English-only checkpoints list the language and task tokens too, and never use them.
    names = ["endoftext", "startoftranscript", *(languages or ["en", "de"]), "translate", "transcribe", "notimestamps"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    end, start, no_timestamps = 256, 257, tokenizer.get_vocab_size() - 1
    ids = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": start}
    shape = {
        "vocab_size": no_timestamps + 1502,
        "num_mel_bins": mels,
        "d_model": 128,
        "encoder_layers": encoder_layers,
        "decoder_layers": decoder_layers,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
        "encoder_ffn_dim": 256,
        "decoder_ffn_dim": 256,
        "max_target_positions": 48,
        "init_std": 0.15,  # large enough for the audio to change the text
        "begin_suppress_tokens": None,
    }
    torch.manual_seed(seed)
    model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**ids, **shape | config))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.1)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    generation = ids | {
        "no_timestamps_token_id": no_timestamps,
        "is_multilingual": bool(languages),
        "suppress_tokens": [1, 2, *range(start, no_timestamps)],
        "begin_suppress_tokens": [220, end],
        "max_length": model.config.max_target_positions,
    }
    if languages:
        generation["lang_to_id"] = {f"<|{code}|>": tokenizer.token_to_id(f"<|{code}|>") for code in languages}
        generation["task_to_id"] = {task: tokenizer.token_to_id(f"<|{task}|>") for task in ("transcribe", "translate")}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder


def write_recipe(path, modifier="QuantizationModifier", **arguments):
    import yaml

    content = {"test_stage": {"test_modifiers": {modifier: {"ignore": ["proj_out"], **arguments}}}}
    path.write_text(yaml.safe_dump(content))
    return path


def decoded(model, audios, language="en", **options):
    """By the engine alone, with none of the model's windows or second tries."""
    return model.engine.decode([Window(audio, language) for audio in audios], Options(**options), Stopwatch())


def step_logits(model, audio, tokens, fold=None, merge=None):
    layout = Thinning(fold, merge=merge).lay_out(len(audio), model.checkpoint.shape.encoder_layers)
    steps = model.engine.steps
    batch = steps.start([steps.encode(log_mel(audio, model.checkpoint.shape.mels, layout.mel_frames), layout)])
    # In two calls, so that the second meets a cache.
    return np.concatenate([batch.step(np.array([part]), len(part))[0] for part in (tokens[:3], tokens[3:])])


def wav_header(samples, rate=16_000, tag=1, bits=16):
    size = samples * bits // 8
    return struct.pack(
        "<4sI8sIHHIIHH4sI",
        b"RIFF",
        36 + size,
        b"WAVEfmt ",
        16,
        tag,
        1,
        rate,
        rate * bits // 8,
        bits // 8,
        bits,
        b"data",
        size,
    )


def write_program(path, command):
    path.write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o755)
    return path
