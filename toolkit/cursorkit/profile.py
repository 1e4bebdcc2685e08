"""One installation's data, open for reading."""

import os
from collections.abc import Iterator
from functools import cached_property
from types import TracebackType
from typing import Self

from cursorkit.history.build import build_catalog
from cursorkit.history.catalog import Catalog
from cursorkit.history.messages import read_messages
from cursorkit.history.model import Conversation, Message, State, Workspace
from cursorkit.reporting import Progress, Warnings, no_progress
from cursorkit.storage.layout import DataKind, Layout
from cursorkit.storage.locate import locate
from cursorkit.storage.reader import Reader


class Profile:
    """Use it as a context manager, so that its private copies are removed."""

    def __init__(
        self, layout: Layout, *, no_copy: bool = False, progress: Progress = no_progress
    ) -> None:
        self.layout = layout
        self.progress = progress
        self.warnings = Warnings()
        self.wants_sizes = True
        """Off, the catalog skips its pass over the tables, and has no byte counts."""
        frozen = layout.kind is DataKind.SNAPSHOT
        self.reader = Reader(no_copy=no_copy, frozen=frozen, progress=progress)
        for other in layout.other_installations:
            self.warnings.add(f"There is more Cursor data in {other}. Give it to --data to use it.")
        for source in layout.left_out:
            self.warnings.add(f"The snapshot {layout.root} is partial: it lacks {source}.")

    @cached_property
    def catalog(self) -> Catalog:
        return build_catalog(
            self.layout, self.reader.open, self.warnings, self.progress, sizes=self.wants_sizes
        )

    def workspaces(self) -> Iterator[Workspace]:
        return iter(self.catalog.workspaces.values())

    def conversations(self) -> Iterator[Conversation]:
        """Every conversation but the deleted ones."""
        chats = self.catalog.conversations.values()
        return (chat for chat in chats if chat.state is not State.DELETED)

    def messages(self, conversation: Conversation | str) -> Iterator[Message]:
        """The messages of a conversation, given itself or its id, in their true order."""
        if isinstance(conversation, str):
            conversation = self.catalog.find_chat(conversation)
        return read_messages(conversation, self.reader.open, self.warnings)

    def forget(self) -> None:
        """Drop the copies and the catalog, so that the next read sees the data as it is then."""
        self.reader.release()
        self.__dict__.pop("catalog", None)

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
