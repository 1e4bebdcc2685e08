"""What the editor ties to a path and not to a chat: recent lists, windows and local history."""

from functools import partial
from pathlib import Path

from cursorkit import jsontext
from cursorkit.change.builder import PlanBuilder
from cursorkit.change.editor import RowEditor
from cursorkit.change.merging import merge_files, unite
from cursorkit.errors import UnreadableError
from cursorkit.history.index import number
from cursorkit.history.relink import Relinker, Scope
from cursorkit.jobs.migrate.relocation import Relocation
from cursorkit.jsontext import Json, as_dict, as_list, as_text, dig
from cursorkit.paths import ids
from cursorkit.paths.location import parse_uri
from cursorkit.storage.database import ITEMS
from cursorkit.storage.files import list_directory, read_json

_BRANCH_RECENCY = "glass.localRepoBranchRecency."
_ENTRIES = "entries.json"


def _relink_entries(relinker: Relinker, entries: list[Json]) -> list[Json]:
    """An entry that would become the twin of another is dropped."""
    result: list[Json] = []
    for entry in entries:
        relinked = relinker.value(entry, Scope.LINKS)
        if relinked is entry or (relinked not in entries and relinked not in result):
            result.append(relinked)
    return result


def follow_recent_lists(editor: RowEditor, relinker: Relinker) -> None:
    def recents(value: Json) -> Json:
        entries = as_list(dig(value, "entries"))
        return {**value, "entries": _relink_entries(relinker, entries)} if entries else value

    editor.edit_json(ITEMS, "history.recentlyOpenedPathsList", recents)
    for key in ("repositoryTracker.paths", "composer.planRegistry"):
        editor.edit_json(ITEMS, key, lambda value: relinker.value(value, Scope.LINKS))
    database = editor.database
    for row in database.rows(ITEMS, _BRANCH_RECENCY) if database else ():
        new_key = _BRANCH_RECENCY + relinker.paths.text(row.key.removeprefix(_BRANCH_RECENCY))
        if row.value is not None and not editor.is_taken(ITEMS, new_key):
            editor.rewrite(ITEMS, row, row.value, new_key)


def follow_windows(
    builder: PlanBuilder, relocation: Relocation, relinker: Relinker, user: Path
) -> None:
    def has_unsaved_editors(entry: Json) -> bool:
        folder = parse_uri(dig(entry, "folderUri"))
        name = ids.backup_hash(folder, relocation.catalog.platform) if folder else dig(entry, "id")
        backups = user.parent / "Backups"
        return any(
            path.name == name and any(map(Path.is_file, path.rglob("*")))
            for path in list_directory(backups)
        )

    def backups(entries: Json) -> Json:
        # Cursor rescues a vanished folder's unsaved editors only while it is listed as it was.
        staying = [
            entry
            for entry in as_list(entries)
            if relinker.value(entry, Scope.LINKS) is not entry and has_unsaved_editors(entry)
        ]
        if staying:
            builder.note(
                "The old folder has unsaved editors. Cursor offers them in an empty window."
            )
        others = [entry for entry in as_list(entries) if entry not in staying]
        return (
            [*_relink_entries(relinker, others), *staying] if isinstance(entries, list) else entries
        )

    def edit(value: Json) -> Json:
        result = dict(as_dict(value))
        for name in result.keys() & {"profileAssociations", "windowsState"}:
            result[name] = relinker.value(result[name], Scope.LINKS)
        if lists := as_dict(result.get("backupWorkspaces")):
            result["backupWorkspaces"] = {name: backups(item) for name, item in lists.items()}
        return result or value

    builder.edit_json_file(user / "globalStorage" / "storage.json", edit)


def follow_local_history(builder: PlanBuilder, relinker: Relinker, user: Path) -> None:
    """Each file's history is in a directory named by a hash of its URI."""
    moves = []
    for directory in list_directory(user / "History"):
        try:
            value = read_json(directory / _ENTRIES)
        except UnreadableError:
            continue  # we can't tell whose it is
        old = as_text(dig(value, "resource"))
        if old and (new := relinker.paths.text(old)) != old:
            moves.append((directory, value, new))
    # Shortest first: up out of a subfolder, one file's new name can be another's old one.
    moves.sort(key=lambda move: len(move[2]))
    for directory, value, uri in moves if builder.may_write(user / "History") else ():
        target = directory.with_name(ids.history_hash(uri))
        present = jsontext.try_parse(builder.read_file(target / _ENTRIES))
        if not builder.pending.exists(target):
            builder.move(directory, target)
            builder.edit_json_file(target / _ENTRIES, partial(_with_resource, uri=uri))
        elif dig(present, "resource") == uri and builder.pending.locate(target) == target:
            _merge_history(builder, directory, target, as_list(value.get("entries")))


def _with_resource(entries: Json, uri: str) -> Json:
    return {**entries, "resource": uri}


def _merge_history(builder: PlanBuilder, source: Path, target: Path, entries: list[Json]) -> None:
    files = [file for file in list_directory(source) if file.name != _ENTRIES]
    if any(builder.pending.exists(target / file.name) for file in files):
        return

    def edit(value: Json) -> Json:
        united = unite(as_list(value.get("entries")), entries)
        return {**value, "entries": sorted(united, key=lambda e: number(dig(e, "timestamp")) or 0)}

    for file in files:
        merge_files(builder, file, target / file.name, keep_both=False)
    builder.edit_json_file(target / _ENTRIES, edit)
    builder.displace(source)
