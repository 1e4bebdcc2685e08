"""Builds databases whose deleted rows are known, and scores a recovery against them.

The truth comes from what was written, and survival from a plain search: never from the page reader.
"""

import hashlib
import json
import random
import shutil
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import apsw

from cursorkit.chats.profile import open_data
from cursorkit.salvage.job import recover_rows

KV, ITEMS, HEADERS = "cursorDiskKV", "ItemTable", "composerHeaders"
SCHEMA = """
CREATE TABLE ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
CREATE TABLE cursorDiskKV (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
CREATE TABLE composerHeaders (composerId TEXT PRIMARY KEY, workspaceId TEXT, createdAt INTEGER,
  lastUpdatedAt INTEGER, isArchived INTEGER, isSubagent INTEGER, recency INTEGER,
  checkpointAt INTEGER, subagentTypeName TEXT, value TEXT);
CREATE INDEX idx_composerHeaders_0
  ON composerHeaders (workspaceId, isSubagent, isArchived, recency);
CREATE INDEX idx_composerHeaders_1 ON composerHeaders (recency, composerId);
"""
WORKSPACE = "0f2425d22e5fc91fe0002b0044be1929"
EPOCH = 1_790_000_000_000


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def key_column(table):
    return "composerId" if table == HEADERS else "key"


class Store:
    """A database that remembers every value that it was ever given."""

    def __init__(self, path, *, page_size=4096, auto_vacuum="none", journal="delete", seed=0):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.page_size, self.random = path, page_size, random.Random(seed)
        self.connection = apsw.Connection(str(path))
        self.sql(
            f"PRAGMA page_size={page_size}; PRAGMA auto_vacuum={auto_vacuum}; "
            f"PRAGMA journal_mode={journal}; PRAGMA synchronous=OFF; PRAGMA secure_delete=OFF;"
            + SCHEMA
        )
        self.live, self.deleted, self.versions = {}, {}, defaultdict(set)
        self.chats = {}
        self._clock = EPOCH

    def sql(self, statement, bindings=None):
        return self.connection.execute(statement, bindings).fetchall()

    def put(self, table, key, value):
        if table == HEADERS:
            row = (key, WORKSPACE, EPOCH, self._clock, 0, 0, self._clock, None, "", value)
            self.sql(f"INSERT OR REPLACE INTO {HEADERS} VALUES (?,?,?,?,?,?,?,?,?,?)", row)
        else:
            self.sql(f"INSERT INTO {table} VALUES (?, ?)", (key, value))
        return self.note(table, key, value)

    def update(self, table, key, value):
        """Keeps the rowid; and at equal length, SQLite writes over the old bytes in place."""
        self.sql(f"UPDATE {table} SET value = ? WHERE {key_column(table)} = ?", (value, key))
        return self.note(table, key, value)

    def note(self, table, key, value):
        self.live[table, key] = value
        self.versions[table, key].add(value)
        self.deleted.pop((table, key), None)
        return table, key

    def delete(self, names):
        with self.connection:
            for table, key in names:
                self.sql(f"DELETE FROM {table} WHERE {key_column(table)} = ?", (key,))
                self.deleted[table, key] = self.live.pop((table, key))

    def new_id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def prose(self, size):
        """One long string with no structure: the hardest content to tell a false join in."""
        return self.random.randbytes(size // 2).hex(" ", 4).replace("0f", "é")[:size]

    def message_size(self):
        """Mostly 1 to 3 kB with a long tail, as in chats that Cursor wrote."""
        return min(int(self.random.lognormvariate(7.6, 1.0)), 60_000)

    def add_chat(self, messages=100, *, size=None, rewrites=False):
        """With `rewrites`, rows are saved again and again as they grow, as Cursor does."""
        chat, listed, names = self.new_id(), [], []
        size = size or self.message_size

        def save_record():
            self._clock += 1000
            head = {"composerId": chat, "name": f"Chat {chat[:4]}", "lastUpdatedAt": self._clock}
            record = {"_v": 10, **head, "fullConversationHeadersOnly": listed}
            uri = {"$mid": 1, "path": "/srv/work/app", "scheme": "file"}
            header = {"type": "head", **head, "workspaceIdentifier": {"id": WORKSPACE, "uri": uri}}
            return [
                self.put(KV, f"composerData:{chat}", compact(record)),
                self.put(HEADERS, chat, compact(header)),
            ]

        for number in range(messages):
            with self.connection:
                bubble, text = self.new_id(), self.prose(size())
                listed.append({"bubbleId": bubble, "type": 1 + number % 2})
                for length in (len(text) * 3 // 4, len(text))[not rewrites :]:
                    value = compact({"_v": 3, **listed[-1], "text": text[:length]})
                    value = value.encode() if number % 17 == 5 else value
                    name = self.put(KV, f"bubbleId:{chat}:{bubble}", value)
                names.append(name)
                if number % 10 == 3:
                    blob = self.random.randbytes(size())
                    digest = hashlib.sha256(blob).hexdigest()
                    names.append(self.put(KV, f"agentKv:blob:{digest}", blob))
                if number % 25 == 4:
                    source = self.prose(size()).replace(" a", "\n\t")
                    names.append(
                        self.put(KV, f"ofsContent:{chat}:file:///srv/f{number}.py", source)
                    )
                if rewrites and number % 5 == 0:
                    save_record()
        names += save_record()
        names.append(self.put(ITEMS, f"cursor/glass.editorPanelFullscreen/{chat}", "true"))
        self.chats[chat] = names
        return chat

    def delete_chat(self, chat):
        """In key order, as a delete by key range goes."""
        self.delete(sorted(self.chats.pop(chat)))

    def seize(self, directory):
        """Copy the files as they are now, while the connection is still open."""
        directory.mkdir(parents=True, exist_ok=True)
        for suffix in ("", "-wal", "-journal"):
            if (file := Path(f"{self.path}{suffix}")).exists():
                shutil.copyfile(file, directory / f"state.vscdb{suffix}")
        return directory / "state.vscdb"

    def close(self):
        self.connection.close()


def rows_of(path):
    """Every row of a database, as {(table, key): value}. TEXT is str and BLOB is bytes."""
    connection = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
    try:
        return {
            (table, key): value
            for table in (ITEMS, KV, HEADERS)
            if connection.table_exists("main", table)
            for key, value in connection.execute(f"SELECT {key_column(table)}, value FROM {table}")
        }
    finally:
        connection.close()


def provenance_of(directory):
    lines = (directory / "provenance.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines[1:]]


def set_aside_of(directory):
    """(status, reason, table, key, value as bytes) of each row that was set aside."""
    connection = apsw.Connection(str(directory / "set-aside.sqlite"))
    try:
        query = "SELECT status, reason, table_name, key, CAST(value AS BLOB) FROM rows"
        return connection.execute(query).fetchall()
    finally:
        connection.close()


def run_recovery(data, directory, **options):
    with open_data(data) as profile:
        return recover_rows(profile, directory, **options), profile.warnings


def as_bytes(value):
    return value.encode() if isinstance(value, str) else value


class Remains:
    """Says by plain search whether all of a row's bytes are still somewhere in the files."""

    def __init__(self, path, page_size):
        files = [Path(f"{path}{suffix}") for suffix in ("", "-wal", "-journal")]
        self._data = b"".join(file.read_bytes() for file in files if file.exists())
        self._page_size = page_size

    def survives(self, table, key, value):
        """The key with the start of the value after it, and each overflow page's share."""
        key, value = key.encode(), as_bytes(value)
        if table == HEADERS:  # other columns lie between the key and the value
            return key + WORKSPACE.encode() in self._data and value in self._data
        types = (len(key) * 2 + 13, len(value) * 2 + 13)
        header = 1 + sum((number.bit_length() + 6) // 7 for number in types)
        size, room = header + len(key) + len(value), self._page_size - 4
        local = size
        if size > self._page_size - 35:
            least = (self._page_size - 12) * 32 // 255 - 23
            local = least + (size - least) % room
            local = local if local <= self._page_size - 35 else least
        body, first = key + value, local - header
        parts = [body[:first], *(body[at : at + room] for at in range(first, len(body), room))]
        return all(part in self._data for part in parts)


@dataclass
class Score:
    lost: int = 0  # rows deleted, or in a damaged file
    surviving: int = 0
    exact: int = 0  # of the surviving, in the new database
    labelled: int = 0  # of the surviving, byte for byte but set aside
    stale: int = 0  # in the new database: once stored under its key, but not last
    wrong: int = 0  # called exact or older, and never stored
    claimed: int = 0  # called exact or older

    def __iadd__(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        return self


def score(store, evidence, directory, wanted=None, **options):
    """Recover from `evidence` into `directory`, and compare with what `store` knows."""
    wanted = store.deleted if wanted is None else wanted
    run_recovery(evidence, directory, **options)
    derived = {(HEADERS, e["key"]) for e in provenance_of(directory) if e["status"] == "derived"}
    found = {n: v for n, v in rows_of(directory / "state.vscdb").items() if n not in derived}
    aside = set_aside_of(directory)
    kept = {(table, key, value) for _, _, table, key, value in aside}
    remains, result = Remains(evidence, store.page_size), Score(lost=len(wanted))
    for name, value in wanted.items():
        is_exact = found.get(name) == value
        if is_exact or remains.survives(*name, value):
            result.surviving += 1
            result.exact += is_exact
            result.labelled += not is_exact and (*name, as_bytes(value)) in kept
    result.claimed = len(found) + sum(status == "older" for status, *_ in aside)
    for name, value in found.items():
        if value not in store.versions.get(name, ()):
            result.wrong += 1
        elif value != store.live.get(name, store.deleted.get(name)):
            result.stale += 1
    for status, _, table, key, value in aside:
        if status == "older":
            result.wrong += value not in map(as_bytes, store.versions.get((table, key), ()))
    return result
