"""A repair that is stopped at any point, even while it swaps the database, loses nothing."""

from types import SimpleNamespace

import pytest

from cursorkit.rescue import rebuilt_database
from tests import support
from tests.change.crashing import Rig, each_fault, each_part
from tests.rescue.losing import Victim, ruin_header

REPAIR = ["repair"]


def three_sources(victim):
    """One chat is in the backup, one in free pages, and one in its transcript."""
    victim.close_cursor()
    victim.chat("freed")
    victim.chat("told", transcript=True)
    victim.delete_rows("*:alpha*")
    victim.delete_rows("bubbleId:told:*")
    victim.delete_rows("bubbleId:freed:*", vacuum=False)


def ruined(victim):
    victim.close_cursor()
    victim.delete_rows("bubbleId:beta:*")
    ruin_header(victim.database)


@pytest.fixture(params=[three_sources, ruined])
def rig(request, home, tmp_path, monkeypatch):
    victim = Victim(home)
    request.param(victim)
    monkeypatch.setattr(rebuilt_database, "time", SimpleNamespace(time_ns=lambda: 10**18))
    read_rows = support.rows

    def rows_or_bytes(database):
        data = database.read_bytes()
        return read_rows(database) if data.startswith(b"SQLite") else data

    monkeypatch.setattr(support, "rows", rows_or_bytes)
    return Rig(tmp_path, monkeypatch, [victim.folder])


@each_fault
@each_part
def test_a_stopped_repair_can_be_finished_or_undone(rig, fault, part):
    rig.check_command(REPAIR, fault, part, sample=3)


@each_fault
@each_part
def test_its_stopped_undo_can_be_finished(rig, run, fault, part):
    run(*REPAIR, "--yes")
    rig.check_undo(fault, part, sample=3)
