"""Finds a pattern in a chat's title and messages, and cuts a snippet for each hit."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from cursorkit.chats.scan import SearchCandidates
from cursorkit.chats.store import ChatStore
from cursorkit.commands.search.patterns import Pattern, Span
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.messages.tool_outline import tool_strings
from cursorkit.format.model import Conversation, Message
from cursorkit.secrets.redaction import Redactor

_CONTEXT = 50
_LONGEST_MATCH = 200
_SPACES = re.compile(r"\s+")


@dataclass(frozen=True, slots=True)
class SearchMatch:
    """The first hit in a title or in one message."""

    conversation_id: str
    title: str | None
    workspace_id: str | None
    location: str | None
    message_id: str | None
    position: int | None
    """The message's number in `show`. None for a title."""
    role: str | None
    created_at: datetime | None
    field: str
    """`title`, `text`, `thinking`, `tool`, `code`, `context` or `error`."""
    snippet: str
    start: int
    end: int
    """The hit is `snippet[start:end]`, counted in code points."""
    updated_at: datetime | None = None
    """The chat's last activity."""
    copy: int = 1
    """Which of the chat's copies has the message."""


class TextHit(NamedTuple):
    """The text of a title or a message that holds the most of the patterns."""

    chat: Conversation
    message: Message | None
    field: str
    text: str
    pattern: Pattern
    span: Span
    together: int
    """How many of the patterns that text holds."""
    found: frozenset[int]
    """Those that any text of the message holds."""


def snippet_of(text: str, pattern: Pattern, span: Span, redacted: Redactor) -> tuple[str, int, int]:
    """Masked first and cut afterwards, since half a secret would match no rule."""
    if (masked := redacted(text)) != text:
        hidden = max(masked.find(HIDDEN), 0)
        text, span = masked, pattern.find(masked) or (hidden, hidden + len(HIDDEN))
    start, end = span[0], min(span[1], span[0] + _LONGEST_MATCH)
    before = _SPACES.sub(" ", text[max(start - _CONTEXT, 0) : start]).lstrip()
    after = _SPACES.sub(" ", text[end : end + _CONTEXT]).rstrip()
    before = "..." + before if start > _CONTEXT else before
    after += "..." if end + _CONTEXT < len(text) else ""
    return before + text[start:end] + after, len(before), len(before) + end - start


@dataclass
class Searcher:
    store: ChatStore
    patterns: Sequence[Pattern]
    candidates: SearchCandidates
    redacted: Redactor

    def hits(self, chat: Conversation) -> Iterator[TextHit]:
        """In every copy that has something of its own. What two of them share comes once."""
        if (
            chat.title
            and chat.is_named
            and (hit := self._best(chat, None, [("title", chat.title)]))
        ):
            yield hit
        earlier: Counter[int] = Counter()
        versions = chat.distinct_versions
        if len(versions) == 1:
            yield from self._in_messages(versions[0], is_one_of_several=False)
            return
        for version in versions:
            seen: Counter[int] = Counter()
            for hit in self._in_messages(version, is_one_of_several=True):
                seen[mark := hash(hit.text.strip())] += 1
                if seen[mark] > earlier[mark]:
                    yield hit
            earlier |= seen

    def _in_messages(self, chat: Conversation, is_one_of_several: bool) -> Iterator[TextHit]:
        if not (is_one_of_several or self.candidates.includes(chat.id)):
            return
        rows = None if is_one_of_several else self.candidates.rows_of(chat.id)
        for message in self.store.messages(chat, rows):
            if message.gap:
                self.store.warnings.add(
                    f"Chat {chat.id} has messages that can't be searched. `show` marks each."
                )
            if hit := self._best(chat, message, _texts(message)):
                yield hit

    def _best(
        self, chat: Conversation, message: Message | None, texts: Iterable[tuple[str, str]]
    ) -> TextHit | None:
        best, found = None, frozenset[int]()
        for field, text in texts:
            spans = {
                n: s for n, each in enumerate(self.patterns) if text and (s := each.find(text))
            }
            found = found.union(spans)
            if len(spans) > (best.together if best else 0):
                first = min(spans, key=spans.__getitem__)
                best = TextHit(
                    chat,
                    message,
                    field,
                    text,
                    self.patterns[first],
                    spans[first],
                    len(spans),
                    found,
                )
            if len(spans) == len(self.patterns):
                break
        return best and best._replace(found=found)

    def match(self, hit: TextHit) -> SearchMatch:
        chat, message = hit.chat, hit.message
        return SearchMatch(
            chat.id,
            self.redacted(chat.title),
            chat.workspace_id,
            self.redacted(self.store.catalog.display(chat.location)),
            message.id if message else None,
            message.position + 1 if message else None,
            message.role if message else None,
            message.created_at if message else None,
            hit.field,
            *snippet_of(hit.text, hit.pattern, hit.span, self.redacted),
            chat.updated_at or chat.created_at,
            chat.copy_number,
        )


def _texts(message: Message) -> Iterator[tuple[str, str]]:
    yield "text", message.text
    yield "thinking", message.thinking
    for call in message.tool_calls:
        for text in tool_strings(call):
            yield "tool", text
    for block in message.code_blocks:
        yield "code", block.content
    yield "context", message.context
    yield "error", message.error or ""
