"""One scheme in a process of its own, so that all compile at once, and a crash takes down only one."""

from dataclasses import asdict
from operator import call
from pathlib import Path

import torch

from benchmarks.gpu_check.kernels import check_kernels
from benchmarks.gpu_check.models import load_model, never_ending
from benchmarks.gpu_check.timing import count_launches, run, timed_run
from benchmarks.gpu_check.tokens import check_tokens
from whisperq.checkpoint import Shape
from whisperq.runtimes.process.messages import Audios, Handler, Message, serve
from whisperq.runtimes.torch.engine import build_engine
from whisperq.runtimes.torch.linear import Target
from whisperq.runtimes.torch.loop import DeviceEngine
from whisperq.runtimes.torch.replay import Compiler
from whisperq.runtimes.torch.steps import TorchSteps


def load(request: Message) -> tuple[Message, Handler]:
    torch.manual_seed(0)
    torch.set_num_threads(request["threads"])
    model = Path(request["folder"]) if request["folder"] else Shape(**request["shape"])
    weights, vocabulary = load_model(model, request["scheme"])
    target = Target.of(request["device"])
    built = build_engine(weights, vocabulary, target)
    steps = built.steps
    assert isinstance(steps, TorchSteps)
    rehearsed = call if steps.execution.kernels == "emulated" else Compiler(request["backend"])
    compiler = built.run if isinstance(built, DeviceEngine) else rehearsed
    engine = DeviceEngine(steps, never_ending(vocabulary), compiler)

    def handle(asked: Message, audios: Audios) -> Message:
        match asked["job"], asked.get("detail"):
            case "kernels", _:
                return check_kernels(weights, steps.network)
            case "tokens", str(kind):
                return check_tokens(engine, audios[0], kind)
            case "warm", int(rows):
                return run(engine, audios[0], rows)
            case "time", int(rows):
                return timed_run(engine, audios[0], rows)
            case "profile", int(rows):
                return count_launches(engine, audios[0], rows)
        return {"alive": bool(torch.ones(1, device=target.device))}  # after some faults, a card refuses all work

    return asdict(steps.execution), handle


if __name__ == "__main__":
    serve(load)
