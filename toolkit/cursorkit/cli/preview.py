"""Describes a plan to the user: first as a summary, and then row by row and field by field."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from cursorkit.change.plan.model import Arrival, PlannedChat, PlannedMove
from cursorkit.change.plan.preview import FilePreview, Preview, RowPreview
from cursorkit.chats.fields import FieldChange
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.text import abbreviate_paths, one_line, shorten, with_tilde
from cursorkit.text.wording import count

# How many of each are listed without `--verbose`.
_MAX_CHATS = 8
_MAX_MOVES = 15
_MAX_FILES = 6
_MAX_NOTES = 12
_MAX_FIELDS = 3
_VALUE_WIDTH = 60
_LONG_KEY = re.compile(r"\[([^\]]{21,})\]")
_ARRIVAL_HEADINGS: dict[Arrival | None, str] = {
    Arrival.UPDATED: "Updated:",
    Arrival.COPY: "Kept beside the one here, as a copy:",
    Arrival.RESTORED: "Deleted here, and brought back (--skip-deleted leaves them deleted):",
}


def _first_lines(
    lines: list[str], limit: int | None, noun: str, indent: str = "  "
) -> Iterator[str]:
    """Yields up to `limit` lines, and then a line that counts the rest. None means no limit."""
    yield from lines[:limit]
    if limit is not None and len(lines) > limit:
        yield f"{indent}... and {count(len(lines) - limit, f'more {noun}')}"


def render_preview(preview: Preview, *, everything: bool, is_undoable: bool) -> Iterator[str]:
    """Yields a short summary of what a plan will do, with the titles of the chats it affects."""
    return map(one_line, _summary_lines(preview, everything, is_undoable))


def _summary_lines(preview: Preview, everything: bool, is_undoable: bool) -> Iterator[str]:
    """Yields the lines of a plan's summary, before their control characters are escaped."""
    if preview.resumes:
        yield f"Operation {preview.resumes} was interrupted. This finishes it:"
    yield from map(with_tilde, preview.summary[:1])
    moves = sorted(
        with_tilde(_move_line(move)) for move in preview.moves if move.chats or everything
    )
    if len(moves) > 1:
        yield from _first_lines(moves, None if everything else _MAX_MOVES, "project")
    if len(moves) <= 1 or everything or len(preview.chats) <= _MAX_CHATS:
        ordinary_chats = [chat for chat in preview.chats if chat.arrival not in _ARRIVAL_HEADINGS]
        if len(moves) > 1 and ordinary_chats:
            yield "The chats:"
        yield from _title_lines(ordinary_chats, everything)
    for arrival, heading in _ARRIVAL_HEADINGS.items():
        if chats := [chat for chat in preview.chats if chat.arrival is arrival]:
            is_undeletion = arrival is Arrival.RESTORED and preview.restored
            yield "Deleted, and brought back:" if is_undeletion else heading
            yield from _title_lines(chats, everything)
    yield from _working_directory_lines(preview, everything)
    yield from (with_tilde(line.strip()) for line in preview.summary[1:])
    yield from (f"Not cleaned: {abbreviate_paths(cause)}" for cause in preview.uncleaned)
    notes = [f"Note: {abbreviate_paths(note)}" for note in preview.notes]
    yield from _first_lines(notes, None if everything else _MAX_NOTES, "note", indent="")
    if is_undoable:
        damaged = sum(chat.is_damaged for chat in preview.chats)
        keeps_chats = any(chat.removes is None for chat in preview.chats)
        lacking = [chat.missing_messages for chat in preview.chats if chat.missing_messages]
        if not keeps_chats or preview.restored:  # a repair's summary says what is whole
            yield "This can be undone."
        elif damaged:
            yield f"{count(damaged, 'chat')} can't be read, before or after. This can be undone."
        elif lacking:
            messages = count(sum(lacking), "message")
            yield f"{count(len(lacking), 'chat')} will still lack {messages}. This can be undone."
        else:
            yield "The chats are intact. This can be undone."


def _working_directory_lines(preview: Preview, everything: bool) -> Iterator[str]:
    """Lists each folder that gets command-line chats, unless a move's line names it already."""
    already_named = {move.new for move in preview.moves if move.chats}
    folders = Counter(folder for chat in preview.chats for folder in chat.working_directories)
    lines = [
        with_tilde(f"  {folder} ({count(chat_count, 'chat')})")
        for folder, chat_count in sorted(folders.items())
        if folder not in already_named
    ]
    if lines:
        yield "Command-line chats go to:"
        yield from _first_lines(lines, None if everything else _MAX_MOVES, "folder")


def _title_lines(chats: list[PlannedChat], everything: bool) -> Iterator[str]:
    """Yields the first few chats' titles and counts the rest, or lists every chat with its id."""
    titles = []
    for chat in chats:
        if everything:
            titles.append(f"  {chat.id}  {shorten(chat.title or UNTITLED, 70)}")
        elif chat.title:
            titles.append(f"  {shorten(chat.title, 70)}")
    shown = titles if everything else titles[:_MAX_CHATS]
    yield from shown
    hidden = len(chats) - len(shown)
    if len(titles) > len(shown):
        yield f"  ... and {hidden:,} more"
    elif hidden:
        yield f"  ({count(hidden, 'untitled chat')})"


def render_details(
    preview: Preview, data: Path, all_rows: Iterable[RowPreview] | None = None
) -> Iterator[str]:
    """Yields the rows and files that a plan changes, field by field.

    `data` is Cursor's data directory, to which file paths are shown as relative. `all_rows` streams
    every row, for `--verbose`.
    """
    return map(one_line, _detail_lines(preview, data, all_rows))


def _detail_lines(
    preview: Preview, data: Path, all_rows: Iterable[RowPreview] | None
) -> Iterator[str]:
    """Yields the lines of a plan's details, before their control characters are escaped."""
    rows = preview.rows if all_rows is None else all_rows
    field_limit = _MAX_FIELDS if all_rows is None else None
    file_limit = _MAX_FILES if all_rows is None else None
    if preview.row_count or preview.files:
        paths = count(len(preview.files), "file or folder", "files or folders")
        yield ""
        yield f"This changes {count(preview.row_count, 'row')} and {paths}."
    if preview.history_paths:
        yield (
            f"The old path stays in history {count(preview.history_paths, 'time')} "
            "(message text, commands and results are never rewritten)."
        )
    shown = 0
    for row in rows:
        if shown == 0:
            yield ""
        yield from _row_lines(row, field_limit)
        shown += 1
    if shown and preview.row_count > shown:
        yield f"... and {count(preview.row_count - shown, 'more row')} (--verbose shows all)"
    if preview.files:
        yield ""
        files = [line for file in preview.files for line in _file_lines(file, data)]
        yield from _first_lines(files, file_limit, "file", indent="")


def _move_line(move: PlannedMove) -> str:
    """Returns a line with a move's old path, its new path and its number of chats."""
    origin = "" if move.old in (None, move.new) else f"{move.old} -> "
    return f"  {origin}{move.new or move.new_id} ({count(move.chats, 'chat')})"


def _row_lines(row: RowPreview, field_limit: int | None) -> Iterator[str]:
    """Yields the name of a database row that a plan changes, and a line for each changed field."""
    verb = "" if row.action == "change" else f"{row.action} "
    yield f"{verb}{row.table} {row.key}"
    if row.new_key:
        yield f"  becomes {row.new_key}"
    fields = [_field_line(change, short=field_limit is not None) for change in row.fields]
    yield from _first_lines(fields, field_limit, "field")


def _field_line(change: FieldChange, short: bool) -> str:
    """Returns a line that shows how one field changes. `short` cuts long keys and values."""
    name = change.path or "(value)"
    if short:
        name = _LONG_KEY.sub(lambda key: f"[{shorten(key[1], 20, keep_end=True)}]", name)
    if change.before is None or change.after is None:
        return f"  {name}: {'added' if change.before is None else 'removed'}"
    if short:
        return f"  {name}: {_condensed_change(str(change.before), str(change.after))}"
    return f"  {name}: {change.before} -> {change.after}"


def _condensed_change(old: str, new: str) -> str:
    """Formats a change of path with the shared ends shown once: `/code/{app -> shop}/main.py`.

    This is how git shows a rename.
    """
    old_parts = re.split(r"([/\\])", old)
    new_parts = re.split(r"([/\\])", new)
    shortest = min(len(old_parts), len(new_parts))
    # Count the parts that both paths share at the start, and then at the end.
    head = 0
    while head < shortest and old_parts[head] == new_parts[head]:
        head += 1
    tail = 0
    while head + tail < shortest and old_parts[-1 - tail] == new_parts[-1 - tail]:
        tail += 1
    before = shorten("".join(old_parts[head : len(old_parts) - tail]), _VALUE_WIDTH)
    after = shorten("".join(new_parts[head : len(new_parts) - tail]), _VALUE_WIDTH)
    if not head and not tail:
        return f"{before} -> {after}"
    prefix = shorten("".join(old_parts[:head]), 28, keep_end=True)
    suffix = shorten("".join(old_parts[len(old_parts) - tail :]), 24, keep_end=True)
    return f"{prefix}{{{before} -> {after}}}{suffix}"


def _file_lines(file: FilePreview, data: Path) -> Iterator[str]:
    """Yields what a plan does to one file or folder, and a line for each changed field."""

    def relative_name(path: Path) -> str:
        """Returns a path without the data directory at its start."""
        return str(path).removeprefix(f"{data}{os.sep}")

    target = f" -> {relative_name(file.target)}" if file.target else ""
    yield f"{file.action} {relative_name(file.path)}{target}"
    yield from (_field_line(change, short=False) for change in file.fields)
