"""Chats of the command-line agent: a directory each, with `store.db` and `meta.json`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format.headers import describe
from cursorkit.format.model import (
    Attribution,
    Conversation,
    Copy,
    Format,
    Source,
    State,
    StoredMessage,
    WorkspaceLink,
)
from cursorkit.format.stores.base import DatabaseFile, Discovery, FileStore, OpenDatabase, Role
from cursorkit.format.tables import CLI_BLOBS, CLI_META
from cursorkit.paths import ids
from cursorkit.paths.location import Location, parse_native
from cursorkit.paths.platform import Platform
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database
from cursorkit.system.files import ListDirectory, may_exist, parts_under, read_object
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_text, dig, try_parse
from cursorkit.text.protobuf import DIGEST_BYTES, NotProtobufError, delimited_fields

STORE = "store.db"
META = "meta.json"
ACP_FOLDER = "acp-sessions"
_MESSAGES_FIELD = 1


class CliChats(FileStore):
    format = Format.CLI
    attribution = Attribution.CLI_DIRECTORY
    description = "Command-line chats"
    follows_folder = True

    def roots(self, layout: Layout) -> list[Path]:
        return [root / "chats" for root in layout.config_roots]

    def folder_names(self, location: Location, platform: Platform) -> list[str]:
        return ids.cli_chat_hashes(location, platform)

    def folders(self, layout: Layout, list_directory: ListDirectory) -> list[Path]:
        sessions = [root / ACP_FOLDER for root in layout.config_roots]
        return [*super().folders(layout, list_directory), *sessions]

    def chat_id_of(self, entry: Path) -> str:
        return entry.name

    def owner_of(self, layout: Layout, path: Path) -> str | None:
        sessions = (parts_under(path, root / ACP_FOLDER) for root in layout.config_roots)
        return super().owner_of(layout, path) or next((n[0] for n in sessions if n), None)

    def parts(self, entry: Path, folder: Path, list_directory: ListDirectory) -> Iterator[Copy]:
        if any(each.name in (STORE, META) for each in list_directory(entry)):
            yield Copy(self.format, entry.name, entry / STORE, entry, folder)

    def read(self, file: Path, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        for digest, value in _messages(open_database(file)) if may_exist(file) else ():
            yield StoredMessage(digest, value, Source(file, CLI_BLOBS, digest))

    def measure(
        self, file: Path, size: Callable[[Path], int], database: Callable[[Path], Database | None]
    ) -> int:
        with suppress(UnreadableError):  # it moves whole, readable or not
            return len(message_digests(store)) if (store := database(file)) else 0
        return 0

    def find(self, found: Discovery) -> None:
        copies, platform = (
            list(self.copies(found.layout, found.list_directory)),
            found.folders.platform,
        )
        by_hash: dict[str, str] = {}
        for workspace, location in found.located if copies else ():
            for digest in self.folder_names(location, platform):
                by_hash.setdefault(digest, workspace.id)
        for copy in copies:
            source, meta = Source(copy.file), read_meta_file(copy.entry, found.warnings)
            chat = found.chat(copy.chat_id, source)
            chat.copies.append(copy)
            describe(chat, meta, Source(copy.entry / META))
            chat.location = place = parse_native(as_text(meta.get("cwd")) or "", platform)
            names = [copy.folder.name, *(self.folder_names(place, platform) if place else ())]
            owner = next(filter(None, map(by_hash.get, names)), None)
            chat.links.append(WorkspaceLink(self.attribution, owner, source, location=place))
            if not chat.messages and chat.state is State.EMPTY:
                chat.record, chat.format = source, self.format
                if may_exist(copy.file):
                    _read_store(chat, DatabaseFile(copy.file, Role.CLI), found)


def _read_store(chat: Conversation, file: DatabaseFile, found: Discovery) -> None:
    found.databases.append(file)
    try:
        database = found.open(file.path)
        file.free_bytes = database.free_bytes()
        describe(chat, read_store_meta(database), meta_source(file.path))
        chat.messages = len(message_digests(database))
        blobs, chat.bytes = database.measure(CLI_BLOBS) if database.has(CLI_BLOBS) else (0, 0)
        if chat.bytes and blobs > 1:
            chat.problem = "none of its blobs is a message that we can read"
    except UnreadableError as error:
        chat.problem = str(error)
        found.fail(file, error)


def chat_directory(root: Path, folder: str, chat_id: str) -> Path:
    """`folder` is the name of its parent: a hash of the working directory, or `acp-sessions`."""
    return (root if folder == ACP_FOLDER else root / "chats") / folder / chat_id


def with_cwd(meta: Json, cwd: str) -> Json:
    return {**meta, "cwd": cwd} if "cwd" in as_dict(meta) else meta


def read_meta_file(directory: Path, warnings: Warnings) -> dict[str, Json]:
    try:
        return read_object(directory / META) if may_exist(directory / META) else {}
    except UnreadableError as error:
        warnings.add_unreadable(directory / META, str(error))
        return {}


def meta_source(store: Path) -> Source:
    return Source(store, CLI_META, "0")


def decoded(table: str, value: bytes | None) -> bytes | None:
    """A store keeps its description as the hex of JSON."""
    with suppress(ValueError):
        return bytes.fromhex(value.decode("ascii")) if value and table == CLI_META else value
    return value


def read_store_meta(store: Database) -> dict[str, Json]:
    """It holds an encryption key: take members by name, and never print it whole."""
    row = store.get(CLI_META, "0")
    return as_dict(try_parse(decoded(CLI_META, row and row.value)))


def message_digests(store: Database) -> list[str]:
    return [digest for digest, value in _messages(store) if isinstance(value, dict)]


def _ordered_digests(store: Database) -> list[str]:
    root = store.get(CLI_BLOBS, as_text(read_store_meta(store).get("latestRootBlobId")) or "")
    try:
        fields = delimited_fields((root and root.value) or b"")
    except NotProtobufError:
        return []
    return [data.hex() for n, data in fields if n == _MESSAGES_FIELD and len(data) == DIGEST_BYTES]


def _messages(store: Database) -> Iterator[tuple[str, Json | BadJsonError]]:
    """Each message's blob id and JSON: in the root blob's order, else in the order written."""
    found = False
    for digest in _ordered_digests(store):
        row = store.get(CLI_BLOBS, digest)
        if row is None or row.value is None:
            yield digest, BadJsonError("its blob is absent")
        elif dig(value := try_parse(row.value), "role"):
            found = True
            yield digest, value
    for blob in () if found else store.scan(CLI_BLOBS):
        if (blob.value or b"")[:1] == b"{" and dig(value := try_parse(blob.value), "role"):
            yield blob.key, value
