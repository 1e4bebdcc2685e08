"""Writes a home directory with made-up chats as Cursor would have, in any era and for any system.

It spells out Cursor's names and columns itself, and does not import them, so that a test can catch
a mistake about them elsewhere in the package.
"""

import hashlib
import json
import os
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

import apsw

from cursorkit.format.model import Format, Workspace
from cursorkit.paths import ids
from cursorkit.paths.location import Location, Platform, parse_stored
from cursorkit.system import host
from cursorkit.text.jsontext import Json, dumps

# Sample chats start at hourly steps after this Unix time, in milliseconds.
START_MS = 1_790_000_000_000
HEADER_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS composerHeaders (composerId TEXT PRIMARY KEY, workspaceId TEXT, "
    "createdAt INTEGER, lastUpdatedAt INTEGER, isArchived INTEGER, isSubagent INTEGER, "
    "recency INTEGER, checkpointAt INTEGER, subagentTypeName TEXT, value TEXT)"
)
_KEY_VALUE_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS {} (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)"
)
_GLOBAL_LIST_KEY = "composer.composerHeaders"
_WORKSPACE_LIST_KEY = "composer.composerData"
_APPLICATION_DATA = {
    Platform.MACOS: "Library/Application Support",
    Platform.WINDOWS: "AppData/Roaming",
    Platform.LINUX: ".config",
}
_HEADERS_PER_PAGE = 2


def iso_time(milliseconds: int) -> str:
    """Formats Unix milliseconds as an ISO 8601 time in UTC, as Cursor stores it in a message."""
    time = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def user(text: str, **members: Json) -> dict[str, Json]:
    """Returns a user's message as Cursor stores it, with any extra `members`."""
    return {"type": 1, "text": text, **members}


def assistant(text: str, **members: Json) -> dict[str, Json]:
    """Returns an assistant's message as Cursor stores it, with any extra `members`."""
    return {"type": 2, "text": text, **members}


def tool(name: str, params: Json, result: Json = None, **members: Json) -> dict[str, Json]:
    """Returns an assistant's message that holds one completed tool call.

    `members` go into the call, and not into the message.
    """
    call = {"name": name, "status": "completed", "params": dumps(params), "rawArgs": dumps(params)}
    return assistant("", toolFormerData={**call, "result": dumps(result), **members})


def _default_messages(file: Location, platform: Platform, title: str) -> list[dict[str, Json]]:
    """Returns a short exchange that has both a live link to a file and history that names it."""
    path = file.path if file.is_remote else file.fs_path(platform)
    return [
        user(
            f"{title}, in {path}", context={"fileSelections": [{"uri": file.uri_object(platform)}]}
        ),
        tool("read_file_v2", {"targetFile": path}, {"path": path, "contents": "print('hello')\n"}),
        assistant(
            "Done. The change is small and the tests pass.", modelInfo={"modelName": "default"}
        ),
    ]


class Era(StrEnum):
    """Names the periods in Cursor's history by where each kept the index of chats."""

    CHAT_TABS = "chat-tabs"
    WORKSPACE_LIST = "workspace-list"
    GLOBAL_LIST = "global-list"
    HEADER_TABLE = "header-table"


_USUAL_FORMAT = {Era.CHAT_TABS: Format.CHAT_TAB, Era.HEADER_TABLE: Format.PAGED}


@contextmanager
def connect(path: Path) -> Iterator[apsw.Connection]:
    """Opens a database for one transaction, creating it with Cursor's schema if it is absent."""
    is_new = not path.exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(apsw.Connection(os.fspath(path))) as connection:
        connection.pragma("synchronous", 0)
        if is_new:
            connection.pragma("journal_mode", "wal")
        with connection:
            for table in ("ItemTable", "cursorDiskKV"):
                connection.execute(_KEY_VALUE_SCHEMA.format(table))
            yield connection


def put(path: Path, table: str, values: Mapping[str, Json]) -> None:
    """Writes values to a key-value table: text, bytes and None as they are, the rest as JSON."""
    with connect(path) as connection:
        for key, value in values.items():
            stored = value if isinstance(value, str | bytes | None) else dumps(value)
            connection.execute(f"INSERT INTO {table} VALUES (?, ?)", (key, stored))


def append_to_list(path: Path, key: str, member: str, entry: Json) -> None:
    """Appends an entry to the list `member` of the JSON object that ItemTable holds at `key`."""
    with connect(path) as connection:
        stored = connection.execute("SELECT value FROM ItemTable WHERE key = ?", (key,)).get
        value = json.loads(stored or "{}")
        value.setdefault(member, []).append(entry)
        connection.execute("INSERT INTO ItemTable VALUES (?, ?)", (key, dumps(value)))


def _header_columns(header: dict[str, Json]) -> dict[str, Json]:
    """Returns the values that a chat's header gives the columns of the composerHeaders table."""
    return {
        "workspaceId": header.get("workspaceIdentifier", {}).get("id"),
        "createdAt": header["createdAt"],
        "lastUpdatedAt": header["lastUpdatedAt"],
        "isArchived": 0,
        "isSubagent": int(header["composerId"].startswith("task-")),
        "recency": header["lastUpdatedAt"],
        "subagentTypeName": "",
    }


def _let_the_clock_tick() -> None:
    """Sleeps briefly on systems where a workspace's id comes from its folder's birth time.

    Folders that are made in the same instant would be mistaken for each other there.
    """
    if sys.platform != "linux":
        time.sleep(0.02)


class SampleHome:
    """Creates Cursor's data in a home directory, and adds workspaces and chats to it."""

    def __init__(
        self, home: Path, era: Era = Era.HEADER_TABLE, platform: Platform | None = None
    ) -> None:
        self.home = home
        self.era = era
        self.platform = platform or host.platform()
        self.data = home / _APPLICATION_DATA[self.platform] / "Cursor"
        self.storage = self.data / "User" / "workspaceStorage"
        self.database = self.data / "User" / "globalStorage" / "state.vscdb"
        self._chat_count = 0
        self.storage.mkdir(parents=True, exist_ok=True)
        with connect(self.database) as connection:
            if era is Era.HEADER_TABLE:
                connection.execute(HEADER_SCHEMA)
        if era is Era.HEADER_TABLE:
            put(self.database, "cursorDiskKV", {"composer.composerHeaders.migratedToTable": "1"})
        elif era is Era.GLOBAL_LIST:
            put(self.database, "ItemTable", {_GLOBAL_LIST_KEY: {"allComposers": []}})

    def project(self, relative: str) -> Workspace:
        """Makes a real folder with a `main.py` in the home, and returns its new workspace."""
        folder = self.home / relative
        folder.parent.mkdir(parents=True, exist_ok=True)
        _let_the_clock_tick()
        folder.mkdir(exist_ok=True)
        _let_the_clock_tick()
        (folder / "main.py").write_text("print('hello')\n", encoding="utf-8")
        return self.open(folder)

    def open(self, place: Path | str, salt: int = 4242) -> Workspace:
        """Registers a folder or workspace file as Cursor does on opening it.

        Returns its workspace. A `Path` is on this machine. A string is on another, and `salt` then
        stands in for the inode or birth time that goes into a folder's id.
        """
        location = parse_stored(str(place), self.platform)
        if location is None:
            raise ValueError(f"{place} is not a full path on {self.platform.value}")
        is_file = location.name.endswith((".code-workspace", "workspace.json"))
        if is_file:
            workspace_id = ids.workspace_file_id(location, self.platform)
        else:
            salt = host.folder_salt(place) if isinstance(place, Path) else salt
            workspace_id = ids.folder_id(location, self.platform, salt)
        directory = self.storage / workspace_id
        database = directory / "state.vscdb"
        if not database.exists():
            is_old = self.era in (Era.CHAT_TABS, Era.WORKSPACE_LIST)
            state: Json = {"allComposers": []} if is_old else {"hasMigratedComposerData": True}
            put(database, "ItemTable", {_WORKSPACE_LIST_KEY: {**state, "selectedComposerIds": []}})
            description = {"workspace" if is_file else "folder": location.uri()}
            (directory / "workspace.json").write_bytes(json.dumps(description, indent=2).encode())
        return Workspace(workspace_id, location, is_file, directory, database)

    def chat(
        self,
        workspace: Workspace,
        title: str = "Fix the parser",
        messages: Sequence[Json] | None = None,
        *,
        chat_id: str | None = None,
        era: Era | None = None,
        form: Format | None = None,
        indexed: bool = True,
        **members: Json,
    ) -> str:
        """Adds a chat to a workspace, and returns the chat's id.

        `members` go into its record. Without `messages`, it gets a short exchange about the
        project's `main.py`, and the rows that link to that file.
        """
        era = era or self.era
        form = form or _USUAL_FORMAT.get(era, Format.MESSAGE_ROWS)
        self._chat_count += 1
        chat_id = chat_id or str(
            uuid.uuid5(uuid.NAMESPACE_URL, f"{self.platform}/{self._chat_count}/{title!a}")
        )
        started = START_MS + self._chat_count * 3_600_000
        folder = workspace.location or Location("/tmp")
        file = (folder.parent if workspace.is_file else folder).join("main.py")
        has_default_messages = messages is None
        if messages is None:
            messages = _default_messages(file, self.platform, title)
        bubbles = [
            {
                "_v": 3,
                "bubbleId": f"m{position}",
                "createdAt": iso_time(started + position * 1000),
                **message,
            }
            for position, message in enumerate(messages)
        ]
        if form is Format.CHAT_TAB:
            self._add_tab(workspace, chat_id, title, started, bubbles)
            return chat_id
        header = {"composerId": chat_id, "name": title, "createdAt": started}
        header["lastUpdatedAt"] = started + len(bubbles) * 1000
        if era in (Era.GLOBAL_LIST, Era.HEADER_TABLE):
            header["workspaceIdentifier"] = self._workspace_identifier(workspace)
        record = {"_v": 16, **header}
        rows = self._store_messages(chat_id, record, bubbles, form)
        if has_default_messages:
            rows |= self._add_review_state(chat_id, record, file)
        put(self.database, "cursorDiskKV", {f"composerData:{chat_id}": record | members, **rows})
        if indexed:
            self._add_to_index(workspace, {"type": "head", **header}, era)
        return chat_id

    def _workspace_identifier(self, workspace: Workspace) -> dict[str, Json]:
        """Returns the object by which a chat's header names its workspace."""
        identifier: dict[str, Json] = {"id": workspace.id}
        if workspace.location:
            member = "configPath" if workspace.is_file else "uri"
            identifier[member] = workspace.location.uri_object(self.platform)
        return identifier

    def _add_tab(
        self, workspace: Workspace, chat_id: str, title: str, started: int, bubbles: list[Json]
    ) -> None:
        """Stores a chat in the oldest format, as a tab in its workspace's database."""
        old_style = [
            {**bubble, "type": "user" if bubble["type"] == 1 else "ai"} for bubble in bubbles
        ]
        tab = {"tabId": chat_id, "chatTitle": title, "lastSendTime": started}
        tab["bubbles"] = [*old_style, {"type": "user", "id": "draft"}]
        append_to_list(
            self._database_of(workspace), "workbench.panel.aichat.view.aichat.chatdata", "tabs", tab
        )

    def _database_of(self, workspace: Workspace) -> Path:
        """Returns the path of a workspace's own database."""
        return self.storage / workspace.id / "state.vscdb"

    @staticmethod
    def _store_messages(
        chat_id: str, record: Json, bubbles: list[Json], form: Format
    ) -> dict[str, Json]:
        """Adds the messages, or their list, to `record`, and returns the other rows they need."""
        if form is Format.INLINE:
            record["conversation"] = bubbles
            return {}
        rows = {f"bubbleId:{chat_id}:{bubble['bubbleId']}": bubble for bubble in bubbles}
        headers = [{"bubbleId": bubble["bubbleId"], "type": bubble["type"]} for bubble in bubbles]
        record["fullConversationHeadersOnly"] = [] if form is Format.PAGED else headers
        if form is Format.PAGED:
            page_starts = range(0, len(headers), _HEADERS_PER_PAGE)
            record["headerLog"] = {"chunkCount": len(page_starts), "count": len(headers)}
            for number, start in enumerate(page_starts):
                key = f"composerConvHeaders:{chat_id}:{number:06}"
                rows[key] = headers[start : start + _HEADERS_PER_PAGE]
        return rows

    def _add_review_state(self, chat_id: str, record: Json, file: Location) -> dict[str, Json]:
        """Notes in `record` that the chat edited a file, and returns the rows for that edit.

        The rows hold the file's original content and a checkpoint.
        """
        content_key = f"ofsContent:{chat_id}:{file.uri()}"
        record["originalFileStates"] = {file.uri(): {"contentKey": content_key}}
        checkpoint = {"files": [{"uri": file.uri_object(self.platform)}], "nonExistentFiles": []}
        return {content_key: "print('hi')\n", f"checkpointId:{chat_id}:k0": checkpoint}

    def _add_to_index(self, workspace: Workspace, header: dict[str, Json], era: Era) -> None:
        """Adds a chat's header to the index that Cursor used in this era."""
        if era is Era.HEADER_TABLE:
            columns = {"composerId": header["composerId"], "value": dumps(header)}
            columns |= _header_columns(header)
            names = ", ".join(columns)
            placeholders = ", ".join("?" * len(columns))
            with connect(self.database) as connection:
                connection.execute(HEADER_SCHEMA)
                sql = f"INSERT INTO composerHeaders ({names}) VALUES ({placeholders})"
                connection.execute(sql, tuple(columns.values()))
        elif era is Era.GLOBAL_LIST:
            append_to_list(self.database, _GLOBAL_LIST_KEY, "allComposers", header)
        else:
            database = self._database_of(workspace)
            append_to_list(database, _WORKSPACE_LIST_KEY, "allComposers", header)

    def transcript(self, workspace: Workspace, chat_id: str, *texts: str) -> Path:
        """Writes an agent transcript for a chat, and returns its path.

        The `texts` alternate between the user and the assistant.
        """
        slug = ids.project_slugs(workspace.location)[0] if workspace.location else workspace.id
        file = (
            self.home
            / ".cursor/projects"
            / slug
            / "agent-transcripts"
            / chat_id
            / f"{chat_id}.jsonl"
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        lines = [
            dumps({"role": role, "message": {"content": [{"type": "text", "text": text}]}})
            for role, text in _with_roles(texts)
        ]
        file.write_bytes("".join(f"{line}\n" for line in lines).encode())
        return file

    def cli_chat(
        self, folder: Location, chat_id: str, *texts: str, root: Path | None = None
    ) -> Path:
        """Writes a chat of Cursor's command-line agent, and returns its directory."""
        digest = ids.cli_chat_hashes(folder, self.platform)[0]
        directory = (root or self.home / ".cursor") / "chats" / digest / chat_id
        directory.mkdir(parents=True)
        blobs = [
            dumps({"role": role, "content": text}).encode() for role, text in _with_roles(texts)
        ]
        # The root blob is a protobuf message that lists the hash of each message's blob.
        blobs.append(b"".join(b"\x0a\x20" + hashlib.sha256(blob).digest() for blob in blobs))
        blobs_by_id = {hashlib.sha256(blob).hexdigest(): blob for blob in reversed(blobs)}
        meta = {
            "agentId": chat_id,
            "latestRootBlobId": next(iter(blobs_by_id)),
            "name": "From the CLI",
        }
        with closing(apsw.Connection(os.fspath(directory / "store.db"))) as connection, connection:
            connection.execute("CREATE TABLE blobs (id TEXT PRIMARY KEY, data BLOB)")
            connection.execute("CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)")
            connection.executemany("INSERT INTO blobs VALUES (?, ?)", list(blobs_by_id.items()))
            connection.execute("INSERT INTO meta VALUES ('0', ?)", (dumps(meta).encode().hex(),))
        description = {
            "schemaVersion": 1,
            "createdAtMs": START_MS,
            "cwd": folder.fs_path(self.platform),
        }
        (directory / "meta.json").write_bytes(dumps(description).encode())
        return directory


def _with_roles(texts: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs texts with the roles user and assistant in turn. With no texts, uses a greeting."""
    texts = texts or ("Hi", "Hello")
    return [("assistant" if index % 2 else "user", text) for index, text in enumerate(texts)]
