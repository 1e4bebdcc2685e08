"""Imports into data that already has some of the chat."""

import json
import shutil

import pytest

from cursorkit.format import stores
from cursorkit.format.model import Format
from cursorkit.sample import builder as made
from cursorkit.sample.builder import Era, SampleHome, put
from tests.commands.importing.scenes import WINDOWS_APP, blob, bring, continue_chat
from tests.support import contents, listed, rows, sql, value

LIST = "fullConversationHeadersOnly"


@pytest.mark.parametrize("loss", ["list", "record", "cut"])
def test_an_old_backup_neither_replaces_nor_hides_later_messages(sample, tmp_path, home, run, loss):
    sample.chat(sample.project("app"), chat_id="c", form=Format.MESSAGE_ROWS)
    backup = shutil.copy(sample.database, tmp_path / "state.vscdb.backup")
    continue_chat(sample.database, "c", "later", 5)
    emptied = value(sample.database, "composerData:c") | {LIST: [], "name": "Renamed"}
    record = {"list": emptied, "record": None, "cut": '{"cut'}[loss]
    finished = {"type": 2, "text": "The whole answer"}
    put(sample.database, "cursorDiskKV", {"composerData:c": record, "bubbleId:c:m2": finished})
    before = contents(home)
    run("import", backup, "--yes")
    record = value(sample.database, "composerData:c")
    assert [each["bubbleId"] for each in record[LIST]] == ["m0", "m1", "m2", "later"]
    assert value(sample.database, "bubbleId:c:m2") == finished
    assert (record["name"] == "Renamed") == (loss == "list")
    assert run.json("import", backup, "--yes")["applied"] is False
    run("undo", "--yes")
    assert contents(home) == before


@pytest.mark.parametrize("time", [1, 9])
def test_messages_with_no_id_are_not_replaced_and_the_conflict_is_no_success(
    sample, tmp_path, run, time
):
    def record(time, *texts):
        messages = [{"type": 1, "text": text} for text in texts]
        return {"composerData:c": {"lastUpdatedAt": time, "conversation": messages}}

    put(tmp_path / "other.vscdb", "cursorDiskKV", record(time, "first", "theirs"))
    put(sample.database, "cursorDiskKV", record(5, "first", "ours"))
    document = run.json("import", tmp_path / "other.vscdb", "--yes")
    assert (document["applied"], document["conflicts"]) == (False, ["c"])
    assert "already has" not in " ".join(document["summary"])


def test_a_newer_chat_gets_back_the_blobs_that_it_cites(sample, tmp_path, run):
    (key, citation), (dropped, old_citation) = blob(b"state"), blob(b"dropped")
    state = {"conversationState": (citation + old_citation).hex(), "form": Format.MESSAGE_ROWS}
    sample.chat(sample.project("app"), chat_id="c", **state)
    backup = shutil.copy(sample.database, tmp_path / "state.vscdb.backup")
    put(backup, "cursorDiskKV", {key: b"state", dropped: b"dropped"})
    record = value(sample.database, "composerData:c") | {"conversationState": citation.hex()}
    put(sample.database, "cursorDiskKV", {"composerData:c": record})
    continue_chat(sample.database, "c", "later", 5)
    run("doctor", code=4)
    run("import", backup, "--yes")
    run("doctor")
    assert ("cursorDiskKV", dropped) not in rows(sample.database)


def test_a_copy_of_the_same_data_changes_nothing(sample, tmp_path, home, run):
    app = sample.project("app")
    entry = {"composerId": "early", "conversation": [{"type": 1, "bubbleId": "a", "text": "Hi"}]}
    put(app.database, "ItemTable", {"composer.composerData": {"allComposers": [entry]}})
    sample.transcript(sample.project("earlier-owner"), sample.chat(app))
    document = run.json("import", shutil.copytree(home, tmp_path / "copy"), "--yes")
    assert (document["applied"], document["conflicts"]) == (False, [])


def test_a_workspaces_backup_gives_back_its_index(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    app = sample.project("app")
    chat = sample.chat(app)
    backup = shutil.copy(app.database, f"{app.database}.backup")
    put(app.database, "ItemTable", {"composer.composerData": {"allComposers": []}})
    (finding,) = run.json("doctor", code=4)["findings"]
    assert finding["fix"] == "cursorkit repair" and backup in finding["message"]
    run("import", backup, "--yes")
    assert listed(sample.data, home / "app") == {chat}
    run("doctor")
    assert run.json("import", backup, "--yes")["applied"] is False


def test_undo_takes_back_a_header_that_came_alone(sample, tmp_path, home, run):
    sample.chat(sample.project("app"))
    backup = shutil.copy(sample.database, tmp_path / "state.vscdb.backup")
    sql(sample.database, "DELETE FROM composerHeaders")
    before = contents(home)
    assert run.json("import", backup, "--yes")["applied"]
    run("undo", "--yes")
    assert contents(home) == before


@pytest.mark.parametrize("era", [Era.WORKSPACE_LIST, Era.HEADER_TABLE])
def test_undo_keeps_the_subagents_and_the_folder_of_a_used_chat(home, laptop, shop, run, era):
    sample, app = SampleHome(home, era), laptop.open(WINDOWS_APP)
    laptop.chat(app, chat_id="c", subagentComposerIds=["task-1"])
    laptop.chat(app, chat_id="task-1", indexed=False)
    laptop.chat(app, chat_id="task-2", subagentInfo={"parentComposerId": "task-1"}, indexed=False)
    bring(run, laptop.home, shop)
    put(sample.database, "cursorDiskKV", {"bubbleId:c:new": made.user("more")})
    run("undo", "--yes")
    assert value(sample.database, "bubbleId:task-1:m0")
    assert value(sample.database, "bubbleId:task-2:m0")
    (chat,) = (each for each in run.json("chats")["conversations"] if each["id"] == "c")
    assert chat["location"].lower() == str(shop).lower()


def test_a_map_that_comes_too_late_names_the_migration(sample, laptop, shop, run):
    laptop.chat(laptop.open(WINDOWS_APP))
    run("import", laptop.home, "--yes")
    document = bring(run, laptop.home, shop)
    assert document["conflicts"] == []
    assert any("cursorkit migrate" in note for note in document["notes"])


def test_an_image_in_an_earlier_owners_storage_comes_along(sample, laptop, shop, run):
    earlier = laptop.open(r"C:\earlier")
    (earlier.directory / "images").mkdir()
    (earlier.directory / "images/a.png").write_bytes(b"picture")
    image = rf"C:\Users\u\AppData\Roaming\Cursor\User\workspaceStorage\{earlier.id}\images\a.png"
    message = made.user("Look", context={"selectedImages": [{"path": image}]})
    laptop.chat(laptop.open(WINDOWS_APP), messages=[message], chat_id="c")
    bring(run, laptop.home, shop)
    (linked,) = value(sample.database, "bubbleId:c:m0")["context"]["selectedImages"]
    with open(linked["path"], "rb") as file:
        assert file.read() == b"picture"
    assert bring(run, laptop.home, shop)["conflicts"] == []


def test_a_row_of_many_tabs_is_parsed_once_for_each_side(sample, tmp_path, home, run, monkeypatch):
    tabs = [{"tabId": f"t{n}", "bubbles": [{"type": "ai", "text": "Hi"}]} for n in range(30)]
    key = "workbench.panel.aichat.view.aichat.chatdata"
    put(sample.project("app").database, "ItemTable", {key: json.dumps({"tabs": tabs})})
    parse, calls = stores.EDITOR.records, []
    monkeypatch.setattr(stores.EDITOR, "records", lambda *a: calls.append(a) or parse(*a))
    run("import", shutil.copytree(home, tmp_path / "copy"), "--yes")
    assert len(calls) == 2


@pytest.mark.parametrize("typed", ["c:/Dev/My App", WINDOWS_APP])
def test_chats_imported_with_no_map_can_be_migrated(sample, laptop, shop, run, typed):
    sample.project("other")
    chat = laptop.chat(laptop.open(WINDOWS_APP))
    run("import", laptop.home, "--yes")
    run("migrate", typed, shop, "--yes")
    assert listed(sample.data, shop) == {chat}
    (uri,) = value(sample.database, f"composerData:{chat}")["originalFileStates"]
    assert uri.endswith("/shop/main.py")
