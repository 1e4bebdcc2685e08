"""Pairs the databases of two sets of data, and sorts their differing rows by owner."""

from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from cursorkit.errors import UnreadableError
from cursorkit.history import cli_chats, families
from cursorkit.history.catalog import Catalog, Role, Store
from cursorkit.history.credentials import printable_key
from cursorkit.history.model import Format, Source
from cursorkit.jobs.diff.chats import ChatDifferences
from cursorkit.jobs.diff.detail import messages_in, row_fields
from cursorkit.jobs.diff.masking import masked_fields
from cursorkit.jobs.diff.result import (
    Aspect,
    Change,
    Diff,
    KeyTypeChange,
    RowDiff,
    WorkspaceChanges,
)
from cursorkit.jobs.diff.workspaces import compare_workspaces
from cursorkit.profile import Profile
from cursorkit.storage.comparison import Comparison, RowDifference, side_of
from cursorkit.storage.database import HEADERS, KEY_VALUE_TABLES
from cursorkit.storage.files import may_exist

_ASPECTS = {
    families.RECORD: Aspect.RECORD,
    families.MESSAGE: Aspect.MESSAGES,
    families.MESSAGE_PAGE: Aspect.MESSAGES,
}
# Cursor rewrites these when a chat is merely scrolled through.
_VIEW_CACHES = ("composerVirtualRowHeights:", "composerTranscriptHeightTail:")


class _Pair(NamedTuple):
    before: Path | None
    after: Path | None
    cli_chat: str | None = None


def diff_profiles(a: Profile, b: Profile, *, chat: str | None = None, detail: bool = False) -> Diff:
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
    return Comparison(side_of(a.reader, pair.before), side_of(b.reader, pair.after))


def _find_chat(before: Catalog, after: Catalog, text: str) -> str:
    """Among the chats of both sides, so that a prefix can't mean one here and another there."""
    chats = before.conversations | after.conversations
    return Catalog(after.folders, {}, chats, [], [], None).find_chat(text).id


def _stores(catalog: Catalog, renamed: dict[str, str]) -> dict[tuple[Role, str], Store]:
    def name(store: Store) -> str:
        owner = store.workspace_id or ""
        return store.path.parent.name if store.role is Role.CLI else renamed.get(owner, owner)

    return {(store.role, name(store)): store for store in catalog.stores}


class _Differ:
    def __init__(self, a: Profile, b: Profile, chat: str | None, detail: bool) -> None:
        self._a, self._b = a, b
        self._only = None if chat is None else _find_chat(a.catalog, b.catalog, chat)
        self._detail = detail
        self._chats = ChatDifferences(a, b, self._wants_detail)
        self._key_types: dict[tuple[str, str], KeyTypeChange] = {}
        self._rows: list[RowDiff] = []

    def _wants_detail(self, chat_id: str | None) -> bool:
        return self._detail if self._only is None else chat_id == self._only

    def run(self, started: dict[_Pair, Comparison]) -> Diff:
        a, b = self._a, self._b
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
        lists = (*vars(chats).values(), *vars(workspaces).values(), key_types)
        rows = sorted(self._rows, key=lambda row: (row.file, row.table or "", row.key or ""))
        before, after = (side.layout.lone_database or side.layout.root for side in (a, b))
        partial = bool(a.warnings.unreadable or b.warnings.unreadable)
        return Diff(before, after, any(lists), partial, chats, workspaces, key_types, rows)

    def _pairs(self, workspaces: WorkspaceChanges) -> list[_Pair]:
        before, after = self._a.catalog, self._b.catalog
        old, new = _stores(before, {}), _stores(after, {})
        # A moved database is compared with the one that took its place, unless it was merged.
        heirs = {
            move.id: move.before.id
            for move in workspaces.moved
            if (Role.WORKSPACE, move.id) not in old and (Role.WORKSPACE, move.before.id) not in new
        }
        new = _stores(after, heirs)
        pairs = []
        for role, name in sorted(old.keys() | new.keys()):
            first, second = old.get((role, name)), new.get((role, name))
            if broken := next((store for store in (first, second) if store and store.error), None):
                self._b.warnings.add(
                    f"{broken.path} could not be compared. The chats in it may be listed as "
                    "added, removed or changed."
                )
                continue
            paths = (store.path if store else None for store in (first, second))
            pairs.append(_Pair(next(paths), next(paths), name if role is Role.CLI else None))
        return pairs

    def _sort(self, pair: _Pair, difference: RowDifference) -> None:
        table, key = difference.table, difference.key
        chat_id, aspect = _owner(pair, table, key)
        for side, file in zip(self._chats.sides, pair[:2], strict=True):
            if isinstance(file, Path) and side.is_shared(source := Source(file, table, key)):
                side.add_shared_row(source)
        if self._only not in (None, chat_id):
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
                self._note_inline(pair, difference, chat_id)
        elif row:
            self._rows.append(row)

    def _is_chat(self, chat_id: str | None) -> bool:
        return any(chat_id in profile.catalog.conversations for profile in (self._a, self._b))

    def _note_inline(self, pair: _Pair, difference: RowDifference, chat_id: str) -> None:
        """An old record holds its messages itself, so only its content tells if they changed."""
        lists = [
            messages_in(profile.reader.open(path).get(difference.table, difference.key))
            for profile, path in ((self._a, pair.before), (self._b, pair.after))
            if path
        ]
        if lists[0] != lists[-1]:
            self._chats.note(chat_id, Aspect.MESSAGES)

    def _count(self, difference: RowDifference) -> Change:
        table, key, before, after = difference
        family = families.family_name(key) if table in KEY_VALUE_TABLES else table
        if (table, family) not in self._key_types:
            self._key_types[table, family] = KeyTypeChange(table, family)
        tally, change = self._key_types[table, family], Change.between(before, after)
        tally.added += change is Change.ADDED
        tally.removed += change is Change.REMOVED
        tally.changed += change is Change.CHANGED
        tally.bytes += (after or 0) - (before or 0)
        return change

    def _describe(self, pair: _Pair, difference: RowDifference, change: Change) -> RowDiff:
        table, key, fields = difference.table, difference.key, []
        if change is Change.CHANGED and pair.before and pair.after:
            before, after = self._a.reader.open(pair.before), self._b.reader.open(pair.after)
            fields = masked_fields(row_fields(before, after, table, key))
        file = pair.before if change is Change.REMOVED else pair.after
        return RowDiff(change, file or Path(), table, printable_key(key), fields)


def _owner(pair: _Pair, table: str, key: str) -> tuple[str | None, Aspect]:
    """The conversation that a row belongs to, and the part of it that the row is."""
    if pair.cli_chat:
        return pair.cli_chat, Aspect.MESSAGES if table == cli_chats.BLOBS else Aspect.RECORD
    if table == HEADERS:
        return key, Aspect.INDEX
    family = families.family_of(key) if table in KEY_VALUE_TABLES else None
    if family is None or family.prefix in _VIEW_CACHES:
        return None, Aspect.OTHER_ROWS
    return families.chat_of(key), _ASPECTS.get(family.prefix, Aspect.OTHER_ROWS)
