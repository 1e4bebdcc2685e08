"""Says whether one version of a chat equals, continues, is behind or has diverged from another.

Archiving, importing, copying, moving and the choice of a chat's fullest copy all ask here.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Self

from cursorkit.format import stores
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.indexes.headers import saved_at
from cursorkit.format.keys import CLI_BLOBS, CLI_META, DISK_KV
from cursorkit.format.messages import rebuilt, records
from cursorkit.format.messages.parsing import parse_message
from cursorkit.format.messages.renumbering import names_a_chat
from cursorkit.format.messages.tool_calls import command_of
from cursorkit.format.model import Conversation, Message, NotUnderstood, Source, StoredMessage
from cursorkit.format.stores.cli import store_messages
from cursorkit.format.stores.transcripts import read_transcript
from cursorkit.sqlite.database import Database
from cursorkit.system.files import begins_with
from cursorkit.system.hashing import digest_of
from cursorkit.text.jsontext import Json, dumps, to_bytes


class Relation(Enum):
    """How one version of a chat stands to another."""

    EQUALS = auto()
    CONTINUES = auto()
    """It has all of the other, and has more or was saved later."""
    IS_BEHIND = auto()
    DIVERGED = auto()
    """Each has a message that the other lacks, or the one with fewer was saved later."""


class MessageTexts(NamedTuple):
    """Holds what a message says. Its links are left out, since a move rewrites them."""

    text: str = ""
    thinking: str = ""
    commands: str = ""
    results: int | None = None
    """A hash of what its finished tool calls returned, if that can be compared."""

    @classmethod
    def of(cls, message: Message) -> Self:
        """Takes the comparable texts out of a parsed message."""
        calls = message.tool_calls
        commands = "\n".join(filter(None, map(command_of, calls)))
        finished = [call.result for call in calls if call.status in ("completed", None)]
        results = dumps(finished) if any(finished) else ""
        # A copy gives its subagents new ids, and an archive to hand over masks secrets.
        is_comparable = results and HIDDEN not in results and not names_a_chat(results)
        return cls(
            message.text, message.thinking, commands, hash(results) if is_comparable else None
        )

    def is_within(self, other: Self) -> bool:
        """Returns True if `other` says all that this message does.

        An answer may have grown there.
        """
        return (
            is_start_of(self.text, other.text)
            and is_start_of(self.thinking, other.thinking)
            and is_start_of(self.commands, other.commands)
            and self.results in (None, other.results)
        )


def is_start_of(text: str, whole: str) -> bool:
    """Returns True if `whole` begins with `text`, in which a masked secret matches anything."""
    if whole.startswith(text):
        return True
    start, *later_pieces = text.split(HIDDEN)
    if not (later_pieces and whole.startswith(start)):
        return False
    position = len(start)
    for piece in later_pieces:
        position = whole.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return True


@dataclass(frozen=True)
class ChatVersion:
    """Holds one state of a chat, reduced to what tells it from another state."""

    messages: dict[str, MessageTexts | None]
    """By id, in order. None for a message that is listed and lost."""
    saved_ms: float = 0
    has_list: bool = True
    """If not, the chat's list of messages is lost, and `messages` are the rows that are left."""

    @classmethod
    def of_rows(cls, stored: Iterable[StoredMessage], record: Json) -> Self:
        """Builds the version of an editor's chat. A row that its list does not name is left out.

        What cursorkit has rebuilt from text counts as lost, so that any real version is ahead.
        """
        listed: dict[str, MessageTexts | None] = {}
        unlisted: dict[str, MessageTexts | None] = {}
        for place, message in enumerate(stored):
            if rebuilt.has_new_id(message.value):
                continue
            name = message.id or records.message_identity(message.value, place)
            (listed if message.listed else unlisted)[name] = _texts_of(message)
        saved_ms = 0 if rebuilt.is_rebuilt(record) else saved_at(record)
        return cls(listed or unlisted, saved_ms, has_list=bool(listed))

    @classmethod
    def of_file(cls, stored: Iterable[StoredMessage]) -> Self:
        """Builds the version of a transcript or a store, whose messages are known by position."""
        messages = (message for message in stored if not isinstance(message.value, NotUnderstood))
        return cls({str(place): _texts_of(message) for place, message in enumerate(messages)})

    @classmethod
    def of_fingerprints(cls, fingerprints: Iterable[int]) -> Self:
        """Builds a version from hashes of messages, for copies in stores that share no ids."""
        seen: Counter[int] = Counter()
        messages: dict[str, MessageTexts | None] = {}
        for fingerprint in fingerprints:
            seen[fingerprint] += 1
            messages[f"{fingerprint}:{seen[fingerprint]}"] = MessageTexts()
        return cls(messages)

    def missing_from(self, other: Self) -> Iterator[str]:
        """Yields the ids of the messages that `other` lacks, or has in other words."""
        for name, texts in self.messages.items():
            if name not in other.messages or (
                texts and (theirs := other.messages[name]) and not texts.is_within(theirs)
            ):
                yield name

    def contains(self, other: Self) -> bool:
        """Returns True if this version has every message of `other`."""
        return next(other.missing_from(self), None) is None

    def holds_whole(self, other: Self) -> bool:
        """Returns True if this version can replace `other`, with every message and no new gap."""
        return self.contains(other) and not other.fills_gaps_of(self)

    def fills_gaps_of(self, other: Self) -> bool:
        """Returns True if this version has a message that `other` lists and has lost."""
        lost = (name for name, texts in other.messages.items() if texts is None)
        return any(self.messages.get(name) for name in lost)

    def without_texts(self) -> "ChatVersion":
        """Returns the ids alone, for versions whose texts may be masked differently."""
        return ChatVersion(dict.fromkeys(self.messages), self.saved_ms, self.has_list)


def _texts_of(stored: StoredMessage) -> MessageTexts | None:
    """Returns the comparable texts of a stored message, or None if it is lost."""
    message = parse_message(stored.value, "", stored.id, stored.source)
    return None if message.gap or rebuilt.is_rebuilt(stored.value) else MessageTexts.of(message)


def compare(version: ChatVersion, other: ChatVersion) -> Relation:
    """Says whether `version` equals, continues, is behind or has diverged from `other`."""
    has_more = not other.contains(version) or version.saved_ms > other.saved_ms
    has_less = not version.contains(other) or version.saved_ms < other.saved_ms
    if has_more:
        return Relation.DIVERGED if has_less else Relation.CONTINUES
    return Relation.IS_BEHIND if has_less else Relation.EQUALS


def version_in(database: Database, chat_id: str, record: Json) -> ChatVersion:
    """Reads the version of an editor's chat from a database with no catalog, as in an archive."""
    chat = Conversation(chat_id, record=Source(database.path, DISK_KV))
    return ChatVersion.of_rows(stores.EDITOR.read(chat, record, lambda _: database), record)


def version_of_store(store: Database) -> ChatVersion:
    """Reads the version of the chat in a command-line agent's `store.db`."""
    return ChatVersion.of_file(store_messages(store))


def transcript_contains(file: Path, other: Path) -> bool:
    """Returns True if a transcript has all of another, even if a turn's end was rewritten."""
    if begins_with(file, other):
        return True
    if file.suffix != other.suffix:
        return False
    ours, theirs = (ChatVersion.of_file(read_transcript(path)) for path in (file, other))
    is_whole = all(ours.messages.values()) and all(theirs.messages.values())
    return is_whole and bool(theirs.messages) and ours.contains(theirs)


def hash_store_rows(store: Database) -> str:
    """Hashes the rows of a command-line chat's `store.db`, whatever pages they lie on."""
    digests = []
    for table in (CLI_BLOBS, CLI_META):
        digests += [to_bytes(row.key) + digest_of(row.value) for row in store.scan(table)]
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()
