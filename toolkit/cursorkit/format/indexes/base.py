"""What every form of the chat index can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, Protocol

from cursorkit.format.model import Attribution, Format, Source
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row, Rows, Scalar
from cursorkit.text.jsontext import BadJsonError, Json


class RowWriter(Rows, Protocol):
    """Rows that can be changed. Nothing is written: the changes are planned."""

    def set_index_row(
        self, table: str, row: Row, columns: dict[str, Scalar] | None = None
    ) -> None: ...

    def drop(self, table: str, key: str) -> None: ...

    def edit_json(
        self, table: str, key: str, edit: Callable[[Json], Json], *, create: bool = False
    ) -> bool: ...

    def rename(self, table: str, key: str, new_key: str) -> None: ...

    def note_damaged(self, table: str, key: str, error: BadJsonError) -> None: ...


class Entry(NamedTuple):
    """One chat's entry in one index."""

    chat_id: str
    header: dict[str, Json]
    workspace_id: str | None
    source: Source
    listed_under: str | None = None
    """What a window filters on, where the index stores that apart from the header; "" for none."""

    @property
    def is_split(self) -> bool:
        return self.listed_under is not None and self.listed_under != (self.workspace_id or "")

    @property
    def workspaces(self) -> frozenset[str]:
        return frozenset(filter(None, (self.workspace_id, self.listed_under)))


HeaderEdit = Callable[[Entry], Json]


class Index(ABC):
    """One era's way of tying chats to workspaces.

    A header that is given to a global index names its workspace, as `headers.bound` sets it.
    """

    attribution: Attribution
    is_global: bool
    """It is in the global database. Otherwise each workspace's database has its own."""
    format = Format.INLINE
    """Of a chat whose messages are in its entry."""

    @abstractmethod
    def holds(self, table: str, key: str) -> bool:
        """Whether a row is part of this index."""

    @abstractmethod
    def entries(
        self, rows: Rows, workspace_id: str | None = None, only: Collection[str] | None = None
    ) -> Iterator[Entry]:
        """`workspace_id` is that of the workspace whose database this is."""

    @abstractmethod
    def exists(self, rows: Rows) -> bool:
        """Whether the database keeps this index, however empty."""

    @abstractmethod
    def put(self, editor: RowWriter, headers: Mapping[str, Json]) -> bool:
        """Set each chat's entry. False if the index is too damaged to take them."""

    @abstractmethod
    def remove(self, editor: RowWriter, chat_ids: Collection[str]) -> None: ...

    @abstractmethod
    def rebind(self, editor: RowWriter, chat_ids: Collection[str], edit: HeaderEdit) -> set[str]:
        """Change the entries that those chats have. Returns the chats whose entry is damaged."""

    def is_active(self, rows: Rows) -> bool:
        """Whether the Cursor that last wrote this database reads it, unless a newer one is."""
        return self.exists(rows)

    def unite(self, present: Json, incoming: Json) -> Json:
        """One of its rows, which two workspaces that are being merged both have."""
        return present

    def chat_of(self, key: str) -> str | None:
        """The one chat that a row of this index is about, if it has a row for each."""
        return None

    def chats_beginning(self, rows: Rows, start: str) -> list[str] | None:
        """None unless it can tell without reading every entry."""
        return None

    def note_skipped(self, rows: Rows, warnings: Warnings) -> None:  # noqa: B027
        """Name what `entries` passes over."""
