"""Importing a chat that both sides have, and working out where its folder is."""

import shutil

import pytest

from cursorkit.cli import writing
from cursorkit.format.model import Format
from cursorkit.paths.location import Platform
from cursorkit.sample import builder as said
from cursorkit.sample.builder import SampleHome
from tests.homes import write
from tests.rich import cut_short, delete, say, texts, titles
from tests.support import contents, listed

LATER = 1_900_000_000_000


@pytest.fixture
def theirs(sample, tmp_path):
    """The database of a second machine, with the same two chats."""
    app = sample.project("app")
    for name in ("a", "b"):
        sample.chat(
            app,
            f"Chat {name}",
            [said.user("One"), said.user("Two")],
            chat_id=name,
            form=Format.MESSAGE_ROWS,
        )
    return shutil.copytree(sample.home, tmp_path / "laptop") / sample.database.relative_to(
        sample.home
    )


def test_a_conflict_and_an_update_each_have_their_heading(sample, theirs, run):
    say(sample.database, "a", "here", "Here", LATER)
    say(theirs, "a", "there", "There", LATER)
    say(theirs, "b", "more", "More", LATER)

    lines = run("import", "laptop", "--yes").output.splitlines()

    assert lines[lines.index("Updated:") + 1] == "  Chat b"
    assert "In conflict, and kept as they are here: 1 chat (Chat a)." in lines
    assert any("--keep-both" in line for line in lines)


@pytest.mark.parametrize("name", ["there", "here"])
def test_keep_both_brings_a_titled_copy_once(sample, theirs, run, home, name):
    """Two machines may even give different messages the same id."""
    say(sample.database, "a", "here", "Here", LATER)
    say(theirs, "a", name, "There", LATER + 1)
    before = contents(home)

    done = run.json("import", "laptop", "--keep-both", "--yes")

    copy = done["copies"][0]["to"]
    assert (done["copies"], done["conflicts"]) == ([{"from": "a", "to": copy}], [])
    assert titles(run)[copy] == "Chat a (from laptop)"
    assert (texts(run, "a")[-1], texts(run, copy)[-1]) == ("Here", "There")
    assert listed(sample.data, home / "app") == {"a", "b", copy}
    assert "Nothing to do" in run("import", "laptop", "--keep-both", "--yes").output
    run("undo", "--yes")
    assert contents(home) == before


def test_a_chat_that_was_cut_short_and_continued_is_restored(sample, theirs, run):
    cut_short(sample.database, "a", 1, LATER)
    say(sample.database, "a", "new", "Instead", LATER)
    (copy,) = run.json("import", "laptop", "--keep-both", "--yes")["copies"]
    assert (texts(run, "a"), texts(run, copy["to"])) == (["One", "Instead"], ["One", "Two"])


def test_a_deleted_chat_is_listed_apart_or_left_deleted(sample, theirs, run):
    delete(sample.database, "a")
    assert (
        "Deleted here, and left so: 1 chat (Chat a)."
        in run("import", "laptop", "--skip-deleted", "--yes").output
    )
    assert titles(run).keys() == {"b"}
    lines = run("import", "laptop", "--yes").output.splitlines()
    assert lines[1].startswith("Deleted here, and brought back")
    assert (lines[2], titles(run).keys()) == ("  Chat a", {"a", "b"})


def test_a_command_line_chat_is_continued_and_taken_back(sample, tmp_path, home, run):
    app, laptop = sample.project("app"), SampleHome(tmp_path / "laptop")
    sample.cli_chat(app.location, "cli-1", "Ask", "Answer")
    laptop.cli_chat(app.location, "cli-1", "Ask", "Answer", "More")
    run("import", "laptop", "--yes")
    assert texts(run, "cli-1") == ["Ask", "Answer", "More"]
    run("undo", "--yes")
    assert texts(run, "cli-1") == ["Ask", "Answer"]


@pytest.fixture
def mac(sample, tmp_path, home):
    mac = SampleHome(tmp_path / "mac", platform=Platform.MACOS)
    for name in ("app", "api"):
        mac.chat(mac.open(f"/Users/me/code/{name}"), f"In {name}", chat_id=name)
    write(home / "work/app/main.py", "")
    return mac


def test_with_no_map_one_is_suggested_and_the_last_line_says_what_is_hidden(mac, run, home):
    lines = run("import", "mac", "--yes").output.splitlines()
    assert any("--map" in line and "/Users/me/code/app=" in line for line in lines)
    assert lines[-1].startswith("Still hidden: 2 chats")


def test_on_a_terminal_it_asks_about_the_map(sample, mac, run, home, monkeypatch):
    monkeypatch.setattr(writing, "can_ask", lambda: True)
    output = run("import", "mac", input="y\ny\n").output
    assert listed(sample.data, home / "work/app") == {"app"}
    assert (
        output.splitlines()[-1]
        .replace("\\", "/")
        .startswith("Still hidden: 1 chat of /Users/me/code/api")
    )


def test_the_longest_prefix_wins(sample, mac, run, home):
    (home / "work/api").mkdir()
    (home / "renamed").mkdir()
    maps = [
        "--map",
        f"/Users/me/code={home / 'work'}",
        "--map",
        f"/Users/me/code/app={home / 'renamed'}",
    ]
    assert "hidden" not in run("import", "mac", *maps, "--yes").output
    assert [listed(sample.data, home / each) for each in ("renamed", "work/api")] == [
        {"app"},
        {"api"},
    ]
