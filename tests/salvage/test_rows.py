"""One kind of remains at a time."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.salvage.truth import (
    HEADERS,
    ITEMS,
    KV,
    as_bytes,
    compact,
    provenance_of,
    rows_of,
    run_recovery,
    set_aside_of,
)
from tests.support import sql


def recovered(store, out):
    result, _ = run_recovery(store.seize(out.with_name("evidence")), out)
    return rows_of(result.database)


def test_a_database_with_no_deletions_gives_nothing(new_store, out):
    store = new_store(journal="wal")
    for _ in range(3):
        store.add_chat(30)
    assert recovered(store, out) == {}


@pytest.mark.parametrize("rowid", [1, 200, 20_000, 3_000_000])
def test_cells_under_a_free_block_header_keep_their_storage_class(new_store, out, rowid):
    store = new_store()
    for table in (KV, ITEMS):
        store.sql(f"INSERT INTO {table} (rowid, key, value) VALUES (?, 'first', '1')", (rowid,))
    blob = bytes(range(1, 200))
    names = [
        store.put(KV, "bubbleId:c:m1", '{"text":"é"}'),
        store.put(KV, f"bubbleId:{store.new_id()}:{store.new_id()}", '{"text":"a"}'),
        store.put(KV, "bubbleId:c:m2", compact({"text": "x" * 300}).encode()),
        store.put(KV, "bubbleId:c:m3", '{"text":"half an emoji \\ud83d"}'),
        store.put(KV, "agentKv:blob:" + hashlib.sha256(blob).hexdigest(), blob),
        store.put(KV, "agentKv:artifact:c:1", blob),
        store.put(KV, "ofsContent:c:file:///srv/é.py", "def f():\n\treturn 1\n" * 9),
        store.put(ITEMS, "aiService.prompts", '[{"text":"hello"}]'),
        store.put(ITEMS, "cursor/glass.editorPanelFullscreen/" + store.new_id(), "true"),
    ]
    store.put(KV, "last", "1")
    store.delete(names)
    rows = recovered(store, out)
    # Where the header took the length of a short key, only JSON or a hash shows where it ends.
    unproven = {(table, key): value for _, _, table, key, value in set_aside_of(out)}
    assert unproven.keys() <= {names[5], names[6]} and rows.keys().isdisjoint(unproven)
    assert rows == {name: store.deleted[name] for name in names if name not in unproven}
    assert unproven == {name: as_bytes(store.deleted[name]) for name in unproven}


@pytest.mark.parametrize(
    "columns",
    ["value TEXT", "value TEXT, subagentTypeName TEXT", "subagentTypeName TEXT, value TEXT"],
)
def test_each_layout_of_the_header_table(tmp_path, out, columns):
    path, header = tmp_path / "state.vscdb", compact({"composerId": "c1", "name": "n" * 150})
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA secure_delete=OFF; CREATE TABLE composerHeaders (composerId TEXT PRIMARY KEY,"
            "workspaceId TEXT, createdAt INTEGER, lastUpdatedAt INTEGER, isArchived INTEGER,"
            f"isSubagent INTEGER, recency INTEGER, checkpointAt INTEGER, {columns})"
        )
        for chat in ("c0", "c1", "c2"):
            connection.execute(
                "INSERT INTO composerHeaders"
                "(composerId, workspaceId, createdAt, isArchived, value)"
                "VALUES (?, 'w1', 1790000000000, 1, ?)",
                (chat, header),
            )
        connection.execute("DELETE FROM composerHeaders WHERE composerId = 'c1'")
    result, _ = run_recovery(path, out)
    query = f"SELECT composerId, workspaceId, createdAt, isArchived, value FROM {HEADERS}"
    assert sql(result.database, query) == [("c1", "w1", 1790000000000, 1, header)]


def test_a_cell_that_a_later_one_cut_into_is_a_fragment(new_store, out):
    """The later value ends as the earlier did, so the mixture still looks like JSON."""
    store = new_store()
    old = store.put(KV, "bubbleId:c:old", compact({"text": "o" * 900}))
    store.put(KV, "last", "1")
    store.delete([old])
    new = store.put(KV, "ofsContent:c:new", "n" * 200 + '"}')
    store.delete([new])
    assert recovered(store, out) == {new: store.deleted[new]}
    ((status, reason, _, key, value),) = set_aside_of(out)
    assert (status, reason, key) == ("partial", "overwritten", "bubbleId:c:old")
    assert len(value) > 600
    assert store.deleted[old].encode().startswith(value)


def test_a_row_that_was_set_to_null_comes_back(new_store, out):
    store = new_store(journal="wal")
    value = compact({"composerId": "c", "text": store.prose(30_000)})
    store.put(KV, "composerData:c", value)
    store.sql(f"UPDATE {KV} SET value = NULL")
    assert recovered(store, out) == {(KV, "composerData:c"): value}


def test_older_versions_are_kept_apart_and_the_last_one_wins(new_store, out):
    store = new_store(journal="wal")
    versions = [compact({"text": store.prose(size)}) for size in (9000, 20_000, 300)]
    for key in ("bubbleId:c:live", "bubbleId:c:gone"):
        for value in versions:
            store.put(KV, key, value)
    store.delete([(KV, "bubbleId:c:gone")])
    assert recovered(store, out) == {(KV, "bubbleId:c:gone"): versions[2]}
    older = {(key, value) for status, _, _, key, value in set_aside_of(out) if status == "older"}
    keys = ("bubbleId:c:live", "bubbleId:c:gone")
    assert older == {(key, value.encode()) for key in keys for value in versions[:2]}


def test_frames_of_an_earlier_generation_of_the_wal_are_mined(new_store, out):
    store = new_store(journal="wal")
    store.sql("PRAGMA secure_delete=ON")  # so that only the log can have it
    store.add_chat(5)
    name = store.put(KV, "bubbleId:c:m", compact({"text": store.prose(12_000)}))
    store.delete([name])
    store.sql("PRAGMA wal_checkpoint(RESTART)")
    store.put(ITEMS, "new", "1")
    assert recovered(store, out) == store.deleted
    (line,) = (line for line in provenance_of(out) if line["status"] == "exact")
    assert (Path(line["source"]).name, line["area"]) == ("state.vscdb-wal", "wal-frame")


def test_a_frame_with_a_bad_checksum_is_not_believed(new_store, out, tmp_path):
    store = new_store(journal="wal")
    store.put(KV, "bubbleId:c:m", '{"text":"pay 100"}')
    evidence = store.seize(tmp_path / "evidence")
    log = Path(f"{evidence}-wal")
    log.write_bytes(log.read_bytes().replace(b"pay 100", b"pay 900"))
    result, _ = run_recovery(evidence, out)
    assert rows_of(result.database) == {}
    assert set_aside_of(out) == [
        ("doubtful", "uncommitted", KV, "bubbleId:c:m", b'{"text":"pay 900"}')
    ]


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_rows_that_were_never_committed_are_not_exact(new_store, out, journal):
    store = new_store(journal=journal)
    store.add_chat(10)
    store.sql("PRAGMA cache_size=2; PRAGMA synchronous=NORMAL; BEGIN")
    store.add_chat(40)
    result, warnings = run_recovery(store.seize(out.with_name("evidence")), out)
    assert rows_of(result.database) == {}
    assert warnings.messages == []
    assert any(reason == "uncommitted" for _, reason, *_ in set_aside_of(out))


def test_a_journal_that_was_left_behind_is_mined(new_store, out):
    store = new_store(journal="persist")
    store.sql("PRAGMA secure_delete=ON")
    store.delete([store.put(KV, "bubbleId:c:m", compact({"text": store.prose(9000)}))])
    assert recovered(store, out) == store.deleted
    assert {line["area"] for line in provenance_of(out) if line["status"] == "exact"} == {"journal"}


def test_vacuum_leaves_nothing(new_store, out):
    store = new_store()
    store.delete_chat(store.add_chat(20))
    store.sql("VACUUM")
    assert recovered(store, out) == {}
    assert set_aside_of(out) == []


def test_provenance_leads_to_the_bytes(new_store, out):
    store = new_store(journal="wal")
    store.add_chat(10)
    store.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    store.delete_chat(store.add_chat(30))
    rows = recovered(store, out)
    lines = [line for line in provenance_of(out) if line["status"] == "exact"]
    assert len(lines) == len(rows) > 30
    for line in lines:
        value = as_bytes(rows[line["table"], line["key"]])
        data = Path(line["source"]).read_bytes()
        assert line["key"].encode() in data[line["offset"] : line["offset"] + 130]
        assert line["sha256"] == hashlib.sha256(value).hexdigest()
        for suffix, offset in line["overflow"]:
            file = Path(out.with_name("evidence"), "state.vscdb" + suffix)
            assert file.read_bytes()[offset + 4 : offset + 24] in value
