"""Undo after more work in Cursor keeps that work."""

import json
import shutil

import pytest

from cursorkit.sample.builder import Era, SampleHome
from tests.change.scenes import continue_chat, edit, migrated
from tests.commands.migrate.scenes import linked_file, rename, write
from tests.support import contents, cursor_id, link, listed, rows, slug_directory, sql, uri, value

opened_or_not = pytest.mark.parametrize("opened", [False, True], ids=["unopened", "opened"])


@opened_or_not
@pytest.mark.parametrize("reopened", [False, True], ids=["", "renamed back and reopened"])
def test_chats_and_messages_added_since_survive(each_era, home, run, opened, reopened):
    old, new, chat = migrated(each_era, run, opened)
    continue_chat(each_era, new, chat)
    later = each_era.chat(new, "Made in shop")
    write(new.directory / "images/later.png", "later pixels")
    at_old = {chat}
    if reopened:
        folder = rename(home / "code/shop", home / "code/app")
        at_old.add(each_era.chat(each_era.open(folder), "Made back in app"))
    notes = run.json("undo", "--yes")["notes"]
    assert any("Not reverted exactly" in note for note in notes)
    assert listed(each_era.data, old.id) == at_old
    assert listed(each_era.data, new.id) == {later}
    shown = run("show", chat).stdout
    assert "Added since" in shown
    assert "Renamed" in shown
    assert linked_file(each_era.data, old.id, chat)["external"] == uri(home / "code/app/main.py")
    assert (old.directory / "images/shot.png").read_bytes() == b"old pixels"
    assert (new.directory / "images/later.png").read_bytes() == b"later pixels"
    assert (new.directory / "workspace.json").exists()


def test_a_continued_chats_review_state_goes_back_all_together(sample, home, run):
    old, new, chat = migrated(sample, run)
    continue_chat(sample, new, chat)
    run("undo", "--yes")
    record = value(sample.database, f"composerData:{chat}")
    key = f"ofsContent:{chat}:{uri(home / 'code/app/main.py')}"
    assert record["originalFileStates"] == {uri(home / "code/app/main.py"): {"contentKey": key}}
    assert ("cursorDiskKV", key) in rows(sample.database)
    assert record["workspaceIdentifier"]["id"] == old.id
    assert sql(sample.database, "SELECT recency FROM composerHeaders") == [(99,)]


def test_words_that_equal_a_moved_link_are_not_reverted(sample, home, run):
    _, _, chat = migrated(sample, run)
    said, key = uri(home / "code/shop/main.py"), f"bubbleId:{chat}:m0"
    edit(sample.database, "cursorDiskKV", key, lambda message: message.update(text=said))
    run("undo", "--yes")
    assert value(sample.database, key)["text"] == said


def test_a_chat_deleted_since_stays_deleted(sample, run):
    old, _, chat = migrated(sample, run)
    sql(sample.database, "DELETE FROM composerHeaders")
    sql(sample.database, "UPDATE cursorDiskKV SET value = NULL WHERE key LIKE ?", f"%{chat}%")
    assert "has been removed since" in run("undo", "--yes").stdout
    assert listed(sample.data, old.id) == set()
    assert rows(sample.database)["cursorDiskKV", f"composerData:{chat}"] == (None,)


@pytest.mark.parametrize("era", [Era.WORKSPACE_LIST, Era.GLOBAL_LIST])
def test_a_chat_that_a_newer_cursor_indexed_since_is_named(home, run, era):
    sample = SampleHome(home, era)
    old, new, chat = migrated(sample, run)
    sample.chat(new, chat_id=chat, era=Era.HEADER_TABLE)
    assert f"listed chat {chat} under the new folder" in run("undo", "--yes").stdout
    assert run.json("log")["operations"][0]["status"] == "applied"
    assert listed(sample.data, new.id) == {chat}
    run("migrate", home / "code/shop", rename(home / "code/shop", home / "code/app"), "--yes")
    assert (listed(sample.data, old.id), listed(sample.data, new.id)) == ({chat}, set())


def test_files_changed_since_keep_their_changes(sample, home, run):
    _, _, chat = migrated(sample, run)
    storage = sample.database.with_name("storage.json")
    write(storage, json.loads(storage.read_bytes()) | {"theme": "dark"})
    inside = f"agent-transcripts/{chat}/{chat}.jsonl"
    write(slug_directory(home, home / "code/shop") / inside, "longer now")
    run("undo", "--yes")
    window = {"lastActiveWindow": {"folder": uri(home / "code/app")}}
    assert json.loads(storage.read_bytes()) == {"windowsState": window, "theme": "dark"}
    assert (slug_directory(home, home / "code/app") / inside).read_bytes() == b"longer now"


def test_the_old_workspace_returns_even_if_the_new_one_was_deleted(each_era, run):
    old, new, chat = migrated(each_era, run)
    shutil.rmtree(new.directory)
    assert "shot.png is gone" in run("undo", "--yes").stdout
    assert listed(each_era.data, old.id) == {chat}


def test_the_folder_is_never_renamed_back_over_another(sample, home, run):
    sample.chat(sample.project("app"))
    run("migrate", home / "app", home / "shop", "--move-folder", "--yes")
    write(home / "app/other.txt", "another project")
    before = contents(home)
    assert "can't be renamed back" in run("undo", "--yes", code=1).stderr
    assert contents(home) == before


def test_independent_operations_are_undone_in_any_order(each_era, home, run):
    for name in "ab":
        workspace = each_era.project(name)
        each_era.chat(workspace, name, context={"uri": link(home / name)})
        rename(home / name, home / f"{name}2")
    before = contents(home)
    first, _ = (run.json("migrate", home / n, home / f"{n}2", "--yes")["operation"] for n in "ab")
    run("undo", first, "--yes")
    assert len(listed(each_era.data, cursor_id(home / "b2"))) == 1
    assert "undone already" in run("undo", first, "--yes", code=1).stderr
    assert "is an undo" in run("undo", "3", "--yes", code=1).stderr
    assert "no operation '9'" in run("undo", "9", "--yes", code=1).stderr
    run("undo", "--yes")
    assert contents(home) == before
    assert "nothing to undo" in run("undo", "--yes", code=1).stderr
    operations = [(each["command"], each["status"]) for each in run.json("log")["operations"]]
    assert operations == [("undo", "applied")] * 2 + [("migrate", "undone")] * 2


def test_a_migration_can_be_made_again_after_its_undo(sample, home, run):
    _, new, chat = migrated(sample, run)
    run("undo", "--yes")
    run("migrate", home / "code/app", home / "code/shop", "--yes")
    assert listed(sample.data, new.id) == {chat}
