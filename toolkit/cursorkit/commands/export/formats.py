"""Lists the formats that `export` writes, each with its suffix, its head and its renderers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from cursorkit.chats.shown import ChatSummary, ShownMessage
from cursorkit.commands.export.stamps import FileKind
from cursorkit.errors import UsageError
from cursorkit.output.chat_files import (
    IndexEntry,
    render_html,
    render_html_index,
    render_json,
    render_markdown,
    render_markdown_index,
)

FormatName = Literal["markdown", "html", "json"]


@dataclass(frozen=True)
class FileFormat(FileKind):
    """Describes an export format: its type of file, and how a chat and the index are rendered."""

    body: Callable[[ChatSummary, Iterable[ShownMessage]], Iterable[str]]
    index: Callable[[list[IndexEntry]], Iterable[str]] | None = None


FORMATS = {
    "markdown": FileFormat(
        ".md",
        {1: "<!-- %s -->", **dict.fromkeys((2, 3), "---\nstamp: %s")},
        render_markdown,
        render_markdown_index,
    ),
    "html": FileFormat(
        ".html",
        dict.fromkeys((1, 2, 3), "<!doctype html><!-- %s -->"),
        render_html,
        render_html_index,
    ),
    "json": FileFormat(".json", dict.fromkeys((1, 2, 3), '{"stamp": "%s",'), render_json),
}


def require_format(name: str) -> None:
    """Raises `UsageError` unless there is an export format of this name."""
    if name not in FORMATS:
        raise UsageError(f"There is no format '{name}'. Choose one of: {', '.join(FORMATS)}.")
