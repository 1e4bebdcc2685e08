"""A large database is read page by page: with no trace, and as of one moment."""

import hashlib
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import apsw
import click
import psutil
import pytest

from cursorkit import DataChangedError, open_data
from cursorkit.chats import scan
from cursorkit.cli import writing
from cursorkit.format.stores.base import begin_census
from cursorkit.sample.builder import put
from cursorkit.sources import running
from cursorkit.sqlite import parallel as sqlite_parallel
from cursorkit.sqlite.paged_copy import PagedCopy
from cursorkit.sqlite.reader import DatabaseReader, ReadMode
from cursorkit.system import copying, workers
from tests.support import file_bytes, listed

pytestmark = pytest.mark.usefixtures("every_database_is_large")

ACCOUNTS = 60
TOTAL = ACCOUNTS * 1000
CHECKPOINTS = ("PASSIVE", "FULL", "RESTART", "TRUNCATE")


def cursor_on(database):
    connection = sqlite3.connect(database, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
    return closing(connection)


@pytest.fixture
def bank(tmp_path):
    """An account to a page. Whatever is moved between them, their sum stays."""
    with cursor_on(tmp_path / "bank.db") as writer:
        writer.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, amount, filler)")
        for number in range(ACCOUNTS):
            writer.execute("INSERT INTO accounts VALUES (?, 1000, zeroblob(3000))", [number])
    return tmp_path / "bank.db"


def transfer(writer, giver, taker, end="COMMIT"):
    writer.executescript(
        f"BEGIN; UPDATE accounts SET amount = amount - 7 WHERE id = {giver};"
        f"UPDATE accounts SET amount = amount + 7 WHERE id = {taker}; {end}"
    )


def summed(bank, meanwhile=lambda number: None):
    """None if the reader could not prove what it read."""
    with closing(DatabaseReader(ReadMode.COPY_PAGES)) as reader:
        try:
            database, total = reader.open(bank), 0
            assert bank in reader.paged
            for number in range(ACCOUNTS):
                total += database.scalar("SELECT amount FROM accounts WHERE id = ?", [number]) or 0
                meanwhile(number)
            reader.prove()
        except DataChangedError:
            return None
        except Exception:
            with pytest.raises(DataChangedError):
                reader.prove()
            return None
        return total


@pytest.mark.parametrize("has_wal", [True, False])
@pytest.mark.parametrize("mode", CHECKPOINTS)
@pytest.mark.parametrize("writes_again", [True, False])
def test_a_checkpoint_between_two_reads_is_noticed(bank, has_wal, mode, writes_again):
    def meanwhile(number):
        if number == 5:
            transfer(writer, 1, ACCOUNTS - 2)
            writer.execute(f"PRAGMA wal_checkpoint({mode})")
            if writes_again:
                transfer(writer, 2, 3)

    with cursor_on(bank) as writer:
        if has_wal:
            transfer(writer, 20, 21)
        assert summed(bank, meanwhile) is None


def test_commits_to_other_pages_do_no_harm(bank):
    with cursor_on(bank) as writer:
        writer.execute("CREATE TABLE other (n)")
        transfer(writer, 20, 21)
        assert summed(bank, lambda n: writer.execute("INSERT INTO other VALUES (1)")) == TOTAL


def test_no_history_of_writes_gives_a_wrong_sum(bank):
    chance, results = random.Random(16), []

    def meanwhile(number):
        if chance.random() > 0.03:
            return
        pair, action = chance.sample(range(ACCOUNTS), 2), chance.randrange(8)
        transfer(writer, *pair, "ROLLBACK" if action == 0 else "COMMIT")
        if action == 1:
            writer.execute("VACUUM")
        if action in (1, 2, 3, 4):
            writer.execute(f"PRAGMA wal_checkpoint({chance.choice(CHECKPOINTS)})")

    with cursor_on(bank) as writer:
        writer.execute("PRAGMA cache_size = 1")
        for _ in range(300):
            transfer(writer, 0, 1)
            results.append(summed(bank, meanwhile))
    assert set(results) == {TOTAL, None}


WRITER = f"""
import random, sqlite3, sys, time
writer = sqlite3.connect(sys.argv[1], isolation_level=None)
writer.execute("PRAGMA synchronous = OFF")
print(flush=True)
while True:
    a, b = random.sample(range({ACCOUNTS}), 2)
    writer.executescript(
        f"BEGIN; UPDATE accounts SET amount = amount - 7 WHERE id = {{a}};"
        f"UPDATE accounts SET amount = amount + 7 WHERE id = {{b}}; COMMIT"
    )
    if random.random() < 0.5:
        writer.execute(f"PRAGMA wal_checkpoint({{random.choice({CHECKPOINTS})}})")
    time.sleep(0.5 if random.random() < 0.02 else random.random() ** 4 / 50)  # for a slow reader
"""


def test_beside_a_live_writer_the_sum_holds(bank):
    results = []
    with subprocess.Popen([sys.executable, "-c", WRITER, bank], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            while (results.count(TOTAL) < 40 or None not in results) and len(results) < 5000:
                results.append(summed(bank))
        finally:
            writer.kill()
    assert set(results) == {TOTAL, None}


def test_a_file_that_was_replaced_is_not_read(bank, tmp_path):
    with closing(DatabaseReader(ReadMode.COPY_PAGES)) as reader:
        reopen = reader.open(bank).reopen
        reader.open(bank).connection.close()
        shutil.copyfile(bank, tmp_path / "new.db")
        (tmp_path / "new.db").replace(bank)
        with pytest.raises(DataChangedError):
            reopen()


@pytest.fixture
def chats(sample, tmp_path):
    """A home as a crash leaves it: the last chat is only in the WAL."""
    project = sample.project("app")
    ids = [sample.chat(project, f"Chat {n}") for n in range(5)]
    put(sample.database, "cursorDiskKV", {"cloudAgent:filler": bytes(3_000_000)})
    with cursor_on(sample.database) as cursor:
        cursor.execute("SELECT count(*) FROM ItemTable")
        ids.append(sample.chat(project, "Only in the WAL"))
        shutil.copytree(sample.home, tmp_path / "crashed", ignore=shutil.ignore_patterns("*-shm"))
    return SimpleNamespace(ids=ids, home=tmp_path / "crashed")


READING = [
    *(["inventory"], ["chats"], ["doctor"], ["audit"], ["timeline"], ["search", "main.py"]),
    *(["search", "main", "py"], ["show", "Only in the WAL"], ["query", "SELECT * FROM messages"]),
]


@pytest.mark.parametrize("command", READING, ids=" ".join)
def test_the_answer_is_that_of_a_whole_copy(chats, run, monkeypatch, command):
    monkeypatch.setattr(scan, "FEWEST_CHATS", 1)
    by_page = run.json(*command, "--data", chats.home)
    assert by_page == run.json(*command, "--data", chats.home, "--full-copy")


def test_one_chat_by_its_id_is_as_among_all(chats, run):
    by_id = run.json("show", chats.ids[-1][:8], "--data", chats.home)
    assert by_id == run.json("show", "Only in the WAL", "--data", chats.home)
    assert by_id["conversation"]["id"] == chats.ids[-1]


def test_the_table_counts_as_json_does(chats, run):
    lines = run("chats", "--data", chats.home).stdout.splitlines()
    for chat in run.json("chats", "--data", chats.home)["conversations"]:
        (line,) = [line for line in lines if line.startswith(chat["id"][:8])]
        assert line.split()[3] == str(chat["messages"])


@pytest.mark.parametrize(
    "command",
    [*READING, ["export", "out"], ["report", "r.html"], ["diff", "crashed"]],
    ids=" ".join,
)
def test_reading_needs_no_room_and_leaves_no_trace(chats, run, monkeypatch, tmp_path, command):
    def state():
        times = [path.stat().st_mtime_ns for path in sorted(chats.home.rglob("*"))]
        return {n: d and hashlib.md5(d).digest() for n, d in file_bytes(chats.home).items()}, times

    opened, connect = [], apsw.Connection
    monkeypatch.setattr(apsw, "Connection", lambda *a, **k: opened.append(a[0]) or connect(*a, **k))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2_000_000))
    monkeypatch.setattr(copying, "_SPARE_BYTES", 0)
    before = state()
    run(*command, "--data", chats.home)
    assert state() == before
    assert opened
    assert [name for name in opened if "crashed" in name] == []
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.fixture
def busy(sample, monkeypatch):
    """Cursor renames a chat, and checkpoints, straight after each of the first few copies."""
    chat_id, make = sample.chat(sample.project("app"), "Name 0"), PagedCopy.make
    found = SimpleNamespace(writes=0, most=0)

    def make_and_write(path, *others, **options):
        copy = make(path, *others)
        if path == sample.database and found.writes < found.most:
            old, found.writes = f"Name {found.writes}", found.writes + 1
            for table in ("cursorDiskKV", "composerHeaders"):
                statement = f"UPDATE {table} SET value = replace(value, ?, ?)"
                cursor.execute(statement, [old, f"Name {found.writes}"])
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return copy

    monkeypatch.setattr(PagedCopy, "make", make_and_write)
    with cursor_on(sample.database) as cursor:
        cursor.execute("INSERT INTO ItemTable VALUES ('pending', ?)", [chat_id])
        yield found


@pytest.mark.parametrize(("most", "writes"), [(1, 1), (100, 3)])
def test_a_command_tries_again_and_then_copies_the_whole(busy, run, most, writes):
    busy.most = most
    output = run("chats").output
    assert busy.writes == writes
    assert (output.count("Name "), output.count(f"Name {writes}")) == (1, 1)


def test_with_no_room_it_prints_nothing_unproven(busy, run, monkeypatch):
    busy.most = 100
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=20_000_000))
    result = run("chats", code=1)
    assert (result.stdout, "kept changing" in result.stderr) == ("", True)


def test_while_cursor_runs_the_library_raises_only_if_asked_to_read_by_page(busy, monkeypatch):
    monkeypatch.setattr(running, "find_running_cursor", lambda layout: "process 7")
    busy.most = 100
    with open_data() as profile:
        assert [chat.title for chat in profile.conversations()] == ["Name 0"]
    with pytest.raises(DataChangedError), open_data(full_copy=False) as profile:
        list(profile.conversations())


def test_a_move_is_planned_from_pages(each_era, run):
    project = each_era.project("app")
    chat_id = each_era.chat(project)
    new = (each_era.home / "app").rename(each_era.home / "shop")
    run("migrate", each_era.home / "app", new, "--yes")
    assert listed(each_era.data, new) == {chat_id}


def running_helpers():
    living = (each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE)
    return sum(workers.__name__ in " ".join(each.cmdline()) for each in living)


def elsewhere(item):
    marker, number = item
    marker.touch()
    if number == 20:
        raise ValueError(number)
    return number, "elsewhere"


def here(item):
    marker, number = item
    for _ in range(3000):
        if marker.exists():
            return number, "here"
        time.sleep(0.01)
    raise AssertionError("no helper has started")


def test_helpers_keep_the_order_and_leave_failures_to_the_caller(tmp_path):
    results = list(workers.map_shared(here, elsewhere, [(tmp_path / "m", n) for n in range(30)]))
    assert [number for number, _ in results] == list(range(30))
    assert {place for _, place in results} == {"here", "elsewhere"}
    assert results[20] == (20, "here")


def test_work_that_no_helper_can_take_is_done_here():
    assert list(workers.map_shared(str, lambda item: None, [1, 2])) == ["1", "2"]


def test_helpers_work_before_the_first_result_is_asked_for(tmp_path):
    marker = tmp_path / "m"
    results = workers.map_shared(here, elsewhere, [(marker, n) for n in range(3)])
    assert here((marker, 0)) == (0, "here")
    assert next(results) == (0, "elsewhere")
    results.close()
    assert running_helpers() == 0


@pytest.mark.parametrize("command", [["inventory"], ["search", "main.py"], ["audit"]], ids=" ".join)
def test_a_scan_that_was_begun_early_is_not_made_again(sample, run, monkeypatch, command):
    """More workspaces than stay open must not cost the global database its scan."""
    for number in range(30):
        sample.chat(sample.project(f"app{number}"))
    scans, begin = [], sqlite_parallel._begin

    def noting(database, work, items):
        if database.path == sample.database and "cursorDiskKV" in str(work.args):
            scans.append(work.args[0].func)
        return begin(database, work, items)

    monkeypatch.setattr(sqlite_parallel, "_begin", noting)
    run(*command)
    assert scans
    assert len(scans) == len(set(scans))


def test_a_scan_that_is_never_asked_for_ends_with_the_profile(chats, monkeypatch):
    monkeypatch.setattr(sqlite_parallel, "FEWEST_ROWIDS", 1)
    with open_data(chats.home, full_copy=False) as profile:
        profile.look_ahead(begin_census)
        assert running_helpers() == 1
    assert running_helpers() == 0


def test_details_can_be_asked_for_after_cursor_has_written(sample, run, monkeypatch):
    sample.chat(sample.project("app"))
    new = (sample.home / "app").rename(sample.home / "shop")
    answers = ["n", "d"]

    def answer(*question, **options):
        with cursor_on(sample.database) as cursor:
            cursor.execute("INSERT INTO ItemTable VALUES ('later', zeroblob(9000))")
        return answers.pop()

    monkeypatch.setattr(writing, "can_ask", lambda: True)
    monkeypatch.setattr(click, "prompt", answer)
    result = run("migrate", sample.home / "app", new, code=1)
    assert ("composerData:" in result.stdout, result.stderr.strip()) == (
        True,
        "Nothing was changed.",
    )
