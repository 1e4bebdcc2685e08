import base64
import hashlib
import json

import pytest

from cursorkit.format.model import Format
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from tests.secrets.made_up import github_token, jwt, password
from tests.support import file_bytes, sql

TOKEN = github_token()
KV = "cursorDiskKV"


def field(number, data):
    length = bytes([len(data)]) if len(data) < 128 else bytes([len(data) | 128, len(data) >> 7])
    return bytes([number << 3 | 2]) + length + data


def all_output(run, *options):
    results = [
        run(*command, *options)
        for command in (
            *(["audit", *form] for form in ([], ["--all"], ["--json"], ["--format", "markdown"])),
            *(["timeline", "--format", form] for form in ("table", "csv", "jsonl")),
            ["timeline", "--json"],
        )
    ]
    return "".join(result.output for result in results)


def test_a_pasted_token_is_found_and_printed_nowhere(each_era, run):
    messages = [rows.user("Hi"), rows.user(f"Push with {TOKEN}")]
    workspace = each_era.project("app")
    each_era.chat(workspace, "Another chat")
    chat = each_era.chat(workspace, "Deploy", messages)
    before = file_bytes(each_era.home)

    (secret,) = run.json("audit")["secrets"]

    assert secret["kind"] == "github-token"
    assert (secret["conversation_id"], secret["message_id"]) == (chat, "m1")
    assert secret["time"] == "2026-09-21T16:13:21Z"
    assert secret["fingerprint"] == hashlib.sha256(TOKEN.encode()).hexdigest()[:12]
    assert (secret["title"], secret["value"]) == ("Deploy", None)
    assert TOKEN[4:16] not in all_output(run)
    assert file_bytes(each_era.home) == before


def test_reveal_shows_the_value_in_its_own_place_only(sample, run):
    command = rows.tool("run_terminal_cmd", {"command": f"login {TOKEN}"})
    sample.chat(sample.project("app"), "Deploy", [command])
    put(sample.database, "ItemTable", {"cursorAuth/accessToken": jwt()})

    document = run.json("audit", "--reveal")

    assert [secret["value"] for secret in document["secrets"]] == [TOKEN]
    assert json.dumps(document).count(TOKEN) == 1
    assert run("audit", "--reveal").output.count(TOKEN) == 1
    assert jwt() not in json.dumps(document)


def test_secrets_are_masked_in_titles_commands_paths_names_and_warnings(sample, run):
    bare, stored = password(), password(1)
    messages = [
        rows.tool("read_file", {"targetFile": ".env"}, {"contents": f"A=1\nDB_PASSWORD={bare}\n"}),
        rows.user("x" * 480 + f" {TOKEN}", modelInfo={"modelName": f"model {TOKEN}"}),
        rows.user(f"Is {stored} my login?"),
        rows.tool("run_terminal_cmd", {"command": f"echo {bare}", "cwd": f"/tmp/{TOKEN}"}),
        rows.tool("run_terminal_cmd", {"command": "x" * 3980 + f" {TOKEN}"}),
        rows.tool("edit_file", {"target_file": f"/tmp/{bare}.txt"}),
        rows.tool("call_mcp_tool", {"server": bare, "toolName": TOKEN}),
    ]
    chat = sample.chat(sample.project(f"{bare}/app"), f"Try {bare} or {TOKEN[:20]}", messages)
    put(sample.database, "ItemTable", {"cursorAuth/refreshToken": stored})
    put(sample.database, KV, {f"bubbleId:{chat}:{TOKEN}": "{cut", f"composerData:{bare}": "{cut"})

    output = all_output(run)

    assert "Try [hidden] or [hidden]" in output
    assert f"bubbleId:{chat}:[hidden]" in output
    for secret in (bare, stored, TOKEN[4:]):
        assert secret[:8] not in output
    assert bare not in run("audit", "--chat", "nothing", code=1).output


def test_what_tools_read_is_searched_and_traced_to_its_chat(sample, run):
    tokens = [github_token(seed) for seed in range(9)]
    content_key = "composer.content." + hashlib.sha256(tokens[0].encode()).hexdigest()
    blob = field(1, b"x" * 9) + field(2, tokens[1].encode()) + field(8, b"more")
    digest = hashlib.sha256(blob).digest()
    encoded = base64.b64encode(field(1, field(3, tokens[2].encode()))).decode()
    messages = [
        rows.tool("edit_file_v2", {"path": "a"}, {"afterContentId": content_key}),
        rows.tool("read_file", {"path": "b"}, toolCallBinary=encoded),
        rows.tool("read_file", {"path": "c"}, {"contents": f'{{"a":"line\\n{tokens[3]}"}}'}),
    ]
    workspace = sample.project("app")
    sample.chat(workspace, "Another chat")
    state = "~" + base64.b64encode(field(1, digest)).decode()
    chat = sample.chat(workspace, "Reads", messages, conversationState=state)
    others = {
        content_key: tokens[0],
        f"agentKv:blob:{digest.hex()}": blob,
        f"ofsContent:{chat}:file:///a": f"x = 1\n{tokens[4]}\n",
        f"checkpointId:{chat}:k1": {"files": [{"modified": ["a", tokens[5]]}]},
        f"messageRequestContext:{chat}:m2": {"terminalFiles": [tokens[6]]},
        f"agentKv:blob:{'0' * 64}": json.dumps({"content": tokens[7]}).encode().hex(),
        f"bubbleId:{chat}:cut": f'{{"text":"one\\n{tokens[8]}\\ntwo',
    }
    put(sample.database, KV, others)

    found = run.json("audit", "--reveal")["secrets"]

    assert len(found) == len(tokens)
    places = {each["value"]: (each["conversation_id"], each["message_id"]) for each in found}
    assert [places[token] for token in tokens] == [
        *[(chat, "m0"), (chat, None), (chat, "m1"), (chat, "m2"), (chat, None), (chat, None)],
        *[(chat, "m2"), (None, None), (chat, "cut")],
    ]


def test_transcripts_cli_chats_and_tool_output_files_are_searched(sample, run):
    workspace = sample.project("app")
    tokens = [github_token(seed) for seed in range(4)]
    transcript = sample.transcript(workspace, "written", "Hi", f"one\n{tokens[0]}")
    sample.cli_chat(workspace.location, "typed", tokens[1])
    (transcript.parents[1] / "old.txt").write_text(f"user:\n{tokens[2]}\n", encoding="utf-8")
    (transcript.parents[2] / "agent-tools").mkdir()
    (transcript.parents[2] / "agent-tools" / "out.txt").write_text(tokens[3], encoding="utf-8")

    found = run.json("audit", "--reveal")["secrets"]

    assert {each["value"]: each["conversation_id"] for each in found} == dict(
        zip(tokens, ["written", "typed", "old", None], strict=True)
    )


def test_a_secret_in_an_inline_or_fallback_chat_names_its_chat(sample, run):
    inline = sample.chat(sample.project("app"), "Old", [rows.user(TOKEN)], form=Format.INLINE)
    chats = [{"id": name, "messages": [{"role": "user", "content": TOKEN}]} for name in "ab"]
    put(sample.database, "ItemTable", {"composerData:many": {"conversations": chats}})

    found = run.json("audit")["secrets"]

    assert [each["conversation_id"] for each in found] == [inline, "a", "b"]
    assert found[0]["message_id"] == "m0"


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_deep_nesting_costs_one_row_and_hides_no_secret(sample, run, opening):
    chat = sample.chat(sample.project("app"))
    put(sample.database, KV, {f"bubbleId:{chat}:deep": opening * 100_000 + f'"{TOKEN}"'})

    document = run.json("audit")

    assert [each["message_id"] for each in document["secrets"]] == ["deep"]
    assert document["tool_calls"] == 1
    assert any(f"{chat}:deep" in warning for warning in document["warnings"])


def test_a_flood_of_secrets_and_an_oversized_row_are_warned_of(sample, run):
    flood = " ".join(github_token(seed) for seed in range(1100))
    sample.chat(sample.project("app"), "Flood", [rows.assistant(flood)])
    sql(sample.database, f"INSERT INTO {KV} VALUES ('ai_huge', zeroblob(?))", (64 << 20) + 1)

    document = json.loads(run("audit", "--json").stdout)

    assert len(document["secrets"]) == 1000
    assert any("more than 1,000 secrets" in warning for warning in document["warnings"])
    assert any("'ai_huge' was not searched" in warning for warning in document["warnings"])


@pytest.mark.parametrize("start", [b"a\0", b"\0a", b"\xff\xfe", b"\xfe\xff"])
def test_a_tool_output_that_begins_like_utf_16_is_searched_as_it_is(sample, run, start):
    transcript = sample.transcript(sample.project("app"), "written", "Hi")
    (transcript.parents[2] / "terminals").mkdir()
    token = github_token(1)
    (transcript.parents[2] / "terminals/1.txt").write_bytes(start + f"\n{token}\n".encode())
    assert [each["value"] for each in run.json("audit", "--reveal")["secrets"]] == [token]


@pytest.mark.parametrize("start", ["a\0", "\0a", ".\0./b\0"])
def test_a_row_whose_second_byte_is_nul_is_searched_as_it_is(sample, run, start):
    tokens = [github_token(seed) for seed in range(3)]
    call = rows.tool("run_terminal_cmd", {"command": "find"}, {"output": f"{start}\0{tokens[0]}\0"})
    chat = sample.chat(sample.project("app"), "Find", [call])
    output = [f"{start}\0{token}\0".encode() for token in tokens]
    put(sample.database, KV, {f"ofsContent:{chat}:a": output[1], "agentKv:blob:0": output[2]})
    assert sorted(each["value"] for each in run.json("audit", "--reveal")["secrets"]) == sorted(
        tokens
    )


def test_plans_and_the_search_index_are_searched(sample, run):
    sample.chat(sample.project("app"))
    tokens = [github_token(seed) for seed in range(2)]
    plan = sample.home / ".cursor" / "plans" / "deploy.plan.md"
    plan.parent.mkdir(parents=True)
    plan.write_text(f"1. Log in with {tokens[0]}\n", encoding="utf-8")
    index = sample.database.with_name("conversation-search.db")
    sql(index, "CREATE TABLE conversations (id, fts_rowid)")
    sql(index, "INSERT INTO conversations VALUES ('cloud', 1)")
    sql(index, "CREATE TABLE conversation_fts_content (id INTEGER PRIMARY KEY, c0, c1)")
    sql(index, "INSERT INTO conversation_fts_content VALUES (1, 'Deploy', ?)", f"use {tokens[1]}")

    found = run.json("audit", "--reveal")["secrets"]

    assert {each["value"]: (each["source"]["file"], each["conversation_id"]) for each in found} == {
        tokens[0]: (str(plan), None),
        tokens[1]: (str(index), "cloud"),
    }
