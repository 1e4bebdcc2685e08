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
_READ_ACTIONS = (apsw.SQLITE_SELECT, apsw.SQLITE_READ, apsw.SQLITE_FUNCTION, apsw.SQLITE_RECURSIVE)
_REFUSED_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_TABLE_FUNCTIONS = ("json_each", "json_tree")
_BLANK = re.compile(r"(?:[\s;]|--[^\n]*|/\*.*?(?:\*/|\Z))*+", re.DOTALL)
_STEPS_BETWEEN_SIGNALS = 100_000
_CACHE_KIB = 32_000


@dataclass(frozen=True)
class Column:
    """A column of a `View`: its name, its SQL type, and how to read it from a row's object."""

    name: str
    type: str
    read: Callable[[Any], Scalar]


@dataclass(frozen=True)
class View:
    """A read-only SQL table whose rows come from Python objects."""

    name: str
    columns: tuple[Column, ...]
    items: Callable[[str | None], Iterable[Any]]
    """Gives one object per row. If passed a key value, it may omit the rows with other keys."""
    key: str | None = None
    """The name of the column by which `items` can narrow down the rows."""

    def definition(self, name: str) -> str:
        """Returns the CREATE TABLE statement for a table called `name` with this view's columns."""
        columns = ", ".join(f"{quoted(column.name)} {column.type}" for column in self.columns)
        return f"CREATE TABLE {quoted(name)} ({columns})"


def storable(value: Scalar) -> Scalar:
    """Replaces lone surrogates in a string with U+FFFD, because SQLite's UTF-8 can't hold them."""
    if isinstance(value, str) and not value.isascii():
        return _SURROGATE.sub("\ufffd", value)
    return value


@dataclass
class ViewTable:
    """Exposes a `View` to SQLite as a virtual table, and records the columns that are used.

    It serves as both the module and the table of apsw's virtual table protocol.
    """

    view: View
    used_columns: set[int] = field(default_factory=set)
    is_used: bool = False

    def Create(self, *arguments: object) -> tuple[str, "ViewTable"]:
        """Returns the table's schema and the table object to apsw."""
        return self.view.definition(self.view.name), self

    Connect = Create

    def BestIndexObject(self, plan: apsw.IndexInfo) -> bool:
        """Records the columns that a query uses, and offers SQLite a lookup by the view's key."""
        self.is_used = True
        self.used_columns |= plan.colUsed
        plan.estimatedCost = 1e6
        for constraint in range(plan.nConstraint):
            column = plan.get_aConstraint_iColumn(constraint)
            if (
                plan.get_aConstraint_usable(constraint)
                and plan.get_aConstraint_op(constraint) == apsw.SQLITE_INDEX_CONSTRAINT_EQ
                and column >= 0
                and self.view.columns[column].name == self.view.key
                and plan.get_aConstraint_collation(constraint).upper() == "BINARY"
            ):
                plan.set_aConstraintUsage_argvIndex(constraint, 1)
                plan.estimatedCost = 1e3
                break
        return True

    def Open(self) -> "_Cursor":
        """Returns a new cursor over the view's rows."""
        return _Cursor(self.view)

    def Disconnect(self) -> None:
        """Does nothing, because the table holds no resources."""

    Destroy = Disconnect


class _Cursor:
    """Steps through the rows of a `View`, following apsw's protocol for virtual table cursors."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._items: Iterator[Any] = iter(())
        self._item: Any = _END
        self._rowid = 0

    def Filter(self, number: int, name: str | None, arguments: tuple[Scalar, ...] | None) -> None:
        """Starts a pass over the view's rows, narrowed to one key if SQLite passes one."""
        key = arguments[0] if arguments and isinstance(arguments[0], str) else None
        self._items = iter(self._view.items(key))
        self.Next()

    def Next(self) -> None:
        """Advances to the next row."""
        self._item = next(self._items, _END)
        self._rowid += 1

    def Eof(self) -> bool:
        """Returns True once the cursor is past the last row."""
        return self._item is _END

    def Column(self, number: int) -> Scalar:
        """Returns the value of one column of the current row."""
        return storable(self._view.columns[number].read(self._item))

    def Rowid(self) -> int:
        """Returns a running number for the current row."""
        return self._rowid

    def Close(self) -> None:
        """Drops the iterator over the rows."""
        self._items = iter(())


def add_views(connection: apsw.Connection, views: Iterable[View]) -> Mapping[str, ViewTable]:
    """Creates a virtual table for each view, and returns the tables by name."""
    tables = {view.name: ViewTable(view) for view in views}
    for name, table in tables.items():
        module: Any = table
        connection.create_module(f"{name}_view", module, use_bestindex_object=True)
        connection.execute(f"CREATE VIRTUAL TABLE {quoted(name)} USING {name}_view")
    return tables


@dataclass(frozen=True)
class Selected:
    """The result of a SELECT: its column names, and its rows as a lazy iterator."""

    columns: list[str]
    rows: Iterator[tuple[Scalar, ...]]


@contextmanager
def select(sql: str, views: Sequence[View], scratch_file: Path) -> Iterator[Selected]:
    """Runs a user's SELECT over the views. Its rows can be read until the context ends.

    Raises `UsageError` for a statement that is invalid, or that does more than read.
    """
    if storable(sql) != sql or "\0" in sql:
        raise UsageError("The statement holds a NUL or bytes that are not text. Remove them.")
    try:
        with closing(apsw.Connection(os.fspath(scratch_file))) as connection:
            tables = _prepare_connection(connection, views)
            statement, columns = _compile_statement(connection, sql)
            if not _reads_once(connection, statement):
                connection.authorizer = None
                for table in tables.values():
                    _copy_used_columns(connection, table)
                connection.authorizer = _authorize
            yield Selected(columns, _result_rows(connection, statement))
    except apsw.Error as error:
        raise _explain_error(error, sql, views, scratch_file) from None


def _prepare_connection(connection: apsw.Connection, views: Sequence[View]) -> dict[str, ViewTable]:
    """Configures a connection for read-only queries, adds the views, and returns their tables."""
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
    """Tells SQLite to allow only actions that read, and to refuse dangerous functions."""
    is_refused = action == apsw.SQLITE_FUNCTION and second in _REFUSED_FUNCTIONS
    return apsw.SQLITE_OK if action in _READ_ACTIONS and not is_refused else apsw.SQLITE_DENY


def _regexp(*arguments: object) -> bool | None:
    """Implements SQL's REGEXP operator with Python's `re.search`."""
    pattern, text = arguments
    if pattern is None or text is None:
        return None
    try:
        return re.search(str(pattern), str(text)) is not None
    except re.error as error:
        place = pointing_at(str(pattern), error.pos or 0)
        raise UsageError(f"The regular expression is not valid: {error.msg}.\n{place}") from None


def _statement_start(sql: str, index: int = 0) -> int:
    """Returns the index of the next statement, after any whitespace, semicolons and comments."""
    blank = _BLANK.match(sql, index)
    return blank.end() if blank else index


def _compile_statement(connection: apsw.Connection, sql: str) -> tuple[str, list[str]]:
    """Checks that `sql` is one read-only statement, and returns it with its column names.

    The statement is compiled but not run.
    """
    start = _statement_start(sql)
    if start == len(sql):
        raise UsageError("The statement is empty. Try: SELECT * FROM conversations")
    compiled: list[tuple[str, list[str], bool]] = []

    def record_and_abort(cursor: apsw.Cursor, statement: str, bindings: object) -> bool:
        """Records what SQLite compiled, and returns False to stop it from running."""
        columns = [name for name, _ in cursor.get_description()]
        compiled.append((statement, columns, cursor.is_readonly and not cursor.is_explain))
        return False

    with closing(connection.cursor()) as cursor, suppress(apsw.ExecTraceAbort):
        cursor.exec_trace = record_and_abort
        cursor.execute(sql[start:], can_cache=False)
    statement, columns, is_read_only = compiled[0]
    if not is_read_only or not columns:  # the authorizer sees a VACUUM only once it runs
        raise _not_read_only_error(sql)
    next_start = _statement_start(sql, start + len(statement))
    if next_start < len(sql):
        raise UsageError(f"Give one statement at a time.\n{pointing_at(sql, next_start)}")
    return statement, columns


def _reads_once(connection: apsw.Connection, statement: str) -> bool:
    """Returns True if the statement's query plan scans or searches at most one table."""
    steps = [row[3] for row in connection.execute(f"EXPLAIN QUERY PLAN {statement}")]
    return sum(str(step).startswith(("SCAN", "SEARCH")) for step in steps) <= 1


def _copy_used_columns(connection: apsw.Connection, table: ViewTable) -> None:
    """Replaces a virtual table with a real one, filled with the columns that the query uses."""
    if not table.is_used:
        return
    view = table.view
    name = quoted(view.name)
    used_names = [view.columns[number].name for number in sorted(table.used_columns)]
    if not used_names:
        used_names = [view.columns[0].name]
    columns = ", ".join(map(quoted, used_names))
    connection.execute(view.definition("copy"))
    connection.execute(f"INSERT INTO copy ({columns}) SELECT {columns} FROM {name}")
    connection.execute(f"DROP TABLE {name}")
    connection.execute(f"ALTER TABLE copy RENAME TO {name}")
    if view.key in used_names:  # SQLite makes no index of its own for a correlated subquery
        keys = ", ".join(column for column in (view.key, "position") if column in used_names)
        connection.execute(f"CREATE INDEX {view.name}_by_key ON {name} ({keys})")
    connection.execute(f"ANALYZE {name}")


def _result_rows(connection: apsw.Connection, statement: str) -> Iterator[tuple[Scalar, ...]]:
    """Runs a statement and yields its rows. Raises `UsageError` for text that is not UTF-8."""
    try:
        # Not `yield from`, which would close a cursor whose connection may be gone.
        for row in connection.execute(statement):  # noqa: UP028
            yield row
    except UnicodeDecodeError:
        raise UsageError("The statement made text that is not UTF-8. Wrap it in hex().") from None


def _not_read_only_error(sql: str) -> UsageError:
    """Builds the error for a statement that does more than read."""
    return UsageError(
        "Only a SELECT that reads the views is allowed: no write, ATTACH, PRAGMA or VACUUM.\n"
        + pointing_at(sql, _statement_start(sql))
    )


def _explain_error(
    error: apsw.Error, sql: str, views: Sequence[View], file: Path
) -> CursorkitError:
    """Turns SQLite's error about a user's statement into one that points at the mistake."""
    cause = re.sub(r"^\w+Error: ", "", str(error))
    if isinstance(error, apsw.FullError | apsw.IOError | apsw.CantOpenError):
        return CursorkitError(
            f"The query's working space in {file.parent} failed: {cause}. Free some space, or "
            "set CURSORKIT_TMPDIR to another disk."
        )
    if isinstance(error, apsw.AuthError) or re.search("not authorized|may not be|vtable", cause):
        return _not_read_only_error(sql)
    if isinstance(error, apsw.BindingsError):
        return UsageError("The statement has a parameter. Write its value in its place.")
    start = _statement_start(sql)
    byte_offset = getattr(error, "error_offset", -1)
    if byte_offset >= 0:
        text_before = to_text(to_bytes(sql[start:])[:byte_offset])
        index = start + len(text_before)
    elif cause == "incomplete input":
        index = len(sql.rstrip())
    elif cause.startswith("no such"):
        unknown_name = cause.rpartition(": ")[2]
        index = sql.find(unknown_name)
    else:
        index = -1
    place = f"\n{pointing_at(sql, index)}" if index >= 0 else ""
    listing = "".join(
        f"\n  {view.name}({', '.join(column.name for column in view.columns)})" for view in views
    )
    help_text = f"\nThe views are:{listing}" if re.match("no such (table|column)", cause) else ""
    return UsageError(f"The SQL failed: {cause}.{place}{help_text}")
