"""Compares two sets of data: pairs their databases, and sorts the rows that differ by owner."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.fields import FieldChange, field_changes
from cursorkit.chats.profile import Profile
from cursorkit.commands.diff.chats import ChatDifferences, masked_fields
from cursorkit.commands.diff.configuration import compare_configuration
from cursorkit.commands.diff.result import (
    Aspect,
    ChangeKind,
    Diff,
    KeyTypeChange,
    MovedWorkspace,
    RowDiff,
    WorkspaceChanges,
    WorkspaceSummary,
)
from cursorkit.errors import UnreadableError
from cursorkit.format import indexes, keys
from cursorkit.format.configuration.secret_members import is_secret_key, printable_key
from cursorkit.format.keys import CLI_BLOBS, DISK_KV, KEY_VALUE_TABLES, KNOWN_TABLES
from cursorkit.format.messages import records
from cursorkit.format.model import Format, Source, Workspace
from cursorkit.format.stores import cli
from cursorkit.format.stores.base import DatabaseFile, Role
from cursorkit.paths.location import Location
from cursorkit.sqlite.comparison import Comparison, RowDifference, side_of
from cursorkit.sqlite.database import Database
from cursorkit.system.files import may_exist
from cursorkit.text import jsontext
from cursorkit.text.wording import size


def row_fields(before: Database, after: Database, table: str, key: str) -> list[FieldChange]:
    if table == CLI_BLOBS:
        return []
    old, new = before.get(table, key), after.get(table, key)
    if old is None or new is None:
        return []
    if any(row.value is None and not row.is_null for row in (old, new)):
        return [FieldChange("", f"({size(old.size)})", f"({size(new.size)})")]
    changes = field_changes(
        cli.decoded(table, old.value), cli.decoded(table, new.value), secret=is_secret_key(key)
    )
    if old.storage != new.storage:
        changes.append(FieldChange("(storage class)", old.storage, new.storage))
    first, second = (
        each.columns(table, key, each.other_columns(table)) for each in (before, after)
    )
    for name in first:
        if name in second and first[name] != second[name]:
            changes.append(
                FieldChange(f"(column {name})", *map(_cell, (first[name], second[name])))
            )
    return changes


def _cell(value: object) -> object:
    return jsontext.to_text(value) if isinstance(value, bytes) else value


_MOST_SALT_TRIALS = 100_000


def _only_in(here: Catalog, there: Catalog) -> dict[str, Workspace]:
    """A stale mention in a record does not keep alive a workspace that lost its storage."""
    owners = {chat.workspace_id for chat in there.conversations.values()}

    def is_there(workspace: Workspace) -> bool:
        other = there.workspaces.get(workspace.id)
        return bool(other and (other.directory or not workspace.directory or other.id in owners))

    return {each.id: each for each in here.workspaces.values() if not is_there(each)}


def compare_workspaces(before: Catalog, after: Catalog) -> WorkspaceChanges:
    gone, new = _only_in(before, after), _only_in(after, before)
    moves = _by_chats(before, after, gone)
    moves = _by_salt(after, [w for w in gone.values() if w.id not in moves], new) | moves
    moves = _by_path(before, after, gone, moves) | moves
    for workspace in before.workspaces.values():
        other = after.workspaces.get(workspace.id)
        if other and other.location and workspace.location not in (None, other.location):
            moves.setdefault(workspace.id, workspace.id)

    def summary(catalog: Catalog, workspace_id: str) -> WorkspaceSummary:
        location = catalog.workspaces[workspace_id].location
        return WorkspaceSummary(workspace_id, catalog.display(location))

    arrived = set(moves.values())
    return WorkspaceChanges(
        added=[summary(after, each) for each in new if each not in arrived],
        removed=[summary(before, each) for each in gone if each not in moves],
        moved=[
            MovedWorkspace(to, summary(after, to).location, summary(before, old))
            for old, to in sorted(moves.items())
        ],
    )


def _by_chats(before: Catalog, after: Catalog, gone: dict[str, Workspace]) -> dict[str, str]:
    """A workspace that is gone went where most of its chats are now."""
    owners: dict[str, Counter[str]] = defaultdict(Counter)
    for chat in before.conversations.values():
        later = after.conversations.get(chat.id)
        if chat.workspace_id and chat.workspace_id in gone and later and later.workspace_id:
            owners[chat.workspace_id][later.workspace_id] += 1
    return {old: counts.most_common(1)[0][0] for old, counts in owners.items()}


def _by_salt(after: Catalog, gone: list[Workspace], new: dict[str, Workspace]) -> dict[str, str]:
    """A renamed folder keeps its salt, so with the old path it gives the old id."""
    folders, moves = after.folders, {}
    if not gone or not folders.is_local or len(gone) * len(new) > _MOST_SALT_TRIALS:
        return {}
    for candidate in new.values():
        salt = folders.salt(candidate.location) if candidate.location else None
        for old in gone:
            if salt and old.location and old.id in folders.ids_with_salt(old.location, salt):
                moves[old.id] = candidate.id
    return moves


def _by_path(
    before: Catalog, after: Catalog, gone: dict[str, Workspace], moves: dict[str, str]
) -> dict[str, str]:
    """One with no chats went along with a folder above it, or got a new id where it was."""
    platform = after.platform
    by_place = {
        each.location.key(platform): each.id
        for each in sorted(after.workspaces.values(), key=lambda w: w.id not in before.workspaces)
        if each.location and each.id not in gone
    }
    ends = ((gone[old].location, after.workspaces[to].location) for old, to in moves.items())
    carried = {old.key(platform): to for old, to in ends if old and to}

    def destination(location: Location) -> Location:
        segments = location.segments
        for depth in range(len(segments), 0, -1):
            if to := carried.get(location.with_segments(segments[:depth]).key(platform)):
                return to.join(*segments[depth:])
        return location

    found = {}
    for old in gone.values():
        place = destination(old.location) if old.location else None
        to = by_place.get(place.key(platform)) if place else None
        if to and (place != old.location or to not in before.workspaces):
            found[old.id] = to
    return found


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
            chat = self._b.catalog.conversations[chat_id]
            if aspect is Aspect.RECORD and (chat.format is Format.INLINE or chat.has_nested_record):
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
