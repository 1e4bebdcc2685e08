"""Moves that must not be certain, and losses that must not pass for health."""

import shutil
import time

import pytest

from cursorkit.format.model import Format
from cursorkit.moves import candidates
from cursorkit.sample import builder as made
from cursorkit.sample.builder import put
from cursorkit.system import host
from cursorkit.system.host import birth_time_ns
from tests.commands.importing.scenes import continue_chat
from tests.moves.moving import move, moved, to_another_volume
from tests.support import linux_only, listed, sql, value


@linux_only
def test_a_folder_made_later_is_another_one_even_with_the_inode_and_the_files(
    sample, home, run, monkeypatch
):
    if birth_time_ns(str(home)) is None:
        pytest.skip("this file system records no birth times")
    sample.chat(sample.project("code/app"))
    inode, salt_of = (home / "code/app").stat().st_ino, host.folder_salt
    time.sleep(0.03)  # a tick of the file system's clock
    other = home / "code/other"
    to_another_volume(home / "code/app", other)
    monkeypatch.setattr(host, "folder_salt", lambda p: inode if p == str(other) else -salt_of(p))
    assert moved(run) == [move(home / "code/app", other, "likely")]


def test_an_unrelated_namesake_is_not_swept_into_a_parents_move(sample, home, run):
    chats = {name: sample.chat(sample.project(f"old/{name}")) for name in ("a", "b", "c")}
    (home / "new/c").mkdir(parents=True)
    for name in "ab":
        (home / "old" / name).rename(home / "new" / name)
    shutil.rmtree(home / "old")
    assert move(home / "old/c", home / "new/c", "likely") in moved(run)
    run("repair", "--yes")
    found = [listed(sample.data, home / "new" / name) for name in "abc"]
    assert found == [{chats["a"]}, {chats["b"]}, set()]


def test_folders_with_a_common_name_in_them_do_not_use_up_the_search(
    sample, home, run, monkeypatch
):
    app, file = sample.project("code/app"), home / "code/app/src/billing.py"
    file.parent.mkdir()
    file.touch()
    sample.chat(app, messages=[made.tool("read_file", {"targetFile": str(file)}, {})])
    for number in range(12):
        (home / f"code/a{number}/src").mkdir(parents=True)
    to_another_volume(home / "code/app", home / "code/shop")
    monkeypatch.setattr(candidates, "_MOST_PROBES", 10)
    assert moved(run) == [move(home / "code/app", home / "code/shop", "likely")]


def test_a_search_that_fails_does_not_suggest_itself(sample, home, run):
    sample.chat(sample.project("code/app"))
    shutil.rmtree(home / "code/app")
    (finding,) = run.json("doctor", "--search", home, code=4)["findings"]
    assert finding["fix"].startswith("cursorkit migrate ")


def test_later_messages_in_a_database_that_cursor_set_aside(sample, run):
    chat = sample.chat(sample.project("app"), form=Format.MESSAGE_ROWS)
    aside = shutil.copy(sample.database, sample.database.with_name("state.vscdb.corrupted.1"))
    run("doctor")
    continue_chat(aside, chat, "later", 5)
    (finding,) = run.json("doctor", code=4)["findings"]
    assert (finding["kind"], finding["chat_ids"]) == ("only-in-backup", [chat])
    run("import", aside, "--yes")
    run("doctor")


def test_the_steps_for_a_ruined_database_work(sample, home, run):
    chat = sample.chat(sample.project("app"))
    backup = shutil.copy(sample.database, f"{sample.database}.backup")
    sample.database.write_bytes(b"junk" * 999)
    assert run.json("doctor", code=4)["next"] == "cursorkit repair"
    assert "cursorkit repair" in run("import", backup, "--yes", code=1).stderr
    sample.database.rename(home / "kept")
    run("import", backup, "--yes")
    (header,) = value(sample.database, "composer.composerHeaders", "ItemTable")["allComposers"]
    assert header["composerId"] == chat


def test_a_damaged_spare_gets_its_command(sample, run):
    sample.database.with_name("state.vscdb.corrupted.1").write_bytes(b"junk" * 999)
    (finding,) = run.json("doctor", code=4)["findings"]
    assert finding["fix"] == "cursorkit repair" and "corrupted.1" in finding["message"]


def test_a_transcript_does_not_hide_lost_content_and_a_draft_is_no_loss(sample, run):
    app = sample.project("app")
    sample.transcript(app, sample.chat(app, chat_id="lost"))
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key LIKE '%:%'")
    draft = {"composerId": "draft", "name": "New chat", "isDraft": True}
    put(sample.database, "ItemTable", {"composer.composerHeaders": {"allComposers": [draft]}})
    (finding,) = run.json("doctor", code=4)["findings"]
    assert (finding["kind"], finding["chat_ids"]) == ("no-content", ["lost"])


def test_a_stale_entry_with_no_workspace_gets_a_fix_that_works(sample, home, run):
    sample.project("app")
    record = {"conversation": [made.user("Hi")]}
    put(sample.database, "cursorDiskKV", {"composerData:c": record})
    listing = {"allComposers": [{"composerId": "c", "name": "Old"}]}
    put(sample.database, "ItemTable", {"composer.composerHeaders": listing})
    (finding,) = run.json("doctor", code=4)["findings"]
    assert finding["fix"].startswith("cursorkit attach c ")
    run("attach", "c", "--to", home / "app", "--yes")
    run("doctor")


def test_attach_is_not_already_done_while_the_column_disagrees(sample, home, run):
    chat = sample.chat(sample.project("app"))
    sql(sample.database, "UPDATE composerHeaders SET workspaceId = 'other'")
    run("attach", chat, "--to", home / "app", "--yes")
    assert listed(sample.data, home / "app") == {chat}


def test_rows_that_no_repair_can_list_are_damage(sample, run):
    put(sample.database, "cursorDiskKV", {"bubbleId:c:m0": '{"cut'})
    (finding,) = run.json("doctor", code=4)["findings"]
    assert (finding["kind"], finding["chat_ids"]) == ("damaged", ["c"])
