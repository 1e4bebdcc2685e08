"""A backup of everything does not depend on what we know of the format."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from cursorkit.sample.builder import SampleHome
from cursorkit.system import files as opening
from cursorkit.system.locks import temporary_lock
from tests.homes import put, write
from tests.rich import chat_rows, give_blobs, titles
from tests.support import sql

DATABASE = "User/globalStorage/state.vscdb"
LITTER = [".DS_Store", "desktop.ini", ".dropbox", *["Icon\r"] * (os.name != "nt")]
UNCITED = b"A blob that nothing is known to cite"
UNCITED_KEY = f"agentKv:blob:{hashlib.sha256(UNCITED).hexdigest()}"


@pytest.fixture
def app(sample):
    app = sample.project("app")
    for name in ("first", "second"):
        sample.transcript(app, sample.chat(app, name, chat_id=name), name)
    return app


def test_an_uncited_blob_is_kept_and_comes_back(sample, app, run, vault, tmp_path):
    put(sample.database, {UNCITED_KEY: UNCITED})
    run("archive", vault)
    laptop = SampleHome(tmp_path / "laptop")
    run("import", vault, "--data", laptop.home, "--yes")
    assert chat_rows(laptop.database)[UNCITED_KEY] == (UNCITED,)


@pytest.mark.parametrize("words", [["one", "--chat", "first"], ["all.zip"], ["all", "--redact"]])
def test_what_may_be_handed_over_holds_no_uncited_blob(sample, app, run, tmp_path, words):
    put(sample.database, {UNCITED_KEY: UNCITED})
    run("archive", *words)
    root = tmp_path / words[0]
    if root.is_file():
        shutil.unpack_archive(root, root := tmp_path / "unpacked")
    (database,) = root.rglob("globalStorage/state.vscdb")
    assert UNCITED_KEY not in chat_rows(database)


@pytest.mark.parametrize(
    "key",
    ["inlineDiff:workspace:d", "bubbleId:first:m0", "newFamily:first:x", "anotherKind:nobody"],
)
def test_every_row_that_cursor_saved_again_is_noticed(
    sample, app, run, vault, every_database_is_large, key
):
    row = {"type": 1, "text": "One", "composerMetadata": {"composerId": "first"}}
    put(sample.database, {key: row, "later:row": "x"})
    run("archive", vault)
    put(sample.database, {key: row | {"text": "One, two"}, "later:row": "x"})
    run("archive", vault)
    assert "One, two" in chat_rows(vault / DATABASE)[key][0]


def test_a_cited_blob_that_arrives_later_is_noticed(
    sample, app, run, vault, every_database_is_large
):
    key = min(give_blobs(sample.database, "first", "subject"))
    (blob,) = chat_rows(sample.database)[key]
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = ?", key)
    run("archive", vault)
    put(sample.database, {key: blob})
    run("archive", vault)
    assert chat_rows(vault / DATABASE)[key] == (blob,)


def test_a_file_that_cannot_be_read_costs_only_itself(app, run, vault, monkeypatch):
    open_descriptor = opening._open_descriptor

    def refusing(name, flags):
        if Path(name).name == "first.jsonl":
            raise PermissionError(13, "Permission denied", name)
        return open_descriptor(name, flags)

    with monkeypatch.context() as patch:
        patch.setattr(opening, "_open_descriptor", refusing)
        assert "first.jsonl" in run("archive", vault, code=3).stderr
    assert titles(run, "--data", vault).keys() == {"first", "second"}
    assert [file.name for file in vault.rglob("*.jsonl")] == ["second.jsonl"]
    run("archive", vault)
    assert len(list(vault.rglob("*.jsonl"))) == 2


def test_a_second_run_on_one_zip_is_refused(app, run, tmp_path):
    with temporary_lock(tmp_path / ".chats.zip.lock"):
        assert "Another cursorkit is writing" in run("archive", "chats.zip", code=1).stderr
    assert not (tmp_path / "chats.zip").exists()


@pytest.mark.parametrize("state", ["missing", "empty"])
@pytest.mark.parametrize("command", [["archive"], ["import", "--yes"], ["chats", "--data"]])
def test_an_archive_that_has_lost_its_database_says_so(app, run, vault, state, command):
    run("archive", vault)
    (vault / DATABASE).unlink()
    if state == "empty":
        (vault / DATABASE).touch()
    assert f"{DATABASE} is {state}" in run(*command, vault, code=1).stderr


@pytest.mark.parametrize("name", LITTER)
@pytest.mark.parametrize("command", ["archive", "snapshot"])
def test_what_a_file_manager_leaves_is_passed_over(app, run, vault, name, command):
    write(vault / name, "Litter")
    run(command, vault)
    write(vault / "User" / name, "Litter")
    run("verify", vault)
    assert "Nothing to do" in run("import", vault, "--yes").stdout
