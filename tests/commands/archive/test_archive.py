import json
import os
import shutil
import signal
import stat
import zipfile
from pathlib import Path

import pytest

from cursorkit.archives import adding
from cursorkit.format.model import Format
from cursorkit.paths.location import Platform
from cursorkit.sample import builder as said
from cursorkit.sample.builder import Era, SampleHome
from tests.change.crashing import Fault, Trap, invoke
from tests.homes import put, write
from tests.rich import (
    chat_rows,
    cut_short,
    edit_record,
    give_blobs,
    made_up_token,
    say,
    texts,
    titles,
)
from tests.support import ROOT, file_bytes, listed, posix_only, rows, sql, value

FIXTURE = ROOT / "fixtures" / "archive-v1"
LATER = 1_900_000_000_000


def talk(sample, workspace, name, *words):
    messages = [said.user(each) for each in words or ("One", "Two", "Three")]
    return sample.chat(workspace, f"Chat {name}", messages, chat_id=name, form=Format.MESSAGE_ROWS)


def lists(data):
    """Every index entry, wherever it is."""
    found = {}
    for database in data.glob("User/*Storage/**/state.vscdb"):
        for (table, key), cells in rows(database).items():
            if table == "composerHeaders":
                found[key] = cells
            elif table == "ItemTable" and str(cells[0]).startswith("{"):
                listing = json.loads(cells[0])
                for entry in listing.get("allComposers", listing.get("tabs", [])):
                    found[entry.get("composerId", entry.get("tabId"))] = json.dumps(entry)
    return found


@pytest.mark.parametrize("name", ["vault", "vault.zip"])
def test_every_row_comes_back_in_an_empty_profile(each_era, run, tmp_path, name):
    app = each_era.project("app")
    chats = [each_era.chat(app), each_era.chat(app, "Second")]
    if each_era.era is not Era.CHAT_TABS:
        give_blobs(each_era.database, chats[0], "parsing")
        put(each_era.database, {f"composerDraft:{chats[1]}": b"\xff\x00", f"odd:{chats[1]}": 7})
    transcript, cli = each_era.transcript(app, chats[0]), each_era.cli_chat(app.location, "cli-1")
    before = file_bytes(each_era.home)

    assert sorted(run.json("archive", name)["added"]) == sorted([*chats, "cli-1"])
    assert file_bytes(each_era.home) == before
    empty = SampleHome(tmp_path / "empty", each_era.era)
    empty.open(each_era.home / "app")
    run("import", name, "--data", empty.home, "--yes")

    assert chat_rows(empty.database) == chat_rows(each_era.database)
    assert lists(empty.data) == lists(each_era.data)
    assert listed(empty.data, app.id) == set(chats)
    assert (
        empty.home / transcript.relative_to(each_era.home)
    ).read_bytes() == transcript.read_bytes()
    assert rows(empty.home / cli.relative_to(each_era.home) / "store.db") == rows(cli / "store.db")


def test_real_chats_come_back_byte_for_byte(real_home, run, vault, tmp_path):
    database = next(real_home.rglob("globalStorage/state.vscdb"))
    chats = run.json("archive", vault, "--data", real_home)["added"]
    empty = SampleHome(tmp_path / "empty", platform=Platform.MACOS)
    run("import", vault, "--data", empty.home, "--yes")

    original, back = chat_rows(database), chat_rows(empty.database)
    own = {key for key in original if any(chat in key for chat in chats)}
    assert len(chats) == 2
    assert own < back.keys()
    assert back == {key: original[key] for key in back}
    assert {key for key in original if key.startswith("composer.content.")} <= back.keys()


def test_it_holds_no_credential_setting_or_other_chat(sample, run, vault):
    app = sample.project("app")
    talk(sample, app, "wanted")
    talk(sample, app, "private", "Not for the archive")
    give_blobs(sample.database, "private", "nor-is-this")
    put(
        sample.database,
        {"cursorAuth/accessToken": "my-login", "workbench.x": "my-setting"},
        "ItemTable",
    )

    run("archive", vault, "--chat", "wanted")

    stored = b"".join(filter(None, file_bytes(vault).values()))
    assert b"Three" in stored
    assert not any(each in stored for each in (b"my-login", b"my-setting", b"Not for", b"nor-is"))


@posix_only
def test_it_is_owner_only(sample, run, vault):
    app = sample.project("app")
    sample.transcript(app, sample.chat(app, era=Era.WORKSPACE_LIST))
    sample.cli_chat(app.location, "cli-1")
    run("archive", vault)
    run("archive", "one.zip")
    paths = [vault, *vault.rglob("*"), Path("one.zip")]
    assert [p for p in paths if stat.S_IMODE(p.stat().st_mode) & 0o077] == []


@pytest.fixture(params=["small", "large"])
def any_size(request):
    if request.param == "large":
        request.getfixturevalue("every_database_is_large")


def test_a_later_run_adds_only_what_changed(each_era, run, vault, any_size):
    app = each_era.project("app")
    each_era.era = Era.WORKSPACE_LIST if each_era.era is Era.CHAT_TABS else each_era.era
    for name in ("a", "b", "gone"):
        talk(each_era, app, name)
    run("archive", vault)
    first = file_bytes(vault)
    assert run.json("archive", vault)["unchanged"] == 3
    assert file_bytes(vault) == first

    say(each_era.database, "a", "m9", "Four", LATER)
    talk(each_era, app, "new")
    sql(each_era.database, "DELETE FROM cursorDiskKV WHERE instr(key, ':gone')")
    done = run.json("archive", vault)

    assert (done["added"], done["updated"], done["earlier_versions"]) == (["new"], ["a"], {})
    assert texts(run, "a", "--data", vault) == ["One", "Two", "Three", "Four"]
    assert texts(run, "gone", "--data", vault) == ["One", "Two", "Three"]
    assert run.json("verify", vault)["ok"]


def test_deep_finds_a_row_that_was_changed_in_place(sample, run, vault, every_database_is_large):
    talk(sample, sample.project("app"), "a")
    run("archive", vault)
    sql(sample.database, "UPDATE cursorDiskKV SET value = replace(value, 'Two', 'Owt')")
    assert run.json("archive", vault, "--deep")["updated"] == ["a"]


def _truncate(sample):
    cut_short(sample.database, "a", 1, LATER)
    say(sample.database, "a", "m7", "Instead", LATER)
    return ["One", "Instead"]


def _rewrite(sample):
    put(sample.database, {"bubbleId:a:m1": {"type": 1, "text": "Other words"}})
    return ["One", "Other words", "Three"]


@pytest.mark.parametrize("change", [_truncate, _rewrite])
def test_an_earlier_version_stays_reachable(sample, run, vault, change, any_size):
    talk(sample, sample.project("app"), "a")
    run("archive", vault)
    now = change(sample)

    version = run.json("archive", vault)["earlier_versions"]["a"]

    assert texts(run, "a", "--data", vault) == now
    assert texts(run, version, "--data", vault) == ["One", "Two", "Three"]
    assert titles(run, "--data", vault)[version].startswith("Chat a (before 2")
    assert run.json("archive", vault)["earlier_versions"] == {}
    assert "1 earlier version" in run("import", vault, "--yes").output
    assert titles(run).keys() == {"a"}
    run("import", vault, "--chat", "a", "--keep-both", "--yes")
    assert (texts(run, "a"), texts(run, version)) == (now, ["One", "Two", "Three"])


def test_a_tab_and_a_transcript_that_were_cut_short_are_kept_too(home, run, vault):
    sample = SampleHome(home, Era.CHAT_TABS)
    app, key = sample.project("app"), "workbench.panel.aichat.view.aichat.chatdata"
    sample.chat(app, "Tab", [said.user("One"), said.assistant("Two")], chat_id="tab")
    sample.transcript(app, "loose", "Ask", "Answer")
    run("archive", vault)
    tabs = value(app.database, key, "ItemTable")
    del tabs["tabs"][0]["bubbles"][1]
    put(app.database, {key: tabs}, "ItemTable")
    sample.transcript(app, "loose", "Begin again")

    versions = run.json("archive", vault)["earlier_versions"]

    assert texts(run, versions["tab"], "--data", vault) == ["One", "Two"]
    assert texts(run, versions["loose"], "--data", vault) == ["Ask", "Answer"]
    assert texts(run, "loose", "--data", vault) == ["Begin again"]
    assert run.json("verify", vault)["ok"]


def test_damage_and_older_data_never_replace_a_whole_chat(sample, run, vault, tmp_path):
    app = sample.project("app")
    for name in "abc":
        talk(sample, app, name)
    run("snapshot", "old")
    say(sample.database, "c", "m9", "Four", LATER)
    run("archive", vault)
    put(sample.database, {"bubbleId:a:m1": None, "composerData:b": "{broken"})

    run("archive", vault)
    run("archive", vault, "--data", "old")

    assert [texts(run, name, "--data", vault)[1] for name in "ab"] == ["Two", "Two"]
    assert texts(run, "c", "--data", vault)[-1] == "Four"
    assert len(titles(run, "--data", vault)) == 3


def test_a_chat_that_moved_is_listed_once(each_era, home, run, vault):
    app = each_era.project("app")
    chat = each_era.chat(app)
    each_era.transcript(app, chat)
    run("archive", vault)
    run("migrate", home / "app", (home / "app").rename(home / "shop"), "--yes")

    done = run.json("archive", vault)

    assert (done["updated"], done["earlier_versions"]) == ([chat], {})
    (found,) = run.json("chats", "--data", vault, "--workspace", home / "shop")["conversations"]
    assert found["id"] == chat
    assert len(list(vault.rglob("*.jsonl"))) == 1
    assert listed(vault, app.id) == set()


def test_every_reading_command_takes_it_and_none_writes(sample, run, vault):
    app = sample.project("app")
    chat = sample.chat(app)
    run("archive", vault)
    before = file_bytes(vault)
    for command in (
        ["inventory"],
        ["doctor"],
        ["audit"],
        ["timeline"],
        ["search", "parser"],
        ["export", "out"],
        ["report", "r.html"],
        ["query", "SELECT 1"],
        ["recover", "found"],
    ):
        assert run.json(*command, "--data", vault)["warnings"] == [], command
    changes = run.json("diff", vault)["conversations"]
    assert changes == {"added": [], "removed": [], "changed": []}
    for data in (vault, vault / "User"):
        refusal = run("attach", chat, "--to", sample.home, "--data", data, "--yes", code=1)
        assert "is an archive" in refusal.output
    assert "inside the archive" in run("export", vault / "out", code=1).output
    assert file_bytes(vault) == before


def test_verify_names_damage_and_import_refuses_only_what_it_hit(sample, run, vault, tmp_path):
    app = sample.project("app")
    for name in "abc":
        talk(sample, app, name)
    sample.transcript(app, "b")
    run("archive", vault)
    digest = run.json("verify", vault)["manifest_sha256"]
    run("verify", vault, "--expect", digest)
    database = vault / "User/globalStorage/state.vscdb"
    sql(database, "UPDATE cursorDiskKV SET value = '{}' WHERE key = 'bubbleId:a:m0'")
    sql(database, "DELETE FROM cursorDiskKV WHERE key = 'bubbleId:a:m1'")
    put(database, {"planted": "x"})
    next(vault.rglob("b.jsonl")).write_text("")
    write(vault / "agent/extra.txt", "x")

    problems = run.json("verify", vault, "--expect", digest, code=4)["problems"]

    kinds = sorted(each["kind"] for each in problems)
    assert kinds == ["changed"] * 3 + ["extra"] * 2 + ["missing"]
    empty = SampleHome(tmp_path / "empty")
    assert "is damaged" in run("import", vault, "--data", empty.home, "--yes", code=1).output
    imported = run("import", vault, "--chat", "c", "--data", empty.home, "--yes", code=3)
    assert "b.jsonl (changed)" in imported.stderr and "Done, and checked" in imported.stdout
    run("archive", vault)
    assert texts(run, "a", "--data", vault) == ["One", "Two", "Three"]


def test_places_that_cannot_take_it(sample, run, vault, tmp_path):
    sample.chat(sample.project("app"))
    write(tmp_path / "full/notes.txt", "mine")
    write(tmp_path / "mine.zip", "mine")
    mac = SampleHome(
        tmp_path / "mac", platform=Platform.WINDOWS if os.name != "nt" else Platform.MACOS
    )
    mac.chat(mac.open("c:/app" if os.name != "nt" else "/app"))
    run("archive", vault)
    for arguments, cause in (
        (["full"], "neither empty nor an archive"),
        (["mine.zip"], "not an archive that cursorkit wrote"),
        ([sample.data / "User/x"], "inside Cursor's data"),
        ([vault, "--redact"], "has secrets unmasked"),
        ([vault, "--data", mac.home], "spelled otherwise"),
        ([vault, "--data", vault], "the data itself"),
        (["none", "--title", "no such"], "nothing to archive"),
    ):
        assert cause in run("archive", *arguments, code=1).output
    assert (tmp_path / "mine.zip").read_text() == "mine"
    marker = vault / "cursorkit-archive.json"
    write(marker, json.loads(marker.read_text()) | {"version": 2})
    assert "Upgrade cursorkit" in run("chats", "--data", vault, code=1).output


def _leaky(sample):
    app, token = sample.project("app"), made_up_token()
    talk(sample, app, "leak", f"My key is {token}", "Noted")
    talk(sample, app, "clean")
    give_blobs(sample.database, "leak", f"use {token}")
    give_blobs(sample.database, "clean", "nothing")
    sample.transcript(app, "leak", f"My key is {token}")
    sample.cli_chat(app.location, "cli-1", f"Here too: {token}", "Fine")
    return token


def _unzipped(file):
    with zipfile.ZipFile(file) as packed:
        return b"".join(map(packed.read, packed.namelist()))


def test_a_zip_says_what_secrets_it_holds(sample, run):
    token = _leaky(sample)
    assert "--yes" in run("archive", "all.zip", code=1).stderr
    assert not Path("all.zip").exists()
    result = run("archive", "all.zip", "--yes")
    assert "1 secret: 1 github" in result.stderr
    assert token not in result.output
    assert token.encode() in _unzipped("all.zip")
    assert run.json("archive", "clean.zip", "--chat", "clean")["secrets"] == []


def test_redact_leaves_no_secret_and_says_what_may_not_continue(sample, run):
    token = _leaky(sample)

    done = run.json("archive", "all.zip", "--redact")

    assert token.encode() not in _unzipped("all.zip")
    assert sorted(done["may_not_continue"]) == ["cli-1", "leak"]
    assert texts(run, "leak", "--data", "all.zip") == ["My key is [hidden]", "Noted"]
    assert run.json("verify", "all.zip")["ok"]
    assert "may not continue" in run("archive", "other.zip", "--redact").output


def test_masked_text_never_replaces_the_real_one(sample, run, tmp_path):
    token = _leaky(sample)
    shutil.copytree(sample.home, tmp_path / "colleague")
    theirs = tmp_path / "colleague" / sample.database.relative_to(sample.home)
    edit_record(theirs, "leak", lastUpdatedAt=LATER)
    run("archive", "back.zip", "--redact", "--data", "colleague")
    run("import", "back.zip", "--yes")
    assert texts(run, "leak")[0] == f"My key is {token}"


@posix_only
@pytest.mark.parametrize("is_first", [True, False])
def test_it_is_whole_after_a_kill_at_any_point(home, run, vault, tmp_path, monkeypatch, is_first):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    app = sample.project("app")
    talk(sample, app, "a")
    sample.transcript(app, "loose", "Ask", "Answer")
    if not is_first:
        run("archive", tmp_path / "start")
        _truncate(sample)
        sample.transcript(app, "loose", "Begin again")
    monkeypatch.setattr(adding, "COMMIT_BYTES", 0)

    def attempt(trap):
        for directory in (vault, tmp_path / "state"):
            shutil.rmtree(directory, ignore_errors=True)
        if not is_first:
            shutil.copytree(tmp_path / "start", vault)
        if trap is counter or (child := os.fork()) == 0:
            try:
                with trap.set():
                    invoke(["archive", vault])
            finally:
                if trap is not counter:
                    os._exit(0)
        else:
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL

    def held():
        return [texts(run, each, "--data", vault) for each in titles(run, "--data", vault)]

    attempt(counter := Trap())
    expected = held()
    for point in range(
        0, len(counter.points), 1 if os.environ.get("CURSORKIT_TEST_ALL_POINTS") else 6
    ):
        attempt(Trap(Fault.KILL, point))
        if (vault / "cursorkit-archive.json").exists():
            assert run.json("verify", vault)["ok"], point
        if not is_first:
            assert all(each in held() for each in (["One", "Two", "Three"], ["Ask", "Answer"])), (
                point
            )
        run("archive", vault)
        assert {*map(tuple, held())} == {*map(tuple, expected)}, point
        assert run.json("verify", vault)["ok"], point


def test_the_stored_example_of_version_1_opens(run, tmp_path, sample):
    stored = shutil.copytree(FIXTURE, tmp_path / "stored")
    assert run.json("verify", stored)["ok"]
    assert len(titles(run, "--data", stored)) == 2
    run("import", stored, "--yes")
    assert texts(run, "talk") == ["Is 1900 a leap year?", "And 2000?"]


def test_a_file_in_utf_16_is_searched_and_masked_like_any_other(sample, run):
    app, token = sample.project("app"), made_up_token()
    talk(sample, app, "c1")
    file = sample.transcript(app, "c1", f"My key is {token}")
    file.write_bytes(file.read_text().encode("utf-16"))

    run("archive", "masked.zip", "--redact")

    unzipped = _unzipped("masked.zip").replace(b"\0", b"")
    assert token.encode() not in unzipped and b"My key is [hidden]" in unzipped
    assert "1 secret" in run("archive", "plain.zip", code=1).stderr


def test_a_zip_that_is_used_again_keeps_other_chats_only_if_asked(sample, run):
    app = sample.project("app")
    talk(sample, app, "private")
    talk(sample, app, "public")
    run("archive", "fix.zip", "--chat", "private")
    before = Path("fix.zip").read_bytes()

    assert "(private)" in run("archive", "fix.zip", "--chat", "public", "--yes", code=1).stderr
    assert Path("fix.zip").read_bytes() == before
    run("archive", "fix.zip", "--chat", "private")
    assert run.json("archive", "fix.zip", "--chat", "public", "--add")["conversations"] == 2


def test_a_chat_with_only_a_draft_is_kept(sample, run, vault):
    app = sample.project("app")
    for name in ("blank", "begun"):
        sample.chat(app, name, [], chat_id=name)
    put(sample.database, {"composerDraft:begun": {"text": "Not sent yet"}})

    assert run.json("archive", vault)["added"] == ["begun"]
    assert b"Not sent yet" in next(vault.rglob("globalStorage/state.vscdb")).read_bytes()


def test_a_scheduled_run_is_silent_and_another_packers_name_is_refused(sample, run, vault):
    talk(sample, sample.project("app"), "c1")
    assert run("archive", vault, "--quiet").output == ""
    assert texts(run, "c1", "--data", vault) == texts(run, "c1")
    run("archive", "out.tar.gz", code=2)
    assert not os.path.lexists("out.tar.gz")


def test_warnings_are_only_of_the_chats_that_are_named(sample, run, vault):
    talk(sample, sample.project("app"), "c1")
    put(sample.database, {"composerData:broken": "{cut"})
    assert run.json("archive", vault, "--chat", "c1")["warnings"] == []
    assert run.json("prune", "--chat", "c1", "--dry-run")["warnings"] == []


def test_the_stored_archive_grows_and_takes_a_prune(home, run, tmp_path):
    stored, other = shutil.copytree(FIXTURE, tmp_path / "stored"), tmp_path / "other"
    before, sample = (
        chat_rows(stored / "User/globalStorage/state.vscdb"),
        SampleHome(other, platform=Platform.LINUX),
    )
    talk(sample, sample.open("/srv/work/app"), "new")
    give_blobs(sample.database, "new", "subject")
    run("archive", stored, "--data", other)
    run("prune", "--chat", "new", "--archive", stored, "--data", other, "--yes")
    assert run.json("verify", stored)["ok"]
    assert before.items() <= chat_rows(stored / "User/globalStorage/state.vscdb").items()
    assert texts(run, "new", "--data", stored) == ["One", "Two", "Three"]
