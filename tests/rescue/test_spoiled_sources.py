"""A source that is spoiled in one place gives all the rest, and nothing more is promised."""

import shutil

import pytest

from cursorkit.sample.builder import user
from tests.rescue.losing import WHOLE, Victim, ruin_page_with
from tests.support import file_bytes, sql

SET_VALUE = "UPDATE cursorDiskKV SET value = ? WHERE key = ?"
ARCHIVED = "vault/User/globalStorage/state.vscdb"


@pytest.fixture
def victim(home):
    return Victim(home)


def first_line(run):
    return run("doctor", code=4).stdout.splitlines()[0]


@pytest.fixture(params=["small", "large"], autouse=True)
def any_size(request):
    if request.param == "large":
        request.getfixturevalue("in_bulk")


@pytest.mark.parametrize("value", [None, "", '{"text": "cut sh'])
def test_a_message_that_is_spoiled_in_the_backup_is_not_promised(victim, run, value):
    victim.close_cursor()
    sql(victim.backup, "UPDATE cursorDiskKV SET value = ? WHERE key = 'bubbleId:beta:m1'", value)
    victim.start_afresh()
    assert first_line(run).startswith("3 chats are missing. 2 can come back whole")
    assert "2 chats are whole" in run("repair", "--yes").stdout


def test_a_backup_with_a_ruined_page_among_its_messages_is_not_promised(victim, run):
    messages = [user(f"message {number} " + "x" * 1500) for number in range(30)]
    victim.sample.chat(victim.workspace, "Long", messages, chat_id="long")
    victim.close_cursor()
    ruin_page_with(victim.backup, "message 15 ")
    victim.start_afresh()
    verdict = first_line(run)
    assert "4 can come back whole" not in verdict and verdict.endswith("Run: cursorkit repair")
    assert str(victim.backup) in run("doctor", code=4).stdout
    run("repair", "--yes")
    assert WHOLE.items() <= victim.shown().items()


@pytest.mark.parametrize("value", [None, '{"bubbleId": "m1", "type": 2, "text": "altered"}'])
def test_an_archive_with_one_changed_row_gives_all_the_others(victim, run, tmp_path, value):
    run("archive", "vault")
    sql(tmp_path / ARCHIVED, SET_VALUE, value, "bubbleId:beta:m1")
    before = file_bytes(tmp_path / "vault")
    victim.start_afresh()
    assert "2 can come back whole, and 1 without 1 message" in first_line(run)
    assert "2 chats are whole, and 1 chat still lacks 1 message" in run("repair", "--yes").stdout
    assert victim.shown() == WHOLE | {"beta": [WHOLE["beta"][0], None, *WHOLE["beta"][2:]]}
    assert first_line(run).endswith("no source here has the rest.")
    assert file_bytes(tmp_path / "vault") == before
    run("undo", "--yes")
    assert victim.shown() == {}


def test_an_archive_with_a_changed_and_a_stray_file_gives_all_else(home, run, tmp_path):
    victim = Victim(home, transcripts=True)
    run("archive", "vault")
    next((tmp_path / "vault").rglob("beta.jsonl")).write_text("altered")
    (tmp_path / "vault/notes.txt").write_text("mine")
    victim.start_afresh()
    shutil.rmtree(home / ".cursor")
    assert "3 chats are whole" in run("repair", "--yes", "--from", "vault").stdout
    assert victim.shown() == WHOLE
    assert {file.stem for file in home.rglob("*.jsonl") if file.stem in WHOLE} == {"alpha", "gamma"}


def test_a_message_with_zeroed_bytes_comes_from_the_source_that_has_it_sound(victim, run):
    shutil.copyfile(victim.database, victim.database.with_name("state.vscdb.old"))
    victim.close_cursor()
    victim.backup.write_bytes(
        victim.backup.read_bytes().replace(b"beta answer", b"beta \0\0\0\0er")
    )
    victim.start_afresh()
    assert "copied as it is" not in run("repair", "--yes").stdout
    assert victim.shown() == WHOLE


@pytest.mark.parametrize("value", ["", '{"text": "cut sh', '{"text": "zeroed \0\0"}'])
def test_doctor_still_names_the_message_that_a_repair_found_spoiled(victim, run, value):
    victim.close_cursor()
    sql(victim.backup, SET_VALUE, value, "bubbleId:beta:m1")
    victim.start_afresh()
    assert "still lacks 1 message" in run("repair", "--yes").stdout
    assert first_line(run).startswith("1 chat is incomplete.")


@pytest.mark.parametrize("value", ["", '{"composerId": "be'])
def test_a_chat_whose_record_is_spoiled_comes_back_and_is_not_called_whole(victim, run, value):
    victim.close_cursor()
    sql(victim.backup, SET_VALUE, value, "composerData:beta")
    victim.start_afresh()
    assert first_line(run).startswith("3 chats are missing. 2 can come back whole, and 1 with")
    assert "1 chat has the messages that were found" in run("repair", "--yes").stdout
    assert victim.shown() == WHOLE


def test_a_backup_whose_chats_cannot_be_kept_is_kept_whole(victim, run):
    for number in range(20):
        victim.chat(f"chat{number}", filler="x" * 900)
    victim.close_cursor()
    ruin_page_with(victim.backup, "composerData:chat9{")
    victim.start_afresh()
    assert "could not be kept" not in run("repair", "--yes").stderr
    [kept] = victim.sample.home.parent.rglob("globalStorage-*.vscdb")
    assert kept.read_bytes() == victim.backup.read_bytes()


def test_an_empty_mount_point_is_an_absent_archive(victim, run, tmp_path):
    run("prune", "--chat", "beta", "--archive", "usb", "--yes")
    (tmp_path / "usb").rename(tmp_path / "unplugged")
    (tmp_path / "usb").mkdir()
    assert "Connect its disk" in run("repair", "--chat", "beta", "--yes").stdout
    assert "is not there now" in run("search", "question").stderr
