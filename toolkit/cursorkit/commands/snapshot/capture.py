"""Takes a snapshot into a directory, which is either finished or cleared."""

import hashlib
import os
import re
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from cursorkit.archives.reading import verify_data
from cursorkit.chats import quick
from cursorkit.chats.profile import Profile, account_name, as_profiles, for_each_user
from cursorkit.commands.snapshot.selection import (
    ConfigurationCapture,
    Selection,
    SnapshotItem,
    not_collected,
)
from cursorkit.errors import CursorkitError, DataNotFoundError, UnreadableError, explain_os_error
from cursorkit.format.model import Workspace
from cursorkit.format.stores.recovered import recovery_directory
from cursorkit.paths.location import Platform
from cursorkit.reporting import Progress, Warnings
from cursorkit.sources.folders import Folders, guess_platform
from cursorkit.sources.layout import DATABASE_NAME, DataKind, Layout
from cursorkit.sources.manifest import (
    CHECKSUMS,
    FORMAT,
    MANIFEST,
    SET_FORMAT,
    SET_INDEX,
    SET_VERSION,
    UNFINISHED,
    USER_DIRECTORY,
    VERSION,
    CapturedFile,
    Manifest,
    NotCollected,
    Skipped,
    SnapshotSet,
    checksum_line,
    checksum_lines,
)
from cursorkit.sources.outputs import require_empty, require_output_directory
from cursorkit.system import access, copying, disk, host
from cursorkit.system.copying import create_private, require_space
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import absolute_path, is_within, sidecar, walk, without_long_path_prefix
from cursorkit.system.hashing import copy_and_hash
from cursorkit.text.wording import folded
from cursorkit.version import __version__

_SYNCS_AT_ONCE = 8
_MAX_NAME_LENGTH = 60
_LOCK_WAIT_SECONDS = 0.05
_NOT_KEPT_IN_PACKED_FILES = ("accessed_at", "changed_at", "created_at", "mode", "access")

_Entry = TypeVar("_Entry", CapturedFile, Skipped, NotCollected)


def check_destination(directory: Path, layout: Layout) -> None:
    """Raises unless a directory is new or empty, and lies outside the data to be captured."""
    sources = [layout.root, layout.user_directory, *layout.config_roots, *layout.project_roots]
    if layout.home:
        sources.append(layout.home / ".cursor-agents")
    if layout.user_directory is None:
        storage = ("globalStorage", "workspaceStorage")
        sources += [parent for parent in layout.root.parents[:2] if parent.name in storage]
    for source in sources:
        if source and is_within(directory, source):
            raise CursorkitError(
                f"{directory} is inside {source}, the data to be captured. Choose a directory "
                "outside it."
            )
    require_empty(directory)
    require_output_directory(layout, directory)


def check_space(directory: Path, needed: int) -> None:
    """Raises unless the disk that will hold a directory has room for `needed` more bytes."""
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    require_space(existing, needed, "the snapshot", "Free some space, or choose another disk.")


@contextmanager
def unfinished_snapshot(directory: Path) -> Iterator[None]:
    """Marks a directory as an unfinished snapshot, and removes the snapshot on any failure."""
    with disk.output_directory(directory, UNFINISHED):
        try:
            yield
        except BaseException:
            with suppress(OSError):  # no manifest may outlast a file that it lists
                os.replace(directory / MANIFEST, directory / UNFINISHED)
            raise


def finish_snapshot(directory: Path, manifest: Manifest) -> str:
    """Writes the checksums and the manifest, and returns the manifest's SHA-256.

    The manifest gets its name only after every file has been synced to disk.
    """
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


@dataclass(frozen=True)
class Snapshot:
    """Describes a snapshot that has been taken."""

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
    """With `subject_user`, says whose data this is. `host` is where the snapshot was taken."""
    configuration_files: int = 0
    not_collected: list[NotCollected] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    """If the data has several users, the folder in `directory` of each one's snapshot."""


def take_snapshot(
    profile: Profile | Sequence[Profile],
    directory: str | os.PathLike[str],
    *,
    case: str | None = None,
    examiner: str | None = None,
) -> Snapshot:
    """Copies the chats and the agent's configuration into a new or empty directory.

    Cursor may be running. `case` and `examiner` go into the manifest. Several profiles get a
    snapshot each in a folder of that directory, and one digest for them all.
    """
    profiles = as_profiles(profile)
    target = absolute_path(directory)
    try:
        for layout in (member.layout for member in profiles):
            if layout.kind is DataKind.SNAPSHOT:
                raise CursorkitError(
                    f"{layout.root} belongs to a snapshot already. Copy that snapshot's directory, "
                    "and check the copy with `cursorkit verify`."
                )
            if recovery_directory(layout):
                raise CursorkitError(
                    f"{layout.given} holds recovered rows, and a snapshot would lose how sure each "
                    "one is. Copy that folder whole: its provenance file has every row's hash."
                )
            check_destination(target, layout)
        if len(profiles) == 1:
            return _take_one(profiles[0], target, case, examiner)
        return _take_of_each(profiles, target, case, examiner)
    except OSError as error:
        raise CursorkitError(f"No snapshot was taken. {explain_os_error(error, target)}") from error


def _take_of_each(
    profiles: Sequence[Profile], target: Path, case: str | None, examiner: str | None
) -> Snapshot:
    """Takes a snapshot of each user, and lists them in a file whose digest vouches for all."""
    taken: dict[str, Snapshot] = {}

    def take(profile: Profile) -> None:
        """Takes one user's snapshot, in a folder that is named after the user."""
        name = re.sub(r"[^\w-]+", "-", profile.layout.owner_name)[:_MAX_NAME_LENGTH]
        if folded(name) in map(folded, taken):
            name += f".{len(taken) + 1}"
        taken[name] = _take_one(profile, target / name, case, examiner)

    with disk.output_directory(target, UNFINISHED):
        for_each_user(profiles, take)
        digests = {name: snapshot.manifest_sha256 for name, snapshot in taken.items()}
        index = SnapshotSet(SET_FORMAT, SET_VERSION, digests).encode()
        with create_private(target / UNFINISHED) as file:
            file.write(index)
        disk.sync(target / UNFINISHED)
        os.replace(target / UNFINISHED, target / SET_INDEX)
        disk.sync(target)
    snapshots = list(taken.values())
    layout = profiles[0].layout
    return replace(
        snapshots[-1],
        directory=target,
        source=layout.tree or layout.given,
        files=sum(snapshot.files for snapshot in snapshots),
        bytes=sum(snapshot.bytes for snapshot in snapshots),
        manifest_sha256=hashlib.sha256(index).hexdigest(),
        partial=any(member.warnings.serious for member in profiles),
        skipped=[skipped for snapshot in snapshots for skipped in snapshot.skipped],
        subject_user=", ".join(taken),
        configuration_files=sum(snapshot.configuration_files for snapshot in snapshots),
        not_collected=[omitted for snapshot in snapshots for omitted in snapshot.not_collected],
        users=list(taken),
    )


def _take_one(profile: Profile, target: Path, case: str | None, examiner: str | None) -> Snapshot:
    """Takes one user's snapshot, in a directory that has been checked."""
    layout = profile.layout
    verify_data(profile)
    started_at = _time_text(time.time_ns())
    selection = Selection(layout)
    copier = _Copier(target, selection, profile.progress)
    copier.add_to_total(selection.items)
    with unfinished_snapshot(target):
        manifest = _capture(layout, target, selection, copier, started_at or "")
        # A copy of what is altered or damaged must not pass for sound afterwards.
        lost = [
            Skipped(str(layout.given), cause, is_loss=True) for cause in profile.warnings.unsound
        ]
        manifest = replace(
            manifest, skipped=[*manifest.skipped, *lost], is_from_unsound_data=bool(lost)
        )
        manifest = replace(manifest, case=case or None, examiner=examiner or None)
        digest = finish_snapshot(target, manifest)
    _add_warnings(profile.warnings, target, manifest, copier.kept_changing)
    return Snapshot(
        directory=target,
        source=layout.root,
        taken_at=manifest.finished_at,
        host=manifest.host,
        platform=manifest.platform,
        files=len(manifest.files),
        bytes=sum(file.size for file in manifest.files),
        manifest_sha256=digest,
        partial=any(skipped.is_loss for skipped in manifest.skipped),
        skipped=manifest.skipped,
        case=manifest.case,
        examiner=manifest.examiner,
        subject_user=manifest.subject_user,
        subject_host=manifest.subject_host,
        configuration_files=len(manifest.configuration.files) if manifest.configuration else 0,
        not_collected=manifest.not_collected,
    )


def _capture(
    layout: Layout, target: Path, selection: Selection, copier: "_Copier", started_at: str
) -> Manifest:
    """Copies the selected files, project databases and configuration, and builds the manifest."""
    copier.copy(selection.items)
    workspaces = _captured_workspaces(target)
    locations = [workspace.location for workspace in workspaces if workspace.location]
    folders = Folders(layout, guess_platform(layout, locations), locations)
    store_items = selection.add_project_stores(workspaces, folders)
    copier.add_to_total(store_items)
    copier.copy(store_items)
    if not copier.files:
        if not selection.skipped:
            raise DataNotFoundError(f"{layout.root} holds no file to capture. Check --data.")
        first = selection.skipped[0]
        raise UnreadableError(f"No snapshot was taken. Can't copy {first.source}: {first.reason}.")
    configuration = ConfigurationCapture(layout, folders, workspaces)
    copier.add_to_total(configuration.items)
    copier.copy(configuration.items)
    copied_stores = {
        workspace_id: path
        for workspace_id, path in selection.project_stores.items()
        if path in copier.files
    }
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
        project_stores=copied_stores,
        files=_adjusted_for_packed_file(layout, copier.files.values()),
        skipped=_adjusted_for_packed_file(layout, selection.skipped),
        subject_user=layout.user or (account_name() if layout.is_own else None),
        subject_host=layout.host or (socket.gethostname() if layout.is_own else None),
        configuration=configuration.manifest_entry(copier.files),
        not_collected=_adjusted_for_packed_file(layout, not_collected(layout, selection.items)),
        is_evidence=not folders.is_local,
    )


def _adjusted_for_packed_file(layout: Layout, entries: Iterable[_Entry]) -> list[_Entry]:
    """Rewrites manifest entries to name the packed file that the data came from, if there is one.

    A packed file's members have no modes, and of their times only the time of last modification.
    The other fields would describe the unpacked copies, so they are cleared.
    """
    if not layout.unpacked:
        return list(entries)
    adjusted = []
    for entry in entries:
        cleared: dict[str, Any] = {
            name: None for name in _NOT_KEPT_IN_PACKED_FILES if hasattr(entry, name)
        }
        adjusted.append(replace(entry, source=layout.as_given(entry.source), **cleared))
    return adjusted


def _captured_workspaces(target: Path) -> list[Workspace]:
    """Reads the workspaces from the files that were just copied into the snapshot.

    It builds no catalog, which would cost a second copy of the database.
    """
    user_directory = target / USER_DIRECTORY
    database = user_directory / "globalStorage" / DATABASE_NAME
    return quick.workspaces(Layout(DataKind.SNAPSHOT, target, database, user_directory))


def _add_warnings(
    warnings: Warnings, target: Path, manifest: Manifest, kept_changing: list[Path]
) -> None:
    """Warns of skipped files, files that kept changing, and a snapshot open to other users."""
    for skipped in manifest.skipped:
        message = f"Left out {skipped.source}: {skipped.reason}."
        if skipped.is_loss:
            warnings.add_unreadable(Path(skipped.source), message)
        else:
            warnings.add(message)
    for gap in manifest.configuration.not_examined if manifest.configuration else ():
        if gap.name:
            place = ": ".join(filter(None, (gap.project, gap.name)))
            warnings.add(f"Left out {place}: {gap.reason}.")
    for file in kept_changing:
        warnings.add(f"{file} kept changing while it was copied. Its copy may end mid-line.")
    if os.name == "posix" and target.stat().st_mode & 0o077:
        warnings.add(f"The file system of {target} can't keep other users out. Guard the disk.")


def _time_text(nanoseconds: int | None) -> str | None:
    """Formats a time as RFC 3339 in UTC, to the nanosecond. None if it's unknown or invalid."""
    if nanoseconds is None:
        return None
    seconds, fraction = divmod(nanoseconds, 10**9)
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"
    except (OverflowError, OSError, ValueError):
        return None


def _birth_time(status: os.stat_result) -> int | None:
    """Returns when a file was created, in nanoseconds, or None if the system does not say."""
    seconds = getattr(status, "st_birthtime", None)
    if seconds is not None:
        return int(getattr(status, "st_birthtime_ns", round(seconds * 10**6) * 1000))
    return status.st_ctime_ns if os.name == "nt" else None


class _Copier:
    """Copies files into a snapshot, and records each one's hash, times and permissions."""

    def __init__(self, directory: Path, selection: Selection, progress: Progress) -> None:
        self.files: dict[str, CapturedFile] = {}
        """The files that were copied, by their path in the snapshot."""
        self.kept_changing: list[Path] = []
        """The files that changed during every attempt to copy them."""
        self._directory = directory
        self._selection = selection
        self._progress = progress
        self._bytes_done = 0
        self._bytes_total = 0
        self._cached_stat = cache(os.stat)

    def add_to_total(self, items: list[SnapshotItem]) -> None:
        """Checks that the disk has room for the items, and adds them to the progress total."""
        size = sum(item.size() for item in items)
        if items:
            check_space(self._directory, size)
        self._bytes_total += size

    def copy(self, items: list[SnapshotItem]) -> None:
        """Copies each item into the snapshot, and records as skipped any that can't be read."""
        for item in items:
            target = self._directory / item.path
            make_private_directories(target.parent)
            if os.path.lexists(target):
                reason = "this disk can't tell its name from another file's"
                self._selection.skip(item.source, reason, is_loss=item.may_hold_chats)
                continue
            try:
                self._copy_despite_locks(item, target)
            except UnreadableError as error:
                self._leave_out(item, str(error), is_loss=True)
            except OSError as error:
                # Trouble with the destination ends the snapshot; one bad source does not.
                if not without_long_path_prefix(str(error.filename)).startswith(str(item.source)):
                    raise
                is_gone = isinstance(error, FileNotFoundError)
                self._leave_out(item, error.strerror or str(error), is_loss=not is_gone)

    def _leave_out(self, item: SnapshotItem, reason: str, *, is_loss: bool) -> None:
        """Records an item as skipped, and removes whatever part of it was copied."""
        self._selection.skip(item.source, reason, is_loss=is_loss and item.may_hold_chats)
        for suffix in item.suffixes:
            self.files.pop(item.path + suffix, None)
            (self._directory / (item.path + suffix)).unlink(missing_ok=True)

    def _copy_despite_locks(self, item: SnapshotItem, target: Path) -> None:
        """Copies an item, and tries again if Windows refuses a read for a moment.

        It does that while SQLite has locked some bytes of a file.
        """
        for attempt in range(1, copying.ATTEMPTS):
            try:
                self._copy_item(item, target)
                return
            except PermissionError:
                time.sleep(_LOCK_WAIT_SECONDS * attempt)
        self._copy_item(item, target)

    def _copy_item(self, item: SnapshotItem, target: Path) -> None:
        """Copies a database with its logs, or a plain file, and retries if the source changes."""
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
        self.kept_changing.append(item.source)

    def _copy_file(self, source: Path, target: Path) -> None:
        """Copies and hashes one file, and records its entry for the manifest."""
        status = source.stat()
        digest = copy_and_hash(source, target, self._report_progress)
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
            access=access.access_of(source, status, self._cached_stat)
            if access.HAS_MODES
            else None,
        )

    def _report_progress(self, length: int) -> None:
        """Counts `length` more bytes as copied, and reports the progress."""
        self._bytes_done += length
        self._progress("Copying and hashing", self._bytes_done, self._bytes_total)
