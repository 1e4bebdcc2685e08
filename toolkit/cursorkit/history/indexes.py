"""Each form of the chat index, behind the same few methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, Protocol

from cursorkit.history import families, index
from cursorkit.history.model import Attribution
from cursorkit.jsontext import Json, as_dict, as_list, as_text, dig, try_parse
from cursorkit.storage.database import HEADERS, ITEMS, Row, Rows, Scalar, text_row


class RowWriter(Rows, Protocol):
    def hold(self, table: str, row: Row, columns: dict[str, Scalar] | None = None) -> None: ...

    def drop(self, table: str, key: str) -> None: ...

    def edit_json(
        self, table: str, key: str, edit: Callable[[Json], Json], *, create: bool = False
    ) -> bool: ...


class Entry(NamedTuple):
    """One chat's entry in one index."""

    chat_id: str
    header: dict[str, Json]
    workspaces: frozenset[str]
    """The ids that it lists the chat under. A header whose column and JSON differ has two."""


class Index(ABC):
    attribution: Attribution
    is_global: bool
    """It is in the global database. Otherwise each workspace's database has its own."""

    @abstractmethod
    def holds(self, table: str, key: str) -> bool:
        """Whether a row is part of this index."""

    @abstractmethod
    def entries(
        self, rows: Rows, workspace_id: str | None, only: Collection[str] | None = None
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


def _bound_to(header: Json) -> str | None:
    return as_text(dig(header, "workspaceIdentifier", "id"))


class HeaderTable(Index):
    attribution = Attribution.HEADER_TABLE
    is_global = True

    def holds(self, table: str, key: str) -> bool:
        return table == HEADERS

    def entries(
        self, rows: Rows, workspace_id: str | None, only: Collection[str] | None = None
    ) -> Iterator[Entry]:
        for chat_id in list(rows.keys(HEADERS)) if only is None else only:
            if row := rows.get(HEADERS, chat_id):
                header = as_dict(try_parse(row.value))
                column = rows.columns(HEADERS, chat_id, ["workspaceId"]).get("workspaceId")
                named = filter(None, (_bound_to(header), as_text(column)))
                yield Entry(chat_id, header, frozenset(named))

    def exists(self, rows: Rows) -> bool:
        return rows.has(HEADERS)

    def put(self, editor: RowWriter, headers: Mapping[str, Json]) -> bool:
        for chat_id, header in headers.items():
            editor.hold(HEADERS, text_row(chat_id, header), index.derived_columns(chat_id, header))
        return True

    def remove(self, editor: RowWriter, chat_ids: Collection[str]) -> None:
        for chat_id in chat_ids:
            editor.drop(HEADERS, chat_id)


class _JsonList(Index):
    """An array of entries in one row."""

    key: str
    member = "allComposers"
    id_member = "composerId"

    def holds(self, table: str, key: str) -> bool:
        return (table, key) == (ITEMS, self.key)

    def _listing(self, rows: Rows) -> Json:
        row = rows.get(ITEMS, self.key)
        return try_parse(row and row.value)

    def entries(
        self, rows: Rows, workspace_id: str | None, only: Collection[str] | None = None
    ) -> Iterator[Entry]:
        listing = self._listing(rows)
        for chat_id, header in index.listed_headers(listing, self.member, self.id_member):
            if only is None or chat_id in only:
                owner = _bound_to(header) if self.is_global else workspace_id
                yield Entry(chat_id, header, frozenset([owner] if owner else []))

    def exists(self, rows: Rows) -> bool:
        return isinstance(dig(self._listing(rows), self.member), list)

    def put(self, editor: RowWriter, headers: Mapping[str, Json]) -> bool:
        def edit(listing: Json) -> Json:
            new = dict(headers)
            entries = as_list(dig(listing, self.member))
            kept = [new.pop(as_text(dig(each, self.id_member)) or "", each) for each in entries]
            return {**as_dict(listing), self.member: [*kept, *new.values()]}

        return editor.edit_json(ITEMS, self.key, edit, create=True)

    def remove(self, editor: RowWriter, chat_ids: Collection[str]) -> None:
        def stays(item: Json) -> bool:
            return (as_text(item) or as_text(dig(item, self.id_member))) not in chat_ids

        def edit(listing: Json) -> Json:
            lists = {
                name: list(filter(stays, items))
                for name, items in as_dict(listing).items()
                if name in (self.member, *index.POINTER_LISTS) and isinstance(items, list)
            }
            return {**listing, **lists} if lists else listing

        editor.edit_json(ITEMS, self.key, edit)


class GlobalList(_JsonList):
    attribution = Attribution.GLOBAL_LIST
    is_global = True
    key = families.GLOBAL_LIST


class WorkspaceList(_JsonList):
    attribution = Attribution.WORKSPACE_LIST
    is_global = False
    key = families.WORKSPACE_LIST


class ChatTabs(_JsonList):
    attribution = Attribution.CHAT_TAB
    is_global = False
    key = families.CHAT_TABS
    member = "tabs"
    id_member = "tabId"


ALL: tuple[Index, ...] = (HeaderTable(), GlobalList(), WorkspaceList(), ChatTabs())


def is_index_row(table: str, key: str) -> bool:
    return any(each.holds(table, key) for each in ALL)
