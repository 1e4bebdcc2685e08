"""Reads and builds a chat's record: its list of messages, and the draft that was never sent.

The record is the JSON object that describes one chat. Depending on Cursor's version, it holds the
messages, lists their rows, or refers to pages that list them. Newer versions keep the draft in a
row of its own, and older ones keep the same members in the record.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import PureWindowsPath

from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Source
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row, Rows, text_row
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig, try_parse

NEWEST_KNOWN_VERSION = 18
MESSAGE_LIST = "fullConversationHeadersOnly"
CONTAINERS = (MESSAGE_LIST, "headerLog", "conversation", "conversationMap")
"""The members of a record that hold its messages, list them, or refer to the pages that do."""
UNCONFIRMED_LISTS = ("messages", "message", "chat", "content", "items")
"""The names that published notes give a list of messages. No real data has shown any of them."""
MESSAGE_ARRAYS = (MESSAGE_LIST, "conversation", "bubbles", "messages")
MESSAGE_MEMBERS = ("conversation", "bubbles", *UNCONFIRMED_LISTS)
HEADER_MEMBERS = (
    "name",
    "createdAt",
    "lastUpdatedAt",
    "isArchived",
    "workspaceIdentifier",
    "subagentInfo",
    "subagentComposerIds",
    "subComposerIds",
)
STATE_MEMBER = "conversationState"
SUMMARY_MEMBERS = (
    "_v",
    STATE_MEMBER,
    "conversationCheckpointLastUpdatedAt",
    *CONTAINERS,
    *HEADER_MEMBERS,
    *UNCONFIRMED_LISTS,
)
"""The members that are enough to describe a chat without parsing its whole record."""

_ID_MEMBERS = ("composerId", "tabId", "bubbleId", "generationUUID", "workspaceId", "id")
_FIRST_VERSION_WITH_ROWS = 3
_DIFF_ID = re.compile(rb'"diffId":\s*"([^"]+)"')

DRAFT_MEMBERS = ("text", "richText")
_DRAFT_ATTACHMENTS = "context"


class LostPage(str):
    """Stands in a message list for a page of it that can't be read. The string says why."""


def has_unknown_version(record: Json) -> bool:
    """Returns True if a record states a format version (`_v`) that cursorkit does not know."""
    version = record.get("_v")
    return version is not None and version not in range(1, NEWEST_KNOWN_VERSION + 1)


def loose_message_list(value: Json) -> list[Json] | None:
    """Returns the first non-empty array under a name in `UNCONFIRMED_LISTS`.

    If all such arrays are empty it returns an empty one, and if there are none it returns None.
    """
    members = (dig(value, name) for name in UNCONFIRMED_LISTS)
    arrays = [member for member in members if isinstance(member, list)]
    return max(arrays, key=bool, default=None)


def has_confirmed_format(record: Json) -> bool:
    """Returns True if a record has a format that real Cursor data confirms.

    Only the members in `SUMMARY_MEMBERS` are needed.
    """
    if any(dig(record, name) for name in CONTAINERS):
        return True
    has_known_member = any(dig(record, name) is not None for name in ("_v", MESSAGE_LIST))
    return has_known_member and not loose_message_list(record)


def misshapen_member(record: Json) -> str | None:
    """Returns the name of a record's member that should hold messages but has the wrong type."""
    for name, shape in zip(CONTAINERS, (list, dict, list, dict), strict=True):
        if record.get(name) and not isinstance(record[name], shape):
            return name
    return None


def _inline_messages(record: Json) -> list[Json]:
    """Returns the messages in a record's `conversation` array, or else in its `conversationMap`."""
    return as_list(record.get("conversation")) or [*as_dict(record.get("conversationMap")).values()]


def _tab_messages(tab: Json) -> list[Json]:
    """Returns the messages of an old chat tab, without the blank draft that ends it."""
    bubbles = as_list(tab.get("bubbles"))
    if bubbles and dig(bubbles[-1], "type") == "user":
        last = bubbles[-1]
        texts = (last.get("text"), last.get("rawText"), dig(last, "delegate", "a"))
        if not any(isinstance(text, str) and text.strip() for text in texts):
            return bubbles[:-1]
    return bubbles


def embedded_messages(record: Json) -> list[Json]:
    """Returns the messages that are stored inside a record, an index entry or a chat tab itself."""
    return _inline_messages(record) or _tab_messages(record) or loose_message_list(record) or []


def _paged_list(database: Rows, table: str, chat_id: str, record: Json) -> list[Json]:
    """Joins the pages of a chat's message list. A `LostPage` stands in for lost pages."""
    prefix = keys.MESSAGE_PAGE.under(chat_id)
    page_keys = filter(_is_page_key, database.keys(table, prefix))
    rows = (database.get(table, key) for key in page_keys)
    pages = {int(row.key[-6:]): row for row in rows if row}
    count = dig(record, "headerLog", "chunkCount")
    if not isinstance(count, int):
        count = max(pages, default=-1) + 1
    entries: list[Json] = []
    expected = 0
    for number in sorted(number for number in pages if number < count):
        if number > expected:
            entries.append(LostPage(f"page {expected} of the message list is absent"))
        expected = number + 1
        try:
            page = pages[number].json()
            if not isinstance(page, list):
                raise BadJsonError("not a JSON array")
            has_only_objects = set(map(type, page)) == {dict}
            entries += page if has_only_objects else map(as_dict, page)
        except BadJsonError as error:
            entries.append(LostPage(f"page {number} of the message list is unreadable: {error}"))
    if count > expected:
        entries.append(LostPage(f"page {expected} of the message list is absent"))
    return entries


def _is_page_key(key: str) -> bool:
    """Returns True if a key ends in a six-digit page number."""
    return key[-6:].isascii() and key[-6:].isdigit()


def read_value(row: Row | None, source: Source, warnings: Warnings) -> Json:
    """Returns the JSON object or array in a row, or None. A damaged value also adds a warning."""
    if row is None or row.is_null:
        return None
    try:
        value = row.json()
        if not isinstance(value, dict | list):
            raise BadJsonError("not a JSON object or array")
    except BadJsonError as error:
        warnings.add(f"Skipped {source}: {error}.")
        return None
    return value


def entry_id(item: Json) -> str | None:
    """Returns the id of an entry in any of Cursor's stored lists, or None if it has no id."""
    for name in _ID_MEMBERS:
        if stored_id := as_text(dig(item, name)):
            return stored_id
    return None


def message_list(rows: Rows, table: str, chat_id: str, record: Json) -> list[Json]:
    """Returns the entries that list a chat's message rows in order, from its record or pages."""
    listed = as_list(record.get(MESSAGE_LIST))
    is_paged = not listed and record.get("headerLog") is not None
    return _paged_list(rows, table, chat_id, record) if is_paged else listed


def has_record(rows: Rows, chat_id: str) -> bool:
    """Returns True if a database has a record row for a chat, with a value that is not NULL."""
    record = rows.get(DISK_KV, keys.RECORD.key(chat_id))
    return record is not None and not record.is_null


def diff_keys(chat_id: str, record: Row) -> set[str]:
    """Returns the keys of the code blocks' diffs that a chat's record names."""
    diff_ids = _DIFF_ID.findall(record.value or b"")
    return {keys.CODE_BLOCK_DIFF.key(chat_id, jsontext.to_text(diff_id)) for diff_id in diff_ids}


def message_id(entry: Json) -> str | None:
    """Returns the `bubbleId` of a message, or of its entry in a message list."""
    return as_text(dig(entry, "bubbleId"))


def list_entry(name: str | None, message: Json) -> dict[str, Json]:
    """Builds a message's entry for a record's message list. Type 1 is a prompt, and 2 an answer."""
    return {"bubbleId": name, "type": 1 if dig(message, "type") == 1 else 2}


def message_identity(message: Json, place: int) -> str:
    """Returns a key that identifies a message: its id, or else its position and its text."""
    text = dig(message, "text") or dig(message, "content")
    return message_id(message) or as_text(dig(message, "id")) or f"{place}:{text}"


def is_same_message(*messages: Json) -> bool:
    """Returns True if stored messages all have the same id, type and text. Links may differ."""
    essentials = [
        (entry_id(message), dig(message, "type"), dig(message, "text"), dig(message, "rawText"))
        for message in messages
    ]
    return essentials.count(essentials[0]) == len(essentials)


def build_record(chat_id: str, header: Json) -> dict[str, Json]:
    """Builds a minimal record, with no messages, from a chat's index header."""
    copied = {name: header[name] for name in HEADER_MEMBERS if name in header}
    return {"_v": _FIRST_VERSION_WITH_ROWS, "composerId": chat_id, **copied, "conversationMap": {}}


def with_list(record: Json, entries: list[Json]) -> dict[str, Json]:
    """Returns a copy of a record that has `entries` as its message list.

    Cursor reads a list in the record before any page, in every version that has pages.
    """
    return {**record, MESSAGE_LIST: entries}


def extended(record: Json, listed: list[Json], later: list[Json]) -> dict[str, Json]:
    """Returns a copy of a record whose message list is `listed` followed by `later`.

    If `listed` is empty, the list starts with the messages that the record itself holds.
    """
    inline_entries = [
        list_entry(message_id(message), message) for message in embedded_messages(record)
    ]
    return with_list(record, [*(listed or inline_entries), *later])


def is_damaged(row: Row) -> bool:
    """Returns True if a row that should hold a JSON object or array holds something else."""
    family = keys.family_of(row.key)
    if family is None or not family.has_links:
        return False
    try:
        jsontext.check_structure(row.value or b"")
    except BadJsonError:
        return True
    return False


def warn_if_damaged(row: Row, source: Source, warnings: Warnings) -> None:
    """Adds a warning unless a row holds a JSON object, an array or NULL. It builds no value."""
    try:
        if not row.is_null:
            jsontext.check_structure(row.data())
    except BadJsonError as error:
        warnings.add(f"Skipped {source}: {error}.")


def identity(entry: Json) -> str:
    """Returns a key that identifies an entry of a stored list: its id, or else its whole JSON."""
    return entry_id(entry) or jsontext.dumps(entry)


def message_hash(message: Json) -> int:
    """Hashes a stored message by its id, or if it has none by its text."""
    if stored_id := entry_id(message):
        return hash(stored_id)
    return hash(jsontext.dumps([dig(message, "text"), dig(message, "rawText")]))


def count_prompts(entries: Sequence[Json]) -> int:
    """Counts the user's prompts among stored messages, or among the entries that list them."""
    objects = [entry for entry in entries if type(entry) is dict]
    kinds = list(map(dict.get, objects, repeat("type")))
    roles = list(map(dict.get, objects, repeat("role")))
    if "user" in roles:
        kinds = [role if role == "user" else kind for kind, role in zip(kinds, roles, strict=True)]
    return kinds.count(1) + kinds.count("user")


def unsent_text(value: Json) -> str:
    """Returns the draft in a parsed draft row or record, or "" if it has none."""
    plain = (as_text(dig(value, "text")) or "").strip()
    if plain:
        return plain
    rich = dig(value, "richText")
    document = try_parse(rich) if as_text(rich) else rich
    return "".join(_rich_text_pieces(document)).strip()


def lost_draft(old: Row, new: Row | None) -> Row | None:
    """Returns a row with only a record's or a draft's unsent text, if the new value lacks that."""
    text = unsent_text(try_parse(old.value))
    if not text or text in unsent_text(try_parse(new and new.value)):
        return None
    return text_row(old.key, {"text": text})


def _rich_text_pieces(document: Json) -> Iterator[str]:
    """Yields the texts in a rich-text tree, which the prompt box stores even when it is empty."""
    pending = [dig(document, "root") or document]
    while pending:
        node = pending.pop()
        yield as_text(dig(node, "text")) or ""
        pending += reversed(as_list(dig(node, "children")) or as_list(dig(node, "content")))


def drafts_of(rows: Rows | None, chat_id: str, record: Json) -> set[str]:
    """Returns the unsent texts in a chat's draft row and in its record."""
    row = rows.get(DISK_KV, keys.DRAFT.key(chat_id)) if rows else None
    texts = {unsent_text(record), unsent_text(try_parse(row and row.value))}
    return texts - {""}


def loses_draft(old: Json, new: Json) -> bool:
    """Returns True if replacing the draft in `old` with `new` drops text or a pasted image."""
    if unsent_text(old) not in unsent_text(new):
        return True
    return not _pasted_images(old) <= _pasted_images(new)


def _pasted_images(record: Json) -> set[str]:
    """Returns the file names of the images that are attached to a record's draft."""
    images = as_list(dig(record, _DRAFT_ATTACHMENTS, "selectedImages"))
    return {PureWindowsPath(as_text(dig(image, "path")) or "").name for image in images}


def with_draft_of(record: Json, other: Json) -> dict[str, Json]:
    """Returns `record` with the draft that `other` holds, in place of its own."""
    kept = {name: value for name, value in record.items() if name not in DRAFT_MEMBERS}
    members = (*DRAFT_MEMBERS, _DRAFT_ATTACHMENTS)
    return kept | {name: other[name] for name in members if name in other}


def masked_mark(chat_id: str) -> Row:
    """Returns the row which says that a chat has been through a redacted archive."""
    return text_row(keys.MASKED.key(chat_id), True)
