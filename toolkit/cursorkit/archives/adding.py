"""Adds chats to an archive. Nothing that it held is lost by that."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from cursorkit.archives.chat_files import FileArchiver
from cursorkit.archives.chat_rows import RowArchiver
from cursorkit.archives.fingerprints import Fingerprints
from cursorkit.archives.lists import ArchiveLists
from cursorkit.archives.masking import Masking
from cursorkit.archives.writing import ArchivedChat, ArchiveWriter, is_unused
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError
from cursorkit.format.copy_ids import CopyKind, copy_id
from cursorkit.format.model import Conversation
from cursorkit.format.renumbering import Renumbering
from cursorkit.format.stores import host
from cursorkit.sources import archive as stored
from cursorkit.sources.locate import locate
from cursorkit.sources.outputs import require_output_directory
from cursorkit.version import __version__

COMMIT_BYTES = 256 * 1024 * 1024


@dataclass
class Additions:
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    earlier_versions: dict[str, str] = field(default_factory=dict)
    """The new id of each chat's version that was replaced."""
    incomplete: list[str] = field(default_factory=list)
    """Chats of which something was left out, since it could not be masked."""
    chats: int = 0
    """How many the archive holds."""


def describe_archive(
    profile: Profile, root: Path, *, is_redacted: bool = False
) -> stored.Description:
    """What the archive at `root` is, or would be. Refuses a place that can't take these chats."""
    layout = profile.layout
    if not os.path.lexists(root / stored.MARKER):
        require_output_directory(layout, root.parent if root.is_dir() and is_unused(root) else root)
        if not is_unused(root):
            raise CursorkitError(f"{root} is neither empty nor an archive. Name a new directory.")
        return stored.Description(
            stored.FORMAT,
            stored.VERSION,
            __version__,
            datetime.now(UTC).isoformat(timespec="seconds"),
            profile.catalog.platform,
            is_redacted,
            host=socket.gethostname() if layout.is_own else layout.host,
            user=layout.user,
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
    if description.platform is not profile.catalog.platform:
        raise CursorkitError(
            f"{root} holds chats from {description.platform.value}, and these are from "
            f"{profile.catalog.platform.value}, whose paths are spelled otherwise. {advice}"
        )
    return description


class Archiver:
    def __init__(
        self,
        profile: Profile,
        archive: ArchiveWriter,
        masking: Masking | None = None,
        *,
        deep: bool = False,
    ) -> None:
        """`deep` compares every row, as is always done with a small database."""
        self._profile, self._archive, self._masking = profile, archive, masking or Masking()
        database = profile.global_database
        self._is_deep = deep or bool(self._masking.mask) or database is None or database.is_small
        layout = stored.archive_layout(archive.root, stored.read_description(archive.root))
        self._lists = ArchiveLists(archive, profile.reader.scratch)
        self._rows = RowArchiver(
            profile, archive, self._lists, self._masking, is_deep=self._is_deep
        )
        self._files = FileArchiver(profile, archive, layout, self._masking)
        self._known = archive.chats()
        self._finished: dict[str, ArchivedChat] = {}
        self._result = Additions()

    def add(self, chats: Sequence[Conversation]) -> Additions:
        fingerprints = Fingerprints(self._profile)
        for done, chat in enumerate(sorted(chats, key=lambda each: each.workspace_id or ""), 1):
            known, fingerprint = self._known.get(chat.id), fingerprints.of(chat)
            if self._is_deep or known is None or known.fingerprint != fingerprint:
                self._add(chat, known, fingerprint)
            if self._archive.uncommitted_bytes > COMMIT_BYTES:
                self.commit()
            self._profile.progress("Archiving", done, len(chats))
        self.commit()
        self._result.chats = sum(each.version_of is None for each in self._known.values())
        return self._result

    def commit(self) -> None:
        self._profile.reader.check_unchanged()
        self._lists.commit()
        self._archive.commit()
        while self._finished:
            self._archive.put_chat(*self._finished.popitem())

    def _add(self, chat: Conversation, known: ArchivedChat | None, fingerprint: bytes) -> None:
        omissions, before = self._masking.omissions, known or ArchivedChat()
        rows, files = self._rows.compare(chat, before), self._files.compare(chat)
        has_version = rows.loses or bool(files.lost and chat.reader and not rows.is_behind)
        if has_version:
            old = ascii((rows.archived, rows.old_entries, datetime.now(UTC)))
            version = copy_id(chat.id, CopyKind.BRANCH, old)
            title = (
                f"{self._masking.value(chat.title) or 'Untitled chat'} (before "
                f"{datetime.now():%Y-%m-%d %H:%M})"
            )
            renumbering = Renumbering({chat.id: version}, {chat.id: title})
            self._known[version] = ArchivedChat(
                None, self._rows.keep_version(chat.id, rows, renumbering), chat.id
            )
            self._files.keep_version(chat.id, files, renumbering)
            self._archive.put_chat(version, self._known[version])
            self._result.earlier_versions[chat.id] = version
        if rows.is_behind:
            self._profile.warnings.add(
                f"The archive keeps its own chat {chat.id}, which is newer or more whole."
            )
        is_changed = not rows.is_behind and self._rows.write(chat, rows)
        is_changed |= self._files.write(chat, files, has_version=has_version)
        self._files.add_images(rows.images)
        for each in dict.fromkeys([chat.workspace_id, *(owner for _, owner in rows.entries)]):
            self._files.describe(self._profile.catalog.workspaces.get(each or ""))
        for store in set(chat.unwritten) - {host.DESCRIPTION}:
            self._profile.warnings.add(
                f"Of chat {chat.id}, the {store} is not archived: it shares its files with other "
                "chats. `cursorkit snapshot` captures it."
            )
        lists = before.lists if rows.is_behind or not rows.entries else [*rows.entries]
        self._known[chat.id] = after = replace(before, fingerprint=fingerprint, lists=lists)
        if after != known or is_changed:
            self._finished[chat.id] = after
            begun = [*dict.fromkeys([*lists, *before.lists])]
            self._archive.put_chat(chat.id, replace(after, fingerprint=None, lists=begun))
        if known is None or is_changed:
            (self._result.updated if known else self._result.added).append(chat.id)
        if self._masking.omissions > omissions:
            self._result.incomplete.append(chat.id)
