import base64
import gzip
import hashlib
import json
import random
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from cursorkit.change.apply import applying
from cursorkit.format.model import Format
from cursorkit.sample import builder as said
from cursorkit.sample.builder import Era, SampleHome
from fixtures.loader import field
from tests.format.agent_data import Blobs
from tests.homes import put, write
from tests.rich import (
    SYSTEM_PROMPT,
    chat_rows,
    delete,
    edit_record,
    give_blobs,
    made_up_token,
    say,
    search_index,
    state_text,
    titles,
)
from tests.support import contents, file_bytes, linux_only, rows, sql, value

NOW = 4_000_000_000_000
OLD = ["--older-than", "2090-01-01"]


def cited_by_brute_force(stored):
    """Every blob whose hash stands anywhere, in any encoding, in a row or in a blob so found."""
    blobs = {key: cells[0] for key, cells in stored.items() if re.search("blob:|content\\.", key)}
    found, texts = set(), [cells[0] for key, cells in stored.items() if key not in blobs]
    while texts:
        data = data.encode() if isinstance(data := texts.pop() or b"", str) else bytes(data)
        for run in re.findall(rb"[\w+/]{40,}", data):
            with suppress(ValueError):
                data += base64.b64decode(run + b"==")
        for key in blobs.keys() - found:
            if key[-64:].encode() in data or bytes.fromhex(key[-64:]) in data:
                found.add(key)
                texts.append(blobs[key])
    return found


@pytest.fixture
def app(sample):
    """Has the chats `old` and `new`, with blobs of their own and one that they share."""
    app = sample.project("app")
    for name in ("old", "new"):
        sample.chat(
            app,
            f"The {name} one",
            [said.user(f"Words of the {name} chat, at length")],
            chat_id=name,
            form=Format.MESSAGE_ROWS,
        )
        give_blobs(sample.database, name, f"{name}-subject")
        sample.transcript(app, name, f"Words of the {name} chat, at length")
    edit_record(sample.database, "new", lastUpdatedAt=NOW)
    return app


def test_a_bare_prune_changes_nothing_and_says_where_the_space_is(sample, app, home, run):
    orphan = b"x" * 5000
    put(sample.database, {"agentKv:blob:" + hashlib.sha256(orphan).hexdigest(): orphan})
    write(sample.database.with_name("state.vscdb.backup"), b"0" * 777)
    stored, before = chat_rows(sample.database), file_bytes(home)
    own = {
        k: v
        for k, v in stored.items()
        if ":old" in k
        or k in cited_by_brute_force({k: v for k, v in stored.items() if ":new" not in k})
    }
    system = len(json.dumps({"role": "system", "content": SYSTEM_PROMPT}))

    space = run.json("prune")["space"]

    sizes = {each["id"]: each["bytes"] for each in space["conversations"]}
    assert sizes["old"] == sum(len(cells[0]) for cells in own.values()) - system
    assert (space["shared_bytes"], space["unreferenced_bytes"], space["backup_bytes"]) == (
        system,
        5000,
        777,
    )
    assert space["workspaces"][0]["bytes"] == sum(sizes.values()) + system
    assert run.json("inventory", "--space")["space"] == space
    assert "cursorkit prune --unreferenced --archive DIR" in run("prune").output
    assert file_bytes(home) == before


def test_prune_then_undo_in_each_era(each_era, home, run, vault):
    app = each_era.project("app")
    gone, kept = each_era.chat(app, "Gone"), each_era.chat(app, "Kept")
    each_era.transcript(app, gone)
    each_era.cli_chat(app.location, "cli-1")
    before = contents(home)

    done = run.json("prune", "--chat", gone, "--chat", "cli-1", "--archive", vault, "--yes")

    assert (done["removed"], titles(run).keys()) == ([gone, "cli-1"], {kept})
    assert done["bytes_after"] == each_era.database.stat().st_size
    assert [path for path in (home / ".cursor").rglob("*") if path.is_file()] == []
    assert titles(run, "--data", vault).keys() == {gone, "cli-1"}
    assert run.json("doctor")["findings"] == []
    run("undo", "--yes")
    assert contents(home) == before


def test_it_takes_all_of_a_chat_and_nothing_of_another(sample, app, home, run, vault, tmp_path):
    index = search_index(sample.database, {"old": "heron", "new": "weir", "bc-1": "cloud"})
    before = chat_rows(sample.database)
    found = {
        table: sql(index, f"SELECT * FROM {table}")
        for table in ("conversations", "conversation_fts", "conversation_search_candidates")
    }
    survivors = {key: cells for key, cells in before.items() if ":old" not in key}
    needed = cited_by_brute_force(survivors)
    assert len(needed) == 6

    run("prune", *OLD, "--archive", vault, "--yes")

    assert chat_rows(sample.database) == {
        k: v for k, v in survivors.items() if k in needed or ":new" in k
    }
    (tombstone,) = sql(
        sample.database, "SELECT value FROM composerHeaders WHERE composerId = 'old'"
    )
    header = json.loads(tombstone[0])
    assert (header["isArchived"], "name" in header) == (True, False)
    assert b"heron" not in index.read_bytes()
    assert sql(index, "SELECT id FROM conversations") == [("new",), ("bc-1",)]
    assert run.json("search", "Words of the old", "--data", vault)["matches"]
    assert not any(
        b"Words of" in each or b"old-subject" in each for each in _everything(tmp_path / "state")
    )
    run("undo", "--yes")
    assert chat_rows(sample.database) == before
    assert {table: sorted(sql(index, f"SELECT * FROM {table}")) for table in found} == {
        t: sorted(r) for t, r in found.items()
    }


def _everything(root):
    for name, data in file_bytes(root).items():
        yield gzip.decompress(data) if name.endswith(".gz") else data or b""


def test_import_brings_it_back_too(sample, app, run, vault):
    before = chat_rows(sample.database)
    run("prune", *OLD, "--archive", vault, "--yes")
    run("import", vault, "--yes")
    assert (chat_rows(sample.database), titles(run)["old"]) == (before, "The old one")


def test_undo_is_exact_after_the_archive_has_moved_on_and_refuses_without_it(
    sample, app, home, run, vault
):
    run("archive", vault)
    say(sample.database, "old", "m5", "Later", 1_800_000_000_000)
    before = contents(home)
    run("prune", *OLD, "--archive", vault, "--yes")
    pruned = contents(home)
    vault.rename("elsewhere")
    assert "cursorkit import" in run("undo", "--yes", code=1).output
    assert contents(home) == pruned
    Path("elsewhere").rename(vault)
    run("undo", "--yes")
    assert contents(home) == before


@pytest.mark.parametrize(
    ("table", "key", "stored", "why"),
    [
        ("ItemTable", "cursor/pinnedComposers", ["old"], "being pinned"),
        ("cursorDiskKV", "composerDraft:old", {"text": "unsent"}, "an unsent draft"),
        (
            "cursorDiskKV",
            "inlineDiff:w:d",
            {"composerMetadata": {"composerId": "old"}},
            "edits that await",
        ),
    ],
)
def test_what_is_spared_unless_named(sample, app, home, run, vault, table, key, stored, why):
    put(sample.database, {key: stored}, table)
    before = contents(home)
    assert f"Spared for {why}" in run("prune", *OLD, "--archive", vault, "--yes").output
    assert (contents(home), vault.exists()) == (before, False)
    assert run.json("prune", "--chat", "old", "--archive", vault, "--yes")["removed"] == ["old"]
    assert key not in chat_rows(sample.database)
    run("undo", "--yes")
    assert contents(home) == before


def test_until_takes_no_chat_that_went_on_and_a_subagent_goes_with_its_chat(
    sample, app, run, vault
):
    for parent in ("old", "new"):
        sample.chat(
            app,
            "Helper",
            chat_id=f"task-{parent}",
            indexed=False,
            subagentInfo={"parentComposerId": parent},
        )
    done = run.json("prune", "--until", "2090", "--archive", vault, "--dry-run")
    assert done["removed"] == ["old", "task-old"]
    assert not vault.exists()


def test_a_chat_with_a_host_session_is_refused(sample, app, run, vault):
    put(sample.database.parent / "anysphere.cursor-agent-host/sessions/old/session.sqlite", {})
    assert (
        "agent-host session"
        in run("prune", "--chat", "old", "--archive", vault, "--yes", code=1).output
    )
    assert run.json("prune", *OLD, "--archive", vault, "--yes")["removed"] == []


def _in_a_setting(digest):
    return "ItemTable", "some.extension", json.dumps({"id": digest.hex()})


def _in_an_unknown_family(digest):
    return "cursorDiskKV", "future:thing", b"\x07junk " + digest


def _in_hex(digest):
    return "cursorDiskKV", "composerConversationState:new", field(40, field(3, digest)).hex()


def _in_base64(digest):
    return (
        "cursorDiskKV",
        "future:state",
        json.dumps({"any": state_text(field(77, digest))}).replace("/", "\\/"),
    )


def _as_a_pointer(digest):
    return "cursorDiskKV", "agentKv:bubbleCheckpoint:new:m0", digest.hex()


def _in_a_cloud_row(digest):
    return (
        "cursorDiskKV",
        "cloudAgent:x",
        json.dumps({"a": [{"cloudAgentStateBlobId": digest.hex()}]}),
    )


@pytest.mark.parametrize(
    "cite",
    [_in_a_setting, _in_an_unknown_family, _in_hex, _in_base64, _as_a_pointer, _in_a_cloud_row],
)
def test_unreferenced_keeps_whatever_any_row_reaches(sample, app, run, vault, cite):
    blobs = Blobs()
    leaf, orphan = blobs.add(b"a leaf"), blobs.add(b"an orphan")
    root = blobs.add(field(1, "some text with spaces"), field(99, field(2, leaf)))
    put(
        sample.database,
        {f"agentKv:blob:{d.hex()}": data.hex() if d == root else data for d, data in blobs.items()},
    )
    table, key, stored = cite(root)
    put(sample.database, {key: stored}, table)
    before = chat_rows(sample.database)

    run("prune", "--unreferenced", "--archive", vault, "--yes")

    assert before.keys() - chat_rows(sample.database).keys() == {f"agentKv:blob:{orphan.hex()}"}
    run("undo", "--yes")
    assert chat_rows(sample.database) == before


def test_unreferenced_takes_what_deleted_chats_left(sample, app, home, run, vault):
    delete(sample.database, "old")
    put(
        sample.database,
        {
            "checkpointId:stray:k": "{}",
            "composerVirtualRowHeights:_recentIds": "[]",
            "composerDraft:unsent": {"text": "Hm"},
        },
    )
    before = contents(home)
    run("prune", "--unreferenced", "--archive", vault, "--yes")
    left = chat_rows(sample.database)
    others = {key for key in left if ":new" not in key} - cited_by_brute_force(left)
    assert others == {
        "composerData:old",
        "composerVirtualRowHeights:_recentIds",
        "composerDraft:unsent",
    }
    assert [file.name for file in home.rglob("*.jsonl")] == ["new.jsonl"]
    run("undo", "--yes")
    assert contents(home) == before


def _bad_state(database):
    edit_record(database, "new", conversationState="~not base64!")


def _bad_record(database):
    put(database, {"composerData:broken": '{"conversationState": "~Qi'})


def _bad_blob(database):
    sql(
        database,
        "UPDATE cursorDiskKV SET value = x'0102' WHERE instr(CAST(value AS TEXT), 'About new')",
    )


@pytest.mark.parametrize("damage", [_bad_state, _bad_record, _bad_blob])
def test_in_doubt_no_blob_is_deleted(sample, app, run, vault, damage):
    damage(sample.database)
    before = chat_rows(sample.database)
    output = run("prune", "--chat", "old", "--unreferenced", "--archive", vault, "--yes").output
    assert "No agent memory is deleted" in output
    assert chat_rows(sample.database) == {
        key: cells for key, cells in before.items() if ":old" not in key
    }


def test_a_blob_that_was_cited_during_an_interruption_is_not_deleted(
    sample, app, run, vault, monkeypatch
):
    state, command = (
        value(sample.database, "composerData:old")["conversationState"],
        ("prune", *OLD, "--archive", vault, "--yes"),
    )
    before = chat_rows(sample.database)
    with monkeypatch.context() as patch:
        patch.setattr(
            applying.compacting, "rebuild", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        run(*command, code=130)
    sample.chat(app, "Forked", chat_id="fork", conversationState=state)
    assert "come to cite a piece of agent memory" in run(*command, code=1).output
    run("undo", "--yes")
    assert before.items() <= chat_rows(sample.database).items()


@pytest.mark.parametrize("era", list(Era))
def test_no_archive_leaves_the_text_nowhere_and_names_what_still_holds_it(home, run, tmp_path, era):
    sample, token = SampleHome(home, era), made_up_token()
    app, prompt = sample.project("app"), f"Log in with {token} please"
    sample.chat(app, f"Use {token}", [said.user(prompt)], chat_id="leak")
    sample.chat(app, "Kept", chat_id="kept")
    if era is not Era.CHAT_TABS:
        give_blobs(sample.database, "leak", prompt)
        give_blobs(sample.database, "leak", f"A later state of {token}")
    sample.transcript(app, "leak", prompt)
    put(app.database, {"aiService.prompts": [{"text": prompt}, {"text": "Another"}]}, "ItemTable")
    search_index(sample.database, {"leak": prompt, "kept": "Fine"})
    holder = app.database if era is Era.CHAT_TABS else sample.database
    backup = Path(shutil.copy(holder, f"{holder}.backup"))

    output = run("prune", "--chat", "leak", "--no-archive", "--yes").output

    assert "This can't be undone" in output
    assert titles(run, "--data", backup).keys() == {"kept"}
    word = token[4:].encode().lower()
    assert not any(
        word in each.lower() for root in (home, tmp_path / "state") for each in _everything(root)
    )
    assert titles(run).keys() == {"kept"}
    assert value(app.database, "aiService.prompts", "ItemTable") == [{"text": "Another"}]
    assert "can't be undone" in run("undo", "--yes", code=1).output


def test_no_archive_names_another_chat_with_the_same_secret(sample, run):
    app, token = sample.project("app"), made_up_token()
    for name in ("leak", "other"):
        sample.chat(app, name, [said.user(f"The key: {token}")], chat_id=name)
    output = run("prune", "--chat", "leak", "--no-archive", "--dry-run").output
    assert "also stands in chat other" in output


def _bloat(sample, vacuum, chats=24):
    generator, app = random.Random(1), sample.project("app")
    sql(sample.database, "PRAGMA journal_mode = delete")
    with closing(sqlite3.connect(sample.database)) as connection:
        connection.executescript(
            f"PRAGMA auto_vacuum = {vacuum}; VACUUM; PRAGMA user_version = 7; PRAGMA journal_mode "
            "= wal"
        )
    for number in range(chats):
        messages = [said.user("w" * int(generator.lognormvariate(8.5, 1.3))) for _ in range(40)]
        sample.chat(app, "Old" if number % 2 else "New", messages)


def test_the_new_file_is_like_the_old_and_as_large_as_estimated(sample, run, vault):
    _bloat(sample, 2)
    sample.database.chmod(0o640)
    mode, order = sample.database.stat().st_mode, "SELECT rowid, key FROM cursorDiskKV"
    rowids, command = (
        set(sql(sample.database, order)),
        ("prune", "--title", "Old", "--archive", vault),
    )
    estimate = run.json(*command, "--dry-run")

    done = run.json(*command, "--yes")

    freed = done["bytes_before"] - sample.database.stat().st_size
    assert freed > done["bytes_before"] / 3
    assert estimate["bytes_before"] - estimate["bytes_after"] == pytest.approx(freed, rel=0.05)
    assert [path.name for path in sample.database.parent.iterdir()] == ["state.vscdb"]
    settings = [
        sql(sample.database, f"PRAGMA {name}")[0][0]
        for name in ("journal_mode", "auto_vacuum", "user_version")
    ]
    assert (settings, sample.database.stat().st_mode) == (["wal", 2, 7], mode)
    assert set(sql(sample.database, order)) < rowids


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 24 MB."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=24m", "none", disk], capture_output=True, check=False
    ).returncode:
        pytest.skip("needs the right to mount a file system")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


@linux_only
@pytest.mark.parametrize("vacuum", [0, 2])
def test_on_a_full_disk(small_disk, run, vault, vacuum):
    sample = SampleHome(small_disk / "home")
    _bloat(sample, vacuum)
    write(small_disk / "filler", bytes(shutil.disk_usage(small_disk).free - 4_500_000))
    before, size = rows(sample.database), sample.database.stat().st_size
    command = ("prune", "--title", "Old", "--archive", vault, "--data", sample.home, "--yes")

    if not vacuum:
        assert re.search(
            r"it needs [\d.]+ MB, and [\d.]+ MB are free", run(*command, code=1).output
        )
        assert (rows(sample.database), vault.exists()) == (before, False)
        return
    assert "in place" in run(*command).output
    assert sample.database.stat().st_size < 0.7 * size
    (small_disk / "filler").unlink()
    run("undo", "--data", sample.home, "--yes")
    assert rows(sample.database) == before


def test_bad_arguments(sample, app, home, run, vault):
    before = contents(home)
    for arguments, code, cause in (
        (OLD, 2, "Give either"),
        ([*OLD, "--archive", vault, "--no-archive"], 2, "Give either"),
        (["--archive", vault], 2, "Say what to prune"),
        (["--older-than", "soon", "--archive", vault], 2, "not a date"),
        ([*OLD, "--archive", "a.zip"], 2, "takes a directory"),
        ([*OLD, "--archive", home], 1, "neither empty"),
        (["--chat", "old one", "--no-archive"], 1, "No chat has id"),
    ):
        assert cause in run("prune", *arguments, "--yes", code=code).output
    assert contents(home) == before


def test_destroying_says_that_a_key_which_cursor_deleted_first_may_stay(sample, app, run):
    token = made_up_token()
    data = f"My key is {token}".encode()
    put(sample.database, {f"agentKv:blob:{hashlib.sha256(data).hexdigest()}": data})
    edit_record(sample.database, "old", name=f"Key {token}")

    preview = run("prune", "--chat", "old", "--no-archive", "--dry-run").output

    assert "1 with a secret (github-token). Add --unreferenced" in " ".join(preview.split())
    assert token not in preview
    run("prune", "--chat", "old", "--no-archive", "--unreferenced", "--yes")
    assert not any(token.encode() in (each or b"") for each in file_bytes(sample.home).values())


def test_no_choice_is_offered_that_would_do_nothing(sample, run):
    sample.chat(sample.project("app"), lastUpdatedAt=NOW)
    assert "--unreferenced" not in run("prune").stdout
