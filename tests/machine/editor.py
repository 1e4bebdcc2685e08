"""Does to a home directory what Cursor would, and reads it as Cursor would.

It imports nothing of cursorkit's, and spells every name itself.
"""

import base64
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
LOSSES = ("messages", "blobs", "rows", "ruined header", "zero bytes", "replaced")
PINS = "cursor/pinnedComposers"
TWINS_WORDS = "In the terminal "
_SHARED_PROMPTS = 2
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
        self._has_ruined_a_record = False
        self._create_database()

    def _create_database(self):
        era = self.era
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
            self._add_store(chat, folder)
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

    def _add_store(self, chat, folder):
        directory = self.home / ".cursor/chats" / md5(folder) / chat
        with connect(directory / "store.db") as store:
            store.execute("CREATE TABLE blobs (id TEXT PRIMARY KEY, data BLOB)")
            store.execute("CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)")
        (directory / "meta.json").write_text(json.dumps({"cwd": str(folder)}))

    def _add_state(self, chat):
        """Returns a state that cites a blob of its own, and one that unrelated chats share."""
        texts = (f"System prompt {ord(chat[-1]) % _SHARED_PROMPTS}", f"Rules of {chat}")
        state = b""
        with connect(self.database) as connection:
            for text in texts:
                blob = json.dumps({"role": "system", "content": text}).encode()
                digest = hashlib.sha256(blob).digest()
                row = (f"agentKv:blob:{digest.hex()}", blob)
                connection.execute("INSERT INTO cursorDiskKV VALUES (?, ?)", row)
                state += b"\x0a\x20" + digest
        return "~" + base64.b64encode(state).decode()

    def _add_record(self, header, file):
        chat = header["composerId"]
        original = f"ofsContent:{chat}:{uri(file)}"
        record = {"_v": 9, **header, "fullConversationHeadersOnly": []}
        record["conversationState"] = self._add_state(chat)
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

    def go_on_in_the_terminal(self, chat, folder, text):
        """Gives an editor's chat a twin: a command-line store of the same id."""
        self._add_store(chat, folder)
        self.say(chat, CLI, md5(folder), text, None)

    def type_draft(self, chat, text):
        with connect(self.database) as connection:
            _put(connection, "cursorDiskKV", f"composerDraft:{chat}", {"text": text})

    def pin(self, chat, workspace):
        path = self.storage / workspace / "state.vscdb"
        pins = json.loads(rows(path).get(("ItemTable", PINS), ["[]"])[0])
        with connect(path) as connection:
            _put(connection, "ItemTable", PINS, [*pins, chat] if chat not in pins else pins)

    def damage_record(self, chat):
        self._has_ruined_a_record = True
        with connect(self.database) as connection:
            connection.execute(
                "UPDATE cursorDiskKV SET value = substr(value, 1, 40) WHERE key = ?",
                (f"composerData:{chat}",),
            )

    def lose(self, chat, workspace):
        """As a failed save does: nothing is left to show that the chat was there."""
        self._change_entries(chat, workspace, lambda entry: None)
        with connect(self.database) as connection:
            connection.execute("DELETE FROM cursorDiskKV WHERE instr(key, ?)", (f":{chat}",))

    def suffer(self, loss):
        """Does to the global database one of the things that users have reported."""
        if loss in ("messages", "blobs", "rows"):
            pattern = {"messages": "bubbleId:*", "blobs": "agentKv:*", "rows": "*:chat*"}[loss]
            with connect(self.database) as connection:
                statement = "DELETE FROM cursorDiskKV WHERE key GLOB ? AND value NOT NULL"
                connection.execute(statement, (pattern,))
        elif loss == "ruined header":
            self.database.write_bytes(b"\xff" * 100 + self.database.read_bytes()[100:])
        elif loss == "zero bytes":
            self.database.write_bytes(b"")
        else:
            self.database.unlink()
            self._create_database()

    def close(self):
        """At every clean close, each database is copied over its backup."""
        for path in (self.database, *self.storage.glob("*/state.vscdb")):
            with connect(path):
                pass  # this folds in any WAL
            shutil.copyfile(path, f"{path}.backup")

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
        for twin in self.home.glob(f".cursor/chats/*/{chat}"):
            shutil.rmtree(twin)
        self.lose(chat, workspace)
        if kind != TAB:
            with connect(self.database) as connection:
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
            if not stored["cursorDiskKV", f"composerData:{chat}"][0].endswith("}"):
                return _messages_without_a_list(chat, stored)
            record = value(f"composerData:{chat}")
            _check_blobs(record, stored)
            is_remade = "cursorkitRebuilt" in record and self._has_ruined_a_record
            if not is_remade:  # the review state was in the record that was ruined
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
            if not _is_twin(path):
                found[path.parent.name][path.parent.parent.name] = _texts_in_store(path)
        return dict(found)

    def other_parts(self, places):
        """Returns the draft, the pin and the twin of each chat, given its workspace."""
        stored = rows(self.database)
        pins = {
            path.parent.name: json.loads(rows(path).get(("ItemTable", PINS), ["[]"])[0])
            for path in self.storage.glob("*/state.vscdb")
        }
        found = {}
        for chat, place in places.items():
            draft = json.loads(stored.get(("cursorDiskKV", f"composerDraft:{chat}"), ["{}"])[0])
            twins = filter(_is_twin, self.home.glob(f".cursor/chats/*/{chat}/store.db"))
            found[chat] = {
                "draft": draft.get("text", ""),
                "is_pinned": chat in pins.get(place, ()),
                "twin": tuple(text for path in twins for text in _texts_in_store(path)),
            }
        return found


def _is_twin(store):
    return TWINS_WORDS.encode() in store.read_bytes()


def _texts_in_store(path):
    return [json.loads(data)["content"] for (data,) in rows(path).values()]


def _messages_without_a_list(chat, stored):
    values = (cells[0] for (_, key), cells in stored.items() if key.startswith(f"bubbleId:{chat}:"))
    return sorted(json.loads(value)["text"] for value in values)


def _check_blobs(record, stored):
    """Continuing a chat fails unless all that its state cites is there."""
    state = base64.b64decode(record["conversationState"][1:])
    for start in range(2, len(state), 34):
        if state[start - 2] == 0x4A:  # field 9, the workspace's URI, comes after all hashes
            break
        assert ("cursorDiskKV", f"agentKv:blob:{state[start : start + 32].hex()}") in stored


def _check_review_state(chat, record, stored, checkpoint):
    """Restoring a checkpoint fails unless these three name the file alike."""
    ((name, state),) = record["originalFileStates"].items()
    assert checkpoint["files"][0]["uri"]["external"] == name
    assert state["contentKey"] == f"ofsContent:{chat}:{name}"
    assert ("cursorDiskKV", state["contentKey"]) in stored
