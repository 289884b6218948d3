"""The ONNX bundle: the graphs, their weights and the tokenizer. It runs without torch."""

from pathlib import Path

from whisperq.checkpoint import Checkpoint
from whisperq.runtimes.bundles import write_export_record

# Names the graphs' inputs, outputs and arithmetic. Raise it when they change, and keep the loader able to run the old.
GRAPH_VERSION = 1


def write_bundle(checkpoint: Checkpoint, folder: Path) -> None:
    from whisperq.runtimes.onnx.whisper import build_decoder, build_encoder, build_probe

    kernels = build_encoder(checkpoint.weights, folder / "encoder.onnx")
    decoder_kernels, embedding = build_decoder(checkpoint.weights, folder / "decoder.onnx")
    build_probe(folder / "probe.onnx")
    for name, content in checkpoint.side_files().items():
        (folder / name).write_bytes(content)
    write_export_record(
        checkpoint,
        folder,
        "onnx",
        ["encoder.onnx", "encoder.data", "cross.onnx", "decoder.onnx", "decoder.data"],
        graph_version=GRAPH_VERSION,
        kernels=sorted(kernels | decoder_kernels),
        rounded_head=embedding.pop("rounded_head"),
        embedding=embedding,
        encoder_sample=checkpoint.encoder_sample,
    )
