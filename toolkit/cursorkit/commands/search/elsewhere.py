"""Searches the text outside messages: prompt logs, plans, copies of files, blobs and the like."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import stored_texts
from cursorkit.commands.search.hits import snippet_of
from cursorkit.commands.search.patterns import Pattern, Prefilter, Span
from cursorkit.format.configuration.secret_members import is_secret_member, names_secret_member
from cursorkit.format.messages.texts import TextPlace, texts_in
from cursorkit.format.model import Source
from cursorkit.secrets.redaction import Redactor

# What a search leaves out, unless it is told to look everywhere.
NOT_SEARCHED = (
    "the prompt log",
    "plans",
    "drafts",
    "Cursor's search index",
    "stored copies of files",
    "the agent's blobs",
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
        if any(map(is_secret_member, place.members)) or names_secret_member(text):
            continue
        for index, pattern in enumerate(patterns):
            if index not in hits_by_pattern and text and (span := pattern.find(text)):
                hits_by_pattern[index] = text, span
        if len(hits_by_pattern) == len(patterns):
            return hits_by_pattern[0]
    return None
