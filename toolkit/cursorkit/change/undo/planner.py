"""Plans an undo. It is worked out afresh from the data, so a killed undo is simply run again."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

import msgspec

from cursorkit.archives.reading import ArchiveReader, open_archive
from cursorkit.change.journal import (
    Journal,
    Status,
    describe_unfinished,
    list_journals,
    migrations_back,
    naming_the_way_out,
    unfinished_journal,
)
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Intent, Plan, PlannedMove, Removal
from cursorkit.change.plan.spool import damaged_journal
from cursorkit.change.plan.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    EditSearchIndex,
    MakeDirectory,
    Move,
    RemoveDirectory,
    RemoveFile,
    WriteFile,
)
from cursorkit.change.undo.chats import UndoDecisions
from cursorkit.change.undo.files import FileReverser
from cursorkit.change.undo.rows import RowReverser
from cursorkit.chats.listing import workspace_id_of
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format import indexes
from cursorkit.format.indexes import pins, plans
from cursorkit.format.messages.records import has_record
from cursorkit.paths.location import Location, parse_uri
from cursorkit.sources.layout import DATABASE_NAME, PROJECT_STORE, Layout
from cursorkit.system import host
from cursorkit.system.files import native_path
from cursorkit.text.wording import count

_TAKES_PARTS = (Removal.CHAT, Removal.ADDITIONS)


def keep_pins_and_plans(builder: PlanBuilder, journal: Journal, decisions: UndoDecisions) -> None:
    """Plans to leave each chat the pins and plans that it has now, despite an undo.

    Call it once the operation's own changes to those lists are reversed. Reversing them takes the
    pin from a chat that stays, and misses one that was set since.
    """
    layout, stated = builder.profile.layout, {chat.id: chat for chat in builder.intent.chats}
    losing = {chat.id for chat in stated.values() if chat.removes in _TAKES_PARTS}
    storage = layout.workspace_storage or layout.root
    databases = {step.path for step in journal.steps if isinstance(step, EditRows)}
    for moved in stated.values():
        if moved.old_workspace_id and moved.listed:
            databases.add(storage / moved.old_workspace_id / DATABASE_NAME)
    for path in sorted(databases):
        workspace_id = workspace_id_of(layout, path)
        is_editors = workspace_id is not None or path == layout.global_database
        if not (is_editors and os.path.exists(path)) or not _is_readable(builder, path):
            continue
        rows = builder.profile.reader.open(path)
        for chat_id in pins.pinned_chats(rows):
            chat = stated.get(chat_id)
            if chat_id in losing:
                continue
            if chat and chat.listed and workspace_id == chat.old_workspace_id != chat.workspace_id:
                pins.unpin(builder.rows(path), [chat_id])
                home = storage / (chat.workspace_id or "") / DATABASE_NAME
                pins.pin(builder.rows(home, before_its_move=True), chat_id)
            elif chat or decisions.stays(chat_id):
                pins.pin(builder.rows(path), chat_id)
        for plan in plans.registered_plans(rows):
            for chat_id in sorted(plan.chat_ids - losing):
                if decisions.stays(chat_id) or has_record(rows, chat_id):
                    plans.register(builder.rows(path), plan, chat_id, chat_id)


def _is_readable(builder: PlanBuilder, database: Path) -> bool:
    """Returns True if SQLite can open the database."""
    with suppress(UnreadableError):
        builder.profile.reader.open(database)
        return True
    return False


def _find_operation(layout: Layout, name: str) -> Journal:
    """Returns the journal with this id or number, or raises an error."""
    for journal in list_journals(layout):
        if name in (journal.id, str(journal.number), f"{journal.number:04}"):
            return journal
    raise CursorkitError(
        f"There is no operation '{name}' for {layout.data_directory}. `cursorkit log` lists them."
    )


def choose_operation(layout: Layout, wanted: str | None) -> Journal:
    """Returns the operation to undo: the named one, or else the latest that is in effect."""
    journals = [journal for journal in list_journals(layout) if not journal.is_abandoned]
    if unfinished := unfinished_journal(layout):
        with naming_the_way_out(unfinished, layout):
            due = _find_operation(layout, unfinished.header.undoes or unfinished.id)
        if wanted and _find_operation(layout, wanted).id != due.id:
            raise CursorkitError(describe_unfinished(unfinished, layout))
        return due
    if wanted:
        journal = _find_operation(layout, wanted)
        _require_undoable(
            layout, journal, [other for other in journals if other.number > journal.number]
        )
        return journal
    for journal in reversed(journals):
        with naming_the_way_out(journal, layout):
            if journal.header.status is Status.APPLIED and journal.header.undoes is None:
                return journal
    raise CursorkitError(
        f"There is nothing to undo for {layout.data_directory}. See `cursorkit log`."
    )


def _builds_on(later: Intent, earlier: Intent) -> bool:
    """Returns True if a later operation changed an earlier one's chats or workspaces."""
    moved_later, moved_earlier = _moved_workspaces(later), _moved_workspaces(earlier)
    homes = {chat.old_workspace_id for chat in earlier.chats}
    homes |= {chat.workspace_id for chat in earlier.chats}
    emptied = {chat.old_workspace_id for chat in later.chats}
    shared = {chat.id for chat in later.chats} & {chat.id for chat in earlier.chats}
    return bool(shared or moved_later & (moved_earlier | homes) or emptied & moved_earlier)


def _moved_workspaces(intent: Intent) -> set[str]:
    """Returns the ids that an operation moved workspaces from or to."""
    return {move.old_id for move in intent.moves} | {move.new_id for move in intent.moves}


def _require_undoable(layout: Layout, journal: Journal, later: list[Journal]) -> None:
    """Raises unless an operation is applied, and no later one has to be undone first."""
    if journal.is_abandoned:
        raise CursorkitError(f"Operation {journal.id} was abandoned. See `cursorkit doctor`.")
    with naming_the_way_out(journal, layout):
        if journal.header.undoes:
            raise CursorkitError(
                f"Operation {journal.id} is an undo. Run the first command again instead."
            )
        if journal.header.status is not Status.APPLIED:
            raise CursorkitError(f"Operation {journal.id} has been undone already.")
        in_the_way = [journal]
        _ = journal.intent
    for other in later:
        with naming_the_way_out(other, layout):
            if (
                other.is_in_effect
                and not other.intent.is_final
                and any(_builds_on(other.intent, blocker.intent) for blocker in in_the_way)
            ):
                in_the_way.append(other)
    if (last := in_the_way[-1]) is not journal:
        raise CursorkitError(
            f"Operation {in_the_way[1].id} changed the same chats or workspaces later. Undo it "
            f"first, beginning with: {layout.command('undo', last.number)}"
        )


@contextmanager
def reversing(profile: Profile, journal: Journal) -> Iterator["Reversal"]:
    """Plans the reverse of an operation's steps, for the caller to add to and finish."""
    with naming_the_way_out(journal, profile.layout), _archive_of(journal) as archive:
        _check_displaced(profile, journal)
        reversal = Reversal(profile, journal, archive)
        reversal.plan_steps()
        yield reversal


def _archive_of(journal: Journal) -> AbstractContextManager[ArchiveReader]:
    """Opens the archive that holds what an operation removed, or an empty one."""
    root = journal.intent.archive
    return (
        open_archive(native_path(root))
        if root
        else nullcontext(ArchiveReader(journal.directory, None))
    )


def plan_abandonment(profile: Profile, operation: str | None = None) -> Plan:
    """Plans to give up an operation, so that it blocks no other. No data changes."""
    layout = profile.layout
    journals = [journal for journal in list_journals(layout) if not journal.is_abandoned]
    chosen = [journal for journal in journals if journal.is_unfinished]
    named = _find_operation(layout, operation) if operation else None
    if named and named.id not in (journal.id for journal in chosen):
        chosen = [named, *(journal for journal in chosen if journal.undoes == named.id)]
    if not chosen:
        raise CursorkitError(
            "No operation is unfinished. Name the one to abandon; see `cursorkit log`."
        )
    halfway = {journal.undoes for journal in chosen if journal.is_unfinished}
    names = list(dict.fromkeys([*(journal.id for journal in chosen), *filter(None, halfway)]))
    summary = (
        f"Abandon operation {' and '.join(names)}: it can then be neither finished nor undone."
    )
    notes = [
        f"Cursor's data stays as it is now. Afterwards, run: {layout.command('doctor')}",
        f"What it set aside stays in {chosen[0].directory.parent}.",
    ]
    return Plan(profile, Intent("undo", [], [summary], notes), abandons=names)


def _check_displaced(profile: Profile, journal: Journal) -> None:
    """Raises unless what the operation set aside is intact, or an undo has begun on it."""
    begun = [other for other in list_journals(profile.layout) if other.undoes == journal.id]
    origins, in_doubt = journal.origins(), journal.steps_in_doubt
    for number, step in journal.begun_steps():
        if not isinstance(step, Move) or step.target or number in in_doubt:
            continue
        displaced = journal.displaced(number)
        is_opened = any(undo.changes_under(displaced) for undo in begun)
        if not is_opened:
            journal.check_checksums(number)
        if (path := displaced / DATABASE_NAME).exists() or (
            step.path / DATABASE_NAME in origins and not is_opened
        ):
            try:
                database = profile.reader.open(path)
                digest = origins.get(step.path / DATABASE_NAME)
                is_same = is_opened or digest in (None, indexes.lists_digest(database))
                if not is_same or database.integrity_problems(deep=False):
                    raise damaged_journal(path, "it is not the database that was set aside")
            except UnreadableError:
                raise damaged_journal(path, "it can't be read as a database") from None


def _path_of_uri(uri: str) -> Path:
    """Converts a file URI from a journal to a path on this machine."""
    return Path((parse_uri(uri) or Location("/")).fs_path(host.platform()))


class Reversal:
    """Builds the plan of an undo."""

    def __init__(self, profile: Profile, journal: Journal, archive: ArchiveReader) -> None:
        self._journal = journal
        summary = [f"Undo operation {journal.number}. It takes back this: {journal.header.summary}"]
        self._builder = PlanBuilder(profile, Intent("undo", [], summary, undoes=journal.id))
        self._decisions = UndoDecisions(self._builder, journal)
        self._rows = RowReverser(self._builder, journal, self._decisions, archive)
        self._files = FileReverser(self._builder, journal, self._decisions, archive)

    @property
    def builder(self) -> PlanBuilder:
        """Returns the builder of the undo's plan, to which a caller may add steps."""
        return self._builder

    @cached_property
    def returning_chats(self) -> list[str]:
        """Returns the ids of the chats that the operation removed, and that come back."""
        removed = (chat.id for chat in self._journal.intent.chats if chat.removes is Removal.CHAT)
        return [chat_id for chat_id in removed if not self._decisions.stays(chat_id)]

    @property
    def changed_chats(self) -> set[str]:
        """Returns the removed chats that are there again in another version, whose rows stay."""
        return self._rows.changed_chats | self._files.changed_chats

    def plan_steps(self) -> None:
        """Plans the reverse of each step, in an order that keeps every chat reachable."""
        builder, steps = self._builder, self._journal.begun_steps()[::-1]
        self._keep_used_chats()
        self._rows.find_changed_chats()
        needed = self._rows.find_needed_parts(self._files.leaving_cited_files())
        self._files.needed = {file.path for file in needed.files}
        # Links go back before any entry, and a list gains a chat before another loses it.
        for path in filter(
            None, [builder.profile.layout.global_database, *sorted(self._decisions.homes)]
        ):
            if os.path.exists(path):
                builder.rows(path)
        for number, step in steps:
            match step:
                case Move(is_project=False):
                    self._files.move_back(step, number)
                case WriteFile() if step.before is not None:
                    self._files.restore(step)
                case EditRows():
                    self._rows.reverse(self._where_it_is_now(step))
                case RemoveFile():
                    self._files.bring_back(step)
                case EditSearchIndex():
                    self._files.index_again(step)
                case RemoveDirectory():
                    builder.make_directory(step.path, step.mode)
        self._decisions.place(self._rows.rolled_back)
        keep_pins_and_plans(builder, self._journal, self._decisions)
        for number, step in steps:
            match step:
                case Move(is_project=True):
                    self._files.move_back(step, number)
                case WriteFile(before=None):
                    self._files.restore(step)
                case AddFile():
                    self._files.remove_file(step)
                case CreateDatabase():
                    self._files.remove_database(step.path)
                case MakeDirectory():
                    self._files.remove_directory(step.path)

    def finish(self) -> Plan:
        """Describes the undo, checks it, and returns its plan."""
        self._describe()
        plan = self._builder.finish()
        plan.intent.chats[:] = [
            chat for chat in plan.intent.chats if not self._decisions.is_deleted(chat.id)
        ]
        return plan

    def _keep_used_chats(self) -> None:
        """Marks the chats that must stay: those used since they came, and their subagents."""
        if self._journal.intent.brings_chats:
            for _, step in self._journal.begun_steps():
                if isinstance(step, EditRows):
                    self._rows.keep_used_chats(step)
            self._files.keep_used_chats()
            self._rows.keep_subagents_of_forks()
        self._rows.keep_subagents()

    def _where_it_is_now(self, step: EditRows) -> EditRows:
        """Points a row step at a project's own database, if its folder was renamed back."""
        pending = self._builder.pending
        if pending.locate(step.path) or step.path.parts[-2:] != PROJECT_STORE.parts:
            return step
        for old, new in (map(_path_of_uri, pair) for pair in self._journal.intent.path_pairs):
            path = old / step.path.relative_to(new) if step.path.is_relative_to(new) else None
            if path and pending.locate(path) and self._builder.may_write(path):
                return msgspec.structs.replace(step, path=path)
        self._rows.inexact.append(f"{step.path} is gone")
        return step

    def _describe(self) -> None:
        """Writes the undo's summary and notes for the preview."""
        done, intent = self._journal.intent, self._builder.intent
        inexact = [*self._files.inexact, *self._rows.inexact]
        for text in inexact:
            self._builder.note(f"Not reverted exactly: {text}.")
        if inexact and done.moves:
            self._builder.note("Chats and links that were added since stay with the new folder.")
            for command in migrations_back(done, self._builder.profile.layout):
                self._builder.note(f"To take those back too, afterwards run: {command}")
        intent.moves = [
            PlannedMove(move.new, move.old, move.new_id, move.old_id, move.chats)
            for move in done.moves
        ]
        chats = [chat for chat in intent.chats if not self._decisions.is_deleted(chat.id)]
        homes = {move.old for move in done.moves if move.chats and move.old}
        if len(homes) == 1 and not (done.brings_chats or inexact):
            intent.summary.append(f"The chats go back to {homes.pop()}, with all their messages.")
        if done.archive:
            intent.summary.append(f"They come back from {done.archive}, which keeps them too.")
        for removal, text in (
            (Removal.CHAT, "To be removed"),
            (Removal.ADDITIONS, "Back to their earlier content"),
            (Removal.ENTRY, "In no index again"),
        ):
            if number := sum(chat.removes is removal for chat in chats):
                intent.summary.append(f"{text}: {count(number, 'chat')}.")
