import json
import os
import re
import subprocess
import sys

import pytest

from cursorkit.format.model import Format
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from tests.support import posix_only, sql

COMMAND = [sys.executable, "-m", "cursorkit"]


def numbers(output):
    return [int(number) for number in re.findall(r"(?m)^(?= {0,3}\d) *(\d+)  ", output)]


@pytest.mark.parametrize(
    "form", [Format.CHAT_TAB, Format.INLINE, Format.MESSAGE_ROWS, Format.PAGED]
)
def test_the_order_is_the_lists_and_not_that_of_times_or_keys(sample, run, form):
    messages = [rows.user(f"said {n}.", createdAt=rows.iso_time(10**12 - n)) for n in range(12)]
    chat = sample.chat(sample.project("app"), messages=messages, form=form)
    output = run("show", chat[:8]).stdout
    assert re.findall(r"said (\d+)\.", output) == [str(n) for n in range(12)]
    assert numbers(output) == list(range(1, 13))


def test_transcripts_and_cli_chats(sample, run):
    app = sample.project("app")
    sample.transcript(app, "only-text", "question", "answer")
    sample.cli_chat(app.location, "from-cli", "question", "answer")
    for chat in ("only-text", "from-cli"):
        assert re.search("(?s)User.*question.*Assistant.*answer", run("show", chat).stdout)


def test_gaps_and_unlisted_rows_are_marked(sample, run):
    sample.chat(sample.project("app"), "T", [rows.user(word) for word in "abcd"], chat_id="c")
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = 'bubbleId:c:m0'")
    stored = {"bubbleId:c:m1": None, "bubbleId:c:m2": '{"te', "bubbleId:c:x": rows.user("stray")}
    put(sample.database, "cursorDiskKV", stored)
    output = run("show", "c").stdout
    for said in (
        "1 (m0): its row is absent",
        "2 (m1): its row was deleted",
        "3 (m2): its row is dam",
    ):
        assert f"Gap at message {said}" in output
    assert re.search("(?s)order may not be true.*stray", output)
    messages = run.json("show", "c")["messages"]
    assert [bool(each["gap"]) for each in messages] == [True, True, True, False, False]


def test_chats_with_nothing_to_show_say_why(sample, run):
    sample.chat(sample.project("app"), "", [], chat_id="draft")
    put(sample.database, "cursorDiskKV", {"composerData:gone": None, "composerData:torn": "{"})
    assert "has no messages" in run("show", "draft").stdout
    assert "was deleted" in run("show", "gone").stdout
    assert "is damaged: not valid JSON" in run("show", "torn").stdout
    assert "No chat has id" in run("show", "nothing", code=1).stderr


def test_a_result_may_be_text_an_object_or_null(sample, run):
    results = ["plain words", {"finding": "in an object"}, None]
    calls = [rows.assistant("", toolFormerData={"name": "look", "result": r}) for r in results]
    chat = sample.chat(sample.project("app"), messages=calls)
    output = run("show", chat).stdout
    assert output.count("Tool look") == 3
    assert "plain words" in output and "finding: in an object" in output
    assert [m["tool_calls"][0]["result"] for m in run.json("show", chat)["messages"]] == results


def test_long_output_is_cut_with_a_count_unless_full(sample, run):
    output = "".join(f"line {n}\n" for n in range(100))
    call = rows.tool("shell", {"command": "seq"}, {"output": output})
    chat = sample.chat(sample.project("app"), messages=[call])
    assert "line 11\n          ... 88 more lines" in run("show", chat).stdout
    assert "line 99" in run("show", chat, "--full").stdout


def test_an_edit_is_compared_from_the_stored_contents(sample, run):
    def edit(after):
        return rows.tool(
            "edit", {}, {"beforeContentId": "composer.content.1", "afterContentId": after}
        )

    edits = [edit("composer.content.2"), edit("composer.content.3"), edit("cursorAuth/accessToken")]
    chat = sample.chat(sample.project("app"), messages=edits)
    stored = {"composer.content.1": "a\nb\n", "composer.content.2": "a\nc\n"}
    put(sample.database, "cursorDiskKV", {**stored, "cursorAuth/accessToken": "MARKER"})
    diffs = [each["tool_calls"][0]["diff"] for each in run.json("show", chat)["messages"]]
    assert diffs[0] == "@@\n a\n-b\n+c"
    assert all("no longer stored" in diff for diff in diffs[1:])


def test_stored_text_is_inert_on_a_terminal(sample, run):
    text = "\x1b]0;x\x07\r\u202e\ud83d"
    call = rows.tool(text, {"command": text, text: text}, {"output": text}, status=text)
    blocks = [{"content": text + "!", "languageId": text}]
    said = rows.assistant(text, thinking={"text": text}, codeBlocks=blocks, modelType=text)
    chat = sample.chat(sample.project("app"), text, [said, call], chat_id="c")
    for output in (run("show", chat).stdout, run("search", "x").stdout):
        assert "\\x1b]0;x\\x07" in output
        assert output.replace("\n", "").isprintable()


def test_odd_tool_values_cost_nothing(sample, run, tmp_path):
    odd = ["[" * 600 + "]" * 600, "[" * 5000 + "]" * 5000, '{"n":NaN}', 7, [None, [[]]]]
    odd += [
        {"diff": {"chunks": [1]}, "codeResults": [2], "success": {"workspaceResults": {"a": 3}}}
    ]
    calls = [{"name": "t", "params": each, "result": each, "additionalData": each} for each in odd]
    messages = [rows.assistant("", toolFormerData=call) for call in calls]
    chat = sample.chat(sample.project("app"), messages=messages)
    assert numbers(run("show", chat).stdout) == [1, 2, 3, 4, 5, 6]
    printed = run("show", chat, "--json").stdout
    assert len(json.loads(printed, parse_constant=pytest.fail)["messages"]) == 6
    assert run.json("search", "absent|.z", "--regex")["matches"] == []
    assert run.json("query", "SELECT count(result) FROM tool_calls")["rows"] == [[6]]
    assert run.json("export", tmp_path / "out", "--format", "html")["files"][0]["messages"] == 6


def test_a_closed_pipe_ends_quietly(sample, tmp_path):
    chat = sample.chat(sample.project("app"), messages=[rows.user("word\n" * 100_000)])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "show", chat], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0
    assert list((tmp_path / "scratch").iterdir()) == []


@posix_only
def test_a_terminal_gets_the_pager(sample, tmp_path):
    chat = sample.chat(sample.project("app"), "Paged title")
    pager = tmp_path / "pager"
    pager.write_text(f"#!/bin/sh\ncat > '{tmp_path}/paged'\n", encoding="utf-8")
    pager.chmod(0o700)
    ends = os.openpty()
    try:
        environment = {**os.environ, "PAGER": str(pager), "NO_COLOR": "1"}
        subprocess.run(
            [*COMMAND, "show", chat], stdin=ends[1], stdout=ends[1], env=environment, check=True
        )
    finally:
        for end in ends:
            os.close(end)
    assert (tmp_path / "paged").read_text(encoding="utf-8").startswith("Paged title\n")


def test_the_real_chats_are_shown_and_exported_whole(real_home, run, tmp_path):
    old, new = (run("show", chat, "--data", real_home).stdout for chat in ("0081", "ad9f"))
    assert (numbers(old), numbers(new)) == (list(range(1, 43)), list(range(1, 23)))
    assert (old.count("  Tool "), new.count("  Tool ")) == (19, 10)
    assert "+fixture — feature elicitation" in new
    assert re.search(r"\+ +bubble_created_at\.clone\(\),", old)
    files = run.json("export", tmp_path / "out", "--data", real_home)["files"]
    assert sorted(file["messages"] for file in files) == [22, 42]
    text = "".join(file.read_text(encoding="utf-8") for file in (tmp_path / "out").iterdir())
    assert (text.count("\n## User"), text.count("\n**Tool** ")) == (3, 29)
