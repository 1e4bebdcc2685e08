"""Formats a conversation as text for a terminal or a pipe."""

import textwrap
from collections.abc import Iterable, Iterator

import click

from cursorkit.chats.shown import Abridgement, ChatSummary, ShownMessage
from cursorkit.format.messages.tool_outline import Excerpt, Tool
from cursorkit.output.chat_parts import (
    UNTITLED,
    Actions,
    Notice,
    Part,
    Prose,
    Speaker,
    Thinking,
    chat_facts,
    chat_parts,
)
from cursorkit.output.text import escape_controls, one_line, shorten
from cursorkit.text.dates import Clock
from cursorkit.text.wording import count

_MARGIN = " " * 6
_MAX_EXCERPT_LINES = 12
_MAX_DIFF_LINES = 60
_MAX_LINE_WIDTH = 300
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class TerminalChat:
    """Formats a chat as text, with message numbers in a margin that stored text never reaches."""

    def __init__(self, *, colour: bool, width: int | None, full: bool, clock: Clock) -> None:
        self._clock = clock
        self._colour = colour
        self._width = width and max(width - len(_MARGIN) - 2, 30)
        self._full = full

    def render(
        self, chat: ChatSummary, messages: Iterable[ShownMessage], abridgement: Abridgement | None
    ) -> Iterator[str]:
        """Yields the chat's heading and then one message at a time, each ending in a line break."""
        yield self._style(one_line(chat.title or UNTITLED), bold=True) + "\n"
        facts = chat_facts(chat, self._clock)
        yield "".join(f"{name + ':':<13}{one_line(value)}\n" for name, value in facts)
        for position, parts in chat_parts(chat, messages, abridgement, self._clock):
            lines = []
            margin = self._style(f"{position or '':>4}  ", dim=True)
            for part in parts:
                lines.append("")
                if isinstance(part, Speaker):
                    colour = "green" if part.role == "user" else "blue"
                    name = self._style(part.role.capitalize(), fg=colour, bold=True)
                    lines.append(f"{name}  {self._style(one_line(part.detail), dim=True)}".rstrip())
                    continue
                for line in self._part_lines(part):
                    lines.append((margin + line).rstrip())
                    margin = _MARGIN
            yield "\n".join(lines) + "\n"

    def _style(
        self, text: str, fg: str | None = None, bold: bool | None = None, dim: bool | None = None
    ) -> str:
        """Returns text with the given colour and weight, or unchanged if colour is off."""
        return click.style(text, fg=fg, bold=bold, dim=dim) if self._colour and text else text

    def _part_lines(self, part: Part) -> Iterator[str]:
        """Yields the lines for one part of a message, without the margin."""
        if isinstance(part, Prose):
            yield from self._wrapped_lines(part.text)
        elif isinstance(part, Thinking):
            lines = ["Thinking:", *(f"  {line}" for line in self._wrapped_lines(part.text))]
            yield from (self._style(line, dim=True) for line in lines)
        elif isinstance(part, Notice):
            yield self._style(f"[{one_line(part.text)}]", fg="yellow")
        elif isinstance(part, Actions):
            yield self._style(f"({one_line(part.text)})", fg="cyan")
        elif isinstance(part, Tool):
            name = self._style(f"Tool {one_line(part.name)}", fg="cyan")
            subject = f": {one_line(part.subject)}" if part.subject else ""
            outcome = f"  [{one_line(part.outcome)}]" if part.outcome else ""
            yield name + subject + outcome
            for excerpt in part.listings:
                yield from (f"  {line}" for line in self._excerpt_lines(excerpt))
        elif isinstance(part, Excerpt):
            yield from self._excerpt_lines(part)

    def _wrapped_lines(self, text: str) -> Iterator[str]:
        """Yields text wrapped to the terminal's width, leaving fenced code blocks unwrapped."""
        in_code = False
        for line in escape_controls(text).split("\n"):
            if line.lstrip().startswith("```"):
                in_code = not in_code
            if in_code or not self._width or len(line) <= self._width:
                yield line
            else:
                yield from textwrap.wrap(
                    line, self._width, break_long_words=False, break_on_hyphens=False
                )

    def _excerpt_lines(self, excerpt: Excerpt) -> Iterator[str]:
        """Yields a labelled block of code or tool output, which is cut short without `--full`."""
        is_diff = excerpt.language == "diff"
        text = excerpt.text.strip("\r\n")
        hidden = 0
        if self._full:
            lines = text.split("\n")
        else:
            limit = _MAX_DIFF_LINES if is_diff else _MAX_EXCERPT_LINES
            lines = text.split("\n", limit)
            if len(lines) > limit:
                rest = lines.pop()
                hidden = rest.count("\n") + 1
        yield self._style(f"{one_line(excerpt.label)}:", dim=True)
        for line in lines:
            if not self._full:
                line = shorten(line, _MAX_LINE_WIDTH)
            line = escape_controls(line.removesuffix("\r"))
            colour = _DIFF_COLOURS.get(line[:1]) if is_diff else None
            yield "  " + self._style(line, fg=colour)
        if hidden:
            yield self._style(f"  ... {count(hidden, 'more line')} (--full)", dim=True)
