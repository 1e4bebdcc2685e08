"""Adds chats, and the rows that no chat owns, to an archive. The archive loses nothing by it.

Cursor saves a row by replacing it, which gives it a new rowid. Rowids are in the key index, so that
index alone tells which rows of a large database may have changed since the last run.
"""

import hashlib
import os
import socket
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar, assert_never

from cursorkit.archives.chat_files import FileArchiver, FileUpdate
from cursorkit.archives.chat_rows import ArchiveLists, RowArchiver, RowUpdate
from cursorkit.archives.masking import ArchiveMasking
from cursorkit.archives.writing import ArchivedChat, ArchiveWriter, is_unused
from cursorkit.chats.blob_walk import BlobWalk
from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.parts import (
    CitedFilePart,
    CopyPart,
    EntryPart,
    Part,
    PinPart,
    PlanPart,
    RowPart,
    SessionPart,
    SharedRowPart,
    SubagentPart,
)
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format import keys
from cursorkit.format.configuration.secret_members import is_secret_key
from cursorkit.format.indexes.workspaces import is_plain_id
from cursorkit.format.keys import DISK_KV, Owner, ValueKind
from cursorkit.format.messages.renumbering import CopyKind, Renumbering, copy_id
from cursorkit.format.model import Conversation, Source, State
from cursorkit.format.stores import host
from cursorkit.format.stores.base import Role
from cursorkit.reporting import Warnings
from cursorkit.sources import archive as stored
from cursorkit.sources.locate import locate
from cursorkit.sources.outputs import require_output_directory
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system.copying import content_stamps
from cursorkit.system.hashing import digest_of
from cursorkit.text.jsontext import dumps, to_bytes, to_text
from cursorkit.version import __version__


class Fingerprints:
    """Tells that a chat of a large database is unchanged, without reading its rows."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._rowids: dict[bytes, list[int]] = defaultdict(lambda: [0, 0, 0])
        """By chat id: the number of its rows, the sum of their squared rowids, and the highest."""
        database = profile.global_database
        if database is None:
            return
        for family in keys.chat_families(database, DISK_KV):
            start = len(to_bytes(family.prefix))
            for key, rowid in database.rowids(DISK_KV, family.prefix):
                tally = self._rowids[key[start:].partition(b":")[0]]
                tally[0] += 1
                tally[1] += rowid * rowid
                tally[2] = max(tally[2], rowid)

    def of(self, chat: Conversation) -> bytes:
        """Returns a hash that changes when the chat does.

        Call it before the chat's files are read.
        """
        store, parts = self._profile.chats, self._profile.parts.of(chat)
        files = {source.file for source in chat.sources if not source.table}
        files |= {source.file for source in (chat.record, chat.row_store) if source}
        files |= {file for copy in parts.copies() for file in copy.files}
        files -= {self._profile.layout.global_database}
        stamps = self._profile.reader.stamps
        facts = (
            self._rowids.get(to_bytes(chat.id)),
            (chat.title, chat.updated_at, chat.listed_messages, chat.workspace_id, chat.location),
            [dumps(entry.header) for _, entry in store.entries(chat)],
            [(str(file), stamps.get(file) or content_stamps(file)) for file in sorted(files)],
            [digest_of(edit.row.value) for edit in parts.pending_edits()],
            self._newest_digest(chat),
            parts.pins(),
            parts.plans(),
        )
        return hashlib.sha256(ascii(facts).encode()).digest()[:16]

    def _newest_digest(self, chat: Conversation) -> list[bytes]:
        """Hashes the chat's newest row, whose rowid alone may hide a change.

        The table's last row gets the same rowid again if it is deleted before it is saved.
        """
        database, tally = self._profile.global_database, self._rowids.get(to_bytes(chat.id))
        if database is None or tally is None:
            return []
        return [digest_of(row.value) for row in database.scan(DISK_KV, rowids=(tally[2], tally[2]))]


_GROUPS = 4096
_ROWS_AT_ONCE = 1000


class UnownedRows:
    """Finds which rows that no chat owns, blobs above all, may have changed since the last run.

    It sorts the rows into groups by key, and sums each group's keys and rowids.
    """

    def __init__(self, profile: Profile, database: Database) -> None:
        self._profile, self._database = profile, database
        self._rowids, self._groups = array("q"), array("H")
        self._sums = [0 for _ in range(_GROUPS)]
        for key, rowid in self._unowned_keys():
            checksum = zlib.crc32(key)
            group = checksum % _GROUPS
            self._sums[group] += checksum * (2 * rowid + 1)
            self._rowids.append(rowid)
            self._groups.append(group)

    @property
    def fingerprint(self) -> bytes:
        """Returns the sums of all groups, for the archive to keep until the next run."""
        return b"".join((total % 2**64).to_bytes(8, "little") for total in self._sums)

    def changed_since(self, fingerprint: bytes | None) -> Iterator[Row]:
        """Yields the rows of each group that differs, in the order of the file's pages."""
        old, new = fingerprint or b"", self.fingerprint
        changed = {
            group
            for group in range(_GROUPS)
            if old[8 * group : 8 * group + 8] != new[8 * group : 8 * group + 8]
        }
        # The last row gets the same rowid again if it is deleted before it is saved.
        last = max(self._rowids, default=None)
        rows = zip(self._rowids, self._groups, strict=True)
        wanted = sorted(rowid for rowid, group in rows if group in changed or rowid == last)
        for start in range(0, len(wanted), _ROWS_AT_ONCE):
            rowids = wanted[start : start + _ROWS_AT_ONCE]
            yield from self._database.rows_at(DISK_KV, rowids)
            self._profile.progress("Archiving the agent's memory", start + len(rowids), len(wanted))

    def _unowned_keys(self) -> Iterator[tuple[bytes, int]]:
        """Yields the key and rowid of each row that belongs to no chat and is no setting."""
        database, chats = self._database, self._profile.catalog.conversations
        for family in keys.FAMILIES:
            if family.value is ValueKind.HASHED:
                yield from database.rowids(DISK_KV, family.prefix)
            elif family.owner is Owner.CHAT:
                heads = keys.owners(database, DISK_KV, family)
                strays = (head for head in heads if head.removesuffix(":") not in chats)
                for head in strays:
                    yield from self._without_owned_rows(database.rowids(DISK_KV, family.key(head)))
            else:
                yield from self._without_owned_rows(database.rowids(DISK_KV, family.prefix))
        for prefix in database.prefixes(DISK_KV, keys.prefix_of):
            if prefix and keys.family_of(prefix) is None:
                rows = database.rowids(DISK_KV, prefix)
                is_whole_key = keys.prefix_of(prefix) is None
                yield from self._without_owned_rows(islice(rows, 1) if is_whole_key else rows)

    def _without_owned_rows(self, rows: Iterable[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
        """Filters out the rows that a chat owns, and settings and credentials."""
        chats = self._profile.catalog.conversations
        for raw_key, rowid in rows:
            key = to_text(raw_key)
            is_setting = keys.TABLE_RULES_FLAG.has(key) or is_secret_key(key)
            if not is_setting and self._profile.parts.owner_of(key) not in chats:
                yield raw_key, rowid


COMMIT_BYTES = 256 * 1024 * 1024
_NO_FINGERPRINT = b""  # it equals that of no chat
_Item = TypeVar("_Item")


@dataclass
class ArchiveAdditions:
    """Says what one run has added to an archive."""

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    earlier_versions: dict[str, str] = field(default_factory=dict)
    """The new id of each chat's version that was replaced."""
    incomplete: list[str] = field(default_factory=list)
    """Chats of which something was left out, since it could not be masked."""
    behind: list[str] = field(default_factory=list)
    """Chats that have lost messages which the archive keeps."""
    other_parts: int = 0
    """Blobs, rows and files that were added or replaced apart from any chat."""
    chats: int = 0
    """How many the archive holds."""


def chats_to_archive(profile: Profile, chosen: ChatFilter) -> list[Conversation]:
    """Returns the chosen chats with their subagents, and the empty ones that hold anything."""
    selected = (*chosen.select(profile.catalog), *_empty_chats_with_content(profile, chosen))
    return list(profile.catalog.with_families(chat.id for chat in selected).values())


def _empty_chats_with_content(profile: Profile, chosen: ChatFilter) -> list[Conversation]:
    """Returns the chosen chats that have only an unsent prompt, or rows of an unknown kind.

    A filter that names chats or states gets no such additions.
    """
    if chosen.chats or chosen.states:
        return []
    empty = replace(chosen, states=[State.EMPTY]).select(profile.catalog)
    return [chat for chat in empty if profile.parts.of(chat).has_other_content]


def describe_archive(
    profile: Profile, root: Path, *, is_redacted: bool = False
) -> stored.ArchiveDescription:
    """Returns the description of the archive at `root`, or of a new one there.

    Raises `CursorkitError` for a place that can't take this profile's chats.
    """
    layout = profile.layout
    if not os.path.lexists(root / stored.MARKER):
        require_output_directory(layout, root.parent if root.is_dir() and is_unused(root) else root)
        if not is_unused(root):
            raise CursorkitError(f"{root} is neither empty nor an archive. Name a new directory.")
        return stored.ArchiveDescription(
            stored.FORMAT,
            stored.VERSION,
            __version__,
            datetime.now(UTC).isoformat(timespec="seconds"),
            profile.catalog.platform,
            is_redacted,
            host=socket.gethostname() if layout.is_own else layout.host,
            user=layout.user,
            is_from_unsound_data=bool(profile.warnings.unsound),
        )
    if layout.root.exists() and os.path.samefile(root, layout.root):
        raise CursorkitError(f"{root} is the data itself. Name another archive.")
    locate(root)
    description, advice = stored.read_description(root), "Name another archive."
    if description.is_redacted != is_redacted:
        how = (
            "is redacted, so it takes only"
            if description.is_redacted
            else "has secrets unmasked, so it takes no"
        )
        raise CursorkitError(f"{root} {how} chats that are archived with --redact. {advice}")
    if profile.warnings.unsound and not description.is_from_unsound_data:
        raise CursorkitError(
            f"{root} is sound, and takes no chats from data that failed verification. {advice}"
        )
    if description.platform is not profile.catalog.platform:
        raise CursorkitError(
            f"{root} holds chats from {description.platform.value}, and these are from "
            f"{profile.catalog.platform.value}, whose paths are spelled otherwise. {advice}"
        )
    return description


class Archiver:
    """Takes each part of some chats into an open archive."""

    def __init__(
        self,
        profile: Profile,
        archive: ArchiveWriter,
        masking: ArchiveMasking | None = None,
        *,
        is_frequent: bool = False,
    ) -> None:
        """Prepares to add to an archive.

        With `is_frequent`, a row's old value is not kept if its chat has merely gone on, and a row
        that no chat owns has one old value kept for each day.
        """
        self._profile, self._archive, self._masking = profile, archive, masking or ArchiveMasking()
        layout = stored.archive_layout(archive.root, stored.read_description(archive.root))
        self._lists = ArchiveLists(archive, profile.reader.scratch)
        self._rows = RowArchiver(profile, archive, self._lists, self._masking, is_frequent)
        self._files = FileArchiver(profile, archive, layout, self._masking)
        self._known = archive.chats()
        self._finished: dict[str, ArchivedChat] = {}
        self._result = ArchiveAdditions()

    def add_chats(self, chats: Sequence[Conversation]) -> ArchiveAdditions:
        """Adds these chats with all that they cite, and compares every row."""
        blobs = BlobWalk(self._profile.chats)
        blobs.look_ahead(_by_workspace(chats))
        for chat in self._with_progress_and_commits(chats):
            if self._masking.mask:  # a blob that is left out counts against each chat that cites it
                blobs.start_over()
            self._add_chat(chat, _NO_FINGERPRINT, blobs)
        return self._finish()

    def add_everything(self, chats: Sequence[Conversation], *, deep: bool) -> ArchiveAdditions:
        """Adds these chats and every blob, image, plan and canvas, whether or not one cites it.

        In a large database, only `deep` compares the rows that Cursor has not saved again.
        """
        database = self._profile.global_database
        is_deep = deep or database is None or database.is_small
        self._add_unowned_rows(is_deep=is_deep)
        fingerprints = Fingerprints(self._profile)
        for chat in self._with_progress_and_commits(chats):
            known, fingerprint = self._known.get(chat.id), fingerprints.of(chat)
            if is_deep or known is None or known.fingerprint != fingerprint:
                self._add_chat(chat, fingerprint, None)
        self.add_folders(self._profile.parts.cited_files.folders(), trusts_times=not deep)
        return self._finish()

    def add_folders(self, folders: Iterable[str], *, trusts_times: bool = False) -> None:
        """Adds every file in some of the folders that hold images, plans and canvases."""
        for folder in folders:
            for file in self._profile.parts.cited_files.in_folder(folder):
                if self._files.take_cited_file(file, trusts_times=trusts_times):
                    self._result.other_parts += 1
                self._commit_if_due()

    def _add_unowned_rows(self, *, is_deep: bool) -> None:
        """Archives the blobs and other rows that no chat owns, from the editor's databases."""
        profile = self._profile
        for file in profile.catalog.databases:
            if not file.is_editor_database or file.error:
                continue
            database = profile.reader.open(file.path)
            if file.role is not Role.GLOBAL:
                families = keys.families(value=keys.ValueKind.HASHED)
                blobs = (
                    row for family in families for row in database.rows(DISK_KV, family.prefix)
                )
                self._add_shared_rows(database.path, blobs)
                continue
            unowned = UnownedRows(profile, database)
            known = None if is_deep else self._archive.unowned_fingerprint()
            if self._add_shared_rows(database.path, unowned.changed_since(known)):
                self._archive.set_unowned_fingerprint(unowned.fingerprint)

    def _add_shared_rows(self, database: Path, rows: Iterable[Row]) -> bool:
        """Archives rows that belong to no one chat. Returns whether all of them could be read."""
        readable = _UntilDamage(rows, self._profile.warnings, database)
        for row in readable:
            source = Source(database, DISK_KV, row.key)
            if self._rows.take_shared_row(source, row):
                self._result.other_parts += 1
            self._commit_if_due()
        return readable.is_whole

    def _with_progress_and_commits(self, chats: Sequence[Conversation]) -> Iterator[Conversation]:
        """Yields the chats by workspace, reporting progress and committing when it is due."""
        for done, chat in enumerate(_by_workspace(chats), 1):
            yield chat
            self._commit_if_due()
            self._profile.progress("Archiving", done, len(chats))

    def _commit_if_due(self) -> None:
        """Commits the archive once enough bytes have been written since the last commit."""
        if self._archive.uncommitted_bytes > COMMIT_BYTES:
            self._commit()

    def _finish(self) -> ArchiveAdditions:
        """Commits what is left, and returns what the run has added."""
        self._commit()
        self._result.chats = sum(chat.version_of is None for chat in self._known.values())
        return self._result

    def _commit(self) -> None:
        """Makes all that was added durable, and only then marks the finished chats as complete."""
        self._profile.reader.check_unchanged()
        self._lists.commit()
        self._archive.commit()
        while self._finished:
            self._archive.put_chat(*self._finished.popitem())

    def _add_chat(self, chat: Conversation, fingerprint: bytes, blobs: BlobWalk | None) -> None:
        """Brings the archive's copy of one chat up to date, keeping any version it replaces."""
        known = self._known.get(chat.id)
        before = known or ArchivedChat()
        omissions, failures = self._masking.omissions, self._files.failures
        rows, files = self._rows.begin(chat, before), FileUpdate(chat)
        source = chat.record or chat.row_store or chat.sources[0]
        stream = self._profile.parts.of(chat).stream(blobs)
        parts = _UntilDamage(stream, self._profile.warnings, source.file)
        is_changed = self._take_parts(parts, rows, files)

        self._rows.decide(rows)
        self._files.decide(files)
        has_version = rows.loses_content or files.loses_messages
        if has_version:
            self._keep_earlier_version(rows, files)
        if rows.keeps_archived_version and not chat.is_outside_editor:
            self._profile.warnings.add(
                f"The archive keeps its own chat {chat.id}, which is newer or more whole."
            )
        if rows.is_behind and not chat.is_outside_editor:
            self._result.behind.append(chat.id)
        self._rows.write(rows)
        listing_workspaces = (workspace_id for _, workspace_id in rows.entries)
        for workspace_id in dict.fromkeys([chat.workspace_id, *listing_workspaces]):
            self._files.describe(self._profile.catalog.workspaces.get(workspace_id or ""))
        is_changed |= self._files.write(files, has_version=has_version) | rows.is_changed
        for store in set(chat.read_only_stores) - {host.DESCRIPTION}:
            self._profile.warnings.add(
                f"Of chat {chat.id}, the {store} is not archived: it shares its files with other "
                "chats. `cursorkit snapshot` captures it."
            )

        if not parts.is_whole or self._files.failures > failures:
            fingerprint = _NO_FINGERPRINT  # so that the next run tries again
        after = ArchivedChat(fingerprint, list(rows.entries))
        if version_of := self._profile.catalog.earlier_versions.get(chat.id):
            after = ArchivedChat(None, after.lists, version_of)  # from another archive
        self._record_chat(chat.id, after, is_changed)
        if self._masking.omissions > omissions:
            self._result.incomplete.append(chat.id)

    def _take_parts(self, parts: Iterable[Part], rows: RowUpdate, files: FileUpdate) -> bool:
        """Writes a chat's shared parts, and gathers its own in `rows` and `files`.

        Returns whether anything changed.
        """
        is_changed, pinned_in = False, set()
        for part in parts:
            match part:
                case RowPart():
                    self._rows.take_row(rows, part)
                case EntryPart():
                    self._rows.take_entry(rows, part)
                case CopyPart():
                    self._files.take_copy(files, part)
                case SessionPart():
                    self._files.take_session(files, part)
                case PinPart():
                    pinned_in.add(part.workspace_id or "")
                case SharedRowPart():
                    is_changed |= self._rows.take_shared_row(part.source, part.row)
                case CitedFilePart():
                    is_changed |= self._files.take_cited_file(part.file)
                case PlanPart(plan):
                    masked = plan._replace(entry=self._masking.value(plan.entry))
                    is_changed |= self._lists.put_plan(masked)
                case SubagentPart():
                    pass  # it is among the chats to add
                case _:
                    assert_never(part)
        return self._follow_pins(rows.chat, pinned_in) or is_changed

    def _follow_pins(self, chat: Conversation, pinned_in: set[str]) -> bool:
        """Gives a chat the same pins in the archive. Returns whether that changes anything.

        A pin that went with its whole list was lost and not removed, so the archive keeps it.
        """
        if not pinned_in:
            pinned_in = self._lists.pinned_in(chat.id) - self._profile.parts.pin_lists
        storable = {name for name in pinned_in if name == "" or is_plain_id(name)}
        for workspace_id in storable:
            self._files.describe(self._profile.catalog.workspaces.get(workspace_id))
        return self._lists.set_pins(chat.id, storable)

    def _keep_earlier_version(self, rows: RowUpdate, files: FileUpdate) -> None:
        """Saves the archive's present version of a chat under a new id and a dated title."""
        chat = rows.chat
        old = ascii((rows.archived, rows.old_entries, datetime.now(UTC)))
        version = copy_id(chat.id, CopyKind.BRANCH, old)
        name = self._masking.value(chat.title) or "Untitled chat"
        title = f"{name} (before {datetime.now():%Y-%m-%d %H:%M})"
        renumbering = Renumbering({chat.id: version}, {chat.id: title})
        lists = self._rows.keep_version(rows, renumbering)
        self._files.keep_version(files, renumbering)
        self._known[version] = ArchivedChat(None, lists, chat.id)
        self._archive.put_chat(version, self._known[version])
        self._result.earlier_versions[chat.id] = version

    def _record_chat(self, chat_id: str, after: ArchivedChat, is_changed: bool) -> None:
        """Counts a chat as added or updated. Its fingerprint is stored at the next commit."""
        known = self._known.get(chat_id)
        self._known[chat_id] = after
        if after != known or is_changed:
            self._finished[chat_id] = after
            begun = list(dict.fromkeys([*after.lists, *(known.lists if known else ())]))
            self._archive.put_chat(chat_id, ArchivedChat(None, begun))
        if known is None:
            self._result.added.append(chat_id)
        elif is_changed:
            self._result.updated.append(chat_id)


def _by_workspace(chats: Iterable[Conversation]) -> list[Conversation]:
    """Orders chats so that each workspace's lists are worked out only once."""
    return sorted(chats, key=lambda chat: chat.workspace_id or "")


class _UntilDamage(Generic[_Item]):
    """Gives the items of a source up to a damaged page, which it names in a warning."""

    def __init__(self, items: Iterable[_Item], warnings: Warnings, database: Path) -> None:
        self._items, self._warnings, self._database = items, warnings, database
        self.is_whole = True

    def __iter__(self) -> Iterator[_Item]:
        """Yields the items until a damaged page ends them, and then warns instead of raising."""
        try:
            yield from self._items
        except UnreadableError as error:
            self.is_whole = False
            self._warnings.add_unreadable(self._database, str(error))
