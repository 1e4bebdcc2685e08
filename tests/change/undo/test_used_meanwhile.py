"""Chats that were continued in two places, or deleted, around an operation."""

import shutil

import pytest

from cursorkit.sample.builder import Era, SampleHome, put
from tests.change.scenes import edit, migrated, named_commands
from tests.commands.migrate.scenes import LIST, TABS, rename
from tests.support import listed, rows, sql, value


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
        edit(a.database, "ItemTable", TABS, lambda v: v["tabs"][0].update(lastSendTime=2**42))
        run("attach", chat, "--to", home / "b", "--yes")
    else:
        run("migrate", home / "a", home / "b", "--yes")
    assert {"Only in a", "Also only in a", "Only in b"} <= texts(b)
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


def test_folders_that_were_swapped_back_are_not_already_migrated(sample, home, run):
    first, second = sample.chat(sample.project("a")), sample.chat(sample.project("b"))

    def swap():
        for old, new in ("ac", "ba", "cb"):
            rename(home / old, home / new)

    swap()
    run("repair", "--yes")
    swap()
    run("migrate", home / "b", home / "a", "--yes")
    run("migrate", home / "a", home / "b", "--yes")
    assert (listed(sample.data, home / "a"), listed(sample.data, home / "b")) == ({first}, {second})


def test_an_import_is_undone_beside_a_ruined_workspace_database(sample, home, tmp_path, run):
    workspace = sample.project("a")
    chat = sample.chat(workspace)
    good = shutil.copytree(home, tmp_path / "good")
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = ?", f"bubbleId:{chat}:m1")
    workspace.database.write_bytes(b"junk" * 2000)
    before = rows(sample.database)
    run("import", good, "--yes", code=3)
    assert rows(sample.database) != before
    run("undo", "--yes")
    assert rows(sample.database) == before


def test_an_attach_takes_the_chat_out_of_the_old_windows_tabs(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    a, _ = sample.project("a"), sample.project("b")
    chat, other = sample.chat(a), sample.chat(a, "Other")
    edit(a.database, "ItemTable", LIST, lambda v: v.update(selectedComposerIds=[chat, other]))
    run("attach", chat, "--to", home / "b", "--yes")
    assert value(a.database, LIST, "ItemTable")["selectedComposerIds"] == [other]


def test_an_entry_in_a_workspaces_own_list_names_no_workspace(sample, run):
    workspace = sample.project("a")
    sample.chat(workspace)
    run("repair", "--add-lists", "--yes")
    (entry,) = value(workspace.database, LIST, "ItemTable")["allComposers"]
    assert {"name", "composerId"} <= entry.keys()
    assert not {"workspaceIdentifier", "agentLocation", "trackedGitRepos"} & entry.keys()
