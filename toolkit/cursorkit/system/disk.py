"""File operations that a crash leaves either done or not done, and that can be run again."""

import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cursorkit.errors import StalePlanError
from cursorkit.system import host
from cursorkit.system.files import for_tree, is_real_directory, real_path, walk

PARTIAL_SUFFIX = ".cursorkit-partial"
_PAUSES = (0.02, 0.05, 0.1, 0.3, 0.5, 1.0) if os.name == "nt" else ()


def _sync_descriptor(descriptor: int, fully: bool) -> None:
    if sys.platform == "darwin" and fully:
        import fcntl

        with suppress(OSError):  # a plain fsync stops at the drive's cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync(path: Path, *, fully: bool = False) -> None:
    """Force a file, or a directory's entries, to disk."""
    is_directory = path.is_dir()
    if os.name == "nt" and (is_directory or not os.access(path, os.W_OK)):
        return  # Windows flushes only what can be opened for writing
    if is_directory and not os.access(path, os.R_OK):
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        _sync_descriptor(descriptor, fully)
    except OSError as error:
        if not is_directory or error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _tree(path: Path) -> list[Path]:
    return [path, *(walk(path) if is_real_directory(path) else ())]


def sync_tree(path: Path) -> None:
    for entry in reversed(_tree(path)):
        if not entry.is_symlink():
            sync(entry, fully=entry == path)


def rename(source: Path, target: Path, *, replacing: bool = False) -> None:
    """Windows refuses while a virus scanner or an indexer looks at a new file, so wait a little."""
    attempt = os.replace if replacing else os.rename
    for seconds in _PAUSES:
        with suppress(PermissionError):
            return attempt(source, target)
        time.sleep(seconds)
    return attempt(source, target)


def partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:80]}{PARTIAL_SUFFIX}")


def remove(path: Path) -> None:
    """Only for our own temporary files, and for what has been copied and synced elsewhere."""
    for entry in _tree(path) if os.name == "nt" and path.exists() else ():
        entry.chmod(stat.S_IWRITE)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(for_tree(path))
    elif os.path.lexists(path):
        path.unlink()


def _give_owner(path: Path, like: os.stat_result) -> None:
    """Run as root on someone's home, we must leave nothing that they can't write."""
    if sys.platform != "win32" and os.geteuid() == 0:
        with suppress(PermissionError):  # some file systems have no owners
            os.lchown(path, like.st_uid, like.st_gid)


def make_directory(path: Path, mode: int | None = None) -> None:
    """It gets its name only once it has its owner, which is its parent's."""
    if not path.is_dir():
        parent, temporary = path.parent.stat(), partial_name(path)
        remove(temporary)
        try:
            temporary.mkdir(mode=0o777 if os.name == "nt" else stat.S_IMODE(parent.st_mode))
            _give_owner(temporary, parent)
            if mode is not None:
                temporary.chmod(mode)
            rename(temporary, path)
        finally:
            remove(temporary)
    sync(path.parent)


def remove_empty_directory(path: Path) -> None:
    if path.is_dir() and not any(path.iterdir()):
        path.rmdir()
        sync(path.parent)


@dataclass
class PendingFile:
    temporary: Path
    path: Path | None
    """Where it goes. Its writer may choose another place, or none."""


@contextmanager
def atomic_write(
    path: Path, modified_ns: int | None = None, *, private: bool = False, durable: bool = True
) -> Iterator[PendingFile]:
    """Gives a temporary file to fill, which then takes the place of `path`.

    Unless it is `private`, it keeps the old file's owner and mode, or takes its folder's.
    """
    path = path if private else real_path(path)
    # Only Cursor's data is under a lock, so that the next run can remove what a killed one left.
    temporary = partial_name(path.with_name(f"{os.getpid()}-{path.name}") if private else path)
    remove(temporary)
    exists, pending = path.exists(), PendingFile(temporary, path)
    like = (path if exists else path.parent).stat()
    try:
        temporary.touch(mode=0o600, exist_ok=False)
        yield pending
        if modified_ns is not None:
            os.utime(temporary, ns=(modified_ns, modified_ns))
        if durable:
            sync(temporary)
        if not private:
            _give_owner(temporary, like)
            temporary.chmod(stat.S_IMODE(like.st_mode) if exists else like.st_mode & 0o644 | 0o600)
        if pending.path:
            rename(temporary, pending.path, replacing=True)
    finally:
        remove(temporary)
    if durable:
        sync(path.parent)


def write_file(path: Path, data: bytes, modified_ns: int | None = None) -> None:
    with atomic_write(path, modified_ns) as file:
        file.temporary.write_bytes(data)


def make_private_directories(directory: Path) -> list[Path]:
    """Returns those that it made, deepest first."""
    if directory.is_dir():
        return []
    made = make_private_directories(directory.parent) if directory.parent != directory else []
    directory.mkdir(host.private_mode(), exist_ok=True)
    sync(directory.parent)
    return [directory, *made]


def is_same_entry(first: Path, second: Path) -> bool:
    """Whether two spellings reach one entry, as after a change of case on macOS or Windows."""
    if not (os.path.lexists(first) and os.path.lexists(second)):
        return False
    return os.path.samestat(first.lstat(), second.lstat())


def has_same_content(first: Path, second: Path) -> bool:
    import filecmp

    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() == second.is_symlink() and first.readlink() == second.readlink()
    if first.is_dir() and second.is_dir():
        names = sorted(os.listdir(first))
        return names == sorted(os.listdir(second)) and all(
            has_same_content(first / name, second / name) for name in names
        )
    filecmp.clear_cache()
    return filecmp.cmp(first, second, shallow=False)


def move(source: Path, target: Path, *, may_copy: bool = True) -> None:
    """Rename, or across volumes copy and then remove. At every moment one side is whole."""
    if os.path.lexists(source):
        if os.path.lexists(target) and not is_same_entry(source, target):
            if not may_copy or not has_same_content(source, target):
                raise StalePlanError(f"{target} has appeared, so {source} can't be moved there.")
        else:
            try:
                rename(source, target)
            except OSError as error:
                if error.errno != errno.EXDEV or not may_copy:
                    raise
                _copy_into_place(source, target)
        sync(target.parent)
        if os.path.lexists(source) and not is_same_entry(source, target):
            remove(partial_name(source))
            rename(source, partial_name(source))
    elif not os.path.lexists(target):
        raise StalePlanError(f"{source} is gone, so it can't be moved to {target}.")
    remove(partial_name(source))
    sync(source.parent)


def _copy_into_place(source: Path, target: Path) -> None:
    temporary = partial_name(target)
    remove(temporary)
    try:
        for entry in _tree(source):
            copy = temporary / entry.relative_to(source)
            if entry.is_symlink() or entry.is_file():
                shutil.copy2(entry, copy, follow_symlinks=False)
            elif entry.is_dir():
                copy.mkdir(mode=stat.S_IRWXU if os.name != "nt" else 0o777)
                copy.chmod(stat.S_IMODE(entry.stat().st_mode) | stat.S_IRWXU)
            else:
                continue  # a socket or a pipe holds no data
            _give_owner(copy, entry.lstat())
        sync_tree(temporary)
        rename(temporary, target)
    finally:
        remove(temporary)


@contextmanager
def output_directory(directory: Path, first_file: str) -> Iterator[None]:
    """Makes a private directory for a command's output, and takes it all back on any failure.

    It creates `first_file` there, exclusively, so that of two runs at once the second stops and
    removes nothing. That file is also the last to go.
    """
    made = make_private_directories(directory)
    mode, earlier = directory.stat().st_mode, set(directory.iterdir())
    claim = directory / first_file
    os.close(os.open(claim, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with suppress(OSError):  # some file systems have no modes
            directory.chmod(0o700)
        yield
    except BaseException:
        with suppress(OSError):
            for entry in set(directory.iterdir()) - earlier - {claim}:
                remove(entry)
            remove(claim)
            for path in made:
                path.rmdir()
            directory.chmod(mode)
        raise
