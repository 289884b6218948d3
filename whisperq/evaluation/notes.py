"""What a reader has to know before trusting a report's figures."""

from collections.abc import Sequence

from whisperq.evaluation.reasons import overhead_bound
from whisperq.evaluation.report import Data, Line, Row, Scoring
from whisperq.languages import UNSPACED


def notes_for(data: Data, scoring: Scoring, rows: Sequence[Row], lines: Sequence[Line]) -> tuple[str, ...]:
    notes = list(data.notes)
    if data.synthetic:
        notes.insert(0, "This speech is synthetic, and far easier than real audio. Decide on your own recordings.")
    if data.skipped:
        notes.append(f"{data.skipped:,} recording(s) could not be used, and were left out for every variant.")
    if sampled := [row.timed_clips for row in rows if row.timed_clips and row.timed_clips < data.clips]:
        notes.append(
            f"Times come from {min(sampled):,} of the {data.clips:,} clips, on one machine. A cluster did the rest."
        )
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
    if retries := sum(line.retries for line in lines):
        notes.append(f"{retries} request(s) failed and were sent again. Neither they nor the waits are in the times.")
    if (largest := max(row.batch_size for row in rows)) > data.clips:
        notes.append(f"There are only {data.clips} clips, so no batch reached {largest}.")
    if bound := [row.name for row in rows if overhead_bound(row)]:
        notes.append(
            f"Bound by overhead, by an estimate from the hardware's peak rates: {', '.join(bound)}. "
            "Most of that time is neither arithmetic nor memory traffic, and quantization cannot shorten it."
        )
    if any(row.failures.runaway and row.runtime not in ("vllm", "server") for row in rows):
        notes.append("The repetition guard cuts loops short here. Served without one, they cost more words and time.")
    elif rows[1:] and scoring.clips >= 30 and not any(row.failures.runaway for row in rows):
        # The rule of three
        notes.append(f"No clip ran away. A runaway rarer than 1 in {data.clips // 3} clips could have gone unseen.")
    return tuple(notes)
