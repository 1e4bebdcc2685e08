"""A plan in words, and then field by field."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from cursorkit.change.plan.model import Arrival, PlannedChat, PlannedMove
from cursorkit.change.plan.preview import FilePreview, Preview, RowPreview
from cursorkit.chats.fields import FieldChange
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.text import one_line, shorten, shown_place, with_tilde
from cursorkit.text.wording import count

_CHATS, _MOVES, _FILES, _NOTES, _FIELDS = 8, 15, 6, 12, 3
_VALUE_WIDTH = 60
_HEADINGS: dict[Arrival | None, str] = {
    Arrival.UPDATED: "Updated:",
    Arrival.COPY: "Kept beside the one here, as a copy:",
    Arrival.RESTORED: "Deleted here, and brought back (--skip-deleted leaves them deleted):",
}


def _first(lines: list[str], most: int | None, noun: str, indent: str = "  ") -> Iterator[str]:
    yield from lines[:most]
    if most is not None and len(lines) > most:
        yield f"{indent}... and {count(len(lines) - most, f'more {noun}')}"


def render_preview(preview: Preview, *, everything: bool, is_undoable: bool) -> Iterator[str]:
    """What will happen, in a few lines and the chats' titles."""
    return map(one_line, _answer(preview, everything, is_undoable))


def _answer(preview: Preview, everything: bool, is_undoable: bool) -> Iterator[str]:
    if preview.resumes:
        yield f"Operation {preview.resumes} was interrupted. This finishes it:"
    yield from map(with_tilde, preview.summary[:1])
    moves = sorted(with_tilde(_move(move)) for move in preview.moves if move.chats or everything)
    if len(moves) > 1:
        yield from _first(moves, None if everything else _MOVES, "project")
    if len(moves) <= 1 or everything or len(preview.chats) <= _CHATS:
        is_plain = any(chat.arrival not in _HEADINGS for chat in preview.chats)
        yield from ["The chats:"] if len(moves) > 1 and is_plain else []
        yield from _titles([c for c in preview.chats if c.arrival not in _HEADINGS], everything)
    for arrival, heading in _HEADINGS.items():
        if chats := [chat for chat in preview.chats if chat.arrival is arrival]:
            yield heading
            yield from _titles(chats, everything)
    yield from _working_directories(preview, everything)
    yield from (with_tilde(line.strip()) for line in preview.summary[1:])
    yield from (f"Not cleaned: {shown_place(cause)}" for cause in preview.uncleaned)
    yield from _first(
        [f"Note: {shown_place(note)}" for note in preview.notes],
        None if everything else _NOTES,
        "note",
        "",
    )
    if is_undoable:
        damaged = sum(chat.is_damaged for chat in preview.chats)
        state = (
            f"{count(damaged, 'chat')} can't be read, before or after"
            if damaged
            else "The chats are intact"
        )
        is_kept = any(chat.removes is None for chat in preview.chats)
        yield (f"{state}. This can be undone." if is_kept else "This can be undone.")


def _working_directories(preview: Preview, everything: bool) -> Iterator[str]:
    """Names each folder that gets command-line chats, unless a project's line has named it."""
    named = {move.new for move in preview.moves if move.chats}
    folders = Counter(folder for chat in preview.chats for folder in chat.working_directories)
    lines = [
        with_tilde(f"  {folder} ({count(chats, 'chat')})")
        for folder, chats in sorted(folders.items())
        if folder not in named
    ]
    if lines:
        yield "Command-line chats go to:"
        yield from _first(lines, None if everything else _MOVES, "folder")


def _titles(chats: list[PlannedChat], everything: bool) -> Iterator[str]:
    named = [chat for chat in chats if chat.title or everything]
    titles = [
        f"  {f'{chat.id}  ' * everything}{shorten(chat.title or UNTITLED, 70)}" for chat in named
    ]
    shown = titles if everything else titles[:_CHATS]
    yield from shown
    if rest := len(chats) - len(shown):
        yield (
            f"  ... and {rest:,} more"
            if len(named) > len(shown)
            else f"  ({count(rest, 'untitled chat')})"
        )


def render_details(
    preview: Preview, data: Path, all_rows: Iterable[RowPreview] | None = None
) -> Iterator[str]:
    """The rows and files, field by field. `all_rows` streams every row, for `--verbose`."""
    return map(one_line, _details(preview, data, all_rows))


def _details(preview: Preview, data: Path, all_rows: Iterable[RowPreview] | None) -> Iterator[str]:
    def limit(most: int) -> int | None:
        return most if all_rows is None else None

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
    for shown, row in enumerate(preview.rows if all_rows is None else all_rows, 1):
        yield from [""] if shown == 1 else []
        yield from _row(row, limit(_FIELDS))
    if shown and preview.row_count > shown:
        yield f"... and {count(preview.row_count - shown, 'more row')} (--verbose shows all)"
    if preview.files:
        yield ""
        files = [line for file in preview.files for line in _file(file, data)]
        yield from _first(files, limit(_FILES), "file", "")


def _move(move: PlannedMove) -> str:
    origin = "" if move.old in (None, move.new) else f"{move.old} -> "
    return f"  {origin}{move.new or move.new_id} ({count(move.chats, 'chat')})"


def _row(row: RowPreview, most: int | None) -> Iterator[str]:
    verb = "" if row.action == "change" else f"{row.action} "
    yield f"{verb}{row.table} {row.key}"
    if row.new_key:
        yield f"  becomes {row.new_key}"
    yield from _first([_field(each, most is not None) for each in row.fields], most, "field")


def _field(change: FieldChange, short: bool) -> str:
    name = change.path or "(value)"
    if short:
        name = re.sub(r"\[([^\]]{21,})\]", lambda m: f"[{shorten(m[1], 20, keep_end=True)}]", name)
    if change.before is None or change.after is None:
        return f"  {name}: {'added' if change.before is None else 'removed'}"
    if short:
        return f"  {name}: {_condensed(str(change.before), str(change.after))}"
    return f"  {name}: {change.before} -> {change.after}"


def _condensed(old: str, new: str) -> str:
    """Says once what two paths share, as git does: `/code/{app -> shop}/main.py`."""
    parts = [re.split(r"([/\\])", text) for text in (old, new)]
    shortest = min(map(len, parts))
    head = next((n for n in range(shortest) if parts[0][n] != parts[1][n]), shortest)
    tail = next(
        (n for n in range(shortest - head) if parts[0][~n] != parts[1][~n]), shortest - head
    )
    before, after = (
        shorten("".join(side[head : len(side) - tail]), _VALUE_WIDTH) for side in parts
    )
    if not head and not tail:
        return f"{before} -> {after}"
    start, end = "".join(parts[0][:head]), "".join(parts[0][len(parts[0]) - tail :])
    start, end = shorten(start, 28, keep_end=True), shorten(end, 24, keep_end=True)
    return f"{start}{{{before} -> {after}}}{end}"


def _file(file: FilePreview, data: Path) -> Iterator[str]:
    def name(path: Path) -> str:
        return str(path).removeprefix(f"{data}{os.sep}")

    yield f"{file.action} {name(file.path)}" + (f" -> {name(file.target)}" if file.target else "")
    yield from (_field(each, False) for each in file.fields)
