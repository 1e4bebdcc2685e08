"""Defines the `chats` command, which lists conversations."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import attrgetter

import click

from cursorkit.chats.catalog import SHORT_ID_LENGTH
from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.shown import ChatSummary
from cursorkit.cli.options import data_command, filter_options, format_option
from cursorkit.cli.run import Run
from cursorkit.commands.chats import ChatList, list_chats
from cursorkit.format.model import State
from cursorkit.output.chat_parts import OUTSIDE_FORMATS, UNTITLED
from cursorkit.output.tables import Cell, Table
from cursorkit.output.text import abbreviate_paths, shorten, terminal_width
from cursorkit.text.dates import Clock
from cursorkit.text.wording import count

_MAX_TITLE_WIDTH = 80
_CSV_COLUMNS = (
    *("id", "title", "state", "messages", "workspace_id", "location", "created_at", "updated_at"),
    *("format", "bytes", "parent_id"),
)


def short_ids(chat_ids: Iterable[str]) -> dict[str, str]:
    """Maps each chat id to its shortest unique prefix of at least 8 characters."""
    lengths = dict.fromkeys(sorted(chat_ids), SHORT_ID_LENGTH)
    for first, second in pairwise(lengths):
        pairs = enumerate(zip(first, second, strict=False))
        differences = (index for index, (left, right) in pairs if left != right)
        shared_length = next(differences, len(first))
        for chat_id in (first, second):
            lengths[chat_id] = max(lengths[chat_id], shared_length + 1)
    return {chat_id: chat_id[:length] for chat_id, length in lengths.items()}


def render_chats(
    chat_list: ChatList, form: str, id_prefixes: dict[str, str], clock: Clock
) -> Iterator[str]:
    """Yields the list of chats as CSV, or as a table with a total below it."""
    chats = chat_list.conversations
    if form == "csv":
        yield from Table(_CSV_COLUMNS, map(attrgetter(*_CSV_COLUMNS), chats)).lines(form)
        return
    headers = ["Chat", f"Updated ({clock.name})", "Messages", "Title", "Workspace"]
    if chats:
        rows = (_chat_row(chat, id_prefixes, clock) for chat in chats)
        yield from Table(headers, rows, ["Title", "Workspace"]).lines(form)
        yield ""
    total = f"{count(len(chats), 'chat')}." if chats else "No chat matches."
    if chat_list.past_limit:
        total += f" {chat_list.past_limit:,} older not shown (--limit)."
    if chat_list.hidden_empty:
        total += f" {count(chat_list.hidden_empty, 'empty draft')} hidden (--state all)."
    yield total


def _chat_row(chat: ChatSummary, id_prefixes: dict[str, str], clock: Clock) -> list[Cell]:
    """Returns a chat's table row, with labels such as `[archived]` before its title."""
    labels: list[str] = []
    if chat.state is not State.ACTIVE:
        labels.append(chat.state.value)
    if chat.format in OUTSIDE_FORMATS:
        labels.append(chat.format.value)
    if chat.copies:
        labels.append(f"{len(chat.copies)} copies")
    if chat.parent_id:
        labels.append("subagent")
    if chat.archived:
        labels.append("archived")
    label_text = "".join(f"[{label}] " for label in labels)
    time = chat.updated_at or chat.created_at
    return [
        id_prefixes.get(chat.id, chat.id),
        clock.minute(time) if time else None,
        chat.messages,
        label_text + shorten(chat.title or UNTITLED, _MAX_TITLE_WIDTH),
        abbreviate_paths(chat.location) if chat.location else chat.workspace_id,
    ]


@data_command("chats", example="cursorkit chats --workspace . --since 2026-01-01", result=ChatList)
@filter_options
@format_option("csv", "markdown")
@click.option(
    "--limit", "-n", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Only the newest N chats."
)
def command(run: Run, chat_filter: ChatFilter, form: str, limit: int | None) -> None:
    """List chats, newest first. Empty drafts are hidden unless --state asks for them."""
    with run.open() as profile:
        chat_list = list_chats(profile, chat_filter, sizes=run.json or form == "csv", limit=limit)
        is_terminal_table = form == "table" and not run.json and terminal_width() is not None
        id_prefixes = short_ids(profile.catalog.conversations) if is_terminal_table else {}
    run.finish(chat_list, lambda: render_chats(chat_list, form, id_prefixes, run.clock))
