"""Stops a command at each of its writes, and compares what follows with an undisturbed run.

    rig = Rig(tmp_path, monkeypatch, folders=[project])
    rig.check_command(["migrate", old, new], Fault.KILL, part=0)

A point is the moment before a sync, rename, unlink, mkdir or rmdir, or before or after an SQLite
commit or checkpoint. By default an even sample of them is tried. CURSORKIT_TEST_ALL_POINTS=1
tries them all, and `pytest -s` prints how many.
"""

import errno
import os
import signal
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

import apsw
import pytest
from click.testing import CliRunner

from cursorkit.cli.main import cli
from cursorkit.system import host
from tests.conftest import Command
from tests.support import contents, posix_only

ALL_POINTS = bool(os.environ.get("CURSORKIT_TEST_ALL_POINTS"))
PARTS = 3 if ALL_POINTS else 1
"""The points of one command are shared among this many test cases."""
_CALLS = ("fsync", "rename", "replace", "unlink", "mkdir", "rmdir")
_SALT = ".salt"


class Fault(StrEnum):
    KILL = "SIGKILL"
    INTERRUPT = "Ctrl-C"
    FULL_DISK = "ENOSPC"


each_fault = pytest.mark.parametrize(
    "fault", [pytest.param(Fault.KILL, marks=posix_only), Fault.INTERRUPT, Fault.FULL_DISK]
)
each_part = pytest.mark.parametrize("part", range(PARTS))


class Trap:
    """Counts points, and springs at one of them."""

    def __init__(self, fault=None, at=None):
        self.points, self._fault, self._at = [], fault, at

    def reach(self, name):
        number = len(self.points)
        self.points.append(name)
        if self._fault is Fault.FULL_DISK and number >= self._at:
            # A full disk stays full, though things can still be removed from it.
            if name.startswith("before"):
                raise apsw.FullError("database or disk is full")
            if name in _CALLS and (number == self._at or name not in ("unlink", "rmdir")):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        elif number == self._at and self._fault is Fault.INTERRUPT:
            raise KeyboardInterrupt
        elif number == self._at:
            os.kill(os.getpid(), signal.SIGKILL)

    def _before(self, name, call):
        def wrapped(*arguments, **options):
            if name == "rename" or not _is_in_scratch(arguments[0], options.get("dir_fd")):
                self.reach(name)
            return call(*arguments, **options)

        return wrapped

    def _around(self, name, call, *arguments, **options):
        self.reach(f"before {name}")
        result = call(*arguments, **options)
        self.reach(f"after {name}")
        return result

    @contextmanager
    def set(self):
        around = self._around

        class Connection(apsw.Connection):
            def execute(self, sql, *bindings, **options):
                if sql.startswith("COMMIT"):
                    return around("commit", super().execute, sql)
                return super().execute(sql, *bindings, **options)

            def wal_checkpoint(self, **options):
                return around("checkpoint", super().wal_checkpoint, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(apsw, "Connection", Connection)
            for name in _CALLS:
                patch.setattr(os, name, self._before(name, getattr(os, name)))
            yield


def _is_in_scratch(path, directory):
    """Private copies are no part of the change, and their number varies."""
    scratch = os.environ["CURSORKIT_TMPDIR"]
    if directory is None:
        return str(path).startswith(scratch)
    opened = os.fstat(directory)
    return any(os.path.samestat(opened, os.stat(each)) for each, _, _ in os.walk(scratch))


def put_state_on_another_volume(monkeypatch):
    """Renames into and out of the state directory fail, as they do between volumes."""
    state, rename = os.environ["CURSORKIT_STATE_DIR"], os.rename

    def crossing(source, target):
        if str(source).startswith(state) != str(target).startswith(state):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        rename(source, target)

    monkeypatch.setattr(os, "rename", crossing)


def interrupt(*arguments):
    raise KeyboardInterrupt


def invoke(arguments, *, yes=True):
    """The exit code and output of a command, whatever they are."""
    result = CliRunner().invoke(
        cli, [*map(str, arguments), *["--yes"] * yes], catch_exceptions=False
    )
    return result.exit_code, result.output


class Rig:
    """Works on `home` and `state` under `root`, which it puts back as they were for each point.

    A moved folder gets a new inode, so each of `folders` carries its present salt in a file.
    """

    def __init__(self, root, monkeypatch, folders=(), data=()):
        """`data` is `["--data", path]`, where the commands need it."""
        self.home, self._state, self._data = root / "home", root / "state", list(data)
        for folder in folders:
            (folder / _SALT).write_text(str(host.folder_salt(folder)), encoding="ascii")
        real_salt = host.folder_salt

        def salt(path):
            marker = Path(path, _SALT)
            return int(marker.read_bytes()) if marker.exists() else real_salt(path)

        monkeypatch.setattr(host, "folder_salt", salt)
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # the machine stays up

    def check_command(self, arguments, fault, part=0, sample=4):
        """After each stop, running it again must finish it, and `undo` must roll it back."""
        arguments = [*arguments, *self._data]
        before = contents(self.home)
        for where, stopped, after in self._stops(arguments, fault, part, sample):
            self._finish(arguments, after, where)
            self._restore(stopped)
            self._finish(["undo", *self._data], before, where)

    def check_final_command(self, arguments, fault, part=0, sample=4):
        """After each stop of a command that can't be undone, running it again must finish it."""
        for where, _, after in self._stops(arguments, fault, part, sample):
            self._finish(arguments, after, where)

    def check_undo(self, fault, part=0, sample=4):
        """After each stop of `undo`, running it again must finish it."""
        for where, _, after in self._stops(["undo", *self._data], fault, part, sample):
            self._finish(["undo", *self._data], after, where)

    def _stops(self, arguments, fault, part, sample):
        start, counter = self._save(), Trap()
        with counter.set():
            code, output = invoke(arguments)
        assert code == 0, output
        after, count = contents(self.home), len(counter.points)
        assert "after commit" in counter.points
        numbers = range(part, count, PARTS)
        if not ALL_POINTS:
            # Each fault and part gets points of its own, so that together they cover the run.
            offset = (part * len(Fault) + list(Fault).index(fault) + 0.5) / (PARTS * len(Fault))
            numbers = [int((n + offset) * count / sample) for n in range(sample)]
        for number in numbers:
            self._restore(start)
            where = f"{fault} at point {number} of {count}, {counter.points[number]}"
            code, output = self._stop(arguments, Trap(fault, number), fault)
            assert code != 0 or contents(self.home) == after, f"{where}: false success: {output}"
            yield where, self._save(), after
        print(f"\nsurvived {len(numbers)} points: {fault}, {arguments[0]}")

    @staticmethod
    def _stop(arguments, trap, fault):
        if fault is not Fault.KILL:
            with trap.set():
                code, output = invoke(arguments)
            assert code in ((130,) if fault is Fault.INTERRUPT else (0, 1)), output
            return code, output
        child = os.fork()
        if child == 0:
            try:
                with trap.set():
                    invoke(arguments)
            finally:
                os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code == -signal.SIGKILL
        return code, ""

    def _finish(self, arguments, expected, where):
        code, output = invoke(arguments)
        was_done = "nothing to undo" in output or "No chat has id" in output  # as after a prune
        assert code == 0 or was_done, f"{where}: {output}"
        found = contents(self.home)
        differing = [
            name for name in {*found, *expected} if found.get(name, 0) != expected.get(name, 0)
        ]
        assert not differing, f"{where}, then {arguments[0]}: {differing}"
        assert "unfinished" not in Command()("log", *self._data).output.split(), where

    def _save(self):
        roots = [root for root in (self.home, self._state) if root.exists()]
        paths = [path for root in roots for path in (root, *sorted(root.rglob("*")))]
        return {path: path.read_bytes() if path.is_file() else None for path in paths}

    def _restore(self, saved):
        """A directory that is still in its place stays, and so keeps its birth time."""
        for path, data in reversed(self._save().items()):
            if data is not None:
                path.unlink()
            elif path not in saved:
                path.rmdir()
        for path, data in saved.items():
            if data is None:
                path.mkdir(exist_ok=True)
            else:
                path.write_bytes(data)
