"""Chats that several stores hold, that were deleted, or that have something unknown."""

import json

import pytest

from cursorkit.format.messages.parsing import title_from
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome, put
from fixtures.loader import field
from tests.commands.migrate.scenes import rename
from tests.format import agent_data
from tests.secrets.examples import EXAMPLES
from tests.support import contents, file_bytes, listed, slug_directory, sql


def test_a_transcript_that_went_on_is_shown_and_the_editors_copy_still_moves(sample, home, run):
    app = sample.project("app")
    first = [rows.user("One"), rows.tool("run_terminal_cmd", {"command": "make"})]
    chat = sample.chat(app, messages=first)
    sample.transcript(app, chat, "One", "Yes", "Two", "Yes")
    assert [each["text"] for each in run.json("show", chat)["messages"]][2] == "Two"
    assert [each["command"] for each in run.json("audit")["commands"]] == ["make"]
    assert len(run.json("search", "One")["matches"]) == 1
    assert run.json("query", "SELECT messages FROM conversations")["rows"] == [[4]]
    run("migrate", home / "app", rename(home / "app", home / "shop"), "--yes")
    assert listed(sample.data, home / "shop") == {chat}
    assert run.json("doctor")["findings"] == []


def test_a_transcript_that_mirrors_a_chat_is_only_a_source(sample, run):
    app = sample.project("app")
    chat = sample.chat(app, messages=[rows.user("One")])
    file = sample.transcript(
        app,
        chat,
        "One",
        "Yes",
    )
    summary = run.json("show", chat)["conversation"]
    assert (summary["format"], summary["copies"]) == ("paged", [])
    assert str(file) in [each["file"] for each in summary["sources"]]


def test_transcripts_of_a_folder_that_is_no_workspace_follow_it_and_trust_does_not(
    sample, home, run
):
    tools = sample.project("tools")
    sample.transcript(tools, "talk")
    rename(tools.directory, home / "not-a-workspace")
    trust = slug_directory(home, home / "tools") / ".workspace-trusted"
    trust.write_text(json.dumps({"workspacePath": str(home / "tools")}), encoding="utf-8")
    kit = rename(home / "tools", home / "kit")
    before = contents(home)
    assert [c["id"] for c in run.json("migrate", home / "tools", kit, "--yes")["chats"]] == ["talk"]
    assert [each.name for each in slug_directory(home, kit).iterdir()] == ["agent-transcripts"]
    assert [c["id"] for c in run.json("chats", "--workspace", kit)["conversations"]] == ["talk"]
    run("undo", "--yes")
    assert contents(home) == before


def delete_as_cursor_does(sample, chat):
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE instr(key, ?)", chat)
    blank = '{"name":null,"isArchived":true,"lastUpdatedAt":1799000000000}'
    changes = "isArchived = 1, lastUpdatedAt = 1799000000000, value = json_patch(value, ?)"
    sql(sample.database, f"UPDATE composerHeaders SET {changes}", blank)


def test_a_tombstone_is_a_deleted_chat_and_no_damage(sample, run, tmp_path):
    app = sample.project("app")
    chat = sample.chat(app, "Doomed")
    sample.transcript(app, chat, "Plant a walnut", "Planted")
    run("snapshot", tmp_path / "before")
    sample.database.with_name("state.vscdb.backup").write_bytes(sample.database.read_bytes())
    delete_as_cursor_does(sample, chat)
    counts = run.json("inventory")["conversations"]
    assert (counts["total"], counts["deleted"]) == (0, 1)
    assert run.json("doctor")["findings"] == []
    assert "was deleted in Cursor" in run("show", chat).stdout
    assert "--state deleted" in run("search", "walnut").stdout
    assert run.json("search", "walnut", "--state", "deleted")["matches"]
    other = SampleHome(tmp_path / "other")
    run("import", sample.home, "--data", other.home, "--yes", code=1)
    run("import", tmp_path / "before", "--yes")
    (back,) = run.json("chats")["conversations"]
    assert (back["title"], back["archived"]) == ("Doomed", False)


def test_an_untitled_chat_is_named_by_its_first_prompt(each_era, run):
    each_era.chat(each_era.project("app"), "", [rows.user("Why is the cart empty?\nSee the log.")])
    assert [c["title"] for c in run.json("chats")["conversations"]] == ["Why is the cart empty?"]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example[0])
@pytest.mark.parametrize("before", ["", "use "])
def test_such_a_title_holds_no_secret(example, before):
    _, template, secret, *_ = example
    assert secret[:6] not in (title_from(before + template.replace("{}", secret)) or "")


def test_what_is_not_understood_is_counted(sample, home, run):
    app = sample.project("app")
    odd = [
        rows.user("Still read", _v=99),
        rows.assistant("", toolFormerData=["a list"]),
        rows.tool("run_terminal_cmd", {"argv": ["make"]}),
    ]
    chat = sample.chat(app, messages=odd)
    lines = [{"role": "assistant", "message": {"content": [{"type": "hologram"}]}}, {"type": "nap"}]
    sample.transcript(app, "talk").write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")
    put(home / ".cursor/new-store/chats.db", "ItemTable", {})
    found = {each["what"]: each["example"] for each in run.json("inventory")["not_understood"]}
    assert found == {
        "message version 99": chat,
        "shape of a tool call": chat,
        "tool call 'run_terminal_cmd'": chat,
        "part type 'hologram'": "talk",
        "transcript event 'nap'": "talk",
        "store": str(home / ".cursor/new-store/chats.db"),
    }
    assert "Not understood" in run("inventory").stdout
    assert "message version 99" in run("show", chat).stderr
    assert "shape of a tool call" in run("audit").stderr


def test_a_large_profile_is_sampled_unless_deep(sample, run, monkeypatch):
    monkeypatch.setattr("cursorkit.commands.inventory._BYTES_READ_WHOLE", 0)
    sample.chat(
        sample.project("app"), messages=[rows.user("a", _v=98), *[rows.user("b", _v=99)] * 20]
    )
    quick, deep = run.json("inventory"), run.json("inventory", "--deep")
    assert (quick["sampled"], len(quick["not_understood"])) == (True, 1)
    assert (deep["sampled"], len(deep["not_understood"])) == (False, 2)


def test_a_result_in_a_later_message_has_its_calls_id_name_and_failure(sample, run):
    parts = [
        {"type": "tool_use", "id": "t1", "name": "Shell", "input": {"command": "make"}},
        {"type": "tool_use", "name": "ReadLints", "input": {}},
        {"type": "tool_result", "tool_use_id": "t1", "content": "no target", "is_error": True},
    ]
    lines = (
        {"role": role, "message": {"content": [p]}}
        for role, p in zip(("assistant", "assistant", "user"), parts, strict=True)
    )
    sample.transcript(sample.project("app"), "talk").write_text(
        "\n".join(map(json.dumps, lines)), encoding="utf-8"
    )
    query = "SELECT id, name, status FROM tool_calls WHERE result IS NOT NULL"
    assert run.json("query", query)["rows"] == [["t1", "Shell", "error"]]
    audit = run.json("audit")
    assert (audit["tool_calls"], audit["commands"][0]["outcome"]) == (2, "failed")


def test_a_command_that_only_the_transcript_has_is_audited(sample, run):
    app = sample.project("app")
    chat = sample.chat(
        app, messages=[rows.user("One"), rows.tool("run_terminal_cmd", {"command": "make"})]
    )
    calls = [
        {"type": "tool_use", "name": "Shell", "input": {"command": command}}
        for command in ("cd /srv && make", "rm -rf build")
    ]
    with sample.transcript(app, chat, "One").open("a", encoding="utf-8") as file:
        file.write(json.dumps({"role": "assistant", "message": {"content": calls}}) + "\n")
    assert sorted(each["command"] for each in run.json("audit")["commands"]) == [
        "make",
        "rm -rf build",
    ]


@pytest.mark.parametrize("longer", ["app", "tools"])
def test_an_import_takes_the_longer_of_two_transcripts(sample, home, tmp_path, run, longer):
    old = SampleHome(tmp_path / "old")
    places = {name: old.project(name) for name in ("app", "tools")}
    chat = old.chat(places["app"], messages=[rows.user("One")])
    for name, place in places.items():
        old.transcript(place, chat, *["One", "Yes", "Two", "Yes"][: 4 if name == longer else 2])
    (home / "app").mkdir()
    command = "import", old.home, "--map", f"{old.home}={home}", "--yes"
    run(*command)
    assert len(run.json("show", chat)["messages"]) == 4
    before = contents(home)
    run(*command)
    assert contents(home) == before


def test_turns_with_steps_beat_a_context_with_only_the_prompt(sample, home, run):
    blobs = agent_data.Blobs()
    turn = blobs.turn("Clean up", agent_data.shell("rm -rf build"))
    agent_data.write_cli(home, blobs, field(1, blobs.said("user", "Clean up")) + field(8, turn))
    assert [each["command"] for each in run.json("audit")["commands"]] == ["rm -rf build"]


def test_a_gap_in_another_store_is_told_where_it_matters(sample, home, run):
    whole = sample.chat(sample.project("app"))
    blobs = agent_data.Blobs()
    agent_data.write_cli(home, blobs, field(1, blobs.said("user", "Hi")) + field(1, bytes(32)))
    assert [each["chat_ids"] for each in run.json("doctor", code=4)["findings"]] == [["talk"]]
    assert "There may be more: 1 chat" in run("audit", code=3).stdout
    assert "Skipped part" in run("show", "talk").stderr
    assert run("show", whole).stderr == ""


def test_a_text_of_another_type_is_not_understood(sample, run):
    sample.chat(sample.project("app"), messages=[{"type": 2, "text": {"rich": "Hello"}}])
    unknown = run.json("inventory")["not_understood"]
    assert [each["what"] for each in unknown] == ["shape of a message's text"]


def test_a_redacted_export_leaves_no_secret_in_an_earlier_name(sample, tmp_path, run):
    key = "AKIA" + "QW3RT5YU7IOP2ASD"
    sample.chat(sample.project("app"), f"Use {key}", [rows.user(f"Use {key}")])
    run("export", "notes", "--index")
    assert key.lower() in str(list((tmp_path / "notes").iterdir()))
    run("export", "notes", "--redact")
    found = file_bytes(tmp_path / "notes")
    assert (len(found), key.lower() in str(found).lower()) == (2, False)
