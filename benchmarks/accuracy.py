"""The WER of quantized models against float, in the onnx runtime. Nothing is timed, so it runs in batches.

python -m benchmarks.accuracy FLOAT_MODEL MODEL... --data SRC [--data SRC]... [--fold MODEL | --fold-all] [--ggml q4_0]

Targets, in points, on LibriSpeech test-clean and test-other:
w8a8, base and small   +0.15 and +0.3
w4a16, base            +0.3 and +0.8, with no new runaway
w4a16, small           +0.2 on clean
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.peer_models import ggml_model
from benchmarks.peers import whisper_cpp
from whisperq.checkpoint import open_checkpoint
from whisperq.data.clip import Clip
from whisperq.data.selection import selecting
from whisperq.decoding.folding import DEFAULT_FOLD
from whisperq.decoding.model import Model
from whisperq.decoding.techniques import just
from whisperq.decoding.transcript import RUNAWAYS, Transcript
from whisperq.options import Placement
from whisperq.reporting.markdown import table
from whisperq.runtimes import open_model
from whisperq.runtimes.placing import place
from whisperq.runtimes.variant import Variant
from whisperq.scoring.error_counts import count_errors
from whisperq.scoring.intervals import choose_groups, error_interval
from whisperq.system.tables import Table, with_interval

BATCH = 8


def load_bare(model: str, fold: int | None, threads: int | None = None, merge: int | None = None) -> Model:
    """As `evaluate` runs it: no clip is skipped or tried again."""
    variant = Variant(open_checkpoint(model), "onnx", techniques=just(fold=fold or 0, merge=merge or 0))
    return open_model(place(variant, Placement("cpu", threads)), levelled=True)


def error_change(clips: Sequence[Clip], before: Sequence[str], after: Sequence[str]) -> list[str]:
    """Cells for the two error rates, and for the change with its interval."""
    counts = [
        [count_errors(clip.text or "", text, clip.language) for clip, text in zip(clips, texts, strict=True)]
        for texts in (before, after)
    ]
    words = np.array([count.words for count in counts[0]])
    errors = np.array([[count.errors for count in part] for part in counts])
    _, groups = choose_groups(("speakers", [clip.speaker for clip in clips]), ("clips", range(len(clips))))
    first, second = 100 * errors.sum(axis=1) / words.sum()
    change = with_interval(second - first, error_interval(errors[1] - errors[0], words, groups), "+.2f")
    return [f"{first:.2f}", f"{second:.2f}", change]


def compared(clips: Sequence[Clip], *pair: Sequence[Transcript]) -> list[str]:
    """`error_change`, and then each side's runaways."""
    runaways = " and ".join(str(sum(result.stop_reason in RUNAWAYS for result in part)) for part in pair)
    return [*error_change(clips, *([result.text for result in part] for part in pair)), runaways]


def rows_for(clips: Sequence[Clip], arguments: argparse.Namespace) -> list[list[str]]:
    audios, languages = [clip.audio() for clip in clips], [clip.language for clip in clips]

    def transcribe(model: str, fold: int | None = None) -> list[Transcript]:
        loaded = load_bare(model, DEFAULT_FOLD if arguments.fold_all else fold, arguments.threads)
        return loaded.transcribe_batch(audios, languages, batch_size=BATCH)

    results = {model: transcribe(model) for model in (arguments.float_model, *arguments.models)}
    plain = results[arguments.float_model]
    rows = [[model, *compared(clips, plain, results[model])] for model in arguments.models]
    for model in arguments.fold:
        rows.append([f"folding {model}", *compared(clips, results[model], transcribe(model, DEFAULT_FOLD))])
    for kind in arguments.ggml:
        texts = whisper_cpp(str(ggml_model(open_checkpoint(arguments.float_model), kind)), arguments.threads)(audios)
        rows.append([f"whisper.cpp {kind}", *error_change(clips, [result.text for result in plain], texts), ""])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("float_model")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", action="append", required=True)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--fold", action="append", default=[], help="one of the models, to fold against itself")
    parser.add_argument("--fold-all", action="store_true", help="float too, which is several times quicker")
    parser.add_argument("--ggml", action="append", default=[], help="whisper.cpp's own rounding; English only")
    arguments = parser.parse_args()
    if not set(arguments.fold) <= {arguments.float_model, *arguments.models}:
        parser.error("--fold takes one of the models")

    with selecting() as select:
        for source in arguments.data:
            clips = select.evaluation(source, arguments.limit).clips
            header = ["model", "before %", "after %", "change, points", "runaways"]
            print(f"{Path(source).name}, {len(clips)} clips\n\n{table(Table(header, rows_for(clips, arguments)))}\n")


if __name__ == "__main__":
    main()
