"""A chat is rebuilt from its transcript, and a state from its messages, until real ones turn up."""

import base64
import hashlib
import shutil

import pytest

from cursorkit.format.messages.rebuilt import PlainMessage, build_state
from cursorkit.sample.builder import Era
from tests.homes import put
from tests.rescue.losing import ERAS, WHOLE, Victim, said
from tests.rich import edit_record, say, texts, titles
from tests.support import file_bytes, sql

pytestmark = pytest.mark.usefixtures("quick_writes")


def test_a_state_matches_the_published_test_vector():
    messages = [PlainMessage("b1", True, "hi"), PlainMessage("b2", False, "ok")]
    state, blobs = build_state(messages, "file:///srv/app")
    data = base64.b64decode(state[1:])
    assert (len(data), hashlib.sha256(data).hexdigest()[:8]) == (119, "41906801")
    starts = {blob.key.removeprefix("agentKv:blob:")[:8] for blob in blobs}
    assert starts == {"734a8cb6", "d98eb4e4", "3761222f", "d9536fef", "94ba1ca3"}


def wipe(victim):
    victim.start_afresh()


def clean_out(victim):
    victim.delete_rows("bubbleId:*")
    victim.delete_rows("agentKv:*")


def lose_some(victim):
    victim.delete_rows("bubbleId:*:m[12]")


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("lose", [wipe, clean_out, lose_some])
def test_text_comes_from_the_transcript_and_a_real_copy_replaces_it(home, run, tmp_path, era, lose):
    victim = Victim(home, era, transcripts=True, blobs=True)
    real = shutil.copyfile(victim.database, tmp_path / "real.vscdb")
    record = victim.stored("composerData:beta")
    lose(victim)
    shown = victim.shown()
    assert "3 can come back as text only" in run("doctor", code=4).stdout
    assert "Cursor has not been seen to continue" in run("repair", "--yes").stdout
    assert victim.shown() == WHOLE
    assert all(title.endswith(" (rebuilt)") for title in titles(run).values())
    run("doctor", "--deep")
    repaired = file_bytes(home)
    run("repair", "--yes")
    assert file_bytes(home) == repaired

    run("repair", "--from", real, "--yes")
    assert victim.stored("composerData:beta") == record
    assert texts(run, "beta") == said("beta")
    assert sorted(titles(run).values()) == ["Alpha", "Beta", "Gamma"]
    assert not sql(victim.database, "SELECT key FROM cursorDiskKV WHERE instr(value, 'Rebuilt')")

    run("undo", "--yes")
    assert victim.shown() == WHOLE
    run("undo", "--yes")
    assert victim.shown() == shown


@pytest.mark.parametrize("command", [["repair", "--from"], ["import"]])
@pytest.mark.parametrize("lose", [wipe, clean_out])
def test_what_was_said_since_survives_the_real_copy(home, run, tmp_path, lose, command):
    victim = Victim(home, Era.GLOBAL_LIST, transcripts=True)
    put(victim.database, {"bubbleId:beta:m1": {"bubbleId": "m1", "type": 2, "text": "in full"}})
    real = shutil.copyfile(victim.database, tmp_path / "real.vscdb")
    lose(victim)
    run("repair", "--yes")
    say(victim.database, "beta", "new", "said since", 1_800_000_000_000)
    run(*command, real, "--yes")
    expected = ["beta question", "in full", "beta follow-up", "beta last word", "said since"]
    assert victim.shown()["beta"] == texts(run, "beta") == expected
    assert command == ["import"] or titles(run)["beta"] == "Beta"


def test_an_archive_keeps_the_real_chat_when_the_live_one_is_rebuilt(home, run, tmp_path):
    victim = Victim(home, Era.GLOBAL_LIST, transcripts=True)
    put(victim.database, {"bubbleId:beta:m1": {"bubbleId": "m1", "type": 2, "text": "in full"}})
    run("archive", "vault")
    (tmp_path / "vault").rename(tmp_path / "away")
    clean_out(victim)
    run("repair", "--yes")
    (tmp_path / "away").rename(tmp_path / "vault")
    say(victim.database, "beta", "new", "said since", 1_800_000_000_000)
    run("archive", "vault")
    assert "3 can come back whole" in run("doctor", code=4).stdout
    run("repair", "--yes")
    assert victim.shown()["beta"][1] == "in full"


def test_a_transcript_that_does_not_line_up_fills_no_gap(home, run):
    victim = Victim(home)
    victim.sample.transcript(victim.workspace, "beta", "another start", "a", "beta follow-up", "b")
    victim.delete_rows("bubbleId:beta:m1")
    assert "1 chat still lacks 1 message" in run("repair", "--yes").stdout
    assert victim.shown()["beta"][1] is None


def test_a_new_record_takes_the_settings_of_the_users_own_and_none_of_its_content(home, run):
    victim = Victim(home, transcripts=True)
    victim.delete_rows("*:beta*")
    own = {"_v": 18, "modelConfig": {"modelName": "mine"}, "queueItems": ["private"]}
    edit_record(victim.database, "gamma", **own, blobEncryptionKey="private", text="private")
    run("repair", "--yes")
    record = victim.stored("composerData:beta")
    assert {name: record[name] for name in own} == {**own, "queueItems": []}
    assert "private" not in str(record)


def test_a_lost_state_is_rebuilt_from_the_messages_until_its_blobs_turn_up(home, run, tmp_path):
    victim = Victim(home, blobs=True)
    real = shutil.copyfile(victim.database, tmp_path / "real.vscdb")
    record = victim.stored("composerData:beta")
    victim.delete_rows("agentKv:*")
    victim.close_cursor()
    assert all(chat["rebuilt"] for chat in run.json("repair", "--yes")["restored"])
    remembered = b'{"role":"user","content":[{"type":"text","text":"beta question"}]}'
    state = base64.b64decode(victim.stored("composerData:beta")["conversationState"][1:])
    assert state.startswith(b"\x0a\x20" + hashlib.sha256(remembered).digest())
    assert titles(run)["beta"] == "Beta"
    run("doctor", "--deep")
    assert "Nothing needs repair" in run("repair", "--yes").stdout
    run("repair", "--from", real, "--yes")
    assert victim.stored("composerData:beta") == record


@pytest.mark.parametrize("era", ERAS)
def test_what_was_said_after_the_backup_comes_from_the_transcript(home, run, era):
    victim = Victim(home, era, transcripts=True)
    victim.close_cursor()
    longer = [*said("beta"), "late question", "late answer"]
    victim.sample.transcript(victim.workspace, "beta", *longer)
    wipe(victim)
    assert "2 can come back whole, and 1 as text only" in run("doctor", code=4).stdout
    run("repair", "--yes")
    assert victim.shown() == WHOLE | {"beta": longer}
    run("doctor")
    run("import", victim.backup, "--yes")
    assert "Nothing needs repair" in run("repair", "--yes").stdout
    assert victim.shown() == WHOLE | {"beta": longer}


def test_a_short_transcript_leaves_the_other_messages_counted_as_lost(home, run):
    victim = Victim(home)
    victim.sample.transcript(victim.workspace, "beta", *said("beta")[:2])
    victim.delete_rows("bubbleId:beta:*")
    assert "1 chat still lacks 2 messages" in run("repair", "--yes").stdout
    assert victim.shown()["beta"] == [*said("beta")[:2], None, None]
    run("doctor", code=4)


def test_a_subagent_is_rebuilt_with_its_parent(home, run):
    victim = Victim(home)
    parent = victim.sample.transcript(victim.workspace, "beta", *said("beta"))
    (parent.parent / "subagents").mkdir()
    shutil.copyfile(parent, parent.parent / "subagents/helper.jsonl")
    wipe(victim)
    run("repair", "--yes")
    assert victim.stored("composerData:helper")["subagentInfo"] == {"parentComposerId": "beta"}
    assert set(victim.shown()) == {"beta"}
    run("doctor")


class TestACopyFromHalfway:
    """The backup has four messages, a real copy has five or six, and the transcript has eight."""

    later = ("mid question", "mid answer", "late question", "late answer")

    @pytest.mark.parametrize("real", [1, 2])
    @pytest.mark.parametrize("command", [["repair", "--from"], ["import"]])
    def test_only_what_it_really_has_is_replaced(self, home, run, tmp_path, real, command):
        victim = Victim(home, Era.GLOBAL_LIST)
        victim.close_cursor()
        for number, text in enumerate(self.later[:real]):
            say(victim.database, "beta", f"r{number}", text, 1_800_000_000_000)
            message = {"bubbleId": f"r{number}", "type": 1 + number, "text": text}
            put(victim.database, {f"bubbleId:beta:r{number}": message})
        halfway = shutil.copyfile(victim.database, tmp_path / "halfway.vscdb")
        victim.sample.transcript(victim.workspace, "beta", *said("beta"), *self.later)
        wipe(victim)
        run("repair", "--yes")
        told = run(*command, halfway, "--yes").stdout
        assert "is whole" not in told
        assert victim.shown()["beta"] == [*said("beta"), *self.later]
        assert victim.stored("bubbleId:beta:r0")["text"] == "mid question"
        run("doctor")


def test_an_answer_that_came_after_the_backup_is_added(home, run):
    victim = Victim(home, Era.GLOBAL_LIST)
    say(victim.database, "beta", "r0", "one more", 1_800_000_000_000)
    victim.close_cursor()
    victim.sample.transcript(victim.workspace, "beta", *said("beta"), "one more", "its answer")
    wipe(victim)
    run("repair", "--yes")
    assert victim.shown()["beta"][-2:] == ["one more", "its answer"]


def test_a_branch_that_only_the_transcript_has_is_named(home, run):
    victim = Victim(home)
    victim.close_cursor()
    victim.sample.transcript(victim.workspace, "beta", *said("beta")[:2], "edited", "a", "b", "c")
    wipe(victim)
    assert "beta has turns that do not follow on" in run("repair", "--yes").stdout
    run("repair", "--decline", "beta")
    run("doctor")


def test_an_archive_of_a_continued_rebuilt_chat_outranks_an_older_backup(home, run):
    victim = Victim(home, Era.GLOBAL_LIST)
    victim.close_cursor()
    victim.sample.transcript(victim.workspace, "beta", *said("beta"), "late", "later")
    wipe(victim)
    run("repair", "--yes")
    say(victim.database, "beta", "new", "said since", 1_800_000_000_000)
    run("archive", "vault")
    wipe(victim)
    run("repair", "--yes")
    assert victim.shown()["beta"] == [*said("beta"), "late", "later", "said since"]
    run("doctor")


def test_a_chat_whose_record_no_source_has_gets_a_state_and_counts_as_rebuilt(home, run):
    victim = Victim(home, Era.GLOBAL_LIST)
    victim.delete_rows("composerData:beta")
    victim.close_cursor()
    victim.delete_rows("bubbleId:beta:*")
    [restored] = run.json("repair", "--yes")["restored"]
    assert restored["rebuilt"] and victim.shown() == WHOLE
    assert victim.stored("composerData:beta")["conversationState"].startswith("~Ci")


def test_a_ruined_record_is_replaced_by_one_that_lists_the_messages(home, run):
    victim = Victim(home, Era.GLOBAL_LIST)
    put(victim.database, {"composerData:beta": '{"_v":16,"composerId":"be'})
    assert run.json("doctor", code=4)["next"] == "cursorkit repair"
    run("repair", "--yes")
    assert victim.shown() == WHOLE
    run("doctor")
