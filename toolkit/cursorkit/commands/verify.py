"""Implements `verify`, which checks a snapshot or an archive, packed or not."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from cursorkit.archives.reading import verify_archive
from cursorkit.errors import CursorkitError
from cursorkit.reporting import Progress, Warnings, no_progress
from cursorkit.sources import archive, manifest, packed, verification
from cursorkit.sources.verification import FileProblem, ProblemKind, Verification
from cursorkit.system.files import absolute_path, walk
from cursorkit.system.scratch import Scratch


def verify_snapshot(
    directory: str | os.PathLike[str],
    progress: Progress = no_progress,
    *,
    expect: str | None = None,
) -> Verification:
    """Checks every file of a snapshot, or every row and file of an archive. Follows no symlink.

    `expect` is the digest that the user recorded elsewhere, and any other digest is reported as a
    problem. Raises `CursorkitError` if `directory` is neither a snapshot nor an archive.
    """
    expect = None if expect is None else verification.parse_digest(expect)
    given = absolute_path(directory)
    with closing(Scratch()) as scratch:
        warnings = Warnings()
        unpacked = given
        if packed.is_packed(given):
            unpacked = _unpack_to_scratch(given, scratch, warnings, progress)
        archive_root = archive.enclosing_archive(unpacked)
        try:
            if archive_root:
                result = verify_archive(archive_root, progress)
            else:
                result = verification.verify_snapshot(unpacked, progress)
        except CursorkitError as error:
            error.args = (str(error).replace(str(unpacked), str(given)),)
            raise
    if unpacked != given:
        damage = [
            FileProblem(ProblemKind.UNREADABLE, given.name, cause) for cause in warnings.unsound
        ]
        problems = [*damage, *result.problems]
        result = replace(result, directory=given, ok=not problems, problems=problems)
    if expect in (None, result.manifest_sha256):
        return result
    name = archive.DATABASE if archive_root else manifest.MANIFEST
    problem = FileProblem(ProblemKind.CHANGED, name, f"its SHA-256 is not the expected {expect}")
    return replace(result, ok=False, problems=[problem, *result.problems])


def _unpack_to_scratch(
    file: Path, scratch: Scratch, warnings: Warnings, progress: Progress
) -> Path:
    """Unpacks a zip or tar file, and returns the directory of the archive or snapshot inside it."""
    directory = scratch.new_path("unpacked")
    packed.unpack(file, directory, warnings, progress)
    names = (archive.MARKER, manifest.MANIFEST, manifest.SET_INDEX)
    marked = [path.parent for path in walk(directory) if path.name in names]
    return min(marked, key=lambda path: len(path.parts), default=directory)
