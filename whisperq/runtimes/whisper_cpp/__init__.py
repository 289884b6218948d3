"""A ggml file in whisper.cpp's own loop, through pywhispercpp."""

from pathlib import Path
from typing import Any

from whisperq.checkpoint import FLOAT, Record
from whisperq.errors import InputError
from whisperq.runtimes.ggml import MOST_BEAMS, GgmlRuntime
from whisperq.runtimes.stock import StockRuntime, Transcriber, beam_size, stock_of
from whisperq.runtimes.variant import Stock, Variant
from whisperq.runtimes.whisper_cpp.files import is_ggml, weight_type


class WhisperCppRuntime(StockRuntime):
    name = "whisper.cpp"
    kind = "A ggml file"
    extra = GgmlRuntime.name
    extra_module = "pywhispercpp"
    packages = ("pywhispercpp",)
    settings = {"beam-size": int}  # noqa: RUF012 (it is only read)
    note = "whisper.cpp ran its own loop: its own windows, timestamps and second tries by sampling."

    def find(self, path: Path) -> Path | None:
        if not path.is_dir():
            return path if is_ggml(path) else None
        if (record := Record.read(path)).target == GgmlRuntime.name:
            return path / record.model_file
        files = [] if (path / "config.json").is_file() else sorted(filter(is_ggml, path.glob("*.bin")))
        if files[1:]:
            raise InputError(f"{path} holds several ggml files. Name the one that you run, such as {files[0]}.")
        return next(iter(files), None)

    def read(self, name: str, path: Path, settings: dict[str, Any]) -> Stock:
        if (beams := beam_size(settings) or 1) > MOST_BEAMS:
            raise InputError(f"beam-size must be at most {MOST_BEAMS} in whisper.cpp, not {beams}.")
        stored = weight_type(path)
        return Stock(name, str(path), [str(path)], FLOAT if stored in ("f16", "f32") else stored, settings)

    def transcriber(self, variant: Variant) -> Transcriber:
        from whisperq.runtimes.whisper_cpp.transcriber import WhisperCpp

        return WhisperCpp(stock_of(variant), variant.threads)
