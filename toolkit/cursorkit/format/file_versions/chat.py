"""Provides what the sources of file versions share: a chat's rows, its times, and line diffs."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from cursorkit.format import keys
from cursorkit.format.blobs.agent_state import OpenState
from cursorkit.format.file_versions.model import (
    FileMoment,
    FileSighting,
    Locate,
    Phase,
    contains_mask,
)
from cursorkit.format.keys import Family
from cursorkit.format.messages.parsing import (
    CHECKPOINT_AFTER,
    CHECKPOINT_BEFORE,
    parse_message,
    request_id_of,
    stated_folders,
)
from cursorkit.format.messages.tool_calls import act_of, paths_of
from cursorkit.format.model import Message, OpenDatabase, Source, StoredMessage, ToolCall
from cursorkit.paths.location import Location
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import BadJsonError, Json, as_text, dig, to_bytes

EMPTY_SHA256 = hashlib.sha256().hexdigest()
MAX_PROMPT_LENGTH = 2000
"""How many characters of a prompt a `FileMoment` keeps."""

_LINE_END = re.compile(rb"\r\n|\r|\n")
_CHECKPOINT_PHASES = {CHECKPOINT_BEFORE: Phase.BEFORE, CHECKPOINT_AFTER: Phase.AFTER}
_WORKSPACE_PATH_IN_CONTEXT = re.compile(
    r"<user_info>.{0,2000}?^Workspace Path: ([^\r\n]+)", re.S | re.M
)


class Hunk(NamedTuple):
    """Describes one change in a line diff: `lines` replace a range of the base text's lines."""

    start: int
    """The first line to replace, counted from 1."""
    end: int
    """The line after the last one to replace."""
    lines: list[str]

    @classmethod
    def from_json(cls, start: Json, end: Json, lines: Json) -> "Hunk":
        """Builds a hunk from stored values. Raises `BadJsonError` if one has the wrong type."""
        is_list_of_text = isinstance(lines, list) and all(type(line) is str for line in lines)
        if not (type(start) is int and type(end) is int and is_list_of_text):
            raise BadJsonError("its diff is malformed")
        return cls(start, end, lines)


class BaseLines:
    """Holds a file's base text, split into lines so that many diffs can be applied to it."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.has_mask = contains_mask(data)
        self._lines = _LINE_END.split(data) if b"\r" in data else data.split(b"\n")
        # The editor uses one line ending for a whole file: the one that most of its lines have.
        is_mostly_crlf = 2 * data.count(b"\r") > len(self._lines) - 1
        self._line_ending = b"\r\n" if is_mostly_crlf else b"\n"

    def with_hunks(self, hunks: Iterable[Hunk]) -> bytes:
        """Returns the text that results from applying a diff's hunks to the base text.

        Raises `BadJsonError` if a hunk does not fit, which means that the diff has another base.
        """
        ordered_hunks = sorted(hunks, key=lambda hunk: (hunk.start, hunk.end))
        if not ordered_hunks:
            return self.data
        lines: list[bytes] = []
        consumed = 0  # how many of the base text's lines have been copied or replaced
        for hunk in ordered_hunks:
            if not 1 <= hunk.start <= hunk.end <= len(self._lines) + 1:
                raise BadJsonError("a hunk of its diff lies outside the base text")
            if hunk.start <= consumed:
                raise BadJsonError("two hunks of its diff overlap")
            lines += self._lines[consumed : hunk.start - 1]
            lines += map(to_bytes, hunk.lines)
            consumed = hunk.end - 1
        lines += self._lines[consumed:]
        return self._line_ending.join(lines)


def count_lines(data: bytes) -> int:
    """Counts a text's lines as the editor does, including the empty one after a final newline."""
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") + 1


def count_utf16_units(data: bytes) -> int:
    """Returns the length that JavaScript gives a UTF-8 text: its number of UTF-16 code units."""
    return len(data.decode(errors="replace").encode("utf-16-le")) // 2


def review_hunks(diff: Json) -> list[Hunk]:
    """Parses the diff that a checkpoint row or a code block stores. Raises `BadJsonError`."""
    return [
        Hunk.from_json(
            dig(change, "original", "startLineNumber"),
            dig(change, "original", "endLineNumberExclusive"),
            dig(change, "modified"),
        )
        for change in _changes_in(diff)
    ]


def folder_hunks(diff: Json) -> list[Hunk]:
    """Parses the diff that a checkpoint folder stores. Raises `BadJsonError`."""
    return [
        Hunk.from_json(
            dig(change, "originalStartLineNumberOneIndexed"),
            dig(change, "originalEndLineNumberExclusiveOneIndexed"),
            dig(change, "addedLines") or [],  # this format leaves out a member that is empty
        )
        for change in _changes_in(diff)
    ]


def _changes_in(diff: Json) -> list[Json]:
    """Returns a stored diff as the list that it should be, or raises `BadJsonError`."""
    if not isinstance(diff, list):
        raise BadJsonError("its diff is malformed")
    return diff


@dataclass
class ChatData:
    """Gives the sources of file versions one chat's messages and rows, and the times they share."""

    id: str
    open: OpenDatabase
    locate: Locate
    warnings: Warnings
    copies: list[Iterable[StoredMessage]]
    """The messages of each copy of the chat, with the main copy first."""
    record: dict[str, Json]
    tables: list[Source]
    """The tables that hold the chat's rows."""
    states: list[OpenState]
    pending_edits: list[Source]
    """The rows of the chat's edits that the user has not yet accepted or rejected."""
    started: datetime | None
    may_name_wanted_file: Callable[[bytes], bool]
    """Tests a row's bytes, and returns False if the row can't be about a wanted file."""
    record_source: Source | None = None
    moments: dict[str, FileMoment] = field(default_factory=dict)
    """The moment of each message and each tool call, by its id."""
    checkpoints: dict[str, tuple[FileMoment, Phase]] = field(default_factory=dict)
    """For each checkpoint id, the message that it was taken at, and whether before or after."""
    requests: dict[str, tuple[FileMoment, FileMoment]] = field(default_factory=dict)
    """The moments of the first and the last message of each request, by the request's id."""
    edits: dict[Location, tuple[FileMoment, FileMoment]] = field(default_factory=dict)
    """The moments of the first and the last edit of each file."""
    base_text_cache: dict[str, BaseLines] = field(default_factory=dict)
    """The base texts that were read lately, by their file's URI."""

    def messages(self) -> Iterator[tuple[Message, Json, FileMoment, bool]]:
        """Yields each message of each copy of the chat, and records the messages' moments.

        An item is the parsed message, its stored value, its moment, and whether it is from a copy
        other than the main one.
        """
        for copy_number, copy in enumerate(self.copies):
            last_time = self.started
            prompt = request_id = turn = asked_at = None  # these describe the current turn
            for position, stored in enumerate(copy, 1):
                message = parse_message(stored.value, self.id, stored.id, stored.source)
                if message.gap:
                    self.warnings.add(
                        f"Chat {self.id} has lost a message, and any version in it: {message.gap}."
                    )
                    continue
                time = message.created_at
                calls = message.tool_calls
                # An unlisted message, such as one that restoring a checkpoint took back, has no
                # place in the order, so it inherits nothing from the messages before it.
                if not stored.listed:
                    last_time = None
                    prompt = request_id = turn = asked_at = None
                last_time = time or last_time
                if message.role == "user" and not calls:
                    prompt = message.text[:MAX_PROMPT_LENGTH]
                    request_id = request_id_of(stored.value)
                    turn = position
                    asked_at = time
                first_call_id = calls[0].id if calls else None
                moment = FileMoment(
                    time=time,
                    not_before=last_time,
                    position=(position, 0),
                    chat_id=self.id,
                    message_id=message.id,
                    prompt=prompt,
                    event=first_call_id or message.id,
                    turn=turn,
                    asked_at=asked_at,
                )
                self._record_moment(message, stored.value, moment, request_id)
                yield message, stored.value, moment, copy_number > 0

    def _record_moment(
        self, message: Message, value: Json, moment: FileMoment, request_id: str | None
    ) -> None:
        """Indexes a message's moment by its id, tool calls, checkpoints and request."""
        if message.id:
            self.moments.setdefault(message.id, moment)
        for index, call in enumerate(message.tool_calls):
            if call.id:
                position = (moment.position[0], index)
                self.moments.setdefault(call.id, moment._replace(position=position, event=call.id))
        for member, phase in _CHECKPOINT_PHASES.items():
            if checkpoint_id := as_text(dig(value, member)):
                self.checkpoints.setdefault(checkpoint_id, (moment, phase))
        if request_id:
            first, _ = self.requests.get(request_id, (moment, moment))
            self.requests[request_id] = (first, moment)

    def record_edit(self, location: Location, moment: FileMoment) -> None:
        """Records a moment as the chat's last edit of a file, and as its first if there is none."""
        self.edits[location] = (self.first_edit(location, default=moment), moment)

    def first_edit(self, location: Location, default: FileMoment) -> FileMoment:
        """Returns the moment of the chat's first edit of a file, or `default` if none is known."""
        return self.edits[location][0] if location in self.edits else default

    def moment_of(self, stored_id: Json) -> FileMoment | None:
        """Returns the moment of the message or tool call with an id, or None if it is unknown."""
        return self.moments.get(stored_id) if isinstance(stored_id, str) else None

    def undated_moment(self, position: int = 0) -> FileMoment:
        """Returns a moment that belongs to this chat and has no time."""
        return FileMoment(position=(position, 0), chat_id=self.id)

    def find_row(self, key: str) -> tuple[Source, Row] | None:
        """Looks a key up in the chat's tables, and returns the first row that is not NULL."""
        for table in self.tables:
            row = self.open(table.file).get(table.table or "", key)
            if row and not row.is_null:
                return Source(table.file, table.table, key), row
        return None

    def keys(self, family: Family) -> Iterator[str]:
        """Yields the chat's keys in one key family, oldest write first within each table."""
        for table in self.tables:
            database = self.open(table.file)
            yield from database.keys_as_written(table.table or "", family.under(self.id))

    def read_content(self, key: Json) -> tuple[bytes, bool]:
        """Returns the file text that is stored under a hash, and whether it matches that hash.

        Raises `BadJsonError` if the key is of another kind, or if its row is gone.
        """
        # The key comes from stored data, and must not be able to name a row that holds a secret.
        if not (isinstance(key, str) and keys.CONTENT.has(key)):
            raise BadJsonError("it cites its text in a way that cursorkit does not know")
        digest = key.removeprefix(keys.CONTENT.prefix)
        if digest == EMPTY_SHA256:
            return b"", True
        source_and_row = self.find_row(key)
        if source_and_row is None:
            raise BadJsonError("its text is no longer stored")
        _, row = source_and_row
        data = row.data()
        return data, hashlib.sha256(data).hexdigest() == digest


class ChatSource(ABC):
    """Finds the versions of files that a chat keeps in one particular way."""

    @abstractmethod
    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        """Yields each version of a wanted file that this source has in a chat."""


def folders_named(stored: StoredMessage) -> Iterator[str]:
    """Yields the project folder that a message was written in, from each place that names it.

    Those are the message's list of open folders, if it has just one, and the workspace path that
    Cursor told the model.
    """
    open_folders = stated_folders(stored.value)
    if len(open_folders) == 1:
        yield open_folders[0]
    message = parse_message(stored.value, "", stored.id, stored.source)
    if message.role == "assistant":
        return
    context = message.context
    if not context and message.role == "system":
        context = message.text
    if match := _WORKSPACE_PATH_IN_CONTEXT.search(context):
        yield match[1]


def rewritten_paths(stored: StoredMessage) -> Iterator[tuple[str, str]]:
    """Yields the old and the new path of each file whose link in a tool call has been rewritten.

    The old path is the one that the model sent. Only the calls that name one file are considered.
    """
    for call in parse_message(stored.value, "", stored.id, stored.source).tool_calls:
        act = act_of(call)
        sent_paths = paths_of(ToolCall(call.name, arguments=call.raw_arguments), act)
        linked_paths = paths_of(ToolCall(call.name, arguments=call.arguments), act)
        if len(sent_paths) == len(linked_paths) == 1 and sent_paths != linked_paths:
            _, old_path = sent_paths[0]
            _, new_path = linked_paths[0]
            yield old_path, new_path
