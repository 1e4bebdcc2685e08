"""The doctor's fixes that lose nothing, as one plan."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from cursorkit.change.apply import plan_resumption
from cursorkit.change.builder import PlanBuilder, require_writable
from cursorkit.change.journal import command_on
from cursorkit.change.plan import Intent, Plan, PlannedChat
from cursorkit.history import families
from cursorkit.history.messages import read_record
from cursorkit.history.model import Conversation, Workspace
from cursorkit.history.records import MESSAGE_LIST
from cursorkit.jobs.doctor.index_checks import find_index_faults
from cursorkit.jobs.doctor.moves import FoundMove, find_moves
from cursorkit.jobs.found_moves import add_found_moves
from cursorkit.jobs.indexing import Headers, Indexer, rebuilt_record
from cursorkit.jsontext import Json, as_dict, dig, try_parse
from cursorkit.paths.location import parse_stored
from cursorkit.profile import Profile
from cursorkit.storage.database import DISK_KV, HEADERS
from cursorkit.wording import count


def plan_repair(
    profile: Profile,
    *,
    search: Sequence[str | os.PathLike[str]] = (),
    add_headers: bool = False,
    add_lists: bool = False,
    accept: Callable[[FoundMove], bool] = lambda move: False,
) -> Plan:
    """`accept` decides on each move that is only likely."""
    require_writable(profile.layout)
    if resumption := plan_resumption(profile, "repair", []):
        return resumption
    builder = PlanBuilder(profile, Intent("repair"))
    faults, whereabouts = find_index_faults(profile), find_moves(profile, search)
    repairer = _Repairer(builder)
    repairer.rebuild_lists(faults.lost_lists)
    repairer.move(whereabouts.moves, accept)
    repairer.state_unmoved(faults.lost_lists)
    repairer.align_columns(faults.mismatched)
    opted = [*faults.dropped_by_upgrade, *faults.older] if add_headers else []
    repairer.add_entries([*faults.unindexed, *faults.in_stale_index, *opted], to_lists=False)
    repairer.add_entries(faults.newer if add_lists else [], to_lists=True)
    left = [*whereabouts.missing, *faults.ownerless, *faults.unreadable_rows]
    left += [] if add_headers else faults.dropped_by_upgrade
    left += [] if add_lists else faults.hidden_by_downgrade
    plan = builder.finish()
    if plan.is_empty:
        plan.intent.summary.append("There is nothing that repair can fix on its own.")
    if left or plan.is_empty:
        plan.intent.notes.append(
            f"For what else may be wrong, run: {command_on(profile.layout, 'doctor')}"
        )
    return plan


def _with_list(record: Json, rebuilt: dict[str, Json]) -> Json:
    return {**record, MESSAGE_LIST: rebuilt[MESSAGE_LIST]} if as_dict(record) else rebuilt


class _Repairer:
    def __init__(self, builder: PlanBuilder) -> None:
        self._builder = builder
        self._profile = builder.profile
        self._catalog = builder.profile.catalog
        self._indexer = Indexer(builder)
        self._headers = Headers(builder.profile)
        self._summary = builder.intent.summary
        self._moved: dict[str, Workspace] = {}

    def rebuild_lists(self, chats: list[Conversation]) -> None:
        for chat in chats:
            record = read_record(chat, self._profile.reader.open)
            rebuilt, how = rebuilt_record(self._headers, chat, record)
            table, key = (chat.record and chat.record.table) or DISK_KV, families.RECORD + chat.id
            listing = rebuilt[MESSAGE_LIST]
            edit = partial(_with_list, rebuilt=rebuilt)
            if self._indexer.global_rows().edit_json(table, key, edit, create=True):
                self._summary.append(
                    f"Rebuild the list of {count(len(listing), 'message')} in chat "
                    f"{chat.id[:8]}, {how}."
                )

    def move(self, moves: list[FoundMove], accept: Callable[[FoundMove], bool]) -> None:
        chosen = [move for move in moves if move.is_certain]
        placed = {lost for move in chosen for lost in move.lost}
        for move in moves:
            if not placed.isdisjoint(move.lost):
                continue
            if accept(move):
                chosen.append(move)
                placed.update(move.lost)
                continue
            old, new = self._catalog.display(move.old), self._catalog.display(move.new)
            command = command_on(self._profile.layout, "migrate", old, new)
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
        for chat in chats:
            editor = self._indexer.global_rows()
            if row := editor.get(HEADERS, chat.id):
                owner = dig(try_parse(row.value), "workspaceIdentifier", "id")
                editor.hold(HEADERS, row, {"workspaceId": owner})
        if chats:
            self._summary.append(
                f"Make the header's column agree with its JSON for {count(len(chats), 'chat')}."
            )
            self._expect_listed(chats)

    def add_entries(self, chats: list[Conversation], *, to_lists: bool) -> None:
        chats = [chat for chat in chats if chat.workspace_id]
        for chat in chats:
            add = self._indexer.add_to_workspace if to_lists else self._indexer.add
            add(self._headers.of(chat), self._owner(chat))
        self._indexer.finish()
        if chats:
            where = (
                "their workspaces' own lists, which Cursor before 3 reads"
                if to_lists
                else "the index"
            )
            self._summary.append(f"Add {count(len(chats), 'chat')} to {where}.")
            self._expect_listed(chats)
