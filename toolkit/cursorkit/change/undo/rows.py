"""Plans the reverse of an operation's row changes, against the rows as they are now."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path

from cursorkit.archives.reading import ArchiveReader
from cursorkit.change.apply.archiving import archived_row, not_in_archive
from cursorkit.change.journal import Journal
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.change.plan.rows import RowChange, RowValue
from cursorkit.change.plan.spool import read_spool
from cursorkit.change.plan.steps import EditRows
from cursorkit.change.three_way import merge_row, replaced_strings, swap_links
from cursorkit.change.undo.chats import UndoDecisions
from cursorkit.chats.listing import lists_chats
from cursorkit.chats.references import SharedParts, still_cited
from cursorkit.format import indexes, keys
from cursorkit.format.blobs.cited_files import CitedFile
from cursorkit.format.indexes import plans
from cursorkit.format.indexes.headers import child_ids, parent_id
from cursorkit.format.keys import CLI_BLOBS, CLI_META, DISK_KV, chat_rows
from cursorkit.format.links import Relinker
from cursorkit.format.messages import records
from cursorkit.format.messages.records import has_record
from cursorkit.paths.location import Platform, parse_uri
from cursorkit.paths.mapping import PathMap
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row, text_row
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    as_list,
    dig,
    to_bytes,
    to_text,
    try_parse,
)


class RowReverser:
    """Plans the reverse of each row change."""

    def __init__(
        self,
        builder: PlanBuilder,
        journal: Journal,
        decisions: UndoDecisions,
        archive: ArchiveReader,
    ) -> None:
        self._archive = archive
        self._builder, self._journal, self._decisions = builder, journal, decisions
        self.inexact: list[str] = []
        self.rolled_back: set[str] = set()
        """Chats that were there before, and lose what the operation added to their content."""
        self.changed_chats: set[str] = set()
        """Chats that the operation removed, and that are there again with other content."""
        self._needed: set[str] = set()

    def _changes(self, step: EditRows) -> Iterator[RowChange]:
        """Yields the row changes that a step of the operation made."""
        return read_spool(self._journal.directory, step)

    def _database(self, path: Path) -> Database | None:
        """Opens the database that will be at a path, or returns None if there is none."""
        found = self._builder.pending.locate(path)
        return self._builder.profile.reader.open(found) if found else None

    def keep_used_chats(self, step: EditRows) -> None:
        """Marks each chat that the operation brought as staying, if its rows have changed since."""
        database = self._database(step.path)
        if database is None:
            return
        journalled: Counter[str] = Counter()
        for change in self._changes(step):
            if change.chat and self._journal.intent.brings(change.chat) and not change.is_in_index:
                row, is_before, is_after = change.find(database)
                is_counted_below = change.table != DISK_KV or _names_chat(change, change.chat)
                journalled[change.chat] += bool(row) and is_counted_below
                if not is_before and not is_after:
                    self._decisions.keep(change.chat)
        for chat_id, count in journalled.items():
            own = (database.scan(table) for table in (CLI_BLOBS, CLI_META))  # of a store of its own
            if sum(1 for _ in chain(chat_rows(database, DISK_KV, chat_id), *own)) > count:
                self._decisions.keep(chat_id)

    def keep_subagents_of_forks(self) -> None:
        """Keeps each subagent that the operation brought, if a chat besides its parent lists it."""
        path = self._builder.profile.layout.global_database
        database = self._database(path) if path else None
        if database is None:
            return
        stated = {chat.id for chat in self._journal.intent.chats}
        for row in database.rows(DISK_KV, keys.RECORD.prefix):
            chat_id = keys.chat_of(row.key)
            if chat_id in stated:
                continue
            for child in stated.intersection(child_ids(as_dict(try_parse(row.value)))):
                if parent_id(_record_in(database, child)) != chat_id:
                    self._decisions.keep(
                        child, f"is a subagent of chat {chat_id} too, so it stays."
                    )

    def keep_subagents(self) -> None:
        """Marks the subagents of every staying chat as staying too."""
        path, pending = self._builder.profile.layout.global_database, self._decisions.staying
        if not (pending and path and (database := self._database(path))):
            return
        children: dict[str | None, list[str]] = defaultdict(list)
        stated = {chat.id for chat in self._journal.intent.chats}
        for chat_id in stated:
            record = _record_in(database, chat_id)
            children[chat_id] += filter(stated.__contains__, child_ids(record))
            children[parent_id(record)].append(chat_id)
        while pending:
            for child in children.pop(pending.pop(), []):
                self._decisions.keep(child)
                pending.append(child)

    def _row_steps(self) -> Iterator[tuple[EditRows, Database]]:
        """Yields each row step that was begun, with its database as it is now."""
        for _, step in self._journal.begun_steps():
            if isinstance(step, EditRows) and (database := self._database(step.path)):
                yield step, database

    def find_changed_chats(self) -> None:
        """Finds the chats that the operation removed, and that are there again with other rows."""
        for step, database in self._row_steps():
            if not (step.shrink and self._journal.intent.archive):
                continue
            for change in self._changes(step):
                row, is_before, _ = change.find(database)
                is_other = row is not None and not row.is_null and not is_before
                if change.chat and is_other and not keys.is_cache(to_text(change.key)):
                    self.changed_chats.add(change.chat)

    def find_needed_parts(self, files: set[CitedFile]) -> SharedParts:
        """Returns those of the blobs and `files` that the operation brought which others cite."""
        profile = self._builder.profile
        if not self._journal.intent.brings_chats:
            return SharedParts()
        candidates = SharedParts(files=files)
        leaving: dict[tuple[Path, str], set[str]] = defaultdict(set)
        for step, database in self._row_steps():
            for change in self._changes(step):
                key = to_text(change.key)
                if change.is_guard or self._decisions.stays(change.owner):
                    continue
                leaving[database.path, change.table].add(key)
                is_citable = keys.is_shared(key) or keys.ORIGINAL_FILE.has(key)
                if is_citable and step.path == profile.layout.global_database:
                    candidates.rows.add(key)
        needed = still_cited(
            profile.layout, profile.reader, candidates, leaving, self._rows_left(), profile.progress
        )
        self._needed = needed.rows
        return needed

    def _rows_left(self) -> Iterator[tuple[str, Row]]:
        """Yields what stays of the operation's rows after the undo: earlier values, and entries."""
        stated = {
            chat.id for chat in self._journal.intent.chats if not self._decisions.stays(chat.id)
        }
        for step, database in self._row_steps():
            for change in self._changes(step):
                key, old = to_text(change.key), change.before
                if old and old.value is not None and not self._decisions.stays(change.owner):
                    yield change.table, Row(key, old.storage, len(old.value), old.value)
                if index := indexes.index_of_row(change.table, key):
                    if index.chat_of(key) is None:
                        entries = (
                            entry
                            for entry in index.entries(database)
                            if entry.chat_id not in stated
                        )
                        yield change.table, text_row(key, [entry.header for entry in entries])
                elif key == plans.REGISTRY:
                    used = [
                        plan.entry
                        for plan in plans.registered_plans(database)
                        if any(has_record(database, name) for name in plan.chat_ids - stated)
                    ]
                    yield change.table, text_row(key, used)

    def reverse(self, step: EditRows) -> None:
        """Plans the reverse of each of a step's row changes that is to be taken back."""
        database = self._database(step.path)
        if database is None:
            return
        editor = self._builder.rows(step.path)
        done = 0
        for owner, changes in groupby(self._changes(step), lambda change: change.owner):
            seen: set[str] = set()
            files: dict[str, str] = {}
            for change in changes:
                done += 1
                self._builder.profile.progress("Planning the undo", done, step.count)
                if self._is_taken_back(change):
                    seen.add(to_text(change.key))
                    files |= self._reverse_row(editor, database, change)
            if owner and files:
                self._follow_in_later_checkpoints(editor, database, owner, files, seen)

    def _is_taken_back(self, change: RowChange) -> bool:
        """Returns False for a row of a chat that stays, and for a blob that others still need."""
        is_imported_instead = change.is_archived and change.chat in self.changed_chats
        is_needed = change.table == DISK_KV and to_text(change.key) in self._needed
        return not (self._decisions.stays(change.owner) or is_imported_instead or is_needed)

    def _reverse_row(
        self, editor: RowEditor, database: Database, change: RowChange
    ) -> dict[str, str]:
        """Plans the reverse of one row change.

        Returns the links that go back, if the row is a chat's record that was saved since.
        """
        row, is_before, is_after = change.find(database)
        was_there = change.before is not None and change.before.storage != "null"
        is_brought = self._journal.intent.brings(change.owner)
        is_extended = was_there if is_brought else _lengthens_list(change)
        if change.owner and is_extended and (is_after or is_before):
            self.rolled_back.add(change.owner)
        if is_before:
            return {}
        if change.is_archived and (row is None or row.is_null):
            if (archived := archived_row(self._archive, change)) is None:
                raise not_in_archive(self._journal.intent, change.name)
            self._put_back(editor, change, archived, row)
            if keys.is_shared(archived.key) or keys.ORIGINAL_FILE.has(archived.key):
                editor.reserve(change.table, archived.key)
        elif is_after:
            _plan_reverse(editor, row, _reverse_exactly(change, row))
        elif row and not row.is_null:
            return self._reverse_changed(editor, database, change, row)
        elif not self._decisions.is_deleted(change.owner):
            self.inexact.append(f"{change.name} has been removed since")
        return {}

    def _put_back(
        self, editor: RowEditor, change: RowChange, archived: Row, present: Row | None
    ) -> None:
        """Plans to put a removed row back. A large archive's is read from there when it is due."""
        digest = change.before.digest if change.before else None
        source = self._archive.large_database
        if source and self._archive.recorded_digest(change.table, archived) != digest:
            source = None  # it is among the earlier values
        editor.put(change.table, archived, present, source=source, digest=digest)

    def _reverse_changed(
        self, editor: RowEditor, database: Database, change: RowChange, row: Row
    ) -> dict[str, str]:
        """Plans to take our change out of a row that Cursor has changed since, keeping Cursor's."""
        names = [*(change.before or change.after or RowValue("", b"")).columns]
        columns = database.columns(change.table, row.key, names)
        current, old_key = RowValue.of(row, columns), to_text(change.key)
        reverted: Row | None = row
        links = {new: old for old, new in replaced_strings(change.delta or []).items()}
        if row.value is None or (row.key != old_key and editor.is_taken(change.table, old_key)):
            pass
        elif change.delta is not None:
            reverted = swap_links(change.table, row, links)._replace(key=old_key)
        # A chat's row that we added has no earlier form, so it stays whole.
        elif (
            change.after and change.after.value is not None and (change.before or not change.owner)
        ):
            reverted, columns = merge_row(change.after, change.before, row, columns)
        target = RowValue.of(reverted, columns) if reverted else None
        new_key = change.key if reverted and reverted.key != row.key else None
        if target == current and not new_key:
            fate = "keeps those changes" if change.is_in_index else "stays as it is"
            self.inexact.append(f"{change.name} has changed since, and {fate}")
            return {}
        reverse = RowChange(change.table, to_bytes(row.key), current, target, new_key)
        reverse.chat = change.chat
        _plan_reverse(editor, row, reverse)
        self.inexact.append(f"{change.name} has changed since, and keeps those changes")
        return links if keys.RECORD.has(old_key) else {}

    def _follow_in_later_checkpoints(
        self,
        editor: RowEditor,
        database: Database,
        chat_id: str,
        links: dict[str, str],
        seen: set[str],
    ) -> None:
        """Plans to relink the checkpoints made since, to name files as the record does."""
        pairs = [(parse_uri(new), parse_uri(old)) for new, old in links.items()]
        files = [(new, old) for new, old in pairs if new and old]
        is_windows = any(file.has_drive for pair in files for file in pair)
        paths = PathMap(files, Platform.WINDOWS if is_windows else Platform.LINUX, whole_only=True)
        for row in database.rows(DISK_KV, keys.CHECKPOINT.under(chat_id)):
            try:
                value = row.value if row.key in seen else Relinker(paths, {}).data(row.data())
            except BadJsonError:
                continue
            if value != row.value:
                editor.rewrite(DISK_KV, row, value)


def _names_chat(change: RowChange, chat_id: str) -> bool:
    """Returns True if a row's key holds the chat's id, as a pending edit's does not."""
    return chat_id in to_text(change.key).split(":")[1:3]


def _lengthens_list(change: RowChange) -> bool:
    """Returns True if a change gave a record a longer list of messages, as a repair does."""
    if change.delta is not None or not keys.RECORD.has(to_text(change.key)):
        return False
    old, new = (
        len(as_list(dig(try_parse(side and side.value), records.MESSAGE_LIST)))
        for side in (change.before, change.after)
    )
    return old < new


def _plan_reverse(editor: RowEditor, row: Row | None, reverse: RowChange) -> None:
    """Adds a reverse change to the plan. A list of chats is held, as it may change further."""
    key, wanted = to_text(reverse.key), reverse.after
    if not lists_chats(reverse.table, key):
        # A chat that goes is taken out of the index first.
        is_emptied = wanted is None or wanted.storage == "null"
        goes = is_emptied and (reverse.chat is not None or keys.is_shared(key))
        editor.write(reverse, row.size if row else 0, last=goes)
    elif wanted is None:
        editor.drop(reverse.table, key)
    else:
        value = reverse.value_after(row.value if row else None)
        editor.set_index_row(
            reverse.table, Row(key, wanted.storage, len(value or b""), value), dict(wanted.columns)
        )


def _reverse_exactly(change: RowChange, row: Row | None) -> RowChange:
    """Returns the exact inverse of a change, for a row that is still as we left it."""
    key, new_key = (change.new_key, change.key) if change.new_key else (change.key, None)
    if change.delta is not None:
        delta = [(index, new, old) for index, old, new in change.delta]
        return RowChange(
            change.table, key, change.after, change.before, new_key, delta, change.chat
        )
    # What we take out stays in the undo's own journal: its source may be long gone.
    current = RowValue.of(row, dict(change.after.columns)) if row and change.after else None
    return RowChange(change.table, key, current, change.before, new_key, chat=change.chat)


def _record_in(database: Database, chat_id: str) -> dict[str, Json]:
    """Returns a chat's parsed record, or an empty object."""
    row = database.get(DISK_KV, keys.RECORD.key(chat_id))
    return as_dict(try_parse(row and row.value))
