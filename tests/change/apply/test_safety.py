"""What must hold before anything is written, and what a write must never touch or show."""

import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest

from cursorkit.change.apply import guards
from cursorkit.change.apply import live_database as tables
from cursorkit.change.apply.applying import apply_plan
from cursorkit.chats.profile import open_data
from cursorkit.cli import writing
from cursorkit.commands.migrate import plan_migration
from cursorkit.errors import StalePlanError
from cursorkit.paths.location import Platform
from cursorkit.sample.builder import Era, SampleHome, put
from cursorkit.sources import running
from cursorkit.sources.locate import locate
from cursorkit.system import disk, host
from tests.change.crashing import invoke, put_state_on_another_volume
from tests.commands.migrate.scenes import LIST, busy_project, rename, write
from tests.support import contents, file_bytes, link, listed, posix_only, rows, sql, uri

as_root = pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="needs root")


class Scene:
    def __init__(self, sample):
        self.workspace, self.chat = busy_project(sample)
        self.old, self.new = sample.home / "code/app", sample.home / "code/shop"
        rename(self.old, self.new)
        self.command = ["migrate", self.old, self.new]


@pytest.fixture
def scene(sample):
    return Scene(sample)


@pytest.fixture
def refused(run, home):
    """Runs a command that must fail and change no byte. Returns its message."""

    def check(*arguments, code=1):
        before = file_bytes(home)
        message = run(*arguments, code=code).stderr
        assert file_bytes(home) == before
        return message

    return check


def test_a_dry_run_writes_nothing_and_shows_the_plan_that_runs(scene, home, tmp_path, run):
    before = file_bytes(home)
    text = run(*scene.command, "--dry-run").stdout
    planned = run.json(*scene.command, "--dry-run", "--verbose")
    assert file_bytes(home) == before
    assert not (tmp_path / "state").exists()
    assert not list((tmp_path / "scratch").rglob("*.*"))
    assert text.startswith(f"Move 2 chats from ~{os.sep}code")
    assert "The old chat" in text
    assert "{app -> shop}" in text
    assert len(planned["rows"]) == planned["row_count"]
    done = run.json(*scene.command, "--yes", "--verbose")
    assert (planned["applied"], done["applied"]) == (False, True)
    assert [done[name] for name in ("rows", "files")] == [planned[n] for n in ("rows", "files")]
    before = file_bytes(tmp_path)
    run("undo", "--dry-run", "--verbose")
    assert file_bytes(tmp_path) == before


def test_it_asks_on_a_terminal_and_stops_without_one(sample, scene, run, refused, monkeypatch):
    assert "--yes" in refused(*scene.command)
    monkeypatch.setattr(writing, "can_ask", lambda: True)
    assert "Nothing was changed" in run(*scene.command, input="\n", code=1).stderr
    assert listed(sample.data, scene.new) == set()
    run(*scene.command, input="y\n")
    assert listed(sample.data, scene.new) == {scene.chat}


def test_paths_that_make_no_sense_are_refused(sample, scene, home, refused):
    old, new = scene.old, scene.new
    assert "same place" in refused("migrate", old, old, "--yes", code=2)
    nearest = refused("migrate", home / "code/apq", new, "--yes")
    assert "nearest known paths" in nearest
    assert str(old)[1:] in nearest
    assert "does not exist" in refused("migrate", old, home / "nowhere", "--yes")
    assert "is a file" in refused("migrate", old, new / "main.py", "--yes")
    assert "empty" in refused("migrate", "", new, "--yes", code=2)
    assert "does not exist" in refused(*scene.command, "--data", home / "absent", code=10)
    assert "single database" in refused(*scene.command, "--data", sample.database)


def test_move_folder_refuses_what_is_no_plain_rename(sample, home, refused):
    sample.project("app")
    sample.open(str(home / "gone"))
    (home / "taken/app").mkdir(parents=True)
    for old, new, why in [
        ("app", "taken", "exists already"),
        ("app", "app/v2", "into itself"),
        ("gone", "shop", "does not exist"),
        ("app", "app/main.py/x", "into itself"),
    ]:
        assert why in refused("migrate", home / old, home / new, "--move-folder", "--yes")


def test_a_snapshot_is_never_changed(scene, tmp_path, run):
    run("snapshot", tmp_path / "snap")
    before = file_bytes(tmp_path / "snap")
    assert "is a snapshot" in run(*scene.command, "--data", tmp_path / "snap", "-y", code=1).stderr
    assert file_bytes(tmp_path / "snap") == before


def test_a_malformed_workspace_json_is_named(home, refused):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    scene = Scene(sample)
    shutil.rmtree(home / ".cursor")
    file = write(scene.workspace.directory / "workspace.json", '{"folder": ')
    assert f"{file} is malformed" in refused(*scene.command, "--yes")


def test_headers_stand_in_for_a_malformed_workspace_json(sample, scene, run):
    file = write(scene.workspace.directory / "workspace.json", '{"folder": ')
    assert str(file) in run(*scene.command, "--yes", code=3).stderr
    assert listed(sample.data, scene.new) == {scene.chat}


@pytest.mark.parametrize("which", ["global", "old", "new"])
@pytest.mark.parametrize("damage", ["not sqlite", "truncated"])
def test_an_unreadable_database_stops_the_move(sample, scene, refused, which, damage):
    databases = {"global": sample, "old": scene.workspace, "new": sample.open(scene.new)}
    database = databases[which].database
    write(database, "plain text" * 99 if damage == "not sqlite" else database.read_bytes()[:5000])
    message = refused(*scene.command, "--yes")
    assert str(database) in message
    assert "cursorkit recover" in message


def test_an_unreadable_database_of_another_project_does_not(sample, scene, run):
    write(sample.project("other").database, "plain text" * 99)
    run(*scene.command, "--yes", code=3)
    assert listed(sample.data, scene.new) == {scene.chat}


def test_a_damaged_list_at_the_destination_is_not_written_over(sample, scene, refused):
    put(sample.open(scene.new).database, "ItemTable", {LIST: '{"allComposers":[{"compo'})
    assert "is damaged" in refused(*scene.command, "--yes")


@pytest.mark.parametrize("which", ["global", "old"])
def test_a_database_that_is_open_elsewhere_stops_it(sample, scene, home, run, which):
    database = sample.database if which == "global" else scene.workspace.database
    before = contents(home)
    with closing(sqlite3.connect(database)) as idle:
        idle.execute("SELECT count(*) FROM ItemTable").fetchall()
        code = in_another_process([*scene.command, "--yes"])
    assert code == 11
    assert contents(home) == before
    assert run.json("log")["operations"] == []


def in_another_process(arguments):
    """POSIX locks belong to a process, so a test's own connection would not count."""
    command = [sys.executable, "-m", "cursorkit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=False).returncode


def test_only_cursor_itself_blocks_a_write(sample, scene, run, refused, monkeypatch):
    def have(*executables):
        found = [running.Process(4_000_000 + n, name) for n, name in enumerate(executables)]
        monkeypatch.setattr(running, "list_processes", lambda also: iter(found))

    have("/Applications/Cursor.app/Contents/MacOS/Cursor")
    message = refused(*scene.command, "--yes", code=11)
    assert "quit Cursor" in message
    assert "cursorkit migrate" in message
    run(*scene.command, "--dry-run")
    have("/System/Library/CursorUIViewService", "/usr/local/bin/cursorkit")
    run(*scene.command, "--yes")
    have("/usr/share/cursor/cursor")
    refused("undo", "--yes", code=11)


def test_a_second_cursorkit_is_refused_while_the_first_writes(scene, refused):
    with guards.write_lock(locate()):
        assert "Another cursorkit" in refused(*scene.command, "--yes")


@pytest.mark.parametrize("what", ["row", "old workspace", "file", "target"])
def test_a_change_after_the_preview_stops_the_write(sample, scene, home, run, what):
    with open_data() as profile:
        plan = plan_migration(profile, scene.old, scene.new)
        if what == "row":
            put(sample.database, "cursorDiskKV", {f"bubbleId:{scene.chat}:m0": {"text": "Edited"}})
        elif what == "old workspace":
            put(scene.workspace.database, "ItemTable", {"later": "1"})
        elif what == "file":
            write(sample.database.with_name("storage.json"), "{}")
        else:
            sample.open(scene.new)
        before = contents(home)
        with pytest.raises(StalePlanError, match=r"after the preview\. Nothing was changed"):
            apply_plan(plan)
    assert contents(home) == before
    assert run.json("log")["operations"] == []


def test_a_write_that_does_not_read_back_is_a_failure(scene, home, run, monkeypatch):
    before = contents(home)
    with monkeypatch.context() as patch:
        patch.setattr(tables, "write_changes", lambda database, changes: None)
        result = run(*scene.command, "--yes", code=1)
    assert "did not read back" in result.stderr
    assert "Done" not in result.stdout
    run("undo", "--yes")
    assert contents(home) == before


def test_rows_that_are_only_in_a_wal_move_too(home, tmp_path, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    scene = Scene(sample)
    for database in (sample.database, scene.workspace.database):
        shutil.copy(database, tmp_path / "live")
        with closing(sqlite3.connect(tmp_path / "live", isolation_level=None)) as connection:
            connection.execute("INSERT INTO ItemTable VALUES ('in the wal', '1')")
            shutil.copy(tmp_path / "live-wal", f"{database}-wal")
    before = contents(home)
    run(*scene.command, "--yes")
    for database in (sample.database, sample.open(scene.new).database):
        assert not os.path.exists(f"{database}-wal")
        assert rows(database)["ItemTable", "in the wal"] == ("1",)
    run("undo", "--yes")
    assert contents(home) == before


def test_ten_migrations_with_less_space_than_the_database(sample, home, tmp_path, run, monkeypatch):
    chat = sample.chat(sample.project("0"))
    sql(sample.database, "INSERT INTO cursorDiskKV VALUES ('agentKv:blob:0', zeroblob(4e7))")
    usage = shutil.disk_usage(home)._replace(free=39_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    for number in range(10):
        old, new = home / str(number), home / str(number + 1)
        run("migrate", old, rename(old, new), "--no-copy", "--yes")
    assert sql(sample.database, "SELECT composerId, workspaceId FROM composerHeaders") == [
        (chat, sample.open(new).id)
    ]
    assert sum(each["journal_bytes"] for each in run.json("log")["operations"]) < 400_000
    run("undo", "--yes")


def test_a_full_disk_is_found_before_any_change(scene, home, refused, monkeypatch):
    usage = shutil.disk_usage(home)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "Not enough disk space" in refused(*scene.command, "--no-copy", "--yes")


def test_a_missing_permission_is_found_before_any_change(sample, scene, refused, monkeypatch):
    history = sample.data / "User/History"
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != str(history))
    assert f"{history}: permission" in refused(*scene.command, "--yes")


def test_no_preview_or_error_shows_a_secret(sample, scene, run):
    marker, key = "MARKER-7c1e", f"composerData:{scene.chat}"
    record = {"blobEncryptionKey": marker, "context": {"uri": link(scene.old)}}
    cut = f'{{"blobEncryptionKey":"{marker}","uri":"{uri(scene.old)}'
    put(sample.database, "cursorDiskKV", {key: record, f"bubbleId:{scene.chat}:m2": cut})
    secrets = {"cursorAuth/accessToken": marker, f"secret://{marker}": marker}
    secrets["anysphere.cursor-retrieval"] = {"pathEncryptionKey": marker}
    for database in (sample.database, scene.workspace.database):
        put(database, "ItemTable", secrets)
    windows = {"windowsState": {"folder": uri(scene.old)}, "telemetry.machineId": marker}
    write(sample.database.with_name("storage.json"), windows)
    outputs = [run(*scene.command, "-v", "--dry-run", *form).output for form in ([], ["--json"])]
    outputs.append(run(*scene.command, "--yes").output)
    put(sample.database, "cursorDiskKV", {key: record | {"blobEncryptionKey": f"{marker}-2"}})
    put(sample.open(scene.new).database, "ItemTable", {f"secret://{marker}": f"{marker}-2"})
    outputs += [run("undo", "-v", "--dry-run", *form).output for form in ([], ["--json"])]
    outputs.append(run("log", "--json").output)
    assert [text for text in outputs if marker in text] == []


@pytest.mark.parametrize("given", ["home", "data directory"])
def test_a_copy_is_migrated_without_touching_the_original(
    sample, scene, home, tmp_path, run, given
):
    store = {"composerData:local": {"composerId": "local", "context": {"uri": link(scene.old)}}}
    put(scene.new / ".cursor/state.vscdb", "ItemTable", store)
    copy = shutil.copytree(home, tmp_path / "copy")
    cursor = copy / sample.data.relative_to(home)
    data = ["--data", copy if given == "home" else cursor]
    original, before = file_bytes(home), contents(copy)
    assert "outside --data" in run(*scene.command, *data, "--yes").stdout
    assert listed(cursor, scene.new) == {scene.chat}
    assert run.json("log")["operations"] == []
    assert "nothing to undo" in run("undo", "--yes", code=1).stderr
    run("undo", *data, "--yes")
    assert (file_bytes(home), contents(copy)) == (original, before)


def test_move_folder_on_a_copy_does_not_rename_the_real_folder(sample, home, tmp_path, refused):
    sample.chat(sample.project("app"))
    copy = shutil.copytree(home, tmp_path / "copy")
    arguments = [home / "app", home / "shop", "--move-folder", "--data", copy, "--yes"]
    assert "outside --data" in refused("migrate", *arguments)


@posix_only
@pytest.mark.parametrize(
    "linked",
    [
        *("{user}/globalStorage", "{user}/globalStorage/state.vscdb", "{user}/workspaceStorage"),
        *("{user}/globalStorage/storage.json", "{user}/History", "{old}", "{old}/images"),
        *("{old}/state.vscdb", ".cursor", ".cursor/projects", ".cursor/chats"),
    ],
)
def test_no_symlink_leads_a_write_out_of_a_copy(sample, scene, home, tmp_path, linked):
    copy = shutil.copytree(home, tmp_path / "copy")
    places = {"user": sample.data / "User", "old": scene.workspace.directory}
    name = linked.format(**{k: path.relative_to(home) for k, path in places.items()})
    rename(copy / name, tmp_path / "outside/it")
    (copy / name).symlink_to(tmp_path / "outside/it")
    outside, before = file_bytes(tmp_path / "outside"), contents(copy)
    code, output = invoke([*scene.command, "--data", copy])
    assert file_bytes(tmp_path / "outside") == outside
    if code == 0:
        assert listed(copy / sample.data.relative_to(home), scene.new) == {scene.chat}
        assert invoke(["undo", "--data", copy])[0] == 0
    else:
        assert "outside --data" in output
    assert (contents(copy), file_bytes(tmp_path / "outside")) == (before, outside)


@posix_only
@pytest.mark.parametrize("linked", ["globalStorage/state.vscdb", "globalStorage/storage.json", "."])
def test_the_users_own_symlinks_are_followed_and_kept(sample, scene, tmp_path, run, linked):
    path = sample.data / "User" / linked
    path.symlink_to(rename(path, tmp_path / "big disk" / path.name))
    before = contents(tmp_path / "big disk")
    run(*scene.command, "--yes")
    assert path.is_symlink()
    assert listed(sample.data, scene.new) == {scene.chat}
    run("undo", "--yes")
    assert contents(tmp_path / "big disk") == before


@posix_only
def test_an_undo_does_not_follow_a_link_that_now_leads_elsewhere(scene, home, tmp_path, run):
    first, second, link = tmp_path / "first", tmp_path / "second", tmp_path / "link"
    link.symlink_to(shutil.copytree(home, first))
    run(*scene.command, "--data", link, "--yes")
    link.unlink()
    link.symlink_to(shutil.copytree(first, second))
    before = file_bytes(second)
    assert "leads to other data" in run("undo", "--data", first, "--yes", code=1).stderr
    assert file_bytes(second) == before


def owners_and_modes(home):
    found = {path: path.lstat() for path in home.rglob("*")}
    return {path: (s.st_uid, s.st_gid, stat.S_IMODE(s.st_mode)) for path, s in found.items()}


@as_root
@pytest.mark.parametrize("other_volume", [False, True])
def test_root_keeps_each_owner_and_mode(tmp_path, run, monkeypatch, other_volume):
    sample = SampleHome(tmp_path / "theirs")
    scene, data = Scene(sample), ["--data", sample.home, "--yes"]
    for number, path in enumerate([sample.home, *sorted(sample.home.rglob("*"))]):
        os.chown(path, 1234, 5678)
        path.chmod(((0o700, 0o775) if path.is_dir() else (0o600, 0o664))[number % 2])
    if other_volume:
        put_state_on_another_volume(monkeypatch)
    before = owners_and_modes(sample.home)
    run(*scene.command, *data)
    after = owners_and_modes(sample.home)
    assert {found[:2] for found in after.values()} == {(1234, 5678)}
    assert all(after[path] == before[path] for path in after.keys() & before.keys())
    run("undo", *data)
    assert owners_and_modes(sample.home) == before


def test_on_windows_no_directory_is_made_with_a_mode_that_locks_the_user_out(tmp_path, monkeypatch):
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(host, "platform", lambda: Platform.WINDOWS)
    monkeypatch.setattr(os, "mkdir", lambda path, mode: modes.append(mode) or mkdir(path, mode))
    disk.make_private_directories(tmp_path / "state/journals/data")
    assert modes == [0o777] * 3


def test_the_microsoft_stores_python_is_refused_by_name(scene, tmp_path, refused, monkeypatch):
    store = r"C:\Program Files\WindowsApps\PythonSoftwareFoundation.Python.3.12_3.12.2800.0_x64"
    monkeypatch.setattr(sys, "base_prefix", store)
    monkeypatch.setenv("CURSORKIT_STATE_DIR", str(tmp_path / "AppData/Local/cursorkit"))
    assert "Microsoft Store" in refused(*scene.command, "--yes")


@posix_only
@pytest.mark.parametrize("first", ["while working", "while cleaning up"])
def test_a_second_ctrl_c_does_not_leave_a_private_copy(
    scene, tmp_path, run, monkeypatch, request, first
):
    rmtree = shutil.rmtree
    # A shell ignores it for the commands that it runs in the background.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupted(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        rmtree(*arguments, **options)

    monkeypatch.setattr(shutil, "rmtree", interrupted)
    if first == "while working":
        monkeypatch.setattr(
            writing, "preview_plan", lambda *_, **__: signal.raise_signal(signal.SIGINT)
        )
    run(*scene.command, "--dry-run", code=130)
    assert list((tmp_path / "scratch").iterdir()) == []
