import shutil
from pathlib import Path

import pytest

from cursorkit.errors import DataNotFoundError, UsageError
from cursorkit.paths.location import Platform
from cursorkit.sources.locate import locate
from cursorkit.system import host
from tests.homes import APP, Home, Reading, chat, put, transcript_lines, write
from tests.support import posix_only

PLACES = {
    Platform.LINUX: ".config/Cursor",
    Platform.MACOS: "Library/Application Support/Cursor",
    Platform.WINDOWS: "AppData/Roaming/Cursor",
}


@pytest.fixture(params=list(Platform))
def system(request, monkeypatch):
    monkeypatch.setattr(host, "platform", lambda: request.param)
    return request.param


@pytest.mark.parametrize("platform", list(Platform))
def test_every_kind_of_data_for_each_layout(tmp_path, platform):
    other = Home(tmp_path / "other #1 100%é", PLACES[platform])
    other.put(chat("a", "Hi"))
    other.transcript("t.jsonl", transcript_lines("Hi"))
    for data in (other.root, other.data, other.data / "User"):
        found = Reading(data)
        assert (set(found.chats), found.catalog.platform) == ({"a", "t"}, platform)
        assert not locate(data).is_own
    for data in (other.database, other.database.parent):
        found = Reading(data, no_copy=True)
        assert (set(found.chats), found.catalog.platform) == ({"a"}, platform)


def test_a_snapshot_is_data_too(tmp_path, run):
    other = Home(tmp_path / "other")
    other.put(chat("a", "Hi"))
    run("snapshot", tmp_path / "taken", "--data", other.root)
    shutil.rmtree(other.root)
    assert Reading(tmp_path / "taken").texts("a") == ["Hi"]


def test_a_renamed_user_folder_or_database_is_read(tmp_path):
    other = Home(tmp_path / "other")
    other.put(chat("a", "Hi"))
    file = shutil.copy(other.database, tmp_path / "state.vscdb.backup")
    folder = (other.data / "User").rename(tmp_path / "saved")
    assert Reading(file).texts("a") == Reading(folder).texts("a") == ["Hi"]


def test_a_windows_layout_is_known_in_any_letter_case(tmp_path):
    other = Home(tmp_path / "User", "appdata/roaming/cursor")
    layout = locate(other.data)
    assert (layout.platform, layout.home) == (Platform.WINDOWS, other.root)


def test_this_users_data_is_the_default(home, system):
    own = Home(home, PLACES[system])
    for data in (None, "~", own.data, own.data / "User"):
        layout = locate(data)
        assert (layout.global_database, layout.is_own) == (own.database, True)


def test_overrides_apply_in_order(home, tmp_path, system, monkeypatch):
    overrides = [("VSCODE_APPDATA", "Cursor"), ("VSCODE_PORTABLE", "user-data")]
    if system is not Platform.MACOS:
        overrides.insert(0, ("XDG_CONFIG_HOME" if system == "linux" else "APPDATA", "Cursor"))
    usual = Home(home, PLACES[system])
    for name, folder in overrides:
        monkeypatch.setenv(name, str(tmp_path / name))
        chosen = Home(tmp_path / name, folder)
        assert locate().global_database == chosen.database
        assert usual.data in locate().other_installations
    for name, _ in overrides:
        monkeypatch.setenv(name, " ")
    assert locate().global_database == usual.database


def test_nightly_is_used_alone_and_mentioned_otherwise(home, system):
    nightly = Home(home, PLACES[system] + " Nightly")
    assert locate().global_database == nightly.database
    Home(home, PLACES[system])
    assert f"more Cursor data in {nightly.data}" in Reading().warnings


def test_cli_chats_under_each_config_root(home, tmp_path, monkeypatch, run):
    roots = [tmp_path / "own", tmp_path / "xdg/cursor", home / ".cursor", home / ".config/cursor"]
    monkeypatch.setenv("CURSOR_CONFIG_DIR", str(roots[0]))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("CURSOR_DATA_DIR", str(tmp_path / "moved"))
    for number, root in enumerate(roots):
        write(root / f"chats/hash/cli-{number}/meta.json", {"cwd": "/srv/work/app"})
    write(tmp_path / "moved/projects/p/agent-transcripts/t.jsonl", transcript_lines("Hi"))
    assert set(Reading().chats) == {"cli-0", "cli-1", "cli-2", "cli-3", "t"}
    searched, table = run.json("inventory")["searched"], run("inventory", "--all").stdout
    for root in roots:
        assert str(root / "chats") in searched
        assert str(root / "chats") in table


def test_other_data_never_draws_on_this_users(home, tmp_path, monkeypatch):
    Home(home).transcript("mine.jsonl", transcript_lines("Hi"))
    monkeypatch.setenv("CURSOR_DATA_DIR", str(home / ".cursor"))
    other = Home(tmp_path / "other")
    assert Reading(other.root).chats == Reading(other.data).chats == {}


@posix_only
def test_a_symlink_to_this_users_data_is_this_users(home, tmp_path, system):
    own = Home(home, PLACES[system])
    for name, target in (("a", own.data), ("b", own.data / "User"), ("User", own.data / "User")):
        (tmp_path / name).symlink_to(target)
        layout = locate(tmp_path / name)
        assert (layout.is_own, layout.data_directory.resolve()) == (True, own.data.resolve())


def test_finding_nothing_lists_the_places(tmp_path, home, system):
    with pytest.raises(DataNotFoundError) as caught:
        locate(tmp_path)
    for place in [*PLACES.values(), ".cursor/chats", ".cursor/projects"]:
        assert str(tmp_path / place) in str(caught.value)
    with pytest.raises(DataNotFoundError) as caught:
        locate()
    assert str(home / PLACES[system]) in str(caught.value)


def test_an_empty_path_is_not_the_current_directory(home, monkeypatch):
    Home(home)
    monkeypatch.chdir(home)
    with pytest.raises(UsageError, match="empty"):
        locate("")


def test_a_workspace_database_alone_does_not_call_its_chats_empty(tmp_path):
    listing = {"composer.composerData": {"allComposers": [{"composerId": "a"}]}}
    found = Reading(Home(tmp_path / "other").workspace(items=listing))
    assert (found.each("state"), found.each("workspace_id")) == ({"a": "damaged"}, {"a": APP})
    assert "global database, which is not in this data" in found.warnings


def test_a_project_store_is_found_inside_a_copied_home(tmp_path):
    other = Home(tmp_path / "other", PLACES[Platform.MACOS])
    other.workspace("file:///Users/nobody-here/code/app")
    put(other.root / Path("code/app/.cursor/state.vscdb"), chat("a", "Hi"), "ItemTable")
    assert Reading(other.root).each("attribution") == {"a": "project-store"}


@posix_only
def test_this_users_folder_is_known_where_it_was_moved_to(home, tmp_path, system):
    own = Home(home, PLACES[system])
    (own.data / "User").symlink_to((own.data / "User").rename(tmp_path / "big-disk"))
    assert locate(tmp_path / "big-disk").data_directory == own.data
