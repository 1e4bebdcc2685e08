"""What a crash left beside a database is folded in under short locks, whatever its size."""

import shutil

import pytest

from cursorkit.change.apply import crash_files
from cursorkit.errors import StalePlanError
from tests.change.scenes import PAGES, leave_as_after_a_crash
from tests.commands.migrate.scenes import rename
from tests.support import listed, rows, sql


@pytest.fixture
def one_page_per_lock(monkeypatch):
    monkeypatch.setattr(crash_files, "LOCK_SECONDS", 0)
    monkeypatch.setattr(crash_files, "GAP_SECONDS", 0)


def test_between_two_locks_the_database_is_free_and_whole(sample, one_page_per_lock, tmp_path):
    expected, pauses = leave_as_after_a_crash(sample.database, "wal"), []

    def look():
        crash_files.require_unused(sample.database)
        pauses.append(rows(sample.database) == expected)

    crash_files.fold_in_pending_files(sample.database, look)
    assert len(pauses) > PAGES
    assert all(pauses)
    assert rows(shutil.copy(sample.database, tmp_path / "alone")) == expected


def test_a_journal_is_rolled_back(sample, one_page_per_lock):
    before = rows(sample.database)
    leave_as_after_a_crash(sample.database, "delete")
    crash_files.fold_in_pending_files(sample.database, lambda: None)
    assert [file.name for file in sample.database.parent.glob("state*")] == ["state.vscdb"]
    assert rows(sample.database) == before


def test_what_cursor_writes_in_a_pause_is_not_overwritten(sample, one_page_per_lock):
    expected, pauses = leave_as_after_a_crash(sample.database, "wal"), []

    def cursor_comes_and_goes():
        pauses.append(True)
        if len(pauses) == 5:
            sql(sample.database, "INSERT INTO ItemTable VALUES ('k39', 'saved again')")

    with pytest.raises(StalePlanError):
        crash_files.fold_in_pending_files(sample.database, cursor_comes_and_goes)
    assert rows(sample.database) == expected | {("ItemTable", "k39"): ("saved again",)}


def test_a_change_never_leaves_a_wal_to_sqlites_one_long_lock(sample, home, run, monkeypatch):
    chat = sample.chat(sample.project("app"))
    expected, holds, hold = (
        leave_as_after_a_crash(sample.database, "wal"),
        [],
        crash_files._ShortLocks.hold,
    )
    monkeypatch.setattr(crash_files._ShortLocks, "hold", lambda locks: holds.append(hold(locks)))
    run("migrate", home / "app", rename(home / "app", home / "shop"), "--yes")
    assert len(holds) > PAGES
    assert listed(sample.data, home / "shop") == {chat}
    assert rows(sample.database)["ItemTable", "k39"] == expected["ItemTable", "k39"]
