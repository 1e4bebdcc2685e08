"""OLD and NEW as people write them: WSL, whole hosts, workspace ids, and as for mv."""

import pytest

from cursorkit.paths.location import Platform
from cursorkit.sample.builder import SampleHome
from tests.commands.migrate.scenes import rename, write
from tests.support import contents, listed, md5, value

IN_WSL = "vscode-remote://wsl+Ubuntu/home/me/app"


@pytest.fixture
def windows(tmp_path, monkeypatch):
    monkeypatch.delenv("WSL_DISTRO_NAME", raising=False)
    sample = SampleHome(tmp_path / "other", platform=Platform.WINDOWS)
    monkeypatch.setenv("CURSORKIT_DATA", str(sample.home))
    return sample, sample.chat(sample.open("C:/Dev/app"))


@pytest.mark.parametrize(
    "typed", ["/home/me/app", r"\\wsl.localhost\Ubuntu\home\me\app", r"\\wsl$\ubuntu\home\me\app"]
)
def test_a_folder_that_was_opened_through_wsl_is_used(windows, run, typed):
    sample, chat = windows
    target = sample.open(IN_WSL)
    run("migrate", r"C:\Dev\app", typed, "--yes")
    assert listed(sample.data, target.id) == {chat}


def test_a_linux_path_in_two_distributions_is_asked_about(windows, run):
    sample, _ = windows
    sample.open(IN_WSL), sample.open(IN_WSL.replace("Ubuntu", "Debian"))
    error = run("migrate", r"C:\Dev\app", "/home/me/app", "--yes", code=2).stderr.lower()
    assert "wsl+ubuntu/home/me/app" in error
    assert "wsl+debian/home/me/app" in error


def test_inside_wsl_the_current_folder_is_that_distributions(windows, run, monkeypatch):
    sample, chat = windows
    monkeypatch.setenv("WSL_DISTRO_NAME", "Ubuntu")
    monkeypatch.setattr("cursorkit.system.host.working_directory", lambda: "/home/me/app")
    monkeypatch.setattr("cursorkit.system.host.shell_directory", lambda: "/home/me/app")
    run("migrate", r"C:\Dev\app", "--yes")
    assert listed(sample.data, md5("vscode-remote://wsl%2Bubuntu/home/me/app")) == {chat}


@pytest.mark.parametrize("form", ["ssh-remote+{}", "ssh://{}", "{}:"])
def test_a_whole_host_moves(sample, run, form):
    places = ("box1/srv/a", "box1/opt/b", "box10/srv/a")
    chats = [sample.chat(sample.open(f"vscode-remote://ssh-remote+{each}")) for each in places]
    run("migrate", form.format("box1"), form.format("box2"), "--yes")
    after = ("box2/srv/a", "box2/opt/b", "box10/srv/a")
    found = [listed(sample.data, md5(f"vscode-remote://ssh-remote%2B{each}")) for each in after]
    assert found == [{chat} for chat in chats]


def test_a_workspace_id_names_just_that_workspace(sample, home, run):
    app, inner = sample.project("app"), sample.project("app/lib")
    chat, stays = sample.chat(app), sample.chat(inner)
    shop = sample.open(rename(home / "app", home / "shop"))
    run("migrate", app.id, shop.id, "--yes")
    assert (listed(sample.data, shop.id), listed(sample.data, inner.id)) == ({chat}, {stays})
    assert "No workspace has the id" in run("migrate", "0" * 32, home / "shop", code=1).stderr


@pytest.mark.parametrize("new", ["team.code-workspace", "app"])
def test_a_discarded_untitled_workspace_is_found_and_moved(sample, home, run, new):
    sample.project("app")
    file = write(sample.data / "Workspaces/1790000000000/workspace.json", {"folders": []})
    untitled = sample.open(file)
    chat = sample.chat(untitled)
    file.unlink()
    target = sample.open(write(home / new, {"folders": []}) if "." in new else home / new)
    (finding,) = run.json("doctor", code=4)["findings"]
    assert "untitled workspace" in finding["message"]
    before = contents(home)
    run(*finding["fix"].split()[1:-1], home / new, "--yes")
    assert listed(sample.data, target.id) == {chat}
    identifier = value(sample.database, f"composerData:{chat}")["workspaceIdentifier"]
    assert set(identifier) == {"id", "configPath" if "." in new else "uri"}
    run("doctor")
    run("undo", "--yes")
    assert contents(home) == before


def test_a_folder_moves_into_a_directory_as_with_mv(sample, home, run):
    chat = sample.chat(sample.project("app"))
    (home / "work").mkdir()
    command = "migrate", home / "app", f"{home / 'work'}/", "--move-folder", "--yes"
    run(*command)
    assert listed(sample.data, home / "work/app") == {chat}
    assert "already migrated" in run(*command).stdout


def test_after_mv_its_own_arguments_will_do(sample, home, run):
    chat = sample.chat(sample.project("app"))
    rename(home / "app", home / "work/app")
    run("migrate", home / "app", home / "work", "--yes")
    assert listed(sample.data, home / "work/app") == {chat}


def test_a_project_that_holds_a_folder_of_its_old_name_is_itself_the_place(sample, home, run):
    chat = sample.chat(sample.project("app"))
    (home / "app/app").mkdir()
    run("migrate", home / "app", rename(home / "app", home / "shop"), "--yes")
    assert listed(sample.data, home / "shop") == {chat}


def test_the_forgotten_flag_is_named(sample, home, run):
    sample.chat(sample.project("app"))
    (home / "work").mkdir()
    assert "--move-folder" in run("migrate", home / "app", home / "shop", code=1).stderr
    assert "--move-folder" in run("migrate", home / "app", home / "work", "--dry-run").stdout


def test_an_attach_names_the_workspace_that_loses_the_chat(sample, home, run):
    chat = sample.chat(sample.project("app"))
    sample.project("fork")
    (line,) = [
        e
        for e in run("attach", chat, "--to", home / "fork", "--yes").stdout.splitlines()
        if "leave" in e
    ]
    assert "app: a chat belongs to one workspace" in line


def test_a_colon_after_the_host_is_no_part_of_its_name(sample, run):
    chat = sample.chat(sample.open("vscode-remote://ssh-remote+box/srv/app"))
    said = run("migrate", "box:/srv/app", "ssh-remote+box:/srv/shop", "--yes").stdout
    assert "Mind the spelling" in said
    assert listed(sample.data, md5("vscode-remote://ssh-remote%2Bbox/srv/shop")) == {chat}


@pytest.mark.parametrize(
    ("details", "name"),
    [('{"hostName":"Box"}', "Box"), ('{"hostName":"box","user":"me"}', "me@box")],
)
def test_a_host_that_is_stored_in_hex_is_shown_and_taken_by_name(sample, run, details, name):
    sample.chat(sample.open(f"vscode-remote://ssh-remote+{details.encode().hex()}/srv/app"))
    (chat,) = run.json("chats", "--workspace", f"{name}:/srv")["conversations"]
    assert chat["location"] == f"vscode-remote://ssh-remote+{name}/srv/app"
