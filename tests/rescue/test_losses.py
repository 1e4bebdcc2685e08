"""For each reported loss, in each era: `doctor` sees it, one `repair` mends it, `undo` returns."""

import shutil

import pytest

from cursorkit.sources import running
from tests.homes import put
from tests.rescue.losing import ERAS, LOGIN, NAMES, WHOLE, Victim, ruin_header, ruin_page_with
from tests.rich import edit_record
from tests.support import file_bytes, rows, value


def replaced_beside_its_backup(victim, run):
    victim.close_cursor()
    victim.start_afresh()


def set_aside_and_readable(victim, run):
    victim.set_aside()
    victim.start_afresh()


def set_aside_with_a_ruined_header(victim, run):
    ruin_header(victim.set_aside())
    victim.start_afresh()


def replaced_after_an_archive(victim, run):
    run("archive", "vault")
    victim.start_afresh()


def replaced_after_a_zip(victim, run):
    run("archive", "vault.zip")
    victim.start_afresh()


def replaced_beside_a_handmade_copy(victim, run):
    shutil.copyfile(victim.database, victim.database.with_name("state copy.vscdb"))
    victim.start_afresh()


def replaced_beside_a_copied_folder(victim, run):
    shutil.copytree(victim.database.parent, victim.database.parent.with_suffix(".bak"))
    victim.start_afresh()


def header_ruined_in_place(victim, run):
    ruin_header(victim.database)


def inner_page_ruined(victim, run):
    victim.close_cursor()
    ruin_page_with(victim.database, "beta answer")


def emptied_to_zero_bytes(victim, run):
    victim.close_cursor()
    victim.database.write_bytes(b"")


def database_deleted(victim, run):
    victim.close_cursor()
    victim.database.unlink()


def messages_cleaned_out(victim, run):
    run("archive", "vault")
    victim.delete_rows("bubbleId:*")
    victim.delete_rows("agentKv:*")


def messages_left_in_free_pages(victim, run):
    victim.delete_rows("bubbleId:beta:*", vacuum=False)


def one_message_vanished(victim, run):
    victim.close_cursor()
    victim.delete_rows("bubbleId:beta:m1")


def only_headers_are_left(victim, run):
    victim.close_cursor()
    victim.delete_rows("*:beta*")


def blobs_deleted(victim, run):
    victim.close_cursor()
    victim.delete_rows("agentKv:*")


def message_list_emptied(victim, run):
    victim.delete_rows("composerConvHeaders:beta:*")
    edit_record(victim.database, "beta", fullConversationHeadersOnly=[], headerLog=None)


def each_source_has_a_part(victim, run):
    whole = victim.database.read_bytes()
    victim.delete_rows("bubbleId:*:m[01]")
    victim.delete_rows("agentKv:*")
    victim.close_cursor()
    victim.database.write_bytes(whole)
    victim.delete_rows("bubbleId:*:m[23]")
    victim.set_aside()
    victim.start_afresh()


LOSSES = [
    replaced_beside_its_backup,
    set_aside_and_readable,
    set_aside_with_a_ruined_header,
    replaced_after_an_archive,
    replaced_after_a_zip,
    replaced_beside_a_handmade_copy,
    replaced_beside_a_copied_folder,
    header_ruined_in_place,
    inner_page_ruined,
    emptied_to_zero_bytes,
    database_deleted,
    messages_cleaned_out,
    messages_left_in_free_pages,
    one_message_vanished,
    only_headers_are_left,
    blobs_deleted,
    message_list_emptied,
    each_source_has_a_part,
]
RUINS = (header_ruined_in_place, inner_page_ruined, emptied_to_zero_bytes)


@pytest.mark.usefixtures("quick_writes")
@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("lose", LOSSES)
def test_one_repair_gives_back_all_that_any_source_held(home, run, era, lose):
    victim = Victim(home, era, blobs=True)
    blobs = victim.blobs()
    lose(victim, run)
    lost = victim.database.read_bytes() if lose in RUINS else None
    shown = victim.shown() if victim.database.exists() and lose not in RUINS else None

    assert run.json("doctor", code=4)["next"] == "cursorkit repair"
    repair = run.json("repair", "--yes")
    assert victim.shown() == WHOLE
    assert victim.blobs() == blobs
    assert not any(chat["rebuilt"] or chat["missing_messages"] for chat in repair["restored"])
    run("doctor", "--deep")

    repaired = file_bytes(home)
    assert "Nothing needs repair" in run("repair", "--yes").stdout
    assert file_bytes(home) == repaired

    run("undo", "--yes")
    if lose in RUINS:
        assert victim.database.read_bytes() == lost
        assert not list(victim.database.parent.glob("*ruined*"))
    elif shown is not None:
        assert victim.shown() == shown
    run("doctor", code=0 if lose is blobs_deleted else 4)  # no undo removes a blob that is cited


@pytest.mark.parametrize("lose", [replaced_beside_its_backup, each_source_has_a_part])
def test_a_large_database_is_rescued_like_a_small_one(home, run, every_database_is_large, lose):
    victim = Victim(home, blobs=True)
    lose(victim, run)
    assert run("doctor", code=4).stdout.startswith("3 chats are missing. 3 can come back whole.")
    run("repair", "--yes")
    assert victim.shown() == WHOLE


def test_the_new_login_and_later_chats_are_kept(home, run):
    victim = Victim(home)
    replaced_beside_its_backup(victim, run)
    victim.chat("later")
    repair = run.json("repair", "--yes")
    assert victim.setting(LOGIN) == "new login"
    assert set(victim.shown()) == {*NAMES, "later"}
    assert [(chat["id"], chat["sources"], chat["messages"]) for chat in repair["restored"]] == [
        (name, [str(victim.backup)], 4) for name in NAMES
    ]


@pytest.mark.parametrize("lose", [*RUINS, database_deleted])
def test_a_rebuilt_database_has_the_settings(home, run, lose):
    victim = Victim(home)
    lose(victim, run)
    run("repair", "--yes")
    assert (victim.setting(LOGIN), victim.setting("theme")) == ("old login", "dark")


def test_the_ruined_file_is_kept_and_a_deleted_chat_stays_deleted(home, run):
    victim = Victim(home)
    victim.delete_in_cursor("beta")
    ruin_header(victim.database)
    ruined = victim.database.read_bytes()
    run("repair", "--yes")
    assert [file.read_bytes() for file in victim.database.parent.glob("*.ruined.*")] == [ruined]
    assert set(victim.shown()) == {"alpha", "gamma"}


def test_an_undo_leaves_a_rebuilt_database_that_has_been_used(home, run):
    victim = Victim(home)
    ruin_header(victim.database)
    run("repair", "--yes")
    victim.chat("later")
    assert "stays, since it has been used" in run("undo", "--yes").stdout
    assert set(victim.shown()) == {*NAMES, "later"}


def test_a_ruined_workspace_database_is_rebuilt_too(home, run):
    victim = Victim(home, ERAS[0])
    put(victim.workspace.database, {"notepads": "my notes"}, "ItemTable")
    ruin_header(victim.workspace.database)
    assert run.json("doctor", code=4)["next"] == "cursorkit repair"
    run("repair", "--yes")
    assert victim.shown() == WHOLE
    assert rows(victim.workspace.database)["ItemTable", "notepads"] == ("my notes",)
    run("doctor")


def test_a_new_database_is_not_marked_as_having_a_table_of_headers(home, run):
    victim = Victim(home)
    database_deleted(victim, run)
    run("repair", "--yes")
    assert not [key for _, key in rows(victim.database) if "migratedToTable" in key]


@pytest.mark.parametrize("era", ERAS)
def test_an_archive_from_before_a_migration_brings_chats_to_the_new_folder(home, run, era):
    victim = Victim(home, era)
    run("archive", "vault")
    victim.folder = victim.folder.rename(home / "code/shop")
    run("repair", "--yes")
    victim.start_afresh()
    run("repair", "--yes")
    assert victim.shown() == WHOLE
    run("doctor")


def test_one_repair_mends_a_loss_and_moves_another_project(home, run):
    victim = Victim(home)
    moved = victim.sample.chat(victim.sample.project("code/api"), "Elsewhere")
    one_message_vanished(victim, run)
    (home / "code/api").rename(home / "code/server")
    repair = run.json("repair", "--yes")
    assert {chat["id"] for chat in repair["chats"]} == {"beta", moved}
    run("doctor")
    run("undo", "--yes")
    kinds = {finding["kind"] for finding in run.json("doctor", code=4)["findings"]}
    assert {"moved", "only-in-backup"} <= kinds


def test_a_chat_is_made_whole_before_it_follows_its_folder(home, run):
    victim = Victim(home)
    one_message_vanished(victim, run)
    victim.folder = victim.folder.rename(home / "code/shop")
    assert "Their folder has moved too" in run("repair", "--yes").stdout.splitlines()[-1]
    run("repair", "--yes")
    assert victim.shown() == WHOLE


@pytest.mark.parametrize("command", [["repair"], ["import", "BACKUP"]])
def test_a_pin_that_only_the_workspaces_backup_has_comes_back(home, run, monkeypatch, command):
    victim = Victim(home)
    own = victim.workspace.database
    unpinned = own.read_bytes()
    put(own, {"cursor/pinnedComposers": ["beta"]}, "ItemTable")
    shutil.copyfile(own, f"{own}.backup")
    own.write_bytes(unpinned)
    replaced_beside_its_backup(victim, run)
    command = [victim.backup if word == "BACKUP" else word for word in command]
    with monkeypatch.context() as patch:
        patch.setattr(running, "_evidence_of_cursor", lambda *_: "the test says so")
        run(*command, "--yes", code=11)
    victim.close_cursor()
    shutil.copyfile(own, f"{own}.backup")
    run(*command, "--yes")
    assert victim.shown() == WHOLE
    assert value(own, "cursor/pinnedComposers", "ItemTable") == ["beta"]
