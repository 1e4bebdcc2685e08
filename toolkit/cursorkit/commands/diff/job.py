"""Runs a diff: matches two profiles' workspaces and databases, and compares their rows.

Each differing row is counted under its key family, and attributed to the chat that owns it.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from cursorkit.archives.reading import verify_data
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.fields import FieldChange, field_changes
from cursorkit.chats.profile import Profile
from cursorkit.commands.diff.chats import ChatDifferences, masked_fields
from cursorkit.commands.diff.configuration import compare_configuration
from cursorkit.commands.diff.result import (
    Aspect,
    ChangeKind,
    ConfigurationChange,
    Diff,
    KeyTypeChange,
    MovedWorkspace,
    RowDiff,
    WorkspaceChanges,
    WorkspaceSummary,
)
from cursorkit.errors import UnreadableError
from cursorkit.format import indexes, keys
from cursorkit.format.configuration.model import Unexamined
from cursorkit.format.configuration.secret_members import is_secret_key, printable_key
from cursorkit.format.keys import CLI_BLOBS, DISK_KV, KEY_VALUE_TABLES, KNOWN_TABLES
from cursorkit.format.messages import records
from cursorkit.format.model import Format, Source, Workspace
from cursorkit.format.stores import cli
from cursorkit.format.stores.base import DatabaseFile, Role
from cursorkit.paths.location import Location
from cursorkit.secrets.redaction import may_hold_bare_secret, redacting
from cursorkit.sqlite.comparison import Comparison, RowDifference, side_of
from cursorkit.sqlite.database import Database
from cursorkit.system.files import may_exist
from cursorkit.text import jsontext
from cursorkit.text.wording import size

_MAX_SALT_TRIALS = 100_000
_ASPECTS_BY_FAMILY = {
    keys.RECORD: Aspect.RECORD,
    keys.MESSAGE: Aspect.MESSAGES,
    keys.MESSAGE_PAGE: Aspect.MESSAGES,
}


def row_field_changes(before: Database, after: Database, table: str, key: str) -> list[FieldChange]:
    """Returns how one row's value, storage class and other columns differ in two databases."""
    if table == CLI_BLOBS:
        return []
    old, new = before.get(table, key), after.get(table, key)
    if old is None or new is None:
        return []
    if any(row.value is None and not row.is_null for row in (old, new)):
        return [FieldChange("", f"({size(old.size)})", f"({size(new.size)})")]
    changes = field_changes(
        cli.decode_row_value(table, old.value),
        cli.decode_row_value(table, new.value),
        secret=is_secret_key(key),
    )
    if old.storage != new.storage:
        changes.append(FieldChange("(storage class)", old.storage, new.storage))
    old_columns = before.columns(table, key, before.other_columns(table))
    new_columns = after.columns(table, key, after.other_columns(table))
    for name in old_columns:
        if name in new_columns and old_columns[name] != new_columns[name]:
            old_value = _decode_if_bytes(old_columns[name])
            new_value = _decode_if_bytes(new_columns[name])
            changes.append(FieldChange(f"(column {name})", old_value, new_value))
    return changes


def _decode_if_bytes(value: object) -> object:
    """Returns a column's value with bytes turned into text, so that it can be shown."""
    return jsontext.to_text(value) if isinstance(value, bytes) else value


def compare_workspaces(before: Catalog, after: Catalog) -> WorkspaceChanges:
    """Works out which workspaces were added, removed or moved between two catalogs."""
    vanished = _workspaces_only_in(before, after)
    appeared = _workspaces_only_in(after, before)
    # `moves` maps old workspace ids to new ones. A move that is found earlier wins.
    moves = _moves_by_chats(before, after, vanished)
    unexplained = [workspace for workspace in vanished.values() if workspace.id not in moves]
    moves = _moves_by_salt(after, unexplained, appeared) | moves
    moves = _moves_by_path(before, after, vanished, moves) | moves
    for workspace in before.workspaces.values():
        later = after.workspaces.get(workspace.id)
        if later and later.location and workspace.location not in (None, later.location):
            moves.setdefault(workspace.id, workspace.id)

    move_targets = set(moves.values())
    added = [_summarise(after, new_id) for new_id in appeared if new_id not in move_targets]
    removed = [_summarise(before, old_id) for old_id in vanished if old_id not in moves]
    moved = [
        MovedWorkspace(new_id, _summarise(after, new_id).location, _summarise(before, old_id))
        for old_id, new_id in sorted(moves.items())
    ]
    return WorkspaceChanges(added, removed, moved)


def _summarise(catalog: Catalog, workspace_id: str) -> WorkspaceSummary:
    """Describes one side's version of a workspace by its id and location."""
    location = catalog.workspaces[workspace_id].location
    return WorkspaceSummary(workspace_id, catalog.display(location))


def _workspaces_only_in(catalog: Catalog, other: Catalog) -> dict[str, Workspace]:
    """Returns, by id, the workspaces that one catalog has and another lacks.

    A workspace that has lost its storage directory and owns no chat counts as lacking, even if a
    stale record still mentions it.
    """
    ids_with_chats = {chat.workspace_id for chat in other.conversations.values()}
    missing = {}
    for workspace in catalog.workspaces.values():
        counterpart = other.workspaces.get(workspace.id)
        if not counterpart:
            missing[workspace.id] = workspace
            continue
        has_lost_storage = workspace.directory and not counterpart.directory
        if has_lost_storage and counterpart.id not in ids_with_chats:
            missing[workspace.id] = workspace
    return missing


def _moves_by_chats(
    before: Catalog, after: Catalog, vanished: dict[str, Workspace]
) -> dict[str, str]:
    """Maps the id of each vanished workspace to the workspace that now has most of its chats."""
    destinations: dict[str, Counter[str]] = defaultdict(Counter)
    for chat in before.conversations.values():
        later = after.conversations.get(chat.id)
        if chat.workspace_id and chat.workspace_id in vanished and later and later.workspace_id:
            destinations[chat.workspace_id][later.workspace_id] += 1
    return {old_id: counts.most_common(1)[0][0] for old_id, counts in destinations.items()}


def _moves_by_salt(
    after: Catalog, vanished: list[Workspace], appeared: dict[str, Workspace]
) -> dict[str, str]:
    """Maps the id of each vanished workspace to a new workspace that is the same folder, renamed.

    A workspace's id is a hash of its folder's path and a salt from the file system. A renamed
    folder keeps its salt, so the new folder's salt with the old path gives the old id.
    """
    folders = after.folders
    if not vanished or not folders.is_local or len(vanished) * len(appeared) > _MAX_SALT_TRIALS:
        return {}
    moves = {}
    for candidate in appeared.values():
        salt = folders.salt(candidate.location) if candidate.location else None
        if not salt:
            continue
        for old in vanished:
            if old.location and old.id in folders.ids_with_salt(old.location, salt):
                moves[old.id] = candidate.id
    return moves


def _moves_by_path(
    before: Catalog, after: Catalog, vanished: dict[str, Workspace], known_moves: dict[str, str]
) -> dict[str, str]:
    """Maps the id of each vanished workspace to the workspace now at the path expected for it.

    This finds a workspace with no chats that moved along with a folder above it, or that got a
    new id at the same path.
    """
    platform = after.platform
    # Where several workspaces have one path, a new one wins by coming last.
    new_ones_last = sorted(
        after.workspaces.values(), key=lambda workspace: workspace.id not in before.workspaces
    )
    ids_by_path = {
        workspace.location.key(platform): workspace.id
        for workspace in new_ones_last
        if workspace.location and workspace.id not in vanished
    }
    moved_folders = {}
    for old_id, new_id in known_moves.items():
        old_location = vanished[old_id].location
        new_location = after.workspaces[new_id].location
        if old_location and new_location:
            moved_folders[old_location.key(platform)] = new_location

    def expected_location(location: Location) -> Location:
        """Returns a folder's path after the known move of itself or its nearest parent, if any."""
        segments = location.segments
        for depth in range(len(segments), 0, -1):
            ancestor = location.with_segments(segments[:depth])
            if moved_to := moved_folders.get(ancestor.key(platform)):
                return moved_to.join(*segments[depth:])
        return location

    moves = {}
    for old in vanished.values():
        if not old.location:
            continue
        expected = expected_location(old.location)
        successor = ids_by_path.get(expected.key(platform))
        if successor and (expected != old.location or successor not in before.workspaces):
            moves[old.id] = successor
    return moves


class _DatabasePair(NamedTuple):
    """Holds the paths of two databases to compare, with None for a side that lacks the file."""

    before: Path | None
    after: Path | None
    chat_id: str | None = None
    """The chat that the databases belong to, if they hold only one, as a command-line chat's do."""


def diff_profiles(
    a: Profile, b: Profile, *, chat: str | Sequence[str] | None = None, detail: bool = False
) -> Diff:
    """Reports the chats, workspaces, rows and configuration that changed from `a` to `b`.

    `detail` lists each differing row with its fields. `chat`, an id or a prefix of one, narrows
    the result to that conversation, in detail.
    """
    verify_data(a)
    verify_data(b)
    with ExitStack() as stack:
        started: dict[_DatabasePair, Comparison] = {}
        global_databases = (a.layout.global_database, b.layout.global_database)
        if all(path and may_exist(path) for path in global_databases):
            # These hold nearly all the bytes, so they are compared while the catalogs are built.
            with suppress(UnreadableError):  # building the catalog reports the error
                pair = _DatabasePair(*global_databases)
                started[pair] = stack.enter_context(closing(_start_comparison(a, b, pair)))
        diff = _ProfileDiffer(a, b, chat, detail).run(started)
    if not _may_show_a_secret(diff):
        return diff
    with redacting(b, True, also=[a]) as redactor:
        return redactor(diff)


def _may_show_a_secret(diff: Diff) -> bool:
    """Returns True if a result quotes stored text in which a password could stand bare.

    Only then are both sides searched for secrets, which takes longer than comparing them.
    """
    changes = diff.conversations
    chats = [*changes.added, *changes.removed, *changes.changed]
    titles = [chat.title for chat in chats] + [chat.before.title for chat in changes.changed]
    rows = [*diff.rows, *(row for chat in changes.changed for row in chat.rows)]
    quotes_text = bool(diff.configuration) or any(row.fields for row in rows)
    return quotes_text or any(map(may_hold_bare_secret, titles))


def _start_comparison(before: Profile, after: Profile, pair: _DatabasePair) -> Comparison:
    """Starts comparing the rows of a pair of databases."""
    return Comparison(
        side_of(before.reader, pair.before, KNOWN_TABLES),
        side_of(after.reader, pair.after, KNOWN_TABLES),
    )


def _resolve_chat_id(before: Catalog, after: Catalog, text: str) -> str:
    """Returns the full id of the chat that an argument names, searching both catalogs at once.

    A prefix therefore can't mean a different chat on each side.
    """
    chats = before.conversations | after.conversations
    return Catalog(after.folders, {}, chats).find_chat(text).id


def _index_databases(
    catalog: Catalog, old_ids: dict[str, str]
) -> dict[tuple[Role, str], DatabaseFile]:
    """Returns a catalog's databases by their role and a name that matches on the other side.

    `old_ids` gives the former id of each moved workspace, under which its database is listed.
    """
    databases: dict[tuple[Role, str], DatabaseFile] = {}
    for file in catalog.databases:
        workspace_id = file.workspace_id or ""
        if file.is_editor_database:
            name = old_ids.get(workspace_id, workspace_id)
        else:
            name = file.path.parent.name
        while (file.role, name) in databases:  # another copy of the same chat
            name += "+"
        databases[file.role, name] = file
    return databases


class _ProfileDiffer:
    """Compares two profiles database by database, and assembles the `Diff`."""

    def __init__(
        self, before: Profile, after: Profile, chat: str | Sequence[str] | None, detail: bool
    ) -> None:
        self._before = before
        self._after = after
        named_chats = [chat] if isinstance(chat, str) else chat or ()
        chat_ids = {_resolve_chat_id(before.catalog, after.catalog, name) for name in named_chats}
        self._only_chats = chat_ids or None
        self._detail = detail
        self._chats = ChatDifferences(before, after, self._wants_detail)
        self._earlier_versions = {*before.catalog.earlier_versions, *after.catalog.earlier_versions}
        self._key_types: dict[tuple[str, str], KeyTypeChange] = {}
        self._rows_of_no_chat: list[RowDiff] = []

    def _wants_detail(self, chat_id: str | None) -> bool:
        """Returns whether the differing rows of a chat, or of no chat, are to be listed."""
        return self._detail if self._only_chats is None else chat_id in self._only_chats

    def run(self, started: dict[_DatabasePair, Comparison]) -> Diff:
        """Compares the two profiles, reusing the database comparisons that have been `started`."""
        before, after = self._before, self._after
        before.catalog.measure()
        after.catalog.measure()
        workspaces = compare_workspaces(before.catalog, after.catalog)
        self._compare_databases(self._pair_databases(workspaces), started)
        chats = self._chats.changes(self._only_chats)
        configuration: list[ConfigurationChange] = []
        gaps: list[Unexamined] = []
        if self._only_chats:
            workspaces = WorkspaceChanges([], [], [])
        else:
            configuration, gaps = compare_configuration(before, after, workspaces)
        key_types = [self._key_types[name] for name in sorted(self._key_types)]
        change_lists = (*vars(chats).values(), *vars(workspaces).values(), key_types, configuration)
        rows = sorted(
            self._rows_of_no_chat, key=lambda row: (row.file, row.table or "", row.key or "")
        )
        return Diff(
            before=before.layout.lone_database or before.layout.root,
            after=after.layout.lone_database or after.layout.root,
            different=any(change_lists),
            partial=bool(before.warnings.serious or after.warnings.serious),
            conversations=chats,
            workspaces=workspaces,
            key_types=key_types,
            rows=rows,
            configuration=configuration,
            configuration_not_compared=gaps,
        )

    def _pair_databases(self, workspaces: WorkspaceChanges) -> list[_DatabasePair]:
        """Pairs each database with its counterpart, warning of and skipping unreadable ones."""
        before, after = self._before.catalog, self._after.catalog
        old_files = _index_databases(before, {})
        new_files = _index_databases(after, {})
        # A moved database is compared with the one that took its place, unless it was merged.
        old_ids = {
            move.id: move.before.id
            for move in workspaces.moved
            if (Role.WORKSPACE, move.id) not in old_files
            and (Role.WORKSPACE, move.before.id) not in new_files
        }
        new_files = _index_databases(after, old_ids)
        pairs = []
        for key in sorted(old_files.keys() | new_files.keys()):
            old, new = old_files.get(key), new_files.get(key)
            files = [file for file in (old, new) if file]
            if broken := [file for file in files if file.error]:
                self._after.warnings.add(
                    f"{broken[0].path} could not be compared. The chats in it may be listed as "
                    "added, removed or changed."
                )
                continue
            old_path = old.path if old else None
            new_path = new.path if new else None
            pairs.append(_DatabasePair(old_path, new_path, files[0].chat_id))
        return pairs

    def _compare_databases(
        self, pairs: list[_DatabasePair], started: dict[_DatabasePair, Comparison]
    ) -> None:
        """Records every differing row of each pair of databases, warning of unreadable ones."""
        before, after = self._before, self._after
        for done, pair in enumerate(pairs):
            after.progress("Comparing databases", done, len(pairs))
            try:
                comparison = started.get(pair) or _start_comparison(before, after, pair)
                with closing(comparison):
                    for difference in comparison.differences():
                        self._record_difference(pair, difference)
            except UnreadableError as error:
                after.warnings.add_unreadable(pair.after or pair.before or Path(), str(error))

    def _record_difference(self, pair: _DatabasePair, difference: RowDifference) -> None:
        """Counts one differing row, and attributes it to its chat or to the rows of no chat."""
        table, key = difference.table, difference.key
        chat_id, aspect = _row_owner(pair, table, key)
        if chat_id in self._earlier_versions:
            return
        for side, file in zip(self._chats.sides, (pair.before, pair.after), strict=True):
            if file is not None:
                source = Source(file, table, key)
                if side.is_shared_row(source):
                    side.add_shared_row(source)
        if self._only_chats and chat_id not in self._only_chats:
            return
        is_on_both_sides = chat_id is not None and self._chats.is_on_both_sides(chat_id)
        change = self._count_by_key_type(difference)
        row = None
        # The rows of a chat that was added or removed are counted, and not listed.
        if self._wants_detail(chat_id) and (is_on_both_sides or not self._is_known_chat(chat_id)):
            row = self._describe_row(pair, difference, change)
        if chat_id and is_on_both_sides:
            self._chats.add_change(chat_id, aspect, row)
            chat = self._after.catalog.conversations[chat_id]
            if aspect is Aspect.RECORD and (chat.format is Format.INLINE or chat.has_nested_record):
                self._compare_inline_messages(chat_id)
        elif row:
            self._rows_of_no_chat.append(row)

    def _is_known_chat(self, chat_id: str | None) -> bool:
        """Returns whether either profile has a chat with this id."""
        return (
            chat_id in self._before.catalog.conversations
            or chat_id in self._after.catalog.conversations
        )

    def _compare_inline_messages(self, chat_id: str) -> None:
        """Records a change if the messages stored inside a chat's record differ.

        An old record holds its messages itself, so only its content tells whether they changed.
        """
        old, new = (
            records.embedded_messages(side.chats.record(side.catalog.conversations[chat_id]))
            for side in (self._before, self._after)
        )
        if old != new:
            self._chats.add_change(chat_id, Aspect.MESSAGES)

    def _count_by_key_type(self, difference: RowDifference) -> ChangeKind:
        """Adds a differing row to the totals of its key family, and returns its kind of change."""
        table, key, size_before, size_after = difference
        family = keys.family_name(key) if table in KEY_VALUE_TABLES else table
        if (table, family) not in self._key_types:
            self._key_types[table, family] = KeyTypeChange(table, family)
        totals = self._key_types[table, family]
        change = ChangeKind.between(size_before, size_after)
        if change is ChangeKind.ADDED:
            totals.added += 1
        elif change is ChangeKind.REMOVED:
            totals.removed += 1
        else:
            totals.changed += 1
        totals.bytes += (size_after or 0) - (size_before or 0)
        return change

    def _describe_row(
        self, pair: _DatabasePair, difference: RowDifference, change: ChangeKind
    ) -> RowDiff:
        """Describes a differing row, with its masked field changes if both sides have it."""
        table, key = difference.table, difference.key
        fields = []
        if change is ChangeKind.CHANGED and pair.before and pair.after:
            before = self._before.reader.open(pair.before)
            after = self._after.reader.open(pair.after)
            fields = masked_fields(row_field_changes(before, after, table, key))
        file = pair.before if change is ChangeKind.REMOVED else pair.after
        return RowDiff(change, file or Path(), table, printable_key(key), fields)


def _row_owner(pair: _DatabasePair, table: str, key: str) -> tuple[str | None, Aspect]:
    """Returns the id of the chat that owns a row, if one does, and the aspect that the row is."""
    if pair.chat_id:
        aspect = Aspect.MESSAGES if table in (CLI_BLOBS, DISK_KV) else Aspect.RECORD
        return pair.chat_id, aspect
    if index := indexes.index_of_row(table, key):
        return index.chat_of(key), Aspect.INDEX
    family = keys.family_of(key) if table in KEY_VALUE_TABLES else None
    if family is None or family.is_cache:
        return None, Aspect.OTHER_ROWS
    return keys.chat_of(key), _ASPECTS_BY_FAMILY.get(family, Aspect.OTHER_ROWS)
