import os
import shutil

import pytest

from cursorkit.cli import writing
from cursorkit.moves.candidates import Walker
from cursorkit.paths.location import Platform
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome, put
from cursorkit.system import host
from tests.moves.moving import move, moved, to_another_volume
from tests.support import contents, file_bytes, listed, posix_only


@pytest.mark.parametrize("reopened", [False, True])
def test_repair_restores_a_renamed_folder(each_era, home, run, reopened):
    app = each_era.project("code/app")
    chats = {each_era.chat(app), each_era.chat(app, "Second")}
    shop = (home / "code/app").rename(home / "code/shop")
    if reopened:
        chats.add(each_era.chat(each_era.open(shop), "After the rename"))
    before, untouched = contents(home), file_bytes(home)
    assert moved(run) == [move(home / "code/app", shop, "certain")]
    assert file_bytes(home) == untouched
    run("repair", "--yes")
    assert listed(each_era.data, shop) == chats
    assert run.json("doctor")["findings"] == []
    run("undo", "--yes")
    assert contents(home) == before


def test_projects_that_moved_together_are_one_move(each_era, home, run):
    chats = {name: each_era.chat(each_era.project(f"code/{name}")) for name in ("a", "b", "x/c")}
    (home / "archive").mkdir()
    work = (home / "code").rename(home / "archive/work")
    assert moved(run) == [move(home / "code", work, "certain")]
    assert len(run.json("repair", "--yes")["chats"]) == 3
    for name, chat in chats.items():
        assert listed(each_era.data, work / name) == {chat}
    assert len(run.json("log")["operations"]) == 1


def test_two_folders_that_swapped_names_each_get_their_chats(each_era, home, run):
    first, second = (each_era.chat(each_era.project(f"code/{name}"), name) for name in "ab")
    code = home / "code"
    (
        (code / "a").rename(code / "t"),
        (code / "b").rename(code / "a"),
        (code / "t").rename(code / "b"),
    )
    run("repair", "--yes")
    assert (listed(each_era.data, code / "b"), listed(each_era.data, code / "a")) == (
        {first},
        {second},
    )


def test_a_project_that_left_its_parent_is_not_taken_along(sample, home, run):
    outer = sample.chat(sample.project("code/app"))
    inner = sample.chat(sample.project("code/app/lib"))
    (home / "code/app/lib").rename(home / "code/library")
    (home / "code/app/lib").mkdir()
    (home / "code/app").rename(home / "code/shop")
    run("repair", "--yes")
    assert listed(sample.data, home / "code/shop") == {outer}
    assert listed(sample.data, home / "code/library") == {inner}


def test_a_folder_renamed_twice_gets_the_chats_of_both_names(each_era, home, run):
    first = each_era.chat(each_era.project("code/a"))
    second = each_era.chat(each_era.open((home / "code/a").rename(home / "code/b")), "Second")
    (home / "code/b").rename(home / "code/c")
    run("repair", "--yes")
    assert listed(each_era.data, home / "code/c") == {first, second}


def test_a_workspace_file_follows_its_folder(sample, home, run):
    sample.project("code/app")
    (home / "code/app/app.code-workspace").write_text('{"folders": [{"path": "."}]}')
    chat = sample.chat(sample.open(home / "code/app/app.code-workspace"))
    shop = (home / "code/app").rename(home / "code/shop")
    assert moved(run) == [move(home / "code/app", shop, "certain")]
    run("repair", "--yes")
    assert listed(sample.data, sample.open(shop / "app.code-workspace").id) == {chat}


@pytest.mark.parametrize("cited", ["main.py", "README.md"])
def test_a_reused_inode_is_never_certain(sample, home, run, monkeypatch, cited):
    app = sample.project("code/app")
    sample.chat(
        app, "Chat", [rows.tool("read_file", {"targetFile": str(home / "code/app" / cited)})]
    )
    # The same inode or birth time, and nothing else of the project.
    unrelated = (home / "code/app").rename(home / "code/photos")
    (unrelated / "main.py").rename(unrelated / "README.md")
    assert moved(run) == [move(home / "code/app", unrelated, "likely")]
    before = contents(home)
    assert "only likely" in run("repair", "--yes").stdout
    assert contents(home) == before
    if cited == "main.py":
        monkeypatch.chdir(unrelated)
        assert "not certain" in run("migrate", "--yes", code=1).stderr
        assert contents(home) == before


def test_a_move_across_volumes_is_likely_and_needs_a_yes(sample, home, run, monkeypatch):
    chat = sample.chat(sample.project("code/app"))
    to_another_volume(home / "code/app", home / "disk/app")
    (finding,) = run.json("doctor", code=4)["findings"]
    assert (finding["confidence"], finding["chats"]) == ("likely", 1)
    assert finding["evidence"] == [
        "it has the same name",
        "it holds 1 of 1 files that the chats cite (main.py)",
    ]
    monkeypatch.setattr(writing, "can_ask", lambda: True)
    run("repair", input="y\ny\n")
    assert listed(sample.data, home / "disk/app") == {chat}


def test_the_git_remote_is_evidence_and_its_password_is_not_shown(sample, home, run):
    app = sample.project("code/app")
    sample.chat(app, "Chat", [rows.user("hello")])
    tracked = {"example.com/acme/app": {"localPath": app.location.uri()}}
    put(sample.database, "ItemTable", {"repositoryTracker.paths": tracked})
    (home / "code/store/.git").mkdir(parents=True)
    config = '[remote "origin"]\n\turl = https://me:hunter2@example.com/acme/app.git\n'
    (home / "code/store/.git/config").write_text(config)
    shutil.rmtree(home / "code/app")
    output = run("doctor", "--verbose", code=4).stdout
    assert "same git remote, example.com/acme/app" in output
    assert "hunter2" not in output


def test_a_fresh_clone_at_the_same_path_is_a_move(each_era, home, run, monkeypatch):
    chat = each_era.chat(each_era.project("code/app"))
    to_another_volume(home / "code/app", home / "code/clone")
    app = (home / "code/clone").rename(home / "code/app")
    assert moved(run) == [move(app, app, "likely")]
    monkeypatch.chdir(app)
    run("migrate", "--yes")
    assert listed(each_era.data, app) == {chat}


def test_search_finds_a_folder_that_is_far_away(sample, home, run, tmp_path):
    sample.chat(sample.project("code/app"))
    (tmp_path / "far/a/b/c/d").mkdir(parents=True)
    shop = (home / "code/app").rename(tmp_path / "far/a/b/c/d/shop")
    (finding,) = run.json("doctor", code=4)["findings"]
    assert finding["kind"] == "missing"
    assert "--search" in finding["fix"]
    assert moved(run, "--search", tmp_path / "far") == [move(home / "code/app", shop, "certain")]
    assert "not a folder" in run("doctor", "--search", tmp_path / "nowhere", code=1).stderr


@posix_only
def test_the_walk_survives_loops_and_skips_dependencies(tmp_path, monkeypatch):
    root = tmp_path / "tree"
    for name in ("a/b", "node_modules/pkg", ".cache/x", "locked/inner"):
        (root / name).mkdir(parents=True)
    (root / "a/loop").symlink_to(root)
    (root / "a/self").symlink_to(root / "a/self")
    scandir = os.scandir

    def refuse_locked(path):
        if str(path).endswith("locked"):
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_locked)
    seen = {os.path.relpath(folder.path, root) for folder in Walker().walk(str(root), 9, 100)}
    assert seen == {".", "a", "a/b", "a/loop", "node_modules", ".cache", "locked"}
    walker = Walker()
    assert len(list(walker.walk(str(root), 9, 3))) == 3
    assert walker.was_cut_short == [str(root)]


def test_data_from_another_machine_gets_no_claim(tmp_path, home, run):
    other = Platform.WINDOWS if host.platform() is Platform.MACOS else Platform.MACOS
    foreign = SampleHome(tmp_path / "foreign", platform=other)
    foreign.chat(foreign.open("c:/code/app" if other is Platform.WINDOWS else "/Users/me/app"))
    diagnosis = run.json("doctor", "--data", foreign.home, "--search", home)
    assert diagnosis["findings"] == []
    assert any("another machine" in note for note in diagnosis["notes"])
    assert "another machine" in run("migrate", "--data", foreign.home, code=1).stderr


@pytest.mark.parametrize("inside", ["shop", "shop/src"])
def test_migrate_with_no_arguments(each_era, home, run, monkeypatch, inside):
    chat = each_era.chat(each_era.project("code/app"))
    other = each_era.chat(each_era.project("code/api"))
    (home / "code/app/src").mkdir()
    (home / "code/app").rename(home / "code/shop")
    (home / "code/api").rename(home / "code/server")
    monkeypatch.chdir(home / "code" / inside)
    assert [each["id"] for each in run.json("migrate", "--yes")["chats"]] == [chat]
    assert listed(each_era.data, home / "code/shop") == {chat}
    assert other not in listed(each_era.data, home / "code/server")
    assert "already migrated" in run("migrate", "--yes").stdout


def test_several_candidates_are_a_numbered_choice(sample, home, run, monkeypatch):
    chats = [sample.chat(sample.project(f"{parent}/app"), parent) for parent in ("one", "two")]
    shutil.copytree(home / "one/app", home / "app")
    shutil.rmtree(home / "one/app"), shutil.rmtree(home / "two/app")
    monkeypatch.chdir(home / "app")
    before = contents(home)
    refusal = run("migrate", "--yes", code=1).stderr
    assert contents(home) == before
    second = next(line for line in refusal.splitlines() if line.startswith("  2. "))
    monkeypatch.setattr(writing, "can_ask", lambda: True)
    run("migrate", input="2\ny\n")
    assert listed(sample.data, home / "app") == {chats[f"two{os.sep}app" in second]}


def test_no_arguments_with_nothing_stranded_is_a_failure(sample, home, run, monkeypatch):
    sample.chat(sample.project("code/app"))
    monkeypatch.chdir(home / "code/app")
    assert "No stranded chats" in run("migrate", "--yes", code=1).stderr
