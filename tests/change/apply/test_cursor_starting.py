"""Cursor may start at any point of a write. It must find its database free, and in a fit state."""

import subprocess
import sys

import pytest

from cursorkit.change.apply import live_database as tables
from cursorkit.sample import builder as made
from cursorkit.sample.builder import Era, SampleHome, put
from tests.change.crashing import Trap, interrupt, invoke
from tests.change.running_editor import stand_in
from tests.commands.migrate.scenes import busy_project, rename, write
from tests.support import cursor_id, link, listed, rows, uri, value

STARTS = 8


@pytest.fixture(autouse=True)
def _quick():
    """These tests look at real processes."""


class Starting(Trap):
    def __init__(self, editor, at):
        super().__init__()
        self.editor, self.at, self.is_started = editor, at, False

    def reach(self, name):
        if "commit" in name or "checkpoint" in name:
            self.points.append(name)
            if len(self.points) == self.at:
                print(file=self.editor.stdin, flush=True)
                self.is_started = self.editor.stdout.readline() == "starting\n"


def long_move(home, era):
    sample, chats = SampleHome(home, era), {}
    for name in ("a", "b", "c"):
        workspace = sample.project(f"code/{name}")
        for chat in (sample.chat(workspace, name), sample.chat(workspace, name * 2)):
            edit = {
                "uri": link(home / "code" / name / "main.py"),
                "composerMetadata": {"composerId": chat},
            }
            put(sample.database, "cursorDiskKV", {f"inlineDiff:{workspace.id}:{chat}": edit})
            chats[chat] = name, workspace.id
    return sample, chats, ["migrate", home / "code", rename(home / "code", home / "work")]


def assert_fit_for_cursor(sample, home, chats):
    stored = rows(sample.database)
    for chat, (name, old_id) in chats.items():
        texts = [
            key + str(row)
            for (table, key), row in stored.items()
            if table == "cursorDiskKV" and chat in key
        ]
        named = {
            top for top in ("code", "work") for text in texts if uri(home / top / name) in text
        }
        assert len(named) == 1, "a chat's links change together"
        is_at_new = chat in listed(sample.data, home / "work" / name)
        assert is_at_new or chat in listed(sample.data, old_id)
        assert named == {"work"} or not is_at_new, "its index entry changes last"


@pytest.mark.parametrize("era", [Era.WORKSPACE_LIST, Era.HEADER_TABLE])
@pytest.mark.parametrize("start", range(STARTS))
def test_the_write_stops_where_it_can_resume(home, run, monkeypatch, era, start):
    sample, chats, command = long_move(home, era)
    monkeypatch.setattr(tables, "BATCH_BYTES", 0)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    lock = [sample.data / "code.lock"] if start % 4 else []  # else only its connection shows
    with stand_in(sample.database, *lock) as editor:
        trap = Starting(editor, 1 + 5 * start if lock else 1 + start)
        with trap.set():
            code, output = invoke(command)
        assert trap.is_started
        assert editor.stdout.readline() == "first\n"
        assert code == 11 if lock else code in (0, 11), output
        assert not lock or "Cursor has started" in output
        assert code == 0 or "is unfinished" in output
        assert_fit_for_cursor(sample, home, chats)
    run(*command, "--yes")
    assert value(sample.database, "editor.ran", "ItemTable") == 1
    for chat, (name, old_id) in chats.items():
        assert chat in listed(sample.data, home / "work" / name) - listed(sample.data, old_id)


def test_it_resumes_after_cursor_has_changed_what_it_was_about_to(each_era, home, run, monkeypatch):
    old, new = home / "code/app", home / "code/shop"
    workspace, chat = busy_project(each_era)
    write(workspace.directory / "extension/state.json", "old")
    recent, key = [{"folderUri": uri(old)}], "history.recentlyOpenedPathsList"
    put(each_era.database, "ItemTable", {key: {"entries": recent}})
    command = ["migrate", old, rename(old, new), "--yes"]
    with monkeypatch.context() as patch:
        patch.setattr("cursorkit.change.apply.applying._run_step", interrupt)
        run(*command, code=130)
    opened = each_era.open(new)
    later = each_era.chat(opened, "Made meanwhile")
    write(opened.directory / "extension/state.json", "Cursor's")
    put(each_era.database, "ItemTable", {key: {"entries": [{"fileUri": "file:///x"}, *recent]}})
    windows = {"windowsState": {"lastActiveWindow": {"folder": uri(old)}}, "theme": "dark"}
    storage = write(each_era.database.with_name("storage.json"), windows)
    run(*command)
    assert listed(each_era.data, new) == {chat, later}
    assert len(value(each_era.database, key, "ItemTable")["entries"]) == 2
    assert uri(new) in storage.read_text(encoding="utf-8")
    assert "dark" in storage.read_text(encoding="utf-8")
    run("undo", "--yes")
    assert (listed(each_era.data, workspace.id), listed(each_era.data, cursor_id(new))) == (
        {chat},
        {later},
    )
    assert (opened.directory / "extension/state.json").read_bytes() == b"Cursor's"


def test_a_huge_chat_gives_up_its_messages_and_keeps_the_rest_together(
    sample, home, run, monkeypatch
):
    workspace, file = sample.project("app"), {"uri": link(home / "app/main.py")}
    chat = sample.chat(workspace)
    more = {f"bubbleId:{chat}:x{n}": made.user("", context=file) for n in range(9)}
    put(sample.database, "cursorDiskKV", more)
    batches, commit = [], tables.LiveDatabase.commit

    def recording(live, batch):
        batches.append([write.change.key.partition(b":")[0].decode() for write in batch])
        commit(live, batch)

    monkeypatch.setattr(tables.LiveDatabase, "commit", recording)
    monkeypatch.setattr(tables, "BATCH_BYTES", 0)
    monkeypatch.setattr(tables, "CHAT_BYTES", 4 * 4096)
    run("migrate", home / "app", rename(home / "app", home / "shop"), "--yes")
    assert max(map(len, batches)) == 4
    assert ["composerData", "checkpointId", "ofsContent"] in batches


def test_a_long_write_says_not_to_start_cursor(sample, home, run):
    big = made.user("x" * 35_000_000, context={"uri": link(home / "app/main.py")})
    for name, messages in (("api", None), ("app", [big])):
        sample.chat(sample.project(name), messages=messages)
        result = run("migrate", home / name, rename(home / name, home / f"{name}2"), "--yes")
        assert ("Don't start Cursor" in result.stderr) == bool(messages)


@pytest.mark.parametrize("statement", ["BEGIN IMMEDIATE", "SELECT * FROM blobs"])
def test_a_command_line_chat_that_is_open_is_named(sample, home, run, statement):
    if sys.platform == "win32" and statement.startswith("SELECT"):
        pytest.skip("Windows itself refuses to move it")
    store = sample.cli_chat(sample.project("app").location, "cli-1") / "store.db"
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); "
    code += "c.execute(sys.argv[2]).fetchall(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code, store, statement], **pipes) as agent:
        agent.stdout.readline()
        result = run("migrate", home / "app", rename(home / "app", home / "shop"), "--yes", code=11)
    assert "chat cli-1 is open" in result.stderr
    assert store.exists()
    assert run.json("log")["operations"] == []
