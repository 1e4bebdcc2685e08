"""One reader serves every store that keeps an agent's state."""

import base64
import os

import pytest

from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from fixtures.loader import field
from tests.commands.migrate.scenes import rename
from tests.format import agent_data
from tests.format.agent_data import STARTED, Blobs, call, reply, shell, write_cli
from tests.secrets import made_up
from tests.support import contents, data_directory, file_bytes, listed


def write_editor(home, blobs, state):
    """Its message rows are gone, and its blobs are hex text."""
    values = {f"agentKv:blob:{digest.hex()}": data.hex() for digest, data in blobs.items()}
    record = {"_v": 16, "fullConversationHeadersOnly": []}
    record["conversationState"] = "~" + base64.b64encode(state).decode()
    database = data_directory(home) / "User/globalStorage/state.vscdb"
    put(database, "cursorDiskKV", {**values, "composerData:talk": record})


STORES = {
    "agent-state": write_editor,
    "cli": write_cli,
    "acp": agent_data.write_acp,
    "sdk": agent_data.write_sdk,
    "agent-host": agent_data.write_host,
}
pytestmark = pytest.mark.usefixtures("sample")


@pytest.fixture
def blobs():
    return Blobs()


def outline(run, chat="talk"):
    return [
        "gap" if each["gap"] else each["text"] or each["thinking"] or each["tool_calls"][0]["name"]
        for each in run.json("show", chat)["messages"]
    ]


def commands(run, *options):
    found = run.json("audit", *options)["commands"]
    return sorted((each["command"], each["outcome"], each["exit_code"]) for each in found)


@pytest.mark.parametrize("form", STORES)
def test_turns_are_listed_read_searched_audited_and_captured(home, blobs, run, tmp_path, form):
    secret = made_up.github_token()
    steps = field(3, field(1, "Hmm")), shell("make", 2, started=STARTED + 60_000), reply(secret)
    STORES[form](home, blobs, field(8, blobs.turn("Plant a walnut", *steps)))
    before = file_bytes(home)
    run("snapshot", tmp_path / "copy")
    for data in ([], ["--data", tmp_path / "copy"]):
        (chat,) = run.json("chats", *data)["conversations"]
        assert (chat["format"], chat["state"]) == (form.replace("acp", "cli"), "active")
        assert (chat["title"], chat["messages"]) == ("Plant a walnut", 4)
        assert chat["updated_at"] == "2026-09-21T14:14:20Z"
        assert [each["position"] for each in run.json("search", "walnut", *data)["matches"]] == [1]
        assert commands(run, *data) == [("make", "failed", 2)]
        assert [s["conversation_id"] for s in run.json("audit", *data)["secrets"]] == ["talk"]
    assert outline(run) == ["Plant a walnut", "Hmm", "Shell", secret]
    assert run.json("diff", tmp_path / "copy")["different"] is False
    assert run.json("inventory")["not_understood"] == []
    assert run.json("search", "MARKER", "--everywhere")["elsewhere"] == []
    assert file_bytes(home) == before


def test_the_published_test_vector(sample, run):
    prompt, step = bytes.fromhex("0a02686912026231"), bytes.fromhex("0a040a026f6b")
    blobs = Blobs()
    blobs.add(bytes.fromhex("0a440a20"), blobs.add(prompt), bytes.fromhex("1220"), blobs.add(step))
    state = "~QiCUuhyjmkYT8bjDxtNP9ebFnmSgTw4lLSJQ1FI/2LUGVQ=="
    values = {f"agentKv:blob:{digest.hex()}": data for digest, data in blobs.items()}
    values["composerData:talk"] = {"_v": 16, "conversationMap": {}, "conversationState": state}
    put(sample.database, "cursorDiskKV", values)
    assert outline(run) == ["hi", "ok"]


def test_the_context_takes_its_times_and_the_users_commands_from_the_turns(home, blobs, run):
    part = {
        "type": "tool-call",
        "toolCallId": "t1",
        "toolName": "Shell",
        "args": {"command": "make"},
    }
    context = [
        blobs.said("user", "One"),
        blobs.said("assistant", [part]),
        blobs.said("user", "Two"),
    ]
    typed = blobs.add(
        field(2, field(1, blobs.add(field(1, "ls"))), field(2, blobs.add(field(3, 1))))
    )
    turns = [
        blobs.turn("One", shell("make", call_id="t1", started=STARTED)),
        typed,
        blobs.turn("Two"),
    ]
    write_cli(
        home, blobs, b"".join([*(field(1, e) for e in context), *(field(8, e) for e in turns)])
    )
    assert outline(run) == ["One", "Shell", "UserShell", "Two"]
    assert run.json("show", "talk")["messages"][1]["created_at"] == "2026-09-21T14:13:20Z"
    assert commands(run) == [("ls", "failed", 1), ("make", "unknown", None)]


def test_turns_stand_in_for_a_context_that_was_summarised_with_no_archive(home, blobs, run):
    turns = [blobs.turn(text, reply("Yes")) for text in ("One", "Two", "Three")]
    context = [blobs.said("user", text) for text in ("Three", "Four")]
    write_cli(
        home, blobs, b"".join([*(field(1, e) for e in context), *(field(8, e) for e in turns)])
    )
    assert outline(run) == ["One", "Yes", "Two", "Yes", "Three", "Yes", "Four"]


def test_each_kind_of_call(home, blobs, run):
    mcp = (
        field(4, "wiki") + field(5, "find") + field(2, field(1, "q"), field(2, field(3, "walnut")))
    )
    steps = [
        call(1, field(1, "rm -rf /"), field(4, field(3, "Too bold"))),
        call(12, field(1, "/srv/app/a.py"), field(1, field(5, "-old\n+new"))),
        call(3, field(1, "/srv/app/b.py"), field(1, field(4, "the old text"))),
        call(8, field(1, "/srv/app/c.py"), field(1, field(10, blobs.add(b"a long file")))),
        call(15, mcp, field(1, field(1, field(1, field(1, "an answer"))))),
        call(99, field(1, "from the future")),
        field(2, field(34, field(1, blobs.add(shell("was truncated"))))),
        call(19, field(2, "Explore"), field(1, field(1, shell("by a subagent")))),
    ]
    write_cli(home, blobs, field(8, blobs.turn("Go", *steps)))
    audit = run.json("audit")
    assert commands(run) == [
        ("by a subagent", "succeeded", 0),
        ("rm -rf /", "rejected", None),
        ("was truncated", "succeeded", 0),
    ]
    assert [each["path"] for each in audit["files"]] == [f"/srv/app/{n}.py" for n in "abc"]
    assert len(audit["mcp_tools"]) == 1
    shown = run("show", "talk").stdout
    for text in (
        "+new",
        "the old text",
        "a long file",
        "walnut",
        "an answer",
        "from the future",
        "Too bold",
    ):
        assert text in shown
    (unknown,) = run.json("inventory")["not_understood"]
    assert unknown["what"] == "tool call 'protobuf tool 99'"


def test_a_subagent_that_only_its_parents_state_holds_is_a_chat(home, blobs, run):
    child = field(1, field(8, blobs.turn("Explore", shell("find ."))))
    write_cli(home, blobs, field(8, blobs.turn("Go")) + field(16, field(1, "kid"), field(2, child)))
    assert run.json("show", "kid")["conversation"]["parent_id"] == "talk"
    assert commands(run) == [("find .", "succeeded", 0)]


def test_a_host_session_of_version_2(home, blobs, run):
    said = {n: blobs.said("user", f"Prompt {n}") for n in range(5)}
    archive = blobs.add(field(1, said[0]))
    header = {
        "promptPrefix": [blobs.said("system", "Rules").hex()],
        "body": [1, 4],
        "archives": [0, 1],
    }
    del said[2]
    agent_data.write_host(
        home, blobs, b"", header, {"prompt": said, "archives": {0: archive + bytes(10)}}
    )
    assert outline(run) == ["Rules", "Prompt 0", "Prompt 1", "gap", "Prompt 3"]
    assert run.json("inventory")["not_understood"] == []


@pytest.mark.parametrize("has_state", [True, False])
def test_an_sdk_agents_events_add_the_calls_that_no_state_has(home, blobs, run, has_state):
    def event(call_id, status):
        return {
            "type": "tool_call",
            "call_id": call_id,
            "name": "shell",
            "status": status,
            "args": {"command": call_id},
        }

    pieces = ({"type": "assistant", "message": {"content": [{"text": t}]}} for t in ("Do", "ne"))
    events = [event("one", "running"), event("one", "completed"), *pieces, event("two", "error")]
    state = has_state and field(8, blobs.turn("Go", shell("one", call_id="one"), reply("Done")))
    agent_data.write_sdk(home, blobs, state, events=events)
    assert outline(run)[has_state + 1 :] == ["Done", "shell"]
    assert [each[:2] for each in commands(run)] == [
        ("one", "succeeded" if has_state else "completed"),
        ("two", "failed"),
    ]


def test_a_move_and_an_import_leave_an_sdk_agent_and_say_so(sample, home, blobs, run, tmp_path):
    chat = sample.chat(sample.project("app"))
    store = agent_data.write_sdk(home, blobs, field(8, blobs.turn("Go")))
    before, shop = file_bytes(store), rename(home / "app", home / "shop")
    whole = contents(home)
    document = run.json("migrate", home / "app", shop, "--yes")
    assert [each["id"] for each in document["chats"]] == [chat]
    assert "SDK agent talk" in "".join(document["notes"])
    assert (file_bytes(store), listed(sample.data, shop)) == (before, {chat})
    run("undo", "--yes")
    assert contents(home) == whole
    other = type(sample)(tmp_path / "other")
    document = run.json("import", home, "--data", other.home, "--yes")
    assert "never writes (SDK agent)" in "".join(document["notes"])
    assert not list(other.home.rglob("*.db"))


def test_a_call_that_an_editors_message_has_only_as_a_protobuf(sample, run):
    binary = base64.b64encode(field(1, field(1, field(1, "make")))).decode()
    sample.chat(
        sample.project("app"),
        messages=[rows.assistant("", toolFormerData={"toolCallBinary": binary})],
    )
    assert commands(run) == [("make", "unknown", None)]


@pytest.mark.parametrize("form", STORES)
@pytest.mark.parametrize("flaw", ["absent", "encrypted", "cut off", "cycle"])
def test_a_bad_blob_costs_its_message(home, blobs, run, form, flaw):
    bad = reply("Lost")[:-1] if flaw == "cut off" else reply("Lost")
    turn, digest = blobs.turn("Go", reply("Before"), bad, reply("After")), blobs.add(bad)
    if flaw == "absent":
        del blobs[digest]
    elif flaw != "cut off":
        blobs[digest] = (
            os.urandom(40) if flaw == "encrypted" else field(2, field(34, field(1, digest)))
        )
    STORES[form](home, blobs, field(8, turn))
    assert outline(run) == ["Go", "Before", "gap", "After"]


def test_a_state_that_is_cut_off_gives_what_comes_before(home, blobs, run):
    write_cli(home, blobs, (field(8, blobs.turn("One")) + field(8, blobs.turn("Two")))[:-5])
    assert outline(run) == ["One", "gap"]


def test_a_few_blobs_that_stand_for_millions_of_messages_end(home, blobs, run, monkeypatch):
    monkeypatch.setattr("cursorkit.format.blobs.fetching._MOST_REPEATS", 100)
    write_cli(home, blobs, field(8, blobs.turn("Go", *[reply("Again")] * 3000)) * 3000)
    found = outline(run)
    assert (len(found), found[-1]) == (103, "gap")
