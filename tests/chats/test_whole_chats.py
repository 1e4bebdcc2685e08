"""Whatever moves, copies, keeps or brings a chat takes all of its parts."""

import json
import shutil
import tarfile

import pytest

from cursorkit.format.model import Format
from cursorkit.sample import builder as said
from cursorkit.sample.builder import SampleHome
from tests.commands.migrate.scenes import rename
from tests.homes import put, write
from tests.rich import chat_rows, delete, edit_record, give_blobs, made_up_token, say, texts, titles
from tests.support import contents, cursor_id, linux_only, listed, md5, slug_directory, sql, value
from tests.whole_chat import (
    EVERY_PART,
    add_plan,
    parts_found,
    pin,
    pins,
    whole_chat,
)

LATER = 1_900_000_000_000
ROWS = Format.MESSAGE_ROWS


def folder_in(home, name):
    (home / name).mkdir(parents=True)
    return home / name


@pytest.fixture
def app(sample, home):
    whole_chat(sample, folder_in(home, "app"))
    assert parts_found(sample, home / "app") == EVERY_PART
    return home / "app"


@pytest.fixture
def laptop(tmp_path):
    laptop = SampleHome(tmp_path / "laptop")
    whole_chat(laptop, folder_in(laptop.home, "app"))
    return laptop


def a_home(laptop, run, place):
    return laptop.home


def an_archive(laptop, run, place):
    run("archive", place, "--data", laptop.home)
    return place


def a_zip_of_one_chat(laptop, run, place):
    run("archive", f"{place}.zip", "--chat", "whole", "--data", laptop.home)
    return f"{place}.zip"


def a_snapshot(laptop, run, place):
    run("snapshot", place, "--data", laptop.home)
    return place


def a_tar_of_user_and_dot_cursor(laptop, run, place):
    with tarfile.open(place, "w:gz") as tar:
        tar.add(laptop.data / "User", "User")
        tar.add(laptop.home / ".cursor", ".cursor")
    return place


def a_folder_of_cursor_and_dot_cursor(laptop, run, place):
    shutil.copytree(laptop.data, place / "Cursor")
    shutil.copytree(laptop.home / ".cursor", place / ".cursor")
    return place


@pytest.mark.parametrize(
    "carry",
    [
        a_home,
        an_archive,
        a_zip_of_one_chat,
        a_snapshot,
        a_tar_of_user_and_dot_cursor,
        a_folder_of_cursor_and_dot_cursor,
    ],
)
def test_an_import_brings_every_part_and_its_undo_takes_them_away(
    sample, home, laptop, run, tmp_path, carry
):
    here = folder_in(home, "code/shop")
    sample.open(here)
    before, source = contents(home), carry(laptop, run, tmp_path / "carried")
    command = ["import", source, "--map", f"{laptop.home / 'app'}={here}", "--yes"]
    run(*command)
    assert parts_found(sample, here) == EVERY_PART
    assert "Nothing to do" in run(*command).stdout
    run("undo", "--yes")
    assert contents(home) == before


def test_a_move_and_its_undo_keep_every_part(sample, home, app, run):
    run("migrate", app, rename(app, home / "shop"), "--yes")
    assert parts_found(sample, home / "shop") == EVERY_PART
    rename(home / "shop", app)
    run("undo", "--yes")
    assert parts_found(sample, app) == EVERY_PART


def test_two_merged_workspaces_keep_the_pins_of_both(sample, home, app, run):
    shop = sample.open(rename(app, home / "shop"))
    pin(shop, sample.chat(shop, chat_id="theirs"))
    run("migrate", app, home / "shop", "--yes")
    assert sorted(pins(sample, home / "shop")) == ["theirs", "whole"]


def test_a_copy_has_its_own_parts_and_the_original_keeps_all(sample, home, app, run):
    other = folder_in(home, "other")
    copies = run.json("copy", "whole", "--to", other, "--yes")["copies"]
    copy = next(each["to"] for each in copies if each["from"] == "whole")
    # As with Cursor's Fork, an edit awaits review in one chat only.
    assert parts_found(sample, other, copy) == EVERY_PART - {"pending edit"}
    assert parts_found(sample, app) == EVERY_PART


def test_a_pin_goes_with_a_chat_that_is_attached_and_comes_back(sample, home, app, run):
    other = folder_in(home, "other")
    run("attach", "whole", "--to", other, "--yes")
    assert (pins(sample, app), pins(sample, other)) == ([], ["whole"])
    run("undo", "--yes")
    assert parts_found(sample, app) == EVERY_PART


def test_an_attached_chat_keeps_its_image_when_its_old_project_moves(sample, home, app, run):
    run("attach", "whole", "--to", folder_in(home, "other"), "--yes")
    sample.chat(sample.open(app))
    run("migrate", app, rename(app, home / "shop"), "--yes")
    assert "image" in parts_found(sample, home / "other")


@pytest.mark.parametrize("way_back", ["undo", "import"])
def test_a_pruned_chat_comes_back_with_every_part(sample, app, run, vault, way_back):
    run("prune", "--chat", "whole", "--archive", vault, "--yes")
    assert parts_found(sample, app) == {"plan", "canvas", "checkpoint folder"}  # they outlive it
    shutil.rmtree(sample.storage / cursor_id(app) / "images")
    run(way_back, *[vault] * (way_back == "import"), "--yes")
    assert parts_found(sample, app) == EVERY_PART


def test_undoing_a_prune_brings_a_blob_that_was_shared_then_and_has_gone_since(
    sample, home, app, run, vault
):
    whole_chat(sample, app, "second")
    for chat in ("whole", "second"):
        run("prune", "--chat", chat, "--archive", vault, "--yes")
    run("undo", "1", "--yes")
    assert parts_found(sample, app) == EVERY_PART


def test_undoing_a_prune_over_an_older_backup_gives_all_that_the_archive_holds(
    sample, run, vault, tmp_path
):
    sample.chat(sample.project("app"), "T", [said.user("One")], chat_id="talk", form=ROWS)
    older = shutil.copy(sample.database, tmp_path / "older")
    say(sample.database, "talk", "later", "Two", LATER)
    run("prune", "--chat", "talk", "--archive", vault, "--yes")
    shutil.copy(older, sample.database)
    run("undo", "--yes")
    assert texts(run, "talk") == ["One", "Two"]


def test_a_plan_that_no_chat_cites_travels_too(sample, laptop, run, vault, home):
    write(laptop.home / ".cursor/plans/alone.plan.md", "Written by hand")
    run("archive", vault, "--data", laptop.home)
    run("import", vault, "--yes")
    assert (home / ".cursor/plans/alone.plan.md").read_text() == "Written by hand"


def test_a_plan_that_was_edited_here_is_not_replaced(sample, laptop, run, home):
    ours = write(home / ".cursor/plans/whole.plan.md", "Edited here")
    run("import", laptop.home, "--yes")
    plans = {file.read_text() for file in ours.parent.iterdir()}
    assert (ours.read_text(), plans) == ("Edited here", {"Edited here", "The plan whole"})


class TestForks:
    @pytest.fixture
    def app(self, sample, home):
        """`fork` shares the subagent of `first`, and cites its text of a file."""
        app = sample.project("app")
        sample.chat(app, "First", chat_id="first", subagentComposerIds=["helper"])
        sample.chat(
            app,
            "Helper",
            chat_id="helper",
            indexed=False,
            subagentInfo={"parentComposerId": "first"},
        )
        states = value(sample.database, "composerData:first")["originalFileStates"]
        sample.chat(
            app,
            "Fork",
            [said.user("Forked")],
            chat_id="fork",
            subagentComposerIds=["helper"],
            originalFileStates=states,
        )
        return app

    @staticmethod
    def is_whole(database):
        (state,) = value(database, "composerData:fork")["originalFileStates"].values()
        return {state["contentKey"], "bubbleId:helper:m0"} <= chat_rows(database).keys()

    @pytest.mark.parametrize("where", [["--archive", "vault"], ["--no-archive"]])
    def test_pruning_the_original_leaves_what_its_fork_uses(self, sample, app, run, where):
        run("prune", "--chat", "first", *where, "--yes")
        assert "Nothing to do" in run("prune", "--unreferenced", *where, "--yes").stdout
        assert self.is_whole(sample.database)
        assert "bubbleId:first:m0" not in chat_rows(sample.database)

    def test_what_it_used_goes_after_the_fork(self, sample, app, run):
        for chosen in (["--chat", "first"], ["--chat", "fork"], ["--unreferenced"]):
            run("prune", *chosen, "--no-archive", "--yes")
        assert chat_rows(sample.database) == {}

    def test_a_fork_that_travels_alone_brings_what_it_uses(self, sample, app, run, vault, tmp_path):
        run("archive", vault, "--chat", "fork")
        laptop = SampleHome(tmp_path / "laptop")
        run("import", vault, "--data", laptop.home, "--yes")
        assert self.is_whole(laptop.database)

    @pytest.mark.parametrize("staying", [None, "first", "fork"])
    def test_a_move_keeps_a_fork_and_the_row_that_it_cites_together(
        self, sample, home, app, run, staying
    ):
        if staying:
            run("attach", staying, "--to", folder_in(home, "other"), "--yes")
        run("migrate", home / "app", rename(home / "app", home / "shop"), "--yes")
        assert self.is_whole(sample.database)


class TestDrafts:
    def test_an_update_leaves_the_unsent_draft_that_is_here(self, sample, run, vault, tmp_path):
        sample.chat(sample.project("app"), "T", [said.user("One")], chat_id="talk", form=ROWS)
        put(sample.database, {"composerDraft:talk": {"text": ""}})
        older = shutil.copy(sample.database, tmp_path / "older")
        say(sample.database, "talk", "later", "Two", LATER)
        run("archive", vault)
        shutil.copy(older, sample.database)
        put(sample.database, {"composerDraft:talk": {"text": "Typed here"}})
        edit_record(sample.database, "talk", text="Typed in an older build")
        run("import", vault, "--yes")
        assert texts(run, "talk") == ["One", "Two"]
        assert value(sample.database, "composerDraft:talk") == {"text": "Typed here"}
        assert value(sample.database, "composerData:talk")["text"] == "Typed in an older build"

    def test_a_chat_that_is_only_a_draft_travels(self, sample, run, vault, tmp_path):
        laptop = SampleHome(tmp_path / "laptop")
        laptop.chat(laptop.project("app"), "T", [], chat_id="blank")
        put(laptop.database, {"composerDraft:blank": {"text": "A long prompt"}})
        run("archive", vault, "--data", laptop.home)
        run("import", vault, "--yes")
        assert value(sample.database, "composerDraft:blank") == {"text": "A long prompt"}


class TestVersions:
    def test_archive_and_import_agree_that_other_thinking_is_another_version(
        self, sample, run, tmp_path
    ):
        answer = {"type": 2, "text": "Yes", "thinking": {"text": "First thoughts"}}
        sample.chat(
            sample.project("app"), "T", [said.user("One"), answer], chat_id="talk", form=ROWS
        )
        run("archive", "first")
        run("archive", "both")
        message = value(sample.database, "bubbleId:talk:m1") | {"thinking": {"text": "Others"}}
        put(sample.database, {"bubbleId:talk:m1": message})
        run("archive", "both")
        run("import", "first", "--keep-both", "--yes")
        for database in (sample.database, tmp_path / "both/User/globalStorage/state.vscdb"):
            stored = str(chat_rows(database))
            assert "First thoughts" in stored
            assert "Others" in stored

    def test_an_earlier_version_that_went_on_is_imported_like_any_chat(
        self, sample, run, vault, tmp_path
    ):
        messages = [said.user("One"), said.user("Two")]
        sample.chat(sample.project("app"), "T", messages, chat_id="talk", form=ROWS)
        run("archive", vault)
        edit_record(sample.database, "talk", fullConversationHeadersOnly=[{"bubbleId": "m0"}])
        say(sample.database, "talk", "other", "Another way", LATER)
        run("archive", vault)
        run("import", vault, "--chat", "talk", "--keep-both", "--yes")
        (version,) = titles(run).keys() - {"talk"}
        say(sample.database, version, "new", "Weeks of work", LATER + 1)
        run("archive", vault)
        laptop = SampleHome(tmp_path / "laptop")
        run("import", vault, "--data", laptop.home, "--yes")
        assert texts(run, version, "--data", laptop.home) == ["One", "Two", "Weeks of work"]

    def test_a_redacted_archive_that_has_more_comes_as_a_copy(self, sample, run, tmp_path):
        sample.chat(sample.project("app"), "T", [said.user("One")], chat_id="talk", form=ROWS)
        older = shutil.copy(sample.database, tmp_path / "older")
        say(sample.database, "talk", "later", "Two", LATER)
        run("archive", "shared.zip", "--redact")
        shutil.copy(older, sample.database)
        run("import", "shared.zip", "--keep-both", "--yes")
        assert sorted(texts(run, chat) for chat in titles(run)) == [["One"], ["One", "Two"]]

    def test_a_chat_that_is_kept_gets_the_blobs_that_only_the_source_has(self, sample, run, vault):
        sample.chat(sample.project("app"), "T", [said.user("One")], chat_id="talk", form=ROWS)
        blobs = give_blobs(sample.database, "talk", "subject")
        run("archive", vault)
        say(sample.database, "talk", "later", "Two", LATER)
        for key in blobs:
            sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = ?", key)
        run("import", vault, "--yes")
        assert blobs <= chat_rows(sample.database).keys()


class TestCommandLineFolders:
    def test_a_repair_of_a_split_folder_files_each_chat_with_its_project(self, sample, home, run):
        places = {"p1": "a", "p2": "a", "p3": "a", "q1": "b", "q2": "b", "q3": "b"}
        for name in places:
            project = sample.project(f"code/{name}")
            sample.chat(project, name)
            sample.cli_chat(project.location, f"cli-{name}")
        sample.cli_chat(project.location.parent.join("gone"), "cli-gone")
        for name, job in places.items():
            (home / "jobs" / job).mkdir(parents=True, exist_ok=True)
            rename(home / "code" / name, home / "jobs" / job / name)
        (home / "code").rmdir()
        run("repair", "--yes")
        filed = {each.name: each.parent.name for each in home.glob(".cursor/chats/*/*")}
        expected = {f"cli-{name}": md5(home / "jobs" / job / name) for name, job in places.items()}
        assert filed == expected | {"cli-gone": md5(home / "code/gone")}

    def test_the_preview_names_a_folder_that_only_command_line_chats_go_to(self, sample, home, run):
        app = sample.project("app")
        sample.chat(app)
        sample.cli_chat(app.location.join("tools"), "cli")
        command = ["migrate", home / "app", rename(home / "app", home / "shop"), "--dry-run"]
        assert "shop/tools (1 chat)" in run(*command).stdout.replace("\\", "/")

    def test_a_store_that_outlived_the_editors_chat_is_imported(self, sample, laptop, run, home):
        delete(laptop.database, "whole")
        here = folder_in(home, "shop")
        run("import", laptop.home, "--map", f"{laptop.home / 'app'}={here}", "--yes")
        meta = home / ".cursor/chats" / md5(here) / "whole/meta.json"
        assert json.loads(meta.read_bytes())["cwd"] == str(here)


@linux_only
def test_a_path_too_long_for_a_transcripts_folder_costs_only_the_transcript(sample, home, app, run):
    deep = folder_in(home, "/".join(letter * 100 for letter in "abc"))
    run("copy", "whole", "--to", deep, "--yes")
    assert len(listed(sample.data, deep)) == 1


def test_a_plan_that_two_chats_use_is_registered_for_both(sample, laptop, run):
    laptop.chat(laptop.open(laptop.home / "app"), "Reader", chat_id="reader")
    add_plan(laptop, "shared", "whole", "reader")
    for chat in ("reader", "whole"):
        run("import", laptop.home, "--chat", chat, "--yes")
    entry = value(sample.database, "composer.planRegistry", "ItemTable")["shared"]
    assert (entry["createdBy"], entry["referencedBy"]) == ("whole", ["reader"])


def test_a_side_chat_that_went_two_ways_is_kept_both_ways(sample, run, vault, tmp_path):
    app, parent = sample.project("app"), {"parentComposerId": "main"}
    sample.chat(app, "Main", chat_id="main", subagentComposerIds=["side"])
    sample.chat(app, "Side", [said.user("One")], chat_id="side", form=ROWS, subagentInfo=parent)
    older = shutil.copy(sample.database, tmp_path / "older")
    say(sample.database, "side", "there", "Said there", LATER)
    run("archive", vault)
    shutil.copy(older, sample.database)
    say(sample.database, "side", "here", "Said here", LATER)
    run("import", vault, "--keep-both", "--yes")
    assert all(words in str(chat_rows(sample.database)) for words in ("Said there", "Said here"))
    assert "Nothing to do" in run("import", vault, "--keep-both", "--yes").stdout


def test_an_emptied_file_does_not_replace_the_archives_and_is_restored(
    sample, home, app, run, vault
):
    run("archive", vault)
    for file in (*home.rglob("whole.png"), *home.rglob("whole.plan.md")):
        file.write_bytes(b"")
    run("archive", vault)
    run("import", vault, "--yes")
    assert parts_found(sample, app) == EVERY_PART


def test_ones_own_redacted_archive_adds_no_masked_plan(sample, home, app, run):
    write(home / ".cursor/plans/whole.plan.md", f"Log in with {made_up_token()} first.")
    run("archive", "shared.zip", "--redact")
    assert "Nothing to do" in run("import", "shared.zip", "--yes").stdout


def test_a_chat_that_went_on_gets_back_a_checkpoint_that_it_still_names(sample, run, vault):
    messages = [said.user("One") | {"checkpointId": "named"}]
    sample.chat(sample.project("app"), "T", messages, chat_id="talk", form=ROWS)
    put(
        sample.database,
        {f"checkpointId:talk:{name}": {"files": []} for name in ("named", "dropped")},
    )
    run("archive", vault)
    say(sample.database, "talk", "later", "Two", LATER)
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE key LIKE 'checkpointId:%'")
    run("import", vault, "--yes")
    assert [key for key in chat_rows(sample.database) if "checkpointId" in key] == [
        "checkpointId:talk:named"
    ]


def test_undoing_an_import_leaves_the_subagent_of_a_later_fork(sample, home, laptop, run):
    app = folder_in(home, "app")
    run("import", laptop.home, "--map", f"{laptop.home}={home}", "--yes")
    sample.chat(sample.open(app), "Fork", chat_id="fork", subagentComposerIds=["whole-helper"])
    run("undo", "--yes")
    assert texts(run, "whole-helper") == ["The task from whole"]
    assert listed(sample.data, app) == {"fork"}


def test_an_update_keeps_a_pasted_image_and_names_the_title_it_replaces(sample, home, laptop, run):
    folder_in(home, "app")
    laptop.chat(laptop.open(laptop.home / "app"), "Chat rows", chat_id="rows", form=ROWS)
    command = ["import", laptop.home, "--map", f"{laptop.home}={home}", "--yes"]
    run(*command)
    attachments = {"selectedImages": [{"path": str(home / "pasted.png")}]}
    edit_record(sample.database, "rows", name="My title", context=attachments)
    sql(
        sample.database,
        "UPDATE composerHeaders SET value = replace(value, 'Chat rows', 'My title')",
    )
    say(laptop.database, "rows", "more", "Said later", LATER)
    assert "is called 'My title' here" in " ".join(run(*command).output.split())
    assert value(sample.database, "composerData:rows")["context"] == attachments
    assert texts(run, "rows")[-1] == "Said later"


def test_undoing_an_import_takes_the_other_version_of_a_plan_along(sample, home, laptop, run):
    folder_in(home, "app")
    command = ["import", laptop.home, "--map", f"{laptop.home}={home}", "--keep-both", "--yes"]
    run(*command)
    for side, words in ((sample, "Here"), (laptop, "There")):
        say(side.database, "whole", words, words, LATER)
        write(side.home / ".cursor/plans/whole.plan.md", words)
    run(*command)
    assert len(list(home.glob(".cursor/plans/*"))) == 2
    run("undo", "--yes")
    assert [file.read_text() for file in home.glob(".cursor/plans/*")] == ["Here"]


def test_an_archive_keeps_a_transcript_that_has_been_emptied(app, home, run, tmp_path):
    run("archive", "vault")
    (transcript,) = home.rglob("whole.jsonl")
    whole = transcript.read_bytes()
    transcript.write_bytes(b"")
    run("archive", "vault")
    assert [file.read_bytes() for file in tmp_path.glob("vault/**/whole.jsonl")] == [whole]


def test_an_import_is_undone_after_its_update_was(sample, home, run, tmp_path):
    laptop, app = SampleHome(tmp_path / "laptop"), folder_in(home, "app")
    place = laptop.project("app").location
    for said_so_far in (["One"], ["One", "Two"]):
        shutil.rmtree(laptop.home / ".cursor/chats", ignore_errors=True)
        laptop.cli_chat(place, "terminal", *said_so_far)
        run("import", laptop.home, "--map", f"{laptop.home}={home}", "--yes")
    assert texts(run, "terminal") == ["One", "Two"]
    run("undo", "--yes")
    run("undo", "--yes")
    assert not (home / ".cursor/chats" / md5(app) / "terminal").exists()


@pytest.mark.parametrize("command", ["migrate", "repair"])
def test_a_chat_and_its_stores_follow_folders_that_move_together(sample, home, run, command):
    app = sample.project("code/app")
    sample.transcript(app, sample.chat(app, "Editor", chat_id="talk"), "Hello")
    for name in ("one", "two"):
        workspace = sample.project(f"code/{name}")
        sample.chat(workspace, name, chat_id=name)
        sample.cli_chat(workspace.location, "talk", f"Said in {name}")
    before = contents(home / ".cursor")
    if command == "migrate":
        run("migrate", home / "code", rename(home / "code", home / "moved"), "--yes")
        new = {name: home / "moved" / name for name in ("app", "one", "two")}
    else:
        names = ("app", "one", "two")
        new = {name: rename(home / "code" / name, home / f"code/{name}-2") for name in names}
        run("repair", "--yes")
    assert listed(sample.data, new["app"]) == {"talk"}
    stores = {path.parent.name for path in home.glob(".cursor/chats/*/talk")}
    assert stores == {md5(new["one"]), md5(new["two"])}
    assert (slug_directory(home, new["app"]) / "agent-transcripts/talk").is_dir()
    run("undo", "--yes")
    assert contents(home / ".cursor") == before
