"""Names, choices and times are taken as people type them, and the first screen gives the answer."""

import json
import platform
import runpy
import shutil
import sqlite3
import sys
from contextlib import closing
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from cursorkit.sample.builder import assistant, tool, user
from cursorkit.sources import running
from cursorkit.sources.locate import locate
from cursorkit.system import files, host
from tests.change.running_editor import cursor, until
from tests.support import ROOT, linux_only, listed, posix_only

CART = "0a1b2c3d-1111-4111-8111-111111111111"
TOKEN = "ghp_" + "Zq8xW3vN5bM7cK1jH4gF6dS9aP2oI0uYtRe5"


@pytest.fixture
def chats(sample, home):
    app, shop = sample.project("code/app"), sample.project("work/shop")
    edit = tool("write", {"file_path": str(home / "code/app/cart.py"), "contents": "x"}, {})
    turns = [user("Fix the total"), edit, assistant(f"Step one {TOKEN}"), user("Go on")]
    sample.chat(app, "Fix the cart", [*turns, assistant("All done")], chat_id=CART)
    said = [user("Add exponential backoff to the uploads"), assistant("I receive timeouts")]
    sample.chat(shop, "Retry uploads", said, chat_id="retry")


def ids(run, *arguments):
    return [each["id"] for each in run.json("chats", *arguments)["conversations"]]


@pytest.mark.parametrize(
    ("arguments", "start"),
    [(["--format", "CSV"], "id,title"), (["--format", "md"], "| Chat |")],
)
def test_a_format_in_any_case_or_by_its_suffix(chats, run, arguments, start):
    assert run("chats", *arguments).stdout.startswith(start)


def test_states_ids_and_projects(chats, run):
    assert ids(run, "--state", "Deleted") == []
    assert ids(run, "--chat", CART.upper()) == ids(run, "--chat", "0A1B") == [CART]
    assert ids(run, "--workspace", "app") == ids(run, "--workspace", "APP") == [CART]
    assert ids(run, "--chat", "last") == ids(run, "--limit", "1") == ["retry"]
    assert run.json("chats", "--limit", "1")["past_limit"] == 1


def test_a_name_that_two_projects_have_is_refused(chats, sample, run):
    sample.chat(sample.project("old/app"))
    assert "2 projects are named 'app'" in run("chats", "--workspace", "app", code=1).stderr


def test_commands_that_remove_nothing_take_a_part_of_a_title(chats, sample, run, home):
    run("copy", "uploads", "--to", "app", "--yes")
    run("attach", "cart", "--to", "shop", "--yes")
    assert listed(sample.data, home / "work/shop") == {CART, "retry"}
    assert len(listed(sample.data, home / "code/app")) == 1


def test_a_word_that_begins_one_id_and_titles_another_chat_is_ambiguous(chats, sample, run, vault):
    sample.chat(sample.project("api"), "0a1", [user("Why?")], chat_id="titled")
    assert "fits 2 chats" in run("show", "0a1", code=1).stderr
    run("prune", "--chat", "0a1", "--archive", vault, "--yes")
    assert set(ids(run)) == {CART, "retry"}


def test_not_even_a_long_start_of_an_id_beats_a_whole_title(chats, sample, run):
    sample.chat(sample.project("api"), CART[:8], [user("Why?")], chat_id="titled")
    assert "fits 2 chats" in run("prune", "--chat", CART[:8], "--no-archive", "-y", code=1).stderr


def test_last_is_refused_where_a_workspace_adds_chats(chats, run, home, vault):
    run("archive", vault)
    run("copy", "last", "--workspace", "app", "--to", home / "work/shop", "--yes", code=2)
    run("import", vault, "--chat", "last", "--workspace", "app", "--yes", code=2)


def test_an_end_that_was_put_in_the_past_is_spelled_out(chats, run):
    tomorrow = f"{datetime.now() + timedelta(days=1):%A}"
    assert "--until is read as" in run("chats", "--until", tomorrow).stderr
    assert run("chats", "--until", "2026-01-31").stderr == ""


def test_last_is_the_last_of_the_chosen_project(chats, run):
    assert ids(run, "--chat", "last", "--workspace", "app") == [CART]
    assert ids(run, "--chat", "last", "--workspace", "shop") == ["retry"]


@pytest.mark.parametrize("title", ["", " "])
def test_a_blank_title_prunes_nothing(chats, run, title):
    run("prune", "--title", title, "--older-than", "1d", "--no-archive", "--yes", code=2)
    assert len(ids(run)) == 2


@pytest.mark.parametrize(
    "name", [["--chat", "cart"], ["--chat", "last"], ["--chat", CART[:7]], ["--workspace", "app"]]
)
def test_what_removes_data_needs_an_exact_name(chats, run, vault, name):
    run("prune", *name, "--archive", vault, "--yes", code=1)
    assert len(ids(run)) == 2


def test_migrate_takes_the_name_of_a_lost_project_only(chats, sample, run, home):
    assert "is still there" in run("migrate", "app", home / "work/shop", "--yes", code=1).stderr
    store = (home / "code/app").rename(home / "code/store")
    run("migrate", "app", store, "--yes")
    assert listed(sample.data, store) == {CART}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *(("backup", "archive"), ("sync", "import"), ("list", "chats"), ("move", "migrate")),
        *(("delete", "prune"), ("fix", "repair"), ("status", "doctor")),
    ],
)
def test_an_unknown_command_names_the_one_that_does_it(run, typed, meant):
    assert f"cursorkit {meant}: " in run(typed, code=2).stderr


def test_a_bare_inventory_shows_the_key_types_within_one_screen(chats, sample, run):
    for number in range(12):
        sample.chat(sample.project(f"many/{number}"))
    lines = run("inventory").stdout.splitlines()
    assert lines[0].endswith("14 active, 0 empty")
    assert any(line.startswith("bubbleId") and line.endswith("#") for line in lines)
    assert len(lines) <= 24


@posix_only
def test_own_data_is_on_the_local_clock_and_evidence_in_utc(sample, run, pacific_time, tmp_path):
    sample.chat(sample.project("app"), chat_id="one")
    stored = run.json("chats")["conversations"][0]["updated_at"]
    assert stored.startswith("2026-09-21T15:")
    run("snapshot", tmp_path / "evidence")
    own, evidence = run("chats").stdout, run("chats", "--data", tmp_path / "evidence").stdout
    assert "Updated (local)" in own and "2026-09-21 08:" in own
    assert "Updated (UTC)" in evidence and "2026-09-21 15:" in evidence
    assert " PDT" in run("show", "one").stdout
    assert ids(run, "--since", "2026-09-21 10:00") == []
    assert ids(run, "--since", "2026-09-21 10:00", "--data", tmp_path / "evidence") == ["one"]


@pytest.mark.parametrize("age", ["90", "1000", "6m"])
def test_prune_names_the_ambiguity_of_an_age(chats, run, vault, age):
    assert "ambiguous" in run("prune", "--older-than", age, "--archive", vault, code=2).stderr


class TestAVagueMemory:
    def closest(self, run, *words):
        document = run.json("search", *words)
        assert document["matches"] == []
        return {chat["conversation_id"]: chat["words"] for chat in document["closest"]}

    def test_the_chats_with_the_most_words(self, chats, run):
        assert self.closest(run, "backoff", "uploads", "cart") == {"retry": ["backoff", "uploads"]}
        assert self.closest(run, "uploads backoff") == {"retry": ["uploads", "backoff"]}
        assert "hold the most words (2)" in run("search", "backoff", "uploads", "cart").stdout

    @pytest.mark.parametrize("typed", ["recieve", "exponental", "backofff", "bakkoff"])
    def test_a_word_that_is_nowhere_may_be_misspelled(self, chats, run, typed):
        assert self.closest(run, typed) == {"retry": [typed]}
        assert f"No chat has '{typed}', so near spellings count." in run("search", typed).stdout

    def test_nothing_near_is_no_match(self, chats, run):
        assert run("search", "zebra").stdout.startswith("No match.\n")
        assert self.closest(run, "--regex", "recieve") == {}

    def test_a_match_costs_no_second_search(self, chats, run, monkeypatch):
        monkeypatch.delattr("cursorkit.commands.search.job._closest_chats")
        assert run.json("search", "backoff")["matches"]


class TestHandingOver:
    @pytest.mark.parametrize(
        "command", [["show", "cart", "--format", "markdown"], ["export", "-", "--chat", "cart"]]
    )
    def test_the_first_prompt_the_files_and_the_end(self, chats, run, command, tmp_path):
        whole = run(*command).stdout
        assert whole.startswith("# Fix the cart\n") and "Step one" in whole
        short = run(*command, "--tail", "2").stdout
        pieces = ["Fix the total", "2 messages are left out", "edited  ", "Go on", "All done"]
        assert sorted(pieces, key=short.index) == pieces
        assert "cart.py" in short and "Step one" not in short
        assert TOKEN not in run(*command, "--redact").stdout
        assert not (tmp_path / "-").exists()

    def test_json_on_stdout(self, chats, run):
        document = json.loads(run("export", "-", "--chat", "last", "--format", "json").stdout)
        assert document["conversation"]["id"] == "retry"

    def test_a_files_name_gives_one_file(self, chats, run, tmp_path):
        note = tmp_path / "note.md"
        for _ in range(2):
            assert len(run.json("export", note)["files"]) == 2
        assert "# Fix the cart" in note.read_text() and "# Retry uploads" in note.read_text()
        run("export", tmp_path / "one.json", "--chat", "last")
        assert json.loads((tmp_path / "one.json").read_text())["conversation"]["id"] == "retry"
        assert "holds one chat" in run("export", tmp_path / "all.html", code=2).stderr

    def test_no_other_file_is_overwritten(self, chats, run, tmp_path):
        note = tmp_path / "note.md"
        run("export", note, "--chat", "cart")
        assert "holds other chats" in run("export", note, "--chat", "last", code=1).stderr
        note.write_text(edited := note.read_text() + "My notes")
        run("export", note, "--chat", "cart", code=1)
        assert note.read_text() == edited

    @pytest.mark.parametrize("command", ["report", "export"])
    def test_a_pdf_is_refused_with_the_way_to_one(self, chats, run, tmp_path, command):
        assert "print" in run(command, tmp_path / "r.pdf", code=2).stderr
        assert not (tmp_path / "r.pdf").exists()


def test_migrate_in_a_new_worktree_offers_copy(chats, run, home, monkeypatch):
    (worktree := home / "code/feature").mkdir()
    (worktree / ".git").write_text(f"gitdir: {home / 'code/app/.git/worktrees/feature'}\n")
    monkeypatch.chdir(worktree)
    error = run("migrate", code=1).stderr
    assert "cursorkit copy --workspace " in error and error.rstrip().endswith("feature")


class TestWaitingForCursor:
    def until_done(self, run, changes):
        statuses = ["applied"] * changes
        until(lambda: [each["status"] for each in run.json("log")["operations"]] == statuses)

    def test_two_renames_both_wait(self, chats, sample, run, home):
        with cursor(sample):
            for old, new in (("code/app", "code/store"), ("work/shop", "work/mall")):
                run("migrate", home / old, (home / old).rename(home / new), "--on-quit")
            assert [each["status"] for each in run.json("log")["operations"]] == ["waiting"] * 2
        self.until_done(run, 2)
        assert listed(sample.data, home / "code/store") == {CART}
        assert listed(sample.data, home / "work/mall") == {"retry"}

    def test_a_second_rename_of_one_folder_replaces_the_first(self, chats, sample, run, home):
        app = home / "code/app"
        with cursor(sample):
            run("migrate", app, store := app.rename(home / "code/store"), "--on-quit")
            run("migrate", app, store.rename(home / "code/mall"), "--on-quit")
        self.until_done(run, 1)
        assert listed(sample.data, home / "code/mall") == {CART}

    def test_last_means_the_chat_that_was_confirmed(self, chats, sample, run, home, monkeypatch):
        started = []
        monkeypatch.setattr("cursorkit.cli.writing.find_running_cursor", lambda layout: "running")
        monkeypatch.setattr(
            "cursorkit.cli.writing._apply_when_cursor_quits",
            lambda *given: started.append(given[-1]),
        )
        run("attach", "last", "--to", "app", "--on-quit")
        assert started[0].keywords["chats"] == ["retry"]

    @linux_only
    def test_a_failure_to_reopen_is_in_the_log(self, chats, sample, run, home, monkeypatch):
        image = home / "Cursor-3.0.AppImage"
        image.write_text("#!/bin/sh\nexit 7\n")
        image.chmod(0o755)
        monkeypatch.setenv("APPIMAGE", str(image))
        with cursor(sample):
            run("attach", "cart", "--to", "shop", "--on-quit", "--reopen")
        assert run.json("log")["operations"][0]["summary"].endswith("ended with exit code 7.")


@linux_only
def test_the_command_line_agents_shim_is_no_launcher(tmp_path, monkeypatch):
    scripts = {
        "shim": 'exec "$HOME/.local/bin/cursor-agent" "$@"',
        "real": "ELECTRON_RUN_AS_NODE=1",
    }
    for name, script in scripts.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "cursor").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name / "cursor").chmod(0o755)
    monkeypatch.setattr(running, "_LINUX_LAUNCHERS", ())
    monkeypatch.setenv("PATH", str(tmp_path / "shim"))
    assert running.find_launcher() is None
    monkeypatch.setenv("PATH", f"{tmp_path / 'shim'}:{tmp_path / 'real'}")
    assert running.find_launcher() == tmp_path / "real/cursor"


@linux_only
def test_in_the_appimages_terminal_python_is_started(chats, sample, run, home, monkeypatch):
    with cursor(sample):
        monkeypatch.setattr(sys, "executable", str(home / "Cursor-3.0-x86_64.AppImage"))
        assert host.python_program().startswith(f"{sys.prefix}/bin/python")
        run("attach", "cart", "--to", "shop", "--on-quit")
    assert CART in listed(sample.data, home / "work/shop")


def test_a_portable_vs_code_is_not_taken_for_cursor(chats, sample, tmp_path, monkeypatch):
    database = tmp_path / "data/user-data/User/globalStorage/state.vscdb"
    database.parent.mkdir(parents=True)
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("CREATE TABLE ItemTable (key TEXT UNIQUE, value BLOB)")
    monkeypatch.setenv("VSCODE_PORTABLE", str(tmp_path / "data"))
    assert locate().global_database == sample.database
    shutil.copyfile(sample.database, database)
    assert locate().global_database == database


def test_a_long_windows_path_is_listed_by_its_prefixed_name(monkeypatch):
    class Folder:
        def __fspath__(self):
            return "\\\\?\\C:\\long"

        def __truediv__(self, name):
            return name

    asked = []
    system = SimpleNamespace(listdir=lambda path: asked.append(path.__fspath__()) or ["a"])
    monkeypatch.setattr(files, "os", system)
    assert list(files._LongPath.iterdir(Folder())) == ["a"]
    assert asked == ["\\\\?\\C:\\long"]


@linux_only
@pytest.mark.parametrize(("library", "needs_re2"), [("glibc", True), ("musl", False), ("", False)])
def test_on_alpine_nothing_needs_a_compiler(monkeypatch, library, needs_re2):
    interface = SimpleNamespace(BuildHookInterface=object)
    monkeypatch.setitem(sys.modules, "hatchling.builders.hooks.plugin.interface", interface)
    monkeypatch.setattr(platform, "libc_ver", lambda: (library, ""))
    build = {"dependencies": []}
    runpy.run_path(ROOT / "hatch_build.py")["LinuxDependencies"]().initialize("standard", build)
    assert any("google-re2" in each for each in build["dependencies"]) is needs_re2
