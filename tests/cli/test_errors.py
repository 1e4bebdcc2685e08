"""Each failure has its exit code, and a message with the cause and the next step."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

from cursorkit.cli import console as progress
from cursorkit.cli import inventory
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from cursorkit.system import copying
from tests.homes import Home, chat, write
from tests.support import file_bytes, linux_only, listed, sql

COMMAND = [sys.executable, "-m", "cursorkit"]


@pytest.fixture
def other(tmp_path):
    other = Home(tmp_path / "other")
    other.put(chat("a", "x" * 50_000))
    return other


@pytest.fixture
def fails(run):
    def fails(*arguments, code):
        """The message, which is the same with and without `--json`."""
        result = run(*arguments, code=code)
        error = run.json(*arguments, code=code)["error"]
        assert (result.stdout, error["exit_code"]) == ("", code)
        assert error["message"] in result.stderr
        return error["message"]

    return fails


def test_no_data(fails, tmp_path, home, monkeypatch):
    assert f"Looked in:\n  {home}" in fails("inventory", code=10)
    assert "absent does not exist. Give a home" in fails("inventory", "--data", "absent", code=10)
    sql(tmp_path / "notes.db", "CREATE TABLE notes (text)")
    assert "none of the tables" in fails("inventory", "--data", "notes.db", code=10)
    monkeypatch.setenv("CURSORKIT_DATA", "from-the-environment")
    assert "from-the-environment" in fails("inventory", code=10)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda data: b"Dear diary" * 100, "not an SQLite database"),
        (lambda data: data[:20_000], "damaged or truncated"),
        (lambda data: data[:-100], "damaged or truncated"),
        (lambda data: data[:50], "damaged or truncated"),
        (lambda data: b"S", "not an SQLite" if os.name == "nt" else "damaged or truncated"),
        (lambda data: b"", "zero length"),
    ],
)
def test_a_ruined_database(fails, other, harm, cause):
    write(other.database, harm(other.database.read_bytes()))
    before = file_bytes(other.root)
    for data in (other.root, other.database):
        message = fails("inventory", "--data", data, code=1)
        assert message.startswith(str(other.database))
        assert cause in message
        assert "`cursorkit " in message
    assert file_bytes(other.root) == before


def test_no_permission(fails, other, monkeypatch):
    def refuse(path, *arguments):  # modes mean nothing to root, or on Windows
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(copying, "open_source", refuse)
    message = fails("inventory", "--data", other.database, code=1)
    assert "Permission denied. Run as a user who has access" in message
    monkeypatch.setattr(os, "listdir", refuse)
    assert f"{other.root}: Permission denied" in fails("inventory", "--data", other.root, code=1)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["inventroy"], "Did you mean 'inventory'"),
        (["inventory", "--jsno"], "--json"),
        (["inventory", "--format", "xml"], "csv"),
        (["inventory", "--data", ""], "empty"),
    ],
)
def test_usage(fails, arguments, hint):
    assert hint in fails(*arguments, code=2)


@pytest.mark.parametrize(
    ("error", "code", "cause"),
    [
        (KeyboardInterrupt(), 130, "Interrupted"),
        (MemoryError(), 1, "Out of memory"),
        (OSError(errno.EINVAL, "Invalid argument"), 1, "Invalid argument"),
        (OSError(errno.EPIPE, "Broken pipe"), 1, "Broken pipe"),
        (click.ClickException("No pager"), 1, "No pager"),
        (KeyError("SECRET"), 1, "KeyError, which is a bug"),
    ],
)
def test_anything_else_that_stops_a_run(run, other, monkeypatch, tmp_path, error, code, cause):
    def take_inventory(profile, **options):
        assert profile.catalog.conversations
        raise error

    monkeypatch.delenv("CURSORKIT_DEBUG")
    monkeypatch.setattr(inventory, "take_inventory", take_inventory)
    message = run.json("inventory", "--data", other.root, code=code)["error"]["message"]
    assert cause in message
    assert "SECRET" not in message
    assert list((tmp_path / "scratch").iterdir()) == []


def test_warnings_are_capped_and_can_be_silenced(run, other):
    other.put({f"composerData:\x1b{number}": "{" for number in range(15)})
    errors = run("inventory", "--data", other.root).stderr
    assert (errors.count("Warning:"), "5 more" in errors, "\x1b" in errors) == (10, True, False)
    assert run("inventory", "--data", other.root, "--quiet").stderr == ""
    assert len(run.json("inventory", "--data", other.root)["warnings"]) == 15


def into_a_closed_pipe(*arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        return subprocess.run([*COMMAND, *map(str, arguments)], stdout=pipe, stderr=subprocess.PIPE)


def test_a_closed_pipe_ends_quietly_with_the_true_exit_code(other):
    result = into_a_closed_pipe("inventory", "--data", other.root)
    assert (result.returncode, result.stderr) == (0, b"")
    write(other.workspace(), "ruined" * 50)
    result = into_a_closed_pipe("inventory", "--json", "--data", other.root)
    assert (result.returncode, result.stderr) == (3, b"")


def test_a_closed_pipe_does_not_pass_for_a_finished_change(sample, home):
    chat_id = sample.chat(sample.project("app"))
    shop = (home / "app").rename(home / "shop")
    assert into_a_closed_pipe("migrate", home / "app", shop, "--yes").returncode == 0
    assert listed(sample.data, shop) == {chat_id}


def test_the_progress_bar_waits_then_draws_on_stderr_and_clears(monkeypatch, capsys):
    clock = iter([0, 0.1, 1, 1.01])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    bar = progress.ProgressBar()
    for done in (1, 5, 6):
        bar("Copying", done, 10)
    bar.clear()
    line = "[############------------]  50% Copying"
    assert capsys.readouterr() == ("", f"\r{line}\r{' ' * len(line)}\r")


def test_a_console_that_cannot_spell_a_title(other):
    other.put(chat("b", "Hi", name="Café 日"))
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    command = [*COMMAND, "chats", "--data", str(other.root)]
    assert b"Caf\xe9 \\u65e5" in subprocess.check_output(command, env=environment)


def test_an_unreadable_file_is_not_crowded_out_by_minor_warnings(run, other):
    other.put({f"composerData:{number}": "{" for number in range(15)})
    ruined = write(other.workspace(), "ruined" * 50)
    errors = run("inventory", "--data", other.root, code=3).stderr
    assert errors.startswith(f"Warning: {ruined} is not an SQLite database")


def test_deleted_chats_share_a_warning_that_says_how_to_list_them(run, other):
    other.put({f"composerData:{number}": None for number in range(15)})
    (warning,) = run.json("inventory", "--data", other.root)["warnings"]
    command = warning.split("`")[1].split()[1:]
    assert len(run.json(*command, "--data", other.root)["conversations"]) == 15


@pytest.mark.parametrize(
    "line", ["chats >&-", "--help >/dev/full", "chats >/dev/full", "--version >/dev/full"]
)
@linux_only
def test_output_that_cannot_be_written_is_one_short_error(sample, monkeypatch, line):
    monkeypatch.delenv("CURSORKIT_DEBUG")
    sample.chat(sample.project("app"))
    command = ["sh", "-c", f'"$0" -m cursorkit {line}', sys.executable]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ended.returncode, len(ended.stderr.splitlines())) == (1, 1), ended.stderr
    assert ended.stderr.startswith("Error: ")


@pytest.mark.parametrize(
    "result", ['{"text":"cut \\ud83d","score":0.5}', '{"score":1e400}', '{"\\ud83d":1e400,"n":NaN}']
)
def test_odd_text_and_numbers_in_a_result_are_printed(sample, run, tmp_path, result):
    app = sample.project("app")
    sample.chat(app, chat_id="talk", messages=[rows.tool("grep", {}, "{}")])
    run("snapshot", tmp_path / "before")
    message = {"type": 2, "toolFormerData": {"name": "grep", "result": result}}
    put(sample.database, "cursorDiskKV", {"bubbleId:talk:m0": message})
    assert run.json("show", "talk")["messages"][0]["tool_calls"][0]["result"]
    assert run.json("diff", tmp_path / "before", "-v")["different"]
    (file,) = run.json("export", tmp_path / "out", "--format", "json")["files"]
    assert json.loads(Path(file["path"]).read_bytes())["messages"]


def test_ctrl_c_while_it_starts_has_the_same_exit_code(run, monkeypatch):
    def interrupted(name):
        raise KeyboardInterrupt

    monkeypatch.setattr("cursorkit.cli.main.importlib", SimpleNamespace(import_module=interrupted))
    assert run.json("chats", code=130)["error"]["kind"] == "interrupted"
