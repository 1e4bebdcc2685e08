"""An undo puts each chat back as the chat is now, and there is always a way on."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from cursorkit.change.apply import applying
from cursorkit.sample import builder as made
from cursorkit.sample.builder import Era, SampleHome, put
from tests.change.crashing import interrupt
from tests.change.scenes import continue_chat, cut, edit, latest, migrated, named_commands
from tests.commands.migrate.scenes import LIST, TABS, busy_project, rename, write
from tests.support import (
    contents,
    cursor_id,
    file_bytes,
    link,
    listed,
    posix_only,
    rows,
    slug_directory,
    sql,
    uri,
    value,
)

local_eras = pytest.mark.parametrize("era", [Era.CHAT_TABS, Era.WORKSPACE_LIST])


def messages(run):
    return {chat["id"]: chat["messages"] for chat in run.json("chats")["conversations"]}


@pytest.fixture
def attached(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    a, b = sample.project("a"), sample.project("b")
    chats = {sample.chat(a, era=Era.CHAT_TABS), sample.chat(a)}
    run("attach", *chats, "--to", home / "b", "--yes")
    return sample, a, b, chats


def test_an_attach_waits_for_the_undo_of_its_old_workspaces_move(attached, home, run):
    sample, a, b, chats = attached
    run("migrate", home / "a", rename(home / "a", home / "d"), "--yes")
    before = file_bytes(home)
    (command,) = named_commands(run("undo", "1", "--yes", code=1).stderr)
    assert file_bytes(home) == before
    run(*command, "--yes")
    run("undo", "1", "--yes")
    assert (listed(sample.data, a.id), listed(sample.data, b.id)) == (chats, set())
    assert messages(run) == dict.fromkeys(chats, 3)


def test_chats_stay_if_their_old_storage_is_gone(attached, run):
    sample, a, b, chats = attached
    shutil.rmtree(a.directory)
    assert "cursorkit attach" in run("undo", "--yes").stdout
    assert listed(sample.data, b.id) == chats
    assert messages(run) == dict.fromkeys(chats, 3)


def test_chats_return_from_the_journal_if_their_new_storage_is_gone(attached, run):
    sample, a, b, chats = attached
    shutil.rmtree(b.directory)
    run("undo", "--yes")
    assert listed(sample.data, a.id) == chats
    assert messages(run) == dict.fromkeys(chats, 3)


def test_an_attached_chat_goes_back_once_with_its_new_message(each_era, home, run):
    a, b = each_era.project("a"), each_era.project("b")
    chat = each_era.chat(a)
    run("attach", chat, "--to", home / "b", "--yes")
    continue_chat(each_era, b, chat)
    run("undo", "--yes")
    assert (listed(each_era.data, a.id), listed(each_era.data, b.id)) == ({chat}, set())
    assert "Added since" in run("show", chat).stdout


@local_eras
@pytest.mark.parametrize("command", ["migrate", "attach"])
def test_a_chat_deleted_from_its_list_stays_deleted(home, run, era, command):
    sample = SampleHome(home, era)
    a = sample.project("a")
    chat, other = sample.chat(a), sample.chat(a, "Other")
    b = sample.open(rename(home / "a", home / "b")) if command == "migrate" else sample.project("b")
    arguments = [home / "a"] if command == "migrate" else [chat, other, "--to"]
    run(command, *arguments, home / "b", "--yes")
    key, member = (TABS, "tabs") if era is Era.CHAT_TABS else (LIST, "allComposers")
    kept = [each for each in value(b.database, key, "ItemTable")[member] if chat not in str(each)]
    edit(b.database, "ItemTable", key, lambda listing: listing.update({member: kept}))
    run("undo", "--yes")
    assert (listed(sample.data, a.id), listed(sample.data, b.id)) == ({other}, set())


def test_a_file_that_a_new_chat_saved_stays_with_it(sample, home, run):
    old, new = (slug_directory(home, home / name) / "assets" for name in ("a", "b"))
    sample.chat(sample.project("a"))
    write(old / "deep/old.png", "old")
    run("migrate", home / "a", rename(home / "a", home / "b"), "--yes")
    write(new / "new.png", "new")
    run("undo", "--yes")
    files = {path for path in (home / ".cursor").rglob("*") if path.is_file()}
    assert files == {old / "deep/old.png", new / "new.png"}


def test_history_that_always_named_the_new_folder_is_unchanged(sample, home, run):
    old, new = str(home / "a/main.py"), str(home / "b/main.py")
    call = made.tool(
        "edit",
        {"targetFile": old, "oldString": new},
        {"path": new},
        rawArgs=json.dumps({"targetFile": new}),
    )
    chat = sample.chat(sample.project("a"), messages=[call | {"note": new}])
    run("migrate", home / "a", rename(home / "a", home / "b"), "--yes")
    key = f"bubbleId:{chat}:m0"
    edit(sample.database, "cursorDiskKV", key, lambda message: message.update(savedAgain=True))
    run("undo", "--yes")
    stored = value(sample.database, key)
    params = json.loads(stored["toolFormerData"]["params"])
    assert (params["targetFile"].lower(), params["oldString"]) == (old.lower(), new)
    for name in ("result", "rawArgs"):
        assert stored["toolFormerData"][name] == call["toolFormerData"][name]
    assert stored["note"] == new


def test_a_later_checkpoint_names_a_file_as_the_record_does(sample, home, run):
    _, new, chat = migrated(sample, run)
    continue_chat(sample, new, chat)
    files = [{"uri": link(home / "code/shop" / name)} for name in ("main.py", "other.py")]
    put(sample.database, "cursorDiskKV", {f"checkpointId:{chat}:k1": {"files": files}})
    run("undo", "--yes")
    stored = value(sample.database, f"checkpointId:{chat}:k1")["files"]
    expected = [uri(home / "code/app/main.py"), uri(home / "code/shop/other.py")]
    assert [each["uri"]["external"] for each in stored] == expected


def test_a_chat_that_stays_keeps_its_links_images_and_transcript(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    old, new, chat = migrated(sample, run)
    image = {"selectedImages": [{"path": str(new.directory / "images/shot.png")}]}
    sample.chat(new, chat_id=chat, era=Era.HEADER_TABLE, context=image)
    run("undo", "--yes")
    assert (listed(sample.data, old.id), listed(sample.data, new.id)) == (set(), {chat})
    assert (new.directory / "images/shot.png").exists()
    assert (slug_directory(home, home / "code/shop") / "agent-transcripts" / chat).exists()


@pytest.mark.parametrize("answer", [[], ["--dry-run"]])
def test_a_declined_undo_leaves_a_pending_wal_as_it_is(sample, home, tmp_path, run, answer):
    migrated(sample, run)
    shutil.copy(sample.database, tmp_path / "live")
    with closing(sqlite3.connect(tmp_path / "live", isolation_level=None)) as connection:
        connection.execute("INSERT INTO ItemTable VALUES ('in the wal', '1')")
        shutil.copy(tmp_path / "live-wal", f"{sample.database}-wal")
    before = file_bytes(home)
    assert "It takes back" in run("undo", *answer, code=0 if answer else 1).stdout
    assert file_bytes(home) == before
    run("undo", "--yes")
    assert rows(sample.database)["ItemTable", "in the wal"] == ("1",)


@posix_only
@pytest.mark.parametrize("has_checksums", [True, False], ids=["", "as the first release wrote it"])
@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b""), cut, lambda p: p.unlink()])
def test_a_damaged_displaced_database_is_refused_with_a_way_on(home, run, damage, has_checksums):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    old, _, chat = migrated(sample, run)
    damage(next(latest(run).glob("displaced/*/state.vscdb")))
    for listing in () if has_checksums else list(latest(run).glob("displaced-*.json")):
        listing.unlink()
    before = file_bytes(home)
    move_back, _ = named_commands(run("undo", "--yes", code=1).stderr)
    assert file_bytes(home) == before
    run(*move_back, "--yes")
    assert listed(sample.data, old.id) == {chat}


def test_any_displaced_file_is_checked(sample, home, run):
    migrated(sample, run)
    next(latest(run).glob("displaced/*/workspace.json")).write_bytes(b'{"folder":"file:///x"}')
    assert "does not match its checksum" in run("undo", "--yes", code=1).stderr


@posix_only
@pytest.mark.parametrize("name", ["operation.json", "plan.json", "rows-*"])
def test_a_damaged_unfinished_operation_can_be_abandoned(sample, home, run, monkeypatch, name):
    _, chat = busy_project(sample)
    command = ["migrate", home / "code/app", rename(home / "code/app", home / "code/shop"), "--yes"]
    with monkeypatch.context() as patch:
        patch.setattr(applying, "_run_step", interrupt)
        run(*command, code=130)
    cut(next(latest(run).glob(name)))
    (abandon,) = named_commands(run(*command, code=1).stderr)
    assert named_commands(run("undo", "--yes", code=1).stderr) == [abandon]
    before = contents(home)
    run(*abandon, "--yes")
    assert contents(home) == before
    assert run.json("log")["operations"][0]["status"] == "abandoned"
    run(*command)
    assert listed(sample.data, cursor_id(home / "code/shop")) == {chat}


def test_a_rebuilt_list_stays_if_the_chat_went_on(sample, run):
    workspace = sample.project("app")
    chat = sample.chat(workspace, era=Era.GLOBAL_LIST, fullConversationHeadersOnly=[])
    run("repair", "--yes")
    key, added = f"composerData:{chat}", {"bubbleId": "m3", "type": 1}
    put(sample.database, "cursorDiskKV", {f"bubbleId:{chat}:m3": {"type": 1, "text": "Later"}})
    edit(
        sample.database,
        "cursorDiskKV",
        key,
        lambda r: r["fullConversationHeadersOnly"].append(added),
    )
    run("undo", "--yes")
    assert len(value(sample.database, key)["fullConversationHeadersOnly"]) == 4


def test_an_added_header_stays_whole_if_the_chat_went_on(sample, home, run):
    chat = sample.chat(sample.project("app"), indexed=False)
    run("repair", "--yes")
    continue_chat(sample, None, chat)
    before = sql(sample.database, "SELECT * FROM composerHeaders")
    run("undo", "--yes")
    assert sql(sample.database, "SELECT * FROM composerHeaders") == before
    assert listed(sample.data, home / "app") == {chat}
