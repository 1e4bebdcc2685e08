"""Defines the interface that every form of the chat index implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, Protocol

from cursorkit.format.model import Attribution, Format, Source
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row, Rows, Scalar
from cursorkit.text.jsontext import BadJsonError, Json


class RowWriter(Rows, Protocol):
    """Reads a database's rows and plans changes to them. It writes nothing to the database."""

    def set_index_row(self, table: str, row: Row, columns: dict[str, Scalar] | None = None) -> None:
        """Adds or replaces an index row, and sets those of `columns` that its table has."""

    def drop(self, table: str, key: str) -> None:
        """Removes an index row."""

    def edit_json(
        self, table: str, key: str, edit: Callable[[Json], Json], *, create: bool = False
    ) -> bool:
        """Replaces a row's JSON value with `edit(value)`.

        Returns False if the row is damaged, or if it is absent and `create` is off. With `create`,
        an absent row starts as an empty object.
        """

    def rename(self, table: str, key: str, new_key: str) -> None:
        """Gives a row a new key, unless that key is taken."""

    def note_damaged(self, table: str, key: str, error: BadJsonError) -> None:
        """Reports that a row is left unchanged because its value is damaged."""


class Entry(NamedTuple):
    """Holds one chat's entry in one index."""

    chat_id: str
    header: dict[str, Json]
    workspace_id: str | None
    source: Source
    listed_under: str | None = None
    """The workspace id that a window filters on, if the index stores it apart from the header.

    It is "" if that column is empty, and None if the index has no such column.
    """

    @property
    def is_split(self) -> bool:
        """Returns True if the entry's header and its workspace column name different workspaces."""
        return self.listed_under is not None and self.listed_under != (self.workspace_id or "")

    @property
    def workspaces(self) -> frozenset[str]:
        """Returns the ids of the workspaces that the entry's header and column name."""
        return frozenset(filter(None, (self.workspace_id, self.listed_under)))


HeaderEdit = Callable[[Entry], Json]


class Index(ABC):
    """Reads and edits one form of the index that ties chats to workspaces.

    A header that is given to a global index must name its workspace, as `headers.bound` sets it.
    """

    attribution: Attribution
    is_global: bool
    """True if the index is in the global database. Otherwise each workspace has its own."""
    format = Format.INLINE
    """The format of a chat whose messages are stored inside its entry in this index."""

    @abstractmethod
    def holds(self, table: str, key: str) -> bool:
        """Returns True if the row with this table and key is part of the index."""

    @abstractmethod
    def entries(
        self, rows: Rows, workspace_id: str | None = None, only: Collection[str] | None = None
    ) -> Iterator[Entry]:
        """Yields the index's entries, or with `only` just the entries of those chats.

        `workspace_id` names the workspace that owns the database, if it is not the global one.
        """

    @abstractmethod
    def exists(self, rows: Rows) -> bool:
        """Returns True if the database has this index, even an empty one."""

    @abstractmethod
    def put(self, editor: RowWriter, headers: Mapping[str, Json]) -> bool:
        """Adds or replaces each chat's entry. Returns False if the index is too damaged to edit."""

    @abstractmethod
    def remove(self, editor: RowWriter, chat_ids: Collection[str]) -> None:
        """Removes the chats' entries from the index."""

    @abstractmethod
    def rebind(self, editor: RowWriter, chat_ids: Collection[str], edit: HeaderEdit) -> set[str]:
        """Applies `edit` to the chats' existing entries. Returns the chats with a damaged entry."""

    def is_active(self, rows: Rows) -> bool:
        """Returns True if the Cursor that last wrote the database reads this index.

        A newer index that is also active takes precedence.
        """
        return self.exists(rows)

    def unite(self, present: Json, incoming: Json) -> Json:
        """Merges the two values of an index row that both of two merging workspaces have.

        By default the destination's value, `present`, is kept.
        """
        return present

    def chat_of(self, key: str) -> str | None:
        """Returns the id of the chat that an index row describes, if each chat has its own row."""
        return None

    def chats_beginning(self, rows: Rows, start: str) -> list[str] | None:
        """Returns the listed chat ids that begin with `start`.

        Returns None if finding them would mean reading every entry.
        """
        return None

    def note_skipped(self, rows: Rows, warnings: Warnings) -> None:  # noqa: B027
        """Adds a warning for each damaged row or entry that `entries` skips."""
