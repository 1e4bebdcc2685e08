"""Chats that were continued in two places, or deleted, around an operation."""

import shutil

import pytest

from cursorkit.change import apply as applying
from cursorkit.sample.builder import Era, SampleHome, put
from tests.change.test_undo import edit, migrated
from tests.change.test_undo_by_chat import named_commands
from tests.commands.migrate.scenes import LIST, TABS, rename
from tests.support import listed, sql, value


def say(workspace, text):
    def add(stored):
        stored["tabs"][0]["bubbles"].insert(-1, {"type": "ai", "text": text})

    edit(workspace.database, "ItemTable", TABS, add)


def texts(workspace):
    (tab,) = value(workspace.database, TABS, "ItemTable")["tabs"]
    return {bubble.get("text") for bubble in tab["bubbles"]}


def delete(sample, chat, *workspaces):
    put(sample.database, "cursorDiskKV", {f"composerData:{chat}": None})
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE instr(key, ?)", f":{chat}:")
    if sample.era is Era.HEADER_TABLE:
        sql(sample.database, "DELETE FROM composerHeaders WHERE composerId = ?", chat)
    for workspace in workspaces:
        entries = value(workspace.database, LIST, "ItemTable")["allComposers"]
        kept = [each for each in entries if each["composerId"] != chat]
        put(workspace.database, "ItemTable", {LIST: {"allComposers": kept}})


@pytest.fixture
def stop(run, monkeypatch):
    """Runs a command, and interrupts it before the first step that `is_due`."""

    def run_until(is_due, *command):
        run_step = applying._run_step

        def stopping(journal, number, step, *others):
            if is_due(step):
                raise KeyboardInterrupt
            run_step(journal, number, step, *others)

        with monkeypatch.context() as patch:
            patch.setattr(applying, "_run_step", stopping)
            run(*command, "--yes", code=130)

    return run_until


@pytest.mark.parametrize("command", ["migrate", "attach"])
def test_a_tab_that_went_on_in_both_workspaces_keeps_the_messages_of_each(home, run, command):
    sample = SampleHome(home, Era.CHAT_TABS)
    a, b = sample.project("a"), sample.project("b")
    chat = sample.chat(a)
    put(b.database, "ItemTable", {TABS: value(a.database, TABS, "ItemTable")})
    say(a, "Only in a")
    say(a, "Also only in a")
    say(b, "Only in b")
    if command == "attach":
        run("attach", chat, "--to", sample.project("c").location.display(sample.platform), "--yes")
        target = sample.open(home / "c")
    else:
        run("migrate", home / "a", home / "b", "--yes")
        target = b
    assert {"Only in a", "Also only in a", "Only in b"} <= texts(target)
    run("undo", "--yes")
    assert "Only in a" in texts(a)
    assert "Only in b" in texts(b)


def test_the_undo_of_an_interrupted_attach_keeps_what_both_copies_gained(home, run, stop):
    sample = SampleHome(home, Era.CHAT_TABS)
    a, b = sample.project("a"), sample.project("b")
    chat = sample.chat(a)
    stop(lambda step: step.path == a.database, "attach", chat, "--to", home / "b")
    say(a, "Later in a")
    say(b, "Later in b")
    run("undo", "--yes")
    assert (listed(sample.data, a.id), listed(sample.data, b.id)) == ({chat}, set())
    assert {"Later in a", "Later in b"} <= texts(a)


def test_an_added_header_stays_if_cursor_has_dropped_the_old_entry(sample, run):
    workspace = sample.project("app")
    chat, newer = sample.chat(workspace, era=Era.WORKSPACE_LIST), sample.chat(workspace)
    run("repair", "--add-headers", "--yes")
    put(workspace.database, "ItemTable", {LIST: {"hasMigratedComposerData": True}})
    assert "keeps its new index entry" in run("undo", "--yes").stdout
    assert listed(sample.data, workspace.id) == {chat, newer}


def test_a_move_resumes_after_one_of_its_chats_was_deleted(sample, home, run, stop):
    workspace = sample.project("a")
    gone, kept = sample.chat(workspace), sample.chat(workspace, "Other")
    command = "migrate", home / "a", rename(home / "a", home / "b")
    stop(lambda step: True, *command)
    delete(sample, gone)
    assert "1 chat listed as planned" in run(*command, "--yes").stdout
    assert listed(sample.data, home / "b") == {kept}


def test_a_chat_deleted_halfway_through_a_move_stays_deleted(home, run, stop):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    a = sample.project("a")
    gone, kept = sample.chat(a), sample.chat(a, "Other")
    stop(
        lambda step: step.path == a.directory, "migrate", home / "a", rename(home / "a", home / "b")
    )
    delete(sample, gone, sample.open(home / "b"))
    run("undo", "--yes")
    assert listed(sample.data, a.id) == {kept}


def test_a_deleted_chat_stays_deleted_though_its_list_is_gone_too(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    old, new, chat = migrated(sample, run)
    delete(sample, chat, new)
    shutil.rmtree(new.directory)
    undone = run.json("undo", "--yes")
    assert chat not in {*listed(sample.data, old.id), *(each["id"] for each in undone["chats"])}
    assert sum("removed since" in note for note in undone["notes"]) == 1


def test_an_inexact_undo_names_the_move_that_takes_the_rest_back(sample, home, run):
    old, new, chat = migrated(sample, run)
    later = sample.chat(new, "Made in shop")
    edit(sample.database, "cursorDiskKV", f"composerData:{chat}", lambda r: r.update(name="New"))
    (command,) = named_commands("\n".join(run.json("undo", "--yes")["notes"]))
    rename(home / "code/shop", home / "code/app")
    run(*command, "--yes")
    assert listed(sample.data, old.id) == {chat, later}
