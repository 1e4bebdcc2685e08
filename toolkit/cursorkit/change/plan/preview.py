"""Describes a plan by reading the very steps and rows that will be applied."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from cursorkit.change.plan.model import CopiedChat, Plan, PlannedChat, PlannedMove
from cursorkit.change.plan.pending import PlannedFilesystem
from cursorkit.change.plan.rows import RowChange, read_spool
from cursorkit.change.plan.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    EditSearchIndex,
    Move,
    RemoveFile,
    UntrackChats,
    WriteArchive,
    WriteFile,
)
from cursorkit.chats.fields import FieldChange, field_changes
from cursorkit.format import keys
from cursorkit.format.configuration.secret_members import is_secret_key, printable_key
from cursorkit.secrets.redaction import masked_title
from cursorkit.text.jsontext import Json, to_text

SHORT_PREVIEW_ROWS = 4


@dataclass(frozen=True)
class RowPreview:
    """One row that a plan changes, field by field."""

    database: Path
    table: str
    key: str
    action: str
    """`change`, `add` or `remove`."""
    new_key: str | None
    fields: list[FieldChange]


@dataclass(frozen=True)
class FilePreview:
    """One file or folder that a plan changes."""

    action: str
    """`move`, `create`, `change`, `remove`, or `set aside` into the journal."""
    path: Path
    target: Path | None = None
    fields: list[FieldChange] = field(default_factory=list)


@dataclass
class Preview:
    """What a plan will do."""

    summary: list[str]
    notes: list[str]
    moves: list[PlannedMove]
    chats: list[PlannedChat]
    row_count: int
    history_paths: int
    files: list[FilePreview]
    rows: list[RowPreview]
    """The first few, unless all were asked for."""
    conflicts: list[str]
    resumes: str | None
    applied: bool = False
    waiting: bool = False
    """It will be applied once Cursor has quit."""
    operation: str | None = None
    copies: list[CopiedChat] = field(default_factory=list)
    """The chats that get a copy under a new id."""
    uncleaned: list[str] = field(default_factory=list)
    """Why some of Cursor's files still hold a chat that is destroyed. The exit code is then 3."""


def preview_plan(plan: Plan, *, verbose: bool = False) -> Preview:
    """Describe a plan. `verbose` gives every row and field, and not just the first few."""
    preview = preview_without_rows(plan, verbose=verbose)
    preview.rows = list(islice(row_previews(plan), None if verbose else SHORT_PREVIEW_ROWS))
    return preview


def preview_without_rows(plan: Plan, *, verbose: bool = False) -> Preview:
    """Comparing even a few rows field by field takes a tenth of a small migration's time."""
    if plan.row_steps:
        plan.require_spool()
    intent = plan.intent
    return Preview(
        summary=intent.summary,
        notes=intent.notes,
        moves=intent.moves,
        chats=[replace(chat, title=masked_title(chat.title)) for chat in intent.chats],
        row_count=sum(step.changed for step in plan.row_steps),
        history_paths=intent.history_paths,
        files=list(_file_previews(plan, verbose)),
        rows=[],
        conflicts=intent.conflicts,
        resumes=plan.resumes,
        copies=intent.copies,
        uncleaned=intent.uncleaned,
    )


def _file_previews(plan: Plan, verbose: bool) -> Iterator[FilePreview]:
    for step in plan.steps:
        if isinstance(step, Move):
            yield FilePreview("move" if step.target else "set aside", step.path, step.target)
        elif isinstance(step, WriteFile) and step.before is not None:
            texts = (side.removeprefix(codecs.BOM_UTF8) for side in (step.before, step.after))
            yield FilePreview("change", step.path, None, _fields(*texts) if verbose else [])
        elif isinstance(step, WriteFile | AddFile | CreateDatabase):
            yield FilePreview("create", step.path)
        elif isinstance(step, RemoveFile):
            yield FilePreview("remove", step.path)
        elif isinstance(step, WriteArchive):
            yield FilePreview("change" if step.path.exists() else "create", step.path)
        elif isinstance(step, EditSearchIndex | UntrackChats):
            yield FilePreview("change", step.path)


def row_previews(plan: Plan) -> Iterator[RowPreview]:
    """Index rows and records first, since they say the most; then the rest."""
    if plan.resumes or plan.spool is None:
        return
    for wanted in range(3):
        pending = PlannedFilesystem()
        for step in plan.steps:
            if not isinstance(step, EditRows):
                pending.record(step)
                continue
            found = pending.locate(step.path)
            for change in read_spool(plan.spool, step.spool, step.count):
                if not change.is_guard and _rank(change) == wanted:
                    yield _row_preview(plan, step, found, change)


def _rank(change: RowChange) -> int:
    if change.before is None or change.after is None:
        return 2
    return 0 if change.delta is None or keys.RECORD.has(to_text(change.key)) else 1


def _row_preview(plan: Plan, step: EditRows, found: Path | None, change: RowChange) -> RowPreview:
    key = to_text(change.key)
    action = "add" if change.before is None else "remove" if change.after is None else "change"
    fields = []
    if (
        change.before
        and change.after
        and change.after.payload_size is None
        and found
        and not change.is_archived
    ):
        row = plan.profile.reader.open(found).get(change.table, key)
        before = row.value if row else None
        columns = change.before.columns
        fields = [
            FieldChange(f"(column {name})", columns.get(name), cell)
            for name, cell in change.after.columns.items()
            if cell != columns.get(name)
        ]
        fields += _fields(before, change.value_after(before), secret=is_secret_key(key))
    new_key = to_text(change.new_key) if change.new_key else None
    return RowPreview(step.path, change.table, printable_key(key), action, new_key, fields)


def _fields(
    before: bytes | None, after: bytes | None, *, secret: bool = False
) -> list[FieldChange]:
    changes = field_changes(before, after, secret=secret)
    return [FieldChange(each.path, _outline(each.before), _outline(each.after)) for each in changes]


def _outline(value: Json) -> Json:
    """A whole object may hold messages or file contents, which a preview has no need to show."""
    return "{...}" if isinstance(value, dict) else "[...]" if isinstance(value, list) else value
