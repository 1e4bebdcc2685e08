"""Finds and reads the sessions of Cursor's agent host.

Each session is one chat, in a database of its own that has the editor's two key-value tables.
"""

from functools import partial
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.blobs.agent_state import AgentState
from cursorkit.format.blobs.fetching import BlobSource
from cursorkit.format.indexes.headers import describe
from cursorkit.format.keys import DISK_KV, ITEMS
from cursorkit.format.messages.parsing import kind_name
from cursorkit.format.model import Attribution, Format, OpenDatabase, Source, WorkspaceLink
from cursorkit.format.stores.base import DatabaseFile, Discovery, Role, Store, StoredContent
from cursorkit.format.stores.cli import META_FILE, read_meta_file
from cursorkit.format.stores.states import add_state, digest_from_hex, state_messages
from cursorkit.paths.location import parse_stored
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, try_parse
from cursorkit.text.protobuf import DIGEST_BYTES

DESCRIPTION = "agent-host session"
SESSION = "session.sqlite"
_MANIFEST_KEY = "agentHost:sessionManifest"
_LIST_KEY_PREFIX = "agentHost:"
_LENGTH_BYTES = 4
"""The size of the little-endian length that precedes the JSON header of a root blob."""


class HostSessions(Store):
    """Finds the chats that the agent host keeps, each in a `session.sqlite`."""

    def find(self, discovery: Discovery) -> None:
        """Adds a chat for each session database of the agent host."""
        for path in discovery.layout.agent_host_stores():
            if path.name == SESSION:
                file = DatabaseFile(path, Role.AGENT_HOST, chat_id=path.parent.name)
                _add_session(discovery, file)


def session_directory(user_directory: Path, chat_id: str) -> Path:
    """Returns the directory in which the agent host keeps a chat's session."""
    return user_directory / "globalStorage" / "anysphere.cursor-agent-host" / "sessions" / chat_id


def _add_session(discovery: Discovery, file: DatabaseFile) -> None:
    """Adds the chat in one session database to `discovery`, even if the database is unreadable."""
    source = Source(file.path)
    directory = file.path.parent
    chat = discovery.add_chat(directory.name, source)
    meta = read_meta_file(directory, discovery.warnings)
    chat.read_only_stores.append(DESCRIPTION)
    describe(chat, meta, Source(directory / META_FILE))
    try:
        session = discovery.add_database(file)
        manifest = _read_manifest(session) if session else {}
        size = session.measure(DISK_KV)[1] if session and session.has(DISK_KV) else 0
    except UnreadableError as error:
        discovery.mark_unreadable(file, error)
    if file.error:
        unreadable = StoredContent(Format.AGENT_HOST, source, lambda _: iter(()), 0, file.error)
        discovery.contents[chat.id].append(unreadable)
        return
    describe(chat, manifest, Source(file.path, ITEMS, _MANIFEST_KEY))
    if manifest.get("manifestVersion") not in (1, 2):
        version = kind_name(manifest.get("manifestVersion"))
        discovery.unknown[f"{DESCRIPTION} version {version}"].append(str(file.path))
    metadata_with_root = manifest if manifest.get("latestRootBlobIdHex") else meta
    open_state = partial(_open_session_state, file.path, metadata_with_root)
    state = add_state(discovery, chat, open_state, source)
    if state and (workspace_uris := state.workspaces()):
        location = parse_stored(workspace_uris[-1], discovery.folders.platform)
        link = WorkspaceLink(Attribution.MESSAGE_FOLDER, None, source, location=location)
        chat.links.append(link)
    problem = "its session names no state that we can read" if size and not state else None
    read = partial(state_messages, open_state, source)
    content = StoredContent(Format.AGENT_HOST, source, read, size, problem)
    discovery.contents[chat.id].append(content)


def _read_manifest(session: Database) -> dict[str, Json]:
    """Returns the parsed manifest row of a session, which is empty if it is absent or damaged."""
    row = session.get(ITEMS, _MANIFEST_KEY)
    return as_dict(try_parse(row and row.value))


def _open_session_state(
    file: Path, metadata: Json, open_database: OpenDatabase
) -> AgentState | None:
    """Returns the agent state in the root blob that a session's metadata names, if it names one.

    From version 2, that blob is a length, a JSON header of that length, and the rest of the state.
    The header says which numbered rows list the state's messages, turns and archives.
    """
    session = open_database(file)
    root_digest = digest_from_hex(metadata.get("latestRootBlobIdHex"))
    if not root_digest:
        return None
    blobs = BlobSource(session, DISK_KV, keys.BLOB.prefix)
    data = blobs.stored(root_digest)
    header_end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    header = None
    if data.startswith(b"{", _LENGTH_BYTES):
        header = try_parse(data[_LENGTH_BYTES:header_end])
    if not isinstance(header, dict):  # before version 2, the root blob is a plain state
        return AgentState(data, blobs, blobs.source(root_digest))
    state = AgentState(data[header_end:], blobs, blobs.source(root_digest))
    opening = [*as_list(header.get("promptPrefix")), *as_list(header.get("summarySlot"))]
    state.context = [
        *map(digest_from_hex, opening),
        *_listed_digests(session, "prompt", header.get("body")),
    ]
    state.turns = _listed_digests(session, "turns", header.get("turns"))
    if last_turn := digest_from_hex(header.get("lastTurn")):
        state.turns.append(last_turn)
    try:
        state.archives = _listed_digests(session, "archives", header.get("archives"))
    except BadJsonError as error:  # the rest of the state is still worth reading
        state.flaw = str(error)
    return state


def _listed_digests(session: Database, list_name: str, span: Json) -> list[bytes]:
    """Returns the blob digests that a range of a session's numbered rows holds.

    `span` is the first number and the one past the last. Each run of absent rows becomes one empty
    digest, which matches no blob.
    """
    if not span:
        return []
    if [type(bound) for bound in as_list(span)] != [int, int]:
        raise BadJsonError(f"its list of {list_name} has a shape that cursorkit does not know")
    next_number, end = span
    digests: list[bytes] = []
    prefix = f"{_LIST_KEY_PREFIX}{list_name}:"
    for row in session.rows(DISK_KV, prefix):
        digits = row.key.removeprefix(prefix)
        is_number = digits.isascii() and digits.isdigit() and len(digits) < 20
        number = int(digits) if is_number else -1
        if next_number <= number < end:
            if number > next_number:
                digests.append(b"")
            digests.append((row.value or b"")[:DIGEST_BYTES])
            next_number = number + 1
    if next_number < end:
        digests.append(b"")
    return digests
