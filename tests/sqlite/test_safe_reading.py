"""Reading leaves no trace, sees one moment of a live database, and cleans up after itself."""

import errno
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from cursorkit.chats.profile import open_data
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.system import copying, scratch
from tests.homes import Home, Reading, chat
from tests.support import file_bytes, linux_only, posix_only, sql


@pytest.fixture
def other(tmp_path):
    other = Home(tmp_path / "other")
    other.put(chat("saved", "Hi"))
    other.workspace()
    return other


@pytest.fixture
def copies(tmp_path):
    return lambda: list((tmp_path / "scratch").iterdir())


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(copying, "time", SimpleNamespace(sleep=lambda seconds: None))


def cursor_on(database):
    """A connection as Cursor holds it."""
    connection = sqlite3.connect(database, isolation_level=None, check_same_thread=False)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
    return closing(connection)


def say(connection, chat_id):
    connection.execute("INSERT INTO cursorDiskKV VALUES (?, '{}')", [f"bubbleId:{chat_id}:m"])


def test_a_row_only_in_the_wal_is_seen_and_the_source_stays(other, tmp_path, copies):
    with cursor_on(other.database) as cursor:
        say(cursor, "fresh")
        crashed = tmp_path / "crashed"
        shutil.copytree(other.root, crashed, ignore=shutil.ignore_patterns("*-shm"))
        assert set(Reading(other.root).chats) == {"saved", "fresh"}
    before = file_bytes(crashed), [path.stat().st_mtime_ns for path in crashed.rglob("*")]
    assert set(Reading(crashed).chats) == {"saved", "fresh"}
    assert (file_bytes(crashed), [p.stat().st_mtime_ns for p in crashed.rglob("*")]) == before
    assert copies() == []


@posix_only
def test_the_wal_of_a_symlinked_database_is_seen(other):
    other.database.symlink_to(other.database.rename(other.root / "big-disk.db"))
    with cursor_on(other.database) as cursor:
        say(cursor, "fresh")
        assert "fresh" in Reading(other.root).chats
        with pytest.raises(CursorkitError, match=r"big-disk\.db-wal holds changes"):
            Reading(other.root, no_copy=True)


def test_a_locked_database_is_read_without_its_unfinished_transaction(other):
    with closing(sqlite3.connect(other.database, isolation_level=None)) as cursor:
        cursor.executescript("PRAGMA cache_size = 1; BEGIN EXCLUSIVE; DELETE FROM cursorDiskKV")
        cursor.execute("INSERT INTO cursorDiskKV VALUES ('bubbleId:x:m', zeroblob(300000))")
        assert other.database.stat().st_size > 100_000  # it has spilled into the file
        assert Reading(other.root).each("messages") == {"saved": 1}


def set_all(connection, generation):
    connection.execute("UPDATE ItemTable SET value = ?", [f"{generation:03000}"])


def generations(database):
    assert sql(database, "PRAGMA integrity_check") == [("ok",)]
    return {int(value) for (value,) in sql(database, "SELECT value FROM ItemTable")}


@pytest.mark.parametrize("has_wal", [True, False])
@pytest.mark.parametrize("checkpoint", ["PASSIVE", "RESTART", "TRUNCATE"])
@pytest.mark.parametrize("writes_again", [True, False])
def test_a_checkpoint_halfway_through_a_copy(
    other, tmp_path, no_waiting, has_wal, checkpoint, writes_again
):
    other.put({f"k{n}": "0" * 3000 for n in range(20)}, "ItemTable")
    torn = []

    def copy(source, target):
        first = source.read_bytes()
        if not torn:
            torn.append(source)
            set_all(cursor, 1)
            cursor.execute(f"PRAGMA wal_checkpoint({checkpoint})")
            if writes_again:
                say(cursor, "later")
        target.write_bytes(first[: len(first) // 2] + source.read_bytes()[len(first) // 2 :])

    with cursor_on(other.database) as cursor:
        say(cursor, "earlier")
        if not has_wal:
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        os.utime(other.database, (0, 0))  # so that a coarse clock still shows the write
        copying.copy_database(other.database, tmp_path / "copy.db", copy)
    assert generations(tmp_path / "copy.db") == {1}


def test_copies_beside_a_busy_writer_are_consistent(other, tmp_path):
    other.put({f"k{n}": "0" * 3000 for n in range(40)}, "ItemTable")
    stop = threading.Event()

    def keep_writing():
        generation = 0
        while not stop.wait(0.003):
            generation += 1
            set_all(cursor, generation)
            if generation % 2:
                cursor.execute(
                    f"PRAGMA wal_checkpoint({('PASSIVE', 'TRUNCATE')[generation % 3 > 0]})"
                )

    seen = set()
    with cursor_on(other.database) as cursor:
        writer = threading.Thread(target=keep_writing)
        writer.start()
        try:
            while len(seen) < 15 and writer.is_alive():
                with tempfile.TemporaryDirectory(dir=tmp_path) as directory:
                    try:
                        copying.copy_database(other.database, Path(directory, "copy.db"))
                    except UnreadableError:
                        continue  # giving up is allowed; a torn copy is not
                    (generation,) = generations(Path(directory, "copy.db"))
                    seen.add(generation)
        finally:
            stop.set()
            writer.join()
    assert len(seen) == 15


def test_retries_are_bounded(other, tmp_path, no_waiting):
    tries = []

    def copy(source, target):
        tries.append(shutil.copy(source, target))
        os.utime(source, (len(tries) * 10,) * 2)

    with pytest.raises(UnreadableError, match=r"kept changing.*5 tries.*is idle, and run"):
        copying.copy_database(other.database, tmp_path / "copy.db", copy)
    assert len(tries) == 5


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_no_copy_is_left_after_an_error_in_mid_read(other, copies, error):
    with pytest.raises(error), open_data(other.root) as profile:
        unfinished = profile.reader.open(other.database).rows("cursorDiskKV")
        next(unfinished)
        assert copies()
        raise error
    assert copies() == []


@posix_only
def test_copies_are_for_their_owner_only(other, copies):
    with cursor_on(other.database) as cursor, open_data(other.root) as profile:
        say(cursor, "fresh")
        assert profile.catalog.conversations
        (directory,) = copies()
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        assert {stat.S_IMODE(file.stat().st_mode) for file in directory.glob("*copy*")} == {0o600}


STALLED = """
import sys, time
from cursorkit.cli.main import main
from cursorkit.format.stores import editor_sizes
def stall(*arguments, **options):
    print("copied", flush=True)
    time.sleep(60)
editor_sizes.take_census = stall
main()
"""


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_copies_do_not_outlive_a_signal(other, copies, name):
    def heed_ctrl_c():  # a job in the background inherits "ignore"
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", STALLED, "inventory", "--data", other.root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, preexec_fn=heed_ctrl_c, **pipes) as process:
        try:
            assert process.stdout.readline() == b"copied\n"
            Reading(other.root)
            assert len(copies()) == 1  # a second run leaves a live one's alone
        finally:
            process.send_signal(getattr(signal, name))
        errors = process.stderr.read()
    if name == "SIGKILL":
        assert copies()
        Reading(other.root)
    else:
        assert (process.returncode, errors) == (130, b"Error: Interrupted.\n")
    assert copies() == []


def test_a_run_killed_before_it_took_its_lock_is_cleared_later(other, tmp_path, copies):
    for name in ("cursorkit-copy-old", "cursorkit-copy-starting", "unrelated"):
        (tmp_path / "scratch" / name).mkdir()
        os.utime(tmp_path / "scratch" / name, (time.time() if "starting" in name else 0,) * 2)
    Reading(other.root)
    assert {path.name for path in copies()} == {"cursorkit-copy-starting", "unrelated"}


@linux_only
def test_a_temporary_directory_in_memory_is_avoided(monkeypatch):
    mounts = Path("/proc/mounts").read_text(encoding="utf-8")
    if " /dev/shm tmpfs " not in mounts or not os.access("/dev/shm", os.W_OK):
        pytest.skip("no tmpfs to try it with")
    monkeypatch.delenv("CURSORKIT_TMPDIR")
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    assert scratch.scratch_parent().stat().st_dev != os.stat("/dev/shm").st_dev


def test_free_space_is_checked_first(other, monkeypatch, run, copies):
    monkeypatch.setattr(copying, "clone_file", lambda source, target: False)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5000))
    errors = run("inventory", "--data", other.root, "--full-copy", code=1).stderr
    assert "Not enough disk space" in errors
    assert "CURSORKIT_TMPDIR" in errors
    assert copies() == []
    assert run.json("inventory", "--data", other.root)["messages"] == 1
    assert run.json("inventory", "--data", other.root, "--no-copy")["messages"] == 1


@pytest.mark.parametrize(
    ("number", "code", "advice"),
    [(errno.ENOSPC, 1, "Free some disk space"), (errno.EIO, 3, "Check it")],
)
def test_a_full_disk_stops_the_run_and_a_bad_sector_costs_one_file(
    other, monkeypatch, run, copies, number, code, advice
):
    def copy_file(source, target, progress):
        shutil.copy(source, target)
        if source != other.database:
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(copying, "copy_file", copy_file)
    errors = run("inventory", "--data", other.root, code=code).stderr
    assert str(other.workspace()) in errors
    assert advice in errors
    assert copies() == []


def test_a_scratch_directory_that_is_absent(other, monkeypatch, run, tmp_path):
    monkeypatch.setenv("CURSORKIT_TMPDIR", str(tmp_path / "absent"))
    assert "CURSORKIT_TMPDIR" in run("inventory", "--data", other.root, code=1).stderr


def test_no_copy_makes_no_file_anywhere(other, copies):
    with cursor_on(other.database):
        pass
    before = file_bytes(other.root)
    with open_data(other.root, no_copy=True) as profile:
        assert list(profile.catalog.conversations) == ["saved"]
        assert (copies(), file_bytes(other.root)) == ([], before)


@pytest.mark.parametrize("suffix", ["-wal", "-journal"])
def test_no_copy_refuses_pending_changes(other, run, suffix):
    pending = Path(f"{other.database}{suffix}")
    pending.touch()
    run("inventory", "--data", other.root, "--no-copy")
    pending.write_bytes(b"x" * 40)
    result = run("inventory", "--data", other.root, "--no-copy", code=1)
    assert f"{pending} holds changes" in result.stderr
    assert result.stdout == ""


def test_no_copy_fails_if_the_file_changed(other):
    os.utime(other.database, (0, 0))
    with (
        pytest.raises(CursorkitError, match="changed while it was read"),
        open_data(other.root, no_copy=True) as profile,
    ):
        assert profile.catalog.conversations
        other.put(chat("late", "Hi"))


def test_no_copy_never_replays_a_wal_that_appeared_late(other):
    with closing(open_data(other.root, no_copy=True)) as profile:
        profile.reader.readable_file(other.database)
        with cursor_on(other.database) as cursor:
            say(cursor, "fresh")
            assert profile.reader.open(other.database).connection.readonly("main")


def test_more_workspaces_than_may_be_open_at_once(other):
    for number in range(30):
        other.workspace(f"file:///srv/{number}", f"{number:032}", chat(f"c{number}", str(number)))
    found = Reading(other.root)
    assert [found.texts(f"c{n}") for n in range(30)] == [[str(n)] for n in range(30)]
