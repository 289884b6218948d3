"""A toy runtime: it writes one letter for each tenth of a second, and runs no model."""

from whisperq.decoding.engine import Engine, Execution
from whisperq.decoding.transcript import Decoded
from whisperq.runtimes.base import Runtime


class EchoEngine(Engine):
    def __init__(self, variant):
        self.execution = Execution("echo", variant.device, variant.scheme, "native", ("it does not listen",))
        self.vocabulary = variant.checkpoint.vocabulary

    def decode(self, windows, options, watch):
        texts = ["e" * (len(window.audio) // 1600) for window in windows]
        return [Decoded(tuple(self.vocabulary.encode(text)), "en", "eos") for text in texts]


class EchoRuntime(Runtime):
    name = "echo"
    packages = ("jinja2",)
    timestamps = False
    rounds = 2
    note = "Echo rows are a toy."

    def open(self, variant, borrows=False):
        return EchoEngine(variant)
