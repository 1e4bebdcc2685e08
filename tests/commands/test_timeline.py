import csv
import io
import json
import random
from contextlib import closing
from datetime import UTC, datetime

from cursorkit.sample import builder as rows
from cursorkit.sqlite.sorting import Sorter
from cursorkit.system.scratch import Scratch
from tests.support import sql


def test_events_of_all_chats_come_in_utc_order(sample, run):
    workspace = sample.project("app")
    edit = rows.tool("edit_file", {"target_file": "a.py"})
    late = [rows.user("Third", createdAt="2026-10-01T01:00:00-05:00"), rows.assistant("Yes")]
    early = [
        rows.user("First", createdAt="2026-10-01T12:00:00+09:00"),
        {**edit, "createdAt": None, "timingInfo": {"clientRpcSendTime": 1790830800000}},
    ]
    for messages in (late, early):
        sample.chat(workspace, "Chat", messages)

    events = run.json("timeline", "--since", "2026-10-01")["events"]

    assert [(each["datetime"], each["kind"], each["time_field"]) for each in events] == [
        ("2026-10-01T03:00:00Z", "prompt", "createdAt"),
        ("2026-10-01T05:00:00Z", "tool-call", "timingInfo.clientRpcSendTime"),
        ("2026-10-01T05:00:00Z", "file-edit", "timingInfo.clientRpcSendTime"),
        ("2026-10-01T06:00:00Z", "prompt", "createdAt"),
    ]


def test_each_event_names_the_row_and_field_that_hold_its_time(each_era, run):
    each_era.chat(each_era.project("app"))

    events = [json.loads(line) for line in run("timeline", "--format", "jsonl").stdout.splitlines()]

    assert {"prompt", "tool-call", "chat-updated"} <= {each["kind"] for each in events}
    for event in events:
        assert event["message"] and event["timestamp_desc"]
        column = "composerId" if event["table"] == "composerHeaders" else "key"
        statement = f"SELECT value FROM {event['table']} WHERE {column} = ?"
        ((stored,),) = sql(event["file"], statement, event["key"])
        time = datetime.fromisoformat(event["datetime"])
        assert time.tzinfo is UTC
        spellings = (f'"{event["datetime"]}"', round(time.timestamp() * 1000))
        assert any(f'"{event["time_field"]}":{each}' in stored for each in spellings)


def test_undated_events_are_counted_and_given_no_date(sample, run):
    workspace = sample.project("app")
    sample.chat(workspace, "Chat", [rows.user("When?", createdAt=None), rows.user("Now")])
    sample.chat(workspace, "", [])
    sample.transcript(workspace, "written", "Hi", "Hello")

    timeline = run.json("timeline")

    assert [each["message"] for each in timeline["events"]] == ["Chat", "Now", "Chat"]
    undated = {kind: number for kind, number in timeline["counts"]["undated"].items() if number}
    assert undated == {"chat-created": 1, "prompt": 2}
    assert "3 undated events" in run("timeline").stdout
    assert "3 undated events" in run("timeline", "--format", "csv", "--quiet").stderr


def test_a_rejected_edit_is_a_call_and_no_edit(sample, run):
    edit = rows.tool("edit_file", {"target_file": "a.py"}, userDecision="rejected")
    sample.chat(sample.project("app"), "Chat", [edit])

    events = run.json("timeline")["events"]

    assert [(each["kind"], each["outcome"]) for each in events if each["tool"]] == [
        ("tool-call", "rejected")
    ]


def test_csv_is_one_valid_file_in_which_text_stays_text(sample, run):
    sample.chat(sample.project("app"), "=SUM(A1)", [rows.user('a,"b"\nc\x1b[2J \ud83d')])

    table = list(csv.DictReader(io.StringIO(run("timeline", "--format", "csv").stdout)))

    assert list(table[0])[:3] == ["datetime", "timestamp_desc", "message"]
    assert [row["message"] for row in table[:2]] == ["'=SUM(A1)", 'a,"b"\nc\\x1b[2J \\ud83d']


def test_sorting_on_disk_equals_a_stable_sort_in_memory():
    chance = random.Random(1)
    items = [(chance.randrange(50), number) for number in range(4000)]
    with closing(Scratch()) as scratch:
        sorter = Sorter(scratch)
        for item in items:
            sorter.add(item[0], json.dumps(item).encode())
        assert [tuple(json.loads(each)) for each in sorter.in_order()] == sorted(items)
