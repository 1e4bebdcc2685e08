"""Passes over a table give the same answer when they are shared between processes."""

import pytest

from cursorkit.chats.profile import open_data
from cursorkit.sample.builder import put
from cursorkit.sqlite import parallel
from tests.support import sql

ROWS = {
    "bubbleId:a:1": '{"type":1,"text":"a needle"}',
    "bubbleId:a:2": None,
    "bubbleId:a1:1": '{"type":1,"text":"%s needle"}' % ("x" * 1_100_000),
    "bubbleId:a": "[]",
    "bubbleId:é:1\n2": b'{"type":1,"text":"hay"}',
    "checkpointId:a:1": '"needle"',
    **{f"bubbleId:b:{n}": '{"type":1,"text":"hay"}' for n in range(200)},
    "bubbleId:b:last": '{"type":1,"text":"NEEDLE"}',
}


@pytest.fixture(params=["alone", "shared", "shared, far-flung rowids"])
def table(request, sample, monkeypatch):
    put(sample.database, "cursorDiskKV", ROWS)
    if request.param != "alone":
        request.getfixturevalue("every_database_is_large")
    if request.param == "shared":
        monkeypatch.setattr(parallel, "FEWEST_ROWIDS", 1)
    elif request.param != "alone":
        sql(
            sample.database,
            "UPDATE cursorDiskKV SET rowid = ? WHERE key = 'bubbleId:b:last'",
            2**63 - 1,
        )


def test_counts(table, run):
    inventory = run.json("inventory")
    messages = {key: value for key, value in ROWS.items() if key.startswith("bubbleId")}
    (counted,) = [each for each in inventory["key_types"] if each["family"] == "bubbleId"]
    assert counted["rows"] == len(messages) == 206
    assert counted["bytes"] == sum(len(value or "") for value in messages.values())
    assert inventory["messages"] == 204


def test_search(table, run):
    found = {
        (m["conversation_id"], m["message_id"]) for m in run.json("search", "needle")["matches"]
    }
    assert found == {("a", "1"), ("a1", "1"), ("b", "last")}


def test_a_count_is_the_same_whenever_it_is_asked_for(sample):
    put(sample.database, "cursorDiskKV", ROWS)
    with open_data() as profile:
        catalog = profile.catalog
        counts = {
            name: catalog.measured(chat).messages for name, chat in catalog.conversations.items()
        }
    assert counts == {"a": 1, "a1": 1, "b": 201, "é": 1}
