import os
import signal
import threading

import pytest
from helpers import babble, write_wav

from whisperq.audio.decode import load_audio, stream_audio


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_no_signal_is_lost_while_audio_is_decoded(tmp_path, number):
    path, handled = write_wav(tmp_path / "a.wav", babble(0, 60)), []

    def stop(*_):
        handled.append(number)
        raise SystemExit

    def decode_until_signalled(timer):
        timer.start()
        while not handled:
            load_audio(path)

    before = signal.signal(number, stop)
    try:
        for milliseconds in range(5, 45):  # PyAV alone loses about one in five
            timer = threading.Timer(milliseconds / 1000, os.kill, (os.getpid(), number))
            with pytest.raises(SystemExit):
                decode_until_signalled(timer)
            timer.join()
            handled.clear()
        pieces = stream_audio(path)
        assert len(next(pieces)) and signal.getsignal(number) is stop
    finally:
        signal.signal(number, before)
