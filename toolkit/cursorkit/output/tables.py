"""Writes a table for the terminal, as CSV or as Markdown, as its rows arrive."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain

from cursorkit.output.text import escape_controls, markdown_text, one_line, shorten, terminal_width
from cursorkit.text.wording import timestamp

Cell = str | int | float | datetime | None
_NARROWEST_COLUMN = 12
_LONGEST_FIELD = 400
_MOST_ROWS = 5000
_MOST_CHARACTERS = 4_000_000
_AMOUNT = re.compile(r"[-+]?[\d,.]+(%| [kMG]?B)")


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Iterable[Sequence[Cell]]
    flexible: Sequence[str] = ()
    """Headers of the columns that may be cut to fit a narrow terminal."""

    def render(self, form: str = "table") -> str:
        return "\n".join(self.lines(form))

    def lines(self, form: str = "table") -> Iterator[str]:
        """`form` is `table`, `csv` or `markdown`."""
        if form == "csv":
            yield from csv_lines(chain([self.headers], self.rows))
        elif form == "markdown":
            for row in chain([self.headers, ["---"] * len(self.headers)], self.rows):
                yield f"| {' | '.join(markdown_text(_cell_text(cell)) for cell in row)} |"
        else:
            for number, section in enumerate(self._sections()):
                yield "\n" * bool(number) + self._aligned(section)

    def _sections(self) -> Iterator[list[Sequence[Cell]]]:
        """Aligning needs the rows in memory, so a very large table comes in sections."""
        section: list[Sequence[Cell]] = []
        longest = 0
        for row in self.rows:
            length = sum(len(str(cell)) for cell in row)
            longest = max(longest, length)
            if len(section) >= _MOST_ROWS or longest * len(section) > _MOST_CHARACTERS:
                yield section
                section, longest = [], length
            section.append(row)
        yield section

    def _aligned(self, rows: list[Sequence[Cell]]) -> str:
        from tabulate import tabulate

        headers = list(map(one_line, self.headers))
        cells = [[one_line(_cell_text(cell)) for cell in row] for row in rows]
        alignment = list(map(_alignment, zip(*rows, strict=True))) or None
        lay_out = partial(tabulate, headers=headers, disable_numparse=True, colalign=alignment)
        table, width = lay_out(cells), terminal_width()
        rule = table.split("\n", 2)[1]
        if not (cells and width and len(rule) > width):
            return table
        flexible = {
            n: len(dashes)
            for n, dashes in enumerate(rule.split())
            if self.headers[n] in self.flexible
        }
        for most in range(width, _NARROWEST_COLUMN - 1, -1):
            if sum(max(each - most, 0) for each in flexible.values()) >= len(rule) - width:
                return lay_out(
                    [
                        [_cut(c, most) if n in flexible else c for n, c in enumerate(row)]
                        for row in cells
                    ]
                )
        return "\n\n".join(_record(headers, row, width) for row in cells)


def _alignment(column: Sequence[Cell]) -> str:
    cells = [cell for cell in column if cell is not None]
    is_amount = all(isinstance(c, int | float) or _AMOUNT.fullmatch(str(c)) for c in cells)
    return "right" if cells and is_amount else "left"


def _cut(text: str, width: int) -> str:
    return shorten(text, width, keep_end="/" in text[:16] or "\\" in text[:3])


def csv_cell(cell: Cell) -> str | int | float:
    """A cell that a spreadsheet will not run as a formula."""
    if isinstance(cell, int | float):
        return cell
    text = timestamp(cell) if isinstance(cell, datetime) else escape_controls(cell or "")
    return "'" + text if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] == "\t" else text


def csv_lines(rows: Iterable[Sequence[Cell]]) -> Iterable[str]:
    """One record at a time, with no line ending."""
    for row in rows:
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerow(map(csv_cell, row))
        yield buffer.getvalue()[:-1]


def _cell_text(cell: Cell) -> str:
    if isinstance(cell, datetime):
        return cell.strftime("%Y-%m-%d %H:%M")
    if isinstance(cell, int) and not isinstance(cell, bool):
        return f"{cell:,}"
    return "" if cell is None else str(cell)


def _record(headers: Sequence[str], row: Sequence[str], width: int) -> str:
    """A row as a line for each cell, for a terminal that the table would overflow."""
    from wcwidth import wrap

    margin = max(map(len, headers)) + 2
    return "\n".join(
        "\n".join(
            wrap(
                shorten(cell, _LONGEST_FIELD),
                max(width, margin + _NARROWEST_COLUMN),
                initial_indent=header.ljust(margin),
                subsequent_indent=" " * margin,
                break_on_hyphens=False,
            )
        )
        for header, cell in zip(headers, row, strict=True)
        if cell
    )
