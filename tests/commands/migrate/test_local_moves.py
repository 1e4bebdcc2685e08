"""Every kind of move on this machine, in every index era."""

import shutil
import unicodedata
from pathlib import Path

import pytest

from cursorkit.sample import builder as messages
from tests.commands.migrate.scenes import (
    first_message,
    linked_file,
    migrate_and_check,
    move_inward,
    rename,
    write,
)
from tests.support import (
    contents,
    cursor_id,
    link,
    linux_only,
    listed,
    posix_only,
    slug_directory,
    uri,
    uri_path,
)

opened_or_not = pytest.mark.parametrize("opened", [False, True], ids=["unopened", "opened"])


def copied(old, new):
    """As across volumes: the folder's inode and birth time change."""
    shutil.copytree(old, new)
    shutil.rmtree(old)


def inward(old, new):
    move_inward(old, new.name)


def contents_inward(old, new):
    rename(old / "main.py", new / "main.py")


def outward(old, new):
    aside = old.rename(new.with_name("aside"))
    new.rmdir()
    aside.rename(new)


MOVES = {
    "rename": ("code/app", "code/shop", rename),
    "another volume": ("code/app", "disk/app", copied),
    "into its subfolder": ("code/app", "code/app/v2", inward),
    "its files into a subfolder": ("code/app", "code/app/v2", contents_inward),
    "up out of a subfolder": ("code/app/v2", "code/app", outward),
    "case only": ("code/app", "code/App", rename),
    "odd names": ("code/my app 100%41 #1", "code/café 项目 %20#2", rename),
}


def check_arrived(sample, folder, chats, others=()):
    assert listed(sample.data, folder) == {*chats, *others}
    for chat in chats:
        file = linked_file(sample.data, cursor_id(folder), chat)
        assert file["external"] == uri(folder / "main.py")
        assert file["path"] == uri_path(folder / "main.py")
        assert file["fsPath"][1:] == str(folder / "main.py")[1:]


@opened_or_not
@pytest.mark.parametrize("kind", MOVES)
def test_chats_follow(each_era, home, run, kind, opened):
    before, after, move = MOVES[kind]
    workspace, old, new = each_era.project(before), home / before, home / after
    chats = [each_era.chat(workspace), each_era.chat(workspace, "Second")]
    move(old, new)
    others = [each_era.chat(each_era.open(new), "Made since")] if opened else []

    def check():
        check_arrived(each_era, new, [*chats, *others])
        assert listed(each_era.data, workspace.id) == set()
        assert not workspace.directory.exists()
        description = each_era.storage / cursor_id(new) / "workspace.json"
        assert description.read_bytes().decode() == f'{{\n  "folder": "{uri(new)}"\n}}'
        assert {len(path.name) for path in each_era.storage.iterdir()} == {32}

    result = migrate_and_check(run, home, old, new, check=check)
    assert {chat["id"] for chat in result["chats"]} == set(chats)


@linux_only
@pytest.mark.parametrize("stored", ["NFC", "NFD"])
@pytest.mark.parametrize("typed", ["NFC", "NFD"])
def test_accents_match_in_either_form(sample, home, run, stored, typed):
    def named(form, name):
        return home / unicodedata.normalize(form, name)

    chat = sample.chat(sample.project(named(stored, "café?").name))
    new = rename(named(stored, "café?"), named(stored, "thé?"))
    run("migrate", named(typed, "café?"), named(typed, "thé?"), "--yes")
    check_arrived(sample, new, [chat])


@opened_or_not
def test_a_renamed_parent_moves_all_its_projects_at_once(each_era, home, run, opened):
    names = ["a", "b", "b/nested"]
    chats = {name: each_era.chat(each_era.project(f"code/{name}"), name) for name in names}
    gone = each_era.project("code/deleted")
    stranded = each_era.chat(gone)
    shutil.rmtree(home / "code/deleted")
    new = rename(home / "code", home / "work")
    if opened:
        each_era.open(new / "b")

    def check():
        for name, chat in chats.items():
            check_arrived(each_era, new / name, [chat])
        assert listed(each_era.data, gone.id) == {stranded}

    result = migrate_and_check(run, home, home / "code", new, check=check)
    assert len(result["moves"]) == 3
    assert any("deleted will not move" in note for note in result["notes"])


def test_siblings_with_a_shared_prefix_are_untouched(each_era, home, run):
    app = each_era.project("code/app")
    other_file = home / "code/app-v2/main.py"
    asked = messages.user("Look", context={"fileSelections": [{"uri": link(other_file)}]})
    chat = each_era.chat(app, messages=[asked])
    each_era.transcript(app, chat)
    siblings = [each_era.project(name) for name in ("code/app-v2", "code/app copy")]
    theirs = [each_era.chat(sibling) for sibling in siblings]
    for sibling, each in zip(siblings, theirs, strict=True):
        each_era.transcript(sibling, each)
    new = rename(home / "code/app", home / "code/shop")

    def of_siblings():
        found = contents(home)
        rows = found.pop(each_era.database.relative_to(home).as_posix())
        marks = [*theirs, *(sibling.id for sibling in siblings)]
        return {k: v for k, v in (found | rows).items() if any(m in str(k) for m in marks)}

    before = of_siblings()
    run("migrate", home / "code/app", new, "--yes")
    assert of_siblings() == before
    assert [listed(each_era.data, each.id) for each in siblings] == [{each} for each in theirs]
    assert linked_file(each_era.data, cursor_id(new), chat) == link(other_file)
    assert (slug_directory(home, new) / "agent-transcripts" / chat).is_dir()


def test_a_merge_loses_no_transcript_or_image(each_era, home, run):
    old = each_era.project("code/app")
    image = write(old.directory / "images/shot.png", "old pixels")
    write(old.directory / "images/same.png", "same pixels")
    asked = messages.user("See", context={"selectedImages": [{"path": str(image)}]})
    chats = [each_era.chat(old, messages=[asked]), each_era.chat(old)]
    folder = rename(home / "code/app", home / "code/shop")
    new = each_era.open(folder)
    write(new.directory / "images/shot.png", "new pixels")
    write(new.directory / "images/same.png", "same pixels")
    chats.append(each_era.chat(new))
    for workspace, chat in zip((old, old, new), chats, strict=True):
        each_era.transcript(workspace, chat)

    def check():
        assert listed(each_era.data, folder) == set(chats)
        transcripts = slug_directory(home, folder) / "agent-transcripts"
        assert {path.stem for path in transcripts.rglob("*.jsonl")} == set(chats)
        assert (new.directory / "images/shot.png").read_bytes() == b"new pixels"
        assert len(list((new.directory / "images").iterdir())) == 3
        context = first_message(each_era.data, new.id, chats[0])["context"]
        assert Path(context["selectedImages"][0]["path"]).read_bytes() == b"old pixels"

    migrate_and_check(run, home, home / "code/app", folder, check=check)


def test_several_old_ids_merge_into_the_new_one(each_era, home, run):
    old = home / "code/app"
    workspaces = [each_era.project("code/app"), *(each_era.open(str(old), salt) for salt in (1, 2))]
    chats = [each_era.chat(workspace) for workspace in workspaces]
    new = rename(old, home / "code/shop")
    migrate_and_check(run, home, old, new, check=lambda: check_arrived(each_era, new, chats))


def test_a_chain_of_moves_back_to_the_start(each_era, home, run):
    chat = each_era.chat(each_era.project("a"))
    states = []
    for old, new in ("ab", "bc", "ca", "ab"):
        rename(home / old, home / new)
        states.append(contents(home / each_era.data))
        run("migrate", home / old, home / new, "--yes")
        check_arrived(each_era, home / new, [chat])
        assert [path.name for path in each_era.storage.iterdir()] == [cursor_id(home / new)]
    assert "Undo it first" in run("undo", "1", "--yes", code=1).stderr
    for state in reversed(states):
        run("undo", "--yes")
        assert contents(each_era.data) == state


def test_a_new_project_at_the_old_path_keeps_its_own_chats(each_era, home, run):
    chat = each_era.chat(each_era.project("code/app"))
    new = rename(home / "code/app", home / "code/shop")
    fresh = each_era.chat(each_era.project("code/app"), "Another project")

    def check():
        check_arrived(each_era, new, [chat])
        check_arrived(each_era, home / "code/app", [fresh])

    migrate_and_check(run, home, home / "code/app", new, check=check)


def test_a_copy_takes_the_chats_and_the_preview_says_so(each_era, home, run):
    chat = each_era.chat(each_era.project("code/app"))
    new = shutil.copytree(home / "code/app", home / "code/shop")
    result = migrate_and_check(
        run, home, home / "code/app", new, check=lambda: check_arrived(each_era, new, [chat])
    )
    assert any("will lose these chats" in note for note in result["notes"])


def test_a_folder_made_again_at_its_path_gets_its_chats_back(each_era, home, run):
    folder = home / "code/app"
    folder.mkdir(parents=True)
    chat = each_era.chat(each_era.open(str(folder), salt=1))
    migrate_and_check(
        run, home, folder, folder, check=lambda: check_arrived(each_era, folder, [chat])
    )


@pytest.mark.parametrize("spelling", ["relative", "tilde", "trailing", "uri", "dots"])
def test_paths_as_people_type_them(sample, home, run, monkeypatch, spelling):
    chat = sample.chat(sample.project("code/my app"))
    new = rename(home / "code/my app", home / "code/my shop")
    monkeypatch.chdir(new)
    typed = {
        "relative": ("../my app", "."),
        "tilde": ("~/code/my app", "~/code/my shop"),
        "trailing": (f"{home}/code/my app/", f"{new}/"),
        "uri": (uri(home / "code/my app"), uri(new)),
        "dots": (f"{home}/code/./x/../my app", f"{new}/../my shop"),
    }
    run("migrate", *typed[spelling], "--yes")
    check_arrived(sample, new, [chat])


@posix_only
def test_a_symlink_is_a_workspace_of_its_own(sample, home, run):
    real = sample.project("real")
    (home / "link").symlink_to(home / "real")
    theirs, ours = sample.chat(real), sample.chat(sample.open(home / "link"))
    new = (home / "link").rename(home / "alias")
    run("migrate", home / "link", new, "--yes")
    check_arrived(sample, new, [ours])
    check_arrived(sample, home / "real", [theirs])


def test_move_folder_renames_it_too(each_era, home, run):
    chats = [each_era.chat(each_era.project(name)) for name in ("code/app", "code/app/docs")]
    old, new = home / "code/app", home / "work/2026/shop"

    def check():
        assert not old.exists()
        check_arrived(each_era, new, chats[:1])
        check_arrived(each_era, new / "docs", chats[1:])

    migrate_and_check(run, home, old, new, "--move-folder", check=check)


def test_move_folder_is_not_called_done_while_the_folder_is_at_old(sample, home, run):
    chat = sample.chat(sample.project("app"))
    run("migrate", home / "app", home / "shop", "--move-folder", "--yes")
    rename(home / "shop", home / "app")
    before = contents(home)
    error = run("migrate", home / "app", home / "shop", "--move-folder", "--yes", code=1).stderr
    assert str(home / "shop").lower() in error.lower()  # Cursor's drive letters are lower-case
    assert contents(home) == before
    assert listed(sample.data, cursor_id(rename(home / "app", home / "shop"))) == {chat}


def test_two_folders_that_swapped_names(each_era, home, run):
    first, second = (each_era.chat(each_era.project(name), name) for name in "ab")
    for old, new in ("ac", "ba", "cb"):
        rename(home / old, home / new)
    run("migrate", home / "a", home / "b", "--yes")
    run("migrate", home / "b", home / "a", "--yes")
    check_arrived(each_era, home / "b", [first])
    check_arrived(each_era, home / "a", [second])


def test_inward_where_the_subfolders_name_was_a_workspace_already(each_era, home, run):
    outer, inner = (each_era.chat(each_era.project(name), name) for name in ("app", "app/v2"))
    new = move_inward(home / "app", "v2")

    def check():
        check_arrived(each_era, new, [outer])
        check_arrived(each_era, new / "v2", [inner])

    migrate_and_check(run, home, home / "app", new, check=check)
