"""One bad row costs one row, and no chat that could not be read is shown as empty."""

import json
from datetime import UTC, datetime

import pytest

from cursorkit.format.messages.times import parse_time
from tests.homes import Reading, chat, header
from tests.support import sql


def test_null_blank_and_cut_off_records(other, run):
    bad = {"composerData:null": None, "composerData:zero": "", "composerData:cut": '{"_v":3,"na'}
    other.put(chat("a", "Hi") | chat("b", "Hi", "Hello") | bad)
    inventory = run.json("inventory", "--data", other.root)
    counts = {"total": 4, "active": 2, "empty": 0, "damaged": 2, "deleted": 1}
    assert counts.items() <= inventory["conversations"].items()
    assert inventory["messages"] == 3
    for key in bad:
        assert sum(key in warning for warning in inventory["warnings"]) == 1


def test_text_and_blob_are_both_read(other):
    as_blobs = {key: json.dumps(value).encode() for key, value in chat("blob", "é").items()}
    other.put(chat("text", "é") | as_blobs | {"agentKv:blob:00": b"\x00\xff\xfe"})
    found = Reading(other.root)
    assert (found.texts("text"), found.texts("blob"), found.warnings) == (["é"], ["é"], "")


def test_a_tool_result_of_any_type_is_kept(other):
    results = ['{"ok":1}', {"ok": 1}, None]
    other.put(chat("a", "", "", ""))
    for n, result in enumerate(results):
        other.put({f"bubbleId:a:m{n}": {"toolFormerData": {"name": "ls", "result": result}}})
    assert [each.tool_calls[0].result for each in Reading(other.root).messages["a"]] == results


def test_times_are_utc_or_unknown_and_never_set_the_order(other, run):
    other.put(chat("a", "", "", ""))
    other.put(
        {
            "bubbleId:a:m0": {"createdAt": "2025-01-02T05:00:00.250+02:00"},
            "bubbleId:a:m1": {"timingInfo": {"clientRpcSendTime": 1700000000000}},
        }
    )
    assert [message.created_at for message in Reading(other.root).messages["a"]] == [
        datetime(2025, 1, 2, 3, 0, 0, 250000, UTC),
        datetime(2023, 11, 14, 22, 13, 20, 0, UTC),
        None,
    ]
    arguments = ("show", "a", "--data", other.root)
    assert run.json(*arguments) == run.json(*arguments)


@pytest.mark.parametrize(
    "stored", [0, -1, 1234.5, True, "", "soon", 10**400, float("nan"), [], "0001-01-01T00:00+09:00"]
)
def test_no_date_is_invented(stored):
    assert parse_time(stored) is None


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"_v": 9, "fullConversationHeadersOnly": [{"bubbleId": "m"}]}, "none is stored"),
        ({"_v": 9, "fullConversationHeadersOnly": {"m": 1}}, "shape"),
        ({"conversation": "packed"}, "shape"),
        ({"_v": 18, "headerLog": {"chunkCount": 2, "count": 90}}, "page 0"),
        ({"_v": 18, "headerLog": {"count": 90}}, "pages"),
        ({"_v": 99, "timeline": ["Hi"]}, "unknown version 99"),
        ("true", "not a JSON object"),
        (7, "not a JSON object"),
        (b"\x00\xff", "not valid JSON"),
    ],
)
def test_a_chat_that_cannot_be_read_is_damaged(other, record, cause):
    other.put({"composerData:a": record})
    found = Reading(other.root)
    assert found.each("state") == {"a": "damaged"}
    assert cause in found.chats["a"].problem
    assert cause in found.warnings


def test_message_rows_make_a_chat_active_with_no_list_or_record(other):
    other.put(chat("unlisted") | {"bubbleId:unlisted:z": {"text": "1"}})
    other.put({"bubbleId:unlisted:a": {"text": "2"}, "bubbleId:orphan:m": {"text": "3"}})
    other.put({"bubbleId:gone:m": None, "composerVirtualRowHeights:_recentIds": "[]"})
    found = Reading(other.root)
    assert found.each("state") == {"unlisted": "active", "orphan": "active"}
    assert (found.texts("unlisted"), found.texts("orphan")) == (["1", "2"], ["3"])
    assert not found.messages["unlisted"][0].listed


def test_gaps_keep_their_place(other):
    other.put(chat("a", *"01234") | chat("a1", "another chat's"))
    other.put({"bubbleId:a:m1": None, "bubbleId:a:m2": "{"})
    sql(other.database, "DELETE FROM cursorDiskKV WHERE key = 'bubbleId:a:m3'")
    found = Reading(other.root)
    assert found.texts("a") == ["0", "", "", "", "4"]
    gaps = [message.gap for message in found.messages["a"][1:4]]
    assert all(
        word in gap for word, gap in zip(("deleted", "damaged", "absent"), gaps, strict=True)
    )
    assert found.chats["a"].messages == 3


@pytest.mark.parametrize("page", ["[", "{}", None])
def test_a_lost_page_is_a_gap_and_its_messages_still_come(other, page):
    other.put(chat("a", "0", "1", fullConversationHeadersOnly=[], headerLog={"chunkCount": 2}))
    other.put({"composerConvHeaders:a:000000": page})
    other.put({"composerConvHeaders:a:000001": [{"bubbleId": "m1"}]})
    found = Reading(other.root)
    assert found.texts("a") == ["", "1", "0"]
    assert "page 0" in found.messages["a"][0].gap


def test_a_newer_version_is_reported_and_read_by_its_shape(other):
    other.put(chat("a", "Hi", _v=99) | chat("draft", _v=99))
    found = Reading(other.root)
    assert found.each("state") == {"a": "active", "draft": "empty"}
    assert found.warnings.count("version 99") == 1


def test_index_entries_with_no_id_are_named(other):
    other.put({"composer.composerHeaders": {"allComposers": [7, {}, header("a")]}}, "ItemTable")
    other.workspace(items={"composer.composerData": {"allComposers": "packed"}})
    other.headers(header(None))
    found = Reading(other.root)
    assert list(found.chats) == ["a"]
    for part in ("2 entries", "'allComposers'", "composerHeaders: it has no chat id"):
        assert part in found.warnings


def test_listed_chats_are_not_empty_when_their_database_is_unreadable(other):
    other.workspace(items={"composer.composerData": {"allComposers": [header("a")]}})
    assert Reading(other.root).each("state") == {"a": "empty"}
    other.database.write_bytes(b"ruined" * 100)
    found = Reading(other.root)
    assert (found.each("state"), found.unreadable) == ({"a": "damaged"}, [other.database])
