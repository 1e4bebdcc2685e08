"""History follows a move, though `migrate` rewrites none of it."""

import os
import time

import pytest

from cursorkit.sample import builder as rows
from fixtures.loader import field
from tests.commands.files.recording import Data, edit_step, sha
from tests.format.agent_data import Blobs
from tests.support import linux_only, uri

pytestmark = linux_only
ALL = {"edited", "by the agent", "saved", "unsaved", "checkpointed", "from afar"}


def writes(path, text):
    return [rows.user("Write"), rows.tool("write", {"file_path": str(path), "contents": text})]


@pytest.fixture
def app(sample, home):
    folder, path = home / "app", str(home / "app/a.txt")
    sample.chat(sample.project("app"), "Edit", writes(path, "edited"))
    sample.chat(sample.project("other"), "Reach", writes(path, "from afar"))
    data, blobs = Data(home), Blobs()
    turn = blobs.turn("Go", edit_step(path, "", "by the agent"))
    data.cli(blobs, field(8, turn), field(9, uri(folder)), folder=str(folder))
    data.history({1: "saved"}, path)
    data.unsaved("unsaved", 2, uri(path))
    data.checkpoint_folder("", "checkpointed", 3, path)
    return folder


@pytest.fixture
def texts(run):
    def texts(folder, *flags):
        names = {sha(text): text for text in (*ALL, "another project")}
        return {names[v["sha256"]] for v in run.json("files", folder / "a.txt", *flags)["versions"]}

    return texts


def move(run, old, name):
    new = old.rename(old.with_name(name))
    run("migrate", old, new, "--yes")
    return new


def test_through_two_moves_a_snapshot_and_an_undo(app, run, texts):
    assert texts(app) == ALL
    shop = move(run, app, "shop")
    assert (texts(shop), texts(app)) == (ALL, set())
    assert f"files {shop}/a.txt" in run("files", app / "a.txt").stdout
    store = move(run, shop, "store")
    assert (texts(store), texts(shop)) == (ALL, set())
    assert len(run.json("files", store)["versions"]) == len(ALL)
    run("snapshot", "taken")
    assert texts(store, "--data", "taken") == ALL
    run("undo", "--yes")
    assert (texts(shop), texts(store)) == (ALL, set())


def test_there_and_back(app, run, texts):
    move(run, move(run, app, "shop"), "app")
    assert (texts(app), texts(app.with_name("shop"))) == (ALL, set())


def test_a_new_project_at_the_old_path_keeps_its_own(app, sample, home, run, texts):
    shop = move(run, app, "shop")
    sample.chat(sample.project("app"), "New", writes(app / "a.txt", "another project"))
    Data(home).unsaved("another project", 9, uri(app / "a.txt"))
    os.utime(next(home.rglob("Backups/w9/file/*")), (0, time.time() + 5))
    assert (texts(shop), texts(app)) == (ALL, {"another project"})


def test_a_project_that_moves_to_the_old_path_keeps_its_own(app, sample, home, run, texts):
    sample.chat(sample.project("next"), "New", writes(home / "next/a.txt", "another project"))
    shop = move(run, app, "shop")
    move(run, home / "next", "app")
    assert (texts(shop), texts(app)) == (ALL, {"another project"})


def test_into_a_subfolder(app, home, run, texts):
    (app / "a.txt").touch()
    app.rename(home / "aside")
    app.mkdir()
    inner = (home / "aside").rename(app / "web")
    run("migrate", app, inner, "--yes")
    assert (texts(inner), texts(inner / "web")) == (ALL, set())
