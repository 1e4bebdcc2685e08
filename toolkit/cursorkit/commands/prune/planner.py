"""Plans `prune`, and advises what pruning would free."""

import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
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
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter, parse_date
from cursorkit.chats.profile import Profile
from cursorkit.chats.references import References, RowOwner
from cursorkit.chats.space import Space, measure_space
from cursorkit.commands.prune.choosing import PruneChoice, PruneChooser
from cursorkit.commands.prune.destruction import destroy_everywhere
from cursorkit.commands.prune.removal import Remover
from cursorkit.edits.arguments import filter_arguments
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.model import Conversation, Format, State
from cursorkit.secrets.redaction import masked_title
from cursorkit.sources.layout import backup_files
from cursorkit.system.copying import require_space, size_with_pending
from cursorkit.system.files import absolute_path, real_path
from cursorkit.text.wording import count, size, some

_AGES = ("1y", "180d", "90d", "30d")
_MARGIN = 1.1
_JOURNAL_BYTES_PER_BYTE = 0.01


@dataclass(frozen=True)
class Saving:
    """What one way to prune would free."""

    arguments: list[str]
    conversations: int
    bytes: int


@dataclass(frozen=True)
class PruningAdvice:
    """Where the space is, and what a few choices would free."""

    space: Space
    choices: list[Saving]
    doubt: str | None
    """Why no blob could be deleted, if none could."""


def _references(profile: Profile) -> References:
    if (database := profile.global_database if profile.catalog else None) is None:
        cause = profile.warnings.unreadable.get(profile.layout.global_database or Path())
        raise CursorkitError(
            cause or f"{profile.layout.given} has no global database, so there is nothing to prune."
        )
    return References(profile, database)


def _living(choice: PruneChoice) -> int:
    return sum(chat.state is not State.DELETED for chat in choice.chats)


def _as_removed(chat: Conversation) -> PlannedChat:
    is_in_folder = chat.record is not None and chat.format is Format.CLI
    folder = chat.record.file.parent.parent.name if chat.record and is_in_folder else None
    return PlannedChat(
        chat.id,
        chat.title,
        chat.workspace_id,
        None,
        listed=False,
        old_cli_folder=folder,
        removes=Removal.CHAT,
    )


def _other_places(steps: list[Step], database: Path) -> list[str]:
    """Says which files a destruction reaches besides the global database."""
    rebuilt = (step for step in steps if isinstance(step, EditRows) and step.shrink)
    edited = (step for step in steps if isinstance(step, UntrackChats | EditSearchIndex))
    paths = {step.path for step in (*rebuilt, *edited)} - {database}
    names = sorted(
        {
            path.name
            if path.parent.parent.name != "workspaceStorage"
            else f"a workspace's {path.name}"
            for path in paths
        }
    )
    files = sum(isinstance(step, RemoveFile) for step in steps)
    lines = [f"Also cleaned: {some(names, 6)}."] if names else []
    if files:
        lines.append(f"Also deleted: {count(files, 'file')} of theirs, such as transcripts.")
    return lines


def _has_free_pages(references: References) -> bool:
    return references.database.free_bytes() > size_with_pending(references.database.path) / 100


def advise_pruning(profile: Profile) -> PruningAdvice:
    """It reads every row, and changes nothing."""
    references = _references(profile)
    space, chooser, savings = (
        measure_space(profile, references, masked_title),
        PruneChooser(profile, references),
        list[Saving](),
    )
    doubt = None
    for age in (None, *_AGES):
        choice = chooser.choose(EVERY_CHAT, parse_date(age) if age else None, unreferenced=True)
        freed = max(space.database_bytes - references.size_without(choice.keepers), 0)
        doubt = doubt or choice.doubt
        is_more = not savings or _living(choice) > savings[-1].conversations
        if is_more and (choice.keepers or _has_free_pages(references)):
            savings.append(
                Saving(
                    [*(["--older-than", age] if age else []), "--unreferenced"],
                    _living(choice),
                    freed,
                )
            )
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
    """Work out how to remove chats and give their space back. Nothing is written.

    It takes those that `chosen` selects and that were last used before `older_than`, a time or an
    age such as `90d`. Applying it first puts them into `archive`. With `destroy` there is none, and
    no undo. With `confirmed`, the `removals` of an earlier plan, it takes nothing besides those.
    """
    require_writable(profile.layout)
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
    limit = parse_date(older_than) if isinstance(older_than, str) else older_than
    root = absolute_path(archive) if archive else None
    arguments = [
        *filter_arguments(chosen),
        *(["--older-than", str(older_than)] if older_than else []),
    ]
    arguments += ["--unreferenced"] * unreferenced + (
        ["--archive", str(root)] if root else ["--no-archive"]
    )
    if resumption := plan_resumption(profile, "prune", arguments):
        return resumption
    if root and root.suffix.lower() == ".zip" and not root.is_dir():
        raise UsageError(
            "--archive takes a directory, which can grow. Name one that does not end in .zip."
        )
    if root:
        describe_archive(profile, root)
    intent = Intent("prune", arguments, archive=str(root) if root else None, is_final=destroy)
    references = _references(profile)
    chooser = PruneChooser(profile, references, confirmed)
    limit = limit and limit.replace(tzinfo=limit.tzinfo or UTC)
    choice = chooser.choose(chosen, limit, unreferenced=unreferenced)
    if chosen.chats:
        profile.warnings.drop_other_chats(choice.chat_ids)
    plan = _Pruner(PlanBuilder(profile, intent), references, root).plan(choice, unreferenced)
    shared_files = (step for step in plan.steps if isinstance(step, RemoveFile) and not step.chat)
    plan.removals = chooser.removals(choice) | {
        f"{step.path}@{step.sha256}" for step in shared_files
    }
    return plan


class _Pruner:
    def __init__(self, builder: PlanBuilder, references: References, root: Path | None) -> None:
        self._builder, self._profile, self._references, self._root = (
            builder,
            builder.profile,
            references,
            root,
        )
        self._path = references.database.path

    def plan(self, choice: PruneChoice, unreferenced: bool) -> Plan:
        builder, references = self._builder, self._references
        intent, before = builder.intent, size_with_pending(self._path)
        intent.bytes_before = intent.bytes_after = before
        for why, chat_ids in choice.spared.items():
            builder.note(
                f"Spared for {why}: {count(len(chat_ids), 'chat')} "
                f"({some(each[:8] for each in chat_ids)})."
            )
        if choice.doubt:
            builder.note(
                f"No blob is deleted, since what this cites can't be seen: {choice.doubt}."
            )
        has_free_pages = unreferenced and _has_free_pages(references)
        if not (choice.keepers or has_free_pages):
            intent.summary.append("Nothing to do: nothing is there to prune.")
            return builder.finish()
        remover = Remover(builder, self._profile)
        remover.remove_chats(choice.all_chats, choice.strays)
        remover.remove_from_search({chat.id for chat in choice.all_chats})
        remover.remove_copies()
        intent.chats += map(_as_removed, choice.all_chats)
        if intent.is_final:
            destroy_everywhere(builder, references, remover, choice)
        else:
            remover.remove_blobs([references.digests[n] for n in sorted(choice.blobs)])
        intent.bytes_after = references.size_without(choice.keepers)
        how = self._way_to_shrink(choice, remover)
        new_size = int(intent.bytes_after * _MARGIN) if how is Shrink.REBUILD else 0
        builder.rows(self._path).shrink(how, new_size)
        remover.rebuild_other_databases()
        if self._root:
            chat_ids = [chat.id for chat in choice.all_chats]
            other_files = [remover.search_rows] if remover.search_rows else []
            builder.write_archive(WriteArchive(self._root, chat_ids, other_files))
        self._describe(choice)
        return builder.finish()

    def _room_for_archive(self, choice: PruneChoice, remover: Remover) -> int:
        """What it will take of the database's disk. Chats that it has already take little."""
        if self._root is None:
            return 0
        with open_archive(self._root) as archive:
            held = archive.chat_ids() & choice.chat_ids
        references = self._references
        keepers: list[RowOwner] = [*held, *references.reached_by(held) & choice.blobs]
        known = sum(references.bytes[each] for each in keepers)
        needed = int(_MARGIN * (remover.row_bytes + remover.file_bytes - known))
        place = next(each for each in (self._root, *self._root.parents) if each.exists())
        require_space(
            place,
            needed,
            "the archive",
            "Give --archive a directory on another disk. Nothing was changed.",
        )
        return needed if place.stat().st_dev == self._path.stat().st_dev else 0

    def _way_to_shrink(self, choice: PruneChoice, remover: Remover) -> Shrink:
        database, intent = self._references.database, self._builder.intent
        archived = self._room_for_archive(choice, remover)
        needed = (
            int((intent.bytes_after or 0) * _MARGIN + remover.row_bytes * _JOURNAL_BYTES_PER_BYTE)
            + archived
        )
        free = shutil.disk_usage(real_path(self._path).parent).free
        if can_rebuild(database) and needed + 2**20 < free:
            return Shrink.REBUILD
        # In place, old text would stay in the unused parts of pages.
        if can_shrink_in_place(database) and not intent.is_final:
            self._builder.note(
                "There is no room for a new file, so the space is given back in place, which takes "
                "longer."
            )
            return Shrink.IN_PLACE
        if not can_rebuild(database):
            raise CursorkitError(
                f"{self._path} has a kind of table that cursorkit can't copy. Nothing was changed."
            )
        advice = "Free some space, or prune more chats at once"
        advice += ", or give --archive a directory on another disk" * bool(archived)
        backups = sum(map(size_with_pending, backup_files(self._path)))
        advice += f". Cursor's .backup and .corrupted files beside it take {size(backups)}" * bool(
            backups
        )
        raise CursorkitError(
            f"Not enough disk space to compact {self._path}: it needs {size(needed + 2**20)}, and "
            f"{size(free)} are free. {advice}. Nothing was changed."
        )

    def _describe(self, choice: PruneChoice) -> None:
        intent, living = self._builder.intent, _living(choice)
        amounts = {
            count(living, "chat"): living,
            f"what is left of {count(len(choice.chat_ids) - living, 'deleted chat')}": len(
                choice.chat_ids
            )
            - living,
            count(len(choice.blobs), "blob"): len(choice.blobs),
        }
        what = ", ".join(text for text, number in amounts.items() if number) or "only free pages"
        before, after = intent.bytes_before or 0, intent.bytes_after or 0
        verb = "Destroy" if intent.is_final else "Prune"
        intent.summary.append(
            f"{verb} {what}. The database goes from {size(before)} to about {size(after)}."
        )
        if self._root and choice.keepers:
            intent.summary.append(
                f"They first go to {self._root}, where --data reads and searches them."
            )
        elif not self._root:
            intent.summary += _other_places(self._builder.steps_so_far(), self._path)
            intent.summary.append("No archive is kept. This can't be undone.")


@dataclass
class Pruning(Preview):
    """What a prune will do, or has done."""

    removed: list[str] = field(default_factory=list)
    bytes_before: int = 0
    bytes_after: int = 0
    """Of the global database and its WAL. An estimate, unless `applied`."""
    space: Space | None = None
    choices: list[Saving] = field(default_factory=list)
    """These two are given by a bare `prune`."""


def pruning_of(plan: Plan, preview: Preview) -> Pruning:
    intent = plan.intent
    removed = [chat.id for chat in intent.chats if chat.removes is Removal.CHAT]
    return Pruning(
        **vars(preview),
        removed=removed,
        bytes_before=intent.bytes_before or 0,
        bytes_after=intent.bytes_after or 0,
    )


def no_pruning(advice: PruningAdvice) -> Pruning:
    notes, size = [advice.doubt] if advice.doubt else [], advice.space.database_bytes
    nothing = Preview([], notes, [], [], 0, 0, [], [], [], None)
    return Pruning(
        **vars(nothing),
        bytes_before=size,
        bytes_after=size,
        space=advice.space,
        choices=advice.choices,
    )
