"""The bundle: a folder with the graphs, their weights and the tokenizer. It runs without torch."""

import hashlib
from pathlib import Path

from whisperq import __version__
from whisperq.checkpoint import Checkpoint
from whisperq.files import RECORD, cache_folder, staged_folder, write_record
from whisperq.progress import log

# Names the graphs' inputs, outputs and arithmetic. Raise it when they change, and keep the loader able to run the old.
GRAPH_VERSION = 1


def write_bundle(checkpoint: Checkpoint, folder: Path) -> None:
    from whisperq.runtimes.onnx.whisper import build_decoder, build_encoder, build_probe

    kernels = build_encoder(checkpoint.weights, folder / "encoder.onnx")
    decoder_kernels, embedding = build_decoder(checkpoint.weights, folder / "decoder.onnx")
    build_probe(folder / "probe.onnx")
    for name, content in checkpoint.side_files().items():
        (folder / name).write_bytes(content)
    facts = {
        "target": "onnx",
        "graph_version": GRAPH_VERSION,
        "whisperq": __version__,
        "scheme": checkpoint.scheme,
        "kernels": sorted(kernels | decoder_kernels),
        "rounded_head": embedding.pop("rounded_head"),
        "embedding": embedding,
        "weight_files": ["encoder.onnx", "encoder.data", "cross.onnx", "decoder.onnx", "decoder.data"],
        "encoder_sample": checkpoint.encoder_sample,
        "checkpoint_digest": checkpoint.digest,
        "checkpoint": checkpoint.record or checkpoint.as_base(),
    }
    write_record(folder, "export", facts)


def bundle_for(checkpoint: Checkpoint) -> Path:
    """The folder itself if it is a bundle. Otherwise one from the cache, which is keyed by content."""
    if checkpoint.export_target:
        return checkpoint.folder
    key = hashlib.sha256(checkpoint.digest.encode())
    # The builder's source is in the key, so no other release's graphs are ever reused.
    sources = [Path(__file__).with_name(f"{name}.py") for name in ("bundle", "graph", "linear", "whisper")]
    for content in (*checkpoint.side_files().values(), *map(Path.read_bytes, sources), __version__.encode()):
        key.update(content)
    folder = cache_folder() / "onnx" / key.hexdigest()[:24]
    if not (folder / RECORD).is_file():
        log.info("Building ONNX graphs (%s)...", checkpoint.scheme)
        with staged_folder(folder, keep_existing=True) as stage:
            write_bundle(checkpoint, stage)
    return folder
