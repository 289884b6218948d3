"""Where the onnx runtime's time goes, operator by operator.

python -m benchmarks.operators MODEL --data SRC [--fold 16]
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.decoding.greedy import GreedyEngine
from whisperq.decoding.model import Model
from whisperq.reporting.markdown import table
from whisperq.runtimes.onnx.session import OnnxSteps
from whisperq.runtimes.table import EXPORTERS
from whisperq.system.tables import Table

_SHOWN = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--limit", type=int, default=8)
    parser.add_argument("--fold", type=int)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    checkpoint = open_checkpoint(arguments.model)
    microseconds: Counter[tuple[str, str]] = Counter()
    with TemporaryDirectory() as scratch, selecting() as select:
        steps = OnnxSteps(
            EXPORTERS["onnx"].bundle(checkpoint), checkpoint.shape, arguments.threads, profile_to=Path(scratch)
        )
        model = Model(GreedyEngine(steps, checkpoint.shape, checkpoint.vocabulary, arguments.fold), checkpoint)
        clips = select.evaluation(arguments.data, arguments.limit).clips
        for clip in clips:
            model.transcribe(clip.audio(), clip.language)
        for stage, session in (("encoder", steps.encoder), ("decoder", steps.decoder)):
            for event in json.loads(Path(session.end_profiling()).read_text()):
                if event["cat"] == "Node":
                    microseconds[f"{stage} {event['name'].partition('/')[0]}", event["args"]["op_name"]] += event["dur"]

    total = microseconds.total()
    listed = microseconds.most_common(_SHOWN)
    listed.append((("the rest", ""), total - sum(time for _, time in listed)))
    rows = [[*key, f"{time / 1000 / len(clips):.1f}", f"{time / total:.0%}"] for key, time in listed]
    print(table(Table(["part", "operator", "ms a clip", "share"], rows, (0, 1))))


if __name__ == "__main__":
    main()
