"""Searches the chats for a phrase or for several words, and ranks what it finds."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import (
    SearchCandidates,
    begin_candidates,
    find_candidates,
    map_chats,
)
from cursorkit.chats.store import ChatStore, in_reading_order, shares_a_row
from cursorkit.commands.search.elsewhere import NOT_SEARCHED, OtherMatch, other_matches
from cursorkit.commands.search.hits import Searcher, SearchMatch, TextHit
from cursorkit.commands.search.patterns import Pattern, compile_patterns
from cursorkit.format.model import Conversation, State
from cursorkit.secrets.redaction import Redactor, with_redactor

_FEW_HITS = 3
_WEIGHTS = {"title": 12, "user": 6, "assistant": 4, "thinking": 2}


@dataclass(frozen=True)
class RankedChat:
    """A chat that holds every word."""

    conversation_id: str
    hits: int
    """How many of its messages, and its title, hold any of them."""
    score: float


def rarest_first(patterns: Sequence[Pattern]) -> list[Pattern]:
    """The longest word is likely to be the rarest, and leaves the others less to read."""
    return sorted(patterns, key=lambda each: -min(map(len, each.required), default=0))


def _narrowed(
    profile: Profile, chats: list[Conversation], patterns: Sequence[Pattern]
) -> tuple[list[Conversation], SearchCandidates]:
    joined = SearchCandidates()
    for pattern in rarest_first(patterns):
        found = find_candidates(profile, chats, pattern.row_test)
        chats = [
            chat
            for chat in chats
            if found.includes(chat.id) or chat.versions or pattern.find(chat.title or "")
        ]
        joined.add(found)
    return chats, joined


def _worth(hit: TextHit, words: int) -> float:
    """Words that stand together count for far more, and what was said for more than output."""
    kind = hit.message.role if hit.message and hit.field == "text" else hit.field
    return _WEIGHTS.get(kind, 1) * (hit.together / words) ** 3


def rank_chats(
    profile: Profile, chats: list[Conversation], patterns: Sequence[Pattern], redacted: Redactor
) -> list[tuple[RankedChat, list[SearchMatch]]]:
    """Each with its best few hits. Of equals, the newer comes first."""
    chats, candidates = _narrowed(profile, chats, patterns)
    items = [(chat, candidates.of(chat.id)) for chat in in_reading_order(chats)]
    results = map_chats(profile, partial(_ranked, patterns, redacted), items, "Ranking chats")
    ranked = {chat.id: result for result, (chat, _) in zip(results, items, strict=True)}
    found = filter(None, (ranked[chat.id] for chat in chats))
    return sorted(found, key=lambda pair: -pair[0].score)


def _ranked(
    patterns: Sequence[Pattern],
    redacted: Redactor,
    store: ChatStore,
    chat: Conversation,
    rows: SearchCandidates,
) -> tuple[RankedChat, list[SearchMatch]] | None:
    searcher = Searcher(store, patterns, rows, redacted)
    words, hits, total = len(searcher.patterns), 0, 0.0
    best: list[tuple[float, TextHit]] = []
    best_for_word: dict[int, tuple[float, TextHit]] = {}
    for hit in searcher.hits(chat):
        worth = _worth(hit, words)
        hits, total = hits + 1, total + worth
        best = sorted([*best, (worth, hit)], key=lambda pair: -pair[0])[:_FEW_HITS]
        for word in hit.found:
            if word not in best_for_word or worth > best_for_word[word][0]:
                best_for_word[word] = worth, hit
    if len(best_for_word) < words:
        return None
    shown = {id(hit): (worth, hit) for worth, hit in best_for_word.values()}
    for worth, hit in best:
        shown |= {id(hit): (worth, hit)} if len(shown) < _FEW_HITS else {}
    in_order = sorted(shown.values(), key=lambda pair: -pair[0])
    score = round(best[0][0] + math.log1p(total) / 2, 3)
    return RankedChat(chat.id, hits, score), [searcher.match(hit) for _, hit in in_order]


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
    pattern: Pattern,
    redacted: Redactor,
    store: ChatStore,
    chat: Conversation,
    rows: SearchCandidates,
) -> list[SearchMatch]:
    searcher = Searcher(store, [pattern], rows, redacted)
    return list(map(searcher.match, searcher.hits(chat)))
