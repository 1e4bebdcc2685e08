"""Presents Python objects to SQLite as read-only tables, computing only the cells it asks for."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import apsw

from cursorkit.sqlite.database import quoted
from cursorkit.sqlite.rows import Scalar

_SURROGATE = re.compile("[\ud800-\udfff]")
_END = object()


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    read: Callable[[Any], Scalar]


@dataclass(frozen=True)
class View:
    name: str
    columns: tuple[Column, ...]
    items: Callable[[str | None], Iterable[Any]]
    """An object per row. Given a text, it may leave out the rows whose `key` is another."""
    key: str | None = None

    def definition(self, name: str) -> str:
        columns = ", ".join(f"{quoted(column.name)} {column.type}" for column in self.columns)
        return f"CREATE TABLE {quoted(name)} ({columns})"


def storable(value: Scalar) -> Scalar:
    """SQLite's text is UTF-8, which has no spelling for a lone surrogate."""
    if isinstance(value, str) and not value.isascii():
        return _SURROGATE.sub("\ufffd", value)
    return value


@dataclass
class ViewTable:
    """apsw's virtual table protocol, module and table in one. It notes the columns planned for."""

    view: View
    used: set[int] = field(default_factory=set)
    is_used: bool = False

    def Create(self, *arguments: object) -> tuple[str, "ViewTable"]:
        return self.view.definition(self.view.name), self

    Connect = Create

    def BestIndexObject(self, plan: apsw.IndexInfo) -> bool:
        self.is_used = True
        self.used |= plan.colUsed
        plan.estimatedCost = 1e6
        for number in range(plan.nConstraint):
            column = plan.get_aConstraint_iColumn(number)
            if (
                plan.get_aConstraint_usable(number)
                and plan.get_aConstraint_op(number) == apsw.SQLITE_INDEX_CONSTRAINT_EQ
                and column >= 0
                and self.view.columns[column].name == self.view.key
                and plan.get_aConstraint_collation(number).upper() == "BINARY"
            ):
                plan.set_aConstraintUsage_argvIndex(number, 1)
                plan.estimatedCost = 1e3
                break
        return True

    def Open(self) -> "_Cursor":
        return _Cursor(self.view)

    def Disconnect(self) -> None:
        """There is nothing to release."""

    Destroy = Disconnect


class _Cursor:
    def __init__(self, view: View) -> None:
        self._view = view
        self._items: Iterator[Any] = iter(())
        self._item: Any = _END
        self._number = 0

    def Filter(self, number: int, name: str | None, arguments: tuple[Scalar, ...] | None) -> None:
        key = arguments[0] if arguments and isinstance(arguments[0], str) else None
        self._items = iter(self._view.items(key))
        self.Next()

    def Next(self) -> None:
        self._item = next(self._items, _END)
        self._number += 1

    def Eof(self) -> bool:
        return self._item is _END

    def Column(self, number: int) -> Scalar:
        return storable(self._view.columns[number].read(self._item))

    def Rowid(self) -> int:
        return self._number

    def Close(self) -> None:
        self._items = iter(())


def add_views(connection: apsw.Connection, views: Iterable[View]) -> Mapping[str, ViewTable]:
    tables = {view.name: ViewTable(view) for view in views}
    for name, table in tables.items():
        module: Any = table
        connection.create_module(f"{name}_view", module, use_bestindex_object=True)
        connection.execute(f"CREATE VIRTUAL TABLE {quoted(name)} USING {name}_view")
    return tables
