"""`gpu_check.md`, from the content of `gpu_check.json`."""

from collections.abc import Iterator, Sequence
from typing import Any

_STAGES = ("features", "encoder", "decoder")


def render(report: dict[str, Any]) -> str:
    about = f"{report['model']} on {report['hardware']}, with torch {report['torch']}."
    if report["rehearsal"]:
        about += " **A rehearsal on a CPU: its times and counts say nothing about a card.**"
    parts = ["# GPU check", about, f"{report['outcome'].capitalize()}, after {report['seconds']:.0f} s."]
    schemes = report["schemes"]
    states = [[case, *(_state(own.get(name)) for name in schemes)] for case, own in report["cases"].items()]
    parts.append(_table(["case", *schemes], states))
    if times := list(_time_rows(report)):
        parts += [
            f"Medians in ms, for clips of {report['clip_seconds']} s and {report['tokens']} tokens, unfolded. The "
            f"schemes take turns. The floor is an estimate, encoder plus decoder, for one {report['floor_of']}.",
            _table(["batch", "scheme", "total (least to most)", *_STAGES, "floor", "against float"], times),
        ]
    for case, results in report["cases"].items():
        for scheme, result in results.items():
            if "failure" in result:
                parts += [f"## {case}, {scheme}", "\n".join(f"    {line}" for line in result["failure"].splitlines())]
            elif "launches_a_token" in result:
                counts = f"{result['launches_a_window']} launches a window, {result['launches_a_token']:.1f} a token."
                rows = [
                    [part, f"`{entry['name'][:70]}`", f"{entry['calls']:.1f}", f"{entry['us']:.1f}"]
                    for part in ("window", "token")
                    for entry in result[f"top_of_a_{part}"][:5]
                ]
                parts += [f"## {case}, {scheme}", counts, _table(["for each", "kernel", "calls", "µs"], rows)]
    used = [[name, own["kernels"], "; ".join(own["deviations"])] for name, own in report["executions"].items()]
    return "\n\n".join([*parts, "## Kernels", _table(["scheme", "kernels", "details"], used)]) + "\n"


def _state(result: dict[str, Any] | None) -> str:
    return "not reached" if result is None else result.get("skipped") or ("passed" if result["passed"] else "FAILED")


def _time_rows(report: dict[str, Any]) -> Iterator[list[str]]:
    for results in report["cases"].values():
        for scheme, result in results.items():
            if ms := result.get("ms"):
                total = f"{ms['total']:.1f} ({min(result['totals_ms']):.1f} to {max(result['totals_ms']):.1f})"
                floor = " + ".join(f"~{own:.1f}" for own in result["floor_ms"].values()) or "-"
                gain = f"{result['against_float']:.2f}x" if result["against_float"] else "-"
                yield [str(result["batch"]), scheme, total, *(f"{ms[stage]:.1f}" for stage in _STAGES), floor, gain]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
