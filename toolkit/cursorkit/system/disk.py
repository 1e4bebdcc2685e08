"""Writes, moves and removes files so that a crash leaves each step done or not done.

Every operation can safely be run again.
"""

import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from cursorkit.errors import StalePlanError
from cursorkit.system import host
from cursorkit.system.files import for_tree, is_real_directory, open_source, real_path, walk

PARTIAL_SUFFIX = ".cursorkit-partial"
_COMPARED_BYTES = 120 * 1024
_RENAME_RETRY_SECONDS = (0.02, 0.05, 0.1, 0.3, 0.5, 1.0) if os.name == "nt" else ()


def _sync_descriptor(descriptor: int, fully: bool) -> None:
    """Flushes an open file to disk. On macOS, `fully` flushes the drive's own cache too."""
    if sys.platform == "darwin" and fully:
        import fcntl

        with suppress(OSError):  # a plain fsync stops at the drive's cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync(path: Path, *, fully: bool = False) -> None:
    """Forces a file, or a directory's entries, to disk."""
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


_postponed: ContextVar[set[Path] | None] = ContextVar("postponed", default=None)
"""Within `syncing_together`, the directories whose entries have yet to be synced."""


@contextmanager
def syncing_together() -> Iterator[None]:
    """Syncs each directory once at the end of a `with` block, and not after each change in it.

    A file's content is still synced before it gets its name.
    """
    directories: set[Path] = set()
    token = _postponed.set(directories)
    try:
        yield
    finally:
        _postponed.reset(token)
    for directory in sorted(filter(Path.is_dir, directories)):
        sync(directory)


def sync_entries(directory: Path) -> None:
    """Syncs a directory that has gained or lost an entry, unless that is postponed."""
    postponed = _postponed.get()
    if postponed is None:
        sync(directory)
    else:
        postponed.add(directory)


def _sync_way_to(directory: Path) -> None:
    """Makes up for the postponed syncs above a directory, so that a crash can't lose it."""
    postponed = _postponed.get() or set()
    for parent in sorted(postponed.intersection(directory.parents)):
        sync(parent)
        postponed.remove(parent)


def _tree_entries(path: Path) -> list[Path]:
    """Returns `path` and, if it is a real directory, everything under it, parents first."""
    if is_real_directory(path):
        return [path, *walk(path)]
    return [path]


def sync_tree(path: Path) -> None:
    """Forces a file or a whole directory tree to disk, children before their parents."""
    for entry in reversed(_tree_entries(path)):
        if not entry.is_symlink():
            sync(entry, fully=entry == path)


def rename(source: Path, target: Path, *, replacing: bool = False) -> None:
    """Renames a file or directory, retrying for about two seconds on Windows.

    Windows refuses while a virus scanner or an indexer looks at a new file.
    """
    rename_once = os.replace if replacing else os.rename
    for seconds in _RENAME_RETRY_SECONDS:
        with suppress(PermissionError):
            return rename_once(source, target)
        time.sleep(seconds)
    return rename_once(source, target)


def partial_name(path: Path) -> Path:
    """Returns the hidden temporary path that is used while `path` is written or removed."""
    return path.with_name(f".{path.name[:80]}{PARTIAL_SUFFIX}")


def remove(path: Path) -> None:
    """Deletes a file, a link or a whole directory tree, if it exists.

    Use it only for our own temporary files, and for what has been copied and synced elsewhere.
    """
    if os.name == "nt" and path.exists():
        for entry in _tree_entries(path):
            entry.chmod(stat.S_IWRITE)  # Windows refuses to delete a read-only file
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(for_tree(path))
    elif os.path.lexists(path):
        path.unlink()


def _copy_owner(path: Path, model: os.stat_result) -> None:
    """Gives `path` the owner and group in `model`, if this process runs as root.

    When run as root on someone's home, we must leave nothing that they can't write.
    """
    if sys.platform != "win32" and os.geteuid() == 0:
        with suppress(PermissionError):  # some file systems have no owners
            os.lchown(path, model.st_uid, model.st_gid)


def _copy_attributes(path: Path, model: Path) -> None:
    """Gives a file the extended attributes of another, if it exists. Python can only on Linux."""
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(model):
                with suppress(OSError):
                    os.setxattr(path, name, os.getxattr(model, name))


def make_directory(path: Path, mode: int | None = None) -> None:
    """Creates a directory with its parent's owner and, by default, its parent's mode.

    It is made under a temporary name, and renamed only once it has its owner.
    """
    if not path.is_dir():
        parent_status = path.parent.stat()
        temporary = partial_name(path)
        remove(temporary)
        try:
            temporary.mkdir(mode=0o777 if os.name == "nt" else stat.S_IMODE(parent_status.st_mode))
            _copy_owner(temporary, parent_status)
            if mode is not None:
                temporary.chmod(mode)
            rename(temporary, path)
        finally:
            remove(temporary)
    sync_entries(path.parent)


def remove_empty_directory(path: Path) -> None:
    """Removes a directory if it exists and is empty, and syncs its parent."""
    if path.is_dir() and not any(path.iterdir()):
        path.rmdir()
        sync_entries(path.parent)


@dataclass
class PendingFile:
    """The temporary file that `atomic_write` hands out, and the path that it will get."""

    temporary: Path
    path: Path | None
    """The final path. The caller may change it, or set it to None to discard the file."""


@contextmanager
def atomic_write(
    path: Path, modified_ns: int | None = None, *, private: bool = False
) -> Iterator[PendingFile]:
    """Yields a temporary file to fill, which then atomically replaces `path`.

    Unless it is `private`, it keeps the old file's owner and mode, or takes its folder's.
    """
    # Only Cursor's data is written under a lock. So only there can the temporary name be fixed,
    # which lets the next run remove what a killed one left.
    if private:
        temporary = partial_name(path.with_name(f"{os.getpid()}-{path.name}"))
    else:
        path = real_path(path)
        temporary = partial_name(path)
    remove(temporary)
    exists = path.exists()
    pending = PendingFile(temporary, path)
    model = path.stat() if exists else path.parent.stat()
    try:
        temporary.touch(mode=0o600, exist_ok=False)
        yield pending
        if modified_ns is not None:
            os.utime(temporary, ns=(modified_ns, modified_ns))
        sync(temporary)
        if not private:
            _copy_owner(temporary, model)
            _copy_attributes(temporary, path)
            mode = stat.S_IMODE(model.st_mode) if exists else (model.st_mode & 0o644) | 0o600
            temporary.chmod(mode)
        if pending.path:
            rename(temporary, pending.path, replacing=True)
    finally:
        remove(temporary)
    sync_entries(path.parent)


def write_file(path: Path, data: bytes, modified_ns: int | None = None) -> None:
    """Replaces a file's content atomically, and syncs it to disk."""
    with atomic_write(path, modified_ns) as file:
        file.temporary.write_bytes(data)


def write_once(path: Path, data: bytes) -> None:
    """Writes an owner-only file, unless another process has just made it."""
    make_private_directories(path.parent)
    with atomic_write(path, private=True) as file:
        file.temporary.write_bytes(data)
        if os.path.lexists(path):
            file.path = None


def make_private_directories(directory: Path) -> list[Path]:
    """Creates a directory and its missing parents, each accessible only to its owner.

    Returns the directories that it created, deepest first.
    """
    if directory.is_dir():
        return []
    created = []
    if directory.parent != directory:
        created = make_private_directories(directory.parent)
    directory.mkdir(host.private_mode(), exist_ok=True)
    sync(directory.parent)
    return [directory, *created]


def usual_file_mode() -> int:
    """Returns the mode that an ordinary program of this user's gives a new file."""
    mask = os.umask(0o077)
    os.umask(mask)
    return 0o666 & ~mask


def is_same_entry(first: Path, second: Path) -> bool:
    """Returns True if two paths name one file, as after a change of case on macOS or Windows."""
    if not (os.path.lexists(first) and os.path.lexists(second)):
        return False
    return os.path.samestat(first.lstat(), second.lstat())


def has_same_content(first: Path, second: Path) -> bool:
    """Returns True if two files, symlinks or directory trees have the same content."""
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() == second.is_symlink() and first.readlink() == second.readlink()
    if first.is_dir() and second.is_dir():
        names = sorted(os.listdir(first))
        return names == sorted(os.listdir(second)) and all(
            has_same_content(first / name, second / name) for name in names
        )
    statuses = first.stat(), second.stat()
    if not all(stat.S_ISREG(status.st_mode) for status in statuses):
        return False
    if statuses[0].st_size != statuses[1].st_size:
        return False
    with (
        open_source(first) as one,
        open_source(second) as other,
    ):  # `filecmp` reads too little at once
        while chunk := one.read(_COMPARED_BYTES):
            if chunk != other.read(len(chunk)):
                return False
    return True


def move(source: Path, target: Path, *, may_copy: bool = True) -> None:
    """Moves a file or directory by renaming it, or across volumes by copying and removing it.

    At every moment, either the source or the target is complete. Raises `StalePlanError` if
    something else is at the target, or if neither exists.
    """
    if os.path.lexists(source):
        _sync_way_to(target.parent)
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
        if os.path.lexists(source) and not is_same_entry(source, target):
            sync(target.parent)  # the copy must be safe before the original goes
            remove(partial_name(source))
            rename(source, partial_name(source))
        else:
            sync_entries(target.parent)
    elif not os.path.lexists(target):
        raise StalePlanError(f"{source} is gone, so it can't be moved to {target}.")
    remove(partial_name(source))
    sync_entries(source.parent)


def _copy_into_place(source: Path, target: Path) -> None:
    """Copies a file or tree to a temporary name, syncs it, and renames it to `target`."""
    temporary = partial_name(target)
    remove(temporary)
    try:
        for entry in _tree_entries(source):
            copy = temporary / entry.relative_to(source)
            if entry.is_symlink() or entry.is_file():
                shutil.copy2(entry, copy, follow_symlinks=False)
            elif entry.is_dir():
                copy.mkdir(mode=stat.S_IRWXU if os.name != "nt" else 0o777)
                copy.chmod(stat.S_IMODE(entry.stat().st_mode) | stat.S_IRWXU)
            else:
                continue  # a socket or a pipe holds no data
            _copy_owner(copy, entry.lstat())
        sync_tree(temporary)
        rename(temporary, target)
    finally:
        remove(temporary)


@contextmanager
def output_directory(directory: Path, first_file: str) -> Iterator[None]:
    """Makes a private directory for a command's output, and undoes everything on any failure.

    It creates `first_file` there, exclusively, so that of two runs at once the second stops and
    removes nothing. That file is also the last to be removed.
    """
    created = make_private_directories(directory)
    earlier_mode = directory.stat().st_mode
    earlier_entries = set(directory.iterdir())
    claim_file = directory / first_file
    os.close(os.open(claim_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with suppress(OSError):  # some file systems have no modes
            directory.chmod(0o700)
        yield
    except BaseException:
        with suppress(OSError):
            for entry in set(directory.iterdir()) - earlier_entries - {claim_file}:
                remove(entry)
            remove(claim_file)
            for path in created:
                path.rmdir()
            directory.chmod(earlier_mode)
        raise
