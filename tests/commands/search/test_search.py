import json

import pytest

from cursorkit.commands.search.patterns import Literal
from cursorkit.format.model import Format
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put


def hits(run, *arguments):
    matches = run.json("search", *arguments)["matches"]
    return [match["snippet"][match["start"] : match["end"]] for match in matches]


def test_every_format_is_searched(sample, run):
    app = sample.project("app")
    said = [rows.user("hay"), rows.assistant("a Needle here")]
    forms = [Format.CHAT_TAB, Format.INLINE, Format.MESSAGE_ROWS, Format.PAGED]
    for form in forms:
        sample.chat(app, "T", said, form=form, chat_id=form.value)
    sample.transcript(app, "transcript", "hay", "a Needle here")
    sample.cli_chat(app.location, "cli", "hay", "a Needle here")
    put(app.database, "ItemTable", {"composerData:x": [{"id": "fallback", "messages": said}]})
    sample.chat(app, "T", said[:1], chat_id="unlisted")
    put(sample.database, "cursorDiskKV", {"bubbleId:unlisted:z": said[1]})
    matches = run.json("search", "needle")["matches"]
    assert sorted(match["conversation_id"] for match in matches) == sorted(
        [*forms, "transcript", "cli", "fallback", "unlisted"]
    )
    assert {(m["position"], m["snippet"], m["workspace_id"]) for m in matches} == {
        (2, "a Needle here", app.id)
    }


def test_every_field_is_searched_in_order(sample, run):
    messages = [
        rows.user("needle"),
        rows.assistant("", thinking={"text": "needle"}),
        rows.tool("shell", {"command": "needle"}),
        rows.user("hay"),
        rows.tool("shell", {}, {"result": json.dumps({"content": [{"text": "needle"}]})}),
        rows.assistant("", codeBlocks=[{"content": "needle"}]),
    ]
    sample.chat(sample.project("app"), "Needle", messages)
    found = [(each["position"], each["field"]) for each in run.json("search", "needle")["matches"]]
    assert found == [
        (None, "title"),
        (1, "text"),
        (2, "thinking"),
        (3, "tool"),
        (5, "tool"),
        (6, "code"),
    ]
    assert "user       «needle»" in run("search", "needle").stdout


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ('say "hi"', 'SAY "HI"'),
        ("C:\\new\\file", "c:\\new\\file"),
        ("CAFÉ", "café"),
        ("cafe\u0301", "café"),
        ("café", "cafe\u0301"),
        ("Straße", "STRASSE"),
        ("ΟΔΟΣ", "οδος"),
        ("Привет", "привет"),
        ("😀", "😀"),
        ("a\nb", "a\nb"),
        ("\\u00e9", "\\u00e9"),
    ],
)
def test_text_is_found_however_it_was_escaped(sample, run, stored, typed):
    text = f"ß\nİ ﬃ {stored} ß"
    call = rows.assistant("", toolFormerData={"name": "t", "result": json.dumps({"output": text})})
    messages = [rows.user(text), rows.tool("t", {"command": text}), call, rows.user("")]
    sample.chat(sample.project("app"), "T", messages, chat_id="c")
    put(sample.database, "cursorDiskKV", {"bubbleId:c:m3": json.dumps(call).encode()})
    assert hits(run, typed) == [stored] * 4


def test_member_names_and_escapes_never_match(sample, run):
    call = rows.tool("t", {"targetFile": "a\nb"}, {"result": json.dumps({"innerName": "é"})})
    sample.chat(sample.project("app"), "T", [call])
    for typed in ("targetFile", "toolFormerData", "bubbleId", "innerName", "u00e9", "\\n", '"'):
        assert hits(run, typed) == []
    assert run("search", "bubbleId").stdout.startswith("No match.\n")


def test_a_json_file_that_was_read_is_text(sample, run):
    call = rows.tool("read", {}, {"contents": '{\n  "devDependencies": {}\n}\n'})
    sample.chat(sample.project("app"), "T", [call])
    assert hits(run, '"devDependencies":') == ['"devDependencies":']


def test_regex(sample, run):
    sample.chat(sample.project("app"), "T", [rows.user("one\nError 404"), rows.user("todo: 7")])
    assert hits(run, "--regex", r"^error \d+$") == ["Error 404"]
    assert hits(run, "--regex", "TODO|error") == ["Error", "todo"]
    assert hits(run, "--regex", r"\d+") == ["404", "7"]
    assert hits(run, r"\d+") == []


def test_bad_patterns_fail_before_the_data_is_looked_for(run):
    assert "  ab(c\n    ^" in run("search", "--regex", "ab(c", code=2).stderr
    run("search", "--regex", "a{99999999999999999999}", code=2)
    run("search", "", code=2)


def test_filters_and_limit(sample, run):
    sample.chat(sample.project("big"), "T", [rows.user("needle one " + "hay " * 5000)])
    sample.chat(sample.project("small"), "T", [rows.user("hay"), rows.user("NEEDLE")])
    assert hits(run, "needle") == ["NEEDLE", "needle"]
    assert hits(run, "needle", "--workspace", "home/small") == ["NEEDLE"]
    assert hits(run, "needle", "--workspace", "home/big") == ["needle"]
    assert [run.json("search", "needle", "--limit", n)["truncated"] for n in (1, 2)] == [
        True,
        False,
    ]


def test_a_damaged_row_costs_only_itself_and_is_reported(sample, run):
    sample.chat(sample.project("app"), "T", [rows.user("x"), rows.user("needle")], chat_id="c")
    put(sample.database, "cursorDiskKV", {"bubbleId:c:m0": '{"text":"needle'})
    document = run.json("search", "needle")
    assert [match["position"] for match in document["matches"]] == [2]
    assert "Chat c has messages that can't be searched" in document["warnings"][0]


def test_a_hit_is_placed_anywhere_in_a_long_text():
    for start in (0, *range(8180, 8200), 30_000):
        text = ("ß " * 20_000)[:start] + "Cafe\u0301 crème" + " é" * 5000
        assert Literal("CAFÉ CRÈME").find(text) == (start, start + 11)
        assert Literal("cafe").find(text) is None
