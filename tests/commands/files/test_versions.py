import json
import os
import random
import shutil
import subprocess

import pytest

import cursorkit
from cursorkit.sample import builder as rows
from fixtures.loader import field
from tests.commands.files.recording import (
    FOLDER,
    PATH,
    START,
    Chat,
    edit_step,
    hunk,
    hunks,
    iso,
    link,
    sha,
)
from tests.format.agent_data import Blobs, call
from tests.homes import Home, write
from tests.support import posix_only, sql, value

REAL = "/Users/dev/projects"


def reasons(run):
    return [each["reason"] for each in run.json("files", PATH)["lost"]]


def test_real_edits_match_their_hashes(run, real_home, tmp_path):
    found = run.json("files", f"{REAL}/temp/cursortest2", "--data", real_home)["versions"]
    assert [(v["path"].rpartition("/")[2], v["sha256"][:16], v["grade"]) for v in found] == [
        ("count.sh", "0757b952f6be7235", "exact"),
        ("notes.md", "9605354111badf56", "exact"),
        ("notes.md", "ccdfd4caafd51a8e", "exact"),
    ]
    for each in found:
        file = tmp_path / each["id"]
        run("restore", each["path"], "--version", each["id"], "--to", file, "--data", real_home)
        assert sha(file.read_bytes()) == each["sha256"]


def test_a_real_diff_gives_the_text_that_its_message_holds(run, real_home):
    path = f"{REAL}/git-ai/src/commands/checkpoint_agent/agent_preset.rs"
    key = "bubbleId:00812842-49fe-4699-afae-bb22cda3f6e1:2b31ae98-5a0f-43c0-b731-3ca319df706d"
    (block,) = value(next(real_home.rglob("globalStorage/state.vscdb")), key)["codeBlocks"]
    found = run.json("files", path, "--data", real_home)["versions"]
    assert (found[0]["sha256"], found[0]["grade"]) == (sha(block["content"]), "rebuilt")
    assert [each["grade"] for each in found].count("partial") == 4


def test_equal_texts_are_one_version_with_the_prompt_that_led_to_it(data, versions):
    with data.chat() as chat:
        chat.prompt("Make it")
        chat.edit("", "one\n")
        chat.prompt("Change it")
        chat.read("one\n")
        chat.edit("one\n", "two\n")
    data.history({51: "two\n"})
    assert versions("time", "source", "grade", "conversation_id", "prompt", "sources") == [
        ("two\n", iso(50), "edit", "exact", "c1", "Change it", ["edit", "local-history"]),
        ("one\n", iso(20), "edit", "exact", "c1", "Make it", ["edit", "read", "before-edit"]),
    ]


def test_a_text_that_returns_is_the_newest(data, versions):
    data.history({1: "a", 2: "b", 3: "a"})
    assert versions("time") == [("a", iso(3)), ("b", iso(2))]


def test_a_proposal_that_was_turned_down_is_labelled_and_not_restored(
    data, versions, run, tmp_path
):
    with data.chat() as chat:
        chat.base("a\n")
        chat.code_block([], hunks("a\n", "b\n"), "rejected")
        chat.edit("a\n", "c\n", userDecision="rejected")
        chat.tool("write", {"path": PATH, "contents": "d\n"}, {"rejected": True})
        chat.tool("write", {"path": PATH, "contents": "e"}, status="cancelled")
    assert dict(versions("applied")) == {"a\n": True} | dict.fromkeys(
        ["b\n", "c\n", "d\n", "e"], False
    )
    assert dict(versions("grade"))["e"] == "partial"
    assert run("files", PATH).stdout.count("never applied") == 4
    run("restore", PATH, "--to", "out")
    assert (tmp_path / "out").read_text() == "a\n"


def test_a_wrong_hash_lowers_the_grade_and_an_absent_text_is_named(data, versions, run):
    with data.chat() as chat:
        chat.edit("a\n", "b\n")
        del chat.rows[chat.content("a\n")]
        chat.rows[chat.content("b\n")] = "forged\n"
    assert versions("grade", "notes") == [
        ("forged\n", "partial", ["It does not match the hash that it is stored under."])
    ]
    assert reasons(run) == ["its text is no longer stored"]
    assert "only parts" in run("restore", PATH, "--to", "out", code=1).stderr


@pytest.mark.parametrize(
    ("diff", "reason"),
    [
        ([hunk(2, 9, ["x"])], "a hunk of its diff lies outside the base text"),
        ([hunk(5, 5, ["x"])], "a hunk of its diff lies outside the base text"),
        ([hunk(0, 1, ["x"])], "a hunk of its diff lies outside the base text"),
        ([hunk(3, 2, ["x"])], "a hunk of its diff lies outside the base text"),
        ([hunk(1, 3, ["x"]), hunk(2, 3, ["y"])], "two hunks of its diff overlap"),
        ([hunk(1, 2, [7])], "its diff is malformed"),
        ([hunk(True, 2, [])], "its diff is malformed"),
        ({}, "its diff is malformed"),
    ],
)
def test_a_diff_that_does_not_fit_gives_no_version(data, versions, run, diff, reason):
    with data.chat() as chat:
        chat.base("a\nb\n")
        chat.checkpoint(diff)
    assert (versions(), reasons(run)) == (["a\nb\n"], [reason])


def test_a_diff_needs_its_base_unless_the_chat_made_the_file(data, versions, run):
    with data.chat() as chat:
        chat.base(None)
        chat.checkpoint([hunk(1, 2, ["x"])])
        chat.base(None, f"{FOLDER}/new", isNewlyCreated=True)
        chat.checkpoint([hunk(1, 2, ["x", ""])], f"{FOLDER}/new")
    assert (versions(), set(reasons(run))) == ([], {"its base text is no longer stored"})
    assert versions("grade", path=f"{FOLDER}/new") == [("x\n", "rebuilt")]


def test_a_cited_key_reaches_no_other_row(data, run):
    data.put({"secret": "MARKER"})
    with data.chat() as chat:
        chat.base(None, contentKey="secret")
        chat.tool("edit_file_v2", {"path": PATH}, {"afterContentId": "secret"})
    assert run.json("files", PATH)["versions"] == []


@pytest.mark.parametrize(
    "result",
    [
        {"totalLinesInFile": 4},
        {"totalLinesInFile": 2},
        {"totalLinesInFile": None},
        {"didShortenCharRange": True},
        {"fileSize": 900},
        {"contents": "     1|a\n     2|b\n"},
    ],
)
def test_a_read_is_whole_only_if_that_is_shown(data, versions, result):
    with data.chat() as chat:
        chat.read("a\nb\n", **result)
        chat.tool(
            "read_file", {"path": PATH}, {"contents": "Error", "totalLines": 1}, status="error"
        )
    assert [grade for _, grade in versions("grade")] == ["partial"]


def test_a_range_is_partial_even_if_its_lines_add_up(data, versions):
    with data.chat() as chat:
        result = {"contents": "... 1 line not shown ...\nb\n", "totalLinesInFile": 3}
        chat.tool("read_file_v2", {"targetFile": PATH, "offset": 2}, result)
        chat.tool(
            "read_file_v2", {"targetFile": PATH, "limit": 99}, result | {"contents": "a\nb\n"}
        )
    assert [grade for _, grade in versions("grade")] == ["rebuilt", "partial"]


def test_what_a_source_loses_is_said(data, run):
    with data.chat() as chat:
        chat.read("a\n")
    data.history({1: "größe\r\n".encode("cp1252")})
    read, saved = run.json("files", PATH)["versions"]
    assert ["line endings" in read["notes"][0], "UTF-8" in read["notes"][1]] == [True, True]
    assert saved["notes"] == []
    assert run("files", PATH, "--show", saved["id"]).stdout_bytes == b"gr\xf6\xdfe\r\n"
    assert "line endings" in run("files", PATH).stdout


def test_a_checkpoint_folder_counts_only_if_it_adds_up(data, versions, run):
    write(data.checkpoint_folder("a\nb\nc\n", "x\nb\nc\n", 1) / "files/f", "")
    data.checkpoint_folder("", "new\n", 2, fileSizeBytes=99)
    assert versions("grade") == [("new\n", "partial")]
    assert reasons(run) == ["its diff does not give a text of the stated number of lines"]


def test_a_checkpoint_folders_result_comes_after_the_edits_of_its_request(data, versions):
    with data.chat() as chat:
        chat.prompt("Do it", requestId="r10")
        chat.edit("a\n", "b\n")
        chat.message(text="Done")
    data.checkpoint_folder("a\n", "c\n", 10)
    assert versions("prompt") == [("c\n", "Do it"), ("b\n", "Do it"), ("a\n", "Do it")]


def test_local_history_has_unlisted_copies_and_names_absent_ones(data, versions, run):
    directory = data.history({1: "listed", 2: "gone"})
    (directory / "0002.txt").unlink()
    write(directory / "Zz9a.txt", "unlisted")
    write(data.data / "User/History/bad/entries.json", "{")
    assert (versions(), reasons(run)) == (["unlisted", "listed"], ["its copy is no longer there"])
    assert "entries.json" in run("files", PATH).stderr


@posix_only
def test_nothing_is_read_through_a_link_or_an_id_that_leaves_the_data(data, run, tmp_path):
    private, directory = write(tmp_path / "private", "MARKER"), data.history({1: "a"})
    (directory / "0001.txt").unlink()
    (directory / "0001.txt").symlink_to(private)
    entries = [{"id": "0001.txt"}, {"id": str(private)}, {"id": "../" * 6 + "private"}]
    write(directory / "entries.json", {"resource": f"file://{PATH}", "entries": entries})
    found = run.json("files", PATH)
    assert (found["versions"], len(found["lost"])) == ([], 3)


def test_a_states_map_gives_the_first_and_the_latest_text(data, versions):
    blobs = Blobs()
    texts = field(2, field(1, blobs.add(b"latest\n")), field(2, blobs.add(b"first\n")))
    turn = blobs.turn("Edit it", call(12, field(1, PATH), field(1, field(5, "@@"))))
    data.cli(blobs, field(8, turn), field(15, field(1, PATH), texts))
    assert versions("source", "prompt") == [
        ("latest\n", "agent-state", "Edit it"),
        ("first\n", "agent-state", "Edit it"),
    ]


def test_the_work_that_restoring_a_checkpoint_took_back_is_there(data, run):
    with data.chat() as chat:
        chat.base("a\n", firstEditBubbleId=chat.prompt())
        entry = {"uri": link(PATH), "originalModelDiffWrtV0": hunks("a\n", "work\n")}
        chat.rows["checkpointId:c1:last"] = {"files": [entry]}
        chat.record["latestCheckpointId"] = "last"
    work = run.json("files", PATH)["versions"][1]
    assert (work["sha256"], work["time"]) == (sha("work\n"), None)
    assert "took back" in work["notes"][0]
    assert "1 undated version may be newer" in run("restore", PATH, "--to", "out").stdout


def test_what_a_deleted_chat_left_is_offered(data, versions, run, tmp_path):
    with data.chat() as chat:
        chat.base("base\n")
        chat.checkpoint(hunks("base\n", "changed\n"))
        chat.edit("nameless\n", "KEY=ghp_" + "aB3dE6gH9" * 4)
    with data.chat("c2") as chat:
        chat.edit("", "named\n", f"{FOLDER}/other")
    sql(data.database, "DELETE FROM cursorDiskKV WHERE key GLOB 'bubbleId:c1:*'")
    data.put({"composerData:c1": None})
    data.unsaved("a draft", 5, "untitled:Untitled-1")
    part = {"type": "tool_use", "name": "Write", "input": {"path": PATH, "contents": "written\n"}}
    data.transcript(
        "c1/c1.jsonl", json.dumps({"role": "assistant", "message": {"content": [part]}})
    )
    assert dict(versions("applied")) == {"written\n": None, "changed\n": True, "base\n": True}
    listed = [each["first_line"] for each in run.json("files", "--unnamed")["versions"]]
    assert (listed[0], listed[2], len(listed)) == ("a draft", "nameless", 3)
    assert "aB3d" not in run("files", "--unnamed").stdout
    (found,) = run.json("files", "--unnamed", "--containing", "meles")["versions"]
    run("restore", "--unnamed", "--version", found["id"], "--to", "out")
    assert (tmp_path / "out").read_text() == "nameless\n"


def test_a_large_database_is_searched_in_full_on_request_or_as_a_last_hope(
    data, run, every_database_is_large
):
    def search(*flags):
        found = run.json("files", PATH, *flags)
        return {each["sha256"] for each in found["versions"]}, found["searched_everywhere"]

    data.workspace("file:///srv/other", "other")
    with data.chat("far", workspace_id="other") as chat:
        chat.read("read\n")
        chat.edit("theirs\n", "not ours\n", "a.txt")
    step = edit_step(PATH, "", "left\n")
    data.put({f"agentKv:blob:{sha(step)}": step})
    assert search() == ({sha("read\n"), sha("left\n")}, True)
    with data.chat("far-edit", workspace_id="other") as chat:
        chat.base("base\n", inline=True)
    assert search() == ({sha("base\n")}, False)
    assert "--everywhere" in run("files", PATH).stdout
    assert search("--everywhere") == ({sha("read\n"), sha("left\n"), sha("base\n")}, True)


def test_windows_and_remote_paths_are_one_file_in_every_spelling(tmp_path, run):
    data = Home(tmp_path / "pc", "AppData/Roaming/Cursor")
    data.workspace("file:///c%3A/My%20App", "local")
    data.workspace("vscode-remote://ssh-remote%2Bbox/srv/app", "remote")
    with Chat(data, "c1", 0, "local") as chat:
        chat.edit("0", "1", r"C:\My App\src\Größe 100%.py")
        chat.edit("1", "2", r"SRC\größe 100%.py")
        chat.base("base", "/c%3A/My%20App/src/Gr%C3%B6%C3%9Fe%20100%25.py")
    with Chat(data, "c2", 0, "remote") as chat:
        chat.edit("", "there", "/srv/app/a%20b.py")
    local = run.json("files", "c:/my app/SRC/Größe 100%.py", "--data", data.root)
    assert {each["sha256"] for each in local["versions"]} == set(map(sha, ["0", "1", "2", "base"]))
    remote = run.json("files", "ssh-remote+box/srv/app", "--data", data.root)
    assert [each["name"] for each in remote["files"]] == ["a%20b.py"]


def test_a_folder_lists_what_is_missing_or_different_first(sample, home, run, monkeypatch):
    app, names = sample.project("app"), ("a-same", "b-different", "c-missing")
    sample.project("app-v2")
    paths = [*(home / "app" / name for name in names), home / "app-v2" / "other"]
    sample.chat(
        app, "Write", [rows.tool("write", {"path": str(p), "contents": "x\n"}) for p in paths]
    )
    write(paths[0], "x\n")
    write(paths[1], "y\n")
    monkeypatch.chdir(home / "app")
    found = run.json("files")["files"]
    assert [(f["name"], f["on_disk"]) for f in found] == [(n, n[2:]) for n in reversed(names)]
    assert run("files", "b-different", "--diff", "newest").stdout.endswith("@@ -1 +1 @@\n-x\n+y\n")
    assert run("files", "c-missing", "--diff", "newest").stdout.endswith("@@ -1 +0,0 @@\n-x\n")
    assert "the same" in run("files", "a-same", "--diff", "newest").stderr


@pytest.mark.skipif(not shutil.which("patch"), reason="needs patch")
@pytest.mark.parametrize("length", [30, 21_000])
def test_patch_can_apply_a_diff(data, run, tmp_path, length):
    old = "".join(f"line {number}\n" for number in range(length))
    new = old.replace("line 10\n", "@@ -1 +1\n").removesuffix("\n")
    data.history({1: old, 2: new})
    diff = run("files", PATH, "--diff", sha(old)[:6], "--against", "newest").stdout_bytes
    file = write(tmp_path / "a.txt", old)
    done = subprocess.run(["patch", "--fuzz=0", file], input=diff, capture_output=True, check=True)
    assert (file.read_bytes(), b"offset" in done.stdout) == (new.encode(), False)


def test_stored_text_is_inert_and_a_prompts_secret_is_masked(data, run):
    with data.chat() as chat:
        chat.prompt("\x1b[2J use ghp_" + "aB3dE6gH9" * 4)
        chat.edit("", "a", f"{FOLDER}/\x1b[2J")
    for output in (run("files", FOLDER), run("files", f"{FOLDER}/\x1b[2J")):
        assert "\\x1b[2J" in output.stdout
        assert "aB3d" not in output.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["files", PATH, "--show", "ffff"], 1, "There is no version 'ffff'"),
        (["files", PATH, "--show", ""], 1, "There is no version"),
        (["files", FOLDER, "--show", "newest"], 2, "is a folder"),
        (["files", PATH, "--diff", "newest"], 1, "--against"),
        (["files", PATH, "--against", "newest"], 2, "goes with --diff"),
        (["files", PATH, "--unnamed"], 2, "either"),
        (["files", ""], 2, "empty"),
        (["files", f"{FOLDER}/none"], 0, "kept no version"),
        (["restore", f"{FOLDER}/none", "--to", "x"], 1, "kept no version"),
        (["restore", PATH, "--to", ""], 2, "DEST is empty"),
        (["restore", PATH, "--to", "."], 1, "is a directory"),
        (["restore", "--to", "x"], 2, "PATH"),
        (["restore", FOLDER, "--to", "x", "--version", "ca97"], 2, "is a folder"),
        (["restore", PATH, "--to", "x", "--at", "soon"], 2, "not a date"),
        (["restore", PATH, "--to", "x", "--at", "2020", "--version", "a"], 2, "either"),
    ],
)
def test_mistakes_are_explained(data, run, tmp_path, arguments, code, message):
    data.history({1: "a"})
    assert message in run(*arguments, code=code).output
    assert not (tmp_path / "x").exists()


def spoiled(value, chance):
    if chance.random() < 0.06:
        return chance.choice([None, True, -1, 1e300, "", "\ud800", "\0", [], [[]], {}, {"a": [1]}])
    if isinstance(value, dict):
        return {name: spoiled(item, chance) for name, item in value.items()}
    if isinstance(value, str) and value.startswith("{"):
        return json.dumps(spoiled(json.loads(value), chance))
    return [spoiled(item, chance) for item in value] if isinstance(value, list) else value


def test_values_of_the_wrong_shape_cost_only_themselves(data, run):
    chance, saved = random.Random(1), data.history({999: "kept"})
    for number in range(int(os.environ.get("CURSORKIT_FILE_EXAMPLES", 50))):
        with data.chat(f"c{number}") as chat:
            chat.base("a\n", firstEditBubbleId=chat.prompt(requestId=f"r{number}"))
            chat.edit("a\n", "b\n")
            chat.read("b\n")
            chat.checkpoint(hunks("a\n", "b\n"), nonExistentFiles=[{"uri": link(PATH + "x")}])
            chat.code_block([], hunks("a\n", "c\n"))
            edit = {"uri": link(PATH), "originalTextLines": ["a"], "createdAt": START}
            chat.rows[f"inlineDiff:w:{number}"] = edit | {
                "composerMetadata": {"composerId": chat.id}
            }
            chat.record = spoiled(chat.record, chance) or {}
            chat.rows = {key: json.dumps(spoiled(row, chance)) for key, row in chat.rows.items()}
            chat.record = chat.record if isinstance(chat.record, dict) else {}
        folder = data.checkpoint_folder("a\n", "b\n", number)
        history = shutil.copytree(saved, saved.with_name(str(number)))
        for file in (folder / "metadata.json", folder / "diffs/f", history / "entries.json"):
            write(file, json.dumps(spoiled(json.loads(file.read_text()), chance)))
    data.unsaved("kept", 10**6)
    assert sha("kept") in {each["sha256"] for each in run.json("files", "/")["versions"]}
    run("files", PATH, "--all")
    with cursorkit.open_data(data.root) as profile:
        written = cursorkit.restore_files(profile, FOLDER, "out", version="newest").written
    assert b"kept" in [each.path.read_bytes() for each in written]
