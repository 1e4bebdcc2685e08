"""Finds, inspects and starts processes on this machine, as far as the system allows."""

import os
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from cursorkit.system import workers
from cursorkit.system.open_files import find_holdings


@dataclass(frozen=True)
class Process:
    """A running process, with the details that the system was willing to give."""

    pid: int
    executable: str
    arguments: list[str] = field(default_factory=list)
    started: float = 0.0
    environment: dict[str, str] = field(default_factory=dict)
    is_ours: bool = True
    """True if the process belongs to the current user, or if its owner is unknown."""
    open_files: list[str] = field(default_factory=list)
    """The paths of its open files. Filled in only for a process that was asked for by pid."""
    name: str = ""


def _open_files(process: Any) -> list[str]:
    """Returns the paths of the files that a psutil process has open, or none on Windows."""
    if os.name == "nt":
        # Windows can hang while it lists them, and itself refuses to move a file that is open.
        return []
    open_files = _attribute_of(process, "open_files") or ()
    return [file.path for file in open_files]


def holders(files: Collection[Path]) -> dict[Path, int]:
    """Maps each of `files` that another program has open to the pid of one such program.

    This process and its helpers don't count.
    """
    if not files:
        return {}
    return dict(find_holdings(list(files), cache(_is_another_program)))


def _is_another_program(pid: int) -> bool:
    """Returns True unless a pid is that of this process or of one of its helpers."""
    return pid != os.getpid() and not _is_our_helper(pid)


def _is_our_helper(pid: int) -> bool:
    """Returns True if a pid is that of a helper process that this process started.

    It checks all ancestors, since on Windows a launcher may stand between the two.
    """
    import psutil

    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        if any(workers.__name__ in argument for argument in process.cmdline()):
            return any(ancestor.pid == os.getpid() for ancestor in process.parents())
    return False


def name_of(pid: int) -> str | None:
    """Returns the name of a process, or None if it has ended or the system won't say."""
    import psutil

    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).name() or None
    return None


def _attribute_of(process: Any, attribute: str) -> Any:
    """Returns one attribute of a psutil process, or None if the system won't say.

    Windows refuses single attributes of some processes.
    """
    try:
        return process.as_dict([attribute])[attribute]
    except OSError:
        return None


def find_processes(name_part: str, also: int | None) -> Iterator[Process]:
    """Yields the live processes whose name contains `name_part`, and the one with pid `also`."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess):
            name = _attribute_of(process, "name")
            if not name:
                arguments = _attribute_of(process, "cmdline")
                name = arguments[0] if arguments else ""
            if process.pid != also and name_part not in name.lower():
                continue
            if _attribute_of(process, "status") != psutil.STATUS_ZOMBIE:
                yield Process(
                    pid=process.pid,
                    executable=_attribute_of(process, "exe") or name,
                    arguments=_attribute_of(process, "cmdline") or [],
                    started=_attribute_of(process, "create_time") or 0.0,
                    environment=_attribute_of(process, "environ") or {},
                    is_ours=_attribute_of(process, "username")
                    in (None, psutil.Process().username()),
                    open_files=_open_files(process) if process.pid == also else [],
                    name=name,
                )


def started_at(pid: int) -> float | None:
    """Returns when a process started, or None unless it is alive.

    Together with the pid, this tells the process from any later one.
    """
    import psutil

    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    return None


def start_detached(
    command: Sequence[str],
    directory: Path,
    environment: Mapping[str, str],
    stdin: IO[bytes] | None = None,
) -> subprocess.Popen[Any]:
    """Starts a process that has no window, and that outlives this process and its terminal."""
    start = partial(
        subprocess.Popen,
        command,
        cwd=directory,
        env=environment,
        stdin=stdin or subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with suppress(PermissionError):  # a Windows job object may forbid breaking away from it
            return start(creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        return start(creationflags=flags)
    else:  # noqa: RET505 (mypy follows only this form)
        return start(start_new_session=True)
