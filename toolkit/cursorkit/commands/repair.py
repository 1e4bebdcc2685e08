"""The doctor's fixes that lose nothing, as one plan."""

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
from cursorkit.moves.planning import add_found_moves, is_among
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
    """Work out the fixes that lose nothing. `accept` decides on each move that is only likely."""
    return plan_repair_within(None, profile, search, add_headers, add_lists, accept)


def plan_repair_within(
    confirmed: Intent | None,
    profile: Profile,
    search: Sequence[str | os.PathLike[str]],
    add_headers: bool,
    add_lists: bool,
    accept: Callable[[MoveSummary], bool] = lambda move: False,
) -> Plan:
    """Given what was `confirmed` earlier, it leaves alone whatever has gone wrong since."""
    require_writable(profile.layout)
    if resumption := plan_resumption(profile, "repair", []):
        return resumption
    builder = PlanBuilder(profile, Intent("repair"))
    faults, whereabouts = find_index_faults(profile), find_moves(profile, search)
    if confirmed:
        named = {chat.id for chat in confirmed.chats}
        faults = IndexFaults(
            **{n: [c for c in chats if c.id in named] for n, chats in vars(faults).items()}
        )
    repairer = _Repairer(builder)
    repairer.rebuild_lists(faults.lost_lists)
    repairer.move(whereabouts.moves, accept, confirmed)
    repairer.state_unmoved(faults.lost_lists)
    repairer.align_columns(faults.mismatched)
    opted = [*faults.dropped_by_upgrade, *faults.older] if add_headers else []
    repairer.add_entries([*faults.unindexed, *faults.in_stale_index, *opted], to_lists=False)
    repairer.add_entries(faults.newer if add_lists else [], to_lists=True)
    left = [*whereabouts.missing, *faults.ownerless, *faults.unreadable_rows]
    left += [] if add_headers else faults.dropped_by_upgrade
    left += [] if add_lists else faults.hidden_by_downgrade
    _sum_up(builder.intent)
    plan = builder.finish()
    if plan.is_empty:
        plan.intent.summary.append(
            "There is nothing that repair can fix on its own." if left else "Nothing needs repair."
        )
    if left or plan.is_empty:
        why = "For what is left" if left else "If chats are still missing"
        plan.intent.notes.append(f"{why}, run: {profile.layout.command('doctor')}")
    return plan


def _sum_up(intent: Intent) -> None:
    """The first line is all that `log` and `undo` show, so it must be the whole operation."""
    if sum(not line.startswith(" ") for line in intent.summary) < 2:
        return
    moved = {move.old_id for move in intent.moves}
    by_move = sum(chat.old_workspace_id in moved or bool(chat.cli_folder) for chat in intent.chats)
    projects = len({move.old for move in intent.moves if move.chats}) or len(intent.path_pairs)
    parts = [f"move {count(by_move, 'chat')} of {count(projects, 'project')}"] * bool(
        intent.path_pairs
    )
    fixes = [line for line in intent.summary if not line.startswith(("Move ", " "))]
    if fixes:
        parts.append(f"make {count(len(fixes), 'repair')} to the lists of chats and messages")
    intent.summary[:] = [f"{' and '.join(parts).capitalize()}.", *(f"  {line}" for line in fixes)]


def _with_list(record: Json, rebuilt: dict[str, Json]) -> Json:
    return records.with_list(record, rebuilt[MESSAGE_LIST]) if as_dict(record) else rebuilt


class _Repairer:
    def __init__(self, builder: PlanBuilder) -> None:
        self._builder = builder
        self._profile = builder.profile
        self._catalog = builder.profile.catalog
        self._indexer = IndexEditor(builder)
        self._chats = builder.profile.chats
        self._summary = builder.intent.summary
        self._moved: dict[str, Workspace] = {}

    def rebuild_lists(self, chats: list[Conversation]) -> None:
        for chat in chats:
            rebuilt, how = self._chats.rebuilt_record(chat, self._chats.record(chat))
            table, key = (chat.record and chat.record.table) or DISK_KV, keys.RECORD.key(chat.id)
            listing = rebuilt[MESSAGE_LIST]
            edit = partial(_with_list, rebuilt=rebuilt)
            if self._indexer.global_rows().edit_json(table, key, edit, create=True):
                self._summary.append(
                    f"Rebuild the list of {count(len(listing), 'message')} in chat "
                    f"{chat.id[:8]}, {how}."
                )

    def move(
        self,
        moves: list[FoundMove],
        accept: Callable[[MoveSummary], bool],
        confirmed: Intent | None,
    ) -> None:
        chosen = [m for m in moves if (is_among(m, confirmed) if confirmed else m.is_certain)]
        placed = {lost for move in chosen for lost in move.lost}
        for move in moves:
            if not placed.isdisjoint(move.lost):
                continue
            if accept(summary := move.summary(self._catalog)):
                chosen.append(move)
                placed.update(move.lost)
                continue
            old, new = summary.old, summary.new
            command = self._profile.layout.command("migrate", old, new)
            self._builder.note(
                f"Left alone, being only likely: {old} moved to {new}. If it did, run: {command}"
            )
        made = set(chosen)
        add_found_moves(self._builder, chosen, [move for move in moves if move not in made])
        for each in self._builder.intent.moves:
            location = parse_stored(each.new, self._catalog.platform)
            source = self._catalog.workspaces.get(each.old_id)
            self._moved[each.old_id] = Workspace(
                each.new_id, location, bool(source and source.is_file)
            )

    def _owner(self, chat: Conversation) -> Workspace:
        """Its workspace once this plan's moves are made."""
        old_id = chat.workspace_id or ""
        return self._moved.get(old_id) or self._catalog.workspaces[old_id]

    def _expect_listed(self, chats: list[Conversation]) -> None:
        planned = {chat.id: chat for chat in self._builder.intent.chats}
        for chat in chats:
            fresh = PlannedChat(chat.id, chat.title, chat.workspace_id, self._owner(chat).id, True)
            planned[chat.id] = replace(planned.get(chat.id, fresh), listed=True)
        self._builder.intent.chats[:] = planned.values()

    def state_unmoved(self, chats: list[Conversation]) -> None:
        stated = {chat.id for chat in self._builder.intent.chats}
        self._builder.intent.chats += [
            PlannedChat(chat.id, chat.title, chat.workspace_id, chat.workspace_id, False)
            for chat in chats
            if chat.id not in stated
        ]

    def align_columns(self, chats: list[Conversation]) -> None:
        """Cursor derives the column from the JSON at every save, so the JSON is right."""
        if chats:
            chat_ids = {chat.id for chat in chats}
            indexes.rebind(self._indexer.global_rows(), chat_ids, lambda entry: entry.header)
            self._summary.append(
                f"Make the header's column agree with its JSON for {count(len(chats), 'chat')}."
            )
            self._expect_listed(chats)

    def add_entries(self, chats: list[Conversation], *, to_lists: bool) -> None:
        chats = [chat for chat in chats if chat.workspace_id]
        for chat in chats:
            index = indexes.WORKSPACE_LIST if to_lists else None
            self._indexer.add(chat.id, self._chats.header(chat), self._owner(chat), index)
        self._indexer.finish()
        if chats:
            where = (
                "their workspaces' own lists, which Cursor before 3 reads"
                if to_lists
                else "the index"
            )
            self._summary.append(f"Add {count(len(chats), 'chat')} to {where}.")
            self._expect_listed(chats)
