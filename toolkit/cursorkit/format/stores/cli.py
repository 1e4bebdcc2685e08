"""Finds and reads the chats of Cursor's command-line agent.

Each chat is a directory with a `store.db`, which holds its blobs, and a `meta.json`.
"""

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
from cursorkit.format.stores.states import add_state, digest_from_hex, state_messages
from cursorkit.paths import ids
from cursorkit.paths.location import Location, Platform, parse_native
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import ListDirectory, may_exist, parts_under, read_object
from cursorkit.text.jsontext import Json, as_dict, as_text, dig, dumps, to_bytes, try_parse

STORE_FILE = "store.db"
META_FILE = "meta.json"
PROMPT_HISTORY = "prompt_history.json"
ACP_FOLDER = "acp-sessions"
"""The folder of the chats that were run over the Agent Client Protocol, whatever their project."""


class CliChats(FileStore):
    """Finds and reads the command-line agent's chats, under `chats/` and `acp-sessions/`."""

    format = Format.CLI
    attribution = Attribution.CLI_DIRECTORY
    description = "Command-line chats"
    follows_folder = True
    is_text = False

    def roots(self, layout: Layout) -> list[Path]:
        return [root / "chats" for root in layout.config_roots]

    def folder_names(self, location: Location, platform: Platform) -> list[str]:
        """Returns the hashes of a project's path that may name its folder of chats."""
        return ids.cli_chat_hashes(location, platform)

    def folders(self, layout: Layout, list_directory: ListDirectory) -> list[Path]:
        """Returns each project's folder of command-line chats, and the `acp-sessions` folders."""
        acp_folders = [root / ACP_FOLDER for root in layout.config_roots]
        return [*super().folders(layout, list_directory), *acp_folders]

    def chat_id_of(self, entry: Path) -> str:
        return entry.name

    def owner_of(self, layout: Layout, path: Path) -> str | None:
        """Returns the id of the command-line chat whose directory is or contains `path`."""
        if chat_id := super().owner_of(layout, path):
            return chat_id
        for root in layout.config_roots:
            if names := parts_under(path, root / ACP_FOLDER):
                return names[0]
        return None

    def parts(self, entry: Path, folder: Path, list_directory: ListDirectory) -> Iterator[Copy]:
        """Yields one `Copy` for a chat's directory, if it has a `store.db` or a `meta.json`."""
        if any(file.name in (STORE_FILE, META_FILE) for file in list_directory(entry)):
            yield Copy(self.format, entry.name, entry / STORE_FILE, entry, folder)

    def read(self, file: Path, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        return store_messages(open_database(file)) if may_exist(file) else iter(())

    def measure(
        self, file: Path, size: Callable[[Path], int], database: Callable[[Path], Database | None]
    ) -> int:
        """Returns the number of readable messages in a chat's `store.db`."""
        with suppress(UnreadableError):  # the file is moved whole, whether or not it is readable
            if store := database(file):
                return len(message_digests(store))
        return 0

    def find(self, discovery: Discovery) -> None:
        """Adds each command-line chat, and links it to the workspace of its working directory."""
        copies = discovery.copies_in(self)
        platform = discovery.folders.platform
        if not copies:
            return
        workspace_ids_by_hash: dict[str, str] = {}
        for workspace, location in discovery.located_workspaces:
            for path_hash in self.folder_names(location, platform):
                workspace_ids_by_hash.setdefault(path_hash, workspace.id)
        for copy in copies:
            source = Source(copy.file)
            meta = read_meta_file(copy.entry, discovery.warnings)
            chat = discovery.add_chat(copy.chat_id, source)
            chat.copies.append(copy)
            describe(chat, meta, Source(copy.entry / META_FILE))
            if meta.get("schemaVersion") not in (None, 1):
                version = kind_name(meta["schemaVersion"])
                discovery.unknown[f"command-line chat version {version}"].append(str(copy.entry))
            cwd = parse_native(as_text(meta.get("cwd")) or "", platform)
            path_hashes = [copy.folder.name]
            if cwd:
                path_hashes += self.folder_names(cwd, platform)
            workspace_id = next(filter(None, map(workspace_ids_by_hash.get, path_hashes)), None)
            chat.links.append(WorkspaceLink(self.attribution, workspace_id, source, location=cwd))
            file = DatabaseFile(copy.file, Role.CLI, chat_id=chat.id)
            discovery.contents[chat.id].append(store_content(discovery, chat, file, self.format))


def store_content(
    discovery: Discovery,
    chat: Conversation,
    file: DatabaseFile,
    chat_format: Format,
    root_digest: bytes = b"",
) -> StoredContent:
    """Returns the content of a chat's `store.db`, and fills in the chat from the store's metadata.

    `root_digest`, if given, names the agent state to read instead of the one that the store names.
    """
    source = Source(file.path)
    try:
        store = discovery.add_database(file) if may_exist(file.path) else None
        if not store:
            return StoredContent(chat_format, source, lambda _: iter(()), problem=file.error)
        describe(chat, read_store_meta(store), meta_source(file.path))
        blob_count, size = store.measure(CLI_BLOBS) if store.has(CLI_BLOBS) else (0, 0)
    except UnreadableError as error:
        discovery.mark_unreadable(file, error)
        return StoredContent(chat_format, source, lambda _: iter(()), problem=file.error)

    def open_state(open_database: OpenDatabase) -> AgentState | None:
        """Returns the agent state in the chat's `store.db`."""
        return _read_state(open_database(file.path), root_digest)

    def read_messages(open_database: OpenDatabase) -> Iterator[StoredMessage]:
        """Yields the messages in the chat's `store.db`."""
        return store_messages(open_database(file.path), root_digest)

    add_state(discovery, chat, open_state, source)
    problem = None
    if size and blob_count > 1:
        problem = "none of its stored parts is a message that we can read"
    return StoredContent(chat_format, source, read_messages, size, problem)


def chat_directory(root: Path, folder: str, chat_id: str) -> Path:
    """Returns the directory of a command-line chat under a configuration root.

    `folder` is the name of its parent: a hash of the working directory, or `acp-sessions`.
    """
    if folder == ACP_FOLDER:
        return root / folder / chat_id
    return root / "chats" / folder / chat_id


def with_cwd(meta: Json, cwd: str) -> Json:
    """Returns a chat's metadata with its working directory replaced, if it stores one."""
    return {**meta, "cwd": cwd} if "cwd" in as_dict(meta) else meta


def read_meta_file(directory: Path, warnings: Warnings) -> dict[str, Json]:
    """Returns the parsed `meta.json` in a chat's directory.

    The result is empty if the file is absent or, with a warning, unreadable.
    """
    file = directory / META_FILE
    try:
        return read_object(file) if may_exist(file) else {}
    except UnreadableError as error:
        warnings.add_unreadable(file, str(error))
        return {}


def meta_source(store: Path) -> Source:
    """Returns the `Source` that names the metadata row of a `store.db`."""
    return Source(store, CLI_META, "0")


def decode_row_value(table: str, value: bytes | None) -> bytes | None:
    """Returns the value of a row in a `store.db`, decoded from hex if it is the metadata.

    A store keeps its metadata as hex-encoded JSON. Any other value is returned unchanged.
    """
    if value and table == CLI_META:
        with suppress(ValueError):
            return bytes.fromhex(value.decode("ascii"))
    return value


def read_store_meta(store: Database) -> dict[str, Json]:
    """Returns the parsed metadata of a `store.db`.

    The metadata holds an encryption key, so take its members by name and never print it whole.
    """
    row = store.get(CLI_META, "0")
    return as_dict(try_parse(decode_row_value(CLI_META, row and row.value)))


def message_digests(store: Database) -> list[str | None]:
    """Returns the ids of the readable messages in a `store.db`, which are their blobs' digests."""
    return [message.id for message in store_messages(store) if isinstance(message.value, dict)]


def _read_state(store: Database, root_digest: bytes) -> AgentState | None:
    """Returns the agent state at `root_digest`, or else the latest one that a `store.db` names."""
    if not root_digest:
        root_digest = digest_from_hex(read_store_meta(store).get("latestRootBlobId"))
    return AgentState.at(root_digest, BlobSource(store, CLI_BLOBS)) if root_digest else None


def store_messages(store: Database, root: bytes = b"") -> Iterator[StoredMessage]:
    """Yields the messages of a `store.db`, from its latest agent state or the one at `root`.

    If the state has no readable message, yields the blobs that are messages to or from the model,
    in the order in which they were written. If there are none, yields the state's gaps.
    """
    has_message = False
    held_back = []  # gaps wait here until the state turns out to have a readable message
    from_state = state_messages(
        lambda _: _read_state(store, root), Source(store.path), lambda _: store
    )
    for message in from_state:
        if isinstance(message.value, dict):
            has_message = True
        held_back.append(message)
        if has_message:
            yield from held_back
            held_back.clear()
    if has_message:
        return
    for blob in store.scan(CLI_BLOBS):
        if (blob.value or b"")[:1] != b"{":
            continue
        value = try_parse(blob.value)
        if dig(value, "role"):
            has_message = True
            yield StoredMessage(blob.key, value, Source(store.path, CLI_BLOBS, blob.key))
    if not has_message:
        yield from held_back


def edited_meta(store: Database, edit: Callable[[Json], Json]) -> Row | None:
    """Returns the metadata row of a `store.db` with `edit` applied, in its original encoding."""
    row = store.get(CLI_META, "0")
    meta = read_store_meta(store)
    if row is None or not meta:
        return row
    new_meta = edit(meta)
    if new_meta == meta:
        return row
    data = to_bytes(dumps(new_meta))
    is_hex_encoded = decode_row_value(CLI_META, row.value) != row.value
    if is_hex_encoded:
        data = data.hex().encode()
    return row._replace(value=data, size=len(data))
