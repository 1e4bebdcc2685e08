import pytest

from cursorkit.format.model import Workspace
from cursorkit.sample.builder import Era, SampleHome, put
from tests.support import contents, listed, rows, value


def links(database):
    return {
        key: row
        for (_, key), row in rows(database).items()
        if key.startswith(("bubbleId", "checkpointId", "ofsContent"))
    }


def test_chats_of_a_subfolder_go_to_its_parent_with_no_path_changed(each_era, home, run):
    source = each_era.project("app/src")
    chat, staying = each_era.chat(source), each_era.chat(source, "Stays")
    before, linked = contents(home), links(each_era.database)
    run("attach", chat[:8], "--to", home / "app", "--yes")
    assert listed(each_era.data, home / "app") == {chat}
    assert listed(each_era.data, home / "app/src") == {staying}
    assert links(each_era.database) == linked
    assert "src" in run("show", chat).stdout
    assert "already attached" in run("attach", chat, "--to", home / "app", "--yes").stdout
    run("doctor")
    run("undo", "--yes")
    assert contents(home) == before


def test_a_chat_made_with_no_folder_open(sample, home, run):
    chat = sample.chat(Workspace("empty-window", None))
    app = sample.project("app")
    run("attach", chat, "--to", home / "app", "--yes")
    assert listed(sample.data, home / "app") == {chat}
    record = value(sample.database, f"composerData:{chat}")
    assert record["workspaceIdentifier"]["id"] == app.id
    assert list(record["originalFileStates"]) == ["file:///tmp/main.py"]


@pytest.mark.parametrize("era", [Era.WORKSPACE_LIST, Era.GLOBAL_LIST, Era.HEADER_TABLE])
def test_an_entry_is_made_in_the_destinations_era(home, run, era):
    sample = SampleHome(home, era)
    chat = sample.chat(sample.project("app"), era=Era.WORKSPACE_LIST, indexed=False)
    run("attach", chat, "--to", home / "app", "--yes")
    assert listed(sample.data, home / "app") == {chat}
    stored = rows(sample.database)
    assert (("composerHeaders", chat) in stored) == (era is Era.HEADER_TABLE)
    assert (("ItemTable", "composer.composerHeaders") in stored) == (era is Era.GLOBAL_LIST)


def test_subagents_and_the_agents_window_follow(sample, home, run):
    old = sample.project("old")
    child = sample.chat(old, "Child", chat_id="task-1")
    parent, other = sample.chat(old, subagentComposerIds=[child]), sample.chat(old, "Other")
    projects = [{"id": "p", "name": "old", "workspace": {"id": old.id}}]
    membership = {parent: "p", other: "p"}
    keys = ("glass.localAgentProjects.v1", "glass.localAgentProjectMembership.v1")
    put(sample.database, "ItemTable", dict(zip(keys, (projects, membership), strict=True)))
    new = sample.project("new")
    run("attach", parent, "--to", home / "new", "--yes")
    assert listed(sample.data, home / "new") == {parent, child}
    projects, membership = (value(sample.database, key, "ItemTable") for key in keys)
    workspace_of = {project["id"]: project["workspace"]["id"] for project in projects}
    assert {chat: workspace_of[project] for chat, project in membership.items()} == {
        parent: new.id,
        other: old.id,
    }


def test_bad_input_changes_nothing(sample, home, run):
    app = sample.project("app")
    sample.chat(app, "First", chat_id="abc-1"), sample.chat(app, "Second", chat_id="abc-2")
    sample.cli_chat(app.location, "cli-1")
    before = contents(home)
    for chat, folder, expected in (
        ("abc", "app", "abc-2  Second"),
        ("abd-1", "app", "abc-1  First"),
        ("abc-1", "nowhere", "does not exist"),
        ("abc-1", "app/main.py", "is a file"),
        ("cli-1", "app", "command-line chat"),
    ):
        assert expected in run("attach", chat, "--to", home / folder, "--yes", code=1).stderr
    assert contents(home) == before
