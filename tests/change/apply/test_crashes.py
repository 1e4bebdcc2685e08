"""A migration or an undo that is stopped at any write can be finished, or rolled back."""

import pytest

from cursorkit.change.apply import live_database as tables
from cursorkit.sample.builder import Era, SampleHome, put
from tests.change.crashing import Rig, each_fault, each_part, put_state_on_another_volume
from tests.commands.migrate.scenes import LIST, busy_project, rename
from tests.support import cursor_id, link, sql, value


def plain(home, monkeypatch):
    busy_project(SampleHome(home))
    return rename(home / "code/app", home / "code/shop"), []


def merging(home, monkeypatch):
    """In the old era and with rollback journals, one row to a transaction."""
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    busy_project(sample)
    new = rename(home / "code/app", home / "code/shop")
    workspace, _ = busy_project(sample, "code/shop", "new")
    for database in (sample.database, workspace.database):
        sql(database, "PRAGMA journal_mode = delete")
    monkeypatch.setattr(tables, "BATCH_BYTES", 0)
    return new, []


def with_the_folder(home, monkeypatch):
    busy_project(SampleHome(home, Era.GLOBAL_LIST))
    record = {"composerId": "local", "context": {"uri": link(home / "code/app/main.py")}}
    put(home / "code/app/.cursor/state.vscdb", "ItemTable", {"composerData:local": record})
    return home / "work/shop", ["--move-folder"]


def state_on_another_volume(home, monkeypatch):
    put_state_on_another_volume(monkeypatch)
    return plain(home, monkeypatch)


@pytest.fixture(params=[plain, merging, with_the_folder, state_on_another_volume])
def scene(request, home, tmp_path, monkeypatch):
    new, flags = request.param(home, monkeypatch)
    old = home / "code/app"
    return Rig(tmp_path, monkeypatch, [old if flags else new]), ["migrate", old, new, *flags]


@each_fault
@each_part
def test_a_stopped_migration_can_be_finished_or_undone(scene, fault, part):
    rig, arguments = scene
    rig.check_command(arguments, fault, part, sample=2)


@each_fault
@each_part
def test_a_stopped_undo_can_be_finished(scene, run, fault, part):
    rig, arguments = scene
    run(*arguments, "--yes")
    rig.check_undo(fault, part, sample=1)


@each_fault
@each_part
def test_a_stopped_undo_after_more_work_can_be_finished(
    home, tmp_path, monkeypatch, run, fault, part
):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    busy_project(sample)
    old, new = home / "code/app", rename(home / "code/app", home / "code/shop")
    run("migrate", old, new, "--yes")
    database = sample.storage / cursor_id(new) / "state.vscdb"
    listing = value(database, LIST, "ItemTable")
    listing["allComposers"][0]["name"] = "Renamed since"
    put(database, "ItemTable", {LIST: listing})
    sample.chat(sample.open(new), "Made in shop")
    sample.chat(sample.open(rename(new, old)), "Made after renaming it back")
    Rig(tmp_path, monkeypatch, [old]).check_undo(fault, part, sample=1)
