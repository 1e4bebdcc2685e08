"""Reads how sure `recover` was of each row that it wrote."""

from pathlib import Path

from cursorkit.errors import CursorkitError, UnreadableError, explain_os_error
from cursorkit.format.model import Source
from cursorkit.format.recovered import FORMAT_VERSION
from cursorkit.sources.layout import DATABASE_NAME, Layout
from cursorkit.sources.versioned import parse_versioned
from cursorkit.system.files import list_directory
from cursorkit.text.jsontext import as_dict, as_text, try_parse

PROVENANCE_NAME = "provenance.jsonl"
UNLISTED = "unlisted"
_FORMAT = "cursorkit-recovery"
_WORKSPACES = "workspaces"


def provenance_of(layout: Layout) -> "Provenance | None":
    """None unless the data is a database that `recover` wrote."""
    if layout.lone_database is None:
        return None
    directory = layout.lone_database.parent
    directory = directory.parents[1] if directory.parent.name == _WORKSPACES else directory
    return Provenance(directory) if (directory / PROVENANCE_NAME).is_file() else None


class Provenance:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._statuses: dict[int, str] = {}  # by hash, as there may be millions of keys
        self.sources: set[str] = set()
        """The files that the rows were found in."""
        file = directory / PROVENANCE_NAME
        if not file.is_file():
            raise CursorkitError(
                f"{directory} has no {PROVENANCE_NAME}. Give a directory made by "
                "`cursorkit recover`."
            )
        try:
            with file.open("rb") as lines:
                _check_header(file, lines.readline(1000))
                for row in (as_dict(try_parse(line)) for line in lines):
                    place = tuple(as_text(row.get(name)) for name in ("stored_in", "table", "key"))
                    if (status := as_text(row.get("status"))) and row.get("id") is None:
                        self._statuses[hash(place)] = status
                        self.sources.add(as_text(row.get("source")) or "")
        except OSError as error:
            raise UnreadableError(explain_os_error(error, file)) from error

    def databases(self) -> list[Path]:
        folders = [self._directory, *list_directory(self._directory / _WORKSPACES)]
        return [each / DATABASE_NAME for each in folders if (each / DATABASE_NAME).is_file()]

    def status_of(self, source: Source) -> str:
        if not source.file.is_relative_to(self._directory):
            return UNLISTED
        stored_in = source.file.relative_to(self._directory).as_posix()
        return self._statuses.get(hash((stored_in, source.table, source.key)), UNLISTED)


def _check_header(file: Path, line: bytes) -> None:
    try:
        parse_versioned(file, line, dict, _FORMAT, FORMAT_VERSION)
    except ValueError:
        raise CursorkitError(f"{file} is damaged. Run `cursorkit recover` again.") from None
