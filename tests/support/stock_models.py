"""Models as other programs' users have them: with no record of whisperq's, and no side files.

Both programs need a real Whisper's tokens, so `model` is one such as `TINY`.
"""

from whisperq.checkpoint import open_checkpoint
from whisperq.runtimes.ggml.container import write_model


def stock_ct2(model, folder, quantization=None):
    """What `ct2-transformers-converter` writes. `folder` is replaced."""
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(str(open_checkpoint(model).folder)).convert(
        str(folder), quantization=quantization, force=True
    )
    return folder


def stock_ggml(model, path):
    """One float16 file, in the layout of whisper.cpp's `convert-h5-to-ggml.py`, which no package ships."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_model(open_checkpoint(model), path)
    return path
