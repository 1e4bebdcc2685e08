"""How the library tells its caller about progress and about trouble that did not stop it."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

Progress = Callable[[str, int, int], None]
"""Called with a label, the work done and the total. It may be called very often."""


def no_progress(label: str, done: int, total: int) -> None:
    """The default `Progress`."""


class Topic(Enum):
    """Marks a warning that matters to some commands only."""

    DELETED_CHATS = auto()
    INDEX_WITHOUT_CONTENT = auto()
    NOT_SEARCHED = auto()


@dataclass
class Warnings:
    """Collects warnings once each, in order, and the files that could not be read at all."""

    unreadable: dict[Path, str] = field(default_factory=dict)
    _messages: dict[str, Topic | str | None] = field(default_factory=dict)

    def add(self, message: str, topic: Topic | str | None = None) -> None:
        """`topic` may be the id of the one chat that it is about."""
        self._messages[message] = topic

    def about(self, topic: Topic) -> list[str]:
        return [message for message, each in self._messages.items() if each is topic]

    def drop(self, topic: Topic) -> None:
        for message in self.about(topic):
            del self._messages[message]

    def drop_other_chats(self, kept: Container[str]) -> None:
        self._messages = {
            m: topic
            for m, topic in self._messages.items()
            if type(topic) is not str or topic in kept
        }

    def add_unreadable(self, path: Path, message: str) -> None:
        """Record a whole file as lost to this run, which makes the result partial."""
        self.unreadable.setdefault(path, message)
        self.add(message)

    def update(self, other: "Warnings") -> None:
        self.unreadable |= other.unreadable
        self._messages |= other._messages

    def rewrite(self, change: Callable[[str], str]) -> None:
        """Pass every warning so far through `change`, as to mask secrets in them."""
        self.unreadable = {path: change(message) for path, message in self.unreadable.items()}
        self._messages = {change(message): topic for message, topic in self._messages.items()}

    @property
    def messages(self) -> list[str]:
        return list(self._messages)
