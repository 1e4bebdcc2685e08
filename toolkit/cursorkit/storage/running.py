"""Tells whether a Cursor that uses one data directory is running."""

import os
import platform
import re
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from cursorkit.errors import UnreadableError
from cursorkit.paths.platform import Platform
from cursorkit.storage import host
from cursorkit.storage.files import decode_text, read_small
from cursorkit.storage.layout import DATABASE_NAME, Layout
from cursorkit.storage.locate import default_data_directories

_EXECUTABLE = re.compile(r"cursor( nightly|-nightly)?(\.exe)?|cursor.*\.appimage", re.IGNORECASE)
_DRIVE_MOUNT = re.compile(r"(/mnt|/mnt/host|/cygdrive)?/[A-Za-z]/")
_DRIVE_FILE_SYSTEMS = ("drvfs", "9p", "virtiofs")
_WINDOWS_DATA = re.compile(r"/AppData/Roaming/Cursor( Nightly)?$", re.IGNORECASE)
LOCK_NAME = "code.lock"
_CLOCK_SLACK_SECONDS = 5


@dataclass(frozen=True)
class Process:
    pid: int
    executable: str
    arguments: list[str] = field(default_factory=list)
    started: float = 0.0
    environment: dict[str, str] = field(default_factory=dict)
    is_ours: bool = True
    """It belongs to the current user."""
    open_files: list[str] = field(default_factory=list)
    """Known only of the process that a lock names."""


def list_processes(also: int | None) -> Iterator[Process]:
    """Every process named like Cursor, and the one whose pid is `also`."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess):
            name = _ask(process, "name") or (_ask(process, "cmdline") or [""])[0]
            if process.pid != also and "cursor" not in name.lower():
                continue
            if _ask(process, "status") != psutil.STATUS_ZOMBIE:
                names = [_ask(process, "exe") or "", name]
                yield Process(
                    process.pid,
                    next(filter(_is_cursors_executable, names), names[0] or names[1]),
                    _ask(process, "cmdline") or [],
                    _ask(process, "create_time") or 0.0,
                    _ask(process, "environ") or {},
                    _ask(process, "username") in (None, psutil.Process().username()),
                    _open_files(process) if process.pid == also else [],
                )


def _open_files(process: Any) -> list[str]:
    # Windows can hang while it lists them, and itself refuses to move a file that is open.
    return [] if os.name == "nt" else [each.path for each in _ask(process, "open_files") or ()]


def holders(files: Collection[Path]) -> dict[Path, int]:
    """The id of a process that has the file open, for each of `files` that has one."""
    import psutil

    wanted = {os.path.realpath(file): file for file in files}
    found: dict[Path, int] = {}
    for process in psutil.process_iter() if wanted else ():
        with suppress(psutil.NoSuchProcess):
            found |= {wanted[name]: process.pid for name in _open_files(process) if name in wanted}
    return found


def _ask(process: Any, detail: str) -> Any:
    """None if the system won't say. Windows refuses single questions about some processes."""
    try:
        return process.as_dict([detail])[detail]
    except OSError:
        return None


def _read_lock(data_directory: Path) -> tuple[int | None, float]:
    """The process that `code.lock` names, and when it was written."""
    lock = data_directory / LOCK_NAME
    with suppress(OSError, ValueError, UnreadableError):
        return int(decode_text(read_small(lock)).lstrip("\ufeff")) or None, lock.stat().st_mtime
    return None, 0.0


def running_cursor(layout: Layout) -> str | None:
    """Evidence that Cursor has this data open, in words; None if there is none."""
    data = os.path.realpath(layout.data_directory)
    lock = layout.data_directory / LOCK_NAME
    locked_by, locked_at = _read_lock(layout.data_directory)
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
    return any(_read_lock(directory)[0] == process.pid for directory in used)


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
    return _is_cursors_executable(process.executable) and not is_helper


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
