"""Each index era and message format, from literal rows and from rows that Cursor wrote."""

import json
import shutil
from collections import Counter
from datetime import UTC, datetime

import pytest

from fixtures.loader import PROFILES, load
from tests.homes import APP, HEADER_COLUMNS, Reading, chat, header
from tests.support import file_bytes, sql

ERAS = {
    "chat-tabs": ("chat-tab", "chat-tab", None),
    "workspace-list-with-messages": ("workspace-list", "inline", None),
    "workspace-list-inline": ("workspace-list", "inline", None),
    "workspace-list-rows": ("workspace-list", "message-rows", None),
    "global-list-rows": ("global-list", "message-rows", "global-list"),
    "header-table-paged": ("header-table", "paged", "header-table"),
    "fallback": ("workspace-database", "fallback", None),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in PROFILES.glob("*.sql")))
def test_every_fixture_reads_as_the_same_two_chats(tmp_path, name):
    found = Reading(load(name, tmp_path / "data"))
    talk = found.chats["talk"]
    assert (talk.attribution, talk.format, found.active_index) == ERAS[name]
    assert found.each("state") == {"talk": "active", "blank": "empty"}
    assert found.each("workspace_id") == {"talk": APP, "blank": APP}
    assert (talk.title, talk.messages, talk.location.path) == ("Leap years", 2, "/srv/work/app")
    assert talk.updated_at == datetime(2024, 6, 1, 12, tzinfo=UTC)
    assert [(message.role, message.text) for message in found.messages["talk"]] == [
        ("user", "Is 1900 a leap year?"),
        ("assistant", "No, it is not."),
    ]
    assert (found.messages["blank"], found.warnings) == ([], "")
    record = talk.record
    assert sql(record.file, f"SELECT count(*) FROM {record.table} WHERE key = ?", record.key)[0][0]


@pytest.mark.parametrize(
    "tail", ["value TEXT", "value TEXT, subagentTypeName TEXT", "subagentTypeName TEXT, value TEXT"]
)
def test_the_three_layouts_of_the_header_table(other, tail):
    other.headers(header("a", name="First"), columns=f"{HEADER_COLUMNS}, {tail}")
    found = Reading(other.root)
    assert (found.each("title"), found.each("workspace_id")) == ({"a": "First"}, {"a": APP})


@pytest.mark.parametrize(
    ("flags", "has_rows", "expected"),
    [
        ({"migratedToTable": "1", "tableGateEnabled": "false"}, False, "header-table"),
        ({"tableGateEnabled": "true"}, True, "header-table"),
        ({"tableGateEnabled": "false"}, True, "global-list"),
        ({}, True, "header-table"),
        ({}, False, "global-list"),
    ],
)
def test_which_index_rules(other, flags, has_rows, expected):
    other.headers(*[header("a")] * has_rows)
    items = {f"composer.composerHeaders.{name}": value for name, value in flags.items()}
    other.put(items | {"composer.composerHeaders": {"allComposers": []}}, "ItemTable")
    assert Reading(other.root).active_index == expected


def test_the_real_home(real_home, run):
    before = file_bytes(real_home)
    inventory = run.json("inventory", "--data", real_home)
    assert inventory["conversations"]["active"] == inventory["conversations"]["total"] == 2
    assert (inventory["messages"], len(inventory["workspaces"])) == (64, 4)
    assert (inventory["platform"], inventory["warnings"]) == ("macos", [])
    families = {k["family"]: k["rows"] for k in inventory["key_types"] if "KV" in k["table"]}
    assert families == {
        "bubbleId": 64,
        "composerData": 2,
        "checkpointId": 3,
        "messageRequestContext": 3,
        "codeBlockDiff": 1,
        "composer.content": 4,
    }
    assert file_bytes(real_home) == before


def test_the_real_messages(real_home):
    """Four of the older chat's ten thoughts are stored with a signature and no text."""

    def kind(message):
        if message.tool_calls:
            return "tool"
        return message.role if message.text else "thinking" if message.thinking else "blank"

    found = Reading(real_home)
    assert {name[:8]: Counter(map(kind, each)) for name, each in found.messages.items()} == {
        "00812842": {"user": 2, "assistant": 11, "thinking": 6, "blank": 4, "tool": 19},
        "ad9f62d0": {"user": 1, "assistant": 10, "thinking": 1, "tool": 10},
    }
    assert sorted(found.each("attribution").values()) == ["global-list", "workspace-list"]


def test_the_real_transcript(samples, other):
    shutil.copyfile(samples / "agent-transcript.jsonl", other.transcript("t/t.jsonl", ""))
    found = Reading(other.root)
    assert [message.role for message in found.messages["t"]] == ["user"] + ["assistant"] * 7
    tools = [call.name for message in found.messages["t"] for call in message.tool_calls]
    assert tools == ["Shell", "Write", "Read", "StrReplace", "Glob", "Grep", "Shell"]
    assert (found.chats["t"].messages, found.warnings) == (8, "")


def test_the_real_message_whose_result_is_an_object(samples, other):
    stored = (samples / "bubble-with-object-result.json").read_text(encoding="utf-8")
    other.put(chat("a", "") | {"bubbleId:a:m0": stored})
    (call,) = Reading(other.root).messages["a"][0].tool_calls
    assert (call.name, call.result) == (
        "todo_write",
        json.loads(stored)["toolFormerData"]["result"],
    )
