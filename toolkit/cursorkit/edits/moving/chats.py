"""Rewrites the rows of the chats that move, and their entries in the global indexes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.change.plan.rows import RowChange
from cursorkit.chats.looking_ahead import LookAhead
from cursorkit.chats.parts import PartFinder
from cursorkit.edits.workspaces import original_file_renames, relink_row, rename_original_files
from cursorkit.format import indexes, keys
from cursorkit.format.blobs import citations
from cursorkit.format.indexes.base import Entry
from cursorkit.format.indexes.headers import pending_edit_owner, with_workspace, workspace_id_in
from cursorkit.format.keys import DISK_KV, ITEMS, Owner
from cursorkit.format.links import Relinker
from cursorkit.format.model import Conversation, Workspace
from cursorkit.paths.mapping import MentionCounter
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.text import bytesearch
from cursorkit.text.jsontext import BadJsonError, Json, try_parse

# Messages come first: those of a huge chat are written apart from the rest.
_WITH_PATHS = [
    family
    for family in keys.families(owner=Owner.CHAT)
    if family.has_links or not family.cites_blobs
]
_ORIGINAL_FILE_PREFIX = keys.ORIGINAL_FILE.prefix.encode()
_WITH_PATHS_BUT_MESSAGES = [family for family in _WITH_PATHS if family is not keys.MESSAGE]


class _RelinkedMessages(NamedTuple):
    """Holds the changes to one chat's message rows, and how often they name the old path."""

    changes: list[tuple[RowChange, int]]
    """Each with the size of its row."""
    mentions: int


def _relink_messages(
    relinker: Relinker, mentions: MentionCounter, database: Database, chat_id: str
) -> _RelinkedMessages | None:
    """Works out the changes to a chat's message rows, or returns None if that takes the planner.

    It does for a damaged row, which gets a note, and for a link to a file's original text, whose
    key may have to stay.
    """
    changes, count = [], 0
    for _, row in keys.chat_rows(database, DISK_KV, chat_id, [keys.MESSAGE]):
        if row.is_null:
            continue
        try:
            if bytesearch.contains(row.data(), _ORIGINAL_FILE_PREFIX):
                return None
            value = relinker.data(row.data())
        except BadJsonError:
            return None
        if value != row.value:
            changes.append((RowChange.rewriting(DISK_KV, row, value), row.size))
        count += mentions.count(value)
    return _RelinkedMessages(changes, count)


class ChatRewriter:
    """Makes the links in the global database follow a move."""

    def __init__(
        self,
        editor: RowEditor,
        database: Database,
        relinker: Relinker,
        parts: PartFinder,
        moving: Collection[str],
    ) -> None:
        """`moving` are the ids of all the chats that it will be given."""
        self._editor, self._database, self._relinker = editor, database, relinker
        self._parts, self._moving = parts, moving
        self._pending_edits: dict[str | None, list[tuple[str, str]]] = defaultdict(list)
        self._ahead: LookAhead[_RelinkedMessages | None] | None = None

    def find_pending_edits(self, new_ids: Mapping[str, str]) -> None:
        """Finds the edits that await review in the moving workspaces, and their new keys.

        Their keys do not name a chat, yet they must change together with its other links.
        """
        prefixes = {
            keys.INLINE_DIFF.under(old_id): keys.INLINE_DIFF.under(new_id)
            for old_id, new_id in new_ids.items()
        }
        undo_stacks = keys.INLINE_DIFF_UNDO.prefix
        for old, new in {**prefixes, undo_stacks: undo_stacks}.items():
            for row in self._database.rows(DISK_KV, old):
                if old != new or self._relinker.may_apply(row.value or b""):
                    owner = pending_edit_owner(try_parse(row.value))
                    self._pending_edits[owner].append((row.key, new + row.key[len(old) :]))

    def look_ahead(self, chats: Collection[Conversation], mentions: MentionCounter) -> None:
        """Has helper processes relink the messages of chats, which will come in this order."""
        work = partial(_relink_messages, self._relinker, mentions)
        self._ahead = LookAhead(self._database, work, chats)

    def rewrite_chat(self, chat: Conversation, mentions: MentionCounter) -> int:
        """Plans to rewrite the links in one chat's rows.

        Returns how often its history names the old path.
        """
        remaining, editor, database = 0, self._editor, self._database
        families = _WITH_PATHS
        if self._ahead and (messages := self._ahead.take(chat.id)):
            for change, size in messages.changes:
                editor.write(change, size)
            remaining, families = messages.mentions, _WITH_PATHS_BUT_MESSAGES
        rows = (
            part
            for part in self._parts.of(chat).rows(families)
            if part.source.file == database.path
        )
        for table, parts in groupby(rows, key=lambda part: part.source.table or DISK_KV):
            originals = keys.ORIGINAL_FILE.under(chat.id)
            renames = original_file_renames(
                editor, database, self._relinker, table, originals, self._is_shared_with_one_staying
            )
            for _, family, row, _ in parts:
                if borrowed := citations.borrowed_keys(row):
                    fixed = filter(self._is_shared_with_one_staying, borrowed)
                    self._relinker.fixed_keys = {*self._relinker.fixed_keys, *fixed}
                value = self.rewrite_row(table, row) if family.has_links else row.value
                remaining += mentions.count(value or b"")
            rename_original_files(editor, database, table, renames)
        self._rewrite_pending_edits(self._pending_edits.pop(chat.id, ()), chat.id)
        return remaining

    def _is_shared_with_one_staying(self, key: str) -> bool:
        """Returns True if a chat that stays cites this original text, so its key must stay."""
        users = {keys.chat_of(key), *self._parts.borrowers.get(key, ())}
        return not all(chat_id in self._moving for chat_id in users)

    def rewrite_other_pending_edits(self) -> None:
        """Plans to relink a moving workspace's unreviewed edits whose chat is gone or stays."""
        left = chain.from_iterable(self._pending_edits.values())
        renames = ((key, new_key) for key, new_key in left if keys.INLINE_DIFF.has(key))
        self._rewrite_pending_edits(renames, None)

    def _rewrite_pending_edits(self, renames: Iterable[tuple[str, str]], chat: str | None) -> None:
        """Plans to give the rows of unreviewed file edits their new keys and links."""
        for key, new_key in renames:
            if row := self._database.get(DISK_KV, key):
                self.rewrite_row(DISK_KV, row, new_key, chat)

    def rewrite_row(
        self, table: str, row: Row, new_key: str | None = None, chat: str | None = None
    ) -> bytes | None:
        """Plans to rewrite a row's links and perhaps its key, and returns its new value."""
        editor = self._editor
        row = (editor.get(table, row.key) if editor.is_held(table, row.key) else None) or row
        value = relink_row(self._relinker, editor, table, row).value
        if new_key is None or new_key == row.key:
            if value != row.value:
                editor.rewrite(table, row, value, chat=chat)
        elif row.value is None and not row.is_null:
            editor.note_damaged(table, row.key, BadJsonError("it is past the size limit"))
        elif not editor.is_taken(table, new_key):
            editor.rewrite(table, row, value, new_key, chat)
        elif table == DISK_KV:  # of two settings, the new workspace's simply stands
            editor.note_collision(table, row.key, new_key)
        return value

    def rename_workspace_keys(self, old_id: str, new_id: str) -> None:
        """Plans to rename and relink the rows whose keys hold a workspace's id."""
        for family in keys.families(owner=Owner.WORKSPACE):
            table = ITEMS if family.is_setting else DISK_KV
            for row in self._database.rows(table, family.key(old_id)):
                rest = row.key.removeprefix(family.key(old_id))
                if not rest[:1].isalnum() and not (family is keys.INLINE_DIFF and rest[:1] == ":"):
                    self.rewrite_row(table, row, family.key(new_id) + rest)


def rewrite_entries(
    editor: RowEditor,
    relinker: Relinker,
    chat_ids: Collection[str],
    owners: Mapping[str, Workspace],
) -> set[str]:
    """Plans to relink the chats' entries in the global index. Returns the damaged ones."""

    def relinked(entry: Entry) -> Json:
        """Returns an entry's header with its links moved, and bound to its new workspace."""
        header, owner = relinker.value(entry.header), owners.get(entry.chat_id)
        if owner and not workspace_id_in(header) and entry.workspace_id in relinker.workspaces:
            return with_workspace(header, owner, relinker.paths.target)
        return header

    return indexes.rebind(editor, chat_ids, relinked)
