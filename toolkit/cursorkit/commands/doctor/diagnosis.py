"""Runs the doctor's checks, and says in plain words what each one found."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cursorkit import limits
from cursorkit.change.journal import unfinished_journal, unfinished_warning
from cursorkit.change.memory import recall
from cursorkit.change.state_directory import journals_directory
from cursorkit.chats.index_faults import IndexFaults, find_index_faults
from cursorkit.chats.losses import is_intact
from cursorkit.chats.profile import Profile
from cursorkit.commands.doctor.findings import (
    Confidence,
    Diagnosis,
    Finding,
    FindingKind,
    finding_about,
    first_command,
    summarise_findings,
)
from cursorkit.commands.doctor.lost_chats import LossReport
from cursorkit.errors import BusyError, CursorkitError, UnreadableError
from cursorkit.format.indexes.editor_state import hidden_workspaces
from cursorkit.format.indexes.workspaces import last_used, own_workspace_file
from cursorkit.format.model import Conversation, State
from cursorkit.format.stores.base import Role
from cursorkit.moves.evidence import FoundMove, MoveSearchResult, find_moves
from cursorkit.protection.settings import ProtectionFiles
from cursorkit.reporting import Warnings
from cursorkit.rescue.rebuilt_database import editor_databases, empty_database, why_ruined
from cursorkit.rescue.survey import LossSurvey, RescueRequest, survey_losses
from cursorkit.sources.layout import DataKind
from cursorkit.system.background_runs import keeping_runs_out
from cursorkit.system.files import absolute_path
from cursorkit.text.wording import command_line, count, first_few

_ONLY_LISTS_READ = "Only the pages with lists of chats were read. --deep checks all."


def diagnose(
    profile: Profile, *, search: Sequence[str | os.PathLike[str]] = (), deep: bool = False
) -> Diagnosis:
    """Finds out why chats are not showing. `deep` checks every page, message and blob."""
    profile, ruin = _without_ruined_database(profile)
    doctor = _Doctor(profile)
    findings = [*doctor.check_protection(), *doctor.check_unfinished()]
    if ruin:
        findings.append(doctor.unreadable_finding(*ruin))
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
        return doctor.conclude(findings, search, 0)
    broken = [file for file in catalog.databases if file.error]
    for file in broken:
        findings.append(
            doctor.unreadable_finding(file.path, file.error or "", is_busy=file.is_busy)
        )
    if deep:
        for path, problem in _integrity_problems(profile):
            findings.append(doctor.unreadable_finding(path, problem, deep=True))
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


def _without_ruined_database(profile: Profile) -> tuple[Profile, tuple[Path, str] | None]:
    """Returns the data as Cursor sees it if its global database is ruined, and the file and cause.

    Cursor then starts with an empty database. Nothing is salvaged here, since that takes long.
    """
    path = profile.layout.global_database
    if path is None or profile.layout.user_directory is None or not path.is_file():
        return profile, None
    try:
        cause = why_ruined(profile, path)
    except BusyError:
        return profile, None
    if cause is None:
        return profile, None
    return profile.with_stand_ins({path: empty_database(profile)}), (path, cause)


class _Doctor:
    """Runs each check on a profile, and turns the results into findings and notes."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.notes: list[str] = []
        self._losses: LossReport | None = None
        self.hints: list[str] = []
        self._command = profile.layout.command
        # A snapshot or a lone file can't be changed, so a fix is for the live data.
        self._fix = self._command if profile.layout.kind is DataKind.PROFILE else command_line

    def check_protection(self) -> Iterator[Finding]:
        """Yields a finding if `protect` is set up for this data, and its runs are not working."""
        files = ProtectionFiles(journals_directory(self._profile.layout))
        if not os.path.exists(files.settings):
            return
        from cursorkit.protection.health import find_problem  # the schedulers are slow to import

        try:
            with keeping_runs_out(self._profile.progress):
                settings = files.read_settings()
                problem = settings and find_problem(files, settings, files.read_record())
        except CursorkitError as error:
            yield Finding(FindingKind.PROTECTION, str(error), None)
            return
        if settings and problem:
            setting_up = self._command("protect", settings.archive)
            fix = setting_up if problem.is_fixed_by_setting_up else None
            yield Finding(FindingKind.PROTECTION, problem.message, fix)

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
        survey = survey_losses(profile, RescueRequest(deep=deep))
        self._losses = LossReport(profile, survey, deep=deep)
        if deleted := survey.recently_deleted:
            self.hints.append(
                f"{count(len(deleted), 'chat was', 'chats were')} deleted in the last days "
                f"({first_few(chat_id[:8] for chat_id in deleted)}). What is left in the database "
                f"is soon overwritten, so to get one back, run now: "
                f"{self._fix('repair', '--chat', deleted[0][:8])}"
            )
        yield from self._losses.findings()
        yield from self.check_other_stores()
        if not survey.losses.followed_all_blobs:
            self.notes.append("Only the newest chats' agent memory was checked. --deep checks all.")
        for lost in (faults.ownerless, faults.unreadable_rows):
            lost[:] = [chat for chat in lost if not _is_helped(survey, chat)]
        self.note_removed_projects()
        yield from self.check_split_hosts()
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
            is_damaged = any(finding.kind is FindingKind.INTEGRITY for finding in findings)
            losses = list(self._losses.sentences(is_damaged=is_damaged)) if self._losses else []
            summary = summarise_findings(findings, losses)
        else:
            summary = f"Found no problems in {count(chat_count, 'chat')}."
            if _ONLY_LISTS_READ in self.notes:
                summary += f" {_ONLY_LISTS_READ}"
        if self._losses and self._losses.warning:
            summary += f" {self._losses.warning}"
        first = first_command(findings, repair)
        return Diagnosis(summary, first, findings, self.notes, chat_count, self.hints)

    def unreadable_finding(
        self, path: Path, cause: str, *, is_busy: bool = False, deep: bool = False
    ) -> Finding:
        """Returns the finding for a busy or damaged database, which only `deep` may have found."""
        layout = self._profile.layout
        if is_busy:
            return Finding(FindingKind.BUSY, cause, self._command("doctor"))
        fix: str | None = command_line("recover", "recovered", "--data", path)
        if not os.access(path, os.R_OK):
            fix = None
        elif not layout.is_frozen and path in editor_databases(self._profile):
            is_large = path.stat().st_size > limits.SMALL_DATABASE_BYTES
            fix = self._command("repair", *(["--deep"] if deep or is_large else []))
        return Finding(FindingKind.INTEGRITY, cause, fix)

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

    def check_other_stores(self) -> Iterator[Finding]:
        """Yields findings for damaged transcripts and command-line chats, which have no repair."""
        catalog = self._profile.catalog
        declined = recall(self._profile.layout, Warnings()).declined
        chats = [chat for chat in catalog.conversations.values() if not declined.get(chat.id)]
        damaged = [chat for chat in chats if chat.state is State.DAMAGED and chat.is_outside_editor]
        if damaged:
            example = f"{damaged[0].id}: {damaged[0].problem}"
            message = f"{count(len(damaged), 'chat')} can't be read ({example})."
            yield finding_about(damaged, FindingKind.DAMAGED, message, None)
        with_gaps = [chat for chat in chats if chat.fullest.gaps and chat.state is State.ACTIVE]
        if with_gaps:
            message = f"Parts of {count(len(with_gaps), 'chat')} are lost. `show` marks each gap."
            yield finding_about(with_gaps, FindingKind.DAMAGED, message, None)

    def check_split_hosts(self) -> Iterator[Finding]:
        """Yields a finding for each remote folder whose chats are under an older form of its host.

        Cursor writes an SSH host by its name or in an encoded form, and each has its own workspace.
        """
        catalog = self._profile.catalog
        by_folder = defaultdict(list)
        for workspace in catalog.workspaces.values():
            if workspace.location and workspace.location.is_remote:
                by_folder[workspace.location.key(catalog.platform)].append(workspace)
        for workspaces in by_folder.values():
            newest = max(workspaces, key=last_used)
            for older in workspaces:
                chats = [chat for chat in catalog.by_workspace[older.id] if is_intact(chat)]
                if chats and last_used(older) < last_used(newest):
                    message = (
                        f"Cursor last opened {catalog.display(older.location)} under another form "
                        f"of the host's name, which does not list {count(len(chats), 'chat')}."
                    )
                    fix = self._fix("migrate", older.id, newest.id)
                    yield finding_about(chats, FindingKind.SPLIT_WORKSPACE, message, fix)

    def note_removed_projects(self) -> None:
        """Adds a hint for each project with chats that was removed from the Agents window."""
        catalog, database = self._profile.catalog, self._profile.global_database
        for workspace_id in sorted(filter(None, hidden_workspaces(database) if database else ())):
            chats = [chat for chat in catalog.by_workspace[workspace_id] if is_intact(chat)]
            if chats:
                folder = catalog.display(chats[0].location) or workspace_id
                self.hints.append(
                    f"{folder} was removed from the Agents window, which hides its "
                    f"{count(len(chats), 'chat')} there. Add the folder to that window again."
                )

    def check_duplicates(self) -> Iterator[Finding]:
        """Yields a finding for each chat whose copies have diverged, and notes other copies."""
        declined = recall(self._profile.layout, Warnings()).declined
        for chat in self._profile.catalog.conversations.values():
            places = "; ".join(
                f"{count(version.messages, 'message')} in {(version.record or version.row_store)}"
                for version in map(self._profile.catalog.measured, chat.versions)
            )
            if any(version.diverges for version in chat.versions) and not declined.get(chat.id):
                message = (
                    f"Chat {chat.id} has copies that went on separately: {places}. To leave it at "
                    f"that: {self._fix('repair', '--decline', chat.id)}"
                )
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
                "No message of {} can be read, and no backup has them.",
                None,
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


def _integrity_problems(profile: Profile) -> Iterator[tuple[Path, str]]:
    """Yields the path and a message for each opened database that fails SQLite's full check."""
    files = [file for file in profile.catalog.databases if not file.error]
    for done, file in enumerate(files):
        profile.progress("Checking integrity", done, len(files))
        try:
            if problem := profile.integrity_problem(file.path, deep=True):
                yield file.path, f"{file.path} fails SQLite's integrity check: {problem}"
        except UnreadableError as error:
            yield file.path, f"The integrity check failed: {error}"


def _is_helped(survey: LossSurvey, chat: Conversation) -> bool:
    """Returns True if another finding covers a chat's fault, or the user has given it up."""
    is_in_a_source = any(chat.id in chat_ids for chat_ids in survey.needed.values())
    return is_in_a_source or survey.memory.declined.get(chat.id, False)
