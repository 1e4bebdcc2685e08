"""Writes a home directory with made-up chats as Cursor would have, in any era and for any system.

It spells Cursor's names and columns itself, so that a test can catch a wrong belief elsewhere.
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

START_MS = 1_790_000_000_000


def iso_time(milliseconds: int) -> str:
    time = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def user(text: str, **members: Json) -> dict[str, Json]:
    return {"type": 1, "text": text, **members}


def assistant(text: str, **members: Json) -> dict[str, Json]:
    return {"type": 2, "text": text, **members}


def tool(name: str, params: Json, result: Json = None, **members: Json) -> dict[str, Json]:
    call = {"name": name, "status": "completed", "params": dumps(params), "rawArgs": dumps(params)}
    return assistant("", toolFormerData={**call, "result": dumps(result), **members})


def about_file(file: Location, platform: Platform, title: str) -> list[dict[str, Json]]:
    """A short exchange that has both live links to a file and history that mentions it."""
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


HEADER_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS composerHeaders (composerId TEXT PRIMARY KEY, workspaceId TEXT, "
    "createdAt INTEGER, lastUpdatedAt INTEGER, isArchived INTEGER, isSubagent INTEGER, "
    "recency INTEGER, checkpointAt INTEGER, subagentTypeName TEXT, value TEXT)"
)
_KEY_VALUE_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS {} (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)"
)
_GLOBAL_LIST = "composer.composerHeaders"
_WORKSPACE_LIST = "composer.composerData"
_APPLICATION_DATA = {
    Platform.MACOS: "Library/Application Support",
    Platform.WINDOWS: "AppData/Roaming",
    Platform.LINUX: ".config",
}
_PAGE_LENGTH = 2


class Era(StrEnum):
    """Where Cursor kept its chat index."""

    CHAT_TABS = "chat-tabs"
    WORKSPACE_LIST = "workspace-list"
    GLOBAL_LIST = "global-list"
    HEADER_TABLE = "header-table"


_USUAL_FORMAT = {Era.CHAT_TABS: Format.CHAT_TAB, Era.HEADER_TABLE: Format.PAGED}


@contextmanager
def connect(path: Path) -> Iterator[apsw.Connection]:
    """One transaction on a database, which is created with Cursor's schema if absent."""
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
    """Store text, bytes and None as they are, and anything else as JSON text."""
    with connect(path) as connection:
        for key, value in values.items():
            stored = value if isinstance(value, str | bytes | None) else dumps(value)
            connection.execute(f"INSERT INTO {table} VALUES (?, ?)", (key, stored))


def append_to_list(path: Path, key: str, member: str, entry: Json) -> None:
    with connect(path) as connection:
        stored = connection.execute("SELECT value FROM ItemTable WHERE key = ?", (key,)).get
        value = json.loads(stored or "{}")
        value.setdefault(member, []).append(entry)
        connection.execute("INSERT INTO ItemTable VALUES (?, ?)", (key, dumps(value)))


def _columns(header: dict[str, Json]) -> dict[str, Json]:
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
    """Where ids come from birth times, folders made in one instant pass for each other."""
    if sys.platform != "linux":
        time.sleep(0.02)


class SampleHome:
    def __init__(
        self, home: Path, era: Era = Era.HEADER_TABLE, platform: Platform | None = None
    ) -> None:
        self.home = home
        self.era = era
        self.platform = platform or host.platform()
        self.data = home / _APPLICATION_DATA[self.platform] / "Cursor"
        self.storage = self.data / "User" / "workspaceStorage"
        self.database = self.data / "User" / "globalStorage" / "state.vscdb"
        self._chats = 0
        self.storage.mkdir(parents=True, exist_ok=True)
        with connect(self.database) as connection:
            if era is Era.HEADER_TABLE:
                connection.execute(HEADER_SCHEMA)
        if era is Era.HEADER_TABLE:
            put(self.database, "cursorDiskKV", {"composer.composerHeaders.migratedToTable": "1"})
        elif era is Era.GLOBAL_LIST:
            put(self.database, "ItemTable", {_GLOBAL_LIST: {"allComposers": []}})

    def project(self, relative: str) -> Workspace:
        """Make a real folder in the home, with a `main.py`, and open it."""
        folder = self.home / relative
        folder.parent.mkdir(parents=True, exist_ok=True)
        _let_the_clock_tick()
        folder.mkdir(exist_ok=True)
        _let_the_clock_tick()
        (folder / "main.py").write_text("print('hello')\n", encoding="utf-8")
        return self.open(folder)

    def open(self, place: Path | str, salt: int = 4242) -> Workspace:
        """Open a folder or workspace file. A `Path` is real; a string is on another machine."""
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
            put(database, "ItemTable", {_WORKSPACE_LIST: {**state, "selectedComposerIds": []}})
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
        """Add a chat and return its id. `members` go into its record."""
        era = era or self.era
        form = form or _USUAL_FORMAT.get(era, Format.MESSAGE_ROWS)
        self._chats += 1
        chat_id = chat_id or str(
            uuid.uuid5(uuid.NAMESPACE_URL, f"{self.platform}/{self._chats}/{title!a}")
        )
        started = START_MS + self._chats * 3_600_000
        folder = workspace.location or Location("/tmp")
        file = (folder.parent if workspace.is_file else folder).join("main.py")
        links = messages is None
        bubbles = [
            {
                "_v": 3,
                "bubbleId": f"m{n}",
                "createdAt": iso_time(started + n * 1000),
                **message,
            }
            for n, message in enumerate(
                about_file(file, self.platform, title) if messages is None else messages
            )
        ]
        if form is Format.CHAT_TAB:
            self._add_tab(workspace, chat_id, title, started, bubbles)
            return chat_id
        header = {"composerId": chat_id, "name": title, "createdAt": started}
        header["lastUpdatedAt"] = started + len(bubbles) * 1000
        if era in (Era.GLOBAL_LIST, Era.HEADER_TABLE):
            header["workspaceIdentifier"] = self._identifier(workspace)
        record = {"_v": 16, **header}
        stored = self._body(chat_id, record, bubbles, form)
        if links:
            stored |= self._review_state(chat_id, record, file)
        put(self.database, "cursorDiskKV", {f"composerData:{chat_id}": record | members, **stored})
        if indexed:
            self._index(workspace, {"type": "head", **header}, era)
        return chat_id

    def _identifier(self, workspace: Workspace) -> dict[str, Json]:
        name, place = "configPath" if workspace.is_file else "uri", workspace.location
        return {"id": workspace.id} | ({name: place.uri_object(self.platform)} if place else {})

    def _add_tab(
        self, workspace: Workspace, chat_id: str, title: str, started: int, bubbles: list[Json]
    ) -> None:
        old_style = [{**each, "type": "user" if each["type"] == 1 else "ai"} for each in bubbles]
        tab = {"tabId": chat_id, "chatTitle": title, "lastSendTime": started}
        tab["bubbles"] = [*old_style, {"type": "user", "id": "draft"}]
        append_to_list(
            self._database_of(workspace), "workbench.panel.aichat.view.aichat.chatdata", "tabs", tab
        )

    def _database_of(self, workspace: Workspace) -> Path:
        return self.storage / workspace.id / "state.vscdb"

    @staticmethod
    def _body(chat_id: str, record: Json, bubbles: list[Json], form: Format) -> dict[str, Json]:
        if form is Format.INLINE:
            record["conversation"] = bubbles
            return {}
        stored = {f"bubbleId:{chat_id}:{each['bubbleId']}": each for each in bubbles}
        listing = [{"bubbleId": each["bubbleId"], "type": each["type"]} for each in bubbles]
        record["fullConversationHeadersOnly"] = [] if form is Format.PAGED else listing
        if form is Format.PAGED:
            starts = range(0, len(listing), _PAGE_LENGTH)
            record["headerLog"] = {"chunkCount": len(starts), "count": len(listing)}
            for number, start in enumerate(starts):
                key = f"composerConvHeaders:{chat_id}:{number:06}"
                stored[key] = listing[start : start + _PAGE_LENGTH]
        return stored

    def _review_state(self, chat_id: str, record: Json, file: Location) -> dict[str, Json]:
        content_key = f"ofsContent:{chat_id}:{file.uri()}"
        record["originalFileStates"] = {file.uri(): {"contentKey": content_key}}
        checkpoint = {"files": [{"uri": file.uri_object(self.platform)}], "nonExistentFiles": []}
        return {content_key: "print('hi')\n", f"checkpointId:{chat_id}:k0": checkpoint}

    def _index(self, workspace: Workspace, header: dict[str, Json], era: Era) -> None:
        if era is Era.HEADER_TABLE:
            columns = {"composerId": header["composerId"], "value": dumps(header)}
            columns |= _columns(header)
            names, marks = ", ".join(columns), ", ".join("?" * len(columns))
            with connect(self.database) as connection:
                connection.execute(HEADER_SCHEMA)
                sql = f"INSERT INTO composerHeaders ({names}) VALUES ({marks})"
                connection.execute(sql, tuple(columns.values()))
        elif era is Era.GLOBAL_LIST:
            append_to_list(self.database, _GLOBAL_LIST, "allComposers", header)
        else:
            database = self._database_of(workspace)
            append_to_list(database, _WORKSPACE_LIST, "allComposers", header)

    def transcript(self, workspace: Workspace, chat_id: str, *texts: str) -> Path:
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
            for role, text in _turns(texts)
        ]
        file.write_bytes("".join(f"{line}\n" for line in lines).encode())
        return file

    def cli_chat(
        self, folder: Location, chat_id: str, *texts: str, root: Path | None = None
    ) -> Path:
        """A chat of the command-line agent. Returns its directory."""
        digest = ids.cli_chat_hashes(folder, self.platform)[0]
        directory = (root or self.home / ".cursor") / "chats" / digest / chat_id
        directory.mkdir(parents=True)
        blobs = [dumps({"role": role, "content": text}).encode() for role, text in _turns(texts)]
        blobs.append(b"".join(b"\x0a\x20" + hashlib.sha256(blob).digest() for blob in blobs))
        stored = {hashlib.sha256(blob).hexdigest(): blob for blob in reversed(blobs)}
        meta = {"agentId": chat_id, "latestRootBlobId": next(iter(stored)), "name": "From the CLI"}
        with closing(apsw.Connection(os.fspath(directory / "store.db"))) as connection, connection:
            connection.execute("CREATE TABLE blobs (id TEXT PRIMARY KEY, data BLOB)")
            connection.execute("CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)")
            connection.executemany("INSERT INTO blobs VALUES (?, ?)", list(stored.items()))
            connection.execute("INSERT INTO meta VALUES ('0', ?)", (dumps(meta).encode().hex(),))
        about = {
            "schemaVersion": 1,
            "createdAtMs": START_MS,
            "cwd": folder.fs_path(self.platform),
        }
        (directory / "meta.json").write_bytes(dumps(about).encode())
        return directory


def _turns(texts: Sequence[str]) -> list[tuple[str, str]]:
    return [
        ("assistant" if n % 2 else "user", text) for n, text in enumerate(texts or ("Hi", "Hello"))
    ]
