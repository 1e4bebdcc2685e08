"""Searches titles, messages and tool text, and cuts a snippet for each hit."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.matching_rows import Candidates, find_candidates
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import in_reading_order, shares_a_row
from cursorkit.commands.search.patterns import Pattern, Span, compile_pattern
from cursorkit.commands.search.prefilter import Prefilter
from cursorkit.format.model import Conversation, Message
from cursorkit.format.tool_text import tool_strings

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
    """`title`, `text`, `thinking`, `tool` or `code`."""
    snippet: str
    start: int
    end: int
    """The hit is `snippet[start:end]`, counted in code points."""


@dataclass(frozen=True)
class SearchResult:
    """The matches, the newest chat's first. With no limit they are found as they are taken."""

    matches: Iterable[SearchMatch]
    truncated: bool
    """There are more matches than the limit."""


def search_chats(
    profile: Profile,
    text: str,
    chosen: ChatFilter = EVERY_CHAT,
    *,
    regex: bool = False,
    limit: int | None = None,
) -> SearchResult:
    """Find text in titles, messages, thinking, tool calls and code, in any letter case."""
    matches = _matches(profile, compile_pattern(text, regex=regex), chosen)
    if limit is None:
        return SearchResult(matches, truncated=False)
    return SearchResult(list(islice(matches, limit)), next(matches, None) is not None)


def _matches(profile: Profile, pattern: Pattern, chosen: ChatFilter) -> Iterator[SearchMatch]:
    chats, prefilter = chosen.select(profile.catalog), Prefilter(pattern.required)
    candidates = find_candidates(profile, chats, prefilter.passes if prefilter.is_useful else None)
    searcher = _Searcher(profile, pattern, candidates)
    sharing = in_reading_order(filter(shares_a_row, chats))
    early = {chat.id: list(searcher.matches(chat)) for chat in sharing}
    for chat in chats:
        yield from early.pop(chat.id) if chat.id in early else searcher.matches(chat)


class _Searcher:
    def __init__(self, profile: Profile, pattern: Pattern, candidates: Candidates) -> None:
        self._profile = profile
        self._pattern = pattern
        self._candidates = candidates

    def matches(self, chat: Conversation) -> Iterator[SearchMatch]:
        if chat.title and (span := self._pattern.find(chat.title)):
            yield self._match(chat, None, "title", chat.title, span)
        if not self._candidates.includes(chat.id):
            return
        for message in self._profile.chats.messages(chat, self._candidates.rows_of(chat.id)):
            if message.gap:
                self._profile.warnings.add(
                    f"Chat {chat.id} has messages that can't be searched. `show` marks each."
                )
            for field, text in _texts(message):
                if text and (span := self._pattern.find(text)):
                    yield self._match(chat, message, field, text, span)
                    break

    def _match(
        self, chat: Conversation, message: Message | None, field: str, text: str, span: Span
    ) -> SearchMatch:
        return SearchMatch(
            chat.id,
            chat.title,
            chat.workspace_id,
            self._profile.catalog.display(chat.location),
            message.id if message else None,
            message.position + 1 if message else None,
            message.role if message else None,
            message.created_at if message else None,
            field,
            *_snippet(text, *span),
        )


def _texts(message: Message) -> Iterator[tuple[str, str]]:
    yield "text", message.text
    yield "thinking", message.thinking
    for call in message.tool_calls:
        for text in tool_strings(call):
            yield "tool", text
    for block in message.code_blocks:
        yield "code", block.content


def _snippet(text: str, start: int, end: int) -> tuple[str, int, int]:
    end = min(end, start + _LONGEST_MATCH)
    before = _SPACES.sub(" ", text[max(start - _CONTEXT, 0) : start]).lstrip()
    after = _SPACES.sub(" ", text[end : end + _CONTEXT]).rstrip()
    before = "..." + before if start > _CONTEXT else before
    after += "..." if end + _CONTEXT < len(text) else ""
    return before + text[start:end] + after, len(before), len(before) + end - start
