"""A CTranslate2 folder in faster-whisper itself."""

from pathlib import Path
from typing import Any

from whisperq.errors import InputError, did_you_mean
from whisperq.runtimes.ctranslate2 import CTranslate2Runtime
from whisperq.runtimes.faster_whisper import files
from whisperq.runtimes.stock import StockRuntime, Transcriber, beam_size, stock_of
from whisperq.runtimes.variant import Stock, Variant

_COMPUTE_TYPES = "default auto int8 int8_float32 int8_float16 int8_bfloat16 int16 float16 bfloat16 float32".split()


class FasterWhisperRuntime(StockRuntime):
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

    def read(self, name: str, path: Path, settings: dict[str, Any]) -> Stock:
        beam_size(settings)
        if (asked := settings.get("compute-type", "default")) not in _COMPUTE_TYPES:
            hint = did_you_mean(asked, _COMPUTE_TYPES)
            raise InputError(f"There is no compute-type '{asked}'.{hint} Choose from: {', '.join(_COMPUTE_TYPES)}.")
        found = files.model_files(path)
        stored = files.weight_type(found[0])
        scheme = "unknown" if asked == "auto" else files.scheme_of(stored if asked == "default" else asked)
        return Stock(name, str(path), list(map(str, found)), scheme, settings)

    def prepare(self, variant: Variant) -> bool:
        files.with_tokenizer(stock_of(variant))
        return True

    def enter_worker(self) -> None:
        CTranslate2Runtime().enter_worker()

    def transcriber(self, variant: Variant) -> Transcriber:
        from whisperq.runtimes.faster_whisper.transcriber import FasterWhisper

        return FasterWhisper(stock_of(variant), variant.device, variant.threads)
