"""Sessions of the agent host: a database for each chat, in the editor's two tables."""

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
from cursorkit.format.stores.cli import META, read_meta_file
from cursorkit.format.stores.states import note_state, root_digest, state_messages
from cursorkit.paths.location import parse_stored
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, try_parse
from cursorkit.text.protobuf import DIGEST_BYTES

DESCRIPTION = "agent-host session"
SESSION = "session.sqlite"
_MANIFEST = "agentHost:sessionManifest"
_LISTS = "agentHost:"


class HostSessions(Store):
    def find(self, found: Discovery) -> None:
        for path in found.layout.agent_host_stores():
            if path.name == SESSION:
                _add(found, DatabaseFile(path, Role.AGENT_HOST, chat_id=path.parent.name))


def session_directory(user_directory: Path, chat_id: str) -> Path:
    return user_directory / "globalStorage" / "anysphere.cursor-agent-host" / "sessions" / chat_id


def _add(found: Discovery, file: DatabaseFile) -> None:
    source, directory = Source(file.path), file.path.parent
    chat, meta = found.chat(directory.name, source), read_meta_file(directory, found.warnings)
    chat.unwritten.append(DESCRIPTION)
    describe(chat, meta, Source(directory / META))
    try:
        session = found.open_own(file)
        manifest = _manifest(session) if session else {}
        size = session.measure(DISK_KV)[1] if session and session.has(DISK_KV) else 0
    except UnreadableError as error:
        found.fail(file, error)
    if file.error:
        found.contents[chat.id].append(
            StoredContent(Format.AGENT_HOST, source, lambda _: iter(()), 0, file.error)
        )
        return
    describe(chat, manifest, Source(file.path, ITEMS, _MANIFEST))
    if manifest.get("manifestVersion") not in (1, 2):
        version = kind_name(manifest.get("manifestVersion"))
        found.unknown[f"{DESCRIPTION} version {version}"].append(str(file.path))
    open_state = partial(
        _state, file.path, manifest if manifest.get("latestRootBlobIdHex") else meta
    )
    state = note_state(found, chat, open_state, source)
    for uri in state.workspaces()[-1:] if state else ():
        place = parse_stored(uri, found.folders.platform)
        chat.links.append(WorkspaceLink(Attribution.MESSAGE_FOLDER, None, source, location=place))
    problem = "its session names no state that we can read" if size and not state else None
    read = partial(state_messages, open_state, source)
    found.contents[chat.id].append(StoredContent(Format.AGENT_HOST, source, read, size, problem))


def _manifest(session: Database) -> dict[str, Json]:
    row = session.get(ITEMS, _MANIFEST)
    return as_dict(try_parse(row and row.value))


def _state(file: Path, manifest: Json, open_database: OpenDatabase) -> AgentState | None:
    session, root = open_database(file), root_digest(manifest.get("latestRootBlobIdHex"))
    if not root:
        return None
    blobs = BlobSource(session, DISK_KV, keys.BLOB.prefix)
    data = blobs.stored(root)
    end = 4 + int.from_bytes(data[:4], "little")
    header = try_parse(data[4:end]) if data[4:5] == b"{" else None
    if not isinstance(header, dict):  # before version 2, the root is a plain state
        return AgentState(data, blobs, blobs.source(root))
    state = AgentState(data[end:], blobs, blobs.source(root))
    opening = [*as_list(header.get("promptPrefix")), *as_list(header.get("summarySlot"))]
    state.context = [*map(root_digest, opening), *_listed(session, "prompt", header.get("body"))]
    state.turns = _listed(session, "turns", header.get("turns"))
    state.turns += filter(None, [root_digest(header.get("lastTurn"))])
    try:
        state.archives = _listed(session, "archives", header.get("archives"))
    except BadJsonError as error:  # the rest is still worth reading
        state.flaw = str(error)
    return state


def _listed(session: Database, name: str, span: Json) -> list[bytes]:
    """The digests in a range of numbered rows. A run of absent rows becomes one that is no blob."""
    if not span:
        return []
    if [type(each) for each in as_list(span)] != [int, int]:
        raise BadJsonError(f"its list of {name} has a shape that cursorkit does not know")
    (following, end), digests = span, list[bytes]()
    prefix = f"{_LISTS}{name}:"
    for row in session.rows(DISK_KV, prefix):
        digits = row.key.removeprefix(prefix)
        number = int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 20 else -1
        if following <= number < end:
            digests += [b""] if number > following else []
            digests.append((row.value or b"")[:DIGEST_BYTES])
            following = number + 1
    return digests + [b""] * (following < end)
