"""Decides whether a run finds its input in the system's page cache."""

import os
import threading
from contextlib import contextmanager, suppress

import psutil

MOST_CACHED_BYTES = 8e9
_SECONDS_BETWEEN_LOOKS = 0.5


def files_under(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def warm(files):
    """Both sides of a pair start with their input in the page cache, and nothing left to write."""
    os.sync()
    buffer = bytearray(1 << 22)
    for path in files:
        with path.open("rb", 0) as file:
            while file.readinto(buffer):
                pass


def evict(files):
    """Pages that are not yet written stay, and are sent on their way. Linux only."""
    for path in files:
        with suppress(FileNotFoundError), path.open("rb", 0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def limited_cache(*directories):
    """As on a machine with less memory than the database has bytes."""
    ended = threading.Event()

    def watch():
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            if psutil.virtual_memory().cached > MOST_CACHED_BYTES:
                for directory in directories:
                    with suppress(FileNotFoundError):
                        evict(f for f in files_under(directory) if f.stat().st_size > 1e8)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
