"""Compares what the agent could do. Values are compared as stored, and shown masked."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from difflib import SequenceMatcher
from typing import NamedTuple

import msgspec

from cursorkit.chats.configuration import read_configuration
from cursorkit.chats.fields import FieldChange
from cursorkit.chats.profile import Profile
from cursorkit.commands.diff.result import ChangeKind, ConfigurationChange, WorkspaceChanges
from cursorkit.format.configuration.files import mark_invisible
from cursorkit.format.configuration.model import (
    AllowList,
    ConfigurationFile,
    ConfigurationKind,
    Configured,
    Extension,
    Hook,
    Instruction,
    McpServer,
    Plugin,
    Setting,
    StoredConfiguration,
    Unexamined,
)
from cursorkit.secrets.redaction import Redactor
from cursorkit.secrets.survey import KnownSecrets
from cursorkit.text.jsontext import Json

_CHANGED_SECRET = "[hidden, changed]"
_LONGEST_TEXT = 2_000
_MOST_LINES_MATCHED = 5_000
_NOT_COMPARED = {*(each.name for each in fields(Configured)), "script", "installed_at", "bytes"}
# Cursor rewrites these all the time, for reasons that do not concern the agent.
_RESTLESS = (ConfigurationKind.CLI, ConfigurationKind.EXTENSIONS)


class _Entry(NamedTuple):
    stored: Configured
    shown: Configured
    text: str | None
    """Of a rule or a script."""


def compare_configuration(
    a: Profile, b: Profile, workspaces: WorkspaceChanges
) -> tuple[list[ConfigurationChange], list[Unexamined]]:
    sides = read_configuration(a), read_configuration(b)
    known = KnownSecrets([], sides)
    moved = {each.before.location: each.location for each in workspaces.moved if each.location}
    old, new = _entries(sides[0], known, moved), _entries(sides[1], known, {})
    changes, gaps = [], dict[Unexamined, None]()
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if (lone := before if not after else None if before else after) and (
            gap := _gap_over(lone.stored, sides[bool(before)])
        ):
            gaps[gap] = None
        elif change := _change(before, after, known):
            changes.append(change)
    # A file is named only if nothing that was read from it tells the difference.
    told = {(each.project, each.file) for each in changes if each.what != "file"}
    changes = [c for c in changes if c.what != "file" or (c.project, c.file) not in told]
    return changes, Redactor(known.mask)(list(gaps))


def _gap_over(item: Configured, other: StoredConfiguration) -> Unexamined | None:
    """Why the other side's lack of it may mean nothing."""
    gaps = other.configuration.not_examined
    if item.file and not other.configuration.files_collected:
        return next((gap for gap in gaps if gap.project is gap.file is None), None)
    return next((gap for gap in gaps if gap.covers(item)), None)


def _entries(
    side: StoredConfiguration, known: KnownSecrets, moved: dict[str | None, str]
) -> dict[object, _Entry]:
    found: dict[object, _Entry] = {}
    repeats: Counter[object] = Counter()
    masked = known.masked(side.configuration)
    for item, shown in zip(side.configuration.items(), masked.items(), strict=True):
        if isinstance(item, ConfigurationFile) and item.kind in _RESTLESS and not item.problem:
            continue
        if isinstance(item, Setting) and item.conversation_id:
            continue  # it is part of its chat
        what, name, _ = _described(item)
        # A hook has no name, so one that runs something else is another hook.
        runs = (item.command, item.prompt, item.url) if isinstance(item, Hook) else None
        key = (what, name, runs, moved.get(item.project, item.project), item.file)
        repeats[key] += 1
        text = (
            side.texts.get(item.source)
            if what == "script" or isinstance(item, Instruction)
            else None
        )
        found[key, repeats[key]] = _Entry(item, shown, text)
    return found


def _described(item: Configured) -> tuple[str, str, str | None]:
    """What it is, its name, and what it says in short."""
    match item:
        case McpServer():
            return "mcp-server", item.name, item.target
        case Hook():
            return "hook", item.event, item.command or item.url or item.prompt
        case Instruction():
            return item.kind.value, item.name, item.description
        case Plugin():
            return "plugin", item.name, item.version
        case Extension():
            return "extension", item.id, item.version
        case AllowList():
            return (
                f"{'allow' if item.allows else 'deny'}-list",
                item.subject,
                ", ".join(item.entries),
            )
        case Setting():
            return "setting", item.name.value, str(item.value).lower()
    is_script = isinstance(item, ConfigurationFile) and item.kind is ConfigurationKind.SCRIPT
    return "script" if is_script else "file", item.file or "", None


def _change(
    before: _Entry | None, after: _Entry | None, known: KnownSecrets
) -> ConfigurationChange | None:
    changed: list[FieldChange] = []
    if before and after:
        changed += _fields("", *(_members(e) for e in (*before[:2], *after[:2])))
        if before.text != after.text:
            changed = [each for each in changed if each.path != "sha256"]
            changed += _lines(before.text or "", after.text or "", known)
        if not changed:
            return None
    entry = after or before
    assert entry, "one of the sides has it"
    shown = entry.shown
    what, name, summary = _described(shown)
    if entry.text:
        summary = known.mask.excerpt(mark_invisible(known.mask(entry.text)), _LONGEST_TEXT)
    change = ChangeKind.between(before, after)
    return ConfigurationChange(
        change, what, name, shown.scope, shown.project, shown.file, shown.source, summary, changed
    )


def _members(item: Configured) -> dict[str, Json]:
    compared = {name: each for name, each in vars(item).items() if name not in _NOT_COMPARED}
    members: dict[str, Json] = msgspec.to_builtins(compared)
    return members


def _fields(
    path: str, old: Json, old_shown: Json, new: Json, new_shown: Json
) -> Iterator[FieldChange]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        # Masking can change a name, or make two of them one.
        if (len(old), len(new)) == (len(old_shown), len(new_shown)):
            names = dict(zip([*old, *new], [*old_shown, *new_shown], strict=True))
            for name, shown in names.items():
                values = old.get(name), old_shown.get(shown), new.get(name), new_shown.get(shown)
                yield from _fields(f"{path}.{shown}" if path else shown, *values)
            return
    elif path == "entries" and set(old) != set(new):
        gone = [shown for each, shown in zip(old, old_shown, strict=True) if each not in new]
        come = [shown for each, shown in zip(new, new_shown, strict=True) if each not in old]
        old_shown, new_shown = gone or None, come or None
    yield FieldChange(path, old_shown, _CHANGED_SECRET if old_shown == new_shown else new_shown)


def _lines(old: str, new: str, known: KnownSecrets) -> list[FieldChange]:
    """Whole texts are masked, since a secret may take several lines."""
    first, second = (mark_invisible(known.mask(text)).splitlines() for text in (old, new))
    if first == second:
        return [FieldChange("text", None, "(it differs only in what is hidden, or in line ends)")]
    blocks = [("replace", 0, len(first), 0, len(second))]
    if max(len(first), len(second)) <= _MOST_LINES_MATCHED:
        blocks = [*SequenceMatcher(None, first, second).get_opcodes()]
    return [
        FieldChange(
            f"line {start + 1}",
            known.mask.excerpt("\n".join(first[old_start:old_end]), _LONGEST_TEXT) or None,
            known.mask.excerpt("\n".join(second[start:end]), _LONGEST_TEXT) or None,
        )
        for tag, old_start, old_end, start, end in blocks
        if tag != "equal"
    ]
