"""The `diff` command: its options and what it prints."""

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

_MOST_LISTED = 20
_FEW = 3
_VALUE_WIDTH = 200
_MARKS = {"added": "+", "removed": "-", "changed": "~"}


def render_diff(diff: Diff, *, detail: bool) -> Iterator[str]:
    yield one_line(f"From {diff.before} to {diff.after}")
    if diff.partial:
        yield "The comparison is PARTIAL: some files could not be read."
    for gap in diff.configuration_not_compared[:_FEW]:
        yield one_line(f"Not compared: {gap.place} ({gap.reason}).")
    if (more := len(diff.configuration_not_compared) - _FEW) > 0:
        yield f"... and {more:,} more (--json)"
    if not diff.different:
        is_whole = not (diff.partial or diff.configuration_not_compared)
        yield "No differences." if is_whole else "No differences in the rest."
        return
    chats, workspaces = diff.conversations, diff.workspaces
    yield (
        f"Conversations: {len(chats.added):,} added, {len(chats.removed):,} removed, "
        f"{len(chats.changed):,} changed"
    )
    yield (
        f"Workspaces: {len(workspaces.added):,} added, {len(workspaces.removed):,} removed, "
        f"{len(workspaces.moved):,} moved"
    )
    yield from _configuration(diff.configuration, detail)
    yield from _table(
        ["Conversation", "Id", "Title", "Messages", "What"],
        [
            [
                [change, chat.id[:8], chat.title, chat.messages, _what(chat, detail)]
                for chat in found
            ]
            for change, found in (
                ("removed", chats.removed),
                ("added", chats.added),
                ("changed", chats.changed),
            )
        ],
        detail,
    )
    yield from _table(
        ["Workspace", "Before", "After"],
        [
            [["removed", _place(each), None] for each in workspaces.removed],
            [["added", None, _place(each)] for each in workspaces.added],
            [["moved", _place(each.before), _place(each)] for each in workspaces.moved],
        ],
        detail,
    )
    key_types: list[Sequence[Cell]] = [
        [each.family, each.table, each.added, each.removed, each.changed, _growth(each.bytes)]
        for each in sorted(diff.key_types, key=lambda k: -(k.added + k.removed + k.changed))
    ]
    headers = ["Key type", "Table", "Added", "Removed", "Changed", "Size"]
    if detail or not any((*vars(chats).values(), *vars(workspaces).values())):
        yield from _table(headers, [key_types], detail)
    if detail:
        yield from _details(diff)
    else:
        yield "\n--verbose shows the rows and fields that changed; --chat ID, those of one chat."


def _configuration(changes: list[ConfigurationChange], detail: bool) -> Iterator[str]:
    if not changes:
        return
    numbers = Counter(each.change for each in changes)
    yield "Configuration: " + ", ".join(f"{numbers[kind]:,} {kind}" for kind in ChangeKind) + "\n"
    for each in changes if detail else changes[:_MOST_LISTED]:
        place = ": ".join(filter(None, (each.project, each.file))) or "the editor's settings"
        name = "" if each.name == each.file else f" {each.name}"
        lines = [f"{_MARKS[each.change]} {each.what}{name} ({place})"]
        lines += [f"    {each.summary}"] if each.summary and not each.fields else []
        for change in each.fields if detail else each.fields[:_FEW]:
            lines.append(
                "    {}: {} -> {}".format(change.path, *_spell(change.before, change.after))
            )
        if not detail and len(each.fields) > _FEW:
            lines.append(f"    ... and {len(each.fields) - _FEW:,} more (--verbose)")
        yield "\n".join(one_line(line if detail else shorten(line, _VALUE_WIDTH)) for line in lines)
    if not detail and len(changes) > _MOST_LISTED:
        yield f"... and {len(changes) - _MOST_LISTED:,} more (--verbose)"


def _table(
    headers: list[str], groups: Sequence[Sequence[Sequence[Cell]]], everything: bool
) -> Iterator[str]:
    rows = [row for group in groups for row in (group if everything else group[:_MOST_LISTED])]
    flexible = [
        name for name in headers if name in ("Title", "What", "Before", "After", "Key type")
    ]
    if rows:
        yield "\n" + Table(headers, rows, flexible).render()
    if hidden := sum(map(len, groups)) - len(rows):
        yield f"... and {hidden:,} more (--verbose)"


def _what(chat: ComparedChat, detail: bool) -> str | None:
    if not isinstance(chat, ChangedChat):
        return chat.location
    grown = chat.messages - chat.before.messages
    has_moved = (chat.workspace_id, chat.location) != (
        chat.before.workspace_id,
        chat.before.location,
    )
    if has_moved and not (grown or detail) and chat.state is chat.before.state:
        return "moved; as many messages as before"
    notes = {"messages": f" ({grown:+,})" if grown else ""}
    parts = [aspect.value + notes.get(aspect.value, "") for aspect in chat.aspects]
    if chat.state is not chat.before.state:
        parts.append(f"now {chat.state.value}")
    return ", ".join(parts)


def _place(workspace: WorkspaceSummary) -> str:
    return workspace.location or workspace.id


def _growth(byte_count: int) -> str:
    return ("+" if byte_count > 0 else "") + size(byte_count)


def _details(diff: Diff) -> Iterator[str]:
    for chat in diff.conversations.changed:
        yield "\n" + one_line(f"Conversation {chat.id} {chat.title or ''}").rstrip()
        old, new = (f"{each.location} ({each.workspace_id})" for each in (chat.before, chat))
        if old != new:
            yield one_line(f"  owner: {old} -> {new}")
        for row in chat.rows:
            yield from _row(row)
    file = None
    for row in diff.rows:
        if row.file != file:
            file = row.file
            yield "\n" + one_line(f"Other rows of {file}")
        yield from _row(row)


def _row(row: RowDiff) -> Iterator[str]:
    name = f"{row.table} {row.key}" if row.table else row.file
    lines = [f"  {_MARKS[row.change]} {name}"]
    for change in row.fields:
        before, after = _spell(change.before, change.after)
        lines.append(f"      {change.path or '(value)'}: {before} -> {after}")
    yield "\n".join(map(one_line, lines))


def _spell(before: Json, after: Json) -> list[str]:
    """Long values are cut to the part where they begin to differ."""
    texts = ["(none)" if value is None else jsontext.dumps(value) for value in (before, after)]
    if max(map(len, texts)) <= _VALUE_WIDTH:
        return texts
    shared = next((n for n, (x, y) in enumerate(zip(*texts, strict=False)) if x != y), 0)
    start = max(shared - _VALUE_WIDTH // 4, 0)
    return [shorten(("..." if start else "") + text[start:], _VALUE_WIDTH) for text in texts]


_DATA = click.Path(readable=False)


def _not_blank(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """An unset shell variable must not quietly stand for the live data."""
    if value == "":
        raise click.BadParameter("it is empty.")
    return value


@data_command(
    "diff",
    example="cursorkit diff ~/cursor-before-update\ncursorkit diff old new --chat 3f2a",
    result=Diff,
)
@click.argument("a", type=_DATA, callback=_not_blank)
@click.argument("b", type=_DATA, callback=_not_blank, required=False)
@click.option(
    "--chat", metavar="CHAT", multiple=True, help="Only this chat, field by field; can be repeated."
)
@click.option("--verbose", "-v", is_flag=True, help="List every differing row and its fields.")
@click.option("--exit-code", is_flag=True, help="Exit with 4 if there are differences.")
def command(
    run: Run, a: str, b: str | None, chat: tuple[str, ...], verbose: bool, exit_code: bool
) -> None:
    """Show what changed from A to B: conversations, workspaces, configuration and key types.

    A and B are each anything that --data accepts. B defaults to the live data, or to --data.
    """
    with run.open(a) as before, run.open(b) as after:
        diff = diff_profiles(before, after, chat=chat, detail=verbose)
    detail = verbose or bool(chat)
    run.finish(
        diff, lambda: render_diff(diff, detail=detail), problems=exit_code and diff.different
    )
