"""Searches what is no message: prompt logs, plans, copies of files, blobs and the like."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import chat_files, file_pieces, plain_values, readable_databases
from cursorkit.commands.search.hits import snippet_of
from cursorkit.commands.search.patterns import Pattern, Prefilter, Span
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import keys
from cursorkit.format.configuration.secret_members import is_secret_member, names_secret_member
from cursorkit.format.keys import CLI_BLOBS, KEY_VALUE_TABLES
from cursorkit.format.messages import texts
from cursorkit.format.messages.texts import TextPlace, texts_in
from cursorkit.format.model import Source
from cursorkit.format.stores import sdk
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
_Value = tuple[str, Source, str | None, bytes]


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
    for kind, source, chat_id, value in _values(profile):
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


def _values(profile: Profile) -> Iterator[_Value]:
    index, warnings = texts.search_index(profile.layout), profile.warnings
    owners = {file.path: file.chat_id for file in profile.catalog.databases}
    paths = [*readable_databases(profile), *filter(None, [index])]
    for done, path in enumerate(paths):
        profile.progress("Searching everywhere", done, len(paths))
        try:
            database = profile.chats.open(path)
            for table in filter(database.has, (*KEY_VALUE_TABLES, CLI_BLOBS)):
                for key, value in plain_values(database, table, warnings):
                    if kind := texts.kind_of_row(table, key):
                        chat_id = owners.get(path) or keys.chat_of(key)
                        yield kind, Source(path, table, key), chat_id, value
            yield from (("SDK event", *each) for each in sdk.index_texts(database))
            yield from (("search index", *each) for each in texts.indexed_texts(database))
        except UnreadableError as error:
            warnings.add_unreadable(path, str(error))
    files = [("transcript" if c else "tool output", file, c) for file, c in chat_files(profile)]
    files += [(kind, file, None) for kind, file in texts.document_files(profile.layout)]
    for kind, file, chat_id in files:
        try:
            yield from ((kind, Source(file), chat_id, piece) for piece in file_pieces(file))
        except OSError as error:
            warnings.add_unreadable(file, explain_os_error(error, file))
