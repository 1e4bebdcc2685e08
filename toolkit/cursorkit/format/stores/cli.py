"""Chats of the command-line agent: a directory each, with `store.db` and `meta.json`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format.blobs.agent_state import AgentState
from cursorkit.format.blobs.fetching import BlobSource
from cursorkit.format.indexes.headers import describe
from cursorkit.format.keys import CLI_BLOBS, CLI_META
from cursorkit.format.messages.parsing import kind_name
from cursorkit.format.model import (
    Attribution,
    Conversation,
    Copy,
    Format,
    OpenDatabase,
    Source,
    StoredMessage,
    WorkspaceLink,
)
from cursorkit.format.stores.base import DatabaseFile, Discovery, FileStore, Role, StoredContent
from cursorkit.format.stores.states import note_state, root_digest, state_messages
from cursorkit.paths import ids
from cursorkit.paths.location import Location, Platform, parse_native
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import ListDirectory, may_exist, parts_under, read_object
from cursorkit.text.jsontext import Json, as_dict, as_text, dig, dumps, to_bytes, try_parse

STORE = "store.db"
META = "meta.json"
PROMPT_HISTORY = "prompt_history.json"
ACP_FOLDER = "acp-sessions"


class CliChats(FileStore):
    format = Format.CLI
    attribution = Attribution.CLI_DIRECTORY
    description = "Command-line chats"
    follows_folder = True
    is_text = False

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
        return store_messages(open_database(file)) if may_exist(file) else iter(())

    def measure(
        self, file: Path, size: Callable[[Path], int], database: Callable[[Path], Database | None]
    ) -> int:
        with suppress(UnreadableError):  # it moves whole, readable or not
            return len(message_digests(store)) if (store := database(file)) else 0
        return 0

    def find(self, found: Discovery) -> None:
        copies, platform = (
            found.copies_in(self),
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
            if meta.get("schemaVersion") not in (None, 1):
                version = kind_name(meta["schemaVersion"])
                found.unknown[f"command-line chat version {version}"].append(str(copy.entry))
            place = parse_native(as_text(meta.get("cwd")) or "", platform)
            names = [copy.folder.name, *(self.folder_names(place, platform) if place else ())]
            owner = next(filter(None, map(by_hash.get, names)), None)
            chat.links.append(WorkspaceLink(self.attribution, owner, source, location=place))
            file = DatabaseFile(copy.file, Role.CLI, chat_id=chat.id)
            found.contents[chat.id].append(store_content(found, chat, file, self.format))


def store_content(
    found: Discovery, chat: Conversation, file: DatabaseFile, form: Format, root: bytes = b""
) -> StoredContent:
    """Of a `store.db`, which also describes the chat. `root` overrules the one that it names."""
    source = Source(file.path)
    try:
        if not (may_exist(file.path) and (store := found.open_own(file))):
            return StoredContent(form, source, lambda _: iter(()), problem=file.error)
        describe(chat, read_store_meta(store), meta_source(file.path))
        blobs, size = store.measure(CLI_BLOBS) if store.has(CLI_BLOBS) else (0, 0)
    except UnreadableError as error:
        found.fail(file, error)
        return StoredContent(form, source, lambda _: iter(()), problem=file.error)
    note_state(found, chat, lambda opener: _state(opener(file.path), root), source)
    problem = "none of its blobs is a message that we can read" if size and blobs > 1 else None
    return StoredContent(
        form, source, lambda opener: store_messages(opener(file.path), root), size, problem
    )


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


def message_digests(store: Database) -> list[str | None]:
    return [each.id for each in store_messages(store) if isinstance(each.value, dict)]


def _state(store: Database, root: bytes) -> AgentState | None:
    root = root or root_digest(read_store_meta(store).get("latestRootBlobId"))
    return AgentState.at(root, BlobSource(store, CLI_BLOBS)) if root else None


def store_messages(store: Database, root: bytes = b"") -> Iterator[StoredMessage]:
    """Those of its state. If that gives none, the model's messages in the order written."""
    is_found, gaps = False, []
    for each in state_messages(lambda _: _state(store, root), Source(store.path), lambda _: store):
        is_found |= isinstance(each.value, dict)
        gaps.append(each)
        if is_found:
            yield from gaps
            gaps.clear()
    for blob in () if is_found else store.scan(CLI_BLOBS):
        if (blob.value or b"")[:1] == b"{" and dig(value := try_parse(blob.value), "role"):
            is_found = True
            yield StoredMessage(blob.key, value, Source(store.path, CLI_BLOBS, blob.key))
    yield from () if is_found else gaps


def edited_meta(store: Database, edit: Callable[[Json], Json]) -> Row | None:
    """The row that describes a store, changed, and in the encoding that it has."""
    row, meta = store.get(CLI_META, "0"), read_store_meta(store)
    if row is None or not meta or (changed := edit(meta)) == meta:
        return row
    data = to_bytes(dumps(changed))
    data = data if decoded(CLI_META, row.value) == row.value else data.hex().encode()
    return row._replace(value=data, size=len(data))
