"""Everything else that is tied to a folder's path or id."""

import json
import os
import sys

import pytest

from cursorkit.sample.builder import put
from tests.commands.migrate.scenes import (
    add_history,
    history_directory,
    migrate_and_check,
    rename,
    write,
)
from tests.support import cursor_id, link, listed, md5, rows, slug_directory, sql, uri, value

ITEMS = "ItemTable"
PROJECTS, MEMBERSHIP = "glass.localAgentProjects.v1", "glass.localAgentProjectMembership.v1"


@pytest.fixture
def app(sample, home):
    workspace = sample.project("code/app")
    return workspace, home / "code/app", rename(home / "code/app", home / "code/shop")


def global_settings(workspace_id, folder, chat):
    identifier = {"id": workspace_id, "uri": link(folder)}
    shown = f"~{os.sep}code{os.sep}{folder.name}"
    path = str(folder)[0].lower() + str(folder)[1:]
    entry = {"workspaceId": workspace_id, "folderUri": uri(folder), "displayPath": shown}
    return {
        PROJECTS: [{"id": "p1", "name": "Mine", "workspace": identifier}],
        MEMBERSHIP: {chat: "p1"},
        "workspaceMetadata.entries": {"entries": [entry | {"paths": [{"uri": link(folder)}]}]},
        "cursor/glass.additionalProjects": [
            {"id": f"workspace:{workspace_id}", "workspaceIdentifier": identifier}
        ],
        "cursor/glassSidebarSettings": {"order": [f"workspace:{workspace_id}", "other"]},
        "repositoryTracker.paths": {"host/me/app": {"localPath": uri(folder)}},
        "history.recentlyOpenedPathsList": {
            "entries": [{"folderUri": uri(folder)}, {"fileUri": uri(folder / "main.py")}]
        },
        f"cursor/glass.tabs.v2/{workspace_id}/{chat}/state.json": {"tabs": [link(folder / "a")]},
        f"cursor/glass.fileTab.viewState/{workspace_id}": {"line": 1},
        f"glass.localRepoBranchRecency.{path}": ["main"],
    }


def test_the_agents_window_and_recent_lists_follow(sample, home, run, app):
    workspace, old, new = app
    chat = sample.chat(workspace)
    put(sample.database, ITEMS, global_settings(workspace.id, old, chat))

    def check():
        stored = rows(sample.database).items()
        found = {key: json.loads(row[0]) for (table, key), row in stored if table == ITEMS}
        assert found == global_settings(cursor_id(new), new, chat)

    migrate_and_check(run, home, old, new, check=check)


def test_entries_that_the_new_folder_has_already_are_not_doubled(sample, home, run, app):
    workspace, old, new = app
    sample.chat(workspace)
    entries = [{"workspaceId": each} for each in (workspace.id, sample.open(new).id)]
    recent = [{"folderUri": uri(new)}, {"folderUri": uri(old)}]
    lists = {"workspaceMetadata.entries": entries, "history.recentlyOpenedPathsList": recent}
    put(sample.database, ITEMS, {key: {"entries": each} for key, each in lists.items()})

    def check():
        found = [value(sample.database, key, ITEMS)["entries"] for key in lists]
        assert found == [entries[1:], recent[:1]]

    migrate_and_check(run, home, old, new, check=check)


def test_a_project_that_keeps_other_chats_is_split(sample, home, run, app):
    workspace, old, new = app
    ours, theirs = sample.chat(workspace), sample.chat(sample.project("code/other"))
    project = {"id": "p1", "name": "Both", "workspace": {"id": workspace.id, "uri": link(old)}}
    removed = [{"workspaceIdentifier": {"id": cursor_id(new)}}]
    stored = {PROJECTS: [project], MEMBERSHIP: {ours: "p1", theirs: "p1"}}
    put(sample.database, ITEMS, stored | {"cursor/glass.removedProjects": removed})

    def check():
        kept, added = value(sample.database, PROJECTS, ITEMS)
        assert (kept, added["workspace"]["id"]) == (project, cursor_id(new))
        assert value(sample.database, MEMBERSHIP, ITEMS) == {ours: added["id"], theirs: "p1"}

    notes = migrate_and_check(run, home, old, new, check=check)["notes"]
    assert any("removed from the Agents window" in note for note in notes)


@pytest.mark.parametrize("shape", [[], {}, [1, None, "x", []], {"entries": 3}, "7", None])
def test_settings_of_an_unexpected_shape_are_left(sample, run, app, shape):
    workspace, old, new = app
    chat = sample.chat(workspace)
    keys = [key for key in global_settings("x", old, chat) if "Recency" not in key]
    keys += ["cursor/glass.removedProjects", "composer.composerHeaders"]
    put(sample.database, ITEMS, dict.fromkeys(keys, shape))
    before = rows(sample.database)
    run("migrate", old, new, "--yes")
    after = rows(sample.database)
    assert [after[ITEMS, key] for key in keys] == [before[ITEMS, key] for key in keys]
    assert sql(sample.database, "SELECT workspaceId FROM composerHeaders") == [(cursor_id(new),)]


def test_command_line_chats_move_whole_even_with_no_workspace(sample, home, run):
    workspace = sample.project("code/app")
    old, sibling = home / "code/app", sample.project("code/app-v2")
    directory = sample.cli_chat(workspace.location, "one")
    inner = sample.cli_chat(workspace.location.join("src"), "two")
    theirs = sample.cli_chat(sibling.location, "three")
    write(inner / "store.db-wal", "")
    store = (directory / "store.db").read_bytes()
    rename(workspace.directory, home / "aside")
    for source, target in [(old, home / "code/shop"), (home / "code/shop", old)] * 2:
        run("migrate", source, rename(source, target), "--yes")
        chats = home / ".cursor/chats"
        assert (chats / md5(target) / "one/store.db").read_bytes() == store
        assert (chats / md5(target / "src") / "two/store.db-wal").exists()
        meta = json.loads((chats / md5(target) / "one/meta.json").read_bytes())
        assert meta["cwd"] == str(target)
        assert not (chats / md5(source)).exists()
    assert theirs.is_dir()


def test_the_projects_folder_follows_without_its_trust(sample, home, run, app):
    workspace, old, new = app
    chat = sample.chat(workspace)
    sample.transcript(workspace, chat)
    sample.transcript(workspace, "transcript-only")
    for name in ("terminals/1.txt", ".workspace-trusted"):
        write(slug_directory(home, old) / name, "x")

    def check():
        moved = slug_directory(home, new)
        assert {path.stem for path in moved.rglob("*.*")} == {chat, "transcript-only", "1"}
        assert os.listdir(slug_directory(home, old)) == [".workspace-trusted"]

    migrate_and_check(run, home, old, new, check=check)


def test_the_storage_directory_travels_without_its_obsolete_marker(sample, home, run, app):
    workspace, old, new = app
    for name in ("obsolete", "ms-python.python/cache", "state.vscdb.backup"):
        write(workspace.directory / name, "")
    editors = [{"editor": {"resource": uri(old / "main.py")}}]
    prompts = [{"text": str(old)}]
    put(workspace.database, ITEMS, {"history.entries": editors, "aiService.prompts": prompts})

    def check():
        directory = sample.storage / cursor_id(new)
        assert not (directory / "obsolete").exists()
        assert (directory / "ms-python.python/cache").exists()
        (entry,) = value(directory / "state.vscdb", "history.entries", ITEMS)
        assert entry["editor"]["resource"] == uri(new / "main.py")
        assert value(directory / "state.vscdb", "aiService.prompts", ITEMS) == prompts

    migrate_and_check(run, home, old, new, check=check)


def test_an_extensions_wal_moves_only_with_its_own_database(sample, home, run, app):
    workspace, old, new = app
    for name in ("both.db", "both.db-wal", "ours.db", "ours.db-wal"):
        write(workspace.directory / "extension" / name, f"old {name}")
    theirs = write(sample.open(new).directory / "extension/both.db", "new")

    def check():
        assert sorted(os.listdir(theirs.parent)) == ["both.db", "ours.db", "ours.db-wal"]
        assert theirs.read_bytes() == b"new"

    migrate_and_check(run, home, old, new, check=check)


def history_of(sample, file):
    directory = history_directory(sample, file)
    stored = json.loads((directory / "entries.json").read_bytes())
    assert stored["resource"] == uri(file)
    return [(directory / entry["id"]).read_bytes().decode() for entry in stored["entries"]]


def test_local_history_moves_and_merges(sample, home, run, app):
    _, old, new = app
    add_history(sample, old / "main.py", "early.py", 1)
    add_history(sample, new / "main.py", "late.py", 2)
    add_history(sample, old / "b.txt", "b.txt")
    add_history(sample, home / "code/app-v2/b.txt", "sibling.txt")

    def check():
        assert history_of(sample, new / "main.py") == ["version early.py", "version late.py"]
        assert history_of(sample, new / "b.txt") == ["version b.txt"]
        assert history_of(sample, home / "code/app-v2/b.txt") == ["version sibling.txt"]
        assert len(os.listdir(sample.data / "User/History")) == 3

    migrate_and_check(run, home, old, new, check=check)


def test_local_histories_may_land_on_each_others_names(sample, home, run):
    sample.project("app/v2")
    names = ["a.py", "v2/a.py", "v2/v2/a.py"]
    for number, name in enumerate(names):
        add_history(sample, home / "app/v2" / name, f"{number}.py")
    (home / "app/v2").rename(home / "gone")

    def check():
        found = [history_of(sample, home / "app" / name) for name in names]
        assert found == [[f"version {number}.py"] for number in range(3)]

    migrate_and_check(run, home, home / "app/v2", home / "app", check=check)


def test_unsaved_editors_stay_where_cursor_will_rescue_them(sample, home, run, app):
    _, old, new = app
    name = md5(old if sys.platform == "linux" else str(old).lower())
    write(sample.data / "Backups" / name / "file/1a2b", "unsaved")
    stored = {"backupWorkspaces": {"folders": [{"folderUri": uri(old)}]}}
    file = write(sample.database.with_name("storage.json"), stored)
    assert "unsaved editors" in run("migrate", old, new, "--yes").stdout
    assert json.loads(file.read_bytes()) == stored


def stored_chat(folder):
    key = f"ofsContent:local:{uri(folder / 'a.py')}"
    record = {"composerId": "local", "conversation": [{"type": 1, "text": "Hi"}]}
    record["originalFileStates"] = {uri(folder / "a.py"): {"contentKey": key}}
    return {"composerData:local": json.dumps(record), key: "text"}


@pytest.mark.parametrize("store", ["project", "workspace"])
def test_chats_in_the_fallback_stores_are_relinked(sample, home, run, app, store):
    workspace, old, new = app
    project_store = new / ".cursor/state.vscdb"
    put(project_store if store == "project" else workspace.database, ITEMS, stored_chat(old))

    def check():
        database = sample.storage / cursor_id(new) / "state.vscdb"
        stored = rows(project_store if store == "project" else database)
        found = {key: row[0] for (_, key), row in stored.items() if "local" in key}
        assert found == stored_chat(new)

    migrate_and_check(run, home, old, new, check=check)


def test_undo_finds_the_project_store_after_the_folder_was_renamed_back(sample, run, app):
    _, old, new = app
    put(new / ".cursor/state.vscdb", ITEMS, stored_chat(old))
    before = rows(new / ".cursor/state.vscdb")
    run("migrate", old, new, "--yes")
    rename(new, old)
    run("undo", "--yes")
    assert rows(old / ".cursor/state.vscdb") == before


def test_a_damaged_project_store_does_not_stop_the_move(sample, run, app):
    workspace, old, new = app
    chat = sample.chat(workspace)
    store = write(new / ".cursor/state.vscdb", "not a database" * 20)
    assert f"left as it is: {store}".lower() in run("migrate", old, new, "--yes").stdout.lower()
    assert listed(sample.data, new) == {chat}
