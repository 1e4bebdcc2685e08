"""A conversation for a terminal or a pipe."""

import textwrap
from collections.abc import Iterable, Iterator

import click

from cursorkit.chats.shown import ChatSummary, ShownMessage
from cursorkit.format.messages.tool_outline import Excerpt, Tool
from cursorkit.output.chat_parts import (
    UNTITLED,
    Actions,
    Notice,
    Part,
    Prose,
    Speaker,
    Thinking,
    chat_parts,
    facts,
)
from cursorkit.output.text import escape_controls, one_line, shorten
from cursorkit.text.wording import count

_MARGIN = " " * 6
_LISTING_LINES = 12
_CHANGE_LINES = 60
_LONGEST_LINE = 300
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class TerminalChat:
    """Lays a chat out, with message numbers in the margin, where no stored text can be."""

    def __init__(self, *, colour: bool, width: int | None, full: bool) -> None:
        self._colour = colour
        self._width = width and max(width - len(_MARGIN) - 2, 30)
        self._full = full

    def render(self, chat: ChatSummary, messages: Iterable[ShownMessage]) -> Iterator[str]:
        """A message at a time, each ending in a line break."""
        yield self._style(one_line(chat.title or UNTITLED), bold=True) + "\n"
        yield "".join(f"{name + ':':<13}{one_line(value)}\n" for name, value in facts(chat))
        for position, parts in chat_parts(chat, messages):
            lines = []
            margin = self._style(f"{position or '':>4}  ", dim=True)
            for part in parts:
                lines.append("")
                if isinstance(part, Speaker):
                    colour = "green" if part.role == "user" else "blue"
                    name = self._style(part.role.capitalize(), fg=colour, bold=True)
                    lines.append(f"{name}  {self._style(one_line(part.detail), dim=True)}".rstrip())
                    continue
                for line in self._lines(part):
                    lines.append((margin + line).rstrip())
                    margin = _MARGIN
            yield "\n".join(lines) + "\n"

    def _style(
        self, text: str, fg: str | None = None, bold: bool | None = None, dim: bool | None = None
    ) -> str:
        return click.style(text, fg=fg, bold=bold, dim=dim) if self._colour and text else text

    def _lines(self, part: Part) -> Iterator[str]:
        if isinstance(part, Prose):
            yield from self._wrapped(part.text)
        elif isinstance(part, Thinking):
            lines = ["Thinking:", *(f"  {line}" for line in self._wrapped(part.text))]
            yield from (self._style(line, dim=True) for line in lines)
        elif isinstance(part, Notice):
            yield self._style(f"[{one_line(part.text)}]", fg="yellow")
        elif isinstance(part, Actions):
            yield self._style(f"({one_line(part.text)})", fg="cyan")
        elif isinstance(part, Tool):
            name = self._style(f"Tool {one_line(part.name)}", fg="cyan")
            subject = f": {one_line(part.subject)}" if part.subject else ""
            yield name + subject + (f"  [{one_line(part.outcome)}]" if part.outcome else "")
            for listing in part.listings:
                yield from (f"  {line}" for line in self._listing(listing))
        elif isinstance(part, Excerpt):
            yield from self._listing(part)

    def _wrapped(self, text: str) -> Iterator[str]:
        in_code = False
        for line in escape_controls(text).split("\n"):
            in_code ^= line.lstrip().startswith("```")
            if in_code or not self._width or len(line) <= self._width:
                yield line
            else:
                yield from textwrap.wrap(
                    line, self._width, break_long_words=False, break_on_hyphens=False
                )

    def _listing(self, listing: Excerpt) -> Iterator[str]:
        is_change = listing.language == "diff"
        most = -1 if self._full else _CHANGE_LINES if is_change else _LISTING_LINES
        lines = listing.text.strip("\r\n").split("\n", most)
        hidden = lines.pop().count("\n") + 1 if len(lines) > most >= 0 else 0
        yield self._style(f"{one_line(listing.label)}:", dim=True)
        for line in lines:
            line = escape_controls(
                (line if self._full else shorten(line, _LONGEST_LINE)).removesuffix("\r")
            )
            yield "  " + self._style(line, fg=_DIFF_COLOURS.get(line[:1]) if is_change else None)
        if hidden:
            yield self._style(f"  ... {count(hidden, 'more line')} (--full)", dim=True)
