"""Finds the cells of deleted rows in bytes that no cell pointer leads to.

A cell is: payload size, rowid, header size, serial types, values. Freeing it writes a four-byte
free-block header over its start, which takes the two sizes, the rowid and at times the key's
serial type. All but the rowid follow from what is left.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from cursorkit.sqlite.pages.btree import Cell, local_size, page_number_at, read_pair
from cursorkit.sqlite.pages.record import MalformedError, encode_varint, read_varint, value_size

_MAX_PAYLOAD = 1_000_000_000  # SQLite's own limit
_ONE_BYTE, _TWO_BYTES = 0x7F, 0x3FFF  # the most that a varint of that length holds
_SHORT_KEY = 57  # the longest text whose serial type is one byte
_MOST_OVERLAP = 32  # times over that cells may cover a page, so that a hostile one ends soon

_ODD = b"[" + b"".join(b"\\x%02x" % byte for byte in range(1, 0x80, 2)) + b"]"
_TEXT = rb"(?:[\x81-\xbf]" + _ODD + rb"|(?=[\x0d-\x7f])" + _ODD + rb")"
_ANY = rb"(?:[\x81-\xff][\x80-\xff]{0,3})?[\x00-\x7f]"
_KEY_START = rb"(?=[\w$@./-][\x20-\x7e])"
_PAIR_TYPES = _TEXT + _ANY + _KEY_START
_HEADER_TYPES = _TEXT + rb"(?:\x00|" + _TEXT + rb")[\x00-\x09]{6}"
_TYPES = b"(?:" + _HEADER_TYPES + b"|" + _PAIR_TYPES + b")"

_pair_types = re.compile(_PAIR_TYPES).match
_header_types = re.compile(_HEADER_TYPES).match
_value_type = re.compile(_ANY + _KEY_START).match
_key_characters = re.compile(rb"[^\x00-\x1f\x7f]*").match
# Stored text has few control bytes, and a cell's start nearly always has one.
_hints = re.compile(
    rb"[\x00-\x1f](?:(?P<zeros>\x00{7,}(?=\x00\x00))"
    rb"|(?<=[\x03-\x08])(?=" + _PAIR_TYPES + rb")"
    rb"|(?<=[\x0a-\x14])(?=" + _HEADER_TYPES + rb")"
    rb"|(?=(?:(?<=\x00)\x00.|.[\x00-\x1f]).(?:" + _TYPES + b"|" + _ANY + _KEY_START + rb")))",
    re.DOTALL,
).finditer
_table_record_headers = re.compile(
    rb"[\x03-\x08](?=" + _TEXT + rb"[^\x00-\x0b])(?=" + _PAIR_TYPES + b")"
).finditer


@dataclass(slots=True)
class Carved:
    """A cell found by its looks. Whether its values are still its own the caller judges."""

    cell: Cell
    body: int  # where its key begins
    framed: bool  # its own size, or a free block's, agrees with its serial types
    cut: bool = False  # it runs past the free region
    key_guessed: bool = False  # only the content can confirm the key's length
    index_entry: bool = False
    overlapped_at: int | None = None  # offset in the payload at which another cell begins
    abuts: bool = False  # it ends where another cell, or the free region, does


def carve(data: bytes, start: int, end: int) -> list[Carved]:
    """The table cells that begin in `data[start:end]`, where `data` is a page's usable bytes."""
    found: dict[int, Carved] = {}
    bodies: set[int] = set()  # of the cells whose header is whole
    block_starts = [start]
    room = _MOST_OVERLAP * len(data)
    for hint in _hints(data, start, end):
        if hint.lastgroup:
            continue
        at = hint.start()
        if carved := _with_header_size(data, at, start, end):
            if carved.key_guessed and at + 1 in bodies:
                continue
            bodies.add(carved.body)
            found[carved.cell.start] = carved
            block_starts.append(carved.cell.end)
            if (room := room - len(carved.cell.local)) < 0:
                break
        else:
            block_starts.append(at)
    # In a large page a free-block header can look like text, so each cell's end is tried too.
    tried = set(found)
    while block_starts and room >= 0:
        at = block_starts.pop()
        if at not in tried:
            tried.add(at)
            # Another reading of a cell whose header is whole would split its key in two.
            if (carved := _under_block_header(data, at, end)) and carved.body not in bodies:
                found[at] = carved
                room -= len(carved.cell.local)
                block_starts.append(carved.cell.end)
    return _relate([found[at] for at in sorted(found)], end)


def carve_among_entries(data: bytes, start: int, end: int) -> list[Carved]:
    """Like `carve`, for an index page. Its own freed entries would pass for headless cells."""
    hints = islice(_table_record_headers(data, start, end), len(data) // 64)
    found = (_with_header_size(data, hint.start(), start, end) for hint in hints)
    cells = _relate([carved for carved in found if carved], end)
    for carved in cells:
        carved.abuts = False  # entries, which are not looked for, may lie over its end
    return cells


def _relate(cells: list[Carved], end: int) -> list[Carved]:
    """Note how each cell meets the next. A later write that spares a cell's start begins in it."""
    kept = []
    for index, carved in enumerate(cells, 1):
        cell = carved.cell
        following = cells[index].cell.start if index < len(cells) else end
        carved.abuts = following == cell.end
        if following < cell.end and not carved.cut:
            payload_end = cell.end - (4 if cell.size > len(cell.local) else 0)
            carved.overlapped_at = max(0, len(cell.local) - (payload_end - following))
        if not carved.index_entry:
            kept.append(carved)
    return kept


def _read_types(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    types = []
    for _ in range(count):
        serial_type, at = read_varint(data, at)
        types.append(serial_type)
    return types, at


def _type_lists(data: bytes, at: int) -> list[tuple[list[int], int]]:
    """Each way to read serial types at `at`, with the offset of the values."""
    try:
        if _header_types(data, at):
            nine, after_nine = _read_types(data, at, 9)
            ten = _read_types(data, at, 10)
            return [(nine, after_nine), ten]
        if _pair_types(data, at):
            return [_read_types(data, at, 2)]
    except MalformedError:
        pass
    return []


def _with_header_size(data: bytes, at: int, start: int, end: int) -> Carved | None:
    """The cell whose record header is whole, at `at`."""
    for types, body in _type_lists(data, at + 1):
        if body - at == data[at] and (carved := _build(data, data[at:body], types, body, end)):
            _find_start(data, carved, at, start)
            # The size may be a serial type or its end, and the types the first letters of a key.
            may_end_a_type = carved.cell.rowid is None and data[at - 1] > 0x80
            carved.key_guessed = may_end_a_type or data[at + 1 : body].isalpha()
            return carved
    return None


def _find_start(data: bytes, carved: Carved, header: int, floor: int) -> None:
    """Look before the record header for the cell's size and rowid, or for what replaced them."""
    cell = carved.cell
    size = encode_varint(cell.size)
    cell.start = max(floor, header - len(size) - (0 if carved.index_entry else 1))
    if carved.index_entry:
        return
    starts = [at for at in range(cell.start, cell.start - 5, -1) if at >= floor]
    for at in starts:
        if data.startswith(size, at):
            rowid, after = read_varint(data, at + len(size))
            if after == header and data[at + len(size)] != 0x80:
                cell.start, cell.rowid, carved.framed = at, rowid, True
                return
    for at in starts:
        if at + 4 <= header and _block_covers(data, at, cell.end):
            cell.start, carved.framed = at, True
            return


def _block_covers(data: bytes, at: int, cell_end: int) -> bool:
    """Whether the four bytes at `at` can head a free block that holds the whole cell."""
    following, size = read_pair(data, at)
    block_end: int = at + size
    return cell_end <= block_end <= len(data) and (
        not following or block_end <= following <= len(data) - 4
    )


def _under_block_header(data: bytes, at: int, end: int) -> Carved | None:
    """The cell at `at` whose header size, or more, lies under a free-block header."""
    if at + 8 > end or not _block_covers(data, at, at + 8):
        return None
    readings = []
    for header, types, body, most in _hidden_headers(data, at):
        carved = _build(data, header, types, body, end)
        if carved and carved.cell.size <= most and _block_covers(data, at, carved.cell.end):
            carved.cell.start, carved.framed = at, True
            # A tiny cell with a short key can be split into key and value in more than one way.
            # So can a freed index entry, whose fifth byte is the type of its rowid. And a key's
            # type of one byte may be the end of a longer one, behind what only looks like a header.
            may_be_longer = carved.cell.size <= _ONE_BYTE or 0x80 < data[at + 3] < 0xC0
            carved.key_guessed = (types[0] <= _ONE_BYTE and may_be_longer) or data[at + 4] <= 6
            value = carved.cell.local[len(header) + value_size(types[0]) :]
            if value[:1] + value[-1:] in (b"{}", b"[]"):
                return carved
            readings.append(carved)
    return readings[0] if readings else None


def _hidden_headers(data: bytes, at: int) -> Iterator[tuple[bytes, list[int], int, int]]:
    """Each record header that a free-block header at `at` may have cut into, the likeliest first.

    With it come its serial types, the offset of its values and the most that its payload can be.
    """

    def header(types: list[int]) -> bytes:
        listed = b"".join(map(encode_varint, types))
        return bytes([len(listed) + 1]) + listed

    # Where the size and the rowid took a byte each, the key's type lost its first byte.
    if data[at + 4] & 0x81 == 1 and _value_type(data, at + 5):
        value_type, body = read_varint(data, at + 5)
        if value_type >= 12:
            types = [0x80 + data[at + 4], value_type]
            yield header(types), types, body, _ONE_BYTE
    for types, body in _type_lists(data, at + 4):
        if len(types) == 2 or _is_header_row(data, types, body):
            yield header(types), types, body, _TWO_BYTES
    if _value_type(data, at + 4):
        value_type, body = read_varint(data, at + 4)
        if value_type >= 12:
            # The value's bracket marks the key's end; failing that, the end of the block does.
            by_block = at + read_pair(data, at)[1] - value_size(value_type)
            brackets = (data.find(mark, body, body + _SHORT_KEY + 1) for mark in (b"{", b"["))
            for key_end in (*brackets, by_block):
                if 0 < key_end - body <= _SHORT_KEY:
                    types = [(key_end - body) * 2 + 13, value_type]
                    yield header(types), types, body, _ONE_BYTE


def _is_header_row(data: bytes, types: list[int], body: int) -> bool:
    """With no header size to tell nine columns from ten, see where the JSON would begin."""
    longest = types.index(max(types[8:]), 8)
    if any(0 < serial_type < 12 for serial_type in types[8:]):
        return False
    value = body + sum(map(value_size, types[:longest]))
    return data.startswith(b'{"', value) and types[longest] == max(types)


def _build(data: bytes, header: bytes, types: list[int], body: int, end: int) -> Carved | None:
    """The cell with this record header whose values begin at `body`, if its key reads as one."""
    if 10 in types or 11 in types:
        return None
    size = len(header) + sum(map(value_size, types))
    usable = len(data)
    kept = local_size(size, usable, usable - 35)
    stop = body + kept - len(header)
    key_end = min(body + value_size(types[0]), stop)
    key = _key_characters(data, body, key_end)
    if size > _MAX_PAYLOAD or not body < key_end <= end or not key or key.end() != key_end:
        return None
    cell_end = stop + 4 if kept < size else stop
    cut = cell_end > end
    overflow = page_number_at(data, stop) if kept < size and not cut else 0
    cell = Cell(body, cell_end, None, size, header + data[body : min(stop, end)], overflow)
    # An index entry is a key and a rowid. Cursor stores no numbers as values.
    return Carved(
        cell, body, framed=False, cut=cut, index_entry=len(types) == 2 and 0 < types[1] < 10
    )
