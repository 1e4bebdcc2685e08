"""The order of a write's steps, and what it does if the data changes between two of them."""

import itertools
import os
import shutil
from types import SimpleNamespace

import cursorkit
from cursorkit.change.apply import live_database as tables
from cursorkit.change.plan.spool import read_spool
from cursorkit.sample.builder import Era, SampleHome, put
from tests.change.scenes import edit
from tests.commands.migrate.scenes import LIST, move_inward, rename, write
from tests.support import link, listed, slug_directory, value


def written_tables(plan):
    changes = (read_spool(plan.spool, step) for step in plan.row_steps)
    return [change.table for change in itertools.chain(*changes) if not change.is_guard]


def test_a_chats_entry_is_written_after_its_record(sample, home):
    chat = sample.chat(sample.project("a"))
    sample.project("b")
    with cursorkit.open_data() as profile:
        order = written_tables(cursorkit.plan_attachment(profile, [chat], home / "b"))
    assert order == ["cursorDiskKV", "composerHeaders"]


def test_a_chats_entry_is_removed_before_its_rows(sample, tmp_path, run):
    laptop = SampleHome(tmp_path / "laptop")
    laptop.chat(laptop.project("app"))
    run("import", laptop.home, "--yes")
    with cursorkit.open_data() as profile:
        first, *others = written_tables(cursorkit.plan_undo(profile))
    assert (first, set(others)) == ("composerHeaders", {"cursorDiskKV"})


def test_a_row_that_changes_just_before_its_batch_is_not_overwritten(
    sample, home, run, monkeypatch
):
    chat, commit = sample.chat(sample.project("a")), tables.LiveDatabase.commit
    key = f"composerData:{chat}"

    def racing(live, batch):
        if any(each.change.key == key.encode() for each in batch):
            edit(sample.database, "cursorDiskKV", key, lambda record: record.update(name="Raced"))
        commit(live, batch)

    monkeypatch.setattr(tables.LiveDatabase, "commit", racing)
    run("migrate", home / "a", rename(home / "a", home / "b"), "--yes", code=1)
    assert value(sample.database, key)["name"] == "Raced"


def test_a_waiting_program_gets_its_turn_between_long_batches(sample, monkeypatch):
    now, pauses = itertools.count(1000, 0.07), []
    monkeypatch.setattr(
        tables, "time", SimpleNamespace(monotonic=lambda: next(now), sleep=pauses.append)
    )
    live = tables.LiveDatabase(sample.database, lambda: None)
    live.commit([])
    live.commit([])
    assert 0.07 + pauses[-1] > 0.1  # SQLite tries again every 0.1 s


def test_a_list_that_cursor_made_again_shows_no_deletion(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    a, b = sample.project("a"), sample.project("b")
    chat = sample.chat(a)
    run("attach", chat, "--to", home / "b", "--yes")
    shutil.rmtree(b.directory)
    sample.chat(sample.open(home / "b"), "Made since")
    os.utime(b.directory / "workspace.json", (2**32, 2**32))
    run("undo", "--yes")
    assert listed(sample.data, a.id) == {chat}


def test_no_wal_outlives_its_database(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    sample.chat(sample.project("a"))
    run("migrate", home / "a", rename(home / "a", home / "b"), "--yes")
    new = sample.open(home / "b")
    write(new.directory / "extension/state.json", "keeps the directory")
    write(new.database.with_name("state.vscdb-shm"), "left by a reader")
    run("undo", "--yes")
    assert list(new.directory.glob("state.vscdb*")) == []


def test_a_workspace_that_gained_a_chat_after_its_merge_is_not_set_aside(home, run, stop):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    a = sample.project("a")
    chat = sample.chat(a)
    command = "migrate", home / "a", rename(home / "a", home / "b")
    stop(lambda step: step.path == a.directory, *command)
    edit(a.database, "ItemTable", LIST, lambda v: v["allComposers"][0].update(name="Renamed"))
    assert "cursorkit undo" in run(*command, "--yes", code=1).stderr
    run("undo", "--yes")
    assert listed(sample.data, a.id) == {chat}


def test_a_later_file_stays_whatever_time_it_has(sample, home, run):
    old, new = (slug_directory(home, home / name) / "assets" for name in ("a", "b"))
    sample.chat(sample.project("a"))
    write(old / "old.png", "old")
    run("migrate", home / "a", rename(home / "a", home / "b"), "--yes")
    os.utime(write(new / "copied.png", "with its time kept"), (10**9, 10**9))
    run("undo", "--yes")
    assert ([*old.iterdir()], [*new.iterdir()]) == ([old / "old.png"], [new / "copied.png"])


def test_a_link_is_never_moved_inward_twice(sample, home, run, stop):
    workspace = sample.project("app")
    files = [{"uri": link(home / name)} for name in ("app/x.py", "app/v2/x.py")]
    chat = sample.chat(workspace)
    key = f"checkpointId:{chat}:k9"
    put(sample.database, "cursorDiskKV", {key: {"files": files}})
    command = "migrate", home / "app", move_inward(home / "app", "v2")
    stop(lambda step: True, *command)
    edit(sample.database, "cursorDiskKV", key, lambda stored: stored.update(savedAgain=True))
    assert "cursorkit undo" in run(*command, "--yes", code=1).stderr
    assert value(sample.database, key)["files"] == files
