import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from tests.homes import APP, Reading, chat, header, transcript_lines, write
from tests.support import sql

PANE = "workbench.panel.composerChatViewPane.5c1d"
APP_HASH = "90af6fd51700a9c7fa279e8b54f9b050"


def test_each_chat_is_found_once_with_its_reason(other):
    other.put(chat("A", "Hi") | chat("B", "Hi") | chat("C", "Hi") | chat("D", "Hi"))
    other.put({"composer.composerHeaders": {"allComposers": [header("A")]}}, "ItemTable")
    database = other.workspace(
        items={
            "composer.composerData": {"allComposers": [{"composerId": "B"}]},
            PANE: {f"workbench.panel.aichat.view.{name}": {} for name in ("C", "long-gone")},
        }
    )
    found = Reading(other.root)
    assert found.each("attribution") == {
        "A": "global-list",
        "B": "workspace-list",
        "C": "open-tab",
        "D": "none",
    }
    assert found.each("workspace_id") == {"A": APP, "B": APP, "C": APP, "D": None}
    source = found.chats["C"].links[0].source
    assert (source.file, source.table, source.key) == (database, "ItemTable", PANE)


def test_the_table_and_a_stale_list_are_joined(other):
    other.headers(header("a"), header("b"), header("c"))
    other.put({"composer.composerHeaders": {"allComposers": [header("a", "old")]}}, "ItemTable")
    found = Reading(other.root)
    assert found.each("workspace_id") == dict.fromkeys("abc", APP)
    assert [source.table for source in found.chats["a"].sources] == ["composerHeaders", "ItemTable"]


@pytest.mark.parametrize("first", range(5))
def test_the_strongest_claim_wins(other, first):
    claims = [
        lambda: other.headers(header("a", "0")),
        lambda: other.put(
            {"composer.composerHeaders": {"allComposers": [header("a", "1")]}}, "ItemTable"
        ),
        lambda: other.workspace(
            "file:///2", "2", {"composer.composerData": {"allComposers": [{"composerId": "a"}]}}
        ),
        lambda: other.put(chat("a", "Hi", workspaceIdentifier={"id": "3"})),
        lambda: other.workspace("file:///4", "4", {PANE: {"workbench.panel.aichat.view.a": {}}}),
    ]
    other.put(chat("a", "Hi"))
    for claim in claims[first:]:
        claim()
    assert Reading(other.root).chats["a"].workspace_id == str(first)


def test_a_ruined_header_falls_back_on_its_column(other):
    other.headers(header("a"))
    sql(other.database, "UPDATE composerHeaders SET value = '{'")
    found = Reading(other.root)
    assert found.each("workspace_id") == {"a": APP}
    assert "composerHeaders 'a'" in found.warnings


def test_subagents_follow_their_parent_through_either_link(other):
    other.headers(header("top"))
    other.put(chat("top", "Hi", subComposerIds=["best"]) | chat("best", "Hi"))
    other.put(chat("task-1", "Hi", subagentInfo={"parentComposerId": "best"}))
    other.put(chat("x", subagentComposerIds=["y"]) | chat("y", subagentComposerIds=["x"]))
    owners = Reading(other.root).each("workspace_id")
    assert owners == {"top": APP, "best": APP, "task-1": APP, "x": None, "y": None}


def test_transcripts_alone(other):
    other.transcript("a/a.jsonl", transcript_lines("1", "2"))
    other.transcript("b.txt", "user:\nHi\n\nassistant:\nHello\nthere\n")
    other.transcript("a/subagents/child.jsonl", transcript_lines("3"))
    for junk in ("a/._a.jsonl", "a/subagents/._child.jsonl", "._b.txt", ".DS_Store"):
        other.transcript(junk, b"\x00\x05\x16\x07")
    found = Reading(other.root)
    assert found.each("format") == dict.fromkeys(["a", "b", "child"], "transcript-only")
    assert set(found.each("workspace_id").values()) == {APP}
    assert (found.texts("a"), found.texts("b")) == (["1", "2"], ["Hi", "Hello\nthere"])
    assert (found.chats["child"].parent_id, found.warnings) == ("a", "")


def test_the_database_wins_over_a_transcript_unless_its_record_is_blank(other):
    other.put(chat("full", "stored") | chat("blank") | {"composerData:deleted": None})
    for name in ("full", "blank", "deleted"):
        other.transcript(f"{name}.jsonl", transcript_lines("1", "2"))
    found = Reading(other.root)
    assert found.each("state") == {"full": "active", "blank": "active", "deleted": "deleted"}
    assert (found.texts("full"), found.texts("blank")) == (["stored"], ["1", "2"])


@pytest.mark.parametrize("fuller", ["a-slug", "z-slug"])
def test_of_two_transcripts_the_fuller_counts(other, fuller):
    other.transcript("a.jsonl", transcript_lines("1"))
    other.transcript("a.jsonl", transcript_lines("1", "2"), fuller)
    assert Reading(other.root).texts("a") == ["1", "2"]


def test_a_shared_slug_proves_nothing(other):
    other.workspace("file:///srv/work-app", "1" * 32)
    other.transcript("a.jsonl", transcript_lines("Hi"))
    assert Reading(other.root).each("workspace_id") == {"a": None}


def cli_store(directory, *texts):
    """Blobs are written last first, so that only the root blob gives the order."""
    blobs = [json.dumps({"role": "user", "content": text}).encode() for text in texts]
    root = b"".join(b"\x0a\x20" + hashlib.sha256(blob).digest() for blob in blobs)
    meta = {"name": "Named", "latestRootBlobId": hashlib.sha256(root).hexdigest()}
    directory.mkdir(parents=True)
    with closing(sqlite3.connect(directory / "store.db")) as connection, connection:
        connection.executescript(
            "PRAGMA synchronous = OFF; CREATE TABLE blobs (id TEXT PRIMARY KEY, data BLOB);"
            "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)"
        )
        connection.execute("INSERT INTO meta VALUES ('0', ?)", [json.dumps(meta).encode().hex()])
        stored = [(hashlib.sha256(blob).hexdigest(), blob) for blob in [root, *blobs[::-1]]]
        connection.executemany("INSERT INTO blobs VALUES (?, ?)", stored)


def test_cli_chats_by_hash_or_by_working_directory(other):
    dot = other.root / ".cursor"
    cli_store(dot / "chats" / APP_HASH / "hashed", "1", "2")
    cli_store(dot / "chats/unknown/elsewhere", "3")
    cli_store(dot / "acp-sessions/acp", "4")
    write(dot / "acp-sessions/acp/meta.json", {"cwd": "/srv/work/app"})
    ruined = write(dot / "chats" / APP_HASH / "ruined/store.db", "not SQLite" * 20)
    found = Reading(other.root)
    owners = {"hashed": APP, "elsewhere": None, "acp": APP, "ruined": APP}
    assert found.each("workspace_id") == owners
    assert (found.texts("hashed"), found.chats["hashed"].title) == (["1", "2"], "Named")
    assert (found.chats["ruined"].state, found.unreadable) == ("damaged", [ruined])
