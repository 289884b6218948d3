"""An evaluation's worker without its process, which takes longer to start than most tests do to run."""

import io

from whisperq.errors import WhisperqError
from whisperq.runtimes.process import messages


class InProcessWorker:
    def __init__(self, name, module):
        self.name, self._load, self._handle, self._request = name, module.load, None, None

    def send(self, message, audios=()):
        self._request = _through_a_pipe(message, audios)

    def receive(self):
        try:
            if self._handle is None:
                reply, self._handle = self._load(self._request[0])
            else:
                reply = self._handle(*self._request)
        except WhisperqError:
            raise
        except Exception as error:
            raise WhisperqError(f"{self.name} failed with {type(error).__name__}: {error}") from error
        return _through_a_pipe(reply)[0]

    def ask(self, message, audios=()):
        self.send(message, audios)
        return self.receive()

    def close(self):
        self._handle = None


def _through_a_pipe(message, audios=()):
    messages.write(pipe := io.BytesIO(), message, audios)
    pipe.seek(0)
    return messages.read(pipe)
