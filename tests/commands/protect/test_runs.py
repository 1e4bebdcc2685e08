"""A scheduled run is cheap, loses nothing, gives way to the user, and never fails in silence."""

import errno
import json
import os
import shutil
import subprocess
import sys
import threading

import psutil
import pytest

from cursorkit.change.apply.guards import write_lock
from cursorkit.commands.protect import backing_up
from cursorkit.protection import notifying, settings
from cursorkit.sources.locate import locate
from cursorkit.system import copying
from tests.change.running_editor import until
from tests.commands.protect.scheduling import add_turn, archived_texts, files, let_time_pass, tick
from tests.rescue.losing import ERAS, WHOLE, Victim, ruin_header, said
from tests.support import file_bytes, slug_directory, sql


def test_a_run_with_nothing_to_do_loads_no_reader_of_chats(victim):
    tick()
    before = files().read_record().last_success
    command = [sys.executable, "-X", "importtime", "-m", "cursorkit.cli.scheduled"]
    done = subprocess.run([*command, files().settings], capture_output=True, text=True, check=True)
    assert "cursorkit.chats" not in done.stderr
    assert files().read_record().last_success > before


def new_plan(victim):
    (victim.sample.home / ".cursor/plans").mkdir(parents=True, exist_ok=True)
    (victim.sample.home / ".cursor/plans/a.plan.md").write_text("needle")


def new_image(victim):
    (victim.workspace.directory / "images").mkdir()
    (victim.workspace.directory / "images/a.png").write_text("needle")


def new_canvas(victim):
    folder = slug_directory(victim.sample.home, victim.folder) / "canvases"
    folder.mkdir(parents=True)
    (folder / "a.canvas.tsx").write_text("needle")


@pytest.mark.parametrize(
    "change",
    [
        lambda victim: add_turn(victim, "alpha", 1, "needle"),
        lambda victim: victim.sample.transcript(victim.workspace, "alpha", "needle"),
        lambda victim: victim.sample.cli_chat(victim.workspace.location, "terminal", "needle"),
        *(new_plan, new_image, new_canvas),
    ],
)
def test_a_change_in_any_store_is_noticed(victim, vault, change):
    tick()
    change(victim)
    assert tick().problem is None
    assert any(b"needle" in file.read_bytes() for file in vault.rglob("*") if file.is_file())


def test_a_large_database_is_never_copied_whole(
    victim, vault, run, every_database_is_large, monkeypatch
):
    add_turn(victim, "alpha", 1, "more")
    with monkeypatch.context() as patch:
        patch.delattr(copying, "copy_database")
        assert tick().problem is None
    assert archived_texts(run, vault, "alpha")[-1] == "turn 1.2 more"


def test_many_runs_on_a_growing_chat_take_at_most_twice_its_growth(victim, vault, run):
    def chat_bytes():
        sizes = "SELECT sum(length(key) + length(value)) FROM cursorDiskKV"
        return sql(victim.database, sizes)[0][0]

    archive_before, chat_before = files().read_record().archive_bytes, chat_bytes()
    for number in range(80):
        add_turn(victim, "alpha", number, "word " * 400, text=f"draft {number}", notes="x" * 9000)
        record = tick()
    assert record.archive_bytes - archive_before <= 2 * (chat_bytes() - chat_before)
    assert archived_texts(run, vault, "alpha") == victim.shown()["alpha"]
    assert b"draft 41" in (vault / "User/globalStorage/state.vscdb").read_bytes()
    run("verify", vault)


def test_a_chat_that_is_cut_short_keeps_its_earlier_text(victim, vault, run, notices):
    earlier = victim.stored("composerData:alpha")
    page = victim.stored("composerConvHeaders:alpha:000001")
    add_turn(victim, "alpha", 1, "regretted")
    tick()
    earlier["lastUpdatedAt"] += 5000
    victim.delete_rows("bubbleId:alpha:turn-*")
    saving = "INSERT INTO cursorDiskKV VALUES (?, ?)"
    sql(victim.database, saving, "composerData:alpha", json.dumps(earlier))
    sql(victim.database, saving, "composerConvHeaders:alpha:000001", json.dumps(page))
    tick()
    assert len(run.json("search", "regretted", "--data", vault)["matches"]) == 2
    assert notices == []


def test_a_long_interval_runs_only_when_it_is_due(victim, run):
    run("protect", "--every", "1d", "--yes")
    let_time_pass(hours=22)
    assert tick() is None
    let_time_pass(hours=23, minutes=59)
    assert tick()


def test_no_run_starts_while_a_change_is_written(victim, vault):
    victim.chat("delta")
    before = file_bytes(vault)
    with write_lock(locate()):
        assert tick() is None
    assert file_bytes(vault) == before
    assert tick().archived_chats == 4


@pytest.mark.parametrize(
    "command", ["archive {}", "verify {}", "prune --chat beta --archive {} -y"]
)
def test_a_command_waits_for_a_run_instead_of_failing(victim, vault, run, monkeypatch, command):
    is_writing, add = threading.Event(), backing_up.Archiver.add_everything
    locks = files().directory.parents[1] / "runs"

    def add_once_a_command_waits(*arguments, **options):
        if not is_writing.is_set():
            is_writing.set()
            until(lambda: any(locks.glob("command-*")))
        return add(*arguments, **options)

    monkeypatch.setattr(backing_up.Archiver, "add_everything", add_once_a_command_waits)
    victim.chat("delta")
    scheduled = threading.Thread(target=tick)
    scheduled.start()
    assert is_writing.wait(30)
    run(*command.format(vault).split())
    scheduled.join()
    assert files().read_record().problem is None
    assert archived_texts(run, vault, "delta") == said("delta")


def problem(run):
    """Both commands must tell of it, and the doctor first of all."""
    status, diagnosis = run.json("protect", "--status", code=4), run.json("doctor", code=4)
    assert diagnosis["verdict"].startswith("The scheduled backups of `protect` are failing")
    assert diagnosis["findings"][0]["message"] == status["problem"]
    return status["problem"]


def test_an_unplugged_archive_is_reported_and_not_made_anew(victim, vault, run, notices):
    away = vault.rename(vault.with_name("away"))
    tick()
    assert "Connect its disk" in problem(run)
    assert (vault.exists(), notices) == (False, [])
    let_time_pass(days=2)
    tick()
    tick()
    assert len(notices) == 1
    away.rename(vault)
    tick()
    run("protect", "--status")
    run("doctor")


def disk_is_full(*arguments, **options):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("can_record", [True, False])
def test_a_full_disk_is_reported(victim, vault, run, monkeypatch, can_record):
    victim.chat("delta")
    with monkeypatch.context() as patch:
        patch.setattr(backing_up.Archiver, "add_everything", disk_is_full)
        if not can_record:
            patch.setattr(settings, "_write", disk_is_full)
        tick()
    assert ("No space left" if can_record else "is full") in problem(run)
    tick()
    run("protect", "--status")
    assert archived_texts(run, vault, "delta") == said("delta")


def test_overdue_runs_are_reported_with_what_the_job_said(victim, run, monkeypatch):
    monkeypatch.setattr(psutil, "boot_time", lambda: 0)
    let_time_pass(minutes=30)
    run("protect", "--status")
    let_time_pass(minutes=35)
    files().error_log.write_text("python: No module named cursorkit\n")
    assert problem(run).startswith("A run is overdue")
    assert problem(run).endswith("No module named cursorkit")


def test_a_moved_program_and_a_removed_job_are_reported_with_their_fix(victim, tools, run, vault):
    stored = files().settings
    stored.write_text(stored.read_text().replace(sys.executable, "/moved/python"))
    assert "/moved/python is gone" in problem(run)
    assert run.json("doctor", code=4)["next"] == f"cursorkit protect {vault}"
    run("protect", vault, "--yes")
    run("doctor")
    tools.crontab.write_text("")
    assert "has been removed" in problem(run)


def ruin(victim):
    ruin_header(victim.database)


def lose_messages(victim):
    victim.delete_rows("bubbleId:*")


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("lose", [Victim.start_afresh, ruin, lose_messages])
@pytest.mark.parametrize("is_large", [False, True])
def test_vanished_chats_are_kept_and_told_of_once(
    home, tools, notices, run, vault, request, era, lose, is_large
):
    if is_large:
        request.getfixturevalue("every_database_is_large")
    victim = Victim(home, era, transcripts=True)
    run("protect", vault, "--yes")
    lose(victim)
    for number in range(3):
        os.utime(victim.database, (number, number))
        tick()
    [notice] = notices
    assert notice.startswith("3 chats have vanished")
    assert notice.endswith("Run: cursorkit repair")
    assert "3 chats have vanished" in run.json("protect", "--status", code=4)["problem"]
    assert "cursorkit protect" not in run("repair", "--yes").output
    assert victim.shown() == WHOLE
    assert run.json("protect", "--status", code=4 if lose is ruin else 0)["vanished"] == 0
    assert tick().problem is None
    run("protect", "--status")
    assert len(notices) == 1


def test_a_database_that_went_back_in_time_is_noticed_and_repaired(victim, run, notices):
    victim.close_cursor()
    add_turn(victim, "alpha", 1, "latest")
    tick()
    victim.backup.rename(victim.database)
    tick()
    assert notices[0].startswith("1 chat has vanished")
    run("repair", "--yes")
    assert victim.shown()["alpha"][-1] == "turn 1.2 latest"


def test_a_wiped_index_is_noticed(victim, notices):
    sql(victim.database, "DELETE FROM composerHeaders")
    tick()
    assert notices[0].startswith("3 chats have vanished")


def test_data_that_is_gone_altogether_is_noticed(victim, run, notices):
    protection = files()
    shutil.rmtree(victim.sample.data)
    tick(protection)
    assert notices[0].startswith("3 chats have vanished")
    assert "Cursor's data is gone" in run("protect", "--status", code=4).output


def test_chats_that_the_user_deleted_or_pruned_raise_no_alarm(victim, run, vault, notices):
    victim.delete_in_cursor("alpha")
    run("prune", "--chat", "beta", "--archive", vault.with_name("pruned"), "--yes")
    assert tick().vanished == notices == []
    run("protect", "--status")
    assert archived_texts(run, vault, "alpha") == said("alpha")


def test_a_notification_that_was_not_shown_is_tried_again(victim, notices, monkeypatch):
    victim.start_afresh()
    with monkeypatch.context() as patch:
        patch.setattr(notifying, "notify", lambda text: False)
        tick()
    tick()
    tick()
    assert len(notices) == 1


def test_a_damaged_archive_stays_a_problem_and_is_still_used(victim, vault, run, notices):
    for number in range(30):
        add_turn(victim, "alpha", number, "word " * 400)
    tick()
    database = vault / "User/globalStorage/state.vscdb"
    with database.open("r+b") as file:
        file.seek(database.read_bytes().index(b"turn 15.1") // 16384 * 16384)
        file.write(b"\xee" * 16384)
    add_turn(victim, "alpha", 30, "more")
    tick()
    assert "give `cursorkit protect` a new directory" in problem(run)
    victim.start_afresh()
    tick()
    assert "is damaged" in run.json("protect", "--status", code=4)["problem"]
    assert len(notices) == 1
    run("protect", vault, "--yes", code=1)
    run("repair", "--yes")
    assert victim.shown()["beta"] == said("beta")


def test_an_unplugged_archive_hides_no_loss_and_is_not_replaced(victim, vault, run, notices):
    vault.rename(vault.with_name("away"))
    assert "Connect its disk" in run("protect", "--every", "1h", "--yes", code=1).output
    victim.start_afresh()
    tick()
    assert notices[0].startswith("3 chats have vanished")
    run("protect", vault, "--yes", code=1)
    assert not vault.exists()
    let_time_pass(days=2)
    tick()
    assert "over a day" in notices[1]


def test_an_archive_without_its_database_is_reported_at_once(victim, vault, run):
    (vault / "User/globalStorage/state.vscdb").unlink()
    assert "is not there" in run.json("protect", "--status", code=4)["problem"]


def test_lists_that_went_with_their_workspace_come_back(home, tools, notices, run, vault):
    victim = Victim(home, ERAS[0])
    run("protect", vault, "--yes")
    shutil.rmtree(victim.workspace.directory)
    tick()
    assert notices[0].startswith("3 chats have vanished")
    run("repair", "--yes")
    assert victim.shown() == WHOLE
