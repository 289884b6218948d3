"""Taking the recordings through a model, and on after one that fails."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from whisperq.audio.cautions import counting_warnings
from whisperq.batch.inputs import Input
from whisperq.batch.outputs import Output
from whisperq.decoding import Model, Transcript
from whisperq.decoding.recording import seconds_of
from whisperq.errors import InputError
from whisperq.options import DecodingOptions
from whisperq.system.progress import log, progress

Format = Literal["txt", "json", "srt", "vtt"]
SUBTITLES = ("srt", "vtt")
_INCOMPLETE = {
    "max_tokens": "it reached the token limit",
    "repetition_guard": "it began to loop, and the repetition guard stopped it",
    "timeout": "it ran out of time",
    "cut_short": "only the audio that is there was heard",
}


@dataclass
class Count:
    done: int = 0
    skipped: int = 0
    failed: int = 0
    incomplete: int = 0  # of those that are done
    audio_s: float = 0
    spent_s: float = 0

    def __str__(self) -> str:
        partly = f" ({self.incomplete:,} incomplete)" * bool(self.incomplete)
        text = f"{self.done:,} done{partly}, {self.skipped:,} skipped, {self.failed:,} failed."
        speed = f" {_hours(self.audio_s)} of audio, at {self.audio_s / (self.spent_s or 1):,.1f} times real time."
        return text + speed * bool(self.done)


def transcribe_all(
    inputs: Sequence[Input],
    output: Output,
    load: Callable[[], Model],
    decoding: DecodingOptions,
    style: Format,
    size: int | None,
) -> Count:
    """The model is loaded only if there is something to do. `size` is that of a batch."""
    count, waiting = Count(), list[Input]()

    def fail(recording: Input, error: InputError) -> None:
        log.error("%s", error)
        output.fail(recording)
        count.failed += 1

    with output.opened(), counting_warnings():
        for recording in inputs:
            try:
                done = output.is_done(recording)
            except InputError as error:
                fail(recording, error)
            else:
                count.skipped += done
                waiting += [recording] * (not done)
        if not waiting:
            return count
        model = load()
        if style in SUBTITLES:
            words = decoding.word_timestamps or "words" not in model.requests.refusals
            decoding = replace(decoding, timestamps=True, word_timestamps=words)
        shows_a_bar = type(output) is not Output and bool(inputs[1:])  # the text would run into it
        hours = [seconds_of(each.audio) / 3600 if shows_a_bar else 0 for each in waiting]
        label, started = f"Transcribing {_hours(3600 * sum(hours))} of audio", time.perf_counter()
        results = model.transcribe_many([each.audio for each in waiting], batch_size=size, **vars(decoding))
        with progress(label, sum(hours) or 1) if shows_a_bar else nullcontext(bool) as advance:
            advance(0)  # starts the clock: a batch's files end together, and give no pace of their own
            for recording, own, result in zip(waiting, hours, results, strict=True):
                try:
                    if isinstance(result, InputError):
                        raise result
                    _comment_on(result, recording)
                    output.write(recording, render(result, style), result.stop_reason == "eos")
                except InputError as error:
                    fail(recording, error)
                else:
                    count.done, count.audio_s = count.done + 1, count.audio_s + result.duration_s
                    count.incomplete += result.stop_reason != "eos"
                advance(own)
        count.spent_s = time.perf_counter() - started
    return count


def render(result: Transcript, style: Format) -> str:
    if style in SUBTITLES:
        return result.to_srt() if style == "srt" else result.to_vtt()
    line = json.dumps(result.to_json(), ensure_ascii=False) if style == "json" else " ".join(result.text.split())
    return line + "\n"


def _comment_on(result: Transcript, recording: Input) -> None:
    if result.stop_reason != "eos":
        log.error("The text of %s is incomplete: %s.", recording.audio, _INCOMPLETE[result.stop_reason])
    elif not result.text:
        log.warning("%s holds no speech.", recording.audio)


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{1 if seconds >= 3600 else 2}f} hours" if seconds >= 180 else f"{seconds:.0f} s"
