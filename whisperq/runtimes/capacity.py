"""Which formats can hold which layers with no second rounding."""

from collections.abc import Callable, Mapping

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.schemes import Scheme
from whisperq.checkpoint.shape import Shape
from whisperq.errors import InputError

BLOCK = 32  # weights that share a scale, in ggml and at the least in XNNPACK

# whisper.cpp works the special tokens out from the vocabulary's size: size -> (end of text, <|notimestamps|>)
_GGML_TOKENS = {51864: (50256, 50362), 51865: (50257, 50363), 51866: (50257, 50364)}


def _one_scale_a_row(scheme: Scheme) -> bool:
    return scheme.weights.strategy in ("channel", "tensor")


def _in_blocks(scheme: Scheme) -> bool:
    return _one_scale_a_row(scheme) or (scheme.weights.group_size or 1) % BLOCK == 0


# Target -> (whether it takes a layer of symmetric integers, whether some layers may stay float, that in words)
_HOLDS: dict[str, tuple[Callable[[Scheme], bool], bool, str]] = {
    "ctranslate2": (
        lambda scheme: scheme.weights.bits == 8 and _one_scale_a_row(scheme),
        False,
        "float, or W8A8 in every layer",
    ),
    "ggml": (_in_blocks, False, "float, or symmetric integers in every layer, as from w8a8 and w4a16"),
    "executorch": (
        lambda scheme: _one_scale_a_row(scheme) or (scheme.weights.bits == 4 and _in_blocks(scheme)),
        True,
        "float, W8A8 and symmetric W4A16 layers",
    ),
}


def holds(target: str, schemes: Mapping[str, Scheme], shape: Shape) -> bool:
    """True also for a runtime that reads checkpoints as they are."""
    if target not in _HOLDS or not schemes:
        return True
    takes, mixes, _ = _HOLDS[target]
    integers = all(scheme.weights.type == "int" and scheme.weights.symmetric for scheme in schemes.values())
    return integers and all(map(takes, schemes.values())) and (mixes or set(shape.linears()) <= set(schemes))


def check_holds(target: str, name: str, schemes: Mapping[str, Scheme], shape: Shape) -> None:
    if not holds(target, schemes, shape):
        able = ["onnx", *(other for other in _HOLDS if holds(other, schemes, shape))]
        raise InputError(f"{target} cannot hold {name}: it takes {_HOLDS[target][2]}. Use {' or '.join(able)}.")


def check_exportable(checkpoint: Checkpoint, target: str) -> None:
    if target not in _HOLDS or checkpoint.export_target:
        return
    shape, weights, vocabulary = checkpoint.shape, checkpoint.weights, checkpoint.vocabulary
    check_holds(target, f"{checkpoint.name} ({checkpoint.scheme})", weights.schemes, shape)
    if any(
        f"{name}.weight_g_idx" in weights.tensors and weights.linear(name).column_order is not None
        for name in weights.schemes
    ):
        raise InputError(f"{target} cannot hold {checkpoint.name}, whose groups are scattered (actorder). Use onnx.")
    if target != "ggml":
        return
    problems = {
        "its head is not the token embedding": not weights.tied,
        "its tokens are not those of a stock Whisper": (
            _GGML_TOKENS.get(shape.vocabulary) != (vocabulary.end, vocabulary.no_timestamps)
        ),
        "its layers do not have Whisper's proportions": (
            shape.width % BLOCK or {shape.encoder_ffn, shape.decoder_ffn} != {4 * shape.width}
        ),
    }
    if problem := next((text for text, applies in problems.items() if applies), None):
        others = [other for other in _HOLDS if other != target and holds(other, weights.schemes, shape)]
        raise InputError(f"ggml cannot hold {checkpoint.name}: {problem}. Use {' or '.join(['onnx', *others])}.")
