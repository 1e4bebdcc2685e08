"""Does to a home directory what Cursor would, and reads it as Cursor would.

It imports nothing of cursorkit's, and spells every name itself.
"""

import hashlib
import json
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing, contextmanager

from tests.support import cursor_id, link, md5, rows, slug_directory, uri

TAB, LIST, GLOBAL_LIST, TABLE, CLI = "tab", "list", "global list", "table", "cli"
LISTS = {
    TAB: ("workbench.panel.aichat.view.aichat.chatdata", "tabs", "tabId"),
    LIST: ("composer.composerData", "allComposers", "composerId"),
    GLOBAL_LIST: ("composer.composerHeaders", "allComposers", "composerId"),
}
_KEY_VALUE = "CREATE TABLE IF NOT EXISTS {} (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)"
_HEADERS = """CREATE TABLE composerHeaders (composerId TEXT PRIMARY KEY, workspaceId TEXT,
    createdAt INTEGER, lastUpdatedAt INTEGER, isArchived INTEGER, isSubagent INTEGER,
    recency INTEGER, checkpointAt INTEGER, value TEXT)"""


@contextmanager
def connect(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        if path.suffix == ".vscdb":
            connection.execute("PRAGMA journal_mode = WAL")
            for table in ("ItemTable", "cursorDiskKV"):
                connection.execute(_KEY_VALUE.format(table))
        with connection:
            yield connection


def _put(connection, table, key, value):
    text = value if isinstance(value, str | None) else json.dumps(value, separators=(",", ":"))
    connection.execute(f"INSERT INTO {table} VALUES (?, ?)", (key, text))


@contextmanager
def _editing(path, key, table="ItemTable"):
    with connect(path) as connection:
        found = connection.execute(f"SELECT value FROM {table} WHERE key = ?", (key,)).fetchone()
        value = json.loads(found[0]) if found else {}
        yield value
        _put(connection, table, key, value)


class Editor:
    def __init__(self, home, data, era):
        self.home, self.era, self.clock = home, era, 1_790_000_000_000
        self.storage = data / "User/workspaceStorage"
        self.database = data / "User/globalStorage/state.vscdb"
        with connect(self.database) as connection:
            if era == TABLE:
                connection.execute(_HEADERS)
                _put(connection, "cursorDiskKV", "composer.composerHeaders.migratedToTable", "1")
            elif era == GLOBAL_LIST:
                _put(connection, "ItemTable", LISTS[era][0], {"allComposers": []})

    def open(self, folder):
        """Like the real one, it changes its recent lists and window state every time."""
        self.clock += 1000
        directory = self.storage / cursor_id(folder)
        if not directory.exists():
            directory.mkdir(parents=True)
            (directory / "workspace.json").write_text(json.dumps({"folder": uri(folder)}))
        with _editing(directory / "state.vscdb", LISTS[LIST][0]) as state:
            state.setdefault("selectedComposerIds", [])
            if self.era == LIST:
                state.setdefault("allComposers", [])
        with _editing(self.database, "history.recentlyOpenedPathsList") as recent:
            entry = {"folderUri": uri(folder)}
            recent["entries"] = [entry, *(e for e in recent.get("entries", []) if e != entry)]
        window = {"windowsState": {"lastActiveWindow": {"folder": uri(folder)}}, "at": self.clock}
        self.database.with_name("storage.json").write_text(json.dumps(window))

    def start_chat(self, chat, kind, folder, *, transcript):
        if kind == CLI:
            directory = self.home / ".cursor/chats" / md5(folder) / chat
            with connect(directory / "store.db") as store:
                store.execute("CREATE TABLE blobs (id TEXT PRIMARY KEY, data BLOB)")
                store.execute("CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)")
            (directory / "meta.json").write_text(json.dumps({"cwd": str(folder)}))
            return
        self.open(folder)
        if transcript:
            file = slug_directory(self.home, folder) / "agent-transcripts" / chat / f"{chat}.jsonl"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        header = {"composerId": chat, "name": chat, "createdAt": self.clock}
        if kind in (GLOBAL_LIST, TABLE):
            header["workspaceIdentifier"] = {"id": cursor_id(folder), "uri": link(folder)}
        if kind != TAB:
            self._add_record(header, folder / "main.py")
        if kind == TABLE:
            self._save_header(header)
            return
        key, member, _ = LISTS[kind]
        local = self.storage / cursor_id(folder) / "state.vscdb"
        with _editing(self.database if kind == GLOBAL_LIST else local, key) as listing:
            tab = {"tabId": chat, "chatTitle": chat, "bubbles": []}
            listing.setdefault(member, []).append(tab if kind == TAB else header)

    def _add_record(self, header, file):
        chat = header["composerId"]
        original = f"ofsContent:{chat}:{uri(file)}"
        record = {"_v": 9, **header, "fullConversationHeadersOnly": []}
        record["originalFileStates"] = {uri(file): {"contentKey": original}}
        with connect(self.database) as connection:
            _put(connection, "cursorDiskKV", f"composerData:{chat}", record)
            _put(connection, "cursorDiskKV", original, "text")
            _put(
                connection,
                "cursorDiskKV",
                f"checkpointId:{chat}:k",
                {"files": [{"uri": link(file)}]},
            )

    def _save_header(self, header):
        cells = (header["composerId"], header["workspaceIdentifier"]["id"], json.dumps(header))
        with connect(self.database) as connection:
            connection.execute(
                "INSERT OR REPLACE INTO composerHeaders (composerId, workspaceId, value) "
                "VALUES (?, ?, ?)",
                cells,
            )

    def _change_entries(self, chat, workspace, change):
        """`change` returns the entry, or None to take it out."""
        local = self.storage / workspace / "state.vscdb"
        for kind, (key, member, name) in LISTS.items():
            path = self.database if kind == GLOBAL_LIST else local
            if path.exists() and chat in rows(path).get(("ItemTable", key), [""])[0]:
                with _editing(path, key) as listing:
                    changed = (change(e) if e[name] == chat else e for e in listing.get(member, []))
                    listing[member] = list(filter(None, changed))
        if stored := rows(self.database).get(("composerHeaders", chat)):
            with connect(self.database) as connection:
                connection.execute("DELETE FROM composerHeaders WHERE composerId = ?", (chat,))
            if header := change(json.loads(stored[-1])):
                self._save_header(header)

    def say(self, chat, kind, workspace, text, file):
        self.clock += 1000
        if kind == CLI:
            data = json.dumps({"role": "user", "content": text}).encode()
            with connect(self.home / ".cursor/chats" / workspace / chat / "store.db") as store:
                store.execute(
                    "INSERT INTO blobs VALUES (?, ?)", (hashlib.sha256(data).hexdigest(), data)
                )
            return
        message = {"text": text, "context": {"fileSelections": [{"uri": link(file)}]}}

        def touch(entry):
            if kind != TAB:
                return entry | {"lastUpdatedAt": self.clock}
            bubbles = [*entry["bubbles"], {"type": "user", **message}]
            return entry | {"bubbles": bubbles, "lastSendTime": self.clock}

        self._change_entries(chat, workspace, touch)
        if kind != TAB:
            name = md5(text)
            with _editing(self.database, f"composerData:{chat}", "cursorDiskKV") as record:
                record["fullConversationHeadersOnly"].append({"bubbleId": name, "type": 1})
                record["lastUpdatedAt"] = self.clock
            with connect(self.database) as connection:
                _put(connection, "cursorDiskKV", f"bubbleId:{chat}:{name}", {"type": 1, **message})
        for transcript in self.transcripts(chat)[:1]:
            with transcript.open("ab") as lines:
                lines.write(json.dumps({"role": "user", "text": text}).encode() + b"\n")

    def cut_short(self, chat, workspace):
        """As going back to an earlier prompt does."""
        self.clock += 1000
        with _editing(self.database, f"composerData:{chat}", "cursorDiskKV") as record:
            last = record["fullConversationHeadersOnly"].pop()
            record["lastUpdatedAt"] = self.clock
        with connect(self.database) as connection:
            connection.execute(
                "DELETE FROM cursorDiskKV WHERE key = ?", (f"bubbleId:{chat}:{last['bubbleId']}",)
            )

    def delete(self, chat, kind, workspace):
        if kind == CLI:
            shutil.rmtree(self.home / ".cursor/chats" / workspace / chat)
            return
        self._change_entries(chat, workspace, lambda entry: None)
        with connect(self.database) as connection:
            connection.execute("DELETE FROM cursorDiskKV WHERE instr(key, ?)", (f":{chat}",))
            if kind != TAB:
                _put(connection, "cursorDiskKV", f"composerData:{chat}", None)

    def transcripts(self, chat):
        found = self.home.glob(f".cursor/projects/*/agent-transcripts/{chat}/*.jsonl")
        return sorted(found, key=lambda file: -file.stat().st_size)

    def look(self):
        """Each listed chat's messages, by the workspace or command-line folder that lists it."""
        found, stored = defaultdict(dict), rows(self.database)

        def value(key, source=stored, table="cursorDiskKV"):
            return json.loads(source.get((table, key), [None])[0] or "{}")

        def messages(chat):
            record = value(f"composerData:{chat}")
            _check_review_state(chat, record, stored, value(f"checkpointId:{chat}:k"))
            names = (each["bubbleId"] for each in record["fullConversationHeadersOnly"])
            return [value(f"bubbleId:{chat}:{name}")["text"] for name in names]

        for (table, chat), row in stored.items():
            if table == "composerHeaders" and not json.loads(row[-1]).get("isArchived"):
                for workspace in (row[0], json.loads(row[-1])["workspaceIdentifier"]["id"]):
                    found[chat][workspace] = messages(chat)
        for header in value(LISTS[GLOBAL_LIST][0], table="ItemTable").get("allComposers", []):
            chat = header["composerId"]
            if not header.get("isArchived"):
                found[chat][header["workspaceIdentifier"]["id"]] = messages(chat)
        for path in self.storage.glob("*/state.vscdb"):
            local = rows(path)
            for kind in (TAB, LIST):
                key, member, name = LISTS[kind]
                entries = value(key, local, "ItemTable").get(member, [])
                assert len({entry[name] for entry in entries}) == len(entries)
                for entry in entries:
                    texts = (
                        [b["text"] for b in entry["bubbles"]]
                        if kind == TAB
                        else messages(entry[name])
                    )
                    found[entry[name]][path.parent.name] = texts
        for path in self.home.glob(".cursor/chats/*/*/store.db"):
            texts = [json.loads(data)["content"] for (data,) in rows(path).values()]
            found[path.parent.name][path.parent.parent.name] = texts
        return dict(found)


def _check_review_state(chat, record, stored, checkpoint):
    """Restoring a checkpoint fails unless these three name the file alike."""
    ((name, state),) = record["originalFileStates"].items()
    assert checkpoint["files"][0]["uri"]["external"] == name
    assert state["contentKey"] == f"ofsContent:{chat}:{name}"
    assert ("cursorDiskKV", state["contentKey"]) in stored
