"""Runs the checks, and says in plain words what each found."""

import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cursorkit.change.journal import unfinished_journal, unfinished_warning
from cursorkit.chats.index_faults import IndexFaults, find_index_faults
from cursorkit.chats.profile import Profile
from cursorkit.commands.doctor import content_checks
from cursorkit.commands.doctor.content_checks import Survivors, SurvivorSearch
from cursorkit.commands.doctor.findings import (
    Confidence,
    Diagnosis,
    Finding,
    FindingKind,
    about,
    first_command,
    verdict,
)
from cursorkit.errors import BusyError, UnreadableError
from cursorkit.format.indexes.workspaces import own_workspace_file
from cursorkit.format.model import Conversation, State
from cursorkit.format.stores.base import Role
from cursorkit.moves.evidence import FoundMove, MoveSearchResult, find_moves
from cursorkit.sources.layout import BACKUP_NAME, DATABASE_NAME, DataKind
from cursorkit.sources.running import running_cursor
from cursorkit.system.files import absolute_path
from cursorkit.text.wording import command_line, count

_LISTS_ONLY = "Only the pages with lists of chats were read. --deep checks all."
_DO_NOT_QUIT = "Don't quit Cursor yet: quitting overwrites that backup."
_DO_NOT_START = "Don't start Cursor yet: it overwrites that backup when it closes."


def diagnose(
    profile: Profile, *, search: Sequence[str | os.PathLike[str]] = (), deep: bool = False
) -> Diagnosis:
    """Find out why chats are not showing. `deep` checks every page, message and blob."""
    doctor = _Doctor(profile)
    findings = list(doctor.unfinished())
    try:
        catalog = profile.catalog
        database = profile.global_database
        if deep or database is None or database.is_small:
            catalog.measure()  # this pass is what meets a damaged page
        else:
            doctor.notes.append(_LISTS_ONLY)
    except UnreadableError as error:
        path = profile.layout.global_database or profile.layout.root
        findings.append(doctor.unreadable(path, str(error), is_busy=isinstance(error, BusyError)))
        findings += [] if isinstance(error, BusyError) else doctor.in_spares(None, ())
        return doctor.conclude(findings, search, 0)
    broken = [file for file in catalog.databases if file.error]
    findings += [doctor.unreadable(e.path, e.error or "", is_busy=e.is_busy) for e in broken]
    if any(file.is_busy and file.role is Role.GLOBAL for file in broken):
        return doctor.conclude(findings, search, 0)  # every chat would look damaged
    if deep:
        findings += [
            doctor.unreadable(*each) for each in content_checks.integrity_problems(profile)
        ]
    try:
        for finding in doctor.examine(search, deep=deep):
            findings.append(finding)
    except UnreadableError as error:
        doctor.notes.append("The checks ended early, at a damaged page.")
        if not any(each.kind is FindingKind.INTEGRITY for each in findings):
            findings.append(
                doctor.unreadable(profile.layout.global_database or profile.layout.root, str(error))
            )
    if not catalog.folders.is_local and catalog.workspaces:
        doctor.notes.append("This data is from another machine, so its folders were not checked.")
    return doctor.conclude(
        findings,
        search,
        sum(chat.state is not State.DELETED for chat in catalog.conversations.values()),
    )


class _Doctor:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.notes: list[str] = []
        self._has_endangered_chats = False
        self._command = profile.layout.command
        # A snapshot or a lone file can't be changed, so a fix is for the live data.
        self._fix = self._command if profile.layout.kind is DataKind.PROFILE else command_line

    def unfinished(self) -> Iterator[Finding]:
        layout = self._profile.layout
        if message := unfinished_warning(layout):
            journal = unfinished_journal(layout)
            is_readable = journal is not None and journal.is_readable
            fix = (
                self._fix(journal.header.command, *journal.header.arguments)
                if journal and is_readable
                else self._fix("log")
            )
            yield Finding(FindingKind.UNFINISHED, message, fix)

    def examine(self, search: Sequence[str | os.PathLike[str]], *, deep: bool) -> Iterator[Finding]:
        profile = self._profile
        yield from self.moves(find_moves(profile, search), has_searched=bool(search))
        # What a damaged page hides would look like a missing entry, or a shorter copy.
        is_whole = not any(e.error and e.role is Role.GLOBAL for e in profile.catalog.databases)
        faults = find_index_faults(profile) if is_whole else IndexFaults()
        ownerless = {chat.id for chat in faults.ownerless}
        spares = list(self.in_spares(profile, ownerless))
        restorable = {chat_id for spare in spares for chat_id in spare.chat_ids}
        faults.ownerless = [chat for chat in faults.ownerless if chat.id not in restorable]
        yield from spares
        yield from self.content(spares, deep)
        yield from self.indexes(faults)
        if is_whole:
            yield from self.duplicates()
        else:
            self.notes.append("Indexes and copies were not checked, as the database is damaged.")

    def conclude(
        self, findings: list[Finding], search: Sequence[str | os.PathLike[str]], chats: int
    ) -> Diagnosis:
        findings.sort(key=lambda finding: list(FindingKind).index(finding.kind))
        repair = self._fix(
            "repair", *(word for each in search for word in ("--search", absolute_path(each)))
        )
        said = verdict(findings) if findings else f"Found no problems in {count(chats, 'chat')}."
        said += f" {_LISTS_ONLY}" if not findings and _LISTS_ONLY in self.notes else ""
        if self._has_endangered_chats:
            said += f" {_DO_NOT_QUIT if self._is_running else _DO_NOT_START}"
        return Diagnosis(said, first_command(findings, repair), findings, self.notes, chats)

    def unreadable(self, path: Path, cause: str, *, is_busy: bool = False) -> Finding:
        if is_busy:
            return Finding(FindingKind.BUSY, cause, self._command("doctor"))
        salvage = command_line("recover", "recovered", "--data", path)
        return Finding(FindingKind.INTEGRITY, cause, salvage)

    def moves(self, whereabouts: MoveSearchResult, *, has_searched: bool) -> Iterator[Finding]:
        yield from map(self._moved, whereabouts.moves)
        for lost in whereabouts.missing:
            old = self._profile.catalog.display(lost.location)
            message = (
                f"{old} is gone, and no folder {'searched' if has_searched else 'nearby'} is "
                f"recognisably the same. That left {count(len(lost.chats), 'chat')} behind, intact."
            )
            if own_workspace_file(self._profile.layout, lost.location):
                message = (
                    "An untitled workspace was closed, or saved under a name. That left "
                    f"{count(len(lost.chats), 'chat')} behind, intact. For NEW, give the "
                    "workspace file that it was saved as, or a folder."
                )
                fix = self._fix("migrate", lost.workspace.id, "NEW")
            elif has_searched:
                message += " If you know where it is, put that for NEW."
                fix = self._fix("migrate", old, "NEW")
            else:
                message += " Search where it may be, or migrate it if you know."
                fix = self._command("doctor", "--search", Path.home())
            yield replace(about(lost.chats, FindingKind.MISSING, message, fix), old=old, projects=1)

    def _moved(self, move: FoundMove) -> Finding:
        old, new = (self._profile.catalog.display(place) for place in (move.old, move.new))
        what = f"{old} {'was' if move.is_certain else 'was probably'} moved to {new}"
        if move.old.is_remote:
            what = f"{old} and {new} may be one project, in a container that was made again"
        elif old == new:
            what = (
                f"{old} was made again, as by a fresh clone, and Cursor takes it for a new folder"
            )
        message = f"{what}. That left {count(len(move.chats), 'chat')} behind, intact."
        return replace(
            about(move.chats, FindingKind.MOVED, message, self._fix("migrate", old, new)),
            old=old,
            new=new,
            confidence=Confidence.CERTAIN if move.is_certain else Confidence.LIKELY,
            evidence=move.evidence,
            projects=len({each.location for each in move.lost if each.chats}),
        )

    @cached_property
    def _is_running(self) -> bool:
        return running_cursor(self._profile.layout) is not None

    def in_spares(self, live: Profile | None, ownerless: Container[str]) -> Iterator[Finding]:
        present = live.catalog.conversations if live else {}
        for found in SurvivorSearch(self._profile, live, ownerless).find(self._note_spare):
            chats, place = found.chats, found.file
            message = (
                f"{count(len(chats), 'chat')} can be recovered from {place}, and from nowhere else."
            )
            if any(c.id in present and content_checks.is_intact(present[c.id]) for c in chats):
                message += (
                    " Of some, only the latest messages, some parts or the index entry are lost."
                )
            message = " ".join([message, *self._first_steps(found)])
            yield about(chats, FindingKind.ONLY_IN_BACKUP, message, self._fix("import", found.file))

    def _first_steps(self, found: Survivors) -> Iterator[str]:
        """Yields advice in an order that can lose nothing."""
        profile = self._profile
        is_endangered = found.is_endangered and not (
            profile.layout.is_frozen or profile.layout.is_evidence
        )
        self._has_endangered_chats |= is_endangered
        if is_endangered and self._is_running:
            yield f"{_DO_NOT_QUIT} The command keeps a copy of them, and says when to quit."
        elif is_endangered:
            yield _DO_NOT_START
        databases = (profile.layout.global_database, found.file.with_name(DATABASE_NAME))
        if ruined := next(
            (path for path in databases if path in profile.warnings.unreadable), None
        ):
            when = "Once Cursor is closed," if self._is_running else "First"
            yield (
                f"{when} move {ruined} and any -wal and -shm file of it to another folder. "
                "Keep them."
            )

    def _note_spare(self, spare: Path) -> None:
        when = ""
        if spare.name == BACKUP_NAME and self._is_running:
            when = " before you quit Cursor"
            self._profile.warnings.add(
                f"If chats are missing, don't quit Cursor yet: it overwrites {spare}."
            )
        self.notes.append(
            f"If chats are missing, they may be in {spare.name}, which is damaged. Salvage it"
            f"{when} with: {command_line('recover', 'recovered', '--data', spare)}"
        )

    def content(self, spares: list[Finding], deep: bool) -> Iterator[Finding]:
        salvage = self._command("recover", "recovered")

        def lost(found: list[Conversation], kind: FindingKind, message: str) -> Finding:
            for spare in spares:
                if saved := len({chat.id for chat in found}.intersection(spare.chat_ids)):
                    return about(
                        found, kind, f"{message} A backup holds {saved:,} of them.", spare.fix
                    )
            if all(chat.is_outside_editor and kind is FindingKind.DAMAGED for chat in found):
                return about(found, kind, message, None)
            return about(
                found, kind, f"{message} What is left of them may be in free pages.", salvage
            )

        if hollow := content_checks.without_content(self._profile):
            message = f"The index lists {count(len(hollow), 'chat')} without content."
            if partial_copies := sum(bool(chat.transcripts) for chat in hollow):
                message += f" `cursorkit export` saves the transcripts of {partial_copies:,}."
            yield lost(hollow, FindingKind.NO_CONTENT, message)
        if damaged := [
            c for c in self._profile.catalog.conversations.values() if c.state is State.DAMAGED
        ]:
            example = f"{damaged[0].id}: {damaged[0].problem}"
            yield lost(
                damaged,
                FindingKind.DAMAGED,
                f"{count(len(damaged), 'chat')} can't be read ({example}).",
            )
        chats = self._profile.catalog.conversations.values()
        broken = content_checks.with_broken_rows(self._profile) if deep else set()
        if torn := [
            c for c in chats if (c.fullest.gaps or c.id in broken) and c.state is State.ACTIVE
        ]:
            message = f"Parts of {count(len(torn), 'chat')} are lost. `show` marks each gap."
            yield about(torn, FindingKind.DAMAGED, message, None)
        affected, blobs, is_complete = content_checks.absent_blobs(self._profile, deep=deep)
        if affected:
            message = (
                f"The agent's state in {count(len(affected), 'chat')} cites "
                f"{count(blobs, 'absent blob')}. "
                "The messages can be read, but continuing such a chat may fail. Importing a "
                "backup or a snapshot also brings blobs back."
            )
            yield about(affected, FindingKind.ABSENT_BLOBS, message, salvage)
        if not is_complete:
            self.notes.append("Blobs were followed for the newest chats only. --deep follows all.")

    def duplicates(self) -> Iterator[Finding]:
        for chat in self._profile.catalog.conversations.values():
            forms = [each.format for each in chat.versions]
            places = "; ".join(
                f"{count(each.messages, 'message')} in {(each.record or each.row_store)}"
                for each in map(self._profile.catalog.measured, chat.versions)
            )
            if any(each.diverges for each in chat.versions):
                message = f"Chat {chat.id} has copies that went on separately: {places}."
                yield about([chat], FindingKind.DUPLICATE, message, self._command("show", chat.id))
            elif len(forms) > 1:
                self.notes.append(f"Chat {chat.id} has copies, and the first holds all: {places}.")

    def indexes(self, faults: IndexFaults) -> Iterator[Finding]:
        repair = self._fix("repair")
        first = next(iter(faults.ownerless), Conversation(""))
        folder = self._profile.catalog.display(first.location)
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
                self._fix("attach", first.id, "--to", folder or "PATH"),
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
                yield about(chats, kind, message.format(count(len(chats), "chat")), fix)
        if faults.older:
            self.notes.append(
                "Intact and indexed in the format before Cursor 3: "
                f"{count(len(faults.older), 'chat')}. "
                f"If Cursor 3 does not list them, run: {self._fix('repair', '--add-headers')}"
            )
