"""Defines a snapshot's stored format: its manifest, its checksum list and where its files are."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path, PurePath

import msgspec

from cursorkit.errors import CursorkitError
from cursorkit.paths.location import Platform
from cursorkit.reporting import Warnings
from cursorkit.sources.versioned import parse_versioned
from cursorkit.system.access import Access
from cursorkit.system.files import read_small, real_path, walk

FORMAT = "cursorkit-snapshot"
VERSION = 1
MANIFEST = "cursorkit-manifest.json"
UNFINISHED = "cursorkit-manifest.unfinished"
"""The file that a snapshot starts with. It is renamed to `MANIFEST` once all else is on disk."""
SET_FORMAT = "cursorkit-snapshot-set"
SET_VERSION = 1
SET_INDEX = "cursorkit-users.json"
"""The file that marks a directory with a snapshot of each user of a disk."""
CHECKSUMS = "SHA256SUMS"
CAPTURED = "captured"
USER_DIRECTORY = f"{CAPTURED}/User"
HOME = f"{CAPTURED}/home"
CONFIGURATION = f"{CAPTURED}/configuration"

_DIGEST = re.compile(r"[0-9a-f]{64}")
_CHECKSUM_NAME_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})


@dataclass(frozen=True, slots=True)
class CapturedFile:
    """Describes one file that was copied into a snapshot.

    The times are those of the source file, in RFC 3339, and null where its system gives none.
    """

    path: str
    source: str
    size: int
    sha256: str
    modified_at: str | None
    accessed_at: str | None
    changed_at: str | None
    created_at: str | None
    mode: str | None = None
    """The source file's permission bits, in octal. None on a system that has no modes."""
    access: Access | None = None
    """Who else could reach the source file. None if the file was private, or has no `mode`."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """Names a path that a snapshot left out, and the reason."""

    source: str
    reason: str
    is_loss: bool
    """True if the path may hold chat data, which makes the snapshot partial."""


@dataclass(frozen=True, slots=True)
class NotCollected:
    """Names a path that existed, and that a snapshot leaves out on purpose."""

    source: str
    reason: str
    credential: str | None = None
    """The kind of credential that the file held, as an audit names it."""
    mode: str | None = None
    access: Access | None = None


@dataclass(frozen=True, slots=True)
class CapturedConfigurationFile:
    """Describes one captured file of the agent's configuration, and where that file applied."""

    path: str
    kind: str
    scope: str
    project: str | None
    name: str


@dataclass(frozen=True, slots=True)
class ConfigurationGap:
    """Names a part of the agent's configuration that could not be examined, and the reason."""

    scope: str
    project: str | None
    name: str | None
    reason: str


@dataclass(frozen=True)
class CapturedConfiguration:
    """Lists which of the agent's configuration a snapshot holds, and which was not examined."""

    is_collected: bool
    files: list[CapturedConfigurationFile]
    projects: list[str]
    not_examined: list[ConfigurationGap]
    follows_references: bool = False
    """False if only the usual places were searched: not a project's subfolders, other agents'
    subagents, or the files that hooks and plugins name."""
    home: str | None = None
    """The path that `~` stands for in the files' names."""


@dataclass(frozen=True)
class Manifest:
    """Records who took a snapshot, when and from where, and each file that the snapshot holds."""

    format: str
    version: int
    tool_version: str
    started_at: str
    finished_at: str
    host: str
    user: str | None
    """The account on `host` that took the snapshot."""
    host_platform: Platform
    platform: Platform
    """The operating system that wrote the data."""
    source: str
    config_roots: list[str]
    project_roots: list[str]
    project_stores: dict[str, str]
    files: list[CapturedFile]
    skipped: list[Skipped]
    case: str | None = None
    examiner: str | None = None
    subject_user: str | None = None
    """The user whose data the snapshot holds, if that is known."""
    subject_host: str | None = None
    """The machine that the data came from, if that is known."""
    configuration: CapturedConfiguration | None = None
    """None if the snapshot was taken by a version of cursorkit that captured no configuration."""
    not_collected: list[NotCollected] = field(default_factory=list)
    is_evidence: bool = False
    """True if the data's paths meant nothing on `host`, as those of a mounted disk do."""
    is_from_unsound_data: bool = False
    """True if it was taken of an archive or a packed file that failed verification."""

    @property
    def is_of_another_machine(self) -> bool:
        """Returns True if the data was not written on the machine that took the snapshot."""
        return self.is_evidence or self.subject_host not in (None, self.host)

    def encode(self) -> bytes:
        """Returns the manifest as the JSON that a snapshot stores."""
        # Unlike msgspec, `json` can encode a file name that is not valid Unicode.
        return json.dumps(msgspec.to_builtins(self), indent=1).encode() + b"\n"


@dataclass(frozen=True)
class SnapshotSet:
    """Lists the snapshots that were taken together, one of each user."""

    format: str
    version: int
    snapshots: dict[str, str]
    """The SHA-256 of each snapshot's manifest, by the name of the snapshot's folder."""

    def encode(self) -> bytes:
        """Returns the list as the JSON that is stored."""
        return json.dumps(msgspec.to_builtins(self), indent=1).encode() + b"\n"


def read_set(directory: Path) -> SnapshotSet | None:
    """Reads the list of a directory's snapshots, or returns None if it is no set of snapshots."""
    file = directory / SET_INDEX
    if not os.path.isfile(file):
        return None
    try:
        found = parse_versioned(file, read_small(file), SnapshotSet, SET_FORMAT, SET_VERSION)
    except ValueError as error:
        raise _damaged_error(file, str(error)) from None
    if not found.snapshots:
        raise _damaged_error(file, "it lists no snapshot")
    for name in found.snapshots:
        if not _is_captured_path(f"{CAPTURED}/{name}") or "/" in name:
            raise _damaged_error(file, f"it names {name!r}, which is outside the snapshot")
    return found


def checksum_line(path: str, digest: str) -> bytes:
    """Formats one file's line of the checksum list, as `sha256sum` writes it."""
    escaped_path = path.translate(_CHECKSUM_NAME_ESCAPES)
    line = os.fsencode(f"{digest}  {escaped_path}\n")
    if escaped_path != path:
        return b"\\" + line  # a leading backslash says that the name has escapes
    return line


def checksum_lines(files: Iterable[CapturedFile]) -> bytes:
    """Formats the `sha256sum` lines of all the captured files."""
    return b"".join(checksum_line(file.path, file.sha256) for file in files)


def _is_snapshot(directory: Path) -> bool:
    """Returns True if a directory is a snapshot, even an unfinished one or one with no manifest."""

    def has(name: str) -> bool:
        return os.path.lexists(directory / name)

    return has(MANIFEST) or has(UNFINISHED) or (has(CHECKSUMS) and has(USER_DIRECTORY))


def enclosing_snapshot(path: Path) -> Path | None:
    """Returns the snapshot, whole or not, that `path` is or lies in, with symlinks resolved."""
    if _is_snapshot(path):
        return path
    return next(filter(_is_snapshot, real_path(path).parents), None)


def read_manifest(directory: Path) -> Manifest:
    """Reads and validates a snapshot's manifest.

    Raises `CursorkitError` if the snapshot is unfinished, damaged or too new, or if the manifest
    names a path outside the snapshot.
    """
    file = directory / MANIFEST
    if not os.path.lexists(file):
        if os.path.lexists(directory / UNFINISHED):
            raise CursorkitError(
                f"{directory} is an incomplete snapshot: it was interrupted, or is still being "
                "taken. Delete it, and take a new one."
            )
        raise _damaged_error(file, "it is missing")
    if file.is_symlink():
        raise _damaged_error(file, "it is a symlink")
    try:
        manifest = parse_versioned(file, read_small(file), Manifest, FORMAT, VERSION)
    except ValueError as error:
        raise _damaged_error(file, str(error)) from None
    _check_entries(file, manifest)
    return manifest


def refuse_links(directory: Path) -> None:
    """Raises `CursorkitError` if there is a symlink among a snapshot's captured files.

    A snapshot is made with no symlink, and reading through one could lead out of the snapshot.
    """
    captured = directory / CAPTURED
    paths = chain([captured], walk(captured, Warnings()))
    if link := next(filter(os.path.islink, paths), None):
        raise CursorkitError(
            f"{link} is a symlink, so the snapshot was altered. `cursorkit verify` lists "
            "what changed. Remove the link, or restore the snapshot from another copy."
        )


def _check_entries(file: Path, manifest: Manifest) -> None:
    """Raises `CursorkitError` if a manifest has an unsafe, repeated or malformed entry."""
    paths = [entry.path for entry in manifest.files]
    places = [*manifest.config_roots, *manifest.project_roots, *manifest.project_stores.values()]
    for path in (*paths, *places):
        if not _is_captured_path(path):
            raise _damaged_error(file, f"it names {path!r}, which is outside the snapshot")
    if manifest.configuration:
        unlisted = {entry.path for entry in manifest.configuration.files}.difference(paths)
        if unlisted:
            raise _damaged_error(file, f"it names {min(unlisted)!r}, which is outside the snapshot")
    if len(set(paths)) < len(paths):
        raise _damaged_error(file, "it lists a file twice")
    for entry in manifest.files:
        if entry.size < 0 or not _DIGEST.fullmatch(entry.sha256):
            raise _damaged_error(file, f"the size or SHA-256 of {entry.path!r} is malformed")


def _is_captured_path(path: str) -> bool:
    """Returns True if a path in a manifest stays inside the snapshot's `captured` directory.

    On Windows, a backslash or a drive inside one name would lead elsewhere too.
    """
    first, *names = path.split("/")
    try:
        is_encodable = b"\0" not in os.fsencode(path)
    except UnicodeError:
        return False
    are_names_safe = all(name not in ("", "..") and PurePath(name).name == name for name in names)
    return first == CAPTURED and bool(names) and are_names_safe and is_encodable


def _damaged_error(file: Path, cause: str) -> CursorkitError:
    """Builds the error that says why a manifest is damaged, and what to do about it."""
    return CursorkitError(
        f"{file} is damaged: {cause}. Restore the snapshot from another copy, or take a new one. "
        f"`sha256sum -c {CHECKSUMS}` in its directory still checks the files."
    )
