"""Tables with any number of rows, printed as the rows arrive."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from cursorkit.render.text import Cell, Table, csv_lines, markdown_text

_MOST_ROWS = 5000
_MOST_CHARACTERS = 4_000_000


def table_lines(
    headers: Sequence[str], rows: Iterable[Sequence[Cell]], form: str, flexible: Sequence[str] = ()
) -> Iterator[str]:
    """Aligning needs the rows in memory, so a very large table comes in sections."""
    if form == "csv":
        yield from csv_lines(chain([headers], rows))
    elif form == "markdown":
        for row in chain([headers, ["---"] * len(headers)], rows):
            cells = (markdown_text("" if cell is None else str(cell)) for cell in row)
            yield f"| {' | '.join(cells)} |"
    else:
        for number, section in enumerate(_sections(rows, len(headers))):
            yield ("\n" if number else "") + Table(headers, section, flexible).render()


def _sections(rows: Iterable[Sequence[Cell]], columns: int) -> Iterator[list[Sequence[Cell]]]:
    section: list[Sequence[Cell]] = []
    widths = [0] * columns
    for row in rows:
        own = [len(str(cell)) for cell in row]
        widths = list(map(max, widths, own))
        is_full = len(section) >= _MOST_ROWS or sum(widths) * len(section) > _MOST_CHARACTERS
        if is_full:
            yield section
            section, widths = [], own
        section.append(row)
    yield section
