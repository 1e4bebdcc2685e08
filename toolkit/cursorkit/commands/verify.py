"""`verify`: checks a snapshot or an archive, packed or not."""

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
    """Check every file of a snapshot, or every row and file of an archive. No symlink is followed.

    `expect` is its digest as it was kept elsewhere. Raises `CursorkitError` if it is neither.
    """
    expect = None if expect is None else verification.parse_digest(expect)
    given = absolute_path(directory)
    with closing(Scratch()) as scratch:
        place = _unpacked(given, scratch, progress) if packed.is_packed(given) else given
        root = archive.enclosing_archive(place)
        try:
            result = (
                verify_archive(root, progress)
                if root
                else verification.verify_snapshot(place, progress)
            )
        except CursorkitError as error:
            error.args = (str(error).replace(str(place), str(given)),)
            raise
    result = replace(result, directory=result.directory if place == given else given)
    if expect in (None, result.manifest_sha256):
        return result
    name = archive.DATABASE if root else manifest.MANIFEST
    problem = FileProblem(ProblemKind.CHANGED, name, f"its SHA-256 is not the expected {expect}")
    return replace(result, ok=False, problems=[problem, *result.problems])


def _unpacked(file: Path, scratch: Scratch, progress: Progress) -> Path:
    place = scratch.new_path("unpacked")
    packed.unpack(file, place, Warnings(), progress)
    markers = (each for each in walk(place) if each.name in (archive.MARKER, manifest.MANIFEST))
    return next((each.parent for each in markers), place)
