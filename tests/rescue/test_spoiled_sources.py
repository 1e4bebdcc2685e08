"""A source that is spoiled in one place gives all the rest, and nothing more is promised."""

import shutil

import pytest

from cursorkit.sample.builder import user
from tests.homes import put
from tests.rescue.losing import WHOLE, Victim, ruin_page_with
from tests.rich import cut_short
from tests.support import file_bytes, sql

SET_VALUE = "UPDATE cursorDiskKV SET value = ? WHERE key = ?"
ARCHIVED = "vault/User/globalStorage/state.vscdb"


@pytest.fixture
def victim(home):
    return Victim(home)


def long_messages():
    return [user(f"message {number} " + "x" * 1500) for number in range(30)]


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
    victim.sample.chat(victim.workspace, "Long", long_messages(), chat_id="long")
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
    assert (
        "stop and connect it"
        in run("prune", "--chat", "alpha", "--archive", "usb", "--dry-run").stdout
    )


@pytest.mark.parametrize("form", ["remembered", "folder", "zip"])
def test_an_archive_with_a_ruined_page_is_still_held_to_its_checksums(home, run, tmp_path, form):
    victim = Victim(home, transcripts=True)
    victim.sample.chat(victim.workspace, "Long", long_messages(), chat_id="long")
    run("archive", "vault")
    sql(tmp_path / ARCHIVED, SET_VALUE, '{"type": 2, "text": "altered"}', "bubbleId:beta:m1")
    ruin_page_with(tmp_path / ARCHIVED, "message 15 ")
    source = []
    if form != "remembered":
        moved = (tmp_path / "vault").rename(tmp_path / "moved")
        source = ["--from", shutil.make_archive(moved, "zip", moved) if form == "zip" else moved]
    victim.start_afresh()
    shutil.rmtree(home / ".cursor")
    assert "only what matches its checksums" in run("repair", "--yes", *source).stderr
    shown = victim.shown()
    assert WHOLE.items() <= shown.items()  # the altered message comes from its transcript
    assert 25 <= len(list(filter(None, shown["long"]))) < 30


def test_an_archive_that_has_lost_its_marker_is_said_to_be_unchecked(victim, run, tmp_path):
    run("archive", "vault")
    (tmp_path / "vault/cursorkit-archive.json").unlink()
    victim.start_afresh()
    assert "used unchecked" in run("repair", "--yes").stderr
    assert victim.shown() == WHOLE


def test_doctor_does_not_go_on_promising_an_altered_record(victim, run, tmp_path):
    run("archive", "vault")
    alter = "UPDATE cursorDiskKV SET value = replace(value, 'Beta', 'Altered') WHERE key = ?"
    sql(tmp_path / ARCHIVED, alter, "composerData:beta")
    victim.start_afresh()
    run("repair", "--yes")
    assert victim.shown() == WHOLE and victim.stored("composerData:beta")["name"] == "Beta"
    run("doctor")


def test_a_spoiled_blob_and_checkpoint_come_from_the_source_that_has_them_sound(home, run):
    victim = Victim(home, blobs=True)
    put(victim.database, {"checkpointId:beta:k1": {"files": []}})
    blobs = victim.blobs()
    shutil.copyfile(victim.database, victim.database.with_name("state.vscdb.old"))
    victim.close_cursor()
    sql(victim.backup, "UPDATE cursorDiskKV SET value = x'0000' WHERE key GLOB 'agentKv:blob:*'")
    sql(victim.backup, SET_VALUE, '{"files": \0\0}', "checkpointId:beta:k1")
    victim.start_afresh()
    run("repair", "--yes")
    assert victim.blobs() == blobs
    assert victim.stored("checkpointId:beta:k1") == {"files": []}


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_archiving_again_gives_an_altered_row_no_new_checksum(victim, run, tmp_path, is_cut_short):
    run("archive", "vault")
    sql(tmp_path / ARCHIVED, SET_VALUE, '{"type": 2, "text": "altered"}', "bubbleId:beta:m3")
    if is_cut_short:
        cut_short(victim.database, "beta", 2, at=2_000_000_000_000)
    warnings = run("archive", "vault", "--deep").stderr
    assert is_cut_short or "is mended" in warnings
    assert not sql(tmp_path / ARCHIVED, "SELECT key FROM cursorDiskKV WHERE value LIKE '%altered%'")
