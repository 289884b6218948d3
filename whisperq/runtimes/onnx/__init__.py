"""ONNX Runtime on a CPU: native int8 and int4 kernels, with no torch."""

from collections.abc import Sequence
from pathlib import Path

from whisperq.checkpoint import Checkpoint, Record
from whisperq.decoding import Engine, GreedyEngine
from whisperq.options import ExportOptions
from whisperq.runtimes.bundles import Exporter, write_export_record
from whisperq.runtimes.variant import Variant


class OnnxRuntime(Exporter):
    name = "onnx"
    default_on = ("cpu",)
    packages = ("onnxruntime",)
    builders = ("onnx",)
    steps = True
    encodes_together = False
    fixed_bytes = 200e6
    weight_pattern = r"(en|de)coder\.(onnx|data)|(probe|cross)\.onnx"

    def prepare(self, variant: Variant) -> bool:
        return "emulated" not in Record.read(self.bundle(variant.checkpoint)).details["kernels"]

    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        from whisperq.runtimes.onnx.session import OnnxSteps

        model = variant.checkpoint
        steps = OnnxSteps(self.bundle(model), model.shape, variant.threads, borrows=borrows)
        return GreedyEngine(steps, model.shape, model.vocabulary)

    def environment_like(self, deviations: Sequence[str]) -> dict[str, str]:
        return {"WHISPERQ_ACTIVATION_BITS": "7"} if "7-bit activations" in deviations else {}

    def export(self, checkpoint: Checkpoint, folder: Path, options: ExportOptions) -> None:
        from whisperq.runtimes.onnx.session import GRAPH_VERSION
        from whisperq.runtimes.onnx.whisper import build_decoder, build_encoder, build_probe

        kernels = build_encoder(checkpoint.weights, folder / "encoder.onnx")
        decoder_kernels, embedding = build_decoder(checkpoint.weights, folder / "decoder.onnx")
        build_probe(folder / "probe.onnx")
        for name, content in checkpoint.side_files().items():
            (folder / name).write_bytes(content)
        details = {"graph_version": GRAPH_VERSION, "kernels": sorted(kernels | decoder_kernels)}
        details |= {"rounded_head": embedding.pop("rounded_head"), "embedding": embedding}
        files = ["encoder.onnx", "encoder.data", "cross.onnx", "decoder.onnx", "decoder.data"]
        sample = checkpoint.encoder_sample
        write_export_record(checkpoint, folder, self.name, files, details=details, encoder_sample=sample)
