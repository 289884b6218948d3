"""Beam search and word times, interleaved with faster-whisper int8 on the same settings.

python -m benchmarks.decoding {beams,words} FLOAT_MODEL W8A8_MODEL --data SRC

beams  the time and WER with 5 beams. Target: 3 times faster-whisper's speed, and a WER within 0.2 points of its own.
words  what word times cost, and how far they lie from faster-whisper's. Target: at most 15%, and a median of 40 ms.
"""

import argparse
from difflib import SequenceMatcher
from typing import Any

import numpy as np

import whisperq
from benchmarks.peer_models import ctranslate2_model
from benchmarks.peers import GREEDY
from benchmarks.race import Result, race
from benchmarks.speed import FOLDED, MERGED, PEER, UNFOLDED, Programs, gain
from whisperq.checkpoint import open_checkpoint
from whisperq.data.clip import Clip
from whisperq.data.selection import selecting
from whisperq.decoding.folding import DEFAULT_FOLD
from whisperq.decoding.merging import DEFAULT_MERGE
from whisperq.options import DataOptions
from whisperq.reporting.markdown import table
from whisperq.scoring.error_counts import count_errors
from whisperq.scoring.intervals import error_interval
from whisperq.system.machine import cpu_name, package_versions
from whisperq.system.tables import Table, with_interval

TECHNIQUES: Programs = {
    UNFOLDED: {},
    FOLDED: {"fold": DEFAULT_FOLD},
    MERGED: {"fold": DEFAULT_FOLD, "merge": DEFAULT_MERGE},
}
LEAST_GAIN, MOST_POINTS = 3.0, 0.2
MOST_COST, MOST_MS = 1.15, 40
_TIMED = ", with word times"


def programs_for(arguments: argparse.Namespace, ours: dict[str, Any], theirs: dict[str, Any]) -> Programs:
    model = {"program": "ours", "model": arguments.w8a8_model, "threads": arguments.threads}
    peer = {"program": "faster_whisper", "model": arguments.peer, "threads": arguments.threads, "options": theirs}
    return {PEER: peer} | {name: model | techniques | ours for name, techniques in TECHNIQUES.items()}


def milliseconds(result: Result) -> str:
    return f"{1000 * np.mean(result.seconds):,.0f}"


def beams(clips: list[Clip], arguments: argparse.Namespace) -> Table:
    size = {"beam_size": arguments.beam_size}
    programs = programs_for(arguments, size, size)
    programs[f"{UNFOLDED}, greedy"] = programs[UNFOLDED] | {"beam_size": 1}
    results = race(programs, [[clip.audio()] for clip in clips], arguments.rounds)
    counts = {
        name: [count_errors(clip.text or "", text, "en") for clip, text in zip(clips, result.texts, strict=True)]
        for name, result in results.items()
    }
    errors = {name: np.array([count.errors for count in own]) for name, own in counts.items()}
    words, rows = [count.words for count in counts[PEER]], []
    speakers = [clip.speaker or at for at, clip in enumerate(clips)]
    for name, result in results.items():
        more = errors[name] - errors[PEER]
        points, interval = 100 * more.sum() / sum(words), error_interval(more, words, speakers)
        fast = sum(results[PEER].seconds) / sum(result.seconds) >= LEAST_GAIN
        outcome = f"speed {_outcome(fast)}, WER {_verdict(points, interval)}" if name in TECHNIQUES else ""
        change = "" if name == PEER else with_interval(points, interval, "+.2f")
        wer = f"{100 * errors[name].sum() / sum(words):.2f}"
        rows.append([name, milliseconds(result), gain(results[PEER], result), wer, change, outcome])
    return Table(["program", "ms a clip", "against faster-whisper", "WER %", "points more", "target"], rows, (0, 5))


def _outcome(met: bool) -> str:
    return "met" if met else "missed"


def _verdict(points: float, interval: tuple[float, float] | None) -> str:
    proven = interval and not interval[0] <= MOST_POINTS <= interval[1]
    return _outcome(points <= MOST_POINTS) + ("" if proven else " (not proven)")


def words(clips: list[Clip], arguments: argparse.Namespace) -> Table:
    timed = programs_for(arguments, {"words": True}, {"word_timestamps": True})
    programs = programs_for(arguments, {}, {}) | {name + _TIMED: request for name, request in timed.items()}
    results = race(programs, [[clip.audio()] for clip in clips], arguments.rounds)
    gaps, rows = word_gaps(clips, arguments), []
    for name in timed:
        without, timing = results[name], results[name + _TIMED]
        row = [name, milliseconds(without), milliseconds(timing), gain(timing, without)]
        if name == PEER:
            rows.append([*row, "", "", "", ""])
            continue
        median, tail = np.percentile(gaps[name], [50, 90]).round()
        cheap = sum(timing.seconds) / sum(without.seconds) <= MOST_COST
        outcome = f"cost {_outcome(cheap)}, times {_outcome(median <= MOST_MS)}"
        rows.append([*row, f"{len(gaps[name]):,}", f"{median:.0f}", f"{tail:.0f}", outcome])
    header = ["program", "ms a clip", "with word times", "cost", "words compared", "median gap, ms", "90th percentile"]
    return Table([*header, "target"], rows, (0, 7))


def word_gaps(clips: list[Clip], arguments: argparse.Namespace) -> dict[str, list[tuple[float, float]]]:
    """For each word that both wrote: the milliseconds between the starts, and between the ends."""
    from faster_whisper import WhisperModel

    peer = WhisperModel(arguments.peer, "cpu", compute_type="int8", cpu_threads=arguments.threads)
    heard = (peer.transcribe(clip.audio(), word_timestamps=True, **GREEDY)[0] for clip in clips)
    expected = [[word for segment in segments for word in segment.words] for segments in heard]
    gaps: dict[str, list[tuple[float, float]]] = {}
    for name, techniques in TECHNIQUES.items():
        model, gaps[name] = whisperq.load(arguments.w8a8_model, "onnx", threads=arguments.threads, **techniques), []
        for clip, theirs in zip(clips, expected, strict=True):
            ours = model.transcribe(clip.audio(), "en", word_timestamps=True).words or ()
            spelled, as_theirs = ([word.word.strip(" .,!?").lower() for word in each] for each in (ours, theirs))
            for own, their, count in SequenceMatcher(None, spelled, as_theirs, autojunk=False).get_matching_blocks():
                pairs = zip(ours[own : own + count], theirs[their : their + count], strict=True)
                gaps[name] += [(1000 * abs(a.start - b.start), 1000 * abs(a.end - b.end)) for a, b in pairs]
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["beams", "words"])
    parser.add_argument("float_model")
    parser.add_argument("w8a8_model")
    parser.add_argument("--data", required=True, help="transcribed English speech")
    parser.add_argument("--limit", type=int, default=40)
    parser.add_argument("--beam-size", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=4, choices=range(1, 6))
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    arguments.peer = str(ctranslate2_model(open_checkpoint(arguments.float_model)))
    with selecting(DataOptions(language="en")) as select:
        clips = list(select.evaluation(arguments.data, arguments.limit).clips)
        outcome = (beams if arguments.mode == "beams" else words)(clips, arguments)
    seconds = np.mean([clip.seconds for clip in clips])
    print(f"{arguments.float_model}, {len(clips)} clips of {seconds:.1f} s.\n\n{table(outcome)}\n")
    versions = package_versions("faster-whisper", "ctranslate2")
    print(f"{cpu_name()}, {arguments.threads} threads. {', '.join(map(' '.join, versions.items()))}.")


if __name__ == "__main__":
    main()
