"""The `search` command: its options, and the hits under a heading for each chat."""

from collections.abc import Iterator
from itertools import groupby

import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.chats import short_ids
from cursorkit.cli.options import data_command, filter_options, redact_option
from cursorkit.cli.run import Run
from cursorkit.commands.search.elsewhere import OtherMatch
from cursorkit.commands.search.hits import SearchMatch
from cursorkit.commands.search.job import SearchResult, search_chats
from cursorkit.commands.search.patterns import compile_patterns
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.text import columns, one_line, shorten, shown_place, terminal_width
from cursorkit.text.wording import count


def render_matches(result: SearchResult, short: dict[str, str], *, colour: bool) -> Iterator[str]:
    """`short` gives the start of each chat's id, for a terminal."""
    width, chats, total = terminal_width(), 0, 0
    hits = {each.conversation_id: each.hits for each in result.chats}
    for chat_id, matches in groupby(result.matches, lambda match: match.conversation_id):
        for number, match in enumerate(matches):
            if number == 0:
                yield "\n" * bool(chats) + _heading(
                    match, short[chat_id] if width else chat_id, colour
                )
            kind = match.role if match.field == "text" else match.field
            label = f"{match.position or '':>5}  {kind:<9}  " + f"(copy {match.copy}) " * (
                match.copy > 1
            )
            yield label + _highlighted(match, colour, width and width - len(label))
            total += 1
        chats += 1
        if (more := hits.get(chat_id, 0) - number - 1) > 0:
            yield f"{'':>7}... and {count(more, 'more message')}"
    if hits:
        yield f"\n{count(chats, 'chat holds', 'chats hold')} every word."
    elif total:
        yield f"\n{count(total, 'match', 'matches')} in {count(chats, 'chat')}."
    others = 0
    for others, other in enumerate(result.elsewhere, 1):
        owner = f" of chat {other.conversation_id}" if other.conversation_id else ""
        place = one_line(f"{other.kind.capitalize()}{owner}: {shown_place(str(other.source))}")
        yield "\n" * bool(total and others == 1) + place
        yield f"{'':>7}{_highlighted(other, colour, width and width - 7)}"
    if others:
        yield f"\n{count(others, 'match', 'matches')} outside messages."
    elif not total:
        yield "No match."
        if result.not_searched:
            yield f"Not searched: {', '.join(result.not_searched)}. --everywhere adds them."
    if result.truncated:
        yield "There are more: raise --limit, or leave it out."


def _heading(match: SearchMatch, chat_id: str, colour: bool) -> str:
    title = one_line(match.title or UNTITLED)
    facts = (
        f"{match.updated_at:%Y-%m-%d}" if match.updated_at else "undated",
        shown_place(match.location or match.workspace_id or "no workspace"),
        chat_id,
    )
    return f"{click.style(title, bold=True) if colour else title}  {one_line('  '.join(facts))}"


def _highlighted(match: SearchMatch | OtherMatch, colour: bool, width: int | None) -> str:
    text = match.snippet
    hit = one_line(text[match.start : match.end])
    marked = click.style(hit, fg="red", bold=True, underline=True) if colour else f"«{hit}»"
    before, after = one_line(text[: match.start]), one_line(text[match.end :])
    if width:  # the context gives way, never the hit
        room = max(width - columns(click.unstyle(marked)), 8)
        before = shorten(before, max(room // 2, room - columns(after)), keep_end=True)
        after = shorten(after, room - columns(before))
    return before + marked + after


_EXAMPLE = """cursorkit search retry logic
cursorkit search "connection refused"
cursorkit search --regex "TODO|FIXME\""""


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
    help="Also search prompt logs, plans, copies of files, blobs and Cursor's search index.",
)
@redact_option
@filter_options
def command(
    run: Run,
    words: tuple[str, ...],
    regex: bool,
    limit: int | None,
    everywhere: bool,
    redact: bool,
    chosen: ChatFilter,
) -> None:
    """Find text in titles, messages, thinking, tool calls and code, in any letter case.

    Several words find the chats that hold all of them, best first. One TEXT is a phrase, and
    each message that has it is listed, with its number in `show`.
    """
    compile_patterns(words, regex=regex)  # a mistake is reported before any data is opened
    with run.open() as profile:
        result = search_chats(
            profile, words, chosen, regex=regex, limit=limit, everywhere=everywhere, redact=redact
        )
        ids = short_ids(profile.catalog.conversations)
        run.stream(result, lambda: render_matches(result, ids, colour=run.printer.colour))
    run.exit()
