"""Starts as VS Code does: `python editor_stand_in.py DATABASE [LOCK [SECONDS]]`, on a line.

It waits a second for a locked database, and two seconds later tries once more. After that the
real one throws the database away. It prints which attempt worked, and runs until stdin closes.
"""

import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path


def attempt(path):
    connection = sqlite3.connect(path, timeout=1, isolation_level=None)
    try:
        connection.execute("PRAGMA user_version = 1")
        connection.execute("SELECT count(*) FROM ItemTable").fetchall()
    except sqlite3.OperationalError:
        connection.close()
        return None
    return connection


def main(database, lock=None, lingers=0):
    print("ready", flush=True)
    sys.stdin.readline()
    if lock:
        Path(lock).write_text(str(os.getpid()), encoding="ascii")
    print("starting", flush=True)
    outcome, connection = "first", attempt(database)
    if connection is None:
        time.sleep(2)
        connection = attempt(database)
        outcome = "second" if connection else "discarded"
    print(outcome, flush=True)
    sys.stdin.read()
    if lock:
        os.unlink(lock)
    if connection:
        connection.close()
        time.sleep(float(lingers))  # the real one, too, saves its state after its lock has gone
        with closing(sqlite3.connect(database, isolation_level=None)) as connection:
            connection.execute("INSERT INTO ItemTable VALUES ('editor.ran', ?)", ("1",))


if __name__ == "__main__":
    main(*sys.argv[1:])
