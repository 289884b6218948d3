"""Converts a Whisper with optimum-intel. Runs as a script, in the environment of requirements-openvino.txt."""

import shutil
import sys
from pathlib import Path

import numpy as np

_SMOOTHING = {"encoder": 0.8}  # as in OpenVINO's Whisper notebook; the decoder keeps NNCF's 0.95


def quantize(source: Path, out: Path, clips: str | None = None, overflow_fix: str = "disable") -> None:
    """The weights alone, or with `clips` the activations too."""
    import optimum.intel as optimum
    from datasets import Dataset

    model = optimum.OVModelForSpeechSeq2Seq.from_pretrained(source, compile=False)
    quantizer = optimum.OVQuantizer(model)
    config, inputs = optimum.OVWeightQuantizationConfig(bits=8), None
    if clips:
        if model.generation_config.is_multilingual:
            model.generation_config.language = "en"  # detecting it would put each clip through the encoder twice
        rows = [{"audio": {"array": audio, "sampling_rate": 16_000}} for audio in np.load(clips).values()]
        reading = optimum.OVQuantizationConfig(processor=str(source), num_samples=len(rows))
        inputs = quantizer.dataset_builder.build_from_dataset(reading, Dataset.from_list(rows))
        # The decoder has a sample for each token. optimum-intel counts them only for its own data sets.
        parts = {
            name: optimum.OVQuantizationConfig(
                num_samples=samples.get_length(), smooth_quant_alpha=_SMOOTHING.get(name), overflow_fix=overflow_fix
            )
            for name, samples in inputs.items()
        }
        config = optimum.OVPipelineQuantizationConfig(parts)
    shutil.copytree(source, out, dirs_exist_ok=True)  # for the tokenizer, which the quantizer does not save
    quantizer.quantize(inputs, save_directory=out, ov_config=optimum.OVConfig(quantization_config=config))


if __name__ == "__main__":
    quantize(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
