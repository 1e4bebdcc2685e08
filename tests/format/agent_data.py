"""Builds agents' states and their stores, with none of cursorkit's code."""

import hashlib
import json
import sqlite3
import struct
from contextlib import closing

from fixtures.loader import AGENT_SCHEMA, SCHEMA, field
from tests.support import md5, slug_directory

STARTED = 1_790_000_000_000


def call(number, arguments, result=b"", call_id="", started=None):
    """A step. `result` is the field of the kind of result."""
    body = field(1, arguments) + (field(2, result) if result else b"")
    return field(2, field(number, body), field(57, call_id), field(59, started) if started else b"")


def shell(command, code=0, **others):
    result = field(2 if code else 1, field(3, code), field(5, "output"))
    return call(1, field(1, command), result, **others)


def reply(text):
    return field(1, field(1, text))


class Blobs(dict):
    def add(self, *pieces):
        data = b"".join(pieces)
        self[hashlib.sha256(data).digest()] = data
        return hashlib.sha256(data).digest()

    def said(self, role, content):
        return self.add(json.dumps({"role": role, "content": content}).encode())

    def turn(self, prompt, *steps):
        cited = (field(2, self.add(step)) for step in steps)
        return self.add(field(1, field(1, self.add(field(1, prompt))), *cited))


def _script(path, schema, statement, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(schema)
        connection.executemany(statement, values)


def write_store(directory, blobs, state, **about):
    about = {"agentId": directory.name, "latestRootBlobId": blobs.add(state).hex(), **about}
    values = [(digest.hex(), data) for digest, data in blobs.items()]
    _script(directory / "store.db", AGENT_SCHEMA, "INSERT INTO blobs VALUES (?, ?)", values)
    meta = [(json.dumps(about).encode().hex(),)]
    _script(directory / "store.db", "", "INSERT INTO meta VALUES ('0', ?)", meta)


def write_cli(home, blobs, state):
    write_store(home / ".cursor/chats" / md5("/srv/app") / "talk", blobs, state)


def write_acp(home, blobs, state):
    write_store(home / ".cursor/acp-sessions/talk", blobs, state)


_INDEX = """
CREATE TABLE agents (agent_id TEXT PRIMARY KEY, workspace_ref TEXT, name TEXT, created_at TEXT,
  updated_at TEXT, latest_checkpoint_ref_json TEXT, metadata_json TEXT);
CREATE TABLE runs (run_id TEXT, agent_id TEXT, turn_number INTEGER, status TEXT, model TEXT);
CREATE TABLE run_events (run_id TEXT, seq INTEGER, event_type, payload_json, created_at);
INSERT INTO runs VALUES ('r1', 'talk', 1, 'FINISHED', 'model-7');
"""


def write_sdk(home, blobs, state, folder=None, events=()):
    """The index names the root. With no state, there is no store."""
    directory = slug_directory(home, folder or home / "app") / "sdk-agent-store" / ("a" * 32)
    root = state and json.dumps({"blobId": blobs.add(state).hex()})
    agent = [(str(folder or home / "app"), root)]
    statement = (
        "INSERT INTO agents VALUES ('talk', ?, 'New Agent', '2026-09-21T14:13:20Z', "
        "'2026-09-21T14:13:20Z', ?, '{\"blobEncryptionKey\":\"MARKER\"}')"
    )
    _script(directory / "index.db", _INDEX, statement, agent)
    payloads = ({"schemaVersion": 1, "type": "sdk_message", "message": each} for each in events)
    statement = (
        "INSERT INTO run_events VALUES ('r1', ?, 'run_stream_event', ?, '2026-09-22T00:00:00Z')"
    )
    _script(directory / "index.db", "", statement, enumerate(map(json.dumps, payloads)))
    if state:
        store = directory / "agents" / f"agent-{hashlib.sha256(b'talk').hexdigest()}"
        write_store(store, blobs, state, latestRootBlobId="")
    return directory


def write_host(home, blobs, state, header=None, lists=None, version=None):
    if header is not None:
        text = json.dumps({"version": 1, **header}).encode()
        state = struct.pack("<I", len(text)) + text + state
    manifest = {"manifestVersion": version or 1 + (header is not None), "createdAtMs": STARTED}
    manifest["latestRootBlobIdHex"] = blobs.add(state).hex()
    rows = {f"agentKv:blob:{digest.hex()}": data for digest, data in blobs.items()}
    for name, items in (lists or {}).items():
        rows |= {f"agentHost:{name}:{number:012}": item for number, item in items.items()}
    file = home / ".cursor-agents/sessions/talk/session.sqlite"
    _script(file, SCHEMA, "INSERT INTO cursorDiskKV VALUES (?, ?)", rows.items())
    statement = "INSERT INTO ItemTable VALUES ('agentHost:sessionManifest', ?)"
    _script(file, "", statement, [(json.dumps(manifest),)])
