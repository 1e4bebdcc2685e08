"""Copies what still matches its checksums out of a damaged archive, which stays as it is."""

from contextlib import closing
from pathlib import Path

from cursorkit.archives.reading import open_archive
from cursorkit.reporting import Progress
from cursorkit.sources import archive
from cursorkit.sqlite.writing import OwnDatabase, copy_of
from cursorkit.system.copying import copy_file
from cursorkit.system.disk import make_private_directories
from cursorkit.text.jsontext import to_bytes


def copy_sound_parts(root: Path, target: Path, progress: Progress) -> None:
    """Makes a new archive at `target`, with each row and file of `root` that is as recorded.

    It has none of the earlier values of rows. Raises `UnreadableError` for a damaged page.
    """
    make_private_directories((target / archive.DATABASE).parent)
    copy_file(root / archive.MARKER, target / archive.MARKER)
    with open_archive(root) as reader:
        assert reader.database is not None
        with closing(copy_of(reader.database, target / archive.DATABASE)) as copy:
            copy.run("PRAGMA journal_mode = OFF; BEGIN; DELETE FROM cursorkit_earlier")
            for _, table, key in reader.differing_rows(progress):
                _drop_row(copy, table, key)
            differing_files = {problem.path for problem in reader.file_problems()}
            for name in reader.recorded_files():
                if name in differing_files or not (root / name).is_file():
                    copy.run("DELETE FROM cursorkit_files WHERE path = ?", to_bytes(name))
                else:
                    make_private_directories((target / name).parent)
                    copy_file(root / name, target / name)
            copy.run("COMMIT")


def _drop_row(copy: OwnDatabase, table: str, key: str) -> None:
    """Deletes a row and its checksum."""
    copy.delete(table, key)
    copy.run("DELETE FROM cursorkit_rows WHERE name = ? AND key = ?", table, to_bytes(key))
