"""Plans `repair` as one operation: lost chats, moved projects, and faults in lists and indexes."""

import os
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.memory import Memory, recall
from cursorkit.change.plan.builder import PlanBuilder, require_writable
from cursorkit.change.plan.model import Intent, Plan, PlannedChat
from cursorkit.change.state_directory import journals_directory
from cursorkit.chats.index_faults import IndexFaults, find_index_faults
from cursorkit.chats.profile import Profile
from cursorkit.commands.repair.lost_chats import LostChats, plan_declining, with_rebuilt_databases
from cursorkit.edits.attaching import IndexEditor
from cursorkit.errors import BusyError, UnreadableError
from cursorkit.format import indexes, keys
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages import records
from cursorkit.format.messages.records import MESSAGE_LIST
from cursorkit.format.model import Conversation, Workspace
from cursorkit.moves.evidence import FoundMove, MoveSummary, find_moves
from cursorkit.moves.planning import add_found_moves, was_confirmed
from cursorkit.paths.location import parse_stored
from cursorkit.protection.settings import ProtectionFiles
from cursorkit.reporting import Warnings
from cursorkit.rescue.survey import RescueRequest
from cursorkit.system.files import absolute_path
from cursorkit.text.jsontext import Json, as_dict
from cursorkit.text.wording import count


@dataclass(frozen=True)
class RepairOptions:
    """Holds the arguments of `plan_repair` that say where to look, and what else to fix."""

    search: Sequence[str | os.PathLike[str]] = ()
    add_headers: bool = False
    add_lists: bool = False
    sources: Sequence[str | os.PathLike[str]] = ()
    chats: Sequence[str] = ()
    deep: bool = False


def plan_repair(
    profile: Profile,
    *,
    search: Sequence[str | os.PathLike[str]] = (),
    add_headers: bool = False,
    add_lists: bool = False,
    accept: Callable[[MoveSummary], bool] = lambda move: False,
    sources: Sequence[str | os.PathLike[str]] = (),
    chats: Sequence[str] = (),
    deep: bool = False,
    decline: Sequence[str] = (),
) -> Plan:
    """Plans to bring back all lost chats, and to make the other fixes that lose nothing.

    `sources` are more places to take chats from. `chats` names those to bring back although they
    were deleted or pruned. `accept` decides on each move that is only likely. `deep` reads every
    page, message and blob first. With `decline`, the plan does nothing but give those chats up.
    """
    if decline:
        require_writable(profile.layout)
        return plan_declining(profile, decline)
    options = RepairOptions(search, add_headers, add_lists, sources, chats, deep)
    return plan_confirmed_repair(None, profile, options, accept)


def plan_confirmed_repair(
    confirmed: Intent | None,
    profile: Profile,
    options: RepairOptions,
    accept: Callable[[MoveSummary], bool] = lambda move: False,
) -> Plan:
    """Plans a repair, limited to the chats and moves of an earlier `confirmed` one if it is given.

    Whatever has gone wrong since the user confirmed that repair is left alone.
    """
    require_writable(profile.layout)
    if resumption := plan_resumption(profile, "repair", []):
        return resumption
    profile.expect_full_scan()
    try:
        return _plan(confirmed, profile, options, accept)
    except UnreadableError as error:
        if options.deep or isinstance(error, BusyError):
            raise
    # Planning has run into a damaged page of a large database.
    return _plan(confirmed, profile, replace(options, deep=True), accept)


def _plan(
    confirmed: Intent | None,
    profile: Profile,
    options: RepairOptions,
    accept: Callable[[MoveSummary], bool],
) -> Plan:
    """Plans the rebuilt databases, the moves, the lost chats and then the lists and indexes."""
    profile, rebuilt = with_rebuilt_databases(profile, deep=options.deep)
    builder = PlanBuilder(profile, Intent("repair"))
    intent = builder.intent
    confirmed_ids = {chat.id for chat in confirmed.chats} if confirmed else None
    sources = list(map(absolute_path, options.sources))
    request = RescueRequest(True, options.deep, sources, options.chats)
    lost_chats = LostChats(builder, request, rebuilt, confirmed_ids)
    faults = find_index_faults(profile)
    if confirmed_ids is not None:
        faults = _faults_of_chats(faults, confirmed_ids)
    move_search = find_moves(profile, options.search)
    # A row can be changed only once in a plan, so chats are made whole first, and moved next time.
    later_moves = [
        move for move in move_search.moves if any(map(lost_chats.has_chat_in, move.lost))
    ]
    repairer = _Repairer(builder)
    rescued_ids = lost_chats.listed_ids
    lost_lists = [chat for chat in faults.lost_lists if chat.id not in rescued_ids]
    repairer.rebuild_lists(lost_lists)
    moves = [move for move in move_search.moves if move not in later_moves]
    repairer.add_moves(moves, accept, confirmed, later_moves)
    lost_chats.add()
    listed_ids = {chat.id for chat in intent.chats if chat.arrival and chat.listed}
    faults = _faults_of_chats(faults, profile.catalog.conversations.keys() - listed_ids)
    repairer.expect_unmoved(lost_lists)
    unrepaired = [*move_search.missing, *repairer.fix_indexes(faults, options)]
    _add_headline(intent)
    intent.summary[:0] = lost_chats.summary()
    plan = builder.finish()
    plan.learned = lost_chats.learned()
    plan.offered = {*profile.catalog.conversations, *(chat.id for chat in intent.chats)}
    _conclude(plan, lost_chats.outcome(), bool(unrepaired), bool(later_moves))
    return plan


def _suggest_protection(plan: Plan) -> str | None:
    """Returns a sentence on `protect`, unless it is set up or an earlier repair has named it."""
    layout = plan.profile.layout
    is_protected = os.path.exists(ProtectionFiles(journals_directory(layout)).settings)
    if is_protected or layout.is_evidence or recall(layout, Warnings()).suggested.get("protect"):
        return None
    plan.learned = plan.learned or Memory()
    plan.learned.suggested["protect"] = True
    return f"To have your chats backed up from now on: {layout.command('protect')}"


def _conclude(plan: Plan, outcome: str | None, has_unrepaired: bool, has_later_moves: bool) -> None:
    """Adds to a repair what it comes to, and what is left to do afterwards."""
    intent, command = plan.intent, plan.profile.layout.command
    if has_later_moves:
        again = f"Their folder has moved too. To make them follow it, run: {command('repair')}"
        outcome = f"{outcome} {again}" if outcome else again
    if not plan.is_empty:
        intent.afterword = outcome
        plan.suggestion = _suggest_protection(plan)
    elif outcome:
        intent.summary.append(f"Nothing can be brought back. {outcome}")
    elif has_unrepaired:
        intent.summary.append("There is nothing that repair can fix on its own.")
    else:
        intent.summary.append("Nothing needs repair.")
    if has_unrepaired:
        intent.notes.append(f"For what is left, run: {command('doctor')}")
    elif plan.is_empty and not outcome:
        intent.notes.append(
            f"For a chat that you deleted, run: {command('repair', '--chat', 'CHAT')}. For chats "
            f"in a copy elsewhere: {command('repair', '--from', 'SOURCE')}"
        )


def _faults_of_chats(faults: IndexFaults, chat_ids: Container[str]) -> IndexFaults:
    """Returns the index faults with every chat but the given ones left out."""
    chats_by_fault = {
        fault: [chat for chat in chats if chat.id in chat_ids]
        for fault, chats in vars(faults).items()
    }
    return IndexFaults(**chats_by_fault)


def _add_headline(intent: Intent) -> None:
    """Rewrites a summary of several fixes, so that its first line covers the whole repair.

    The first line is all that `log` and `undo` show.
    """
    unindented_lines = [line for line in intent.summary if not line.startswith(" ")]
    if len(unindented_lines) < 2:
        return
    moved_workspace_ids = {move.old_id for move in intent.moves}
    moved_chats = [
        chat
        for chat in intent.chats
        if chat.old_workspace_id in moved_workspace_ids or chat.cli_folder
    ]
    projects = len({move.old for move in intent.moves if move.chats}) or len(intent.path_pairs)
    actions = []
    if intent.path_pairs:
        actions.append(f"move {count(len(moved_chats), 'chat')} of {count(projects, 'project')}")
    fixes = [line for line in intent.summary if not line.startswith(("Move ", " "))]
    if fixes:
        actions.append(f"make {count(len(fixes), 'repair')} to the lists of chats and messages")
    headline = f"{' and '.join(actions).capitalize()}."
    intent.summary[:] = [headline, *(f"  {line}" for line in fixes)]


def _with_rebuilt_list(record: Json, rebuilt: dict[str, Json]) -> Json:
    """Puts the rebuilt message list in a chat's record. An unusable record is replaced whole."""
    return records.with_list(record, rebuilt[MESSAGE_LIST]) if as_dict(record) else rebuilt


class _Repairer:
    """Adds each kind of fix to a plan, along with its line in the summary."""

    def __init__(self, builder: PlanBuilder) -> None:
        self._builder = builder
        self._profile = builder.profile
        self._catalog = builder.profile.catalog
        self._indexer = IndexEditor(builder)
        self._store = builder.profile.chats
        self._summary = builder.intent.summary
        self._new_workspaces: dict[str, Workspace] = {}
        """The destination of each workspace that this plan moves, by the workspace's old id."""

    def rebuild_lists(self, chats: list[Conversation]) -> None:
        """Plans rebuilding the lost message list of each chat from its stored message rows."""
        for chat in chats:
            rebuilt, ordering = self._store.rebuilt_record(chat, self._store.record(chat))
            table = (chat.record and chat.record.table) or DISK_KV
            key = keys.RECORD.key(chat.id)
            message_list = rebuilt[MESSAGE_LIST]
            edit = partial(_with_rebuilt_list, rebuilt=rebuilt)
            if self._indexer.global_rows().edit_json(table, key, edit, create=True):
                self._summary.append(
                    f"Rebuild the list of {count(len(message_list), 'message')} in chat "
                    f"{chat.id[:8]}, {ordering}."
                )

    def add_moves(
        self,
        moves: list[FoundMove],
        accept: Callable[[MoveSummary], bool],
        confirmed: Intent | None,
        later_moves: list[FoundMove],
    ) -> None:
        """Plans the project moves that are certain or accepted, and notes those that are declined.

        With `confirmed`, the moves of that earlier plan take the place of the certain ones.
        """
        if confirmed:
            chosen = [move for move in moves if was_confirmed(move, confirmed)]
        else:
            chosen = [move for move in moves if move.is_certain]
        placed_workspaces = {stranded for move in chosen for stranded in move.lost}
        for move in moves:
            if not placed_workspaces.isdisjoint(move.lost):
                continue
            summary = move.summary(self._catalog)
            if accept(summary):
                chosen.append(move)
                placed_workspaces.update(move.lost)
                continue
            old, new = summary.old, summary.new
            command = self._profile.layout.command("migrate", old, new)
            self._builder.note(
                f"Left alone, being only likely: {old} moved to {new}. If it did, run: {command}"
            )
        chosen_set = set(chosen)
        not_chosen = [move for move in moves if move not in chosen_set]
        add_found_moves(self._builder, chosen, [*not_chosen, *later_moves])
        for planned in self._builder.intent.moves:
            location = parse_stored(planned.new, self._catalog.platform)
            source = self._catalog.workspaces.get(planned.old_id)
            is_file = bool(source and source.is_file)
            self._new_workspaces[planned.old_id] = Workspace(planned.new_id, location, is_file)

    def _workspace_after_moves(self, chat: Conversation) -> Workspace:
        """Returns the workspace that a chat belongs to once this plan's moves are made."""
        old_id = chat.workspace_id or ""
        return self._new_workspaces.get(old_id) or self._catalog.workspaces[old_id]

    def _expect_listed(self, chats: list[Conversation]) -> None:
        """Records in the plan's expected outcome that an index will list each of the chats."""
        planned = {chat.id: chat for chat in self._builder.intent.chats}
        for chat in chats:
            workspace = self._workspace_after_moves(chat)
            default = PlannedChat(chat.id, chat.title, chat.workspace_id, workspace.id, True)
            planned[chat.id] = replace(planned.get(chat.id, default), listed=True)
        self._builder.intent.chats[:] = planned.values()

    def expect_unmoved(self, chats: list[Conversation]) -> None:
        """Adds the chats that no move covers to the plan's outcome, as staying where they are."""
        planned_ids = {chat.id for chat in self._builder.intent.chats}
        self._builder.intent.chats += [
            PlannedChat(chat.id, chat.title, chat.workspace_id, chat.workspace_id, False)
            for chat in chats
            if chat.id not in planned_ids
        ]

    def fix_indexes(self, faults: IndexFaults, options: RepairOptions) -> list[Conversation]:
        """Plans the missing and wrong index entries. Returns the chats that stay unlisted."""
        self.align_columns(faults.mismatched)
        needing_headers = [*faults.unindexed, *faults.in_stale_index]
        unrepaired = [*faults.ownerless, *faults.unreadable_rows]
        if options.add_headers:
            needing_headers += [*faults.dropped_by_upgrade, *faults.older]
        else:
            unrepaired += faults.dropped_by_upgrade
        self.add_entries(needing_headers, to_lists=False)
        if options.add_lists:
            self.add_entries(faults.newer, to_lists=True)
        else:
            unrepaired += faults.hidden_by_downgrade
        return unrepaired

    def align_columns(self, chats: list[Conversation]) -> None:
        """Plans making the workspace column of each chat's header agree with the header's JSON.

        Cursor derives the column from the JSON at every save, so the JSON is right.
        """
        if chats:
            chat_ids = {chat.id for chat in chats}
            indexes.rebind(self._indexer.global_rows(), chat_ids, lambda entry: entry.header)
            self._summary.append(
                f"Make the header's column agree with its JSON for {count(len(chats), 'chat')}."
            )
            self._expect_listed(chats)

    def add_entries(self, chats: list[Conversation], *, to_lists: bool) -> None:
        """Plans an index entry for each chat whose workspace is known.

        With `to_lists`, it goes in the workspace's own list, which Cursor before 3 reads.
        """
        chats = [chat for chat in chats if chat.workspace_id]
        for chat in chats:
            index = indexes.WORKSPACE_LIST if to_lists else None
            header = self._store.header(chat)
            self._indexer.add(chat.id, header, self._workspace_after_moves(chat), index)
        self._indexer.finish()
        if chats:
            where = (
                "their workspaces' own lists, which Cursor before 3 reads"
                if to_lists
                else "the index"
            )
            self._summary.append(f"Add {count(len(chats), 'chat')} to {where}.")
            self._expect_listed(chats)
