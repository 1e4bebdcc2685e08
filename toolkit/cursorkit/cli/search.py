"""Defines the `search` command, and formats its matches under a heading for each chat."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.chats import short_ids
from cursorkit.cli.options import data_command, filter_options, redact_option, rules_option
from cursorkit.cli.run import Run
from cursorkit.commands.search.hits import OtherMatch, SearchMatch
from cursorkit.commands.search.job import SearchResult, search_chats
from cursorkit.commands.search.patterns import compile_patterns
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.text import abbreviate_paths, display_width, one_line, shorten, terminal_width
from cursorkit.text.dates import Clock
from cursorkit.text.wording import count

_INDENT = " " * 7
_EXAMPLE = """cursorkit search retry logic
cursorkit search "connection refused"
cursorkit search --regex "TODO|FIXME\""""


def render_matches(
    result: SearchResult, id_prefixes: dict[str, str], clock: Clock, *, colour: bool
) -> Iterator[str]:
    """Yields the matches in messages, grouped by chat, and then the matches outside messages.

    `id_prefixes` maps each chat's id to the short form that a terminal shows.
    """
    width = terminal_width()
    hits_by_chat = {chat.conversation_id: chat.hits for chat in result.chats}
    chat_count = 0
    match_count = 0

    def chat_lines(chat_id: str, matches: Iterable[SearchMatch]) -> Iterator[str]:
        """Yields a chat's heading and a line for each of its matches, and counts them."""
        nonlocal chat_count, match_count
        shown = 0
        for match in matches:
            if shown == 0:
                blank_line = "\n" if chat_count else ""
                shown_id = id_prefixes.get(chat_id, chat_id) if width else chat_id
                yield blank_line + _chat_heading(match, shown_id, clock, colour)
                if match.archived:
                    yield one_line(abbreviate_paths(match.archived))
            kind = match.role if match.field == "text" else match.field
            label = f"{match.position or '':>5}  {kind:<9}  "
            if match.copy > 1:
                label += f"(copy {match.copy}) "
            snippet_width = width - len(label) if width else None
            yield label + _highlighted_snippet(match, colour, snippet_width)
            shown += 1
        chat_count += 1
        match_count += shown
        hidden = hits_by_chat.get(chat_id, 0) - shown
        if hidden > 0:
            yield f"{_INDENT}... and {count(hidden, 'more message')}"

    for chat_id, matches in groupby(result.matches, lambda match: match.conversation_id):
        yield from chat_lines(chat_id, matches)
    if hits_by_chat:
        yield f"\n{count(chat_count, 'chat holds', 'chats hold')} every word."
    elif match_count:
        yield f"\n{count(match_count, 'match', 'matches')} in {count(chat_count, 'chat')}."
    other_count = 0
    for other in result.elsewhere:
        owner = f" of chat {other.conversation_id}" if other.conversation_id else ""
        place = one_line(f"{other.kind.capitalize()}{owner}: {abbreviate_paths(str(other.source))}")
        blank_line = "\n" if match_count and other_count == 0 else ""
        yield blank_line + place
        snippet_width = width - len(_INDENT) if width else None
        yield _INDENT + _highlighted_snippet(other, colour, snippet_width)
        other_count += 1
    if other_count:
        yield f"\n{count(other_count, 'match', 'matches')} outside messages."
    elif not match_count:
        yield _no_match_line(result)
        for chat in result.closest:
            yield from chat_lines(chat.conversation_id, chat.matches)
        if result.not_searched:
            yield f"Not searched: {', '.join(result.not_searched)}. --everywhere adds them."
    if result.truncated:
        yield "There are more: raise --limit, or leave it out."


def _no_match_line(result: SearchResult) -> str:
    """Says that nothing matches, and what the chats that follow, if any, have instead."""
    if not result.closest:
        return "No match."
    held = {word for chat in result.closest for word in chat.words}
    sentences = ["No match."]
    if misspelled := [f"'{word}'" for word in result.absent_words if word in held]:
        sentences.append(f"No chat has {' or '.join(misspelled)}, so near spellings count.")
    if absent := [f"'{word}'" for word in result.absent_words if word not in held]:
        sentences.append(f"No chat has {' or '.join(absent)}.")
    sentences.append(f"These chats hold the most words ({len(result.closest[0].words)}):")
    return one_line(" ".join(sentences))


def _chat_heading(match: SearchMatch, chat_id: str, clock: Clock, colour: bool) -> str:
    """Returns the line above a chat's matches: its title, date, workspace and id."""
    title = one_line(match.title or UNTITLED)
    facts = (
        clock.day(match.updated_at) if match.updated_at else "undated",
        abbreviate_paths(match.location or match.workspace_id or "no workspace"),
        chat_id,
    )
    if colour:
        title = click.style(title, bold=True)
    return f"{title}  {one_line('  '.join(facts))}"


def _highlighted_snippet(match: SearchMatch | OtherMatch, colour: bool, width: int | None) -> str:
    """Returns a match's snippet on one line, cut to `width`, with the matched text marked."""
    text = match.snippet
    hit = one_line(text[match.start : match.end])
    marked = click.style(hit, fg="red", bold=True, underline=True) if colour else f"«{hit}»"
    before = one_line(text[: match.start])
    after = one_line(text[match.end :])
    if width:  # only the text around the match is cut, never the match itself
        room = max(width - display_width(click.unstyle(marked)), 8)
        before = shorten(before, max(room // 2, room - display_width(after)), keep_end=True)
        after = shorten(after, room - display_width(before))
    return before + marked + after


@data_command("search", example=_EXAMPLE, result=SearchResult)
@click.argument("words", metavar="TEXT...", nargs=-1, required=True)
@click.option("--regex", is_flag=True, help="Each TEXT is a Python regular expression.")
@click.option(
    "--limit",
    type=click.IntRange(1, 2**31 - 1),
    metavar="N",
    help="Stop after this many matches; with several words, this many chats.",
)
@click.option(
    "--everywhere",
    is_flag=True,
    help="Also search prompt logs, plans, copies of files, the agent's memory and Cursor's index.",
)
@redact_option
@rules_option
@filter_options
def command(
    run: Run,
    words: tuple[str, ...],
    regex: bool,
    limit: int | None,
    everywhere: bool,
    redact: bool,
    rules: str | None,
    chat_filter: ChatFilter,
) -> None:
    """Find text in titles, messages, thinking, tool calls and code, in any letter case.

    Several words find the chats that hold all of them, best first. One TEXT is a phrase, and
    each message that has it is listed, with its number in `show`. If nothing matches, you get the
    chats with the most words, and near spellings of a word that is nowhere.
    """
    compile_patterns(words, regex=regex)  # a mistake is reported before any data is opened
    with run.open() as profile:
        result = search_chats(
            profile,
            words,
            chat_filter,
            regex=regex,
            limit=limit,
            everywhere=everywhere,
            redact=redact,
            rules=rules,
        )
        id_prefixes = short_ids(profile.catalog.conversations)
        run.stream(
            result,
            lambda: render_matches(result, id_prefixes, run.clock, colour=run.printer.colour),
        )
    run.exit()
