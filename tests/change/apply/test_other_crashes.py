"""The other commands that write share migrate's journal, and so must survive the same stops."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from cursorkit.commands.prune import removal as removing
from cursorkit.format.model import Format
from cursorkit.paths.location import Platform
from cursorkit.sample.builder import Era, SampleHome
from tests.change.crashing import Rig, each_fault, each_part
from tests.change.scenes import leave_as_after_a_crash
from tests.rich import give_blobs, tracking_database
from tests.whole_chat import whole_chat


def importing(home, tmp_path):
    SampleHome(home, Era.WORKSPACE_LIST)
    (home / "app").mkdir()
    laptop = SampleHome(tmp_path / "laptop", platform=Platform.WINDOWS)
    app = laptop.open("c:/app")
    laptop.transcript(app, laptop.chat(app))
    laptop.cli_chat(app.location, "cli-1")
    return ["import", laptop.home, "--map", f"c:/app={home / 'app'}"]


def repairing(home, tmp_path):
    sample = SampleHome(home)
    old = sample.project("old")
    sample.chat(old, form=Format.MESSAGE_ROWS, fullConversationHeadersOnly=[])
    sample.chat(old, "In no index", indexed=False)
    (home / "old").rename(home / "app")
    return ["repair"]


def attaching(home, tmp_path):
    sample = SampleHome(home)
    (home / "app").mkdir()
    other = sample.project("other")
    sample.transcript(other, sample.chat(other, chat_id="c1", era=Era.WORKSPACE_LIST))
    return ["attach", "c1", "--to", home / "app"]


def copying(home, tmp_path):
    return ["copy", *attaching(home, tmp_path)[1:]]


def pruning(home, tmp_path):
    sample = SampleHome(home)
    app = sample.project("app")
    for name, era in (("c1", None), ("c2", Era.WORKSPACE_LIST), ("kept", None)):
        sample.transcript(app, sample.chat(app, chat_id=name, era=era))
        give_blobs(sample.database, name, name)
    sample.cli_chat(app.location, "cli-1")
    chats = ["--chat", "c1", "--chat", "c2", "--chat", "cli-1"]
    return ["prune", *chats, "--archive", tmp_path / "state/archive"]


def pruning_in_place(home, tmp_path):
    arguments = pruning(home, tmp_path)
    with closing(sqlite3.connect(SampleHome(home).database)) as connection:
        connection.executescript(
            "PRAGMA auto_vacuum = 2; VACUUM; CREATE TABLE odd (id PRIMARY KEY) WITHOUT ROWID"
        )
    return arguments


def importing_every_part(home, tmp_path):
    laptop = SampleHome(tmp_path / "laptop")
    for folder in (SampleHome(home).home / "app", laptop.home / "app"):
        folder.mkdir()
    whole_chat(laptop, laptop.home / "app")
    return ["import", laptop.home, "--map", f"{laptop.home / 'app'}={home / 'app'}"]


def pruning_every_part(home, tmp_path):
    (home / "app").mkdir()
    whole_chat(SampleHome(home), home / "app")
    return ["prune", "--chat", "whole", "--archive", tmp_path / "state/archive"]


def after_a_crash(home, tmp_path):
    arguments = attaching(home, tmp_path)
    leave_as_after_a_crash(SampleHome(home).database, "wal")
    return arguments


SCENES = [
    importing,
    repairing,
    attaching,
    copying,
    pruning,
    pruning_in_place,
    importing_every_part,
    pruning_every_part,
    after_a_crash,
]


@pytest.fixture(params=SCENES)
def scene(request, home, tmp_path, monkeypatch):
    monkeypatch.setattr(removing, "time", SimpleNamespace(time=lambda: 2_000_000_000))
    arguments = request.param(home, tmp_path)
    return Rig(tmp_path, monkeypatch, [home / "app"]), arguments


@each_fault
@each_part
def test_a_stopped_command_can_be_finished_or_undone(scene, fault, part):
    rig, arguments = scene
    rig.check_command(arguments, fault, part, sample=1)


@each_fault
@each_part
def test_its_stopped_undo_can_be_finished(scene, run, fault, part):
    rig, arguments = scene
    run(*arguments, "--yes")
    rig.check_undo(fault, part, sample=1)


@each_fault
@each_part
def test_a_stopped_destruction_can_be_finished(home, tmp_path, monkeypatch, fault, part):
    monkeypatch.setattr(removing, "time", SimpleNamespace(time=lambda: 2_000_000_000))
    sample = SampleHome(home)
    (home / "app").mkdir()
    for name in ("leak", "kept"):
        workspace = whole_chat(sample, home / "app", name)
    for database in (sample.database, workspace.database):
        shutil.copy(database, f"{database}.backup")
    tracking_database(home, leak="Its code", kept="Other code")
    rig = Rig(tmp_path, monkeypatch, [home / "app"])
    rig.check_final_command(["prune", "--chat", "leak", "--no-archive"], fault, part, sample=2)
