"""A running OpenAI-compatible `/v1/audio/transcriptions` endpoint, such as `vllm serve`."""

from whisperq.decoding import Engine
from whisperq.errors import InputError
from whisperq.runtimes.base import Runtime
from whisperq.runtimes.variant import Variant


class ServerRuntime(Runtime):
    """It is chosen by giving a URL as the model, and can only be evaluated."""

    name = "server"
    devices = ("remote",)
    guards_loops = False
    fixed_bytes = 0
    note = "A server's times include the network. whisperq cannot see its weights, kernels or hardware."

    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        raise InputError(f"{variant.model.name} is a server, which gives text and no tokens. Only evaluate takes one.")
