import numpy as np
import pytest
from helpers import ROOT, write_wav
from media import tone
from served import served

TOYS = ROOT / "tests/support/toys"


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Seconds -> a WAV file's bytes. The puppet writes a letter for each tenth of a second."""
    path = tmp_path_factory.mktemp("clips") / "clip.wav"

    def beeps(seconds):
        audio = tone(seconds)
        return write_wav(path, audio * (np.arange(len(audio)) % 8000 < 1600)).read_bytes()

    return beeps


@pytest.fixture(scope="session")
def gate(tmp_path_factory):
    return tmp_path_factory.mktemp("gate") / "shut"


@pytest.fixture(scope="session")
def puppet(small_model, gate):
    """Starts a server whose model runs nothing, and fails or waits on demand."""

    def start(*flags, model=small_model, before="", key=""):
        script = f"import runpy, sys; sys.path.insert(0, {str(TOYS)!r}); {before}\n"
        script += "runpy.run_module('puppet_runtime', run_name='__main__')"
        return served(
            model, "--runtime", "echo", *flags, program=["-c", script], key=key, env={"PUPPET_GATE": str(gate)}
        )

    return start
