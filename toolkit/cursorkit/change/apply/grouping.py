"""Groups the file steps of a long operation, so that each group is synced and recorded once.

After an interruption, any step of a group may or may not have run, and all are run again. So no
step of a group may disturb what an earlier one has done.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cursorkit.change.plan.steps import (
    AddFile,
    CreateDatabase,
    MakeDirectory,
    Move,
    RemoveDirectory,
    RemoveFile,
    Step,
    WriteFile,
)

FEWEST_STEPS = 40
"""A shorter operation gains next to nothing by groups."""


class _Group:
    """Tracks the paths that the steps of one group touch."""

    def __init__(self) -> None:
        self._steps: dict[Path, Step] = {}
        self._removed_under: set[Path] = set()
        self._used_under: set[Path] = set()

    def takes(self, step: Step) -> bool:
        """Adds a step and returns True, unless it is no file step or depends on an earlier one."""
        paths = _paths_of(step)
        if not paths or any(self._is_in_the_way(step, path) for path in paths):
            return False
        is_removal = isinstance(step, RemoveDirectory | RemoveFile)
        for path in paths:
            self._steps[path] = step
            (self._removed_under if is_removal else self._used_under).update(path.parents)
        return True

    def _is_in_the_way(self, step: Step, path: Path) -> bool:
        """Returns True if an earlier step has touched a path, or something above or under it.

        It may have made a directory above the path, or removed something in a directory that goes.
        """
        if path in self._steps or path in self._used_under:
            return True
        if path in self._removed_under and not isinstance(step, RemoveDirectory):
            return True
        above = filter(None, map(self._steps.get, path.parents))
        return not all(isinstance(earlier, MakeDirectory) for earlier in above)


def _paths_of(step: Step) -> list[Path]:
    """Returns the paths that a step touches, or none if it must run by itself."""
    if isinstance(step, Move):
        return [] if step.is_project else list(filter(None, (step.path, step.target)))
    kinds = (MakeDirectory, RemoveDirectory, WriteFile, AddFile, CreateDatabase, RemoveFile)
    return [step.path] if isinstance(step, kinds) else []


def is_long(steps: Sequence[Step]) -> bool:
    """Returns True if an operation has so many steps that it pays to group them."""
    return len(steps) >= FEWEST_STEPS


def groups_of(steps: Sequence[Step], start: int, *, one_by_one: bool) -> Iterator[range]:
    """Yields the numbers of the steps from `start` on, in the groups in which they are run."""
    one_by_one = one_by_one or not is_long(steps)
    while start < len(steps):
        end, group = start, _Group()
        while not one_by_one and end < len(steps) and group.takes(steps[end]):
            end += 1
        end = max(end, start + 1)
        yield range(start, end)
        start = end
