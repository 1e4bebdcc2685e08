"""Destroys chats in one of cursorkit's archives, as `prune --no-archive` does in Cursor's data."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from cursorkit.archives.chat_rows import ArchiveLists
from cursorkit.archives.reading import content_files
from cursorkit.archives.writing import ArchiveWriter, write_archive
from cursorkit.change.plan.model import PlannedChat, Removal
from cursorkit.chats.parts import CitedFilePart
from cursorkit.chats.profile import Profile
from cursorkit.chats.references import References
from cursorkit.commands.prune.traces import ChatTraces
from cursorkit.errors import UsageError
from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Conversation
from cursorkit.reporting import Progress, no_progress
from cursorkit.sources import archive as stored
from cursorkit.sources.locate import locate
from cursorkit.system import disk
from cursorkit.system.files import absolute_path


@dataclass(frozen=True)
class ArchiveRemoval:
    """Says which chats were destroyed in an archive, and what stays of them."""

    archive: Path
    chats: list[PlannedChat]
    applied: bool
    uncleaned: list[str] = field(default_factory=list)
    """Why the archive still has some of their text."""


@dataclass
class _Leaving:
    """Holds what goes from an archive with some chats, besides their own rows and files."""

    chats: list[Conversation]
    traces: ChatTraces
    blob_keys: list[str] = field(default_factory=list)
    borrowed_keys: set[str] = field(default_factory=set)
    """Rows of theirs that stay, since a fork cites them."""
    files: set[Path] = field(default_factory=set)
    plan_ids: set[str] = field(default_factory=set)


def remove_from_archive(
    archive: str | os.PathLike[str],
    chats: Sequence[str],
    *,
    confirm: Callable[[list[PlannedChat]], bool] = lambda chats: True,
    progress: Progress = no_progress,
) -> ArchiveRemoval:
    """Destroys chats in an archive directory, with their subagents and earlier versions.

    This can't be undone. `confirm` is shown the chats first, and nothing changes unless it agrees.
    """
    root = absolute_path(archive)
    if not os.path.isfile(root / stored.MARKER):
        raise UsageError(
            f"{root} is not an archive directory. For a zip file, delete it and make a new one."
        )
    description = stored.read_description(root)
    with write_archive(root, description, keeps_earlier=False) as writer:
        with Profile(locate(root), progress=progress) as archived:
            leaving = _find_what_leaves(archived, writer, chats)
            planned = [
                PlannedChat(
                    chat.id, chat.title, chat.workspace_id, None, False, removes=Removal.CHAT
                )
                for chat in leaving.chats
            ]
            if not confirm(planned):
                return ArchiveRemoval(root, planned, applied=False)
            archived.forget()
            _remove(writer, ArchiveLists(writer, archived.reader.scratch), leaving)
        uncleaned = _remove_earlier_files(writer, leaving.traces)
    return ArchiveRemoval(root, planned, True, uncleaned)


def _find_what_leaves(archived: Profile, writer: ArchiveWriter, names: Sequence[str]) -> _Leaving:
    """Finds the named chats with all that belongs to them, and that no other chat needs."""
    catalog = archived.catalog
    named_ids = {catalog.find_chat(name, exactly=True).id for name in names}
    versions = writer.earlier_versions()
    named_ids |= {version for version, chat_id in versions.items() if chat_id in named_ids}
    family = catalog.with_families(named_ids & catalog.conversations.keys())
    chat_ids = family.keys() - (catalog.needed_by_others(family) - named_ids)
    leaving = _Leaving([family[chat_id] for chat_id in sorted(chat_ids)], ChatTraces())
    staying_files = set()
    for chat in catalog.conversations.values():
        parts = archived.parts.of(chat)
        files = {part.file.path for part in parts.stream(None) if isinstance(part, CitedFilePart)}
        if chat.id not in chat_ids:
            staying_files |= files
            continue
        leaving.traces.add(archived, chat)
        leaving.files |= files
        leaving.plan_ids |= {
            part.plan.id for part in parts.plans() if part.plan.chat_ids <= chat_ids
        }
    leaving.files -= staying_files
    borrowers = archived.parts.borrowers
    leaving.borrowed_keys = {key for key, forks in borrowers.items() if forks - chat_ids}
    if database := archived.global_database:
        leaving.blob_keys = _blobs_that_leave(References(archived, database), leaving.traces)
    return leaving


def _blobs_that_leave(references: References, traces: ChatTraces) -> list[str]:
    """Returns the keys of the blobs that only these chats cite, or that hold their text uncited."""
    kept, doubt = references.kept_without(traces.chat_ids)
    if doubt:
        return []
    cited = references.reached_by(traces.chat_ids)
    unneeded = {
        number
        for number, digest in enumerate(references.digests)
        if number not in kept
        and (number in cited or traces.are_in_blob(references.database, digest))
    }
    digests = (
        references.digests[number] for number in references.with_those_citing(unneeded, kept)
    )
    return [family.key(digest.hex()) for digest in digests for family in (keys.BLOB, keys.CONTENT)]


def _remove(writer: ArchiveWriter, lists: ArchiveLists, leaving: _Leaving) -> None:
    """Takes the chats out of the archive in one commit, and then out of its free pages."""
    known = writer.chats()
    names = [name for chat in leaving.chats for name in writer.files_of(chat.id)]
    names += [name for chat in leaving.chats for name in writer.earlier_files_of(chat.id)]
    names += [file.relative_to(writer.root).as_posix() for file in leaving.files]
    folders = {folder for name in names for folder in PurePosixPath(name).parents[:-1]}
    for chat in leaving.chats:
        for index_key in known[chat.id].lists if chat.id in known else ():
            lists.remove(index_key, chat.id)
        lists.set_pins(chat.id, set())
        for key in writer.checksums(DISK_KV, chat.id).keys() - leaving.borrowed_keys:
            writer.remove_row(DISK_KV, key)
        writer.forget_chat(chat.id)
    for key in leaving.blob_keys:
        writer.remove_row(DISK_KV, key)
    for name in names:
        writer.remove_file(name)
    lists.remove_plans(leaving.plan_ids)
    lists.commit()
    writer.commit()
    writer.vacuum()
    for folder in sorted(folders, reverse=True):  # a chat's folders are named after its id
        disk.remove_empty_directory(writer.root / folder)


def _remove_earlier_files(writer: ArchiveWriter, traces: ChatTraces) -> list[str]:
    """Removes the replaced files that hold the chats' text. Returns why any text stays.

    Nothing says whose such a file was, so it stays if a remaining chat has the same text.
    """
    root = writer.root
    holding = [
        name
        for name in (stored.DATABASE, *content_files(root))
        if traces.text_is_in_database(root / name)
    ]
    earlier = [name for name in holding if name.startswith(f"{stored.EARLIER_FILES}/")]
    if earlier != holding:
        return [
            f"{root / name} still has some of their text, for another chat." for name in holding
        ]
    for name in earlier:
        writer.remove_file(name)
    return []
