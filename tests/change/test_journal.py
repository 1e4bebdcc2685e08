"""The journal: private, versioned, and never trusted when it is damaged."""

import hashlib
import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from cursorkit.change.apply import applying
from cursorkit.change.journal import Journal
from cursorkit.sample.builder import Era, SampleHome
from tests.change.crashing import interrupt, invoke
from tests.change.scenes import cut, latest
from tests.commands.migrate.scenes import busy_project, rename
from tests.support import ROOT, contents, file_bytes, listed, posix_only

FIXTURE = ROOT / "fixtures" / "journal-v1"


@pytest.fixture
def command(sample, home):
    busy_project(sample)
    return ["migrate", home / "code/app", rename(home / "code/app", home / "code/shop"), "--yes"]


@pytest.fixture
def unfinished(command, run, monkeypatch):
    """The command was interrupted after its last step."""
    with monkeypatch.context() as patch:
        patch.setattr(applying, "verify", interrupt)
        assert "is unfinished" in run(*command, code=130).stderr


@posix_only
def test_only_its_owner_can_read_it(command, run, tmp_path):
    run(*command)
    journal = latest(run)
    own = list(journal.iterdir())
    for path in [tmp_path / "state", journal.parent, journal, *own]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_other_commands_say_that_an_operation_is_unfinished(unfinished, command, home, run):
    assert "is unfinished" in run("inventory").stderr
    assert any("is unfinished" in warning for warning in run.json("chats")["warnings"])
    before = file_bytes(home)
    assert "is unfinished" in run("migrate", home / "a", home / "b", "--yes", code=1).stderr
    assert "This finishes it" in run(*command, "--dry-run").stdout
    assert file_bytes(home) == before
    run(*command)
    assert "unfinished" not in run("inventory").stderr.split()


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0x55
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, cut) for name in ("operation.json", "plan.json", "rows-*")),
        *((name, flip) for name in ("plan.json", "rows-*")),
        *((name, Path.unlink) for name in ("operation.json", "plan.json", "rows-*")),
        ("operation.json", lambda path: path.write_bytes(b"[]")),
        ("displaced", shutil.rmtree),
    ],
)
def test_a_damaged_journal_is_refused_with_nothing_changed(command, home, run, name, damage):
    run(*command)
    journal = latest(run)
    damage(max(journal.glob(name), key=lambda path: path.stat().st_size))
    before = file_bytes(home)
    message = run("undo", "--yes", code=1).stderr
    assert "is damaged" in message
    assert str(journal) in message
    assert file_bytes(home) == before
    assert len(run.json("log")["operations"]) == 1


@pytest.mark.parametrize("name", ["operation.json", "plan.json"])
def test_a_damaged_unfinished_journal_stops_writes_and_no_read(unfinished, command, run, name):
    cut(latest(run) / name)
    assert "is damaged" in run(*command, code=1).stderr
    assert "is damaged" in run("undo", "--yes", code=1).stderr
    assert "is unfinished" in run("inventory").stderr


def test_a_newer_journal_is_refused_and_blocks_no_other_move(sample, command, home, run):
    run(*command)
    header = latest(run) / "operation.json"
    header.write_bytes(json.dumps(json.loads(header.read_bytes()) | {"version": 4}).encode())
    before = file_bytes(home)
    assert "Upgrade cursorkit" in run("undo", "--yes", code=1).stderr
    assert file_bytes(home) == before
    assert run.json("log")["operations"][0]["status"] == "unreadable"
    chat = sample.chat(sample.project("a"))
    run("migrate", home / "a", rename(home / "a", home / "b"), "--yes")
    assert listed(sample.data, home / "b") == {chat}


def test_a_stored_version_1_journal_can_be_undone(tmp_path, run):
    """`before` and `after` are a data directory on either side of the operation in `journal`."""
    data = shutil.copytree(FIXTURE / "after", tmp_path / "data")
    name = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(data)))).hexdigest()[:16]
    journal = tmp_path / "state/journals" / name / "0001-20260101-120000"
    header = shutil.copytree(FIXTURE / "journal", journal) / "operation.json"
    header.write_bytes(json.dumps(json.loads(header.read_bytes()) | {"data": str(data)}).encode())
    (operation,) = run.json("log", "--data", data)["operations"]
    assert operation["summary"] == "Move 2 chats from /home/dev/app to /home/dev/shop."
    assert contents(data) != contents(FIXTURE / "before")
    assert run.json("undo", "--data", data, "--yes")["notes"] == []
    assert contents(data) == contents(FIXTURE / "before")


def test_any_step_may_have_run_without_being_recorded(command, home, run, monkeypatch):
    """The command is stopped after each step in turn, and resumed each time."""
    before, record, stopped_at = contents(home), Journal.record_steps, set()

    def stop_once(journal, count):
        if journal.steps_done not in stopped_at:
            stopped_at.add(journal.steps_done)
            raise KeyboardInterrupt
        record(journal, count)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "record_steps", stop_once)
        while (result := invoke(command))[0] == 130:
            pass
    assert result[0] == 0, result[1]
    assert len(stopped_at) > 10
    resumed = contents(home)
    run("undo", "--yes")
    assert contents(home) == before
    run(*command)
    assert contents(home) == resumed


def test_a_chat_made_between_a_stop_and_its_resumption_is_not_set_aside(home, run, monkeypatch):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    workspace = sample.project("app")
    chats = {sample.chat(workspace)}
    command = ["migrate", home / "app", home / "shop", "--move-folder", "--yes"]
    with monkeypatch.context() as patch:
        patch.setattr(applying, "_run_step", interrupt)
        run(*command, code=130)
    chats.add(sample.chat(workspace, "Made meanwhile"))
    assert "cursorkit undo" in run(*command, code=1).stderr
    run("undo", "--yes")
    run(*command)
    assert listed(sample.data, home / "shop") == chats


def test_a_stored_version_2_journal_can_be_undone(tmp_path, run):
    """It is that of a prune, whose rows are in `archive`."""
    stored = shutil.copytree(FIXTURE.with_name("journal-v2"), tmp_path / "stored")
    data = stored / "after"
    name = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(data)))).hexdigest()[:16]
    journal = shutil.copytree(
        stored / "journal", tmp_path / "state/journals" / name / "0001-20260101-120000"
    )
    plan, header = (
        json.loads((journal / each).read_bytes()) for each in ("plan.json", "operation.json")
    )
    plan["intent"]["archive"] = str(stored / "archive")
    (journal / "plan.json").write_bytes(text := json.dumps(plan).encode())
    header |= {"data": str(data), "plan_sha256": hashlib.sha256(text).hexdigest()}
    (journal / "operation.json").write_bytes(json.dumps(header).encode())
    assert (header["version"], contents(data) == contents(stored / "before")) == (2, False)
    run("undo", "--data", data, "--yes")
    assert contents(data) == contents(stored / "before")


def test_a_stored_version_3_journal_can_be_finished_and_undone(tmp_path, run):
    """It is that of an import which was stopped at once, and whose rows are still in `archive`."""
    stored = shutil.copytree(FIXTURE.with_name("journal-v3"), tmp_path / "stored")
    data = stored / "Cursor"
    name = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(data)))).hexdigest()[:16]
    journal = shutil.copytree(
        stored / "journal", tmp_path / "state/journals" / name / "0001-20260101-120000"
    )
    header = json.loads((journal / "operation.json").read_bytes())
    header |= {"data": str(data), "arguments": [str(stored / "archive")]}
    (journal / "operation.json").write_bytes(json.dumps(header).encode())
    before = contents(data)
    assert (header["version"], header["status"]) == (3, "unfinished")

    run("import", stored / "archive", "--data", data, "--yes")

    assert "Is 1900 a leap year?" in run("show", "talk", "--data", data).stdout
    run("undo", "--data", data, "--yes")
    assert contents(data) == before
