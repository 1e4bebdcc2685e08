"""`restore` gets a file back with no version named, in its own place, and on a remote host."""

import hashlib
import json
import os

import pytest

from cursorkit.sample.builder import put, tool, user
from tests.support import posix_only, sql

NOTICE = "<system_notification>A task ended.</system_notification>"


@pytest.fixture
def app(sample, home):
    sample.workspace = sample.project("app")
    return home / "app"


def edit(sample, file, before, after, **members):
    names = []
    for text in (before, after):
        names.append(f"composer.content.{hashlib.sha256(text.encode()).hexdigest()}")
        put(sample.database, "cursorDiskKV", {names[-1]: text})
    file.write_text(after)
    result = dict(zip(("beforeContentId", "afterContentId"), names, strict=True))
    return tool("edit_file_v2", {"relativeWorkspacePath": str(file)}, result, **members)


@pytest.fixture
def ruined(sample, app):
    """The first prompt did good work on two files, and the second ruined one in two edits."""
    cart, tax = app / "cart.py", app / "tax.py"
    messages = [
        *(user("Build it"), edit(sample, cart, "first", "good"), edit(sample, tax, "old", "new")),
        *(user("Tidy up"), edit(sample, cart, "good", "half")),
        *(user(NOTICE, isSimulatedMsg=True), edit(sample, cart, "half", "ruined")),
    ]
    sample.chat(sample.workspace, "Work", messages, chat_id="work")
    return cart


def test_the_default_is_the_text_from_before_the_last_real_prompt(ruined, run, tmp_path):
    run("restore", ruined, "--to", tmp_path / "x")
    assert (tmp_path / "x").read_text() == "good"
    run("restore", ruined, "--version", "newest", "--to", tmp_path / "y")
    assert (tmp_path / "y").read_text() == "ruined"


def test_an_injected_message_is_no_prompt_for_any_command(ruined, run):
    prompts = [each for each in run.json("timeline")["events"] if each["kind"] == "prompt"]
    assert len(prompts) == 2
    assert NOTICE not in run("show", "work", "--dialogue").stdout
    roles = {each["text"]: each["role"] for each in run.json("show", "work")["messages"]}
    assert roles[NOTICE] == "system"


def test_a_file_that_the_user_deleted_gets_its_newest_text(ruined, run, app):
    (app / "tax.py").unlink()
    run("restore", app / "tax.py", "--in-place")
    assert (app / "tax.py").read_text() == "new"


def test_in_place_keeps_each_present_file_beside_it(ruined, run, app):
    [written] = run.json("restore", ruined, "--in-place")["written"]
    assert (ruined.read_text(), written["kept"]) == ("good", str(app / "cart.py.before-restore"))
    assert "there already" in run("restore", ruined, "--in-place", code=1).stderr
    ruined.write_text("my own work")
    run("restore", ruined, "--in-place")
    kept = {file.name: file.read_text() for file in app.glob("cart.py.*")}
    assert kept == {"cart.py.before-restore": "ruined", "cart.py.before-restore-2": "my own work"}


def test_in_a_folder_only_the_last_prompt_is_taken_back(ruined, run, app, tmp_path):
    run("restore", app, "--to", tmp_path / "copy")
    texts = {file.name: file.read_text() for file in (tmp_path / "copy").glob("[ct]*.py")}
    assert texts == {"cart.py": "good", "tax.py": "new"}
    (app / "tax.py").write_text("edited elsewhere")
    run("restore", app, "--in-place")
    assert (ruined.read_text(), (app / "tax.py").read_text()) == ("good", "edited elsewhere")


def save(root, file, *texts, at=4_000_000_000_000):
    """Adds local history: one save of each text, a minute apart."""
    folder = root / "User/History" / hashlib.sha256(str(file).encode()).hexdigest()[:8]
    folder.mkdir(parents=True)
    entries = [{"id": f"v{n}.py", "timestamp": at + n * 60_000} for n in range(len(texts))]
    for entry, text in zip(entries, texts, strict=True):
        (folder / entry["id"]).write_text(text)
    listing = {"version": 1, "resource": file.as_uri(), "entries": entries}
    (folder / "entries.json").write_text(json.dumps(listing))
    file.write_text(texts[-1])


def test_a_folder_restore_names_its_prompt_and_each_file_that_it_leaves(sample, app, run):
    edits = [edit(sample, app / name, "good", "ruined") for name in ("a", "saved", "gone")]
    made = edit(sample, app / "made", "", "new")
    sample.chat(sample.workspace, "Work", [user("Tidy up"), *edits, made])
    save(sample.data, app / "saved", "ruined, and my own work")
    (app / "gone").unlink()
    result = run.json("restore", app, "--in-place")
    assert (result["prompt"], (app / "a").read_text()) == ("Tidy up", "good")
    left = {each["name"]: each["kind"] for each in result["omitted"]}
    assert left == {"saved": "changed-since", "gone": "changed-since", "made": "did-not-exist"}
    assert "prompt made it" in run("restore", app / "made", "--in-place", code=1).stderr


def shell(command):
    return tool("run_terminal_command_v2", {"command": command}, {"output": ""})


@pytest.mark.parametrize("how", ["rm", "sed", "edit with no text", "deletion with no text"])
def test_good_work_is_not_taken_back_for_what_a_later_prompt_did(sample, app, run, how):
    edits = [edit(sample, app / name, "old", "good") for name in ("a", "b")]
    absent = dict.fromkeys(("beforeContentId", "afterContentId"), "composer.content." + "0" * 64)
    later = {
        "edit with no text": tool("edit_file_v2", {"relativeWorkspacePath": "a"}, absent),
        "deletion with no text": tool("delete_file", {"relativeWorkspacePath": "q"}, {}),
    }.get(how, shell(f"{how} a"))
    sample.chat(sample.workspace, "Work", [user("Build it"), *edits, user("Clean up"), later])
    if how == "rm":
        (app / "a").unlink()
    elif "deletion" not in how:
        (app / "a").write_text("ruined")
    assert "not clear which prompt" in run("restore", app, "--in-place", code=1).stderr
    if "deletion" not in how:
        run("restore", app / "a", "--in-place")
    assert [(app / name).read_text() for name in "ab"] == ["good", "good"]


def test_a_later_command_that_changed_nothing_does_not_hide_the_prompt(sample, app, run):
    ruin = edit(sample, app / "a", "good", "ruined")
    sample.chat(sample.workspace, "Work", [user("Tidy"), ruin, user("Test it"), shell("pytest")])
    run("restore", app, "--in-place")
    assert (app / "a").read_text() == "good"


def test_what_the_prompts_own_commands_may_have_ruined_is_listed(sample, app, run):
    first = [user("Build it"), *(edit(sample, app / name, "old", "good") for name in "acd")]
    last = [user("Tidy"), edit(sample, app / "b", "good", "ruined"), shell("rm a; echo > c")]
    sample.chat(sample.workspace, "Work", [*first, *last])
    (app / "a").unlink()
    (app / "c").write_text("")
    (app / "b").write_text("ruined, and then edited elsewhere")
    result = run.json("restore", app, "--in-place")
    assert [each["name"] for each in result["omitted"]] == ["a", "c"]
    assert result["prompt_ran_commands"]
    assert "later changes" in result["written"][0]["cautions"][0]
    run("restore", app / "c", "--in-place")
    assert [(app / name).read_text() for name in "bcd"] == ["good"] * 3


def test_with_only_local_history_the_version_before_comes_back_and_stays(sample, app, run):
    save(sample.data, app / "a", "older", "good", "ruined")
    [written] = run.json("restore", app / "a", "--in-place")["written"]
    assert written["is_previous"]
    run("restore", app / "a", "--in-place", code=1)
    assert (app / "a").read_text() == "good"


def test_a_directory_in_a_files_place_makes_the_result_partial(ruined, run, app):
    ruined.unlink()
    ruined.mkdir()
    assert "cart.py" in run("restore", app, "--in-place", code=3).stdout


@pytest.mark.parametrize(("to", "code"), [("new/", 1), ("-", 2)])
def test_a_destination_that_means_no_file_makes_none(ruined, run, tmp_path, monkeypatch, to, code):
    monkeypatch.chdir(tmp_path)
    run("restore", ruined, "--to", to, code=code)
    assert not (tmp_path / to).exists()


def test_in_place_never_writes_outside_the_data_that_is_given(ruined, run, tmp_path):
    run("snapshot", tmp_path / "evidence")
    run("restore", ruined, "--in-place", "--data", tmp_path / "evidence", code=1)
    assert ruined.read_text() == "ruined"


@posix_only
def test_a_restored_file_has_the_originals_mode_or_the_usual_one(ruined, run, app, tmp_path):
    ruined.chmod(0o750)
    run("restore", ruined, "--to", tmp_path / "x")
    run("restore", ruined, "--in-place")
    (app / "tax.py").unlink()
    mask = os.umask(0o022)
    run("restore", app / "tax.py", "--in-place")
    os.umask(mask)
    modes = [file.stat().st_mode & 0o777 for file in (tmp_path / "x", ruined, app / "tax.py")]
    assert modes == [0o750, 0o750, 0o644]


@posix_only
def test_a_time_without_a_zone_is_the_users_own(sample, app, run, pacific_time, tmp_path):
    hours = {"dawn": 14, "noon": 20, "ruined": 23}
    writes = [
        tool("write", {"file_path": str(app / "a.py"), "contents": text}, {}) for text in hours
    ]
    sample.chat(sample.workspace, "Day", [user("Go"), *writes])
    dating = "UPDATE cursorDiskKV SET value = json_set(value, '$.createdAt', ?) WHERE value GLOB ?"
    for text, hour in hours.items():
        sql(sample.database, dating, f"2026-11-05T{hour}:00:00.000Z", f"*{text}*")
    said = run("restore", app / "a.py", "--at", "2026-11-05 14:30", "--to", tmp_path / "a.py")
    assert (tmp_path / "a.py").read_text() == "noon"
    assert "2026-11-05 12:00:00 PST" in said.stdout


@posix_only
@pytest.mark.parametrize(
    "authority", ["vscode-remote://ssh-remote%2Bbox", "vscode-remote://wsl%2Bubuntu", "file://"]
)
def test_on_a_remote_host_the_servers_history_is_read(home, run, tmp_path, authority):
    file, history = home / "app/steer.py", home / ".cursor-server/data/User/History/1a2b"
    history.mkdir(parents=True)
    (history / "Ab3x.py").write_text("speed = 3\n")
    entries = [{"id": "Ab3x.py", "timestamp": 1790000000000}]
    listing = {"version": 1, "resource": f"{authority}{file}", "entries": entries}
    (history / "entries.json").write_text(json.dumps(listing))
    run("snapshot", tmp_path / "evidence")
    for data in ([], ["--data", home / ".cursor-server"], ["--data", tmp_path / "evidence"]):
        assert len(run.json("files", file, *data)["versions"]) == 1
    run("restore", file, "--in-place")
    assert file.read_text() == "speed = 3\n"
