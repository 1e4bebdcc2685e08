"""Watches, from outside and without taking it, how long another process holds SQLite's lock."""

import fcntl
import struct
import threading
import time
from contextlib import contextmanager

_LOCK_BYTES = 0x40000000, 512
_FLOCK = struct.Struct("hhqqi")  # as on Linux


@contextmanager
def lock_times(database):
    """Gives a list, which gains the seconds of each write lock. It looks every millisecond."""
    times, done = [], threading.Event()

    def watch():
        since, question = None, _FLOCK.pack(fcntl.F_RDLCK, 0, *_LOCK_BYTES, 0)
        with open(database, "rb") as file:
            while not done.wait(0.001):
                is_held = (
                    _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, question))[0] != fcntl.F_UNLCK
                )
                if since and not is_held:
                    times.append(time.monotonic() - since)
                since = (since or time.monotonic()) if is_held else None

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield times
    finally:
        done.set()
        watcher.join()
