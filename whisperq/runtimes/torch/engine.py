"""Putting a checkpoint's network, its kernels and the right loop together."""

from dataclasses import replace
from operator import call

import torch

from whisperq.checkpoint import HEAD, Vocabulary, Weights
from whisperq.decoding import Execution, GreedyEngine, Kernels
from whisperq.runtimes.torch.linear import EightBit, Int8Weights, Product, Target, kernel_for
from whisperq.runtimes.torch.loop import DeviceEngine
from whisperq.runtimes.torch.network import Network
from whisperq.runtimes.torch.racing import choose_kernels
from whisperq.runtimes.torch.replay import Compiler, compiler_obstacle
from whisperq.runtimes.torch.steps import TorchSteps
from whisperq.system.progress import log


def build_engine(weights: Weights, vocabulary: Vocabulary, target: Target, borrows: bool = False) -> GreedyEngine:
    network, execution = Network(weights, target, borrows), describe(weights, target)
    if target.device.type != "cuda":
        return GreedyEngine(TorchSteps(network, execution), weights.shape, vocabulary)
    compiles = execution.kernels != "emulated"
    if compiles and (obstacle := compiler_obstacle(target.device)):
        log.warning("The model is not compiled, and so is slower, since %s.", obstacle)
        compiles, execution = False, replace(execution, deviations=(*execution.deviations, f"not compiled: {obstacle}"))
    if compiles:
        choose_kernels(network, weights)
        torch.cuda.empty_cache()  # what the races took is no part of the model's peak memory
        torch.cuda.reset_peak_memory_stats(target.device)
    steps = TorchSteps(network, with_kernel_names(execution, network))
    return DeviceEngine(steps, vocabulary, Compiler("inductor") if compiles else call)


def with_kernel_names(execution: Execution, network: Network) -> Execution:
    layers = [layer for layer in network.modules() if isinstance(layer, Product)]
    names = {"whisperq's Triton product" if isinstance(at, EightBit) and at.fused else at.kernel for at in layers}
    names.discard("")
    deviations = {
        "the head's weights in int8": isinstance(network.head, Int8Weights),
        f"kernels: {', '.join(sorted(names))}": bool(names),
    }
    return replace(execution, deviations=(*execution.deviations, *filter(deviations.get, deviations)))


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
    }
    applied = tuple(name for name, applies in deviations.items() if applies)
    return Execution("torch", str(target.device), weights.scheme, kernels, applied)
