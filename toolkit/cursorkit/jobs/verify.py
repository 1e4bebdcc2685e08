"""Checks that a snapshot still holds what its manifest says."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from cursorkit.errors import CursorkitError, UnreadableError, explain_os_error
from cursorkit.paths.platform import Platform
from cursorkit.reporting import Progress, no_progress
from cursorkit.storage.files import read_small
from cursorkit.storage.hashing import Advance, hash_file
from cursorkit.storage.long_paths import allow_long_paths
from cursorkit.storage.manifest import (
    CHECKSUMS,
    MANIFEST,
    CapturedFile,
    Manifest,
    Skipped,
    checksum_line,
    checksum_lines,
    enclosing_snapshot,
    read_manifest,
)
from cursorkit.wording import count


class ProblemKind(StrEnum):
    CHANGED = "changed"
    MISSING = "missing"
    EXTRA = "extra"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class FileProblem:
    kind: ProblemKind
    path: str
    """Within the snapshot."""
    detail: str


@dataclass(frozen=True)
class Verification:
    directory: Path
    ok: bool
    problems: list[FileProblem]
    files: int
    bytes: int
    manifest_sha256: str
    taken_at: str
    host: str
    platform: Platform
    skipped: list[Skipped]
    """What the snapshot left out when it was taken."""


def verify_snapshot(
    directory: str | os.PathLike[str], progress: Progress = no_progress
) -> Verification:
    """Hash every file of the snapshot at, or around, a path. No symlink in it is followed.

    Raises `CursorkitError` if there is no manifest that can be used.
    """
    allow_long_paths()
    given = Path(os.path.abspath(os.path.expanduser(directory)))
    root = enclosing_snapshot(given) if given.exists() else None
    if root is None:
        cause = f"is not a snapshot: it has no {MANIFEST}" if given.exists() else "does not exist"
        raise CursorkitError(f"{given} {cause}. Give a directory made by `cursorkit snapshot`.")
    manifest = read_manifest(root)
    problems: list[FileProblem] = []
    present = dict(_entries(root, problems))
    total, done = sum(file.size for file in manifest.files), 0

    def advance(length: int) -> None:
        nonlocal done
        done += length
        progress("Verifying", done, total)

    digest = hash_file(root / MANIFEST)
    present.pop(MANIFEST, None)
    problems += _check_checksums(root, manifest, digest, present.pop(CHECKSUMS, None))
    for file in manifest.files:
        problems += _check_file(root, file, present.pop(file.path, None), advance)
    problems += [FileProblem(ProblemKind.EXTRA, path, "not in the manifest") for path in present]
    return Verification(
        root,
        ok=not problems,
        problems=sorted(problems, key=lambda problem: problem.path),
        files=len(manifest.files),
        bytes=total,
        manifest_sha256=digest,
        taken_at=manifest.finished_at,
        host=manifest.host,
        platform=manifest.platform,
        skipped=manifest.skipped,
    )


def _entries(root: Path, problems: list[FileProblem]) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but real directories."""
    pending = [""]
    while pending:
        parent = pending.pop()
        try:
            for name in os.listdir(root / parent):
                status = os.lstat(root / parent / name)
                is_junction = getattr(status, "st_reparse_tag", 0) == 0xA0000003
                if stat.S_ISDIR(status.st_mode) and not is_junction:
                    pending.append(f"{parent}{name}/")
                else:
                    yield parent + name, status
        except OSError as error:
            problems.append(FileProblem(ProblemKind.UNREADABLE, parent, explain_os_error(error)))


def _check_kind(path: str, status: os.stat_result | None) -> list[FileProblem]:
    if status is None:
        return [FileProblem(ProblemKind.MISSING, path, "not found")]
    if not stat.S_ISREG(status.st_mode):
        return [FileProblem(ProblemKind.CHANGED, path, "no longer a regular file")]
    return []


def _check_file(
    root: Path, file: CapturedFile, status: os.stat_result | None, advance: Advance
) -> list[FileProblem]:
    if problems := _check_kind(file.path, status):
        return problems
    if status and status.st_size != file.size:
        detail = f"{count(status.st_size, 'byte')}, was {file.size:,}"
        return [FileProblem(ProblemKind.CHANGED, file.path, detail)]
    try:
        if hash_file(root / file.path, advance) == file.sha256:
            return []
    except OSError as error:
        return [FileProblem(ProblemKind.UNREADABLE, file.path, error.strerror or str(error))]
    return [FileProblem(ProblemKind.CHANGED, file.path, "its SHA-256 differs")]


def _check_checksums(
    root: Path, manifest: Manifest, digest: str, status: os.stat_result | None
) -> list[FileProblem]:
    """The manifest and the checksum list each vouch for the other."""
    if problems := _check_kind(CHECKSUMS, status):
        return problems
    try:
        stored = read_small(root / CHECKSUMS)
    except UnreadableError as error:
        return [FileProblem(ProblemKind.UNREADABLE, CHECKSUMS, str(error))]
    own_line = checksum_line(MANIFEST, digest)
    if stored == checksum_lines(manifest.files) + own_line:
        return []
    if own_line not in stored and stored.endswith(own_line[len(digest) :]):
        return [FileProblem(ProblemKind.CHANGED, MANIFEST, f"{CHECKSUMS} has another digest")]
    return [FileProblem(ProblemKind.CHANGED, CHECKSUMS, "it disagrees with the manifest")]
