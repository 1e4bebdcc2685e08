"""Reads a chat's record: where its messages are, and the prompt that was typed and not sent.

Newer builds keep it in a row of its own. Older ones keep the same members in the chat's record.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import PureWindowsPath

from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Source
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row, Rows
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig, try_parse

NEWEST_KNOWN_VERSION = 18
MESSAGE_LIST = "fullConversationHeadersOnly"
CONTAINERS = (MESSAGE_LIST, "headerLog", "conversation", "conversationMap")
MESSAGE_LISTS = ("messages", "message", "chat", "content", "items")
"""The names that published notes give a list of messages. No real capture has any of them."""
MESSAGE_ARRAYS = (MESSAGE_LIST, "conversation", "bubbles", "messages")
MESSAGE_MEMBERS = ("conversation", "bubbles", *MESSAGE_LISTS)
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
    *("_v", STATE_MEMBER, "conversationCheckpointLastUpdatedAt"),
    *(*CONTAINERS, *HEADER_MEMBERS, *MESSAGE_LISTS),
)


_ID_MEMBERS = ("composerId", "tabId", "bubbleId", "generationUUID", "workspaceId", "id")
_FIRST_VERSION_WITH_ROWS = 3
_DIFF_ID = re.compile(rb'"diffId":\s*"([^"]+)"')


class LostPage(str):
    """Stands in a message list for a page that can't be read, and says why."""


def has_unknown_version(record: Json) -> bool:
    version = record.get("_v")
    return version is not None and version not in range(1, NEWEST_KNOWN_VERSION + 1)


def loose_message_list(value: Json) -> list[Json] | None:
    """Returns the first array with items under a name in `MESSAGE_LISTS`, or else an empty one."""
    members = (dig(value, name) for name in MESSAGE_LISTS)
    arrays = [member for member in members if isinstance(member, list)]
    return max(arrays, key=bool, default=None)


def is_cursors_own(record: Json) -> bool:
    """Whether the members in `SUMMARY_MEMBERS` show a format that real captures confirm."""
    if any(dig(record, name) for name in CONTAINERS):
        return True
    is_marked = any(dig(record, name) is not None for name in ("_v", MESSAGE_LIST))
    return is_marked and not loose_message_list(record)


def misshapen_member(record: Json) -> str | None:
    """A member that should hold messages, and holds something that we can't read as such."""
    for name, shape in zip(CONTAINERS, (list, dict, list, dict), strict=True):
        if record.get(name) and not isinstance(record[name], shape):
            return name
    return None


def _inline_messages(record: Json) -> list[Json]:
    return as_list(record.get("conversation")) or [*as_dict(record.get("conversationMap")).values()]


def _tab_messages(tab: Json) -> list[Json]:
    """The bubbles of an old chat tab, less the blank draft that ends it."""
    bubbles = as_list(tab.get("bubbles"))
    if bubbles and dig(bubbles[-1], "type") == "user":
        last = bubbles[-1]
        texts = (last.get("text"), last.get("rawText"), dig(last, "delegate", "a"))
        if not any(isinstance(text, str) and text.strip() for text in texts):
            return bubbles[:-1]
    return bubbles


def held_messages(record: Json) -> list[Json]:
    """The messages that sit in a record, a list entry or a tab itself."""
    return _inline_messages(record) or _tab_messages(record) or loose_message_list(record) or []


def _paged_list(database: Rows, table: str, chat_id: str, record: Json) -> list[Json]:
    """The message list joined from its pages."""
    prefix = keys.MESSAGE_PAGE.under(chat_id)
    stored = (database.get(table, key) for key in filter(_is_page, database.keys(table, prefix)))
    pages = {int(row.key[-6:]): row for row in stored if row}
    count = dig(record, "headerLog", "chunkCount")
    if not isinstance(count, int):
        count = max(pages, default=-1) + 1
    headers: list[Json] = []
    previous = -1
    for number in [*sorted(number for number in pages if number < count), count]:
        if number > previous + 1:
            headers.append(LostPage(f"page {previous + 1} of the message list is absent"))
        previous = number
        try:
            page = pages[number].json() if number < count else []
            if not isinstance(page, list):
                raise BadJsonError("not a JSON array")
            headers += page if set(map(type, page)) == {dict} else map(as_dict, page)
        except BadJsonError as error:
            headers.append(LostPage(f"page {number} of the message list is unreadable: {error}"))
    return headers


def _is_page(key: str) -> bool:
    return key[-6:].isascii() and key[-6:].isdigit()


def read_value(row: Row | None, source: Source, warnings: Warnings) -> Json:
    """The object or array in a row. Anything else is named in a warning, and gives None."""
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
    """What tells one entry of a stored list from the others."""
    return next(filter(None, (as_text(dig(item, name)) for name in _ID_MEMBERS)), None)


def message_list(rows: Rows, table: str, chat_id: str, record: Json) -> list[Json]:
    """The entries that name its message rows, in order: the record's own, else its pages'."""
    listed = as_list(record.get(MESSAGE_LIST))
    is_paged = not listed and record.get("headerLog") is not None
    return _paged_list(rows, table, chat_id, record) if is_paged else listed


def has_record(rows: Rows, chat_id: str) -> bool:
    record = rows.get(DISK_KV, keys.RECORD.key(chat_id))
    return record is not None and not record.is_null


def diff_keys(chat_id: str, record: Row) -> set[str]:
    """Returns the keys of the code blocks' diffs that a chat's record names."""
    names = _DIFF_ID.findall(record.value or b"")
    return {keys.CODE_BLOCK_DIFF.key(chat_id, jsontext.to_text(name)) for name in names}


def message_id(entry: Json) -> str | None:
    return as_text(dig(entry, "bubbleId"))


def list_entry(name: str | None, message: Json) -> dict[str, Json]:
    return {"bubbleId": name, "type": 1 if dig(message, "type") == 1 else 2}


def message_identity(message: Json, place: int) -> str:
    """One with no id is known by its place and text."""
    said = dig(message, "text") or dig(message, "content")
    return message_id(message) or as_text(dig(message, "id")) or f"{place}:{said}"


def is_same_message(*messages: Json) -> bool:
    """Links apart."""
    said = [(entry_id(m), dig(m, "type"), dig(m, "text"), dig(m, "rawText")) for m in messages]
    return said.count(said[0]) == len(said)


def made_record(chat_id: str, header: Json) -> dict[str, Json]:
    known = {name: header[name] for name in HEADER_MEMBERS if name in header}
    return {"_v": _FIRST_VERSION_WITH_ROWS, "composerId": chat_id, **known, "conversationMap": {}}


def with_list(record: Json, entries: list[Json]) -> dict[str, Json]:
    """A list in the record is read before any page, in every version that has pages."""
    return {**record, MESSAGE_LIST: entries}


def extended(record: Json, listed: list[Json], later: list[Json]) -> dict[str, Json]:
    """Returns `record` with the entries `later` after those `listed`, or after its own messages."""
    held = [list_entry(message_id(message), message) for message in held_messages(record)]
    return with_list(record, [*(listed or held), *later])


def is_damaged(row: Row) -> bool:
    """Whether a row that should hold a JSON object or array holds something else."""
    family = keys.family_of(row.key)
    if family is None or not family.has_links:
        return False
    return not isinstance(jsontext.try_parse(row.value), dict | list)


def check_value(row: Row, source: Source, warnings: Warnings) -> None:
    """Warn as `read_value` does, without building the value."""
    try:
        if not row.is_null:
            jsontext.check_structure(row.data())
    except BadJsonError as error:
        warnings.add(f"Skipped {source}: {error}.")


def identity(entry: Json) -> str:
    return entry_id(entry) or jsontext.dumps(entry)


def message_hash(message: Json) -> int:
    return hash(entry_id(message) or jsontext.dumps([dig(message, n) for n in ("text", "rawText")]))


def count_prompts(entries: Sequence[Json]) -> int:
    """Among messages, or the entries that list them."""
    objects = [each for each in entries if type(each) is dict]
    kinds, roles = ([*map(dict.get, objects, repeat(name))] for name in ("type", "role"))
    if "user" in roles:
        kinds = [role if role == "user" else kind for kind, role in zip(kinds, roles, strict=True)]
    return kinds.count(1) + kinds.count("user")


DRAFT_MEMBERS = ("text", "richText")
_DRAFT_ATTACHMENTS = "context"


def unsent_text(value: Json) -> str:
    """Returns the draft in a parsed draft row or record, or "" if it has none."""
    plain = (as_text(dig(value, "text")) or "").strip()
    rich = dig(value, "richText")
    return plain or "".join(_words_in(try_parse(rich) if as_text(rich) else rich)).strip()


def _words_in(document: Json) -> Iterator[str]:
    """Yields the texts in the tree that the prompt's editor keeps, which is there even if empty."""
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
    """Whether putting `new` in the place of `old` would drop typed words or a pasted image."""
    return unsent_text(old) not in unsent_text(new) or not _pasted(old) <= _pasted(new)


def _pasted(record: Json) -> set[str]:
    """Returns the file names of the images that are attached to a record's draft."""
    images = as_list(dig(record, _DRAFT_ATTACHMENTS, "selectedImages"))
    return {PureWindowsPath(as_text(dig(image, "path")) or "").name for image in images}


def with_draft_of(record: Json, other: Json) -> dict[str, Json]:
    """Returns `record` with the draft that `other` holds, in place of its own."""
    kept = {name: value for name, value in record.items() if name not in DRAFT_MEMBERS}
    members = (*DRAFT_MEMBERS, _DRAFT_ATTACHMENTS)
    return kept | {name: other[name] for name in members if name in other}
