"""How `stored/COMMIT` is made. Run it in that empty folder, with a clone of the released commit on PYTHONPATH."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from helpers import DEMO, ROOT, make_whisper, step_logits
from safetensors.torch import load_file, save_file

import whisperq
from whisperq.data.files import load_audio

TOKENS = 4


def run(command):
    subprocess.run([sys.executable, "-m", "whisperq", *command.split()], check=True)


def heard(model, clip):
    """(the least lead of any of its tokens, the tokens)"""
    audio, vocabulary = load_audio(clip), model.checkpoint.vocabulary
    tokens, thinning = list(model.transcribe(audio, "en", max_tokens=TOKENS).tokens), model.engine.thinning
    if len(tokens) < TOKENS:
        return 0, tokens
    logits = step_logits(model, audio, [*vocabulary.prefix("en"), *tokens[:-1]], thinning.fold, thinning.merge)
    second, first = np.sort(logits[-TOKENS:])[:, -2:].T
    return float((first - second).min()), tokens


def main():
    os.environ["WHISPERQ_ACTIVATION_BITS"] = "7"  # what every CPU can do
    heads = {"encoder_attention_heads": 1, "decoder_attention_heads": 1, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
    make_whisper(Path("float"), encoder_layers=1, decoder_layers=1, d_model=64, init_std=0.3, **heads)
    tensors = load_file("float/model.safetensors")
    tensors["model.decoder.embed_tokens.weight"][-1502:] = 0  # or timestamps would outnumber the text
    save_file(
        {name: each.to(torch.half) for name, each in tensors.items()}, "float/model.safetensors", {"format": "pt"}
    )

    run("quantize float --recipe w4a16 --calibration demo --samples 2 --threads 1 --out w4a16")
    run("export w4a16 --to onnx --fold 16 --merge 50 --out onnx")
    run("evaluate float w4a16 --data demo --limit 4 --fold 16 --beam-size 2 --language en --threads 1 --out run")
    found = {}
    for name in ("w4a16", "onnx", "run/best"):
        model = whisperq.load(name, threads=1)
        (lead, tokens), clip = max((heard(model, clip), clip.name) for clip in (DEMO / "evaluation").glob("*.opus"))
        found[name] = {"clip": clip, "tokens": tokens, "lead": round(lead, 2)}
    Path("tokens.json").write_text(json.dumps(found, indent=1) + "\n")
    shutil.rmtree("float")
    for path in Path("run").rglob("*.json"):  # a report names one of its audio files by its full path
        path.write_text(path.read_text().replace(f"{ROOT}/", ""))
    for view in ("html", "md"):
        Path(f"run/report.{view}").unlink()


if __name__ == "__main__":
    main()
