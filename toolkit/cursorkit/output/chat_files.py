"""Writes a conversation as Markdown, HTML or JSON, one message at a time.

Its HTML stays text, it loads no image, it links only to the web, its headings rank below ours,
and a code block that it leaves open is closed.
"""

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from cursorkit.chats.shown import ChatSummary, ShownMessage
from cursorkit.format.messages.tool_outline import Excerpt, Tool
from cursorkit.format.model import State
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
from cursorkit.output.json_writer import json_members
from cursorkit.output.text import escape_controls, html_environment, markdown_text, one_line
from cursorkit.text.wording import count

if TYPE_CHECKING:
    from jinja2 import Template


_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})(.*)")
_HEADING = re.compile(r"^( {0,3})(#{1,6})(?= |$)")
_TICKS = re.compile(r"`+")
_LANGUAGE = re.compile(r"[\w+#-]{1,30}")
# Cursor cites code as `first line:last line:path` where a fence names its language.
_CITATION = re.compile(r"(\d+):(\d+):(.+)")
_INLINE = re.compile(
    r"(?P<kept>\\.|\]\(https?://[^\s<>`()\\\"'|]{1,2000}\))"
    r"|(?P<address>(?i:://|www\.))"
    r"|(?P<span>(?P<ticks>`++).{1,2000}?(?<!`)(?P=ticks)(?!`))"
    r"|`+|<|!(?=\[)|\][(:]"
)
_ACTIVE = re.compile(r"[\\`<\[\]]")


def fenced(text: str, language: str = "") -> str:
    """A code block that nothing in the text can end."""
    text = escape_controls(text).strip("\n")
    fence = "`" * max(3, 1 + max(map(len, _TICKS.findall(text)), default=0))
    return f"{fence}{language if _LANGUAGE.fullmatch(language) else ''}\n{text}\n{fence}"


def safe_markdown(text: str) -> str:
    return "\n".join(_blocks(iter(escape_controls(text).split("\n"))))


def _blocks(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        opening = _FENCE.fullmatch(line)
        if opening is None:
            line = _HEADING.sub(lambda match: match[1] + (match[2] + "##")[:6], line)
            # After a tab, a fence could open or not, depending on the list that it is in.
            yield _inline(line).replace("~~~", "\\~~~")
            continue
        indent, fence, info = opening.groups()
        body = []
        for inner in lines:
            if inner.strip().startswith(fence) and not inner.strip().strip(fence[0]):
                break
            body.append(inner.removeprefix(indent))
        if cited := _CITATION.fullmatch(info.strip()):
            yield f"\n{_escaped(cited[3])}, lines {cited[1]} to {cited[2]}:\n"
            info = cited[3].rpartition(".")[2]
        yield fenced("\n".join(body), info.strip())


def _escaped(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", text).replace("~", "\\~")


def _inline(line: str) -> str:
    # A span is safe only if every reader pairs its backticks as we do. One with a table's bar in
    # it is split, and a bare address can swallow the backtick that follows it.
    address_end = -1

    def replace(match: re.Match[str]) -> str:
        nonlocal address_end
        found = match[0]
        if match["address"]:
            address_end = match.end()
            return found
        is_swallowed = address_end >= 0 and " " not in line[address_end : match.start()]
        address_end = match.start() if is_swallowed else -1
        if is_swallowed and ("`" in found or "<" in found):
            return "".join(f"&#{ord(each)};" for each in found)
        if match["kept"]:
            return found
        if match["span"]:
            return _escaped(found) if "|" in found else found
        return f"]\\{found[1]}" if found[0] == "]" else "".join(f"\\{each}" for each in found)

    return _INLINE.sub(replace, line)


class IndexEntry(NamedTuple):
    project: str | None
    time: datetime | None
    title: str
    link: str


_INDEX_TITLE = "Cursor chats"
_NO_PROJECT = "No project"
_ACTIVE_IN_YAML = re.compile(r"[<>\[\]`\ufeff\ufffe\uffff]")
_OPEN_LINES = 20
_OPEN_CHANGE_LINES = 200


def _lines(listing: Excerpt) -> int:
    return listing.text.strip("\n").count("\n") + 1


def _is_long(listing: Excerpt) -> bool:
    most = _OPEN_CHANGE_LINES if listing.language == "diff" else _OPEN_LINES
    return _lines(listing) > most or len(listing.text) > most * 200


def _front_matter(**properties: str | int | datetime | None) -> str:
    """What follows the stamp. Escaped, text is inert also where front matter is not understood."""

    def spelled(value: str | int | datetime) -> str:
        if isinstance(value, datetime):
            return f"{value:%Y-%m-%dT%H:%M:%SZ}"
        text = json.dumps(one_line(value) if isinstance(value, str) else value, ensure_ascii=False)
        return _ACTIVE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)

    known = (f"{name}: {spelled(each)}\n" for name, each in properties.items() if each is not None)
    return f"{''.join(known)}---\n\n"


def _markdown_index(entries: list[IndexEntry]) -> Iterator[str]:
    yield _front_matter(title=_INDEX_TITLE) + f"# {_INDEX_TITLE}\n"
    for project, chats in groupby(entries, lambda each: each.project):
        yield f"\n## {markdown_text(project or _NO_PROJECT)}\n\n"
        for _, time, title, link in chats:
            day = f"{time:%Y-%m-%d} " if time else ""
            yield f"- {day}[{markdown_text(title)}]({quote(os.fsencode(link))})\n"


def _markdown(chat: ChatSummary, messages: Iterable[ShownMessage]) -> Iterator[str]:
    yield _front_matter(
        title=chat.title,
        chat=chat.id,
        project=chat.location or chat.workspace_id,
        parent=chat.parent_id,
        created=chat.created_at,
        updated=chat.updated_at,
        messages=chat.messages,
        format=chat.format.value,
        state=None if chat.state is State.ACTIVE else chat.state.value,
        archived=chat.archived or None,
        model=chat.model,
    )
    yield f"# {markdown_text(chat.title or UNTITLED)}\n"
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
    elif isinstance(part, Actions):
        yield f"*{markdown_text(part.text)}*"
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
def _template(name: str) -> "Template":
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
    return environment.get_template(name)


def _html(chat: ChatSummary, messages: Iterable[ShownMessage]) -> Iterator[str]:
    title = chat.title or UNTITLED
    return _template("chat.html").generate(
        title=title, facts=facts(chat), messages=chat_parts(chat, messages)
    )


def _html_index(entries: list[IndexEntry]) -> Iterator[str]:
    linked = (each._replace(link=quote(os.fsencode(each.link))) for each in entries)
    projects = groupby(linked, lambda each: each.project or _NO_PROJECT)
    return _template("chat_index.html").generate(title=_INDEX_TITLE, projects=projects)


def _json(chat: ChatSummary, messages: Iterable[ShownMessage]) -> Iterator[str]:
    yield from json_members({"conversation": chat, "messages": iter(messages)})
    yield "\n}\n"
