"""How near each stage of the onnx runtime comes to this machine's limits.

python -m benchmarks.limits AUDIO MODEL...

The limits are the best rates that any kernel here reaches on one large product, and on reading memory. They are
measured between the runs of the models, since a shared machine's speed drifts. A decoder whose weights partly stay in
the last cache can pass 100%.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import median

import whisperq
from whisperq.audio.decode import load_audio
from whisperq.decoding import DEFAULT_FOLD, GreedyEngine
from whisperq.reporting.markdown import table
from whisperq.roofline.floor import stages
from whisperq.roofline.hardware import Hardware
from whisperq.runtimes.onnx.limits import measuring_limits
from whisperq.system.tables import Table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    audio = load_audio(arguments.audio)
    models = [
        whisperq.load(model, "onnx", threads=arguments.threads, fold=fold)
        for model in arguments.models
        for fold in (None, DEFAULT_FOLD)
    ]
    runs, limits = defaultdict(list), []
    with measuring_limits(arguments.threads) as measure:
        for _ in range(5):
            limits.append(measure())
            for model in models:
                runs[model].append(model.transcribe(audio, "en"))
    int8, floats, bandwidth = (median(values) for values in zip(*limits, strict=True))
    print(f"int8 {int8 / 1e9:,.0f} GOP/s, float32 {floats / 1e9:.0f} GFLOP/s, memory {bandwidth / 1e9:.0f} GB/s\n")

    rows, hardware = [], Hardware("this", floats, int8, None, bandwidth, cpu=True)
    for model, results in runs.items():
        assert isinstance(model.engine, GreedyEngine)
        layout, scheme = model.engine.lay_out(audio), model.execution.scheme
        floors = stages(
            model.checkpoint.shape, scheme, hardware, 1, [results[0].generated_tokens + 1], len(layout.rows)
        )
        took = {stage: 1000 * median(result.stages_s[stage] for result in results) for stage in results[0].stages_s}
        cells = [f"{scheme}, {'folded' if layout.folded else 'plain'}", f"{took['features']:.0f}"]
        for stage, floor in zip(("encoder", "decoder"), floors, strict=True):
            cells += [f"{took[stage]:.0f}", f"{floor.floor_ms / took[stage]:.0%}"]
        rows.append(cells)
    print(table(Table(["model", "features ms", "encoder ms", "of its limit", "decoder ms", "of its limit"], rows)))


if __name__ == "__main__":
    main()
