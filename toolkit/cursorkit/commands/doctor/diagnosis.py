"""Runs the doctor's checks, and says in plain words what each one found."""

import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cursorkit.change.journal import unfinished_journal, unfinished_warning
from cursorkit.chats.index_faults import IndexFaults, find_index_faults
from cursorkit.chats.profile import Profile
from cursorkit.commands.doctor import content_checks
from cursorkit.commands.doctor.content_checks import BackupSearch, RecoverableChats
from cursorkit.commands.doctor.findings import (
    Confidence,
    Diagnosis,
    Finding,
    FindingKind,
    finding_about,
    first_command,
    summarise_findings,
)
from cursorkit.errors import BusyError, UnreadableError
from cursorkit.format.indexes.workspaces import own_workspace_file
from cursorkit.format.model import Conversation, State
from cursorkit.format.stores.base import Role
from cursorkit.moves.evidence import FoundMove, MoveSearchResult, find_moves
from cursorkit.sources.layout import BACKUP_NAME, DATABASE_NAME, DataKind
from cursorkit.sources.running import find_running_cursor
from cursorkit.system.files import absolute_path
from cursorkit.text.wording import command_line, count

_ONLY_LISTS_READ = "Only the pages with lists of chats were read. --deep checks all."
_DO_NOT_QUIT = "Don't quit Cursor yet: quitting overwrites that backup."
_DO_NOT_START = "Don't start Cursor yet: it overwrites that backup when it closes."


def diagnose(
    profile: Profile, *, search: Sequence[str | os.PathLike[str]] = (), deep: bool = False
) -> Diagnosis:
    """Finds out why chats are not showing. `deep` checks every page, message and blob."""
    doctor = _Doctor(profile)
    findings = list(doctor.check_unfinished())
    try:
        catalog = profile.catalog
        database = profile.global_database
        if deep or database is None or database.is_small:
            catalog.measure()  # this pass over the rows is what runs into a damaged page
        else:
            doctor.notes.append(_ONLY_LISTS_READ)
    except UnreadableError as error:
        path = profile.layout.global_database or profile.layout.root
        is_busy = isinstance(error, BusyError)
        findings.append(doctor.unreadable_finding(path, str(error), is_busy=is_busy))
        if not is_busy:
            findings += doctor.check_backups(None, ())
        return doctor.conclude(findings, search, 0)
    broken = [file for file in catalog.databases if file.error]
    for file in broken:
        findings.append(
            doctor.unreadable_finding(file.path, file.error or "", is_busy=file.is_busy)
        )
    if any(file.is_busy and file.role is Role.GLOBAL for file in broken):
        return doctor.conclude(findings, search, 0)  # every chat would look damaged
    if deep:
        for path, problem in content_checks.integrity_problems(profile):
            findings.append(doctor.unreadable_finding(path, problem))
    try:
        for finding in doctor.examine(search, deep=deep):
            findings.append(finding)
    except UnreadableError as error:
        doctor.notes.append("The checks ended early, at a damaged page.")
        if not any(finding.kind is FindingKind.INTEGRITY for finding in findings):
            path = profile.layout.global_database or profile.layout.root
            findings.append(doctor.unreadable_finding(path, str(error)))
    if not catalog.folders.is_local and catalog.workspaces:
        doctor.notes.append("This data is from another machine, so its folders were not checked.")
    chat_count = sum(chat.state is not State.DELETED for chat in catalog.conversations.values())
    return doctor.conclude(findings, search, chat_count)


class _Doctor:
    """Runs each check on a profile, and turns the results into findings and notes."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.notes: list[str] = []
        self._has_endangered_chats = False
        self._command = profile.layout.command
        # A snapshot or a lone file can't be changed, so a fix is for the live data.
        self._fix = self._command if profile.layout.kind is DataKind.PROFILE else command_line

    def check_unfinished(self) -> Iterator[Finding]:
        """Yields a finding if an operation of cursorkit's was interrupted."""
        layout = self._profile.layout
        if message := unfinished_warning(layout):
            journal = unfinished_journal(layout)
            if journal and journal.is_readable:
                fix = self._fix(journal.header.command, *journal.header.arguments)
            else:
                fix = self._fix("log")
            yield Finding(FindingKind.UNFINISHED, message, fix)

    def examine(self, search: Sequence[str | os.PathLike[str]], *, deep: bool) -> Iterator[Finding]:
        """Yields the findings on moved projects, backups, content, indexes and copies of chats."""
        profile = self._profile
        yield from self.check_moves(find_moves(profile, search), has_searched=bool(search))
        # What a damaged page hides would look like a missing entry, or a shorter copy.
        is_undamaged = not any(
            file.error and file.role is Role.GLOBAL for file in profile.catalog.databases
        )
        faults = find_index_faults(profile) if is_undamaged else IndexFaults()
        ownerless_ids = {chat.id for chat in faults.ownerless}
        backup_findings = list(self.check_backups(profile, ownerless_ids))
        restorable_ids = {chat_id for finding in backup_findings for chat_id in finding.chat_ids}
        faults.ownerless = [chat for chat in faults.ownerless if chat.id not in restorable_ids]
        yield from backup_findings
        yield from self.check_content(backup_findings, deep)
        yield from self.check_indexes(faults)
        if is_undamaged:
            yield from self.check_duplicates()
        else:
            self.notes.append("Indexes and copies were not checked, as the database is damaged.")

    def conclude(
        self, findings: list[Finding], search: Sequence[str | os.PathLike[str]], chat_count: int
    ) -> Diagnosis:
        """Sorts the findings, and returns them with a verdict and the command to run first."""
        findings.sort(key=lambda finding: list(FindingKind).index(finding.kind))
        search_flags = [word for folder in search for word in ("--search", absolute_path(folder))]
        repair = self._fix("repair", *search_flags)
        if findings:
            summary = summarise_findings(findings)
        else:
            summary = f"Found no problems in {count(chat_count, 'chat')}."
            if _ONLY_LISTS_READ in self.notes:
                summary += f" {_ONLY_LISTS_READ}"
        if self._has_endangered_chats:
            warning = _DO_NOT_QUIT if self._is_running else _DO_NOT_START
            summary += f" {warning}"
        return Diagnosis(summary, first_command(findings, repair), findings, self.notes, chat_count)

    def unreadable_finding(self, path: Path, cause: str, *, is_busy: bool = False) -> Finding:
        """Returns the finding for a database that is busy or damaged."""
        if is_busy:
            return Finding(FindingKind.BUSY, cause, self._command("doctor"))
        salvage = command_line("recover", "recovered", "--data", path)
        return Finding(FindingKind.INTEGRITY, cause, salvage)

    def check_moves(
        self, move_search: MoveSearchResult, *, has_searched: bool
    ) -> Iterator[Finding]:
        """Yields a finding for each project folder that has moved or can't be found."""
        yield from map(self._move_finding, move_search.moves)
        for stranded in move_search.missing:
            old = self._profile.catalog.display(stranded.location)
            chat_count = count(len(stranded.chats), "chat")
            message = (
                f"{old} is gone, and no folder {'searched' if has_searched else 'nearby'} is "
                f"recognisably the same. That left {chat_count} behind, intact."
            )
            if own_workspace_file(self._profile.layout, stranded.location):
                message = (
                    "An untitled workspace was closed, or saved under a name. That left "
                    f"{chat_count} behind, intact. For NEW, give the "
                    "workspace file that it was saved as, or a folder."
                )
                fix = self._fix("migrate", stranded.workspace.id, "NEW")
            elif has_searched:
                message += " If you know where it is, put that for NEW."
                fix = self._fix("migrate", old, "NEW")
            else:
                message += " Search where it may be, or migrate it if you know."
                fix = self._command("doctor", "--search", Path.home())
            finding = finding_about(stranded.chats, FindingKind.MISSING, message, fix)
            yield replace(finding, old=old, projects=1)

    def _move_finding(self, move: FoundMove) -> Finding:
        """Returns the finding for a project that has moved, or was recreated under a new id."""
        old = self._profile.catalog.display(move.old)
        new = self._profile.catalog.display(move.new)
        event = f"{old} {'was' if move.is_certain else 'was probably'} moved to {new}"
        if move.old.is_remote:
            event = f"{old} and {new} may be one project, in a container that was made again"
        elif old == new:
            event = (
                f"{old} was made again, as by a fresh clone, and Cursor takes it for a new folder"
            )
        message = f"{event}. That left {count(len(move.chats), 'chat')} behind, intact."
        return replace(
            finding_about(move.chats, FindingKind.MOVED, message, self._fix("migrate", old, new)),
            old=old,
            new=new,
            confidence=Confidence.CERTAIN if move.is_certain else Confidence.LIKELY,
            evidence=move.evidence,
            projects=len({stranded.location for stranded in move.lost if stranded.chats}),
        )

    @cached_property
    def _is_running(self) -> bool:
        """Returns True if Cursor is running on this profile's data."""
        return find_running_cursor(self._profile.layout) is not None

    def check_backups(self, live: Profile | None, ownerless: Container[str]) -> Iterator[Finding]:
        """Yields a finding for each backup that has chats, or parts of them, which `live` lost.

        `live` is None if the profile's chats can't be read.
        """
        present = live.catalog.conversations if live else {}
        backup_search = BackupSearch(self._profile, live, ownerless)
        for recoverable in backup_search.find(self._note_damaged_backup):
            chats = recoverable.chats
            file = recoverable.file
            message = (
                f"{count(len(chats), 'chat')} can be recovered from {file}, and from nowhere else."
            )
            live_versions = (present[chat.id] for chat in chats if chat.id in present)
            if any(map(content_checks.is_intact, live_versions)):
                message += (
                    " Of some, only the latest messages, some parts or the index entry are lost."
                )
            message = " ".join([message, *self._precautions(recoverable)])
            fix = self._fix("import", file)
            yield finding_about(chats, FindingKind.ONLY_IN_BACKUP, message, fix)

    def _precautions(self, recoverable: RecoverableChats) -> Iterator[str]:
        """Yields the advice to follow before importing a backup, in an order that loses nothing."""
        profile = self._profile
        is_endangered = recoverable.is_endangered and not (
            profile.layout.is_frozen or profile.layout.is_evidence
        )
        if is_endangered:
            self._has_endangered_chats = True
        if is_endangered and self._is_running:
            yield f"{_DO_NOT_QUIT} The command keeps a copy of them, and says when to quit."
        elif is_endangered:
            yield _DO_NOT_START
        databases = (profile.layout.global_database, recoverable.file.with_name(DATABASE_NAME))
        unreadable = next((path for path in databases if path in profile.warnings.unreadable), None)
        if unreadable:
            when = "Once Cursor is closed," if self._is_running else "First"
            yield (
                f"{when} move {unreadable} and any -wal and -shm file of it to another folder. "
                "Keep them."
            )

    def _note_damaged_backup(self, backup: Path) -> None:
        """Notes that a damaged backup may hold missing chats, and says how to salvage it."""
        when = ""
        if backup.name == BACKUP_NAME and self._is_running:
            when = " before you quit Cursor"
            self._profile.warnings.add(
                f"If chats are missing, don't quit Cursor yet: it overwrites {backup}."
            )
        self.notes.append(
            f"If chats are missing, they may be in {backup.name}, which is damaged. Salvage it"
            f"{when} with: {command_line('recover', 'recovered', '--data', backup)}"
        )

    def check_content(self, backup_findings: list[Finding], deep: bool) -> Iterator[Finding]:
        """Yields findings for chats with no content, unreadable content, gaps or absent blobs."""
        salvage = self._command("recover", "recovered")

        def loss_finding(lost: list[Conversation], kind: FindingKind, message: str) -> Finding:
            """Returns a finding for lost chats, whose fix is a backup if one has any of them."""
            lost_ids = {chat.id for chat in lost}
            for backup in backup_findings:
                if saved := len(lost_ids.intersection(backup.chat_ids)):
                    message += f" A backup holds {saved:,} of them."
                    return finding_about(lost, kind, message, backup.fix)
            if all(chat.is_outside_editor and kind is FindingKind.DAMAGED for chat in lost):
                return finding_about(lost, kind, message, None)
            message += " What is left of them may be in free pages."
            return finding_about(lost, kind, message, salvage)

        if without_content := content_checks.without_content(self._profile):
            message = f"The index lists {count(len(without_content), 'chat')} without content."
            with_transcripts = [chat for chat in without_content if chat.transcripts]
            if with_transcripts:
                message += (
                    f" `cursorkit export` saves the transcripts of {len(with_transcripts):,}."
                )
            yield loss_finding(without_content, FindingKind.NO_CONTENT, message)
        chats = self._profile.catalog.conversations.values()
        damaged = [chat for chat in chats if chat.state is State.DAMAGED]
        if damaged:
            example = f"{damaged[0].id}: {damaged[0].problem}"
            message = f"{count(len(damaged), 'chat')} can't be read ({example})."
            yield loss_finding(damaged, FindingKind.DAMAGED, message)
        broken_ids = content_checks.with_broken_rows(self._profile) if deep else set()
        with_gaps = [
            chat
            for chat in chats
            if (chat.fullest.gaps or chat.id in broken_ids) and chat.state is State.ACTIVE
        ]
        if with_gaps:
            message = f"Parts of {count(len(with_gaps), 'chat')} are lost. `show` marks each gap."
            yield finding_about(with_gaps, FindingKind.DAMAGED, message, None)
        affected, absent_count, is_complete = content_checks.absent_blobs(self._profile, deep=deep)
        if affected:
            message = (
                f"The agent's state in {count(len(affected), 'chat')} cites "
                f"{count(absent_count, 'absent blob')}. "
                "The messages can be read, but continuing such a chat may fail. Importing a "
                "backup or a snapshot also brings blobs back."
            )
            yield finding_about(affected, FindingKind.ABSENT_BLOBS, message, salvage)
        if not is_complete:
            self.notes.append("Blobs were followed for the newest chats only. --deep follows all.")

    def check_duplicates(self) -> Iterator[Finding]:
        """Yields a finding for each chat whose copies have diverged, and notes other copies."""
        for chat in self._profile.catalog.conversations.values():
            places = "; ".join(
                f"{count(version.messages, 'message')} in {(version.record or version.row_store)}"
                for version in map(self._profile.catalog.measured, chat.versions)
            )
            if any(version.diverges for version in chat.versions):
                message = f"Chat {chat.id} has copies that went on separately: {places}."
                fix = self._command("show", chat.id)
                yield finding_about([chat], FindingKind.DUPLICATE, message, fix)
            elif len(chat.versions) > 1:
                self.notes.append(f"Chat {chat.id} has copies, and the first holds all: {places}.")

    def check_indexes(self, faults: IndexFaults) -> Iterator[Finding]:
        """Yields a finding for each kind of fault in the indexes and message lists."""
        repair = self._fix("repair")
        first_ownerless = next(iter(faults.ownerless), Conversation(""))
        folder = self._profile.catalog.display(first_ownerless.location)
        cases = (
            (
                faults.lost_lists,
                FindingKind.LOST_MESSAGE_LIST,
                "The messages of {} are stored, but their list is empty or missing, so Cursor "
                "shows none.",
                repair,
            ),
            (
                faults.unreadable_rows,
                FindingKind.DAMAGED,
                "No message of {} can be read. Earlier versions may be in free pages.",
                self._command("recover", "recovered"),
            ),
            (
                faults.mismatched,
                FindingKind.HEADER_MISMATCH,
                "For {}, the header's column and its JSON name different workspaces, so the "
                "wrong window lists them.",
                repair,
            ),
            (
                faults.unindexed,
                FindingKind.UNINDEXED,
                "No index lists {}, though the workspace is known.",
                repair,
            ),
            (
                faults.ownerless,
                FindingKind.UNINDEXED,
                "No index lists {}, and the workspace is not known. `cursorkit chats` lists "
                "them; attach each to its folder.",
                self._fix("attach", first_ownerless.id, "--to", folder or "PATH"),
            ),
            (
                faults.dropped_by_upgrade,
                FindingKind.UNINDEXED,
                "No index lists {} from before Cursor 3. They are intact; the upgrade gave them "
                "no header.",
                self._fix("repair", "--add-headers"),
            ),
            (
                faults.in_stale_index,
                FindingKind.OTHER_INDEX_FORMAT,
                "An upgrade or downgrade left {} intact, but indexed in a format that this "
                "Cursor does not read.",
                repair,
            ),
            (
                faults.hidden_by_downgrade,
                FindingKind.OTHER_INDEX_FORMAT,
                "A Cursor before version 3 used this data last. It does not list {}: they are "
                "intact, and indexed in the newer format. Upgrade Cursor again, or list them for "
                "the older one.",
                self._fix("repair", "--add-lists"),
            ),
        )
        for chats, kind, message, fix in cases:
            if chats:
                yield finding_about(chats, kind, message.format(count(len(chats), "chat")), fix)
        if faults.older:
            self.notes.append(
                "Intact and indexed in the format before Cursor 3: "
                f"{count(len(faults.older), 'chat')}. "
                f"If Cursor 3 does not list them, run: {self._fix('repair', '--add-headers')}"
            )
