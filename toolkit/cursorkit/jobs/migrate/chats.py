"""Rewrites the rows of the chats that move, and their entries in the global indexes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain

from cursorkit.change.editor import RowEditor
from cursorkit.history import families
from cursorkit.history.catalog import Catalog
from cursorkit.history.families import Family, Owner
from cursorkit.history.index import global_entries
from cursorkit.history.model import Workspace
from cursorkit.history.owned import chat_rows
from cursorkit.history.relink import Relinker, Scope
from cursorkit.history.workspaces import to_identifier
from cursorkit.jobs.migrate.original_files import original_file_renames, rename_original_files
from cursorkit.jsontext import BadJsonError, Json, as_list, as_text, dig, try_parse
from cursorkit.paths.mentions import MentionCounter
from cursorkit.reporting import Warnings
from cursorkit.storage.database import DISK_KV, HEADERS, ITEMS, Database, Row

_MESSAGES = [f for f in families.CHAT_FAMILIES if f.prefix == families.MESSAGE]
_OTHER_FAMILIES = [
    f for f in families.CHAT_FAMILIES if f not in _MESSAGES and not f.prefix.startswith("agentKv")
]
_SETTINGS_BY_WORKSPACE = (
    "cursor/glass.tabs.v2/",
    "cursor/glass.fileTab.viewState/",
    "agentData.cacheStorage.agentEnvironment.slashMenuItems.v2.local.glass.",
)


def with_descendants(catalog: Catalog, chat_ids: Iterable[str]) -> dict[str, None]:
    """The chats, their subagents and best-of-N runs at any depth, and ownerless parents."""
    related: dict[str | None, list[str]] = {}
    for chat in catalog.conversations.values():
        related.setdefault(chat.parent_id, []).append(chat.id)
        parent = catalog.conversations.get(chat.parent_id or "")
        if parent and parent.workspace_id is None:
            related.setdefault(chat.id, []).append(parent.id)
    found = dict.fromkeys(chat_ids)
    pending = list(found)
    while pending:
        for other in related.get(pending.pop(), ()):
            if other not in found:
                found[other] = None
                pending.append(other)
    return found


def worktree_sources(database: Database) -> list[tuple[str, str, str | None]]:
    """Each chat that runs in a git worktree, with the path and workspace id it was made from."""
    found = []
    for entry in global_entries(database, Warnings()):
        place = entry.header.get("agentLocation")
        root = as_text(dig(place, "sourceRepoRootPath")) or ""
        source_id = as_text(dig(place, "sourceEnvironment", "id"))
        if root or source_id:
            found.append((entry.chat_id, root, source_id))
    return found


def worktree_chats(sources: list[tuple[str, str, str | None]], relinker: Relinker) -> list[str]:
    """Those whose worktree was made from a folder that moves."""
    return [
        chat_id
        for chat_id, root, source_id in sources
        if source_id in relinker.workspaces or (root and relinker.paths.text(root) != root)
    ]


class ChatRewriter:
    def __init__(self, editor: RowEditor, database: Database, relinker: Relinker) -> None:
        self._editor = editor
        self._database = database
        self._relinker = relinker
        self._pending_edits: dict[str | None, list[tuple[str, str]]] = defaultdict(list)

    def find_pending_edits(self, new_ids: Mapping[str, str]) -> None:
        """Their keys do not name the chat, yet they must change together with its other links."""
        prefixes = {
            f"{families.INLINE_DIFF}{old}:": f"{families.INLINE_DIFF}{new}:"
            for old, new in new_ids.items()
        }
        for old, new in {**prefixes, families.INLINE_DIFF_UNDO: families.INLINE_DIFF_UNDO}.items():
            for row in self._database.rows(DISK_KV, old):
                if old != new or self._relinker.may_apply(row.value or b""):
                    owner = as_text(dig(try_parse(row.value), "composerMetadata", "composerId"))
                    self._pending_edits[owner].append((row.key, new + row.key[len(old) :]))

    def rewrite_chat(self, chat_id: str, mentions: MentionCounter) -> int:
        """Returns how often the old path remains in its history."""
        remaining, editor, database = 0, self._editor, self._database
        for table in (ITEMS, DISK_KV):
            originals = f"{families.ORIGINAL_FILE}{chat_id}:"
            renames = original_file_renames(editor, database, self._relinker, table, originals)
            # Messages come first: those of a huge chat are written apart from the rest.
            for family, stored in chat_rows(database, table, chat_id, _MESSAGES + _OTHER_FAMILIES):
                value = self.rewrite_row(table, stored) if family.has_links else stored.value
                remaining += mentions.count(value or b"")
            rename_original_files(editor, database, table, renames)
        for key, new_key in self._pending_edits.pop(chat_id, ()):
            self._rewrite_pending_edit(key, new_key, chat_id)
        return remaining

    def rewrite_other_pending_edits(self) -> None:
        """Those of a workspace that moves, whose chat is gone or stays."""
        for key, new_key in chain.from_iterable(self._pending_edits.values()):
            if key.startswith(families.INLINE_DIFF):
                self._rewrite_pending_edit(key, new_key, None)

    def _rewrite_pending_edit(self, key: str, new_key: str, chat_id: str | None) -> None:
        if row := self._database.get(DISK_KV, key):
            self._rename(DISK_KV, row, self._relinked(DISK_KV, row, Scope.CHAT), new_key, chat_id)

    def _rename(
        self, table: str, row: Row, value: bytes | None, new_key: str, chat_id: str | None = None
    ) -> None:
        if new_key == row.key:
            if value != row.value:
                self._editor.rewrite(table, row, value, chat=chat_id)
        elif row.value is None and not row.is_null:
            self._editor.note_damaged(table, row.key, BadJsonError("it is past the size limit"))
        elif self._editor.is_taken(table, new_key):
            self._editor.note_collision(table, row.key, new_key)
        else:
            self._editor.rewrite(table, row, value, new_key, chat_id)

    def _relinked(self, table: str, row: Row, scope: Scope) -> bytes | None:
        try:
            return None if row.is_null else self._relinker.data(row.data(), scope)
        except BadJsonError as error:
            if scope is Scope.CHAT:
                self._editor.note_damaged(table, row.key, error)
            return row.value

    def rewrite_row(self, table: str, stored: Row) -> bytes | None:
        is_held = self._editor.is_held(table, stored.key)
        row = (self._editor.get(table, stored.key) if is_held else None) or stored
        value = self._relinked(table, row, Scope.CHAT)
        if value != row.value:
            self._editor.rewrite(table, row, value)
        return value

    def rename_workspace_keys(self, old_id: str, new_id: str) -> None:
        """Keys that embed the workspace's id. With equal ids, only their links change."""
        keyed = [(DISK_KV, f) for f in families.FAMILIES if f.owner is Owner.WORKSPACE]
        keyed += [(ITEMS, Family(prefix, has_links=True)) for prefix in _SETTINGS_BY_WORKSPACE]
        for table, family in keyed:
            for row in self._database.rows(table, family.prefix + old_id):
                rest = row.key[len(family.prefix + old_id) :]
                if rest[:1].isalnum() or (
                    family.prefix == families.INLINE_DIFF and rest[:1] == ":"
                ):
                    continue
                scope = Scope.CHAT if table == DISK_KV else Scope.LINKS
                value = self._relinked(table, row, scope) if family.has_links else row.value
                new_key = family.prefix + new_id + rest
                if (
                    new_key == row.key
                    or table == DISK_KV
                    or not self._editor.is_taken(table, new_key)
                ):
                    self._rename(table, row, value, new_key)

    def rewrite_headers(
        self, chat_ids: Collection[str], owners: Mapping[str, Workspace]
    ) -> set[str]:
        """Update every copy of each header. Returns the chats whose header is damaged."""
        damaged = {each for each in chat_ids if not self._rewrite_header(each, owners.get(each))}
        self._editor.edit_json(
            ITEMS, families.GLOBAL_LIST, lambda v: self._relink_list(v, chat_ids, damaged)
        )
        return damaged

    def _rewrite_header(self, chat_id: str, owner: Workspace | None) -> bool:
        """Change a header row's JSON and its column together. False if the row is damaged."""
        if self._editor.get(HEADERS, chat_id) is None:
            return True
        column = self._database.columns(HEADERS, chat_id, ["workspaceId"]).get("workspaceId")

        def relink(header: Json) -> Json:
            header = self._relinker.value(header)
            is_unbound = isinstance(header, dict) and not dig(header, "workspaceIdentifier", "id")
            if owner and is_unbound and column in self._relinker.workspaces:
                identifier = to_identifier(owner, self._relinker.paths.target)
                return {**header, "workspaceIdentifier": identifier}
            return header

        if not self._editor.edit_json(HEADERS, chat_id, relink):
            return False
        row = self._editor.get(HEADERS, chat_id)
        named = as_text(dig(try_parse(row and row.value), "workspaceIdentifier", "id"))
        if row and owner and named == owner.id and column != named:
            self._editor.hold(HEADERS, row, {"workspaceId": named})
        return True

    def _relink_list(self, listing: Json, chat_ids: Collection[str], damaged: set[str]) -> Json:
        def relinked(header: Json) -> Json:
            chat_id = as_text(dig(header, "composerId")) or ""
            try:
                return self._relinker.value(header) if chat_id in chat_ids else header
            except BadJsonError as error:
                self._editor.note_damaged(ITEMS, f"{families.GLOBAL_LIST}[{chat_id}]", error)
                damaged.add(chat_id)
                return header

        headers = list(map(relinked, as_list(dig(listing, "allComposers"))))
        return {**listing, "allComposers": headers} if headers else listing
