"""Files that SQLite calls malformed, and files made to hurt a parser."""

import random
import sqlite3
import struct

import apsw
import pytest

from cursorkit.paths.location import Location, Platform
from tests.salvage.truth import KV, compact, rows_of, run_recovery, set_aside_of
from tests.support import sql
from tools.fuzz.targets import TARGETS


def patch(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize("page_size", [512, 4096, 65536])
@pytest.mark.parametrize("ruined", [16, 100, "page"])
def test_a_ruined_header_costs_no_row(new_store, out, tmp_path, page_size, ruined):
    store = new_store(page_size=page_size, auto_vacuum="incremental")
    store.add_chat(15)
    path = store.seize(tmp_path / "evidence")
    patch(path, 0, b"\xaa" * (page_size if ruined == "page" else ruined))
    with pytest.raises(sqlite3.DatabaseError):
        sql(path, f"SELECT * FROM {KV}")
    result, warnings = run_recovery(path, out)
    assert rows_of(result.database) == store.live
    assert result.sources[0].page_size == page_size
    assert "header is ruined" in warnings.messages[0]


def test_a_row_that_the_cut_goes_through_is_a_fragment(new_store, out, tmp_path):
    store = new_store()
    store.add_chat(5, size=lambda: 100)
    whole = dict(store.live)
    value = compact({"text": store.prose(50_000)})
    store.put(KV, "bubbleId:c:long", value)
    path = store.seize(tmp_path / "evidence")
    path.write_bytes(path.read_bytes()[:-20_001])
    result, _ = run_recovery(path, out)
    assert rows_of(result.database).items() <= whole.items()
    assert result.rows.exact >= 5
    assert "cut short" in result.sources[0].damage[0]
    fragments = [row[4] for row in set_aside_of(out) if row[0] == "partial"]
    assert any(len(part) > 20_000 and part in value.encode() for part in fragments)


def page_of(store, kind):
    if "ENABLE_DBSTAT_VTAB" not in apsw.compile_options:
        pytest.skip("this build of APSW has no dbstat table")
    query = "SELECT min(pageno) FROM dbstat WHERE name = ? AND pagetype = ?"
    return store.sql(query, (KV, kind))[0][0]


def tree_cycle(store):
    root = page_of(store, "internal")
    return (root - 1) * 4096 + 8, struct.pack(">I", root)


def overflow_cycle(store):
    first = page_of(store, "overflow")
    return (first - 1) * 4096, struct.pack(">I", first)


def freelist_cycle(store):
    trunk = store.path.read_bytes()[32:36]
    return (int.from_bytes(trunk) - 1) * 4096, trunk


def impossible_length(store):
    start = (page_of(store, "leaf") - 1) * 4096
    return start + int.from_bytes(store.path.read_bytes()[start + 8 : start + 10]), b"\xff" * 9


def impossible_cell_count(store):
    return (page_of(store, "leaf") - 1) * 4096 + 3, b"\xff\xff"


@pytest.mark.parametrize(
    "harm", [tree_cycle, overflow_cycle, freelist_cycle, impossible_length, impossible_cell_count]
)
def test_cycles_and_impossible_lengths_end_with_a_warning(new_store, out, tmp_path, harm):
    store = new_store()
    store.put(KV, "bubbleId:c:long", compact({"text": store.prose(30_000)}))
    store.add_chat(40)
    store.delete_chat(store.add_chat(5))
    path = store.seize(tmp_path / "evidence")
    patch(path, *harm(store))
    result, warnings = run_recovery(path, out)
    rows = rows_of(result.database)
    assert "is damaged" in warnings.messages[0]
    assert rows.items() <= (store.live | store.deleted).items()
    assert len(rows.keys() & store.live.keys()) >= len(store.live) - 2


def test_deep_nesting_is_set_aside(new_store, out, tmp_path):
    store = new_store()
    depth = 2_000_000  # from Python 3.14, only the size of the stack limits a parser
    store.put(KV, "bubbleId:c:deep", "[" * depth + "]" * depth)
    path = store.seize(tmp_path / "evidence")
    patch(path, 0, bytes(16))
    run_recovery(path, out)
    assert [row[:4] for row in set_aside_of(out)] == [
        ("doubtful", "bad-content", KV, "bubbleId:c:deep")
    ]


def test_many_cells_that_share_one_long_chain_end_with_a_warning(tmp_path, out):
    """Following each of these would read the file 600 times over."""
    chain_pages, size = 120, 39 + 508 * 120
    header = b"\x05\x51" + bytes([0x80 | (size - 39) * 2 + 13 >> 14])
    header += bytes([0x80 | ((size - 39) * 2 + 13 >> 7) & 0x7F, (size - 39) * 2 + 13 & 0x7F])
    pages = [bytes(512)]
    for number in range(2, chain_pages + 2):
        pages.append(struct.pack(">I", (number + 1) * (number <= chain_pages)) + b"a" * 508)
    for leaf in range(60):
        length = bytes([0x80 | size >> 14, 0x80 | (size >> 7) & 0x7F, size & 0x7F])
        keys = (b"ofsContent:c:%021d" % (leaf * 10 + index) for index in range(10))
        cells = b"".join(length + b"\x01" + header + key + b"\0\0\0\2" for key in keys)
        pointers = struct.pack(">10H", *range(42, 512, 47))
        pages.append((struct.pack(">BHHHB", 13, 0, 10, 42, 0) + pointers).ljust(42, b"\0") + cells)
    path = tmp_path / "state.vscdb"
    path.write_bytes(b"".join(pages))
    _, warnings = run_recovery(path, out)
    assert any("too many rows share" in message for message in warnings.messages)


@pytest.mark.parametrize("name", TARGETS)
def test_the_fuzz_targets_take_their_seeds_and_random_damage(name):
    target, chance = TARGETS[name], random.Random(7)
    seeds = target.seeds()
    assert seeds
    for seed in seeds[:4]:
        target.run(seed)
        for _ in range(8):
            data = bytearray(seed)
            for _ in range(1 + len(data) // 400):
                data[chance.randrange(len(data))] = chance.randrange(256)
            target.run(bytes(data))


def test_fuzz_finding_a_drive_letter_behind_extra_slashes():
    place = Location("///C:/ W")
    assert place.contains(place.join("child"), Platform.LINUX)
