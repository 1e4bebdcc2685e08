"""Recognises the text of chats that are to be destroyed, wherever it stands."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.chats.stored_texts import plain_value
from cursorkit.format import keys
from cursorkit.format.cited_files import FileLink, file_links
from cursorkit.format.messages import parse_message, request_id_of
from cursorkit.format.model import Conversation, Message
from cursorkit.format.tables import DISK_KV
from cursorkit.format.texts import TextPlace, texts_in
from cursorkit.format.tool_calls import Act, act_of, paths_of
from cursorkit.secrets.matching import find_hits
from cursorkit.secrets.patterns import any_of, literal
from cursorkit.sqlite.database import Database
from cursorkit.system.copying import open_source, pending_files
from cursorkit.text.jsontext import dumps, to_bytes

_TELLING_BYTES = 16
_PIECE_BYTES = 48
_PIECES_PER_PATTERN = 1_000
_CHUNK_BYTES = 4 << 20
_OVERLAP_BYTES = 256


class Pieces:
    """Short runs of bytes, which are searched for together."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        ordered = sorted(pieces)
        starts = range(0, len(ordered), _PIECES_PER_PATTERN)
        self._patterns = [
            any_of(map(literal, ordered[n : n + _PIECES_PER_PATTERN])) for n in starts
        ]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def are_in(self, data: bytes) -> bool:
        return any(pattern.search(data) for pattern in self._patterns)

    def found_in(self, data: bytes) -> set[bytes]:
        return {match.group() for pattern in self._patterns for match in pattern.finditer(data)}

    def are_in_database(self, path: Path) -> bool:
        """Reads the file and its WAL as bytes, so free pages and damaged ones count too."""
        for file in (path, *pending_files(path)):
            with open_source(file) as opened:
                tail = b""
                while chunk := opened.read(_CHUNK_BYTES):
                    if self.are_in(tail + chunk):
                        return True
                    tail = chunk[-_OVERLAP_BYTES:]
        return False


def _blob_values(database: Database, digest: bytes) -> Iterator[bytes]:
    rows = (database.get(DISK_KV, each.key(digest.hex())) for each in (keys.BLOB, keys.CONTENT))
    return (plain_value(row.key, row.value or b"") for row in rows if row)


def secrets_in_blob(database: Database, digest: bytes) -> set[str]:
    """Returns the kinds of any secrets, whoever's they are."""
    values = _blob_values(database, digest)
    texts = (text for value in values for _, text in texts_in(value, TextPlace(), ()))
    return {hit.kind for text in texts for hit in find_hits(text)}


class Traces:
    """What tells of some chats. Add every version of them before asking anything."""

    def __init__(self) -> None:
        self.chat_ids: set[str] = set()
        self.workspace_ids: set[str] = set()
        self.prompts: set[str] = set()
        self.request_ids: set[str] = set()
        self.written_files: set[FileLink] = set()
        """Those in Cursor's own folders that the chats' tools wrote to."""
        self._starts: set[bytes] = set()
        self._secrets: set[bytes] = set()

    def add(self, data: Profile, chat: Conversation) -> None:
        self.chat_ids.add(chat.id)
        self.workspace_ids.update(link.workspace_id for link in chat.links if link.workspace_id)
        for version in chat.versions or [chat]:
            for stored in data.chats.stored_messages(version):
                if request_id := request_id_of(stored.value):
                    self.request_ids.add(request_id)
                self._add_message(parse_message(stored.value, chat.id, stored.id, stored.source))

    def _add_message(self, message: Message) -> None:
        text = message.text.strip()
        if message.role == "user" and text:
            self.prompts.add(text)
        said = to_bytes(text)
        if len(said) >= _TELLING_BYTES:
            escaped = to_bytes(dumps(text))[1:-1]
            self._starts |= {said[:_PIECE_BYTES], escaped[:_PIECE_BYTES]}
        for call in message.tool_calls:
            for act, path in paths_of(call, act_of(call)):
                if act is Act.CHANGE:
                    self.written_files |= file_links(to_bytes(path))
        calls = (to_bytes(dumps([call.arguments, call.result])) for call in message.tool_calls)
        for each in (said, *calls):
            self._secrets.update(hit.value[:_PIECE_BYTES] for hit in find_hits(each))

    @cached_property
    def secrets(self) -> Pieces:
        return Pieces(self._secrets)

    @cached_property
    def _texts(self) -> Pieces:
        return Pieces(self._starts | self._secrets)

    @cached_property
    def _ids(self) -> Pieces:
        return Pieces(map(to_bytes, self.chat_ids))

    def are_in_blob(self, database: Database, digest: bytes) -> bool:
        """Nothing cites the older states of a chat, so only their text tells whose they are."""
        return any(map(self._texts.are_in, _blob_values(database, digest)))

    def text_is_in_database(self, path: Path) -> bool:
        return self._texts.are_in_database(path)

    def are_in_database(self, path: Path) -> bool:
        """Whether any bytes of a database are a chat's id, or its text."""
        return self._ids.are_in_database(path) or self.text_is_in_database(path)
