"""Lists the versions of a file or of a folder's files, and gives one version's text or diff."""

import os
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path

from cursorkit.change.journal import list_journals
from cursorkit.chats.profile import Profile
from cursorkit.commands.files.gathering import VersionGatherer, find_namesakes
from cursorkit.commands.files.history import DistinctText, FileHistory, build_histories
from cursorkit.commands.files.model import (
    CHATS_ONLY,
    FileVersion,
    FileVersions,
    KnownFile,
    LostVersion,
    OnDisk,
)
from cursorkit.commands.files.stored_paths import MoveHistory, PastMove
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.file_versions.model import LONG_AGO
from cursorkit.format.messages.tool_outline import unified_diff
from cursorkit.format.model import Conversation
from cursorkit.paths.location import Location, parse_uri
from cursorkit.secrets.masking import Masker
from cursorkit.sources.folders import FolderStatus
from cursorkit.sources.layout import DataKind
from cursorkit.system.files import is_within, read_small
from cursorkit.system.hashing import hash_file
from cursorkit.text.jsontext import to_bytes, to_text
from cursorkit.text.wording import first_few

ID_LENGTH = 12
NEWEST = "newest"
_MAX_EXCERPT_LENGTH = 200
_FIRST_LINE_BYTES = 2000  # how much of an unnamed text is decoded to get its first line


def version_id(version: DistinctText) -> str:
    """Returns the short id that users see for a version: the start of its text's SHA-256."""
    return version.text.sha256[:ID_LENGTH]


def _journalled_moves(profile: Profile) -> list[PastMove]:
    """Returns the folder moves in the journals that are in effect, each journal's deepest first."""
    moves = []
    for journal in list_journals(profile.layout):
        if not (journal.is_in_effect and journal.is_readable):
            continue
        chat_ids = {chat.id for chat in journal.intent.chats}
        pairs = [(parse_uri(old), parse_uri(new)) for old, new in journal.intent.path_pairs]
        journal_moves = [
            PastMove(old, new, journal.header.started_at, chat_ids)
            for old, new in pairs
            if old and new
        ]
        moves += sorted(journal_moves, key=lambda move: -len(move.old.segments))
    return moves


class PathLookup:
    """Finds and describes the histories of the files at or under a path.

    With no path, it finds the unnamed texts, which no record ties to a path.
    """

    def __init__(
        self,
        profile: Profile,
        path: str | os.PathLike[str] | None,
        *,
        everywhere: bool = False,
        containing: str = "",
    ) -> None:
        self._profile = profile
        self._catalog = profile.catalog
        self.place = None if path is None else self._catalog.folders.parse(os.fspath(path))
        self.display_path = self._catalog.display(self.place)
        self.chats_only = profile.layout.kind in (DataKind.ARCHIVE, DataKind.FILE)
        self.gatherer = VersionGatherer(profile, to_bytes(containing))
        self._moves = _journalled_moves(profile)
        self._disk_digest = cache(self._hash_on_disk)
        if self.place:
            self.gatherer.gather_path(self.place, self._moves, everywhere=everywhere)
        else:
            self.gatherer.gather_unnamed()
        histories = build_histories(self.gatherer.sightings, self._catalog.platform)
        at_path = [history for history in histories if not self.relative_segments(history)]
        under_path = [history for history in histories if self.relative_segments(history)]
        file = self.file_on_disk(self.place)
        is_directory = file is not None and os.path.isdir(file)
        # A path can have been a file at one time and a folder at another.
        was_file = any(history.versions for history in at_path)
        is_file = was_file and not (under_path and is_directory)
        is_project = self.place is not None and bool(self._catalog.workspaces_under(self.place))
        self.is_folder = not is_file and (bool(under_path) or is_directory or is_project)
        self.histories = under_path if self.is_folder else at_path

    def relative_segments(self, history: FileHistory) -> list[str]:
        """Returns the segments of a file's path within the folder that was asked for."""
        if self.place and history.place:
            return history.place.segments[len(self.place.segments) :]
        return []

    def name_of(self, history: FileHistory) -> str:
        """Returns a file's path within the folder that was asked for, or else the file's name."""
        return self.name_at(history.place) if history.place else ""

    def name_at(self, file: Location) -> str:
        """Returns `name_of` for the file at a location, which need not have a history."""
        relative = file.segments[len(self.place.segments) :] if self.place else []
        return "/".join(relative) or file.name

    def path_of(self, history: FileHistory) -> str | None:
        """Returns a file's full path as it is shown to the user, or None for unnamed texts."""
        return self._catalog.display(history.place)

    @property
    def moved_to(self) -> str | None:
        """Returns where `migrate` moved the requested path, if that path has no history."""
        if self.place is None:
            return None
        moves = MoveHistory(self._moves, self._catalog.platform)
        current = moves.current_path(self.place, Conversation(""), None, is_link=False)
        if self.histories or current == self.place:
            return None
        return self._catalog.display(current)

    def namesakes(self) -> list[str]:
        """Returns other paths that the user may have meant, if the requested one has no history."""
        if self.place is None or self.histories or self.moved_to:
            return []
        namesakes = find_namesakes(self._profile, self.place, self._moves)
        return [namesake.display(self._catalog.platform) for namesake in namesakes]

    def single_history(self) -> FileHistory:
        """Returns the requested file's history. Raises if the path is a folder or has none."""
        if self.is_folder:
            raise UsageError(
                f"{self.display_path} is a folder. Name one file to choose a version of it."
            )
        self.require_history()
        return self.histories[0]

    def require_history(self) -> None:
        """Raises an error that says what to try next, unless the requested path has a history."""
        if self.histories:
            return
        command = self._profile.layout.command
        if self.place is None:
            raise CursorkitError("Cursor kept no text without its file's name.")
        if moved := self.moved_to:
            raise CursorkitError(
                f"{self.display_path} was migrated. See: {command('files', moved)}"
            )
        if self.chats_only:
            problem = f"This data has no version of {self.display_path}. {CHATS_ONLY}"
        else:
            problem = f"Cursor kept no version of {self.display_path}."
        if namesakes := self.namesakes():
            raise CursorkitError(
                f"{problem} There are versions of {first_few(namesakes)}. Give that path. If the "
                f"folder was renamed or moved, its history follows after: {command('migrate')}"
            )
        parent = self._catalog.display(self.place.parent)
        raise CursorkitError(f"{problem} Check the path with: {command('files', parent)}")

    def find_version(self, name: str) -> DistinctText:
        """Returns the version named by an id, the start of an id, or `newest`. Raises otherwise."""
        history = self.single_history()
        if name.lower() == NEWEST and (newest := history.newest()):
            return history.version_of(newest)
        matching = [
            version
            for version in history.versions
            if name and version.text.sha256.startswith(name.lower())
        ]
        if len(matching) == 1:
            return matching[0]
        if matching:
            raise CursorkitError(
                f"'{name}' begins several versions: {first_few(map(version_id, matching))}."
            )
        list_command = self._profile.layout.command("files", self.display_path or "--unnamed")
        raise CursorkitError(f"There is no version '{name}'. To list them: {list_command}")

    def read(self, version: DistinctText) -> bytes:
        """Reads a version's bytes again from where Cursor stored them."""
        _, data = next(self.gatherer.fetch_texts([version.text.sha256]))
        return data

    def file_on_disk(self, place: Location | None) -> Path | None:
        """Returns where to look for a file: on this machine, or in a home directory given as data.

        Returns None if the file is out of reach.
        """
        folders = self._catalog.folders
        layout = self._profile.layout
        if place is None or "\0" in place.path:
            return None
        file = folders.inside_data(place)
        if file and (folders.is_local or is_within(file, layout.home or layout.root)):
            return file
        return None

    def _hash_on_disk(self, history: FileHistory) -> str | None:
        """Returns the SHA-256 of the file on disk, or None if the file can't be read.

        Returns an empty string, without hashing, if no version has the file's size.
        """
        file = self.file_on_disk(history.place)
        try:
            if file is None or not file.is_file():
                return None
            size = file.stat().st_size
            if any(version.text.size == size for version in history.versions):
                return hash_file(file)
            return ""
        except OSError:
            return None

    def is_on_disk(self, history: FileHistory, version: DistinctText) -> bool:
        """Returns True if the file on disk holds exactly this version now."""
        return self._disk_digest(history) == version.text.sha256

    def summarise(self, history: FileHistory) -> KnownFile:
        """Summarises a file's history, and compares its newest version with the file on disk."""
        newest_sighting = history.newest()
        newest = history.version_of(newest_sighting) if newest_sighting else None
        state = OnDisk.UNKNOWN
        if self._catalog.folders.status(history.place) is FolderStatus.MISSING:
            state = OnDisk.MISSING
        elif newest and self._disk_digest(history) is not None:
            state = OnDisk.SAME if self.is_on_disk(history, newest) else OnDisk.DIFFERENT
        change = history.last_prompted_change
        before = None
        if change and change.before.text and not change.has_later_prompt:
            before = history.version_of(change.before)
        may_hold_newest = state in (OnDisk.SAME, OnDisk.UNKNOWN) and not history.is_deleted
        return KnownFile(
            path=self.path_of(history) or "",
            name=self.name_of(history),
            on_disk=state,
            versions=sum(1 for version in history.versions if version.is_whole),
            newest=version_id(newest) if newest else None,
            time=newest.dating_sighting.moment.time if newest else _latest_time(history),
            deleted=history.is_deleted,
            overwritten=bool(may_hold_newest and newest and history.version_replaced_by(newest)),
            before_prompt=version_id(before) if before else None,
            before_prompt_at=change.start if change and before else None,
        )

    @cached_property
    def _masker(self) -> Masker:
        """Returns the masker of secrets, which is built only when it is first needed."""
        return Masker()

    def excerpt(self, text: str | None) -> str | None:
        """Returns the start of a text with its secrets masked, or None if there is no text."""
        return self._masker.excerpt(text.strip(), _MAX_EXCERPT_LENGTH) if text else None

    def describe_versions(
        self, history: FileHistory, versions: Iterable[DistinctText]
    ) -> list[FileVersion]:
        """Builds the result entry for each of the given versions of a file."""
        return [self._describe_version(history, version) for version in versions]

    def _describe_version(self, history: FileHistory, version: DistinctText) -> FileVersion:
        """Builds the result entry for one version, with the chat and prompt that it came from."""
        moment = version.dating_sighting.moment
        best = version.best_sighting
        chat = self._catalog.conversations.get(moment.chat_id or "")
        return FileVersion(
            id=version_id(version),
            path=self.path_of(history),
            time=moment.time,
            bytes=version.text.size,
            sha256=version.text.sha256,
            grade=best.grade,
            source=version.dating_sighting.source,
            conversation_id=moment.chat_id or None,
            title=self.excerpt(chat.title if chat else None),
            message_id=moment.message_id,
            prompt=self.excerpt(moment.prompt),
            applied=version.applied,
            on_disk=self.is_on_disk(history, version),
            sources=list(dict.fromkeys(sighting.source for sighting in version.sightings)),
            stored_in=best.stored_in,
            notes=list(best.notes),
        )


def _latest_time(history: FileHistory) -> datetime | None:
    """Returns the latest stored time of any version of a file, lost versions included."""
    sightings = [version.dating_sighting for version in history.versions] + history.lost
    times = [sighting.moment.time for sighting in sightings if sighting.moment.time]
    return max(times, default=None)


def list_file_versions(
    profile: Profile,
    path: str | os.PathLike[str] | None = ".",
    *,
    everywhere: bool = False,
    containing: str = "",
    show: str | None = None,
    diff: str | None = None,
    against: str | None = None,
) -> FileVersions:
    """Lists the earlier versions of a file or a folder's files, or with no path the unnamed texts.

    `show` and `diff` take a version's id, and fill `text`. The diff is to the version `against`,
    or else to the file on disk. Bytes that are not UTF-8 are in `text` as surrogate escapes.
    """
    if show is not None and diff is not None:
        raise UsageError("Give either --show or --diff.")
    if against is not None and diff is None:
        raise UsageError("--against goes with --diff.")
    if containing and path is not None:
        raise UsageError("--containing goes with --unnamed.")
    lookup = PathLookup(profile, path, everywhere=everywhere, containing=containing)
    if show is None and diff is None:
        return _list_all_versions(lookup)
    chosen = [lookup.find_version(name) for name in (show, diff, against) if name is not None]
    for version in chosen:
        if not version.is_whole:
            reason = version.best_sighting.notes[0]
            profile.warnings.add(f"Version {version_id(version)} is partial. {reason}")
        if version.applied is False:
            profile.warnings.add(f"Version {version_id(version)} was never applied.")
    text = _diff(lookup, *chosen) if show is None else to_text(lookup.read(chosen[0]))
    history = lookup.single_history()
    return FileVersions(
        path=lookup.display_path,
        is_folder=False,
        files=[lookup.summarise(history)] if lookup.place else [],
        versions=lookup.describe_versions(history, chosen),
        lost=[],
        searched_everywhere=lookup.gatherer.searched_everywhere,
        text=text,
        chats_only=lookup.chats_only,
    )


def _list_all_versions(lookup: PathLookup) -> FileVersions:
    """Builds the result that lists every file, version and lost version that a lookup found."""
    histories = lookup.histories
    versions = []
    for history in histories:
        versions += lookup.describe_versions(history, history.versions)
    if lookup.place is None:
        versions = _with_first_lines(lookup, versions)
    files = [lookup.summarise(history) for history in histories if history.place]
    files.sort(key=lambda file: file.time or LONG_AGO, reverse=True)
    files.sort(key=_urgency)
    lost = [
        LostVersion(
            path=lookup.path_of(history),
            time=sighting.moment.time,
            source=sighting.source,
            conversation_id=sighting.moment.chat_id or None,
            reason=sighting.problem or "",
            stored_in=sighting.stored_in,
        )
        for history in histories
        for sighting in reversed(history.lost)
    ]
    return FileVersions(
        path=lookup.display_path,
        is_folder=lookup.is_folder,
        files=files,
        versions=versions,
        lost=lost,
        searched_everywhere=lookup.gatherer.searched_everywhere,
        moved_to=lookup.moved_to,
        namesakes=lookup.namesakes(),
        chats_only=lookup.chats_only,
    )


def _with_first_lines(lookup: PathLookup, versions: list[FileVersion]) -> list[FileVersion]:
    """Returns the versions with the masked first line of each one's text filled in."""
    first_lines = {}
    for digest, data in lookup.gatherer.fetch_texts(version.sha256 for version in versions):
        excerpt = lookup.excerpt(to_text(data[:_FIRST_LINE_BYTES])) or ""
        first_lines[digest] = excerpt.partition("\n")[0].strip()
    return [replace(version, first_line=first_lines[version.sha256]) for version in versions]


def _urgency(file: KnownFile) -> tuple[int, bool, bool]:
    """Returns a sort key that puts first the files that a user most likely wants to restore."""
    if file.on_disk is OnDisk.MISSING:
        group = 0
    elif file.on_disk is OnDisk.DIFFERENT:
        group = 1
    elif file.overwritten:
        group = 2
    elif file.on_disk is OnDisk.UNKNOWN:
        group = 3
    else:
        group = 4
    return group, not file.versions, not file.deleted


def _diff(lookup: PathLookup, old: DistinctText, new: DistinctText | None = None) -> str:
    """Returns a unified diff from one version to another, or else to the file on disk."""
    name = lookup.name_of(lookup.single_history()) or "unnamed"
    if new:
        data = lookup.read(new)
        label = version_id(new)
    elif (file := lookup.file_on_disk(lookup.place)) and os.path.lexists(file):
        data = read_small(file)
        label = "on disk"
    elif lookup.place and lookup.summarise(lookup.single_history()).on_disk is OnDisk.MISSING:
        data = b""
        label = "missing"
    else:
        raise CursorkitError(
            f"{lookup.display_path or 'That text'} is not here. Give another version to --against."
        )
    return unified_diff(lookup.read(old), data, f"{name}\t{version_id(old)}", f"{name}\t{label}")
