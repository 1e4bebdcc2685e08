"""Rows of two commits never pass as one, even if the WAL is empty and the file's time stands."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

from cursorkit import DataChangedError
from cursorkit.cli import printer
from cursorkit.sqlite import consistency as moment
from cursorkit.sqlite import parallel
from cursorkit.sqlite.paged_copy import PagedCopy
from cursorkit.sqlite.reader import DatabaseReader, ReadMode
from cursorkit.system import copying, workers
from tests.support import posix_only

pytestmark = pytest.mark.usefixtures("every_database_is_large")

ROWS = 200
LONG_AGO_NS = 1_600_000_000_123_456_700


def connect(database):
    connection = sqlite3.connect(database, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    return closing(connection)


@pytest.fixture
def database(tmp_path):
    """A closed database with a row to a page. A commit gives all rows one version."""
    path = tmp_path / "versions.db"
    with connect(path) as writer:
        writer.execute("CREATE TABLE rows (id INTEGER PRIMARY KEY, version, filler)")
        for number in range(ROWS):
            writer.execute("INSERT INTO rows VALUES (?, 10, zeroblob(3000))", [number])
    os.utime(path, ns=(LONG_AGO_NS, LONG_AGO_NS))
    return path


@pytest.fixture
def reader():
    with closing(DatabaseReader(ReadMode.COPY_PAGES)) as reader:
        yield reader


@pytest.fixture
def no_inode_times(monkeypatch):
    """As on Windows. On POSIX the inode's time would give every write away."""
    monkeypatch.setattr(moment, "_inode_changed_ns", lambda file: None)


@pytest.fixture
def reads(monkeypatch):
    """Collects the offset of each read of a database's pages."""
    offsets, positioned_reader = [], copying.positioned_reader

    def counting_reader(file):
        def read_at(amount, offset):
            offsets.append(offset)
            return positioned_reader(file)(amount, offset)

        return read_at

    monkeypatch.setattr(copying, "positioned_reader", counting_reader)
    return offsets


def commit_unseen(database, condition="1"):
    """Commits and checkpoints, and leaves the file's header, size and time as they were."""
    before = database.stat()
    header = database.read_bytes()[:100]
    with connect(database) as writer:
        writer.execute(f"UPDATE rows SET version = version + 1 WHERE {condition}")
        writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    os.utime(database, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (database.stat().st_size, database.read_bytes()[:100]) == (before.st_size, header)


def version(opened, number):
    return opened.scalar("SELECT version FROM rows WHERE id = ?", [number])


def assert_two_commits_are_refused(reader, database):
    opened = reader.open(database)
    assert version(opened, 0) == 10
    reader.prove()
    commit_unseen(database)
    assert version(opened, ROWS - 1) == 11
    for _ in range(2):
        with pytest.raises(DataChangedError):
            reader.prove()


def test_a_commit_by_a_program_that_has_it_open_is_noticed(database, reader, no_inode_times):
    with connect(database):
        assert_two_commits_are_refused(reader, database)


def test_a_commit_in_the_same_tick_of_a_coarse_clock_is_noticed(database, reader, no_inode_times):
    this_second = int(time.time()) + 1
    os.utime(database, (this_second, this_second))
    assert_two_commits_are_refused(reader, database)


@posix_only
def test_a_time_that_was_set_back_is_noticed_by_the_inode(database, reader):
    time.sleep(0.02)  # the inode's clock ticks too
    assert_two_commits_are_refused(reader, database)


def test_a_program_that_opens_it_meanwhile_fails_only_that_read(database, reader, no_inode_times):
    opened = reader.open(database)
    with connect(database):
        version(opened, 0)
        with pytest.raises(DataChangedError):
            reader.prove()
        with closing(DatabaseReader(ReadMode.COPY_PAGES)) as again:
            assert version(again.open(database), 0) == 10
            again.prove()


def test_a_commit_to_pages_that_were_not_read_does_no_harm(database, reader, no_inode_times):
    with connect(database):
        opened = reader.open(database)
        assert version(opened, 0) == 10
        commit_unseen(database, "id = 100")
        assert version(opened, ROWS - 1) == 10
        reader.prove()


def test_a_commit_is_noticed_however_many_proofs_came_before(database, no_inode_times):
    with connect(database):
        for proofs in (1, 5, 15, 20, 25, 100):
            with closing(DatabaseReader(ReadMode.COPY_PAGES)) as reader:
                opened = reader.open(database)
                for number in range(proofs):
                    first = version(opened, number)
                    reader.prove()
                commit_unseen(database)
                assert version(opened, ROWS - 1) == first + 1
                with pytest.raises(DataChangedError):
                    reader.prove()


def test_a_proof_after_every_row_reads_the_file_only_a_few_times(database, reader, reads):
    with connect(database) as writer:
        long_value = os.urandom(50_000)
        writer.execute("UPDATE rows SET filler = ? WHERE id = 150", [long_value])
        writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        opened = reader.open(database)
        for number in range(ROWS):
            assert version(opened, number) == 10
            reader.prove()
        assert opened.scalar("SELECT filler FROM rows WHERE id = 150") == long_value
        reader.prove()
    assert len(reads) < 5 * ROWS


def test_a_scan_reads_each_page_twice_however_often_proof_is_asked_for(database, reader, reads):
    with connect(database):
        assert reader.open(database).scalar("SELECT sum(version) FROM rows") == 10 * ROWS
        for _ in range(3):
            reader.prove()
    assert max(map(reads.count, reads)) == 2


@pytest.mark.parametrize("modified_ns", [LONG_AGO_NS, 1_600_000_000 * 10**9])
def test_a_closed_database_is_read_once(database, reader, reads, modified_ns):
    os.utime(database, ns=(modified_ns, modified_ns))
    assert reader.open(database).scalar("SELECT sum(version) FROM rows") == 10 * ROWS
    reader.prove()
    assert len(reads) == len(set(reads)) >= ROWS


def test_no_helper_reads_pages_that_must_be_read_again(database, reader, monkeypatch):
    monkeypatch.setattr(workers, "map_shared", lambda *arguments: pytest.fail("It was shared."))
    with connect(database):
        found = parallel.map_items(reader.open(database), version, [0, 1], "", lambda *_: None)
        assert list(found) == [10, 10]


def test_long_output_comes_from_a_whole_copy_while_it_is_open(sample, run, monkeypatch):
    """Once output has begun, a commit could only end the command."""
    sample.chat(sample.project("app"), "A title")
    paged, make = [], PagedCopy.make

    def make_and_note(path, *others, **options):
        paged.append(path)
        return make(path, *others, **options)

    def copy_and_note(path, *others):
        copied.append(path)
        copy_database(path, *others)

    copied, copy_database = [], copying.copy_database
    monkeypatch.setattr(PagedCopy, "make", make_and_note)
    monkeypatch.setattr(copying, "copy_database", copy_and_note)
    monkeypatch.setattr(printer, "_MOST_HELD_CHARACTERS", 1)
    with connect(sample.database):
        assert run("show", "A title").stdout.count("Workspace:") == 1
    assert (paged.count(sample.database), copied.count(sample.database)) == (1, 1)
