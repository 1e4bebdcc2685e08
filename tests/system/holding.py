"""Starts another program that has a database open, and does nothing with it."""

import ctypes
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

IS_WINE = os.name == "nt" and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
sees_open_files = pytest.mark.skipif(IS_WINE, reason="Wine's Restart Manager names no process")

IDLE_READER = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
print(os.getpid(), flush=True)
sys.stdin.read()
"""


@contextmanager
def held_open(database, *other_arguments):
    """Gives the pid of the program."""
    command = [sys.executable, "-c", IDLE_READER, database, *other_arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield int(process.stdout.readline())
