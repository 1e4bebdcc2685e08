"""The `chats` command: its options and the list that it prints."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import attrgetter

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.shown import ChatSummary
from cursorkit.cli.options import data_command, filter_options, format_option
from cursorkit.cli.run import Run
from cursorkit.commands.chats import ChatList, list_chats
from cursorkit.format.model import Format, State
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.tables import Cell, Table
from cursorkit.output.text import shorten, shown_place, terminal_width
from cursorkit.text.wording import count

_MARKED = (Format.TRANSCRIPT, Format.CLI, Format.SDK, Format.AGENT_HOST, Format.AGENT_STATE)
_SHORTEST_ID = 8
_LONGEST_TITLE = 80
_CSV = (
    *("id", "title", "state", "messages", "workspace_id", "location", "created_at", "updated_at"),
    *("format", "bytes", "parent_id"),
)


def short_ids(chat_ids: Iterable[str]) -> dict[str, str]:
    """For each id, a prefix that begins no other."""
    lengths = dict.fromkeys(sorted(chat_ids), _SHORTEST_ID)
    for first, second in pairwise(lengths):
        pairs = enumerate(zip(first, second, strict=False))
        shared = next((n for n, (a, b) in pairs if a != b), len(first))
        for chat_id in (first, second):
            lengths[chat_id] = max(lengths[chat_id], shared + 1)
    return {chat_id: chat_id[:length] for chat_id, length in lengths.items()}


def render_chats(found: ChatList, form: str, shortened: dict[str, str]) -> Iterator[str]:
    chats = found.conversations
    if form == "csv":
        yield from Table(_CSV, map(attrgetter(*_CSV), chats)).lines(form)
        return
    headers = ["Chat", "Updated (UTC)", "Messages", "Title", "Workspace"]
    if chats:
        rows = (_row(chat, shortened) for chat in chats)
        yield from Table(headers, rows, ["Title", "Workspace"]).lines(form)
        yield ""
    hidden = f" {count(found.hidden_empty, 'empty draft')} hidden (--state all)."
    total = f"{count(len(chats), 'chat')}." if chats else "No chat matches."
    yield total + (hidden if found.hidden_empty else "")


def _row(chat: ChatSummary, shortened: dict[str, str]) -> list[Cell]:
    marks = [
        chat.state.value if chat.state is not State.ACTIVE else None,
        chat.format.value if chat.format in _MARKED else None,
        f"{len(chat.copies)} copies" if chat.copies else None,
        "subagent" if chat.parent_id else None,
        "archived" if chat.archived else None,
    ]
    title = "".join(f"[{mark}] " for mark in marks if mark)
    return [
        shortened.get(chat.id, chat.id),
        chat.updated_at or chat.created_at,
        chat.messages,
        title + shorten(chat.title or UNTITLED, _LONGEST_TITLE),
        shown_place(chat.location) if chat.location else chat.workspace_id,
    ]


@data_command("chats", example="cursorkit chats --workspace . --since 2026-01-01", result=ChatList)
@filter_options
@format_option("csv", "markdown")
def command(run: Run, chosen: ChatFilter, form: str) -> None:
    """List conversations, newest first. Empty drafts are hidden unless --state asks for them."""
    with run.open() as profile:
        found = list_chats(profile, chosen, sizes=run.json or form == "csv")
        is_narrow = form == "table" and not run.json and terminal_width() is not None
        shortened = short_ids(profile.catalog.conversations) if is_narrow else {}
    run.finish(found, lambda: render_chats(found, form, shortened))
