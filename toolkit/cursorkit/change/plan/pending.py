"""Models the file system as it will be after some steps that have not run yet."""

import os
from pathlib import Path

from cursorkit.change.plan.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    MakeDirectory,
    Move,
    RemoveFile,
    Step,
    WriteFile,
)
from cursorkit.system.files import files_in


class PlannedFilesystem:
    """Says what will be at a path once the steps so far have run."""

    def __init__(self) -> None:
        self._count = 0
        # Keyed by text: on Windows two paths that differ in case are equal, and we rename those.
        self._events: dict[str, list[tuple[int, Path | None]]] = {}
        """By path, the step at which something arrived and its origin, or None if it left."""
        self._created: set[Path] = set()
        self._filled: set[str] = set()

    def record(self, step: Step) -> None:
        """Takes the effect of one more step into account."""
        self._count += 1
        if isinstance(step, Move):
            self._events.setdefault(str(step.path), []).append((self._count, None))
            if step.target:
                self._events.setdefault(str(step.target), []).append((self._count, step.path))
                self._filled.add(str(step.target.parent))
        elif isinstance(step, RemoveFile):
            self._events.setdefault(str(step.path), []).append((self._count, None))
        elif isinstance(step, MakeDirectory | WriteFile | AddFile | CreateDatabase | EditRows):
            self._created.add(step.path)
            self._filled.add(str(step.path.parent))

    def forget(self, directory: Path) -> None:
        """Treats a directory as gone, because it is known to end up empty and be removed."""
        self.record(Move(directory))

    def locate(self, path: Path) -> Path | None:
        """Returns where the thing that will be at `path` is now, or None if there is none yet."""
        before = self._count + 1
        while self._events:
            events = [
                (when, place, origin)
                for place in (path, *path.parents)
                for when, origin in self._events.get(str(place), ())
                if when < before
            ]
            if not events:
                break
            before, place, origin = max(events, key=lambda event: event[0])
            if origin is None:
                return None
            path = origin / path.relative_to(place)
        return path if os.path.lexists(path) else None

    def exists(self, path: Path) -> bool:
        """Returns True if something will be at a path after the steps so far."""
        return path in self._created or self.locate(path) is not None

    def is_emptied(self, directory: Path) -> bool:
        """Returns True if all that is in a directory will have left, and nothing will have come."""
        return str(directory) not in self._filled and not any(map(self.locate, directory.iterdir()))

    def files_under(self, directory: Path) -> list[Path]:
        """Returns the files that are in a directory now, and will still be there."""
        return list(filter(self.locate, map(directory.joinpath, files_in(directory))))
