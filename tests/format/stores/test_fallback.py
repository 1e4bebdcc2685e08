"""Layouts from published notes, which are read behind the real ones."""

from datetime import UTC, datetime

import pytest

from cursorkit.format.stores import editor_sizes
from cursorkit.sqlite import database
from tests.homes import APP, Home, Reading, chat, put

IDS = ["composerId", "id", "conversationId", "chatId", "uuid", "conversation_id", "chat_id"]
LISTS = ["messages", "message", "chat", "content", "items"]
TIMES = [
    *("timestamp", "createdAt", "updatedAt", "date"),
    *("time", "lastModified", "created_at", "updated_at"),
]
SAID = [{"role": "User", "content": "Hi"}, {"sender": "assistant", "text": "Hello"}, "Bye"]
ONE = {"id": "a", "messages": SAID}


@pytest.mark.parametrize(
    "value", [[ONE], {"conversations": [ONE]}, ONE, {"any name": {"conversations": [ONE]}}]
)
@pytest.mark.parametrize(
    ("table", "key"),
    [
        ("cursorDiskKV", "composerData:k"),
        ("ItemTable", "composerData:k"),
        ("ItemTable", "bubbleId:k"),
        ("ItemTable", "composer.composerData"),
        ("ItemTable", "workbench.panel.aichat.view.aichat.chatdata"),
    ],
)
def test_each_container_under_each_key(other, table, key, value):
    other.put({key: value}, table)
    found = Reading(other.root)
    assert (found.each("format"), found.each("messages")) == ({"a": "fallback"}, {"a": 3})
    said = [(message.role, message.text) for message in found.messages["a"]]
    assert said == [("user", "Hi"), ("assistant", "Hello"), ("unknown", "Bye")]
    assert found.warnings == ""


def test_each_id_member_with_each_message_list(other):
    for name in IDS:
        other.put({f"composerData:{name}{m}k": {name: name + m, m: [name + m]} for m in LISTS})
    found = Reading(other.root)
    assert {name: found.texts(name) for name in found.chats} == {
        name + member: [name + member] for name in IDS for member in LISTS
    }


def test_id_members_count_in_order_and_may_be_numbers(other):
    chats = [{name: name for name in reversed(IDS[n:])} for n in range(len(IDS))]
    other.put({"composerData:k": [*chats, {"id": 0}, {"id": True, "uuid": 12}]})
    assert list(Reading(other.root).chats) == [*IDS, "0", "12"]


@pytest.mark.parametrize(
    "stored",
    [1700000000, 1700000000000, "1700000000", "1700000000.0", "2023-11-14T22:13:20Z"],
)
def test_each_time_member_in_each_spelling(other, stored):
    chats = [{"id": name, name: stored, "messages": [{name: stored}]} for name in TIMES]
    other.put({"composerData:k": chats})
    found, expected = Reading(other.root), datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)
    for name in TIMES:
        assert (found.chats[name].created_at or found.chats[name].updated_at) == expected
        assert found.messages[name][0].created_at == expected


def test_chats_with_no_id_get_a_stable_one(other):
    twin, single = {"messages": ["twin"]}, {"messages": ["single"]}
    other.put({"composerData:k": [twin, twin, single]})
    found = Reading(other.root)
    first, second, third = found.chats
    assert second == f"{first}-1"
    assert [found.texts(name) for name in found.chats] == [["twin"], ["twin"], ["single"]]
    assert found.warnings.count("has no id") == 3
    other.put({"composerData:k": [single]})
    assert list(Reading(other.root).chats) == [third]


def test_a_version_member_does_not_hide_a_message_list(other):
    other.put({"composerData:a": {"_v": 3, "messages": ["Hi"]}} | chat("b", "real", items=["no"]))
    found = Reading(other.root)
    assert (found.texts("a"), found.texts("b")) == (["Hi"], ["real"])


def test_validation_warns_and_goes_on(other, run):
    other.put({"composerData:bare": {"name": "x"}, "bubbleId:scalar": '"text"'}, "ItemTable")
    other.put({"composerData:k": {"conversations": [7, {"id": "listless"}, ONE]}})
    inventory = run.json("inventory", "--data", other.root)
    warnings = "\n".join(inventory["warnings"])
    assert warnings.count("has no message list") == 2
    assert "'bubbleId:scalar': not a JSON object or array" in warnings
    assert "'composerData:k' that are not JSON objects" in warnings
    assert inventory["conversations"]["active"] == 1


def test_a_value_over_10_mb_is_a_warning_and_is_read(other):
    other.put(chat("a", "x" * 10_000_001))
    found = Reading(other.root)
    assert "'bubbleId:a:m0' is large: 10 MB" in found.warnings
    assert len(found.texts("a")[0]) == 10_000_001


def test_a_value_past_the_limit_costs_only_itself(other, monkeypatch):
    limit = str(database.MAX_VALUE_BYTES)
    monkeypatch.setattr(database, "_VALUE", database._VALUE.replace(limit, "1000"))
    monkeypatch.setattr(editor_sizes, "MAX_VALUE_BYTES", 1000)
    other.put(chat("big", name="x" * 1000) | chat("small", "Hi"))
    found = Reading(other.root)
    assert found.each("state") == {"big": "damaged", "small": "active"}
    assert "larger than the limit" in found.warnings


def test_a_chat_in_all_three_stores_is_one_chat(tmp_path):
    other, folder = Home(tmp_path / "other"), tmp_path / "other/app"
    places = [
        put(other.database, {"composerData:a": {"id": "a", "messages": ["global"]}}),
        other.workspace(folder.as_uri(), items={"composerData:a": ONE}),
        put(folder / ".cursor/state.vscdb", {"composerData:a": ONE} | chat("b", "Hi"), "ItemTable"),
    ]
    found = Reading(other.root)
    assert [source.file for source in found.chats["a"].sources] == places
    assert (found.texts("a"), found.texts("b")) == (["global"], ["Hi"])
    assert found.each("workspace_id") == {"a": APP, "b": APP}
