"""Plans `prune`, and estimates how much space the usual ways to prune would free."""

import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from cursorkit.archives.adding import describe_archive
from cursorkit.archives.reading import open_archive
from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.apply.compacting import can_rebuild, can_shrink_in_place
from cursorkit.change.plan.builder import PlanBuilder, require_writable
from cursorkit.change.plan.model import Intent, Plan, PlannedChat, Removal
from cursorkit.change.plan.preview import Preview
from cursorkit.change.plan.steps import (
    EditRows,
    EditSearchIndex,
    RemoveFile,
    Shrink,
    Step,
    UntrackChats,
    WriteArchive,
)
from cursorkit.change.removed_chats import read_chat_history
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.references import References, RowOwner
from cursorkit.chats.space import Space, measure_space
from cursorkit.commands.prune.choosing import PruneChoice, PruneChooser
from cursorkit.commands.prune.destruction import destroy_everywhere
from cursorkit.commands.prune.in_archive import ArchiveRemoval
from cursorkit.commands.prune.removal import Remover
from cursorkit.edits.arguments import filter_arguments
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.model import Conversation, Format, State
from cursorkit.secrets.redaction import masked_title
from cursorkit.sources.archive import is_away
from cursorkit.sources.layout import backup_files
from cursorkit.system.copying import require_space, size_with_pending
from cursorkit.system.files import absolute_path, real_path
from cursorkit.text.dates import parse_date
from cursorkit.text.wording import count, first_few, size

_ADVISED_AGES = ("1y", "180d", "90d", "30d")
_SIZE_MARGIN = 1.1
"""The factor by which the estimated size of a new file is raised, to be safe."""
_JOURNAL_BYTES_PER_BYTE = 0.01
"""How much the journal is expected to take for each byte of the removed rows."""
_HEADROOM_BYTES = 2**20


@dataclass(frozen=True)
class Saving:
    """Estimates what `prune` would free with one set of arguments."""

    arguments: list[str]
    conversations: int
    bytes: int


@dataclass(frozen=True)
class PruningAdvice:
    """Shows what takes up the space, and what a few ways to prune would free."""

    space: Space
    choices: list[Saving]
    doubt: str | None
    """Why no blob could be deleted, if none could."""


def _scan_references(profile: Profile) -> References:
    """Reads which chat or blob owns each row. Raises if there is no readable global database."""
    # The catalog is built first, which is what records the databases that can't be read.
    database = profile.global_database if profile.catalog else None
    if database is None:
        cause = profile.warnings.unreadable.get(profile.layout.global_database or Path())
        raise CursorkitError(
            cause or f"{profile.layout.given} has no global database, so there is nothing to prune."
        )
    return References(profile, database)


def _count_undeleted(choice: PruneChoice) -> int:
    """Counts the chosen chats that were not already deleted in Cursor."""
    return sum(chat.state is not State.DELETED for chat in choice.chats)


def _as_removed(chat: Conversation) -> PlannedChat:
    """Returns the statement, for a plan's intent, that the plan removes this chat."""
    folder = None
    if chat.record and chat.format is Format.CLI:
        folder = chat.record.file.parent.parent.name
    return PlannedChat(
        chat.id,
        chat.title,
        chat.workspace_id,
        None,
        listed=False,
        old_cli_folder=folder,
        removes=Removal.CHAT,
    )


def _describe_other_files(steps: list[Step], database: Path) -> list[str]:
    """Returns summary lines on the files that a destruction changes besides the global database."""
    rebuilt = (step for step in steps if isinstance(step, EditRows) and step.shrink)
    edited = (step for step in steps if isinstance(step, UntrackChats | EditSearchIndex))
    paths = {step.path for step in (*rebuilt, *edited)} - {database}
    names = set()
    for path in paths:
        if path.parent.parent.name == "workspaceStorage":
            names.add(f"a workspace's {path.name}")
        else:
            names.add(path.name)
    removals = [step for step in steps if isinstance(step, RemoveFile)]
    lines = []
    if names:
        lines.append(f"Also cleaned: {first_few(sorted(names), 6)}.")
    if removals:
        lines.append(
            f"Also deleted: {count(len(removals), 'file')} of theirs, such as transcripts."
        )
    return lines


def _has_free_pages(references: References) -> bool:
    """Returns True if free pages make up more than 1% of the global database."""
    return references.database.free_bytes() > size_with_pending(references.database.path) / 100


def advise_pruning(profile: Profile) -> PruningAdvice:
    """Estimates what pruning would free at several ages. Reads every row, and changes nothing."""
    profile.expect_full_scan()
    references = _scan_references(profile)
    space = measure_space(profile, references, masked_title)
    chooser = PruneChooser(profile, references)
    savings: list[Saving] = []
    doubt = None
    for age in (None, *_ADVISED_AGES):
        cutoff = parse_date(age) if age else None
        choice = chooser.choose(EVERY_CHAT, cutoff, unreferenced=True)
        freed = max(space.database_bytes - references.size_without(choice.row_owners), 0)
        doubt = doubt or choice.doubt
        chat_count = _count_undeleted(choice)
        takes_more_chats = not savings or chat_count > savings[-1].conversations
        if takes_more_chats and (choice.row_owners or _has_free_pages(references)):
            arguments = ["--older-than", age] if age else []
            arguments.append("--unreferenced")
            savings.append(Saving(arguments, chat_count, freed))
    return PruningAdvice(space, savings, doubt)


def plan_prune(
    profile: Profile,
    chosen: ChatFilter = EVERY_CHAT,
    *,
    older_than: str | datetime | None = None,
    unreferenced: bool = False,
    archive: str | os.PathLike[str] | None = None,
    destroy: bool = False,
    confirmed: Collection[str] | None = None,
) -> Plan:
    """Plans removing chats and giving their disk space back. Nothing is written.

    The plan takes the chats that `chosen` selects and that were last used before `older_than`, a
    time or an age such as `90d`. Applying it first saves them to `archive`. With `destroy` there is
    no archive, and no undo. With `confirmed`, the `removals` of an earlier plan, nothing besides
    those is removed.
    """
    require_writable(profile.layout)
    if not isinstance(older_than, str | datetime | None):
        raise UsageError("`older_than` takes a datetime, or a text such as '90d'.")
    if chosen.title is not None and not chosen.title.strip():
        raise UsageError("--title is blank, so it would choose every chat. Give some words.")
    if not (chosen.is_set or older_than or unreferenced):
        raise UsageError(
            "Say what to prune: --older-than, --unreferenced or a filter. A bare `cursorkit prune` "
            "shows the choices."
        )
    if bool(archive) == destroy:
        raise UsageError(
            "Give either --archive DIR, which keeps the chats, or --no-archive, which destroys "
            "them."
        )
    cutoff = (
        parse_date(older_than, profile.layout.clock) if isinstance(older_than, str) else older_than
    )
    archive_root = absolute_path(archive) if archive else None
    arguments = filter_arguments(chosen)
    if older_than:
        arguments += ["--older-than", str(older_than)]
    if unreferenced:
        arguments.append("--unreferenced")
    if archive_root:
        arguments += ["--archive", str(archive_root)]
    else:
        arguments.append("--no-archive")
    if resumption := plan_resumption(profile, "prune", arguments):
        return resumption
    if archive_root and archive_root.suffix.lower() == ".zip" and not archive_root.is_dir():
        raise UsageError(
            "--archive takes a directory, which can grow. Name one that does not end in .zip."
        )
    profile.expect_full_scan()
    if archive_root:
        describe_archive(profile, archive_root)
    intent = Intent(
        "prune", arguments, archive=str(archive_root) if archive_root else None, is_final=destroy
    )
    references = _scan_references(profile)
    chooser = PruneChooser(profile, references, confirmed)
    if cutoff:
        cutoff = cutoff.replace(tzinfo=cutoff.tzinfo or UTC)
    choice = chooser.choose(chosen, cutoff, unreferenced=unreferenced)
    if chosen.chats:
        profile.warnings.drop_other_chats(choice.chat_ids)
    pruner = _Pruner(PlanBuilder(profile, intent), references, archive_root)
    plan = pruner.plan(choice, unreferenced)
    shared_file_names = {
        f"{step.path}@{step.sha256}"
        for step in plan.steps
        if isinstance(step, RemoveFile) and not step.chat
    }
    plan.removals = chooser.removals(choice) | shared_file_names
    return plan


class _Pruner:
    """Turns a choice of chats and blobs into a plan that removes them and frees their space."""

    def __init__(
        self, builder: PlanBuilder, references: References, archive_root: Path | None
    ) -> None:
        self._builder = builder
        self._profile = builder.profile
        self._references = references
        builder.citations = references.citations
        self._archive_root = archive_root
        self._database_path = references.database.path

    def plan(self, choice: PruneChoice, unreferenced: bool) -> Plan:
        """Plans the removals, the compaction of the databases and any archive, as one plan."""
        builder = self._builder
        references = self._references
        intent = builder.intent
        intent.bytes_before = intent.bytes_after = size_with_pending(self._database_path)
        for reason, chat_ids in choice.spared.items():
            builder.note(
                f"Spared for {reason}: {count(len(chat_ids), 'chat')} "
                f"({first_few(chat_id[:8] for chat_id in chat_ids)})."
            )
        if choice.doubt:
            builder.note(
                f"No agent memory is deleted, since what this uses can't be seen: {choice.doubt}."
            )
        has_free_pages = unreferenced and _has_free_pages(references)
        if not (choice.row_owners or has_free_pages):
            intent.summary.append("Nothing to do: nothing is there to prune.")
            return builder.finish()
        remover = Remover(builder, self._profile)
        remover.remove_chats(choice.all_chats, choice.orphan_ids)
        remover.remove_from_search({chat.id for chat in choice.all_chats})
        remover.remove_copies()
        intent.chats += map(_as_removed, choice.all_chats)
        if intent.is_final:
            destroy_everywhere(builder, references, remover, choice)
        else:
            remover.remove_blobs([references.digests[number] for number in sorted(choice.blobs)])
        intent.bytes_after = references.size_without(choice.row_owners)
        method = self._choose_shrink_method(choice, remover)
        new_size = int(intent.bytes_after * _SIZE_MARGIN) if method is Shrink.REBUILD else 0
        builder.rows(self._database_path).shrink(method, new_size)
        remover.rebuild_other_databases()
        if self._archive_root:
            self._note_if_archive_is_away(self._archive_root)
            chat_ids = [chat.id for chat in choice.all_chats]
            other_files = [remover.search_rows] if remover.search_rows else []
            builder.write_archive(WriteArchive(self._archive_root, chat_ids, other_files))
        self._write_summary(choice)
        if intent.uncleaned and choice.all_chats:
            self._note_how_to_finish(choice)
        return builder.finish()

    def _note_if_archive_is_away(self, root: Path) -> None:
        """Notes that a new archive is about to be made where pruned chats are expected."""
        if is_away(root) and root in read_chat_history(self._profile.layout).pruned.values():
            self._builder.note(
                f"The archive that an earlier prune made at {root} is not there now. If its disk "
                "is not connected, stop and connect it. Otherwise a new archive is made."
            )

    def _note_how_to_finish(self, choice: PruneChoice) -> None:
        """Notes the command that destroys the rest, since the chats will have no titles by then."""
        chosen = [word for chat in choice.all_chats for word in ("--chat", chat.id)]
        command = self._profile.layout.command("prune", *chosen, "--no-archive")
        self._builder.note(f"Once you have dealt with what is not cleaned, run: {command}")

    def _require_room_for_archive(self, choice: PruneChoice, remover: Remover) -> int:
        """Checks that the archive fits, and returns the bytes it takes on the database's disk.

        Chats that the archive already holds take little, and are not counted.
        """
        if self._archive_root is None:
            return 0
        with open_archive(self._archive_root) as archive:
            archived_ids = archive.chat_ids() & choice.chat_ids
        references = self._references
        archived_blobs = references.reached_by(archived_ids) & choice.blobs
        row_owners: list[RowOwner] = [*archived_ids, *archived_blobs]
        archived_bytes = sum(references.bytes[owner] for owner in row_owners)
        needed = int(_SIZE_MARGIN * (remover.row_bytes + remover.file_bytes - archived_bytes))
        ancestry = (self._archive_root, *self._archive_root.parents)
        nearest_existing = next(path for path in ancestry if path.exists())
        require_space(
            nearest_existing,
            needed,
            "the archive",
            "Give --archive a directory on another disk. Nothing was changed.",
        )
        is_same_disk = nearest_existing.stat().st_dev == self._database_path.stat().st_dev
        return needed if is_same_disk else 0

    def _choose_shrink_method(self, choice: PruneChoice, remover: Remover) -> Shrink:
        """Chooses to rebuild the database if there is room, or else to shrink it in place.

        Raises `CursorkitError` if neither is possible.
        """
        database = self._references.database
        path = self._database_path
        intent = self._builder.intent
        archive_bytes = self._require_room_for_archive(choice, remover)
        bytes_after = intent.bytes_after or 0
        new_file_bytes = bytes_after * _SIZE_MARGIN
        journal_bytes = remover.row_bytes * _JOURNAL_BYTES_PER_BYTE
        needed = int(new_file_bytes + journal_bytes) + archive_bytes + _HEADROOM_BYTES
        free = shutil.disk_usage(real_path(path).parent).free
        if can_rebuild(database) and needed < free:
            return Shrink.REBUILD
        # A destruction is never done in place: old text would stay in the unused parts of pages.
        if can_shrink_in_place(database) and not intent.is_final:
            self._builder.note(
                "There is no room for a new file, so the space is given back in place, which takes "
                "longer."
            )
            return Shrink.IN_PLACE
        if not can_rebuild(database):
            raise CursorkitError(
                f"{path} has a kind of table that cursorkit can't copy. Nothing was changed."
            )
        advice = "Free some space, or prune more chats at once"
        if archive_bytes:
            advice += ", or give --archive a directory on another disk"
        backup_bytes = sum(map(size_with_pending, backup_files(path)))
        if backup_bytes:
            advice += f". Cursor's .backup and .corrupted files beside it take {size(backup_bytes)}"
        raise CursorkitError(
            f"Not enough disk space to compact {path}: it needs {size(needed)}, and "
            f"{size(free)} are free. {advice}. Nothing was changed."
        )

    def _write_summary(self, choice: PruneChoice) -> None:
        """Says in the plan's summary what is removed, how much that frees, and where it is kept."""
        intent = self._builder.intent
        undeleted = _count_undeleted(choice)
        deleted = len(choice.chat_ids) - undeleted
        amounts = []
        if undeleted:
            amounts.append(count(undeleted, "chat"))
        if deleted:
            amounts.append(f"what is left of {count(deleted, 'deleted chat')}")
        if choice.blobs:
            amounts.append(
                count(len(choice.blobs), "piece of agent memory", "pieces of agent memory")
            )
        what = ", ".join(amounts) or "only free pages"
        before, after = intent.bytes_before or 0, intent.bytes_after or 0
        verb = "Destroy" if intent.is_final else "Prune"
        intent.summary.append(
            f"{verb} {what}. The database goes from {size(before)} to about {size(after)}."
        )
        if self._archive_root and choice.row_owners:
            intent.summary.append(
                f"They first go to {self._archive_root}, where --data reads and searches them."
            )
        elif not self._archive_root:
            intent.summary += _describe_other_files(
                self._builder.steps_so_far(), self._database_path
            )
            intent.summary.append("No archive is kept. This can't be undone.")


@dataclass
class Pruning(Preview):
    """Reports what a prune will do, or has done."""

    removed: list[str] = field(default_factory=list)
    bytes_before: int = 0
    bytes_after: int = 0
    """The size of the global database and its WAL afterwards. An estimate, unless `applied`."""
    space: Space | None = None
    """What takes up the space. Only a bare `prune` gives it."""
    choices: list[Saving] = field(default_factory=list)
    """What a few ways to prune would free. Only a bare `prune` gives them."""


def prune_result(plan: Plan, preview: Preview) -> Pruning:
    """Returns a prune's result: its preview, the removed chats and the database's sizes."""
    intent = plan.intent
    removed = [chat.id for chat in intent.chats if chat.removes is Removal.CHAT]
    return Pruning(
        **vars(preview),
        removed=removed,
        bytes_before=intent.bytes_before or 0,
        bytes_after=intent.bytes_after or 0,
    )


def advice_result(advice: PruningAdvice) -> Pruning:
    """Returns the result of a bare `prune`, which changes nothing and only gives advice."""
    notes = [advice.doubt] if advice.doubt else []
    database_bytes = advice.space.database_bytes
    empty_preview = Preview([], notes, [], [], 0, 0, [], [], [], None)
    return Pruning(
        **vars(empty_preview),
        bytes_before=database_bytes,
        bytes_after=database_bytes,
        space=advice.space,
        choices=advice.choices,
    )


def archive_removal_result(removal: ArchiveRemoval, summary: str) -> Pruning:
    """Returns the result of destroying chats in an archive, in the form of any other prune's."""
    chats = [replace(chat, title=masked_title(chat.title)) for chat in removal.chats]
    preview = Preview([summary], [], [], chats, 0, 0, [], [], [], None, removal.applied)
    preview.uncleaned = removal.uncleaned
    return Pruning(**vars(preview), removed=[chat.id for chat in chats])
