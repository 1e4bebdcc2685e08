"""Whatever any stored member holds, the catalog is built and the good chat is whole."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from cursorkit.chats.profile import open_data
from cursorkit.cli.inventory import render_inventory
from cursorkit.commands.inventory import take_inventory
from cursorkit.output.json_writer import json_line
from tests.homes import APP, Reading, chat, put, write
from tests.support import sql

HOSTILE = [
    *("null", "true", "0", "-1", "1.5", "1e999", "NaN", "9" * 400, "9" * 5000, str(2**63)),
    *('""', '"a"', '"\\ud83d"', '"\\u0000"', '"\\u001b[2J"', '"/"', '"//"', '"../.."', '"{"'),
    *('"file://"', '"file:///%00"', '"file:///\\ud83d"', '"x://ssh-remote+7b7d/"', '"/c:"'),
    *("[]", "{}", "[[]]", "[{}]", "[null]", '["a"]', '{"id":[]}', '{"a":{"conversations":[[]]}}'),
    *("[" * depth + "]" * depth for depth in (400, 850, 20_000)),
    '{"a":' * 700 + "1" + "}" * 700,
]
URI = {"path": "/srv/work/app", "scheme": "file", "authority": "", "external": "file:///srv"}
HEADER = {
    "composerId": "ID",
    "name": "Title",
    "createdAt": 1700000000000,
    "lastUpdatedAt": 1700000000000,
    "isArchived": False,
    "workspaceIdentifier": {"id": "ID", "uri": URI},
    "subagentInfo": {"parentComposerId": "ID"},
    "subagentComposerIds": ["ID"],
}
BUBBLE = {
    "bubbleId": "m",
    "type": 1,
    "text": "Hi",
    "createdAt": "2025-01-01T00:00:00Z",
    "timingInfo": {"clientRpcSendTime": 1},
    "thinking": {"text": "Hm"},
    "allThinkingBlocks": [{"text": "Hm"}],
    "codeBlocks": [{"content": "x", "uri": URI, "languageId": "c"}],
    "toolFormerData": {"tool": 5, "params": "{}", "rawArgs": "{}", "result": "{}"},
}
LINE = {"role": "user", "message": {"content": [{"type": "tool_use", "name": "ls", "input": {}}]}}
LISTING = [{"bubbleId": "m"}]
ROWS = [
    ("composerData:ID", {"_v": 99, **HEADER, "fullConversationHeadersOnly": LISTING}),
    ("composerData:ID", {"_v": 18, "headerLog": {"chunkCount": 1, "count": 1}}),
    ("composerData:ID", {"conversation": [BUBBLE], "conversationMap": {"m": LINE}}),
    ("composerData:ID", {"conversations": [{"timestamp": 1, "messages": [LINE]}]}),
    ("composerData:ID", [{"id": "ID", "messages": ["Hi"]}]),
    ("composerConvHeaders:ID:000000", LISTING),
    ("bubbleId:ID:m", BUBBLE),
    ("bubbleId:ID", LINE),
]
TAB = {
    "tabId": "ID",
    "chatTitle": "T",
    "lastSendTime": 1,
    "bubbles": [{"type": "user", "text": ""}],
}
WORKSPACE_ROWS = {
    "composer.composerData": {
        "allComposers": [{**HEADER, "conversation": [LINE]}],
        "selectedComposerIds": ["ID"],
    },
    "workbench.panel.aichat.view.aichat.chatdata": {"tabs": [TAB]},
    "workbench.panel.composerChatViewPane": {"workbench.panel.aichat.view.ID": {}},
}


def holes(value):
    """The value with each of its parts in turn, itself included, cut out."""
    yield "HOLE"
    if isinstance(value, dict):
        for name, item in value.items():
            yield from ({**value, name: each} for each in holes(item))
    elif isinstance(value, list):
        yield from ([each] for each in holes(value[0]))


def spoiled(rng, value, chat_id):
    template = json.dumps(rng.choice(list(holes(value)))).replace("ID", chat_id)
    return template.replace('"HOLE"', rng.choice(HOSTILE))


def assert_readable(other):
    assert Reading(other.root).texts("good") == ["Hi", "Hello"]
    with open_data(other.root) as profile:
        inventory = take_inventory(profile)
    assert json.loads(json_line([inventory, profile.warnings.messages]))
    for form in ("table", "csv"):
        text = render_inventory(inventory, form, everything=True, doctor="")
        assert b"\x1b" not in text.encode()


@pytest.mark.parametrize("seed", range(3))
def test_any_member_may_hold_anything(other, seed):
    rng = random.Random(seed)
    other.headers()
    rows, headers = chat("good", "Hi", "Hello"), []
    for name in map("c{}".format, range(400)):
        for key, value in rng.sample(ROWS, 3):
            rows[key.replace("ID", name)] = spoiled(rng, value, name)
        headers.append((name, spoiled(rng, HEADER, name)))
    other.put(rows)
    listing = spoiled(rng, {"allComposers": [HEADER]}, "c1")
    other.put({"composer.composerHeaders": listing}, "ItemTable")
    with closing(sqlite3.connect(other.database)) as connection, connection:
        connection.executemany(
            "INSERT INTO composerHeaders (composerId, value) VALUES (?, ?)", headers
        )
    for name in map("w{}".format, range(15)):
        items = {key: spoiled(rng, value, name) for key, value in WORKSPACE_ROWS.items()}
        database = other.workspace(workspace_id=name, items=items)
        named = {rng.choice(["folder", "workspace"]): rng.choice([URI, "file:///srv"])}
        write(database.with_name("workspace.json"), spoiled(rng, named, name))
        other.transcript(f"{name}t.jsonl", spoiled(rng, LINE, name))
        meta = spoiled(rng, {"cwd": "/srv", "createdAtMs": 1}, name)
        write(other.root / f".cursor/chats/hash/{name}c/meta.json", meta)
    assert_readable(other)


@pytest.mark.parametrize("table", ["ItemTable", "cursorDiskKV"])
def test_any_column_may_hold_any_storage_class(other, table):
    other.put(chat("good", "Hi", "Hello"))
    other.headers()
    cells = ["NULL", "7", "1.5", "''", "x''", "x'00ff'", "CAST(x'ff' AS TEXT)"]
    prefixes = ["composerData:", "bubbleId:", "bubbleId:a:", "composerConvHeaders:a:", ""]
    keys = [*cells, *(f"'{prefix}' || {cell}" for prefix in prefixes for cell in cells)]
    keys += ["CAST('composerData:b' AS BLOB)", "CAST('bubbleId:b:m' AS BLOB)"]
    with closing(sqlite3.connect(other.database)) as connection, connection:
        for number, key in enumerate(keys):
            cell = cells[(number + number // 7) % 7]
            connection.execute(f"INSERT INTO {table} VALUES ({key}, {cell})")
            connection.execute(
                "INSERT OR IGNORE INTO composerHeaders (composerId, workspaceId, value) "
                f"VALUES ({key}, {cell}, {cell})"
            )
    assert_readable(other)


def test_a_schema_that_is_not_utf_8_costs_one_database(other):
    other.put(chat("good", "Hi", "Hello"))
    database = put(other.workspace(workspace_id=APP), {})
    sql(database, "CREATE TABLE zzzz (a)")
    database.write_bytes(database.read_bytes().replace(b"zzzz", b"zz\xff\xfe"))
    assert Reading(other.root).unreadable == [database]
    assert_readable(other)
