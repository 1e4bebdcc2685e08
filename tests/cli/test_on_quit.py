"""A change that is confirmed while Cursor runs is made by a detached process when it quits."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from cursorkit.change import waiting
from cursorkit.cli import writing
from cursorkit.sample.builder import SampleHome
from cursorkit.sample.demo import build_demo_home
from tests.change.running_editor import cursor, has_ended, record, until, waiter
from tests.change.scenes import continue_chat
from tests.commands.migrate.scenes import rename, write
from tests.support import ROOT, linux_only, listed, posix_only


@pytest.fixture
def renamed(sample, home, monkeypatch):
    workspace = sample.project("code/app")
    chat = sample.chat(workspace)
    monkeypatch.chdir(rename(home / "code/app", home / "code/shop"))
    return workspace, chat


def test_it_is_made_after_cursor_has_really_gone_with_what_was_added(sample, home, renamed, run):
    workspace, chat = renamed
    with cursor(sample, lingers=3) as at_the_end:
        document = run.json("migrate", "--on-quit")
        assert (document["applied"], document["waiting"]) == (False, True)
        assert [each["status"] for each in run.json("log")["operations"]] == ["waiting"]
        assert "Waiting for Cursor to quit" in run("chats").stderr
        continue_chat(sample, workspace, chat)
        later = sample.chat(workspace, "Made meanwhile")
        assert listed(sample.data, home / "code/shop") == set()
    assert listed(sample.data, home / "code/shop") == {chat, later}
    assert at_the_end == [0]
    assert "Added since" in run("show", chat).stdout


def test_the_next_command_says_once_how_it_ended(sample, home, renamed, run):
    with cursor(sample):
        run("migrate", home / "code/app", ".", "--on-quit")
    said = run("chats").stderr
    assert "After Cursor quit: Move 1 chat" in said
    assert "1 chat listed as planned" in said
    assert run("chats").stderr == ""
    with cursor(sample):
        run("undo", "--on-quit")
    assert listed(sample.data, renamed[0].id) == {renamed[1]}


@pytest.mark.parametrize("flags", [[], ["--yes"]])
def test_with_no_terminal_and_no_flag_it_shows_the_preview_and_stops(sample, renamed, run, flags):
    with cursor(sample):
        result = run("migrate", *flags, code=11)
        assert run.json("migrate", *flags, code=11)["error"]["kind"] == "cursor-running"
    assert "Fix the parser" in result.stdout
    assert "nothing was changed" in result.stderr
    assert "--on-quit" in result.stderr
    assert not record().exists()


def test_with_cursor_closed_it_is_made_at_once(sample, home, renamed, run):
    document = run.json("migrate", "--on-quit")
    assert (document["applied"], document["waiting"]) == (True, False)


def test_undo_cancels_it_and_only_one_waits(sample, home, renamed, run):
    sample.project("other")
    with cursor(sample):
        run("migrate", "--on-quit")
        process = waiter()
        assert run.json("migrate", "--on-quit")["waiting"]
        assert waiter() == process
        other = run("attach", renamed[1], "--to", home / "other", "--on-quit", code=1)
        assert "is waiting for Cursor to quit already" in other.stderr
        assert "Cancel the change" in run("undo").stdout
        until(lambda: has_ended(process))
    assert listed(sample.data, renamed[0].id) == {renamed[1]}
    assert run.json("log")["operations"] == []


def test_it_gives_up_at_its_time(sample, renamed, run, monkeypatch):
    monkeypatch.setattr(waiting, "MAX_WAIT_HOURS", 0)
    with cursor(sample):
        run("migrate", "--on-quit")
        until(lambda: json.loads(record().read_bytes())["stage"] == "failed")
        assert "NOT made" in run("chats").stderr
    assert listed(sample.data, renamed[0].id) == {renamed[1]}


def test_a_killed_process_is_reported(sample, renamed, run):
    with cursor(sample):
        run("migrate", "--on-quit")
        (process := waiter()).kill()
        until(lambda: has_ended(process))
        assert any("was ended" in each for each in run.json("log")["warnings"])


def test_a_repair_leaves_what_went_wrong_after_it_was_confirmed(sample, home, renamed, run):
    api = sample.project("code/api")
    stays = sample.chat(api)
    with cursor(sample):
        run("repair", "--on-quit")
        rename(home / "code/api", home / "code/server")
        unlisted = sample.chat(sample.project("code/web"), indexed=False)
    assert listed(sample.data, home / "code/shop") == {renamed[1]}
    assert listed(sample.data, api.id) == {stays}
    assert unlisted not in listed(sample.data, home / "code/web")


def test_a_plan_that_has_become_another_is_not_applied(sample, home, tmp_path, run):
    laptop = SampleHome(tmp_path / "laptop")
    app = laptop.project("app")
    laptop.chat(app)
    with cursor(sample):
        run("import", laptop.home, "--on-quit")
        laptop.chat(laptop.project("api"), "Of a project that was never previewed")
    result = run("chats")
    assert "No chat matches" in result.stdout
    assert "no longer do just what you confirmed" in result.stderr


def test_the_folder_itself_can_be_moved_from_inside_it(sample, home, run, monkeypatch):
    chat = sample.chat(sample.project("app"))
    with cursor(sample):
        monkeypatch.chdir(home / "app")
        run("migrate", ".", "../shop", "--move-folder", "--on-quit")
        monkeypatch.chdir(home)
    assert listed(sample.data, home / "shop") == {chat}


def test_a_record_of_version_1_is_read(sample, run):
    record().parent.mkdir(parents=True)
    shutil.copy(ROOT / "fixtures/waiting-v1.json", record())
    assert "After Cursor quit: Move 1 chat from /srv/work/app" in run("chats").stderr


def test_d_shows_the_fields_and_asks_again(sample, renamed, run, monkeypatch):
    monkeypatch.setattr(writing, "can_ask", lambda: True)
    plain = run("migrate", input="n\n", code=1).stdout
    assert not re.search(r"[0-9a-f]{8}|\brows?\b|composer", plain)
    assert "{app -> shop}" in run("migrate", input="d\ny\n").stdout
    assert listed(sample.data, Path.cwd()) == {renamed[1]}


def in_a_terminal(*answers):
    """Runs `cursorkit migrate`, and then closes the terminal as Cursor does on quitting."""
    import pty

    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(sys.executable, [sys.executable, "-m", "cursorkit", "migrate"])
    screen, waiting_answers = b"", list(answers)
    with suppress(OSError):
        while piece := os.read(terminal, 4096):
            screen += piece
            if screen.endswith(b"]: ") and not waiting_answers:
                break
            if screen.endswith(b"]: "):
                os.write(terminal, waiting_answers.pop(0))
    os.close(terminal)
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return re.sub(r"\r[^\n]*\r(?!\n)", "", screen.decode()).replace("\r\n", "\n")


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """Returns the file in which a stand-in for `cursor` notes how it was started."""
    noted = tmp_path / "opened"
    script = (
        f'#!/bin/sh\necho "$1,$VSCODE_IPC_HOOK_CLI" > "{noted}.part"; mv "{noted}.part" "{noted}"\n'
    )
    write(tmp_path / "bin/cursor", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("VSCODE_IPC_HOOK_CLI", "the window that has gone")
    return noted


@posix_only
def test_one_yes_is_enough_though_the_terminal_closes(sample, home, renamed, launcher):
    with cursor(sample):
        in_a_terminal(b"y\n")
    assert listed(sample.data, home / "code/shop") == {renamed[1]}
    assert not launcher.exists()


@linux_only
def test_the_readme_shows_what_really_happens(home, launcher, monkeypatch):
    sample = build_demo_home(home)
    monkeypatch.chdir(rename(home / "code/app", home / "code/shop"))
    with cursor(sample):
        screen = in_a_terminal(b"y\n", b"y\n")
    assert f"$ cursorkit migrate\n{screen}```" in (ROOT / "README.md").read_text(encoding="utf-8")
    until(launcher.exists)
    assert launcher.read_text() == f"{home / 'code/shop'},\n"
    assert len(listed(sample.data, home / "code/shop")) == 2


def test_undo_does_not_take_back_an_earlier_change_in_place_of_one_that_failed(
    sample, home, renamed, run, monkeypatch
):
    earlier = sample.chat(sample.project("code/api"))
    run("migrate", home / "code/api", rename(home / "code/api", home / "code/rest"), "--yes")
    with cursor(sample):
        run("migrate", "--on-quit")
        monkeypatch.chdir(home)
        rename(home / "code/shop", home / "code/store")
    said = run("chats").stderr
    assert "was NOT made" in said
    assert "shop is no longer there" in said
    assert [each["status"] for each in run.json("log")["operations"]] == ["not-made", "applied"]
    run("undo", "--yes")
    assert listed(sample.data, home / "code/rest") == {earlier}
    assert [each["status"] for each in run.json("log")["operations"]] == ["applied"]


def test_relative_paths_outlive_the_directory_that_they_were_typed_in(
    sample, home, renamed, run, monkeypatch
):
    (home / "code/here").mkdir()
    monkeypatch.chdir(home / "code/here")
    with cursor(sample):
        run("migrate", "../app", "../shop", "--on-quit")
        monkeypatch.chdir(home)
        rename(home / "code/here", home / "code/there")
    assert listed(sample.data, home / "code/shop") == {renamed[1]}
