"""A conversation as a Markdown, HTML or JSON file, written a message at a time."""

import functools
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal

from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, ShownMessage
from cursorkit.commands.export.job import Export, FileFormat, write_chats
from cursorkit.errors import UsageError
from cursorkit.format.tool_outline import Excerpt, Tool
from cursorkit.output.chat_parts import (
    UNTITLED,
    Notice,
    Part,
    Prose,
    Speaker,
    Thinking,
    chat_parts,
    facts,
)
from cursorkit.output.chat_prose import fenced, safe_markdown
from cursorkit.output.json_writer import json_members
from cursorkit.output.text import escape_controls, html_environment, markdown_text
from cursorkit.text.wording import count

if TYPE_CHECKING:
    from jinja2 import Template

FormatName = Literal["markdown", "html", "json"]
_OPEN_LINES = 20
_OPEN_CHANGE_LINES = 200


def _lines(listing: Excerpt) -> int:
    return listing.text.strip("\n").count("\n") + 1


def _is_long(listing: Excerpt) -> bool:
    most = _OPEN_CHANGE_LINES if listing.language == "diff" else _OPEN_LINES
    return _lines(listing) > most or len(listing.text) > most * 200


def _markdown(chat: ChatSummary, messages: Iterable[ShownMessage]) -> Iterator[str]:
    yield f"# {markdown_text(chat.title or UNTITLED)}\n\n"
    yield "".join(f"- {name}: {markdown_text(value)}\n" for name, value in facts(chat))
    for _, parts in chat_parts(chat, messages):
        yield "".join(f"\n{block}\n" for part in parts for block in _markdown_blocks(part))


def _markdown_blocks(part: Part) -> Iterator[str]:
    if isinstance(part, Speaker):
        detail = f" ({markdown_text(part.detail)})" if part.detail else ""
        yield f"## {part.role.capitalize()}{detail}"
    elif isinstance(part, Prose):
        yield safe_markdown(part.text)
    elif isinstance(part, Thinking):
        lines = ["*Thinking*", "", *safe_markdown(part.text).split("\n")]
        yield "\n".join(f"> {line}".rstrip() for line in lines)
    elif isinstance(part, Notice):
        yield f"*\\[{markdown_text(part.text)}\\]*"
    elif isinstance(part, Tool):
        subject = f": {_code_span(part.subject)}" if part.subject else ""
        outcome = f" ({markdown_text(part.outcome)})" if part.outcome else ""
        yield f"**Tool** {_code_span(part.name)}{subject}{outcome}"
        for listing in part.listings:
            yield from _markdown_blocks(listing)
    else:
        yield f"{markdown_text(part.label)}:"
        block = fenced(part.text, part.language)
        summary = f"<details><summary>{count(_lines(part), 'line')}</summary>"
        yield f"{summary}\n\n{block}\n\n</details>" if _is_long(part) else block


def _code_span(text: str) -> str:
    return markdown_text(text) if "`" in text or "\n" in text else f"`{escape_controls(text)}`"


@functools.cache
def _template() -> "Template":
    from markdown_it import MarkdownIt
    from markupsafe import Markup

    class WebLinksOnly(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return url.startswith(("http://", "https://"))

    parser = WebLinksOnly("js-default", {"breaks": True}).disable("image")
    environment = html_environment(keep_trailing_newline=True)
    environment.filters |= {
        "inert": escape_controls,
        "kind": lambda part: type(part).__name__,
        "prose": lambda text: Markup(parser.render(safe_markdown(text))),
        "lines": lambda listing: count(_lines(listing), "line"),
        "is_long": _is_long,
    }
    return environment.get_template("chat.html")


def _html(chat: ChatSummary, messages: Iterable[ShownMessage]) -> Iterator[str]:
    title = chat.title or UNTITLED
    return _template().generate(title=title, facts=facts(chat), messages=chat_parts(chat, messages))


def _json(chat: ChatSummary, messages: Iterable[ShownMessage]) -> Iterator[str]:
    yield from json_members({"conversation": chat, "messages": iter(messages)})
    yield "\n}\n"


FORMATS = {
    "markdown": FileFormat(".md", "<!-- %s -->", _markdown),
    "html": FileFormat(".html", "<!doctype html><!-- %s -->", _html),
    "json": FileFormat(".json", '{"stamp": "%s",', _json),
}


def export_chats(
    profile: Profile,
    directory: str | os.PathLike[str],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    format: FormatName = "markdown",
) -> Export:
    """Write a file per conversation. Only an unedited earlier export is ever replaced."""
    if format not in FORMATS:
        raise UsageError(f"There is no format '{format}'. Choose one of: {', '.join(FORMATS)}.")
    return write_chats(profile, directory, FORMATS[format], chosen)
