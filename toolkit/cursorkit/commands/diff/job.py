"""Pairs the databases of two sets of data, and sorts their differing rows by owner."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.commands.diff.chats import ChatDifferences
from cursorkit.commands.diff.configuration import compare_configuration
from cursorkit.commands.diff.detail import row_fields
from cursorkit.commands.diff.masking import masked_fields
from cursorkit.commands.diff.result import (
    Aspect,
    ChangeKind,
    Diff,
    KeyTypeChange,
    RowDiff,
    WorkspaceChanges,
)
from cursorkit.commands.diff.workspaces import compare_workspaces
from cursorkit.errors import UnreadableError
from cursorkit.format import indexes, keys, records
from cursorkit.format.credentials import printable_key
from cursorkit.format.model import Format, Source
from cursorkit.format.stores.base import DatabaseFile, Role
from cursorkit.format.tables import CLI_BLOBS, DISK_KV, KEY_VALUE_TABLES, KNOWN_TABLES
from cursorkit.sqlite.comparison import Comparison, RowDifference, side_of
from cursorkit.system.files import may_exist

_ASPECTS = {
    keys.RECORD: Aspect.RECORD,
    keys.MESSAGE: Aspect.MESSAGES,
    keys.MESSAGE_PAGE: Aspect.MESSAGES,
}


class _Pair(NamedTuple):
    before: Path | None
    after: Path | None
    cli_chat: str | None = None


def diff_profiles(
    a: Profile, b: Profile, *, chat: str | Sequence[str] | None = None, detail: bool = False
) -> Diff:
    """What changed from `a` to `b`.

    `detail` lists each differing row with its fields. `chat`, an id or a prefix of one, narrows
    the result to that conversation, in detail.
    """
    with ExitStack() as stack:
        started: dict[_Pair, Comparison] = {}
        paths = [profile.layout.global_database for profile in (a, b)]
        if all(path and may_exist(path) for path in paths):
            with suppress(UnreadableError):  # the catalog reports it
                # Nearly all the bytes are here, so this runs while the catalogs are built.
                pair = _Pair(paths[0], paths[1])
                started[pair] = stack.enter_context(closing(_compare(a, b, pair)))
        return _Differ(a, b, chat, detail).run(started)


def _compare(a: Profile, b: Profile, pair: _Pair) -> Comparison:
    return Comparison(
        side_of(a.reader, pair.before, KNOWN_TABLES), side_of(b.reader, pair.after, KNOWN_TABLES)
    )


def _find_chat(before: Catalog, after: Catalog, text: str) -> str:
    """Among the chats of both sides, so that a prefix can't mean one here and another there."""
    chats = before.conversations | after.conversations
    return Catalog(after.folders, {}, chats).find_chat(text, loosely=True).id


def _databases(catalog: Catalog, renamed: dict[str, str]) -> dict[tuple[Role, str], DatabaseFile]:
    found: dict[tuple[Role, str], DatabaseFile] = {}
    for file in catalog.databases:
        owner = file.workspace_id or ""
        name = renamed.get(owner, owner) if file.is_the_editors else file.path.parent.name
        while (file.role, name) in found:  # another copy of the same chat
            name += "+"
        found[file.role, name] = file
    return found


class _Differ:
    def __init__(
        self, a: Profile, b: Profile, chat: str | Sequence[str] | None, detail: bool
    ) -> None:
        self._a, self._b = a, b
        named = [chat] if isinstance(chat, str) else chat or ()
        self._only = {_find_chat(a.catalog, b.catalog, each) for each in named} or None
        self._detail = detail
        self._chats = ChatDifferences(a, b, self._wants_detail)
        self._key_types: dict[tuple[str, str], KeyTypeChange] = {}
        self._rows: list[RowDiff] = []

    def _wants_detail(self, chat_id: str | None) -> bool:
        return self._detail if self._only is None else chat_id in self._only

    def run(self, started: dict[_Pair, Comparison]) -> Diff:
        a, b = self._a, self._b
        a.catalog.measure()
        b.catalog.measure()
        workspaces = compare_workspaces(a.catalog, b.catalog)
        pairs = self._pairs(workspaces)
        for done, pair in enumerate(pairs):
            b.progress("Comparing databases", done, len(pairs))
            try:
                with closing(started.get(pair) or _compare(a, b, pair)) as comparison:
                    for difference in comparison.differences():
                        self._sort(pair, difference)
            except UnreadableError as error:
                b.warnings.add_unreadable(pair.after or pair.before or Path(), str(error))
        chats = self._chats.changes(self._only)
        if self._only is not None:
            workspaces = WorkspaceChanges([], [], [])
        key_types = [self._key_types[name] for name in sorted(self._key_types)]
        changes, gaps = ([], []) if self._only else compare_configuration(a, b, workspaces)
        lists = (*vars(chats).values(), *vars(workspaces).values(), key_types, changes)
        rows = sorted(self._rows, key=lambda row: (row.file, row.table or "", row.key or ""))
        before, after = (side.layout.lone_database or side.layout.root for side in (a, b))
        partial = bool(a.warnings.unreadable or b.warnings.unreadable)
        return Diff(
            before, after, any(lists), partial, chats, workspaces, key_types, rows, changes, gaps
        )

    def _pairs(self, workspaces: WorkspaceChanges) -> list[_Pair]:
        before, after = self._a.catalog, self._b.catalog
        old, new = _databases(before, {}), _databases(after, {})
        # A moved database is compared with the one that took its place, unless it was merged.
        heirs = {
            move.id: move.before.id
            for move in workspaces.moved
            if (Role.WORKSPACE, move.id) not in old and (Role.WORKSPACE, move.before.id) not in new
        }
        new = _databases(after, heirs)
        pairs = []
        for role, name in sorted(old.keys() | new.keys()):
            first, second = old.get((role, name)), new.get((role, name))
            if broken := next((file for file in (first, second) if file and file.error), None):
                self._b.warnings.add(
                    f"{broken.path} could not be compared. The chats in it may be listed as "
                    "added, removed or changed."
                )
                continue
            paths = (file.path if file else None for file in (first, second))
            pairs.append(
                _Pair(
                    next(paths),
                    next(paths),
                    (first or second or DatabaseFile(Path(), role)).chat_id,
                )
            )
        return pairs

    def _sort(self, pair: _Pair, difference: RowDifference) -> None:
        table, key = difference.table, difference.key
        chat_id, aspect = _owner(pair, table, key)
        for side, file in zip(self._chats.sides, pair[:2], strict=True):
            if isinstance(file, Path) and side.is_shared(source := Source(file, table, key)):
                side.add_shared_row(source)
        if self._only and chat_id not in self._only:
            return
        is_compared = chat_id is not None and self._chats.is_on_both_sides(chat_id)
        change = self._count(difference)
        row = None
        if self._wants_detail(chat_id) and (is_compared or not self._is_chat(chat_id)):
            row = self._describe(pair, difference, change)
        if chat_id and is_compared:
            self._chats.note(chat_id, aspect, row)
            form = self._b.catalog.conversations[chat_id].format
            if aspect is Aspect.RECORD and form in (Format.INLINE, Format.FALLBACK):
                self._note_inline(chat_id)
        elif row:
            self._rows.append(row)

    def _is_chat(self, chat_id: str | None) -> bool:
        return any(chat_id in profile.catalog.conversations for profile in (self._a, self._b))

    def _note_inline(self, chat_id: str) -> None:
        """An old record holds its messages itself, so only its content tells if they changed."""
        old, new = (
            records.held_messages(side.chats.record(side.catalog.conversations[chat_id]))
            for side in (self._a, self._b)
        )
        if old != new:
            self._chats.note(chat_id, Aspect.MESSAGES)

    def _count(self, difference: RowDifference) -> ChangeKind:
        table, key, before, after = difference
        family = keys.family_name(key) if table in KEY_VALUE_TABLES else table
        if (table, family) not in self._key_types:
            self._key_types[table, family] = KeyTypeChange(table, family)
        tally, change = self._key_types[table, family], ChangeKind.between(before, after)
        tally.added += change is ChangeKind.ADDED
        tally.removed += change is ChangeKind.REMOVED
        tally.changed += change is ChangeKind.CHANGED
        tally.bytes += (after or 0) - (before or 0)
        return change

    def _describe(self, pair: _Pair, difference: RowDifference, change: ChangeKind) -> RowDiff:
        table, key, fields = difference.table, difference.key, []
        if change is ChangeKind.CHANGED and pair.before and pair.after:
            before, after = self._a.reader.open(pair.before), self._b.reader.open(pair.after)
            fields = masked_fields(row_fields(before, after, table, key))
        file = pair.before if change is ChangeKind.REMOVED else pair.after
        return RowDiff(change, file or Path(), table, printable_key(key), fields)


def _owner(pair: _Pair, table: str, key: str) -> tuple[str | None, Aspect]:
    """The conversation that a row belongs to, and the part of it that the row is."""
    if pair.cli_chat:
        return pair.cli_chat, Aspect.MESSAGES if table in (CLI_BLOBS, DISK_KV) else Aspect.RECORD
    if index := indexes.holding(table, key):
        return index.chat_of(key), Aspect.INDEX
    family = keys.family_of(key) if table in KEY_VALUE_TABLES else None
    if family is None or family.is_cache:
        return None, Aspect.OTHER_ROWS
    return keys.chat_of(key), _ASPECTS.get(family, Aspect.OTHER_ROWS)
