"""Compares the agent's configuration in two profiles.

Values are compared as they are stored, and shown with their secrets masked.
"""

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
from cursorkit.format.configuration.finding import PLUGIN_MANIFEST
from cursorkit.format.configuration.model import (
    AllowList,
    ConfigurationFile,
    ConfigurationKind,
    ConfigurationScope,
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
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.redaction import Redactor
from cursorkit.secrets.survey import configuration_masker, masked_configuration
from cursorkit.text.jsontext import Json

_CHANGED_SECRET = "[hidden, changed]"
_MAX_TEXT_LENGTH = 2_000
# Longer texts are shown as one replaced block, and not compared line by line.
_MAX_LINES_MATCHED = 5_000
_IGNORED_FIELDS = {
    *(field.name for field in fields(Configured)),
    "script",
    "scripts",
    "installed_at",
    "bytes",
}
# Cursor rewrites these files all the time, for reasons that do not concern the agent.
_VOLATILE_FILE_KINDS = (ConfigurationKind.CLI, ConfigurationKind.EXTENSIONS)


class _Entry(NamedTuple):
    """Holds one configuration item both as it is stored and with its secrets masked."""

    stored: Configured
    masked: Configured
    text: str | None
    """The unmasked text of an instruction, such as a rule, or of a script."""


def compare_configuration(
    before: Profile, after: Profile, workspaces: WorkspaceChanges
) -> tuple[list[ConfigurationChange], list[Unexamined]]:
    """Returns the configuration items that differ, and the gaps that prevented a comparison.

    The items of a project that moved are compared with those at its new location.
    """
    old_side = read_configuration(before)
    new_side = read_configuration(after)
    mask = configuration_masker(old_side, new_side)
    moved = {move.before.location: move.location for move in workspaces.moved if move.location}
    old_entries = _index_entries(old_side, mask, moved)
    new_entries = _index_entries(new_side, mask, {})
    changes = []
    gaps = [*old_side.configuration.unread_files, *new_side.configuration.unread_files]
    # A file that is not understood is still compared, by its hash.
    compared = {(entry.stored.project, entry.stored.file) for entry in new_entries.values()}
    compared &= {(entry.stored.project, entry.stored.file) for entry in old_entries.values()}
    gaps = [gap for gap in gaps if (gap.project, gap.file) not in compared]
    for key in old_entries | new_entries:
        old, new = old_entries.get(key), new_entries.get(key)
        gap = None
        if old and not new:
            gap = _gap_covering(old.stored, new_side)
        elif new and not old:
            gap = _gap_covering(new.stored, old_side)
        if gap:
            gaps.append(gap)
        elif change := _compare_entries(old, new, mask):
            changes.append(change)
    # A file is listed only if no item that was read from it already shows the difference.
    explained_files = {(change.project, change.file) for change in changes if change.what != "file"}
    changes = [
        change
        for change in changes
        if change.what != "file" or (change.project, change.file) not in explained_files
    ]
    distinct_gaps = list(dict.fromkeys(gaps))
    return changes, Redactor(mask)(distinct_gaps)


def _gap_covering(item: Configured, other_side: StoredConfiguration) -> Unexamined | None:
    """Returns the unexamined part of the other side that may hold an item it seems to lack."""
    gaps = other_side.configuration.not_examined
    if item.file and not other_side.configuration.files_collected:
        return next((gap for gap in gaps if gap.project is None and gap.file is None), None)
    if not other_side.follows_references and _needs_references(item, other_side):
        return Unexamined(item.scope, item.project, item.file, "the snapshot did not look there")
    return next((gap for gap in gaps if gap.covers(item)), None)


def _needs_references(item: Configured, early_snapshot: StoredConfiguration) -> bool:
    """Returns True if an early snapshot would lack an item's file even if that file was there."""
    name = item.file
    captured = {(file.project, file.file) for file in early_snapshot.configuration.files}
    if name is None or (item.project, name) in captured:
        return False
    if isinstance(item, ConfigurationFile) and item.kind is ConfigurationKind.SCRIPT:
        return "/hooks/" not in name
    if item.scope is ConfigurationScope.PLUGIN:
        return not (isinstance(item, Plugin) or name.endswith(PLUGIN_MANIFEST))
    is_in_subfolder = item.project is not None and "/" in name and not name.startswith(".")
    return is_in_subfolder or ".claude/agents/" in name or ".codex/agents/" in name


def _index_entries(
    side: StoredConfiguration, mask: Masker, moved: dict[str | None, str]
) -> dict[object, _Entry]:
    """Returns one side's configuration items, by keys that match the same items on the other.

    `moved` gives the new location of each project that moved.
    """
    entries: dict[object, _Entry] = {}
    occurrences: Counter[object] = Counter()
    masked_items = masked_configuration(side.configuration, mask).items()
    for item, masked in zip(side.configuration.items(), masked_items, strict=True):
        if (
            isinstance(item, ConfigurationFile)
            and item.kind in _VOLATILE_FILE_KINDS
            and not item.problem
        ):
            continue
        if isinstance(item, Setting) and item.conversation_id:
            continue  # a chat's own setting is compared as part of that chat
        kind, name, _ = _describe_item(item)
        # A hook has no name, so one that runs something else counts as another hook.
        hook_action = (item.command, item.prompt, item.url) if isinstance(item, Hook) else None
        project = moved.get(item.project, item.project)
        key = (kind, name, hook_action, project, item.file)
        occurrences[key] += 1
        text = None
        if kind == "script" or isinstance(item, Instruction):
            text = side.texts.get(item.source)
        entries[key, occurrences[key]] = _Entry(item, masked, text)
    return entries


def _describe_item(item: Configured) -> tuple[str, str, str | None]:
    """Returns a configuration item's kind, its name and a short summary of its content."""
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
            kind = "allow-list" if item.allows else "deny-list"
            return kind, item.subject, ", ".join(item.entries)
        case Setting():
            return "setting", item.name.value, str(item.value).lower()
    is_script = isinstance(item, ConfigurationFile) and item.kind is ConfigurationKind.SCRIPT
    kind = "script" if is_script else "file"
    return kind, item.file or "", None


def _compare_entries(
    before: _Entry | None, after: _Entry | None, mask: Masker
) -> ConfigurationChange | None:
    """Describes how a configuration item was added, removed or changed, if it was."""
    differences: list[FieldChange] = []
    if before and after:
        differences += _value_changes(
            "",
            _compared_fields(before.stored),
            _compared_fields(before.masked),
            _compared_fields(after.stored),
            _compared_fields(after.masked),
        )
        if before.text != after.text:
            differences = [change for change in differences if change.path != "sha256"]
            differences += _line_changes(before.text or "", after.text or "", mask)
        if not differences:
            return None
    entry = after or before
    assert entry, "one of the sides has it"
    item = entry.masked
    kind, name, summary = _describe_item(item)
    if entry.text:
        summary = mask.excerpt(_displayable(entry.text, mask), _MAX_TEXT_LENGTH)
    change = ChangeKind.between(before, after)
    return ConfigurationChange(
        change, kind, name, item.scope, item.project, item.file, item.source, summary, differences
    )


def _displayable(text: str, mask: Masker) -> str:
    """Returns a text with its secrets masked and its invisible characters marked."""
    return mark_invisible(mask(text))


def _compared_fields(item: Configured) -> dict[str, Json]:
    """Returns, as JSON values, the fields of a configuration item whose changes matter."""
    compared = {name: value for name, value in vars(item).items() if name not in _IGNORED_FIELDS}
    as_json: dict[str, Json] = msgspec.to_builtins(compared)
    return as_json


def _value_changes(
    path: str, old: Json, old_masked: Json, new: Json, new_masked: Json
) -> Iterator[FieldChange]:
    """Yields the differences between two stored JSON values, quoting only their masked copies."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        # Masking can change a name, or merge two names, in which case members can't be paired.
        if (len(old), len(new)) == (len(old_masked), len(new_masked)):
            masked_names = dict(zip([*old, *new], [*old_masked, *new_masked], strict=True))
            for name, masked_name in masked_names.items():
                yield from _value_changes(
                    f"{path}.{masked_name}" if path else masked_name,
                    old.get(name),
                    old_masked.get(masked_name),
                    new.get(name),
                    new_masked.get(masked_name),
                )
            return
    elif path == "entries" and set(old) != set(new):
        # Of an allow list, only the entries that were removed or added are shown.
        removed = [
            masked for entry, masked in zip(old, old_masked, strict=True) if entry not in new
        ]
        added = [masked for entry, masked in zip(new, new_masked, strict=True) if entry not in old]
        old_masked = removed or None
        new_masked = added or None
    if old_masked == new_masked:
        yield FieldChange(path, old_masked, _CHANGED_SECRET)
    else:
        yield FieldChange(path, old_masked, new_masked)


def _line_changes(old: str, new: str, mask: Masker) -> list[FieldChange]:
    """Returns a masked change for each block of lines that differs between two texts.

    Each text is masked before it is split, since a secret may span several lines.
    """
    old_lines = _displayable(old, mask).splitlines()
    new_lines = _displayable(new, mask).splitlines()
    if old_lines == new_lines:
        return [FieldChange("text", None, "(it differs only in what is hidden, or in line ends)")]
    blocks = [("replace", 0, len(old_lines), 0, len(new_lines))]
    if max(len(old_lines), len(new_lines)) <= _MAX_LINES_MATCHED:
        blocks = [*SequenceMatcher(None, old_lines, new_lines).get_opcodes()]
    changes = []
    for tag, old_start, old_end, new_start, new_end in blocks:
        if tag == "equal":
            continue
        before = mask.excerpt("\n".join(old_lines[old_start:old_end]), _MAX_TEXT_LENGTH)
        after = mask.excerpt("\n".join(new_lines[new_start:new_end]), _MAX_TEXT_LENGTH)
        changes.append(FieldChange(f"line {new_start + 1}", before or None, after or None))
    return changes
