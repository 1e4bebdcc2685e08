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
_MIN_COLUMN_WIDTH = 12
_MAX_RECORD_CELL_WIDTH = 400
_MAX_SECTION_ROWS = 5000
_MAX_SECTION_CHARACTERS = 4_000_000
# A percentage or a size, which is aligned like a number.
_AMOUNT = re.compile(r"[-+]?[\d,.]+(%| [kMG]?B)")


@dataclass(frozen=True)
class Table:
    """Holds a table's headers and rows, and formats them for a terminal, as CSV or as Markdown."""

    headers: Sequence[str]
    rows: Iterable[Sequence[Cell]]
    flexible: Sequence[str] = ()
    """Headers of the columns that may be cut to fit a narrow terminal."""

    def render(self, form: str = "table") -> str:
        """Returns the whole table as one string. `form` is `table`, `csv` or `markdown`."""
        return "\n".join(self.lines(form))

    def lines(self, form: str = "table") -> Iterator[str]:
        """Yields the table as its rows arrive. `form` is `table`, `csv` or `markdown`.

        For `table`, each piece is a whole section of aligned lines.
        """
        if form == "csv":
            yield from csv_lines(chain([self.headers], self.rows))
        elif form == "markdown":
            for row in chain([self.headers, ["---"] * len(self.headers)], self.rows):
                yield f"| {' | '.join(markdown_text(_cell_text(cell)) for cell in row)} |"
        else:
            for number, section in enumerate(self._sections()):
                blank_line = "\n" if number else ""
                yield blank_line + self._align(section)

    def _sections(self) -> Iterator[list[Sequence[Cell]]]:
        """Splits the rows into sections of bounded size, since aligning needs them in memory."""
        section: list[Sequence[Cell]] = []
        longest = 0
        for row in self.rows:
            length = sum(len(str(cell)) for cell in row)
            longest = max(longest, length)
            if (
                len(section) >= _MAX_SECTION_ROWS
                or longest * len(section) > _MAX_SECTION_CHARACTERS
            ):
                yield section
                section = []
                longest = length
            section.append(row)
        yield section

    def _align(self, rows: list[Sequence[Cell]]) -> str:
        """Returns rows in aligned columns under the headers, fitted to the terminal's width.

        The flexible columns are cut as little as needed. If no cut is enough, each row becomes a
        record with a line for each cell.
        """
        from tabulate import tabulate

        headers = list(map(one_line, self.headers))
        cells = [[one_line(_cell_text(cell)) for cell in row] for row in rows]
        alignment = list(map(_alignment, zip(*rows, strict=True))) or None
        lay_out = partial(tabulate, headers=headers, disable_numparse=True, colalign=alignment)
        table = lay_out(cells)
        width = terminal_width()
        rule = table.split("\n", 2)[1]  # the line of dashes, which shows each column's width
        if not (cells and width and len(rule) > width):
            return table
        flexible_widths = {
            column: len(dashes)
            for column, dashes in enumerate(rule.split())
            if self.headers[column] in self.flexible
        }
        overflow = len(rule) - width
        for limit in range(width, _MIN_COLUMN_WIDTH - 1, -1):
            saved = sum(max(column_width - limit, 0) for column_width in flexible_widths.values())
            if saved >= overflow:
                shortened_rows = [
                    [
                        _shorten_cell(cell, limit) if column in flexible_widths else cell
                        for column, cell in enumerate(row)
                    ]
                    for row in cells
                ]
                return lay_out(shortened_rows)
        return "\n\n".join(_row_as_record(headers, row, width) for row in cells)


def _alignment(column: Sequence[Cell]) -> str:
    """Returns "right" for a column of numbers, sizes or percentages, and otherwise "left"."""
    cells = [cell for cell in column if cell is not None]
    is_amount = all(isinstance(cell, int | float) or _AMOUNT.fullmatch(str(cell)) for cell in cells)
    return "right" if cells and is_amount else "left"


def _shorten_cell(text: str, width: int) -> str:
    """Cuts a cell's text to a width. Text that looks like a path keeps its end."""
    looks_like_path = "/" in text[:16] or "\\" in text[:3]
    return shorten(text, width, keep_end=looks_like_path)


def csv_cell(cell: Cell) -> str | int | float:
    """Returns a cell's value for CSV, escaped so that a spreadsheet won't run it as a formula."""
    if isinstance(cell, int | float):
        return cell
    text = timestamp(cell) if isinstance(cell, datetime) else escape_controls(cell or "")
    looks_like_formula = text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] == "\t"
    return "'" + text if looks_like_formula else text


def csv_lines(rows: Iterable[Sequence[Cell]]) -> Iterable[str]:
    """Yields each row as a CSV record, with no line ending."""
    for row in rows:
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerow(map(csv_cell, row))
        yield buffer.getvalue()[:-1]


def _cell_text(cell: Cell) -> str:
    """Formats a cell for reading: a time to the minute, an integer with commas, None as empty."""
    if isinstance(cell, datetime):
        return cell.strftime("%Y-%m-%d %H:%M")
    if isinstance(cell, int) and not isinstance(cell, bool):
        return f"{cell:,}"
    return "" if cell is None else str(cell)


def _row_as_record(headers: Sequence[str], row: Sequence[str], width: int) -> str:
    """Formats a row with a labelled line for each cell, for a terminal too narrow for the table."""
    from wcwidth import wrap

    margin = max(map(len, headers)) + 2
    fields = []
    for header, cell in zip(headers, row, strict=True):
        if not cell:
            continue
        lines = wrap(
            shorten(cell, _MAX_RECORD_CELL_WIDTH),
            max(width, margin + _MIN_COLUMN_WIDTH),
            initial_indent=header.ljust(margin),
            subsequent_indent=" " * margin,
            break_on_hyphens=False,
        )
        fields.append("\n".join(lines))
    return "\n".join(fields)
