"""Implements `archive DEST`, which saves whole chats outside Cursor.

The archive is either a directory, which grows with each run, or one zip file to hand over.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cursorkit.archives.adding import ArchiveAdditions, Archiver, describe_archive
from cursorkit.archives.masking import ArchiveMasking
from cursorkit.archives.reading import content_files, open_archive
from cursorkit.archives.writing import write_archive
from cursorkit.change.memory import remember_archive
from cursorkit.change.perishable import warn_of_chats_in_backup
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.errors import (
    CursorkitError,
    DataNotFoundError,
    UsageError,
    VerificationError,
    explain_os_error,
)
from cursorkit.format.blobs.cited_files import holds_documents
from cursorkit.format.model import Conversation, State
from cursorkit.reporting import Topic
from cursorkit.secrets.scan import attribute_blobs
from cursorkit.secrets.survey import survey_secrets
from cursorkit.sources import archive, packed
from cursorkit.sources.locate import locate
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.files import absolute_path
from cursorkit.system.locks import temporary_lock
from cursorkit.text.wording import first_few

_UNSUPPORTED_SUFFIXES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")


@dataclass(frozen=True)
class HeldSecret:
    """Identifies one secret that an archive holds, without giving its value."""

    kind: str
    fingerprint: str
    conversations: list[str]


@dataclass(frozen=True)
class Archived:
    """Reports what one run of `archive` added to an archive."""

    path: Path
    added: list[str]
    updated: list[str]
    unchanged: int
    earlier_versions: dict[str, str]
    """For each chat that was cut short or rewritten, the id that its earlier version now has."""
    conversations: int
    """How many chats the archive holds, not counting earlier versions."""
    bytes: int
    redacted: bool
    may_not_continue: list[str]
    """The ids of the chats that lack a part in the archive, because it could not be masked."""
    secrets: list[HeldSecret] | None
    """The secrets in the archive. None for an unredacted directory, which is not searched."""
    other_parts: int = 0
    """How many blobs, images, plans and canvases were archived independently of any chat."""


def archive_chats(
    profile: Profile,
    destination: str | os.PathLike[str],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    redact: bool = False,
    deep: bool = False,
    on_secrets: Callable[[list[HeldSecret]], None] = lambda secrets: None,
    on_others: Callable[[list[str]], None] = lambda chat_ids: None,
) -> Archived:
    """Adds the chats that are new or changed to an archive. Cursor may be running.

    A destination that ends in `.zip` is written as one file. Before that file is written,
    `on_secrets` is called with the secrets that it will hold, and `on_others` with the ids of any
    other chats that it keeps from earlier runs. Either callback may raise to stop the write. `deep`
    compares every row of a large database.
    """
    path = absolute_path(destination)
    catalog = profile.catalog
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES and not path.is_dir():
        raise UsageError(
            f"An archive is a directory or a zip file, and {path.name} is named as neither."
        )
    selected = (*chosen.select(catalog), *_empty_chats_with_content(profile, chosen))
    chats = list(catalog.with_families(chat.id for chat in selected).values())
    if chosen.chats:
        profile.warnings.drop_other_chats({chat.id for chat in chats})
    if not chosen.is_set:
        warn_of_chats_in_backup(profile)
    is_zip = path.suffix.lower() == ".zip" and not path.is_dir()
    if not chats and (is_zip or not os.path.lexists(path / archive.MARKER)):
        raise CursorkitError(
            "No chat is chosen, so there is nothing to archive. `cursorkit chats` lists them."
        )
    try:
        with ExitStack() as stack:
            root = path
            if is_zip:
                require_output_directory(profile.layout, path.parent)
                stack.enter_context(_lock_zip_file(path))
                root = _stage_zip_contents(profile, path)
            additions = _add_to_archive(
                profile, root, path, chats, chosen, redact=redact, deep=deep
            )
            secrets = _find_held_secrets(profile, root, path) if is_zip or redact else None
            if redact and secrets:
                chat_ids = first_few(
                    chat_id for secret in secrets for chat_id in secret.conversations or ["none"]
                )
                consequence = "was not written" if is_zip else "must be kept private"
                raise VerificationError(
                    f"A secret is left after masking (chat {chat_ids}), so {path} {consequence}."
                )
            if is_zip and (additions.added or additions.updated or additions.other_parts):
                with open_archive(root) as staged:
                    other_ids = sorted(staged.chat_ids().difference(chat.id for chat in chats))
                if other_ids:
                    on_others(other_ids)
                on_secrets(secrets or [])
                _write_zip_file(root, path, profile)
    except OSError as error:
        raise CursorkitError(f"Can't archive to {path}. {explain_os_error(error)}") from error
    if not redact:
        remember_archive(profile, path, chats)
    files = [path] if is_zip else [root / name for name in (archive.DATABASE, *content_files(root))]
    return Archived(
        path,
        additions.added,
        additions.updated,
        len(chats) - len(additions.added) - len(additions.updated),
        additions.earlier_versions,
        additions.chats,
        sum(file.stat().st_size for file in files),
        redact,
        additions.incomplete,
        secrets,
        additions.other_parts,
    )


def _empty_chats_with_content(profile: Profile, chosen: ChatFilter) -> list[Conversation]:
    """Returns the chosen chats that have only an unsent prompt, or rows of an unknown kind.

    A filter that names chats or states gets no such additions.
    """
    if chosen.chats or chosen.states:
        return []
    empty = replace(chosen, states=[State.EMPTY]).select(profile.catalog)
    return [chat for chat in empty if profile.parts.of(chat).has_other_content]


def _add_to_archive(
    profile: Profile,
    root: Path,
    path: Path,
    chats: list[Conversation],
    chosen: ChatFilter,
    *,
    redact: bool,
    deep: bool,
) -> ArchiveAdditions:
    """Writes the chats to the archive directory `root`, masking their secrets if `redact` is set.

    `path` is the destination that the user named. If it is a zip file, `root` stands in for it.
    """
    try:
        description = describe_archive(profile, root, is_redacted=redact)
    except CursorkitError as error:
        error.args = (str(error).replace(str(root), str(path)),)
        raise
    # A zip file or a redacted archive is meant to be handed over, so it must hold nothing that is
    # hidden from its reader. Only a backup keeps earlier versions, and blobs that no chat cites.
    is_backup = root == path and not redact
    with ExitStack() as stack:
        mask = stack.enter_context(survey_secrets(profile)).mask if redact else None
        writer = stack.enter_context(write_archive(root, description, keeps_earlier=is_backup))
        archiver = Archiver(profile, writer, ArchiveMasking(mask))
        if chosen.is_set:
            return archiver.add_chats(chats)
        if is_backup:
            return archiver.add_everything(chats, deep=deep)
        archiver.add_folders(filter(holds_documents, profile.parts.cited_files.folders()))
        return archiver.add_chats(chats)


@contextmanager
def _lock_zip_file(file: Path) -> Iterator[None]:
    """Locks a zip archive against a second run, whose zip file would lack this run's chats."""
    created_directories = disk.make_private_directories(file.parent)
    try:
        with temporary_lock(file.with_name(f".{file.name[:80]}.lock")) as is_held:
            if not is_held:
                raise CursorkitError(
                    f"Another cursorkit is writing to {file}. Wait for it to finish."
                )
            yield
    finally:
        for directory in created_directories:
            disk.remove_empty_directory(directory)


def _stage_zip_contents(profile: Profile, file: Path) -> Path:
    """Returns the path of a scratch directory, with the zip file unpacked there if it exists."""
    root = profile.reader.scratch.new_path("archive")
    if os.path.lexists(file):
        with suppress(DataNotFoundError):
            if packed.is_packed(file):
                packed.unpack(file, root, profile.warnings, profile.progress)
        if not os.path.exists(root / archive.MARKER):
            raise CursorkitError(
                f"{file} exists, and is not an archive that cursorkit wrote. Name another file."
            )
    return root


def _find_held_secrets(profile: Profile, root: Path, path: Path) -> list[HeldSecret]:
    """Searches the archive directory `root` for secrets. Warnings call the archive `path`."""
    with (
        Profile(locate(root), progress=profile.progress) as archived,
        survey_secrets(archived) as survey,
    ):
        attribute_blobs(archived, survey.sightings)
    for warning in archived.warnings.about(Topic.NOT_SEARCHED):
        profile.warnings.add(warning.replace(str(root), str(path)))
    chats_by_secret: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for sighting in survey.sightings:
        chats_by_secret[sighting.hit.kind, sighting.hit.fingerprint].add(sighting.chat_id)
    return [
        HeldSecret(kind, fingerprint, sorted(filter(None, chat_ids)))
        for (kind, fingerprint), chat_ids in sorted(chats_by_secret.items())
    ]


def _write_zip_file(root: Path, file: Path, profile: Profile) -> None:
    """Packs the archive directory `root` as a zip file, verifies it, and renames it to `file`."""
    import zipfile

    names = [archive.MARKER, archive.DATABASE, *content_files(root)]
    with disk.atomic_write(file, private=True) as pending:
        with zipfile.ZipFile(
            pending.temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=3, strict_timestamps=False
        ) as zip_file:
            for done, name in enumerate(names, 1):
                zip_file.write(root / name, name)
                profile.progress("Packing", done, len(names))
        with zipfile.ZipFile(pending.temporary) as zip_file:
            if zip_file.testzip():
                raise VerificationError(
                    f"{file} did not read back as it was written. Try another disk."
                )
