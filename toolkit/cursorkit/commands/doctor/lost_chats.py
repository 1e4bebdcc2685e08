"""Turns a survey of the lost chats into the doctor's findings and its first sentences."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from cursorkit.change.perishable import kept_archive, kept_copy
from cursorkit.chats.backups import BackupExcess, chats_with_lost_parts, excess_in_backup
from cursorkit.chats.losses import is_intact
from cursorkit.chats.profile import Profile
from cursorkit.commands.doctor.findings import Finding, FindingKind
from cursorkit.format.model import Format, State
from cursorkit.rescue.assembly import Assembly
from cursorkit.rescue.sources import ChatSupply
from cursorkit.rescue.survey import LossSurvey
from cursorkit.rescue.wording import RescueTally, join_clauses, what_else_to_try
from cursorkit.sources.archive import is_away
from cursorkit.sources.layout import BACKUP_NAME, DataKind
from cursorkit.sources.running import find_running_cursor
from cursorkit.text.wording import command_line, count

_DO_NOT_QUIT = "Don't quit Cursor yet: quitting overwrites that backup."
_DO_NOT_START = "Don't start Cursor yet: it overwrites that backup when it closes."


class LossReport:
    """Says which chats are lost, where the rest of each is, and what to run."""

    def __init__(self, profile: Profile, survey: LossSurvey, *, deep: bool) -> None:
        self._profile = profile
        self._survey = survey
        self._layout = layout = profile.layout
        # A snapshot or a lone file can't be changed, so there a fix is for the live data.
        self._is_writable = layout.kind is DataKind.PROFILE and not layout.is_frozen
        self._fix: Callable[..., str] = layout.command if self._is_writable else command_line
        self._repair = self._fix("repair", *(["--deep"] if deep else []))
        if not self._is_writable:
            self._repair = layout.command("recover", "recovered")
        self._is_endangered = False
        self._from_backups = {
            supply: chat_ids
            for supply, needed in survey.needed.items()
            if (chat_ids := [chat_id for chat_id in needed if self._gains_from_backup(chat_id)])
        }

    def _gains_from_backup(self, chat_id: str) -> bool:
        """Returns True unless a chat is not lost after all, or a repair has got nothing for it."""
        assembly = self._survey.assemblies.get(chat_id)
        if assembly is None or (assembly.has_diverged and not assembly.gains):
            return False
        return not self._survey.was_searched_for(assembly)

    @cached_property
    def _is_running(self) -> bool:
        """Returns True if Cursor is running on this profile's data."""
        return find_running_cursor(self._layout) is not None

    @property
    def warning(self) -> str | None:
        """Returns what not to do, if a backup that Cursor overwrites has the only copy."""
        if not self._is_endangered:
            return None
        return _DO_NOT_QUIT if self._is_running else _DO_NOT_START

    def sentences(self, *, is_damaged: bool) -> Iterator[str]:
        """Yields how many chats are missing or incomplete, and how many of them can come back.

        `is_damaged` says that one of the data's own databases has yet to be salvaged.
        """
        in_backups = {chat_id for chat_ids in self._from_backups.values() for chat_id in chat_ids}
        lost = [
            assembly
            for assembly in self._survey.assemblies.values()
            if assembly.gains or assembly.missing_messages or assembly.is_gone
            or assembly.chat_id in in_backups
        ]  # fmt: skip
        incomplete = sum(bool(each.live and is_intact(each.live.chat)) for each in lost)
        amounts = ((len(lost) - incomplete, "missing"), (incomplete, "incomplete"))
        clauses = [
            f"{count(number, 'chat is', 'chats are')} {state}"
            for number, state in amounts
            if number
        ]
        if not clauses:
            return
        yield f"{join_clauses(clauses)}."
        returning = {each for each in lost if each.gains or each.chat_id in in_backups}
        may_be_more = is_damaged or bool(self._survey.unsearched or self._survey.in_unread_source)
        ways = RescueTally.of(returning).ways_back(may_be_more=may_be_more)
        if ways:
            (number, way), *others = ways
            parts = [f"{number:,} can come back {way}", *(f"{n:,} {way}" for n, way in others)]
            yield f"{join_clauses(parts)}."
        staying = [each for each in lost if each not in returning]
        searched = sum(map(self._survey.was_searched_for, staying))
        if untried := len(staying) - searched:
            yield f"{untried:,} may be in free pages or other sources."
        if searched:
            yield f"For {searched:,}, no source here has the rest."

    def findings(self) -> Iterator[Finding]:
        """Yields a finding for each source that is needed, and for each kind of loss."""
        yield from self._backup_findings()
        yield from self._unread_source_findings()
        yield from self._content_findings()
        for assembly in self._survey.assemblies.values():
            supply = assembly.main.supply if assembly.main else None
            if assembly.has_diverged and supply:
                message = (
                    f"Chat {assembly.chat_id} has a later version in {supply.path}, which went on "
                    "separately. To ignore it: "
                    f"{self._fix('repair', '--decline', assembly.chat_id)}"
                )
                fix = self._fix("import", supply.path, "--chat", assembly.chat_id, "--keep-both")
                yield _finding(FindingKind.DUPLICATE, message, fix, [assembly.chat_id])

    def _backup_findings(self) -> Iterator[Finding]:
        """Yields a finding for each source with lost chats. A chat counts only for the first."""
        reported: set[str] = set()
        for supply, needed in self._from_backups.items():
            chat_ids = [chat_id for chat_id in needed if chat_id not in reported]
            reported.update(chat_ids)
            if not chat_ids:
                continue
            message = f"{count(len(chat_ids), 'chat')} can be recovered from {supply.path}."
            lives = (self._survey.assemblies[chat_id].live for chat_id in chat_ids)
            if any(live and is_intact(live.chat) for live in lives):
                message += (
                    " Of some, only the latest messages, some parts or the index entry are lost."
                )
            if self._is_about_to_be_overwritten(supply.path) and not self._are_kept(
                supply, chat_ids
            ):
                message += f" {self._endanger()}"
            fix = self._repair if self._is_writable else self._fix("import", supply.path)
            yield _finding(FindingKind.ONLY_IN_BACKUP, message, fix, chat_ids)

    def _is_about_to_be_overwritten(self, path: Path) -> bool:
        """Returns True for a `.backup` file of data that Cursor still uses."""
        return path.name == BACKUP_NAME and not (self._layout.is_frozen or self._layout.is_evidence)

    def _endanger(self) -> str:
        """Notes that a backup is about to be lost, and returns the advice that saves it."""
        self._is_endangered = True
        if self._is_running:
            return f"{_DO_NOT_QUIT} The command keeps a copy of them, and says when to quit."
        return _DO_NOT_START

    def _are_kept(self, supply: ChatSupply, chat_ids: list[str]) -> bool:
        """Returns True if cursorkit has kept everything that a backup has of these chats."""
        root = kept_archive(self._layout, supply.path)
        kept = next((each.profile for each in self._survey.supplies if each.path == root), None)
        if kept is None:
            return False
        backup = supply.profile
        complete_ids = kept.catalog.conversations.keys() - chats_with_lost_parts(backup, kept)
        return all(
            chat_id in complete_ids
            and excess_in_backup(backup, supply.chats[chat_id], kept) is BackupExcess.NOTHING
            for chat_id in chat_ids
        )

    def _unread_source_findings(self) -> Iterator[Finding]:
        """Yields a finding for each source that may hold lost chats, and was not read."""
        survey = self._survey
        for path, cause in survey.unsearched.items():
            message = f"{path} is damaged, and may hold lost chats. It was not searched: {cause}"
            if self._is_about_to_be_overwritten(path) and not self._has_kept_copy(path):
                message += f" {self._endanger()}"
            salvage = command_line("recover", "recovered", "--data", path)
            yield _finding(
                FindingKind.UNSEARCHED, message, self._repair if self._is_writable else salvage
            )
        for path, cause in survey.unusable.items():
            message = f"{path} may hold lost chats, and can't be read: {cause}"
            yield _finding(FindingKind.UNSEARCHED, message, None)
        by_source = defaultdict(list)
        for chat_id, path in survey.in_unread_source.items():
            assembly = survey.assemblies.get(chat_id)
            if assembly and (assembly.is_gone or assembly.missing_messages or assembly.text):
                by_source[path].append(chat_id)
        for path, chat_ids in by_source.items():
            message = f"{count(len(chat_ids), 'chat')} can be recovered from {path}."
            if is_away(path):
                message = (
                    f"{count(len(chat_ids), 'missing chat')} went into the archive {path}, "
                    "which is not there now. Connect its disk, or give its new place to "
                    "`cursorkit repair --from`."
                )
            fix = self._repair if os.path.isfile(path) else None
            yield _finding(FindingKind.ONLY_IN_BACKUP, message, fix, chat_ids)

    def _has_kept_copy(self, backup: Path) -> bool:
        """Returns True if cursorkit has kept the whole of a damaged backup as it is now."""
        return os.path.exists(kept_copy(self._layout, backup))

    def _content_findings(self) -> Iterator[Finding]:
        """Yields findings for chats with no content, unreadable content, gaps or absent blobs."""
        losses = self._survey.losses
        yield from self._loss_findings(
            (chat.id for chat in losses.without_content),
            FindingKind.NO_CONTENT,
            lambda lost: f"The index lists {count(len(lost), 'chat')} without content.",
        )
        yield from self._loss_findings(
            (chat.id for chat in losses.unreadable), FindingKind.DAMAGED, _describe_unreadable
        )
        unreadable_ids = {chat.id for chat in losses.unreadable}
        yield from self._loss_findings(
            (chat_id for chat_id in losses.absent_messages if chat_id not in unreadable_ids),
            FindingKind.DAMAGED,
            self._describe_gaps,
        )
        yield from self._loss_findings(
            (chat.id for chat in losses.without_blobs),
            FindingKind.ABSENT_BLOBS,
            lambda lost: (
                f"The agent's memory of {count(len(lost), 'chat')} lacks "
                f"{count(losses.absent_blobs, 'piece')}. The messages can be read, but "
                "continuing such a chat may fail."
            ),
        )
        with_transcript = (
            each.chat_id
            for each in self._survey.assemblies.values()
            if each.text and each.live and each.live.chat.format is Format.TRANSCRIPT
            if each.live.chat.state is State.ACTIVE and not each.live.chat.is_indexed
        )
        yield from self._loss_findings(
            with_transcript,
            FindingKind.ONLY_TRANSCRIPT,
            lambda lost: f"Only a transcript is left of {count(len(lost), 'chat')}.",
        )

    def _describe_gaps(self, lost: list[Assembly]) -> str:
        """Says how many messages some chats have lost."""
        messages = sum(self._survey.losses.absent_messages[each.chat_id] for each in lost)
        return (
            f"Parts of {count(len(lost), 'chat')} are lost: {count(messages, 'message')}. `show` "
            "marks each gap."
        )

    def _loss_findings(
        self, chat_ids: Iterable[str], kind: FindingKind, describe: Callable[[list[Assembly]], str]
    ) -> Iterator[Finding]:
        """Yields a finding for the chats that `repair` may help, and one for those it could not."""
        lost = list(filter(None, map(self._survey.assemblies.get, chat_ids)))
        searched = list(filter(self._survey.was_searched_for, lost))
        if untried := [each for each in lost if each not in searched]:
            message = describe(untried)
            from_text = sum(each.text is not None for each in untried)
            if from_text and kind is not FindingKind.ONLY_TRANSCRIPT:
                message += f" Transcripts have the text of {from_text:,}."
            yield _finding(kind, message, self._repair, [each.chat_id for each in untried])
        if searched:
            advice = what_else_to_try(self._fix("repair", "--from", "SOURCE"))
            advice += f" To give them up: {self._fix('repair', '--decline', 'all')}"
            chat_ids = [each.chat_id for each in searched]
            yield _finding(kind, f"{describe(searched)} {advice}", None, chat_ids)


def _describe_unreadable(lost: list[Assembly]) -> str:
    """Says how many chats can't be read, and gives the first one's problem as an example."""
    first = lost[0]
    problem = first.live.chat.problem if first.live else None
    return f"{count(len(lost), 'chat')} can't be read ({first.chat_id}: {problem})."


def _finding(
    kind: FindingKind, message: str, fix: str | None, chat_ids: Iterable[str] = ()
) -> Finding:
    """Returns a finding that counts and lists the chats with these ids."""
    listed = list(chat_ids)
    return Finding(kind, message, fix, len(listed), listed)
