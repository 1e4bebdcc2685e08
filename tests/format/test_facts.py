"""Each fixture in `fixtures/facts` holds one fact about times, transcripts or stores."""

import pytest

from fixtures.loader import FACTS, load


@pytest.fixture
def fact(tmp_path, monkeypatch):
    def use(name):
        monkeypatch.setenv("CURSORKIT_DATA", str(load(name, tmp_path / "other", FACTS)))

    return use


def chats(run, *options):
    return {chat["id"]: chat for chat in run.json("chats", *options)["conversations"]}


def said(run, *arguments):
    return [(each["role"], each["text"]) for each in run.json("show", *arguments)["messages"]]


def commands(run):
    return [(each["command"], each["outcome"]) for each in run.json("audit")["commands"]]


def test_last_activity_is_the_latest_evidence(fact, run):
    fact("stale-record-time")
    times = {name: chat["updated_at"] for name, chat in chats(run, "--since", "2026-10").items()}
    assert times == {"talk": "2026-10-05T10:00:00Z", "other": "2026-10-14T17:46:40Z"}


def test_prompts_lose_their_tags_and_gain_their_times(fact, run):
    fact("prompt-times")
    shown = run.json("show", "talk")
    assert [(each["text"], each["created_at"]) for each in shown["messages"]] == [
        ("Plant a walnut", "2026-09-08T10:11:00Z"),
        ("Water it", "2026-09-08T18:35:00Z"),
        ("Prune it", None),
        ("Pick it", None),
    ]
    assert "Donnerstag" in shown["messages"][3]["context"]
    chat = shown["conversation"]
    assert (chat["title"], chat["is_named"]) == ("Plant a walnut", False)
    assert (chat["created_at"], chat["updated_at"]) == (
        "2026-09-08T10:11:00Z",
        "2026-09-08T18:35:00Z",
    )
    (unknown,) = run.json("inventory")["not_understood"]
    assert unknown == {"what": "prompt time in another format", "count": 1, "example": "talk"}


def test_removed_thinking_is_not_said_and_a_failed_turn_is(fact, run):
    fact("redacted-and-failed")
    _, answer, failure = run.json("show", "talk")["messages"]
    assert (answer["text"], answer["thinking"]) == ("Building.", "[REDACTED]")
    assert failure["error"] == "Rate limit reached"
    assert "The turn failed: Rate limit reached" in run("show", "talk", "--dialogue").stdout
    listed = run.json("chats", "--since", "2020")
    assert listed["conversations"] == []
    assert listed["warnings"] == ["Left out for having no date: 1 chat (talk)."]


def test_a_plain_transcript_has_its_calls(fact, run):
    fact("plain-transcript")
    prompt, work, answer, failure = run.json("show", "talk")["messages"]
    assert (prompt["text"], work["thinking"], answer["text"]) == (
        "Build it",
        "Use make.",
        "It failed.",
    )
    assert work["tool_calls"][0]["result"] == "no target"
    assert failure["error"] == "Connection lost"
    assert commands(run) == [("make", "completed"), ("cat <<END\nsecond line\nEND", "completed")]


def test_transcripts_in_odd_places(fact, run, tmp_path):
    fact("transcript-places")
    found = chats(run)
    assert {name: (chat["messages"], chat["location"]) for name, chat in found.items()} == {
        "loose": (1, None),
        "talk": (2, "/srv/work/shop"),
        "child": (1, "/srv/work/shop"),
    }
    assert found["child"]["parent_id"] in ("talk", "fork")
    assert [each["diverges"] for each in found["talk"]["copies"]] == [False, False]
    assert "Chat talk has copies" in "".join(run.json("doctor")["notes"])
    run("snapshot", tmp_path / "copy")
    assert chats(run, "--data", tmp_path / "copy").keys() == found.keys()


def test_the_trust_file_names_the_folder(fact, run, tmp_path):
    fact("trusted-folder")
    assert [*chats(run, "--workspace", "/srv/work")] == ["talk"]
    run("snapshot", tmp_path / "copy")
    assert chats(run, "--data", tmp_path / "copy")["talk"]["location"] == "/srv/work/app"


def test_one_id_in_three_stores_is_one_chat(fact, run, tmp_path):
    fact("one-id-in-three-stores")
    (chat,) = chats(run).values()
    assert (chat["format"], chat["messages"], chat["location"]) == ("cli", 4, "/srv/work/shop")
    assert [(c["format"], c["messages"], c["diverges"]) for c in chat["copies"]] == [
        ("cli", 4, False),
        ("message-rows", 3, True),
        ("cli", 1, False),
    ]
    assert len({each["file"] for each in chat["sources"]}) == 3
    assert "--copy 2" in run("show", "talk").stdout
    assert said(run, "talk", "--copy", 2)[-1] == ("user", "Editor turn")
    run("show", "talk", "--copy", 4, code=2)
    assert [
        (m["snippet"], m["copy"]) for m in run.json("search", "t", "--regex")["matches"][1:]
    ] == [
        ("Shared start", 1),
        ("Terminal turn", 1),
        ("Last turn", 1),
        ("Editor turn", 2),
    ]
    assert "duplicate" in [each["kind"] for each in run.json("doctor", code=4)["findings"]]
    assert [each["copy"] for each in run.json("export", tmp_path / "out")["files"]] == [1, 2]
    assert chats(run, "--workspace", "/srv/work/app", "--state", "all").keys() == {"talk", "blank"}


def test_what_a_summary_replaced_is_read(fact, run):
    fact("summarised")
    assert said(run, "talk") == [
        ("system", "Be helpful"),
        ("user", "Plant a walnut"),
        ("assistant", ""),
        ("system", "Gardening so far"),
        ("user", "Water it"),
    ]
    assert commands(run) == [("make distclean", "unknown")]


def test_the_parts_of_a_command_line_chat(fact, run, tmp_path):
    fact("command-line-parts")
    shown = run.json("show", "talk")
    preamble, prompt, answer, _ = shown["messages"]
    assert (preamble["role"], shown["conversation"]["title"]) == ("system", "Plant a walnut")
    assert prompt["context"] == "<attached_files>notes.md</attached_files>"
    assert (answer["thinking"], answer["text"]) == ("Dig first.", "Digging.")
    assert commands(run) == [("dig", "failed")]
    for options, is_quoted in (([], False), (["--prompts"], True)):
        run("report", tmp_path / "report.html", *options)
        assert ("walnut" in (tmp_path / "report.html").read_text(encoding="utf-8")) is is_quoted


def test_a_command_line_subagent_has_its_parent_and_model(fact, run):
    fact("command-line-subagent")
    chat = chats(run)["talk"]
    assert (chat["parent_id"], chat["model"]) == ("boss", "model-7")


def test_why_a_call_failed_is_shown_and_searched(fact, run):
    fact("tool-error")
    (call,) = run.json("show", "talk")["messages"][1]["tool_calls"]
    assert call["error"] == "no walnut target\nmake failed"
    assert "no walnut target" in run("show", "talk").stdout
    assert [each["field"] for each in run.json("search", "walnut")["matches"]] == ["tool"]


def test_a_message_names_the_folder_of_a_chat_in_no_index(fact, run):
    fact("folder-in-messages")
    assert chats(run)["talk"]["location"] == "/srv/work/app"
    assert "attach talk --to /srv/work/app" in run.json("doctor", code=4)["next"]
