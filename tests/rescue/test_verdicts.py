"""`doctor` and `repair` say what is true of lost chats, and no advice leads in a circle."""

import json
import shutil

import pytest

from cursorkit.sample.builder import Era, user
from cursorkit.sources import running
from tests.homes import put
from tests.rescue.losing import WHOLE, Victim, ruin_header, said
from tests.rich import cut_short, titles
from tests.support import ROOT, file_bytes


@pytest.fixture
def victim(home):
    return Victim(home)


def first_line(run, *arguments, code=4):
    return run("doctor", *arguments, code=code).stdout.splitlines()[0]


def last_line(run, *arguments):
    return run("repair", "--yes", *arguments).stdout.splitlines()[-1]


def test_the_first_line_counts_what_can_come_back_and_how(home, run):
    victim = Victim(home, transcripts=True)
    run("archive", "vault")
    victim.chat("late", transcript=True)
    victim.start_afresh()
    assert first_line(run) == (
        "4 chats are missing. 3 can come back whole, and 1 as text only. Run: cursorkit repair"
    )
    assert last_line(run) == "3 chats are whole, and 1 chat is text only."


def test_what_no_source_has_is_counted_and_can_be_declined(victim, run):
    victim.delete_rows("bubbleId:beta:m[123]")
    victim.delete_rows("*:gamma*")
    assert first_line(run).endswith("Run: cursorkit repair")
    before = file_bytes(victim.sample.home)
    said_by_repair = run("repair", "--yes").stdout
    assert "1 chat still lacks 3 messages, and 1 chat is gone." in said_by_repair
    diagnosis = run.json("doctor", code=4)
    assert diagnosis["next"] is None
    assert "no source here has the rest" in diagnosis["verdict"]
    run("repair", "--decline", "Gamma")
    assert first_line(run).startswith("1 chat is incomplete.")
    run("repair", "--decline", "all")
    run("doctor")
    assert file_bytes(victim.sample.home) == before


def test_a_further_loss_is_searched_for_again(victim, run):
    victim.delete_rows("bubbleId:beta:m1")
    run("repair", "--yes")
    victim.delete_rows("bubbleId:beta:m2", vacuum=False)
    assert first_line(run).endswith("Run: cursorkit repair")
    assert last_line(run).startswith("1 chat still lacks 1 message. No backup")


def test_a_dry_run_remembers_nothing(victim, run):
    victim.delete_rows("bubbleId:beta:m1")
    run("repair", "--dry-run")
    run("repair", "--decline", "beta", "--dry-run")
    assert first_line(run).endswith("Run: cursorkit repair")


def test_a_copy_elsewhere_fills_what_was_missing(victim, run, tmp_path):
    shutil.copytree(victim.sample.home, tmp_path / "old home")
    victim.delete_rows("bubbleId:beta:m1")
    run("repair", "--yes")
    assert last_line(run, "--from", tmp_path / "old home") == "1 chat is whole."
    assert victim.shown() == WHOLE


def test_a_damaged_source_that_the_user_gives_is_salvaged(victim, run, tmp_path):
    ruin_header(shutil.copyfile(victim.database, tmp_path / "found.vscdb"))
    victim.start_afresh()
    run("repair", "--yes", "--from", tmp_path / "found.vscdb")
    assert victim.shown() == WHOLE


def test_a_source_that_is_not_there_is_an_error(victim, run):
    assert "does not exist" in run("repair", "--from", "nowhere", code=10).stderr


def test_an_import_says_what_will_still_be_missing(victim, run, tmp_path):
    victim.delete_rows("bubbleId:beta:m[12]")
    shutil.copyfile(victim.database, tmp_path / "partial.vscdb")
    victim.start_afresh()
    preview = run("import", tmp_path / "partial.vscdb", "--yes").stdout
    assert "1 chat will still lack 2 messages." in preview
    assert "intact" not in preview


def test_a_damaged_backup_is_a_finding_until_it_has_been_searched(victim, run):
    victim.backup.with_name("state.vscdb.corrupted.1").write_bytes(b"noise" * 2000)
    assert first_line(run) == "1 damaged backup has not been searched. Run: cursorkit repair"
    run("repair", "--yes")
    run("doctor")


def test_an_archive_on_an_unplugged_disk_is_named(victim, run, tmp_path):
    run("archive", "vault")
    (tmp_path / "vault").rename(tmp_path / "away")
    run("doctor")
    victim.start_afresh()
    told = run("doctor", code=4).stdout
    assert told.startswith("3 chats are missing.")
    assert "is not there now" in told
    told = run("repair", "--yes").stdout
    assert "could not be searched" in told
    assert "No backup, archive" not in told
    (tmp_path / "away").rename(tmp_path / "vault")
    assert first_line(run).endswith("3 can come back whole. Run: cursorkit repair")


def test_undeleting_names_an_archive_that_is_not_there(victim, run, tmp_path):
    run("archive", "vault")
    (tmp_path / "vault").rename(tmp_path / "away")
    victim.delete_in_cursor("beta", vacuum=True)
    assert "could not be searched" in run("repair", "--chat", "beta", "--yes").stdout
    assert "is not there now" in run("repair", "--chat", "Its title", "--yes", code=1).stderr


def test_a_damaged_archive_is_passed_over_for_a_sound_backup(victim, run, tmp_path):
    run("archive", "vault")
    put(tmp_path / "vault/User/globalStorage/state.vscdb", {"bubbleId:beta:m1": {"text": "forged"}})
    victim.close_cursor()
    victim.start_afresh()
    assert "fails verification" in run("repair", "--yes").stderr
    assert victim.shown() == WHOLE


def test_the_chats_of_another_machine_in_a_shared_archive_are_not_missing(victim, run, tmp_path):
    laptop = Victim(tmp_path / "laptop")
    laptop.chat("abroad")
    run("archive", "vault")
    run("archive", "vault", "--chat", "abroad", "--data", laptop.sample.home)
    victim.delete_rows("bubbleId:beta:m1")
    run("repair", "--yes")
    assert victim.shown() == WHOLE


class TestWhatWasDoneOnPurpose:
    def test_a_deletion_raises_no_alarm_and_is_mentioned_while_it_is_recent(self, victim, run):
        run("archive", "vault")
        victim.close_cursor()
        victim.delete_in_cursor("beta")
        assert "cursorkit repair --chat beta" in run("doctor").stdout
        assert "Nothing needs repair" in run("repair", "--yes").stdout

    def test_a_deleted_chat_stays_deleted_when_its_mark_is_lost_too(self, home, run):
        victim = Victim(home, transcripts=True)
        run("archive", "vault")
        victim.delete_in_cursor("beta")
        victim.close_cursor()
        victim.start_afresh()
        run("repair", "--yes")
        assert set(victim.shown()) == {"alpha", "gamma"}
        run("doctor")

    def test_a_pruned_chat_stays_pruned_after_a_loss(self, victim, run):
        run("prune", "--chat", "beta", "--archive", "vault", "--yes")
        run("archive", "vault")
        run("doctor")
        victim.start_afresh()
        run("repair", "--yes")
        assert set(victim.shown()) == {"alpha", "gamma"}

    def test_going_back_in_a_chat_is_no_loss(self, home, run):
        victim = Victim(home, Era.GLOBAL_LIST)
        run("archive", "vault")
        victim.close_cursor()
        cut_short(victim.database, "beta", 2, 1_800_000_000_000)
        run("doctor")

    def test_a_transcript_of_another_agent_is_no_lost_chat(self, victim, run):
        victim.sample.transcript(victim.workspace, "stranger", "Hello", "Hi")
        run("doctor")

    @pytest.mark.parametrize("source", ["free pages", "backup", "archive", "transcript"])
    def test_a_deleted_chat_comes_back_by_name(self, home, run, source):
        victim = Victim(home, transcripts=source == "transcript")
        if source == "backup":
            victim.close_cursor()
        elif source == "archive":
            run("archive", "vault")
        victim.delete_in_cursor("beta", vacuum=source != "free pages")
        run("repair", "--chat", "beta" if source == "transcript" else "Beta", "--yes")
        assert victim.shown() == WHOLE
        [chat] = [each for each in run.json("chats")["conversations"] if each["id"] == "beta"]
        title = "beta question (rebuilt)" if source == "transcript" else "Beta"
        assert (chat["title"], chat["archived"]) == (title, False)
        assert "To be removed" in run("undo", "--yes").stdout
        assert "beta" not in titles(run)
        run("doctor")

    def test_a_deleted_chat_whose_record_is_gone_is_named_by_its_first_prompt(self, victim, run):
        victim.delete_rows("composerData:beta")
        victim.delete_in_cursor("beta")
        run("repair", "--chat", "beta", "--yes")
        [chat] = run.json("chats", "--chat", "beta")["conversations"]
        assert chat["title"] == "beta question"

    def test_a_pruned_chat_comes_back_by_name(self, victim, run):
        run("prune", "--chat", "beta", "--archive", "vault", "--yes")
        run("repair", "--chat", "Beta", "--yes")
        assert victim.shown() == WHOLE


class TestFreePages:
    def long_chat(self, victim):
        texts = [f"long {number} " + f"{number:04}" * 1500 for number in range(12)]
        victim.sample.chat(victim.workspace, "Long", list(map(user, texts)), chat_id="long")
        victim.chat("later")
        return texts

    def test_doubtful_rows_that_fit_are_used_and_counted(self, victim, run):
        texts = self.long_chat(victim)
        victim.delete_in_cursor("long")
        [restored] = run.json("repair", "--chat", "long", "--yes")["restored"]
        back = [text for text in victim.shown()["long"] if text]
        assert set(back) <= set(texts)
        assert restored["messages"] == len(back) >= restored["doubtful_messages"] > 5

    def test_an_import_of_a_plain_recovery_takes_them_too(self, victim, run):
        texts = self.long_chat(victim)
        victim.delete_in_cursor("long")
        assert run.json("recover", "found")["doubtful_included"] == 0
        assert "Doubtful" in run("import", "found", "--yes").stdout
        assert texts[6] in victim.shown()["long"]
        assert not any(chat["archived"] for chat in run.json("chats")["conversations"])

    def test_an_earlier_archive_completes_a_recovered_chat(self, victim, run):
        run("archive", "vault")
        victim.delete_rows("bubbleId:beta:m[13]")
        victim.delete_rows("composer*:beta*")
        victim.delete_in_cursor("beta")
        run("recover", "found")
        run("import", "found", "--yes")
        assert victim.shown()["beta"] == said("beta")[::2]
        assert run.json("import", "vault", "--yes")["conflicts"] == []
        assert victim.shown() == WHOLE

    def test_another_write_keeps_lost_rows_before_it_reuses_their_pages(self, victim, run, home):
        victim.delete_rows("bubbleId:beta:*", vacuum=False)
        victim.sample.project("code/fork")
        assert "so a copy is kept" in run("copy", "alpha", "--to", home / "code/fork", "-y").stderr
        victim.delete_rows("nothing", vacuum=True)
        assert first_line(run) == "1 chat is missing. 1 can come back whole. Run: cursorkit repair"
        run("repair", "--yes")
        assert victim.shown() == WHOLE

    def test_they_are_kept_before_the_advice_to_quit(self, victim, run, monkeypatch):
        victim.delete_in_cursor("beta")
        with monkeypatch.context() as patch:
            patch.setattr(running, "_evidence_of_cursor", lambda *_: "the test says so")
            run("repair", "--chat", "beta", "--yes", code=11)
        victim.delete_rows("nothing", vacuum=True)
        run("repair", "--chat", "beta", "--yes")
        assert victim.shown() == WHOLE


class TestTheMemoryFile:
    def file(self, tmp_path):
        return next((tmp_path / "state").rglob("memory.json"))

    def test_version_1_is_read(self, victim, run, tmp_path):
        victim.delete_rows("bubbleId:beta:m1")
        run("archive", "vault")
        shutil.copyfile(ROOT / "fixtures/memory-1.json", self.file(tmp_path))
        kinds = run.json("doctor", code=4)["findings"]
        assert [finding["chat_ids"] for finding in kinds] == [["omega"]]

    def test_a_damaged_one_is_a_warning(self, victim, run, tmp_path):
        run("archive", "vault")
        self.file(tmp_path).write_text("{")
        assert "Your archives were not checked" in run("doctor", code=3).stderr

    def test_a_newer_one_is_not_overwritten(self, victim, run, tmp_path):
        run("archive", "vault")
        newer = json.dumps({"format": "cursorkit-memory", "version": 2})
        self.file(tmp_path).write_text(newer)
        assert "Upgrade cursorkit" in run("archive", "vault").stderr
        assert self.file(tmp_path).read_text() == newer


class TestPrunedChats:
    @pytest.fixture(autouse=True)
    def pruned(self, victim, run):
        run("prune", "--chat", "beta", "--archive", "vault", "--yes")

    @pytest.mark.parametrize("name", ["beta", "Beta"])
    def test_show_reads_one_from_its_archive(self, run, name):
        shown = run("show", name)
        assert "beta last word" in shown.stdout
        assert "To bring it back: cursorkit repair --chat beta" in shown.stderr

    @pytest.mark.parametrize("words", [["last word"], ["last", "follow-up"]])
    def test_search_finds_it_after_the_live_ones(self, run, words):
        matches = run.json("search", *words)["matches"]
        found = {match["conversation_id"]: match["archived"] for match in matches}
        assert list(found) == ["gamma", "alpha", "beta"]
        assert found["alpha"] is None and found["beta"].endswith("cursorkit repair --chat beta")

    def test_a_limit_and_a_filter_hold_for_it_too(self, run):
        limited = run.json("search", "last word", "--limit", 2)
        assert (len(limited["matches"]), limited["truncated"]) == (2, True)
        assert len(run.json("search", "last word", "--title", "Alpha")["matches"]) == 1

    def test_it_is_found_once_when_it_is_back(self, run):
        run("undo", "--yes")
        assert [each["archived"] for each in run.json("search", "beta answer")["matches"]] == [None]

    def test_an_absent_archive_is_named(self, run, tmp_path):
        shutil.rmtree(tmp_path / "vault")
        assert "Not read: 1 pruned chat" in run("search", "beta").stderr


def test_a_deletion_that_an_archive_run_saw_outlasts_the_database(victim, run):
    run("archive", "vault")
    victim.delete_in_cursor("beta")
    run("archive", "vault")
    victim.start_afresh()
    run("repair", "--yes")
    assert set(victim.shown()) == {"alpha", "gamma"}


def test_a_source_that_the_user_gives_brings_back_a_declined_chat(victim, run, tmp_path):
    found = shutil.copyfile(victim.database, tmp_path / "found.vscdb")
    victim.delete_rows("bubbleId:beta:*")
    run("repair", "--decline", "all")
    run("repair", "--from", found, "--yes")
    assert victim.shown() == WHOLE
    victim.delete_rows("bubbleId:beta:*")
    run("doctor", code=4)


def test_a_deleted_chat_stays_deleted_beside_its_command_line_store(victim, run):
    victim.sample.cli_chat(victim.workspace.location, "beta")
    victim.close_cursor()
    victim.delete_in_cursor("beta")
    run("doctor")
    assert "Nothing needs repair" in run("repair", "--yes").stdout


def test_no_chat_is_called_text_only_before_a_ruined_database_is_searched(home, run):
    ruin_header(Victim(home, transcripts=True).database)
    assert "3 can come back as text at least." in first_line(run)


def test_a_destroyed_chat_is_gone_and_needs_no_declining(victim, run):
    run("prune", "--chat", "beta", "--no-archive", "--yes")
    told = run("repair", "--chat", "beta", "--yes").stdout
    assert "1 chat is gone" in told and "--decline" not in told


@pytest.mark.usefixtures("in_bulk")
def test_keeping_more_of_a_backup_does_not_spoil_a_repair_from_what_was_kept(victim, run):
    victim.close_cursor()
    victim.delete_rows("*:alpha*")
    victim.sample.project("code/other")
    run("attach", "gamma", "--to", victim.sample.home / "code/other", "--yes")  # keeps alpha
    run("undo", "--yes")
    victim.close_cursor()
    victim.delete_rows("*:beta*")
    run("repair", "--yes")
    assert victim.shown() == WHOLE


def test_a_lost_chat_with_a_command_line_store_in_a_moved_folder_is_repaired_first(victim, run):
    other = victim.sample.project("code/other")
    victim.sample.chat(other, "Other", chat_id="other")
    victim.sample.cli_chat(other.location, "beta", "in the terminal")
    put(victim.database, {"composerData:beta": '{"composerId": "be'})
    (victim.sample.home / "code/other").rename(victim.sample.home / "code/renamed")
    run("repair", "--yes")
    assert victim.shown() == WHOLE
