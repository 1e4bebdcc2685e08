"""`archive DEST`: whole chats, in a directory that grows or in one file to hand over."""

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
from cursorkit.text.wording import some

_OTHER_PACKERS = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")


@dataclass(frozen=True)
class HeldSecret:
    """One secret that an archive holds. Its value is not given."""

    kind: str
    fingerprint: str
    conversations: list[str]


@dataclass(frozen=True)
class Archived:
    """What a run added to an archive."""

    path: Path
    added: list[str]
    updated: list[str]
    unchanged: int
    earlier_versions: dict[str, str]
    """For each chat that was cut short or rewritten, the id that its earlier version now has."""
    conversations: int
    """How many the archive holds, earlier versions apart."""
    bytes: int
    redacted: bool
    may_not_continue: list[str]
    """Chats of which something was left out, because it could not be masked."""
    secrets: list[HeldSecret] | None
    """None where they were not looked for: in a directory that is not redacted."""
    other_parts: int = 0
    """The blobs, images, plans and canvases that it took apart from any chat."""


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
    """Add the chats that are new or changed to an archive. Cursor may be running.

    A name that ends in `.zip` is one file. Before that is written, `on_secrets` is told what it
    will hold, and `on_others` any chats that it keeps from earlier runs. Either may raise to
    stop it. `deep` compares every row of a large database.
    """
    path, catalog = absolute_path(destination), profile.catalog
    if path.suffix.lower() in _OTHER_PACKERS and not path.is_dir():
        raise UsageError(
            f"An archive is a directory or a zip file, and {path.name} is named as neither."
        )
    selected = (*chosen.select(catalog), *_without_messages(profile, chosen))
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
                stack.enter_context(_locked(path))
                root = _staged(profile, path)
            done = _add(profile, root, path, chats, chosen, redact=redact, deep=deep)
            secrets = _held_secrets(profile, root, path) if is_zip or redact else None
            if redact and secrets:
                named = some(chat for each in secrets for chat in each.conversations or ["none"])
                fate = "was not written" if is_zip else "must be kept private"
                raise VerificationError(
                    f"A secret is left after masking (chat {named}), so {path} {fate}."
                )
            if is_zip and (done.added or done.updated or done.other_parts):
                with open_archive(root) as held:
                    others = sorted(held.chat_ids().difference(chat.id for chat in chats))
                if others:
                    on_others(others)
                on_secrets(secrets or [])
                _pack(root, path, profile)
    except OSError as error:
        raise CursorkitError(f"Can't archive to {path}. {explain_os_error(error)}") from error
    files = [path] if is_zip else [root / name for name in (archive.DATABASE, *content_files(root))]
    return Archived(
        path,
        done.added,
        done.updated,
        len(chats) - len(done.added) - len(done.updated),
        done.earlier_versions,
        done.chats,
        sum(file.stat().st_size for file in files),
        redact,
        done.incomplete,
        secrets,
        done.other_parts,
    )


def _without_messages(profile: Profile, chosen: ChatFilter) -> list[Conversation]:
    """Returns the chats that have only an unsent prompt, or rows of a kind that is new to us."""
    if chosen.chats or chosen.states:
        return []
    empty = replace(chosen, states=[State.EMPTY]).select(profile.catalog)
    return [chat for chat in empty if profile.parts.of(chat).has_other_content]


def _add(
    profile: Profile,
    root: Path,
    path: Path,
    chats: list[Conversation],
    chosen: ChatFilter,
    *,
    redact: bool,
    deep: bool,
) -> ArchiveAdditions:
    """`root` is the directory to write to, which stands in for `path` if that is a zip file."""
    try:
        description = describe_archive(profile, root, is_redacted=redact)
    except CursorkitError as error:
        error.args = (str(error).replace(str(root), str(path)),)
        raise
    # What is handed over must hold nothing that a reader of it is not shown.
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
def _locked(file: Path) -> Iterator[None]:
    """Keeps out a second run, which would replace the zip file with one that lacks these chats."""
    made = disk.make_private_directories(file.parent)
    try:
        with temporary_lock(file.with_name(f".{file.name[:80]}.lock")) as is_held:
            if not is_held:
                raise CursorkitError(
                    f"Another cursorkit is writing to {file}. Wait for it to finish."
                )
            yield
    finally:
        for directory in made:
            disk.remove_empty_directory(directory)


def _staged(profile: Profile, file: Path) -> Path:
    """A private directory with what the zip file holds so far."""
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


def _held_secrets(profile: Profile, root: Path, path: Path) -> list[HeldSecret]:
    with (
        Profile(locate(root), progress=profile.progress) as archived,
        survey_secrets(archived) as survey,
    ):
        attribute_blobs(archived, survey.sightings)
    for warning in archived.warnings.about(Topic.NOT_SEARCHED):
        profile.warnings.add(warning.replace(str(root), str(path)))
    chats: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for each in survey.sightings:
        chats[each.hit.kind, each.hit.fingerprint].add(each.chat_id)
    return [
        HeldSecret(*secret, sorted(filter(None, found))) for secret, found in sorted(chats.items())
    ]


def _pack(root: Path, file: Path, profile: Profile) -> None:
    import zipfile

    names = [archive.MARKER, archive.DATABASE, *content_files(root)]
    with disk.atomic_write(file, private=True) as written:
        with zipfile.ZipFile(
            written.temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=3, strict_timestamps=False
        ) as made:
            for done, name in enumerate(names, 1):
                made.write(root / name, name)
                profile.progress("Packing", done, len(names))
        with zipfile.ZipFile(written.temporary) as made:
            if made.testzip():
                raise VerificationError(
                    f"{file} did not read back as it was written. Try another disk."
                )
