"""Putting a checkpoint's network, its kernels and the right loop together."""

from whisperq.checkpoint import HEAD, Vocabulary, Weights
from whisperq.decoding import Execution, GreedyEngine, Kernels
from whisperq.runtimes.torch.linear import Target, kernel_for
from whisperq.runtimes.torch.loop import DeviceEngine
from whisperq.runtimes.torch.network import Network
from whisperq.runtimes.torch.replay import compile_blocks
from whisperq.runtimes.torch.steps import TorchSteps


def build_engine(
    weights: Weights, vocabulary: Vocabulary, target: Target, fold: int | None = None, borrows: bool = False
) -> GreedyEngine:
    steps = TorchSteps(Network(weights, target, borrows), describe(weights, target))
    if target.device.type != "cuda":
        return GreedyEngine(steps, weights.shape, vocabulary, fold)
    if steps.execution.kernels != "emulated":
        compile_blocks(steps.network)
    return DeviceEngine(steps, vocabulary, fold)


def describe(weights: Weights, target: Target) -> Execution:
    sizes = weights.shape.linears() | {HEAD: (weights.shape.vocabulary, weights.shape.width)}

    def in_encoder_pass(name: str) -> bool:
        return ".encoder." in name or name.endswith(("encoder_attn.k_proj", "encoder_attn.v_proj"))

    used = {
        kernel_for(scheme, sizes[name][1], target, in_encoder_pass(name)) for name, scheme in weights.schemes.items()
    }
    kernels: Kernels = "emulated" if "emulated" in used else "weight-only" if used == {"unpacked"} else "native"
    deviations = {
        "quantized layers computed in float": "emulated" in used,
        "weights unpacked to float for each product": used == {"unpacked"},
        "the encoder's weights unpacked to float for each product": {"unpacked", "int4"} <= used,
        "int4 scales and activations in bfloat16": "int4" in used and target.capability is not None,
        "FP8 products in bfloat16": "fp8" in used,
    }
    applied = tuple(name for name, applies in deviations.items() if applies)
    return Execution("torch", str(target.device), weights.scheme, kernels, applied)
