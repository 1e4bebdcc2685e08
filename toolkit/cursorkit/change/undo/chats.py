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
from cursorkit.change.plan.model import Arrival, PlannedChat, Removal
from cursorkit.change.plan.spool import read_spool
from cursorkit.change.plan.steps import EditRows, Move, RemoveFile
from cursorkit.change.plan.views import index_versions
from cursorkit.change.three_way import merge_value
from cursorkit.chats.listing import indexes_in, workspace_id_of
from cursorkit.chats.profile import Profile
from cursorkit.errors import ChatLossError, UnreadableError
from cursorkit.format import keys
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.indexes.headers import is_blanked
from cursorkit.format.indexes.json_lists import fuller_entry
from cursorkit.format.indexes.workspaces import is_plain_id
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Source
from cursorkit.format.stores import cli
from cursorkit.sources.layout import DATABASE_NAME, WORKSPACE_FILE_NAME
from cursorkit.sqlite.rows import Rows
from cursorkit.system.copying import stamp
from cursorkit.text.jsontext import Json

IndexLocation = tuple[Path, Index]
"""Names one index of one database."""


@dataclass
class ChatEntries:
    """Holds a chat's index entries before the operation, as it meant to leave them, and now."""

    before: dict[IndexLocation, Entry] = field(default_factory=dict)
    after: dict[IndexLocation, Entry] = field(default_factory=dict)
    now: dict[IndexLocation, Entry] = field(default_factory=dict)
    expected: set[IndexLocation] = field(default_factory=set)
    """Where it should be listed, going by how far the operation got."""

    @property
    def is_used_since(self) -> bool:
        """Returns True if an entry that the operation wrote has been changed since."""
        return any(
            entry not in (self.after[location], self.before.get(location))
            for location, entry in self.now.items()
            if location in self.after
        )

    def arrival(self, home: IndexLocation) -> IndexLocation | None:
        """Returns the index that the operation moved the chat's entry to, from `home`."""
        return next((location for location in self.after if location[1] is home[1]), None)


class EntryHistory:
    """Reads where each chat of an operation was listed before it and after it, and is now."""

    def __init__(self, profile: Profile, journal: Journal) -> None:
        self._layout, self._open, self._journal = profile.layout, profile.reader.open, journal
        self.entries: dict[str, ChatEntries] = defaultdict(ChatEntries)
        self.homes: set[Path] = set()
        """The databases that entries left."""
        self._read_journal()
        stated = (chat.id for chat in journal.intent.chats)
        changed = (
            name for name, entries in self.entries.items() if entries.before != entries.after
        )
        self.chat_ids = list(dict.fromkeys(chain(stated, changed)))
        self._read_present(set(self.chat_ids))

    def _entries_in(
        self, path: Path, rows: Rows, only: set[str] | None = None
    ) -> list[tuple[IndexLocation, Entry]]:
        """Returns the entries in each index that Cursor reads from a database."""
        workspace_id = workspace_id_of(self._layout, path)
        is_read = workspace_id or path == self._layout.global_database
        found = indexes_in(self._layout, path) if is_read else []
        # Without its source, an entry is the same wherever its database lies.
        return [
            ((path, index), entry._replace(source=Source(path)))
            for index in found
            for entry in index.entries(rows, workspace_id, only)
        ]

    def _read_journal(self) -> None:
        """Reads each chat's entries before and after the operation from its journal."""
        journal = self._journal
        in_doubt = journal.steps_in_doubt
        for number, step in enumerate(journal.steps):
            sides: list[list[tuple[IndexLocation, Entry]]] = [[], []]
            if isinstance(step, EditRows):
                changes = read_spool(journal.directory, step)
                sides = [
                    self._entries_in(step.path, rows) for rows in index_versions(step.path, changes)
                ]
            elif isinstance(step, Move) and step.path.parent == self._layout.workspace_storage:
                places = (
                    folder / DATABASE_NAME for folder in (journal.displaced(number), step.path)
                )
                if found := next(filter(os.path.exists, places), None):
                    sides[0] = self._entries_in(step.path / DATABASE_NAME, self._open(found))
            for location, entry in reversed(sides[0]):
                self.entries[entry.chat_id].before[location] = entry
            for location, entry in reversed(sides[1]):
                self.entries[entry.chat_id].after[location] = entry
            old, new = ({(location, entry.chat_id) for location, entry in side} for side in sides)
            self.homes |= {path for (path, _), _ in old - new}
            if number < in_doubt.start:
                expected = new
            elif number not in in_doubt:
                expected = old
            else:  # this step may or may not have run
                expected = old & new
            for location, chat_id in expected:
                self.entries[chat_id].expected.add(location)
        storage = self._layout.workspace_storage
        if not (journal.is_applied and storage):
            return
        for chat in journal.intent.chats:
            entries = self.entries[chat.id]
            if chat.workspace_id and not entries.after:  # it was listed there already
                database = storage / chat.workspace_id / DATABASE_NAME
                entries.expected |= {(database, index) for _, index in entries.before}

    def _read_present(self, chat_ids: set[str]) -> None:
        """Reads the chats' present entries from each database that may list them."""
        paths = {
            path
            for entries in self.entries.values()
            for path, _ in (*entries.before, *entries.after)
        }
        touched = set(paths)
        if storage := self._layout.workspace_storage:
            named = {
                workspace_id
                for chat in self._journal.intent.chats
                for workspace_id in (chat.old_workspace_id, chat.workspace_id)
            }
            paths |= {
                storage / name / DATABASE_NAME for name in named if name and is_plain_id(name)
            }
        for path in sorted(filter(None, {*paths, self._layout.global_database})):
            try:
                found = self._entries_in(path, self._open(path), chat_ids) if path.exists() else []
            except UnreadableError:
                if path in touched or path == self._layout.global_database:
                    raise
                continue  # Cursor lists nothing from it either
            for location, entry in reversed(found):
                self.entries[entry.chat_id].now[location] = entry


class UndoDecision(Enum):
    """Says whether an undo takes a chat back, leaves it, or finds it deleted since."""

    GOES_BACK = auto()
    STAYS = auto()
    DELETED = auto()


class UndoDecisions:
    """Decides for each chat of an operation whether it goes back, stays, or has been deleted."""

    def __init__(self, builder: PlanBuilder, journal: Journal) -> None:
        self._builder, self._journal = builder, journal
        self._layout = builder.profile.layout
        self._open = builder.profile.reader.open
        self._stated = {chat.id: chat for chat in journal.intent.chats}
        history = EntryHistory(builder.profile, journal)
        self._entries, self.homes = history.entries, history.homes
        self._decisions = {chat_id: self._decide(chat_id) for chat_id in history.chat_ids}

    def stays(self, chat_id: str | None) -> bool:
        """Returns True if the undo leaves a chat as it is now."""
        return self._decisions.get(chat_id or "") is UndoDecision.STAYS

    def is_deleted(self, chat_id: str | None) -> bool:
        """Returns True if the user has deleted a chat since the operation."""
        return self._decisions.get(chat_id or "") is UndoDecision.DELETED

    @property
    def staying(self) -> list[str]:
        """Returns the ids of the chats that the undo leaves as they are."""
        return list(filter(self.stays, self._decisions))

    def keep(
        self, chat_id: str, why: str = "has been used since, so it stays, whole."
    ) -> UndoDecision:
        """Decides that a chat stays as it is, and says why in the preview."""
        if not self.stays(chat_id) and not self.is_deleted(chat_id):
            self._note(chat_id, why)
            self._decisions[chat_id] = UndoDecision.STAYS
        return self._decisions[chat_id]

    def _note(self, chat_id: str, text: str) -> None:
        """Adds a sentence about a chat to the preview, if the operation named that chat."""
        if chat := self._stated.get(chat_id):
            self._builder.note(f"Chat {chat.name} {text}")

    def _was_deleted_from(self, location: IndexLocation, chat_id: str) -> bool:
        """Returns True if the user deleted a chat's entry, and False if its whole list vanished."""
        path, index = location
        if (
            location not in self._entries[chat_id].expected
            or location in self._entries[chat_id].now
        ):
            return False
        made = stamp(path.with_name(WORKSPACE_FILE_NAME))  # written only with its directory
        is_made_again = made is not None and made.modified_ns > self._journal.last_written_ns
        return not is_made_again and path.exists() and index.exists(self._open(path))

    def _was_removed(self, chat_id: str) -> bool:
        """Returns True if the operation itself took the chat out."""
        chat = self._stated.get(chat_id)
        return chat is not None and chat.removes is Removal.CHAT

    def _was_deleted(self, chat_id: str) -> bool:
        """Returns True if the user has deleted a chat since the operation."""
        entries, chat = self._entries[chat_id], self._stated.get(chat_id)
        if self._was_removed(chat_id):
            return False
        if chat and chat.cli_folder and not entries.now and not self._cli_folders(chat_id):
            return True
        if not entries.now and any(
            self._was_deleted_from(location, chat_id) for location in entries.expected
        ):
            return True
        # Its list may be gone, or an interrupted operation may have left it in the old one too.
        path, left = self._layout.global_database, entries.before.keys() - entries.after.keys()
        if not (chat and entries.before and entries.now.keys() <= left and path and path.exists()):
            return False
        record = self._open(path).get(DISK_KV, keys.RECORD.key(chat_id))
        return record is not None and record.is_null

    def _decide(self, chat_id: str) -> UndoDecision:
        """Decides what the undo does with one chat, and notes why if it does not go back."""
        entries, chat = self._entries[chat_id], self._stated.get(chat_id)
        decision, why = UndoDecision.STAYS, ""
        attach = self._layout.command("attach", chat_id, "--to", "FOLDER")
        if self._was_deleted(chat_id):
            entries.now.clear()
            decision, why = UndoDecision.DELETED, "has been removed since, and does not come back."
            if not self._journal.is_applied and self._journal.intent.brings(chat_id):
                return UndoDecision.GOES_BACK
        elif self._is_listed_anew(entries, chat):
            self._builder.note(
                f"Cursor has since listed chat {chat_id} under the new folder, where it stays. "
                f"To move it: {attach}"
                if chat
                and any(chat.workspace_id in entry.workspaces for entry in entries.now.values())
                else f"Chat {chat_id} has gone to another workspace since, and stays there."
            )
        elif entries.now and not all(map(self._can_return_to, entries.before)):
            why = f"stays, since its old workspace's storage is gone. To move it: {attach}"
        elif self._was_removed(chat_id):
            return UndoDecision.GOES_BACK
        elif entries.is_used_since and (
            self._journal.intent.brings(chat_id)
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
        return decision

    def _cli_folders(self, chat_id: str) -> set[str]:
        """Returns which of a command-line chat's old and new folders have a store of it now."""
        chat = self._stated[chat_id]
        return {
            folder
            for folder in filter(None, (chat.cli_folder, chat.old_cli_folder))
            for root in self._layout.config_roots
            if os.path.exists(cli.chat_directory(root, folder, chat_id))
        }

    def _has_two_cli_copies(self, chat: PlannedChat) -> bool:
        """Returns True if a moved command-line chat is now in both its old and its new folder."""
        return self._journal.is_applied and len(self._cli_folders(chat.id)) > 1

    @staticmethod
    def _is_listed_anew(entries: ChatEntries, chat: PlannedChat | None) -> bool:
        """Returns True if a chat has an entry that the operation neither found nor wrote."""
        is_moved = chat is not None and chat.workspace_id != chat.old_workspace_id
        for location, entry in entries.now.items():
            known = [
                side[location].workspaces
                for side in (entries.before, entries.after)
                if location in side
            ]
            if (
                known
                and entry.workspaces
                and not any(entry.workspaces & workspaces for workspaces in known)
            ):
                return True
            is_upgraded = is_moved and location[1].is_global and not known
            if is_upgraded and chat and chat.workspace_id in entry.workspaces:
                return True
        touched = {*entries.before, *entries.after}
        places = {
            workspace_id for entry in entries.before.values() for workspace_id in entry.workspaces
        }
        if chat and chat.workspace_id:
            places.add(chat.workspace_id)
        is_elsewhere = any(entry.workspaces - places for entry in entries.now.values())
        return bool(entries.before) and touched.isdisjoint(entries.now) and is_elsewhere

    def _can_return_to(self, location: IndexLocation) -> bool:
        """Returns True if an index's storage folder exists, or the journal can restore it."""
        directory = location[0].parent
        return directory.exists() or any(
            isinstance(step, Move)
            and step.path == directory
            and self._journal.displaced(number).exists()
            for number, step in enumerate(self._journal.steps)
        )

    def _wanted_entries(self, chat_id: str) -> dict[IndexLocation, Entry]:
        """Returns every index entry that a chat is to have after the undo."""
        entries = self._entries[chat_id]
        if self._decisions[chat_id] is not UndoDecision.GOES_BACK:
            return entries.now
        touched = {*entries.before, *entries.after}
        wanted = {
            location: entry for location, entry in entries.now.items() if location not in touched
        }
        for location, old in entries.before.items():
            # One that we took out of a list is followed to the list that we put it in.
            source = location if location in entries.after else entries.arrival(location)
            used = entries.now.get(source) if source else None
            present = entries.now.get(location)
            if source and used:
                is_twin = source != location and source in entries.before
                if is_twin and used not in (entries.after[source], entries.before[source]):
                    continue  # both listed it, and it went on in the other
                ours = entries.after[source]
                header = (
                    old.header if is_twin else merge_value(ours.header, old.header, used.header)
                )
                if present and source != location:
                    header = (
                        present.header if used == ours else fuller_entry(header, present.header)
                    )
                wanted[location] = old._replace(header=header)
            elif present:
                wanted[location] = present
            elif self._can_return_to(location) and not (
                source
                and not self._was_removed(chat_id)
                and (
                    self._was_deleted_from(source, chat_id) or (source == location and entries.now)
                )
            ):
                wanted[location] = old
        return wanted

    def place(self, rolled_back: set[str]) -> None:
        """Plans each index as the decisions require, and states each chat's outcome.

        `rolled_back` are the chats that get an earlier version of their content back.
        """
        headers_by_location: dict[IndexLocation, dict[str, Json]] = defaultdict(dict)
        self._decisions |= dict.fromkeys(
            sorted(rolled_back - self._decisions.keys()), UndoDecision.GOES_BACK
        )
        for chat_id in self._decisions:
            entries, wanted = self._entries[chat_id], self._wanted_entries(chat_id)
            for location in (*entries.before, *entries.after):
                headers_by_location[location][chat_id] = (
                    wanted[location].header if location in wanted else None
                )
            self._state_outcome(chat_id, wanted, chat_id in rolled_back)
        for (path, index), headers in headers_by_location.items():
            if not (self._builder.pending.exists(path) or any(headers.values())):
                continue
            editor = self._builder.rows(path, before_its_move=True)
            planned = {
                entry.chat_id: entry.header
                for entry in reversed([*index.entries(editor, None, headers)])
            }
            leaving = {name for name in planned if headers[name] is None}
            if leaving:
                index.remove(editor, leaving)
            new = {
                chat_id: header
                for chat_id, header in headers.items()
                if header not in (None, planned.get(chat_id))
            }
            if new and not index.put(editor, new):
                raise ChatLossError(f"A chat list in {path} is damaged, so no chat can go back.")

    @cached_property
    def _emptied_cli_folders(self) -> dict[str, list[str]]:
        """Maps each chat to the folders that the operation took a store of it from."""
        folders = defaultdict(list)
        for step in self._journal.steps:
            if (
                isinstance(step, RemoveFile)
                and step.chat
                and step.path.name in (cli.STORE_FILE, cli.META_FILE)
            ):
                folders[step.chat].append(step.path.parent.parent.name)
            elif isinstance(step, Move) and step.path.name in self._journal.intent.also_listed:
                folders[step.path.name].append(step.path.parent.name)  # one store of several
        return {chat_id: sorted(set(names)) for chat_id, names in folders.items()}

    def _state_outcome(
        self, chat_id: str, wanted: dict[IndexLocation, Entry], is_rolled_back: bool
    ) -> None:
        """Adds to the plan where a chat will be after the undo, and what it loses on purpose."""
        intent, chat, decision = (
            self._builder.intent,
            self._stated.get(chat_id),
            self._decisions[chat_id],
        )
        if decision is UndoDecision.STAYS:
            return
        places = {workspace_id for entry in wanted.values() for workspace_id in entry.workspaces}
        home = chat.old_workspace_id if chat else None
        others = sorted(places - {home}) + self._emptied_cli_folders.get(chat_id, [])
        if chat and chat.cli_folder and chat.replaces_cli_copy:
            others.append(chat.cli_folder)
        if others:
            intent.also_listed[chat_id] = others
        if chat is None and not is_rolled_back:
            return
        chat = chat or PlannedChat(chat_id, None, None, None, listed=False)
        is_unlisted = all(is_blanked(entry.header) for entry in wanted.values())
        is_deleted_again = chat.arrival is Arrival.RESTORED and is_unlisted
        removes = None
        if (
            decision is UndoDecision.DELETED
            or is_deleted_again
            or (
                self._journal.intent.brings(chat_id)
                and not (home or places or is_rolled_back or chat.old_cli_folder)
            )
        ):
            removes = Removal.CHAT
        elif is_rolled_back or self._journal.intent.brings(chat_id):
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
                listed=home in places and removes is not Removal.CHAT,
                messages=0,
                cli_folder=chat.old_cli_folder,
                old_cli_folder=chat.cli_folder,
                replaces_cli_copy=False,
                arrival=None,
                working_directories=[],
                removes=removes,
            )
        )
