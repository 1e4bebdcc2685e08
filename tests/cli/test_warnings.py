"""A warning is printed by the commands that it matters to."""

import shutil

from cursorkit.sample.builder import Era, SampleHome
from tests.support import sql


def test_only_inventory_prints_the_warning_about_deleted_chats(sample, run):
    app = sample.project("app")
    _, gone = sample.chat(app), sample.chat(app)
    sql(sample.database, "UPDATE cursorDiskKV SET value = NULL WHERE key LIKE ?", f"%{gone}%")
    assert "1 deleted chat left a NULL record" in run("inventory").stderr
    assert run("chats").stderr == run("audit").stderr == ""
    assert "NULL record" in run.json("chats")["warnings"][0]


def test_importing_a_workspace_backup_calls_no_chat_damaged(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    sample.chat(sample.project("app"))
    (database,) = sample.storage.glob("*/state.vscdb")
    backup = shutil.copy(database, f"{database}.backup")
    sql(database, "DELETE FROM ItemTable")
    assert "Counted as damaged" in run("chats", "--data", backup).stderr
    plan = run.json("import", backup, "--yes")
    assert plan["applied"]
    assert plan["warnings"] == []
