"""One installation's data, open for reading."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Self

from cursorkit.chats.build import build_catalog
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.store import ChatStore
from cursorkit.format.model import Conversation, Message, State, Workspace
from cursorkit.reporting import Progress, Warnings, no_progress
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.locate import locate
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.reader import Reader


class Profile:
    """One installation's data, open for reading.

    Use it as a context manager, so that its private copies are removed.
    """

    def __init__(
        self, layout: Layout, *, no_copy: bool = False, progress: Progress = no_progress
    ) -> None:
        self.layout = layout
        self.progress, self._no_copy = progress, no_copy
        self.warnings = Warnings()
        frozen = layout.kind is DataKind.SNAPSHOT
        self.reader = Reader(no_copy=no_copy, frozen=frozen, progress=progress)
        for other in layout.other_installations:
            self.warnings.add(f"There is more Cursor data in {other}. Give it to --data to use it.")
        for source in layout.left_out:
            self.warnings.add(f"The snapshot {layout.root} is partial: it lacks {source}.")

    @cached_property
    def catalog(self) -> Catalog:
        return build_catalog(self.layout, self.reader.open, self.warnings, self.progress)

    @cached_property
    def chats(self) -> ChatStore:
        return ChatStore(self.catalog, self.reader.open, self.warnings)

    @property
    def global_database(self) -> Database | None:
        """None if there is none that can be read."""
        path = self.layout.global_database
        is_readable = path and path.exists() and path not in self.warnings.unreadable
        return self.reader.open(path) if path and is_readable else None

    @contextmanager
    def open_other(self, data: str | os.PathLike[str]) -> Iterator["Profile"]:
        """Other data, read in the same way. Its warnings become this profile's."""
        other = open_data(data, no_copy=self._no_copy, progress=self.progress)
        try:
            with other:
                yield other
        finally:
            self.warnings.update(other.warnings)

    def catalog_of(self, database: Path) -> Catalog:
        """Of one other file, such as a backup. Its copy is removed again."""
        try:
            catalog = build_catalog(locate(database), self.reader.open, Warnings(), self.progress)
            catalog.measure()
            return catalog
        finally:
            self.reader.discard(database)

    def integrity_problem(self, database: Path, *, deep: bool) -> str | None:
        """The first that SQLite's own check finds. Raises `UnreadableError`."""
        problems = self.reader.open(database).integrity_problems(deep=deep)
        return problems[0].splitlines()[-1] if problems else None

    def workspaces(self) -> Iterator[Workspace]:
        return iter(self.catalog.workspaces.values())

    def conversations(self) -> Iterator[Conversation]:
        """Every conversation but the deleted ones."""
        self.catalog.measure()
        chats = self.catalog.conversations.values()
        return (chat.fullest for chat in chats if chat.state is not State.DELETED)

    def messages(self, conversation: Conversation | str) -> Iterator[Message]:
        """The messages of a conversation, given itself or its id, in their true order."""
        if isinstance(conversation, str):
            conversation = self.catalog.find_chat(conversation).fullest
        return self.chats.messages(conversation)

    def forget(self) -> None:
        """Drop the copies and the catalog, so that the next read sees the data as it is then."""
        self.reader.release()
        for name in ("catalog", "chats"):
            self.__dict__.pop(name, None)

    def close(self) -> None:
        self.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None:
                self.reader.check_unchanged()
        finally:
            self.close()


def open_data(
    data: str | os.PathLike[str] | None = None,
    *,
    no_copy: bool = False,
    progress: Progress = no_progress,
) -> Profile:
    """Open this user's Cursor data, or whatever `--data` would accept."""
    return Profile(locate(data), no_copy=no_copy, progress=progress)
