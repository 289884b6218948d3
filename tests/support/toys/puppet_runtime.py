"""The echo runtime with faults, which a clip sets off by its length. Run as a script, it is `whisperq` with that."""

import os
import time
from pathlib import Path

from echo_runtime import EchoEngine, EchoRuntime

from whisperq.decoding.rules import is_cancelled

FAILS, WAITS, KILLS = 1.3, 1.7, 1.9  # seconds of audio
GATE = "PUPPET_GATE"  # names a file. While it exists, a batch with a clip of WAITS does not end.


class PuppetEngine(EchoEngine):
    dead = False

    def decode(self, windows, options, watch):
        lengths = [round(len(window.audio) / 16_000, 1) for window in windows]
        self.dead |= KILLS in lengths
        if self.dead or FAILS in lengths:
            raise RuntimeError("out of memory in /srv/secret")
        while WAITS in lengths and Path(os.environ[GATE]).exists() and not is_cancelled(options):
            time.sleep(0.005)
        time.sleep(0.1 * (max(lengths) > 15))
        return super().decode(windows, options, watch)


class PuppetRuntime(EchoRuntime):
    def open(self, variant, borrows=False):
        return PuppetEngine(variant)


if __name__ == "__main__":
    from whisperq.runtimes import RUNTIMES

    RUNTIMES["echo"] = PuppetRuntime()
    from whisperq.cli import main

    main()
