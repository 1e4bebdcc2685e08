"""Workspace files, multi-root workspaces, and text files however an editor saved them."""

import json
import os
import shutil
import sys

import pytest

from cursorkit.sample import builder as messages
from cursorkit.sample.builder import put
from tests.commands.migrate.scenes import linked_file, migrate_and_check, move_inward, rename, write
from tests.support import contents, link, listed, md5, uri, value

SAVED_AS = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
}
each_encoding = pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)


def file_id(path):
    return md5(str(path) if sys.platform == "linux" else str(path).lower())


def workspace_text(folder):
    name = json.dumps(str(folder)[0].lower() + str(folder)[1:])
    return f'{{\n  // ours\n  "folders": [\n    {{"path": {name},}}, /* more */\n  ],\n}}\n'


def chat_about(sample, workspace, file):
    asked = messages.user("Look", context={"fileSelections": [{"uri": link(file)}]})
    return sample.chat(workspace, messages=[asked])


@pytest.mark.parametrize("opened", [False, True])
def test_a_folder_and_the_workspace_file_in_it_both_move(each_era, home, run, opened):
    folder = each_era.project("p/app")
    file = each_era.open(write(home / "p/app/app.code-workspace", {"folders": [{"path": "."}]}))
    chats = {each_era.chat(file), each_era.chat(file, "Second")}
    new = rename(home / "p/app", home / "p/shop")
    if opened:
        chats.add(each_era.chat(each_era.open(new / "app.code-workspace")))

    def check():
        new_id = file_id(new / "app.code-workspace")
        assert listed(each_era.data, new_id) == chats
        assert not folder.directory.exists()
        described = json.loads((each_era.storage / new_id / "workspace.json").read_bytes())
        assert described == {"workspace": uri(new / "app.code-workspace")}

    result = migrate_and_check(run, home, home / "p/app", new, check=check)
    assert len(result["moves"]) == 2


def test_a_renamed_workspace_file_leaves_its_folders_links_alone(each_era, home, run):
    old = write(home / "p/team.code-workspace", {"folders": [{"path": "."}]})
    chat = each_era.chat(each_era.open(old))
    new = old.rename(home / "p/crew.code-workspace")

    def check():
        assert listed(each_era.data, file_id(new)) == {chat}
        assert linked_file(each_era.data, file_id(new), chat)["external"] == uri(home / "p/main.py")

    migrate_and_check(run, home, old, new, check=check)


def test_a_folder_is_not_taken_for_a_workspace_file(sample, home, run):
    old = write(home / "team.code-workspace", {"folders": []})
    sample.chat(sample.open(old))
    (home / "shop").mkdir()
    before = contents(home)
    assert "is a folder" in run("migrate", old, home / "shop", "--yes", code=1).stderr
    assert contents(home) == before


def test_a_copied_workspace_file_keeps_its_recent_entry(sample, home, run):
    old = write(home / "team.code-workspace", {"folders": []})
    sample.chat(sample.open(old))
    recent = {"entries": [{"workspace": {"id": file_id(old), "configPath": uri(old)}}]}
    put(sample.database, "ItemTable", {"history.recentlyOpenedPathsList": recent})
    run("migrate", old, shutil.copy(old, home / "crew.code-workspace"), "--yes")
    assert value(sample.database, "history.recentlyOpenedPathsList", "ItemTable") == recent


@pytest.mark.parametrize("state", ["opened alone too", "only a member", "file updated", "inward"])
def test_links_follow_a_member_of_the_users_own_file(each_era, home, run, state):
    old = write(home / "p/app/main.py", "").parent
    if state in ("opened alone too", "inward"):
        each_era.open(old)
    new = move_inward(old, "v2") if state == "inward" else rename(old, home / "p/shop")
    text = workspace_text(new if state == "file updated" else old)
    file = write(home / "p/team.code-workspace", text)
    team = each_era.open(file)
    chat = chat_about(each_era, team, old / "main.py")

    def check():
        assert listed(each_era.data, team.id) == {chat}
        assert linked_file(each_era.data, team.id, chat) == link(new / "main.py")
        assert file.read_bytes() == text.encode()

    notes = migrate_and_check(run, home, old, new, check=check)["notes"]
    assert any("is your file" in note for note in notes) == (state != "file updated")


def test_a_mistyped_old_fails_although_new_is_a_member(sample, home, run):
    new = write(home / "shop/main.py", "").parent
    team = sample.open(write(home / "team.code-workspace", {"folders": [{"path": "shop"}]}))
    chat_about(sample, team, home / "app/main.py")
    assert "no workspace" in run("migrate", home / "apq", new, "--yes", code=1).stderr


@each_encoding
def test_an_untitled_workspace_is_edited_in_its_own_encoding(sample, home, run, save):
    old, new = home / "app", write(home / "shop/main.py", "").parent
    file = write(sample.data / "Workspaces/1790000000000/workspace.json", save(workspace_text(old)))
    untitled = sample.open(file)
    chat = chat_about(sample, untitled, old / "main.py")

    def check():
        assert file.read_bytes() == save(workspace_text(new))
        assert linked_file(sample.data, untitled.id, chat) == link(new / "main.py")

    migrate_and_check(run, home, old, new, check=check)


def storage_text(folder):
    members = {
        "telemetry.machineId": "é" * 4,
        "backupWorkspaces": {"folders": [{"folderUri": uri(folder)}], "emptyWindows": []},
        "profileAssociations": {"workspaces": {uri(folder): "-1a2b"}},
        "windowsState": {"openedWindows": [{"folder": uri(folder), "zoom": 1.5}]},
    }
    return json.dumps(members, indent=4, ensure_ascii=False).replace("1.5", "1.50") + "\n"


@each_encoding
def test_storage_json_keeps_its_encoding_and_layout(sample, home, run, save):
    sample.chat(sample.project("app"))
    file = write(sample.database.with_name("storage.json"), save(storage_text(home / "app")))
    os.utime(file, ns=(10**18, 10**18))
    new = rename(home / "app", home / "shop")

    def check():
        assert file.read_bytes() == save(storage_text(new))

    migrate_and_check(run, home, home / "app", new, check=check)
    assert file.stat().st_mtime_ns == 10**18


@pytest.mark.parametrize("text", ['{"windowsState": {},}', "// mine\n{}", "", '{"a": '])
def test_a_storage_json_that_is_not_json_is_named_and_left(sample, home, run, text):
    chat = sample.chat(sample.project("app"))
    file = write(sample.database.with_name("storage.json"), text)
    new = rename(home / "app", home / "shop")
    assert f"Left as it is: {file}" in run("migrate", home / "app", new, "--yes").stdout
    assert file.read_bytes() == text.encode()
    assert listed(sample.data, new) == {chat}


def test_a_storage_json_in_utf_16_is_named_and_left(sample, home, run):
    chat = sample.chat(sample.project("app"))
    data = storage_text(home / "app").encode("utf-16")
    file = write(sample.database.with_name("storage.json"), data)
    new = rename(home / "app", home / "shop")
    assert f"Left as it is: {file}" in run("migrate", home / "app", new, "--yes").stdout
    assert (file.read_bytes(), listed(sample.data, new)) == (data, {chat})
