import html
import os
import re
import shutil
from datetime import UTC, datetime

import pytest

from cursorkit.commands.report.tables import activity, size_bars
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from tests.secrets.made_up import github_token, password
from tests.support import file_bytes, posix_only


@pytest.fixture
def page(run, tmp_path):
    def make(*options, code=0):
        run("report", tmp_path / "report.html", *options, code=code)
        return html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))

    return make


def test_every_era_is_reported_and_left_as_it_was(each_era, run, tmp_path):
    each_era.chat(each_era.project("shop"), "Fix the parser \ud83d", chat_id="c1")
    before = file_bytes(each_era.home)

    saved = run.json("report", "new/folder/report.html")

    file = tmp_path / "new/folder/report.html"
    assert (saved["path"], saved["bytes"]) == (str(file), file.stat().st_size)
    assert (saved["conversations"], saved["workspaces"], saved["audit"]) == (1, 1, False)
    assert "<td>Fix the parser \\ud83d</td>" in file.read_text(encoding="utf-8")
    assert file_bytes(each_era.home) == before
    assert os.listdir(file.parent) == ["report.html"]


def test_the_real_chats_are_reported(real_home, page):
    text = page("--data", real_home, "--audit")

    assert "<dt>Messages</dt><dd>64</dd>" in text
    assert "Retrieve SQLite cursor queries" in text
    assert "29 tool calls" in text


def test_data_with_no_chats_gives_a_page(sample, page):
    assert "<dt>Chats</dt><dd>0</dd>" in page("--audit")


def test_message_text_and_commands_appear_only_when_asked_for(sample, page):
    messages = [rows.user("A private wish"), rows.tool("shell", {"command": "sudo make wish"})]
    sample.chat(sample.project("app"), "Title", messages)

    def included(*options):
        text = page(*options)
        return "A private wish" in text, "sudo make wish" in text

    assert included() == (False, False)
    assert included("--prompts") == (True, False)
    assert included("--audit") == (False, True)


@pytest.mark.parametrize("options", [[], ["--audit", "--prompts"]])
def test_no_secret_reaches_the_page(sample, page, options):
    token, bare, stored = github_token(), password(), password(1)
    messages = [
        rows.user("x" * 285 + f" {token}\nDB_PASSWORD={bare}"),
        rows.tool("shell", {"command": f"echo {bare} {stored}"}),
    ]
    sample.chat(sample.project(bare), f"{token[:20]} {bare} {stored}", messages)
    shutil.rmtree(sample.home / bare)
    put(sample.database, "ItemTable", {"cursorAuth/accessToken": stored, token: "1"})
    put(sample.database, "cursorDiskKV", {f"composerData:{token}": "{cut"})

    text = page(*options)

    assert "<td>[hidden] [hidden] [hidden]</td>" in text
    assert not any(secret[:8] in text for secret in (token[4:], bare, stored))
    assert ("github-token" in text) == bool(options)


def test_the_doctors_findings_and_their_fixes_are_shown(sample, run, page):
    sample.chat(sample.project("old"))
    (sample.home / "old").rename(sample.home / "new")

    findings, text = run.json("doctor", code=4)["findings"], page()

    assert any(finding["fix"] for finding in findings)
    for finding in findings:
        assert finding["message"] in text
        assert (finding["fix"] or "") in text


def test_a_partial_report_says_so(sample, page):
    sample.chat(sample.project("app"))
    sample.project("broken").database.write_bytes(b"not a database" * 100)

    assert "This report is partial: 1 file could not be read" in page(code=3)


def test_only_an_earlier_report_is_replaced(sample, run, page, tmp_path):
    page()
    sample.chat(sample.project("app"), "A later chat")
    assert "A later chat" in page()

    (tmp_path / "mine.html").write_bytes(b"<!DOCTYPE html>mine")
    assert "not a report that cursorkit wrote" in run("report", "mine.html", code=1).stderr
    assert (tmp_path / "mine.html").read_bytes() == b"<!DOCTYPE html>mine"
    assert "is a directory" in run("report", sample.home, code=1).stderr


def test_a_snapshot_is_read_and_nothing_is_written_in_it_or_in_the_data(
    sample, run, page, tmp_path
):
    sample.chat(sample.project("app"), "Captured")
    snapshot = tmp_path / "snapshot"
    run("snapshot", snapshot)
    before = file_bytes(sample.home), file_bytes(snapshot)

    assert "Captured" in page("--data", snapshot, "--audit")
    assert "snapshot" in run("report", snapshot / "new/a.html", code=1).stderr
    for file in (sample.data / "a.html", sample.database, sample.home / ".cursor/a.html"):
        assert "Cursor's data" in run("report", file, "--data", snapshot, code=1).stderr
    assert (file_bytes(sample.home), file_bytes(snapshot)) == before


@posix_only
def test_the_file_is_owner_only_and_no_link_is_followed(sample, run, page, tmp_path):
    page()
    (tmp_path / "report.html").chmod(0o644)
    page()
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600

    (tmp_path / "link.html").symlink_to(tmp_path / "report.html")
    (tmp_path / "door").symlink_to(sample.data)
    assert "not a report" in run("report", "link.html", code=1).stderr
    assert "Cursor's data" in run("report", "door/a.html", code=1).stderr


@pytest.mark.parametrize(
    ("last", "unit", "labels"),
    [
        ("2026-01-03", "day", ("2026-01-01", "2026-01-03", 3)),
        ("2026-04-01", "week", ("2025-12-29", "2026-03-30", 14)),
        ("2028-01-01", "month", ("2026-01", "2028-01", 25)),
        ("9999-12-31", "year", ("2026", "9999", 2)),
    ],
)
def test_activity_takes_the_finest_unit_that_fits_and_counts_the_undated(last, unit, labels):
    first = datetime(2026, 1, 1, tzinfo=UTC)

    chart = activity([first, first, None, datetime.fromisoformat(last)])

    assert (chart.unit, chart.peak, chart.undated) == (unit, 2, 1)
    assert (chart.columns[0].label, chart.columns[-1].label, len(chart.columns)) == labels


def test_small_bars_are_added_up_not_dropped():
    bars = size_bars((f"p{n}", n * 100) for n in range(9))

    assert [bar.label for bar in bars] == ["p8", "p7", "p6", "p5", "p4", "3 others"]
    assert (bars[-1].amount, bars[-1].length) == ("600 B", 75)


def test_space_is_shown_when_asked_for(sample, page):
    sample.chat(sample.project("app"), "Long", [rows.user("x" * 2_000_000)])

    assert "Keeps alive" not in page()
    assert re.search(r"Space of each chat.*<td>Long</td><td[^>]*>2\.0 MB", page("--space"), re.S)
