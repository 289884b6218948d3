"""Silero's voice activity model, which tells speech from ring tones, knocks and noise.

The file is `silero_vad/data/silero_vad_16k_sequence.onnx` of silero-vad 6.3, unchanged. LICENSE has its terms.
"""

from functools import cache
from pathlib import Path

import numpy as np

from whisperq.audio.waveform import Floats
from whisperq.system.forking import never_free_in_a_child

STEP = 512  # samples for each probability
_CONTEXT = 64  # samples before a step, which the model is shown with it


class Silero:
    def __init__(self) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a pool of its own would spin against the recognizer's
        path = Path(__file__).with_name("silero_vad_16k_sequence.onnx")
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        never_free_in_a_child(self)


@cache
def shared() -> Silero:
    return Silero()


class Scorer:
    """The model's state in one recording."""

    def __init__(self, model: Silero) -> None:
        self._session = model.session
        self._context: Floats = np.zeros(_CONTEXT, np.float32)
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)

    def probabilities(self, audio: Floats) -> Floats:
        """Of speech, in each step of the next audio. Only a recording's last piece may end within a step."""
        padded = np.concatenate([self._context, audio, np.zeros(-len(audio) % STEP, np.float32)])
        steps = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT + STEP)[::STEP]
        inputs = {"input": np.ascontiguousarray(steps), "h": self._hidden, "c": self._cell}
        found, self._hidden, self._cell = self._session.run(None, inputs)
        self._context = padded[-_CONTEXT:]
        return np.ravel(found)
