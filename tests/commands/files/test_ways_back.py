"""The text that is offered is the user's own, and a path that finds nothing leads somewhere."""

import shlex

import pytest

from cursorkit.sample import builder as rows
from tests.commands.files.recording import FOLDER, PATH, Data, hunk, hunks, iso, sha
from tests.homes import put, write
from tests.support import linux_only, posix_only

SECRET = "ghp_" + "aB3dE6gH9" * 4


def follow(run, output, cue):
    """Runs the command that the line with the cue suggests."""
    (line,) = (each for each in output.splitlines() if cue in each)
    words = shlex.split(line.partition("cursorkit ")[2], posix=False)
    return run(*(word.strip("'\"") for word in words))


def overwrites(path):
    result = {"contentsBeforeEdit": "mine", "contentsAfterEdit": "agent"}
    return [rows.user("Go"), rows.tool("edit_file_v2", {"path": str(path)}, result)]


@pytest.mark.parametrize("status", ["loading", "running", "pending", "error", "novel", None])
def test_only_a_finished_call_or_a_hash_vouches_for_a_text(data, versions, run, tmp_path, status):
    data.history({1: "whole"})
    with data.chat() as chat:
        chat.tool("write", {"path": PATH, "contents": "half"}, status=status)
        chat.tool("edit_file_v2", {"path": PATH}, {"contentsAfterEdit": "bit"}, status=status)
        chat.edit("", "hashed", "b.txt", status=status)
        chat.base("a", f"{FOLDER}/c.txt")
        chat.code_block([], hunks("a", "b"), status, f"{FOLDER}/c.txt")
    assert dict(versions("grade")) == {"whole": "exact", "half": "partial", "bit": "partial"}
    assert versions("grade", path=f"{FOLDER}/b.txt") == [("hashed", "exact")]
    assert dict(versions("grade", path=f"{FOLDER}/c.txt"))["b"] == "partial"
    run("restore", PATH, "--to", "out")
    assert (tmp_path / "out").read_text() == "whole"


def test_a_masked_text_and_one_built_on_it_are_partial(data, versions, run):
    with data.chat() as chat:
        chat.base(f"key = {SECRET}\nb\n")
        for _ in range(2):
            chat.checkpoint([hunk(1, 2, ["gone"])])
        chat.tool("write", {"path": PATH, "contents": "clean"})
        chat.tool("write", {"path": "b.txt", "contents": "[hidden]"})
    run("archive", "masked.zip", "--redact")
    flags = ["--data", "masked.zip"]
    assert dict(versions("grade", flags=flags)) == {
        "key = [hidden]\nb\n": "partial",
        "gone\nb\n": "partial",
        "clean": "exact",
    }
    assert "redacted" in run("files", PATH, *flags).stdout
    assert versions("grade", path=f"{FOLDER}/b.txt") == [("[hidden]", "exact")]


@posix_only
@pytest.mark.parametrize("recorded", ["link", "real"])
@pytest.mark.parametrize("typed", ["link", "real"])
def test_either_side_of_a_symlink_finds_the_other(sample, home, run, monkeypatch, recorded, typed):
    write(home / "real/a.py", "agent")
    (home / "link").symlink_to(home / "real")
    sample.chat(sample.open(home / recorded), "Edit", overwrites(home / recorded / "a.py"))
    assert len(run.json("files", home / typed / "a.py")["versions"]) == 2
    monkeypatch.chdir(home / typed)
    monkeypatch.setenv("PWD", str(home / typed))
    assert len(run.json("files", "a.py")["versions"]) == 2
    assert [each["name"] for each in run.json("files")["files"]] == ["a.py"]


def test_the_hint_is_the_text_from_before_the_latest_prompt(data, run, tmp_path):
    with data.chat() as chat:
        chat.prompt()
        chat.edit("first", "second")
        chat.prompt()
        for number in range(25):
            chat.edit(f"agent {number}" if number else "mine", f"agent {number + 1}")
        chat.prompt()
        chat.edit("agent 25", "turned down", userDecision="rejected")
        chat.edit("agent 25", "agent 25")
    output = run("files", PATH).stdout
    (marked,) = (line for line in output.splitlines() if "before last prompt" in line)
    assert marked.startswith(sha("mine")[:8])
    follow(run, output, "The text from before")
    assert (tmp_path / "restored-a.txt").read_text() == "mine"


def test_an_old_save_is_not_passed_off_as_a_before_text_that_is_lost(data, run):
    data.history({1: "old save"})
    with data.chat() as chat:
        chat.prompt()
        chat.edit("mine", "agent")
        del chat.rows[chat.content("mine")]
    assert run.json("files", PATH)["files"][0]["before_prompt"] is None


def test_a_missing_file_is_offered_both_texts(sample, home, run):
    sample.chat(sample.project("app"), "Edit", overwrites(home / "app/a.py"))
    before, last = run("files", home / "app/a.py").stdout.splitlines()[-2:]
    assert (sha("mine")[:8] in before, sha("agent")[:8] in last) == (True, True)


def test_a_folder_shows_what_was_overwritten_and_the_way_back(sample, home, run, tmp_path):
    project, app = sample.project("app"), home / "app"
    for name in ("earlier.py", "cart.py"):
        sample.chat(project, "Edit", overwrites(write(app / name, "agent")))
    made = [rows.tool("write", {"path": str(app / f"n{n}"), "contents": "x"}) for n in range(30)]
    sample.chat(project, "Make", made)
    write(app / "n0", "x")
    last = run.json("files", app)["files"][-3:]
    assert [(each["name"], each["overwritten"]) for each in last] == [
        ("cart.py", True),
        ("earlier.py", True),
        ("n0", False),
    ]
    listing = run("files", app).stdout
    assert ["cart.py", "overwritten"] in [line.split()[:2] for line in listing.splitlines()]
    for output in (listing, run("restore", app, "--version", "newest", "--to", "out").stdout):
        follow(run, output, "before the last prompt")
        restored = {
            each.name: each.read_text() for each in (tmp_path / "restored-before").iterdir()
        }
        assert restored == {"cart.py": "mine", "earlier.py": "agent"}


def test_a_before_text_counts_as_of_its_prompt_and_a_doubt_comes_first(data, run, tmp_path):
    data.history({1: "old save"})
    for number in range(9):
        data.history({500: "later"}, f"{FOLDER}/{number}")
    with data.chat(second=90) as chat:
        chat.prompt()
        chat.edit("my work", "agent")
    run("restore", PATH, "--at", iso(100), "--to", "then")
    assert (tmp_path / "then").read_text() == "my work"
    output = run("restore", FOLDER, "--at", iso(50), "--to", "out").stdout
    assert output.splitlines()[1].startswith("a.txt: This may be out of date")
    assert output.count("that early") == 1
    follow(run, output, "out of date")
    assert (tmp_path / "out/a.txt").read_text() == "old save"
    assert (tmp_path / "out/a.txt.other").read_text() == "my work"


def test_before_any_record_a_file_is_as_first_found_unless_the_agent_made_that(data, run):
    data.history({1: "first", 2: "second"})
    with data.chat() as chat:
        chat.base("undated", f"{FOLDER}/b.txt")
        chat.tool("write", {"path": "c.txt", "contents": "agent"})
    done = run.json("restore", FOLDER, "--at", "2020", "--to", "out")
    assert [(each["version"], each["first_found"]) for each in done["written"]] == [
        (sha("first")[:12], True),
        (sha("undated")[:12], True),
    ]
    assert [each["name"] for each in done["omitted"]] == ["c.txt"]


def test_an_archive_and_a_lone_database_say_what_they_lack(data, run):
    data.history({1: "saved"})
    with data.chat() as chat:
        chat.edit("", "x", f"{FOLDER}/b.txt")
    run("archive", "kept.zip")
    assert "no local history" not in run("files", PATH).stdout
    for source in ("kept.zip", data.database):
        for path in (PATH, FOLDER):
            assert "no local history" in run("files", path, "--data", source).stdout
        refusal = run("restore", PATH, "--to", "x", "--data", source, code=1).stderr
        assert ("no local history" in refusal, "Cursor kept no" in refusal) == (True, False)


@linux_only
def test_a_path_with_no_versions_names_those_that_have(sample, home, run):
    app, shop = home / "app", home / "shop"
    sample.chat(sample.project("app"), "Edit", overwrites(app / "u/a.py"))
    Data(home).history({1: "saved"}, f"{app}/t/b.py")
    assert run.json("files", app / "b.py")["namesakes"] == [f"{app}/t/b.py"]
    app.rename(shop)
    for name in ("u/a.py", "u", ""):
        assert run.json("files", shop / name)["namesakes"] == [str(app / name)]
    sample.chat(sample.open(shop), "Since", [rows.user("Hello")])
    for output in (
        run("files", shop / "u/a.py").stdout,
        run("restore", shop / "u/a.py", "--to", "x", code=1).stderr,
    ):
        assert (f"{app}/u/a.py" in output, "cursorkit migrate" in output) == (True, True)


@pytest.mark.parametrize(("kept", "named"), [(-12, ["only copy"]), (20, []), (None, [])])
def test_a_damaged_list_hides_no_copy(data, run, versions, kept, named):
    entries = data.history({1: "only copy"}) / "entries.json"
    write(entries, entries.read_text()[:kept]) if kept else entries.unlink()
    write(data.checkpoint_folder("only base", "b", 1, "/elsewhere") / "metadata.json", "{")
    assert (versions(), "files --unnamed" in run("files", PATH).stderr) == (named, True)
    found = run.json("files", "--unnamed", "--containing", "only")["versions"]
    assert {each["first_line"] for each in found} == {"only copy", "only base"}


def test_a_command_that_may_have_changed_the_file_first_is_mentioned(data, run):
    with data.chat() as chat:
        chat.prompt()
        chat.tool("run_terminal_cmd", {"command": "sed -i s/good/bad/ a.txt"})
        chat.edit("bad", "worse")
    assert "also ran shell commands" in run("restore", PATH, "--to", "out").stdout


def test_a_lost_text_from_before_the_last_prompt_takes_no_earlier_prompt_back(sample, home, run):
    file = write(home / "app/a.py", "ruined")
    texts = ("first", "good work", "good work, and mine", "ruined")
    first, good, lost, ruined = (f"composer.content.{sha(text)}" for text in texts)
    turns = []
    for before, after in ((first, good), (lost, ruined)):
        result = {"beforeContentId": before, "afterContentId": after}
        turns += [rows.user("Go"), rows.tool("edit_file_v2", {"path": str(file)}, result)]
    sample.chat(sample.open(home / "app"), "Edit", turns)
    put(sample.database, {first: "first", good: "good work", ruined: "ruined"})
    output = run("restore", file, "--in-place").stdout
    assert file.read_text() == "good work"
    assert "nearest earlier one" in output and "That is the text from before" not in output
