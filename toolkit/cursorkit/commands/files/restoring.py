"""Chooses a version of each file, and writes it to a new place."""

import os
import re
import shutil
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.commands.files.history import DistinctText, FileHistory
from cursorkit.commands.files.listing import PathLookup, version_id
from cursorkit.commands.files.model import (
    CHATS_ONLY,
    Omission,
    OmittedFile,
    Restoration,
    WrittenFile,
)
from cursorkit.errors import CursorkitError, UsageError, explain_os_error
from cursorkit.format.file_versions.model import FileSighting
from cursorkit.sources.layout import Layout
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.copying import create_private
from cursorkit.system.files import absolute_path, is_within
from cursorkit.system.hashing import hash_file
from cursorkit.text.wording import count

# On Windows these would name a device, a stream, a drive, or another file.
_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f<>:"\\|?*]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)',
    re.IGNORECASE,
)


class NotWrittenError(Exception):
    def __init__(self, kind: Omission, reason: str) -> None:
        super().__init__(reason.rstrip("."))
        self.kind = kind


def is_plain_name(name: str, *, on_windows: bool = os.name == "nt") -> bool:
    if name in ("", ".", "..") or "\0" in name or "/" in name:
        return False
    return not (on_windows and _NOT_ON_WINDOWS.search(name))


def check_destination(layout: Layout, target: Path, *, is_folder: bool) -> None:
    if not is_folder and os.path.isdir(target):
        raise CursorkitError(f"{target} is a directory. For one file, name a new file in it.")
    if not is_folder and os.path.lexists(target):
        raise CursorkitError(f"{target} exists, and restore never overwrites. Name a new file.")
    require_output_directory(layout, target if is_folder else target.parent)


class RestoreTarget:
    def __init__(self, layout: Layout, root: Path) -> None:
        self._layout, self._root = layout, root
        self._prepare = cache(self._make_directory)

    def write(self, names: list[str], staged: Path) -> Path:
        """With no names, the root is the file. `staged` is named by its SHA-256."""
        if not all(map(is_plain_name, names)):
            raise NotWrittenError(Omission.UNWRITABLE, "its name is not valid on this system")
        file = self._root.joinpath(*names)
        try:
            if names and not is_within(file.parent, self._root):
                raise NotWrittenError(Omission.UNWRITABLE, "a symlink would lead out of DEST")
            if not os.path.lexists(file):
                self._prepare(file.parent)
                _create(file, staged)
                if hash_file(file) != staged.name:
                    raise NotWrittenError(
                        Omission.UNWRITABLE, f"{file} reads back wrong. Delete it"
                    )
                return file
            if file.is_file() and hash_file(file) == staged.name:
                raise NotWrittenError(Omission.ALREADY_THERE, "it is there already")
        except OSError as error:
            raise NotWrittenError(Omission.UNWRITABLE, explain_os_error(error, file)) from error
        except (CursorkitError, UnicodeError) as error:
            raise NotWrittenError(Omission.UNWRITABLE, str(error)) from error
        raise NotWrittenError(Omission.EXISTS, "another file is there, and is never overwritten")

    def _make_directory(self, directory: Path) -> None:
        require_output_directory(self._layout, directory)
        disk.make_private_directories(directory)


def _create(file: Path, staged: Path) -> None:
    with disk.atomic_write(file, private=True) as pending:
        shutil.copyfile(staged, pending.temporary)
        disk.sync(pending.temporary)
        try:
            os.link(pending.temporary, file)  # unlike a rename, it fails if the name is taken
            pending.path = None
        except OSError:
            if os.path.lexists(file):
                raise
            # This file system has no hard links, so the file is renamed into place.


@dataclass
class _Choice:
    history: FileHistory
    text: DistinctText
    cautions: list[str] = field(default_factory=list)
    was_on_disk: bool = False
    alternative: str | None = None
    first_found: bool = False


def restore_files(
    profile: Profile,
    path: str | os.PathLike[str] | None,
    to: str | os.PathLike[str],
    *,
    version: str | None = None,
    at: datetime | None = None,
    everywhere: bool = False,
) -> Restoration:
    """Write a version of a file to the new file `to`, or a folder's files under the directory `to`.

    By default each file's newest whole version. No file is overwritten, and no partial text is
    written. With no path, `version` names an unnamed text.
    """
    if version is not None and at is not None:
        raise UsageError("Give either --version or --at.")
    if path is None and version is None:
        raise UsageError("An unnamed text has only its id. Give that to --version.")
    if not os.fspath(to):
        raise UsageError("DEST is empty. Name a new file, or a directory for a folder.")
    at = at.replace(tzinfo=UTC) if at and not at.tzinfo else at
    lookup, target = PathLookup(profile, path, everywhere=everywhere), absolute_path(to)
    lookup.require_any()
    result = Restoration(
        lookup.shown,
        target,
        lookup.is_folder,
        at,
        [],
        [],
        lookup.gathering.searched_everywhere,
        lookup.chats_only,
    )
    choices = []
    for history in lookup.histories:
        try:
            choices.append(_choose(history, at) if version is None else _named(lookup, version))
        except NotWrittenError as error:
            _omit(profile, lookup, result, history, error)
    check_destination(profile.layout, target, is_folder=lookup.is_folder)
    staged = _stage(profile, lookup, choices)
    destination = RestoreTarget(profile.layout, target)
    for done, choice in enumerate(choices, 1):
        history, text = choice.history, choice.text
        try:
            file = destination.write(lookup.segments(history), staged / text.text.sha256)
        except NotWrittenError as error:
            _omit(profile, lookup, result, history, error)
            continue
        replaced, change = history.replaced_by(text), history.last_prompted
        result.written.append(
            WrittenFile(
                file,
                version_id(text),
                text.best.grade,
                lookup.path_of(history),
                text.seen.moment.time,
                text.text.size,
                choice.was_on_disk,
                list(text.best.notes),
                choice.cautions,
                choice.alternative,
                choice.first_found,
                version_id(replaced) if replaced else None,
                change.start if change and replaced else None,
            )
        )
        profile.progress("Writing files", done, len(choices))
    return result


def _stage(profile: Profile, lookup: PathLookup, choices: list[_Choice]) -> Path:
    """All is read and proven first, since a run that must start again may not have written."""
    directory = profile.reader.scratch.new_path("versions")
    directory.mkdir()
    for choice in choices:
        choice.was_on_disk = lookup.is_on_disk(choice.history, choice.text)
    for digest, data in lookup.gathering.texts({each.text.text.sha256 for each in choices}):
        with create_private(directory / digest) as file:
            file.write(data)
    profile.reader.check_unchanged()
    return directory


def _omit(
    profile: Profile,
    lookup: PathLookup,
    result: Restoration,
    history: FileHistory,
    error: NotWrittenError,
) -> None:
    if not lookup.is_folder:
        listing = profile.layout.command("files", lookup.shown or "--unnamed")
        advice = "" if error.kind is Omission.UNWRITABLE else f" See: {listing}"
        scope = f" {CHATS_ONLY}" if advice and lookup.chats_only else ""
        raise CursorkitError(
            f"Can't restore {lookup.shown or 'that text'}: {error}.{scope}{advice}"
        )
    path, name = lookup.path_of(history) or "", lookup.name_of(history)
    result.omitted.append(OmittedFile(path, name, error.kind, str(error)))
    if error.kind is Omission.UNWRITABLE:  # which makes the result partial
        profile.warnings.add_unreadable(Path(name), f"Not written: {name}: {error}.")


def _named(lookup: PathLookup, name: str) -> _Choice:
    text = lookup.find(name)
    if not text.is_whole:
        raise NotWrittenError(
            Omission.PARTIAL,
            f"version {version_id(text)} is partial. {text.best.notes[0]} `files --show` prints it",
        )
    cautions = ["It was proposed and never applied."] if text.applied is False else []
    return _Choice(lookup.only(), text, cautions)


def _choose(history: FileHistory, at: datetime | None) -> _Choice:
    seen = history.at(at) if at else history.newest()
    is_known_then = bool(seen and at and seen.moment.not_before and seen.order[0] <= at)
    other = history.found_after(seen) if seen and is_known_then else None
    other_id = version_id(history.text_of(other)) if other else None
    if seen and seen.is_absence and at and not history.missed(seen, at):
        unless = f", unless it was already {other_id}, found {_when(other)}" if other else ""
        raise NotWrittenError(Omission.DID_NOT_EXIST, f"it did not exist then{unless}")
    if seen is None or seen.is_absence:
        raise _why_not(history, at)
    choice = _Choice(history, history.text_of(seen), alternative=other_id)
    if other:
        choice.cautions.append(
            f"This may be out of date. The file had other text ({other_id}) {_when(other)}, and "
            "nothing records when that was written."
        )
    if missed := history.missed(seen, at):
        edits = count(len(missed), "later edit")
        choice.cautions.append(f"No whole text is stored of {edits}, the last {_when(missed[-1])}.")
    choice.first_found = bool(at and not is_known_then and not history.before_prompt_at(at))
    if at and seen.moment.time is None and not choice.first_found:
        choice.cautions.append("Its time is not recorded, only its place in its chat.")
    undated = [
        each
        for each in history.texts
        if each.is_whole and each.applied is not False and each is not choice.text
        if each.seen.moment.not_before is None
    ]
    if undated:
        choice.cautions.append(f"{count(len(undated), 'undated version')} may be newer.")
    return choice


def _when(seen: FileSighting) -> str:
    time = seen.moment.time
    return f"at {time:%Y-%m-%d %H:%M:%S} UTC" if time else "at an unknown time"


def _why_not(history: FileHistory, at: datetime | None) -> NotWrittenError:
    if at and history.newest():
        return NotWrittenError(
            Omission.NO_TEXT,
            "no whole version is known for that time, only from after the agent changed it",
        )
    if any(each.is_whole for each in history.texts):
        return NotWrittenError(Omission.NEVER_APPLIED, "its only whole versions were never applied")
    if history.texts:
        return NotWrittenError(Omission.PARTIAL, "only parts of it are stored")
    return NotWrittenError(Omission.NO_TEXT, history.lost[-1].problem or "")
