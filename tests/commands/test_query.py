import re

import pytest

from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from cursorkit.sqlite.sql_engine import Column, View, select
from tests.support import ROOT, file_bytes

VIEWS = ("workspaces", "conversations", "messages", "tool_calls")


@pytest.fixture
def ask(sample, run):
    app = sample.project("app")
    sample.project("unused")
    call = rows.tool("shell", {"command": "ls"}, {"output": "main.py"})
    sample.chat(app, "First", [rows.user("Hello \ud83d"), call], chat_id="a")
    sample.chat(app, "Second", [rows.user("=1+1")], chat_id="b")
    return lambda sql: run.json("query", sql)["rows"]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT text FROM messages WHERE conversation_id = 'a' LIMIT 1", [["Hello \ufffd"]]),
        ("SELECT count(*) FROM messages WHERE conversation_id = 'A' COLLATE NOCASE", [[2]]),
        ("SELECT count(*) FROM messages WHERE conversation_id IN ('a', 'b', 'z')", [[3]]),
        ("SELECT count(*) FROM messages WHERE conversation_id = 'a' OR role = 'user'", [[3]]),
        ("SELECT count(*) FROM messages, workspaces", [[6]]),
        ("SELECT conversations FROM workspaces ORDER BY 1", [[0], [2]]),
        (
            "SELECT arguments ->> 'command', result ->> 'output' FROM tool_calls",
            [["ls", "main.py"]],
        ),
        ("SELECT key FROM tool_calls, json_each(arguments)", [["command"]]),
        (
            "SELECT role FROM messages JOIN tool_calls USING (conversation_id, position)",
            [["assistant"]],
        ),
        (
            "SELECT title, (SELECT count(*) FROM messages WHERE conversation_id = c.id) "
            "FROM conversations c ORDER BY 1",
            [["First", 2], ["Second", 1]],
        ),
        ("SELECT date(created_at) FROM messages WHERE text REGEXP '^H'", [["2026-09-21"]]),
        (
            "WITH RECURSIVE n(i) AS (VALUES (1) UNION SELECT i + 1 FROM n WHERE i < 2) "
            "SELECT * FROM n",
            [[1], [2]],
        ),
        ("/* é */ SELECT x'ff', 1e999, NULL; -- done", [["ff", "inf", None]]),
    ],
)
def test_answers(ask, sql, expected):
    assert ask(sql) == expected


def test_the_columns_are_those_of_the_help_and_the_manual(ask, run):
    manual = (ROOT / "docs/development/sql.md").read_text(encoding="utf-8")
    help_text = " ".join(run("query", "--help").stdout.split())
    for view in VIEWS:
        columns = run.json("query", f"SELECT * FROM {view}")["columns"]
        assert f"{view} {', '.join(columns)}" in help_text
        section = manual.split(f"## `{view}`")[1].split("\n#")[0]
        cells = re.findall(r"(?m)^\| (`.*?) \|", section)
        assert re.findall(r"\w+", " ".join(cells)) == columns


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM messages",
        "UPDATE conversations SET title = 'x'",
        "WITH x AS (SELECT 1) INSERT INTO workspaces (id) SELECT * FROM x RETURNING id",
        "CREATE TEMP TABLE t (x)",
        "DROP TABLE messages",
        "ATTACH 'made.db' AS made",
        "PRAGMA database_list",
        "SELECT * FROM pragma_database_list",
        "VACUUM",
        "VACUUM INTO 'made.db'",
        "BEGIN",
        "SELECT load_extension('absent')",
    ],
)
def test_anything_but_reading_is_refused(ask, run, tmp_path, sql):
    before = file_bytes(tmp_path)
    assert "Only a SELECT" in run("query", sql, code=2).stderr
    assert file_bytes(tmp_path) == before


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT 'é', nope FROM messages", "\n" + " " * 14 + "^\nThe views are"),
        ('SELECT "nope" FROM messages', "no such column"),
        ("SELECT * FROM cursorDiskKV", "\n" + " " * 16 + "^"),
        ("SELECT 1\nFORM messages", "  FORM messages\n       ^"),
        ("SELECT (", "\n" + " " * 10 + "^"),
        ("SELECT 1; DROP TABLE messages", "one statement at a time"),
        (" ; -- nothing", "is empty"),
        ("SELECT ?", "parameter"),
        ("SELECT 'a' REGEXP 'a('", "  a(\n   ^"),
        ("SELECT CAST(x'ff' AS TEXT)", "not UTF-8"),
        ("SELECT '\udcff'", "not text"),
        ("SELECT json(text) FROM messages", "malformed JSON"),
    ],
)
def test_a_wrong_statement_is_explained(ask, run, sql, said):
    assert said in run("query", sql, code=2).stderr
    assert run.json("query", sql, code=2)["error"]["kind"] == "usage"


def test_text_formats(ask, run):
    sql = "SELECT text, '|' AS bar FROM messages WHERE conversation_id = 'b'"
    assert run("query", sql, "--format", "csv").stdout == "text,bar\n'=1+1,|\n"
    assert run("query", sql, "--format", "markdown").stdout.endswith("| =1+1 | \\| |\n")
    assert run("query", sql).stdout.splitlines()[2].split() == ["=1+1", "|"]


def test_no_command_prints_cursors_secrets(sample, run, tmp_path):
    secret = {"apiKey": "MARKER"}
    call = rows.tool("mcp", secret, {"result": '{"accessToken":"MARKER"}'}, additionalData=secret)
    chat = sample.chat(sample.project("app"), "T", [call], blobEncryptionKey="MARKER")
    put(sample.database, "ItemTable", {"cursorAuth/accessToken": "MARKER"})
    commands = [["query", f"SELECT * FROM {view}"] for view in VIEWS]
    commands += [["chats"], ["show", chat, "--full"], ["search", "--regex", "M.RKER"]]
    commands += [["export", "out", "--format", form] for form in ("markdown", "html", "json")]
    for command in commands:
        assert "MARKER" not in run(*command).output + run(*command, "--json").output
    assert not any(b"MARKER" in data for data in file_bytes(tmp_path / "out").values())


@pytest.mark.parametrize(
    ("sql", "expected", "most_rows"),
    [
        ("SELECT n FROM used LIMIT 2", [(0,), (1,)], 3),
        ("SELECT count(*) FROM used a JOIN used b USING (n)", [(1000,)], 1000),
    ],
)
def test_only_what_a_statement_uses_is_read(tmp_path, sql, expected, most_rows):
    read = []

    def items(key):
        for number in range(1000):
            read.append(number)
            yield number

    columns = (Column("costly", "TEXT", pytest.fail), Column("n", "INTEGER", int))
    views = [View("used", columns, items), View("unused", columns, pytest.fail)]
    with select(sql, views, tmp_path / "query.db") as found:
        assert list(found.rows) == expected
    assert len(read) <= most_rows
