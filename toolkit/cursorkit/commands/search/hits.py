"""Finds a pattern in a chat or in the other stored text, and cuts a snippet for each hit."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import SearchCandidates, stored_texts
from cursorkit.chats.store import ChatStore
from cursorkit.commands.search.patterns import Pattern, Prefilter, Span
from cursorkit.format.configuration.secret_members import (
    HIDDEN,
    is_secret_member,
    names_secret_member,
)
from cursorkit.format.messages.texts import TextPlace, texts_in
from cursorkit.format.messages.tool_outline import tool_strings
from cursorkit.format.model import Conversation, Message, Source
from cursorkit.secrets.redaction import Redactor

_CONTEXT_LENGTH = 50  # the characters that a snippet shows on each side of a hit
_LONGEST_MATCH = 200
_SPACES = re.compile(r"\s+")


@dataclass(frozen=True, slots=True)
class SearchMatch:
    """Describes the first hit in a chat's title or in one message."""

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
    """Where the hit is: `title`, `text`, `thinking`, `tool`, `code`, `context` or `error`."""
    snippet: str
    start: int
    end: int
    """The hit is `snippet[start:end]`, counted in code points."""
    updated_at: datetime | None = None
    """The time of the chat's last activity."""
    copy: int = 1
    """Which of the chat's copies has the message."""
    archived: str | None = None
    """For a pruned chat, the archive that it is read from and the command that brings it back."""


class TextHit(NamedTuple):
    """Holds the text of a title or a message in which the most patterns were found."""

    chat: Conversation
    message: Message | None
    """None for a hit in the title."""
    field: str
    text: str
    pattern: Pattern
    """The pattern that occurs first in `text`, at `span`."""
    span: Span
    patterns_in_text: int
    """How many of the patterns `text` holds."""
    patterns_in_message: frozenset[int]
    """The indexes of the patterns that any text of the message holds."""


def snippet_of(text: str, pattern: Pattern, span: Span, redactor: Redactor) -> tuple[str, int, int]:
    """Returns a hit with some text around it, and the hit's start and end in that snippet.

    The text is masked first and cut afterwards, since half a secret would match no rule.
    """
    masked = redactor(text)
    if masked != text:
        # If masking hid the hit itself, the snippet shows the first mask instead.
        mask_start = max(masked.find(HIDDEN), 0)
        text = masked
        span = pattern.find(masked) or (mask_start, mask_start + len(HIDDEN))
    start = span[0]
    end = min(span[1], start + _LONGEST_MATCH)
    before = _SPACES.sub(" ", text[max(start - _CONTEXT_LENGTH, 0) : start]).lstrip()
    after = _SPACES.sub(" ", text[end : end + _CONTEXT_LENGTH]).rstrip()
    if start > _CONTEXT_LENGTH:
        before = "..." + before
    if end + _CONTEXT_LENGTH < len(text):
        after += "..."
    return before + text[start:end] + after, len(before), len(before) + end - start


@dataclass
class Searcher:
    """Searches one chat at a time, and reads only the messages that may hold a match."""

    store: ChatStore
    patterns: Sequence[Pattern]
    candidates: SearchCandidates
    redactor: Redactor

    def hits(self, chat: Conversation) -> Iterator[TextHit]:
        """Yields a hit for a chat's title and for each message, where they hold any pattern.

        Every distinct copy of the chat is searched. A hit that two copies share comes once.
        """
        if chat.title and chat.is_named:
            title_hit = self._best_hit(chat, None, [("title", chat.title)])
            if title_hit:
                yield title_hit
        copies = chat.distinct_versions
        if len(copies) == 1:
            yield from self._message_hits(copies[0], is_one_of_several=False)
            return
        in_earlier_copies: Counter[int] = Counter()
        for copy in copies:
            in_this_copy: Counter[int] = Counter()
            for hit in self._message_hits(copy, is_one_of_several=True):
                text_hash = hash(hit.text.strip())
                in_this_copy[text_hash] += 1
                if in_this_copy[text_hash] > in_earlier_copies[text_hash]:
                    yield hit
            in_earlier_copies |= in_this_copy  # keeps the higher count of each text

    def _message_hits(self, chat: Conversation, is_one_of_several: bool) -> Iterator[TextHit]:
        """Yields the hits in the messages of one copy of a chat.

        One of several copies is read in full. Of an only copy, just the candidate rows are read.
        """
        if not (is_one_of_several or self.candidates.includes(chat.id)):
            return
        rows = None if is_one_of_several else self.candidates.rows_of(chat.id)
        for message in self.store.messages(chat, rows):
            if message.gap:
                self.store.warnings.add(
                    f"Chat {chat.id} has messages that can't be searched. `show` marks each."
                )
            if hit := self._best_hit(chat, message, _searchable_texts(message)):
                yield hit

    def _best_hit(
        self, chat: Conversation, message: Message | None, texts: Iterable[tuple[str, str]]
    ) -> TextHit | None:
        """Returns a hit for the first of the texts that holds the most patterns, or None."""
        best = None
        patterns_in_message: frozenset[int] = frozenset()
        for field, text in texts:
            spans = {
                index: span
                for index, pattern in enumerate(self.patterns)
                if text and (span := pattern.find(text))
            }
            patterns_in_message = patterns_in_message.union(spans)
            most_so_far = best.patterns_in_text if best else 0
            if len(spans) > most_so_far:
                earliest = min(spans, key=spans.__getitem__)
                best = TextHit(
                    chat,
                    message,
                    field,
                    text,
                    self.patterns[earliest],
                    spans[earliest],
                    len(spans),
                    patterns_in_message,
                )
            if len(spans) == len(self.patterns):
                break
        if best is None:
            return None
        return best._replace(patterns_in_message=patterns_in_message)

    def to_match(self, hit: TextHit) -> SearchMatch:
        """Turns a hit into a search result with a snippet, redacted if that was asked for."""
        chat = hit.chat
        message = hit.message
        return SearchMatch(
            chat.id,
            self.redactor(chat.title),
            chat.workspace_id,
            self.redactor(self.store.catalog.display(chat.location)),
            message.id if message else None,
            message.position + 1 if message else None,
            message.role if message else None,
            message.created_at if message else None,
            hit.field,
            *snippet_of(hit.text, hit.pattern, hit.span, self.redactor),
            chat.updated_at or chat.created_at,
            chat.copy_number,
        )


def _searchable_texts(message: Message) -> Iterator[tuple[str, str]]:
    """Yields each text of a message that is searched, after the name of its field."""
    yield "text", message.text
    yield "thinking", message.thinking
    for call in message.tool_calls:
        for text in tool_strings(call):
            yield "tool", text
    for block in message.code_blocks:
        yield "code", block.content
    yield "context", message.context
    yield "error", message.error or ""


# What a search leaves out, unless it is told to look everywhere.
NOT_SEARCHED = (
    "the prompt log",
    "plans",
    "drafts",
    "Cursor's search index",
    "stored copies of files",
    "the agent's memory",
    "transcripts of chats that are also in a database",
)


@dataclass(frozen=True)
class OtherMatch:
    """Describes the first hit in a row or file that is not a message."""

    kind: str
    """The kind of row or file that holds the hit.

    Examples are `prompt log`, `plan`, `search index`, `file copy`, `blob` and `transcript`.
    """
    source: Source
    conversation_id: str | None
    snippet: str
    start: int
    end: int


def other_matches(
    profile: Profile,
    patterns: Sequence[Pattern],
    only_chats: Container[str] | None,
    matched_chats: Container[str],
    redactor: Redactor,
) -> Iterator[OtherMatch]:
    """Yields a match for each row or file outside the messages that holds every pattern.

    It skips whatever belongs to `matched_chats`, which are in the result anyway.
    """
    prefilters = [Prefilter(pattern.required) for pattern in patterns]
    reported: set[Source] = set()
    for kind, source, chat_id, value in stored_texts(profile, "Searching everywhere"):
        if kind is None:
            continue
        if chat_id in matched_chats or source in reported:
            continue
        if only_chats is not None and chat_id not in only_chats:
            continue
        if not all(prefilter.passes(value) for prefilter in prefilters):
            continue
        if hit := _first_hit(value, patterns):
            reported.add(source)
            text, span = hit
            snippet = snippet_of(text, patterns[0], span, redactor)
            yield OtherMatch(kind, redactor(source), chat_id, *snippet)


def _first_hit(value: bytes, patterns: Sequence[Pattern]) -> tuple[str, Span] | None:
    """Returns the text and span of the first pattern's hit, if a stored value holds every pattern.

    The JSON members that hold secrets are not searched.
    """
    hits_by_pattern: dict[int, tuple[str, Span]] = {}
    for place, data in texts_in(value, TextPlace(), ()):
        text = data.decode(errors="replace")
        wanted = (pair for pair in enumerate(patterns) if pair[0] not in hits_by_pattern)
        spans = {index: span for index, pattern in wanted if text and (span := pattern.find(text))}
        if not spans or any(map(is_secret_member, place.members)) or names_secret_member(text):
            continue
        hits_by_pattern |= {index: (text, span) for index, span in spans.items()}
        if len(hits_by_pattern) == len(patterns):
            return hits_by_pattern[0]
    return None
