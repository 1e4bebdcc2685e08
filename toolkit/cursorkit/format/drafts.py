"""Finds the prompt that was typed in a chat and not sent yet.

Newer builds keep it in a row of its own. Older ones keep the same members in the chat's record.
"""

from collections.abc import Iterator

from cursorkit.format import keys
from cursorkit.format.tables import DISK_KV
from cursorkit.sqlite.rows import Rows
from cursorkit.text.jsontext import Json, as_list, as_text, dig, try_parse

DRAFT_MEMBERS = ("text", "richText")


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
    """Whether putting `new` in the place of `old` would drop words that were typed."""
    return unsent_text(old) not in unsent_text(new)


def with_draft_of(record: Json, other: Json) -> dict[str, Json]:
    """Returns `record` with the draft that `other` holds, in place of its own."""
    kept = {name: value for name, value in record.items() if name not in DRAFT_MEMBERS}
    return kept | {name: other[name] for name in DRAFT_MEMBERS if name in other}
