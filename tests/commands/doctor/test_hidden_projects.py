"""`doctor` finds each project where it really is, and says why Cursor hides its chats."""

import os

from cursorkit.paths.location import Platform
from cursorkit.sample.builder import SampleHome, put
from tests.support import listed


def moves(run):
    found = run.json("doctor", code=4)["findings"]
    return {each["old"]: each["new"] for each in found if each["kind"] == "moved"}


def test_a_project_under_a_folder_with_a_system_folders_name_is_found(sample, home, run):
    sample.chat(sample.project("code/app"))
    (home / "dev").mkdir()
    (home / "code/app").rename(home / "dev/app")
    assert moves(run) == {str(home / "code/app"): str(home / "dev/app")}


def test_each_project_of_a_parent_that_was_split_has_its_own_destination(sample, home, run):
    parents = {"a": "work", "b": "work", "c": "play", "d": "play"}
    for name in parents:
        sample.chat(sample.project(f"code/{name}"))
    for name, parent in parents.items():
        (home / parent).mkdir(exist_ok=True)
        (home / "code" / name).rename(home / parent / name)
    (home / "code").rmdir()
    assert run("doctor", code=4).stdout.startswith("Nothing is lost. 4 projects moved.")
    assert moves(run) == {str(home / "code" / n): str(home / p / n) for n, p in parents.items()}


def test_another_users_folder_is_not_offered_for_a_project_of_an_earlier_home(sample, home, run):
    sample.chat(sample.open(str(home.parent / "earlier/code/app")))
    (home.parent / "stranger/code/app").mkdir(parents=True)
    (home.parent / "stranger/code/app/main.py").touch()
    os.chdir(home)
    assert moves(run) == {}


def test_a_project_that_was_removed_from_the_agents_window_is_named(sample, run):
    app = sample.project("app")
    sample.chat(app)
    removed = [{"id": f"workspace:{app.id}", "workspaceIdentifier": {"id": app.id}}]
    put(sample.database, "ItemTable", {"cursor/glass.removedProjects": removed})
    assert "was removed from the Agents window, which hides its 1 chat" in run("doctor").stdout


def test_chats_under_the_older_spelling_of_an_ssh_host_can_follow(sample, run):
    encoded = b'{"hostName":"box"}'.hex()
    old, new = (sample.open(f"vscode-remote://ssh-remote%2B{n}/srv/app") for n in ("box", encoded))
    chat = sample.chat(old)
    for entry in (*old.directory.iterdir(), old.directory):
        os.utime(entry, (1_700_000_000, 1_700_000_000))
    assert run.json("doctor", code=4)["next"] == f"cursorkit migrate {old.id} {new.id}"
    run("migrate", old.id, new.id, "--yes")
    assert listed(sample.data, new.id) == {chat}
    run("doctor")


def test_doctor_and_migrate_count_the_same_chats(sample, home, run):
    app = sample.project("app")
    sample.chat(app)
    sample.chat(app, "", [])
    (home / "app").rename(home / "shop")
    (finding,) = run.json("doctor", code=4)["findings"]
    preview = run.json("migrate", home / "app", home / "shop", "--dry-run")
    assert preview["summary"][0].startswith(f"Move {finding['chats']} chat")


def test_an_import_has_one_note_for_all_unmapped_projects(sample, run, tmp_path):
    laptop = SampleHome(tmp_path / "laptop", platform=Platform.MACOS)
    for number in range(9):
        laptop.chat(laptop.open(f"/Users/me/p{number}"), f"Chat {number}")
    notes = run.json("import", laptop.home, "--dry-run")["notes"]
    assert len([note for note in notes if "no window will list" in note]) == 1
