"""The stored format of a snapshot: its manifest, its checksum list and where its files are."""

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
"""Made first. It is renamed to `MANIFEST` once everything else is on disk."""
CHECKSUMS = "SHA256SUMS"
CAPTURED = "captured"
USER_DIRECTORY = f"{CAPTURED}/User"
HOME = f"{CAPTURED}/home"
CONFIGURATION = f"{CAPTURED}/configuration"

_DIGEST = re.compile(r"[0-9a-f]{64}")
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})


@dataclass(frozen=True, slots=True)
class CapturedFile:
    """The times are the source's, in RFC 3339, and null where its system gives none."""

    path: str
    source: str
    size: int
    sha256: str
    modified_at: str | None
    accessed_at: str | None
    changed_at: str | None
    created_at: str | None
    mode: str | None = None
    """In octal. None where there are no modes."""
    access: Access | None = None
    """None if it was private, or has no `mode`."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """A path that a snapshot left out."""

    source: str
    reason: str
    is_loss: bool
    """It may hold chat data, so the snapshot is partial."""


@dataclass(frozen=True, slots=True)
class NotCollected:
    """A path that was there, and that a snapshot leaves out on purpose."""

    source: str
    reason: str
    credential: str | None = None
    """The kind of credential that it held, as an audit names it."""
    mode: str | None = None
    access: Access | None = None


@dataclass(frozen=True, slots=True)
class CapturedConfigurationFile:
    path: str
    kind: str
    scope: str
    project: str | None
    name: str


@dataclass(frozen=True, slots=True)
class ConfigurationGap:
    scope: str
    project: str | None
    name: str | None
    reason: str


@dataclass(frozen=True)
class CapturedConfiguration:
    is_collected: bool
    files: list[CapturedConfigurationFile]
    projects: list[str]
    not_examined: list[ConfigurationGap]


@dataclass(frozen=True)
class Manifest:
    format: str
    version: int
    tool_version: str
    started_at: str
    finished_at: str
    host: str
    user: str | None
    """With `host`, who took the snapshot and where."""
    host_platform: Platform
    platform: Platform
    """The system that wrote the data."""
    source: str
    config_roots: list[str]
    project_roots: list[str]
    project_stores: dict[str, str]
    files: list[CapturedFile]
    skipped: list[Skipped]
    case: str | None = None
    examiner: str | None = None
    subject_user: str | None = None
    subject_host: str | None = None
    """With `subject_user`, whose data it is, where that is known."""
    configuration: CapturedConfiguration | None = None
    """None if it was taken before cursorkit captured any."""
    not_collected: list[NotCollected] = field(default_factory=list)

    def encode(self) -> bytes:
        # The standard encoder, since it can spell a file name that is not valid Unicode.
        return json.dumps(msgspec.to_builtins(self), indent=1).encode() + b"\n"


def checksum_line(path: str, digest: str) -> bytes:
    """As `sha256sum` writes it: a line whose name needs escapes starts with a backslash."""
    name = path.translate(_ESCAPES)
    return (b"" if name == path else b"\\") + os.fsencode(f"{digest}  {name}\n")


def checksum_lines(files: Iterable[CapturedFile]) -> bytes:
    return b"".join(checksum_line(file.path, file.sha256) for file in files)


def _is_snapshot(directory: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(directory / name)

    return has(MANIFEST) or has(UNFINISHED) or (has(CHECKSUMS) and has(USER_DIRECTORY))


def enclosing_snapshot(path: Path) -> Path | None:
    """The snapshot, whole or not, that `path` is or lies in, symlinks resolved."""
    if _is_snapshot(path):
        return path
    return next(filter(_is_snapshot, real_path(path).parents), None)


def read_manifest(directory: Path) -> Manifest:
    """Refuses a snapshot that is unfinished, damaged, too new, or points outside itself."""
    file = directory / MANIFEST
    if not os.path.lexists(file):
        if os.path.lexists(directory / UNFINISHED):
            raise CursorkitError(
                f"{directory} is an incomplete snapshot: it was interrupted, or is still being "
                "taken. Delete it, and take a new one."
            )
        raise _damaged(file, "it is missing")
    if file.is_symlink():
        raise _damaged(file, "it is a symlink")
    try:
        manifest = parse_versioned(file, read_small(file), Manifest, FORMAT, VERSION)
    except ValueError as error:
        raise _damaged(file, str(error)) from None
    _check_entries(file, manifest)
    return manifest


def refuse_links(directory: Path) -> None:
    """A snapshot is made with no symlink, and reading through one could leave it."""
    captured = directory / CAPTURED
    if link := next(filter(os.path.islink, chain([captured], walk(captured, Warnings()))), None):
        raise CursorkitError(
            f"{link} is a symlink, so the snapshot was altered. `cursorkit verify` lists "
            "what changed. Remove the link, or restore the snapshot from another copy."
        )


def _check_entries(file: Path, manifest: Manifest) -> None:
    paths = [entry.path for entry in manifest.files]
    places = [*manifest.config_roots, *manifest.project_roots, *manifest.project_stores.values()]
    for path in (*paths, *places):
        if not _is_captured_path(path):
            raise _damaged(file, f"it names {path!r}, which is outside the snapshot")
    configured = manifest.configuration.files if manifest.configuration else []
    for path in sorted({each.path for each in configured}.difference(paths)):
        raise _damaged(file, f"it names {path!r}, which is outside the snapshot")
    if len(set(paths)) < len(paths):
        raise _damaged(file, "it lists a file twice")
    for entry in manifest.files:
        if entry.size < 0 or not _DIGEST.fullmatch(entry.sha256):
            raise _damaged(file, f"the size or SHA-256 of {entry.path!r} is malformed")


def _is_captured_path(path: str) -> bool:
    """On Windows a backslash or a drive inside one name would lead elsewhere too."""
    first, *names = path.split("/")
    try:
        is_spellable = b"\0" not in os.fsencode(path)
    except UnicodeError:
        return False
    are_plain = all(name not in ("", "..") and PurePath(name).name == name for name in names)
    return first == CAPTURED and bool(names) and are_plain and is_spellable


def _damaged(file: Path, cause: str) -> CursorkitError:
    return CursorkitError(
        f"{file} is damaged: {cause}. Restore the snapshot from another copy, or take a new one. "
        f"`sha256sum -c {CHECKSUMS}` in its directory still checks the files."
    )
