"""Searches the chats for a phrase or for several words, and ranks what it finds."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import (
    SearchCandidates,
    begin_candidates,
    find_candidates,
    map_chats,
)
from cursorkit.chats.store import ChatStore, in_reading_order, shares_a_row
from cursorkit.commands.search.hits import (
    NOT_SEARCHED,
    OtherMatch,
    Searcher,
    SearchMatch,
    TextHit,
    other_matches,
)
from cursorkit.commands.search.near_spelling import NearSpelling, may_be_misspelled
from cursorkit.commands.search.patterns import Pattern, compile_patterns
from cursorkit.errors import CursorkitError
from cursorkit.format.model import Conversation, State
from cursorkit.rescue.archived_chats import archives_with_pruned_chats, how_to_bring_back
from cursorkit.secrets.redaction import Redactor, redacting

_HITS_PER_CHAT = 3  # how many a ranked chat shows, unless it takes more to show every word
_CLOSEST_CHATS = 10
_MOST_WORDS_TO_RELAX = 12  # a longer text was pasted, and not remembered
_Item = TypeVar("_Item")
_WEIGHTS = {"title": 12, "user": 6, "assistant": 4, "thinking": 2}  # any other text weighs 1
# A chat with this many candidate rows is worth another process, and its matches fit in memory.
_ROWS_FOR_HELPER_PROCESS = range(3, 5000)


@dataclass(frozen=True)
class RankedChat:
    """Describes a chat that holds every word of the search."""

    conversation_id: str
    hits: int
    """How many of the chat's messages, and its title, hold any of the words."""
    score: float


class _ScoredHit(NamedTuple):
    """Pairs a hit with the score that it adds to its chat."""

    score: float
    hit: TextHit


def rarest_first(patterns: Sequence[Pattern]) -> list[Pattern]:
    """Sorts patterns by the length of the text that they require, longest first.

    The longest word is likely to be the rarest, and so leaves the others less to read.
    """
    return sorted(patterns, key=lambda pattern: -min(map(len, pattern.required), default=0))


def _narrow_down(
    profile: Profile, chats: list[Conversation], patterns: Sequence[Pattern]
) -> tuple[list[Conversation], SearchCandidates]:
    """Returns the chats that may hold every pattern, and the rows that may hold any of them."""
    all_candidates = SearchCandidates()
    for pattern in rarest_first(patterns):
        candidates = find_candidates(profile, chats, pattern.row_test)
        chats = [
            chat
            for chat in chats
            if candidates.includes(chat.id) or chat.versions or pattern.find(chat.title or "")
        ]
        all_candidates.add(candidates)
    return chats, all_candidates


def _score_hit(hit: TextHit, word_count: int) -> float:
    """Scores a hit by the kind of text that it is in, and by how many of the words it has.

    Words that stand together count for far more, and what was said for more than tool output.
    """
    kind = hit.message.role if hit.message and hit.field == "text" else hit.field
    return _WEIGHTS.get(kind, 1) * (hit.patterns_in_text / word_count) ** 3


def _rank_chats(
    profile: Profile,
    chats: list[Conversation],
    patterns: Sequence[Pattern],
    redactor: Redactor,
    *,
    needs_all: bool = True,
) -> list["_Ranking"]:
    """Returns the chats that hold every pattern, or any unless `needs_all`, best first.

    Chats with equal scores keep their order in `chats`, which has the newer first.
    """
    if needs_all:
        chats, candidates = _narrow_down(profile, chats, patterns)
    else:
        tests = [pattern.row_test for pattern in patterns if pattern.row_test]
        any_test = partial(_passes_any, tests) if len(tests) == len(patterns) else None
        candidates = find_candidates(profile, chats, any_test)
    items = [(chat, candidates.of(chat.id)) for chat in in_reading_order(chats)]
    rank = partial(_rank_chat, patterns, len(patterns) if needs_all else 1, redactor)
    results = map_chats(profile, rank, items, "Ranking chats")
    result_by_chat = {chat.id: result for result, (chat, _) in zip(results, items, strict=True)}
    ranked = [result for chat in chats if (result := result_by_chat[chat.id])]
    return sorted(ranked, key=lambda ranking: -ranking.chat.score)


def _passes_any(tests: list[Callable[[bytes], bool]], raw: bytes) -> bool:
    """Returns True if a row's bytes pass any of several tests."""
    return any(test(raw) for test in tests)


class _Ranking(NamedTuple):
    """Holds how well one chat matches, and what to show of it."""

    chat: RankedChat
    matches: list[SearchMatch]
    words: set[int]
    """The indexes of the patterns that the chat holds."""


def _rank_chat(
    patterns: Sequence[Pattern],
    fewest_words: int,
    redactor: Redactor,
    store: ChatStore,
    chat: Conversation,
    candidates: SearchCandidates,
) -> _Ranking | None:
    """Scores one chat and picks its matches to show. Returns None if it holds too few words."""
    searcher = Searcher(store, patterns, candidates, redactor)
    word_count = len(patterns)
    hit_count = 0
    total_score = 0.0
    best: list[_ScoredHit] = []
    best_for_word: dict[int, _ScoredHit] = {}
    for hit in searcher.hits(chat):
        scored = _ScoredHit(_score_hit(hit, word_count), hit)
        hit_count += 1
        total_score += scored.score
        best = _best_first([*best, scored])[:_HITS_PER_CHAT]
        for word in hit.patterns_in_message:
            if word not in best_for_word or scored.score > best_for_word[word].score:
                best_for_word[word] = scored
    if len(best_for_word) < fewest_words:
        return None
    # Each word's best hit is shown, and the best hits overall fill any room that is left.
    shown = {id(scored.hit): scored for scored in best_for_word.values()}
    for scored in best:
        if len(shown) < _HITS_PER_CHAT:
            shown[id(scored.hit)] = scored
    chat_score = round(best[0].score + math.log1p(total_score) / 2, 3)
    matches = [searcher.to_match(scored.hit) for scored in _best_first(shown.values())]
    return _Ranking(RankedChat(chat.id, hit_count, chat_score), matches, set(best_for_word))


def _best_first(hits: Iterable[_ScoredHit]) -> list[_ScoredHit]:
    """Sorts hits by their score, highest first. Equal hits keep their order."""
    return sorted(hits, key=lambda scored: -scored.score)


@dataclass(frozen=True)
class CloseChat:
    """Describes a chat that comes closest to a search which nothing matches."""

    conversation_id: str
    words: list[str]
    """The words of the search that it holds, as they are or in a near spelling."""
    matches: list[SearchMatch]


@dataclass(frozen=True)
class SearchResult:
    """Holds the matches of a search. For a phrase with no limit, iterating is what finds them."""

    matches: Iterable[SearchMatch]
    """For a phrase, every match, the newest chat's first. For words, each chat's best few."""
    truncated: bool
    """True if there are more results than the limit."""
    chats: list[RankedChat] = field(default_factory=list)
    """For several words: the chats that hold all of them, best first."""
    elsewhere: Iterable[OtherMatch] = field(default_factory=list)
    """The matches outside messages. Iterate over these after `matches`."""
    not_searched: list[str] = field(default_factory=list)
    closest: list[CloseChat] = field(default_factory=list)
    """If nothing matches: the chats that hold the most words, best first."""
    absent_words: list[str] = field(default_factory=list)
    """If nothing matches: the words that no chat holds as they were typed."""


def search_chats(
    profile: Profile,
    text: str | Sequence[str],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    regex: bool = False,
    limit: int | None = None,
    everywhere: bool = False,
    redact: bool = False,
    rules: str | os.PathLike[str] | None = None,
) -> SearchResult:
    """Finds text in titles, messages, thinking, tool calls and code, in any letter case.

    One text is a phrase. Given several, a chat must hold each, and `limit` counts chats.
    `everywhere` also searches the text outside messages, such as plans and prompt logs. Chats that
    were pruned are searched in their archives, and come after the others. If nothing matches,
    `closest` has the chats with the most words, where a word that is nowhere may be misspelled.
    """
    texts = [text] if isinstance(text, str) else list(text)
    patterns = compile_patterns(texts, regex=regex)
    if not (chosen.is_set or redact) and (row_test := rarest_first(patterns)[0].row_test):
        begin_candidates(profile, row_test)
    selections = list(_pruned_selections(profile, chosen))
    archives = [archive for archive, _ in selections]
    with redacting(profile, redact, rules, also=archives) as redactor:
        result = _search_one(profile, patterns, chosen, limit, redactor, everywhere=everywhere)
        for archive, pruned in selections:
            room = None
            if limit is not None:
                room = limit - len(result.chats if len(patterns) > 1 else list(result.matches))
            more = _search_one(archive, patterns, pruned, room, redactor, everywhere=False)
            matches = chain(result.matches, _marked_as_archived(profile, archive, more.matches))
            result = replace(
                result,
                matches=matches if limit is None else list(matches),
                truncated=result.truncated or more.truncated,
                chats=[*result.chats, *more.chats],
            )
        all_matches, has_match = _peek(result.matches)
        result = replace(result, matches=all_matches)
        if has_match or regex:
            return result
        elsewhere, has_match = _peek(result.elsewhere)
        result = replace(result, elsewhere=elsewhere)
        if has_match:
            return result
        places = [(profile, chosen), *selections]
        closest, absent_words = _closest_chats(places, texts, redactor)
        return replace(
            result, closest=closest[: limit or _CLOSEST_CHATS], absent_words=absent_words
        )


def _peek(items: Iterable[_Item]) -> tuple[Iterable[_Item], bool]:
    """Returns the same items, and whether there is any, having read only the first."""
    if isinstance(items, list):
        return items, bool(items)
    remaining = iter(items)
    first = list(islice(remaining, 1))
    return chain(first, remaining), bool(first)


def _closest_chats(
    places: list[tuple[Profile, ChatFilter]], texts: list[str], redactor: Redactor
) -> tuple[list[CloseChat], list[str]]:
    """Returns the chats with the most words of a search that found nothing, and the absent words.

    `places` are the live data and then its archives of pruned chats, each with its filter.
    """
    words = list(dict.fromkeys(texts[0].split() if len(texts) == 1 else texts))
    if not 0 < len(words) <= _MOST_WORDS_TO_RELAX:
        return [], []
    (live, _), *_ = places

    def rank(patterns: list[Pattern]) -> list[_Ranking]:
        """Ranks the chats of every place that hold any of the patterns."""
        rankings = []
        for place, chosen in places:
            chats = chosen.select(place.catalog)
            for ranking in _rank_chats(place, chats, patterns, redactor, needs_all=False):
                if place is not live:
                    ranking.matches[:] = list(_marked_as_archived(live, place, ranking.matches))
                rankings.append(ranking)
        return rankings

    patterns = compile_patterns(words)
    rankings = [] if words == texts[:1] else rank(patterns)
    found = {index for ranking in rankings for index in ranking.words}
    absent = [word for index, word in enumerate(words) if index not in found]
    if misspelled := list(filter(may_be_misspelled, absent)):
        pairs = zip(words, patterns, strict=True)
        rankings = rank(
            [NearSpelling(word) if word in misspelled else exact for word, exact in pairs]
        )
    most = max((len(ranking.words) for ranking in rankings), default=0)
    closest = [
        CloseChat(chat.conversation_id, redactor([words[index] for index in sorted(held)]), matches)
        for chat, matches, held in rankings
        if len(held) == most
    ]
    return closest, redactor(absent)


def _pruned_selections(
    profile: Profile, chosen: ChatFilter
) -> Iterator[tuple[Profile, ChatFilter]]:
    """Yields each archive that has pruned chats that pass a filter, with a filter for those."""
    for archive, chat_ids in archives_with_pruned_chats(profile):
        try:
            passing = {chat.id for chat in chosen.select(archive.catalog)}
        except CursorkitError:  # it names a chat or a folder that this archive does not have
            continue
        if wanted := sorted(passing.intersection(chat_ids)):
            yield archive, ChatFilter(chats=wanted)


def _marked_as_archived(
    profile: Profile, archive: Profile, matches: Iterable[SearchMatch]
) -> Iterator[SearchMatch]:
    """Yields an archive's matches, each with the advice on how to bring its chat back."""
    for match in matches:
        yield replace(match, archived=how_to_bring_back(profile, archive, match.conversation_id))


def _search_one(
    profile: Profile,
    patterns: Sequence[Pattern],
    chosen: ChatFilter,
    limit: int | None,
    redactor: Redactor,
    *,
    everywhere: bool,
) -> SearchResult:
    """Searches the chats of one profile, which is the live data or an archive."""
    chats = chosen.select(profile.catalog)
    matched_chats: set[str] = set()
    best_chats = []
    matches: Iterable[SearchMatch]
    if len(patterns) > 1:
        ranked = _rank_chats(profile, chats, patterns, redactor)
        matched_chats.update(ranking.chat.conversation_id for ranking in ranked)
        within_limit = ranked[:limit]
        best_chats = [ranking.chat for ranking in within_limit]
        truncated = len(within_limit) < len(ranked)
        matches = [match for ranking in within_limit for match in ranking.matches]
    else:
        all_matches = _phrase_matches(profile, patterns[0], chats, redactor, matched_chats)
        matches = all_matches if limit is None else list(islice(all_matches, limit))
        truncated = limit is not None and next(all_matches, None) is not None
    if not everywhere:
        return SearchResult(matches, truncated, best_chats, [], _not_searched(profile, chosen))
    only_chats = {chat.id for chat in chats} if chosen.is_set else None
    others = other_matches(profile, patterns, only_chats, matched_chats, redactor)
    if limit is None:
        return SearchResult(matches, truncated, best_chats, others)
    if truncated:
        return SearchResult(matches, truncated, best_chats, [], _not_searched(profile, chosen))
    first_others = list(islice(others, limit))
    truncated = next(others, None) is not None
    return SearchResult(matches, truncated, best_chats, first_others)


def _not_searched(profile: Profile, chosen: ChatFilter) -> list[str]:
    """Names the kinds of text that a search of only the messages has left out."""
    chats = profile.catalog.conversations.values()
    left_out = list(NOT_SEARCHED)
    if not chosen.states and any(chat.state is State.DELETED and chat.versions for chat in chats):
        left_out.append("deleted chats (--state deleted)")
    return left_out


def _phrase_matches(
    profile: Profile,
    pattern: Pattern,
    chats: list[Conversation],
    redactor: Redactor,
    matched_chats: set[str],
) -> Iterator[SearchMatch]:
    """Yields one pattern's matches chat by chat, and adds each chat's id to `matched_chats`."""
    candidates = find_candidates(profile, chats, pattern.row_test)
    # Chats that share one row are searched first and side by side, so that it is read only once.
    searched_ahead = {
        chat.id: _matches_in_chat(pattern, redactor, profile.chats, chat, candidates)
        for chat in in_reading_order(filter(shares_a_row, chats))
    }
    helper_chats = [
        chat
        for chat in chats
        if chat.id not in searched_ahead
        if len(candidates.rows.get(chat.id, ())) in _ROWS_FOR_HELPER_PROCESS
    ]
    items = [(chat, candidates.of(chat.id)) for chat in helper_chats]
    search_chat = partial(_matches_in_chat, pattern, redactor)
    helper_results = map_chats(profile, search_chat, items, "Reading matches")
    searcher = Searcher(profile.chats, [pattern], candidates, redactor)
    helper_chat_ids = {chat.id for chat in helper_chats}
    for chat in chats:
        matches: Iterable[SearchMatch]
        if chat.id in helper_chat_ids:
            matches = next(helper_results)
        elif chat.id in searched_ahead:
            matches = searched_ahead.pop(chat.id)
        else:
            matches = map(searcher.to_match, searcher.hits(chat))
        for match in matches:
            matched_chats.add(chat.id)
            yield match


def _matches_in_chat(
    pattern: Pattern,
    redactor: Redactor,
    store: ChatStore,
    chat: Conversation,
    candidates: SearchCandidates,
) -> list[SearchMatch]:
    """Returns all the matches of one pattern in one chat."""
    searcher = Searcher(store, [pattern], candidates, redactor)
    return [searcher.to_match(hit) for hit in searcher.hits(chat)]
