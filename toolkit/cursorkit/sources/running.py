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
from cursorkit.sources.locate import default_data_directories
from cursorkit.system import host
from cursorkit.system.files import read_json
from cursorkit.system.processes import Process, find_processes, holders, name_of, start_detached

_EXECUTABLE = re.compile(r"cursor( nightly|-nightly)?(\.exe)?|cursor.*\.appimage", re.IGNORECASE)
_DRIVE_MOUNT = re.compile(r"(/mnt|/mnt/host|/cygdrive)?/[A-Za-z]/")
_DRIVE_FILE_SYSTEMS = ("drvfs", "9p", "virtiofs")
_WINDOWS_DATA = re.compile(r"/AppData/Roaming/Cursor( Nightly)?$", re.IGNORECASE)
LOCK_NAME = "code.lock"
_CLOCK_SLACK_SECONDS = 5


def list_processes(also: int | None) -> Iterator[Process]:
    return find_processes("cursor", also)


class CursorLock(NamedTuple):
    """The process that `code.lock` names, and when it was written."""

    pid: int | None = None
    written: float = 0.0


def read_lock(data_directory: Path) -> CursorLock:
    lock = data_directory / LOCK_NAME
    with suppress(OSError, ValueError, TypeError, OverflowError, UnreadableError):
        return CursorLock(int(read_json(lock)) or None, lock.stat().st_mtime)
    return CursorLock()


def running_cursor(
    layout: Layout, earlier: CursorLock | None = None, *, any_program: bool = True
) -> str | None:
    """Returns evidence, in words, that this data is in use; None if there is none.

    Cursor removes its lock before it ends, so whoever waits for that gives the `earlier` one.
    Any program that has a database open counts too. Without `any_program`, only the lock and the
    processes named like Cursor are looked at, which is quicker.
    """
    evidence = _evidence_of_cursor(layout, earlier)
    if evidence is None and any_program:
        return evidence_of_open_database(layout)
    return evidence


def evidence_of_open_database(layout: Layout) -> str | None:
    """Names another program that has the global database or a workspace's open."""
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
    data = os.path.realpath(layout.data_directory)
    lock = layout.data_directory / LOCK_NAME
    present = read_lock(layout.data_directory)
    locked_by, locked_at = present if present.pid else earlier or present
    for process in list_processes(locked_by):
        directories = _data_directories(process) if _is_cursor(process) else []
        if data in map(os.path.realpath, directories):
            return f"process {process.pid}"
        # A lock that a crash left may name some program that started later.
        is_later = process.started > locked_at + _CLOCK_SLACK_SECONDS
        is_holder = process.pid == locked_by and (_is_cursor(process) or not is_later)
        if is_holder and not _locks_other_data(process, directories, data):
            return f"process {process.pid}, named in {lock}"
    if not _is_on_windows_drive(data):
        return None
    if locked_by:
        runs = _runs_on_windows_side(f"PID eq {locked_by}")
        doubt = "; tasklist.exe did not answer, so if Cursor is closed, delete that file"
        evidence = f"Windows process {locked_by}, named in {lock}{doubt if runs is None else ''}"
        return None if runs is False else evidence
    is_running = _WINDOWS_DATA.search(data) and _runs_on_windows_side("IMAGENAME eq Cursor*")
    return "on the Windows side" if is_running else None


def _locks_other_data(process: Process, directories: list[Path], data: str) -> bool:
    """Whether the lock is provably a copy: the same lock lies in the data that it does use."""
    databases = [Path(name) for name in process.open_files if Path(name).name == DATABASE_NAME]
    if any(database.is_relative_to(data) for database in databases):
        return False
    used = [*directories, *(parent for database in databases for parent in database.parents)]
    return any(read_lock(directory).pid == process.pid for directory in used)


def _is_on_windows_drive(path: str) -> bool:
    """As seen from WSL, where a drive can be mounted anywhere."""
    if host.platform() is not Platform.LINUX:
        return False
    is_wsl = "microsoft" in platform.release().lower()
    is_mounted = is_wsl and (host.file_system(Path(path)) or "") in _DRIVE_FILE_SYSTEMS
    return is_mounted or _DRIVE_MOUNT.match(path) is not None


def _is_cursors_executable(path: str) -> bool:
    return _EXECUTABLE.fullmatch(re.split(r"[/\\]", path)[-1]) is not None


def _is_cursor(process: Process) -> bool:
    """The editor's main process. Its helpers carry `--type=`, or run as plain Node."""
    is_helper = any("--type=" in argument for argument in process.arguments)
    is_helper |= bool(process.environment.get("ELECTRON_RUN_AS_NODE"))
    return any(map(_is_cursors_executable, (process.executable, process.name))) and not is_helper


def _data_directories(process: Process) -> list[Path]:
    """Where this Cursor keeps its data; empty if we can't tell."""
    environment: Mapping[str, str] = process.environment
    if process.is_ours and not _home_in(environment):  # Chromium overwrites its own on Linux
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
        for number, argument in enumerate(process.arguments, 1):
            name, _, value = argument.partition("=")
            if name == "--user-data-dir":
                # Chromium joins its arguments on Linux, so a space may or may not end the path.
                words = filter(None, [value, *process.arguments[number:]])
                chosen = [Path(each) for each in accumulate(words, lambda a, b: f"{a} {b}")]
                return [*chosen, *portable] if chosen and chosen[0].is_absolute() else []
    home = _home_in(environment)
    if not home and not process.is_ours:
        return []
    return [*default_data_directories(environment, Path(home or Path.home())), *portable]


def _home_in(environment: Mapping[str, str]) -> str | None:
    return environment.get("USERPROFILE") or environment.get("HOME")


def _runs_on_windows_side(condition: str) -> bool | None:
    """From WSL, Windows processes show only through Windows's own tool. None if that fails."""
    command = ["tasklist.exe", "/FI", condition, "/NH"]
    try:
        listing = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return re.search(rb"(?i)cursor( nightly)?\.exe", listing) is not None


_KEPT = ("VSCODE_PORTABLE", "VSCODE_APPDATA")


def find_launcher() -> Path | None:
    """On Windows the program itself: its `cursor.cmd` would let a shell read the folder's name."""
    found = shutil.which("cursor")
    places = [Path(found)] if found and "remote-cli" not in found else []
    if host.platform() is Platform.WINDOWS:
        local = host.variable("LOCALAPPDATA")
        folders = [*(Path(found).parents[:4] if found else ()), local and local / "Programs/cursor"]
        places = [folder / "Cursor.exe" for folder in folders if folder]
    elif host.platform() is Platform.MACOS:
        inside = "Applications/Cursor.app/Contents/Resources/app/bin/cursor"
        places += [Path("/", inside), Path.home() / inside]
    return next(filter(Path.is_file, places), None)


def launch(launcher: Path, arguments: Sequence[str]) -> None:
    """Without the variables by which a terminal in Cursor talks to the Cursor that has gone."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT or not name.startswith(("VSCODE_", "ELECTRON_"))
    }
    start_detached([os.fspath(launcher), *arguments], Path.home(), environment)
