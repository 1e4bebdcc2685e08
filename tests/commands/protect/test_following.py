"""With `--follow-moves`, a run moves chats only after a folder that is provably theirs."""

import shutil

import pytest

from cursorkit.commands.protect import following
from cursorkit.protection.signatures import folder_identity
from tests.change.running_editor import cursor, waiter
from tests.commands.protect.scheduling import files, tick
from tests.rescue.losing import NAMES, Victim
from tests.support import contents, listed


@pytest.fixture
def _quick():
    """These tests look for the real process of a stand-in for Cursor."""


def commands(run):
    return [each["command"] for each in run.json("log")["operations"]]


def test_a_rename_is_followed_and_not_again_once_undone(victim, run, home, notices):
    shop = victim.folder.rename(home / "code/shop")
    before = contents(home)
    assert tick().problem is None
    assert listed(victim.sample.data, shop) == set(NAMES)
    assert commands(run) == ["migrate"]
    run("undo", "--yes")
    tick()
    run("protect", "--yes")  # this makes the next run search again
    tick()
    assert contents(home) == before
    assert notices == []


def test_nothing_is_followed_unless_asked(victim, run, home):
    run("protect", "--no-follow-moves", "--yes")
    victim.folder.rename(home / "code/shop")
    tick()
    assert commands(run) == []


def test_each_move_is_an_operation_of_its_own(victim, run, home):
    chat = victim.sample.chat(victim.sample.project("code/api"))
    tick()
    shop = victim.folder.rename(home / "code/shop")
    server = (home / "code/api").rename(home / "code/server")
    tick()
    assert listed(victim.sample.data, shop) == set(NAMES)
    assert listed(victim.sample.data, server) == {chat}
    assert commands(run) == ["migrate", "migrate"]


def test_a_renamed_parent_is_followed(victim, home):
    (home / "code").rename(home / "work")
    tick()
    assert listed(victim.sample.data, home / "work/app") == set(NAMES)


def test_a_folder_that_a_run_has_seen_needs_none_of_its_files(victim, home):
    if not folder_identity(str(victim.folder)):
        pytest.skip("needs a file system with birth times")
    (victim.folder / "main.py").unlink()
    shop = victim.folder.rename(home / "code/shop")
    tick()
    assert listed(victim.sample.data, shop) == set(NAMES)


def copied(folder):
    shutil.copytree(folder, folder.with_name("shop"))
    shutil.rmtree(folder)


def set_aside(folder):
    folder.rename(folder.with_name("app.old"))


def dated(folder):
    folder.rename(folder.with_name("app-2026-12-31"))


def replaced(folder):
    shutil.copytree(folder.rename(folder.with_name("shop")), folder)


@pytest.mark.parametrize("change", [copied, set_aside, dated, replaced])
def test_anything_less_certain_is_left_for_the_doctor(victim, run, change):
    change(victim.folder)
    assert tick().problem is None
    assert commands(run) == []
    assert run.json("doctor", code=4)["findings"][0]["kind"] == "moved"


def test_a_folder_with_a_used_inode_and_another_birth_time_is_not_followed(victim, run, home):
    record = files().read_record()
    record.folders[str(victim.folder)] = f"{victim.folder.stat().st_ino}:1"
    files().save_record(record)
    victim.folder.rename(home / "code/shop")
    tick()
    assert commands(run) == []


def test_a_folder_that_stays_lost_is_searched_for_once(victim, monkeypatch):
    shutil.rmtree(victim.folder)
    tick()
    monkeypatch.delattr(following, "find_moves")
    victim.chat("delta")
    assert tick().problem is None


def test_while_cursor_runs_the_move_waits_for_it_to_quit(victim, run, home):
    with cursor(victim.sample):
        shop = victim.folder.rename(home / "code/shop")
        assert tick().problem is None
        first = waiter().pid
        tick()
        assert waiter().pid == first
        assert listed(victim.sample.data, shop) == set()
    assert listed(victim.sample.data, shop) == set(NAMES)
    assert commands(run) == ["migrate"]


@pytest.mark.parametrize("cancelling", [["undo"], ["protect", "--off", "--yes"]])
def test_a_cancelled_move_is_not_made(victim, run, home, cancelling):
    with cursor(victim.sample):
        victim.folder.rename(home / "code/shop")
        tick()
        run(*cancelling)
        tick()
    tick()
    assert commands(run) == []


def test_a_waiting_move_gives_way_to_the_users_own_change(victim, run, home, vault):
    with cursor(victim.sample):
        shop = victim.folder.rename(home / "code/shop")
        tick()
        run("prune", "--chat", "alpha", "--archive", vault, "--on-quit")
        tick()
    tick()
    assert listed(victim.sample.data, shop) >= {"beta", "gamma"}
    assert sorted(commands(run)) == ["migrate", "prune"]


def test_a_move_whose_waiter_was_killed_is_taken_up_again(victim, run, home):
    with cursor(victim.sample):
        shop = victim.folder.rename(home / "code/shop")
        tick()
        waiter().kill()
    assert "NOT made" not in run("chats").output
    tick()
    assert listed(victim.sample.data, shop) == set(NAMES)


def test_a_folder_that_moved_before_protection_began_is_followed(home, tools, run, vault):
    victim = Victim(home)
    shop = victim.folder.rename(home / "code/shop")
    run("protect", vault, "--follow-moves", "--yes")
    tick()
    assert listed(victim.sample.data, shop) == set(NAMES)
