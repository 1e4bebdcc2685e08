import os

import pytest

from cursorkit.commands.files import restoring as destination
from tests.commands.files.recording import FOLDER, PATH, iso, sha
from tests.homes import write
from tests.support import file_bytes, posix_only, sql


@pytest.fixture
def story(data):
    with data.chat() as chat:
        chat.edit("mine\n", "ruined\n")  # at second 10
        chat.edit("", "new\n", "src/new.py")
        chat.read("notes\n", f"{FOLDER}/notes.md")
        chat.tool("delete_file", {"relativeWorkspacePath": "notes.md"})  # 40
        chat.read("half", f"{FOLDER}/half.txt", totalLinesInFile=9)
        chat.tool("apply_patch", {"relativeWorkspacePath": "patched.txt"})
        chat.tool("search_replace", {"file_path": PATH, "new_string": "bit"})  # 70


def tree(directory):
    return {name: data.decode() for name, data in file_bytes(directory).items() if data is not None}


def test_a_folder_gets_each_newest_text_and_a_list_of_the_rest(story, data, run, tmp_path):
    before = file_bytes(data.root)
    done = run.json("restore", FOLDER, "--version", "newest", "--to", "out")
    assert tree(tmp_path / "out") == {
        "a.txt": "ruined\n",
        "notes.md": "notes\n",
        "src/new.py": "new\n",
    }
    first = done["written"][0]
    assert (first["path"], first["version"]) == (str(tmp_path / "out/a.txt"), sha("ruined\n")[:12])
    assert "1 later edit" in first["cautions"][0]
    omitted = {each["name"]: each["kind"] for each in done["omitted"]}
    assert omitted == {"half.txt": "partial", "patched.txt": "no-text"}
    assert file_bytes(data.root) == before


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (5, {"a.txt": "mine\n", "notes.md": "notes\n"}),
        (10, {"a.txt": "ruined\n", "notes.md": "notes\n"}),
        (39, {"a.txt": "ruined\n", "notes.md": "notes\n", "src/new.py": "new\n"}),
        (40, {"a.txt": "ruined\n", "src/new.py": "new\n"}),
    ],
)
def test_a_folder_as_of_a_time(story, run, tmp_path, second, expected):
    run("restore", FOLDER, "--to", "out", "--at", iso(second))
    assert tree(tmp_path / "out") == expected


def test_a_time_between_two_records_takes_the_earlier_and_names_the_later(data, run, tmp_path):
    with data.chat() as chat:
        chat.edit("", "a")
        chat.edit("by hand", "b")
    assert sha("by hand")[:12] in run("restore", PATH, "--to", "out", "--at", iso(15)).stdout
    assert (tmp_path / "out").read_text() == "a"


def test_a_text_found_after_an_unrecorded_edit_is_not_taken_for_the_one_before(data, run):
    with data.chat() as chat:
        chat.tool("search_replace", {"file_path": PATH, "new_string": "bit"})
        chat.read("a bit\n")
    assert "for that time" in run("restore", PATH, "--to", "out", "--at", iso(5), code=1).stderr


def test_a_partial_text_is_printed_and_never_written(story, run, tmp_path):
    path, version = f"{FOLDER}/half.txt", sha("half")[:8]
    assert "partial" in run("restore", path, "--version", version, "--to", "out", code=1).stderr
    assert not (tmp_path / "out").exists()
    shown = run("files", path, "--show", version)
    assert (shown.stdout, "is partial" in shown.stderr) == ("half", True)


def test_no_file_is_overwritten(story, run, tmp_path):
    write(tmp_path / "out/a.txt", "keep")
    write(tmp_path / "out/notes.md", "notes\n")
    assert "never overwrites" in run("restore", PATH, "--to", "out/a.txt", code=1).stderr
    kinds = {e["name"]: e["kind"] for e in run.json("restore", FOLDER, "--to", "out")["omitted"]}
    assert (kinds["a.txt"], kinds["notes.md"]) == ("exists", "already-there")
    assert tree(tmp_path / "out") == {"a.txt": "keep", "notes.md": "notes\n", "src/new.py": "new\n"}


def test_not_even_one_that_appears_at_the_last_moment(story, run, tmp_path, monkeypatch):
    monkeypatch.setattr(destination.disk, "sync", lambda path: write(tmp_path / "out/a", "keep"))
    (tmp_path / "out").mkdir()
    run("restore", PATH, "--to", "out/a", code=1)
    assert tree(tmp_path / "out") == {"a": "keep"}


def test_a_file_system_without_hard_links(story, run, tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    run("restore", PATH, "--to", "out/a")
    assert tree(tmp_path / "out") == {"a": "ruined\n"}


@posix_only
def test_no_stored_path_leads_outside_dest(data, run, tmp_path):
    with data.chat() as chat:
        for name in ("../up", "a/../../up", "linked/x", "dangling", "nul\0", "n" * 300, "f", "f/g"):
            chat.edit("", "x", f"{FOLDER}/{name}")
    data.history({1: "x"}, f"{FOLDER}/%2E%2E/%2E%2E/up")
    outside, out = tmp_path / "deep/outside", tmp_path / "deep/out"
    outside.mkdir(parents=True)
    out.mkdir()
    (out / "linked").symlink_to(outside)
    (out / "dangling").symlink_to(outside / "made")
    done = run.json("restore", FOLDER, "--to", out, code=3)
    assert (tree(tmp_path / "deep"), len(done["omitted"])) == ({"out/f": "x"}, 5)


@pytest.mark.parametrize("name", ["..\\x", "c:x", "NUL", "com1.txt", "a.", "a ", "a:stream"])
def test_names_that_mean_something_else_on_windows(name):
    assert destination.is_plain_name(name, on_windows=False)
    assert not destination.is_plain_name(name, on_windows=True)


def test_nothing_is_written_into_cursors_data(story, data, run):
    assert (
        "inside Cursor's data" in run("restore", PATH, "--to", data.data / "User/a", code=1).stderr
    )
    data.history({1: "{}"}, f"{FOLDER}/.config/Cursor/User/settings.json")
    run("restore", FOLDER, "--to", data.root, code=3)
    assert not (data.data / "User/settings.json").exists()


def test_a_snapshot_has_every_source(story, data, run, versions):
    data.history({100: "saved\n"})
    data.unsaved("unsaved\n", 200)
    data.checkpoint_folder("before\n", "after\n", 300)
    write(data.history({1: "x"}, f"{FOLDER}/my.db") / "Ab3d.db", "no database")
    expected = run.json("files", FOLDER)["versions"]
    run("snapshot", "taken")
    found = run.json("files", FOLDER, "--data", "taken")["versions"]
    assert [(v["id"], v["time"]) for v in found] == [(v["id"], v["time"]) for v in expected]
    assert versions(flags=["--data", "taken"])[:4] == [
        "after\n",
        "before\n",
        "unsaved\n",
        "saved\n",
    ]


def test_the_output_of_recover(story, data, run, tmp_path):
    with data.database.open("r+b") as file:
        file.write(bytes(100))
    run("recover", "salvaged", "--data", data.database)
    run("restore", PATH, "--to", "out", "--at", iso(5), "--data", "salvaged")
    assert (tmp_path / "out").read_text() == "mine\n"


def test_local_history_is_there_when_the_database_is_ruined(data, run, tmp_path):
    data.history({1: "saved"})
    sql(data.database, "DROP TABLE ItemTable")
    write(data.database, "ruined" * 100)
    run("restore", PATH, "--to", "out", code=3)
    assert (tmp_path / "out").read_text() == "saved"
