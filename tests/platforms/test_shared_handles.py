"""A file that cursorkit is reading stays Cursor's to delete or rename. Only Windows can fail."""

import os
import sqlite3
from contextlib import closing

import pytest

from cursorkit.format.stores import transcripts
from cursorkit.system import files
from cursorkit.system import files as opening
from cursorkit.system.copying import open_source
from cursorkit.system.files import native_path
from tests.support import sql, windows_only

CONTENT = b"one\r\n\x1atwo\n"  # text mode on Windows would change the first line, and end there


@pytest.fixture
def file(tmp_path):
    (tmp_path / "chat.txt").write_bytes(CONTENT)
    return tmp_path / "chat.txt"


def test_an_open_file_can_be_written_renamed_and_deleted(file):
    with open_source(file) as reading:
        with file.open("ab") as writing:
            writing.write(b"three")
        file.rename(file.with_name("renamed")).unlink()
        assert reading.read() == CONTENT + b"three"
        assert not os.get_inheritable(reading.fileno())
    assert list(file.parent.glob("renamed")) == []


def test_a_commit_succeeds_while_its_journal_is_being_read(tmp_path):
    database = tmp_path / "state.vscdb"
    sql(database, "CREATE TABLE numbers (number)")
    with closing(sqlite3.connect(database)) as writer:
        writer.execute("INSERT INTO numbers VALUES (7)")
        with open_source(tmp_path / "state.vscdb-journal"):
            writer.commit()
    assert sql(database, "SELECT number FROM numbers") == [(7,)]


def test_a_transcript_can_be_deleted_between_two_lines(file):
    lines = transcripts.transcript_lines(file)
    assert next(lines) == "one\n"
    file.unlink()
    assert list(lines) == ["\x1atwo\n"]


def test_small_files_and_comparisons_allow_deletion_too(file, monkeypatch):
    def open_and_delete(name, flags):
        descriptor = open_descriptor(name, flags)
        os.unlink(name)
        return descriptor

    whole, start = file.with_name("whole"), file.with_name("start")
    whole.write_bytes(CONTENT)
    start.write_bytes(CONTENT[:4])
    open_descriptor = opening._open_descriptor
    monkeypatch.setattr(opening, "_open_descriptor", open_and_delete)
    assert files.read_small(file) == CONTENT
    assert files.begins_with(whole, start)
    assert [path for path in (file, whole, start) if path.exists()] == []


def test_a_path_of_over_260_characters_is_opened(tmp_path):
    path = native_path(tmp_path) / ("folder" * 25) / ("日本語" + "name" * 35)
    path.parent.mkdir()
    path.write_bytes(CONTENT)
    assert files.read_small(path) == CONTENT


def failure_of(function, *arguments):
    with pytest.raises(OSError) as caught:
        function(*arguments)
    error = caught.value
    return type(error), error.args, error.filename, getattr(error, "winerror", None)


@pytest.mark.parametrize("name", ["absent", "absent/file"])
def test_a_file_that_goes_just_before_it_is_opened_fails_as_with_pythons_open(tmp_path, name):
    path = str(tmp_path / name)
    assert failure_of(opening._open_descriptor, path, os.O_RDONLY) == failure_of(open, path)


@windows_only
def test_a_file_that_is_not_shared_fails_as_with_pythons_open(file):
    import _winapi

    handle = _winapi.CreateFile(str(file), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        assert failure_of(open_source, file) == failure_of(open, file)
    finally:
        _winapi.CloseHandle(handle)
