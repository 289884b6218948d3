"""whisper.cpp through pywhispercpp, on our windows or, for --current, in its own loop."""

from pathlib import Path
from typing import Any

from whisperq.checkpoint import FLOAT, Checkpoint, Record, Rounding
from whisperq.decoding import Engine
from whisperq.errors import InputError
from whisperq.options import ExportOptions
from whisperq.runtimes.base import DOWNLOAD, Usage, hub_arguments
from whisperq.runtimes.bundles import Converter, write_export_record, write_side_files
from whisperq.runtimes.external import ExternalRuntime, Transcriber, beam_size, external_model
from whisperq.runtimes.ggml.container import BLOCK, file_type, is_ggml, weight_type, write_model
from whisperq.runtimes.variant import ExternalModel, Variant

# whisper.cpp works the special tokens out from the vocabulary's size: size -> (end of text, <|notimestamps|>)
_TOKENS = {51864: (50256, 50362), 51865: (50257, 50363), 51866: (50257, 50364)}
MOST_BEAMS = 8  # WHISPER_MAX_DECODERS
_SNIPPET = f"""\
{DOWNLOAD}
from pywhispercpp.model import Model

model = Model(snapshot_download({{where}}) + {{file!r}})  # the same file goes to whisper-cli -m
print(" ".join(segment.text for segment in model.transcribe("speech.wav", language="{{language}}")))
"""


class GgmlRuntime(Converter):
    name = "ggml"
    extra_module = "pywhispercpp"
    packages = ("pywhispercpp",)
    weights = "float, or symmetric integers in every layer, as from w8a8 and w4a16"
    own_techniques = ("beam_size",)
    timeout = False
    sampling = True
    fixed_bytes = 300e6
    model_file = "ggml-model.bin"
    weight_pattern = r"ggml[^/]*\.bin"

    def takes(self, weights: Rounding) -> bool:
        return weights.fits_blocks(BLOCK)

    def obstacle(self, checkpoint: Checkpoint) -> str | None:
        shape, vocabulary = checkpoint.shape, checkpoint.vocabulary
        if not checkpoint.weights.tied:
            return "its head is not the token embedding"
        if _TOKENS.get(shape.vocabulary) != (vocabulary.end, vocabulary.no_timestamps):
            return "its tokens are not those of a published Whisper"
        if shape.width % BLOCK or {shape.encoder_ffn, shape.decoder_ffn} != {4 * shape.width}:
            return "its layers do not have Whisper's proportions"
        return super().obstacle(checkpoint)

    def check(self, variant: Variant) -> None:
        if variant.beams > MOST_BEAMS:
            raise InputError(
                f"The ggml runtime has at most {MOST_BEAMS} beams. Lower --beam-size, or use --runtime onnx."
            )

    def calibrates_head(self, checkpoint: Checkpoint) -> bool:
        return file_type(checkpoint.weights) == "q4_0"

    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        from whisperq.runtimes.ggml.engine import GgmlEngine

        return GgmlEngine(self.bundle(variant.checkpoint), variant.checkpoint, variant.threads, variant.beams)

    def export(self, checkpoint: Checkpoint, folder: Path, options: ExportOptions) -> None:
        kind, name = file_type(checkpoint.weights), options.model_filename or self.model_file
        table, heard, deviations = None, None, ["int8 head and token embedding"] * (kind == "q8_0")
        if self.calibrates_head(checkpoint):
            from whisperq.quantization.head import calibrated_table

            table, clips = calibrated_table(checkpoint, "demo" if options.calibration is None else options.calibration)
            heard = sorted({clip.recording.digest for clip in clips.clips})
            data = f"{len(clips.clips)} {'synthetic ' * clips.synthetic}clips"  # no name, since this is published
            deviations.append(f"4-bit head and token embedding, calibrated on {data}")
        deviations.append("activations rounded to " + ("float16" if kind == "f16" else "int8 in blocks"))
        deviations += write_model(checkpoint, folder / name, table)
        write_side_files(checkpoint, folder)
        facts = {"deviations": deviations, "head_recordings": heard, "details": {"file_type": kind}}
        write_export_record(checkpoint, folder, self.name, [name], **facts)

    def usage(self, checkpoint: Checkpoint, repo_id: str, revision: str | None) -> Usage:
        file, language = f"/{checkpoint.record.model_file}", checkpoint.vocabulary.default_language or "en"
        code = _SNIPPET.format(where=hub_arguments(repo_id, revision), file=file, language=language)
        return Usage("With whisper.cpp, through pywhispercpp:", code, library="whisper.cpp")


class WhisperCppRuntime(ExternalRuntime):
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

    def read(self, name: str, path: Path, settings: dict[str, Any]) -> ExternalModel:
        if (beams := beam_size(settings) or 1) > MOST_BEAMS:
            raise InputError(f"beam-size must be at most {MOST_BEAMS} in whisper.cpp, not {beams}.")
        stored = weight_type(path)
        return ExternalModel(name, str(path), [str(path)], FLOAT if stored in ("f16", "f32") else stored, settings)

    def transcriber(self, variant: Variant) -> Transcriber:
        from whisperq.runtimes.ggml.engine import WhisperCpp

        return WhisperCpp(external_model(variant), variant.threads)
