"""What a report says of the evidence itself: its hashes, and what was not examined."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.commands.audit.model import Audit, ModesFrom
from cursorkit.commands.inventory import Inventory
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format.configuration.finding import is_inside_data
from cursorkit.format.stores.base import Role
from cursorkit.reporting import Progress, Topic
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.verification import Verification
from cursorkit.system.copying import pending_files
from cursorkit.system.hashing import hash_file
from cursorkit.text.wording import count, some


@dataclass(frozen=True)
class HashedFile:
    path: Path
    bytes: int
    sha256: str


def hash_files(paths: Iterable[Path], progress: Progress) -> list[HashedFile]:
    sizes = {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}
    total, done = sum(sizes.values()), 0

    def advance(length: int) -> None:
        nonlocal done
        progress("Hashing", done := done + length, total)

    try:
        return [HashedFile(path, size, hash_file(path, advance)) for path, size in sizes.items()]
    except OSError as error:
        raise UnreadableError(explain_os_error(error)) from error


def evidence_hashes(profile: Profile, inventory: Inventory, audit: Audit) -> list[HashedFile]:
    """Of each database, and each other file that a finding cites. Live data has none to keep."""
    layout, found = profile.layout, []
    databases = (p for each in inventory.databases for p in (each.path, *pending_files(each.path)))
    cited = (each.source.file for each in audit.findings)
    for path in () if layout.is_own else dict.fromkeys((*databases, *cited)):
        with suppress(UnreadableError):  # the table of databases says why
            found += hash_files([path], profile.progress) if is_inside_data(layout, path) else []
    return found


def not_examined(
    profile: Profile, inventory: Inventory, audit: Audit, verification: Verification | None
) -> Iterator[str]:
    """Of one user. What holds for all data is in `always_not_examined`."""
    yield from profile.warnings.unreadable.values()
    yield from profile.warnings.about(Topic.NOT_SEARCHED)
    if lost := audit.coverage.incomplete_conversations:
        yield f"{count(lost, 'chat')} with messages that are lost or can't be read."
    if spares := [each.path.name for each in inventory.databases if each.role is Role.SPARE]:
        yield f"Cursor's spare databases, which can hold deleted chats: {some(spares, 8)}."
    for unknown in inventory.not_understood:
        yield f"Not understood: {unknown.what} ({unknown.count:,})."
    for gap in audit.configuration.not_examined:
        yield f"Configuration, {gap.place}: {gap.reason}."
    if absent := [each.name for each in audit.credentials if not (each.collected or each.present)]:
        yield f"Credentials that were not collected: {', '.join(absent)}."
    if audit.coverage.permissions_from in (ModesFrom.NOT_READ, ModesFrom.NOT_COLLECTED):
        yield "Who else on the machine could read the files."
    for left_out in (verification.skipped, verification.not_collected) if verification else ():
        yield from (f"Left out at capture, {each.source}: {each.reason}." for each in left_out)


def always_not_examined(layout: Layout) -> Iterator[str]:
    yield "Deleted rows, in free pages and write-ahead logs."
    yield "What only Cursor's servers hold, such as the work of cloud agents."
    yield "The system's own records, such as shell history and network logs."
    if layout.is_evidence and layout.kind is DataKind.PROFILE:
        yield "Files that were not collected. One that is absent here may have been on the machine."
