"""A conversation as a Markdown, HTML or JSON file, written a message at a time."""

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote

from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, ShownMessage
from cursorkit.commands.export.job import Export, ExportOptions, FileFormat, IndexEntry, write_chats
from cursorkit.errors import UsageError
from cursorkit.format.model import State
from cursorkit.format.tool_outline import Excerpt, Tool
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
from cursorkit.output.chat_prose import fenced, safe_markdown
from cursorkit.output.json_writer import json_members
from cursorkit.output.text import escape_controls, html_environment, markdown_text, one_line
from cursorkit.secrets.redaction import Redactor, with_redactor
from cursorkit.text.wording import count

if TYPE_CHECKING:
    from jinja2 import Template

FormatName = Literal["markdown", "html", "json"]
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


FORMATS = {
    "markdown": FileFormat(
        ".md", {1: "<!-- %s -->", 2: "---\nstamp: %s"}, _markdown, _markdown_index
    ),
    "html": FileFormat(
        ".html", dict.fromkeys((1, 2), "<!doctype html><!-- %s -->"), _html, _html_index
    ),
    "json": FileFormat(".json", dict.fromkeys((1, 2), '{"stamp": "%s",'), _json),
}


def export_chats(
    profile: Profile,
    directory: str | os.PathLike[str],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    format: FormatName = "markdown",
    dialogue: bool = False,
    redact: bool = False,
    by_project: bool = False,
    index: bool = False,
) -> Export:
    """Write a file per conversation. Only an unedited earlier export is ever replaced.

    `index` adds a page that lists them, as does `by_project`. Later exports keep it current.
    """
    if format not in FORMATS:
        raise UsageError(f"There is no format '{format}'. Choose one of: {', '.join(FORMATS)}.")
    if index and FORMATS[format].index is None:
        raise UsageError("An index page needs the format markdown or html.")

    def export(redacted: Redactor) -> Export:
        options = ExportOptions(dialogue, by_project, index or by_project, redacted)
        return write_chats(profile, directory, FORMATS[format], chosen, options)

    return with_redactor(profile, redact, export)
