"""Runs SQL queries on views of the chats, which look the same whichever Cursor wrote the data."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from cursorkit.chats.profile import Profile
from cursorkit.chats.store import in_reading_order
from cursorkit.format.messages.tool_outline import parsed_call_value
from cursorkit.format.model import Conversation, Message, State, ToolCall, Workspace
from cursorkit.secrets.redaction import OwnTokenRedactor
from cursorkit.sqlite.sql_engine import Column, View, select, storable
from cursorkit.text.jsontext import Json
from cursorkit.text.wording import timestamp

Value = str | int | float | None


@dataclass(frozen=True)
class QueryResult:
    """Holds a query's columns and rows. The rows are lazy: read them inside `with run_query`."""

    columns: list[str]
    rows: Iterable[list[Value]]


@contextmanager
def run_query(profile: Profile, sql: str) -> Iterator[QueryResult]:
    """Runs one SELECT on a profile, computing rows as they are read. BLOBs come as hex text."""
    file = profile.reader.scratch.new_path("query.db")
    try:
        with select(sql, _Views(profile).definitions(), file) as selected:
            rows = ([_to_json_scalar(cell) for cell in row] for row in selected.rows)
            yield QueryResult(selected.columns, map(OwnTokenRedactor(profile), rows))
    finally:
        file.unlink(missing_ok=True)


def _to_json_scalar(cell: Value | bytes) -> Value:
    """Converts an SQL value that JSON can't hold, a BLOB or a non-finite number, to text."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return str(cell)
    return cell.hex() if isinstance(cell, bytes) else cell


def _time_text(time: datetime | None) -> str | None:
    """Formats a time as text that SQLite's date functions read.

    The text has a fixed length, so that text order is time order.
    """
    return timestamp(time) if time else None


def _json_text(stored: Json) -> str | None:
    """Formats a tool call's arguments or result as compact JSON, with secret members hidden."""
    value = parsed_call_value(stored)
    return None if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class _ToolCallRow(NamedTuple):
    """Holds one row of the `tool_calls` view: a tool call and the message that it is in."""

    message: Message
    call: ToolCall


_MESSAGE_COLUMNS = (
    Column("conversation_id", "TEXT", lambda message: message.conversation_id),
    Column("position", "INTEGER", lambda message: message.position + 1),
    Column("id", "TEXT", lambda message: message.id),
    Column("role", "TEXT", lambda message: message.role),
    Column("created_at", "TEXT", lambda message: _time_text(message.created_at)),
    Column("model", "TEXT", lambda message: message.model),
    Column("text", "TEXT", lambda message: message.text),
    Column("thinking", "TEXT", lambda message: message.thinking),
    Column("tool_calls", "INTEGER", lambda message: len(message.tool_calls)),
    Column("gap", "TEXT", lambda message: message.gap),
    Column("listed", "INTEGER", lambda message: message.listed),
)
_TOOL_CALL_COLUMNS = (
    Column("conversation_id", "TEXT", lambda row: row.message.conversation_id),
    Column("position", "INTEGER", lambda row: row.message.position + 1),
    Column("message_id", "TEXT", lambda row: row.message.id),
    Column("id", "TEXT", lambda row: row.call.id),
    Column("name", "TEXT", lambda row: row.call.name),
    Column("status", "TEXT", lambda row: row.call.status),
    Column("decision", "TEXT", lambda row: row.call.decision),
    Column("created_at", "TEXT", lambda row: _time_text(row.message.created_at)),
    Column("arguments", "TEXT", lambda row: _json_text(row.call.arguments)),
    Column("result", "TEXT", lambda row: _json_text(row.call.result)),
)


class _Views:
    """Defines the SQL views of one profile, and supplies their rows.

    Nothing is read until SQLite asks, so a wrong statement fails before any copy is made.
    """

    def __init__(self, profile: Profile) -> None:
        self._profile = profile

    def definitions(self) -> list[View]:
        """Returns the views `workspaces`, `conversations`, `messages` and `tool_calls`."""
        workspace_columns = (
            Column("id", "TEXT", lambda workspace: workspace.id),
            Column("location", "TEXT", self._location),
            Column("status", "TEXT", self._folder_status),
            Column("conversations", "INTEGER", lambda workspace: self._chat_counts[workspace.id]),
        )
        chat_columns = (
            Column("id", "TEXT", lambda chat: chat.id),
            Column("title", "TEXT", lambda chat: chat.title),
            Column("state", "TEXT", lambda chat: chat.state.value),
            Column("messages", "INTEGER", lambda chat: chat.messages),
            Column("workspace_id", "TEXT", lambda chat: chat.workspace_id),
            Column("location", "TEXT", self._location),
            Column("created_at", "TEXT", lambda chat: _time_text(chat.created_at)),
            Column("updated_at", "TEXT", lambda chat: _time_text(chat.updated_at)),
            Column("format", "TEXT", lambda chat: chat.format.value),
            Column("bytes", "INTEGER", lambda chat: chat.bytes),
            Column("archived", "INTEGER", lambda chat: chat.archived),
            Column("parent_id", "TEXT", lambda chat: chat.parent_id),
        )
        return [
            View("workspaces", workspace_columns, lambda _: self._profile.workspaces()),
            View("conversations", chat_columns, self._chats, "id"),
            View("messages", _MESSAGE_COLUMNS, self._messages, "conversation_id"),
            View("tool_calls", _TOOL_CALL_COLUMNS, self._tool_calls, "conversation_id"),
        ]

    def _location(self, item: Workspace | Conversation) -> str | None:
        """Returns the location of a workspace, or of a chat's workspace, as text."""
        return self._profile.catalog.display(item.location)

    def _folder_status(self, workspace: Workspace) -> str:
        """Returns the status of a workspace's folder, such as whether it is present."""
        return self._profile.catalog.folders.status(workspace.location).value

    @cached_property
    def _chat_counts(self) -> dict[str | None, int]:
        """Returns the number of chats in each workspace, by workspace id."""
        counts: dict[str | None, int] = defaultdict(int)
        for chat in self._profile.conversations():
            counts[chat.workspace_id] += 1
        return counts

    @cached_property
    def _chats_by_id(self) -> dict[object, list[Conversation]]:
        """Returns the chats, grouped by their ids as SQLite spells them."""
        chats: dict[object, list[Conversation]] = defaultdict(list)
        for chat in self._profile.conversations():
            chats[storable(chat.id)].append(chat)
        return chats

    def _chats(self, chat_id: str | None) -> list[Conversation]:
        """Returns the chats that have a given id, or all chats if the id is None."""
        return [*self._profile.conversations()] if chat_id is None else self._chats_by_id[chat_id]

    def _messages(self, chat_id: str | None) -> Iterator[Message]:
        """Yields the messages of one chat, or of all chats if the id is None."""
        not_empty = (chat for chat in self._chats(chat_id) if chat.state is not State.EMPTY)
        chats = in_reading_order(not_empty)
        for done, chat in enumerate(chats, 1):
            yield from self._profile.messages(chat)
            self._profile.progress("Reading messages", done, len(chats))

    def _tool_calls(self, chat_id: str | None) -> Iterator[_ToolCallRow]:
        """Yields the tool calls of one chat, or of all chats if the id is None."""
        for message in self._messages(chat_id):
            for call in message.tool_calls:
                yield _ToolCallRow(message, call)
