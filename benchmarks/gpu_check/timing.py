"""One call from samples to tokens: its time by stage, or its kernels."""

import time
from collections import Counter
from typing import Any

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.decoding import Options, Stopwatch, Thinning, Window
from whisperq.decoding.transcript import SETUP
from whisperq.runtimes.torch.loop import DeviceEngine

SECONDS = 10
TOKENS = 30
_TOP = 12


def run(engine: DeviceEngine, audio: Floats, rows: int, tokens: int = TOKENS) -> dict[str, float]:
    """Milliseconds: `total`, and each stage's."""
    windows, watch = [Window(audio[: SECONDS * SAMPLE_RATE], "en")] * rows, Stopwatch()
    started = time.perf_counter()
    results = engine.decode_once(windows, Thinning(), Options(max_tokens=tokens), watch)
    seconds = {"total": time.perf_counter() - started, **watch.seconds}
    if {len(result.tokens) for result in results} != {tokens}:
        raise RuntimeError(f"It did not write {tokens} tokens for each clip, so its time cannot be compared.")
    return {stage: 1000 * own for stage, own in seconds.items()}


def timed_run(engine: DeviceEngine, audio: Floats, rows: int) -> dict[str, float]:
    """The second of two calls, as the card has just been another process's."""
    calls = [run(engine, audio, rows) for _ in range(2)]
    if any(SETUP in call for call in calls):
        raise RuntimeError("It compiled or recorded a graph after its warm-up.")
    return calls[1]


def count_launches(engine: DeviceEngine, audio: Floats, rows: int) -> dict[str, Any]:
    """A call that writes one token is the window's part. What a longer one adds is the tokens' part."""
    run(engine, audio, rows)
    (first_counts, first_times), (counts, times) = (_profile(engine, audio, rows, tokens) for tokens in (1, TOKENS))
    counts, times = counts - first_counts, times - first_times

    def top(counts: Counter[str], times: Counter[str], share: int) -> list[dict[str, Any]]:
        leaders = [(name, own) for name, own in times.most_common() if counts[name]][:_TOP]
        return [{"name": name[:120], "calls": counts[name] / share, "us": own / share} for name, own in leaders]

    return {
        "passed": bool(counts),
        "launches_a_window": first_counts.total(),
        "launches_a_token": counts.total() / (TOKENS - 1),
        "top_of_a_window": top(first_counts, first_times, 1),
        "top_of_a_token": top(counts, times, TOKENS - 1),
    }


def _profile(engine: DeviceEngine, audio: Floats, rows: int, tokens: int) -> tuple[Counter[str], Counter[str]]:
    """(calls, microseconds) by kernel. A CPU has no kernels to launch, so there torch's outermost operators count."""
    on_card = engine.execution.device != "cpu"
    with profile(activities=[ProfilerActivity.CUDA if on_card else ProfilerActivity.CPU]) as profiler:
        run(engine, audio, rows, tokens)
    counts: Counter[str] = Counter()
    times: Counter[str] = Counter()
    for event in profiler.events():
        outermost = event.name.startswith("aten::") and not (event.cpu_parent and "::" in event.cpu_parent.name)
        if event.device_type == DeviceType.CUDA if on_card else outermost:
            counts[event.name] += 1
            times[event.name] += event.time_range.elapsed_us()
    return counts, times
