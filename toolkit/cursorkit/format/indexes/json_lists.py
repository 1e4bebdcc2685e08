"""The indexes that are an array of entries in one row."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from cursorkit.format.indexes.base import Entry, HeaderEdit, Index, RowWriter
from cursorkit.format.indexes.headers import bound_to, recency
from cursorkit.format.keys import ITEMS
from cursorkit.format.messages import records
from cursorkit.format.messages.records import identity, read_value
from cursorkit.format.model import Attribution, Format, Source
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Rows
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig, try_parse
from cursorkit.text.wording import count

_POINTER_LISTS = ("selectedComposerIds", "lastFocusedComposerIds")
_UNITED_MEMBERS = ("conversations", *_POINTER_LISTS)
_PLACE_MEMBERS = ("workspaceIdentifier", "agentLocation", "agentLocationHistory", "trackedGitRepos")


class JsonList(Index):
    """An index in one row: the array `member` under `key`, with an `id_member` in each entry."""

    key: str
    member = "allComposers"
    id_member = "composerId"

    def holds(self, table: str, key: str) -> bool:
        return (table, key) == (ITEMS, self.key)

    def value(self, rows: Rows) -> Json:
        row = rows.get(ITEMS, self.key)
        return try_parse(row and row.value)

    def headers_in(self, value: Json) -> Iterator[tuple[str, dict[str, Json]]]:
        for header in as_list(dig(value, self.member)):
            if chat_id := self._id(header):
                yield chat_id, header

    def _id(self, header: Json) -> str | None:
        return as_text(dig(header, self.id_member))

    def entries(
        self, rows: Rows, workspace_id: str | None = None, only: Collection[str] | None = None
    ) -> Iterator[Entry]:
        source = Source(rows.path, ITEMS, self.key)
        for chat_id, header in self.headers_in(self.value(rows)):
            if only is None or chat_id in only:
                owner = bound_to(header) if self.is_global else workspace_id
                yield Entry(chat_id, header, owner, source)

    def note_skipped(self, rows: Rows, warnings: Warnings) -> None:
        source = Source(rows.path, ITEMS, self.key)
        entries = dig(read_value(rows.get(ITEMS, self.key), source, warnings), self.member)
        if entries and not isinstance(entries, list):
            warnings.add(f"Skipped '{self.member}' of {source}: not a JSON array.")
        elif skipped := sum(not self._id(entry) for entry in entries or ()):
            warnings.add(f"Skipped {count(skipped, 'entry', 'entries')} of {source}: no chat id.")

    def exists(self, rows: Rows) -> bool:
        return isinstance(dig(self.value(rows), self.member), list)

    def put(self, editor: RowWriter, headers: Mapping[str, Json]) -> bool:
        def edit(listing: Json) -> Json:
            if not isinstance(listing, dict) or not isinstance(
                listing.get(self.member) or [], list
            ):
                raise BadJsonError("it has a shape that cursorkit does not know")
            new, entries = dict(headers), as_list(listing.get(self.member))
            kept = [new.pop(self._id(each) or "", each) for each in entries]
            return {**listing, self.member: [*kept, *new.values()]}

        return editor.edit_json(ITEMS, self.key, edit, create=True)

    def rebind(self, editor: RowWriter, chat_ids: Collection[str], edit: HeaderEdit) -> set[str]:
        damaged, source = set(), Source(editor.path, ITEMS, self.key)

        def rebound(header: Json) -> Json:
            if (chat_id := self._id(header)) and chat_id in chat_ids:
                try:
                    return edit(Entry(chat_id, header, bound_to(header), source))
                except BadJsonError as error:
                    editor.note_damaged(ITEMS, f"{self.key}[{chat_id}]", error)
                    damaged.add(chat_id)
            return header

        def relisted(listing: Json) -> Json:
            headers = list(map(rebound, as_list(dig(listing, self.member))))
            return {**listing, self.member: headers} if headers else listing

        editor.edit_json(ITEMS, self.key, relisted)
        return damaged

    def unite(self, present: Json, incoming: Json) -> Json:
        return unite(present, incoming, self.member)

    def remove(self, editor: RowWriter, chat_ids: Collection[str]) -> None:
        def edit(listing: Json) -> Json:
            lists = {
                name: [each for each in items if (as_text(each) or self._id(each)) not in chat_ids]
                for name, items in as_dict(listing).items()
                if name in (self.member, *_POINTER_LISTS) and isinstance(items, list)
            }
            return {**listing, **lists} if lists else listing

        editor.edit_json(ITEMS, self.key, edit)


class GlobalList(JsonList):
    """Cursor 3.0: one list for all workspaces, whose headers name theirs."""

    attribution = Attribution.GLOBAL_LIST
    is_global = True
    key = "composer.composerHeaders"

    def is_active(self, rows: Rows) -> bool:
        return rows.get(ITEMS, self.key) is not None


class WorkspaceList(JsonList):
    """To Cursor 2.6: a list in each workspace's database."""

    attribution = Attribution.WORKSPACE_LIST
    is_global = False
    key = "composer.composerData"


class ChatTabs(JsonList):
    """2024: the tabs are the index, and hold the messages too."""

    attribution = Attribution.CHAT_TAB
    is_global = False
    format = Format.CHAT_TAB
    key = "workbench.panel.aichat.view.aichat.chatdata"
    member = "tabs"
    id_member = "tabId"


def unbound(header: Json) -> dict[str, Json]:
    """For a workspace's own list, where the place says whose the chat is."""
    return {name: value for name, value in header.items() if name not in _PLACE_MEMBERS}


def pointed_chats(listing: Json) -> list[str]:
    pointers = [item for name in _POINTER_LISTS for item in as_list(dig(listing, name))]
    return list(dict.fromkeys(filter(as_text, pointers)))


def was_upgraded(listing: Json) -> bool:
    """Cursor 3 has opened the workspace, and taken its list away."""
    return bool(dig(listing, "hasMigratedComposerData")) and dig(listing, "allComposers") is None


def unite(present: Json, incoming: Json, member: str = "") -> Json:
    """Lists are joined by id; of other members the destination's stand."""
    if isinstance(present, list) and isinstance(incoming, list):
        offered = {identity(entry): entry for entry in incoming}
        known = {identity(entry) for entry in present}
        kept = [fuller(entry, offered.get(identity(entry), entry)) for entry in present]
        return kept + [entry for entry in incoming if identity(entry) not in known]
    if not isinstance(present, dict) or not isinstance(incoming, dict):
        return present
    united = dict(present)
    for name, value in incoming.items():
        if united.get(name) is None:
            united[name] = value
        elif name in (member, *_UNITED_MEMBERS) or isinstance(dig(value, "conversations"), list):
            united[name] = unite(united[name], value)
    return united


def fuller(present: Json, incoming: Json) -> Json:
    """Of two copies of one chat's entry, the one with more messages, and then the later one.

    If each went on by itself, the other's own messages come after those of the one that is taken.
    """
    if not isinstance(present, dict) or not isinstance(incoming, dict):
        return present
    lesser, taken = sorted(
        (incoming, present), key=lambda entry: (len(records.held_messages(entry)), recency(entry))
    )
    held, own = records.held_messages(taken), []
    known = Counter(map(records.message_hash, held))
    for message in records.held_messages(lesser):
        known[records.message_hash(message)] -= 1
        own += [message] if known[records.message_hash(message)] < 0 else []
    name = next((name for name in records.MESSAGE_ARRAYS[1:] if taken.get(name)), None)
    return {**taken, name: [*held, *own, *taken[name][len(held) :]]} if own and name else taken
