"""Merging a peft adapter into its base weights, so that the result computes what the unmerged pair does."""

import warnings
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from whisperq.checkpoint.locate import locate
from whisperq.checkpoint.shape import EMBEDDING, HEAD
from whisperq.checkpoint.tensors import Tensors
from whisperq.checkpoint.vocabulary import Vocabulary, has_tokenizer
from whisperq.errors import InputError, first_line
from whisperq.system.files import read_json

_PREFIX = "base_model.model."  # of the names in an adapter's file
_ALIKE = 0.5  # a cosine; unrelated changes to a matrix have about 0


def save_merged(adapter: Path, base: Path, out: Path) -> None:
    stored, config = _stored(adapter), read_json(base / "config.json")
    if config.get("model_type") != "whisper" or config.get("quantization_config"):
        raise InputError(f"The adapter in {adapter} can be merged only into a float Whisper. Pass one as --base-model.")
    tensors, rows = Tensors(base), _vocabulary_size(adapter, stored, config)
    try:
        # From its tensors, since transformers would attach an adapter that it finds in the folder.
        model: Any = transformers.WhisperForConditionalGeneration.from_pretrained(
            None,
            config=transformers.WhisperConfig.from_dict(config),
            state_dict={name: torch.from_numpy(values) for name, values in tensors.items()},
            dtype=torch.float32,
        )
        model.resize_token_embeddings(rows)
        head = model.get_output_embeddings()
        adapted = peft.PeftModel(model, peft.PeftConfig.from_pretrained(str(adapter)))
        # peft only warns of an adapter for more or fewer layers, and then merges what happens to fit.
        expected = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        missing = [name for name in expected if name not in stored]
        unused = missing or peft.set_peft_model_state_dict(adapted, stored).unexpected_keys
        if odd := [name for name in unused if ".modules_to_save." not in name]:  # those are second copies
            raise ValueError(f"{min(odd)} is in only one of them")
        head.weight = torch.nn.Parameter(head.weight.clone())  # or a change to either of the pair would reach both
        with warnings.catch_warnings(action="ignore"):  # that the two are no longer tied
            merged = adapted.merge_and_unload(safe_merge=True)
    except Exception as error:  # torch's and peft's own
        raise InputError(
            f"The adapter in {adapter} does not fit its base model ({first_line(error)}). Pass the one that it was "
            "trained on as --base-model."
        ) from error
    head, embedding = merged.get_output_embeddings(), merged.get_input_embeddings()
    merged.config.tie_word_embeddings = torch.equal(head.weight, embedding.weight)
    if merged.config.tie_word_embeddings:
        head.weight = embedding.weight
    merged.generation_config = transformers.GenerationConfig()  # a stale one would refuse to be saved
    merged.save_pretrained(out)
    (out / "generation_config.json").unlink()


def holds_merged(folder: Path) -> bool:
    """Whether the weights beside an adapter have it in them already, as the base that it names can show."""
    stored = _stored(folder)
    try:
        named = Tensors(locate(str(peft.PeftConfig.from_pretrained(str(folder)).base_model_name_or_path))[0])
    except InputError:
        return False
    own = Tensors(folder)
    for key, down in stored.items():
        name = key.removeprefix(_PREFIX).replace(".lora_A", "")
        if ".lora_A." in key and down.ndim == 2 and name in own and name in named:
            update = stored[key.replace("lora_A", "lora_B")].float() @ down.float()
            if update.any() and update.shape == own.shape(name) == named.shape(name):
                change = torch.from_numpy(own[name]).float() - torch.from_numpy(named[name]).float()
                return bool(torch.cosine_similarity(change.ravel(), update.ravel(), dim=0) > _ALIKE)
    return False


def _stored(adapter: Path) -> dict[str, torch.Tensor]:
    if not any(adapter.glob("adapter_model.*")):
        raise InputError(f"{adapter} has no adapter_model.safetensors. Copy the whole folder.")
    try:
        return dict(peft.load_peft_weights(str(adapter), device="cpu"))
    except Exception as error:  # torch's and safetensors' own
        raise InputError(f"The adapter in {adapter} cannot be read ({first_line(error)}). Copy it again.") from error


def _vocabulary_size(adapter: Path, stored: dict[str, torch.Tensor], config: dict[str, Any]) -> int:
    """What it was trained with: the rows of an embedding that it holds whole, or else its tokenizer's."""
    tables = [values for name, values in stored.items() if (EMBEDDING in name or HEAD in name) and "lora_" not in name]
    rows = next((len(table) for table in tables if len(table) > config["eos_token_id"]), None)
    if has_tokenizer(adapter):
        return rows or max(config["vocab_size"], Vocabulary.read(adapter, config).tokenizer.get_vocab_size())
    if rows and rows > config["vocab_size"]:
        raise InputError(
            f"The adapter in {adapter} was trained with {rows - config['vocab_size']} added tokens, and has no "
            "tokenizer files to spell them. Save your processor into that folder."
        )
    return int(rows or config["vocab_size"])
