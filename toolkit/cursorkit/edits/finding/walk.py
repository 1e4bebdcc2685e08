"""A bounded walk over folders that a lost project could be."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

# Each of these could be a project itself, so it is looked at; nothing under it is.
_NOT_ENTERED = frozenset(
    """node_modules bower_components vendor venv site-packages __pycache__ target build dist out
    Pods DerivedData Library AppData Applications Windows System Caches cache snap proc sys dev
    usr lib lib64 $RECYCLE.BIN""".split()  # noqa: SIM905
)


class Folder(NamedTuple):
    path: str
    names: list[str]
    """Its entries. Empty where it was not entered."""


class Walker:
    """Visits folders, the nearest first. It enters no symlink, so a loop can't trap it."""

    def __init__(self) -> None:
        self._depth_left: dict[str, int] = {}
        self.was_cut_short: list[str] = []

    def walk(self, root: str, depth: int, most: int) -> Iterator[Folder]:
        queue, visited = deque([(root, depth)]), 0
        while queue:
            path, left = queue.popleft()
            seen = self._depth_left.get(path)
            if seen is not None and seen >= left:
                continue
            if (visited := visited + 1) > most:
                self.was_cut_short.append(root)
                return
            self._depth_left[path] = left
            entries = _entries(path) if left >= 0 else []
            if seen is None or seen < 0:
                yield Folder(path, [entry.name for entry in entries])
            for entry in entries if left > 0 else ():
                with suppress(OSError):
                    if entry.is_dir():
                        queue.append((entry.path, left - 1 if _may_enter(entry) else -1))


def _entries(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []


def _may_enter(entry: os.DirEntry[str]) -> bool:
    if entry.name in _NOT_ENTERED or entry.name.startswith(".") or entry.is_symlink():
        return False
    return os.name != "nt" or not getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0)
