"""`prune --no-archive` destroys a chat in every file of Cursor's, and nothing else in them."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cursorkit.sample import builder as said
from tests.homes import put, write
from tests.rescue.losing import ruin_header
from tests.rich import (
    chat_rows,
    delete,
    edit_record,
    give_blobs,
    made_up_token,
    say,
    titles,
    tracking_database,
)
from tests.support import contents, rows, slug_directory, sql, value
from tests.whole_chat import EVERY_PART, add_plan, parts_found, whole_chat

TOKEN = made_up_token()
DESTROY = ["prune", "--chat", "leak", "--no-archive", "--yes"]


@pytest.fixture
def app(sample):
    app = sample.project("app")
    prompt = said.user(f"Log in with {TOKEN}") | {"requestId": "request-1"}
    sample.chat(app, "Leak", [prompt], chat_id="leak")
    sample.chat(app, "Kept", chat_id="kept")
    for chat in ("leak", "kept"):
        give_blobs(sample.database, chat, TOKEN if chat == "leak" else chat)
    put(app.database, {"aiService.prompts": [{"text": f"Log in with {TOKEN}"}]}, "ItemTable")
    return app


def spare(database, ending=".backup"):
    return Path(shutil.copy(database, f"{database}{ending}"))


def holders(root, text=TOKEN):
    files = filter(Path.is_file, root.rglob("*"))
    return sorted(file.name for file in files if text.encode() in file.read_bytes())


def test_every_part_goes_and_its_neighbour_keeps_all(sample, home, run, tmp_path):
    (home / "app").mkdir()
    for name in ("leak", "whole"):
        workspace = whole_chat(sample, home / "app", name)
    spare(sample.database)
    spare(workspace.database)
    run(*DESTROY)
    for words in ("of leak", "from leak", "leak-subject", "plan leak", "Chat leak", "to leak"):
        assert holders(tmp_path, words) == []
    assert parts_found(sample, home / "app") == EVERY_PART


def test_backups_lose_the_chat_and_keep_all_else(sample, app, run, tmp_path):
    sample.chat(app, "Only in the backups", chat_id="lost")
    own_blobs = give_blobs(sample.database, "lost", "lost")
    put(sample.database, {"agentKv:blob:" + "ab" * 32: b"Cited by nothing"})
    spares = [spare(sample.database), spare(sample.database, ".corrupted.1790000000000")]
    spare(app.database)
    for key in own_blobs:
        sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = ?", key)
    delete(sample.database, "lost")
    before = {key: cells for key, cells in rows(spares[0]).items() if "leak" not in key[1]}
    run(*DESTROY)
    assert holders(tmp_path) == []
    for file in spares:
        gone = before.items() - rows(file).items()
        assert all(key[1].startswith(("agentKv:blob:", "composer.content.")) for key, _ in gone)
        assert own_blobs | {"agentKv:blob:" + "ab" * 32} <= chat_rows(file).keys()
        assert titles(run, "--data", file).keys() == {"kept", "lost"}


def test_a_chat_that_was_deleted_in_cursor_is_destroyed_in_the_backup(sample, app, run, tmp_path):
    spare(sample.database)
    delete(sample.database, "leak")
    run(*DESTROY)
    assert holders(tmp_path) == []


def test_what_only_a_backups_free_pages_hold_goes_too(sample, app, run, tmp_path):
    with closing(sqlite3.connect(spare(sample.database))) as connection, connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("DELETE FROM cursorDiskKV WHERE instr(key, 'leak') OR key LIKE 'a%'")
        connection.execute("DELETE FROM composerHeaders WHERE composerId = 'leak'")
    assert "state.vscdb.backup" in holders(tmp_path)
    run(*DESTROY)
    assert holders(tmp_path) == []


def test_the_remains_of_deleted_chats_do_not_take_a_whole_one_from_the_backup(sample, app, run):
    backup = spare(sample.database)
    before = chat_rows(backup)
    put(sample.database, {"composerData:leak": None})
    sql(sample.database, "DELETE FROM composerHeaders WHERE composerId = 'leak'")
    output = run("prune", "--unreferenced", "--no-archive", "--yes").stdout
    assert "keeps 1 chat from before they were deleted (leak)" in output
    assert chat_rows(backup) == before


def test_the_tracking_database_loses_its_rows_in_every_table(home, app, run, tmp_path):
    path = tracking_database(home, leak=f"KEY={TOKEN}", kept="print()")
    run(*DESTROY)
    assert holders(tmp_path) == []
    assert rows(path) == {
        (t, "kept"): ("print()",) for t in ("tracked_file_content", "a_new_table")
    }


@pytest.mark.parametrize("is_forked", [False, True])
def test_its_checkpoint_folder_goes_unless_a_fork_has_it(sample, app, run, is_forked):
    folders = sample.database.with_name("anysphere.cursor-commits") / "checkpoints"
    for name in ("request-1", "request-2"):
        write(folders / name / "files/one", "Before the edit")
    if is_forked:
        sample.chat(app, "Fork", [said.user("Go on") | {"requestId": "request-1"}])
    run(*DESTROY)
    assert sorted(os.listdir(folders)) == ["request-1"] * is_forked + ["request-2"]


@pytest.mark.parametrize("user", ["an editor chat", "a command-line chat", "the registry", None])
def test_a_plan_stays_unless_it_is_the_chats_alone(sample, app, run, user):
    own = add_plan(sample, "own", "leak", *["kept"] * (user == "the registry"))
    read = add_plan(sample, "read", "a-deleted-chat", "leak")
    if user == "an editor chat":
        say(sample.database, "kept", "more", f"Follow {own}", 1)
    if user == "a command-line chat":
        sample.cli_chat(app.location, "cli", f"Follow {own}")
    run(*DESTROY)
    assert (own.exists(), read.exists()) == (user is not None, True)


def cut_off(file, monkeypatch):
    file.write_bytes(file.read_bytes()[:-1000])


def overwritten_header(file, monkeypatch):
    file.write_bytes(b"x" * 100 + file.read_bytes()[100:])


def read_only(file, monkeypatch):
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != file and access(path, mode))


@pytest.mark.parametrize("trouble", [cut_off, overwritten_header, read_only])
@pytest.mark.parametrize("which", ["backup", "tracking"])
def test_a_file_that_cannot_be_cleaned_is_named_and_the_rest_is_done(
    sample, home, app, run, tmp_path, monkeypatch, trouble, which
):
    files = {"backup": spare(sample.database), "tracking": tracking_database(home, leak=TOKEN * 99)}
    trouble(files[which], monkeypatch)
    before = files[which].read_bytes()
    output = run(*DESTROY, code=3).stdout
    (named,) = (line for line in output.splitlines() if line.startswith("Not cleaned"))
    assert files[which].name in named
    assert "Done only in part" in output
    assert (holders(tmp_path), files[which].read_bytes()) == ([files[which].name], before)


def test_the_same_command_cleans_a_backup_once_it_can(sample, app, run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        read_only(spare(sample.database), patch)
        assert run.json(*DESTROY, code=3)["uncleaned"]
    run(*DESTROY)
    assert holders(tmp_path) == []


def test_a_damaged_backup_that_never_held_the_chat_is_left_in_peace(sample, app, run):
    write(sample.database.with_name("state.vscdb.corrupted.1"), "rubbish" * 1000)
    assert "Not cleaned" not in run(*DESTROY).stdout


def test_a_ruined_database_that_repair_kept_makes_it_a_partial_success(sample, app, run):
    ruin_header(sample.database)
    run("repair", "--yes")
    [ruined] = sample.database.parent.glob("*.ruined.*")
    result = run.json(*DESTROY, code=3)
    [cause] = result["uncleaned"]
    assert cause.startswith(str(ruined))
    assert result["notes"][-1].endswith(" ".join(DESTROY[:-1]))
    ruined.unlink()
    run(*DESTROY)


def test_blobs_that_must_stay_make_it_a_partial_success(sample, app, run):
    edit_record(sample.database, "kept", conversationState="~not base64!")
    put(sample.database, {"composerData:broken": '{"conversationState": "~Cg'})
    assert "keeps their agent memory" in run(*DESTROY, code=3).stdout


def test_a_copy_that_someone_made_by_hand_is_named_and_not_touched(sample, app, run):
    copy = spare(sample.database, ".bak-20260801")
    before = copy.read_bytes()
    assert "state.vscdb.bak-20260801 still holds" in run(*DESTROY).stdout
    assert copy.read_bytes() == before


def test_a_prune_into_an_archive_leaves_the_backups_alone(sample, home, app, run, vault):
    files = [spare(sample.database), tracking_database(home, leak=TOKEN)]
    before = [file.read_bytes() for file in files]
    run("prune", "--chat", "leak", "--archive", vault, "--yes")
    assert [file.read_bytes() for file in files] == before


def test_a_dry_run_changes_none_of_them(sample, home, app, run):
    spare(sample.database)
    tracking_database(home, leak=TOKEN)
    before = contents(home)
    run(*DESTROY, "--dry-run")
    assert contents(home) == before


def test_a_canvas_that_it_only_read_stays(sample, home, app, run):
    canvas = write(slug_directory(home, home / "app") / "canvases/mine.canvas.tsx", "Made by hand")
    sample.chat(app, "Reader", [said.user(f"Look at {canvas}")], chat_id="reader")
    assert "mine.canvas.tsx" in run("prune", "--chat", "reader", "--no-archive", "--yes").stdout
    assert canvas.exists()


def test_its_plan_goes_though_a_deleted_chat_once_cited_it(sample, app, run):
    plan = add_plan(sample, "own", "leak", "kept")
    run("prune", "--chat", "kept", "--no-archive", "--yes")
    run(*DESTROY)
    assert not plan.exists()


def test_a_subagent_stays_in_a_backup_where_a_lost_chat_shares_it(sample, app, run):
    sample.chat(app, "Helper", chat_id="helper", indexed=False)
    sample.chat(app, "Lost", chat_id="lost", subagentComposerIds=["helper"])
    edit_record(sample.database, "leak", subagentComposerIds=["helper"])
    backup = spare(sample.database)
    delete(sample.database, "lost")
    run(*DESTROY)
    assert "bubbleId:helper:m0" in chat_rows(backup).keys() - chat_rows(sample.database).keys()


def test_a_file_that_cursorkit_never_writes_is_named(sample, app, run):
    other = sample.data / "User/profiles/work/globalStorage/state.vscdb"
    put(other, {"prompt": f"Log in with {TOKEN}"}, "ItemTable")
    assert "never writes that file" in run(*DESTROY, code=3).stdout


def test_what_only_the_backups_version_cites_goes_too(sample, home, run):
    (home / "app").mkdir()
    workspace = whole_chat(sample, home / "app", "leak")
    spare(sample.database)
    delete(sample.database, "leak")
    run(*DESTROY)
    for text in ("About leak-subject", "The image of leak", "The file before leak"):
        assert holders(home, text) == []
    assert not any(workspace.directory.glob("images/*"))


def test_a_prompt_that_another_chat_has_too_stays_in_the_log(sample, app, run):
    for chat in ("leak", "kept"):
        say(sample.database, chat, "more", "continue", 1_900_000_000_000)
    put(app.database, {"aiService.prompts": [{"text": "continue"}]}, "ItemTable")
    run(*DESTROY)
    assert value(app.database, "aiService.prompts", "ItemTable") == [{"text": "continue"}]
