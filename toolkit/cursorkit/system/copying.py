"""Byte copies of files, and consistent ones of databases that may be in use."""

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
_FICLONE = 0x40049409
_LOCKING_FLAGS = stat.UF_IMMUTABLE | stat.UF_APPEND | stat.SF_IMMUTABLE | stat.SF_APPEND

CopyFile = Callable[[Path, Path], object]


class FileStamp(NamedTuple):
    size: int
    modified_ns: int


def stamp(path: Path) -> FileStamp | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileStamp(status.st_size, status.st_mtime_ns)


def database_stamps(path: Path) -> list[FileStamp | None]:
    """Changes whenever the database's content may have."""
    return [stamp(path), *(stamp(sidecar(path, suffix)) for suffix in PENDING_SUFFIXES)]


def content_stamps(path: Path) -> list[FileStamp | None]:
    """Like `database_stamps`, but blind to the empty WAL that a mere reader creates."""
    return [found if found and found.size else None for found in database_stamps(path)]


def pending_files(path: Path) -> list[Path]:
    """The non-empty WAL or journal beside a database."""
    beside = (sidecar(path, suffix) for suffix in PENDING_SUFFIXES)
    return [file for file in beside if (found := stamp(file)) and found.size]


def positioned_reader(file: BinaryIO) -> Callable[[int, int], bytes]:
    """Reads an amount at an offset."""
    if sys.platform != "win32" and isinstance(file, io.FileIO):
        return partial(os.pread, file.fileno())

    def read_at(amount: int, offset: int) -> bytes:
        file.seek(offset)
        return file.read(amount)

    return read_at


def create_private(path: Path) -> BinaryIO:
    """Open a new or emptied file that only its owner can read."""
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def require_space(directory: Path, needed: int, purpose: str, advice: str) -> None:
    free = shutil.disk_usage(directory).free
    if free < needed + _SPARE_BYTES:
        raise CursorkitError(
            f"Not enough disk space for {purpose}: it needs {(needed + _SPARE_BYTES) / 1e6:,.0f} "
            f"MB in {directory}, and {free / 1e6:,.0f} MB are free. {advice}"
        )


def clone_file(source: Path, target: Path) -> bool:
    """Share the source's blocks, where the file system can. It takes no time and no space."""
    if sys.platform == "darwin":
        import ctypes

        open_source(source).close()  # clonefile would take a whole directory too
        clone = ctypes.CDLL(None, use_errno=True).clonefile
        if clone(os.fsencode(source), os.fsencode(target), 0) != 0:
            return False
        # A locked original gives a clone that we can't remove. Other flags say how it is stored.
        os.chflags(target, getattr(os.stat(target), "st_flags", 0) & ~_LOCKING_FLAGS)
        os.chmod(target, 0o600)
        return True
    elif sys.platform == "linux":  # noqa: RET505 (mypy follows only this form)
        import fcntl

        with open_source(source) as reading, create_private(target) as writing, suppress(OSError):
            fcntl.ioctl(writing.fileno(), _FICLONE, reading.fileno())
            return True
    return False


def copy_file(source: Path, target: Path, progress: Progress = no_progress) -> None:
    """Copy to an owner-only file: by clone, else in the kernel, else through a buffer."""
    target.unlink(missing_ok=True)
    total = source.stat().st_size
    if total > _STREAM_CHUNK:  # a refused clone costs as much as a small copy
        if clone_file(source, target):
            return
        target.unlink(missing_ok=True)  # ext4 flushes on close a file that was emptied and refilled
    advice = "Free some space, or set CURSORKIT_TMPDIR to another disk."
    require_space(target.parent, total, f"a copy of {source}", advice)
    with open_source(source) as reading, create_private(target) as writing:
        _reserve(writing, total)
        done = 0
        in_kernel = hasattr(os, "copy_file_range")
        while True:
            copied = _copy_in_kernel(reading, writing) if in_kernel else 0
            if not copied:
                in_kernel = False
                copied = writing.write(reading.read(_STREAM_CHUNK))
            if not copied:
                writing.truncate(done)  # the source may have shrunk
                return
            done += copied
            progress(f"Copying {source.name}", done, total)


def _reserve(file: BinaryIO, size: int) -> None:
    """Allocating the whole file at once is cheaper than block by block."""
    if sys.platform == "linux" and size > _KERNEL_CHUNK:
        with suppress(OSError):  # a full disk shows again when we write
            os.posix_fallocate(file.fileno(), 0, size)


def _copy_in_kernel(reading: BinaryIO, writing: BinaryIO) -> int:
    if sys.platform == "linux":
        try:
            return os.copy_file_range(reading.fileno(), writing.fileno(), _KERNEL_CHUNK)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise
    return 0


def wal_header(database: Path) -> bytes | None:
    try:
        with open_source(sidecar(database, "-wal")) as file:
            header = file.read(_WAL_HEADER_BYTES)
    except FileNotFoundError:
        return None
    return header if len(header) == _WAL_HEADER_BYTES else None


def copy_pending(source: Path, target: Path, copy: CopyFile = copy_file) -> None:
    for suffix in PENDING_SUFFIXES:
        file, beside = sidecar(source, suffix), sidecar(target, suffix)
        beside.unlink(missing_ok=True)
        if (found := stamp(file)) and found.size:
            copy(file, beside)


def copy_database(source: Path, target: Path, copy: CopyFile = copy_file) -> None:
    """Copy a database with its WAL or journal, as they were at one moment.

    While the WAL's header stays the same the WAL has not restarted, so it still holds every page
    that a checkpoint changed under the copy. With no header, nothing may have changed at all.
    """
    for attempt in range(ATTEMPTS):
        if attempt:
            time.sleep(0.05 * attempt)
        header, stamps = wal_header(source), database_stamps(source)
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


def size_with_pending(database: Path) -> int:
    return sum(each.size for each in database_stamps(database) if each)
