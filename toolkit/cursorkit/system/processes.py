"""The processes of this machine, as far as the system lets us see them."""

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
    pid: int
    executable: str
    arguments: list[str] = field(default_factory=list)
    started: float = 0.0
    environment: dict[str, str] = field(default_factory=dict)
    is_ours: bool = True
    """It belongs to the current user."""
    open_files: list[str] = field(default_factory=list)
    """Known only of the process that was asked for by its pid."""
    name: str = ""


def _open_files(process: Any) -> list[str]:
    # Windows can hang while it lists them, and itself refuses to move a file that is open.
    return [] if os.name == "nt" else [each.path for each in _ask(process, "open_files") or ()]


def holders(files: Collection[Path]) -> dict[Path, int]:
    """Maps each of `files` that another program has open to the pid of one such program.

    This process and its helpers don't count.
    """
    if not files:
        return {}
    return dict(find_holdings(list(files), cache(_is_another_program)))


def _is_another_program(pid: int) -> bool:
    return pid != os.getpid() and not _is_our_helper(pid)


def _is_our_helper(pid: int) -> bool:
    """Looks at all its ancestors, since on Windows a launcher may stand between us and it."""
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


def _ask(process: Any, detail: str) -> Any:
    """None if the system won't say. Windows refuses single questions about some processes."""
    try:
        return process.as_dict([detail])[detail]
    except OSError:
        return None


def find_processes(name_part: str, also: int | None) -> Iterator[Process]:
    """The live ones whose name holds `name_part`, and the one whose pid is `also`."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess):
            name = _ask(process, "name") or (_ask(process, "cmdline") or [""])[0]
            if process.pid != also and name_part not in name.lower():
                continue
            if _ask(process, "status") != psutil.STATUS_ZOMBIE:
                yield Process(
                    process.pid,
                    _ask(process, "exe") or name,
                    _ask(process, "cmdline") or [],
                    _ask(process, "create_time") or 0.0,
                    _ask(process, "environ") or {},
                    _ask(process, "username") in (None, psutil.Process().username()),
                    _open_files(process) if process.pid == also else [],
                    name,
                )


def started_at(pid: int) -> float | None:
    """None unless the process is alive. With its pid, this tells it from any later one."""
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
    """The process outlives this one and its terminal, and has no window."""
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
        with suppress(PermissionError):  # a job may forbid leaving it
            return start(creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        return start(creationflags=flags)
    else:  # noqa: RET505 (mypy follows only this form)
        return start(start_new_session=True)
