"""Gets exact rows and files back from an archive, and checks it against its own checksums."""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format.keys import HEADERS, KEY_VALUE_TABLES
from cursorkit.reporting import Progress, Warnings, no_progress
from cursorkit.sources import archive
from cursorkit.sources.layout import DATABASE_NAME, WORKSPACE_FILE_NAME, DataKind
from cursorkit.sources.verification import (
    FileProblem,
    ProblemKind,
    Verification,
    describe_failure,
    verify_snapshot,
)
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import map_items
from cursorkit.sqlite.reader import DatabaseReader, ReadMode
from cursorkit.sqlite.rows import Row, Scalar
from cursorkit.system.background_runs import keeping_runs_out
from cursorkit.system.copying import pending_files
from cursorkit.system.disk import PARTIAL_SUFFIX
from cursorkit.system.files import SIDECARS, is_desktop_litter, is_real_directory, walk
from cursorkit.system.hashing import digest_of, hash_file
from cursorkit.text.jsontext import to_bytes, to_text
from cursorkit.text.wording import count

_MOST_PROBLEMS = 1_000
_ROWS_PER_CHECK = 2_000
_NOT_CONTENT = {archive.MARKER, archive.LOCK, *(archive.DATABASE + end for end in ("", *SIDECARS))}


class TakenParts(NamedTuple):
    """Names what an import reads of an archive. Only that much must be sound for it."""

    chat_ids: Container[str]
    shared_keys: Container[str]
    cited_files: Container[Path]

    def has(self, key: str, chat_id: str | None) -> bool:
        """Returns True if a row, which may have been archived for a chat, is among these parts."""
        return chat_id in self.chat_ids or key in self.shared_keys


class _CheckedRows(NamedTuple):
    """Says how some of an archive's rows compare with their checksums."""

    found: Counter[str]
    """How many of them are there, by table."""
    differing: list[tuple[ProblemKind, str, str]]
    """The kind of problem, the table and the key of each one that is not as recorded."""


def _runs_to_check(database: Database) -> list[tuple[str, bytes]]:
    """Splits the recorded rows into runs, and returns the table and key that each begins with."""
    following = (
        "SELECT name, key FROM cursorkit_rows WHERE (name, key) >= (?, ?) ORDER BY name, key "
        f"LIMIT 1 OFFSET {_ROWS_PER_CHECK}"
    )
    starts: list[tuple[str, bytes]] = [("", b"")]
    while found := list(database.query(following, starts[-1])):
        starts.append(found[0])
    return starts


def _check_rows(
    only: TakenParts | None, database: Database, start: tuple[str, bytes]
) -> _CheckedRows:
    """Compares a run of recorded rows, from the table and key in `start` on, with the real ones."""
    result = _CheckedRows(Counter(), [])
    recorded = database.query(
        "SELECT name, key, chat, storage, digest FROM cursorkit_rows WHERE (name, key) >= (?, ?) "
        f"ORDER BY name, key LIMIT {_ROWS_PER_CHECK}",
        start,
    )
    for table, raw_key, chat, storage, digest in recorded:
        key = to_text(raw_key)
        if only is None or only.has(key, chat):
            row = database.get(table, key)
            if row is None:
                result.differing.append((ProblemKind.MISSING, table, key))
                continue
            result.found[table] += 1
            if (row.storage, digest_of(row.value)) != (storage, digest):
                result.differing.append((ProblemKind.CHANGED, table, key))
    return result


class ArchiveReader:
    """Reads an archive's rows and files by their checksums. A new archive has no database."""

    def __init__(self, root: Path, database: Database | None) -> None:
        self.root, self.database = root, database

    def _query(self, sql: str, *bindings: Scalar) -> Iterator[tuple[Any, ...]]:
        """Runs a query on the archive's database, and yields no rows if there is none."""
        return self.database.query(sql, bindings) if self.database else iter(())

    @cached_property
    def large_database(self) -> Path | None:
        """Returns the archive's database if it is large, and can be read without a private copy."""
        database = self.database
        if database is None or database.is_small or pending_files(database.path):
            return None
        return database.path

    def has_row(self, table: str, key: str, storage: str, digest: bytes) -> bool:
        """Returns True if the checksums say that the archive has just this value of a row."""
        where = "WHERE name = ?1 AND key = ?2 AND storage = ?3 AND digest = ?4"
        sql = (
            f"SELECT EXISTS (SELECT 1 FROM cursorkit_rows {where}) "
            f"OR EXISTS (SELECT 1 FROM cursorkit_earlier {where})"
        )
        cells = table, to_bytes(key), storage, digest
        return self.database is not None and bool(self.database.scalar(sql, cells))

    def recorded_digest(self, table: str, row: Row) -> bytes | None:
        """Returns the digest that was recorded for a row, without comparing it with the value."""
        sql = "SELECT digest FROM cursorkit_rows WHERE name = ? AND key = ?"
        return self.database.scalar(sql, (table, to_bytes(row.key))) if self.database else None

    def row(self, table: str, key: str, storage: str, digest: bytes) -> Row | None:
        """Reads back the value of a row that has this checksum, even if it was replaced since."""
        row = self.database.get(table, key) if self.database else None
        if row and (row.storage, digest_of(row.value)) == (storage, digest):
            return row
        if self.database is None or "cursorkit_earlier" not in self.database.tables:
            return None
        sql = (
            "SELECT value FROM cursorkit_earlier WHERE name = ? AND key = ? AND storage = ? AND "
            "digest = ?"
        )
        for (value,) in list(self._query(sql, table, to_bytes(key), storage, digest)):
            if digest_of(value) == digest:
                return Row(key, storage, len(value or b""), value)
        return None

    def unchecked_value(self, table: str, key: bytes) -> bytes | None:
        """Returns the value that a row has now, without comparing it with any checksum."""
        return self.database.value_of(table, key) if self.database else None

    def file(self, sha256: str) -> Path | None:
        """Returns a file of the archive whose content reads back with this SHA-256."""
        found = list(self._query("SELECT path FROM cursorkit_files WHERE sha256 = ?", sha256))
        files = (
            self.root / to_text(path) for (path,) in found if _is_safe_relative_path(to_text(path))
        )
        return next((file for file in files if file.is_file() and hash_file(file) == sha256), None)

    def earlier_versions(self) -> dict[str, str]:
        """Maps the id of each kept earlier version to the id of its chat."""
        return archive.earlier_versions(self.database) if self.database else {}

    def chat_ids(self) -> set[str]:
        """Returns the ids of all the chats in the archive."""
        return {chat_id for (chat_id,) in self._query("SELECT id FROM cursorkit_chats")}

    def recorded_files(self) -> dict[str, list[tuple[str, str | None, bool]]]:
        """Returns each file's accepted states: a hash, its chat, and whether it may be absent."""
        found = defaultdict(list)
        for path, *facts in self._query(
            "SELECT path, sha256, chat, is_pending FROM cursorkit_files"
        ):
            if _is_safe_relative_path(to_text(path)):
                found[to_text(path)].append(tuple(facts))
        return found

    def problems(self, progress: Progress, only: TakenParts | None = None) -> Iterator[FileProblem]:
        """Yields each row and file that differs from its checksum, everywhere or in `only`."""
        try:
            yield from self._row_problems(progress, only)
            yield from self.file_problems(only)
        except UnreadableError as error:
            yield FileProblem(ProblemKind.UNREADABLE, archive.DATABASE, str(error))

    def differing_rows(
        self, progress: Progress, only: TakenParts | None = None
    ) -> Iterator[tuple[ProblemKind, str, str]]:
        """Yields the problem, table and key of each row that is missing, changed or extra."""
        if (database := self.database) is None:
            return
        checked = Counter[str]()
        check = partial(_check_rows, only)
        for result in map_items(database, check, _runs_to_check(database), "Verifying", progress):
            checked += result.found
            yield from result.differing
        if only:
            return
        for table in filter(database.has, (*KEY_VALUE_TABLES, HEADERS)):
            sql = "SELECT count(*) FROM cursorkit_rows WHERE name = ? AND key = ?"
            if database.scalar(f"SELECT count(*) FROM {table}") <= checked[table]:
                continue
            for key in database.keys(table):
                if not database.scalar(sql, [table, to_bytes(key)]):
                    yield ProblemKind.EXTRA, table, key

    def _row_problems(self, progress: Progress, only: TakenParts | None) -> Iterator[FileProblem]:
        """Yields a problem for each row that differs, and unless `only` for all other damage."""

        def problem(kind: ProblemKind, table: str, key: str) -> FileProblem:
            return FileProblem(kind, archive.DATABASE, f"{table} '{key}'")

        yield from (problem(*differing) for differing in self.differing_rows(progress, only))
        if only or (database := self.database) is None:
            return
        for key, digest, value in self._query("SELECT key, digest, value FROM cursorkit_earlier"):
            if digest_of(value) != digest:
                yield problem(ProblemKind.CHANGED, "an earlier value of", to_text(key))
        for line in database.integrity_problems(deep=False):
            yield FileProblem(ProblemKind.CHANGED, archive.DATABASE, line.splitlines()[-1])

    def file_problems(self, only: TakenParts | None = None) -> Iterator[FileProblem]:
        """Yields a problem for each file of the archive that differs from what was recorded."""
        recorded = self.recorded_files()
        for name, accepted in recorded.items():
            file = self.root / name
            if only and not self._is_needed_by_import(
                name, [chat for _, chat, _ in accepted], only
            ):
                continue
            if not os.path.lexists(file):
                if not all(is_pending for *_, is_pending in accepted):
                    yield FileProblem(ProblemKind.MISSING, name, "not found")
            elif file.is_symlink() or not file.is_file():
                yield FileProblem(ProblemKind.CHANGED, name, "no longer a regular file")
            elif hash_file(file) not in (digest for digest, *_ in accepted):
                yield FileProblem(ProblemKind.CHANGED, name, "its SHA-256 differs")
        if only is None:
            for name in content_files(self.root):
                if name not in recorded:
                    yield FileProblem(ProblemKind.EXTRA, name, "the archive does not list it")

    def _is_needed_by_import(self, name: str, owners: list[str | None], only: TakenParts) -> bool:
        """Returns True if a file belongs to, describes or is cited by the imported chats."""
        describes_chats = PurePath(name).name in (DATABASE_NAME, WORKSPACE_FILE_NAME)
        is_owned = any(owner is not None and owner in only.chat_ids for owner in owners)
        return describes_chats or is_owned or self.root / name in only.cited_files


def _is_safe_relative_path(name: str) -> bool:
    """Returns True if a stored name can't lead out of the archive."""
    return all(part != ".." and PurePath(part).name == part and part for part in name.split("/"))


def content_files(root: Path) -> Iterator[str]:
    """Yields the names of an archive's files, less its marker, its database and leftovers."""
    for path in walk(root, Warnings()):
        name = path.relative_to(root).as_posix()
        is_left_over = name.endswith(PARTIAL_SUFFIX) or any(map(is_desktop_litter, name.split("/")))
        if not (is_real_directory(path) or is_left_over or name in _NOT_CONTENT):
            yield name


def archive_size(root: Path) -> int:
    """Returns how many bytes an archive's database and files take."""
    return sum((root / name).stat().st_size for name in (archive.DATABASE, *content_files(root)))


@contextmanager
def open_archive(root: Path) -> Iterator[ArchiveReader]:
    """Opens an archive for reading. The reader is empty if there is no archive yet."""
    with keeping_runs_out(), closing(DatabaseReader(ReadMode.SNAPSHOT)) as reader:
        file = root / archive.DATABASE
        if os.path.lexists(root / archive.MARKER):
            archive.read_description(root)
            archive.require_database(root)
        yield ArchiveReader(root, reader.open(file) if os.path.exists(file) else None)


def archive_problems(root: Path, progress: Progress = no_progress) -> list[FileProblem]:
    """Returns the rows and files of an archive that differ from their checksums, up to a limit."""
    try:
        with open_archive(root) as reader:
            return list(islice(reader.problems(progress), _MOST_PROBLEMS))
    except UnreadableError as error:
        return [FileProblem(ProblemKind.UNREADABLE, archive.DATABASE, str(error))]


def verify_archive(root: Path, progress: Progress = no_progress) -> Verification:
    """Checks every row and file of an archive against its checksum."""
    description = archive.read_description(root)
    problems = archive_problems(root, progress)
    names = (*content_files(root), archive.DATABASE)
    files = [root / name for name in names if os.path.isfile(root / name)]
    has_database = os.path.isfile(root / archive.DATABASE)
    if not has_database:  # it is made before the marker
        problems = [FileProblem(ProblemKind.MISSING, archive.DATABASE, "not found")]
    return Verification(
        root,
        ok=not problems,
        problems=problems,
        files=len(files),
        bytes=sum(file.stat().st_size for file in files),
        manifest_sha256=hash_file(root / (archive.DATABASE if has_database else archive.MARKER)),
        taken_at=description.created_at,
        host=description.host or "an unknown host",
        platform=description.platform,
        skipped=[],
        is_archive=True,
    )


def verify_data(profile: Profile) -> Verification | None:
    """Verifies a profile that is a snapshot or an archive, and records it if that fails."""
    layout = profile.layout
    verify = {DataKind.SNAPSHOT: verify_snapshot, DataKind.ARCHIVE: verify_archive}.get(layout.kind)
    if verify is None:
        _verify_recovered_rows(profile)
        return None
    if profile.verification:
        return profile.verification
    result = verify(layout.root, profile.progress)
    result = replace(result, directory=Path(layout.as_given(str(result.directory))))
    if not result.ok:
        profile.warnings.add_unsound(describe_failure(result.directory, result.problems))
    if layout.is_from_unsound_data:
        profile.warnings.add_unsound(
            f"{result.directory} is a copy of data that FAILED verification, so it may hold what "
            "was altered and lack what was lost. Make it again from a sound source."
        )
    profile.verification = result
    return result


def _verify_recovered_rows(profile: Profile) -> None:
    """Records it if a database that `recover` wrote no longer matches the record of its rows."""
    file = profile.layout.lone_database
    provenance = profile.provenance
    if file and provenance and (altered := provenance.mark_altered(profile.reader.open(file))):
        profile.warnings.add_unsound(
            f"{file} FAILED verification: it differs in {count(altered, 'row')} from what "
            "`recover` wrote. Run `cursorkit recover` again."
        )
