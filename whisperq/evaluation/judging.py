"""From the lines of `clips.jsonl` to a report. Nothing here runs a model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from whisperq.errors import check_not_negative
from whisperq.evaluation.accuracy import Score, Scorer
from whisperq.evaluation.reasons import explain, explain_baseline, overhead_bound, recommend, same_run
from whisperq.evaluation.report import Choice, Data, Line, Report, Row, Scoring, Subject
from whisperq.evaluation.timing import speedup, summarize_timing
from whisperq.evaluation.verdict import DEFAULT_MAX_DISAGREEMENT, decide, default_budget, judge_accuracy, judge_speed
from whisperq.languages import UNSPACED


@dataclass(frozen=True)
class Budgets:
    max_wer_increase: float | None = None  # points
    max_disagreement: float | None = None  # percent

    def __post_init__(self) -> None:
        check_not_negative(**vars(self))


@dataclass(frozen=True)
class Run:
    """All that was measured. The first subject is the plain float baseline."""

    created: str
    seed: int
    environment: dict[str, Any]
    data: Data
    subjects: Sequence[Subject]
    lines: Sequence[Line]


def judge(run: Run, budgets: Budgets) -> Report:
    lines: dict[str, list[Line]] = defaultdict(list)
    for line in sorted(run.lines, key=lambda line: line.clip):
        lines[line.variant].append(line)
    first = run.subjects[0].name
    scorer = Scorer(lines[first], run.seed)
    scores = {subject.name: scorer.score(lines[subject.name]) for subject in run.subjects}
    increase, disagreement = budgets.max_wer_increase, budgets.max_disagreement
    scoring = Scoring(
        metric=scorer.metric,
        clips=scorer.clips,
        words=scorer.words,
        languages=scorer.languages,
        resampled=scorer.resampled,
        max_wer_increase=default_budget(scores[first].error_rate) if increase is None else increase,
        max_disagreement=DEFAULT_MAX_DISAGREEMENT if disagreement is None else disagreement,
    )
    subjects = {subject.name: subject for subject in run.subjects}
    measured = {name: _measure(name, subjects, lines, scores[name], scoring, run.seed) for name in subjects}
    rows = [_with_verdict(row, measured, scores[name], scoring) for name, row in measured.items()]

    plains = dict.fromkeys(row.plain for row in rows)
    choices = tuple(recommend([row for row in rows if row.plain == plain], scoring) for plain in plains)
    return Report(
        created=run.created,
        seed=run.seed,
        environment=run.environment,
        data=run.data,
        scoring=scoring,
        recommendation="\n".join(_labelled(choice) if choices[1:] else choice.text for choice in choices),
        choices=choices,
        notes=_notes(run, scoring, rows),
        variants=tuple(rows),
        lines=tuple(run.lines),
    )


def _measure(
    name: str, subjects: dict[str, Subject], lines: dict[str, list[Line]], score: Score, scoring: Scoring, seed: int
) -> Row:
    subject = subjects[name]
    baseline = subjects[subject.baseline or name]
    gain, gain_ci = speedup(lines[baseline.name], lines[name], seed)
    total, total_ci = speedup(lines[subject.plain], lines[name], seed)
    ours, theirs = subject.compared_bytes, baseline.compared_bytes
    return Row(
        **vars(subject),
        **vars(summarize_timing(lines[name])),
        metric=scoring.metric,
        error_rate=score.error_rate,
        error_delta=score.delta,
        error_delta_ci=score.interval,
        failures=score.failures,
        worst_clips=score.worst,
        unfolded_again=sum(line.unfolded_windows > 0 for line in lines[name]),
        speedup=gain,
        speedup_ci=gain_ci,
        total_speedup=total,
        total_speedup_ci=total_ci,
        size_ratio=ours / theirs if ours and theirs else None,
    )


def _with_verdict(row: Row, rows: dict[str, Row], score: Score, scoring: Scoring) -> Row:
    if row.baseline is None:
        return replace(row, reason=explain_baseline(row))
    baseline, plain = rows[row.baseline], rows[row.plain]
    accuracy = judge_accuracy(score.interval, score.breakage, scoring)
    speed = judge_speed(row.speedup_ci)
    if speed != "not-measured" and same_run(row, baseline):  # one interval in twenty misses, and this one we can know
        speed = "same"
    folded_float = baseline if baseline.fold else row
    row = replace(
        row,
        fold_speedup=folded_float.total_speedup if row.fold and row.runtime == plain.runtime else None,
        quantization_speedup=row.speedup if row.scheme not in (baseline.scheme, "float", "unknown") else None,
        accuracy=accuracy,
        speed=speed,
        verdict=decide(accuracy, speed, row.size_ratio),
    )
    return replace(row, reason=explain(row, baseline, plain, scoring))


def _labelled(choice: Choice) -> str:
    load = f"concurrency {choice.concurrency}" if choice.concurrency else f"batch size {choice.batch_size}"
    return f"At {load}: {choice.text}"


def _notes(run: Run, scoring: Scoring, rows: Sequence[Row]) -> tuple[str, ...]:
    data = run.data
    notes = list(data.notes)
    if data.synthetic:
        notes.insert(0, "This speech is synthetic, and far easier than real audio. Decide on your own recordings.")
    if scoring.metric == "disagreement":
        notes.append("There are no transcripts, so the score is disagreement with the baseline's text. It is not WER.")
    if unscored := data.clips - scoring.clips:
        notes.append(f"{unscored} clip(s) have no transcript. They were timed, and are not in the error rate.")
    unspaced = [code for code in scoring.languages if code in UNSPACED]
    if unspaced and len(unspaced) < len(scoring.languages):
        notes.append(f"In {', '.join(unspaced)}, each character counts as one word.")
    if {"zh", "yue"} & set(unspaced):
        notes.append("Whisper writes both Simplified and Traditional characters. The other form counts as an error.")
    if any(row.runtime == "vllm" for row in rows):
        notes.append(
            "In vLLM rows, memory is the weights alone (unknown on a CPU), and ms a token includes the encoder."
        )
    if any(row.runtime == "server" for row in rows):
        notes.append("A server's times include the network. whisperq cannot see its weights, kernels or hardware.")
    if retries := sum(line.retries for line in run.lines):
        notes.append(f"{retries} request(s) failed and were sent again. Neither they nor the waits are in the times.")
    if (largest := max(row.batch_size for row in rows)) > data.clips:
        notes.append(f"There are only {data.clips} clips, so no batch reached {largest}.")
    if bound := [row.name for row in rows if overhead_bound(row)]:
        notes.append(
            f"Bound by overhead, by an estimate from the hardware's peak rates: {', '.join(bound)}. "
            "Most of that time is neither arithmetic nor memory traffic, and quantization cannot shorten it."
        )
    if any(line.stop_reason == "repetition_guard" for line in run.lines):
        notes.append("Loops were cut short by the repetition guard. Served without one, they cost more words and time.")
    elif rows[1:] and scoring.clips >= 30 and not any(row.failures.runaway for row in rows):
        # The rule of three
        notes.append(f"No clip ran away. A runaway rarer than 1 in {data.clips // 3} clips could have gone unseen.")
    return tuple(notes)
