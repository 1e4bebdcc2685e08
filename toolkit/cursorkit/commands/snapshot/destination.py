"""The directory that a snapshot is written to, which is either finished or cleared away."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from cursorkit.errors import CursorkitError
from cursorkit.sources.layout import Layout
from cursorkit.sources.manifest import (
    CAPTURED,
    CHECKSUMS,
    MANIFEST,
    UNFINISHED,
    Manifest,
    checksum_line,
    checksum_lines,
)
from cursorkit.sources.outputs import require_empty, require_output_directory
from cursorkit.system import disk
from cursorkit.system.copying import create_private, require_space
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import is_within, walk
from cursorkit.system.native import for_tree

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
    made = make_private_directories(directory)
    mode = directory.stat().st_mode
    # Exclusive, so that of two runs at once the second stops here and removes nothing.
    os.close(os.open(directory / UNFINISHED, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with suppress(OSError):  # some file systems have no modes; the caller warns
            directory.chmod(0o700)
        yield
    except BaseException:
        with suppress(OSError):
            if (directory / MANIFEST).exists():
                os.replace(directory / MANIFEST, directory / UNFINISHED)
            if (directory / CAPTURED).exists():
                shutil.rmtree(for_tree(directory / CAPTURED))
            (directory / CHECKSUMS).unlink(missing_ok=True)
            (directory / UNFINISHED).unlink()
            for path in made:
                path.rmdir()
            directory.chmod(mode)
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
