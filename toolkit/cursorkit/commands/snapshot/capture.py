"""Takes a snapshot into a directory, which is either finished or cleared."""

import hashlib
import os
import socket
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from cursorkit.chats import quick
from cursorkit.chats.profile import Profile, account_name
from cursorkit.commands.snapshot.selection import (
    ConfigurationCapture,
    Selection,
    SnapshotItem,
    not_collected,
)
from cursorkit.errors import CursorkitError, DataNotFoundError, UnreadableError, explain_os_error
from cursorkit.format.model import Workspace
from cursorkit.paths.location import Platform
from cursorkit.reporting import Progress, Warnings
from cursorkit.sources.folders import Folders, guess_platform
from cursorkit.sources.layout import DATABASE_NAME, DataKind, Layout
from cursorkit.sources.manifest import (
    CHECKSUMS,
    FORMAT,
    MANIFEST,
    UNFINISHED,
    USER_DIRECTORY,
    VERSION,
    CapturedFile,
    Manifest,
    NotCollected,
    Skipped,
    checksum_line,
    checksum_lines,
)
from cursorkit.sources.outputs import require_empty, require_output_directory
from cursorkit.system import access, copying, disk, host
from cursorkit.system.copying import create_private, require_space
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import absolute_path, is_within, plain, sidecar, walk
from cursorkit.system.hashing import copy_and_hash
from cursorkit.version import __version__

_SYNCS_AT_ONCE = 8


def check_place(directory: Path, layout: Layout) -> None:
    sources = [layout.root, layout.user_directory, *layout.config_roots, *layout.project_roots]
    sources += [layout.home and layout.home / ".cursor-agents"]
    if layout.user_directory is None:
        storage = ("globalStorage", "workspaceStorage")
        sources += [parent for parent in layout.root.parents[:2] if parent.name in storage]
    for source in filter(None, sources):
        if is_within(directory, source):
            raise CursorkitError(
                f"{directory} is inside {source}, the data to be captured. Choose a directory "
                "outside it."
            )
    require_empty(directory)
    require_output_directory(layout, directory)


def check_space(directory: Path, needed: int) -> None:
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    require_space(existing, needed, "the snapshot", "Free some space, or choose another disk.")


@contextmanager
def unfinished(directory: Path) -> Iterator[None]:
    """Marks the directory as an unfinished snapshot, and takes all of it back on any failure."""
    with disk.output_directory(directory, UNFINISHED):
        try:
            yield
        except BaseException:
            with suppress(OSError):  # no manifest may outlast a file that it lists
                os.replace(directory / MANIFEST, directory / UNFINISHED)
            raise


def finish(directory: Path, manifest: Manifest) -> str:
    """Put everything on disk, and only then name the manifest. Returns the manifest's SHA-256."""
    data = manifest.encode()
    digest = hashlib.sha256(data).hexdigest()
    checksums = checksum_lines(manifest.files) + checksum_line(MANIFEST, digest)
    for name, content in ((CHECKSUMS, checksums), (UNFINISHED, data)):
        with create_private(directory / name) as file:
            file.write(content)
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(disk.sync, walk(directory)))
    os.replace(directory / UNFINISHED, directory / MANIFEST)
    disk.sync(directory)
    disk.sync(directory.parent)
    return digest


_Entry = TypeVar("_Entry", CapturedFile, Skipped, NotCollected)


@dataclass(frozen=True)
class Snapshot:
    """A snapshot that has been taken."""

    directory: Path
    source: Path
    taken_at: str
    host: str
    platform: Platform
    files: int
    bytes: int
    manifest_sha256: str
    """The manifest holds every other digest, so this one vouches for the whole snapshot."""
    partial: bool
    skipped: list[Skipped]
    holds_credentials: bool = True
    case: str | None = None
    examiner: str | None = None
    subject_user: str | None = None
    subject_host: str | None = None
    """With `subject_user`, whose data it is. `host` is where the snapshot was taken."""
    configuration_files: int = 0
    not_collected: list[NotCollected] = field(default_factory=list)


def take_snapshot(
    profile: Profile,
    directory: str | os.PathLike[str],
    *,
    case: str | None = None,
    examiner: str | None = None,
) -> Snapshot:
    """Copy the chats and the agent's configuration into a new or empty directory.

    Cursor may be running. `case` and `examiner` go into the manifest.
    """
    layout, target = profile.layout, absolute_path(directory)
    if layout.kind is DataKind.SNAPSHOT:
        raise CursorkitError(
            f"{layout.root} belongs to a snapshot already. Copy that snapshot's directory, and "
            "check the copy with `cursorkit verify`."
        )
    try:
        check_place(target, layout)
        started_at, selection = _time_text(time.time_ns()), Selection(layout)
        copier = _Copier(target, selection, profile.progress)
        copier.expect(selection.items)
        with unfinished(target):
            manifest = _capture(layout, target, selection, copier, started_at or "")
            manifest = replace(manifest, case=case or None, examiner=examiner or None)
            digest = finish(target, manifest)
    except OSError as error:
        raise CursorkitError(f"No snapshot was taken. {explain_os_error(error, target)}") from error
    _warn(profile.warnings, target, manifest, copier.unsteady)
    return Snapshot(
        target,
        layout.root,
        manifest.finished_at,
        manifest.host,
        manifest.platform,
        files=len(manifest.files),
        bytes=sum(file.size for file in manifest.files),
        manifest_sha256=digest,
        partial=any(skipped.is_loss for skipped in manifest.skipped),
        skipped=manifest.skipped,
        case=manifest.case,
        examiner=manifest.examiner,
        subject_user=manifest.subject_user,
        subject_host=manifest.subject_host,
        configuration_files=len(manifest.configuration.files if manifest.configuration else ()),
        not_collected=manifest.not_collected,
    )


def _capture(
    layout: Layout, target: Path, selection: Selection, copier: "_Copier", started_at: str
) -> Manifest:
    copier.copy(selection.items)
    workspaces = _captured_workspaces(target)
    known = [workspace.location for workspace in workspaces if workspace.location]
    folders = Folders(layout, guess_platform(layout, known), known)
    stores = selection.add_project_stores(workspaces, folders)
    copier.expect(stores)
    copier.copy(stores)
    if not copier.files:
        if not selection.skipped:
            raise DataNotFoundError(f"{layout.root} holds no file to capture. Check --data.")
        first = selection.skipped[0]
        raise UnreadableError(f"No snapshot was taken. Can't copy {first.source}: {first.reason}.")
    configuration = ConfigurationCapture(layout, folders, workspaces)
    copier.expect(configuration.items)
    copier.copy(configuration.items)
    return Manifest(
        FORMAT,
        VERSION,
        __version__,
        started_at,
        finished_at=_time_text(time.time_ns()) or "",
        host=socket.gethostname(),
        user=account_name(),
        host_platform=host.platform(),
        platform=folders.platform,
        source=layout.as_given(str(layout.root)),
        config_roots=selection.config_roots,
        project_roots=selection.project_roots,
        project_stores={w: p for w, p in selection.project_stores.items() if p in copier.files},
        files=_as_given(layout, copier.files.values()),
        skipped=_as_given(layout, selection.skipped),
        subject_user=layout.user or (account_name() if layout.is_own else None),
        subject_host=layout.host or (socket.gethostname() if layout.is_own else None),
        configuration=configuration.described(copier.files),
        not_collected=_as_given(layout, not_collected(layout, selection.items)),
    )


def _as_given(layout: Layout, entries: Iterable[_Entry]) -> list[_Entry]:
    """A packed file's members have no modes, and of their times only the one that it keeps."""
    if not layout.unpacked:
        return list(entries)
    lost: dict[str, Any] = dict.fromkeys(
        ("accessed_at", "changed_at", "created_at", "mode", "access")
    )
    return [
        replace(
            each,
            source=layout.as_given(each.source),
            **{name: none for name, none in lost.items() if hasattr(each, name)},
        )
        for each in entries
    ]


def _captured_workspaces(target: Path) -> list[Workspace]:
    """From the copies, and with no catalog, which would cost a second copy of the database."""
    user = target / USER_DIRECTORY
    database = user / "globalStorage" / DATABASE_NAME
    return quick.workspaces(Layout(DataKind.SNAPSHOT, target, database, user))


def _warn(warnings: Warnings, target: Path, manifest: Manifest, unsteady: list[Path]) -> None:
    for skipped in manifest.skipped:
        message = f"Left out {skipped.source}: {skipped.reason}."
        if skipped.is_loss:
            warnings.add_unreadable(Path(skipped.source), message)
        else:
            warnings.add(message)
    for file in unsteady:
        warnings.add(f"{file} kept changing while it was copied. Its copy may end mid-line.")
    if os.name == "posix" and target.stat().st_mode & 0o077:
        warnings.add(f"The file system of {target} can't keep other users out. Guard the disk.")


def _time_text(nanoseconds: int | None) -> str | None:
    """RFC 3339 in UTC, with every digit that the file system gave."""
    if nanoseconds is None:
        return None
    seconds, rest = divmod(nanoseconds, 10**9)
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{rest:09}Z"
    except (OverflowError, OSError, ValueError):
        return None


def _birth_time(status: os.stat_result) -> int | None:
    if (seconds := getattr(status, "st_birthtime", None)) is not None:
        return int(getattr(status, "st_birthtime_ns", round(seconds * 10**6) * 1000))
    return status.st_ctime_ns if os.name == "nt" else None


class _Copier:
    def __init__(self, directory: Path, selection: Selection, progress: Progress) -> None:
        self.files: dict[str, CapturedFile] = {}
        self.unsteady: list[Path] = []
        self._directory = directory
        self._selection = selection
        self._progress = progress
        self._done = self._total = 0
        self._status_of = cache(os.stat)

    def expect(self, items: list[SnapshotItem]) -> None:
        size = sum(item.size() for item in items)
        if items:
            check_space(self._directory, size)
        self._total += size

    def copy(self, items: list[SnapshotItem]) -> None:
        for item in items:
            target = self._directory / item.path
            make_private_directories(target.parent)
            if os.path.lexists(target):
                reason = "this disk can't tell its name from another file's"
                self._selection.skip(item.source, reason, is_loss=item.may_hold_chats)
                continue
            try:
                self._copy_item(item, target)
            except UnreadableError as error:
                self._leave_out(item, str(error), is_loss=True)
            except OSError as error:
                # Trouble with the destination ends the snapshot; one bad source does not.
                if not plain(str(error.filename)).startswith(str(item.source)):
                    raise
                is_gone = isinstance(error, FileNotFoundError)
                self._leave_out(item, error.strerror or str(error), is_loss=not is_gone)

    def _leave_out(self, item: SnapshotItem, reason: str, *, is_loss: bool) -> None:
        self._selection.skip(item.source, reason, is_loss=is_loss and item.may_hold_chats)
        for suffix in ("", *copying.PENDING_SUFFIXES) if item.is_database else ("",):
            self.files.pop(item.path + suffix, None)
            (self._directory / (item.path + suffix)).unlink(missing_ok=True)

    def _copy_item(self, item: SnapshotItem, target: Path) -> None:
        if item.is_database:
            copying.copy_database(item.source, target, self._copy_file)
            for suffix in copying.PENDING_SUFFIXES:
                if not sidecar(target, suffix).exists():  # an earlier try may have had one
                    self.files.pop(item.path + suffix, None)
            return
        for _ in range(copying.ATTEMPTS):
            before = copying.stamp(item.source)
            self._copy_file(item.source, target)
            if copying.stamp(item.source) == before:
                return
        self.unsteady.append(item.source)

    def _copy_file(self, source: Path, target: Path) -> None:
        status = source.stat()
        digest = copy_and_hash(source, target, self._advance)
        with suppress(OSError):  # the manifest has the times in any case
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        path = target.relative_to(self._directory).as_posix()
        self.files[path] = CapturedFile(
            path,
            str(source),
            target.stat().st_size,
            digest,
            modified_at=_time_text(status.st_mtime_ns),
            accessed_at=_time_text(status.st_atime_ns),
            changed_at=None if os.name == "nt" else _time_text(status.st_ctime_ns),
            created_at=_time_text(_birth_time(status)),
            mode=access.mode_text(status) if access.HAS_MODES else None,
            access=access.access_of(source, status, self._status_of) if access.HAS_MODES else None,
        )

    def _advance(self, length: int) -> None:
        self._done += length
        self._progress("Copying and hashing", self._done, self._total)
