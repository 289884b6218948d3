"""A technique's part in a report. Its part in running a model is in `Technique`, which the runtimes can see."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from whisperq.runtimes import Technique
from whisperq.scoring.rows import Line, Row
from whisperq.system.tables import Table


class ReportedTechnique(Technique):
    """The methods are asked only about rows that have the technique, which may come from a stored report."""

    noun: ClassVar[str]  # ends the sentence "The gain comes from ..."
    # In these two, {} is the setting.
    on_a_card: ClassVar[str]
    beside_the_model: ClassVar[str] = ""
    table_title: ClassVar[str] = ""

    @staticmethod
    def measure(row: Row, lines: Mapping[str, Sequence[Line]], seed: int) -> dict[str, Any]:
        """Fields of the row that it alone fills. `lines` has every row's."""
        return {}

    @staticmethod
    def remarks(row: Row) -> str:
        """Sentences for the row's reason."""
        return ""

    @staticmethod
    def is_worth_it(row: Row) -> bool:
        """False keeps a row that pays off from being recommended."""
        return True

    @staticmethod
    def legend(row: Row) -> str:
        return ""

    @staticmethod
    def table(rows: Sequence[Row]) -> Table | None:
        return None
