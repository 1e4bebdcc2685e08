import base64
import json

import pytest

from cursorkit.format.model import Format
from cursorkit.sample import builder as said
from cursorkit.sample.builder import Era
from fixtures.loader import field
from tests.homes import put
from tests.rich import chat_rows, give_blobs, say, state_text, texts, titles
from tests.support import contents, listed, rows, uri, value


@pytest.fixture
def fork(home):
    (home / "fork").mkdir()
    return home / "fork"


def test_a_copy_is_its_own_and_the_original_is_as_before(each_era, home, run, fork):
    app = each_era.project("app")
    chat = each_era.chat(app)
    each_era.transcript(app, chat)
    before = contents(home)
    old_rows = rows(each_era.database)

    ((source, copy),) = (
        each.values() for each in run.json("copy", chat, "--to", fork, "--yes")["copies"]
    )

    assert (source, listed(each_era.data, fork), listed(each_era.data, app.id)) == (
        chat,
        {copy},
        {chat},
    )
    assert titles(run)[copy] == "(1) Fix the parser"
    assert texts(run, copy) == texts(run, chat)
    now = rows(each_era.database)
    assert all(now[key] == cells for key, cells in old_rows.items() if key[0] != "ItemTable")
    assert len(list(home.rglob(f"*-fork/agent-transcripts/{copy}/{copy}.jsonl"))) == 1
    if each_era.era is not Era.CHAT_TABS:
        file = uri(fork / "main.py")
        record = value(each_era.database, f"composerData:{copy}")
        assert record["originalFileStates"] == {file: {"contentKey": f"ofsContent:{copy}:{file}"}}
        assert ("cursorDiskKV", f"ofsContent:{copy}:{file}") in now
        assert (
            value(each_era.database, f"checkpointId:{copy}:k0")["files"][0]["uri"]["external"]
            == file
        )
        assert value(each_era.database, f"bubbleId:{copy}:m0")["bubbleId"] == "m0"
    after = contents(home)
    assert "Nothing to do" in run("copy", chat, "--to", fork, "--yes").output
    assert contents(home) == after
    run("undo", "--yes")
    assert contents(home) == before


def test_subagents_get_new_ids_and_blobs_are_shared(sample, run, fork):
    app, child = sample.project("app"), "task-1"
    state = (
        field(16, field(1, child), field(2, field(1, field(10, 1))))
        + field(32, "goal")
        + field(9, "kept")
    )
    call = {
        "result": json.dumps({"agentId": child}),
        "additionalData": {"subagentComposerId": child, "status": "running"},
    }
    messages = [said.user(f"Mention {child} and parent"), {"type": 2, "toolFormerData": call}]
    sample.chat(
        app,
        "Parent",
        messages,
        chat_id="parent",
        subagentComposerIds=[child],
        status="generating",
        agentSessionId="s",
        conversationState=state_text(state),
    )
    sample.chat(
        app, "Child", chat_id=child, indexed=False, subagentInfo={"parentComposerId": "parent"}
    )
    give_blobs(sample.database, child, "helping")
    put(sample.database, {"composerVirtualRowHeights:parent": "{}"})
    blobs = {key for key in chat_rows(sample.database) if key.startswith("agentKv")}

    new = {
        each["from"]: each["to"]
        for each in run.json("copy", "parent", "--to", fork, "--yes")["copies"]
    }

    record = value(sample.database, f"composerData:{new['parent']}")
    assert new[child].startswith("task-")
    assert (record["composerId"], record["subagentComposerIds"], record["status"]) == (
        new["parent"],
        [new[child]],
        "aborted",
    )
    assert "agentSessionId" not in record
    expected = field(16, field(1, new[child]), field(2, field(1, field(10, 1)))) + field(9, "kept")
    assert base64.b64decode(record["conversationState"][1:]) == expected
    assert value(sample.database, f"composerData:{new[child]}")["subagentInfo"] == {
        "parentComposerId": new["parent"]
    }
    copied = value(sample.database, f"bubbleId:{new['parent']}:m1")["toolFormerData"]
    assert json.loads(copied["result"]) == {"agentId": new[child]}
    assert copied["additionalData"] == {"subagentComposerId": new[child], "status": "cancelled"}
    assert texts(run, new["parent"])[0] == "Mention task-1 and parent"
    now = chat_rows(sample.database)
    assert {key for key in now if key.startswith("agentKv")} == blobs
    assert f"newFamily:{new[child]}:x" in now
    assert f"composerVirtualRowHeights:{new['parent']}" not in now
    assert listed(sample.data, fork) == {new["parent"]}


def test_a_worktree_inside_the_project_gets_each_chat_once(sample, home, run):
    app = sample.project("app")
    sample.chat(app)
    sample.cli_chat(app.location, "cli-1", "Ask", "Answer")
    tree = home / "app/.worktrees/x"
    tree.mkdir(parents=True)
    command = ("copy", "--workspace", home / "app", "--to", tree, "--yes")

    new = {each["from"]: each["to"] for each in run.json(*command)["copies"]}
    assert run.json(*command)["copies"] == []
    run("migrate", tree, tree.rename(home / "app/.worktrees/y"), "--yes")
    assert (
        run.json("copy", "--workspace", home / "app", "--to", home / "app/.worktrees/y", "--yes")[
            "copies"
        ]
        == []
    )

    assert len(titles(run)) == 4
    assert (texts(run, new["cli-1"]), titles(run)[new["cli-1"]]) == (
        ["Ask", "Answer"],
        "(1) From the CLI",
    )


def test_links_that_stay_outside_the_new_folder_are_named(sample, home, run, fork):
    chat = sample.chat(sample.project("app"))
    sample.project("other")
    run("attach", chat, "--to", home / "other", "--yes")
    assert (
        "would still write outside its folder"
        in run("copy", chat, "--to", fork, "--dry-run").output
    )


def test_what_cannot_be_copied(sample, home, run, fork):
    app = sample.project("app")
    chat = sample.chat(app)
    sample.transcript(app, "loose")
    before = contents(home)
    assert "Name the chats" in run("copy", "--to", fork, code=2).output
    assert "can't be copied" in run("copy", "loose", "--to", fork, "--yes", code=1).output
    assert "does not exist" in run("copy", chat, "--to", home / "absent", "--yes", code=1).output
    assert contents(home) == before


def test_a_copy_goes_back_to_its_original_only_once_it_has_gone_on(sample, home, run, fork):
    sample.chat(sample.project("app"), form=Format.MESSAGE_ROWS)
    ((_, copy),) = (
        each.values()
        for each in run.json("copy", "--workspace", home / "app", "--to", fork, "--yes")["copies"]
    )
    back = ("copy", "--workspace", fork, "--to", home / "app", "--yes")

    assert run.json(*back)["copies"] == []
    say(sample.database, copy, "later", "One more thing", 4_000_000_000_000)
    assert len(run.json(*back)["copies"]) == 1
