"""A table as rows of plain text, and the way that numbers are written in one."""

from dataclasses import dataclass

NONE = "-"


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)  # the others are numbers, and align to the right


def number(value: float | None, style: str = ".2f") -> str:
    return NONE if value is None else format(value, style)


def megabytes(size: int | None) -> str:
    return number(size and size / 1e6, ",.0f")


def with_interval(value: float | None, interval: tuple[float, float] | None, style: str, unit: str = "") -> str:
    if value is None:
        return NONE
    text = f"{value:{style}}{unit}"
    return f"{text} ({interval[0]:{style}} to {interval[1]:{style}})" if interval else text


def money(amount: float) -> str:
    """With no currency: it is that of the user's price."""
    return f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.2g}"
