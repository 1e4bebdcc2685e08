"""A path gives the id that Cursor will compute for it, or a refusal."""

import math
import os
import random
from types import SimpleNamespace

import pytest

from cursorkit.chats.profile import open_data
from cursorkit.paths.location import Platform
from cursorkit.sample.builder import SampleHome
from cursorkit.sources.folders import Folders
from cursorkit.system import host
from tests.commands.migrate.scenes import rename
from tests.support import cursor_id, file_bytes, listed, md5, posix_only


@pytest.fixture
def linked(home, monkeypatch):
    """`code` is a symlink to `disk`. Returns a function that renames `app` and enters it."""
    (home / "disk").mkdir()
    (home / "code").symlink_to(home / "disk")

    def enter(spelling):
        rename(home / "disk/app", home / "disk/shop")
        monkeypatch.chdir(home / "disk/shop")
        monkeypatch.setenv("PWD", str(home / spelling / "shop"))

    return enter


@posix_only
@pytest.mark.parametrize("shell", ["code", "disk"])
@pytest.mark.parametrize("opened", ["code", "disk"])
@pytest.mark.parametrize("form", ["OLD .", "OLD", "", "../app ../shop"])
def test_a_relative_path_is_real_unless_the_old_one_went_through_the_link(
    sample, home, run, linked, shell, opened, form
):
    chat = sample.chat(sample.project(f"{opened}/app"))
    linked(shell)
    arguments = [home / opened / "app" if word == "OLD" else word for word in form.split()]
    is_unknown = (form, shell, opened) == ("../app ../shop", "disk", "code")
    run("migrate", *arguments, "--yes", code=int(is_unknown))
    assert listed(sample.data, cursor_id(home / opened / "shop")) == (
        set() if is_unknown else {chat}
    )


@posix_only
def test_attach_to_the_working_directory_takes_the_real_one(sample, home, run, linked):
    chat = sample.chat(sample.project("disk/app"))
    linked("code")
    run("attach", chat, "--to", ".", "--yes")
    assert listed(sample.data, home / "disk/shop") == {chat}


@pytest.mark.parametrize(
    ("typed", "authority"),
    [("box:/srv/api", "box"), ("ssh://box/srv/api", "box"), ("me@box.lan:/srv/api/", "me@box.lan")],
)
def test_ssh_as_other_tools_spell_it(sample, home, run, typed, authority):
    chat = sample.chat(sample.project("app"))
    run("migrate", home / "app", typed, "--yes")
    assert listed(sample.data, md5(f"vscode-remote://ssh-remote%2B{authority}/srv/api")) == {chat}


@pytest.mark.parametrize(
    "typed",
    [
        "sftp://box/srv",
        "https://example.com/a",
        "vscode-remote://box/srv",
        "ssh://box:22/srv",
        "box:~/srv",
    ],
)
def test_a_place_that_cursor_would_not_name_so_is_refused(sample, home, run, typed):
    chat = sample.chat(sample.project("app"))
    before = file_bytes(home)
    for command in (["migrate", home / "app", typed], ["attach", chat, "--to", typed]):
        assert "ssh-remote+HOST" in run(*command, "--yes", code=2).stderr
    assert file_bytes(home) == before


def test_a_scheme_that_cursor_has_opened_is_taken(sample, run):
    chat = sample.chat(sample.open("vscode-vfs://github/me/app"))
    run("migrate", "vscode-vfs://github/me/app", "vscode-vfs://github/me/shop", "--yes")
    assert listed(sample.data, md5("vscode-vfs://github/me/shop")) == {chat}


@pytest.fixture
def share(home, tmp_path, monkeypatch):
    """This machine runs Windows, and a local folder stands in for every network share."""
    monkeypatch.setattr(host, "platform", lambda: Platform.WINDOWS)
    monkeypatch.setattr(host, "folder_salt", lambda path: os.stat(path) and 4242)
    monkeypatch.setattr(Folders, "native", lambda _, place: tmp_path.joinpath(*place.segments))
    (tmp_path / "share/app").mkdir(parents=True)
    return SampleHome(home, platform=Platform.WINDOWS)


@posix_only
@pytest.mark.parametrize("name", ["NAS", "nas", "MyNas"])
def test_a_share_is_present_however_its_host_was_typed(share, run, name):
    share.chat(share.open(f"\\\\{name}\\share\\app"))
    run("doctor")
    with open_data() as profile:
        (workspace,) = profile.workspaces()
        assert profile.catalog.folders.status(workspace.location) == "present"
        assert not profile.catalog.is_stranded(workspace)


@posix_only
@pytest.mark.parametrize(("opened", "typed"), [("NAS", "nas"), ("NAS", "NAS"), ("MyNas", "MyNas")])
def test_a_move_on_a_share_keeps_the_hosts_spelling(share, tmp_path, run, opened, typed):
    chat = share.chat(share.open(f"\\\\{opened}\\share\\app"))
    rename(tmp_path / "share/app", tmp_path / "share/shop")
    run("migrate", f"\\\\{typed}\\share\\app", f"\\\\{typed}\\share\\shop", "--yes")
    assert listed(share.data, md5(f"\\\\{opened}\\share\\shop4242")) == {chat}


def test_a_macos_birth_time_is_rounded_once(monkeypatch):
    """Python gives it as `seconds + 1e-9 * nanoseconds`; Node rounds its own sum half up."""
    monkeypatch.setattr(host, "platform", lambda: Platform.MACOS)
    chance = random.Random(1)
    for _ in range(2000):
        seconds = chance.randrange(1_500_000_000, 1_900_000_000)
        nanoseconds = chance.randrange(1000) * 10**6 + chance.choice(
            [499_000, 499_550, 499_700, 500_000]
        )
        status = SimpleNamespace(st_birthtime=seconds + 1e-9 * nanoseconds)
        monkeypatch.setattr(host, "stat", lambda path, status=status: status)
        assert host.folder_salt("app") == math.floor(seconds * 1000 + nanoseconds / 1e6 + 0.5)
