"""Data from other systems, remote workspaces, and macOS with its birth times."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest

from cursorkit.paths.location import Platform
from cursorkit.sample import builder as messages
from cursorkit.sample.builder import Era, SampleHome
from cursorkit.system import host
from tests.commands.migrate.scenes import first_message, linked_file, migrate_and_check, rename
from tests.support import contents, linux_only, listed, md5, rows, value

each_era_name = pytest.mark.parametrize("era", list(Era))


def foreign(tmp_path, platform, era=Era.HEADER_TABLE):
    sample = SampleHome(tmp_path / "other", era, platform)
    return sample, ["--data", sample.home]


@pytest.mark.parametrize(
    ("era", "typed"),
    [
        (Era.CHAT_TABS, "C:\\Dev\\My App\\"),
        (Era.WORKSPACE_LIST, "c:/dev/my app"),
        (Era.GLOBAL_LIST, "\\\\?\\C:\\Dev\\My App"),
        (Era.HEADER_TABLE, "file:///C:/Dev/My App"),
    ],
)
def test_windows_spellings_all_match(tmp_path, run, era, typed):
    sample, data = foreign(tmp_path, Platform.WINDOWS, era)
    chat = sample.chat(sample.open("C:\\Dev\\My App"))
    new = sample.open("Q:\\Work\\Shop é")

    def check():
        assert listed(sample.data, new.id) == {chat}
        assert linked_file(sample.data, new.id, chat) == {
            "$mid": 1,
            "fsPath": "q:\\Work\\Shop é\\main.py",
            "_sep": 1,
            "external": "file:///q%3A/Work/Shop%20%C3%A9/main.py",
            "path": "/q:/Work/Shop é/main.py",
            "scheme": "file",
        }

    migrate_and_check(run, sample.home, typed, "q:/work/SHOP É/", check=check, data=data)


@pytest.mark.skipif(os.name == "nt", reason="Windows would look the share up")
@each_era_name
def test_to_a_network_share_and_back(tmp_path, run, era):
    sample, data = foreign(tmp_path, Platform.WINDOWS, era)
    chat = sample.chat(sample.open("C:\\w\\app"))
    share = sample.open("\\\\nas.invalid\\team\\app")
    run("migrate", "C:\\w\\app", "\\\\nas.invalid\\team\\app", *data, "--yes")
    file = linked_file(sample.data, share.id, chat)
    assert (file["authority"], file["path"]) == ("nas.invalid", "/team/app/main.py")
    assert file["fsPath"] == "\\\\nas.invalid\\team\\app\\main.py"
    back = sample.open("C:\\w\\app", salt=7)
    run("migrate", "//nas.invalid/team/app", "C:\\w\\app", *data, "--yes")
    assert listed(sample.data, back.id) == {chat}
    assert "authority" not in linked_file(sample.data, back.id, chat)


def test_windows_tool_arguments_keep_their_kind_of_slash(tmp_path, run):
    sample, data = foreign(tmp_path, Platform.WINDOWS)
    call = messages.tool("read", {"targetFile": "C:\\w\\app\\a.py", "path": "C:/w/app/b.py"})
    chat, new = sample.chat(sample.open("C:\\w\\app"), messages=[call]), sample.open("C:\\w\\shop")
    run("migrate", "C:\\w\\app", "C:\\w\\shop", *data, "--yes")
    stored = first_message(sample.data, new.id, chat)["toolFormerData"]
    assert json.loads(stored["params"]) == {
        "targetFile": "c:\\w\\shop\\a.py",
        "path": "c:/w/shop/b.py",
    }
    assert stored["rawArgs"] == call["toolFormerData"]["rawArgs"]


def test_a_shared_slug_gives_up_only_the_moving_transcripts(tmp_path, run):
    sample, data = foreign(tmp_path, Platform.WINDOWS)
    moving, staying = sample.open("C:\\w\\a-b"), sample.open("C:\\w\\a\\b")
    ours, theirs = sample.chat(moving), sample.chat(staying)
    sample.transcript(moving, ours)
    sample.transcript(staying, theirs)
    sample.open("C:\\w\\shop")
    run("migrate", "C:\\w\\a-b", "C:\\w\\shop", *data, "--yes")
    found = (sample.home / ".cursor/projects").rglob("*.jsonl")
    assert {path.stem: path.parts[-4] for path in found} == {ours: "c-w-shop", theirs: "c-w-a-b"}


@pytest.mark.parametrize(
    ("platform", "old", "new"),
    [
        (Platform.MACOS, "/Users/nobody/code/app", "/Users/nobody/code/App"),
        (Platform.MACOS, "/Users/nobody/code/app", "/Users/nobody/code/app/v2"),
        (Platform.LINUX, "/home/nobody/code/app", "/home/nobody/code/what?"),
        (Platform.WINDOWS, "Q:\\code\\app", "Q:\\code\\App"),
    ],
)
@each_era_name
def test_foreign_data_needs_the_new_folder_opened_once(tmp_path, run, era, platform, old, new):
    sample, data = foreign(tmp_path, platform, era)
    chat = sample.chat(sample.open(old))
    before = contents(sample.home)
    assert "Open that folder once" in run("migrate", old, new, *data, "--yes", code=1).stderr
    assert contents(sample.home) == before
    target = sample.open(new)

    def check():
        assert listed(sample.data, target.id) == {chat}
        assert linked_file(sample.data, target.id, chat)["fsPath"][1:-8] == new[1:]

    migrate_and_check(run, sample.home, old, new, check=check, data=data)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ssh-remote+old/srv/app", "ssh-remote+new/srv/app"),
        ("wsl+ubuntu/srv/app", "wsl+ubuntu/srv/shop"),
        ("dev-container+7b7d/srv/app", "tunnel+box/srv/shop"),
    ],
)
@pytest.mark.parametrize("opened", [False, True])
def test_only_that_hosts_chats_move(each_era, home, run, old, new, opened):
    chat = each_era.chat(each_era.open(f"vscode-remote://{old}"))
    elsewhere = each_era.open("vscode-remote://ssh-remote+other/srv/app")
    theirs = each_era.chat(elsewhere)
    encoded = f"vscode-remote://{new.replace('+', '%2B')}"
    if opened:
        each_era.open(encoded)

    def check():
        assert listed(each_era.data, md5(encoded)) == {chat}
        assert listed(each_era.data, elsewhere.id) == {theirs}
        file = linked_file(each_era.data, md5(encoded), chat)
        assert (file["authority"], file["external"]) == (new.split("/")[0], f"{encoded}/main.py")

    migrate_and_check(run, home, old, new, check=check)


def test_an_ssh_host_spelled_in_hex_is_the_same_host(sample, run):
    authority = "ssh-remote%2B" + b'{"hostName":"box"}'.hex()
    chat = sample.chat(sample.open(f"vscode-remote://{authority}/srv/app"))
    run("migrate", "ssh-remote+box/srv/app", "ssh-remote+box/srv/shop", "--yes")
    assert listed(sample.data, md5(f"vscode-remote://{authority}/srv/shop")) == {chat}


@pytest.fixture
def births(monkeypatch):
    """This machine is a Mac, whose folders were born at these seconds, by inode."""
    born = {}

    def stat(path):
        status = os.stat(path)
        seconds = born.get(status.st_ino, 1_700_000_000.1236)
        return SimpleNamespace(st_ino=status.st_ino, st_birthtime=seconds, st_ctime_ns=1)

    monkeypatch.setattr(host, "platform", lambda: Platform.MACOS)
    monkeypatch.setattr(host, "stat", stat)
    return born


@linux_only
@each_era_name
@pytest.mark.parametrize("kind", ["rename", "case only", "another volume", "rounded otherwise"])
def test_on_macos_the_id_comes_from_the_birth_time(births, home, run, era, kind):
    sample = SampleHome(home, era)
    chat = sample.chat(sample.project("code/app"))
    old, new = home / "code/app", home / ("code/App" if kind == "case only" else "code/shop")
    salt = 1_700_000_000_124
    if kind == "another volume":
        births[shutil.copytree(old, new).stat().st_ino] = 1_800_000_000.0005
        shutil.rmtree(old)
        salt = 1_800_000_000_001
    else:
        rename(old, new)
    if kind == "rounded otherwise":
        salt -= 1
        sample.open(str(new), salt)

    def check():
        assert listed(sample.data, md5(f"{new}{salt}")) == {chat}

    migrate_and_check(run, home, old, new, check=check)


@linux_only
def test_a_change_of_case_on_a_volume_that_ignores_case(births, home, run):
    sample = SampleHome(home)
    chat = sample.chat(sample.project("code/app"))
    old, new = home / "code/app", rename(home / "code/app", home / "code/App")
    for spelling in ("app", "aPP"):
        new.with_name(spelling).symlink_to(new)

    def check():
        new_id = md5(f"{new}1700000000124")
        assert listed(sample.data, new_id) == {chat}
        assert linked_file(sample.data, new_id, chat)["path"] == f"{new}/main.py"

    assert migrate_and_check(run, home, old, new, check=check)["notes"] == []


def test_the_real_chats_move_and_two_undos_restore_them(real_home, run):
    data, before = ["--data", real_home], contents(real_home)
    cursor = real_home / "Library/Application Support/Cursor"
    moves = {
        "/Users/dev/projects/git-ai": ("/Users/dev/work/git-ai", "00812842"),
        "/Users/dev/projects/temp/cursortest2": ("/Users/dev/work/notes app", "ad9f62d0"),
    }
    for old, (new, prefix) in moves.items():
        (move,) = run.json("migrate", old, new, *data, "--yes")["moves"]
        (chat,) = listed(cursor, move["new_id"])
        assert chat.startswith(prefix)
        database = cursor / "User/globalStorage/state.vscdb"
        described = (
            cursor / "User/workspaceStorage" / move["new_id"] / "workspace.json"
        ).read_bytes()
        assert new.replace(" ", "%20").encode() in described
        files = value(database, f"composerData:{chat}")["originalFileStates"]
        assert files
        assert all(name.startswith(f"file://{new.replace(' ', '%20')}/") for name in files)
        for (_, key), row in rows(database).items():
            if key.startswith(f"checkpointId:{chat}"):
                assert f'"path":"{old}/' not in row[0]
    run("undo", *data, "--yes")
    run("undo", *data, "--yes")
    assert contents(real_home) == before
