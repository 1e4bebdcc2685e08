import csv
import io
from datetime import UTC, datetime

import pytest

from cursorkit.cli.chats import short_ids
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from cursorkit.text.dates import parse_date


def ms(month, day, hour=12):
    return int(datetime(2026, month, day, hour, tzinfo=UTC).timestamp() * 1000)


@pytest.fixture
def chats(sample):
    app, inner, other = (sample.project(name) for name in ("app", "app/inner", "app2"))
    for chat_id, workspace, title, created, updated, messages in (
        ("long", app, "Straße", ms(1, 1), ms(3, 31, 23), [rows.user("a")]),
        ("inner", inner, "Inner", ms(2, 1), ms(2, 2), [rows.user("a"), rows.assistant("b")]),
        ("other", other, "Other", ms(5, 1), ms(5, 1), [rows.user("a")]),
        ("undated", other, "Undated", None, None, [rows.user("a")]),
        ("draft", app, "", ms(6, 1), ms(6, 1), []),
    ):
        times = {"createdAt": created, "lastUpdatedAt": updated}
        messages = [{**each, "createdAt": None} for each in messages]
        sample.chat(workspace, title, messages, chat_id=chat_id, indexed=False, **times)
    put(sample.database, "cursorDiskKV", {"composerData:gone": None, "composerData:torn": '{"_v'})
    return app


def ids(run, *options):
    return [chat["id"] for chat in run.json("chats", *options)["conversations"]]


def test_newest_first_with_drafts_hidden(chats, run):
    assert ids(run) == ["other", "long", "inner", "torn", "undated"]
    assert "5 chats. 1 empty draft hidden" in run("chats").stdout


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--state empty", ["draft"]),
        ("--state deleted --state damaged", ["gone", "torn"]),
        ("--state all", ["draft", "other", "long", "inner", "gone", "torn", "undated"]),
        ("--title STRASSE", ["long"]),
        ("--workspace home/app", ["long", "inner"]),
        ("--since 2026-03-31", ["other", "long"]),
        ("--until 2026-02-01", ["long", "inner"]),
        ("--until 2026-02-01T11:59", ["long"]),
        ("--since 2026-03-01 --until 2026-03-02", ["long"]),
        ("--since 2026-04-01T00:30+02:00", ["other", "long"]),
        ("--workspace home/app2 --since 2026-01-01", ["other"]),
    ],
)
def test_filters(chats, run, options, expected):
    assert ids(run, *options.split()) == expected


def test_a_workspace_id_does_not_include_those_below_it(chats, run):
    assert ids(run, "--workspace", chats.id) == ["long"]


def test_an_unknown_workspace_names_the_nearest(chats, run):
    assert "app2" in run("chats", "--workspace", "home/app3", code=1).stderr


def test_a_cli_chat_is_found_by_a_folder_that_is_no_workspace(sample, run, home):
    folder = sample.project("app").location.parent.join("scripts")
    sample.cli_chat(folder, "from-cli")
    assert ids(run, "--workspace", home / "scripts") == ["from-cli"]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("2026-13-01", 5),
        ("2026-02-30", 8),
        ("2026.01.32", 8),
        ("soon", 0),
        ("2026-01-01T25:00", 11),
    ],
)
def test_a_bad_date_is_pointed_at(run, text, column):
    assert f"  {text}\n  {' ' * column}^" in run("chats", "--since", text, code=2).stderr


def test_dates_at_the_ends_of_the_calendar(run):
    assert parse_date("9999-12-31", end_of_day=True) == datetime.max.replace(tzinfo=UTC)
    run("chats", "--since", "0001-01-01T00:00+01:00", code=2)
    run("chats", "--since", "2026-02-01", "--until", "2026-01-01", code=2)


def test_a_title_stays_text_in_every_format(sample, run):
    sample.chat(sample.project("app"), "=1|<b>\x1b[2J\n\ud83d", chat_id="c")
    assert "=1|<b>\\x1b[2J \\ud83d" in run("chats").stdout
    assert "=1\\|\\<b\\>" in run("chats", "--format", "markdown").stdout
    (record,) = csv.DictReader(io.StringIO(run("chats", "--format", "csv").stdout))
    assert record["title"] == "'=1|<b>\\x1b[2J\n\\ud83d"
    assert run.json("chats")["conversations"][0]["title"] == "=1|<b>\x1b[2J\n\ud83d"


def test_short_ids_stay_unique():
    found = short_ids(["aaaaaaaaaa1x", "aaaaaaaaaa2x", "bbbbbbbbbbbb", "bbb"])
    assert sorted(found.values()) == ["aaaaaaaaaa1", "aaaaaaaaaa2", "bbb", "bbbbbbbb"]
