"""Implements `archive DEST`, which saves whole chats outside Cursor.

The archive is either a directory, which grows with each run, or one zip file to hand over.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cursorkit.archives.adding import ArchiveAdditions, Archiver, chats_to_archive, describe_archive
from cursorkit.archives.masking import ArchiveMasking
from cursorkit.archives.reading import archive_size, content_files, open_archive, verify_data
from cursorkit.archives.writing import write_archive
from cursorkit.change.memory import remember_archive
from cursorkit.change.perishable import warn_of_chats_in_backup
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import stored_texts
from cursorkit.errors import (
    CursorkitError,
    DataNotFoundError,
    UsageError,
    VerificationError,
    explain_os_error,
)
from cursorkit.format.blobs.cited_files import holds_documents
from cursorkit.format.model import Conversation
from cursorkit.reporting import Topic, Warnings
from cursorkit.secrets.leaks import LeakCheck
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.scan import attribute_blobs
from cursorkit.secrets.survey import KnownSecrets, Rules, survey_secrets
from cursorkit.sources import archive, packed
from cursorkit.sources.locate import locate
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.files import absolute_path, open_buffered
from cursorkit.system.locks import temporary_lock
from cursorkit.text.wording import count, first_few

_CHUNK_BYTES = 4 << 20
_OVERLAP_BYTES = 16 << 10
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
    rules: Rules = None,
    deep: bool = False,
    add: bool = False,
    on_secrets: Callable[[list[HeldSecret]], None] | None = None,
    on_others: Callable[[list[str]], None] | None = None,
) -> Archived:
    """Adds the chats that are new or changed to an archive. Cursor may be running.

    A destination that ends in `.zip` is written as one file. It is refused if it would hold a known
    secret, unless `on_secrets`, which is called with them, returns. It is also refused if it has
    other chats from an earlier run, unless `add` is set or `on_others`, which is called with their
    ids, returns. `rules` is a gitleaks configuration. `deep` compares every row of a large
    database.
    """
    path = absolute_path(destination)
    if redact or deep or not (chosen.chats or os.path.lexists(path / archive.MARKER)):
        profile.expect_full_scan()
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES and not path.is_dir():
        raise UsageError(
            f"An archive is a directory or a zip file, and {path.name} is named as neither."
        )
    chats = chats_to_archive(profile, chosen)
    if chosen.chats:
        profile.warnings.drop_other_chats({chat.id for chat in chats})
    if not chosen.is_set:
        warn_of_chats_in_backup(profile)
    is_zip = path.suffix.lower() == ".zip" and not path.is_dir()
    if rules is not None and not (is_zip or redact):
        raise UsageError("--rules says what to mask, so give --redact with it.")
    if not chats and (is_zip or not os.path.lexists(path / archive.MARKER)):
        raise CursorkitError(
            "No chat is chosen, so there is nothing to archive. `cursorkit chats` lists them."
        )
    verify_data(profile)
    try:
        with ExitStack() as stack:
            root = path
            if is_zip:
                require_output_directory(profile.layout, path.parent)
                stack.enter_context(_lock_zip_file(path))
                root = _stage_zip_contents(profile, path)
                if not add:
                    _refuse_other_chats(root, path, chats, on_others)
            known = None
            if is_zip or redact:
                known = stack.enter_context(survey_secrets(profile, rules))
            mask = known.mask if known and redact else None
            additions = _add_to_archive(profile, root, path, chats, chosen, mask, deep=deep)
            secrets = None
            if known:
                secrets = _find_held_secrets(profile, root, path, known, rules, is_masked=redact)
            if redact and secrets:
                consequence = "was not written" if is_zip else "must be kept private"
                raise VerificationError(
                    f"A secret is left after masking (chat {_chats_holding(secrets)}), so {path} "
                    f"{consequence}."
                )
            if is_zip:
                (on_secrets or partial(_refuse_secrets, path))(secrets or [])
            if is_zip and (additions.added or additions.updated or additions.other_parts):
                if additions.earlier_versions and not add:
                    _refuse_other_chats(root, path, chats, on_others)
                _write_zip_file(root, path, profile)
    except OSError as error:
        raise CursorkitError(f"Can't archive to {path}. {explain_os_error(error)}") from error
    if not redact:
        remember_archive(profile, path, chats)
    return Archived(
        path,
        additions.added,
        additions.updated,
        len(chats) - len(additions.added) - len(additions.updated),
        additions.earlier_versions,
        additions.chats,
        path.stat().st_size if is_zip else archive_size(root),
        redact,
        additions.incomplete,
        secrets,
        additions.other_parts,
    )


def _chats_holding(secrets: list[HeldSecret]) -> str:
    """Names the first few chats that hold some secrets."""
    chat_ids = (chat_id for secret in secrets for chat_id in secret.conversations or ["none"])
    return first_few(dict.fromkeys(chat_ids))


def _refuse_secrets(file: Path, secrets: list[HeldSecret]) -> None:
    """Raises if a zip file would hold secrets that nobody has agreed to hand over."""
    if secrets:
        raise CursorkitError(
            f"{file} was not written: it would hold {count(len(secrets), 'secret')} (chat "
            f"{_chats_holding(secrets)}). Mask them with `redact`, or agree with `on_secrets`."
        )


def _refuse_other_chats(
    root: Path, file: Path, chats: list[Conversation], agree: Callable[[list[str]], None] | None
) -> None:
    """Raises if the zip file that is staged at `root` has chats that were not asked for.

    They are not dropped instead, because the file may be their only copy.
    """
    with open_archive(root) as staged:
        other_ids = sorted(staged.chat_ids().difference(chat.id for chat in chats))
    if other_ids and agree:
        agree(other_ids)
    elif other_ids:
        raise CursorkitError(
            f"{file} was not changed: it would keep {count(len(other_ids), 'chat')} that you did "
            f"not ask for, from earlier runs or as earlier versions "
            f"({first_few(chat_id[:8] for chat_id in other_ids)}). Name a new file, or give --add "
            "to keep them in it."
        )


def _add_to_archive(
    profile: Profile,
    root: Path,
    path: Path,
    chats: list[Conversation],
    chosen: ChatFilter,
    mask: Masker | None,
    *,
    deep: bool,
) -> ArchiveAdditions:
    """Writes the chats to the archive directory `root`, masking their secrets if `mask` is given.

    `path` is the destination that the user named. If it is a zip file, `root` stands in for it.
    """
    try:
        description = describe_archive(profile, root, is_redacted=mask is not None)
    except CursorkitError as error:
        error.args = (str(error).replace(str(root), str(path)),)
        raise
    # A zip file or a redacted archive is meant to be handed over, so it must hold nothing that is
    # hidden from its reader. Only a backup keeps earlier versions, and blobs that no chat cites.
    is_backup = root == path and mask is None
    is_large = profile.is_large and not chosen.chats
    with write_archive(root, description, keeps_earlier=is_backup, is_large=is_large) as writer:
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
                warnings = Warnings()
                packed.unpack(file, root, warnings, profile.progress)
                if warnings.serious:
                    raise CursorkitError(f"{warnings.serious[0]} Or name another file.")
        if not os.path.exists(root / archive.MARKER):
            raise CursorkitError(
                f"{file} exists, and is not an archive that cursorkit wrote. Name another file."
            )
    return root


def _find_held_secrets(
    profile: Profile, root: Path, path: Path, known: KnownSecrets, rules: Rules, *, is_masked: bool
) -> list[HeldSecret]:
    """Searches the archive directory `root` for secrets. Warnings call the archive `path`.

    It looks for the bytes of each secret that the source is known to hold. The rules then find
    what only an earlier run's chats hold.
    """
    chats_by_secret: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    leaks = LeakCheck(known.hits.values(), with_plain_words=not is_masked)
    with Profile(locate(root), progress=profile.progress) as archived:
        with survey_secrets(archived, rules) as in_archive:
            sightings = in_archive.survey.sightings
            attribute_blobs(archived, sightings)
        found = [(sighting.hit, sighting.chat_id) for sighting in sightings]
        for data, chat_id in _everything_in(archived) if known.hits else ():
            found += [(hit, chat_id) for hit in leaks.secrets_in(data)]
    for warning in archived.warnings.about(Topic.NOT_SEARCHED):
        profile.warnings.add(warning.replace(str(root), str(path)))
    kinds: dict[str, str] = {}
    for hit, chat_id in found:
        kind = kinds.setdefault(hit.fingerprint, hit.kind)
        chats_by_secret[kind, hit.fingerprint].add(chat_id)
    return [
        HeldSecret(kind, fingerprint, sorted(filter(None, chat_ids)))
        for (kind, fingerprint), chat_ids in sorted(chats_by_secret.items())
    ]


def _everything_in(archived: Profile) -> Iterator[tuple[bytes, str | None]]:
    """Yields each row of an archive with its chat's id, and then each file's name and raw bytes.

    A database splits a long row over pages, so its raw bytes alone would not do.
    """
    for text in stored_texts(archived, "Checking the archive"):
        yield text.value, text.chat_id
    root = archived.layout.root
    for name in (archive.DATABASE, *content_files(root)):
        yield os.fsencode(name), None
        with open_buffered(root / name) as file:
            overlap = b""
            while chunk := file.read(_CHUNK_BYTES):
                yield overlap + chunk, None
                overlap = chunk[-_OVERLAP_BYTES:]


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
