"""Makes stored text inert on a terminal, and lays out tables in each text format."""

import csv
import io
import re
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

# Control characters, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"([\\`*_\[\]<>|&~])")
_NARROWEST_COLUMN = 12
_LONGEST_FIELD = 400
_FILLER = "\0"  # never in inert text

Cell = str | int | float | datetime | None


def inert(text: str) -> str:
    """Text that a terminal shows and does not obey. Line breaks and tabs stay."""
    text = text.replace("\r\n", "\n")
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return re.sub("[\n\t\u2028\u2029]", " ", inert(text))


def shorten(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    return "..." + text[len(text) - width + 3 :] if keep_end else text[: width - 3] + "..."


def markdown_text(text: str) -> str:
    """One line that Markdown shows as written."""
    return _MARKDOWN.sub(r"\\\1", one_line(text))


def timestamp(time: datetime) -> str:
    """RFC 3339, in UTC."""
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def csv_cell(cell: Cell) -> str | int | float:
    """A cell that a spreadsheet will not run as a formula."""
    if isinstance(cell, int | float):
        return cell
    text = timestamp(cell) if isinstance(cell, datetime) else inert(cell or "")
    return "'" + text if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] == "\t" else text


def csv_lines(rows: Iterable[Sequence[Cell]]) -> Iterable[str]:
    """One record at a time, with no line ending."""
    for row in rows:
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerow(map(csv_cell, row))
        yield buffer.getvalue()[:-1]


def terminal_width() -> int | None:
    """None when output is piped, so that nothing is cut."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    flexible: Sequence[str] = ()
    """Headers of the columns that may be cut to fit a narrow terminal."""

    def render(self, form: str = "table") -> str:
        """`form` is `table`, `csv` or `markdown`."""
        if form == "csv":
            return "\n".join(csv_lines([self.headers, *self.rows]))
        from tabulate import tabulate

        escape = markdown_text if form == "markdown" else one_line
        headers = [escape(header) for header in self.headers]
        cells = [[escape(_cell_text(cell)) for cell in row] for row in self.rows]
        if form == "table" and (width := terminal_width()):
            cells = [list(map(_fill_wide, row)) for row in cells]
            widths = self._fit(cells, width)
            if cells and _table_width(widths) > width:
                records = "\n\n".join(_record(headers, row, width) for row in cells)
                return records.replace(_FILLER, "")
            self._cut(cells, widths)
        table = tabulate(
            cells,
            headers,
            tablefmt="github" if form == "markdown" else "simple",
            disable_numparse=True,
            colalign=[self._alignment(index) for index in range(len(headers))] if cells else None,
        )
        return table.replace(_FILLER + "...", " ...").replace(_FILLER, "")

    def _alignment(self, index: int) -> str:
        cells = [row[index] for row in self.rows if row[index] is not None]
        is_amount = all(
            not isinstance(c, str | datetime) or _AMOUNT.fullmatch(str(c)) for c in cells
        )
        return "right" if cells and is_amount else "left"

    def _fit(self, cells: list[list[str]], width: int) -> list[int]:
        """The columns' widths, with the flexible ones narrowed as far as needed or readable."""
        widths = [
            max(len(header) + 2, max((len(row[index]) for row in cells), default=0))
            for index, header in enumerate(self.headers)
        ]
        flexible = [list(self.headers).index(header) for header in self.flexible]
        while flexible and _table_width(widths) > width:
            widest = max(flexible, key=widths.__getitem__)
            if widths[widest] <= _NARROWEST_COLUMN:
                break
            widths[widest] = min(widths[widest] - 1, width)
        return widths

    def _cut(self, cells: list[list[str]], widths: list[int]) -> None:
        for row in cells:
            for index in map(self.headers.index, self.flexible):
                is_path = "/" in row[index][:12] or "\\" in row[index][:3]
                row[index] = shorten(row[index], widths[index], keep_end=is_path)


def _fill_wide(text: str) -> str:
    """Text as long as it is wide: a Chinese, Japanese or Korean letter takes two columns."""
    if text.isascii():
        return text
    return "".join(_FILLER * (unicodedata.east_asian_width(c) in ("W", "F")) + c for c in text)


def _table_width(widths: Sequence[int]) -> int:
    return sum(widths) + 2 * (len(widths) - 1)


def _record(headers: Sequence[str], row: Sequence[str], width: int) -> str:
    """A row as a line for each cell, for a terminal that the table would overflow."""
    margin = max(map(len, headers)) + 2
    return "\n".join(
        textwrap.fill(
            shorten(cell, _LONGEST_FIELD),
            max(width, margin + _NARROWEST_COLUMN),
            initial_indent=header.ljust(margin),
            subsequent_indent=" " * margin,
            break_on_hyphens=False,
        )
        for header, cell in zip(headers, row, strict=True)
        if cell
    )


_AMOUNT = re.compile(r"[-+]?[\d,.]+(%| [kMG]?B)")


def _cell_text(cell: Cell) -> str:
    if isinstance(cell, datetime):
        return cell.strftime("%Y-%m-%d %H:%M")
    if isinstance(cell, int) and not isinstance(cell, bool):
        return f"{cell:,}"
    return "" if cell is None else str(cell)
