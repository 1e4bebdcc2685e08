"""Builds Cursor's files from plain values, with none of cursorkit's code."""

import json
import sqlite3
from contextlib import closing

from cursorkit.chats.profile import open_data
from fixtures.loader import SCHEMA

APP = "0f2425d22e5fc91fe0002b0044be1929"
HEADER_COLUMNS = (
    "composerId TEXT PRIMARY KEY, workspaceId TEXT, createdAt INTEGER, lastUpdatedAt INTEGER, "
    "isArchived INTEGER, isSubagent INTEGER, recency INTEGER, checkpointAt INTEGER"
)


def _stored(value):
    return json.dumps(value) if isinstance(value, dict | list) else value


def put(database, values, table="cursorDiskKV"):
    """Objects and arrays are stored as JSON text, and anything else as it is."""
    is_new = not database.exists()
    database.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.executescript(SCHEMA if is_new else "PRAGMA synchronous = OFF")
        pairs = [(key, _stored(value)) for key, value in values.items()]
        connection.executemany(f"INSERT INTO {table} VALUES (?, ?)", pairs)
    return database


def chat(chat_id, *texts, **members):
    """The record and message rows of one chat."""
    listing = [{"bubbleId": f"m{n}", "type": 1 + n % 2} for n in range(len(texts))]
    record = {"_v": 10, "composerId": chat_id, "fullConversationHeadersOnly": listing, **members}
    return {f"composerData:{chat_id}": record} | {
        f"bubbleId:{chat_id}:{entry['bubbleId']}": {**entry, "text": text}
        for entry, text in zip(listing, texts, strict=True)
    }


def header(chat_id, workspace_id=APP, **members):
    return {"composerId": chat_id, "workspaceIdentifier": {"id": workspace_id}, **members}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = _stored(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def transcript_lines(*texts):
    lines = [
        {"role": "user", "message": {"content": [{"type": "text", "text": text}]}} for text in texts
    ]
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


class Home:
    """A home directory to give to `--data`."""

    def __init__(self, root, data=".config/Cursor"):
        self.root = root
        self.data = root / data
        self.database = put(self.data / "User/globalStorage/state.vscdb", {})

    def put(self, values, table="cursorDiskKV"):
        put(self.database, values, table)

    def workspace(self, uri="file:///srv/work/app", workspace_id=APP, items=None):
        """Returns its database."""
        directory = self.data / "User/workspaceStorage" / workspace_id
        write(directory / "workspace.json", {"folder": uri})
        return put(directory / "state.vscdb", items or {}, "ItemTable")

    def headers(self, *headers, columns=f"{HEADER_COLUMNS}, value TEXT"):
        with closing(sqlite3.connect(self.database)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute(f"CREATE TABLE IF NOT EXISTS composerHeaders ({columns})")
            connection.executemany(
                "INSERT INTO composerHeaders (composerId, workspaceId, value) VALUES (?, ?, ?)",
                [(h["composerId"], h["workspaceIdentifier"]["id"], _stored(h)) for h in headers],
            )

    def transcript(self, name, content, slug="srv-work-app"):
        return write(self.root / ".cursor/projects" / slug / "agent-transcripts" / name, content)


class Reading:
    """Everything that cursorkit reads in some data."""

    def __init__(self, data=None, **options):
        with open_data(data, **options) as profile:
            self.catalog = profile.catalog
            self.catalog.measure()
            self.active_index = self.catalog.active_index and self.catalog.active_index.attribution
            self.chats = profile.catalog.conversations
            self.messages = {name: list(profile.messages(c)) for name, c in self.chats.items()}
            self.warnings = "\n".join(profile.warnings.messages)
            self.unreadable = list(profile.warnings.unreadable)

    def texts(self, chat_id):
        return [message.text for message in self.messages[chat_id]]

    def each(self, attribute):
        return {name: getattr(found, attribute) for name, found in self.chats.items()}
