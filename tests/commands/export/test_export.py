import errno
import json
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cursorkit.output.chat_files import safe_markdown
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from tests.commands.export.exporting import export
from tests.support import file_bytes, posix_only, sql

HOSTILE = "<script>alert(1)</script>![x](https://example.invalid/x.png) [y](javascript:z)\ud83d"


@pytest.fixture
def chat(sample):
    messages = [rows.user("question"), rows.assistant("answer")]
    return sample.chat(sample.project("app"), "Fix it", messages, chat_id="abc")


def test_names_are_portable_distinct_and_inside(sample, run, out):
    app = sample.project("app")
    titles = [
        "../../up",
        "CON",
        "a:b*?<>|\\",
        "Same",
        "same",
        "é",
        "e\u0301",
        "中" * 500,
        "\ud83d",
        ". ",
    ]
    for number, title in enumerate(titles):
        sample.chat(
            app, title, chat_id=f"../samesame{number}", createdAt=rows.START_MS, indexed=False
        )
    files = [file for file, _ in export(run, out)]
    assert sorted(files) == sorted(out.iterdir()) and list(out.parent.iterdir()) == [out]
    assert len({file.name.casefold() for file in files}) == len(titles)
    for file in files:
        assert re.fullmatch(r"2026-09-21-[\w-]+\.md", file.name) and len(file.name.encode()) < 100


@pytest.mark.parametrize("form", ["markdown", "html", "json"])
def test_a_second_export_updates_its_own_file(sample, chat, run, out, form):
    ((file, outcome),) = export(run, out, "--format", form)
    assert outcome == "created"
    assert export(run, out, "--format", form) == [(file, "unchanged")]
    put(sample.database, "cursorDiskKV", {"bubbleId:abc:m1": rows.assistant("better")})
    sql(sample.database, "UPDATE composerHeaders SET value = replace(value, 'Fix it', 'Renamed')")
    assert export(run, out, "--format", form) == [(file, "updated")]
    assert re.search("(?s)Renamed.*better", file.read_text(encoding="utf-8"))
    assert list(out.iterdir()) == [file]


@pytest.mark.parametrize("change", ["edit", "edit the first line", "replace", "rename", "lose"])
def test_nothing_else_is_overwritten(sample, chat, run, out, change):
    ((file, _),) = export(run, out)
    if change == "edit":
        file.write_bytes(file.read_bytes() + b"my note")
    elif change == "edit the first line":
        file.write_bytes(b"my note" + file.read_bytes())
    elif change == "replace":
        file.write_bytes(b"my own file")
    elif change == "rename":
        file = file.rename(out / "keep.md")
    else:
        sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = 'bubbleId:abc:m1'")
    before = file.read_bytes()
    ((second, outcome),) = export(run, out)
    assert (outcome, file.read_bytes()) == ("created", before)
    assert export(run, out) == [(second, "unchanged")]
    assert len(list(out.iterdir())) == 2


@posix_only
def test_links_are_not_followed_and_files_are_private(chat, run, out, tmp_path):
    ((file, _),) = export(run, out)
    outside = Path(shutil.move(file, tmp_path / file.name))
    before = outside.read_bytes()
    file.symlink_to(outside)
    (out / f"{file.stem}-2.md").symlink_to(tmp_path / "absent")
    ((written, _),) = export(run, out)
    assert written.name == f"{file.stem}-3.md"
    assert outside.read_bytes() == before and not (tmp_path / "absent").exists()
    assert [each.stat().st_mode & 0o777 for each in (written, out)] == [0o600, 0o700]


def test_cursors_data_is_refused(sample, chat, run, home):
    before = file_bytes(home)
    for place in (sample.data, sample.storage / "new" / "deeper", home / ".cursor" / "out"):
        assert "Cursor's data" in run("export", place, code=1).stderr
        run("export", place, "--data", sample.database, code=1)
    assert file_bytes(home) == before
    assert len(export(run, home / "chats")) == 1


@posix_only
def test_a_link_into_cursors_data_is_refused(sample, chat, run, tmp_path):
    (tmp_path / "link").symlink_to(sample.storage)
    run("export", tmp_path / "link" / "out", code=1)


def test_a_file_in_the_way_is_named(chat, run, tmp_path):
    (tmp_path / "file").write_bytes(b"mine")
    assert "is not a directory" in run("export", tmp_path / "file", code=1).stderr
    assert "file is not a directory" in run("export", tmp_path / "file" / "out", code=1).stderr


def test_a_failed_write_keeps_the_earlier_export(sample, chat, run, out, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    export(run, out)
    before = file_bytes(out)
    put(sample.database, "cursorDiskKV", {"bubbleId:abc:m1": rows.assistant("better")})
    monkeypatch.setattr(os, "replace", fail)
    assert "Free some disk space" in run("export", out, code=1).stderr
    assert file_bytes(out) == before


def test_chats_can_be_named(sample, chat, run, out):
    sample.chat(sample.project("other"))
    ((file, _),) = export(run, out, "--chat", "ab", "--chat", "abc", "--format", "json")
    exported, shown = json.loads(file.read_bytes()), run.json("show", chat)
    assert [each["text"] for each in exported["messages"]] == ["question", "answer"]
    assert exported["conversation"] == shown["conversation"]
    assert export(run, out, "--chat", "abc", "--title", "no such title") == []


def tags(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append((name, dict(attributes)))
    parser.feed(html)
    return found


def assert_is_passive(html):
    for name, attributes in tags(html):
        assert name not in ("script", "img", "b")
        assert attributes.get("href", "https://").startswith("https://")


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_stored_text_stays_text(sample, run, out, form):
    call = rows.tool(HOSTILE, {"command": HOSTILE}, {"output": f"```\n</details></pre>{HOSTILE}"})
    said = rows.assistant(HOSTILE + "\n```\nopen", thinking={"text": HOSTILE}, modelType=HOSTILE)
    sample.chat(sample.project("app"), HOSTILE, [said, call, rows.user("last")], chat_id="c")
    ((file, _),) = export(run, out, "--format", form)
    text = file.read_text(encoding="utf-8")
    html = MarkdownIt().render(text) if form == "markdown" else text
    assert_is_passive(html)
    assert html.count("&lt;script&gt;alert(1)") >= 7
    assert "<p>last</p>" in html


def test_ordinary_markdown_is_left_alone():
    text = (
        "Use **`Vec<T>`**, see [docs](https://example.invalid/a).\n\n```rust\nlet a: Vec<T>;\n```"
    )
    assert safe_markdown(text) == text


PIECES = [
    *"`\\|\n\n \t![]()",
    "``",
    "```",
    "~~~",
    "<b>",
    "- ",
    "> ",
    "    ",
    "x",
    "[x]:",
    "https://x",
]
PIECES += ["\n|-|-|\n", "](y)", "](https://x)", "<!--", "1:2:"]


@settings(max_examples=250)
@given(st.lists(st.sampled_from(PIECES), max_size=16).map("".join))
def test_no_markdown_escapes_its_message(text):
    html = MarkdownIt().enable("table").render(safe_markdown(text) + "\n\n## Next\n")
    assert_is_passive(html)
    assert html.endswith("<h2>Next</h2>\n")
