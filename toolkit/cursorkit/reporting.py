"""How the library tells its caller about progress and about trouble that did not stop it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

Progress = Callable[[str, int, int], None]
"""Called with a label, the work done and the total. It may be called very often."""


def no_progress(label: str, done: int, total: int) -> None:
    """The default `Progress`."""


@dataclass
class Warnings:
    """Collects warnings once each, in order, and the files that could not be read at all."""

    unreadable: dict[Path, str] = field(default_factory=dict)
    _messages: dict[str, None] = field(default_factory=dict)

    def add(self, message: str) -> None:
        self._messages[message] = None

    def add_unreadable(self, path: Path, message: str) -> None:
        """Record a whole file as lost to this run, which makes the result partial."""
        self.unreadable.setdefault(path, message)
        self.add(message)

    def rewrite(self, change: Callable[[str], str]) -> None:
        """Pass every warning so far through `change`, as to mask secrets in them."""
        self.unreadable = {path: change(message) for path, message in self.unreadable.items()}
        self._messages = dict.fromkeys(map(change, self._messages))

    @property
    def messages(self) -> list[str]:
        return list(self._messages)
