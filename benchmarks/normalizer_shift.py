"""whisperq's English WER beside the one that published figures use, on the texts of an evaluation.

python -m benchmarks.normalizer_shift REPORT_DIR

That one is Whisper's English normalizer and a plain edit distance.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from whisperq.reporting.markdown import table
from whisperq.scoring.error_counts import count_errors
from whisperq.scoring.rows import Line
from whisperq.scoring.text.english import whisper_normalizer
from whisperq.system.tables import Table


def compared(lines: list[Line]) -> list[str]:
    pairs = [(line.reference or "", line.text) for line in lines]
    plain = [[whisper_normalizer()(text).split() for text in pair] for pair in pairs]
    own = [count_errors(*pair, "en") for pair in pairs]
    published = 100 * sum(Levenshtein.distance(*pair) for pair in plain) / sum(len(said) for said, _ in plain)
    ours = 100 * sum(count.errors for count in own) / sum(count.words for count in own)
    return [str(len(lines)), f"{published:.2f}", f"{ours:.2f}", f"{ours - published:+.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    variants = defaultdict(list)
    for stored in (parser.parse_args().folder / "clips.jsonl").read_text(encoding="utf-8").splitlines():
        line = Line(**json.loads(stored))
        if line.reference and not line.condition and (line.given_language or line.language) == "en":
            variants[line.variant].append(line)
    rows = [[name, *compared(lines)] for name, lines in sorted(variants.items())]
    print(table(Table(["variant", "clips", "Whisper's normalizer", "whisperq", "shift, points"], rows, (0,))))


if __name__ == "__main__":
    main()
