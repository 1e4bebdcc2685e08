"""The hits of a search, under a heading for each chat."""

from collections.abc import Iterator

import click

from cursorkit.commands.search.job import SearchMatch, SearchResult
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.text import columns, one_line, shorten, terminal_width
from cursorkit.text.wording import count


def render_matches(result: SearchResult, *, colour: bool) -> Iterator[str]:
    chat_id, chats, total = None, 0, 0
    width = terminal_width()
    for match in result.matches:
        total += 1
        if match.conversation_id != chat_id:
            chat_id, chats = match.conversation_id, chats + 1
            title = one_line(match.title or UNTITLED)
            place = one_line(match.location or match.workspace_id or "no workspace")
            yield ("\n" if chats > 1 else "") + (click.style(title, bold=True) if colour else title)
            yield f"{one_line(chat_id)}  {place}"
        kind = match.role if match.field == "text" else match.field
        label = f"{match.position or '':>5}  {kind:<9}  "
        yield label + _highlighted(match, colour, width and width - len(label))
    summary = f"\n{count(total, 'match', 'matches')} in {count(chats, 'chat')}."
    yield summary if total else "No match."
    if result.truncated:
        yield "There are more: raise --limit, or leave it out."


def _highlighted(match: SearchMatch, colour: bool, width: int | None) -> str:
    text = match.snippet
    hit = one_line(text[match.start : match.end])
    marked = click.style(hit, fg="red", bold=True, underline=True) if colour else f"«{hit}»"
    before, after = one_line(text[: match.start]), one_line(text[match.end :])
    if width:  # the context gives way, never the hit
        room = max(width - columns(click.unstyle(marked)), 8)
        before = shorten(before, max(room // 2, room - columns(after)), keep_end=True)
        after = shorten(after, room - columns(before))
    return before + marked + after
