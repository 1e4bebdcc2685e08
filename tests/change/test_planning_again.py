"""A change that waited for Cursor does what was confirmed: no more, and no less in silence."""

import hashlib

import pytest

from cursorkit.format.model import Format
from cursorkit.sample import builder as said
from cursorkit.sample.builder import SampleHome
from tests.change.running_editor import cursor
from tests.homes import put
from tests.rich import chat_rows, delete, say, titles
from tests.support import listed
from tests.whole_chat import add_plan

LATER = 1_900_000_000_000


@pytest.fixture(autouse=True)
def _quick():
    """These tests look at real processes."""


def add_blob(sample, data):
    key = f"agentKv:blob:{hashlib.sha256(data).hexdigest()}"
    put(sample.database, {key: data})
    return key


def talk(sample, workspace, name):
    return sample.chat(workspace, name, [said.user(name)], chat_id=name, form=Format.MESSAGE_ROWS)


def test_a_chat_that_has_left_the_source_is_named(sample, run, tmp_path):
    laptop = SampleHome(tmp_path / "laptop")
    for name in ("stays", "leaves"):
        talk(laptop, laptop.project("app"), name)
    with cursor(sample):
        run("import", laptop.home, "--on-quit")
        delete(laptop.database, "leaves")
    news = run("chats").stderr
    assert "was NOT made" in news
    assert "no longer has 'leaves' (leaves)" in news


def test_a_source_that_has_lost_every_chat_is_no_success(sample, run, tmp_path):
    laptop = SampleHome(tmp_path / "laptop")
    talk(laptop, laptop.project("app"), "only")
    with cursor(sample):
        run("import", laptop.home, "--on-quit")
        delete(laptop.database, "only")
    assert "did not bring 'only' (only)" in run("chats").stderr


@pytest.mark.parametrize("command", ["import", "copy"])
def test_a_chat_that_the_source_gains_goes_along(sample, home, run, tmp_path, command):
    source = SampleHome(tmp_path / "laptop") if command == "import" else sample
    app = source.project("app")
    talk(source, app, "first")
    sample.project("shop")
    words = {
        "import": [source.home, "--map", f"{source.home / 'app'}={home / 'shop'}"],
        "copy": ["--workspace", home / "app", "--to", home / "shop"],
    }[command]
    with cursor(sample):
        run(command, *words, "--on-quit")
        talk(source, app, "second")
    assert len(listed(sample.data, home / "shop")) == 2


def test_no_more_is_destroyed_than_was_confirmed(sample, run):
    app = sample.project("app")
    talk(sample, app, "deleted-later")
    confirmed = add_blob(sample, b"Cited by nothing")
    with cursor(sample):
        assert (
            "Destroy 1 piece of agent memory"
            in run("prune", "--unreferenced", "--no-archive", "--on-quit").stdout
        )
        later = {add_blob(sample, b"Another %d" % number) for number in range(3)}
        put(sample.database, {"composerData:deleted-later": None})
    left = chat_rows(sample.database).keys()
    assert confirmed not in left
    assert later | {"bubbleId:deleted-later:m0"} <= left


def test_a_chat_that_comes_to_match_the_filter_stays(sample, run):
    app = sample.project("app")
    talk(sample, app, "old-one")
    with cursor(sample):
        run("prune", "--title", "old", "--no-archive", "--on-quit")
        talk(sample, app, "old-two")
    assert titles(run).keys() == {"old-two"}


def test_a_chat_that_has_grown_is_not_destroyed(sample, run):
    talk(sample, sample.project("app"), "talk")
    with cursor(sample):
        run("prune", "--chat", "talk", "--no-archive", "--on-quit")
        say(sample.database, "talk", "new", "Written after the preview", LATER)
    assert "no longer do just what you confirmed" in run("chats").stderr
    assert titles(run).keys() == {"talk"}


def test_the_report_says_when_less_was_removed(sample, run):
    app = sample.project("app")
    for name in ("old-one", "old-two"):
        talk(sample, app, name)
    with cursor(sample):
        run("prune", "--title", "old", "--no-archive", "--on-quit")
        put(sample.database, {"composerDraft:old-two": {"text": "Not sent yet"}})
    assert "which left: Destroy 1 chat." in run("chats").stderr
    assert titles(run).keys() == {"old-two"}


def test_a_plan_that_was_written_since_is_not_destroyed(sample, run):
    talk(sample, sample.project("app"), "talk")
    with cursor(sample):
        run("prune", "--chat", "talk", "--no-archive", "--on-quit")
        plan = add_plan(sample, "new", "talk")
    assert plan.exists()
