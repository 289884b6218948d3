"""A report's tables as rows of plain text, for every view to share."""

from dataclasses import astuple

from whisperq.reporting.reasons import FAILURE_NAMES, METRIC_NAMES
from whisperq.reporting.report import Report
from whisperq.runtimes import ALL_RUNTIMES
from whisperq.scoring.intervals import Interval
from whisperq.scoring.rows import Row, Spread
from whisperq.system.tables import NONE, Table, megabytes, number, with_interval

TITLE = "Does quantization pay off?"
DIVERGENCE = "Distance from the baseline, along its own transcripts"
DIVERGENCE_NOTE = "It rests on few clips, and one token can dominate it, so it proves nothing."
SERVING = "Serving what was timed"
SERVING_NOTE = "Each command has the settings that were timed. A server's times add HTTP, and decoding the audio."
DRAFT = "The draft, against the same row without it"
COST = "cost of 1,000 h"
SCREENING = "Settings that were tried"
SCREENING_NOTE = (
    "On a few clips, before the proof. The safest is tested first, and no row is proven unless all before it are."
)


def mean(spread: Spread | None) -> float | None:
    return spread.mean if spread else None


def metric_name(report: Report) -> str:
    return METRIC_NAMES[report.scoring.metric]


def headline(report: Report) -> str:
    first = report.variants[0]
    return f"{first.model} on {report.data.source}: {amount(report)}. It ran in {engine(first)} on {hardware(report)}."


def engine(row: Row) -> str:
    return ALL_RUNTIMES[row.runtime].title(row.deviations) if row.runtime in ALL_RUNTIMES else row.runtime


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


def every_row(report: Report) -> Table:
    rows, metric = report.variants, metric_name(report)
    lines = [
        {
            "variant": row.name,
            "clips": f"{row.scored_clips:,}",
            f"{metric} %": NONE if is_partial(row, report) else number(row.error_rate),
            f"standard {metric} %": NONE if is_partial(row, report) else number(row.standard_error_rate),
            "change": with_interval(row.error_delta, row.error_delta_ci, "+.2f") if row.baseline else NONE,
            "ms": number(mean(row.latency_ms), ",.0f") if row.kernels != "emulated" else "emulated",
            "speed": with_interval(row.total_speedup, row.total_speedup_ci, ".2f", "x") if row.baseline else NONE,
            **{name: with_interval(*gain, ".2f", "x") for name, gain in gains(row, report).items()},
            "MB": megabytes(row.compared_bytes),
            "verdict": verdict(row),
        }
        for row in rows
    ]
    header = [name for name in lines[0] if any(line[name] != NONE for line in lines)]
    return Table(header, [[line[name] for name in header] for line in lines], (0, len(header) - 1))


def is_partial(row: Row, report: Report) -> bool:
    """Its error rate is of other clips than the baseline's, and must not stand beside it."""
    return row.scored_clips != report.variants[0].scored_clips


def gains(row: Row, report: Report) -> dict[str, tuple[float | None, Interval | None]]:
    """The factors of its speed, by their columns. A pruned row's can be told apart only by its unpruned one."""
    whole = report[row.unpruned] if row.unpruned else row
    own = whole.baseline and not (whole.current or whole.other_weights or whole.pruned)
    quantized = own and whole.scheme not in (report[str(whole.baseline)].scheme, "float", "unknown")
    return {
        "from quantization": (whole.speedup, whole.speedup_ci) if quantized else (None, None),
        "from pruning": (row.pruning_speedup, row.pruning_speedup_ci),
    }


def verdict(row: Row) -> str:
    """What the user runs today is stated as measured."""
    return "current" if row.current else row.verdict


def legend(report: Report) -> str:
    """For the first table."""
    rows = report.variants
    parts = [
        "Change is in points. Its bound is the most that the row could lose, allowing for the choice among rows, for "
        "stopping early and for rare runaways.",
        "From quantization is the speed against float with the same settings."
        * any(gains(row, report)["from quantization"][0] for row in rows),
        "From pruning is the speed against the same row unpruned." * any(row.pruning_speedup for row in rows),
        cost_basis(report),
        "MB is the weights that are deployed, with float counted as float16." * any(row.compared_bytes for row in rows),
        *dict.fromkeys(f"The draft's are {megabytes(size)} MB more." for row in rows if (size := row.draft_size_bytes)),
    ]
    return " ".join(part for part in parts if part)


def every_rows_legend(report: Report) -> str:
    return (
        f"Brackets are 95% intervals over {report.scoring.resampled}, and no bounds. A row that was scored on fewer "
        "clips has no error rate. The standard one is by Whisper's normalizer and jiwer, as published figures are. "
        "ms is the mean for a clip, a batch or a request."
    )


def screening_table(report: Report) -> Table:
    tested = {row.name.partition("@")[0]: row.place for row in report.variants}
    rows = [
        [each.name, number(each.kl_millinats, ".1f"), number(each.ms, ",.0f"), number(tested.get(each.name), "d")]
        for each in report.screening
    ]
    return Table(["variant", "KL, millinats a token", "ms", "place in the order"], rows)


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


def length_table(report: Report) -> Table:
    rows = []
    for whole in report.variants[0].by_length:
        for row, part in ((each, own) for each in report.variants for own in each.by_length if own.name == whole.name):
            label = f"{whole.name} ({whole.clips} clips)" if row is report.variants[0] else ""
            known = part.words and part.clips == whole.clips
            error = f"{number(part.error_rate)} {METRIC_NAMES[part.metric]}" if known else NONE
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


def draft_table(report: Report) -> Table:
    cells = [
        [
            row.name,
            number(found.acceptance_rate, ".0f"),
            number(found.tokens_per_call),
            with_interval(found.decoder_speedup, found.decoder_speedup_ci, ".2f", "x"),
            with_interval(found.speedup, found.speedup_ci, ".2f", "x"),
            f"{found.differing_clips} ({found.near_ties})",
            found.speed,
        ]
        for row in report.variants
        if (found := row.speculation)
    ]
    header = ["accepted %", "tokens a call", "decoder", "end to end", "clips changed (near-ties)", "draft"]
    return Table(["variant", *header], cells, (0, 6))


def failure_table(report: Report) -> Table:
    rows = [[row.name, *map(str, astuple(row.failures))] for row in report.variants]
    return Table(["variant", *FAILURE_NAMES.values()], rows)


def setup_table(report: Report) -> Table:
    header = ["variant", "model", "runtime", "scheme", "kernels", "judged against", "beyond the checkpoint"]
    rows = [
        [
            row.name,
            row.model + (f", drafted by {draft}" if (draft := row.techniques.get("draft")) else ""),
            f"{engine(row)} ({row.device})",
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
