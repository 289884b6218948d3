"""The `profile` job: why is this model so slow?"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Literal

from whisperq.errors import InputError, check_positive
from whisperq.files import PathLike
from whisperq.machine import check_torch_device, cpu_name, default_threads, gpu_name, torch_device
from whisperq.progress import progress

if TYPE_CHECKING:
    from whisperq.evaluation.generation import Generator, Trace

Cause = Literal["token_limit", "cache_does_nothing", "cross_attention_not_cached"]

_REPEATS = 3
_PROBE_TOKENS = 64  # the forced run that compares early with late, and the cache with none


@dataclass(frozen=True)
class ModelProfile:
    model: str
    parameters: int
    text: str
    generated_tokens: int  # without the end token
    stop_reason: Literal["eos", "max_tokens"]
    total_ms: float
    encoder_ms: float
    ms_per_token: float  # of the decoder
    probe_tokens: int
    early_ms_per_token: float  # in the probe's first quarter
    late_ms_per_token: float  # in its last
    cache_gain: float  # the probe's time without the key-value cache, over its time as configured
    cache_work_gain: float  # the same for the last token's multiplications: counted, and so free of noise
    causes: tuple[Cause, ...]
    findings: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    """time_ratio = more_tokens x slower_tokens. Both count the end token, and the encoder is in the second."""

    slower: str
    faster: str
    time_ratio: float
    more_tokens: float
    slower_tokens: float
    summary: str


@dataclass(frozen=True, kw_only=True)
class Profile:
    format_version: int = 1
    hardware: str
    models: tuple[ModelProfile, ...]
    comparisons: tuple[Comparison, ...]  # each model against the fastest


def profile(
    *models: PathLike | Sequence[PathLike],
    text: str | None = None,
    audio: PathLike | None = None,
    language: str | None = None,
    max_tokens: int = 200,
    device: str | None = None,
    threads: int | None = None,
) -> Profile:
    """Profiles any transformers encoder-decoders on one input. They take turns, and each time is a median."""
    check_positive(max_tokens=max_tokens, threads=threads)
    listed = [model for item in models for model in ([item] if isinstance(item, str | os.PathLike) else item)]
    if not listed or (text is not None and audio is not None):
        raise InputError("Give at least one model, and either --text or --audio.")

    import torch

    from whisperq.evaluation.generation import Generator, hears_audio

    for model in listed:
        if (text if hears_audio(model) else audio) is not None:
            wanted, given = ("--text", "--audio") if text is None else ("--audio", "--text")
            raise InputError(f"{model} takes {wanted}, not {given}.")
    device, threads = device or torch_device(), threads or default_threads()
    check_torch_device(device)
    torch.set_num_threads(threads)
    generators = [Generator(model, text, audio, language, device) for model in listed]
    runs: list[list[tuple[Trace, Trace, Trace]]] = [[] for _ in listed]
    with progress("Profiling", len(listed) * (1 + _REPEATS)) as advance:
        for repeat in range(1 + _REPEATS):  # the first warms up, and counts the work
            for generator, traces in zip(generators, runs, strict=True):
                traces.append(_three_runs(generator, max_tokens, count_work=repeat == 0))
                advance(1)
    profiles = tuple(map(_summarize, map(str, listed), generators, runs))
    fastest = min(profiles, key=lambda found: found.total_ms)
    hardware = gpu_name(device) if device.startswith("cuda") else f"{cpu_name()}, {threads} thread(s)"
    comparisons = tuple(_compare(found, fastest) for found in profiles if found is not fastest)
    return Profile(hardware=str(hardware) if device != "mps" else device, models=profiles, comparisons=comparisons)


def _three_runs(generator: "Generator", max_tokens: int, count_work: bool) -> tuple["Trace", "Trace", "Trace"]:
    """(as it comes, forced to a fixed length, the same with no cache)"""
    probe = min(_PROBE_TOKENS, generator.room or _PROBE_TOKENS)
    return (
        generator.run(min(max_tokens, generator.room or max_tokens)),
        generator.run(probe, count_work, min_new_tokens=probe),
        generator.run(probe, count_work, min_new_tokens=probe, use_cache=False),
    )


def _summarize(name: str, generator: "Generator", runs: list[tuple["Trace", "Trace", "Trace"]]) -> ModelProfile:
    (_, counted, counted_bare), *timed = runs
    natural, cached, bare = zip(*timed, strict=True)
    tokens, probe = natural[0].tokens, len(counted.tokens)
    ended, quarter = generator.ended(tokens), max(1, probe // 4)
    encoder_ms = 1000 * median(trace.encoder_s for trace in natural)
    decoder_ms = 1000 * median(sum(trace.steps_s) for trace in natural)
    work_gain = counted_bare.work[-1] / counted.work[-1]

    findings: dict[Cause, str] = {}
    if not ended:
        findings["token_limit"] = (
            f"It never wrote its end token, and ran to the limit of {len(tokens)} tokens. A model that was only "
            "pretrained, or was given the wrong prompt, does this. Its time is set by the limit."
        )
    if work_gain < 1.02:
        where = (
            "use_cache is false in its config"
            if generator.model.generation_config.use_cache is False
            else "the model ignores it"
        )
        findings["cache_does_nothing"] = (
            f"The key-value cache does nothing ({where}): every token recomputes all before it."
        )
    elif counted.work[-1] >= counted.work[0]:  # the first token alone should pay for the encoder's keys and values
        findings["cross_attention_not_cached"] = "Cross-attention keys and values are computed again for every token."
    return ModelProfile(
        model=name,
        parameters=generator.model.num_parameters(),
        text=generator.text_of(tokens),
        generated_tokens=len(tokens) - ended,
        stop_reason="eos" if ended else "max_tokens",
        total_ms=encoder_ms + decoder_ms,
        encoder_ms=encoder_ms,
        ms_per_token=decoder_ms / len(tokens),
        probe_tokens=probe,
        early_ms_per_token=1000 * median(step for trace in cached for step in trace.steps_s[1 : 1 + quarter]),
        late_ms_per_token=1000 * median(step for trace in cached for step in trace.steps_s[-quarter:]),
        cache_gain=median(sum(trace.steps_s) for trace in bare) / median(sum(trace.steps_s) for trace in cached),
        cache_work_gain=work_gain,
        causes=tuple(findings),
        findings=tuple(findings.values()),
    )


def _compare(slower: ModelProfile, faster: ModelProfile) -> Comparison:
    steps = [found.generated_tokens + (found.stop_reason == "eos") for found in (slower, faster)]
    ratio, more = slower.total_ms / faster.total_ms, steps[0] / steps[1]
    summary = (
        f"{slower.model} takes {ratio:.1f}x as long as {faster.model}: {more:.1f}x as many tokens, "
        f"each taking {ratio / more:.2f}x as long."
    )
    if ratio > 1.2:  # under that, it may be noise
        summary += f" The larger factor is {'more tokens' if more > ratio / more else 'slower tokens'}."
    return Comparison(slower.model, faster.model, ratio, more, ratio / more, summary)
