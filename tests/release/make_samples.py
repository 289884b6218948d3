"""How `stored/` was made. Run it in an empty folder, with a clone of the released commit on PYTHONPATH."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
import transformers
from interface import describe_cli, describe_python
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import whisperq

COMMIT = "53bed4ef825378a0e709cea55bd1b6466d57d2a3"
CLONE = Path(whisperq.__file__).parent.parent
DEMO = CLONE / "calibration" / "demo" / "evaluation"
SEED = 0
CLIP, TOKENS = "21-ljspeech.opus", 6

NAMES = {
    "environment": [
        *(f"WHISPERQ_{name}" for name in "ACTIVATION_BITS API_KEY CACHE COMPILE REQUEST_TIMEOUT TRACEBACK".split()),
        "VLLM_API_KEY",
        "OPENAI_API_KEY",
    ],
    "recipes": ["auto", *sorted(path.stem for path in (CLONE / "recipes").glob("*.yaml"))],
    "runtimes": ["onnx", "torch", "vllm", "transformers", "ctranslate2", "ggml", "executorch"],
    "export_targets": ["onnx", "ctranslate2", "ggml", "executorch"],
    "gpus": ["a100", "a100-pcie", "a100-40gb", "h100", "h100-pcie", "h200", "l4", "t4", "this", "cpu"],
}


def make_whisper(folder, seed):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    names = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe", "notimestamps"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    end, start, no_timestamps = 256, 257, tokenizer.get_vocab_size() - 1
    ids = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": start}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    config = transformers.WhisperConfig(
        **ids,
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
        vocab_size=no_timestamps + 1502,
        d_model=32,
        max_target_positions=24,
        init_std=0.3,  # large enough for the audio to change the text
        begin_suppress_tokens=None,
    )
    torch.manual_seed(seed)
    model = transformers.WhisperForConditionalGeneration(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.1)
        model.proj_out.weight[no_timestamps:] = 0  # or timestamps would outnumber the text
    model.half().save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    generation = ids | {
        "no_timestamps_token_id": no_timestamps,
        "is_multilingual": True,
        "suppress_tokens": [1, 2, *range(start, no_timestamps)],
        "begin_suppress_tokens": [220, end],
        "max_length": config.max_target_positions,
        "lang_to_id": {f"<|{code}|>": tokenizer.token_to_id(f"<|{code}|>") for code in ("en", "de")},
        "task_to_id": {task: tokenizer.token_to_id(f"<|{task}|>") for task in ("transcribe", "translate")},
    }
    write(folder / "generation_config.json", generation)


def write(path, content):
    Path(path).write_text(json.dumps(content, indent=1) + "\n")


def run(command):
    arguments = [sys.executable, "-m", "whisperq", *command.split()]
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout


def main():
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=CLONE, capture_output=True, text=True).stdout.strip()
    if head != COMMIT or any(Path().iterdir()):
        sys.exit(__doc__)
    os.environ["WHISPERQ_ACTIVATION_BITS"] = "7"  # what every CPU can do
    write("interface.json", {"python": describe_python(), "cli": describe_cli(), **NAMES})

    make_whisper(Path("float"), SEED)
    whisperq.quantize("float", "w8a8", out="w8a8", calibration="demo", samples=2, threads=1)
    whisperq.export("w8a8", "onnx", out="onnx")
    shutil.copy(CLONE / "recipes" / "stock-w8a8.yaml", "own-recipe.yaml")

    Path("calls").mkdir()
    for path in sorted(DEMO.glob("*.opus"))[:3]:
        shutil.copy(path, "calls")
    run(
        "evaluate float w8a8 --data demo --limit 6 --runtime onnx,ctranslate2 --fold 16 "
        "--batch-size 1,2 --price-per-hour 0.5 --threads 1 --out report"
    )
    run("evaluate float w8a8 --data calls --fold 16 --draft w8a8 --threads 1 --out drafted")
    make_whisper(Path("other"), SEED + 1)  # so that a row has worst clips
    run("evaluate float other --data calls --threads 1 --out worse")
    run("report drafted worse --out side-by-side")

    heard = {
        model: whisperq.load(model).transcribe(DEMO / CLIP, "en", max_tokens=TOKENS).tokens
        for model in ("float", "w8a8", "onnx")
    }
    write("tokens.json", {"clip": CLIP, "max_tokens": TOKENS, "tokens": heard})
    printed = {
        "transcribe": run("transcribe onnx calls/16-john.opus --language en --format json"),
        "inspect": run("inspect calls --limit 1 --format json"),
        "explain": run("explain openai/whisper-tiny --gpu a100 --batch-size 1 --measured-ms 100 --format json"),
    }
    write("printed.json", {command: json.loads(text) for command, text in printed.items()})

    for folder in ("calls", "other", "worse"):
        shutil.rmtree(folder)
    for view in (*Path().glob("*/report.html"), *Path().glob("*/report.md")):
        view.unlink()


if __name__ == "__main__":
    main()
