"""The processes of this machine, as far as the system lets us see them."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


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
