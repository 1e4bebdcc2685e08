"""A prune removes only on positive evidence."""

import json
import os
import time

import pytest

from cursorkit.sample import builder as said
from tests.homes import put, write
from tests.rich import chat_rows, delete, edit_record, texts, titles
from tests.support import sql, value
from tests.whole_chat import PINS, pin

YEARS_AGO = 1_700_000_000
OLD = ["--older-than", "2090-01-01"]


@pytest.fixture
def app(sample):
    app = sample.project("app")
    for name in ("first", "second"):
        sample.chat(app, name, [said.user(f"Words of {name}")], chat_id=name)
    return app


def pruned(run, *options):
    return set(run.json("prune", *options, "--archive", "vault", "--yes")["removed"])


@pytest.mark.parametrize("written", [YEARS_AGO, None])
def test_a_command_line_chat_that_states_no_last_use_is_as_old_as_its_store(sample, run, written):
    directory = sample.cli_chat(sample.project("app").location, "cli", "Hello")
    write(directory / "meta.json", {"createdAtMs": YEARS_AGO * 1000})
    os.utime(directory / "store.db", (written or time.time(),) * 2)
    assert pruned(run, "--older-than", "1y") == ({"cli"} if written else set())


def test_a_chat_that_went_on_in_its_transcript_is_as_old_as_that(sample, app, run):
    sample.transcript(app, "first", "Words of first", "An answer", "A later prompt")
    sample.transcript(app, "second", "Words of second")
    yesterday = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 86_400))
    for chat in ("first", "second"):
        edit_record(sample.database, chat, lastUpdatedAt=YEARS_AGO * 1000)
    assert pruned(run, "--older-than", yesterday) == {"second"}


def test_a_chat_that_began_long_ago_is_not_known_to_be_old(sample, app, run):
    undated = [{"type": 1, "text": "When?", "createdAt": None}]
    sample.chat(app, "Undated", undated, chat_id="undated", indexed=False, lastUpdatedAt=None)
    output = run("prune", *OLD, "--archive", "vault", "--yes").stdout
    assert "Spared for having no date of last use: 1 chat (undated)" in output
    assert titles(run).keys() == {"undated"}


@pytest.mark.parametrize("place", ["its workspace", "the Agents window", "the global database"])
def test_a_pinned_chat_is_spared(sample, app, run, place):
    database = {
        "its workspace": app.database,
        "the Agents window": sample.storage / "empty-window/state.vscdb",
        "the global database": sample.database,
    }[place]
    put(database, {PINS: ["first"]}, "ItemTable")
    assert pruned(run, *OLD) == {"second"}


def test_a_chat_whose_pins_cannot_be_read_is_spared(sample, app, run):
    app.database.write_bytes(b"not a database" * 100)
    output = run("prune", *OLD, "--archive", "vault", "--yes", code=3).stdout
    assert "a list of pins that can't be read: 2 chats" in output


def test_a_pinned_chat_that_is_named_leaves_the_other_pins(sample, app, run):
    pin(app, "second", "first")
    assert pruned(run, "--chat", "first") == {"first"}
    assert value(app.database, PINS, "ItemTable") == ["second"]


def test_a_chat_that_lives_on_in_the_terminal_is_not_deleted(sample, app, run):
    store = sample.cli_chat(app.location, "first", "Only in the terminal") / "store.db"
    delete(sample.database, "first")
    run("prune", "--unreferenced", "--no-archive", "--yes")
    assert store.exists()
    assert texts(run, "first") == ["Only in the terminal"]


def test_an_old_subagent_goes_though_its_parent_was_deleted(sample, app, run):
    edit_record(sample.database, "second", subagentInfo={"parentComposerId": "first"})
    delete(sample.database, "first")
    assert pruned(run, *OLD) == {"second"}


def test_rows_of_no_known_chat_stay_while_a_database_cannot_be_read(sample, app, run):
    put(sample.database, {"checkpointId:unknown:k": {"files": []}})
    app.database.write_bytes(b"not a database" * 100)
    run("prune", "--unreferenced", "--no-archive", "--yes", code=3)
    assert "checkpointId:unknown:k" in chat_rows(sample.database)


def test_the_messages_of_a_chat_with_no_record_can_be_found_in_the_archive(sample, app, run):
    run("archive", "vault")
    put(sample.database, {"bubbleId:first:late": {"type": 1, "text": "A zebra"}})
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = 'composerData:first'")
    assert pruned(run, "--chat", "first") == {"first"}
    assert "1 match" in run("search", "zebra", "--data", "vault").stdout


@pytest.mark.parametrize("words", ["Not sent yet", ""])
def test_a_draft_counts_by_the_words_in_its_rich_text(sample, app, run, words):
    document = {"root": {"children": [{"type": "paragraph", "children": [{"text": words}]}]}}
    put(sample.database, {"composerDraft:first": {"text": "", "richText": json.dumps(document)}})
    assert pruned(run, *OLD) == ({"second"} if words else {"first", "second"})


def test_a_pinned_side_chat_is_not_named_by_naming_its_parent(sample, app, run):
    edit_record(sample.database, "second", subagentInfo={"parentComposerId": "first"})
    pin(app, "second")
    assert pruned(run, "--chat", "first") == {"first"}


def test_a_listed_chat_with_messages_is_not_deleted_for_its_null_record(sample, app, run):
    put(sample.database, {"composerData:first": None, "checkpointId:unknown:k": {}})
    run("prune", "--unreferenced", "--no-archive", "--yes")
    assert "bubbleId:first:m0" in chat_rows(sample.database)
    assert "checkpointId:unknown:k" not in chat_rows(sample.database)


def test_a_chat_with_a_store_that_cannot_be_read_is_spared(sample, app, run):
    store = sample.cli_chat(app.location, "first", "Hello") / "store.db"
    store.write_bytes(b"not a database" * 100)
    output = run("prune", *OLD, "--archive", "vault", "--yes", code=3).stdout
    assert "a file that can't be read: 1 chat (first)" in output
    assert store.exists()
