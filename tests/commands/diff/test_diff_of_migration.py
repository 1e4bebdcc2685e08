"""A snapshot from before a migration, compared with the data after it, shows the preview."""

import shutil

import pytest

from tests.support import cursor_id, file_bytes, sql

INDEX_ROWS = ("composer.composerHeaders", "composer.composerData")


def moves(diff):
    return {(each["before"]["id"], each["id"]) for each in diff["workspaces"]["moved"]}


def in_global_database(rows, file_member):
    return [row for row in rows if "globalStorage" in row[file_member]]


def fields(row):
    return sorted((each["path"], each["before"], each["after"]) for each in row["fields"])


def assert_diff_shows_preview(diff, preview):
    chats = diff["conversations"]
    assert chats["added"] == chats["removed"] == []
    assert {
        (c["id"], c["before"]["workspace_id"], c["workspace_id"]) for c in chats["changed"]
    } == {(c["id"], c["old_workspace_id"], c["workspace_id"]) for c in preview["chats"]}
    assert moves(diff) == {(move["old_id"], move["new_id"]) for move in preview["moves"]}
    assert diff["workspaces"]["added"] == diff["workspaces"]["removed"] == []

    # A list that several chats share is shown whole among the other rows, and in part for each.
    own_rows = [r for chat in chats["changed"] for r in chat["rows"] if r["key"] not in INDEX_ROWS]
    found = {
        (row["table"], row["key"]): (row["change"], fields(row))
        for row in in_global_database(own_rows + diff["rows"], "file")
    }
    expected = {}
    for row in in_global_database(preview["rows"], "database"):
        if row["new_key"]:
            expected[row["table"], row["key"]] = ("removed", [])
            expected[row["table"], row["new_key"]] = ("added", [])
        else:
            change = {"change": "changed", "add": "added", "remove": "removed"}[row["action"]]
            expected[row["table"], row["key"]] = (change, fields(row))
    assert found == expected


@pytest.mark.parametrize("was_opened", [False, True])
def test_the_diff_is_the_preview_in_each_era(run, each_era, home, was_opened):
    app, sibling = each_era.project("app"), each_era.project("app-v2")
    each_era.project("app/no-chats")
    for workspace, chat_id in ((app, "c1"), (app, "c2"), (sibling, "c3")):
        each_era.chat(workspace, chat_id=chat_id)
        each_era.transcript(workspace, chat_id)
    shop = (home / "app").rename(home / "shop")
    if was_opened:
        each_era.chat(each_era.open(shop), chat_id="c4")
    run("snapshot", "before")
    preview = run.json("migrate", home / "app", shop, "--dry-run", "--verbose")
    assert {chat["id"] for chat in preview["chats"]} == {"c1", "c2"}
    run("diff", "before", "--exit-code")

    run("migrate", home / "app", shop, "--yes")
    assert_diff_shows_preview(run.json("diff", "before", "--verbose"), preview)

    run("undo", "--yes")
    run("diff", "before", "--exit-code")


@pytest.mark.parametrize(
    ("old", "new"),
    [("projects/git-ai", "work/git-ai"), ("projects/temp/cursortest2", "work/notes app")],
)
def test_the_diff_is_the_preview_for_real_rows(run, real_home, old, new):
    run("snapshot", "before", "--data", real_home)
    migrate = ("migrate", f"/Users/dev/{old}", f"/Users/dev/{new}", "--data", real_home)
    preview = run.json(*migrate, "--yes", "--verbose")
    assert_diff_shows_preview(run.json("diff", "before", real_home, "--verbose"), preview)


def test_a_workspace_with_no_chats_is_seen_to_move(run, sample, home):
    renamed, gone = sample.project("app"), sample.project("gone")
    run("snapshot", "before")
    shop = (home / "app").rename(home / "shop")
    sample.open(shop)
    for workspace in (renamed, gone):
        shutil.rmtree(workspace.directory)
    diff = run.json("diff", "before")
    assert (renamed.id, cursor_id(shop)) in moves(diff)


def test_a_new_owner_alone_moves_no_workspace(run, sample):
    app, other = sample.project("app"), sample.project("other")
    sample.chat(app, chat_id="c1")
    run("snapshot", "before")
    for table, key in (("composerHeaders", "composerId"), ("cursorDiskKV", "key")):
        statement = f"UPDATE {table} SET value = replace(value, ?, ?) WHERE {key} LIKE '%c1'"
        sql(sample.database, statement, app.id, other.id)
    diff = run.json("diff", "before")
    assert [chat["aspects"] for chat in diff["conversations"]["changed"]] == [
        ["owner", "record", "index"]
    ]
    assert moves(diff) == set()


def test_commands_that_write_refuse_any_part_of_a_snapshot(run, sample, home, tmp_path):
    sample.chat(sample.project("app"))
    snap = tmp_path / "snap"
    run("snapshot", snap)
    shop = (home / "app").rename(home / "shop")
    before = file_bytes(snap)
    for data in (snap, snap / "captured/User", *snap.rglob("state.vscdb")):
        refusal = run("migrate", home / "app", shop, "--yes", "--data", data, code=1)
        assert "snapshot" in refusal.stderr.replace(str(tmp_path), "")
    assert file_bytes(snap) == before
