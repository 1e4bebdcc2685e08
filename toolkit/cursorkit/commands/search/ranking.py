"""Finds the chats that hold all of several words, and puts the best first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from cursorkit.chats.matching_rows import Candidates, find_candidates
from cursorkit.chats.parallel import map_chats
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import ChatStore, in_reading_order
from cursorkit.commands.search.hits import Searcher, SearchMatch, TextHit
from cursorkit.commands.search.patterns import Pattern
from cursorkit.format.model import Conversation
from cursorkit.secrets.redaction import Redactor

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
) -> tuple[list[Conversation], Candidates]:
    joined = Candidates()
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
    rows: Candidates,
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
