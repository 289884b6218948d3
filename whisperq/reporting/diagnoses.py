"""`profile` on a terminal."""

from whisperq.profiling.summary import Profile
from whisperq.reporting.terminal import paragraph, plain_table
from whisperq.system.tables import Table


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
