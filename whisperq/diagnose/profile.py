"""From traces of generation to a profile, with the causes of slowness that it shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Literal

from whisperq.system.progress import progress
from whisperq.system.tables import Table
from whisperq.system.terminal import paragraph, plain_table

if TYPE_CHECKING:
    from whisperq.diagnose.generation import Generator, Trace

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
        disabled = generator.model.generation_config.use_cache is False
        where = "use_cache is false in its config" if disabled else "the model ignores it"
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


def compare_profiles(slower: ModelProfile, faster: ModelProfile) -> Comparison:
    steps = [found.generated_tokens + (found.stop_reason == "eos") for found in (slower, faster)]
    ratio, more = slower.total_ms / faster.total_ms, steps[0] / steps[1]
    summary = (
        f"{slower.model} takes {ratio:.1f}x as long as {faster.model}: {more:.1f}x as many tokens, "
        f"each taking {ratio / more:.2f}x as long."
    )
    if ratio > 1.2:  # under that, it may be noise
        summary += f" The larger factor is {'more tokens' if more > ratio / more else 'slower tokens'}."
    return Comparison(slower.model, faster.model, ratio, more, ratio / more, summary)


def profile_in_turns(names: Sequence[str], generators: Sequence["Generator"], max_tokens: int) -> list[ModelProfile]:
    runs: list[list[tuple[Trace, Trace, Trace]]] = [[] for _ in names]
    with progress("Profiling", len(names) * (1 + _REPEATS)) as advance:
        for repeat in range(1 + _REPEATS):  # the first warms up, and counts the work
            for generator, traces in zip(generators, runs, strict=True):
                traces.append(_three_runs(generator, max_tokens, count_work=repeat == 0))
                advance(1)
    return list(map(_summarize, names, generators, runs))


def render_profile(profile: Profile) -> str:
    header = ["model", "M params", "tokens", "stop", "total ms", "encoder ms", "ms/token", "early", "late"]
    rows = [
        [
            found.model,
            f"{found.parameters / 1e6:,.1f}",
            str(found.generated_tokens),
            found.stop_reason,
            f"{found.total_ms:,.0f}",
            f"{found.encoder_ms:,.1f}",
            *(f"{time:.2f}" for time in (found.ms_per_token, found.early_ms_per_token, found.late_ms_per_token)),
            f"{found.cache_gain:.1f}x",
        ]
        for found in profile.models
    ]
    fine = "It ends by itself, and its key-value cache works."
    blocks = [
        paragraph(f"Greedy generation in transformers, on {profile.hardware}."),
        plain_table(Table([*header, "cache gain"], rows, (0, 3))),
        paragraph(
            "Early and late are ms a token in the first and last quarter of a run forced to "
            f"{min(found.probe_tokens for found in profile.models)} tokens. Cache gain is that run without the "
            "key-value cache, against with it."
        ),
        *(
            paragraph(f"{found.model}: {' '.join(found.findings) or fine} It wrote: {found.text[:160]!r}", "  ")
            for found in profile.models
        ),
        *(paragraph(comparison.summary) for comparison in profile.comparisons),
    ]
    return "\n\n".join(blocks)
