"""`explain` and `profile` on a terminal."""

from whisperq.profiling.summary import Profile
from whisperq.reporting.terminal import paragraph, plain_table
from whisperq.roofline.estimates import Explanation
from whisperq.roofline.floor import Stage
from whisperq.system.tables import Table, megabytes


def render_explanation(explanation: Explanation) -> str:
    card, estimates = explanation.card, explanation.schemes

    def cells(stage: Stage) -> list[str]:
        return [f"{stage.ops / 1e9:,.1f}", f"{stage.bytes / 1e9:,.2f}", stage.bound, f"~{stage.floor_ms:,.1f}"]

    work = [[each.scheme, str(each.batch_size), *cells(each.encoder), *cells(each.decoder)] for each in estimates]
    totals = [
        [
            estimate.scheme,
            str(estimate.batch_size),
            estimate.kernels,
            f"~{estimate.floor_ms:,.1f}",
            "-" if estimate.scheme == "float" else f"~{estimate.max_saving_ms:,.1f}",
            megabytes(estimate.weight_bytes),
            megabytes(estimate.cache_bytes) + (" (does not fit)" if estimate.fits is False else ""),
        ]
        for estimate in estimates
    ]
    rates = (
        f"{card.float_ops / 1e12:.3g} TFLOP/s, {card.int8_ops / 1e12:.4g} int8 TOP/s, {card.bandwidth / 1e9:,.0f} GB/s"
    )
    stage_header = [label for stage in ("encoder", "decoder") for label in (f"{stage} GOP", "GB", "bound by", "ms")]
    blocks = [
        paragraph(
            f"ESTIMATE, from the config alone: {explanation.model} on {card.name} "
            f"({'measured here' if card.measured else 'published peaks'}: {rates}), {explanation.tokens} tokens a clip."
        ),
        plain_table(Table(["scheme", "batch", *stage_header], work, (0, 4, 8))),
        plain_table(
            Table(["scheme", "batch", "kernels", "floor ms", "most saved ms", "weights MB", "cache MB"], totals, (0, 2))
        ),
        paragraph(
            "Times are for a whole batch. The floor is the time at peak rates with no overhead, which no program "
            "reaches. Most saved is float's floor less the scheme's. whisperq compare measures the real thing."
        ),
        paragraph(explanation.diagnosis.advice) if explanation.diagnosis else "",
    ]
    return "\n\n".join(block for block in blocks if block)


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
