"""Measures how long another process holds SQLite's write lock on a database. Linux only.

It reads the kernel's list of locks, since a program that has the database open stops every write.
"""

import os
import threading
import time
from contextlib import contextmanager
from pathlib import Path


def is_write_locked(database):
    inode = f":{os.stat(database).st_ino} "
    locks = Path("/proc/locks").read_text().splitlines()
    return any(" WRITE " in lock and inode in lock for lock in locks)


@contextmanager
def lock_times(database):
    """Gives a list, which gains the seconds of each write lock. It looks every millisecond."""
    times, done = [], threading.Event()

    def watch():
        since = None
        while not done.wait(0.001):
            if is_write_locked(database):
                since = since or time.monotonic()
            elif since:
                times.append(time.monotonic() - since)
                since = None

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield times
    finally:
        done.set()
        watcher.join()
