"""A report's tables as rows of plain text, for every view to share."""

from collections.abc import Callable
from dataclasses import astuple

from whisperq.evaluation.reasons import FAILURE_NAMES, METRIC_NAMES
from whisperq.evaluation.report import Choice, Report
from whisperq.runtimes import RUNTIMES
from whisperq.scoring.rows import Row, Slice, Spread
from whisperq.system.tables import NONE, Table, megabytes, money, number, with_interval
from whisperq.techniques.table import TECHNIQUES, techniques_of

TITLE = "Does quantization pay off?"
DIVERGENCE = "Distance from the baseline, along its own transcripts"
DIVERGENCE_NOTE = "It rests on few clips, and one token can dominate it, so it plays no part in a verdict."
SERVING = "Serving what was timed"
SERVING_NOTE = "Each command has the settings that were timed. A server's times add HTTP, and decoding the audio."
UNDECIDED = "A question mark names what is undecided."
COST = "cost of 1,000 h"
SLICES: dict[str, Callable[[Row], tuple[Slice, ...]]] = {
    "By language": lambda row: row.by_language,
    "By clip length": lambda row: row.by_length,
}


def mean(spread: Spread | None) -> float | None:
    return spread.mean if spread else None


def metric_name(report: Report) -> str:
    return METRIC_NAMES[report.scoring.metric]


def status(choice: Choice) -> str:
    return f"{choice.status.capitalize()}: {choice.suggested}" if choice.suggested else "Keep what you have"


def headline(report: Report) -> str:
    first = report.variants[0]
    return f"{first.model} on {report.data.source}: {amount(report)}. {first.runtime} on {hardware(report)}."


def amount(report: Report) -> str:
    data, scoring = report.data, report.scoring
    units = "characters" if scoring.metric == "cer" else "words"
    kind = "synthetic " if data.synthetic else ""
    clips = f"{data.clips} {kind}clip{'s' * (data.clips != 1)}, {data.seconds / 60:.1f} minutes"
    if scoring.untranscribed_clips:
        return f"{clips}; the error rate is of the {scoring.clips:,} with a transcript ({scoring.words:,} {units})"
    return f"{clips}, {scoring.words:,} {units}"


def hardware(report: Report) -> str:
    environment = report.environment
    if report.variants[0].served:
        return "hardware that whisperq cannot see"
    return str(environment["gpu"] or f"{environment['cpu']}, {environment['threads']} thread(s)")


def main_table(report: Report) -> Table:
    rows = report.variants
    served = any(row.concurrency for row in rows)
    batched = served or any(row.batch_size > 1 for row in rows)
    indirect = any(row.baseline not in (None, row.plain) for row in rows)
    shown = {"p50": served, "p95": served, "RTFx": batched, "total": indirect, COST: bool(report.price_per_hour)}
    shown["clips"] = any(is_partial(row, report) for row in rows)

    def cells(row: Row) -> dict[str, str]:
        return {name: cell for name, cell in every_cell(row, report).items() if shown.get(name, True)}

    header = list(cells(rows[0]))
    return Table(header, [list(cells(row).values()) for row in rows], (0, len(header) - 1))


def every_cell(row: Row, report: Report) -> dict[str, str]:
    """By column, for a table to choose from."""
    judged = row.baseline is not None
    return {
        "variant": row.name,
        "clips": number(row.scored_clips, ",.0f"),
        f"{metric_name(report)} %": NONE if is_partial(row, report) else number(row.error_rate),
        "change": with_interval(row.error_delta, row.error_delta_ci, "+.2f") if judged else NONE,
        "ms": number(mean(row.latency_ms), ",.0f") if row.kernels != "emulated" else "emulated",
        "p50": number(row.latency_ms.p50 if row.latency_ms else None, ",.0f"),
        "p95": number(row.latency_ms.p95 if row.latency_ms else None, ",.0f"),
        "RTFx": number(row.rtfx, ",.1f"),
        "speed-up": with_interval(row.speedup, row.speedup_ci, ".2f", "x") if judged else NONE,
        "total": with_interval(row.total_speedup, None, ".2f", "x") if judged else NONE,
        COST: money(row.cost_per_1000_hours) if row.cost_per_1000_hours else NONE,
        "MB": megabytes(row.compared_bytes),
        "verdict": verdict(row),
    }


def is_partial(row: Row, report: Report) -> bool:
    """Its error rate is of other clips than the baseline's, and must not stand beside it."""
    return row.scored_clips != report.variants[0].scored_clips


def verdict(row: Row) -> str:
    return f"{row.verdict} ({row.undecided}?)" if row.undecided else row.verdict


def legend(report: Report) -> str:
    scoring, header, rows = report.scoring, main_table(report).header, report.variants
    converted = dict.fromkeys(size_basis("", row.runtime) for row in rows if row.scheme != "float" and row.size_bytes)
    parts = [
        f"Brackets are 95% intervals over {scoring.resampled}.",
        f"Change is in points, against {rows[0].name} on the same clips; the budget is {scoring.budget:.2f}.",
        "A row that was scored on fewer clips has a change, and no error rate." if "clips" in header else "",
        "ms is the mean for a batch or request, and RTFx is seconds of audio a second."
        if "RTFx" in header
        else "ms is a clip's mean.",
        "Speed-up is against float with the same settings; total is against plain float." if "total" in header else "",
        cost_basis(report),
        f"MB is the size of {', or '.join(converted or ['the weights'])}, with float counted as float16.",
        UNDECIDED if any(row.undecided for row in rows) else "",
        *dict.fromkeys(technique.legend(row) for row in rows for technique in techniques_of(row)),
    ]
    return " ".join(part for part in parts if part)


def size_basis(scheme: str, runtime: str) -> str:
    """Which files a row's size is of."""
    if scheme == "float":
        return "the weights in float16"
    if runtime not in RUNTIMES or RUNTIMES[runtime].own_format:
        return f"the weight files in {runtime}'s format"
    return "the weight files that were given"


def cost_basis(report: Report) -> str:
    if not report.price_per_hour:
        return ""
    return (
        f"Cost is for 1,000 hours of audio at {report.price_per_hour:g} an hour, "
        "with the hardware that was measured kept busy at the measured throughput."
    )


def timing_table(report: Report) -> Table:
    stages = ("features", "encoder", "decoder", "other")
    header = ["variant", "p50 ms", "p95 ms", "RTF", "RTFx", "ms/token", *(f"{stage} ms" for stage in stages), "peak MB"]
    rows = [
        [
            row.name,
            number(row.latency_ms.p50, ",.0f"),
            number(row.latency_ms.p95, ",.0f"),
            number(mean(row.rtf), ".3f"),
            number(row.rtfx, ",.1f"),
            number(mean(row.ms_per_token)),
            *(number((row.stages_ms or {}).get(stage), ",.1f") for stage in stages),
            megabytes(row.peak_memory_bytes),
        ]
        for row in report.variants
        if row.latency_ms
    ]
    return Table(header, rows)


def slice_table(report: Report, slices: Callable[[Row], tuple[Slice, ...]]) -> Table:
    rows = []
    for whole in slices(report.variants[0]):
        for row, part in ((each, own) for each in report.variants for own in slices(each) if own.name == whole.name):
            label = f"{whole.name} ({whole.clips} clips)" if row is report.variants[0] else ""
            error = (
                f"{number(part.error_rate)} {METRIC_NAMES[part.metric]}"
                if part.words and part.clips == whole.clips
                else NONE
            )
            change = with_interval(part.error_delta, part.error_delta_ci, "+.2f") if row.baseline else NONE
            rows.append([label, row.name, error, change, number(part.rtfx, ",.1f")])
    return Table(["clips", "variant", "error %", "change", "RTFx"], rows, (0, 1))


def divergence_table(report: Report) -> Table:
    """Every batch size has the same figures, so only the first one's rows are shown."""
    rows = [
        [row.name, number(row.kl_millinats), number(row.top1_agreement, ".1f"), f"{row.forced_tokens:,}"]
        for row in report.variants
        if row.forced_tokens and row.plain == report.variants[0].name
    ]
    return Table(["variant", "KL, millinats a token", "same first choice %", "tokens"], rows)


def technique_tables(report: Report) -> dict[str, Table]:
    """By title, for the techniques that have one."""
    rows = {technique: [row for row in report.variants if technique.name in row.techniques] for technique in TECHNIQUES}
    return {each.table_title: table for each, own in rows.items() if (table := each.table(own)) and table.rows}


def failure_table(report: Report) -> Table:
    rows = [[row.name, *map(str, astuple(row.failures))] for row in report.variants]
    return Table(["variant", *FAILURE_NAMES.values()], rows)


def setup_table(report: Report) -> Table:
    header = ["variant", "model", "runtime", "scheme", "kernels", "judged against", "beyond the checkpoint"]
    rows = [
        [
            row.name,
            row.model + "".join(each.beside_the_model.format(row.techniques[each.name]) for each in techniques_of(row)),
            f"{row.runtime} ({row.device})",
            row.scheme,
            row.kernels,
            row.baseline or NONE,
            "; ".join(row.deviations) or NONE,
        ]
        for row in report.variants
    ]
    return Table(header, rows, tuple(range(len(header))))


def serve_commands(report: Report) -> dict[str, str]:
    """Command -> the names of the rows that it serves"""
    commands = dict.fromkeys(row.serve_command for row in report.variants if row.serve_command)
    return {each: ", ".join(row.name for row in report.variants if row.serve_command == each) for each in commands}


def provenance(report: Report) -> str:
    environment = report.environment
    features = f" ({', '.join(environment['cpu_features'])})" if environment["cpu_features"] else ""
    versions = ", ".join(f"{name} {version}" for name, version in environment["versions"].items())
    scored = f"Scored with {report.scoring.normalizer}. " if report.scoring.normalizer else ""
    return (
        f"Measured {report.created[:10]} with seed {report.seed}. CPU: {environment['cpu']}{features}. {versions}. "
        f"{scored}Data fingerprint: {report.data.fingerprint}."
    )
