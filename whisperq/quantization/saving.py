"""Saving a quantized model as a folder that transformers and vLLM open."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from whisperq.checkpoint import HEAD, TOKENIZER_FILES, Checkpoint
from whisperq.runtimes.transformers.engine import quiet_libraries
from whisperq.system.files import read_json

_DROPPED = ("_name_or_path", "forced_decoder_ids")  # a local path, and what the generation config now says


def save_checkpoint(model: Any, base: Checkpoint, folder: Path) -> None:
    for scheme in filter(None, (getattr(module, "quantization_scheme", None) for module in model.modules())):
        # With rounded activations, compressed-tensors would choose a byte for each weight, which vLLM cannot load.
        if scheme.weights and scheme.weights.num_bits == 4 and not scheme.format:
            scheme.format = "pack-quantized"
    # The integers are extracted in float32, where weight / scale is exact. Only then is the rest narrowed.
    wide = folder / "float32"
    with quiet_libraries():
        model.generation_config = type(model.generation_config)()  # a stale one would refuse to be saved
        model.save_pretrained(wide, save_compressed=True, max_shard_size="1000GB")
    tensors = load_file(wide / "model.safetensors")
    if base.weights.tied:
        tensors.pop(f"{HEAD}.weight", None)
    narrow = {name: tensor.half() if tensor.dtype == torch.float32 else tensor for name, tensor in tensors.items()}
    weights = folder / "model.safetensors"
    save_file(narrow, weights, metadata={"format": "pt"})

    config = {key: value for key, value in base.config.items() if key not in _DROPPED} | {
        "architectures": ["WhisperForConditionalGeneration"],
        "dtype": "float16",
        "torch_dtype": "float16",  # the older name
        "tie_word_embeddings": base.weights.tied,
        "quantization_config": read_json(wide / "config.json")["quantization_config"],
    }
    shutil.rmtree(wide)
    for name, content in (base.side_files() | {"config.json": json.dumps(config, indent=2).encode()}).items():
        (folder / name).write_bytes(content)
    for name in TOKENIZER_FILES:
        if (base.folder / name).is_file():
            shutil.copyfile(base.folder / name, folder / name)
    shutil.copymode(folder / "config.json", weights)  # safetensors lets only the owner read
