"""Writes a conversation as Markdown, HTML or JSON, one message at a time.

It also writes the index page of an export. A chat's own text is made safe first: its HTML stays
text, it loads no image, it links only to the web, its headings rank below ours, and a code block
that it leaves open is closed.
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

from cursorkit.chats.shown import Abridgement, ChatSummary, ShownMessage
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
    chat_facts,
    chat_parts,
)
from cursorkit.output.json_writer import json_members
from cursorkit.output.text import escape_controls, html_environment, markdown_text, one_line
from cursorkit.text.dates import UTC_CLOCK, Clock
from cursorkit.text.wording import count

if TYPE_CHECKING:
    from jinja2 import Template


_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})(.*)")
_HEADING = re.compile(r"^( {0,3})(#{1,6})(?= |$)")
_BACKTICKS = re.compile(r"`+")
_LANGUAGE = re.compile(r"[\w+#-]{1,30}")
# Cursor cites code as `first line:last line:path` where a fence names its language.
_CITATION = re.compile(r"(\d+):(\d+):(.+)")
# Matches an escape or a web link's target (`kept`), the start of a bare web address (`address`),
# a code span (`span`), or else syntax that could start a span, a tag, an image or a link.
_INLINE_SYNTAX = re.compile(
    r"(?P<kept>\\.|\]\(https?://[^\s<>`()\\\"'|]{1,2000}\))"
    r"|(?P<address>(?i:://|www\.))"
    r"|(?P<span>(?P<ticks>`++).{1,2000}?(?<!`)(?P=ticks)(?!`))"
    r"|`+|<|!(?=\[)|\][(:]"
)
_MARKUP_CHARACTER = re.compile(r"[\\`<\[\]]")
_INDEX_TITLE = "Cursor chats"
_NO_PROJECT = "No project"
_UNSAFE_IN_YAML = re.compile(r"[<>\[\]`\ufeff\ufffe\uffff]")
# A longer excerpt is collapsed until the reader opens it.
_MAX_EXPANDED_LINES = 20
_MAX_EXPANDED_DIFF_LINES = 200


def code_block(text: str, language: str = "") -> str:
    """Returns text as a fenced Markdown code block that nothing in the text can end."""
    text = escape_controls(text).strip("\n")
    longest_run = max(map(len, _BACKTICKS.findall(text))) if "```" in text else 0
    fence = "`" * max(3, longest_run + 1)
    if not _LANGUAGE.fullmatch(language):
        language = ""
    return f"{fence}{language}\n{text}\n{fence}"


def safe_markdown(text: str) -> str:
    """Returns a message's Markdown with its HTML, images and non-web links turned into text.

    Its headings move down two levels, and a code block that it leaves open is closed.
    """
    lines = escape_controls(text).split("\n")
    return "\n".join(_safe_blocks(iter(lines)))


def _safe_blocks(lines: Iterator[str]) -> Iterator[str]:
    """Yields each line of prose made safe, and each code block whole, in a fence of our own."""
    for line in lines:
        opening = _FENCE.fullmatch(line)
        if opening is None:
            line = _HEADING.sub(lambda match: match[1] + (match[2] + "##")[:6], line)
            # After a tab, a fence could open or not, depending on the list that it is in.
            yield _safe_line(line).replace("~~~", "\\~~~")
            continue
        indent, fence, info = opening.groups()
        body = []
        for code_line in lines:
            stripped = code_line.strip()
            is_closing_fence = stripped.startswith(fence) and not stripped.strip(fence[0])
            if is_closing_fence:
                break
            body.append(code_line.removeprefix(indent))
        if citation := _CITATION.fullmatch(info.strip()):
            first_line, last_line, path = citation.groups()
            yield f"\n{_escape_markup(path)}, lines {first_line} to {last_line}:\n"
            info = path.rpartition(".")[2]
        yield code_block("\n".join(body), info.strip())


def _escape_markup(text: str) -> str:
    """Puts a backslash before each character that could start code, a tag or a link."""
    return _MARKUP_CHARACTER.sub(r"\\\g<0>", text).replace("~", "\\~")


def _safe_line(line: str) -> str:
    """Escapes the inline Markdown in one line that could make HTML, an image or a non-web link."""
    # A code span is safe only if every Markdown parser pairs its backticks as we do. A span with a
    # table's `|` in it is split, and a bare web address can swallow the backtick that follows it.
    address_end = -1

    def make_safe(match: re.Match[str]) -> str:
        """Returns the safe form of one piece of inline syntax."""
        nonlocal address_end
        token = match[0]
        if match["address"]:
            address_end = match.end()
            return token
        is_in_address = address_end >= 0 and " " not in line[address_end : match.start()]
        address_end = match.start() if is_in_address else -1
        if is_in_address and ("`" in token or "<" in token):
            return "".join(f"&#{ord(character)};" for character in token)
        if match["kept"]:
            return token
        if match["span"]:
            return _escape_markup(token) if "|" in token else token
        if token[0] == "]":
            return f"]\\{token[1]}"
        return "".join(f"\\{character}" for character in token)

    return _INLINE_SYNTAX.sub(make_safe, line)


class IndexEntry(NamedTuple):
    """Describes one exported chat for the index page. `link` is the path to its file."""

    project: str | None
    time: datetime | None
    title: str
    link: str


def _line_count(excerpt: Excerpt) -> int:
    """Returns the number of lines in an excerpt, without empty lines at its ends."""
    return excerpt.text.strip("\n").count("\n") + 1


def _is_long(excerpt: Excerpt) -> bool:
    """Returns whether an excerpt is so long that it should be shown collapsed."""
    limit = _MAX_EXPANDED_DIFF_LINES if excerpt.language == "diff" else _MAX_EXPANDED_LINES
    return _line_count(excerpt) > limit or len(excerpt.text) > limit * 200


def _front_matter(**properties: str | int | datetime | None) -> str:
    """Returns the YAML front matter that follows the export's stamp, with the closing `---`.

    Values are escaped, so they stay harmless in a viewer that takes front matter for Markdown.
    """

    def yaml_value(value: str | int | datetime) -> str:
        """Formats a time as RFC 3339, and any other value as escaped JSON."""
        if isinstance(value, datetime):
            return f"{value:%Y-%m-%dT%H:%M:%SZ}"
        text = json.dumps(one_line(value) if isinstance(value, str) else value, ensure_ascii=False)
        return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)

    lines = (
        f"{name}: {yaml_value(value)}\n" for name, value in properties.items() if value is not None
    )
    return f"{''.join(lines)}---\n\n"


def render_markdown_index(entries: list[IndexEntry]) -> Iterator[str]:
    """Yields a Markdown page that links to the exported chats, grouped by project."""
    yield _front_matter(title=_INDEX_TITLE) + f"# {_INDEX_TITLE}\n"
    for project, chats in groupby(entries, lambda entry: entry.project):
        yield f"\n## {markdown_text(project or _NO_PROJECT)}\n\n"
        for _, time, title, link in chats:
            day = f"{time:%Y-%m-%d} " if time else ""
            yield f"- {day}[{markdown_text(title)}]({quote(os.fsencode(link))})\n"


def render_markdown(chat: ChatSummary, messages: Iterable[ShownMessage]) -> Iterator[str]:
    """Yields a chat as a Markdown document: front matter, title, and then each message."""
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
    yield from _markdown_messages(chat_parts(chat, messages))


def render_plain_markdown(
    chat: ChatSummary,
    messages: Iterable[ShownMessage],
    abridgement: Abridgement | None = None,
    clock: Clock = UTC_CLOCK,
) -> Iterator[str]:
    """Yields a chat as Markdown to paste somewhere, with a list of facts and no front matter."""
    facts = "".join(
        f"- {name}: {markdown_text(value)}\n" for name, value in chat_facts(chat, clock)
    )
    yield f"# {markdown_text(chat.title or UNTITLED)}\n\n{facts}"
    yield from _markdown_messages(chat_parts(chat, messages, abridgement, clock))


def _markdown_messages(messages: Iterable[tuple[int | None, list[Part]]]) -> Iterator[str]:
    """Yields the Markdown of each message, given what `chat_parts` makes of them."""
    for _, parts in messages:
        yield "".join(f"\n{block}\n" for part in parts for block in _markdown_blocks(part))


def _markdown_blocks(part: Part) -> Iterator[str]:
    """Yields the Markdown paragraphs and code blocks for one part of a message."""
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
        for excerpt in part.listings:
            yield from _markdown_blocks(excerpt)
    else:
        yield f"{markdown_text(part.label)}:"
        block = code_block(part.text, part.language)
        summary = f"<details><summary>{count(_line_count(part), 'line')}</summary>"
        yield f"{summary}\n\n{block}\n\n</details>" if _is_long(part) else block


def _code_span(text: str) -> str:
    """Returns text as inline code, or as escaped text if it has a backtick or a line break."""
    return markdown_text(text) if "`" in text or "\n" in text else f"`{escape_controls(text)}`"


@functools.cache
def _template(name: str) -> "Template":
    """Loads one of the chat HTML templates, with the filters that it uses."""
    from markdown_it import MarkdownIt
    from markupsafe import Markup

    class WebLinksOnly(MarkdownIt):
        """Parses Markdown, and makes links only of http and https addresses."""

        def validateLink(self, url: str) -> bool:
            """Returns whether an address may become a link."""
            return url.startswith(("http://", "https://"))

    parser = WebLinksOnly("js-default", {"breaks": True}).disable("image")
    environment = html_environment(keep_trailing_newline=True)
    environment.filters |= {
        "inert": escape_controls,
        "kind": lambda part: type(part).__name__,
        "prose": lambda text: Markup(parser.render(safe_markdown(text))),
        "lines": lambda excerpt: count(_line_count(excerpt), "line"),
        "is_long": _is_long,
    }
    return environment.get_template(name)


def render_html(
    chat: ChatSummary, messages: Iterable[ShownMessage], abridgement: Abridgement | None = None
) -> Iterator[str]:
    """Yields a chat as a self-contained HTML page."""
    title = chat.title or UNTITLED
    return _template("chat.html").generate(
        title=title, facts=chat_facts(chat), messages=chat_parts(chat, messages, abridgement)
    )


def render_html_index(entries: list[IndexEntry]) -> Iterator[str]:
    """Yields an HTML page that links to the exported chats, grouped by project."""
    linked = (entry._replace(link=quote(os.fsencode(entry.link))) for entry in entries)
    projects = groupby(linked, lambda entry: entry.project or _NO_PROJECT)
    return _template("chat_index.html").generate(title=_INDEX_TITLE, projects=projects)


def render_json(
    chat: ChatSummary, messages: Iterable[ShownMessage], abridgement: Abridgement | None = None
) -> Iterator[str]:
    """Yields a chat's summary and messages as the rest of a JSON object that the stamp opens."""
    abridged = {"abridgement": abridgement} if abridgement else {}
    yield from json_members({"conversation": chat, "messages": iter(messages), **abridged})
    yield "\n}\n"
