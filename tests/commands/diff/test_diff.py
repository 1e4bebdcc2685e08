import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from cursorkit.chats.profile import open_data
from cursorkit.commands.diff.job import diff_profiles
from cursorkit.format.model import Format
from cursorkit.sample.builder import Era, SampleHome, put
from cursorkit.sqlite import comparison
from tests.support import file_bytes, rows, sql, value


def aspects(document):
    return {chat["id"]: chat["aspects"] for chat in document["conversations"]["changed"]}


def ids(document, kind):
    return [chat["id"] for chat in document["conversations"][kind]]


def tallies(document):
    return {k["family"]: (k["added"], k["removed"], k["changed"]) for k in document["key_types"]}


def fields(found):
    return {f["path"]: (f["before"], f["after"]) for row in found for f in row["fields"]}


def edit(database, key, table="cursorDiskKV", **members):
    put(database, table, {key: value(database, key, table) | members})


@pytest.fixture
def app(sample):
    workspace = sample.project("app")
    sample.chat(workspace, "First", chat_id="c1")
    sample.chat(workspace, "Second", chat_id="c10")
    return workspace


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """Large databases are split between threads, and large values are streamed."""
    if request.param == "large":
        monkeypatch.setattr(comparison, "_SMALL_FILE", 0)
        monkeypatch.setattr(comparison, "_STREAMED_VALUE", 20)
        monkeypatch.setattr(comparison, "_CHUNK", 16)


def test_rows_that_were_only_saved_again_are_no_difference(run, sample, app, any_size):
    sql(sample.database, "INSERT INTO cursorDiskKV VALUES (NULL, 'no key')")
    run("snapshot", "old")
    sql(sample.database, "INSERT INTO cursorDiskKV SELECT * FROM cursorDiskKV WHERE key NOT NULL")
    sql(sample.database, "VACUUM")
    assert "No differences" in run("diff", "old", "--exit-code").stdout


def test_added_removed_and_changed_conversations(run, sample, app, any_size, home):
    sample.chat(app, "Doomed", chat_id="c2")
    run("snapshot", "old")
    sample.chat(sample.project("other"), "New", chat_id="c3")
    put(sample.database, "cursorDiskKV", {"composerData:c2": None})
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key LIKE 'bubbleId:c2:%'")
    same_length = "UPDATE cursorDiskKV SET value = replace(value, 'pass', 'fail') WHERE key = ?"
    sql(sample.database, same_length, "bubbleId:c1:m2")
    before = file_bytes(home)

    found = run.json("diff", "old")

    assert (ids(found, "added"), ids(found, "removed")) == (["c3"], ["c2"])
    assert aspects(found) == {"c1": ["messages"]}
    assert tallies(found)["bubbleId"] == (3, 3, 1)
    assert tallies(found)["composerData"] == (1, 0, 1)
    assert len(found["workspaces"]["added"]) == 1
    back = run.json("diff", home, "old", "--exit-code", code=4)
    assert (ids(back, "added"), ids(back, "removed")) == (["c2"], ["c3"])
    assert len(back["workspaces"]["removed"]) == 1
    assert "1 added, 1 removed, 1 changed" in run("diff", "old").stdout
    assert file_bytes(home) == before


def test_a_wiped_draft_is_a_change(run, sample, app):
    sample.chat(app, messages=[], chat_id="draft", text="a long unsent prompt")
    run("snapshot", "old")
    edit(sample.database, "composerData:draft", text="")
    edit(sample.database, "composerData:c1", status="done")
    found = run.json("diff", "old", "--chat", "dra")
    assert aspects(found) == {"draft": ["record"]}
    detail = fields(found["conversations"]["changed"][0]["rows"])
    assert detail == {"text": ("a long unsent prompt", "")}
    assert 'text: "a long unsent prompt" -> ""' in run("diff", "old", "--chat", "draft").stdout
    run("diff", "old", "--chat", "c10", "--exit-code")
    assert "No chat has id" in run("diff", "old", "--chat", "zzz", code=1).stderr


def test_one_entry_of_a_shared_index_changes_one_chat(run, each_era):
    app = each_era.project("app")
    for chat_id in ("c1", "c2"):
        each_era.chat(app, f"Title {chat_id}", chat_id=chat_id)
    run("snapshot", "old")
    for database in (each_era.database, app.database):
        for table in {table for table, _ in rows(database)} - {"cursorDiskKV"}:
            sql(database, f"UPDATE {table} SET value = replace(value, '\"Title c1\"', '\"New\"')")
    found = run.json("diff", "old", "--verbose")
    assert aspects(found) == {"c1": ["record" if each_era.era is Era.CHAT_TABS else "index"]}
    detail = fields(found["conversations"]["changed"][0]["rows"])
    assert list(detail.values()) == [("Title c1", "New")]


@pytest.mark.parametrize("form", [Format.CHAT_TAB, Format.INLINE, Format.MESSAGE_ROWS])
def test_an_edited_message_is_found_in_each_format(run, home, form):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    app = sample.project("app")
    for chat_id in ("c1", "c2"):
        sample.chat(app, messages=[{"type": 1, "text": f"{chat_id}!"}], chat_id=chat_id, form=form)
    run("snapshot", "old")
    for database, table in ((sample.database, "cursorDiskKV"), (app.database, "ItemTable")):
        sql(database, f"UPDATE {table} SET value = replace(value, 'c1!', 'c1?')")
    found = aspects(run.json("diff", "old"))
    assert list(found) == ["c1"]
    assert "messages" in found["c1"]


def test_a_storage_class_and_a_header_column_count(run, sample, app, any_size):
    run("snapshot", "old")
    as_blob = "UPDATE cursorDiskKV SET value = CAST(value AS BLOB) WHERE key = 'composerData:c1'"
    sql(sample.database, as_blob)
    sql(sample.database, "UPDATE composerHeaders SET isArchived = 1 WHERE composerId = 'c10'")
    changed = run.json("diff", "old", "-v")["conversations"]["changed"]
    assert [fields(chat["rows"]) for chat in changed] == [
        {"(storage class)": ("text", "blob")},
        {"(column isArchived)": (0, 1)},
    ]


def test_scrolling_changes_no_conversation(run, sample, app):
    run("snapshot", "old")
    put(sample.database, "cursorDiskKV", {"composerVirtualRowHeights:c1": [40]})
    found = run.json("diff", "old")
    assert (aspects(found), tallies(found)) == ({}, {"composerVirtualRowHeights": (1, 0, 0)})


def test_transcripts_and_cli_chats_are_compared(run, sample, app):
    for chat_id in ("t1", "t2"):
        sample.transcript(app, chat_id, "one", "two")
    cli = sample.cli_chat(app.location, "cli1", "one", "two")
    run("snapshot", "old")
    sample.transcript(app, "t1", "one", "TWO")
    shutil.rmtree(cli)
    sample.cli_chat(app.location, "cli1", "one", "TWO")
    assert aspects(run.json("diff", "old", "-v")) == {
        "cli1": ["record", "messages"],
        "t1": ["messages", "transcript"],
    }


def test_secrets_show_as_changed_and_never_by_value(run, sample, app):
    store = sample.cli_chat(app.location, "cli1") / "store.db"

    def plant(marker):
        items = {"cursorAuth/accessToken": marker, f"secret://{marker}": marker}
        put(sample.database, "ItemTable", items | {"settings": {"nested": {"apiKey": marker}}})
        edit(sample.database, "composerData:c1", blobEncryptionKey=marker)
        put(sample.database, "cursorDiskKV", {"composerData:c10": f'{{"apiKey":"{marker}",'})
        meta = json.dumps({"blobEncryptionKey": marker}).encode().hex()
        sql(store, "UPDATE meta SET value = ?", meta)

    plant("MARKER-one")
    run("snapshot", "old")
    plant("MARKER-two")
    assert tallies(run.json("diff", "old"))["cursorAuth"] == (0, 0, 1)
    for flags in (["-v"], ["-v", "--json"], ["--chat", "c1"], ["--chat", "cli1"]):
        output = run("diff", "old", *flags).output
        assert "blobEncryptionKey" in output
        assert "MARKER" not in output
        assert b"MARKER".hex() not in output


def test_pasted_secrets_are_masked(run, sample, app):
    token, password = "ghp_" + "Zq81mXv40LbT7cRw2NkY5dHs93JfGa6PeUoB", "k7Gv" + "2pQx9LmZ4w"
    put(sample.database, "ItemTable", {"extension": {"host": "a"}})
    run("snapshot", "old")
    edit(sample.database, "bubbleId:c1:m0", text=f"Push with {token} please")
    edit(sample.database, "extension", "ItemTable", password=password)
    sample.chat(app, f"Use {token}")
    for flags in (["-v"], ["-v", "--json"]):
        output = run("diff", "old", *flags).output
        assert "Push with [hidden] please" in output
        assert token not in output
        assert password not in output


def test_damage_that_only_the_comparison_meets_is_reported(run, sample, app, any_size):
    put(sample.database, "cursorDiskKV", {"ofsContent:c1:big": "x" * 50_000})
    run("snapshot", "old")
    data = bytearray(sample.database.read_bytes())
    overflow_page = data.index(b"x" * 4092) - 4
    data[overflow_page : overflow_page + 4] = b"\x7f\xff\xff\xff"
    sample.database.write_bytes(data)
    result = run("diff", "old", code=3)
    assert "Can't compare" in result.stderr
    assert "No differences." not in result.stdout


def test_a_backup_file_can_be_compared_with_a_live_wal(run, sample, app, any_size):
    backup = shutil.copy(sample.database, sample.database.with_name("state.vscdb.backup"))
    with closing(sqlite3.connect(sample.database, isolation_level=None)) as cursor:
        cursor.execute("DELETE FROM cursorDiskKV WHERE key = 'bubbleId:c1:m2'")
        with open_data(backup) as before, open_data() as after:
            diff = diff_profiles(before, after)
    [chat] = diff.conversations.changed
    assert (chat.id, chat.before.messages, chat.messages) == ("c1", 3, 2)


def test_an_unreadable_database_makes_the_result_partial(run, sample, app, any_size):
    run("snapshot", "old")
    app.database.write_bytes(b"ruined" * 100)
    edit(sample.database, "composerData:c1", status="done")
    found = run.json("diff", "old", code=3)
    assert aspects(found) == {"c1": ["record"]}
    assert any("could not be compared" in warning for warning in found["warnings"])


def test_stored_text_is_inert_on_the_terminal(run, sample, app):
    run("snapshot", "old")
    put(sample.database, "ItemTable", {"\x1b[2Jkey": "1"})
    edit(sample.database, "composerData:c1", name="\x1b]0;title\x07\u202e")
    assert not {"\x1b", "\x07", "\u202e"} & set(run("diff", "old", "-v").output)


def test_a_side_that_is_missing_or_blank_is_refused(run, app):
    assert "does not exist" in run("diff", "nowhere", code=10).stderr
    run("diff", "", code=2)
