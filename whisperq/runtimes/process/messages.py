"""Messages between a parent and a worker: a line of JSON, then the raw samples of any audio.

This imports nothing of whisperq's, so that it also runs in another environment's Python.
"""

import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Message = dict[str, Any]
Audios = list[NDArray[np.float32]]
Handler = Callable[[Message, Audios], Message]


def write(stream: IO[bytes], message: Message, audios: Sequence[NDArray[np.float32]] = ()) -> None:
    stream.write(json.dumps({"message": message, "samples": [len(audio) for audio in audios]}).encode() + b"\n")
    for audio in audios:
        stream.write(np.ascontiguousarray(audio, np.float32).data)
    stream.flush()


def read(stream: IO[bytes]) -> tuple[Message, Audios] | None:
    """None once the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        return None
    header = json.loads(line)
    return header["message"], [np.frombuffer(stream.read(4 * count), np.float32) for count in header["samples"]]


def serve(load: Callable[[Message], tuple[Message, Handler]]) -> None:
    """The worker's loop. The first request goes to `load`, which returns a reply and the handler for the rest."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the replies
    handle: Handler | None = None
    while request := read(requests):
        try:
            if handle is None:
                reply, handle = load(request[0])
            else:
                reply = handle(*request)
        except Exception as error:
            traceback.print_exc(file=sys.stderr)
            status = getattr(error, "exit_status", None)  # whisperq's own errors have one
            reply = {"error": str(error) if status else f"{type(error).__name__}: {error}", "exit_status": status}
        write(replies, reply)


def milliseconds(seconds: float) -> float:
    return round(1000 * seconds, 3)
