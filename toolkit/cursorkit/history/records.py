"""Tells from a chat's record where its messages are."""

from cursorkit.history.fallback import MESSAGE_LISTS, message_list
from cursorkit.history.families import MESSAGE_PAGE
from cursorkit.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig
from cursorkit.storage.database import Rows

NEWEST_KNOWN_VERSION = 18
MESSAGE_LIST = "fullConversationHeadersOnly"
CONTAINERS = (MESSAGE_LIST, "headerLog", "conversation", "conversationMap")
MESSAGE_ARRAYS = (MESSAGE_LIST, "conversation", "bubbles", "messages")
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
SUMMARY_MEMBERS = ("_v", *CONTAINERS, *HEADER_MEMBERS, *MESSAGE_LISTS)


class LostPage(str):
    """Stands in a message list for a page that can't be read, and says why."""


def has_unknown_version(record: Json) -> bool:
    version = record.get("_v")
    return version is not None and version not in range(1, NEWEST_KNOWN_VERSION + 1)


def is_cursors_own(record: Json) -> bool:
    """Whether the members in `SUMMARY_MEMBERS` show a format that real captures confirm."""
    if any(dig(record, name) for name in CONTAINERS):
        return True
    is_marked = any(dig(record, name) is not None for name in ("_v", MESSAGE_LIST))
    return is_marked and not message_list(record)


def misshapen_member(record: Json) -> str | None:
    """A member that should hold messages, and holds something that we can't read as such."""
    for name, shape in zip(CONTAINERS, (list, dict, list, dict), strict=True):
        if record.get(name) and not isinstance(record[name], shape):
            return name
    return None


def inline_messages(record: Json) -> list[Json]:
    return as_list(record.get("conversation")) or [*as_dict(record.get("conversationMap")).values()]


def tab_messages(tab: Json) -> list[Json]:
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
    return inline_messages(record) or tab_messages(record) or message_list(record) or []


def paged_headers(database: Rows, table: str, chat_id: str, record: Json) -> list[Json]:
    """The message list joined from its pages."""
    prefix = f"{MESSAGE_PAGE}{chat_id}:"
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
            headers += map(as_dict, page)
        except BadJsonError as error:
            headers.append(LostPage(f"page {number} of the message list is unreadable: {error}"))
    return headers


def _is_page(key: str) -> bool:
    return key[-6:].isascii() and key[-6:].isdigit()


def child_ids(header: Json) -> list[str]:
    lists = (as_list(header.get(name)) for name in ("subagentComposerIds", "subComposerIds"))
    return [child for children in lists for child in children if as_text(child)]
