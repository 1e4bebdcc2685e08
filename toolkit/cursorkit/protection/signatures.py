"""Tells whether anything has changed since the last run, without opening a database."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cursorkit.sources import archive
from cursorkit.sources.layout import PROJECT_STORE, Layout, chat_databases, chat_trees
from cursorkit.system import host
from cursorkit.system.copying import content_stamps, open_source, stamp
from cursorkit.system.files import for_tree, sidecar

_WAL_INDEX_HEADER_BYTES = 48
_NOT_WATCHED = ("node_modules", "terminals")


def _digest(facts: Iterable[object]) -> str:
    """Hashes a stream of facts."""
    digest = hashlib.sha256()
    for fact in facts:
        digest.update(ascii(fact).encode())
    return digest.hexdigest()[:32]


def data_signature(layout: Layout, folders: Iterable[str]) -> str:
    """Returns a hash that changes when any file that holds chats does.

    `folders` are the project folders, each of which may have a database of its own.
    """

    def facts() -> Iterator[object]:
        for database in (*chat_databases(layout), *(Path(each, PROJECT_STORE) for each in folders)):
            with suppress(OSError):
                if any(stamps := content_stamps(database)):
                    yield str(database), stamps
        if layout.global_database:
            yield _wal_index_header(layout.global_database)
        for tree in chat_trees(layout):
            yield from _files_under(for_tree(tree))

    return _digest(facts())


def bytes_of_chats(layout: Layout) -> int:
    """Returns the size of all the files that hold chats, which is about what an archive takes."""
    stamps = (each for database in chat_databases(layout) for each in content_stamps(database))
    files = (file for tree in chat_trees(layout) for file in _files_under(for_tree(tree)))
    return sum(each.size for each in stamps if each) + sum(size for _, size, _ in files)


def _wal_index_header(database: Path) -> bytes | None:
    """Returns the bytes in which SQLite counts the commits to a database that is open.

    Windows may leave a file's time as it was until the program that writes to it closes it.
    """
    with suppress(OSError), open_source(sidecar(database, "-shm")) as file:
        return file.read(_WAL_INDEX_HEADER_BYTES)
    return None


def _files_under(directory: str) -> Iterator[tuple[str, int, int]]:
    """Yields the path, size and time of each file in a tree, in the order of their names."""
    try:
        with os.scandir(directory) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        with suppress(OSError):
            if not entry.is_dir(follow_symlinks=False):
                status = os.stat(entry.path)  # on Windows, the entry's own figures may be stale
                yield entry.path, status.st_size, status.st_mtime_ns
            elif entry.name not in _NOT_WATCHED:
                yield from _files_under(entry.path)


def archive_signature(root: Path) -> str:
    """Returns a hash that changes when an archive is written to, replaced or taken away."""
    return _digest([stamp(root / archive.MARKER), content_stamps(root / archive.DATABASE)])


def why_archive_is_absent(root: Path) -> str | None:
    """Returns a message if the archive is not in its place.

    A run never makes a new one, which might land in the empty mount point of an unplugged disk.
    """
    if os.path.exists(root / archive.MARKER) and os.path.exists(root / archive.DATABASE):
        return None
    return (
        f"The archive {root} is not there. Connect its disk, or give `cursorkit protect` another "
        "place."
    )


def folder_identity(path: str) -> str | None:
    """Returns a folder's inode and birth time, which a rename keeps and no other folder has.

    Returns None if the folder is absent, or if its file system records no birth time.
    """
    try:
        status = host.stat(path)
    except OSError:
        return None
    birth = getattr(status, "st_birthtime", None) or host.birth_time_ns(path)
    if birth is None and os.name == "nt":
        birth = status.st_ctime
    return f"{status.st_ino}:{birth}" if birth else None


def folders_signature(folders: Iterable[str]) -> str:
    """Returns a hash that changes when one of some folders goes, comes back or is replaced."""
    return _digest((path, os.path.isdir(path), folder_identity(path)) for path in sorted(folders))
