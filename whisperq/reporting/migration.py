"""Opening a `report.json` of version 1. CHANGELOG.md says where each of its fields went."""

from statistics import NormalDist
from typing import Any

from whisperq.reporting.report import FORMAT_VERSION
from whisperq.scoring.intervals import TAIL
from whisperq.scoring.proof import Allowance, with_unseen_runaways
from whisperq.scoring.verdict import FASTER

_Json = dict[str, Any]


def upgraded(run: _Json) -> _Json:
    """Fields that version 2 lacks are left for the reader to pass over. The verdicts have to be given again."""
    if run["format_version"] == FORMAT_VERSION:
        return run
    scoring, rows = run["scoring"], run["variants"]
    if overlap := max(row.get("calibration_overlap", 0) for row in rows):
        cause = f"Some of these weights were calibrated on {overlap} of the evaluated recordings. Evaluate them again."
        scoring = scoring | {"unusable": scoring.get("unusable") or cause}
    return run | {
        "format_version": FORMAT_VERSION,
        "scoring": scoring,
        "choices": [],
        "variants": [_row(row, run) for row in rows],
    }


def _row(old: _Json, run: _Json) -> _Json:
    rows, data = run["variants"], run["data"]
    row = {"scored_clips": run["scoring"]["clips"], "scored_words": run["scoring"]["words"]} | old
    row["scored_seconds"] = data["seconds"] * row["scored_clips"] / data["clips"]
    row["techniques"] = old.get("techniques") or {key: old[key] for key in ("fold", "merge", "draft") if old.get(key)}
    if "slices" not in old:
        row["slices"] = [_language(part) for part in old["by_language"]]
    if old.get("current_clips") is not None:
        current = next(other["name"] for other in rows if other.get("current") and other["plain"] == old["plain"])
        names = "clips", "error_delta", "error_delta_ci", "speedup", "speedup_ci"
        row["against_current"] = {"row": current} | {name: old[f"current_{name}"] for name in names}
    if old.get("runtime_error_delta") is not None:
        own = next(
            other["name"] for other in rows if (other["runtime"], other["plain"]) == (old["runtime"], old["plain"])
        )
        change = {name: old[f"runtime_{name}"] for name in ("error_delta", "error_delta_ci")}
        row["against_runtime"] = {"row": own, "clips": row["scored_clips"]} | change
    if old.get("on_top_error_delta") is not None:
        on_top = {name: value for name, value in row["techniques"].items() if name in ("beam_size", "vad")}
        alike = (other for other in rows if other["baseline"] == old["plain"] and not other["candidate"])
        row["accuracy_baseline"] = next(other["name"] for other in alike if other["techniques"] == on_top)
        row |= {name: old[f"on_top_{name}"] for name in ("error_delta", "error_delta_ci")} | {"worst_case_points": None}
    if row["baseline"] and row["error_delta_ci"] and row.get("worst_case_points") is None:
        row |= _worst_case(row, rows)
    return row


def _language(part: _Json) -> _Json:
    before = None if part["error_rate"] is None else part["error_rate"] - (part["error_delta"] or 0)
    return part | {"by": "language", "value": part["name"], "baseline_error_rate": before}


def _worst_case(row: _Json, rows: list[_Json]) -> _Json:
    """Where none was stored, the 95% interval is widened to give one."""
    failures = {other["name"]: other["failures"] for other in rows}

    def broke(own: _Json) -> bool:
        return any(own["failures"][kind] > failures[own["plain"]][kind] for kind in ("runaway", "empty"))

    rivals = [other for other in rows if other["speedup_ci"] and other["baseline"] and other["speedup_ci"][0] > FASTER]
    allowance = Allowance(max(1, len(rivals)), runaways=broke(row) or any(map(broke, rivals)))
    widening = max(1, NormalDist().inv_cdf(allowance.tail) / NormalDist().inv_cdf(TAIL))
    limit = row["error_delta"] + widening * (row["error_delta_ci"][1] - row["error_delta"])
    worst = with_unseen_runaways(row["error_delta"], limit, row["scored_clips"], row["scored_words"], allowance)
    one_in = None if broke(row) else worst.unseen_one_in
    return {"worst_case_points": worst.points, "seen_worst_case_points": limit, "unseen_runaway_one_in": one_in}
