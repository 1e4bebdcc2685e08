"""What the editor ties to a path and not to a chat: recent lists, windows and local history."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format import plans
from cursorkit.format.headers import number
from cursorkit.format.indexes.base import RowWriter
from cursorkit.format.indexes.json_lists import unite
from cursorkit.format.links import Relinker, Scope
from cursorkit.format.pins import PINS
from cursorkit.format.tables import ITEMS
from cursorkit.paths import ids
from cursorkit.paths.location import Location, parse_stored, parse_uri
from cursorkit.paths.platform import Platform
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Rows
from cursorkit.system.files import list_directory, read_json
from cursorkit.text.jsontext import Json, as_dict, as_list, as_text, dig, try_parse

HISTORY_ENTRIES = "entries.json"
VIEW_PANE = "workbench.panel.composerChatViewPane"
_PROMPT_LOGS = ("aiService.prompts", "aiService.generations")
_REPOSITORIES = "repositoryTracker.paths"
_BRANCH_RECENCY = "glass.localRepoBranchRecency."


def _relink_entries(relinker: Relinker, entries: list[Json]) -> list[Json]:
    """An entry that would become the twin of another is dropped."""
    result: list[Json] = []
    for entry in entries:
        relinked = relinker.value(entry, Scope.LINKS)
        if relinked is entry or (relinked not in entries and relinked not in result):
            result.append(relinked)
    return result


def follow_recent_lists(editor: RowWriter, relinker: Relinker) -> None:
    def recents(value: Json) -> Json:
        entries = as_list(dig(value, "entries"))
        return {**value, "entries": _relink_entries(relinker, entries)} if entries else value

    editor.edit_json(ITEMS, "history.recentlyOpenedPathsList", recents)
    for key in (_REPOSITORIES, plans.REGISTRY):
        editor.edit_json(ITEMS, key, lambda value: relinker.value(value, Scope.LINKS))
    for key in list(editor.keys(ITEMS, _BRANCH_RECENCY)):
        path = relinker.paths.text(key.removeprefix(_BRANCH_RECENCY))
        editor.rename(ITEMS, key, _BRANCH_RECENCY + path)


def tracked_repositories(database: Rows, platform: Platform) -> list[tuple[str, Location]]:
    """Each git remote that Cursor has seen, with the folder that it saw it in."""
    row = database.get(ITEMS, _REPOSITORIES)
    tracked = as_dict(try_parse(row and row.value)).items()
    places = ((name, parse_stored(dig(about, "localPath"), platform)) for name, about in tracked)
    return [(name.lower(), place) for name, place in places if place]


def relinked_windows(state: Json, relinker: Relinker, has_unsaved: Callable[[str], bool]) -> Json:
    """`storage.json`. `has_unsaved` is asked about a directory's name under `Backups`."""

    def stays(entry: Json) -> bool:
        """Cursor rescues a vanished folder's unsaved editors only while it is listed as it was."""
        folder = parse_uri(dig(entry, "folderUri"))
        name = ids.backup_hash(folder, relinker.paths.platform) if folder else dig(entry, "id")
        return relinker.value(entry, Scope.LINKS) is not entry and has_unsaved(name)

    def backups(entries: list[Json]) -> list[Json]:
        staying = list(filter(stays, entries))
        return [*_relink_entries(relinker, [e for e in entries if e not in staying]), *staying]

    result = dict(as_dict(state))
    for name in result.keys() & {"profileAssociations", "windowsState"}:
        result[name] = relinker.value(result[name], Scope.LINKS)
    if lists := as_dict(result.get("backupWorkspaces")):
        result["backupWorkspaces"] = {
            name: backups(item) if isinstance(item, list) else item for name, item in lists.items()
        }
    return result or state


def history_resource(history: Json) -> str | None:
    return as_text(dig(history, "resource"))


def with_resource(history: Json, uri: str) -> Json:
    return {**history, "resource": uri}


def united_history(history: Json, other: Json) -> Json:
    united = unite(as_list(history.get("entries")), as_list(other.get("entries")))
    return {**history, "entries": sorted(united, key=lambda e: number(dig(e, "timestamp")) or 0)}


def is_united(key: str) -> bool:
    """Whether a merge of two workspaces joins this row of both, though it is no index."""
    return key in (*_PROMPT_LOGS, PINS) or key.startswith(VIEW_PANE)


def saved_versions(user: Path) -> Iterator[tuple[Location, Path, int | float]]:
    """From local history: a file, a copy of it as it was saved, and when, in milliseconds."""
    for directory in list_directory(user / "History", Warnings()):
        with suppress(UnreadableError):
            history = read_json(directory / HISTORY_ENTRIES)
            place = parse_uri(history_resource(history))
            for entry in as_list(dig(history, "entries")):
                name = as_text(dig(entry, "id")) or ""
                if place and name and Path(name).name == name:
                    yield place, directory / name, number(entry.get("timestamp")) or 0
