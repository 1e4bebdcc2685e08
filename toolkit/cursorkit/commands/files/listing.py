"""Lists the versions of a file or of a folder's files, and gives one version's text or diff."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from cursorkit.change.journal import list_journals
from cursorkit.chats.profile import Profile
from cursorkit.commands.files.gathering import VersionGatherer, find_namesakes
from cursorkit.commands.files.history import DistinctText, FileHistory, histories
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
from cursorkit.text.wording import some

ID_LENGTH = 12
NEWEST = "newest"
_LONGEST_PROMPT = 200


def version_id(text: DistinctText) -> str:
    return text.text.sha256[:ID_LENGTH]


def _journalled_moves(profile: Profile) -> list[PastMove]:
    moves = []
    for journal in list_journals(profile.layout):
        if not (journal.is_in_effect and journal.is_readable):
            continue
        chats = {chat.id for chat in journal.intent.chats}
        pairs = [(parse_uri(old), parse_uri(new)) for old, new in journal.intent.path_pairs]
        made = [PastMove(a, b, journal.header.started_at, chats) for a, b in pairs if a and b]
        moves += sorted(made, key=lambda move: -len(move.old.segments))
    return moves


class PathLookup:
    """With no path, of the texts that nothing names."""

    def __init__(
        self,
        profile: Profile,
        path: str | os.PathLike[str] | None,
        *,
        everywhere: bool = False,
        containing: str = "",
    ) -> None:
        self._profile, self._catalog = profile, profile.catalog
        self.place = None if path is None else self._catalog.folders.parse(os.fspath(path))
        self.shown = self._catalog.display(self.place)
        self.chats_only = profile.layout.kind in (DataKind.ARCHIVE, DataKind.FILE)
        self.gathering = VersionGatherer(profile, to_bytes(containing))
        self._moves = _journalled_moves(profile)
        self._disk_digest = cache(self._hash_on_disk)
        if self.place:
            self.gathering.add_place(self.place, self._moves, everywhere=everywhere)
        else:
            self.gathering.add_unnamed()
        found = histories(self.gathering.sightings, self._catalog.platform)
        own, under = (
            [e for e in found if bool(self.segments(e)) is is_under] for is_under in (False, True)
        )
        file = self.file_on_disk(self.place)
        is_directory = file is not None and os.path.isdir(file)
        # A path can have been a file at one time and a folder at another.
        is_file = any(each.texts for each in own) and not (under and is_directory)
        is_project = self.place is not None and bool(self._catalog.workspaces_under(self.place))
        self.is_folder = not is_file and (bool(under) or is_directory or is_project)
        self.histories = under if self.is_folder else own

    def segments(self, history: FileHistory) -> list[str]:
        """Of its path within the folder that was asked for."""
        return (
            history.place.segments[len(self.place.segments) :]
            if self.place and history.place
            else []
        )

    def name_of(self, history: FileHistory) -> str:
        return "/".join(self.segments(history)) or (history.place.name if history.place else "")

    def path_of(self, history: FileHistory) -> str | None:
        return self._catalog.display(history.place)

    @property
    def moved_to(self) -> str | None:
        moves = MoveHistory(self._moves, self._catalog.platform)
        now = self.place and moves.today(self.place, Conversation(""), None, is_link=False)
        return None if self.histories or now == self.place else self._catalog.display(now)

    def namesakes(self) -> list[str]:
        if self.place is None or self.histories or self.moved_to:
            return []
        found = find_namesakes(self._profile, self.place, self._moves)
        return [each.display(self._catalog.platform) for each in found]

    def only(self) -> FileHistory:
        """Raises unless the path is a file with a history."""
        if self.is_folder:
            raise UsageError(f"{self.shown} is a folder. Name one file to choose a version of it.")
        self.require_any()
        return self.histories[0]

    def require_any(self) -> None:
        if self.histories:
            return
        command = self._profile.layout.command
        if self.place is None:
            raise CursorkitError("Cursor kept no text that nothing names.")
        if moved := self.moved_to:
            raise CursorkitError(f"{self.shown} was migrated. See: {command('files', moved)}")
        absent = (
            f"This data has no version of {self.shown}. {CHATS_ONLY}"
            if self.chats_only
            else f"Cursor kept no version of {self.shown}."
        )
        if namesakes := self.namesakes():
            raise CursorkitError(
                f"{absent} There are versions of {some(namesakes)}. Give that path. If the folder "
                f"was renamed or moved, its history follows after: {command('migrate')}"
            )
        parent = self._catalog.display(self.place.parent)
        raise CursorkitError(f"{absent} Check the path with: {command('files', parent)}")

    def find(self, name: str) -> DistinctText:
        """By its id, the start of that, or `newest`."""
        history = self.only()
        if name == NEWEST and (seen := history.newest()):
            return history.text_of(seen)
        found = [
            each for each in history.texts if name and each.text.sha256.startswith(name.lower())
        ]
        if len(found) == 1:
            return found[0]
        if found:
            raise CursorkitError(
                f"'{name}' begins several versions: {some(map(version_id, found))}."
            )
        listing = self._profile.layout.command("files", self.shown or "--unnamed")
        raise CursorkitError(f"There is no version '{name}'. To list them: {listing}")

    def read(self, text: DistinctText) -> bytes:
        return next(self.gathering.texts([text.text.sha256]))[1]

    def file_on_disk(self, place: Location | None) -> Path | None:
        """Where to look for it: on this machine, or in a home directory that was handed over."""
        folders, layout = self._catalog.folders, self._profile.layout
        if place is None or "\0" in place.path or not (file := folders.inside_data(place)):
            return None
        return file if folders.is_local or is_within(file, layout.home or layout.root) else None

    def _hash_on_disk(self, history: FileHistory) -> str | None:
        """Empty if the file is there and is none of the versions."""
        file = self.file_on_disk(history.place)
        try:
            if file is None or not file.is_file():
                return None
            size = file.stat().st_size
            return hash_file(file) if any(each.text.size == size for each in history.texts) else ""
        except OSError:
            return None

    def is_on_disk(self, history: FileHistory, text: DistinctText) -> bool:
        return self._disk_digest(history) == text.text.sha256

    def summary(self, history: FileHistory) -> KnownFile:
        newest = history.text_of(seen) if (seen := history.newest()) else None
        state = OnDisk.UNKNOWN
        if self._catalog.folders.status(history.place) is FolderStatus.MISSING:
            state = OnDisk.MISSING
        elif newest and self._disk_digest(history) is not None:
            state = OnDisk.SAME if self.is_on_disk(history, newest) else OnDisk.DIFFERENT
        times = (each.moment.time for each in (*(t.seen for t in history.texts), *history.lost))
        change = history.last_prompted
        before = history.text_of(change.before) if change and change.before.text else None
        is_present = state in (OnDisk.SAME, OnDisk.UNKNOWN) and not history.is_deleted
        return KnownFile(
            self.path_of(history) or "",
            self.name_of(history),
            state,
            sum(each.is_whole for each in history.texts),
            version_id(newest) if newest else None,
            newest.seen.moment.time if newest else max(filter(None, times), default=None),
            history.is_deleted,
            bool(is_present and newest and history.replaced_by(newest)),
            version_id(before) if before else None,
            change.start if change and before else None,
        )

    @cached_property
    def _mask(self) -> Masker:
        return Masker()

    def excerpt(self, text: str | None) -> str | None:
        return self._mask.excerpt(text.strip(), _LONGEST_PROMPT) if text else None

    def versions(self, history: FileHistory, texts: Iterable[DistinctText]) -> list[FileVersion]:
        return [self._version(history, text) for text in texts]

    def _version(self, history: FileHistory, text: DistinctText) -> FileVersion:
        moment, best = text.seen.moment, text.best
        chat = self._catalog.conversations.get(moment.chat_id or "")
        return FileVersion(
            id=version_id(text),
            path=self.path_of(history),
            time=moment.time,
            bytes=text.text.size,
            sha256=text.text.sha256,
            grade=best.grade,
            source=text.seen.source,
            conversation_id=moment.chat_id or None,
            title=self.excerpt(chat.title if chat else None),
            message_id=moment.message_id,
            prompt=self.excerpt(moment.prompt),
            applied=text.applied,
            on_disk=self.is_on_disk(history, text),
            sources=list(dict.fromkeys(each.source for each in text.sightings)),
            stored_in=best.stored_in,
            notes=list(best.notes),
        )


_FIRST_BYTES = 2000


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
    """The earlier versions of a file, or of a folder's files. With no path, the unnamed texts.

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
        return _listing(lookup)
    chosen = [lookup.find(name) for name in (show, diff, against) if name is not None]
    for each in chosen:
        if not each.is_whole:
            profile.warnings.add(f"Version {version_id(each)} is partial. {each.best.notes[0]}")
        if each.applied is False:
            profile.warnings.add(f"Version {version_id(each)} was never applied.")
    text = _diff(lookup, *chosen) if show is None else to_text(lookup.read(chosen[0]))
    history = lookup.only()
    files = [lookup.summary(history)] if lookup.place else []
    versions, searched = lookup.versions(history, chosen), lookup.gathering.searched_everywhere
    return FileVersions(
        lookup.shown, False, files, versions, [], searched, text=text, chats_only=lookup.chats_only
    )


def _listing(lookup: PathLookup) -> FileVersions:
    found = lookup.histories
    versions = [version for each in found for version in lookup.versions(each, each.texts)]
    if lookup.place is None:
        lines = {
            digest: lookup.excerpt(to_text(data[:_FIRST_BYTES]))
            for digest, data in lookup.gathering.texts(each.sha256 for each in versions)
        }
        versions = [
            replace(v, first_line=(lines[v.sha256] or "").partition("\n")[0].strip())
            for v in versions
        ]
    files = [lookup.summary(each) for each in found if each.place]
    files.sort(key=lambda file: file.time or LONG_AGO, reverse=True)
    files.sort(key=_urgency)
    lost = [
        LostVersion(
            lookup.path_of(history),
            seen.moment.time,
            seen.source,
            seen.moment.chat_id or None,
            seen.problem or "",
            seen.stored_in,
        )
        for history in found
        for seen in reversed(history.lost)
    ]
    searched = lookup.gathering.searched_everywhere
    return FileVersions(
        lookup.shown,
        lookup.is_folder,
        files,
        versions,
        lost,
        searched,
        lookup.moved_to,
        namesakes=lookup.namesakes(),
        chats_only=lookup.chats_only,
    )


def _urgency(file: KnownFile) -> tuple[int, bool, bool]:
    groups = [file.on_disk is OnDisk.MISSING, file.on_disk is OnDisk.DIFFERENT, file.overwritten]
    group = [*groups, file.on_disk is OnDisk.UNKNOWN, True].index(True)
    return group, not file.versions, not file.deleted


def _diff(lookup: PathLookup, old: DistinctText, new: DistinctText | None = None) -> str:
    name = lookup.name_of(lookup.only()) or "unnamed"
    if new:
        data, label = lookup.read(new), version_id(new)
    elif (file := lookup.file_on_disk(lookup.place)) and os.path.lexists(file):
        data, label = read_small(file), "on disk"
    elif lookup.place and lookup.summary(lookup.only()).on_disk is OnDisk.MISSING:
        data, label = b"", "missing"
    else:
        raise CursorkitError(
            f"{lookup.shown or 'That text'} is not here. Give another version to --against."
        )
    return unified_diff(lookup.read(old), data, f"{name}\t{version_id(old)}", f"{name}\t{label}")
