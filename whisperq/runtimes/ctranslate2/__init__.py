"""CTranslate2, on our windows or, for --current, in faster-whisper's own loop."""

import sys
from pathlib import Path
from typing import Any

from whisperq.checkpoint import FLOAT, Checkpoint, Rounding
from whisperq.decoding import Engine
from whisperq.errors import InputError, did_you_mean
from whisperq.options import ExportOptions
from whisperq.runtimes.base import DOWNLOAD, Usage, hub_arguments
from whisperq.runtimes.bundles import Converter
from whisperq.runtimes.ctranslate2 import files
from whisperq.runtimes.external import ExternalRuntime, Transcriber, beam_size, external_model
from whisperq.runtimes.variant import ExternalModel, Variant

_SNIPPET = f"""\
from faster_whisper import WhisperModel
{DOWNLOAD}

model = WhisperModel(snapshot_download({{where}}), compute_type="{{precision}}")
segments, _ = model.transcribe("speech.wav", word_timestamps=True)
print("".join(segment.text for segment in segments))
"""
_COMPUTE_TYPES = "default auto int8 int8_float32 int8_float16 int8_bfloat16 int16 float16 bfloat16 float32".split()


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


class FasterWhisperRuntime(ExternalRuntime):
    name = extra = "faster-whisper"
    kind = "A CTranslate2 model"
    devices = ("cpu", "cuda")
    extra_module = "faster_whisper"
    packages = ("faster-whisper", "ctranslate2")
    settings = {"compute-type": str, "beam-size": int, "vad": bool}  # noqa: RUF012 (it is only read)
    note = "faster-whisper ran its own loop: its own windows, timestamps and second tries by sampling."

    def find(self, path: Path) -> Path | None:
        folder = path.parent if path.is_file() and path.name == files.WEIGHTS else path
        return folder if files.is_converted(folder) else None

    def hub_files(self, folder: Path) -> list[str]:
        return [*files.NEEDED, *files.OPTIONAL] if files.is_converted(folder) else []

    def read(self, name: str, path: Path, settings: dict[str, Any]) -> ExternalModel:
        beam_size(settings)
        if (asked := settings.get("compute-type", "default")) not in _COMPUTE_TYPES:
            hint = did_you_mean(asked, _COMPUTE_TYPES)
            raise InputError(f"There is no compute-type '{asked}'.{hint} Choose from: {', '.join(_COMPUTE_TYPES)}.")
        found = files.model_files(path)
        stored = files.weight_type(found[0])
        scheme = "unknown" if asked == "auto" else files.scheme_of(stored if asked == "default" else asked)
        return ExternalModel(name, str(path), list(map(str, found)), scheme, settings)

    def prepare(self, variant: Variant) -> bool:
        files.with_tokenizer(external_model(variant))
        return True

    def enter_worker(self) -> None:
        CTranslate2Runtime().enter_worker()

    def transcriber(self, variant: Variant) -> Transcriber:
        from whisperq.runtimes.ctranslate2.transcriber import FasterWhisper

        return FasterWhisper(external_model(variant), variant.device, variant.threads)
