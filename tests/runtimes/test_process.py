import pytest

import whisperq
from whisperq.runtimes.process.parent import WorkerProcess


def test_a_dead_worker_is_named():
    child = WorkerProcess("w8a8", ["sh", "-c", "kill -9 $$"])
    with pytest.raises(whisperq.WhisperqError, match=r"w8a8 died.*memory"):
        child.ask({})
    child.close()
