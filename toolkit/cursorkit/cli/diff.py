"""Defines the `diff` command, and formats the differences between two sets of data."""

from collections import Counter
from collections.abc import Iterator, Sequence

import click

from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.diff.job import diff_profiles
from cursorkit.commands.diff.result import (
    ChangedChat,
    ChangeKind,
    ComparedChat,
    ConfigurationChange,
    Diff,
    RowDiff,
    WorkspaceSummary,
)
from cursorkit.output.tables import Cell, Table
from cursorkit.output.text import one_line, shorten
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json
from cursorkit.text.wording import size

_MAX_LISTED = 20
_MAX_DETAILS = 3
_VALUE_WIDTH = 200
_CHANGE_SYMBOLS = {"added": "+", "removed": "-", "changed": "~"}
_DATA_PATH = click.Path(readable=False)


def render_diff(diff: Diff, *, detail: bool) -> Iterator[str]:
    """Yields the totals of a comparison, and then tables of the chats and workspaces that differ.

    With `detail`, no table is cut, and every changed row and field follows.
    """
    yield one_line(f"From {diff.before} to {diff.after}")
    if diff.partial:
        yield "The comparison is PARTIAL: some files are unreadable or have been altered."
    for gap in diff.configuration_not_compared[:_MAX_DETAILS]:
        yield one_line(f"Not compared: {gap.place} ({gap.reason}).")
    more = len(diff.configuration_not_compared) - _MAX_DETAILS
    if more > 0:
        yield f"... and {more:,} more (--json)"
    if not diff.different:
        is_whole = not (diff.partial or diff.configuration_not_compared)
        yield "No differences." if is_whole else "No differences in the rest."
        return
    chats = diff.conversations
    workspaces = diff.workspaces
    yield (
        f"Conversations: {len(chats.added):,} added, {len(chats.removed):,} removed, "
        f"{len(chats.changed):,} changed"
    )
    yield (
        f"Workspaces: {len(workspaces.added):,} added, {len(workspaces.removed):,} removed, "
        f"{len(workspaces.moved):,} moved"
    )
    yield from _configuration_lines(diff.configuration, detail)
    chats_by_change: dict[str, Sequence[ComparedChat]] = {
        "removed": chats.removed,
        "added": chats.added,
        "changed": chats.changed,
    }
    chat_groups = [
        [_chat_row(change, chat, detail) for chat in group]
        for change, group in chats_by_change.items()
    ]
    headers = ["Conversation", "Id", "Title", "Messages", "What"]
    yield from _grouped_table(headers, chat_groups, detail)
    workspace_groups: list[list[Sequence[Cell]]] = [
        [["removed", _location_or_id(removed), None] for removed in workspaces.removed],
        [["added", None, _location_or_id(added)] for added in workspaces.added],
        [
            ["moved", _location_or_id(moved.before), _location_or_id(moved)]
            for moved in workspaces.moved
        ],
    ]
    yield from _grouped_table(["Workspace", "Before", "After"], workspace_groups, detail)
    most_changed_first = sorted(
        diff.key_types, key=lambda kind: -(kind.added + kind.removed + kind.changed)
    )
    key_types: list[Sequence[Cell]] = [
        [kind.family, kind.table, kind.added, kind.removed, kind.changed, _signed_size(kind.bytes)]
        for kind in most_changed_first
    ]
    headers = ["Key type", "Table", "Added", "Removed", "Changed", "Size"]
    chats_or_workspaces_differ = any(vars(chats).values()) or any(vars(workspaces).values())
    if detail or not chats_or_workspaces_differ:
        yield from _grouped_table(headers, [key_types], detail)
    if detail:
        yield from _detail_lines(diff)
    else:
        yield "\n--verbose shows the rows and fields that changed; --chat ID, those of one chat."


def _configuration_lines(changes: list[ConfigurationChange], detail: bool) -> Iterator[str]:
    """Yields the totals of the changes to the agent's configuration, and then each change."""
    if not changes:
        return
    counts = Counter(item.change for item in changes)
    yield "Configuration: " + ", ".join(f"{counts[kind]:,} {kind}" for kind in ChangeKind) + "\n"
    shown = changes if detail else changes[:_MAX_LISTED]
    for item in shown:
        place = ": ".join(filter(None, (item.project, item.file))) or "the editor's settings"
        name = "" if item.name == item.file else f" {item.name}"
        lines = [f"{_CHANGE_SYMBOLS[item.change]} {item.what}{name} ({place})"]
        if item.summary and not item.fields:
            lines.append(f"    {item.summary}")
        shown_fields = item.fields if detail else item.fields[:_MAX_DETAILS]
        for field in shown_fields:
            before, after = _format_values(field.before, field.after)
            lines.append(f"    {field.path}: {before} -> {after}")
        if not detail and len(item.fields) > _MAX_DETAILS:
            lines.append(f"    ... and {len(item.fields) - _MAX_DETAILS:,} more (--verbose)")
        if not detail:
            lines = [shorten(line, _VALUE_WIDTH) for line in lines]
        yield "\n".join(map(one_line, lines))
    if not detail and len(changes) > _MAX_LISTED:
        yield f"... and {len(changes) - _MAX_LISTED:,} more (--verbose)"


def _grouped_table(
    headers: list[str], groups: Sequence[Sequence[Sequence[Cell]]], everything: bool
) -> Iterator[str]:
    """Yields one table with the first rows of each group, and a count of the rows left out."""
    limit = None if everything else _MAX_LISTED
    rows = [row for group in groups for row in group[:limit]]
    flexible = [
        name for name in headers if name in ("Title", "What", "Before", "After", "Key type")
    ]
    if rows:
        yield "\n" + Table(headers, rows, flexible).render()
    if hidden := sum(map(len, groups)) - len(rows):
        yield f"... and {hidden:,} more (--verbose)"


def _chat_row(change: str, chat: ComparedChat, detail: bool) -> list[Cell]:
    """Returns the table row of a chat that was removed, added or changed."""
    return [change, chat.id[:8], chat.title, chat.messages, _describe_chat(chat, detail)]


def _describe_chat(chat: ComparedChat, detail: bool) -> str | None:
    """Returns what differs in a changed chat, or the location of an added or removed one."""
    if not isinstance(chat, ChangedChat):
        return chat.location
    before = chat.before
    growth = chat.messages - before.messages
    has_moved = chat.workspace_id != before.workspace_id or chat.location != before.location
    if has_moved and not (growth or detail) and chat.state is before.state:
        return "moved; as many messages as before"
    parts = []
    for aspect in chat.aspects:
        if aspect.value == "messages" and growth:
            parts.append(f"messages ({growth:+,})")
        else:
            parts.append(aspect.value)
    if chat.state is not before.state:
        parts.append(f"now {chat.state.value}")
    return ", ".join(parts)


def _location_or_id(workspace: WorkspaceSummary) -> str:
    """Returns a workspace's location, or its id if it has none."""
    return workspace.location or workspace.id


def _signed_size(byte_count: int) -> str:
    """Formats a change in bytes as a size, with a plus sign if it is positive."""
    return ("+" if byte_count > 0 else "") + size(byte_count)


def _detail_lines(diff: Diff) -> Iterator[str]:
    """Yields the changed database rows of each chat, and then all other changed rows by file."""
    for chat in diff.conversations.changed:
        yield "\n" + one_line(f"Conversation {chat.id} {chat.title or ''}").rstrip()
        old_owner = f"{chat.before.location} ({chat.before.workspace_id})"
        new_owner = f"{chat.location} ({chat.workspace_id})"
        if old_owner != new_owner:
            yield one_line(f"  owner: {old_owner} -> {new_owner}")
        for row in chat.rows:
            yield from _row_lines(row)
    current_file = None
    for row in diff.rows:
        if row.file != current_file:
            current_file = row.file
            yield "\n" + one_line(f"Other rows of {current_file}")
        yield from _row_lines(row)


def _row_lines(row: RowDiff) -> Iterator[str]:
    """Yields the name of a changed database row or file, with its fields' old and new values."""
    name = f"{row.table} {row.key}" if row.table else row.file
    lines = [f"  {_CHANGE_SYMBOLS[row.change]} {name}"]
    for change in row.fields:
        before, after = _format_values(change.before, change.after)
        lines.append(f"      {change.path or '(value)'}: {before} -> {after}")
    yield "\n".join(map(one_line, lines))


def _format_values(before: Json, after: Json) -> list[str]:
    """Returns an old and a new value as JSON, with long ones cut to where they begin to differ."""
    texts = ["(none)" if value is None else jsontext.dumps(value) for value in (before, after)]
    if max(map(len, texts)) <= _VALUE_WIDTH:
        return texts
    pairs = enumerate(zip(*texts, strict=False))
    first_difference = next((index for index, (old, new) in pairs if old != new), 0)
    start = max(first_difference - _VALUE_WIDTH // 4, 0)
    ellipsis = "..." if start else ""
    return [shorten(ellipsis + text[start:], _VALUE_WIDTH) for text in texts]


def _reject_empty(
    context: click.Context, parameter: click.Parameter, value: str | None
) -> str | None:
    """Refuses an empty argument, so that an unset shell variable never means the live data."""
    if value == "":
        raise click.BadParameter("it is empty.")
    return value


@data_command(
    "diff",
    example="cursorkit diff ~/cursor-before-update\ncursorkit diff old new --chat 3f2a",
    result=Diff,
)
@click.argument("a", type=_DATA_PATH, callback=_reject_empty)
@click.argument("b", type=_DATA_PATH, callback=_reject_empty, required=False)
@click.option(
    "--chat", metavar="CHAT", multiple=True, help="Only this chat, field by field; can be repeated."
)
@click.option("--verbose", "-v", is_flag=True, help="List every differing row and its fields.")
@click.option("--exit-code", is_flag=True, help="Exit with 4 if there are differences.")
def command(
    run: Run, a: str, b: str | None, chat: tuple[str, ...], verbose: bool, exit_code: bool
) -> None:
    """Show what changed from A to B: chats, projects, configuration and key types.

    A and B are each anything that --data accepts. B defaults to the live data, or to --data.
    """
    with run.open(a) as before, run.open(b) as after:
        diff = diff_profiles(before, after, chat=chat, detail=verbose)
    detail = verbose or bool(chat)
    run.finish(
        diff,
        lambda: render_diff(diff, detail=detail),
        problems=exit_code and diff.different,
        is_partial=not diff.different and any(gap.file for gap in diff.configuration_not_compared),
    )
