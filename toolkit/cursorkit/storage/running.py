"""Tells whether a Cursor that uses one data directory is running."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from cursorkit.errors import UnreadableError
from cursorkit.storage.files import decode_text, read_small
from cursorkit.storage.layout import Layout
from cursorkit.storage.locate import default_data_directories

_EXECUTABLE = re.compile(r"cursor( nightly|-nightly)?(\.exe)?|cursor.*\.appimage", re.IGNORECASE)
_WSL_WINDOWS_DATA = re.compile(r"/mnt/[a-z]/Users/[^/]+/AppData/Roaming/Cursor")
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
                )


def _ask(process: Any, detail: str) -> Any:
    """None if the system won't say. Windows refuses single questions about some processes."""
    try:
        return process.as_dict([detail])[detail]
    except OSError:
        return None


def running_cursor(layout: Layout) -> str | None:
    """Evidence that Cursor has this data open, in words; None if there is none."""
    data = os.path.realpath(layout.data_directory)
    lock = layout.data_directory / "code.lock"
    locked_by, locked_at = None, 0.0
    with suppress(OSError, ValueError, UnreadableError):
        locked_by = int(decode_text(read_small(lock)).lstrip("\ufeff")) or None
        locked_at = lock.stat().st_mtime
    for process in list_processes(locked_by):
        directories = _data_directories(process) if _is_cursor(process) else []
        if data in map(os.path.realpath, directories):
            return f"process {process.pid}"
        # A lock that was copied with the data names a Cursor that uses another directory, and
        # one left by a crash may name a process that started later.
        is_holder = process.pid == locked_by and not directories
        if is_holder and process.started <= locked_at + _CLOCK_SLACK_SECONDS:
            return f"process {process.pid}, named in {lock}"
    if locked_by and _WSL_WINDOWS_DATA.match(data) and _runs_on_windows_side(locked_by):
        return f"Windows process {locked_by}, named in {lock}"
    return None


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
        for argument, following in pairwise([*process.arguments, ""]):
            name, _, value = argument.partition("=")
            if name == "--user-data-dir":
                chosen = Path(value or following)
                return [chosen, *portable] if chosen.is_absolute() else []
    home = _home_in(environment)
    if not home and not process.is_ours:
        return []
    return [*default_data_directories(environment, Path(home or Path.home())), *portable]


def _home_in(environment: Mapping[str, str]) -> str | None:
    return environment.get("USERPROFILE") or environment.get("HOME")


def _runs_on_windows_side(pid: int) -> bool:
    """From WSL, Windows processes show only through Windows's own tool. In doubt, say yes."""
    command = ["tasklist.exe", "/FI", f"PID eq {pid}", "/NH"]
    try:
        listing = subprocess.run(command, capture_output=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return True
    return b"cursor" in listing.lower()
