"""Runs a stand-in for Cursor in another process."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from cursorkit.change import waiting
from cursorkit.change.journal import list_journals
from cursorkit.sources.locate import locate


@contextmanager
def stand_in(*arguments):
    command = [sys.executable, "-S", Path(__file__).with_name("editor_stand_in.py"), *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def record():
    return waiting.waiting_file(locate())


def waiter():
    return psutil.Process(json.loads(record().read_bytes())["pid"])


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def cursor(sample, lingers=0):
    """Cursor runs during the block. Afterwards, so does whatever waited for it.

    The list that it gives gains the number of operations that had begun when Cursor ended.
    """
    with stand_in(sample.database, sample.data / "code.lock", str(lingers)) as editor:
        print(file=editor.stdin, flush=True)
        assert [editor.stdout.readline(), editor.stdout.readline()] == ["starting\n", "first\n"]
        at_the_end = []
        try:
            yield at_the_end
        finally:
            processes = []
            with suppress(OSError, psutil.NoSuchProcess):
                processes.append(waiter())
    at_the_end.append(len(list_journals(locate())))
    until(lambda: all(map(has_ended, processes)))
