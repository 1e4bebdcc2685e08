"""Cursor overwrites `.backup` when it closes, so no advice to quit may come before a copy."""

import os
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from cursorkit.change.state_directory import kept_directory
from cursorkit.format.model import Format
from cursorkit.sample import builder as said
from cursorkit.sample.builder import Era, SampleHome
from cursorkit.sources.locate import locate
from tests.change.running_editor import cursor
from tests.commands.migrate.scenes import rename
from tests.homes import put, write
from tests.rich import chat_rows, cut_short, delete, edit_record, give_blobs, say, texts, titles
from tests.support import file_bytes, listed, sql, value
from tests.whole_chat import pin, pins

LATER = 1_900_000_000_000


@pytest.fixture(autouse=True)
def _quick():
    """These tests look at real processes."""


@pytest.fixture
def backup(sample):
    """Holds the chats `kept` and `lost`. The database has only `kept`."""
    app = sample.project("app")
    for name in ("kept", "lost"):
        sample.chat(
            app, name, [said.user(f"Words of {name}")], chat_id=name, form=Format.MESSAGE_ROWS
        )
    blobs = give_blobs(sample.database, "lost", "subject")
    backup = Path(shutil.copy(sample.database, f"{sample.database}.backup"))
    for key in (*blobs, "lost"):
        sql(sample.database, "DELETE FROM cursorDiskKV WHERE instr(key, ?)", key)
    sql(sample.database, "DELETE FROM composerHeaders WHERE composerId = 'lost'")
    return backup


@contextmanager
def cursor_until_it_overwrites(sample, database=None):
    database = database or sample.database
    with cursor(sample):
        yield
        shutil.copyfile(database, f"{database}.backup")


@pytest.mark.parametrize("flags", [["--yes"], ["--dry-run"], ["--yes", "--json"], ["--on-quit"]])
def test_the_import_of_a_backup_works_after_quitting(sample, home, backup, run, flags):
    whole = chat_rows(backup)
    with cursor_until_it_overwrites(sample):
        run("import", backup, *flags, code=11 if "--yes" in flags else 0)
    assert "lost" not in titles(run, "--data", backup)
    if "--on-quit" not in flags:
        run("import", backup, "--yes")
    assert listed(sample.data, home / "app") == {"kept", "lost"}
    assert chat_rows(sample.database) == whole


def test_messages_that_the_database_has_dropped_can_still_be_had(sample, backup, run):
    say(sample.database, "kept", "more", "Taken back later", LATER)
    shutil.copyfile(sample.database, backup)
    cut_short(sample.database, "kept", 1, LATER + 1)
    command = ["import", backup, "--keep-both", "--yes"]
    with cursor_until_it_overwrites(sample):
        run(*command, code=11)
    run(*command)
    assert ["Words of kept", "Taken back later"] in [texts(run, chat) for chat in titles(run)]


def test_a_chat_that_was_deleted_by_mistake_comes_back_once(sample, backup, run):
    delete(sample.database, "kept")
    with cursor_until_it_overwrites(sample):
        run("import", backup, "--yes", code=11)
    run("import", backup, "--yes")
    assert titles(run).keys() == {"kept", "lost"}
    delete(sample.database, "kept")
    with cursor_until_it_overwrites(sample):
        pass
    run("import", backup, "--yes")
    assert titles(run).keys() == {"lost"}


def test_a_workspaces_backup_is_kept_too(home, run):
    sample = SampleHome(home, Era.CHAT_TABS)
    app = sample.project("app")
    sample.chat(app, chat_id="lost")
    backup = shutil.copy(app.database, f"{app.database}.backup")
    sql(app.database, "DELETE FROM ItemTable")
    with cursor_until_it_overwrites(sample, app.database):
        run("import", backup, "--yes", code=11)
    run("import", backup, "--yes")
    assert listed(sample.data, home / "app") == {"lost"}


@pytest.mark.parametrize("command", ["migrate", "undo"])
def test_any_other_advice_to_quit_keeps_them_first(sample, home, backup, run, command):
    words = ["migrate", home / "app", rename(home / "app", home / "shop"), "--yes"]
    if command == "undo":
        run(*words)
        words = ["undo", "--yes"]
    with cursor_until_it_overwrites(sample):
        assert "so a copy is kept" in run(*words, code=11).stderr
    diagnosis = run.json("doctor", code=4)
    assert diagnosis["next"] == "cursorkit repair"
    run("import", backup, "--yes")
    assert texts(run, "lost") == ["Words of lost"]


def test_the_doctor_says_not_to_quit_until_they_are_kept(sample, backup, run, tmp_path):
    assert "Don't start Cursor yet" in run("doctor", code=4).stdout
    with cursor(sample):
        assert "Don't quit Cursor yet" in run("doctor", code=4).stdout
        assert file_bytes(tmp_path / "state") == {}
        run("import", backup, "--yes", code=11)
        assert "Don't quit" not in run("doctor", "--verbose", code=4).stdout
    run("import", backup, "--yes")
    run("doctor")


def test_if_they_cannot_be_kept_the_advice_is_not_to_quit(
    sample,
    backup,
    run,
):
    write(kept_directory(locate()), "In the way")
    with cursor(sample):
        output = run("import", backup, "--on-quit", code=1).output
    assert "Don't quit Cursor yet" in output
    assert "Now quit" not in output


def test_a_damaged_backup_is_kept_whole(sample, backup, run, tmp_path):
    os.truncate(backup, backup.stat().st_size - 1000)
    damaged = backup.read_bytes()
    with cursor_until_it_overwrites(sample):
        run("repair", "--yes", code=11)
    assert damaged in file_bytes(tmp_path / "state").values()


def test_with_cursor_closed_no_copy_is_made(backup, run, tmp_path):
    run("import", backup, "--yes")
    assert not list(tmp_path.glob("state/**/kept"))


def test_destroying_a_chat_names_the_copy_that_was_kept(sample, backup, run):
    with cursor_until_it_overwrites(sample):
        run("import", backup, "--on-quit")
    output = run("prune", "--chat", "lost", "--no-archive", "--yes").stdout
    assert "kept" in next(line for line in output.splitlines() if "The copy" in line)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("part", ["blobs", "message"])
def test_a_part_that_only_the_backup_has_is_kept(sample, run, request, part, is_large):
    if is_large:
        request.getfixturevalue("every_database_is_large")
    sample.chat(sample.project("app"), chat_id="talk")
    give_blobs(sample.database, "talk", "subject")
    backup, whole = (
        shutil.copy(sample.database, f"{sample.database}.backup"),
        chat_rows(sample.database),
    )
    if part == "blobs":
        sql(sample.database, "DELETE FROM cursorDiskKV WHERE key LIKE 'agentKv:%'")
    else:
        put(sample.database, {"bubbleId:talk:m0": '{"text": "cut o'})
    with cursor_until_it_overwrites(sample):
        assert "Don't quit Cursor yet" in run("doctor", code=4).stdout
        run("repair", "--yes", code=11)
    run("import", backup, "--yes")
    assert chat_rows(sample.database) == whole


def test_a_write_keeps_them_too_and_the_doctor_finds_them(sample, home, backup, run):
    (home / "other").mkdir()
    assert "so a copy is kept" in run("attach", "kept", "--to", home / "other", "--yes").stderr
    shutil.copyfile(sample.database, backup)
    run(*shlex.split(run.json("doctor", code=4)["next"], posix=os.name != "nt")[1:], "--yes")
    assert texts(run, "lost") == ["Words of lost"]


def test_a_move_keeps_what_only_the_old_workspaces_backup_had(home, run):
    sample = SampleHome(home, Era.CHAT_TABS)
    app = sample.project("app")
    sample.chat(app, chat_id="lost")
    shutil.copy(app.database, f"{app.database}.backup")
    sql(app.database, "DELETE FROM ItemTable")
    sample.chat(app, chat_id="kept")
    run("migrate", home / "app", rename(home / "app", home / "shop"), "--yes")
    assert run.json("doctor", code=4)["findings"][0]["chat_ids"] == ["lost"]


def test_an_archive_or_import_of_a_home_names_what_only_its_backup_has(backup, home, run, tmp_path):
    laptop = SampleHome(tmp_path / "laptop")
    for command in (["archive", "vault"], ["import", home, "--data", laptop.home, "--yes"]):
        assert "Left out: 1 chat that only" in run(*command).stderr


@pytest.mark.parametrize(
    "key",
    [
        "bubbleId:kept:m0",
        "checkpointId:kept:before",
        "ofsContent:kept:file:///main.py",
        "codeBlockDiff:kept:d1",
    ],
)
def test_a_row_that_a_chat_names_is_kept_though_the_chat_has_gone_on(sample, home, run, key):
    app = sample.project("app")
    prompt = said.user("Words") | {"checkpointId": "before"}
    sample.chat(app, "kept", [prompt], chat_id="kept", form=Format.MESSAGE_ROWS)
    originals = {"file:///main.py": {"contentKey": "ofsContent:kept:file:///main.py"}}
    blocks = {"file:///main.py": {"b1": {"diffId": "d1"}}}
    edit_record(sample.database, "kept", originalFileStates=originals, codeBlockData=blocks)
    stored = value(sample.database, key) or {"text": "Only in the backup"}
    put(sample.database, {key: stored})
    backup = shutil.copy(sample.database, f"{sample.database}.backup")
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = ?", key)
    for number in range(3):
        say(sample.database, "kept", f"later{number}", "Said later", LATER + number)
    with cursor_until_it_overwrites(sample):
        assert "Don't quit" in run("doctor", code=4).output
        run("attach", "kept", "--to", home, "--yes", code=11)
    run("import", backup, "--yes")
    assert value(sample.database, key) == stored
    assert texts(run, "kept") == ["Words", *["Said later"] * 3]


def test_doctor_names_a_draft_that_only_the_backup_has(sample, run):
    sample.chat(sample.project("app"), "kept", chat_id="kept")
    rows = {"composerData:unsent": {"_v": 9}, "composerDraft:unsent": {"text": "A long prompt"}}
    put(sample.database, rows)
    shutil.copy(sample.database, f"{sample.database}.backup")
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE instr(key, ':unsent')")
    assert "state.vscdb.backup" in run("doctor", code=4).output


def test_doctor_names_messages_that_went_with_no_later_save(sample, run):
    sample.chat(sample.project("app"), "kept", chat_id="kept", form=Format.MESSAGE_ROWS)
    say(sample.database, "kept", "more", "Lost", LATER)
    shutil.copy(sample.database, f"{sample.database}.backup")
    cut_short(sample.database, "kept", 1, LATER)
    assert "state.vscdb.backup" in run("doctor", code=4).output


def test_the_entry_and_pin_of_a_lost_chat_are_kept_from_its_workspaces_backup(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    app = sample.project("app")
    sample.chat(app, "lost", chat_id="lost", form=Format.MESSAGE_ROWS)
    pin(app, "lost")
    for database in (sample.database, app.database):
        shutil.copy(database, f"{database}.backup")
    sql(sample.database, "DELETE FROM cursorDiskKV")
    sql(app.database, "DELETE FROM ItemTable")
    with cursor_until_it_overwrites(sample), cursor_until_it_overwrites(sample, app.database):
        run("import", f"{sample.database}.backup", "--yes", code=11)
    for backup in (sample.database, app.database):
        run("import", f"{backup}.backup", "--yes")
    assert listed(sample.data, home / "app") == {"lost"}
    assert pins(sample, home / "app") == ["lost"]


def test_a_lost_chat_returns_to_its_workspace_and_not_to_its_twins_folder(
    sample, home, backup, run
):
    sample.cli_chat(sample.project("other").location, "lost", "Said in the terminal")
    run("import", backup, "--yes")
    assert listed(sample.data, home / "app") == {"kept", "lost"}
