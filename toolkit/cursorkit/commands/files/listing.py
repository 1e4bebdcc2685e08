"""Lists the versions of a file or of a folder's files, and gives one's text or its diff."""

import os
from dataclasses import replace

from cursorkit.chats.file_history.history import DistinctText
from cursorkit.chats.profile import Profile
from cursorkit.commands.files.lookup import PathLookup, version_id
from cursorkit.commands.files.model import FileVersions, KnownFile, LostVersion, OnDisk
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.code_changes import unified_diff
from cursorkit.format.file_versions.model import LONG_AGO
from cursorkit.system.files import read_small
from cursorkit.text.jsontext import to_text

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
