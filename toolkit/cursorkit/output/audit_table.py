"""One titled table of an audit or a report."""

from collections.abc import Sequence
from dataclasses import dataclass

from cursorkit.output.tables import Cell

Row = Sequence[Cell]


@dataclass(frozen=True)
class Section:
    title: str
    summary: str
    headers: Sequence[str]
    rows: Sequence[Row]
    """The most notable first."""
    flexible: Sequence[str] = ()
    legend: Sequence[str] = ()
