"""CTranslate2's own greedy loop, on our windows and features."""

from collections.abc import Sequence
from pathlib import Path

import ctranslate2
import numpy as np

from whisperq.checkpoint import Checkpoint, Record
from whisperq.decoding import Decoded, Engine, Options, Rules, Stopwatch, Window, log_mel
from whisperq.errors import first_line
from whisperq.runtimes.bundles import native_execution, unloadable


class CTranslate2Engine(Engine):
    def __init__(self, folder: Path, checkpoint: Checkpoint, threads: int) -> None:
        self._shape, self._vocabulary = checkpoint.shape, checkpoint.vocabulary
        self.execution = native_execution(Record.read(folder), "loops are cut after decoding")
        # Named, since the default is a guess from one weight.
        precision = "float32" if self.execution.scheme == "float" else "int8_float32"
        try:
            self._model = ctranslate2.models.Whisper(str(folder), "cpu", compute_type=precision, intra_threads=threads)
        except (RuntimeError, ValueError, IndexError) as error:
            raise unloadable(folder / "model.bin", first_line(error)) from error

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        with watch.stage("features"):
            features = np.stack([log_mel(window.audio, self._shape.mels) for window in windows])
        with watch.stage("encoder"):
            encoded = self._model.encode(ctranslate2.StorageView.from_array(features))
        with watch.stage("decoder"):
            languages = [window.language or "" for window in windows]
            if not all(languages):
                ranked = self._model.detect_language(encoded)
                languages = [code or found[0][0][2:-2] for code, found in zip(languages, ranked, strict=True)]
            rules = Rules(self._vocabulary, self._shape.text_positions, options, windows[0])
            prefixes = list(map(rules.prefix, windows, languages))
            # It writes at most half of `max_length`, and no more than the prefix leaves of it.
            most = min(rules.max_tokens, self._shape.text_positions // 2)
            length = min(self._shape.text_positions, max(2 * most, most + len(prefixes[0])))
            results = self._model.generate(encoded, prefixes, beam_size=1, max_length=length)
        return [
            rules.review(result.sequences_ids[0], code, most) for result, code in zip(results, languages, strict=True)
        ]
