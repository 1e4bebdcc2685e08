"""The five reading commands together: in each era, on a snapshot and on awkward shapes."""

import pytest

from cursorkit.format.stores import editor
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from tests.support import file_bytes, sql

SAID = [
    rows.user("Where is the café?"),
    rows.tool("shell", {"command": "ls"}),
    rows.assistant("Here"),
]


def check_commands(run, chat, *options):
    (listed,) = run.json("chats", *options)["conversations"]
    assert (listed["id"], listed["messages"], listed["location"][-3:]) == (chat, 3, "app")
    assert "Tool shell: ls" in run("show", chat, *options).stdout
    (match,) = run.json("search", "CAFÉ", *options)["matches"]
    assert (match["conversation_id"], match["snippet"]) == (chat, "Where is the café?")
    assert run.json("export", "out", *options)["files"][0]["messages"] == 3
    statement = (
        "SELECT c.title, m.position, m.role, t.name FROM workspaces w "
        "JOIN conversations c ON c.workspace_id = w.id JOIN messages m ON m.conversation_id = c.id "
        "JOIN tool_calls t USING (conversation_id, position)"
    )
    assert run.json("query", statement, *options)["rows"] == [["Title", 2, "assistant", "shell"]]


@pytest.mark.parametrize("options", [[], ["--no-copy"]])
def test_each_era_reads_the_same_and_is_left_as_it_was(each_era, run, home, tmp_path, options):
    chat = each_era.chat(each_era.project("app"), "Title", SAID)
    before = file_bytes(home)
    check_commands(run, chat, *options)
    assert file_bytes(home) == before
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_snapshot_is_read_and_never_written(each_era, run, tmp_path):
    chat = each_era.chat(each_era.project("app"), "Title", SAID)
    snapshot = tmp_path / "snapshot"
    run("snapshot", snapshot)
    sql(each_era.database, "DELETE FROM cursorDiskKV")
    before = file_bytes(snapshot)
    check_commands(run, chat, "--data", snapshot)
    for options in ([], ["--data", snapshot]):
        assert "snapshot" in run("export", snapshot / "out", *options, code=1).stderr
    assert file_bytes(snapshot) == before


def test_an_unreadable_database_makes_the_result_partial(sample, run):
    chat = sample.chat(sample.project("app"), "Title", SAID)
    sample.project("other").database.write_bytes(b"not a database" * 100)
    for command in (["chats"], ["show", chat], ["search", "here"], ["export", "out"]):
        assert chat in str(run.json(*command, code=3))
    assert run.json("query", "SELECT count(*) FROM messages", code=3)["rows"] == [[3]]


@pytest.mark.parametrize(
    "command", [["search", "word"], ["export", "out"], ["query", "SELECT text FROM messages"]]
)
def test_a_row_of_many_chats_is_parsed_once(sample, run, monkeypatch, command):
    for offset, name in enumerate(("one", "two")):
        tabs = [
            {"tabId": f"{name}{n}", "lastSendTime": rows.START_MS + 2 * n + offset}
            | {"bubbles": [{"type": "ai", "text": "word"}]}
            for n in range(20)
        ]
        stored = {"workbench.panel.aichat.view.aichat.chatdata": {"tabs": tabs}}
        put(sample.project(name).database, "ItemTable", stored)
    parsed, parse = [], editor.try_parse
    monkeypatch.setattr(editor, "try_parse", lambda data: parsed.append(data) or parse(data))
    document = run.json(*command)
    assert len(document.get("matches") or document.get("files") or document["rows"]) == 40
    assert len(parsed) == 2
