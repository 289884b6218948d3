"""CTranslate2, the engine behind faster-whisper."""

import sys
from pathlib import Path
from typing import Any

from whisperq.checkpoint import FLOAT, Checkpoint, Rounding
from whisperq.decoding import Engine
from whisperq.options import ExportOptions
from whisperq.runtimes.base import DOWNLOAD, Usage, hub_arguments
from whisperq.runtimes.bundles import Converter
from whisperq.runtimes.variant import Variant

_SNIPPET = f"""\
from faster_whisper import WhisperModel
{DOWNLOAD}

model = WhisperModel(snapshot_download({{where}}), compute_type="{{precision}}")
segments, _ = model.transcribe("speech.wav", word_timestamps=True)
print("".join(segment.text for segment in segments))
"""


class CTranslate2Runtime(Converter):
    name = extra_module = "ctranslate2"
    packages = ("ctranslate2",)
    weights = "float, or W8A8 in every layer"
    own_techniques = ("beam_size",)
    timeout = False
    word_times = sampling = True
    fixed_bytes = 300e6
    weight_pattern = r"model\.bin|vocabulary\.(json|txt)"

    def takes(self, weights: Rounding) -> bool:
        return weights.bits == 8 and weights.one_scale_a_row

    def obstacle(self, checkpoint: Checkpoint) -> str | None:
        return (
            "its added tokens would be taken for timestamps"
            if checkpoint.vocabulary.added
            else super().obstacle(checkpoint)
        )

    def enter_worker(self) -> None:
        """CTranslate2 imports these for its converters, where it finds them. They would count as its memory."""
        hidden: dict[str, Any] = dict.fromkeys({"torch", "transformers"} - set(sys.modules))
        sys.modules.update(hidden)
        import ctranslate2  # noqa: F401

        for name in hidden:
            del sys.modules[name]

    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        from whisperq.runtimes.ctranslate2.engine import CTranslate2Engine

        return CTranslate2Engine(self.bundle(variant.checkpoint), variant.checkpoint, variant.threads, variant.beams)

    def export(self, checkpoint: Checkpoint, folder: Path, options: ExportOptions) -> None:
        from whisperq.runtimes.ctranslate2.spec import write_model

        write_model(checkpoint, folder)

    def usage(self, checkpoint: Checkpoint, repo_id: str, revision: str | None) -> Usage:
        precision = "float32" if checkpoint.scheme == FLOAT else "int8"
        code = _SNIPPET.format(where=hub_arguments(repo_id, revision), precision=precision)
        return Usage("With faster-whisper:", code, library=self.name)
