"""Plans the reverse of an operation's row changes, against the rows as they are now."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cursorkit import jsontext, splicing
from cursorkit.change.builder import PlanBuilder
from cursorkit.change.editor import RowEditor
from cursorkit.change.journal import Journal
from cursorkit.change.merging import CHAT_LISTS
from cursorkit.change.revert import ABSENT, identity, revert_strings, revert_value
from cursorkit.change.rows import RowChange, Version, read_spool
from cursorkit.change.steps import EditRows
from cursorkit.history import families
from cursorkit.history.blobs import BlobClosure
from cursorkit.history.owned import chat_rows
from cursorkit.history.records import child_ids
from cursorkit.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    as_list,
    as_text,
    dig,
    to_text,
    try_parse,
)
from cursorkit.storage.database import DISK_KV, HEADERS, ITEMS, Database, Row

_INDEX_LISTS = {**CHAT_LISTS, families.GLOBAL_LIST: "allComposers"}


class RowReverser:
    def __init__(self, builder: PlanBuilder, journal: Journal) -> None:
        self._builder = builder
        self._journal = journal
        self.kept_chats: set[str] = set()
        """Imported chats that have been used since, and so stay whole."""
        self.inexact: list[str] = []
        self.rows_removed: Counter[Path] = Counter()
        self.headers: set[tuple[str | None, str]] = set()
        """The table and chat of each global header that was there when the operation ran."""

    def _changes(self, step: EditRows) -> Iterator[RowChange]:
        return read_spool(self._journal.directory, step.spool, step.count)

    def _database(self, path: Path) -> Database | None:
        found = self._builder.pending.locate(path)
        return self._builder.profile.reader.open(found) if found else None

    def find_kept_chats(self, step: EditRows) -> None:
        database = self._database(step.path)
        if database is None:
            return
        journalled: Counter[str] = Counter()
        for change in self._changes(step):
            row, is_before, is_after = change.find(database)
            if change.chat:
                if change.table == DISK_KV:  # a chat that only got a header has no rows to count
                    journalled[change.chat] += bool(row)
                if not is_before and not is_after:
                    self.kept_chats.add(change.chat)
            elif row and not is_before and not is_after:
                self.kept_chats.update(_entries_changed_since(change, row))
        for chat_id, count in journalled.items():
            if sum(1 for _ in chat_rows(database, DISK_KV, chat_id)) > count:
                self.kept_chats.add(chat_id)

    def keep_subagents(self) -> None:
        """A chat that stays is whole only with them."""
        path = self._builder.profile.layout.global_database
        if not (self.kept_chats and path and (database := self._database(path))):
            return
        children: dict[str | None, list[str]] = defaultdict(list)
        for chat in self._journal.intent.chats:
            row = database.get(DISK_KV, families.RECORD + chat.id)
            record = as_dict(try_parse(row and row.value))
            children[chat.id] += child_ids(record)
            children[as_text(dig(record, "subagentInfo", "parentComposerId"))].append(chat.id)
        pending = list(self.kept_chats)
        while pending:
            found = children.pop(pending.pop(), [])
            self.kept_chats.update(found)
            pending += found

    def reverse(self, step: EditRows) -> None:
        database = self._database(step.path)
        if database is None:
            return
        # A chat goes back to its origin before it leaves here, so a crash between loses nothing.
        origins = [self._builder.rows(path) for path in step.origins if self._database(path)]
        editor = self._builder.rows(step.path)
        cited = self._blobs_still_cited(step, database)
        for done, change in enumerate(self._changes(step), 1):
            self._builder.profile.progress("Planning the undo", done, step.count)
            self._note_headers(change)
            if change.chat in self.kept_chats or to_text(change.key) in cited:
                continue
            row, is_before, is_after = change.find(database)
            if is_before:
                continue
            if is_after and not (self.kept_chats and _list_member(change)):
                self._write(editor, row, _reverse_exactly(change, row))
            elif row is None:
                self.inexact.append(f"{change.name} has been removed since")
            else:
                self._reverse_changed(editor, origins, database, change, row)

    def _note_headers(self, change: RowChange) -> None:
        if change.table == HEADERS:
            self.headers.add((HEADERS, to_text(change.key)))
        elif (change.table, to_text(change.key)) == (ITEMS, families.GLOBAL_LIST):
            self.headers |= {(ITEMS, c) for c in _by_id(_value_of(change.before), "allComposers")}

    def _write(self, editor: RowEditor, row: Row | None, reverse: RowChange) -> None:
        editor.write(reverse, row.size if row else 0)
        self.rows_removed[editor.step.path] += reverse.after is None

    def _blobs_still_cited(self, step: EditRows, database: Database) -> set[str]:
        if self._journal.intent.command != "import":
            return set()
        leaving, has_blobs = set(), False
        for change in self._changes(step):
            has_blobs |= to_text(change.key).startswith((families.BLOB, families.CONTENT))
            if change.chat not in self.kept_chats and not change.is_guard:
                leaving.add(change.chat)
        leaving.discard(None)
        closure = BlobClosure(database)
        if has_blobs:
            closure.add(
                row
                for row in database.scan(DISK_KV)
                if not row.key.startswith((families.BLOB, families.CONTENT))
                and families.chat_of(row.key) not in leaving
            )
        return closure.present

    def _reverse_changed(
        self,
        editor: RowEditor,
        origins: list[RowEditor],
        database: Database,
        change: RowChange,
        row: Row,
    ) -> None:
        names = [*(change.before or change.after or Version("", b"")).columns]
        columns = database.columns(change.table, row.key, names)
        current = Version.of(row, columns)
        old_key = to_text(change.key)
        reverted: Row | None = row
        if row.value is None or (row.key != old_key and editor.is_taken(change.table, old_key)):
            pass
        elif change.delta is not None:
            reverted = row._replace(key=old_key, value=revert_strings(row.value, change.delta))
        elif change.after and change.after.value is not None:
            reverted = self._merge(change, row, origins)
            if change.before:
                columns = revert_value(change.before.columns, change.after.columns, columns)
        target = Version.of(reverted, columns) if reverted else None
        new_key = change.key if reverted and reverted.key != row.key else None
        if target != current or new_key:
            reverse = RowChange(change.table, jsontext.to_bytes(row.key), current, target, new_key)
            self._write(editor, row, reverse)
            self.inexact.append(f"{change.name} has changed since, and keeps those changes")
        else:
            self.inexact.append(f"{change.name} has changed since, and stays as it is")

    def _merge(self, change: RowChange, row: Row, origins: list[RowEditor]) -> Row | None:
        before, after = (_value_of(version) for version in (change.before, change.after))
        try:
            current = jsontext.parse_faithfully(row.data())
            edited = current
            if (member := _list_member(change)) and origins:
                edited = _carry_back(change, member, before, after, current, origins)
            merged = revert_value(before, after, edited, self.kept_chats if member else ())
            if merged is ABSENT:
                return None
            return row._replace(value=splicing.splice_bytes(row.data(), current, merged))
        except (BadJsonError, RecursionError):
            return row


def _reverse_exactly(change: RowChange, row: Row | None) -> RowChange:
    key, new_key = (change.new_key, change.key) if change.new_key else (change.key, None)
    if change.delta is not None:
        delta = [(index, new, old) for index, old, new in change.delta]
        return RowChange(change.table, key, change.after, change.before, new_key, delta)
    # What we take out stays in the undo's own journal: its source may be long gone.
    current = Version.of(row, dict(change.after.columns)) if row and change.after else None
    return RowChange(change.table, key, current, change.before, new_key)


def _value_of(version: Version | None) -> Json:
    return ABSENT if version is None else try_parse(version.value)


def _list_member(change: RowChange) -> str | None:
    return _INDEX_LISTS.get(to_text(change.key)) if change.table == ITEMS else None


def _by_id(value: Json, member: str) -> dict[str, Json]:
    return {identity(entry): entry for entry in as_list(dig(value, member))}


def _entries_changed_since(change: RowChange, row: Row) -> list[str]:
    member = _list_member(change) or ""
    before, after = (
        _by_id(_value_of(version), member) for version in (change.before, change.after)
    )
    current = _by_id(try_parse(row.value), member)
    ours = (name for name, entry in after.items() if before.get(name) != entry)
    return [name for name in ours if current.get(name, after[name]) != after[name]]


def _carry_back(
    change: RowChange,
    member: str,
    before: Json,
    after: Json,
    current: Json,
    origins: list[RowEditor],
) -> Json:
    """Give a merged chat's later changes to the database that it came from.

    Returns `current` with those chats as we left them, so that reverting takes them out.
    """
    key, carried = to_text(change.key), {}
    old, new = _by_id(before, member), _by_id(after, member)
    for name, entry in _by_id(current, member).items():
        if name in new and name not in old and entry != new[name]:
            for origin in origins:
                stored = origin.get(ITEMS, key)
                if stored and name in _by_id(try_parse(stored.value), member):
                    update = partial(_update_entry, member=member, merged=new[name], used=entry)
                    origin.edit_json(ITEMS, key, update)
                    carried[name] = new[name]
    if not carried:
        return current
    return {**current, member: [carried.get(identity(entry), entry) for entry in current[member]]}


def _update_entry(value: Json, member: str, merged: Json, used: Json) -> Json:
    def updated(entry: Json) -> Json:
        result = revert_value(entry, merged, used)
        # Messages are too precious to merge by guesswork: the used copy has them all.
        whole = {name: used[name] for name in ("bubbles", "conversation") if name in used}
        return result | {
            n: m for n, m in whole.items() if len(as_list(result.get(n))) != len(as_list(m))
        }

    entries = [
        updated(each) if identity(each) == identity(used) else each for each in value[member]
    ]
    return {**value, member: entries}
