import base64
import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from cursorkit.format.model import Format
from cursorkit.paths.location import Platform
from cursorkit.sample import builder as made
from cursorkit.sample.builder import Era, SampleHome, put
from tests.commands.importing.scenes import WINDOWS_APP, blob, bring, continue_chat
from tests.support import contents, file_bytes, listed, rows, sql, value


@pytest.mark.parametrize("source_era", list(Era))
def test_every_era_into_every_era(each_era, tmp_path, home, shop, run, source_era):
    laptop = SampleHome(tmp_path / "laptop", source_era, Platform.WINDOWS)
    chat = laptop.chat(laptop.open(WINDOWS_APP))
    before, source = contents(home), file_bytes(laptop.home)
    assert [each["id"] for each in bring(run, laptop.home, shop)["chats"]] == [chat]
    assert listed(each_era.data, shop) == {chat}
    assert run.json("inventory")["messages"] == 3
    stored = rows(each_era.database)
    is_tab = source_era is Era.CHAT_TABS
    assert (("composerHeaders", chat) in stored) == (
        each_era.era is Era.HEADER_TABLE and not is_tab
    )
    imported = contents(home)
    assert bring(run, laptop.home, shop)["applied"] is False
    assert contents(home) == imported
    run("doctor")
    run("undo", "--yes")
    assert contents(home) == before
    assert file_bytes(laptop.home) == source


def test_links_take_the_destinations_spelling_and_history_keeps_its_own(sample, laptop, shop, run):
    laptop.chat(laptop.open(WINDOWS_APP), chat_id="c1")
    bring(run, laptop.home, shop)
    first, call = (value(sample.database, f"bubbleId:c1:m{n}") for n in (0, 1))
    path = inner = f"{shop}/main.py"
    external, separator = f"file://{path}", {}
    if os.name == "nt":
        path = path[0].lower() + path[1:].replace("/", "\\")
        inner = "/" + path.replace("\\", "/")
        external, separator = "file://" + inner.replace(":", "%3A"), {"_sep": 1}
    uri = {"$mid": 1, "fsPath": path, "external": external, "path": inner, "scheme": "file"}
    uri |= separator
    assert first["context"]["fileSelections"] == [{"uri": uri}]
    assert first["text"].endswith(r"c:\Dev\My App\main.py")
    assert json.loads(call["toolFormerData"]["params"]) == {"targetFile": path}
    assert "My App" in call["toolFormerData"]["rawArgs"]
    key = f"ofsContent:c1:{external}"
    assert value(sample.database, "composerData:c1")["originalFileStates"] == {
        external: {"contentKey": key}
    }
    assert rows(sample.database)["cursorDiskKV", key] == ("print('hi')\n",)


def test_a_chat_comes_whole_and_alone(sample, laptop, home, shop, run):
    app = laptop.open(WINDOWS_APP)
    (leaf_key, leaf_citation), (absent_key, absent_citation) = blob(b"leaf"), blob(b"absent")
    node = leaf_citation + absent_citation
    node_key, node_citation = blob(node)
    state = "~" + base64.b64encode(node_citation).decode()
    content_key = "composer.content." + hashlib.sha256(b"file").hexdigest()
    image = rf"C:\Users\u\AppData\Roaming\Cursor\User\workspaceStorage\{app.id}\images\a.png"
    messages = [
        made.user("Look", context={"selectedImages": [{"path": image}]}),
        made.tool("edit_file_v2", {}, {"afterContentId": content_key}),
    ]
    laptop.chat(
        app,
        "Whole",
        messages,
        chat_id="c1",
        conversationState=state,
        subagentComposerIds=["task-1"],
    )
    laptop.chat(app, "Child", chat_id="task-1", indexed=False)
    laptop.chat(app, "Not asked for", chat_id="c10")
    laptop.transcript(app, "c1")
    (app.directory / "images").mkdir()
    (app.directory / "images/a.png").write_bytes(b"picture")
    (app.directory / "images/other.png").write_bytes(b"other")
    shared = {leaf_key: b"leaf", node_key: node, content_key: "file", blob(b"x")[0]: b"x"}
    put(laptop.database, "cursorDiskKV", {**shared, "checkpointId:c1:k": {"files": []}})
    put(laptop.database, "ItemTable", {"cursorAuth/accessToken": "MARKER", "some.setting": "1"})
    before = contents(home)
    document = bring(run, laptop.home, shop, "--chat", "c1")
    stored = {key: row[0] for (_, key), row in rows(sample.database).items()}
    assert [stored.get(key) for key in shared] == [b"leaf", node, "file", None]
    assert "checkpointId:c1:k" in stored and "composerData:task-1" in stored
    assert not {"composerData:c10", "cursorAuth/accessToken", "some.setting"} & set(stored)
    assert json.loads(stored["composerData:c1"])["conversationState"] == state
    assert any(absent_key in note for note in document["notes"])
    (copied,) = sample.storage.glob("*/images/*")
    linked = json.loads(stored["bubbleId:c1:m0"])["context"]["selectedImages"][0]["path"]
    assert (copied.read_bytes(), linked.lower()) == (b"picture", str(copied).lower())
    (transcript,) = home.glob(".cursor/projects/*-shop/agent-transcripts/c1/c1.jsonl")
    assert transcript.stat().st_size > 0
    run("undo", "--yes")
    assert contents(home) == before


def test_an_image_that_is_linked_by_an_encoded_uri_comes_along(sample, laptop, shop, run):
    app = laptop.open(WINDOWS_APP)
    storage = f"file:///c%3A/Users/u/AppData/Roaming/Cursor/User/workspaceStorage/{app.id}"
    attached = {"selectedImages": [{"path": f"{storage}/images/a%20b.png"}]}
    laptop.chat(app, "Whole", [made.user("Look", context=attached)])
    (app.directory / "images").mkdir()
    (app.directory / "images/a b.png").write_bytes(b"picture")
    notes = bring(run, laptop.home, shop)["notes"]
    assert [file.name for file in sample.storage.glob("*/images/*")] == ["a b.png"]
    assert not [note for note in notes if "lacks" in note]


def test_command_line_and_transcript_only_chats(sample, laptop, home, shop, run):
    app = laptop.open(WINDOWS_APP)
    laptop.cli_chat(app.location, "cli-1", "question", "answer")
    laptop.transcript(app, "only-a-file", "one", "two", "three")
    bring(run, laptop.home, shop)
    (meta,) = home.glob(".cursor/chats/*/cli-1/meta.json")
    cwd = json.loads(meta.read_text())["cwd"]
    assert cwd.lower() == str(shop).lower()
    assert run.json("inventory")["messages"] == 5
    assert bring(run, laptop.home, shop)["applied"] is False


@pytest.mark.parametrize(
    ("theirs", "ours", "kept", "is_conflict"),
    [(5, None, "theirs", False), (None, 5, "ours", True), (9, 5, "ours", True)],
)
def test_newer_content_is_never_replaced(
    sample, tmp_path, home, run, theirs, ours, kept, is_conflict
):
    chat = sample.chat(sample.project("app"), form=Format.MESSAGE_ROWS)
    other = shutil.copy(sample.database, tmp_path / "other.vscdb")
    for database, text, time in ((other, "theirs", theirs), (sample.database, "ours", ours)):
        if time:
            continue_chat(database, chat, text, time)
    before = contents(home)
    document = run.json("import", other, "--yes")
    assert document["conflicts"] == [chat] * is_conflict
    listing = value(sample.database, f"composerData:{chat}")["fullConversationHeadersOnly"]
    assert [each["bubbleId"] for each in listing] == ["m0", "m1", "m2", kept]
    if document["applied"]:
        run("undo", "--yes")
    assert contents(home) == before


@pytest.mark.parametrize("wiped", [None, '{"cut', {"_v": 16, "lastUpdatedAt": made.START_MS * 2}])
def test_a_wiped_chat_is_restored_under_the_folder_that_it_has_moved_to(
    sample, tmp_path, home, run, wiped
):
    chat = sample.chat(sample.project("app"))
    backup = shutil.copy(sample.database, tmp_path / "state.vscdb.backup")
    shop = (home / "app").rename(home / "shop")
    run("migrate", home / "app", shop, "--yes")
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key LIKE '%:%'")
    put(sample.database, "cursorDiskKV", {f"composerData:{chat}": wiped})
    run("import", backup, "--yes")
    assert listed(sample.data, shop) == {chat}
    (uri,) = value(sample.database, f"composerData:{chat}")["originalFileStates"]
    assert uri.endswith("/shop/main.py")


@pytest.mark.parametrize("use", ["message", "title"])
@pytest.mark.parametrize("era", [Era.WORKSPACE_LIST, Era.GLOBAL_LIST, Era.HEADER_TABLE])
def test_undo_keeps_a_used_chat_whole_with_its_blobs(home, laptop, shop, run, era, use):
    sample, app = SampleHome(home, era), laptop.open(WINDOWS_APP)
    blobs = {name: blob(name.encode()) for name in ("shared", "own")}
    for chat, cited in (("used", ["shared"]), ("unused", ["shared", "own"])):
        state = b"".join(blobs[name][1] for name in cited).hex()
        laptop.transcript(
            app, laptop.chat(app, f"The {chat}", chat_id=chat, conversationState=state)
        )
    put(laptop.database, "cursorDiskKV", {key: name.encode() for name, (key, _) in blobs.items()})
    bring(run, laptop.home, shop)
    if use == "message":
        put(sample.database, "cursorDiskKV", {"bubbleId:used:new": made.user("more")})
    for database in (
        [sample.database, *sample.storage.glob("*/state.vscdb")] if use == "title" else ()
    ):
        for table in {table for table, _ in rows(database)} - {"cursorDiskKV"}:
            sql(database, f"UPDATE {table} SET value = replace(value, 'The used', 'Renamed')")
    of_used = {key: row for key, row in rows(sample.database).items() if ":used" in key[1]}
    assert "stays, whole" in run("undo", "--yes").stdout
    stored = rows(sample.database)
    assert of_used.items() <= stored.items()
    assert not [key for _, key in stored if "unused" in key]
    assert [("cursorDiskKV", key) in stored for key, _ in blobs.values()] == [True, False]
    assert listed(sample.data, shop) == {"used"}
    assert [path.stem for path in home.glob(".cursor/projects/*/*/*/*.jsonl")] == ["used"]


def test_workspace_narrows_and_an_unmapped_folder_is_named(sample, laptop, run):
    laptop.chat(laptop.open(WINDOWS_APP))
    chat = laptop.chat(laptop.open(r"Q:\other"))
    document = run.json("import", laptop.home, "--workspace", "q:/other", "--yes")
    assert [each["id"] for each in document["chats"]] == [chat]
    assert any("--map" in note for note in document["notes"])


def test_bad_input_changes_nothing(sample, laptop, tmp_path, home, shop, run):
    laptop.chat(laptop.open(WINDOWS_APP))
    run("snapshot", tmp_path / "snapshot", "--data", laptop.home)
    (tmp_path / "snapshot/extra").write_text("tampered")
    (tmp_path / "junk.vscdb").write_bytes(b"junk" * 500)
    before = contents(home)
    for arguments, code, expected in (
        ([laptop.home, "--map", "no-equals"], 2, "OLD=NEW"),
        ([laptop.home, "--map", f"C:/Dev={shop}", "--map", f"C:/Dev={home}"], 2, "two places"),
        ([laptop.home, "--map", f"C:/Nope={shop}"], 1, "nearest known"),
        ([laptop.home, "--map", f"{WINDOWS_APP}={home / 'nope'}"], 1, "does not exist"),
        ([tmp_path / "snapshot"], 1, "fails verification"),
        ([tmp_path / "junk.vscdb"], 1, "not an SQLite database"),
        ([tmp_path / "absent"], 10, "does not exist"),
        ([laptop.home, "--data", tmp_path / "snapshot"], 1, "never changed"),
    ):
        assert expected in run("import", *arguments, "--yes", code=code).stderr
    assert contents(home) == before


def test_the_real_captures_go_into_the_newest_era(sample, real_home, tmp_path, home, run):
    run("snapshot", tmp_path / "snapshot", "--data", real_home)
    folders = [home / "code/git-ai", home / "code/temp/cursortest2"]
    for folder in folders:
        folder.mkdir(parents=True)
    run("import", tmp_path / "snapshot", "--map", f"/Users/dev/projects={home / 'code'}", "--yes")
    assert [[chat[:8] for chat in listed(sample.data, folder)] for folder in folders] == [
        ["00812842"],
        ["ad9f62d0"],
    ]
    assert len(sql(sample.database, "SELECT * FROM composerHeaders")) == 2
    assert run.json("inventory")["messages"] == 64
    assert (
        sum(table == "cursorDiskKV" for table, _ in rows(sample.database)) == 77 + 1
    )  # and a flag


def test_deleted_chats_are_recovered_imported_and_listed_again(sample, tmp_path, home, run):
    app = sample.project("app")
    chats = [
        sample.chat(
            app,
            f"Chat {n}",
            [made.user(f"{n}/{m} " + "words " * 150) for m in range(100)],
            form=Format.MESSAGE_ROWS,
        )
        for n in range(5)
    ]
    original = rows(sample.database)
    with closing(sqlite3.connect(sample.database)) as connection:
        connection.executescript(
            "PRAGMA secure_delete = OFF; DELETE FROM composerHeaders WHERE rowid > 0;"
            "DELETE FROM cursorDiskKV WHERE key LIKE '%:%';"
        )
    assert run.json("chats")["conversations"] == []
    run("recover", tmp_path / "found")
    recovered = {
        key: row
        for key, row in rows(tmp_path / "found/state.vscdb").items()
        if key[1].startswith("bubbleId")
    }
    run("import", tmp_path / "found", "--yes")
    assert listed(sample.data, home / "app") == set(chats)
    assert recovered.items() <= original.items()
    assert recovered.items() <= rows(sample.database).items()
    assert run.json("inventory")["messages"] == len(recovered) > 450
