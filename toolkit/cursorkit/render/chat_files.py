"""A conversation as a Markdown, HTML or JSON file, written a message at a time."""

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from cursorkit.jobs.chats import ChatSummary
from cursorkit.jobs.conversation import ShownMessage
from cursorkit.jobs.export.job import FileFormat
from cursorkit.render.chat_parts import (
    UNTITLED,
    Notice,
    Part,
    Prose,
    Speaker,
    Thinking,
    chat_parts,
    facts,
)
from cursorkit.render.chat_prose import fenced, safe_markdown
from cursorkit.render.chat_tools import Listing, Tool
from cursorkit.render.json_stream import members_then_items
from cursorkit.render.text import inert, markdown_text
from cursorkit.wording import count

if TYPE_CHECKING:
    from jinja2 import Template

_OPEN_LINES = 20
_OPEN_CHANGE_LINES = 200


def _lines(listing: Listing) -> int:
    return listing.text.strip("\n").count("\n") + 1


def _is_long(listing: Listing) -> bool:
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
    return markdown_text(text) if "`" in text or "\n" in text else f"`{inert(text)}`"


@functools.cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markdown_it import MarkdownIt
    from markupsafe import Markup

    class WebLinksOnly(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return url.startswith(("http://", "https://"))

    parser = WebLinksOnly("js-default", {"breaks": True}).disable("image")
    environment = Environment(
        loader=PackageLoader("cursorkit.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "inert": inert,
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
    yield from members_then_items({"conversation": chat}, "messages", messages)
    yield "\n}\n"


FORMATS = {
    "markdown": FileFormat(".md", "<!-- %s -->", _markdown),
    "html": FileFormat(".html", "<!doctype html><!-- %s -->", _html),
    "json": FileFormat(".json", '{"stamp": "%s",', _json),
}
