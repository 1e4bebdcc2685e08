"""Copies what still matches its checksums out of a damaged archive, which stays as it is."""

from contextlib import closing
from pathlib import Path

from cursorkit.archives.reading import ArchiveReader, open_archive
from cursorkit.reporting import Progress
from cursorkit.sources import archive
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.writing import OwnDatabase, copy_of
from cursorkit.system.copying import copy_file
from cursorkit.system.disk import make_private_directories
from cursorkit.text.jsontext import to_bytes

_RECORDING_TABLES = ("cursorkit_chats", "cursorkit_rows", "cursorkit_files")


def copy_sound_parts(
    root: Path, target: Path, progress: Progress, salvaged: Database | None = None
) -> None:
    """Makes a new archive at `target`, with each row and file of `root` that is as recorded.

    `salvaged` has the rows of an archive whose database has a damaged page. The copy has none of
    the earlier values of rows. Raises `UnreadableError` if the checksums can't be read.
    """
    make_private_directories((target / archive.DATABASE).parent)
    copy_file(root / archive.MARKER, target / archive.MARKER)
    with open_archive(root) as original:
        assert original.database is not None
        with closing(copy_of(salvaged or original.database, target / archive.DATABASE)) as copy:
            copy.run("PRAGMA journal_mode = OFF; BEGIN")
            if salvaged:
                _copy_checksums(original.database, copy)
            copy.run("DELETE FROM cursorkit_earlier")
            _drop_differing_rows(root, copy, progress)
            _copy_sound_files(root, target, copy)
            copy.run("COMMIT")


def _copy_checksums(original: Database, copy: OwnDatabase) -> None:
    """Gives salvaged rows the archive's own tables, which a salvage leaves out."""
    copy.define(archive.SCHEMA)
    for table in _RECORDING_TABLES:
        placeholders = f"({', '.join('?' * len(copy.tables[table]))})"
        for cells in original.query(f"SELECT {', '.join(copy.tables[table])} FROM {table}"):
            copy.queue(f"INSERT OR IGNORE INTO {table} VALUES ", placeholders, cells, 0)


def _drop_differing_rows(root: Path, copy: OwnDatabase, progress: Progress) -> None:
    """Deletes each row that is not as recorded, and the checksum of each that is gone."""
    for _, table, key in list(ArchiveReader(root, copy).differing_rows(progress)):
        copy.delete(table, key)
        copy.run("DELETE FROM cursorkit_rows WHERE name = ? AND key = ?", table, to_bytes(key))


def _copy_sound_files(root: Path, target: Path, copy: OwnDatabase) -> None:
    """Copies each file that is as recorded, and deletes the checksums of the others."""
    reader = ArchiveReader(root, copy)
    differing = {problem.path for problem in reader.file_problems()}
    for name in reader.recorded_files():
        if name in differing or not (root / name).is_file():
            copy.run("DELETE FROM cursorkit_files WHERE path = ?", to_bytes(name))
        else:
            make_private_directories((target / name).parent)
            copy_file(root / name, target / name)
