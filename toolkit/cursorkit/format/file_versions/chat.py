"""Gives the sources of file versions what they share: a chat's rows, times and line diffs."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from cursorkit.format import keys
from cursorkit.format.blobs.agent_state import OpenState
from cursorkit.format.file_versions.model import FileMoment, FileSighting, Locate, Phase, holds_mask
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

_LINE_END = re.compile(rb"\r\n|\r|\n")


class Hunk(NamedTuple):
    start: int
    end: int
    """Counted from 1, and not included."""
    lines: list[str]

    @classmethod
    def checked(cls, start: Json, end: Json, lines: Json) -> "Hunk":
        is_text = isinstance(lines, list) and all(type(line) is str for line in lines)
        if not (type(start) is int and type(end) is int and is_text):
            raise BadJsonError("its diff is malformed")
        return cls(start, end, lines)


class BaseLines:
    def __init__(self, data: bytes) -> None:
        self.data, self.has_mask = data, holds_mask(data)
        self._lines = _LINE_END.split(data) if b"\r" in data else data.split(b"\n")
        # The editor holds one ending for a file: the one that most of its lines have.
        self._ending = b"\r\n" if 2 * data.count(b"\r") > len(self._lines) - 1 else b"\n"

    def changed(self, hunks: Iterable[Hunk]) -> bytes:
        """Raises `BadJsonError` if a hunk does not fit, for then this is not its base."""
        lines: list[bytes] = []
        taken, is_changed = 0, False
        for hunk in sorted(hunks, key=lambda each: (each.start, each.end)):
            if not 1 <= hunk.start <= hunk.end <= len(self._lines) + 1:
                raise BadJsonError("a hunk of its diff lies outside the base text")
            if hunk.start <= taken:
                raise BadJsonError("two hunks of its diff overlap")
            lines += [*self._lines[taken : hunk.start - 1], *map(to_bytes, hunk.lines)]
            taken, is_changed = hunk.end - 1, True
        return self._ending.join([*lines, *self._lines[taken:]]) if is_changed else self.data


def count_lines(data: bytes) -> int:
    """As the editor does, with the empty one after a last line ending."""
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") + 1


def count_units(data: bytes) -> int:
    """The length that JavaScript gives the text."""
    return len(data.decode(errors="replace").encode("utf-16-le")) // 2


def review_hunks(diff: Json) -> list[Hunk]:
    """Of a checkpoint or a code block."""
    return [
        Hunk.checked(
            dig(each, "original", "startLineNumber"),
            dig(each, "original", "endLineNumberExclusive"),
            dig(each, "modified"),
        )
        for each in _listed(diff)
    ]


def folder_hunks(diff: Json) -> list[Hunk]:
    """Of a checkpoint folder, which leaves out a member that is empty."""
    return [
        Hunk.checked(
            dig(each, "originalStartLineNumberOneIndexed"),
            dig(each, "originalEndLineNumberExclusiveOneIndexed"),
            dig(each, "addedLines") or [],
        )
        for each in _listed(diff)
    ]


def _listed(diff: Json) -> list[Json]:
    if not isinstance(diff, list):
        raise BadJsonError("its diff is malformed")
    return diff


EMPTY_SHA256 = hashlib.sha256().hexdigest()
LONGEST_PROMPT = 2000
_CHECKPOINTS = {CHECKPOINT_BEFORE: Phase.BEFORE, CHECKPOINT_AFTER: Phase.AFTER}


@dataclass
class ChatData:
    id: str
    open: OpenDatabase
    locate: Locate
    warnings: Warnings
    copies: list[Iterable[StoredMessage]]
    """The messages of each copy of it, the one that counts most first."""
    record: dict[str, Json]
    tables: list[Source]
    """Those that hold its rows."""
    states: list[OpenState]
    pending_edits: list[Source]
    started: datetime | None
    may_name: Callable[[bytes], bool]
    """False if a row with these bytes can't be about a wanted file."""
    record_source: Source | None = None
    moments: dict[str, FileMoment] = field(default_factory=dict)
    """By the id of a message or a tool call."""
    checkpoints: dict[str, tuple[FileMoment, Phase]] = field(default_factory=dict)
    requests: dict[str, tuple[FileMoment, FileMoment]] = field(default_factory=dict)
    """The first and the last message of each."""
    edits: dict[Location, tuple[FileMoment, FileMoment]] = field(default_factory=dict)
    """The first and the last of each file."""
    bases: dict[str, BaseLines] = field(default_factory=dict)

    def messages(self) -> Iterator[tuple[Message, Json, FileMoment, bool]]:
        """Each with its stored value, and whether it is from a further copy. Notes the moments."""
        for number, copy in enumerate(self.copies):
            clock, prompt, request = self.started, None, None
            turn, asked_at = None, None
            for position, stored in enumerate(copy, 1):
                message = parse_message(stored.value, self.id, stored.id, stored.source)
                if message.gap:
                    self.warnings.add(
                        f"Chat {self.id} has lost a message, and any version in it: {message.gap}."
                    )
                    continue
                time, calls = message.created_at, message.tool_calls
                if not stored.listed:  # such as one that restoring a checkpoint took back
                    clock, prompt, request = time, None, None
                    turn, asked_at = None, None
                clock = time or clock
                if message.role == "user" and not calls:
                    prompt, turn, asked_at = message.text[:LONGEST_PROMPT], position, time
                    request = request_id_of(stored.value)
                event = (calls[0].id if calls else None) or message.id
                moment = FileMoment(
                    time, clock, (position, 0), self.id, message.id, prompt, event, turn, asked_at
                )
                self._note(message, stored.value, moment, request)
                yield message, stored.value, moment, number > 0

    def _note(self, message: Message, value: Json, moment: FileMoment, request: str | None) -> None:
        if message.id:
            self.moments.setdefault(message.id, moment)
        for index, call in enumerate(message.tool_calls):
            if call.id:
                position = (moment.position[0], index)
                self.moments.setdefault(call.id, moment._replace(position=position, event=call.id))
        for member, phase in _CHECKPOINTS.items():
            if name := as_text(dig(value, member)):
                self.checkpoints.setdefault(name, (moment, phase))
        if request:
            self.requests[request] = self.requests.get(request, (moment,))[0], moment

    def note_edit(self, place: Location, moment: FileMoment) -> None:
        self.edits[place] = self.edits.get(place, (moment,))[0], moment

    def moment_of(self, name: Json) -> FileMoment | None:
        return self.moments.get(name) if isinstance(name, str) else None

    def undated(self, position: int = 0) -> FileMoment:
        return FileMoment(position=(position, 0), chat_id=self.id)

    def get(self, key: str) -> tuple[Source, Row] | None:
        for place in self.tables:
            if (row := self.open(place.file).get(place.table or "", key)) and not row.is_null:
                return Source(place.file, place.table, key), row
        return None

    def keys(self, family: Family) -> Iterator[str]:
        """Oldest write first."""
        for place in self.tables:
            database = self.open(place.file)
            yield from database.keys_as_written(place.table or "", family.under(self.id))

    def content(self, key: Json) -> tuple[bytes, bool]:
        """A text that is stored by its hash, and whether it matches. Raises `BadJsonError`."""
        if not (isinstance(key, str) and keys.CONTENT.has(key)):  # it must not reach a secret's row
            raise BadJsonError("it cites its text in a way that cursorkit does not know")
        digest = key.removeprefix(keys.CONTENT.prefix)
        if digest == EMPTY_SHA256:
            return b"", True
        if (found := self.get(key)) is None:
            raise BadJsonError("its text is no longer stored")
        data = found[1].data()
        return data, hashlib.sha256(data).hexdigest() == digest


class ChatSource(ABC):
    """One way in which a chat keeps the texts of files."""

    @abstractmethod
    def sightings(self, chat: ChatData) -> Iterator[FileSighting]: ...


_TOLD_TO_THE_MODEL = re.compile(r"<user_info>.{0,2000}?^Workspace Path: ([^\r\n]+)", re.S | re.M)


def folders_named(stored: StoredMessage) -> Iterator[str]:
    if len(folders := stated_folders(stored.value)) == 1:
        yield folders[0]
    message = parse_message(stored.value, "", stored.id, stored.source)
    if message.role != "assistant":
        told = message.context or (message.text if message.role == "system" else "")
        yield from _TOLD_TO_THE_MODEL.findall(told)[:1]


def respelled_paths(stored: StoredMessage) -> Iterator[tuple[str, str]]:
    """A file as the model named it, and as the call's link names it now."""
    for call in parse_message(stored.value, "", stored.id, stored.source).tool_calls:
        sent = ToolCall(call.name, arguments=call.raw_arguments)
        linked = ToolCall(call.name, arguments=call.arguments)
        old, new = (paths_of(each, act_of(call)) for each in (sent, linked))
        if len(old) == len(new) == 1 and old != new:
            yield old[0][1], new[0][1]
