"""What the kernels do beyond the checkpoint, on this CPU."""

import os
import platform
from pathlib import Path

from whisperq.checkpoint import Record, Shape
from whisperq.checkpoint.schemes import layer_schemes
from whisperq.decoding import Execution, Kernels
from whisperq.errors import InputError
from whisperq.system.files import read_json
from whisperq.system.machine import cpu_features

BITS_VARIABLE, BFLOAT_VARIABLE = "WHISPERQ_ACTIVATION_BITS", "WHISPERQ_BFLOAT16"
BFLOAT = "bfloat16 in the encoder and the cross-attention, where they are float"
SHORTLIST = "unlikely tokens scored in 4 bits"
SEVEN_BITS, OWN_KERNELS, ORT_KERNELS = "7-bit activations", "kernels: whisperq's ", "stock ONNX Runtime kernels"


def activation_bits(safe: int) -> int:
    asked = os.environ.get(BITS_VARIABLE) or str(safe)
    if asked not in ("7", str(safe)):
        raise InputError(f"{BITS_VARIABLE} is {asked}, and this CPU can take 7 to {safe} bits. Unset it.")
    return int(asked)


def uses_bfloat(path: str) -> bool:
    if (asked := os.environ.get(BFLOAT_VARIABLE, "")) not in ("", "0", "1"):
        raise InputError(f"{BFLOAT_VARIABLE} is {asked}, and can be 0 or 1. Unset it.")
    return asked == "1" if asked else path in ("amx", "avx512-bf16")


def describe_native(
    folder: Path, record: Record, shape: Shape, bits: int, bfloat: bool, path: str, shortlists: bool
) -> Execution:
    schemes = layer_schemes(read_json(folder / "config.json"), shape.linears()).values()
    quantized = record.details["kernels"] != ["float"]
    deviations = {
        SEVEN_BITS: quantized and bits == 7,
        BFLOAT: bfloat,
        f"{'decoder ' * (bits == 8)}activations scaled by block, not by token": any(
            each.activations for each in schemes
        ),
        "activations rounded to int8 in blocks": any(not each.activations for each in schemes),
        "int8 encoder attention": quantized,
        "int8 cross-attention and cache": quantized,
        **_of_the_head(record),
        SHORTLIST: shortlists,
        # The paths round alike only in float32.
        OWN_KERNELS + path: quantized or bfloat,
    }
    return Execution("onnx", "cpu", str(record.scheme), "native", tuple(filter(deviations.get, deviations)))


def _of_the_head(record: Record) -> dict[str, bool]:
    embedding = record.details["embedding"]
    if "rare" in embedding:
        return {"4-bit head and token embedding, with the common tokens in int8": True}
    return {"int8 head": record.details["rounded_head"], "int8 token embedding": embedding["type"] == "uint8"}


def describe_ort(folder: Path, record: Record, shape: Shape, bits: int, reason: str) -> Execution:
    """MatMulNBits, the "blocks" and "int8-fused" kernel, is what differs between x86 and Arm."""
    kernels = record.details["kernels"]
    schemes = layer_schemes(read_json(folder / "config.json"), shape.linears()).values()
    # Whether each of its layers has 4-bit weights
    blocks = {each.weights.bits <= 4 for each in schemes if "blocks" in kernels and not each.activations}
    fused = {each.weights.bits <= 4 for each in schemes if "int8-fused" in kernels and each.activations}
    # Layers with groups or zero points take that kernel in the encoder too.
    grouped = any(
        each.activations and not (each.weights.one_scale_a_row and each.weights.symmetric) for each in schemes
    )
    where = "" if grouped else "decoder "
    arm = platform.machine().lower() in ("aarch64", "arm64")
    # With no dot-product instruction, Arm computes in float. Only Linux lists the features, and every Mac has it.
    in_float = arm and platform.system() == "Linux" and "asimddp" not in cpu_features()
    kleidi = arm and not in_float  # Arm's own library takes the 4-bit layers
    by_block = set() if in_float else {False} if kleidi else {False, True}
    deviations = {
        SEVEN_BITS: "int8" in kernels and bits == 7,
        f"{where}activations scaled by block, not by token": fused & by_block,
        f"{where}activations not rounded": fused and in_float,
        "activations rounded to int8 in blocks": blocks & by_block,
        "4-bit layers' activations rounded to int8 by token": kleidi and True in blocks,
        "4-bit layers' scales cut to bfloat16": kleidi and True in blocks | fused,
        **_of_the_head(record),
        "quantized layers computed in float32": "emulated" in kernels,
        f"{ORT_KERNELS} ({reason})": "emulated" not in kernels,
    }
    kind: Kernels = "emulated" if "emulated" in kernels else "weight-only" if blocks and in_float else "native"
    applied = tuple(name for name, applies in deviations.items() if applies)
    return Execution("onnx", "cpu", str(record.scheme), kind, applied)
