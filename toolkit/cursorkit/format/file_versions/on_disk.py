"""Finds the versions of files that Cursor keeps in plain files, which outlive any chat.

They are in the editor's local history, its backups of unsaved editors, and checkpoint folders.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format.blobs.cited_files import CHECKPOINT_FOLDERS
from cursorkit.format.file_versions.chat import (
    BaseLines,
    count_lines,
    count_utf16_units,
    folder_hunks,
)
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
    open_buffered,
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

HISTORY = "History"
BACKUPS = "Backups"
_HISTORY_COPY_NAME = re.compile(r"[A-Za-z0-9]{4}(\.[^.]*)?")
_RESOURCE_MEMBER = re.compile(rb'"resource"\s*:\s*"(?:[^"\\]|\\.)*"')
_FLAT_JSON_OBJECT = re.compile(rb"\{[^{}]*\}")
_MAX_BACKUP_HEADER_BYTES = 40_000  # 10,000 characters of up to four bytes each
_UNSAVED_NOTE = "It was in an editor, and may never have been saved."


@dataclass
class ProfileDirectories:
    """Lists a profile's directories and reads its files, without following links out of it."""

    layout: Layout
    warnings: Warnings

    def list_directory(self, directory: Path) -> list[Path]:
        """Returns a directory's entries, or none and a warning if it is a link out of the data.

        In a home that someone handed over, a link may lead to the files of whoever reads it.
        """
        layout = self.layout
        if not (layout.is_own or is_within(directory, layout.home or layout.root)):
            if may_exist(directory):
                self.warnings.add(f"Skipped {directory}: it is a symlink out of the data.")
            return []
        return list_directory(directory, self.warnings)

    def read_json_object(self, file: Path) -> dict[str, Json]:
        """Returns the JSON object in a file, or an empty one and a warning if it is unreadable."""
        try:
            return read_object(_refuse_symlink(file))
        except UnreadableError as error:
            self.warnings.add(f"Skipped {error}")
            return {}


@dataclass
class ProfileData(ProfileDirectories):
    """Adds to `ProfileDirectories` what a source needs to pick out and date the wanted files."""

    locate_in: Callable[[str | None], Locate]
    """Takes a workspace's id, and returns the function that resolves that workspace's paths."""
    requests: Mapping[str, tuple[FileMoment, FileMoment]]
    """The moments of the first and the last message of each request in the chats that were read."""


class ProfileSource(ABC):
    """Finds the versions of files in one place that is outside any chat."""

    @abstractmethod
    def sightings(self, profile: ProfileData) -> Iterator[FileSighting]:
        """Yields each version of a wanted file that this source has."""

    @abstractmethod
    def unnamed(self, profile: ProfileDirectories) -> Iterator[FileSighting]:
        """Yields the texts that never had a file name, or whose record of that name is damaged."""


def _refuse_symlink(file: Path) -> Path:
    """Returns a path unchanged, or raises `UnreadableError` if it is a symlink."""
    if os.path.islink(file):
        raise UnreadableError(f"{file} is a symlink, which Cursor does not make there.")
    return file


def _read_copy(file: Path) -> bytes:
    """Returns the bytes of a file that Cursor saved, or raises `BadJsonError` with the reason."""
    if not os.path.lexists(file):
        raise BadJsonError("its copy is no longer there")
    try:
        return read_small(_refuse_symlink(file))
    except UnreadableError as error:
        raise BadJsonError(str(error).rstrip(".")) from error


def _modification_time(file: Path) -> datetime | None:
    """Returns when a file was last modified, or None if that can't be read."""
    try:
        return parse_time(file.lstat().st_mtime)
    except OSError:
        return None


class LocalHistory(ProfileSource):
    """Finds the copies that the editor's local history makes of a file when it is saved.

    Each file has a directory of copies, with an `entries.json` that names the file and dates them.
    """

    def sightings(self, profile: ProfileData) -> Iterator[FileSighting]:
        """Yields each copy of a wanted file in the editor's local history."""
        locate = profile.locate_in(None)
        for directory, history, _ in self._histories(profile):
            uri = history_resource(history)
            place = parse_uri(uri)
            if not (uri and place):
                continue
            location = locate(uri, FileMoment(), is_link=True)
            if not location and directory.parent == profile.layout.server_history:
                # The editor names the file by its host, which here is the machine of the data.
                location = locate(Location(place.path).uri(), FileMoment(), is_link=True)
            if location:
                yield from self._copy_sightings(profile, directory, history, location)

    def unnamed(self, profile: ProfileDirectories) -> Iterator[FileSighting]:
        """Yields the copies in each history directory whose `entries.json` is damaged or gone."""
        for directory, history, is_intact in self._histories(profile):
            if not is_intact:
                yield from self._copy_sightings(profile, directory, history, None)

    def _histories(
        self, profile: ProfileDirectories
    ) -> Iterator[tuple[Path, dict[str, Json], bool]]:
        """Yields each history directory, what is readable of its list, and whether that is intact.

        A damaged list causes a warning.
        """
        user_directory = profile.layout.user_directory
        if not user_directory:
            return
        roots = filter(None, (user_directory / HISTORY, profile.layout.server_history))
        for directory in chain.from_iterable(map(profile.list_directory, roots)):
            file = directory / HISTORY_ENTRIES
            history = {}
            with suppress(UnreadableError):
                history = read_object(_refuse_symlink(file))
            if history_resource(history):
                yield directory, history, True
            elif os.path.isdir(directory) and any(
                _HISTORY_COPY_NAME.fullmatch(entry.name)
                for entry in profile.list_directory(directory)
            ):
                history = history or _salvage_history(file)
                also_by_name = "under their file's name and " if history_resource(history) else ""
                profile.warnings.add(
                    f"{file} is damaged or missing. "
                    f"The copies beside it are listed {also_by_name}by: "
                    f"{profile.layout.command('files', '--unnamed')}"
                )
                yield directory, history, False
            elif may_exist(file):
                profile.warnings.add(f"Skipped {file}: it is damaged, and has no copies beside it.")

    def _copy_sightings(
        self,
        profile: ProfileDirectories,
        directory: Path,
        history: dict[str, Json],
        location: Location | None,
    ) -> Iterator[FileSighting]:
        """Yields a sighting for each copy that a history lists, then for each that it does not."""
        # An entry's id is looked up among the files that are there, and never joined to a path.
        files = {file.name: file for file in profile.list_directory(directory)}
        times = {}
        for entry in as_list(history.get("entries")):
            if name := as_text(dig(entry, "id")):
                times[name] = parse_time(entry.get("timestamp"))
        for name, file in files.items():
            if name not in times and _HISTORY_COPY_NAME.fullmatch(name):
                times[name] = _modification_time(file)
        for number, (name, time) in enumerate(times.items()):
            stored_in = Source(files.get(name, directory / HISTORY_ENTRIES))
            moment = FileMoment(time, time, (0, number))
            sighting = FileSighting(
                location, VersionSource.LOCAL_HISTORY, stored_in, moment, Phase.AFTER
            )
            sighting.notes = ()  # a copy keeps the file's own encoding
            try:
                if name not in files:
                    raise BadJsonError("its copy is no longer there")
                yield sighting.set_text(_read_copy(files[name]))
            except BadJsonError as error:
                yield sighting.set_problem(error)


def _salvage_history(file: Path) -> dict[str, Json]:
    """Returns the file URI and the entries that are still whole in a damaged `entries.json`."""
    try:
        data = _read_copy(file)
    except BadJsonError:
        return {}
    history = {}
    if resource := _RESOURCE_MEMBER.search(data):
        history = as_dict(try_parse(b"{%s}" % resource[0]))
    history["entries"] = [try_parse(entry) for entry in _FLAT_JSON_OBJECT.findall(data)]
    return history


class UnsavedEditors(ProfileSource):
    """Finds the backups that Cursor keeps of editors with unsaved changes.

    A backup is a header line, which holds the file's URI, followed by the editor's text.
    """

    def sightings(self, profile: ProfileData) -> Iterator[FileSighting]:
        """Yields the backed-up text of each unsaved editor of a wanted file."""
        locate = profile.locate_in(None)
        for file, uri in self._backups(profile):
            moment = FileMoment.at(_modification_time(file))
            if parse_uri(uri) and (location := locate(uri, moment, is_link=False)):
                yield self._backup_sighting(location, file)

    def unnamed(self, profile: ProfileDirectories) -> Iterator[FileSighting]:
        """Yields the backed-up text of each untitled editor."""
        for file, uri in self._backups(profile):
            if uri.startswith("untitled:"):
                yield self._backup_sighting(None, file)

    def _backup_sighting(self, location: Location | None, file: Path) -> FileSighting:
        """Returns the text in one backup file, dated by when the backup was last written."""
        moment = FileMoment.at(_modification_time(file))
        sighting = FileSighting(
            location, VersionSource.UNSAVED_EDITOR, Source(file), moment, Phase.AFTER
        )
        try:
            _header, _, text = _read_copy(file).partition(b"\n")
        except BadJsonError as error:
            return sighting.set_problem(error)
        return sighting.set_text(text, Grade.EXACT, _UNSAVED_NOTE)

    def _backups(self, profile: ProfileDirectories) -> Iterator[tuple[Path, str]]:
        """Yields each backup file of a text editor, with the URI that its header line names."""
        for file in self._backup_files(profile):
            try:
                with open_buffered(file) as stream:
                    header = stream.readline(_MAX_BACKUP_HEADER_BYTES)
            except OSError as error:
                profile.warnings.add(f"Skipped {file}: {error.strerror}.")
                continue
            if not header.endswith(b"\n"):
                profile.warnings.add(f"Skipped {file}: it does not begin with a file's name.")
                continue
            uri, _, metadata = to_text(header[:-1]).partition(" ")
            # A backup with a type is in a notebook's or a custom editor's format, not the file's.
            if not re.search(r'"typeId":"[^"]', metadata):
                yield file, uri

    def _backup_files(self, profile: ProfileDirectories) -> Iterator[Path]:
        """Yields the regular files under `Backups/<window>/<URI scheme>` that are not hidden."""
        layout = profile.layout
        # A bare `User` folder has no data directory around it, and so no backups.
        if not layout.user_directory or layout.user_directory == layout.root:
            return
        for window_directory in profile.list_directory(layout.data_directory / BACKUPS):
            for scheme_directory in profile.list_directory(window_directory):
                for file in profile.list_directory(scheme_directory):
                    is_hidden = file.name.startswith(".")
                    if not is_hidden and os.path.isfile(file) and not file.is_symlink():
                        yield file


def checkpoint_folders(layout: Layout, list_directory: ListDirectory) -> Iterator[Path]:
    """Yields the folder of each request that changed files. Its name is the request's id."""
    if layout.user_directory:
        for folder in CHECKPOINT_FOLDERS:
            yield from filter(os.path.isdir, list_directory(layout.user_directory / folder))


class CheckpointFolders(ProfileSource):
    """Finds the versions of files in the folder that Cursor keeps for each request to the agent.

    In such a folder, `files/` has each file's text before the request, `diffs/` has what the
    request changed, and `metadata.json` names the files.
    """

    def sightings(self, profile: ProfileData) -> Iterator[FileSighting]:
        """Yields the wanted files' texts before and after each request with a checkpoint folder."""
        for folder, metadata in self._folders_with_metadata(profile):
            yield from self._request_sightings(profile, folder, metadata)

    def unnamed(self, profile: ProfileDirectories) -> Iterator[FileSighting]:
        """Yields the base texts in each checkpoint folder whose metadata is damaged or gone."""
        for folder, metadata in self._folders_with_metadata(profile):
            if metadata:
                continue
            for file in profile.list_directory(folder / "files"):
                moment = FileMoment.at(_modification_time(file))
                sighting = FileSighting(None, VersionSource.CHECKPOINT_FOLDER, Source(file), moment)
                try:
                    if base_text := _read_copy(file):
                        yield sighting.set_text(base_text)
                except BadJsonError as error:
                    yield sighting.set_problem(error)

    def _folders_with_metadata(
        self, profile: ProfileDirectories
    ) -> Iterator[tuple[Path, dict[str, Json]]]:
        """Yields each checkpoint folder with its metadata, which is empty if damaged or missing."""
        for folder in checkpoint_folders(profile.layout, profile.list_directory):
            file = folder / "metadata.json"
            metadata = profile.read_json_object(file) if may_exist(file) else {}
            if not metadata and profile.list_directory(folder / "files"):
                profile.warnings.add(
                    f"{file} is damaged or missing. The copies beside it are listed by: "
                    f"{profile.layout.command('files', '--unnamed')}"
                )
            yield folder, metadata

    def _request_sightings(
        self, profile: ProfileData, folder: Path, metadata: dict[str, Json]
    ) -> Iterator[FileSighting]:
        """Yields each wanted file's text before and after the request of one checkpoint folder."""
        own_moment = FileMoment.at(parse_time(metadata.get("startTrackingDateUnixMilliseconds")))
        start, end = profile.requests.get(folder.name, (own_moment, own_moment))
        is_time_guessed = start is end  # the chats that were read don't show when the request ended
        locate = profile.locate_in(as_text(metadata.get("workspaceId")))
        paths_by_id = {}
        for entry in as_list(metadata.get("requestFiles")):
            if file_id := as_text(dig(entry, "fileUuid")):
                paths_by_id[file_id] = as_text(entry.get("fsPath"))
        diff_files = {file.name: file for file in profile.list_directory(folder / "diffs")}
        base_files: dict[str, Path] = {}  # listed only once a file turns out to be wanted
        for file_id in dict.fromkeys([*paths_by_id, *diff_files]):
            path = paths_by_id.get(file_id)
            diff_file = diff_files.get(file_id)
            diff = None
            if not path and diff_file:  # a diff names its file too
                diff = profile.read_json_object(diff_file)
                path = as_text(dig(diff, "fsPath"))
            if not path:
                continue
            location = locate(path, start, is_link=False)
            if not location:
                continue
            if not base_files:
                base_files = {file.name: file for file in profile.list_directory(folder / "files")}
            base_file = base_files.get(file_id)
            stored_in = Source(base_file or folder)
            before = FileSighting(
                location,
                VersionSource.CHECKPOINT_FOLDER,
                stored_in,
                start,
                is_time_guessed=is_time_guessed,
            )
            after = replace(before, moment=end, phase=Phase.LAST)
            try:
                base_text = _read_copy(base_file) if base_file else b""
                if base_text:
                    yield before.set_text(base_text)
                if diff_file:
                    after.stored_in = Source(diff_file)
                    if not diff:
                        diff = profile.read_json_object(diff_file)
                    if diff:
                        yield _fill_from_folder_diff(after, base_text, diff)
            except BadJsonError as error:
                yield after.set_problem(error)


def _fill_from_folder_diff(
    sighting: FileSighting, base_text: bytes, diff: dict[str, Json]
) -> FileSighting:
    """Gives a sighting the text that a checkpoint folder's diff makes of a base, and returns it.

    Cursor often leaves the base text empty, so the result counts only if it has the length that the
    diff states. Raises `BadJsonError` if its number of lines is wrong.
    """
    if diff.get("kind") == "KIND_DELETED":
        return sighting
    data = BaseLines(base_text).with_hunks(folder_hunks(diff.get("diffChanges") or []))
    if count_lines(data) != diff.get("numLines"):
        raise BadJsonError("its diff does not give a text of the stated number of lines")
    # The stated size may count bytes or UTF-16 units, with or without a "\r" for each newline.
    newlines = data.count(b"\n")
    plausible_sizes = []
    for size in (len(data), count_utf16_units(data)):
        plausible_sizes += [size, size + newlines]
    if diff.get("fileSizeBytes") not in (None, *plausible_sizes):
        return sighting.set_partial_text(data, "It does not have the size that was recorded.")
    return sighting.set_text(data, Grade.REBUILT)
