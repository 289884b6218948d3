"""Any Whisper `.pte` under our greedy loop. It is called exactly as other clients call it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Checkpoint, Record
from whisperq.decoding import Decoded, Engine, GreedyEngine, Options, Stopwatch, Thinning, Window
from whisperq.decoding.features import WINDOW_FRAMES, log_mel
from whisperq.runtimes.bundles import native_execution
from whisperq.runtimes.executorch.program import PREPROCESSOR, Program, use_threads

_SHORTEST = 400  # samples; the preprocessor is exported for two or more


class ProgramEngine(GreedyEngine):
    def __init__(self, folder: Path, checkpoint: Checkpoint, threads: int) -> None:
        use_threads(threads)
        record = Record.read(folder)
        self._preprocessor = Program(folder / PREPROCESSOR) if (folder / PREPROCESSOR).is_file() else None
        steps: Any = _Steps(Program(folder / record.model_file), record, checkpoint.vocabulary.end)
        super().__init__(steps, checkpoint.shape, checkpoint.vocabulary)

    peak_memory_bytes = Engine.peak_memory_bytes

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        """One at a time: a program holds one clip's caches."""
        return [self.decode_once([window], Thinning(), options, watch)[0] for window in windows]

    def encode(self, windows: Sequence[Window], thinning: Thinning, options: Options, watch: Stopwatch) -> list[Any]:
        [window], steps = windows, self.steps
        with watch.stage("features"):
            if self._preprocessor:
                audio = np.pad(window.audio, (0, max(0, _SHORTEST - len(window.audio))))
                features = self._preprocessor.run("forward", torch.from_numpy(audio))[:1, :, :WINDOW_FRAMES]
            else:
                features = torch.from_numpy(log_mel(window.audio, self.shape.mels)[None])
        with watch.stage("encoder"):
            return [steps.encode(features, None)]  # type: ignore[arg-type]


class _Steps:
    """Also the batch, of one row."""

    batch_size = 1

    def __init__(self, program: Program, record: Record, end: int) -> None:
        self._program, self._end = program, end
        self.execution, self.refusals = native_execution(record), dict[str, str]()

    def encode(self, features: torch.Tensor, _: None) -> torch.Tensor:
        return self._program.run("encoder", features).float() if self._program.has_two_methods else features

    def start(self, encoded: list[torch.Tensor]) -> "_Steps":
        [self._heard], self._cached, self._length = encoded, list[int](), 0
        return self

    def step(self, tokens: NDArray[np.int64], keep: int = 1) -> Floats:
        program, wanted = self._program, [*self._cached[: self._length], *tokens[0].tolist()]
        if program.has_two_methods:
            # After detecting the language, the start token is still in the cache.
            detected = len(wanted) > len(self._cached) == 1 and wanted[0] == self._cached[0]
            for position in range(1 if detected else self._length, len(wanted)):
                token = torch.tensor([[wanted[position]]])
                logits = program.run("text_decoder", token, self._heard, torch.tensor([position]))
        else:
            logits = self._whole(wanted)
        self._cached, self._length = wanted, len(wanted)
        return logits.float().reshape(-1, logits.shape[-1])[None, -1:].numpy()

    def _whole(self, tokens: list[int]) -> torch.Tensor:
        """A program with no cache runs everything for every token. One with fixed shapes needs padding."""
        program = self._program
        if program.output_size("forward")[-2] != (room := program.input_size("forward", 1)[1]):
            return program.run("forward", self._heard, torch.tensor([tokens]))
        padded = torch.tensor([tokens + [self._end] * (room - len(tokens))])
        return program.run("forward", self._heard, padded)[:, : len(tokens)]

    def rewind(self, length: int) -> None:
        self._length = length

    def drop(self, window: int) -> None:
        """The only row: nothing has to move."""
