import base64
import hashlib
import shutil

import pytest

from cursorkit.format.model import Format
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import Era, SampleHome, append_to_list, put
from tests.support import contents, linux_only, listed, sql, value


def findings(run, *arguments):
    return {each["kind"]: each for each in run.json("doctor", *arguments, code=4)["findings"]}


def test_a_healthy_profile_exits_0(each_era, run):
    app = each_era.project("code/app")
    each_era.chat(app)
    each_era.chat(app, "", [])
    each_era.chat(each_era.open("vscode-remote://tunnel%2Bbox/srv/app"))
    each_era.project("code/gone")
    shutil.rmtree(each_era.home / "code/gone")
    shutil.copy(each_era.database, f"{each_era.database}.backup")
    assert "no problems" in run("doctor", "--deep").stdout
    assert run.json("repair", "--yes")["applied"] is False


@linux_only
def test_an_unplugged_volume_is_no_problem(sample, run):
    sample.chat(sample.open("/media/me/no-such-stick/app"))
    assert run.json("doctor")["findings"] == []


def test_the_real_captures_lack_only_the_blobs_that_were_not_published(real_home, run):
    found = findings(run, "--deep", "--data", real_home)
    assert {kind: each["chat_ids"][0][:8] for kind, each in found.items()} == {
        "absent-blobs": "ad9f62d0"
    }


@pytest.mark.parametrize("loss", ["empty list", "no record", "no pages"])
@pytest.mark.parametrize("timed", [True, False])
def test_a_lost_message_list_is_rebuilt(sample, home, run, loss, timed):
    times = ["2026-01-03T00:00:00Z", "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"]
    messages = [rows.user("x", createdAt=time if timed else None) for time in times]
    form = Format.PAGED if loss == "no pages" else Format.MESSAGE_ROWS
    emptied = {"fullConversationHeadersOnly": []}
    sample.chat(sample.project("app"), "Chat", messages, chat_id="c1", form=form, **emptied)
    doomed = {"no record": "composerData:%", "no pages": "composerConvHeaders:%"}.get(loss, "")
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key LIKE ?", doomed)
    before = contents(home)
    assert findings(run)["lost-message-list"]["chat_ids"] == ["c1"]
    output = run("repair", "--yes").stdout
    assert ("by their times" if timed else "rows were written") in output
    listing = value(sample.database, "composerData:c1")["fullConversationHeadersOnly"]
    assert [each["bubbleId"] for each in listing] == (
        ["m1", "m2", "m0"] if timed else ["m0", "m1", "m2"]
    )
    run("doctor")
    run("undo", "--yes")
    assert contents(home) == before


def test_one_plan_moves_a_chat_and_repairs_it(sample, home, run):
    app = sample.project("code/app")
    broken = sample.chat(app, form=Format.MESSAGE_ROWS, fullConversationHeadersOnly=[])
    loose = sample.chat(app, "Loose", indexed=False)
    skewed = sample.chat(app, "Skewed")
    sql(
        sample.database, "UPDATE composerHeaders SET workspaceId = 'x' WHERE composerId = ?", skewed
    )
    shop = (home / "code/app").rename(home / "code/shop")
    before = contents(home)
    assert set(findings(run)) == {"moved", "lost-message-list", "unindexed", "header-mismatch"}
    run("repair", "--yes")
    assert listed(sample.data, shop) == {broken, loose, skewed}
    record = value(sample.database, f"composerData:{broken}")
    assert len(record["fullConversationHeadersOnly"]) == 3
    assert all("/shop/" in uri for uri in record["originalFileStates"])
    run("doctor")
    run("undo", "--yes")
    assert contents(home) == before


def test_a_column_that_disagrees_with_its_json(sample, home, run):
    chat = sample.chat(sample.project("app"))
    sql(sample.database, "UPDATE composerHeaders SET workspaceId = ?", sample.project("other").id)
    assert findings(run)["header-mismatch"]["fix"] == "cursorkit repair"
    run("repair", "--yes")
    assert listed(sample.data, home / "app") == {chat}


def test_a_chat_with_no_known_workspace_needs_attach(sample, run):
    chat = sample.chat(sample.project("app"), era=Era.WORKSPACE_LIST, indexed=False)
    assert findings(run)["unindexed"]["fix"].startswith(f"cursorkit attach {chat} --to")
    assert run.json("repair", "--yes")["applied"] is False


def test_headers_for_older_chats_are_opt_in(sample, home, run):
    app = sample.project("app")
    in_list = sample.chat(sample.project("api"), era=Era.WORKSPACE_LIST)
    dropped = sample.chat(app, era=Era.WORKSPACE_LIST, indexed=False)
    put(app.database, "ItemTable", {"composer.composerData": {"selectedComposerIds": [dropped]}})
    assert findings(run)["unindexed"]["fix"] == "cursorkit repair --add-headers"
    run("repair", "--yes")
    assert sql(sample.database, "SELECT * FROM composerHeaders") == []
    run("repair", "--yes", "--add-headers")
    assert {row[0] for row in sql(sample.database, "SELECT * FROM composerHeaders")} == {
        in_list,
        dropped,
    }
    assert listed(sample.data, home / "app") == {dropped}


def test_a_chat_left_in_the_list_that_the_table_replaced(sample, run):
    app = sample.project("app")
    sample.chat(app)
    stale = sample.chat(app, era=Era.GLOBAL_LIST)
    assert findings(run)["other-index-format"]["chat_ids"] == [stale]
    run("repair", "--yes")
    assert sql(
        sample.database, "SELECT workspaceId FROM composerHeaders WHERE composerId = ?", stale
    ) == [(app.id,)]


def test_a_downgrade_says_that_the_chats_are_intact(home, run):
    sample = SampleHome(home, Era.GLOBAL_LIST)
    app = sample.project("app")
    chat = sample.chat(app)
    assert run.json("doctor")["notes"] == []
    draft = {"composerId": "made-by-the-old-version", "createdAt": rows.START_MS * 2}
    append_to_list(app.database, "composer.composerData", "allComposers", draft)
    finding = findings(run)["other-index-format"]
    assert "intact, and indexed in the newer format" in finding["message"]
    run(*finding["fix"].split()[1:], "--yes")
    entries = value(app.database, "composer.composerData", "ItemTable")["allComposers"]
    assert [entry["composerId"] for entry in entries] == [draft["composerId"], chat]
    run("doctor")


@pytest.mark.parametrize("suffix", [".backup", ".corrupted.1790000000000"])
@pytest.mark.parametrize("era", [Era.WORKSPACE_LIST, Era.GLOBAL_LIST, Era.HEADER_TABLE])
def test_chats_that_survive_only_in_a_backup(home, run, suffix, era):
    sample = SampleHome(home, era)
    app = sample.project("app")
    saved = {sample.chat(app, "One"), sample.chat(app, "Two")}
    backup = shutil.copy(sample.database, f"{sample.database}{suffix}")
    sample.chat(app, "Three")
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key LIKE '%:%'")
    found = findings(run)
    assert (found["no-content"]["chats"], found["only-in-backup"]["chats"]) == (3, 2)
    assert found["only-in-backup"]["fix"] == "cursorkit repair"
    assert backup in found["only-in-backup"]["message"]
    assert {chat["id"] for chat in run.json("import", backup, "--yes")["chats"]} == saved
    assert run.json("inventory")["messages"] == 6
    assert {kind: each["chats"] for kind, each in findings(run).items()} == {"no-content": 1}


def test_an_absent_blob_is_found_behind_another(sample, run):
    parent = b"\x0a\x20" + hashlib.sha256(b"absent").digest()
    digest = hashlib.sha256(parent)
    state = "~" + base64.b64encode(b"\x0a\x20" + digest.digest()).decode()
    chat = sample.chat(sample.project("app"), conversationState=state)
    put(sample.database, "cursorDiskKV", {f"agentKv:blob:{digest.hexdigest()}": parent})
    assert findings(run)["absent-blobs"]["chat_ids"] == [chat]
    put(
        sample.database,
        "cursorDiskKV",
        {f"agentKv:blob:{hashlib.sha256(b'absent').hexdigest()}": b"absent"},
    )
    run("doctor")


def test_a_damaged_chat_is_named(sample, run):
    chat = sample.chat(sample.project("app"))
    put(sample.database, "cursorDiskKV", {f"composerData:{chat}": '{"_v":16,"na'})
    assert findings(run)["damaged"]["chat_ids"] == [chat]


def test_only_deep_runs_the_integrity_check(sample, run):
    sample.chat(sample.project("app"))
    data = bytearray(sample.database.read_bytes())
    data[36:40] = (7).to_bytes(4, "big")  # free pages that the free list does not have
    sample.database.write_bytes(data)
    run("doctor")
    assert "integrity check" in findings(run, "--deep")["integrity"]["message"]


def test_a_ruined_database_still_gets_its_backup_looked_at(sample, run):
    chat = sample.chat(sample.project("app"))
    shutil.rmtree(sample.storage)
    shutil.copy(sample.database, f"{sample.database}.backup")
    sample.database.write_bytes(b"ruined" * 1000)
    found = findings(run)
    assert found["integrity"]["fix"] == "cursorkit repair"
    assert found["only-in-backup"]["chat_ids"] == [chat]
