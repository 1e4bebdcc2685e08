import getpass
import json
import shutil
import socket
import stat

import apsw
import pytest

from cursorkit.chats.profile import open_data
from cursorkit.salvage.job import recover_rows
from cursorkit.sample.builder import Era, SampleHome
from tests.salvage.truth import ITEMS, KV, provenance_of, rows_of, set_aside_of
from tests.support import file_bytes, posix_only


def change(database, statement, *bindings):
    """Not through Python's sqlite3, some builds of which zero whatever is deleted."""
    connection = apsw.Connection(str(database))
    connection.execute("PRAGMA secure_delete=OFF").fetchall()
    connection.execute(statement, bindings)
    connection.close()


def delete_rows(database, chat):
    change(database, f"DELETE FROM {KV} WHERE instr(key, ?)", chat)


def ruin_header(database):
    database.write_bytes(bytes(100) + database.read_bytes()[100:])


def listed(data):
    """Messages and workspace of each chat, as cursorkit's reader sees them."""
    with open_data(data) as profile:
        return {chat.id: (chat.messages, chat.workspace_id) for chat in profile.conversations()}


def test_five_deleted_chats_of_100_messages_are_listed_again(new_store, run, tmp_path, out):
    store = new_store(auto_vacuum="incremental", journal="wal")
    store.sql("PRAGMA wal_autocheckpoint=0")
    with store.connection:
        chats = [store.add_chat(100) for _ in range(6)]
    for chat in chats[1:]:
        store.delete_chat(chat)
    evidence = store.seize(tmp_path / "evidence")
    before = file_bytes(evidence.parent)
    document = run.json("recover", out, "--data", evidence)
    assert file_bytes(evidence.parent) == before
    assert rows_of(out / "state.vscdb") == store.deleted
    assert document["rows"]["exact"] == len(store.deleted)
    assert {c["id"]: c["messages"] for c in document["conversations"]} == dict.fromkeys(
        chats[1:], 100
    )
    expected = dict.fromkeys(chats[1:], (100, "0f2425d22e5fc91fe0002b0044be1929"))
    assert listed(out) == listed(out / "state.vscdb") == expected
    assert not any((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("era", [Era.WORKSPACE_LIST, Era.GLOBAL_LIST, Era.HEADER_TABLE])
def test_a_chat_keeps_its_workspace_in_each_era(home, run, out, era):
    sample = SampleHome(home, era)
    workspace = sample.project("app")
    chat = sample.chat(workspace, messages=[{"type": 1, "text": "hello"}])
    delete_rows(sample.database, chat)
    document = run.json("recover", out)
    assert document["rows"]["derived"] == 1
    assert listed(out) == {chat: (1, workspace.id)}
    with open_data(out) as profile:
        assert [each.location for each in profile.workspaces()] == [workspace.location]


def test_a_chat_is_listed_when_only_a_message_survives(new_store, run, out):
    store = new_store()
    store.delete([store.put(KV, "bubbleId:c1:m1", '{"type":1,"text":"hello"}')])
    run("recover", out, "--data", store.path)
    assert listed(out) == {"c1": (1, None)}


@pytest.mark.parametrize("suffix", [".backup", ".corrupted.1790000000000"])
def test_spare_copies_give_what_the_database_has_lost(sample, run, out, suffix):
    workspace = sample.project("app")
    kept, lost = sample.chat(workspace, "Kept"), sample.chat(workspace, "Lost")
    spare = shutil.copyfile(sample.database, f"{sample.database}{suffix}")
    wanted = {name: v for name, v in rows_of(spare).items() if name[0] == KV and lost in name[1]}
    delete_rows(sample.database, lost)
    change(sample.database, f"UPDATE {KV} SET value = '{{}}' WHERE key = ?", f"composerData:{kept}")
    change(sample.database, "VACUUM")
    run("recover", out)
    assert {name: v for name, v in rows_of(out / "state.vscdb").items() if name[0] == KV} == wanted
    assert [(row[0], row[3]) for row in set_aside_of(out)] == [("older", f"composerData:{kept}")]
    sources = {line["source"] for line in provenance_of(out) if line["status"] == "exact"}
    assert sources == {str(spare)}


def test_a_backup_whose_database_is_gone(sample, run, out):
    chat = sample.chat(sample.project("app"))
    sample.database.rename(f"{sample.database}.backup")
    run("recover", out)
    assert list(listed(out)) == [chat]


def test_a_damaged_workspace_database_gets_one_of_its_own(home, run, out):
    sample = SampleHome(home, Era.CHAT_TABS)
    workspace = sample.project("app")
    chat = sample.chat(workspace)
    ruin_header(workspace.database)
    document = run.json("recover", out)
    salvaged = out / "workspaces" / workspace.id
    assert document["workspace_databases"] == [str(salvaged / "state.vscdb")]
    assert listed(salvaged)[chat][1] == workspace.id


def test_rows_that_cursor_wrote(real_home, run, out):
    database = real_home / "Library/Application Support/Cursor/User/globalStorage/state.vscdb"
    original = rows_of(database)
    change(database, f"DELETE FROM {KV} WHERE key >= 'bubbleId:0' AND key < 'bubbleId:1'")
    deleted = original.items() - rows_of(database).items()
    run("recover", out, "--data", real_home)
    found = {item for item in rows_of(out / "state.vscdb").items() if item[0][0] == KV}
    assert found <= deleted
    assert len(found) > len(deleted) / 4
    run("recover", out / "more", "--data", real_home, "--include-doubtful")
    more = {item for item in rows_of(out / "more" / "state.vscdb").items() if item[0][0] == KV}
    assert found < more <= deleted
    assert len(more) > len(deleted) / 2


def test_no_secret_is_printed(sample, run, tmp_path):
    marker = "marker-" + "0123456789"
    change(sample.database, f"INSERT INTO {ITEMS} VALUES (?, ?)", f"secret://{marker}", marker)
    ruin_header(sample.database)
    for name, flags in (("text", ()), ("json", ("--json",))):
        result = run("recover", tmp_path / name, *flags)
        assert marker not in result.output
        assert "vacuumed" in result.stdout
    assert rows_of(tmp_path / "text" / "state.vscdb")[ITEMS, f"secret://{marker}"] == marker


@posix_only
def test_only_the_owner_can_read_the_result(sample, run, out):
    ruin_header(sample.project("app").database)
    out.mkdir(mode=0o755)
    run("recover", out)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (out, *out.rglob("*"))}
    assert modes == {(True, 0o700), (False, 0o600)}
    first_line = (out / "provenance.jsonl").read_text(encoding="utf-8").splitlines()[0]
    assert json.loads(first_line) == {
        "format": "cursorkit-recovery",
        "version": 1,
        "user": getpass.getuser(),
        "host": socket.gethostname(),
    }


def test_a_destination_that_is_in_use_is_refused(sample, run, out):
    out.mkdir()
    (out / "notes").write_text("mine", encoding="utf-8")
    assert "is not empty" in run("recover", out, code=1).stderr
    assert "is not a directory" in run("recover", out / "notes", code=1).stderr
    assert "inside Cursor's data" in run("recover", sample.storage / "new", code=1).stderr
    assert file_bytes(out) == {"notes": b"mine"}


def test_a_file_that_is_no_database_gives_a_partial_result(run, tmp_path, out):
    path = tmp_path / "notes.vscdb"
    path.write_text("not a database\n" * 999, encoding="utf-8")
    assert "nothing that looks like a row" in run("recover", out, "--data", path, code=3).stderr


def test_an_interrupted_run_leaves_nothing(sample, tmp_path, out):
    sample.chat(sample.project("app"))
    ruin_header(sample.database)

    leaves = []

    def interrupt(label, done, total):
        leaves.extend([done] if label == "Reading rows" else [])
        if len(leaves) == 2:  # the first one's rows are written by now
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), open_data(progress=interrupt) as profile:
        recover_rows(profile, out)
    assert not out.exists()
    assert not any((tmp_path / "scratch").iterdir())


def test_no_copy_reads_in_place_and_changes_nothing(sample, run, out):
    chat = sample.chat(sample.project("app"), messages=[{"type": 1, "text": "hello"}])
    delete_rows(sample.database, chat)
    before = file_bytes(sample.data)
    run("recover", out, "--no-copy")
    assert file_bytes(sample.data) == before
    assert list(listed(out)) == [chat]
