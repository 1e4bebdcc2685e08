"""Searches what is no message: prompt logs, plans, copies of files, blobs and the like."""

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
    """The first hit in a row or file that is no message."""

    kind: str
    """Such as `prompt log`, `plan`, `search index`, `file copy`, `blob` or `transcript`."""
    source: Source
    conversation_id: str | None
    snippet: str
    start: int
    end: int


def other_matches(
    profile: Profile,
    patterns: Sequence[Pattern],
    chats: Container[str] | None,
    but: Container[str],
    redacted: Redactor,
) -> Iterator[OtherMatch]:
    """Those that hold every pattern, and are none of the chats in `but`, which match anyway."""
    prefilters, seen = [Prefilter(each.required) for each in patterns], set[Source]()
    for kind, source, chat_id, value in stored_texts(profile, "Searching everywhere"):
        if kind is None:
            continue
        if chat_id in but or source in seen or (chats is not None and chat_id not in chats):
            continue
        if all(each.passes(value) for each in prefilters) and (hit := _first_hit(value, patterns)):
            seen.add(source)
            snippet = snippet_of(hit[0], patterns[0], hit[1], redacted)
            yield OtherMatch(kind, redacted(source), chat_id, *snippet)


def _first_hit(value: bytes, patterns: Sequence[Pattern]) -> tuple[str, Span] | None:
    found: dict[int, tuple[str, Span]] = {}
    for place, data in texts_in(value, TextPlace(), ()):
        text = data.decode(errors="replace")
        if any(map(is_secret_member, place.members)) or names_secret_member(text):
            continue
        for number, pattern in enumerate(patterns):
            if number not in found and text and (span := pattern.find(text)):
                found[number] = text, span
        if len(found) == len(patterns):
            return found[0]
    return None
