"""A destroyed chat stays in the user's archives until they remove it from each one."""

import shlex

import pytest

from cursorkit.sample.builder import user
from tests.rich import texts, titles
from tests.support import file_bytes
from tests.whole_chat import parts_found, whole_chat

SECRET = "the launch code is in the blue drawer"


@pytest.fixture
def archived(sample, home, vault, run):
    """An archive with two whole chats, of which `gone` has an earlier version."""
    (home / "app").mkdir()
    for name in ("gone", "whole"):
        whole_chat(sample, home / "app", name)
    sample.transcript(sample.open(home / "app"), "gone", SECRET, "first answer")
    run("archive", vault)
    sample.transcript(sample.open(home / "app"), "gone", SECRET, "another answer")
    run("archive", vault)


def test_the_command_that_destruction_names_cleans_the_archive(
    archived, sample, vault, run, tmp_path
):
    before = file_bytes(vault)
    notes = run.json("prune", "--chat", "gone", "--no-archive", "--yes")["notes"]
    assert file_bytes(vault) == before
    (command,) = (note.partition("there: cursorkit ")[2] for note in notes if "there:" in note)
    run(*shlex.split(command), "--yes")
    assert not [
        name for name, data in file_bytes(vault).items() if SECRET.encode() in (data or b"")
    ]
    assert not [name for name in titles(run, "--data", vault) if "gone" in name]
    assert run.json("verify", vault)["ok"]
    assert not [name for name in file_bytes(vault) if "gone" in name]
    run("prune", "--chat", "whole", "--no-archive", "--yes")
    run("import", vault, "--yes")
    assert len(parts_found(sample, tmp_path / "home/app")) == 12


@pytest.mark.parametrize(("flags", "code"), [(["--dry-run"], 0), ([], 1)])
def test_nothing_goes_without_a_yes(archived, vault, run, flags, code):
    before = file_bytes(vault)
    run.json("prune", "--chat", "gone", "--in-archive", vault, *flags, code=code)
    assert file_bytes(vault) == before


def test_only_named_chats_go(archived, vault, run):
    refusal = run("prune", "--older-than", "1d", "--in-archive", vault, "--yes", code=2)
    assert "name each one with --chat" in refusal.stderr


def test_text_that_another_chat_shares_is_reported(sample, vault, run):
    app = sample.project("app")
    for name in ("gone", "twin"):
        sample.chat(app, name, [user(SECRET)], chat_id=name)
    run("archive", vault)
    result = run.json("prune", "--chat", "gone", "--in-archive", vault, "--yes", code=3)
    assert result["uncleaned"]
    assert texts(run, "twin", "--data", vault) == [SECRET]


def test_the_file_that_a_prune_kept_for_its_undo_goes_too(sample, vault, run):
    app = sample.project("app")
    sample.chat(app, chat_id="gone")
    sample.cli_chat(app.location, "gone", "hunter2")
    run("prune", "--chat", "gone", "--archive", vault, "--yes")
    run("prune", "--chat", "gone", "--in-archive", vault, "--yes")
    assert not [name for name, data in file_bytes(vault).items() if b"hunter2" in (data or b"")]
    assert run.json("verify", vault)["ok"]
