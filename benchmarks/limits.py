"""How near the W8A8 encoder and decoder come to this machine's limits.

python -m benchmarks.limits W8A8_MODEL AUDIO

The limits are what ONNX Runtime's kernels reach on one large product. They are measured between the runs of
the model, since a shared machine's speed drifts.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import median

import whisperq
from whisperq.audio.decode import load_audio
from whisperq.decoding.folding import DEFAULT_FOLD, lay_out
from whisperq.reporting.markdown import table
from whisperq.roofline.work import decoder_step, encoder_pass
from whisperq.runtimes.onnx.limits import measuring_limits
from whisperq.system.tables import Table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("audio", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    audio = load_audio(arguments.audio)
    models = {
        fold: whisperq.load(arguments.model, "onnx", threads=arguments.threads, fold=fold)
        for fold in (None, DEFAULT_FOLD)
    }
    runs, limits = defaultdict(list), []
    with measuring_limits(arguments.threads) as measure:
        for _ in range(7):
            limits.append(measure())
            for fold, model in models.items():
                runs[fold].append(model.transcribe(audio, "en"))
    int8, floats, bandwidth = (median(values) for values in zip(*limits, strict=True))
    print(f"int8 {int8 / 1e9:,.0f} GOP/s, float32 {floats / 1e9:.0f} GFLOP/s, memory {bandwidth / 1e9:.0f} GB/s\n")

    rows = []
    for fold, results in runs.items():
        shape, layout = models[fold].checkpoint.shape, lay_out(len(audio), fold)
        frames, steps = len(layout.positions), results[0].generated_tokens + 1
        encoder, step = encoder_pass(shape, frames, layout.mel_frames), decoder_step(shape, frames, steps // 2)
        floors = {
            "encoder": encoder.linear_ops / int8 + encoder.other_ops / floats,
            "decoder": steps * (step.linear_weights + step.other_weights + 4 * step.cache_values) / bandwidth,
        }
        for stage, floor in floors.items():
            seconds = median(result.stages_s[stage] for result in results)
            name = f"{stage}, {'folded' if fold else 'unfolded'}"
            rows.append([name, f"{1000 * seconds:.0f}", f"{1000 * floor:.0f}", f"{floor / seconds:.0%}"])
    print(table(Table(["stage", "measured ms", "estimated floor ms", "share of the limit"], rows)))


if __name__ == "__main__":
    main()
