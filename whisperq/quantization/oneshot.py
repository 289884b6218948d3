"""Running llm-compressor's `oneshot` on a Whisper, and saving the result for transformers and vLLM."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch.utils.data import DataLoader, Dataset

from whisperq.checkpoint import HEAD, TOKENIZER_FILES, Checkpoint
from whisperq.decoding import DEFAULT_FOLD, lay_out, log_mel
from whisperq.decoding.sinks import sinks_of
from whisperq.errors import WhisperqError, first_line
from whisperq.quantization.calibration import Example
from whisperq.quantization.folded import folded_inputs, taking_folded_inputs
from whisperq.quantization.gptq import accumulate
from whisperq.quantization.modifiers import AUTOROUND, CORRECTING
from whisperq.quantization.patches import build_modifiers, oneshot, quick_layers, tuned_for_cpu
from whisperq.quantization.pruning.search import Pruned
from whisperq.quantization.recipes import Recipe
from whisperq.runtimes.transformers.engine import load_pretrained, quiet_libraries
from whisperq.system.files import read_json
from whisperq.system.progress import progress

_DROPPED = ("_name_or_path", "forced_decoder_ids")  # a local path, and what the generation config now says


def run_oneshot(
    checkpoint: Checkpoint,
    recipe: Recipe,
    examples: Sequence[Example],
    seed: int,
    device: str,
    head_hessian: torch.Tensor | None = None,
    pruned: Pruned | None = None,
) -> Any:
    """Returns the quantized model, in float32. llm-compressor moves each layer to `device` in its turn.

    The head's inputs are added to `head_hessian`.
    """
    model = _load_rounded(checkpoint)
    if pruned:
        pruned.apply(model)
    if head_hessian is not None:
        model.model.decoder.layer_norm.register_forward_hook(lambda _, __, states: accumulate(head_hessian, states))
    modifiers = build_modifiers(recipe.text)
    folded = bool(examples) and not recipe.whole_windows
    sinks = sinks_of(checkpoint) if folded else None
    calibrated = [type(modifier).__name__ for modifier in modifiers if modifier.requires_calibration_data]
    stacked = AUTOROUND in calibrated  # it joins examples into batches
    shown = _Examples(examples, checkpoint.shape.mels, sinks, stacked)
    loader = DataLoader(shown, batch_size=1) if examples else None
    # A second pass would hand each layer its quantized predecessor's output. GPTQ alone gains nothing from that.
    propagate = not folded or calibrated != ["GPTQModifier"]
    propagate &= CORRECTING not in calibrated  # it needs the float layer's
    passes = (1 + propagate) * len(calibrated)
    if folded and device == "cpu":
        modifiers = list(map(tuned_for_cpu, modifiers))
    torch.manual_seed(seed)
    try:
        with (
            taking_folded_inputs(model, one_length=stacked) if folded else nullcontext(),
            quick_layers() if folded and not stacked else nullcontext(),
            _tracked(model, examples, passes, f"Quantizing with {recipe.name}"),
        ):
            oneshot(model, loader, modifiers, propagate, device)
    except Exception as error:
        remedy = "Check that its modifiers and mappings suit Whisper."
        if "not positive-definite" in str(error):  # GPTQ falls back to rounding only for a plainly singular Hessian
            remedy = "Raise the recipe's dampening_frac, or calibrate on more --samples."
        raise WhisperqError(
            f"llm-compressor failed on the recipe {recipe.name} ({first_line(error)}). {remedy}"
        ) from error
    return model


def _load_rounded(checkpoint: Checkpoint) -> Any:
    """Computes in float32, which is fast on a CPU, but from the float16 values that will be saved."""
    model = load_pretrained(checkpoint, torch.float32)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(parameter.half())
    return model


class _Examples(Dataset):
    def __init__(self, examples: Sequence[Example], mels: int, sinks: Sequence[int] | None, stacked: bool) -> None:
        """With no `sinks`, the windows are whole. Examples that will be `stacked` all get the same shapes."""
        self._examples = examples
        self._mels = mels
        self._sinks = sinks
        self._samples = max(len(example.audio()) for example in examples) if stacked else 0
        self._tokens = max(len(example.tokens) for example in examples) if stacked else 0

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        example = self._examples[index]
        if self._sinks is not None:
            audio = example.audio()
            layout, others = lay_out(self._samples or len(audio), DEFAULT_FOLD, self._sinks), example.others
            if self._tokens:  # filled up with the same transcript again
                more = range(self._tokens - len(example.tokens), 0, -len(example.tokens))
                others = tuple(example.tokens[:count] for count in more)
            return folded_inputs(audio, example.tokens, self._mels, layout, others)
        return {
            "input_features": torch.from_numpy(log_mel(example.clip.audio(), self._mels)),
            "decoder_input_ids": torch.tensor(example.tokens),
        }


@contextmanager
def _tracked(model: Any, examples: Sequence[Example], passes: int, label: str) -> Iterator[None]:
    """Counts clips through layers. A decoder layer, with its few tokens, costs about a quarter as much."""
    costs = dict.fromkeys(model.model.encoder.layers, 4) | dict.fromkeys(model.model.decoder.layers, 1)
    with progress(label, max(1, passes * len(examples) * sum(costs.values()))) as advance:

        def counter(cost: int) -> Callable[..., None]:
            return lambda *_: advance(cost)

        hooks = [layer.fc2.register_forward_hook(counter(cost)) for layer, cost in costs.items()]
        yield
        for hook in hooks:
            hook.remove()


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
