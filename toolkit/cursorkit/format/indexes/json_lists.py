"""Reads, edits and merges the chat indexes that are a JSON array of entries in one row."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from cursorkit.format.indexes.base import Entry, HeaderEdit, Index, RowWriter
from cursorkit.format.indexes.headers import recency, workspace_id_in
from cursorkit.format.keys import ITEMS
from cursorkit.format.messages import records
from cursorkit.format.messages.records import identity, read_value
from cursorkit.format.model import Attribution, Format, Source
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Rows
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig, try_parse
from cursorkit.text.wording import count

_OPEN_CHAT_LISTS = ("selectedComposerIds", "lastFocusedComposerIds")
"""The members that list the ids of the chats that are open or were last focused."""
_MERGED_MEMBERS = ("conversations", *_OPEN_CHAT_LISTS)
_WORKSPACE_MEMBERS = (
    "workspaceIdentifier",
    "agentLocation",
    "agentLocationHistory",
    "trackedGitRepos",
)


class JsonList(Index):
    """Implements an index that is one JSON array in one `ItemTable` row.

    The row is `key`, the array is its member `member`, and `id_member` holds each entry's chat id.
    """

    key: str
    member = "allComposers"
    id_member = "composerId"

    def holds(self, table: str, key: str) -> bool:
        return (table, key) == (ITEMS, self.key)

    def value(self, rows: Rows) -> Json:
        """Returns the parsed value of the index's row, or None if the row is absent or damaged."""
        row = rows.get(ITEMS, self.key)
        return try_parse(row and row.value)

    def headers_in(self, value: Json) -> Iterator[tuple[str, dict[str, Json]]]:
        """Yields the id and header of each chat in the parsed value of the index's row."""
        for header in as_list(dig(value, self.member)):
            if chat_id := self._chat_id(header):
                yield chat_id, header

    def _chat_id(self, header: Json) -> str | None:
        """Returns the id of the chat that an entry of this list names, if any."""
        return as_text(dig(header, self.id_member))

    def entries(
        self, rows: Rows, workspace_id: str | None = None, only: Collection[str] | None = None
    ) -> Iterator[Entry]:
        source = Source(rows.path, ITEMS, self.key)
        for chat_id, header in self.headers_in(self.value(rows)):
            if only is None or chat_id in only:
                owner = workspace_id_in(header) if self.is_global else workspace_id
                yield Entry(chat_id, header, owner, source)

    def note_skipped(self, rows: Rows, warnings: Warnings) -> None:
        source = Source(rows.path, ITEMS, self.key)
        entries = dig(read_value(rows.get(ITEMS, self.key), source, warnings), self.member)
        if entries and not isinstance(entries, list):
            warnings.add(f"Skipped '{self.member}' of {source}: not a JSON array.")
            return
        skipped = sum(not self._chat_id(entry) for entry in as_list(entries))
        if skipped:
            warnings.add(f"Skipped {count(skipped, 'entry', 'entries')} of {source}: no chat id.")

    def exists(self, rows: Rows) -> bool:
        return isinstance(dig(self.value(rows), self.member), list)

    def put(self, editor: RowWriter, headers: Mapping[str, Json]) -> bool:
        def put_headers(listing: Json) -> Json:
            """Replaces the entries of chats that are listed, and appends the other headers."""
            stored = dig(listing, self.member) or []
            if not isinstance(listing, dict) or not isinstance(stored, list):
                raise BadJsonError("it has a shape that cursorkit does not know")
            unplaced = dict(headers)
            entries = []
            for entry in stored:
                chat_id = self._chat_id(entry) or ""
                entries.append(unplaced.pop(chat_id, entry))
            return {**listing, self.member: [*entries, *unplaced.values()]}

        return editor.edit_json(ITEMS, self.key, put_headers, create=True)

    def rebind(self, editor: RowWriter, chat_ids: Collection[str], edit: HeaderEdit) -> set[str]:
        damaged = set()
        source = Source(editor.path, ITEMS, self.key)

        def edit_header(header: Json) -> Json:
            """Returns a header, edited if it is one of the chats'. A damaged one is reported."""
            chat_id = self._chat_id(header)
            if chat_id and chat_id in chat_ids:
                try:
                    return edit(Entry(chat_id, header, workspace_id_in(header), source))
                except BadJsonError as error:
                    editor.note_damaged(ITEMS, f"{self.key}[{chat_id}]", error)
                    damaged.add(chat_id)
            return header

        def edit_all_headers(listing: Json) -> Json:
            headers = list(map(edit_header, as_list(dig(listing, self.member))))
            return {**listing, self.member: headers} if headers else listing

        editor.edit_json(ITEMS, self.key, edit_all_headers)
        return damaged

    def unite(self, present: Json, incoming: Json) -> Json:
        return unite(present, incoming, self.member)

    def remove(self, editor: RowWriter, chat_ids: Collection[str]) -> None:
        def is_kept(item: Json) -> bool:
            """Returns False for an entry, or a bare id, of a chat that is being removed."""
            chat_id = as_text(item) or self._chat_id(item)
            return chat_id not in chat_ids

        def remove_chats(listing: Json) -> Json:
            """Removes the chats from the entries, and from the lists of open chats."""
            lists = {
                name: list(filter(is_kept, items))
                for name, items in as_dict(listing).items()
                if name in (self.member, *_OPEN_CHAT_LISTS) and isinstance(items, list)
            }
            return {**listing, **lists} if lists else listing

        editor.edit_json(ITEMS, self.key, remove_chats)


class GlobalList(JsonList):
    """Implements the index of Cursor 3.0: one global list whose headers name their workspaces."""

    attribution = Attribution.GLOBAL_LIST
    is_global = True
    key = "composer.composerHeaders"

    def is_active(self, rows: Rows) -> bool:
        return rows.get(ITEMS, self.key) is not None


class WorkspaceList(JsonList):
    """Implements the index up to Cursor 2.6: a list of chats in each workspace's database."""

    attribution = Attribution.WORKSPACE_LIST
    is_global = False
    key = "composer.composerData"


class ChatTabs(JsonList):
    """Implements the index of 2024: a workspace's chat tabs, which also hold the messages."""

    attribution = Attribution.CHAT_TAB
    is_global = False
    format = Format.CHAT_TAB
    key = "workbench.panel.aichat.view.aichat.chatdata"
    member = "tabs"
    id_member = "tabId"


def without_workspace(header: Json) -> dict[str, Json]:
    """Returns a header without the members that name its workspace and folders.

    That is the form for a workspace's own list, where the database itself says who owns the chat.
    """
    return {name: value for name, value in header.items() if name not in _WORKSPACE_MEMBERS}


def pointed_chats(listing: Json) -> list[str]:
    """Returns the ids of the chats that a workspace's list marks as open or last focused."""
    chat_ids = [item for name in _OPEN_CHAT_LISTS for item in as_list(dig(listing, name))]
    return list(dict.fromkeys(filter(as_text, chat_ids)))


def was_upgraded(listing: Json) -> bool:
    """Returns True if Cursor 3 has opened a workspace and removed the chats from its list."""
    return bool(dig(listing, "hasMigratedComposerData")) and dig(listing, "allComposers") is None


def unite(present: Json, incoming: Json, member: str = "") -> Json:
    """Merges the value of a row from another workspace, `incoming`, into the destination's.

    Lists are joined by the ids of their entries. In an object, `member` and the other lists of
    chats are merged, missing members are added, and the rest keep the destination's value.
    """
    if isinstance(present, list) and isinstance(incoming, list):
        incoming_by_id = {identity(entry): entry for entry in incoming}
        present_ids = {identity(entry) for entry in present}
        kept = [
            fuller_entry(entry, incoming_by_id.get(identity(entry), entry)) for entry in present
        ]
        added = [entry for entry in incoming if identity(entry) not in present_ids]
        return kept + added
    if not isinstance(present, dict) or not isinstance(incoming, dict):
        return present
    merged = dict(present)
    for name, value in incoming.items():
        if merged.get(name) is None:
            merged[name] = value
        elif name in (member, *_MERGED_MEMBERS) or isinstance(dig(value, "conversations"), list):
            merged[name] = unite(merged[name], value)
    return merged


def fuller_entry(present: Json, incoming: Json) -> Json:
    """Picks, of two copies of a chat's entry, the one with more messages, or else the later one.

    If the copies diverged, the messages that only the other copy has are appended to the result.
    """
    if not isinstance(present, dict) or not isinstance(incoming, dict):
        return present
    other, chosen = sorted(
        (incoming, present),
        key=lambda entry: (len(records.embedded_messages(entry)), recency(entry)),
    )
    messages = records.embedded_messages(chosen)
    unmatched = Counter(map(records.message_hash, messages))
    only_in_other = []
    for message in records.embedded_messages(other):
        message_hash = records.message_hash(message)
        unmatched[message_hash] -= 1
        if unmatched[message_hash] < 0:
            only_in_other.append(message)
    member = next((name for name in records.MESSAGE_ARRAYS[1:] if chosen.get(name)), None)
    if not only_in_other or member is None:
        return chosen
    trailing = chosen[member][len(messages) :]  # the blank draft that ends a chat tab
    return {**chosen, member: [*messages, *only_in_other, *trailing]}
