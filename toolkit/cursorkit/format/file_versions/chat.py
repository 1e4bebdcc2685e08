"""What the sources within a chat share: its rows, and the moment of each of its messages."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from cursorkit.format import keys
from cursorkit.format.file_versions.line_diffs import BaseLines
from cursorkit.format.file_versions.model import FileMoment, Locate, Phase, Sighting
from cursorkit.format.keys import Family
from cursorkit.format.messages import parse_message, request_id_of
from cursorkit.format.model import Message, OpenDatabase, Source, StoredMessage
from cursorkit.format.state.reader import OpenState
from cursorkit.paths.location import Location
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import BadJsonError, Json, as_text, dig

EMPTY_SHA256 = hashlib.sha256().hexdigest()
LONGEST_PROMPT = 2000
_CHECKPOINTS = {"checkpointId": Phase.BEFORE, "afterCheckpointId": Phase.AFTER}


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
    def sightings(self, chat: ChatData) -> Iterator[Sighting]: ...


def checkpoints_of(message: Json) -> list[str]:
    """Returns the ids of the checkpoints from before and after a message."""
    return list(filter(None, (as_text(dig(message, member)) for member in _CHECKPOINTS)))
