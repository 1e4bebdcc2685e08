"""What Windows does differently: open files, long paths, device names, code pages."""

import json
import os
import shutil
import string
import subprocess
import sys
import time

import pytest

from cursorkit.sample import builder as rows
from cursorkit.system import disk
from cursorkit.system.files import native_path
from cursorkit.system.locks import try_lock
from tests.support import contents, listed, windows_only

TITLE = "Überprüfung 日本語 🙂"


def cursorkit(*arguments, stdin=subprocess.DEVNULL):
    """As another process, on pipes, with no encoding chosen for it."""
    environment = {
        k: v for k, v in os.environ.items() if k not in ("PYTHONIOENCODING", "PYTHONUTF8")
    }
    command = [sys.executable, "-m", "cursorkit", *map(str, arguments)]
    return subprocess.run(command, stdin=stdin, capture_output=True, env=environment, check=False)


@pytest.fixture
def moved(sample, home):
    """A renamed project's old and new folder, its chat and that chat's transcript."""
    app = sample.project("code/app")
    chat = sample.chat(app, TITLE, [rows.user(TITLE), rows.assistant("Done.")])
    transcript = sample.transcript(app, chat, TITLE, "Done.")
    return home / "code/app", (home / "code/app").rename(home / "code/shop"), chat, transcript


@windows_only
def test_a_pipe_gets_utf_8_whatever_the_code_page(moved):
    for arguments in (["chats"], ["search", "日本語"], ["show", moved[2]]):
        assert TITLE in cursorkit(*arguments).stdout.decode("utf-8"), arguments
    assert json.loads(cursorkit("chats", "--json").stdout)["conversations"][0]["title"] == TITLE


def test_csv_on_a_pipe_has_no_blank_lines(moved):
    lines = cursorkit("chats", "--format", "csv").stdout.splitlines()
    assert len(lines) == 2


def test_the_null_device_is_no_terminal_to_ask_on(moved, home):
    before = contents(home)
    done = cursorkit("migrate", *moved[:2])
    assert (done.returncode, b"Add --yes" in done.stderr) == (1, True)
    assert contents(home) == before


@windows_only
def test_a_file_that_another_program_holds_stops_a_migration_until_it_is_closed(moved, sample, run):
    old, new, chat, transcript = moved
    (held,) = sample.storage.glob("*/workspace.json")
    before = contents(sample.home)
    with pytest.MonkeyPatch.context() as patch, held.open("rb"):
        # Windows also refuses to rename the folders above an open file; Wine does not.
        patch.setattr(os, "rename", _refusing_above(held))
        patch.setattr(time, "sleep", lambda seconds: None)
        assert "Close the program" in run("migrate", old, new, "--yes", code=1).stderr
    run("migrate", old, new, "--yes")
    assert listed(sample.data, new) == {chat}
    assert not transcript.exists()
    run("undo", "--yes")
    assert contents(sample.home) == before


def _refusing_above(held):
    rename = os.rename

    def refusing(source, target):
        if held.is_relative_to(source):
            raise OSError(0, "Access is denied", str(source), 5, str(target))
        rename(source, target)

    return refusing


@windows_only
def test_a_file_is_replaced_once_a_scanner_lets_go(tmp_path, monkeypatch):
    path = tmp_path / "storage.json"
    path.write_bytes(b"old")
    with path.open("rb") as scanner:
        monkeypatch.setattr(time, "sleep", lambda seconds: scanner.close())
        disk.write_file(path, b"new")
        assert scanner.closed
    assert path.read_bytes() == b"new"


def test_paths_of_over_260_characters_are_moved_captured_and_put_back(sample, home, tmp_path):
    parent = "/".join(["a-folder-with-a-long-name"] * 2)
    app = sample.project(f"{parent}/app")
    chat = sample.chat(app)
    transcript = sample.transcript(app, chat, "Hello", "Done.")
    deep = native_path(transcript.parent) / "subagents" / f"{'s' * 150}.jsonl"
    deep.parent.mkdir()
    deep.write_bytes(transcript.read_bytes())
    assert len(str(deep)) > 300
    new = (home / parent / "app").rename(home / parent / "shop")
    before = contents(home)

    assert cursorkit("snapshot", tmp_path / "snap").returncode == 0
    assert cursorkit("verify", tmp_path / "snap").returncode == 0
    assert len(list((tmp_path / "snap").rglob(deep.name))) == 1
    assert cursorkit("migrate", home / parent / "app", new, "--yes").returncode == 0
    (found,) = home.rglob(deep.name)
    assert found.parents[3].name.endswith("-shop")
    assert cursorkit("undo", "--yes").returncode == 0
    assert contents(home) == before


def test_chats_named_like_devices_are_exported_as_files(sample, run, tmp_path):
    app = sample.project("app")
    for name in ("CON", "nul", "aux.txt", "COM1", "a:b?*", "dot."):
        sample.chat(app, name, chat_id=name.replace(":", ""))
    run("export", tmp_path / "out")
    files = list((tmp_path / "out").rglob("*.md"))
    assert len(files) == 6
    assert all(file.is_file() and file.stat().st_size for file in files)


@windows_only
@pytest.mark.parametrize("command", ["report", "snapshot", "export", "recover"])
def test_a_device_as_the_destination_is_no_success(moved, command):
    done = cursorkit(command, "NUL")
    assert done.returncode in (1, 2), done.stdout
    assert b"Traceback" not in done.stderr


@windows_only
def test_paths_are_taken_in_any_case_with_either_slash_or_with_no_drive(moved, sample, run):
    old, new, chat, _ = moved
    run("migrate", old.as_posix().upper() + "/", str(new)[2:].swapcase(), "--yes")
    assert listed(sample.data, new) == {chat}


@windows_only
def test_a_folder_on_a_drive_that_is_not_there_is_no_problem(sample, run):
    drive = next(
        letter for letter in string.ascii_lowercase[12:] if not os.path.exists(f"{letter}:/")
    )
    sample.chat(sample.open(f"{drive}:/code/app"))
    assert run.json("doctor")["findings"] == []


@windows_only
def test_a_running_cursor_exe_stops_a_write(moved, run, home, tmp_path):
    program = shutil.copyfile(os.environ["COMSPEC"], tmp_path / "Cursor.exe")
    before = contents(home)
    command = [program, "/d", "/c", sys.executable, "-c", "print(flush=True);input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        refusal = run("migrate", *moved[:2], "--yes", code=11).stderr
        process.communicate(b"\r\n")
    assert f"process {process.pid}" in refusal
    assert contents(home) == before


def test_a_lock_keeps_out_another_process_and_dies_with_its_holder(tmp_path):
    script = "from cursorkit.system.locks import *; try_lock(Path('lock')); print(); input()"
    command = [sys.executable, "-u", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert try_lock(tmp_path / "lock") is None
        holder.kill()
    descriptor = try_lock(tmp_path / "lock")
    assert descriptor is not None
    os.close(descriptor)


KILLED_AFTER_STEP = """
import os, sys
from cursorkit.change.journal import Journal
from cursorkit.cli.main import main
step, record = int(sys.argv.pop(1)), Journal.record_steps
Journal.record_steps = lambda self, n: os._exit(9) if self.steps_done == step else record(self, n)
main()
"""


@windows_only
@pytest.mark.parametrize("step", range(6))
def test_a_killed_migration_is_finished_and_undone(moved, sample, run, step):
    """The tests that kill at every write need `fork`."""
    old, new, chat, _ = moved
    before = contents(sample.home)
    command = [sys.executable, "-c", KILLED_AFTER_STEP, str(step), "migrate", old, new, "--yes"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 9
    run("migrate", old, new, "--yes")
    assert listed(sample.data, new) == {chat}
    run("undo", "--yes")
    assert contents(sample.home) == before
