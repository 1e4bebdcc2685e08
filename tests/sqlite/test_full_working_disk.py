"""A working disk that fills up is named as the cause, though SQLite ends the transaction itself."""

import errno
import os
from contextlib import closing
from functools import partial

import apsw
import pytest

from cursorkit.change.apply.live_database import create_database, write_to_copy
from cursorkit.change.plan.rows import RowChange, RowValue
from cursorkit.errors import CursorkitError
from cursorkit.sqlite.pages.candidates import CandidateStore
from cursorkit.sqlite.rows import text_row
from cursorkit.sqlite.sql_engine import Column, View, select
from cursorkit.sqlite.writing import OwnDatabase

MOST_PAGES = 20
LARGER_THAN_THAT = "word " * 100_000


class FullFile(apsw.VFSFile):
    def xWrite(self, data, offset):
        if offset > MOST_PAGES * 4096:
            raise apsw.FullError("database or disk is full")
        super().xWrite(data, offset)


class SmallDisk(apsw.VFS):
    def xOpen(self, name, flags):
        return FullFile("", name, flags)


def test_a_join_says_that_it_ran_out_of_room(tmp_path, monkeypatch):
    disk = SmallDisk("small-disk", "")
    monkeypatch.setattr(apsw, "Connection", partial(apsw.Connection, vfs="small-disk"))
    # More than SQLite's cache, so that a write fails in the middle of the statement.
    view = View("long", (Column("text", "TEXT", str),), lambda key: [LARGER_THAN_THAT] * 80)
    sql = "SELECT a.text FROM long a, long b"
    advice = r"disk is full\. Free some space, or set CURSORKIT_TMPDIR"
    with pytest.raises(CursorkitError, match=advice), select(sql, [view], tmp_path / "query.db"):
        pass
    disk.unregister()


def test_trying_a_change_on_a_copy_says_that_it_ran_out_of_room(tmp_path):
    path = tmp_path / "copy.db"
    create_database(path)
    added = RowChange("ItemTable", b"long", None, RowValue.of(text_row("long", LARGER_THAN_THAT)))
    with closing(OwnDatabase(path)) as copy:
        copy.run(f"PRAGMA max_page_count = {MOST_PAGES}")
        with pytest.raises(CursorkitError, match=r"copy\.db: the disk is full"):
            write_to_copy(copy, [added], is_resumed=False)


def test_recover_says_where_it_was_writing(sample, run, tmp_path, monkeypatch):
    sample.chat(sample.project("app"))

    def no_room(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))  # a write's error names no file

    monkeypatch.setattr(CandidateStore, "__init__", no_room)
    output = run("recover", tmp_path / "found", code=1).output
    assert str(tmp_path / "found") in output
    assert "CURSORKIT_TMPDIR" in output
    assert not (tmp_path / "found").exists()
