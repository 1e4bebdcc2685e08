import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from cursorkit.sources import running
from cursorkit.sources.layout import APPLICATION_DATA
from cursorkit.sources.locate import locate
from cursorkit.sources.running import find_running_cursor
from cursorkit.system import host
from cursorkit.system.processes import Process
from tests.homes import Home, write
from tests.support import linux_only
from tests.system.holding import held_open, sees_open_files

MAC = "/Applications/Cursor.app/Contents/MacOS/Cursor"


@pytest.fixture
def own(home):
    return Home(home, APPLICATION_DATA[host.platform()] / "Cursor")


@pytest.fixture
def other(tmp_path):
    return Home(tmp_path / "portable/data", "user-data")


@pytest.fixture
def blocks(monkeypatch):
    def blocks(home, *processes):
        monkeypatch.setattr(running, "list_processes", lambda also: iter(processes))
        return find_running_cursor(locate(home.data)) is not None

    return blocks


@pytest.mark.parametrize(
    "executable",
    [
        MAC,
        "/Applications/Cursor Nightly.app/Contents/MacOS/Cursor Nightly",
        "C:\\Users\\u\\AppData\\Local\\Programs\\cursor\\Cursor.exe",
        "/usr/share/cursor/cursor",
        "/opt/Cursor-3.1.0-x86_64.AppImage",
    ],
)
def test_the_editor_blocks_its_own_data_and_no_copy_of_it(own, other, blocks, executable):
    assert blocks(own, Process(7, executable))
    assert not blocks(other, Process(7, executable))


@pytest.mark.parametrize(
    "process",
    [
        Process(7, "/System/Library/XPCServices/CursorUIViewService"),
        Process(7, "/usr/bin/cursorkit"),
        Process(7, "/usr/bin/cursor-agent"),
        Process(7, "/usr/bin/vim", ["vim", "cursor"]),
        Process(7, "/usr/bin/cursor", ["cursor", "--type=crashpad-handler"]),
        Process(7, "/usr/bin/cursor", environment={"ELECTRON_RUN_AS_NODE": "1"}),
        Process(7, MAC, environment={"HOME": "/Users/else"}, is_ours=False),
        Process(7, MAC, is_ours=False),
    ],
)
def test_other_processes_do_not_block(own, blocks, process):
    assert not blocks(own, process)


def test_a_cursor_with_a_data_directory_of_its_own(own, other, blocks):
    for arguments in (["--user-data-dir", str(other.data)], [f"--user-data-dir={other.data}"]):
        assert blocks(other, Process(7, MAC, [MAC, *arguments]))
        assert not blocks(own, Process(7, MAC, [MAC, *arguments]))


def test_a_portable_cursor(other, blocks, tmp_path):
    assert blocks(other, Process(7, str(tmp_path / "portable/Cursor.exe")))
    ignored = [MAC, f"--user-data-dir={tmp_path}"]
    assert blocks(other, Process(7, MAC, ignored, environment={"VSCODE_PORTABLE": str(other.root)}))
    beside_the_app = Home(tmp_path / "cursor-portable-data", "user-data")
    assert blocks(beside_the_app, Process(7, str(tmp_path / "Cursor.app/Contents/MacOS/Cursor")))


def test_an_overwritten_environment_is_taken_to_be_like_ours(tmp_path, blocks, monkeypatch):
    monkeypatch.setenv("VSCODE_APPDATA", str(tmp_path))
    assert blocks(Home(tmp_path, "Cursor"), Process(7, "cursor", environment={"rest": "of title"}))


def test_a_lock_counts_only_while_its_process_lives(other, blocks):
    write(other.data / "code.lock", "7")
    assert blocks(other, Process(7, "electron"))
    assert not blocks(other)
    assert not blocks(other, Process(7, "electron", started=time.time() + 3600))


def test_a_copied_lock_does_not_block_the_copy(own, other, blocks):
    for each in (own, other):
        write(each.data / "code.lock", "7")
    assert not blocks(other, Process(7, MAC))


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_lock_that_names_a_live_process_however_it_was_saved(other, encoding):
    write(other.data / "code.lock", f"\r\n{os.getpid()} \r\n".encode(encoding))
    assert f"process {os.getpid()}, named in" in find_running_cursor(locate(other.data))


@pytest.mark.parametrize("content", ["", "0", "-1", "pid", "9" * 30, b"\xff\xfe\xff"])
def test_a_lock_that_names_no_process(other, content):
    write(other.data / "code.lock", content)
    assert find_running_cursor(locate(other.data)) is None


def test_a_lock_goes_stale_when_its_process_ends(other):
    command = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        write(other.data / "code.lock", str(process.pid))
        assert find_running_cursor(locate(other.data))
    assert find_running_cursor(locate(other.data)) is None


@linux_only
def test_a_real_portable_process_is_found_by_its_executable(other, tmp_path):
    program = shutil.copy("/bin/sh", tmp_path / "portable/cursor")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", "echo; read x"], executable=program, **pipes) as process:
        process.stdout.readline()
        assert find_running_cursor(locate(other.data)) == f"process {process.pid}"


@pytest.mark.parametrize(
    "arguments",
    [[], ["--user-data-dir=/my", "data"], ["--user-data-dir", "relative"]],
    ids=["it alone has XDG_CONFIG_HOME", "a space", "a relative path"],
)
def test_a_live_lock_counts_whatever_we_guess_of_the_arguments(own, other, blocks, arguments):
    write(other.data / "code.lock", "7")
    assert blocks(other, Process(7, "/usr/share/cursor/cursor", ["cursor", *arguments]))


def test_open_files_say_which_of_two_locks_is_the_copy(own, other, blocks):
    for each in (own, other):
        write(each.data / "code.lock", "7")
    database = os.path.realpath(other.data / "User/globalStorage/state.vscdb")
    assert blocks(other, Process(7, MAC, open_files=[database]))


def test_a_data_directory_with_a_space_and_no_lock(tmp_path, blocks):
    spaced = Home(tmp_path, "my data")
    assert blocks(spaced, Process(7, MAC, f"cursor --user-data-dir={spaced.data} x".split(" ")))


@linux_only
@pytest.mark.parametrize(
    "place", ["/mnt/c/users/me/appdata/roaming/cursor", "/c/Users/me/Cursor", "/mnt/d/CursorData"]
)
@pytest.mark.parametrize(
    ("answer", "is_running"), [("echo Cursor.exe 7", True), ("exit 1", True), ("echo INFO", False)]
)
def test_from_wsl_windows_is_asked_about_any_drive(
    other, tmp_path, monkeypatch, place, answer, is_running
):
    write(other.data / "code.lock", "4000007")
    write(tmp_path / "bin/tasklist.exe", f"#!/bin/sh\n{answer}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    layout = locate(other.data)
    monkeypatch.setattr(os.path, "realpath", lambda path: place)
    assert bool(find_running_cursor(layout)) == is_running


@linux_only
def test_in_wsl_a_drive_may_be_mounted_anywhere(other, monkeypatch):
    write(other.data / "code.lock", "4000007")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("platform.release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    assert find_running_cursor(locate(other.data)) is None
    monkeypatch.setattr(host, "file_system", lambda path: "9p")
    assert "delete that file" in find_running_cursor(locate(other.data))


@sees_open_files
@pytest.mark.parametrize("which", ["global", "workspace"])
def test_an_idle_program_of_any_name_counts_while_it_has_a_database_open(other, which):
    other.workspace()
    (of_workspace,) = other.data.glob("User/workspaceStorage/*/state.vscdb")
    database = other.database if which == "global" else of_workspace
    layout = locate(other.data)
    with held_open(database) as pid:
        name = psutil.Process(pid).name()
        assert find_running_cursor(layout) == f"process {pid}, {name}, has {database} open"
        assert find_running_cursor(layout, any_program=False) is None
    assert find_running_cursor(layout) is None


def test_a_program_that_has_other_data_open_does_not_count(own, other):
    with held_open(own.database):
        assert find_running_cursor(locate(other.data)) is None


@sees_open_files
@pytest.mark.parametrize("linked", ["User", "User/globalStorage/state.vscdb"])
def test_a_database_counts_wherever_a_symlink_leads(other, tmp_path, linked):
    link = other.data / linked
    link.symlink_to(link.rename(tmp_path / "moved"))
    with held_open(other.database.resolve()) as pid:
        assert find_running_cursor(locate(other.data)).startswith(f"process {pid}, ")


@sees_open_files
def test_our_own_connection_counts_only_for_a_process_that_we_start(other):
    script = (
        "import sys; from cursorkit.sources import locate, running;"
        "print(running.find_running_cursor(locate.locate(sys.argv[1])))"
    )
    with closing(sqlite3.connect(other.database)) as connection:
        connection.execute("SELECT count(*) FROM ItemTable").fetchall()
        assert find_running_cursor(locate(other.data)) is None
        answer = subprocess.check_output([sys.executable, "-c", script, other.data], text=True)
    assert answer.startswith(f"process {os.getpid()}, ")
