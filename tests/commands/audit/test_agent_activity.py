import hashlib
import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from cursorkit.format.model import Format
from cursorkit.paths.location import Platform
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome, put
from cursorkit.system import access
from tests.secrets.made_up import github_token, noise
from tests.support import posix_only, sql


def shell(command, result=None, **members):
    return rows.tool("run_terminal_cmd", {"command": command}, result, **members)


@pytest.fixture
def elsewhere(tmp_path):
    return SampleHome(tmp_path / "other", platform=Platform.LINUX)


def test_all_29_tool_calls_of_the_real_chats_are_accounted_for(real_home, run):
    audit = run.json("audit", "--data", real_home)
    timeline = run.json("timeline", "--data", real_home)

    assert audit["tool_calls"] == sum(tool["count"] for tool in audit["tools"]) == 29
    assert sum(event["kind"] == "tool-call" for event in timeline["events"]) == 29
    assert timeline["counts"]["dated"]["prompt"] == 3
    assert audit["secrets"] == []
    assert [each["command"].split()[0] for each in audit["commands"]] == ["ls", "bash"]
    assert {model["name"] for model in audit["models"]} == {"gpt-5", "default"}
    changed = {each["path"].rpartition("/")[2] for each in audit["files"] if each["changes"]}
    assert changed == {"agent_preset.rs", "notes.md", "count.sh"}


def test_the_tool_calls_of_a_real_transcript_take_the_time_of_their_prompt(samples, elsewhere, run):
    file = elsewhere.transcript(elsewhere.open("/srv/app"), "written")
    shutil.copyfile(samples / "agent-transcript.jsonl", file)

    audit = run.json("audit", "--data", elsewhere.home)

    assert audit["tool_calls"] == 7
    assert [(each["directory"], each["time"]) for each in audit["commands"]] == [
        ("/srv/app", "2026-08-24T20:01:00Z"),
        ("/tmp/cursor-probe", "2026-08-24T20:01:00Z"),
    ]
    assert all(each["time_is_approximate"] for each in audit["commands"])
    notes = next(each for each in audit["files"] if each["path"].endswith("notes.md"))
    assert (notes["reads"], notes["changes"], notes["outside_workspace"]) == (1, 2, True)


def test_a_command_has_its_time_directory_risks_and_source(each_era, run):
    call = rows.tool("run_terminal_command_v2", {"command": "sudo rm -rf /opt/a", "cwd": "web"})
    chat = each_era.chat(each_era.project("app"), "Clean", [call, shell(f"go {github_token()}")])

    first, second = run.json("audit")["commands"]

    assert (first["command"], first["time"]) == ("sudo rm -rf /opt/a", "2026-09-21T15:13:20Z")
    assert (Path(first["directory"]), first["directory_stated"]) == (
        each_era.home / "app/web",
        True,
    )
    assert [risk["name"] for risk in first["risks"]] == ["recursive-delete", "elevated"]
    assert (first["conversation_id"], first["message_id"]) == (chat, "m0")
    assert sql(first["source"]["file"], f"SELECT 1 FROM {first['source']['table']} WHERE key = ?",
               first["source"]["key"])  # fmt: skip
    assert (Path(second["directory"]), second["directory_stated"]) == (each_era.home / "app", False)
    assert (second["command"], second["risks"][0]["name"]) == ("go [hidden]", "holds-secret")
    assert "deletes a whole tree of files" in run("audit").stdout


def test_an_outcome_claims_no_more_than_was_stored(sample, run):
    calls = {
        ("succeeded", 0): shell("a", {"exitCodeV2": 0}),
        ("failed", 2): shell("b", {"exitCode": 2}, additionalData={"status": "success"}),
        ("rejected", None): shell("c", {"rejected": True}),
        ("cancelled", None): shell("d", status="cancelled"),
        ("failed", None): shell("e", status="error"),
        ("completed", None): shell("f", {"output": "hi"}),
        ("unknown", None): rows.assistant("", toolFormerData={"tool": 15, "params": "{cut"}),
    }
    sample.chat(sample.project("app"), "Runs", list(calls.values()))

    commands = run.json("audit")["commands"]

    assert [(each["outcome"], each["exit_code"]) for each in commands] == list(calls)


def test_a_call_and_its_result_in_a_cli_chat_are_one_command(sample, run):
    store = sample.cli_chat(sample.project("app").location, "typed") / "store.db"
    call = {
        "type": "tool-call",
        "toolName": "Shell",
        "toolCallId": "1",
        "args": {"command": "make"},
    }
    result = {
        "type": "tool-result",
        "toolName": "Shell",
        "toolCallId": "1",
        "result": "Exit code: 2",
    }
    sql(store, "DELETE FROM blobs")
    for role, part in (("assistant", call), ("tool", result)):
        blob = json.dumps({"role": role, "content": [part]}).encode()
        sql(store, "INSERT INTO blobs VALUES (?, ?)", hashlib.sha256(blob).hexdigest(), blob)

    audit = run.json("audit")

    assert [(each["command"], each["exit_code"]) for each in audit["commands"]] == [("make", 2)]
    assert audit["tool_calls"] == 1


@pytest.mark.parametrize(
    ("platform", "folder", "path", "shown", "outside"),
    [
        ("linux", "/srv/app", "src/a.py", "/srv/app/src/a.py", False),
        ("linux", "/srv/app", "../app2/a.py", "/srv/app2/a.py", True),
        ("linux", "/srv/app", "file:///srv/app/a%20b", "/srv/app/a b", False),
        ("linux", "/home/u/app", "~/.ssh/config", "/home/u/.ssh/config", True),
        ("linux", "/srv/app/a.code-workspace", "/srv/lib/a", "/srv/lib/a", None),
        ("windows", "C:\\Dev\\App", "c:/dev/app/a.cs", "c:\\dev\\app\\a.cs", False),
        ("windows", "C:\\Dev\\App", "..\\b.cs", "c:\\Dev\\b.cs", True),
        (
            "windows",
            "vscode-remote://wsl+u/srv/a",
            "/srv/a/b",
            "vscode-remote://wsl+u/srv/a/b",
            False,
        ),
        ("macos", "vscode-remote://wsl+u/srv/a", "/etc/b", "vscode-remote://wsl+u/etc/b", True),
    ],
)
def test_a_file_is_placed_by_the_rules_of_its_system(
    tmp_path, run, platform, folder, path, shown, outside
):
    other = SampleHome(tmp_path / "other", platform=Platform(platform))
    other.chat(other.open(folder), "Reads", [rows.tool("read_file", {"target_file": path})])

    (use,) = run.json("audit", "--data", other.home)["files"]

    assert (use["path"], use["outside_workspace"]) == (shown, outside)


def test_each_use_of_a_file_is_counted_as_what_it_was(elsewhere, run):
    uri = {"scheme": "file", "path": "/srv/app/.env"}
    patch = "*** Begin Patch\n*** Update File: .env\n+a\n*** Delete File: old.py\n*** End Patch"
    messages = [
        rows.user("See", context={"fileSelections": [{"uri": uri}]}),
        rows.tool("read_file_v2", {"targetFile": "/srv/app/.env"}),
        rows.tool("apply_patch", {"patch": patch}),
        rows.tool("edit_file", {"target_file": ".env"}, userDecision="rejected"),
        rows.assistant("Try", codeBlocks=[{"uri": uri, "content": "A=1"}]),
    ]
    elsewhere.chat(elsewhere.open("/srv/app"), "Edits", messages)

    env, old = run.json("audit", "--data", elsewhere.home)["files"]

    counts = ("attachments", "reads", "changes", "unsuccessful", "proposals", "deletions")
    assert [env[name] for name in counts] == [1, 1, 1, 1, 1, 0]
    assert (env["sensitive"], old["sensitive"], old["deletions"]) == (True, False, 1)


def test_mcp_tools_and_models_are_counted(sample, run):
    listed = {"tools": [{"name": "create_issue", "serverName": "tracker"}]}
    messages = [
        rows.user("Go", modelInfo={"modelName": "big"}),
        rows.tool("mcp_tracker_create_issue", listed),
        rows.tool("CallMcpTool", {"server": "tracker", "toolName": "create_issue"}),
        rows.tool("mcp_db_run", {"command": "select 1"}),
        rows.assistant("Done", modelInfo={"modelName": "big"}),
    ]
    sample.chat(sample.project("app"), "Calls", messages)

    audit = run.json("audit")

    assert [(each["server"], each["name"], each["count"]) for each in audit["mcp_tools"]] == [
        ("tracker", "create_issue", 2),
        (None, "mcp_db_run", 1),
    ]
    assert [(each["name"], each["count"]) for each in audit["models"]] == [("big", 2)]
    assert audit["commands"] == []


def test_no_call_is_lost_or_doubled_however_the_chats_are_stored(sample, run):
    workspace = sample.project("app")
    chats = [sample.chat(workspace, f"Chat {n}", [shell(f"run {n}")]) for n in range(10)]
    sample.chat(workspace, "Inline", [shell("run 10")], form=Format.INLINE)
    mixed = {"x": {"bubbleId": "x", **shell("run 11")}}
    listing = [{"bubbleId": "x"}, {"bubbleId": "m0"}]
    sample.chat(workspace, "Mixed", [shell("run 12")], conversationMap=mixed,
                fullConversationHeadersOnly=listing)  # fmt: skip
    put(sample.database, "cursorDiskKV", {f"composerData:{chats[0]}": None})
    put(sample.database, "cursorDiskKV", {f"bubbleId:{chats[1]}:unlisted": shell("run 13")})

    commands = run.json("audit")["commands"]

    assert sorted(int(each["command"].split()[1]) for each in commands) == list(range(14))


def test_a_chat_a_workspace_or_a_period_narrows_the_audit(sample, run):
    sample.chat(sample.project("a"), "First", [shell(f"one {github_token()}")])
    second = sample.chat(sample.project("b"), "Second", [shell("two")])

    for options in (
        ["--chat", second[:8]],
        ["--workspace", sample.home / "b"],
        ["--since", "2026-09-21T16:00"],
    ):
        audit = run.json("audit", *options)
        assert ([each["command"] for each in audit["commands"]], audit["secrets"]) == (["two"], [])
    assert "There is no such month" in run("audit", "--until", "2026-13-01", code=2).stderr


def test_stored_credentials_are_present_or_absent_and_never_shown(sample, run):
    marker = noise(24)
    settings = "src.vs.platform.reactivestorage.browser.reactiveStorageServiceImpl."
    items = {
        "cursorAuth/accessToken": marker,
        "cursorAuth/openAIKey": "",
        f"mcpOAuth.{marker}": marker,
        settings + "persistentStorage.applicationUser": {"azureState": {"apiKey": marker}},
    }
    put(sample.database, "ItemTable", items)
    sample.chat(sample.project("app"), blobEncryptionKey=marker)
    (sample.home / ".cursor").mkdir()
    (sample.home / ".cursor/auth.json").write_text(
        f'{{"accessToken":"{marker}"}}', encoding="utf-8"
    )

    audit = run.json("audit", "--reveal")

    states = {each["name"]: each["present"] for each in audit["credentials"]}
    assert [name for name in states if states[name]] == [
        *("Cursor access token", "MCP OAuth tokens", "Azure key"),
        *("Chat encryption keys", "Command-line login"),
    ]
    assert states["OpenAI key"] is False
    assert marker not in json.dumps(audit) + run("audit", "--all", "--reveal").output


def test_an_unreadable_database_makes_the_result_partial(sample, run):
    sample.chat(sample.project("app"), "Runs", [shell("make")])
    sample.project("broken").database.write_bytes(b"not a database" * 100)

    assert len(run.json("audit", code=3)["commands"]) == 1
    assert run.json("timeline", code=3)["counts"]["dated"]["tool-call"] == 1


def test_values_of_the_wrong_type_stop_nothing(sample, run):
    messages = [
        {"type": 2, "toolFormerData": {"name": name, "params": dict.fromkeys(members, odd),
                                       "result": odd, "additionalData": odd}, "context": odd}
        for odd in (7, [[]], {"tools": 1}, "\ud83d\x1b[2J\0")
        for name in ("shell", "edit_file", "mcp")
        for members in [("command", "cwd", "path", "patch", "tools", "toolName")]
    ]  # fmt: skip
    sample.chat(sample.project("app"), "Odd \x1b[2J", messages)

    assert run.json("audit")["tool_calls"] == 12
    assert "\x1b" not in run("audit", "--all").output + run("timeline").output


@posix_only
def test_a_loose_mode_is_listed_and_a_private_one_is_not(sample, run):
    sample.project("app").database.chmod(0o600)
    sample.database.chmod(0o646)
    sample.home.chmod(0o700)

    (loose,) = run.json("audit")["permissions"]

    assert loose == {
        "what": "global database",
        "mode": "0646",
        "audience": "everyone",
        "writable": True,
        "exposed": False,
        "path": str(sample.database),
        "files": 1,
    }


@posix_only
@pytest.mark.parametrize(
    ("file", "directory", "verdict"),
    [(0o644, 0o755, ("everyone", True)), (0o644, 0o750, ("group", True)),
     (0o640, 0o755, ("group", True)), (0o644, 0o700, ("everyone", False))],
)  # fmt: skip
def test_exposure_depends_on_the_directories_above(file, directory, verdict):
    def status(mode):
        return os.stat_result((mode, 0, 0, 1, 501, 987_654, 0, 0, 0, 0))

    loose = access.access_from_status(status(file), [status(stat.S_IFDIR | directory)])

    assert (loose.audience, loose.exposed) == verdict
