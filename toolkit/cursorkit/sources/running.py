"""Tells whether any program is using a data directory, and starts Cursor again."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from cursorkit.errors import UnreadableError
from cursorkit.paths.location import Platform
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import DATABASE_NAME, Layout
from cursorkit.sources.locate import default_data_directories, is_another_editors
from cursorkit.system import host
from cursorkit.system.files import open_source, read_json
from cursorkit.system.processes import Process, find_processes, holders, name_of, start_detached

_EXECUTABLE = re.compile(r"cursor( nightly|-nightly)?(\.exe)?|cursor.*\.appimage", re.IGNORECASE)
_DRIVE_MOUNT = re.compile(r"(/mnt|/mnt/host|/cygdrive)?/[A-Za-z]/")
_DRIVE_FILE_SYSTEMS = ("drvfs", "9p", "virtiofs")
_WINDOWS_DATA = re.compile(r"/AppData/Roaming/Cursor( Nightly)?$", re.IGNORECASE)
LOCK_NAME = "code.lock"
_CLOCK_SLACK_SECONDS = 5
_LINUX_LAUNCHERS = ("/usr/share/cursor/bin/cursor", "/opt/cursor/bin/cursor")
_LAUNCHER_SCRIPT_BYTES = 16_384
_VARIABLES_KEPT_AT_LAUNCH = ("VSCODE_PORTABLE", "VSCODE_APPDATA")


def list_processes(also: int | None) -> Iterator[Process]:
    """Yields the running processes named like Cursor, and the process whose pid is `also`."""
    return find_processes("cursor", also)


class CursorLock(NamedTuple):
    """Holds the process id in Cursor's `code.lock` file, and the time when the file was written."""

    pid: int | None = None
    written: float = 0.0


def read_lock(data_directory: Path) -> CursorLock:
    """Reads a data directory's `code.lock`. A missing or damaged file gives a lock with no pid."""
    lock_file = data_directory / LOCK_NAME
    with suppress(OSError, ValueError, TypeError, OverflowError, UnreadableError):
        pid = int(read_json(lock_file)) or None
        return CursorLock(pid, lock_file.stat().st_mtime)
    return CursorLock()


def find_running_cursor(
    layout: Layout, earlier: CursorLock | None = None, *, any_program: bool = True
) -> str | None:
    """Returns evidence, in words, that Cursor's data is in use, or None if there is none.

    Cursor removes its lock before it ends, so a caller that waits for the end passes the lock that
    it read `earlier`. Any program that has a database open counts too. Without `any_program`, only
    the lock and the processes named like Cursor are looked at, which is quicker.
    """
    evidence = _evidence_of_cursor(layout, earlier)
    if evidence is None and any_program:
        return evidence_of_open_database(layout)
    return evidence


def evidence_of_open_database(layout: Layout) -> str | None:
    """Describes another program that has the global database or a workspace's open, if any has."""
    directories = layout.workspace_directories(Warnings())
    databases = [layout.workspace_database(directory) for directory in directories]
    if layout.global_database:
        databases.insert(0, layout.global_database)
    for database, pid in holders(databases).items():
        if name := name_of(pid):
            return f"process {pid}, {name}, has {database} open"
        return f"process {pid} has {database} open"
    return None


def _evidence_of_cursor(layout: Layout, earlier: CursorLock | None) -> str | None:
    """Describes a Cursor process that uses this data, judging by the lock and the process list."""
    data_directory = os.path.realpath(layout.data_directory)
    lock_file = layout.data_directory / LOCK_NAME
    lock = read_lock(layout.data_directory)
    if not lock.pid and earlier is not None:
        lock = earlier
    for process in list_processes(lock.pid):
        is_cursor = _is_cursor_main_process(process)
        directories = _data_directories_of(process) if is_cursor else []
        if data_directory in map(os.path.realpath, directories):
            return f"process {process.pid}"
        # A lock that a crash left may name some program that started later.
        started_after_lock = process.started > lock.written + _CLOCK_SLACK_SECONDS
        holds_lock = process.pid == lock.pid and (is_cursor or not started_after_lock)
        if holds_lock and not _is_lock_a_copy(process, directories, data_directory):
            return f"process {process.pid}, named in {lock_file}"
    if not _is_on_windows_drive(data_directory):
        return None
    if lock.pid:
        is_running = _runs_on_windows_side(f"PID eq {lock.pid}")
        if is_running is False:
            return None
        evidence = f"Windows process {lock.pid}, named in {lock_file}"
        if is_running is None:
            evidence += "; tasklist.exe did not answer, so if Cursor is closed, delete that file"
        return evidence
    if _WINDOWS_DATA.search(data_directory) and _runs_on_windows_side("IMAGENAME eq Cursor*"):
        return "on the Windows side"
    return None


def _is_lock_a_copy(process: Process, directories: list[Path], data_directory: str) -> bool:
    """Returns True if the lock in `data_directory` was provably copied from other data.

    The proof is that the process has no database open there, and that a lock with its pid lies in
    the data that it does use.
    """
    databases = [Path(name) for name in process.open_files if Path(name).name == DATABASE_NAME]
    if any(database.is_relative_to(data_directory) for database in databases):
        return False
    in_use = [*directories, *(parent for database in databases for parent in database.parents)]
    return any(read_lock(directory).pid == process.pid for directory in in_use)


def _is_on_windows_drive(path: str) -> bool:
    """Returns True if a path in WSL lies on a Windows drive, which may be mounted anywhere."""
    if host.platform() is not Platform.LINUX:
        return False
    is_wsl = "microsoft" in platform.release().lower()
    is_mounted = is_wsl and (host.file_system(Path(path)) or "") in _DRIVE_FILE_SYSTEMS
    return is_mounted or _DRIVE_MOUNT.match(path) is not None


def _is_cursor_executable(path: str) -> bool:
    """Returns True if a path's file name is that of Cursor's program on any operating system."""
    file_name = re.split(r"[/\\]", path)[-1]
    return _EXECUTABLE.fullmatch(file_name) is not None


def _is_cursor_main_process(process: Process) -> bool:
    """Returns True if a process is the editor itself, and not one of its helpers.

    A helper has a `--type=` argument, or runs as plain Node.
    """
    if any("--type=" in argument for argument in process.arguments):
        return False
    if process.environment.get("ELECTRON_RUN_AS_NODE"):
        return False
    return _is_cursor_executable(process.executable) or _is_cursor_executable(process.name)


def _data_directories_of(process: Process) -> list[Path]:
    """Returns the directories in which a Cursor process may keep its data, or none if unknown."""
    environment: Mapping[str, str] = process.environment
    # On Linux, Chromium overwrites its environment. Ours stands in if the user is the same.
    if process.is_ours and not _home_in(environment):
        environment = {**os.environ, **environment}
    executable = Path(process.executable)
    portable = [executable.parent / "data" / "user-data"]
    portable += [
        bundle.parent / "cursor-portable-data" / "user-data"
        for bundle in executable.parents
        if bundle.suffix == ".app"
    ]
    # Portable mode and VSCODE_APPDATA both win over --user-data-dir.
    if not any(map(environment.get, ("VSCODE_PORTABLE", "VSCODE_APPDATA"))):
        for next_index, argument in enumerate(process.arguments, 1):
            name, _, value = argument.partition("=")
            if name == "--user-data-dir":
                # Chromium joins its arguments on Linux, so a space may or may not end the path.
                words = filter(None, [value, *process.arguments[next_index:]])
                spellings = accumulate(words, lambda joined, word: f"{joined} {word}")
                candidates = [Path(spelling) for spelling in spellings]
                if candidates and candidates[0].is_absolute():
                    return [*candidates, *portable]
                return []
    home = _home_in(environment)
    if not home and not process.is_ours:
        return []
    return [*default_data_directories(environment, Path(home or Path.home())), *portable]


def _home_in(environment: Mapping[str, str]) -> str | None:
    """Returns the home directory that a process's environment variables name."""
    return environment.get("USERPROFILE") or environment.get("HOME")


def _runs_on_windows_side(condition: str) -> bool | None:
    """Asks `tasklist.exe` whether a Cursor that matches a filter is running on Windows.

    From WSL, Windows processes show only through that tool. Returns None if the tool fails.
    """
    command = ["tasklist.exe", "/FI", condition, "/NH"]
    try:
        listing = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return re.search(rb"(?i)cursor( nightly)?\.exe", listing) is not None


def find_launcher() -> Path | None:
    """Returns the program that starts Cursor on this machine, if one can be found.

    The application itself comes before any `cursor` on the PATH, which may be only the command-line
    agent's. On Windows it is `Cursor.exe`, since `cursor.cmd` would let a shell interpret the name
    of the folder to open.
    """
    found = (shutil.which("cursor", path=directory) for directory in os.get_exec_path())
    on_path = [Path(file) for file in found if file]
    if host.platform() is Platform.WINDOWS:
        folders = [folder for file in on_path for folder in file.parents[:4]]
        if local_app_data := host.path_from_environment("LOCALAPPDATA"):
            folders.append(local_app_data / "Programs/cursor")
        candidates = [folder / "Cursor.exe" for folder in folders]
    elif host.platform() is Platform.MACOS:
        in_bundle = "Applications/Cursor.app/Contents/Resources/app/bin/cursor"
        candidates = [
            Path("/", in_bundle),
            Path.home() / in_bundle,
            *filter(_opens_editor, on_path),
        ]
    else:
        image = host.path_from_environment("APPIMAGE")
        candidates = [image] if image and _is_cursor_executable(str(image)) else []
        candidates += [*map(Path, _LINUX_LAUNCHERS), *filter(_opens_editor, on_path)]
    return next(filter(os.path.isfile, candidates), None)


def _opens_editor(program: Path) -> bool:
    """Returns False for a `cursor` that belongs to a remote window or to the command-line agent."""
    try:
        with open_source(program) as file:
            start = file.read(_LAUNCHER_SCRIPT_BYTES)
    except OSError:
        return False
    is_agents = (
        re.search(rb"cursor[- ]agent|/agent\b", start) and b"ELECTRON_RUN_AS_NODE" not in start
    )
    return not (is_agents or "remote-cli" in program.parts)


def launch(launcher: Path, arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
    """Starts Cursor as a detached process.

    Its environment lacks the variables by which a terminal inside Cursor talks to the editor, since
    they refer to the Cursor that has quit.
    """
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _VARIABLES_KEPT_AT_LAUNCH or not name.startswith(("VSCODE_", "ELECTRON_"))
    }
    portable = host.path_from_environment("VSCODE_PORTABLE")
    if portable and is_another_editors(portable):
        del environment["VSCODE_PORTABLE"]
    return start_detached([os.fspath(launcher), *arguments], Path.home(), environment)
