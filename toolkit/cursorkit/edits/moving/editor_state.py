"""Makes the editor's window state and local history follow a folder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.merging import merge_files
from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.errors import UnreadableError
from cursorkit.format.indexes import editor_state
from cursorkit.format.indexes.editor_state import (
    HISTORY_ENTRIES,
    history_resource,
    relinked_windows,
    united_history,
    with_resource,
)
from cursorkit.format.links import Relinker
from cursorkit.format.model import Workspace
from cursorkit.paths import ids
from cursorkit.system.files import files_in, list_directory, read_json
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json


def follow_windows(builder: PlanBuilder, relinker: Relinker, user: Path) -> None:
    """Plans to point the windows that Cursor restores, in `storage.json`, at the new folder."""

    def has_unsaved(name: str) -> bool:
        """Returns True, and notes it, if a window's backup folder holds unsaved editors."""
        backups = (
            folder for folder in list_directory(user.parent / "Backups") if folder.name == name
        )
        if found := any(map(files_in, backups)):
            builder.note(
                "The old folder has unsaved editors. Cursor offers them in an empty window."
            )
        return found

    edit = partial(relinked_windows, relinker=relinker, has_unsaved=has_unsaved)
    builder.edit_json_file(user / "globalStorage" / "storage.json", edit)


def follow_local_history(builder: PlanBuilder, relinker: Relinker, user: Path) -> None:
    """Plans to move each file's local history, whose folder is named by a hash of its URI."""
    moves = []
    for directory in list_directory(user / "History"):
        try:
            value = read_json(directory / HISTORY_ENTRIES)
        except UnreadableError:
            continue  # we can't tell whose it is
        old = history_resource(value)
        if old and (new := relinker.paths.text(old)) != old:
            moves.append((directory, value, new))
    # Shortest first: up out of a subfolder, one file's new name can be another's old one.
    moves.sort(key=lambda move: len(move[2]))
    if not builder.may_write(user / "History"):
        return
    for directory, value, uri in moves:
        target = directory.with_name(ids.history_hash(uri))
        present = jsontext.try_parse(builder.read_file(target / HISTORY_ENTRIES))
        if not builder.pending.exists(target):
            builder.move(directory, target)
            builder.edit_json_file(target / HISTORY_ENTRIES, partial(with_resource, uri=uri))
        elif history_resource(present) == uri and builder.pending.locate(target) == target:
            _merge_history(builder, directory, target, value)


def _merge_history(builder: PlanBuilder, source: Path, target: Path, history: Json) -> None:
    """Plans to add one file's local history to the history that its new path already has."""
    files = [file for file in list_directory(source) if file.name != HISTORY_ENTRIES]
    if any(builder.pending.exists(target / file.name) for file in files):
        return

    for file in files:
        merge_files(builder, file, target / file.name, keep_both=False)
    builder.edit_json_file(target / HISTORY_ENTRIES, partial(united_history, other=history))
    builder.displace(source)


def follow_projects(
    builder: PlanBuilder,
    editor: RowEditor,
    owners: Mapping[str, Workspace],
    relinker: Relinker | None = None,
) -> None:
    """Plans to give moved chats to the right project in the Agents window."""
    catalog = builder.profile.catalog
    editor_state.follow_projects(editor, catalog.conversations, owners, catalog.platform, relinker)
    hidden = editor_state.hidden_workspaces(editor)
    hidden_owners = {owner.id: owner for owner in owners.values() if owner.id in hidden}
    for owner in hidden_owners.values():
        builder.note(
            f"{catalog.display(owner.location)} was removed from the Agents window, which hides "
            "its chats there. Add the project back in that window."
        )
