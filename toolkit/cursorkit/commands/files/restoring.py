"""Chooses a version of each file, and writes it to a new place or to its own."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from itertools import chain
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.commands.files.history import DistinctText, FileHistory
from cursorkit.commands.files.last_prompt import (
    LastPrompt,
    find_last_prompt,
)
from cursorkit.commands.files.listing import NEWEST, PathLookup, version_id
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
from cursorkit.system.files import absolute_path, is_within, real_path
from cursorkit.system.hashing import hash_file
from cursorkit.text.dates import Clock
from cursorkit.text.wording import count, first_few

# On Windows, a name that matches this would mean a device, a stream, a drive, or another file.
_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f<>:"\\|?*]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)',
    re.IGNORECASE,
)
_KEPT_SUFFIX = ".before-restore"
_MADE_BY_PROMPT = "the last prompt made it, so it has no earlier text"


class NotWrittenError(Exception):
    """Says why one file is not restored. The other files of a folder are still written."""

    def __init__(self, kind: Omission, reason: str) -> None:
        super().__init__(reason.rstrip("."))
        self.kind = kind


def is_plain_name(name: str, *, on_windows: bool = os.name == "nt") -> bool:
    """Returns True if a path segment can only name an ordinary entry of its own directory."""
    if name in ("", ".", "..") or "\0" in name or "/" in name:
        return False
    return not (on_windows and _NOT_ON_WINDOWS.search(name))


def check_destination(layout: Layout, to: str | os.PathLike[str], *, is_folder: bool) -> None:
    """Raises unless a file, or a folder's files, may be restored to the path `to`."""
    target = absolute_path(to)
    if not is_folder and os.fspath(to).endswith(("/", os.sep)):
        raise CursorkitError(f"{to} names a directory. For one file, name a new file in it.")
    if not is_folder and os.path.isdir(target):
        raise CursorkitError(f"{target} is a directory. For one file, name a new file in it.")
    if not is_folder and os.path.lexists(target):
        raise CursorkitError(
            f"{target} exists, and restore never overwrites. Name a new file, or give --in-place."
        )
    require_output_directory(layout, target if is_folder else target.parent)


class RestoreTarget:
    """Writes restored files at or under one root path, and never loses a file that is there."""

    def __init__(self, layout: Layout, root: Path, *, in_place: bool) -> None:
        self._layout = layout
        self._root = root
        self._in_place = in_place
        self._make_directory_once = cache(self._make_directory)

    def write(
        self, segments: list[str], staged: Path, original: Path | None
    ) -> tuple[Path, Path | None]:
        """Copies a staged file to a path under the root, and verifies the copy.

        With no segments, the root itself is the file. `staged` is named by its SHA-256. The copy
        gets the mode of `original`, if that exists. Returns its path, and that of any file which
        has made way for it.
        """
        if not all(map(is_plain_name, segments)):
            raise NotWrittenError(Omission.UNWRITABLE, "its name is not valid on this system")
        file = self._root.joinpath(*segments)
        try:
            if segments and not is_within(file.parent, self._root):
                raise NotWrittenError(Omission.UNWRITABLE, "a symlink would lead out of DEST")
            if not os.path.lexists(file):
                self._make_directory_once(file.parent)
                _create_without_overwriting(file, staged, self._mode_like(original))
                return _verified(file, staged.name), None
            if file.is_file() and hash_file(file) == staged.name:
                raise NotWrittenError(
                    Omission.ALREADY_THERE, "the text to restore is there already"
                )
            if self._in_place and file.is_file():
                require_output_directory(self._layout, real_path(file).parent)
                return file, _replace_keeping(file, staged)
        except OSError as error:
            raise NotWrittenError(Omission.UNWRITABLE, explain_os_error(error, file)) from error
        except (CursorkitError, UnicodeError) as error:
            raise NotWrittenError(Omission.UNWRITABLE, str(error)) from error
        if self._in_place:
            raise NotWrittenError(Omission.UNWRITABLE, "something that is no file is in its place")
        raise NotWrittenError(Omission.EXISTS, "another file is there, and is never overwritten")

    def _make_directory(self, directory: Path) -> None:
        """Checks that output may go into a directory, and creates it."""
        require_output_directory(self._layout, directory)
        if self._layout.is_evidence:
            disk.make_private_directories(directory)
        else:
            directory.mkdir(parents=True, exist_ok=True)

    def _mode_like(self, original: Path | None) -> int:
        """Returns the mode for a new file: the original's or the usual one. Evidence is private."""
        if self._layout.is_evidence:
            return 0o600
        if original and os.path.isfile(original):
            return original.stat().st_mode & 0o777 | 0o600
        return disk.usual_file_mode()


def _verified(file: Path, digest: str) -> Path:
    """Returns a file's path, or raises `NotWrittenError` unless it has this SHA-256."""
    if hash_file(file) != digest:
        raise NotWrittenError(Omission.UNWRITABLE, f"{file} reads back wrong. Delete it")
    return file


def _replace_keeping(file: Path, staged: Path) -> Path:
    """Gives a file the staged content, once a checked copy lies beside it. Returns that copy."""
    suffixes = chain([_KEPT_SUFFIX], (f"{_KEPT_SUFFIX}-{number}" for number in itertools.count(2)))
    names = (file.with_name(file.name + suffix) for suffix in suffixes)
    kept = next(name for name in names if not os.path.lexists(name))
    _create_without_overwriting(kept, file, file.stat().st_mode & 0o777)
    with disk.atomic_write(file) as pending:
        shutil.copyfile(staged, pending.temporary)
        _verified(pending.temporary, staged.name)
        _verified(kept, hash_file(file))
    return kept


def _create_without_overwriting(file: Path, staged: Path, mode: int) -> None:
    """Creates `file` atomically as a copy of `staged`, and raises if its name is taken."""
    with disk.atomic_write(file, private=True) as pending:
        shutil.copyfile(staged, pending.temporary)
        disk.sync(pending.temporary)
        with suppress(OSError):  # some file systems have no modes
            pending.temporary.chmod(mode | 0o600)
        try:
            os.link(pending.temporary, file)  # unlike a rename, it fails if the name is taken
            pending.path = None
        except OSError:
            if os.path.lexists(file):
                raise
            # This file system has no hard links, so the file is renamed into place.


@dataclass
class _Choice:
    """Holds the version chosen for one file, and what its `WrittenFile` will say about it."""

    history: FileHistory
    version: DistinctText
    cautions: list[str] = field(default_factory=list)
    was_on_disk: bool = False
    alternative: str | None = None
    first_found: bool = False
    is_before_prompt: bool = False
    is_previous: bool = False


def restore_files(
    profile: Profile,
    path: str | os.PathLike[str] | None,
    to: str | os.PathLike[str] | None = None,
    *,
    version: str | None = None,
    at: datetime | None = None,
    everywhere: bool = False,
    in_place: bool = False,
) -> Restoration:
    """Writes a version of a file to the new file `to`, or a folder's files into the directory `to`.

    By default it takes back what the last prompt did, and gives any other file its newest whole
    version. `in_place` writes to the file itself, and keeps the present one beside it. Nothing else
    is overwritten, and no partial text is written. With no path, `version` names an unnamed text.
    """
    _check_arguments(path, to, version, at, in_place)
    if at and not at.tzinfo:
        at = at.replace(tzinfo=UTC)
    lookup = PathLookup(profile, path, everywhere=everywhere)
    lookup.require_history()
    target = _own_place(profile, lookup) if to is None else absolute_path(to)
    is_default = version is None and at is None
    prompt = find_last_prompt(profile, lookup) if is_default else LastPrompt()
    result = Restoration(
        path=lookup.display_path,
        destination=target,
        is_folder=lookup.is_folder,
        at=at,
        searched_everywhere=lookup.gatherer.searched_everywhere,
        chats_only=lookup.chats_only,
        prompt=lookup.excerpt(prompt.moment.prompt) if prompt.to_take_back else None,
        prompt_ran_commands=prompt.has_commands and bool(prompt.to_take_back),
    )
    histories = lookup.histories
    if is_default and in_place and lookup.is_folder and target.exists():
        _require_clear_last_prompt(profile, lookup, prompt)
        histories = prompt.to_take_back
        for history, reason in _left_in_place(prompt):
            _report_omission(profile, lookup, result, history, reason)
    choices = []
    for history in histories:
        try:
            if history in prompt.to_take_back:
                choices.append(_choose_before_prompt(history, prompt))
            elif is_default and in_place and not lookup.is_folder:
                newest = _choose_by_time(history, None, profile.layout.clock)
                choices.append(_choose_other_than_present(lookup, prompt, newest, target))
            elif version is None or version.lower() == NEWEST:
                choices.append(_choose_by_time(history, at, profile.layout.clock))
            else:
                choices.append(_choose_by_id(lookup, version))
        except NotWrittenError as error:
            _report_omission(profile, lookup, result, history, error)
    if to is not None:
        check_destination(profile.layout, to, is_folder=lookup.is_folder)
    staging_directory = _stage_versions(profile, lookup, choices)
    destination = RestoreTarget(profile.layout, target, in_place=in_place)
    for done, choice in enumerate(choices, 1):
        staged = staging_directory / choice.version.text.sha256
        try:
            segments = lookup.relative_segments(choice.history)
            file, kept = destination.write(
                segments, staged, lookup.file_on_disk(choice.history.place)
            )
        except NotWrittenError as error:
            _report_omission(profile, lookup, result, choice.history, error)
            continue
        result.written.append(_describe_written(lookup, choice, file, kept))
        profile.progress("Writing files", done, len(choices))
    return result


def _check_arguments(
    path: object, to: str | os.PathLike[str] | None, version: str | None, at: object, in_place: bool
) -> None:
    """Raises `UsageError` unless the arguments of `restore_files` go together."""
    if in_place == (to is not None):
        raise UsageError("Give either --to DEST, or --in-place.")
    if version is not None and at is not None:
        raise UsageError("Give either --version or --at.")
    if not isinstance(at, datetime | None):
        raise UsageError("`at` takes a datetime.")
    if path is None and version is None:
        raise UsageError("An unnamed text has only its id. Give that to --version.")
    if to is not None and not os.fspath(to):
        raise UsageError("DEST is empty. Name a new file, or a directory for a folder.")
    if to == "-":
        raise UsageError("restore writes files. To print a version, use `cursorkit files --show`.")


def _own_place(profile: Profile, lookup: PathLookup) -> Path:
    """Returns the path to restore to in place. Raises unless it is one that may be written."""
    layout, folders, place = profile.layout, profile.catalog.folders, lookup.place
    if place and folders.is_local and not (place.is_remote or layout.is_frozen):
        path = folders.native(place)
        if layout.is_own or is_within(path, layout.home or layout.root):
            return path
    raise CursorkitError(
        f"--in-place writes only into the projects of the Cursor whose data is read, and "
        f"{lookup.display_path or 'an unnamed text'} is in none here. Give --to DEST."
    )


def _require_clear_last_prompt(profile: Profile, lookup: PathLookup, prompt: LastPrompt) -> None:
    """Raises unless it is clear which prompt to take back in a folder."""
    if names := list(dict.fromkeys(prompt.maybe_by_later_prompt)):
        list_command = profile.layout.command("files", lookup.display_path or ".")
        raise CursorkitError(
            "It is not clear which prompt to take back, so nothing was changed. A later prompt "
            f"than the last stored edit may have changed or removed {first_few(names)}, and Cursor "
            f"kept no text of that. Restore single files, or give --at TIME. See: {list_command}"
        )
    if not prompt.is_known:
        raise CursorkitError(
            f"No prompt is known to have changed a file in {lookup.display_path}. Give --at TIME, "
            "or name one file."
        )


def _left_in_place(prompt: LastPrompt) -> Iterator[tuple[FileHistory, NotWrittenError]]:
    """Yields each file that the last prompt changed and that stays as it is, with the reason."""
    for history in prompt.made:
        yield history, NotWrittenError(Omission.DID_NOT_EXIST, _MADE_BY_PROMPT)
    for history in prompt.saved_since:
        reason = "it was saved again after that prompt. Name it alone to restore it"
        yield history, NotWrittenError(Omission.CHANGED_SINCE, reason)
    for history in prompt.lost_since:
        reason = "it has gone since that prompt edited it. Name it alone to restore it"
        yield history, NotWrittenError(Omission.CHANGED_SINCE, reason)
    for history in prompt.maybe_by_its_commands:
        reason = "a shell command may have changed or removed it. Name it alone to restore it"
        yield history, NotWrittenError(Omission.CHANGED_SINCE, reason)


def _choose_other_than_present(
    lookup: PathLookup, prompt: LastPrompt, newest: _Choice, file: Path
) -> _Choice:
    """Chooses what to put in a file's place when there is no prompt to take back.

    That is the newest version, unless the file holds it or a restore has just set it aside.
    """
    history, kept = newest.history, file.with_name(file.name + _KEPT_SUFFIX)
    previous = history.before_newest()
    if lookup.is_on_disk(history, newest.version):
        if history in prompt.made:
            raise NotWrittenError(Omission.DID_NOT_EXIST, _MADE_BY_PROMPT)
        if previous is None:
            raise NotWrittenError(Omission.ALREADY_THERE, "Cursor kept no other text of it")
        return _Choice(history, history.version_of(previous), is_previous=True)
    was_set_aside = kept.is_file() and hash_file(kept) == newest.version.text.sha256
    if was_set_aside and previous and lookup.is_on_disk(history, history.version_of(previous)):
        return _Choice(history, history.version_of(previous), is_previous=True)
    return newest


def _choose_before_prompt(history: FileHistory, prompt: LastPrompt) -> _Choice:
    """Chooses the text that a file had before the last prompt that changed it."""
    change = history.last_prompted_change
    assert change is not None
    if change.has_later_prompt:
        has_result = change.last_edit.is_whole and change.last_edit.text is not None
        nearest = change.last_edit if has_result else change.before
        caution = (
            "Cursor kept no whole text from just before the last prompt that edited the file. This "
            "is the nearest earlier one."
        )
        return _Choice(history, history.version_of(nearest), [caution])
    choice = _Choice(history, history.version_of(change.before), is_before_prompt=True)
    if history in prompt.with_other_work:
        choice.cautions.append(
            "The file also had later changes that this prompt's edits did not make. They are not "
            "in this text."
        )
    return choice


def _describe_written(
    lookup: PathLookup, choice: _Choice, file: Path, kept: Path | None
) -> WrittenFile:
    """Builds the result entry for a chosen version that was written to `file`."""
    version = choice.version
    replaced = choice.history.version_replaced_by(version)
    change = choice.history.last_prompted_change
    return WrittenFile(
        path=file,
        version=version_id(version),
        grade=version.best_sighting.grade,
        original=lookup.path_of(choice.history),
        time=version.dating_sighting.moment.time,
        bytes=version.text.size,
        on_disk=choice.was_on_disk,
        notes=list(version.best_sighting.notes),
        cautions=choice.cautions,
        alternative=choice.alternative,
        first_found=choice.first_found,
        before_prompt=version_id(replaced) if replaced else None,
        before_prompt_at=change.start if change and replaced else None,
        is_before_prompt=choice.is_before_prompt,
        is_previous=choice.is_previous,
        kept=kept,
    )


def _stage_versions(profile: Profile, lookup: PathLookup, choices: list[_Choice]) -> Path:
    """Copies the chosen texts into a scratch directory, named by their SHA-256, and returns it.

    Everything is read and checked before the first file is restored, because a run that has to
    start again must not have written anything.
    """
    directory = profile.reader.scratch.new_path("versions")
    directory.mkdir()
    for choice in choices:
        choice.was_on_disk = lookup.is_on_disk(choice.history, choice.version)
    digests = {choice.version.text.sha256 for choice in choices}
    for digest, data in lookup.gatherer.fetch_texts(digests):
        with create_private(directory / digest) as file:
            file.write(data)
    profile.reader.check_unchanged()
    return directory


def _report_omission(
    profile: Profile,
    lookup: PathLookup,
    result: Restoration,
    history: FileHistory,
    error: NotWrittenError,
) -> None:
    """Adds a file that was not written to the result, or raises if only that file was asked for."""
    if not lookup.is_folder:
        list_command = profile.layout.command("files", lookup.display_path or "--unnamed")
        message = f"Can't restore {lookup.display_path or 'that text'}: {error}."
        if error.kind is not Omission.UNWRITABLE:
            if lookup.chats_only:
                message += f" {CHATS_ONLY}"
            message += f" See: {list_command}"
        raise CursorkitError(message)
    path = lookup.path_of(history) or ""
    name = lookup.name_of(history)
    result.omitted.append(OmittedFile(path, name, error.kind, str(error)))
    if error.kind is Omission.UNWRITABLE:  # this warning makes the result partial
        profile.warnings.add_unreadable(Path(name), f"Not written: {name}: {error}.")


def _choose_by_id(lookup: PathLookup, name: str) -> _Choice:
    """Chooses the version that the user named. Raises `NotWrittenError` if it is partial."""
    version = lookup.find_version(name)
    if not version.is_whole:
        reason = version.best_sighting.notes[0]
        raise NotWrittenError(
            Omission.PARTIAL,
            f"version {version_id(version)} is partial. {reason} `files --show` prints it",
        )
    choice = _Choice(lookup.single_history(), version)
    if version.applied is False:
        choice.cautions.append("It was proposed and never applied.")
    return choice


def _choose_by_time(history: FileHistory, at: datetime | None, clock: Clock) -> _Choice:
    """Chooses the version that a file held at a time, or else its newest, and notes any doubts.

    Raises `NotWrittenError` if the file did not exist then, or has no whole version to restore.
    """
    state = history.state_at(at) if at else history.newest()
    if state is None:
        raise _no_version_error(history, at)
    is_known_then = bool(at and state.moment.not_before and state.order[0] <= at)
    other = history.other_text_found_after(state) if is_known_then else None
    other_id = version_id(history.version_of(other)) if other else None
    if state.is_absence:
        if at is None or history.incomplete_changes_after(state, at):
            raise _no_version_error(history, at)
        reason = "it did not exist then"
        if other:
            reason += f", unless it was already {other_id}, found {_time_phrase(other, clock)}"
        raise NotWrittenError(Omission.DID_NOT_EXIST, reason)
    choice = _Choice(history, history.version_of(state), alternative=other_id)
    if other:
        choice.cautions.append(
            f"This may be out of date. The file had other text ({other_id}) "
            f"{_time_phrase(other, clock)}, and nothing records when that was written."
        )
    if changes := history.incomplete_changes_after(state, at):
        edits = count(len(changes), "later edit")
        choice.cautions.append(
            f"No whole text is stored of {edits}, the last {_time_phrase(changes[-1], clock)}."
        )
    if at and not is_known_then and not history.state_before_running_prompt(at):
        choice.first_found = True
    elif at and state.moment.time is None:
        choice.cautions.append("Its time is not recorded, only its place in its chat.")
    undated = [
        version
        for version in history.versions
        if version.is_whole and version.applied is not False and version is not choice.version
        if version.dating_sighting.moment.not_before is None
    ]
    if undated:
        choice.cautions.append(f"{count(len(undated), 'undated version')} may be newer.")
    return choice


def _time_phrase(sighting: FileSighting, clock: Clock) -> str:
    """Returns the words that say, in a message, when a sighting was made."""
    time = sighting.moment.time
    return f"at {clock.with_zone(time, seconds=True)}" if time else "at an unknown time"


def _no_version_error(history: FileHistory, at: datetime | None) -> NotWrittenError:
    """Builds the error that explains why a file has no version to restore."""
    if at and history.newest():
        return NotWrittenError(
            Omission.NO_TEXT,
            "no whole version is known for that time, only from after the agent changed it",
        )
    if any(version.is_whole for version in history.versions):
        return NotWrittenError(Omission.NEVER_APPLIED, "its only whole versions were never applied")
    if history.versions:
        return NotWrittenError(Omission.PARTIAL, "only parts of it are stored")
    return NotWrittenError(Omission.NO_TEXT, history.lost[-1].problem or "")
