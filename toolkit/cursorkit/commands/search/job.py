"""Searches the chats for a phrase, or for several words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.matching_rows import Candidates, begin_candidates, find_candidates
from cursorkit.chats.parallel import map_chats
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import ChatStore, in_reading_order, shares_a_row
from cursorkit.commands.search.elsewhere import NOT_SEARCHED, OtherMatch, other_matches
from cursorkit.commands.search.hits import Searcher, SearchMatch
from cursorkit.commands.search.patterns import Pattern, compile_patterns
from cursorkit.commands.search.ranking import RankedChat, rank_chats, rarest_first
from cursorkit.format.model import Conversation, State
from cursorkit.secrets.redaction import Redactor, with_redactor

_SHARED = range(3, 5000)  # rows in a chat: worth another process, and few enough to hold


@dataclass(frozen=True)
class SearchResult:
    """The matches. For a phrase with no limit, they are found as they are taken."""

    matches: Iterable[SearchMatch]
    """For a phrase every one, the newest chat's first. For words, the best few of each chat."""
    truncated: bool
    """There are more than the limit."""
    chats: list[RankedChat] = field(default_factory=list)
    """For several words: the chats that hold all of them, best first."""
    elsewhere: Iterable[OtherMatch] = field(default_factory=list)
    """Take these after `matches`."""
    not_searched: list[str] = field(default_factory=list)


def search_chats(
    profile: Profile,
    text: str | Sequence[str],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    regex: bool = False,
    limit: int | None = None,
    everywhere: bool = False,
    redact: bool = False,
) -> SearchResult:
    """Find text in titles, messages, thinking, tool calls and code, in any letter case.

    One text is a phrase. Given several, a chat must hold each, and `limit` counts chats.
    `everywhere` also looks in what is no message.
    """
    patterns = compile_patterns([text] if isinstance(text, str) else text, regex=regex)

    def search(redacted: Redactor) -> SearchResult:
        if not chosen.is_set and (row_test := rarest_first(patterns)[0].row_test):
            begin_candidates(profile, row_test)
        chats, matched, best = chosen.select(profile.catalog), set[str](), []
        matches: Iterable[SearchMatch]
        if patterns[1:]:
            ranked = rank_chats(profile, chats, patterns, redacted)
            matched.update(chat.conversation_id for chat, _ in ranked)
            best, truncated = (
                [chat for chat, _ in ranked[:limit]],
                len(ranked[:limit]) < len(ranked),
            )
            matches = [match for _, found in ranked[:limit] for match in found]
        else:
            found = _matches(profile, patterns[0], chats, redacted, matched)
            matches = found if limit is None else list(islice(found, limit))
            truncated = limit is not None and next(found, None) is not None
        if not everywhere:
            return SearchResult(matches, truncated, best, [], _not_searched(profile, chosen))
        only = {chat.id for chat in chats} if chosen.is_set else None
        others = other_matches(profile, patterns, only, matched, redacted)
        if limit is None:
            return SearchResult(matches, truncated, best, others)
        few = [] if truncated else list(islice(others, limit))
        return SearchResult(matches, truncated or next(others, None) is not None, best, few)

    return with_redactor(profile, redact, search)


def _not_searched(profile: Profile, chosen: ChatFilter) -> list[str]:
    chats = profile.catalog.conversations.values()
    has_remains = not chosen.states and any(c.state is State.DELETED and c.versions for c in chats)
    return [*NOT_SEARCHED, *["deleted chats (--state deleted)"] * has_remains]


def _matches(
    profile: Profile,
    pattern: Pattern,
    chats: list[Conversation],
    redacted: Redactor,
    matched: set[str],
) -> Iterator[SearchMatch]:
    candidates = find_candidates(profile, chats, pattern.row_test)
    early = {
        chat.id: _in_chat(pattern, redacted, profile.chats, chat, candidates)
        for chat in in_reading_order(filter(shares_a_row, chats))
    }
    many = [c for c in chats if c.id not in early and len(candidates.rows.get(c.id, ())) in _SHARED]
    items = [(chat, candidates.of(chat.id)) for chat in many]
    later = map_chats(profile, partial(_in_chat, pattern, redacted), items, "Reading matches")
    searcher = Searcher(profile.chats, [pattern], candidates, redacted)
    shared = {chat.id for chat in many}
    for chat in chats:
        found = next(later) if chat.id in shared else early.pop(chat.id, None)
        for match in map(searcher.match, searcher.hits(chat)) if found is None else found:
            matched.add(chat.id)
            yield match


def _in_chat(
    pattern: Pattern, redacted: Redactor, store: ChatStore, chat: Conversation, rows: Candidates
) -> list[SearchMatch]:
    searcher = Searcher(store, [pattern], rows, redacted)
    return list(map(searcher.match, searcher.hits(chat)))
