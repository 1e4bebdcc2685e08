"""Checks that a snapshot still holds what its manifest says."""

import os
import re
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from cursorkit.errors import CursorkitError, UnreadableError, UsageError
from cursorkit.paths.location import Platform
from cursorkit.reporting import Progress, Warnings, no_progress
from cursorkit.sources.manifest import (
    CHECKSUMS,
    MANIFEST,
    SET_INDEX,
    CapturedFile,
    Manifest,
    NotCollected,
    Skipped,
    SnapshotSet,
    checksum_line,
    checksum_lines,
    enclosing_snapshot,
    read_manifest,
    read_set,
)
from cursorkit.system.files import (
    absolute_path,
    is_desktop_litter,
    is_real_directory,
    list_directory,
    read_small,
    walk,
)
from cursorkit.system.hashing import Advance, hash_file
from cursorkit.text.wording import count, first_few


class ProblemKind(StrEnum):
    """Says how a file differs from its manifest."""

    CHANGED = "changed"
    MISSING = "missing"
    EXTRA = "extra"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class FileProblem:
    """Describes one file that differs from the manifest."""

    kind: ProblemKind
    path: str
    """The file's path within the snapshot."""
    detail: str


@dataclass(frozen=True)
class Verification:
    """Reports whether a snapshot is still as it was taken."""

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
    is_archive: bool = False
    """True for an archive. `manifest_sha256` is then the digest of the archive's database, which
    holds every other checksum."""
    case: str | None = None
    examiner: str | None = None
    taken_by: str | None = None
    """The account on `host` that took the snapshot."""
    subject_user: str | None = None
    subject_host: str | None = None
    not_collected: list[NotCollected] = field(default_factory=list)


def parse_digest(text: str) -> str:
    """Returns the SHA-256 given to `--expect` as lower-case hex, or raises `UsageError`."""
    digest = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise UsageError(
            "--expect takes the 64 hexadecimal digits of a SHA-256, as `snapshot` prints them."
        )
    return digest


def verify_snapshot(
    directory: str | os.PathLike[str], progress: Progress = no_progress
) -> Verification:
    """Hashes every file of a snapshot and compares the files with the manifest.

    `directory` is the snapshot or a path inside it. No symlink in the snapshot is followed.
    Raises `CursorkitError` if there is no manifest that can be used.
    """
    given = absolute_path(directory)
    if snapshot_set := read_set(given):
        return _verify_set(given, snapshot_set, progress)
    root = enclosing_snapshot(given) if given.exists() else None
    if root is None:
        cause = f"is not a snapshot: it has no {MANIFEST}" if given.exists() else "does not exist"
        raise CursorkitError(
            f"{given} {cause}. Give what `cursorkit snapshot` or `cursorkit archive` made."
        )
    manifest = read_manifest(root)
    walk_warnings = Warnings()
    entries = (path for path in walk(root, walk_warnings) if not is_real_directory(path))
    unchecked = {path.relative_to(root).as_posix(): path.lstat() for path in entries}
    problems = [
        FileProblem(ProblemKind.UNREADABLE, f"{path.relative_to(root).as_posix()}/", cause)
        for path, cause in walk_warnings.unreadable.items()
    ]
    total_bytes = sum(file.size for file in manifest.files)
    hashed_bytes = 0

    def advance(length: int) -> None:
        nonlocal hashed_bytes
        hashed_bytes += length
        progress("Verifying", hashed_bytes, total_bytes)

    digest = hash_file(root / MANIFEST)
    unchecked.pop(MANIFEST, None)
    checksums_status = unchecked.pop(CHECKSUMS, None)
    problems += _check_checksums(root, manifest, digest, checksums_status)
    for file in manifest.files:
        status = unchecked.pop(file.path, None)
        problems += _check_file(root, file, status, advance)
    extra = (path for path in unchecked if not is_desktop_litter(path.rpartition("/")[2]))
    problems += [FileProblem(ProblemKind.EXTRA, path, "not in the manifest") for path in extra]
    return Verification(
        root,
        ok=not problems,
        problems=sorted(problems, key=lambda problem: problem.path),
        files=len(manifest.files),
        bytes=total_bytes,
        manifest_sha256=digest,
        taken_at=manifest.finished_at,
        host=manifest.host,
        platform=manifest.platform,
        skipped=manifest.skipped,
        case=manifest.case,
        examiner=manifest.examiner,
        taken_by=manifest.user,
        subject_user=manifest.subject_user,
        subject_host=manifest.subject_host,
        not_collected=manifest.not_collected,
    )


def _check_is_regular_file(path: str, status: os.stat_result | None) -> list[FileProblem]:
    """Reports a file that is missing from the snapshot, or is no longer a regular file."""
    if status is None:
        return [FileProblem(ProblemKind.MISSING, path, "not found")]
    if not stat.S_ISREG(status.st_mode):
        return [FileProblem(ProblemKind.CHANGED, path, "no longer a regular file")]
    return []


def _check_size(path: str, status: os.stat_result | None, sizes: list[int]) -> list[FileProblem]:
    """Reports a file that is absent or irregular, or has none of the sizes that are given."""
    if problems := _check_is_regular_file(path, status):
        return problems
    if status and sizes and status.st_size not in sizes:
        detail = f"{count(status.st_size, 'byte')}, was {sizes[0]:,}"
        return [FileProblem(ProblemKind.CHANGED, path, detail)]
    return []


def size_problems(root: Path, sizes: Mapping[str, list[int]]) -> list[FileProblem]:
    """Checks only that files are there with a recorded size, which takes no time to speak of."""
    problems = []
    for path in sorted(sizes):
        status = None
        with suppress(OSError):
            status = os.lstat(root / path)
        problems += _check_size(path, status, sizes[path])
    return problems


def describe_failure(directory: Path, problems: Sequence[FileProblem]) -> str:
    """Returns the warning that a snapshot or an archive is not as it was written."""
    listed = first_few(f"{problem.path} ({problem.kind.value})" for problem in problems)
    return (
        f"{directory} FAILED verification, with {count(len(problems), 'problem')}: {listed}. "
        "What follows may not be what was captured."
    )


def set_problems(directory: Path) -> list[FileProblem]:
    """Checks that a set of snapshots has just the snapshots that it lists, by their manifests."""
    snapshot_set = read_set(directory)
    if snapshot_set is None:
        return []
    problems = []
    for name, digest in snapshot_set.snapshots.items():
        path = f"{name}/{MANIFEST}"
        if not (is_real_directory(directory / name) and os.path.isfile(directory / path)):
            problems.append(FileProblem(ProblemKind.MISSING, path, "not found"))
        elif hash_file(directory / path) != digest:
            detail = f"{SET_INDEX} has another digest"
            problems.append(FileProblem(ProblemKind.CHANGED, path, detail))
    for entry in list_directory(directory):
        is_listed = entry.name == SET_INDEX or entry.name in snapshot_set.snapshots
        if not (is_listed or is_desktop_litter(entry.name)):
            problems.append(FileProblem(ProblemKind.EXTRA, entry.name, f"not in {SET_INDEX}"))
    return problems


def _verify_set(directory: Path, snapshot_set: SnapshotSet, progress: Progress) -> Verification:
    """Verifies each user's snapshot in a set, and reports on them as one."""
    problems = set_problems(directory)
    results = []
    for name in snapshot_set.snapshots:
        if os.path.isfile(directory / name / MANIFEST):
            results.append(verify_snapshot(directory / name, progress))
            problems += [
                replace(problem, path=f"{name}/{problem.path}") for problem in results[-1].problems
            ]
    if not results:
        raise CursorkitError(f"{directory} has lost all its snapshots. Restore it from a copy.")
    return replace(
        results[-1],
        directory=directory,
        ok=not problems,
        problems=problems,
        files=sum(result.files for result in results),
        bytes=sum(result.bytes for result in results),
        manifest_sha256=hash_file(directory / SET_INDEX),
        skipped=[skipped for result in results for skipped in result.skipped],
        subject_user=", ".join(snapshot_set.snapshots),
        not_collected=[omitted for result in results for omitted in result.not_collected],
    )


def _check_file(
    root: Path, file: CapturedFile, status: os.stat_result | None, advance: Advance
) -> list[FileProblem]:
    """Compares one captured file's type, size and SHA-256 with its manifest entry."""
    if problems := _check_size(file.path, status, [file.size]):
        return problems
    try:
        if hash_file(root / file.path, advance) == file.sha256:
            return []
    except OSError as error:
        return [FileProblem(ProblemKind.UNREADABLE, file.path, error.strerror or str(error))]
    return [FileProblem(ProblemKind.CHANGED, file.path, "its SHA-256 differs")]


def _check_checksums(
    root: Path, manifest: Manifest, digest: str, status: os.stat_result | None
) -> list[FileProblem]:
    """Checks that the `SHA256SUMS` list and the manifest agree, as each vouches for the other."""
    if problems := _check_is_regular_file(CHECKSUMS, status):
        return problems
    try:
        stored = read_small(root / CHECKSUMS)
    except UnreadableError as error:
        return [FileProblem(ProblemKind.UNREADABLE, CHECKSUMS, str(error))]
    manifest_line = checksum_line(MANIFEST, digest)
    if stored == checksum_lines(manifest.files) + manifest_line:
        return []
    ends_with_manifest_name = stored.endswith(manifest_line[len(digest) :])
    if ends_with_manifest_name and manifest_line not in stored:
        return [FileProblem(ProblemKind.CHANGED, MANIFEST, f"{CHECKSUMS} has another digest")]
    return [FileProblem(ProblemKind.CHANGED, CHECKSUMS, "it disagrees with the manifest")]
