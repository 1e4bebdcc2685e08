"""The texts that Cursor keeps in plain files, which outlive any chat."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format.blobs.cited_files import CHECKPOINT_FOLDERS
from cursorkit.format.file_versions.chat import BaseLines, count_lines, count_units, folder_hunks
from cursorkit.format.file_versions.model import (
    FileMoment,
    FileSighting,
    Grade,
    Locate,
    Phase,
    VersionSource,
)
from cursorkit.format.indexes.editor_state import HISTORY_ENTRIES, history_resource
from cursorkit.format.messages.times import parse_time
from cursorkit.format.model import Source
from cursorkit.paths.location import Location, parse_uri
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.system.files import (
    ListDirectory,
    is_within,
    list_directory,
    may_exist,
    read_object,
    read_small,
)
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    as_list,
    as_text,
    dig,
    to_text,
    try_parse,
)

HISTORY, BACKUPS = "History", "Backups"
_SAVED_COPY = re.compile(r"[A-Za-z0-9]{4}(\.[^.]*)?")
_RESOURCE = re.compile(rb'"resource"\s*:\s*"(?:[^"\\]|\\.)*"')
_ENTRY = re.compile(rb"\{[^{}]*\}")
_LONGEST_HEADER = 40_000  # 10,000 characters
_UNSAVED = "It was in an editor, and may never have been saved."


@dataclass
class ProfileDirectories:
    layout: Layout
    warnings: Warnings

    def entries(self, directory: Path) -> list[Path]:
        """In a home that was handed over, a link may lead to the files of whoever reads it."""
        layout = self.layout
        if not (layout.is_own or is_within(directory, layout.home or layout.root)):
            if may_exist(directory):
                self.warnings.add(f"Skipped {directory}: it is a symlink out of the data.")
            return []
        return list_directory(directory, self.warnings)

    def description(self, file: Path) -> dict[str, Json]:
        """Empty, after a warning, if it can't be read."""
        try:
            return read_object(_unlinked(file))
        except UnreadableError as error:
            self.warnings.add(f"Skipped {error}")
            return {}


@dataclass
class ProfileData(ProfileDirectories):
    locate_in: Callable[[str | None], Locate]
    """For the paths of a workspace, given its id."""
    requests: Mapping[str, tuple[FileMoment, FileMoment]]
    """The first and the last message of each request, in the chats that were read."""


class ProfileSource(ABC):
    """One place outside any chat that keeps the texts of files."""

    @abstractmethod
    def sightings(self, data: ProfileData) -> Iterator[FileSighting]: ...

    @abstractmethod
    def unnamed(self, data: ProfileDirectories) -> Iterator[FileSighting]:
        """The texts that never had a file's name, or whose record of it is damaged."""


def _unlinked(file: Path) -> Path:
    if os.path.islink(file):
        raise UnreadableError(f"{file} is a symlink, which Cursor does not make there.")
    return file


def _read(file: Path) -> bytes:
    """Raises `BadJsonError`, with the reason."""
    if not os.path.lexists(file):
        raise BadJsonError("its copy is no longer there")
    try:
        return read_small(_unlinked(file))
    except UnreadableError as error:
        raise BadJsonError(str(error).rstrip(".")) from error


def _modified(file: Path) -> datetime | None:
    try:
        return parse_time(file.lstat().st_mtime)
    except OSError:
        return None


class LocalHistory(ProfileSource):
    def sightings(self, data: ProfileData) -> Iterator[FileSighting]:
        locate = data.locate_in(None)
        for directory, history, _ in self._histories(data):
            uri = history_resource(history)
            if uri and parse_uri(uri) and (place := locate(uri, FileMoment(), is_link=True)):
                yield from self._copies(data, directory, history, place)

    def unnamed(self, data: ProfileDirectories) -> Iterator[FileSighting]:
        for directory, history, is_intact in self._histories(data):
            if not is_intact:
                yield from self._copies(data, directory, history, None)

    def _histories(self, data: ProfileDirectories) -> Iterator[tuple[Path, dict[str, Json], bool]]:
        """Each directory, what can be read of its list, and whether that is intact."""
        user = data.layout.user_directory
        for directory in data.entries(user / HISTORY) if user else ():
            file, history = directory / HISTORY_ENTRIES, {}
            with suppress(UnreadableError):
                history = read_object(_unlinked(file))
            if history_resource(history):
                yield directory, history, True
            elif os.path.isdir(directory) and any(
                _SAVED_COPY.fullmatch(each.name) for each in data.entries(directory)
            ):
                history = history or _salvaged(file)
                named = "under their file's name and " * bool(history_resource(history))
                data.warnings.add(
                    f"{file} is damaged or missing. The copies beside it are listed {named}by: "
                    f"{data.layout.command('files', '--unnamed')}"
                )
                yield directory, history, False
            elif may_exist(file):
                data.warnings.add(f"Skipped {file}: it is damaged, and has no copies beside it.")

    def _copies(
        self,
        data: ProfileDirectories,
        directory: Path,
        history: dict[str, Json],
        place: Location | None,
    ) -> Iterator[FileSighting]:
        # An id is looked up among the files that are there, and never joined to a path.
        files = {each.name: each for each in data.entries(directory)}
        times = {
            name: parse_time(entry.get("timestamp"))
            for entry in as_list(history.get("entries"))
            if (name := as_text(dig(entry, "id")))
        }
        unlisted = (n for n in files if n not in times and _SAVED_COPY.fullmatch(n))
        times |= {name: _modified(files[name]) for name in unlisted}
        for number, (name, time) in enumerate(times.items()):
            stored_in = Source(files.get(name, directory / HISTORY_ENTRIES))
            moment = FileMoment(time, time, (0, number))
            seen = FileSighting(place, VersionSource.LOCAL_HISTORY, stored_in, moment, Phase.AFTER)
            seen.notes = ()
            try:
                if name not in files:
                    raise BadJsonError("its copy is no longer there")
                yield seen.holding(_read(files[name]))
            except BadJsonError as error:
                yield seen.lost(error)


def _salvaged(file: Path) -> dict[str, Json]:
    """The name and the entries that are still whole in a list that does not parse."""
    try:
        data = _read(file)
    except BadJsonError:
        return {}
    named = as_dict(try_parse(b"{%s}" % match[0])) if (match := _RESOURCE.search(data)) else {}
    return named | {"entries": [try_parse(each) for each in _ENTRY.findall(data)]}


class UnsavedEditors(ProfileSource):
    def sightings(self, data: ProfileData) -> Iterator[FileSighting]:
        locate = data.locate_in(None)
        for file, uri in self._backups(data):
            moment = FileMoment.at(_modified(file))
            if parse_uri(uri) and (place := locate(uri, moment, is_link=False)):
                yield self._sighting(place, file)

    def unnamed(self, data: ProfileDirectories) -> Iterator[FileSighting]:
        backups = self._backups(data)
        return (self._sighting(None, file) for file, uri in backups if uri.startswith("untitled:"))

    def _sighting(self, place: Location | None, file: Path) -> FileSighting:
        moment = FileMoment.at(_modified(file))
        seen = FileSighting(place, VersionSource.UNSAVED_EDITOR, Source(file), moment, Phase.AFTER)
        try:
            return seen.holding(_read(file).partition(b"\n")[2], Grade.EXACT, _UNSAVED)
        except BadJsonError as error:
            return seen.lost(error)

    def _backups(self, data: ProfileDirectories) -> Iterator[tuple[Path, str]]:
        layout = data.layout
        # A bare `User` folder has no data directory around it.
        is_whole = layout.user_directory and layout.user_directory != layout.root
        for window in data.entries(layout.data_directory / BACKUPS) if is_whole else ():
            for file in (each for scheme in data.entries(window) for each in data.entries(scheme)):
                if file.name.startswith(".") or not os.path.isfile(file) or file.is_symlink():
                    continue
                try:
                    with file.open("rb") as opened:
                        header = opened.readline(_LONGEST_HEADER)
                except OSError as error:
                    data.warnings.add(f"Skipped {file}: {error.strerror}.")
                    continue
                if not header.endswith(b"\n"):
                    data.warnings.add(f"Skipped {file}: it does not begin with a file's name.")
                    continue
                uri, _, about = to_text(header[:-1]).partition(" ")
                # With a type, it is a notebook's or a custom editor's own form, and not the file.
                if not re.search(r'"typeId":"[^"]', about):
                    yield file, uri


def checkpoint_folders(layout: Layout, list_directory: ListDirectory) -> Iterator[Path]:
    """Yields the folder of each request that changed files. Its name is the request's id."""
    if layout.user_directory:
        for folder in CHECKPOINT_FOLDERS:
            yield from filter(os.path.isdir, list_directory(layout.user_directory / folder))


class CheckpointFolders(ProfileSource):
    def sightings(self, data: ProfileData) -> Iterator[FileSighting]:
        for folder, about in self._folders(data):
            yield from self._request(data, folder, about)

    def unnamed(self, data: ProfileDirectories) -> Iterator[FileSighting]:
        for folder, about in self._folders(data):
            for file in () if about else data.entries(folder / "files"):
                moment = FileMoment.at(_modified(file))
                seen = FileSighting(None, VersionSource.CHECKPOINT_FOLDER, Source(file), moment)
                try:
                    if base := _read(file):
                        yield seen.holding(base)
                except BadJsonError as error:
                    yield seen.lost(error)

    def _folders(self, data: ProfileDirectories) -> Iterator[tuple[Path, dict[str, Json]]]:
        """Each with its description, which is empty if that is damaged or missing."""
        for folder in checkpoint_folders(data.layout, data.entries):
            file = folder / "metadata.json"
            about = data.description(file) if may_exist(file) else {}
            if not about and data.entries(folder / "files"):
                data.warnings.add(
                    f"{file} is damaged or missing. The copies beside it are listed by: "
                    f"{data.layout.command('files', '--unnamed')}"
                )
            yield folder, about

    def _request(
        self, data: ProfileData, folder: Path, about: dict[str, Json]
    ) -> Iterator[FileSighting]:
        alone = FileMoment.at(parse_time(about.get("startTrackingDateUnixMilliseconds")))
        first, last = data.requests.get(folder.name, (alone, alone))
        locate = data.locate_in(as_text(about.get("workspaceId")))
        paths = {
            name: as_text(each.get("fsPath"))
            for each in as_list(about.get("requestFiles"))
            if (name := as_text(dig(each, "fileUuid")))
        }
        diffs = {each.name: each for each in data.entries(folder / "diffs")}
        bases: dict[str, Path] = {}
        for name in dict.fromkeys([*paths, *diffs]):
            diff = data.description(diffs[name]) if not paths.get(name) and name in diffs else None
            path = paths.get(name) or as_text(dig(diff, "fsPath"))
            if not (path and (place := locate(path, first, is_link=False))):
                continue
            bases = bases or {each.name: each for each in data.entries(folder / "files")}
            file = bases.get(name)
            source = VersionSource.CHECKPOINT_FOLDER
            before = FileSighting(place, source, Source(file or folder), first)
            after = replace(before, moment=last, phase=Phase.LAST, is_weak=first is last)
            try:
                if base := _read(file) if file else b"":
                    yield replace(before, is_weak=first is last).holding(base)
                if name in diffs:
                    after.stored_in = Source(diffs[name])
                    if diff := diff or data.description(diffs[name]):
                        yield _after_request(after, base, diff)
            except BadJsonError as error:
                yield after.lost(error)


def _after_request(seen: FileSighting, base: bytes, diff: dict[str, Json]) -> FileSighting:
    """The base is often left empty, so the result counts only if it has the stated length."""
    if diff.get("kind") == "KIND_DELETED":
        return seen
    data = BaseLines(base).changed(folder_hunks(diff.get("diffChanges") or []))
    if count_lines(data) != diff.get("numLines"):
        raise BadJsonError("its diff does not give a text of the stated number of lines")
    sizes = [
        size + extra for size in (len(data), count_units(data)) for extra in (0, data.count(b"\n"))
    ]
    if diff.get("fileSizeBytes") not in (None, *sizes):
        return seen.in_part(data, "It does not have the size that was recorded.")
    return seen.holding(data, Grade.REBUILT)
