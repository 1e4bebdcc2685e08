"""Plans `repair`, which makes the doctor's lossless fixes as one operation."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.plan.builder import PlanBuilder, require_writable
from cursorkit.change.plan.model import Intent, Plan, PlannedChat
from cursorkit.chats.index_faults import IndexFaults, find_index_faults
from cursorkit.chats.profile import Profile
from cursorkit.edits.attaching import IndexEditor
from cursorkit.format import indexes, keys
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages import records
from cursorkit.format.messages.records import MESSAGE_LIST
from cursorkit.format.model import Conversation, Workspace
from cursorkit.moves.evidence import FoundMove, MoveSummary, find_moves
from cursorkit.moves.planning import add_found_moves, was_confirmed
from cursorkit.paths.location import parse_stored
from cursorkit.text.jsontext import Json, as_dict
from cursorkit.text.wording import count


def plan_repair(
    profile: Profile,
    *,
    search: Sequence[str | os.PathLike[str]] = (),
    add_headers: bool = False,
    add_lists: bool = False,
    accept: Callable[[MoveSummary], bool] = lambda move: False,
) -> Plan:
    """Plans the fixes that lose nothing. `accept` decides on each move that is only likely."""
    return plan_confirmed_repair(None, profile, search, add_headers, add_lists, accept)


def plan_confirmed_repair(
    confirmed: Intent | None,
    profile: Profile,
    search: Sequence[str | os.PathLike[str]],
    add_headers: bool,
    add_lists: bool,
    accept: Callable[[MoveSummary], bool] = lambda move: False,
) -> Plan:
    """Plans a repair, limited to the chats and moves of an earlier `confirmed` one if it is given.

    Whatever has gone wrong since the user confirmed that repair is left alone.
    """
    require_writable(profile.layout)
    if resumption := plan_resumption(profile, "repair", []):
        return resumption
    builder = PlanBuilder(profile, Intent("repair"))
    faults = find_index_faults(profile)
    move_search = find_moves(profile, search)
    if confirmed:
        faults = _faults_of_chats(faults, {chat.id for chat in confirmed.chats})
    repairer = _Repairer(builder)
    repairer.rebuild_lists(faults.lost_lists)
    repairer.add_moves(move_search.moves, accept, confirmed)
    repairer.expect_unmoved(faults.lost_lists)
    repairer.align_columns(faults.mismatched)
    needing_headers = [*faults.unindexed, *faults.in_stale_index]
    if add_headers:
        needing_headers += [*faults.dropped_by_upgrade, *faults.older]
    repairer.add_entries(needing_headers, to_lists=False)
    needing_list_entries = faults.newer if add_lists else []
    repairer.add_entries(needing_list_entries, to_lists=True)
    unrepaired = [*move_search.missing, *faults.ownerless, *faults.unreadable_rows]
    if not add_headers:
        unrepaired += faults.dropped_by_upgrade
    if not add_lists:
        unrepaired += faults.hidden_by_downgrade
    _add_headline(builder.intent)
    plan = builder.finish()
    if plan.is_empty and unrepaired:
        plan.intent.summary.append("There is nothing that repair can fix on its own.")
    elif plan.is_empty:
        plan.intent.summary.append("Nothing needs repair.")
    if unrepaired or plan.is_empty:
        opening = "For what is left" if unrepaired else "If chats are still missing"
        plan.intent.notes.append(f"{opening}, run: {profile.layout.command('doctor')}")
    return plan


def _faults_of_chats(faults: IndexFaults, chat_ids: set[str]) -> IndexFaults:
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
        add_found_moves(self._builder, chosen, not_chosen)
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
