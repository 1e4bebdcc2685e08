"""Copies files byte for byte, and makes consistent copies of databases that may be in use."""

import errno
import io
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cursorkit.errors import BusyError, CursorkitError
from cursorkit.reporting import Progress, no_progress
from cursorkit.system.files import open_source as open_source
from cursorkit.system.files import sidecar

PENDING_SUFFIXES = ("-wal", "-journal")
ATTEMPTS = 5
_WAL_HEADER_BYTES = 32
_KERNEL_CHUNK = 64 * 1024 * 1024
_STREAM_CHUNK = 1024 * 1024
_SPARE_BYTES = 1024 * 1024
_FICLONE = 0x40049409  # Linux's ioctl request for a clone
_LOCKING_FLAGS = stat.UF_IMMUTABLE | stat.UF_APPEND | stat.SF_IMMUTABLE | stat.SF_APPEND

CopyFile = Callable[[Path, Path], object]
"""Copies a file, given its path and then the target's."""


class FileStamp(NamedTuple):
    """A file's size and modification time, which are compared to detect a change."""

    size: int
    modified_ns: int


def stamp(path: Path) -> FileStamp | None:
    """Returns a file's size and modification time, or None if the file does not exist."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileStamp(status.st_size, status.st_mtime_ns)


def database_stamps(path: Path) -> list[FileStamp | None]:
    """Returns the stamps of a database, its WAL and its journal, to detect a change of content."""
    return [stamp(path), *(stamp(sidecar(path, suffix)) for suffix in PENDING_SUFFIXES)]


def content_stamps(path: Path) -> list[FileStamp | None]:
    """Returns the size and time of a database, its WAL and its journal, or None for an empty one.

    Unlike `database_stamps`, this ignores the empty WAL that a mere reader creates.
    """
    return [
        file_stamp if file_stamp and file_stamp.size else None
        for file_stamp in database_stamps(path)
    ]


def pending_files(path: Path) -> list[Path]:
    """Returns the paths of the non-empty WAL and journal files beside a database."""
    files = (sidecar(path, suffix) for suffix in PENDING_SUFFIXES)
    return [file for file in files if _has_content(file)]


def _has_content(file: Path) -> bool:
    """Returns True if a file exists and is not empty."""
    file_stamp = stamp(file)
    return file_stamp is not None and file_stamp.size != 0


def positioned_reader(file: BinaryIO) -> Callable[[int, int], bytes]:
    """Returns a function that reads from `file`, given a number of bytes and then an offset."""
    if sys.platform != "win32" and isinstance(file, io.FileIO):
        return partial(os.pread, file.fileno())

    def read_at(amount: int, offset: int) -> bytes:
        file.seek(offset)
        return file.read(amount)

    return read_at


def create_private(path: Path) -> BinaryIO:
    """Opens a file for writing and empties it. If it is new, only its owner can read it."""
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def require_space(directory: Path, needed: int, purpose: str, advice: str) -> None:
    """Raises `CursorkitError` unless a directory's disk has `needed` bytes free, plus a margin."""
    free = shutil.disk_usage(directory).free
    if free < needed + _SPARE_BYTES:
        raise CursorkitError(
            f"Not enough disk space for {purpose}: it needs {(needed + _SPARE_BYTES) / 1e6:,.0f} "
            f"MB in {directory}, and {free / 1e6:,.0f} MB are free. {advice}"
        )


def clone_file(source: Path, target: Path) -> bool:
    """Makes a copy-on-write clone of a file. Returns False if the file system can't.

    A clone shares the source's blocks, so it takes no time and no space.
    """
    if sys.platform == "darwin":
        import ctypes

        open_source(source).close()  # clonefile would take a whole directory too
        clone = ctypes.CDLL(None, use_errno=True).clonefile
        if clone(os.fsencode(source), os.fsencode(target), 0) != 0:
            return False
        # The clone of a locked file is locked too, and could not be removed. Its other flags are
        # kept, because they say how it is stored.
        os.chflags(target, getattr(os.stat(target), "st_flags", 0) & ~_LOCKING_FLAGS)
        os.chmod(target, 0o600)
        return True
    elif sys.platform == "linux":  # noqa: RET505 (mypy follows only this form)
        import fcntl

        with (
            open_source(source) as source_file,
            create_private(target) as target_file,
            suppress(OSError),
        ):
            fcntl.ioctl(target_file.fileno(), _FICLONE, source_file.fileno())
            return True
    return False


def copy_file(source: Path, target: Path, progress: Progress = no_progress) -> None:
    """Copies a file to an owner-only target: as a clone, in the kernel, or through a buffer.

    It uses the first of those ways that works.
    """
    target.unlink(missing_ok=True)
    total = source.stat().st_size
    if total > _STREAM_CHUNK:  # a refused clone costs as much as a small copy
        if clone_file(source, target):
            return
        target.unlink(missing_ok=True)  # ext4 flushes on close a file that was emptied and refilled
    advice = "Free some space, or set CURSORKIT_TMPDIR to another disk."
    require_space(target.parent, total, f"a copy of {source}", advice)
    with open_source(source) as source_file, create_private(target) as target_file:
        _preallocate(target_file, total)
        done = 0
        in_kernel = hasattr(os, "copy_file_range")
        while True:
            copied = _copy_in_kernel(source_file, target_file) if in_kernel else 0
            if not copied:
                in_kernel = False
                copied = target_file.write(source_file.read(_STREAM_CHUNK))
            if not copied:
                target_file.truncate(done)  # the source may have shrunk
                return
            done += copied
            progress(f"Copying {source.name}", done, total)


def _preallocate(file: BinaryIO, size: int) -> None:
    """Allocates a large file's disk space up front, which is cheaper than block by block."""
    if sys.platform == "linux" and size > _KERNEL_CHUNK:
        with suppress(OSError):  # if the disk is full, writing will fail too
            os.posix_fallocate(file.fileno(), 0, size)


def _copy_in_kernel(source_file: BinaryIO, target_file: BinaryIO) -> int:
    """Copies the next chunk with `copy_file_range`, and returns the number of bytes copied.

    Returns 0 at the end of the file, and where the system can't copy that way.
    """
    if sys.platform == "linux":
        try:
            return os.copy_file_range(source_file.fileno(), target_file.fileno(), _KERNEL_CHUNK)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise
    return 0


def start_write_back(file: BinaryIO, start: int = 0) -> None:
    """Asks Linux to start writing a file to disk, so that little is left for the final sync.

    What is on disk already leaves the cache, so a large file pushes nothing else out of it.
    """
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)


def wal_header(database: Path) -> bytes | None:
    """Returns the header of a database's WAL, or None if the WAL is missing or too short."""
    try:
        with open_source(sidecar(database, "-wal")) as file:
            header = file.read(_WAL_HEADER_BYTES)
    except FileNotFoundError:
        return None
    return header if len(header) == _WAL_HEADER_BYTES else None


def copy_pending(source: Path, target: Path, copy: CopyFile = copy_file) -> None:
    """Copies a database's non-empty WAL and journal beside `target`, removing any old ones."""
    for suffix in PENDING_SUFFIXES:
        source_sidecar = sidecar(source, suffix)
        target_sidecar = sidecar(target, suffix)
        target_sidecar.unlink(missing_ok=True)
        if _has_content(source_sidecar):
            copy(source_sidecar, target_sidecar)


def copy_database(source: Path, target: Path, copy: CopyFile = copy_file) -> None:
    """Copies a database with its WAL or journal, retrying until they are of one moment.

    While the WAL's header stays the same the WAL has not restarted, so it still holds every page
    that a checkpoint changed during the copy. With no header, the files must not have changed at
    all. Raises `BusyError` if every attempt fails.
    """
    for attempt in range(ATTEMPTS):
        if attempt:
            _wait_until_quiet(source, 0.05 * attempt)
        header = wal_header(source)
        stamps = database_stamps(source)
        copy(source, target)
        try:
            copy_pending(source, target, copy)
        except FileNotFoundError:
            continue
        if wal_header(source) == header and (header or database_stamps(source) == stamps):
            return
    raise BusyError(
        f"{source} kept changing while it was copied ({ATTEMPTS} tries). Wait until Cursor is "
        "idle, and run the command again."
    )


def _wait_until_quiet(database: Path, seconds: float) -> None:
    """Waits until nothing has been written to a database for so long, or for two seconds."""
    for _ in range(round(2 / seconds)):
        before = database_stamps(database)
        time.sleep(seconds)
        if database_stamps(database) == before:
            return


def size_with_pending(database: Path) -> int:
    """Returns the combined size of a database, its WAL and its journal."""
    return sum(file_stamp.size for file_stamp in database_stamps(database) if file_stamp)
