"""One verdict, one command, and a line for each project."""

import json
import shutil
from pathlib import Path

import pytest

from cursorkit.sample.builder import put
from cursorkit.system import copying
from tests.commands.migrate.scenes import rename, write
from tests.moves.moving import move, moved, to_another_volume
from tests.support import listed, sql, uri

REMOTE = '[remote "origin"]\n\turl = git@example.com:acme/{}.git\n'


def test_a_healthy_profile_gets_one_line(each_era, run):
    each_era.chat(each_era.project("app"))
    assert run("doctor").output == "Found no problems in 1 chat.\n"


@pytest.fixture
def reorganised(sample, home):
    """Three projects were renamed, and one went to another volume."""
    for name in ("a", "b", "c", "far"):
        workspace = sample.project(f"code/{name}")
        sample.chat(workspace), sample.chat(workspace, "Second")
    for name in "abc":
        rename(home / "code" / name, home / "code" / f"{name}2")
    to_another_volume(home / "code/far", home / "code/old/far")


def test_a_reorganisation_gets_one_command(reorganised, run):
    first, *projects = run("doctor", code=4).stdout.splitlines()
    assert first == (
        "Nothing is lost. 4 projects moved: 3 certain, 1 needs your answer. Run: cursorkit repair"
    )
    assert sorted(each.split()[0] for each in projects) == ["certain"] * 3 + ["likely"]
    assert run.json("doctor", code=4)["next"] == "cursorkit repair"


def test_log_and_undo_speak_of_the_whole_repair(reorganised, run):
    run("repair", "--yes")
    assert run.json("log")["operations"][0]["summary"] == "Move 6 chats of 3 projects."
    first = run("undo", "--yes").stdout.splitlines()[0]
    assert first == "Undo operation 1. It takes back this: Move 6 chats of 3 projects."


def test_damage_is_never_called_nothing_lost(sample, run):
    chat = sample.chat(sample.project("app"))
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE instr(key, ?)", chat)
    assert run.json("doctor", code=4)["verdict"].startswith("1 chat is missing.")


@pytest.mark.parametrize("which", ["global", "workspace"])
def test_a_busy_database_is_not_damaged(each_era, run, monkeypatch, which):
    sample = each_era
    workspace, copy = sample.project("app"), copying.copy_file
    sample.chat(workspace)
    busy, writes = sample.database if which == "global" else workspace.database, iter(range(99))

    def copy_while_writing(source, target, **options):
        copy(source, target, **options)
        if source == busy:
            put(busy, "ItemTable", {f"written{next(writes)}": "x" * 9000})

    monkeypatch.setattr(copying, "copy_file", copy_while_writing)
    document = run.json("doctor", code=3)
    assert [each["kind"] for each in document["findings"]] == ["busy"]
    assert "recover" not in json.dumps(document)
    assert "unreadable" not in " ".join(document["warnings"])


def test_a_folder_that_only_the_cli_used_is_missed_and_found(sample, home, run):
    folder = write(home / "code/tools/main.py", "").parent
    sample.cli_chat(sample.open(folder).location, "cli")
    shutil.rmtree(sample.storage)
    rename(folder, home / "code/kit")
    assert run.json("doctor", code=4)["findings"][0]["old"].lower() == str(folder).lower()
    rename(home / "code/kit", home / "code/old/tools")
    (finding,) = run.json("doctor", code=4)["findings"]
    run("migrate", finding["old"], finding["new"], "--yes")
    assert run.json("chats")["conversations"][0]["location"] == finding["new"]
    run("doctor")


def container(source):
    address = json.dumps({"hostPath": str(source)}).encode().hex()
    return f"vscode-remote://dev-container+{address}/workspaces/app"


def test_a_container_that_was_made_again_is_offered(sample, home, run, monkeypatch):
    chat = sample.chat(sample.open(container(home / "gone")))
    new = sample.open(container(home / "here"))
    assert [each[2] for each in moved(run)] == ["likely"]
    assert run.json("repair", "--yes")["chats"] == []
    monkeypatch.setattr("cursorkit.cli.writing.can_ask", lambda: True)
    run("repair", input="y\ny\n")
    assert listed(sample.data, new.id) == {chat}
    run("doctor")


def test_two_projects_with_one_path_in_their_containers_are_left_alone(sample, home, run):
    (home / "first").mkdir()
    sample.chat(sample.open(container(home / "first")))
    sample.open(container(home / "second"))
    run("doctor")


@pytest.mark.parametrize(
    ("remote", "is_saved", "confidence"),
    [
        ("app", False, "certain"),
        (None, True, "certain"),
        ("other", False, "likely"),
        (None, False, "likely"),
    ],
)
def test_a_fresh_clone_is_known_by_its_remote_or_by_local_history(
    sample, home, run, remote, is_saved, confidence
):
    workspace, app = sample.project("code/app"), home / "code/app"
    sample.chat(workspace)
    tracked = {"example.com/acme/app": {"localPath": uri(app)}}
    put(sample.database, "ItemTable", {"repositoryTracker.paths": tracked})
    text, history = "def total(cart): return sum(cart)", sample.data / "User/History/1a2b"
    write(app / "main.py", text)
    write(history / "Ab3x.py", text if is_saved else text.upper())
    entries = [{"id": "Ab3x.py", "timestamp": 1700000000000}]
    write(history / "entries.json", {"resource": uri(app / "main.py"), "entries": entries})
    to_another_volume(app, home / "code/clone")
    rename(home / "code/clone", app)
    if remote:
        write(app / ".git/config", REMOTE.format(remote))
    assert moved(run) == [move(app, app, confidence)]


def test_a_folder_that_was_set_aside_for_a_fresh_clone_is_asked_about(
    sample, home, run, monkeypatch
):
    chat = sample.chat(sample.project("code/app"))
    rename(home / "code/app", home / "code/app.old")
    sample.project("code/app")
    found = run.json("doctor", code=4)["findings"]
    assert [(Path(each["new"]).name, each["confidence"]) for each in found] == [
        ("app", "likely"),
        ("app.old", "likely"),
    ]
    monkeypatch.chdir(home / "code/app")
    run("migrate", "--yes")
    assert listed(sample.data, home / "code/app") == {chat}


def test_a_deleted_project_does_not_claim_the_folder_of_anothers_name(sample, home, run):
    for name in ("kept", "deleted"):
        sample.chat(sample.project(f"code/{name}"))
    shutil.copytree(home / "code/kept", home / "work/kept")
    shutil.rmtree(home / "code")
    found = run.json("doctor", code=4)["findings"]
    assert [(each["kind"], Path(each["old"]).name) for each in found] == [
        ("moved", "kept"),
        ("missing", "deleted"),
    ]
