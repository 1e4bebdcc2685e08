"""Decides what an undo does with each chat, from where the chat was listed and is listed now."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from pathlib import Path

from cursorkit.change.journal import Journal
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import PlannedChat, Removal
from cursorkit.change.plan.rows import read_spool
from cursorkit.change.plan.steps import EditRows, Move, RemoveFile
from cursorkit.change.plan.views import index_versions
from cursorkit.change.three_way import merge_value
from cursorkit.chats.listing import indexes_in, workspace_id_of
from cursorkit.chats.profile import Profile
from cursorkit.errors import ChatLossError, UnreadableError
from cursorkit.format import keys
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.indexes.json_lists import fuller
from cursorkit.format.indexes.workspaces import is_plain_id
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Source
from cursorkit.format.stores import cli
from cursorkit.sources.layout import DATABASE_NAME, WORKSPACE_FILE_NAME
from cursorkit.sqlite.rows import Rows
from cursorkit.system.copying import stamp
from cursorkit.text.jsontext import Json

IndexLocation = tuple[Path, Index]
"""One index of one database."""


@dataclass
class ChatEntries:
    """A chat's entries as the operation found them, as it meant to leave them, and now."""

    before: dict[IndexLocation, Entry] = field(default_factory=dict)
    after: dict[IndexLocation, Entry] = field(default_factory=dict)
    now: dict[IndexLocation, Entry] = field(default_factory=dict)
    expected: set[IndexLocation] = field(default_factory=set)
    """Where it should be listed, going by how far the operation got."""

    @property
    def is_used_since(self) -> bool:
        return any(
            entry not in (self.after[slot], self.before.get(slot))
            for slot, entry in self.now.items()
            if slot in self.after
        )

    def arrival(self, home: IndexLocation) -> IndexLocation | None:
        """Where the entry that left `home` was put."""
        return next((slot for slot in self.after if slot[1] is home[1]), None)


class EntryHistory:
    def __init__(self, profile: Profile, journal: Journal) -> None:
        self._layout, self._open, self._journal = profile.layout, profile.reader.open, journal
        self.entries: dict[str, ChatEntries] = defaultdict(ChatEntries)
        self.homes: set[Path] = set()
        """The databases that entries left."""
        self._read_journal()
        stated = (chat.id for chat in journal.intent.chats)
        changed = (name for name, each in self.entries.items() if each.before != each.after)
        self.chat_ids = list(dict.fromkeys(chain(stated, changed)))
        self._read_present(set(self.chat_ids))

    def _slots(
        self, path: Path, rows: Rows, only: set[str] | None = None
    ) -> list[tuple[IndexLocation, Entry]]:
        workspace_id = workspace_id_of(self._layout, path)
        is_read = workspace_id or path == self._layout.global_database
        found = indexes_in(self._layout, path) if is_read else []
        # Without its source, an entry is the same wherever its database lies.
        return [
            ((path, i), entry._replace(source=Source(path)))
            for i in found
            for entry in i.entries(rows, workspace_id, only)
        ]

    def _read_journal(self) -> None:
        journal = self._journal
        for number, step in enumerate(journal.steps):
            sides: list[list[tuple[IndexLocation, Entry]]] = [[], []]
            if isinstance(step, EditRows):
                changes = read_spool(journal.directory, step.spool, step.count)
                sides = [
                    self._slots(step.path, each) for each in index_versions(step.path, changes)
                ]
            elif isinstance(step, Move) and step.path.parent == self._layout.workspace_storage:
                places = (each / DATABASE_NAME for each in (journal.displaced(number), step.path))
                if found := next(filter(os.path.exists, places), None):
                    sides[0] = self._slots(step.path / DATABASE_NAME, self._open(found))
            for slot, entry in reversed(sides[0]):
                self.entries[entry.chat_id].before[slot] = entry
            for slot, entry in reversed(sides[1]):
                self.entries[entry.chat_id].after[slot] = entry
            old, new = ({(slot, entry.chat_id) for slot, entry in side} for side in sides)
            self.homes |= {path for (path, _), _ in old - new}
            done = journal.steps_done
            for slot, chat_id in new if number < done else old if number > done else old & new:
                self.entries[chat_id].expected.add(slot)
        storage = self._layout.workspace_storage
        for chat in journal.intent.chats if journal.is_applied and storage else ():
            entries = self.entries[chat.id]
            if storage and chat.workspace_id and not entries.after:  # it was listed there already
                database = storage / chat.workspace_id / DATABASE_NAME
                entries.expected |= {(database, index) for _, index in entries.before}

    def _read_present(self, chat_ids: set[str]) -> None:
        paths = {path for each in self.entries.values() for path, _ in (*each.before, *each.after)}
        touched = set(paths)
        if storage := self._layout.workspace_storage:
            named = {
                w for c in self._journal.intent.chats for w in (c.old_workspace_id, c.workspace_id)
            }
            paths |= {
                storage / name / DATABASE_NAME for name in named if name and is_plain_id(name)
            }
        for path in sorted(filter(None, {*paths, self._layout.global_database})):
            try:
                found = self._slots(path, self._open(path), chat_ids) if path.exists() else []
            except UnreadableError:
                if path in touched or path == self._layout.global_database:
                    raise
                continue  # Cursor lists nothing from it either
            for slot, entry in reversed(found):
                self.entries[entry.chat_id].now[slot] = entry


class UndoDecision(Enum):
    GOES_BACK = auto()
    STAYS = auto()
    DELETED = auto()


class UndoDecisions:
    """Whether each chat of an operation goes back, stays, or has been deleted since."""

    def __init__(self, builder: PlanBuilder, journal: Journal) -> None:
        self._builder, self._journal = builder, journal
        self._layout = builder.profile.layout
        self._open = builder.profile.reader.open
        self._stated = {chat.id: chat for chat in journal.intent.chats}
        history = EntryHistory(builder.profile, journal)
        self._entries, self.homes = history.entries, history.homes
        self._fates = {chat_id: self._decide(chat_id) for chat_id in history.chat_ids}

    def stays(self, chat_id: str | None) -> bool:
        return self._fates.get(chat_id or "") is UndoDecision.STAYS

    def is_deleted(self, chat_id: str | None) -> bool:
        return self._fates.get(chat_id or "") is UndoDecision.DELETED

    @property
    def staying(self) -> list[str]:
        return list(filter(self.stays, self._fates))

    def keep(
        self, chat_id: str, why: str = "has been used since, so it stays, whole."
    ) -> UndoDecision:
        if not self.stays(chat_id) and not self.is_deleted(chat_id):
            self._note(chat_id, why)
            self._fates[chat_id] = UndoDecision.STAYS
        return self._fates[chat_id]

    def _note(self, chat_id: str, text: str) -> None:
        if chat := self._stated.get(chat_id):
            self._builder.note(f"Chat {chat.name} {text}")

    def _was_deleted_from(self, slot: IndexLocation, chat_id: str) -> bool:
        """As against lost with its whole list, which Cursor or the user may have thrown away."""
        path, index = slot
        if slot not in self._entries[chat_id].expected or slot in self._entries[chat_id].now:
            return False
        made = stamp(path.with_name(WORKSPACE_FILE_NAME))  # written only with its directory
        is_made_again = made is not None and made.modified_ns > self._journal.last_written_ns
        return not is_made_again and path.exists() and index.exists(self._open(path))

    def _was_removed(self, chat_id: str) -> bool:
        """Whether the operation itself took the chat out."""
        chat = self._stated.get(chat_id)
        return chat is not None and chat.removes is Removal.CHAT

    def _was_deleted(self, chat_id: str) -> bool:
        entries, chat = self._entries[chat_id], self._stated.get(chat_id)
        if self._was_removed(chat_id):
            return False
        if chat and chat.cli_folder and not entries.now and not self._cli_folders(chat_id):
            return True
        if not entries.now and any(self._was_deleted_from(s, chat_id) for s in entries.expected):
            return True
        # Its list may be gone, or an interrupted operation may have left it in the old one too.
        path, left = self._layout.global_database, entries.before.keys() - entries.after.keys()
        if not (chat and entries.before and entries.now.keys() <= left and path and path.exists()):
            return False
        record = self._open(path).get(DISK_KV, keys.RECORD.key(chat_id))
        return record is not None and record.is_null

    def _decide(self, chat_id: str) -> UndoDecision:
        entries, chat = self._entries[chat_id], self._stated.get(chat_id)
        fate, why, attach = (
            UndoDecision.STAYS,
            "",
            self._layout.command("attach", chat_id, "--to", "FOLDER"),
        )
        if self._was_deleted(chat_id):
            entries.now.clear()
            fate, why = UndoDecision.DELETED, "has been removed since, and does not come back."
            if not self._journal.is_applied and self._journal.intent.brings_chats:
                return UndoDecision.GOES_BACK
        elif self._is_listed_anew(entries, chat):
            self._builder.note(
                f"Cursor has since listed chat {chat_id} under the new folder, where it stays. "
                f"To move it: {attach}"
                if chat and any(chat.workspace_id in e.workspaces for e in entries.now.values())
                else f"Chat {chat_id} has gone to another workspace since, and stays there."
            )
        elif entries.now and not all(map(self._can_return_to, entries.before)):
            why = f"stays, since its old workspace's storage is gone. To move it: {attach}"
        elif self._was_removed(chat_id):
            return UndoDecision.GOES_BACK
        elif entries.is_used_since and (
            self._journal.intent.brings_chats
            or not any(entry.workspaces for entry in entries.before.values())
        ):
            why = "has been used since, so it stays, whole."
        elif (
            chat
            and chat.was_listed
            and not entries.before
            and set() < {*entries.now} <= {*entries.after}
        ):
            why = "keeps its new index entry, since Cursor has dropped the one that it had."
        elif chat and chat.old_cli_folder and self._has_two_cli_copies(chat):
            why = "stays, since its old folder has a command-line chat of that id again."
        else:
            return UndoDecision.GOES_BACK
        if why:
            self._note(chat_id, why)
        return fate

    def _cli_folders(self, chat_id: str) -> set[str]:
        chat = self._stated[chat_id]
        return {
            folder
            for folder in filter(None, (chat.cli_folder, chat.old_cli_folder))
            for root in self._layout.config_roots
            if os.path.exists(cli.chat_directory(root, folder, chat_id))
        }

    def _has_two_cli_copies(self, chat: PlannedChat) -> bool:
        return self._journal.is_applied and len(self._cli_folders(chat.id)) > 1

    @staticmethod
    def _is_listed_anew(entries: ChatEntries, chat: PlannedChat | None) -> bool:
        """By an entry that the operation neither found nor wrote."""
        is_moved = chat is not None and chat.workspace_id != chat.old_workspace_id
        for slot, entry in entries.now.items():
            known = [
                side[slot].workspaces for side in (entries.before, entries.after) if slot in side
            ]
            if known and entry.workspaces and not any(entry.workspaces & each for each in known):
                return True
            is_upgraded = is_moved and slot[1].is_global and not known
            if is_upgraded and chat and chat.workspace_id in entry.workspaces:
                return True
        touched = {*entries.before, *entries.after}
        places = {each for entry in entries.before.values() for each in entry.workspaces}
        places |= {chat.workspace_id} if chat and chat.workspace_id else set()
        is_elsewhere = any(entry.workspaces - places for entry in entries.now.values())
        return bool(entries.before) and touched.isdisjoint(entries.now) and is_elsewhere

    def _can_return_to(self, slot: IndexLocation) -> bool:
        directory = slot[0].parent
        return directory.exists() or any(
            isinstance(step, Move)
            and step.path == directory
            and self._journal.displaced(n).exists()
            for n, step in enumerate(self._journal.steps)
        )

    def _wanted(self, chat_id: str) -> dict[IndexLocation, Entry]:
        """Every entry that the chat is to have."""
        entries = self._entries[chat_id]
        if self._fates[chat_id] is not UndoDecision.GOES_BACK:
            return entries.now
        touched = {*entries.before, *entries.after}
        wanted = {slot: entry for slot, entry in entries.now.items() if slot not in touched}
        for slot, old in entries.before.items():
            # One that we took out of a list is followed to the list that we put it in.
            source = slot if slot in entries.after else entries.arrival(slot)
            used = entries.now.get(source) if source else None
            present = entries.now.get(slot)
            if source and used:
                is_twin = source != slot and source in entries.before
                if is_twin and used not in (entries.after[source], entries.before[source]):
                    continue  # both listed it, and it went on in the other
                ours = entries.after[source]
                header = (
                    old.header if is_twin else merge_value(ours.header, old.header, used.header)
                )
                if present and source != slot:
                    header = present.header if used == ours else fuller(header, present.header)
                wanted[slot] = old._replace(header=header)
            elif present:
                wanted[slot] = present
            elif self._can_return_to(slot) and not (
                source
                and not self._was_removed(chat_id)
                and (self._was_deleted_from(source, chat_id) or (source == slot and entries.now))
            ):
                wanted[slot] = old
        return wanted

    def place(self, rolled_back: set[str]) -> None:
        """Correct each index for the chats' fates, and state the outcome.

        `rolled_back` are the chats that get an earlier version of their content back.
        """
        slots: dict[IndexLocation, dict[str, Json]] = defaultdict(dict)
        self._fates |= dict.fromkeys(
            sorted(rolled_back - self._fates.keys()), UndoDecision.GOES_BACK
        )
        for chat_id in self._fates:
            entries, wanted = self._entries[chat_id], self._wanted(chat_id)
            for slot in (*entries.before, *entries.after):
                slots[slot][chat_id] = wanted[slot].header if slot in wanted else None
            self._state(chat_id, wanted, chat_id in rolled_back)
        for (path, index), headers in slots.items():
            if not (self._builder.pending.exists(path) or any(headers.values())):
                continue
            editor = self._builder.rows(path, before_its_move=True)
            planned = {
                e.chat_id: e.header for e in reversed([*index.entries(editor, None, headers)])
            }
            leaving = {name for name in planned if headers[name] is None}
            if leaving:
                index.remove(editor, leaving)
            new = {n: each for n, each in headers.items() if each not in (None, planned.get(n))}
            if new and not index.put(editor, new):
                raise ChatLossError(f"A chat list in {path} is damaged, so no chat can go back.")

    @cached_property
    def _emptied_cli_folders(self) -> dict[str, list[str]]:
        """By chat, the folders from which the operation removed its command-line stores."""
        folders = defaultdict(list)
        for step in self._journal.steps:
            if (
                isinstance(step, RemoveFile)
                and step.chat
                and step.path.name in (cli.STORE, cli.META)
            ):
                folders[step.chat].append(step.path.parent.parent.name)
        return {chat_id: sorted(set(names)) for chat_id, names in folders.items()}

    def _state(
        self, chat_id: str, wanted: dict[IndexLocation, Entry], is_rolled_back: bool
    ) -> None:
        intent, chat, fate = self._builder.intent, self._stated.get(chat_id), self._fates[chat_id]
        if fate is UndoDecision.STAYS:
            return
        places = {each for entry in wanted.values() for each in entry.workspaces}
        home = chat.old_workspace_id if chat else None
        others = sorted(places - {home}) + self._emptied_cli_folders.get(chat_id, [])
        if chat and chat.cli_folder and chat.replaces_cli_copy:
            others.append(chat.cli_folder)
        if others:
            intent.also_listed[chat_id] = others
        if chat is None and not is_rolled_back:
            return
        chat = chat or PlannedChat(chat_id, None, None, None, listed=False)
        removes = None
        if fate is UndoDecision.DELETED or (
            self._journal.intent.brings_chats
            and not (home or places or is_rolled_back or chat.old_cli_folder)
        ):
            removes = Removal.CHAT
        elif is_rolled_back or self._journal.intent.brings_chats:
            removes = Removal.ADDITIONS
        elif (
            not any(entry.workspaces for entry in self._entries[chat_id].before.values())
            and not places
        ):
            removes = Removal.ENTRY if self._entries[chat_id].now else None
        intent.chats.append(
            replace(
                chat,
                old_workspace_id=chat.workspace_id,
                workspace_id=home,
                listed=home in places,
                messages=0,
                cli_folder=chat.old_cli_folder,
                old_cli_folder=chat.cli_folder,
                replaces_cli_copy=False,
                arrival=None,
                working_directories=[],
                removes=removes,
            )
        )
