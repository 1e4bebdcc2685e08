"""Who has a file open is found in each system's own way."""

import ctypes
import os
import struct
import subprocess
import sys
import time
from contextlib import closing

import psutil  # noqa: F401 (imported before a test acts as another system)
import pytest

from cursorkit.system import open_files, workers
from cursorkit.system import open_files as restart_manager
from cursorkit.system.processes import holders
from tests.support import posix_only, sql
from tests.system.holding import held_open, sees_open_files


@pytest.fixture
def databases(tmp_path):
    """Five databases of one name."""
    paths = [tmp_path / str(number) / "state.vscdb" for number in range(5)]
    for path in paths:
        path.parent.mkdir()
        sql(path, "CREATE TABLE numbers (number)")
    return paths


@sees_open_files
def test_each_open_file_is_given_with_its_own_holder(databases, tmp_path):
    with held_open(databases[1]) as first, held_open(databases[4]) as second:
        found = holders([*databases, tmp_path / "absent"])
    assert found == {databases[1]: first, databases[4]: second}


@posix_only
def test_psutil_finds_the_same_where_there_is_no_proc(databases, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with held_open(databases[1]) as pid:
        assert holders(databases) == {databases[1]: pid}


@posix_only
def test_the_holder_of_a_file_that_was_replaced_does_not_hold_the_new_one(databases):
    with held_open(databases[0]):
        databases[1].replace(databases[0])
        assert holders(databases) == {}


@sees_open_files
def test_our_own_handle_does_not_hide_another_programs(databases):
    with databases[0].open("rb"):
        assert holders(databases) == {}
        with held_open(databases[0]) as pid:
            assert holders(databases) == {databases[0]: pid}


def keep_open(database):
    """Runs in a helper, which has the file open until it is stopped."""
    os.open(database, os.O_RDONLY)
    database.with_name("opened").touch()


def test_our_helper_does_not_count(databases, monkeypatch):
    monkeypatch.setattr(workers, "_helpers", lambda: 1)
    with closing(workers.map_shared(str, keep_open, databases[:1])):
        deadline = time.monotonic() + 30
        while not databases[0].with_name("opened").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert holders(databases) == {}


@sees_open_files
def test_the_helper_of_another_cursorkit_counts(databases):
    script = (
        "import sys, pathlib; from cursorkit.system.processes import holders;"
        "print(*holders([pathlib.Path(sys.argv[1])]).values())"
    )
    with held_open(databases[0], workers.__name__) as pid:
        assert int(subprocess.check_output([sys.executable, "-c", script, databases[0]])) == pid


class RestartManager:
    """Answers as Microsoft documents it. An RM_PROCESS_INFO has 668 bytes, and its pid first."""

    def __init__(self, pids_by_path):
        self.pids_by_path, self.paths = pids_by_path, []
        self.started = self.ended = 0

    def RmStartSession(self, session, flags, key):
        assert len(key) == 33
        self.started += 1
        return 0

    def RmRegisterResources(self, session, count, paths, *applications_and_services):
        self.paths = paths[:count]
        return 0

    def RmGetList(self, session, needed, count, processes, reasons):
        pids = [pid for path in self.paths for pid in self.pids_by_path.get(path, ())]
        assert ctypes.sizeof(processes) == 668 * count._obj.value
        needed._obj.value = len(pids)
        if count._obj.value < len(pids):
            return 234  # ERROR_MORE_DATA
        count._obj.value = len(pids)
        for number, pid in enumerate(pids):
            struct.pack_into("I", processes, 668 * number, pid)
        return 0

    def RmEndSession(self, session):
        self.ended += 1


def test_the_restart_manager_is_asked_until_each_file_is_known(databases, monkeypatch):
    def found(is_wanted):
        return list(open_files._by_halving(databases, restart_manager.processes_using, is_wanted))

    first, second = (os.path.realpath(databases[number]) for number in (1, 4))
    library = RestartManager({first: [7, 8, 9], second: [10]})
    monkeypatch.setattr(restart_manager, "_load_library", lambda: library)
    assert found(lambda pid: False) == []
    assert library.started == 1
    assert found(lambda pid: pid != 8) == [(databases[1], 7), (databases[1], 9), (databases[4], 10)]
    assert library.started == library.ended


@pytest.mark.parametrize("call", ["RmStartSession", "RmRegisterResources", "RmGetList"])
def test_a_restart_manager_that_fails_names_nobody(databases, monkeypatch, call):
    library = RestartManager({os.path.realpath(databases[0]): [7]})
    setattr(library, call, lambda *arguments: 121)  # ERROR_SEM_TIMEOUT
    monkeypatch.setattr(restart_manager, "_load_library", lambda: library)
    assert restart_manager.processes_using(databases) == []
    assert library.started == library.ended
