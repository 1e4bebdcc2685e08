"""Runs one SELECT over views of Python objects, in a database that holds none of Cursor's data.

A statement that reads one view once is streamed. Any other first gets the columns that it uses
copied into real tables, because SQLite can index those for a join and can't index a stream.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import apsw

from cursorkit.errors import CursorkitError, UsageError
from cursorkit.sqlite.database import quoted
from cursorkit.sqlite.rows import Scalar
from cursorkit.text.jsontext import to_bytes, to_text
from cursorkit.text.wording import pointing_at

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


_READING = (apsw.SQLITE_SELECT, apsw.SQLITE_READ, apsw.SQLITE_FUNCTION, apsw.SQLITE_RECURSIVE)
_REFUSED_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_TABLE_FUNCTIONS = ("json_each", "json_tree")
_BLANK = re.compile(r"(?:[\s;]|--[^\n]*|/\*.*?(?:\*/|\Z))*+", re.DOTALL)
_STEPS_BETWEEN_SIGNALS = 100_000
_CACHE_KIB = 32_000


@dataclass(frozen=True)
class Selected:
    columns: list[str]
    rows: Iterator[tuple[Scalar, ...]]


@contextmanager
def select(sql: str, views: Sequence[View], scratch_file: Path) -> Iterator[Selected]:
    """Raises `UsageError` for a statement that is wrong, or that does more than read."""
    if storable(sql) != sql or "\0" in sql:
        raise UsageError("The statement holds a NUL or bytes that are not text. Remove them.")
    try:
        with closing(apsw.Connection(os.fspath(scratch_file))) as connection:
            tables = _prepare(connection, views)
            statement, columns = _check(connection, sql)
            if not _reads_once(connection, statement):
                connection.authorizer = None
                for table in tables.values():
                    _copy_used_columns(connection, table)
                connection.authorizer = _authorize
            yield Selected(columns, _rows(connection, statement))
    except apsw.Error as error:
        raise _explain(error, sql, views, scratch_file) from None


def _prepare(connection: apsw.Connection, views: Sequence[View]) -> dict[str, ViewTable]:
    for name, value in (("journal_mode", "off"), ("synchronous", 0), ("cache_size", -_CACHE_KIB)):
        connection.pragma(name, value)
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
    connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 0)  # or a misspelt "column" would be a string
    connection.create_scalar_function("regexp", _regexp, 2, deterministic=True)
    # Python acts on Ctrl-C only while its own code runs.
    connection.set_progress_handler(lambda: False, _STEPS_BETWEEN_SIGNALS)
    tables = dict(add_views(connection, views))
    for name in _TABLE_FUNCTIONS:  # first use declares a table, which the authorizer would refuse
        connection.execute(f"SELECT * FROM {name}('[]')").fetchall()
    connection.authorizer = _authorize
    return tables


def _authorize(action: int, first: str | None, second: str | None, *others: str | None) -> int:
    is_refused = action == apsw.SQLITE_FUNCTION and second in _REFUSED_FUNCTIONS
    return apsw.SQLITE_OK if action in _READING and not is_refused else apsw.SQLITE_DENY


def _regexp(*arguments: object) -> bool | None:
    pattern, text = arguments
    if pattern is None or text is None:
        return None
    try:
        return re.search(str(pattern), str(text)) is not None
    except re.error as error:
        place = pointing_at(str(pattern), error.pos or 0)
        raise UsageError(f"The regular expression is not valid: {error.msg}.\n{place}") from None


def _start_of(sql: str, index: int = 0) -> int:
    """Where the next statement begins, past blanks and comments."""
    blank = _BLANK.match(sql, index)
    return blank.end() if blank else index


def _check(connection: apsw.Connection, sql: str) -> tuple[str, list[str]]:
    """The one statement and its column names. It is compiled and not run."""
    start = _start_of(sql)
    if start == len(sql):
        raise UsageError("The statement is empty. Try: SELECT * FROM conversations")
    seen: list[tuple[str, list[str], bool]] = []

    def look(cursor: apsw.Cursor, statement: str, bindings: object) -> bool:
        columns = [name for name, _ in cursor.get_description()]
        seen.append((statement, columns, cursor.is_readonly and not cursor.is_explain))
        return False

    with closing(connection.cursor()) as cursor, suppress(apsw.ExecTraceAbort):
        cursor.exec_trace = look
        cursor.execute(sql[start:], can_cache=False)
    statement, columns, is_reading = seen[0]
    if not is_reading or not columns:  # SQLite consults the authorizer for VACUUM only as it runs
        raise _refusal(sql)
    if (second := _start_of(sql, start + len(statement))) < len(sql):
        raise UsageError(f"Give one statement at a time.\n{pointing_at(sql, second)}")
    return statement, columns


def _reads_once(connection: apsw.Connection, statement: str) -> bool:
    steps = [row[3] for row in connection.execute(f"EXPLAIN QUERY PLAN {statement}")]
    return sum(str(step).startswith(("SCAN", "SEARCH")) for step in steps) <= 1


def _copy_used_columns(connection: apsw.Connection, table: ViewTable) -> None:
    if not table.is_used:
        return
    view, name = table.view, quoted(table.view.name)
    used = [view.columns[number].name for number in sorted(table.used)] or [view.columns[0].name]
    columns = ", ".join(map(quoted, used))
    connection.execute(view.definition("copy"))
    connection.execute(f"INSERT INTO copy ({columns}) SELECT {columns} FROM {name}")
    connection.execute(f"DROP TABLE {name}")
    connection.execute(f"ALTER TABLE copy RENAME TO {name}")
    if view.key in used:  # SQLite makes no index of its own for a correlated subquery
        keys = ", ".join(each for each in (view.key, "position") if each in used)
        connection.execute(f"CREATE INDEX {view.name}_by_key ON {name} ({keys})")
    connection.execute(f"ANALYZE {name}")


def _rows(connection: apsw.Connection, statement: str) -> Iterator[tuple[Scalar, ...]]:
    try:
        # Not `yield from`, which would close a cursor whose connection may be gone.
        for row in connection.execute(statement):  # noqa: UP028
            yield row
    except UnicodeDecodeError:
        raise UsageError("The statement made text that is not UTF-8. Wrap it in hex().") from None


def _refusal(sql: str) -> UsageError:
    return UsageError(
        "Only a SELECT that reads the views is allowed: no write, ATTACH, PRAGMA or VACUUM.\n"
        + pointing_at(sql, _start_of(sql))
    )


def _explain(error: apsw.Error, sql: str, views: Sequence[View], file: Path) -> CursorkitError:
    cause = re.sub(r"^\w+Error: ", "", str(error))
    if isinstance(error, apsw.FullError | apsw.IOError | apsw.CantOpenError):
        return CursorkitError(
            f"The query's working space in {file.parent} failed: {cause}. Free some space, or "
            "set CURSORKIT_TMPDIR to another disk."
        )
    if isinstance(error, apsw.AuthError) or re.search("not authorized|may not be|vtable", cause):
        return _refusal(sql)
    if isinstance(error, apsw.BindingsError):
        return UsageError("The statement has a parameter. Write its value in its place.")
    start, offset = _start_of(sql), getattr(error, "error_offset", -1)
    if offset >= 0:
        index = start + len(to_text(to_bytes(sql[start:])[:offset]))
    elif cause == "incomplete input":
        index = len(sql.rstrip())
    else:
        index = sql.find(cause.rpartition(": ")[2]) if cause.startswith("no such") else -1
    place = f"\n{pointing_at(sql, index)}" if index >= 0 else ""
    listing = "".join(
        f"\n  {view.name}({', '.join(column.name for column in view.columns)})" for view in views
    )
    help_text = f"\nThe views are:{listing}" if re.match("no such (table|column)", cause) else ""
    return UsageError(f"The SQL failed: {cause}.{place}{help_text}")
