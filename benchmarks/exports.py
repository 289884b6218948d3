"""The exports, each in its own runtime.

python -m benchmarks.exports runtimes FLOAT_MODEL W8A8_MODEL [W4A16_MODEL] --data SRC --out DIR [--runtime R,R]
python -m benchmarks.exports q4_0 FLOAT_MODEL W4A16_MODEL --data SRC [--data SRC]...

runtimes  W8A8 within 0.3 WER points of each runtime's float; in ExecuTorch, small within 300 MB and 1.2x as fast
q4_0      at the same size, at most half the WER increase of whisper-quantize's q4_0, against whisper.cpp's float16
"""

import argparse
from pathlib import Path

import whisperq
from benchmarks.accuracy import error_change
from benchmarks.peer_models import ggml_model
from benchmarks.peers import whisper_cpp
from whisperq.checkpoint import open_checkpoint
from whisperq.data.clip import Clip
from whisperq.data.selection import selecting
from whisperq.options import DataOptions
from whisperq.reporting import tables
from whisperq.reporting.markdown import table
from whisperq.runtimes.table import EXPORTERS
from whisperq.system.tables import Table, with_interval


def across_runtimes(arguments: argparse.Namespace) -> None:
    settings = {name: getattr(arguments, name) for name in ("limit", "out", "runtime", "threads")}
    report = whisperq.evaluate(*arguments.models, data=arguments.data[0], overwrite=True, **settings)
    rows = []
    for row in report.variants:
        own = row.against_runtime or row
        change = own.error_delta, own.error_delta_ci
        quantized = row.scheme != "float"
        cells = [row.runtime, row.scheme, tables.megabytes(row.size_bytes), tables.number(row.error_rate)]
        cells += [
            with_interval(*change, "+.2f") if quantized else "-",
            tables.number(tables.mean(row.latency_ms), ",.0f"),
        ]
        rows.append([*cells, with_interval(row.speedup, row.speedup_ci, ".2f", "x") if quantized else "-"])
    header = ["runtime", "scheme", "MB", "WER %", "against its float", "ms", "speed against its float"]
    print(f"{tables.headline(report)}\n\n{table(Table(header, rows, (0, 1)))}")


def against_stock_q4_0(arguments: argparse.Namespace) -> None:
    base, ours = map(open_checkpoint, arguments.models)
    files = {
        "float16": EXPORTERS["ggml"].bundle(base) / EXPORTERS["ggml"].model_file,
        "stock": ggml_model(base, "q4_0"),
        "ours": EXPORTERS["ggml"].bundle(ours) / EXPORTERS["ggml"].model_file,
    }
    print({name: path.stat().st_size for name, path in files.items()})
    programs = {name: whisper_cpp(str(path), arguments.threads) for name, path in files.items()}
    with selecting(DataOptions(language="en")) as select:
        parts: dict[str, list[Clip]] = {
            Path(src).name: [*select.evaluation(src, arguments.limit).clips] for src in arguments.data
        }
        parts["together"] = [clip for clips in parts.values() for clip in clips]
        texts = {
            clip.id: {name: run([clip.audio()])[0] for name, run in programs.items()} for clip in parts["together"]
        }
    rows = [
        [
            f"{part}, {len(clips)} clips",
            " to ".join(pair),
            *error_change(clips, *([texts[clip.id][name] for clip in clips] for name in pair)),
        ]
        for part, clips in parts.items()
        for pair in (("float16", "stock"), ("float16", "ours"), ("stock", "ours"))
    ]
    print(table(Table(["audio", "from", "before %", "after %", "change, points"], rows, (0, 1))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["runtimes", "q4_0"])
    parser.add_argument("models", nargs="+", help="the float one first")
    parser.add_argument("--data", action="append", required=True, help="transcribed English speech")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--out", default="out/exports")
    parser.add_argument("--runtime", help="several, with commas; not for models that are exports")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    (across_runtimes if arguments.mode == "runtimes" else against_stock_q4_0)(arguments)


if __name__ == "__main__":
    main()
