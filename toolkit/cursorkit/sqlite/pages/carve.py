"""Finds the cells of deleted rows in bytes that no cell pointer leads to.

A cell consists of its payload size, rowid, header size, serial types and values. Freeing it writes
a four-byte free-block header over its start. That destroys the two sizes, the rowid and sometimes
the key's serial type. All but the rowid can be worked out from what is left.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from cursorkit.sqlite.pages.btree import Cell, local_size, page_number_at, read_freeblock_header
from cursorkit.sqlite.pages.record import MalformedError, encode_varint, read_varint, value_size

_MAX_PAYLOAD = 1_000_000_000  # SQLite's own limit
_MAX_ONE_BYTE_VARINT = 0x7F
_MAX_TWO_BYTE_VARINT = 0x3FFF
_MAX_SHORT_KEY = 57  # the longest text whose serial type is one byte
_MAX_OVERLAP = 32  # cells may cover a page this many times over, which bounds a hostile page

# Pieces of patterns for the serial types in a record header. TEXT has odd types from 13 up.
_ODD_BYTE = b"[" + b"".join(b"\\x%02x" % byte for byte in range(1, 0x80, 2)) + b"]"
_TEXT_TYPE = rb"(?:[\x81-\xbf]" + _ODD_BYTE + rb"|(?=[\x0d-\x7f])" + _ODD_BYTE + rb")"
_ANY_TYPE = rb"(?:[\x81-\xff][\x80-\xff]{0,3})?[\x00-\x7f]"
_KEY_START = rb"(?=[\w$@./-][\x20-\x7e])"
_KEY_VALUE_TYPES = _TEXT_TYPE + _ANY_TYPE + _KEY_START
# A row of Cursor's table of chat headers starts with a text, a text or NULL, and six numbers.
_CHAT_HEADER_TYPES = _TEXT_TYPE + rb"(?:\x00|" + _TEXT_TYPE + rb")[\x00-\x09]{6}"
_ROW_TYPES = b"(?:" + _CHAT_HEADER_TYPES + b"|" + _KEY_VALUE_TYPES + b")"
# A free-block header leaves either all of a row's serial types, or only the value's.
_SURVIVING_TYPES = _ROW_TYPES + b"|" + _ANY_TYPE + _KEY_START

_match_key_value_types = re.compile(_KEY_VALUE_TYPES).match
_match_chat_header_types = re.compile(_CHAT_HEADER_TYPES).match
_match_value_type = re.compile(_ANY_TYPE + _KEY_START).match
_match_key_characters = re.compile(rb"[^\x00-\x1f\x7f]*").match
# Stored text has few control bytes, and a cell's start nearly always has one. The alternatives
# match a run of zeros to skip, the header size of a key-value row, the header size of a chat
# header row, and a free-block header that is followed by serial types.
_find_hints = re.compile(
    rb"[\x00-\x1f](?:(?P<zeros>\x00{7,}(?=\x00\x00))"
    rb"|(?<=[\x03-\x08])(?=" + _KEY_VALUE_TYPES + rb")"
    rb"|(?<=[\x0a-\x14])(?=" + _CHAT_HEADER_TYPES + rb")"
    rb"|(?=(?:(?<=\x00)\x00.|.[\x00-\x1f]).(?:" + _SURVIVING_TYPES + rb")))",
    re.DOTALL,
).finditer
_find_table_record_headers = re.compile(
    rb"[\x03-\x08](?=" + _TEXT_TYPE + rb"[^\x00-\x0b])(?=" + _KEY_VALUE_TYPES + b")"
).finditer


@dataclass(slots=True)
class Carved:
    """A cell recognised by its byte pattern. The caller judges if its values are intact."""

    cell: Cell
    body: int  # the offset in the page of its first value, which is the key
    framed: bool  # its stored size, or the size of its free block, agrees with its serial types
    cut: bool = False  # it runs past the free region
    key_guessed: bool = False  # only the content can confirm the key's length
    index_entry: bool = False
    overlapped_at: int | None = None  # offset in the payload at which another cell begins
    abuts: bool = False  # it ends where another cell, or the free region, does


def carve(data: bytes, start: int, end: int) -> list[Carved]:
    """Finds the table cells that begin in `data[start:end]`. `data` is a page's usable bytes."""
    by_start: dict[int, Carved] = {}
    intact_bodies: set[int] = set()  # where the values begin, in the cells whose header is intact
    block_starts = [start]
    bytes_left = _MAX_OVERLAP * len(data)
    for hint in _find_hints(data, start, end):
        if hint.lastgroup:  # a run of zeros
            continue
        offset = hint.start()
        if carved := _carve_intact_header(data, offset, start, end):
            if carved.key_guessed and offset + 1 in intact_bodies:
                continue
            intact_bodies.add(carved.body)
            by_start[carved.cell.start] = carved
            block_starts.append(carved.cell.end)
            bytes_left -= len(carved.cell.local)
            if bytes_left < 0:
                break
        else:
            block_starts.append(offset)
    # In a large page a free-block header can look like text, so each cell's end is tried too.
    tried = set(by_start)
    while block_starts and bytes_left >= 0:
        offset = block_starts.pop()
        if offset not in tried:
            tried.add(offset)
            carved = _carve_overwritten_header(data, offset, end)
            # Another reading of a cell whose header is intact would split its key in two.
            if carved and carved.body not in intact_bodies:
                by_start[offset] = carved
                bytes_left -= len(carved.cell.local)
                block_starts.append(carved.cell.end)
    return _mark_overlaps([by_start[offset] for offset in sorted(by_start)], end)


def carve_among_entries(data: bytes, start: int, end: int) -> list[Carved]:
    """Finds the table cells that remain in `data[start:end]` of an index page.

    Unlike `carve`, it accepts only intact record headers, because the page's own freed entries look
    like cells whose header was overwritten.
    """
    hints = islice(_find_table_record_headers(data, start, end), len(data) // 64)
    results = (_carve_intact_header(data, hint.start(), start, end) for hint in hints)
    cells = _mark_overlaps([carved for carved in results if carved], end)
    for carved in cells:
        carved.abuts = False  # index entries, which are not searched for, may cover its end
    return cells


def _mark_overlaps(cells: list[Carved], end: int) -> list[Carved]:
    """Records whether each cell abuts or overlaps the next, and returns all but index entries.

    A later write that overwrote part of a cell, but not its start, must begin inside the cell.
    """
    table_cells = []
    for index, carved in enumerate(cells, 1):
        cell = carved.cell
        next_start = cells[index].cell.start if index < len(cells) else end
        carved.abuts = next_start == cell.end
        if next_start < cell.end and not carved.cut:
            payload_end = cell.end
            if cell.size > len(cell.local):
                payload_end -= 4  # the cell ends with the number of its first overflow page
            carved.overlapped_at = max(0, len(cell.local) - (payload_end - next_start))
        if not carved.index_entry:
            table_cells.append(carved)
    return table_cells


def _read_types(data: bytes, offset: int, count: int) -> tuple[list[int], int]:
    """Reads `count` serial types at `offset`, and returns them with the offset after them."""
    types = []
    for _ in range(count):
        serial_type, offset = read_varint(data, offset)
        types.append(serial_type)
    return types, offset


def _possible_type_lists(data: bytes, offset: int) -> list[tuple[list[int], int]]:
    """Returns each plausible list of serial types at `offset`, with the offset of its values."""
    try:
        if _match_chat_header_types(data, offset):
            # The table of chat headers has either nine or ten columns.
            return [_read_types(data, offset, 9), _read_types(data, offset, 10)]
        if _match_key_value_types(data, offset):
            return [_read_types(data, offset, 2)]
    except MalformedError:
        pass
    return []


def _carve_intact_header(data: bytes, offset: int, start: int, end: int) -> Carved | None:
    """Returns the cell whose intact record header begins at `offset`, or None."""
    for types, body in _possible_type_lists(data, offset + 1):
        if body - offset != data[offset]:  # a header's first byte is its size
            continue
        if carved := _build_cell(data, data[offset:body], types, body, end):
            _set_cell_start(data, carved, offset, start)
            # What looks like the header size may really be a serial type or the last byte of one,
            # and what looks like serial types may be the first letters of a key.
            may_end_a_type = carved.cell.rowid is None and data[offset - 1] > 0x80
            carved.key_guessed = may_end_a_type or data[offset + 1 : body].isalpha()
            return carved
    return None


def _set_cell_start(data: bytes, carved: Carved, header_start: int, region_start: int) -> None:
    """Sets a carved cell's start, and its rowid if that survives.

    It looks just before the record header for the cell's size and rowid, or for the free-block
    header that replaced them.
    """
    cell = carved.cell
    encoded_size = encode_varint(cell.size)
    min_rowid_bytes = 0 if carved.index_entry else 1
    cell.start = max(region_start, header_start - len(encoded_size) - min_rowid_bytes)
    if carved.index_entry:
        return
    starts = [offset for offset in range(cell.start, cell.start - 5, -1) if offset >= region_start]
    for offset in starts:
        if data.startswith(encoded_size, offset):
            rowid, rowid_end = read_varint(data, offset + len(encoded_size))
            if rowid_end == header_start and data[offset + len(encoded_size)] != 0x80:
                cell.start = offset
                cell.rowid = rowid
                carved.framed = True
                return
    for offset in starts:
        if offset + 4 <= header_start and _block_covers(data, offset, cell.end):
            cell.start = offset
            carved.framed = True
            return


def _block_covers(data: bytes, offset: int, cell_end: int) -> bool:
    """Returns True if the four bytes at `offset` could head a free block up to `cell_end`."""
    next_block, size = read_freeblock_header(data, offset)
    block_end: int = offset + size
    if not cell_end <= block_end <= len(data):
        return False
    return not next_block or block_end <= next_block <= len(data) - 4


def _carve_overwritten_header(data: bytes, offset: int, end: int) -> Carved | None:
    """Returns the cell at `offset` whose start was overwritten by a free-block header, or None.

    Such a cell has lost its header size, and perhaps more.
    """
    if offset + 8 > end or not _block_covers(data, offset, offset + 8):
        return None
    readings = []
    for header, types, body, max_payload in _possible_headers(data, offset):
        carved = _build_cell(data, header, types, body, end)
        if (
            carved
            and carved.cell.size <= max_payload
            and _block_covers(data, offset, carved.cell.end)
        ):
            carved.cell.start = offset
            carved.framed = True
            # A tiny cell with a short key can be split into key and value in more than one way.
            # So can a freed index entry, whose fifth byte is the type of its rowid. And a key's
            # type of one byte may be the end of a longer one, behind what only looks like a header.
            is_tiny = carved.cell.size <= _MAX_ONE_BYTE_VARINT
            may_be_longer = is_tiny or 0x80 < data[offset + 3] < 0xC0
            is_key_ambiguous = types[0] <= _MAX_ONE_BYTE_VARINT and may_be_longer
            carved.key_guessed = is_key_ambiguous or data[offset + 4] <= 6
            value = carved.cell.local[len(header) + value_size(types[0]) :]
            if value[:1] + value[-1:] in (b"{}", b"[]"):
                return carved
            readings.append(carved)
    return readings[0] if readings else None


def _possible_headers(data: bytes, offset: int) -> Iterator[tuple[bytes, list[int], int, int]]:
    """Yields each record header that a free-block header at `offset` may have partly overwritten.

    The likeliest comes first. With each come its serial types, the offset of its values and the
    largest size that its payload can have.
    """

    def encode_header(types: list[int]) -> bytes:
        """Encodes the record header that lists these serial types."""
        encoded_types = b"".join(map(encode_varint, types))
        return bytes([len(encoded_types) + 1]) + encoded_types

    # Where the size and the rowid took a byte each, the key's type lost its first byte.
    if data[offset + 4] & 0x81 == 1 and _match_value_type(data, offset + 5):
        value_type, body = read_varint(data, offset + 5)
        if value_type >= 12:
            types = [0x80 + data[offset + 4], value_type]
            yield encode_header(types), types, body, _MAX_ONE_BYTE_VARINT
    # Where they took three bytes together, all the serial types survive.
    for types, body in _possible_type_lists(data, offset + 4):
        if len(types) == 2 or _is_chat_header_row(data, types, body):
            yield encode_header(types), types, body, _MAX_TWO_BYTE_VARINT
    # The type of a short key is a single byte, and may be lost entirely.
    if _match_value_type(data, offset + 4):
        value_type, body = read_varint(data, offset + 4)
        if value_type >= 12:
            # The value's bracket marks the key's end; failing that, the end of the block does.
            _, block_size = read_freeblock_header(data, offset)
            key_end_by_block = offset + block_size - value_size(value_type)
            bracket_offsets = (
                data.find(bracket, body, body + _MAX_SHORT_KEY + 1) for bracket in (b"{", b"[")
            )
            for key_end in (*bracket_offsets, key_end_by_block):
                if 0 < key_end - body <= _MAX_SHORT_KEY:
                    types = [(key_end - body) * 2 + 13, value_type]
                    yield encode_header(types), types, body, _MAX_ONE_BYTE_VARINT


def _is_chat_header_row(data: bytes, types: list[int], body: int) -> bool:
    """Returns True if these serial types fit a row of Cursor's table of chat headers.

    Without a header size to tell nine columns from ten, it checks that JSON begins where the types
    predict.
    """
    json_column = types.index(max(types[8:]), 8)
    if any(0 < serial_type < 12 for serial_type in types[8:]):
        return False
    value_start = body + sum(map(value_size, types[:json_column]))
    return data.startswith(b'{"', value_start) and types[json_column] == max(types)


def _build_cell(data: bytes, header: bytes, types: list[int], body: int, end: int) -> Carved | None:
    """Builds the cell that has this record header and whose values begin at `body`.

    Returns None if a serial type is reserved, the size is impossible or the key is not plausible
    text.
    """
    if 10 in types or 11 in types:
        return None
    size = len(header) + sum(map(value_size, types))
    usable = len(data)
    local_bytes = local_size(size, usable, usable - 35)
    payload_end = body + local_bytes - len(header)
    key_end = min(body + value_size(types[0]), payload_end)
    key = _match_key_characters(data, body, key_end)
    if size > _MAX_PAYLOAD or not body < key_end <= end:
        return None
    if not key or key.end() != key_end:  # the key holds a control character
        return None
    cell_end = payload_end + 4 if local_bytes < size else payload_end
    cut = cell_end > end
    overflow = page_number_at(data, payload_end) if local_bytes < size and not cut else 0
    local_payload = header + data[body : min(payload_end, end)]
    cell = Cell(body, cell_end, None, size, local_payload, overflow)
    # An index entry is a key and a rowid. Cursor stores no numbers as values.
    is_index_entry = len(types) == 2 and 0 < types[1] < 10
    return Carved(cell, body, framed=False, cut=cut, index_entry=is_index_entry)
