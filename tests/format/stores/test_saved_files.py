"""Files that an editor or a copying tool has saved again."""

import json

import pytest

from cursorkit.format.stores.transcripts import plain_messages
from tests.homes import APP, Reading, transcript_lines, write

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no-last-newline": lambda text: text.rstrip().encode(),
}


def description(other):
    return other.data / "User/workspaceStorage" / APP / "workspace.json"


def meta(other):
    return other.root / ".cursor/acp-sessions/cli/meta.json"


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_each_way_of_saving_reads_the_same(other, save):
    for file, members in (
        (description(other), {"folder": "file:///srv/café"}),
        (meta(other), {"cwd": "/srv/café"}),
    ):
        write(file, save(json.dumps(members, indent=2, ensure_ascii=False) + "\n"))
    other.transcript("a.jsonl", save(transcript_lines("é\u2028😀", "2")))
    other.transcript("b.txt", save("user:\né\nassistant:\n2\n"))
    found = Reading(other.root)
    assert found.catalog.workspaces[APP].location.path == "/srv/café"
    assert found.chats["cli"].workspace_id == APP
    assert (found.texts("a"), found.texts("b")) == (["é\u2028😀", "2"], ["é", "2"])
    assert found.warnings == ""


@pytest.mark.parametrize("file_of", [description, meta])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "zero length"),
        ('{"folder": "file:///sr', "not valid JSON"),
        ('{"folder": "file:///café", "cwd": "/café"}'.encode("cp1252"), "not UTF-8"),
        ('[{"folder": "file:///srv"}]', "not a JSON object"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(other, file_of, content, cause):
    file = write(file_of(other), content)
    found = Reading(other.root)
    assert found.unreadable == [file]
    assert f"{file}: " in found.warnings
    assert cause in found.warnings


@pytest.mark.parametrize("line", ['{"role":"us', "[1]", '{"speaker":"me"}'])
def test_a_bad_line_of_a_transcript_costs_one_line(other, line):
    other.transcript("a.jsonl", f"{transcript_lines('1')}{line}\n{transcript_lines('3')}")
    other.transcript("only.jsonl", line)
    found = Reading(other.root)
    assert (found.texts("a"), found.chats["a"].messages) == (["1", "", "3"], 2)
    assert "a.jsonl: line 2" in found.warnings
    assert found.chats["only"].state == "damaged"


def test_a_transcript_in_a_legacy_encoding_is_read_and_named(other):
    file = other.transcript("a.jsonl", transcript_lines("café").encode("cp1252"))
    found = Reading(other.root)
    assert found.texts("a") == ["caf\ufffd"]
    assert f"{file} is not UTF-8" in found.warnings


def test_text_in_a_part_of_unknown_type_is_kept(other):
    parts = [{"type": "thinking", "thinking": "Hm"}, {"type": "output_text", "text": "Yes"}]
    other.transcript("a.jsonl", {"role": "assistant", "message": {"content": parts}})
    (message,) = Reading(other.root).messages["a"]
    assert (message.thinking, message.text) == ("Hm", "Yes")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_json_file_is_read_in_each_encoding_that_json_has(other, encoding):
    write(description(other), json.dumps({"folder": "file:///srv/app"}).encode(encoding))
    assert Reading(other.root).catalog.workspaces[APP].location.path == "/srv/app"


def test_a_transcript_in_utf_16_is_read_like_any_other(other):
    other.transcript("a.jsonl", transcript_lines("Hi").encode("utf-16"))
    found = Reading(other.root)
    assert (found.chats["a"].title, found.chats["a"].problem, found.warnings) == ("Hi", None, "")


@pytest.mark.parametrize(
    ("ending", "errors"),
    [
        ("success.", []),
        ("aborted.", []),
        ("error: Rate limit", ["Rate limit"]),
        ("error: The request was aborted.", ["The request was aborted."]),
    ],
)
def test_a_failed_turn_of_a_plain_transcript_keeps_its_error(ending, errors):
    lines = f"assistant:\nWorking.\nTurn ended: {ending}\n".splitlines(keepends=True)
    _, *failures = plain_messages(lines)
    assert [failure["error"] for failure in failures] == errors
