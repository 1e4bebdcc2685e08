"""Tells from a chat's record where its messages are."""

from cursorkit.history.families import MESSAGE_PAGE
from cursorkit.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig
from cursorkit.storage.database import Database

NEWEST_KNOWN_VERSION = 18
MESSAGE_LIST = "fullConversationHeadersOnly"
CONTAINERS = (MESSAGE_LIST, "headerLog", "conversation", "conversationMap")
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
SUMMARY_MEMBERS = ("_v", *CONTAINERS, *HEADER_MEMBERS)


def has_unknown_version(record: Json) -> bool:
    version = record.get("_v")
    return version is not None and version not in range(1, NEWEST_KNOWN_VERSION + 1)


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


def paged_headers(database: Database, table: str, chat_id: str, record: Json) -> list[Json]:
    """The message list joined from its pages. A string stands for a page that is lost."""
    prefix = f"{MESSAGE_PAGE}{chat_id}:"
    pages = {int(row.key[-6:]): row for row in database.rows(table, prefix) if _is_page(row.key)}
    count = dig(record, "headerLog", "chunkCount")
    if not isinstance(count, int):
        count = max(pages, default=-1) + 1
    headers: list[Json] = []
    previous = -1
    for number in [*sorted(number for number in pages if number < count), count]:
        if number > previous + 1:
            headers.append(f"page {previous + 1} of the message list is absent")
        previous = number
        try:
            headers += filter(as_dict, as_list(pages[number].json())) if number < count else []
        except BadJsonError as error:
            headers.append(f"page {number} of the message list is unreadable: {error}")
    return headers


def _is_page(key: str) -> bool:
    return key[-6:].isascii() and key[-6:].isdigit()


def child_ids(header: Json) -> list[str]:
    lists = (as_list(header.get(name)) for name in ("subagentComposerIds", "subComposerIds"))
    return [child for children in lists for child in children if as_text(child)]
