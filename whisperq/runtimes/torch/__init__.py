"""Plain torch, with the launch overhead taken out on CUDA. It is also correct on a CPU and on MPS."""

from whisperq.decoding import Engine
from whisperq.runtimes.base import Runtime
from whisperq.runtimes.variant import Variant
from whisperq.system.gpu import check_torch_device


class TorchRuntime(Runtime):
    name = "torch"
    devices = ("cpu", "cuda", "mps")
    default_on = ("cuda", "mps")
    packages = ("torch",)
    steps = skips_zeros = True
    fixed_bytes = 1.5e9

    def prepare(self, variant: Variant) -> bool:
        from whisperq.runtimes.torch.engine import describe
        from whisperq.runtimes.torch.linear import Target

        check_torch_device(variant.device)
        return describe(variant.checkpoint.pruned_weights, Target.of(variant.device)).kernels != "emulated"

    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        import torch

        from whisperq.runtimes.torch.engine import build_engine
        from whisperq.runtimes.torch.linear import Target

        check_torch_device(variant.device)
        torch.set_num_threads(variant.threads)
        model = variant.checkpoint
        return build_engine(model.pruned_weights, model.vocabulary, Target.of(variant.device), borrows=borrows)
