"""Lets the library tell its caller about progress, and about problems that did not stop it."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

Progress = Callable[[str, int, int], None]
"""A callback that takes a label, the work done and the total. It may be called very often."""


def no_progress(label: str, done: int, total: int) -> None:
    """Ignores a progress report. This is the default `Progress` callback."""


class Topic(Enum):
    """Marks a warning that matters to some commands only."""

    DELETED_CHATS = auto()
    INDEX_WITHOUT_CONTENT = auto()
    NOT_SEARCHED = auto()


@dataclass
class Warnings:
    """Collects warnings once each, in order, and the files that could not be read at all."""

    unreadable: dict[Path, str] = field(default_factory=dict)
    unsound: list[str] = field(default_factory=list)
    """The warnings that say that a snapshot, an archive or a packed file is altered or damaged."""
    _messages: dict[str, Topic | str | None] = field(default_factory=dict)
    _mask: Callable[[str], str] = field(default=str, compare=False, repr=False)

    def add(self, message: str, topic: Topic | str | None = None) -> None:
        """Records a warning. `topic` is a `Topic`, or the id of the one chat that it is about."""
        self._messages[self._mask(message)] = topic

    def about(self, topic: Topic) -> list[str]:
        """Returns the warnings that were added with this topic."""
        return [message for message, added_as in self._messages.items() if added_as is topic]

    def drop(self, topic: Topic) -> None:
        """Removes the warnings that were added with this topic."""
        for message in self.about(topic):
            del self._messages[message]

    def drop_other_chats(self, kept: Container[str]) -> None:
        """Removes each warning that is about a single chat whose id is not in `kept`."""
        self._messages = {
            message: topic
            for message, topic in self._messages.items()
            if type(topic) is not str or topic in kept
        }

    def add_unreadable(self, path: Path, message: str) -> None:
        """Records that a whole file could not be read, which makes the result partial."""
        self.unreadable.setdefault(path, self._mask(message))
        self.add(message)

    def add_unsound(self, message: str) -> None:
        """Records that evidence is not as it was captured, so that no result can be relied on."""
        if self._mask(message) not in self.unsound:
            self.unsound.append(self._mask(message))
        self.add(message)

    @property
    def serious(self) -> list[str]:
        """Returns the warnings that make a result partial or unreliable."""
        return [*self.unsound, *self.unreadable.values()]

    def clear(self) -> None:
        """Removes every warning, as when the damaged file that they describe is being replaced."""
        self.unreadable.clear()
        self.unsound.clear()
        self._messages.clear()

    def update(self, other: "Warnings") -> None:
        """Adds all the warnings and unreadable files that `other` has collected."""
        mask = self._mask
        self.unreadable |= {path: mask(message) for path, message in other.unreadable.items()}
        self.unsound = list(dict.fromkeys([*self.unsound, *map(mask, other.unsound)]))
        self._messages |= {mask(message): topic for message, topic in other._messages.items()}

    def mask_with(self, mask: Callable[[str], str]) -> None:
        """Takes the secrets out of every warning so far, and out of each later one."""
        self._mask = mask
        self.rewrite(mask)

    def rewrite(self, change: Callable[[str], str]) -> None:
        """Passes every warning so far through `change`."""
        self.unsound = list(map(change, self.unsound))
        self.unreadable = {path: change(message) for path, message in self.unreadable.items()}
        self._messages = {change(message): topic for message, topic in self._messages.items()}

    @property
    def messages(self) -> list[str]:
        """Returns the text of every warning, in the order in which they were added."""
        return list(self._messages)
