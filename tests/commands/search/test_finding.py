"""Several words, other places, and dates and titles as people type them."""

from datetime import UTC, datetime, timedelta

import pytest

from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome, put
from cursorkit.text.dates import parse_date
from tests.support import sql


@pytest.fixture
def chats(sample):
    app, shop = sample.project("app"), sample.project("shop")
    grep = rows.tool("grep", {"pattern": "retry"}, "logic")
    for chat_id, workspace, title, messages in (
        ("titled", app, "Retry logic for uploads", [rows.user("Go")]),
        ("asked", shop, "Fix the cart", [rows.user("Is the LOGIC of the retry right?")]),
        ("apart", app, "Fix the cart total", [rows.user("retry"), rows.assistant("logic")]),
        ("tool", shop, "Grep", [grep] * 9),
        ("half", app, "Half", [rows.user("retry")]),
    ):
        sample.chat(workspace, title, messages, chat_id=chat_id)


def found(run, *arguments):
    return [each["conversation_id"] for each in run.json("search", *arguments)["chats"]]


def test_several_words_find_the_chats_with_all_best_first(chats, run):
    assert found(run, "retry", "logic") == ["titled", "asked", "apart", "tool"]
    assert found(run, "retry", "logic", "uploads") == ["titled"]
    assert found(run, "--regex", "^retry$", "^l.gic$", "--workspace", "home/app") == ["apart"]
    limited = run.json("search", "retry", "logic", "--limit", 3)
    assert limited["truncated"]
    assert [m["snippet"] for m in limited["matches"] if m["conversation_id"] == "apart"] == [
        "retry",
        "logic",
    ]
    assert {each["updated_at"][:10] for each in limited["matches"]} == {"2026-09-21"}


def test_each_chat_has_one_line_and_a_few_hits(chats, run, home):
    lines = run("search", "retry", "logic").stdout.splitlines()
    place = run.json("show", "titled")["conversation"]["location"]
    assert lines[0] == f"Retry logic for uploads  2026-09-21  {place}  titled"
    assert lines[-3:] == ["       ... and 6 more messages", "", "4 chats hold every word."]


def test_one_argument_is_a_phrase(chats, run):
    assert [m["conversation_id"] for m in run.json("search", "retry logic")["matches"]] == [
        "titled"
    ]


def test_what_is_no_message_is_named_and_searched_on_request(sample, home, run):
    app = sample.project("app")
    chat = sample.chat(app, blobEncryptionKey="walnut-key")
    put(app.database, "ItemTable", {"aiService.prompts": [{"text": "a walnut prompt"}]})
    put(
        sample.database,
        "ItemTable",
        {"cursorAuth/accessToken": "walnut", "other": "walnut setting"},
    )
    values = {
        "agentKv:blob:00": b"\x0a\x0da walnut blob".hex(),
        f"ofsContent:{chat}:a": "a walnut file",
    }
    put(sample.database, "cursorDiskKV", values)
    (home / ".cursor/plans").mkdir(parents=True)
    (home / ".cursor/plans/a.plan.md").write_bytes(b"a walnut plan")
    index = sample.database.with_name("conversation-search.db")
    sql(index, "CREATE TABLE conversation_fts_content (id INTEGER PRIMARY KEY, c0, c1)")
    sql(index, "INSERT INTO conversation_fts_content VALUES (1, NULL, 'a walnut in the cloud')")
    assert "Not searched: the prompt log" in run("search", "walnut").stdout
    elsewhere = run.json("search", "walnut", "--everywhere")["elsewhere"]
    assert {each["kind"]: each["snippet"] for each in elsewhere} == {
        "prompt log": "a walnut prompt",
        "blob": "a walnut blob",
        "file copy": "a walnut file",
        "plan": "a walnut plan",
        "search index": "a walnut in the cloud",
    }
    assert "5 matches outside messages" in run("search", "walnut", "--everywhere").stdout
    assert (
        len(run.json("search", "walnut", "file", "--everywhere", "--chat", chat)["elsewhere"]) == 1
    )


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("2025", "2025-01-01", "2025-12-31"),
        ("2024-02", "2024-02-01", "2024-02-29"),
        ("2025/1/5", "2025-01-05", "2025-01-05"),
        ("Oct 2025", "2025-10-01", "2025-10-31"),
        ("8 September 2026", "2026-09-08", "2026-09-08"),
        ("Sep 8, 2026", "2026-09-08", "2026-09-08"),
    ],
)
def test_a_date_is_a_period(text, start, end):
    assert parse_date(text).isoformat() == f"{start}T00:00:00+00:00"
    assert parse_date(text, end_of_day=True).isoformat() == f"{end}T23:59:59.999999+00:00"


@pytest.mark.parametrize(
    ("text", "hours"),
    [("7d", 168), ("12h", 12), ("2 weeks ago", 336), ("last month", 720), ("1y", 8760)],
)
def test_an_age_counts_from_now(text, hours):
    before, time = datetime.now(UTC), parse_date(text)
    assert before <= time + timedelta(hours=hours) <= datetime.now(UTC)


def test_a_chat_is_found_by_its_title(chats, run):
    for typed, chat_id in (
        ("fix the CART", "asked"),
        ("cart total", "apart"),
        ("uploads retry", "titled"),
    ):
        assert run.json("show", typed)["conversation"]["id"] == chat_id
    error = run("show", "cart", code=1).stderr
    assert "asked  Fix the cart" in error and "apart  Fix the cart total" in error
    run("prune", "--chat", "cart total", "--no-archive", "--yes", code=1)  # that needs it whole


@pytest.mark.parametrize("command", ["chats", "audit", "timeline", "search", "export", "import"])
def test_every_command_takes_the_same_filters(chats, run, home, tmp_path, command):
    other = SampleHome(tmp_path / "other").home
    words = {"search": ["e"], "export": ["out"], "import": [home, "--data", other, "--dry-run"]}

    def named(*filters):
        document = run.json(command, *words.get(command, []), *filters)
        if command == "audit":
            return document["coverage"]["conversations"]
        return sum(
            f"'{each}'" in str(document.get("chats") or {**document, "rows": 0})
            for each in ("titled", "asked", "apart", "half")
        )

    assert named("--chat", "titled", "--chat", "half") == 2
    assert (
        named(
            "--workspace",
            home / "app",
            "--workspace",
            home / "shop",
            "--title",
            "cart",
            "--since",
            "2026",
        )
        == 2
    )
