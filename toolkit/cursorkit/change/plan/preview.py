"""Describes a plan by reading the very steps and rows that will be applied."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from cursorkit.change.plan.model import CopiedChat, Plan, PlannedChat, PlannedMove, RestoredChat
from cursorkit.change.plan.pending import PlannedFilesystem
from cursorkit.change.plan.rows import RowChange
from cursorkit.change.plan.spool import read_spool
from cursorkit.change.plan.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    EditSearchIndex,
    Move,
    RemoveFile,
    ReplaceDatabase,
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
    restored: list[RestoredChat] = field(default_factory=list)
    """The lost chats that `repair` brings back, or makes more whole."""


def preview_plan(plan: Plan, *, verbose: bool = False) -> Preview:
    """Describes a plan. `verbose` gives every row and field, and not just the first few."""
    preview = preview_without_rows(plan, verbose=verbose)
    preview.rows = list(islice(row_previews(plan), None if verbose else SHORT_PREVIEW_ROWS))
    return preview


def preview_without_rows(plan: Plan, *, verbose: bool = False) -> Preview:
    """Describes a plan without comparing any rows, which would slow a small change down."""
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
        restored=intent.restored,
    )


def _file_previews(plan: Plan, verbose: bool) -> Iterator[FilePreview]:
    """Yields a description of each file that a plan moves, creates, changes or removes."""
    for step in plan.steps:
        if isinstance(step, Move):
            yield FilePreview("move" if step.target else "set aside", step.path, step.target)
        elif isinstance(step, WriteFile) and step.before is not None:
            texts = (side.removeprefix(codecs.BOM_UTF8) for side in (step.before, step.after))
            yield FilePreview(
                "change", step.path, None, _outlined_field_changes(*texts) if verbose else []
            )
        elif isinstance(step, WriteFile | AddFile | CreateDatabase):
            yield FilePreview("create", step.path)
        elif isinstance(step, ReplaceDatabase):
            yield FilePreview("move", step.path, step.kept)
            yield FilePreview("create", step.path)
        elif isinstance(step, RemoveFile):
            yield FilePreview("remove", step.path)
        elif isinstance(step, WriteArchive):
            yield FilePreview("change" if step.path.exists() else "create", step.path)
        elif isinstance(step, EditSearchIndex | UntrackChats):
            yield FilePreview("change", step.path)


def row_previews(plan: Plan) -> Iterator[RowPreview]:
    """Yields a description of each changed row: index rows and records first, then the rest."""
    if plan.resumes or plan.spool is None:
        return
    for wanted in range(3):
        pending = PlannedFilesystem()
        for step in plan.steps:
            if not isinstance(step, EditRows):
                pending.record(step)
                continue
            found = pending.locate(step.path)
            for change in read_spool(plan.spool, step):
                if not change.is_guard and _preview_order(change) == wanted:
                    yield _row_preview(plan, step, found, change)


def _preview_order(change: RowChange) -> int:
    """Ranks a row change: 0 for an index row or record, 1 for other edits, 2 for the rest."""
    if change.before is None or change.after is None:
        return 2
    return 0 if change.delta is None or keys.RECORD.has(to_text(change.key)) else 1


def _row_preview(plan: Plan, step: EditRows, found: Path | None, change: RowChange) -> RowPreview:
    """Describes one row's change, with its changed fields if both versions are at hand."""
    key = to_text(change.key)
    action = "change"
    if change.before is None:
        action = "add"
    elif change.after is None:
        action = "remove"
    fields = []
    if (
        change.before
        and change.after
        and not change.after.is_kept_apart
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
        fields += _outlined_field_changes(
            before, change.value_after(before), secret=is_secret_key(key)
        )
    new_key = to_text(change.new_key) if change.new_key else None
    return RowPreview(step.path, change.table, printable_key(key), action, new_key, fields)


def _outlined_field_changes(
    before: bytes | None, after: bytes | None, *, secret: bool = False
) -> list[FieldChange]:
    """Lists the fields that differ between two values, with whole objects abbreviated."""
    changes = field_changes(before, after, secret=secret)
    return [
        FieldChange(change.path, _outline(change.before), _outline(change.after))
        for change in changes
    ]


def _outline(value: Json) -> Json:
    """Abbreviates an object or an array, which may hold messages that a preview need not show."""
    if isinstance(value, dict):
        return "{...}"
    return "[...]" if isinstance(value, list) else value
