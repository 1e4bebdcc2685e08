import errno
import hashlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from cursorkit.chats.profile import open_data
from cursorkit.commands.snapshot import capture
from cursorkit.commands.snapshot.capture import take_snapshot
from cursorkit.errors import CursorkitError
from cursorkit.sample.builder import SampleHome, put
from cursorkit.sources.layout import DataKind
from cursorkit.sources.locate import locate
from cursorkit.version import __version__
from tests.support import file_bytes, linux_only, posix_only, rows, sql

MANIFEST = "cursorkit-manifest.json"
GLOBAL = "captured/User/globalStorage/state.vscdb"


def manifest(snapshot):
    return json.loads((snapshot / MANIFEST).read_bytes())


def write(path, data=b"content"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def chats(run, data):
    listing = run.json("chats", "--data", data)["conversations"]
    return sorted((c["id"], c["messages"], c["workspace_id"], c["location"]) for c in listing)


@pytest.fixture
def snap(tmp_path):
    return tmp_path / "snap"


@pytest.fixture
def app(sample):
    workspace = sample.project("code/app")
    sample.chat(workspace, chat_id="c1")
    return workspace


def test_every_kind_of_chat_data_is_copied_byte_for_byte(run, sample, app, snap, home):
    store = home / "code/app/.cursor/state.vscdb"
    record = {"conversation": [{"type": 1, "text": "in the project"}]}
    put(store, "cursorDiskKV", {"composerData:local": record})
    transcript = sample.transcript(app, "t1")
    cli = sample.cli_chat(app.location, "cli1")
    other_cli = sample.cli_chat(app.location, "cli2", root=home / ".config/cursor")
    wanted = {
        *(sample.database, app.database, app.directory / "workspace.json", store, transcript),
        *(directory / name for directory in (cli, other_cli) for name in ("store.db", "meta.json")),
        write(sample.database.with_name("state.vscdb.backup")),
        write(sample.database.with_name("state.vscdb.corrupted.1790000000000"), b""),
        write(app.database.with_name("state.vscdb.backup")),
        write(app.directory / "images" / "größe 1.png"),
        write(transcript.parents[2] / "agent-tools" / "output.txt"),
        write(home / ".cursor-agents" / "data.sqlite"),
    }
    write(transcript.parents[2] / "mcp-auth.json")
    write(home / ".cursor" / "extensions" / "big.js")
    before = file_bytes(home)

    result = run.json("snapshot", snap)

    entries = manifest(snap)["files"]
    assert {Path(entry["source"]) for entry in entries} == wanted
    for entry in entries:
        original = Path(entry["source"]).read_bytes()
        assert (snap / entry["path"]).read_bytes() == original
        assert entry["sha256"] == hashlib.sha256(original).hexdigest()
        assert entry["size"] == len(original)
    assert (result["files"], result["partial"]) == (len(wanted), False)
    assert result["manifest_sha256"] == hashlib.sha256((snap / MANIFEST).read_bytes()).hexdigest()
    assert file_bytes(home) == before
    assert [chat[0] for chat in chats(run, snap)] == ["c1", "cli1", "cli2", "local", "t1"]
    assert chats(run, snap) == chats(run, home)
    assert run.json("diff", snap)["different"] is False


def test_the_manifest_records_custody(run, real_home, snap):
    database = real_home / "Library/Application Support/Cursor/User/globalStorage/state.vscdb"
    os.utime(database, (1_700_000_100, 1_700_000_000.5))
    keeps_access_times = database.stat().st_atime == 1_700_000_100  # Wine's `stat` reads the file
    started = datetime.now(UTC)
    assert "credentials" in run("snapshot", snap, "--data", real_home).stdout
    found = manifest(snap)
    assert (found["version"], found["tool_version"]) == (1, __version__)
    assert (found["host"], found["platform"]) == (socket.gethostname(), "macos")
    assert started <= datetime.fromisoformat(found["finished_at"]) <= datetime.now(UTC)
    entry = next(entry for entry in found["files"] if entry["path"] == GLOBAL)
    assert entry["modified_at"] == "2023-11-14T22:13:20.500000000Z"
    assert entry["accessed_at"] == "2023-11-14T22:15:00.000000000Z" or not keeps_access_times
    assert run.json("inventory", "--data", snap)["messages"] == 64


@linux_only
def test_sha256sum_accepts_the_checksums_whatever_the_names(run, app, snap):
    for name in ("back\\slash", "line\nbreak", " space", "c:colon", os.fsdecode(b"\xff.png")):
        write(app.directory / "images" / name)
    run("snapshot", snap)
    check = subprocess.run(["sha256sum", "-c", "--strict", "SHA256SUMS"], cwd=snap, stdout=-1)
    assert (check.returncode, check.stdout.count(b": OK\n")) == (0, 3 + 5 + 1)
    run("verify", snap)


@posix_only
def test_only_the_owner_can_read_it(run, app, snap):
    snap.mkdir(0o755)
    run("snapshot", snap)
    assert {path.stat().st_mode & 0o777 for path in [snap, *snap.rglob("*")]} == {0o600, 0o700}


def test_the_wal_survives_and_reading_leaves_the_snapshot_identical(run, sample, app, snap):
    with closing(sqlite3.connect(sample.database, isolation_level=None)) as cursor:
        record = json.dumps({"conversation": [{"type": 1, "text": "only in the WAL"}]})
        cursor.execute("INSERT INTO cursorDiskKV VALUES ('composerData:late', ?)", [record])
        run("snapshot", snap)
    assert b"only in the WAL" in (snap / f"{GLOBAL}-wal").read_bytes()
    assert b"only in the WAL" not in (snap / GLOBAL).read_bytes()
    before = file_bytes(snap)
    assert [chat[0] for chat in chats(run, snap)] == ["c1", "late"]
    for command in (
        *(["inventory"], ["inventory", "--no-copy"], ["show", "late"], ["search", "WAL"]),
        *(["export", "out"], ["query", "SELECT 1"], ["recover", "found"], ["diff", snap]),
    ):
        run(*command, "--data", snap)
    assert file_bytes(snap) == before


def test_a_database_is_consistent_while_it_is_written(run, sample, app, tmp_path):
    put(sample.database, "ItemTable", {"a": "0", "padding": "x" * 3_000_000, "b": "0"})
    stop, started = threading.Event(), threading.Event()

    def keep_writing():
        with closing(sqlite3.connect(sample.database)) as connection:
            while not stop.wait(0.001):
                with connection:
                    connection.execute("UPDATE ItemTable SET value = value + 1 WHERE key = 'a'")
                    connection.execute("UPDATE ItemTable SET value = value + 1 WHERE key = 'b'")
                started.set()

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        assert started.wait(30)
        run("snapshot", tmp_path / "live")
    finally:
        stop.set()
        writer.join()
    run("verify", tmp_path / "live")
    stored = rows(tmp_path / "live" / GLOBAL)
    assert stored["ItemTable", "a"] == stored["ItemTable", "b"] != ("0",)


def test_damaged_databases_are_captured_as_they_are(run, sample, app, snap):
    sample.database.write_bytes(b"not a database")
    run("snapshot", snap)
    assert (snap / GLOBAL).read_bytes() == b"not a database"


def test_one_database_can_be_the_source(run, sample, app, tmp_path):
    backup = shutil.copy(sample.database, tmp_path / "state.vscdb.backup")
    run("snapshot", "global", "--data", backup)
    assert [chat[0] for chat in chats(run, "global")] == ["c1"]
    run("snapshot", "workspace", "--data", app.database)
    found = run.json("inventory", "--data", "workspace")["workspaces"]
    assert [workspace["id"] for workspace in found] == [app.id]


def test_a_bad_directory_is_refused_with_nothing_changed(run, sample, app, snap, tmp_path):
    other = SampleHome(tmp_path / "other")
    run("snapshot", snap)
    write(tmp_path / "full" / "notes.txt")
    before = file_bytes(tmp_path)
    for arguments, cause in (
        (["full"], "is not empty"),
        (["full/notes.txt"], "is not a directory"),
        (["full/notes.txt/below"], "notes.txt is not a directory"),
        ([sample.storage / "new"], "is inside"),
        ([sample.storage / "new", "--data", app.database], "is inside"),
        ([other.home / "new", "--data", other.home], "is inside"),
        ([snap / "new"], "inside the snapshot"),
        (["new", "--data", snap], "a snapshot already"),
    ):
        assert cause in run("snapshot", *arguments, code=1).stderr
    assert file_bytes(tmp_path) == before


def test_too_little_space_is_refused_before_anything_is_made(run, app, snap, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    assert "Not enough disk space" in run("snapshot", snap / "deep", code=1).stderr
    assert not snap.exists()


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), CursorkitError)],
)
def test_a_snapshot_that_fails_is_taken_back(app, snap, failure, raised):
    def fail(label, done, total):
        if done == total:
            raise failure

    with open_data(progress=fail) as profile, pytest.raises(raised):
        take_snapshot(profile, snap / "deep")
    assert not snap.exists()


def test_a_killed_snapshot_never_looks_complete(run, app, snap):
    script = (
        "import os, sys; from cursorkit import open_data\n"
        "from cursorkit import take_snapshot\n"
        "os.replace = lambda *names: os.kill(os.getpid(), 9)\n"
        "take_snapshot(open_data(), sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, snap]).returncode in (9, -9)
    assert (snap / GLOBAL).exists()
    for command in (["verify", snap], ["diff", snap], ["inventory", "--data", snap / GLOBAL]):
        assert "incomplete snapshot" in run(*command, code=1).stderr


def test_an_unreadable_file_makes_it_partial_for_good(run, app, snap, monkeypatch):
    copy = capture.copy_and_hash

    def deny_one(source, *others):
        if source == app.database:
            raise PermissionError(errno.EACCES, "Permission denied", str(source))
        return copy(source, *others)

    monkeypatch.setattr(capture, "copy_and_hash", deny_one)
    assert "PARTIAL" in run("snapshot", snap, code=3).stdout
    assert [each["source"] for each in run.json("verify", snap)["skipped"]] == [str(app.database)]
    assert "is partial" in run("inventory", "--data", snap).stderr


@posix_only
def test_symlinks_are_not_followed_out_of_the_data(run, sample, app, snap, home):
    secret = write(home / ".ssh" / "id", b"private key")
    images = write(app.directory / "images" / "real.png").parent
    (images / "inside.png").symlink_to("real.png")
    (images / "out.png").symlink_to(secret)
    (images / "loop").symlink_to(images)
    (images / "dangling").symlink_to("nothing")
    os.mkfifo(images / "pipe")
    assert len(run.json("snapshot", snap)["skipped"]) == 4
    assert sorted(os.listdir(next(snap.rglob("images")))) == ["inside.png", "real.png"]

    (sample.storage / "linked").symlink_to(secret.parent)
    app.database.with_name("state.vscdb-wal").symlink_to(secret)
    assert run.json("snapshot", snap.with_name("second"), code=3)["partial"]
    assert b"private key" not in file_bytes(snap.with_name("second")).values()


@posix_only
def test_a_home_that_was_handed_over_cannot_lead_into_ours(run, sample, app, snap, tmp_path):
    sample.transcript(app, "ours")
    other = SampleHome(tmp_path / "other")
    (other.home / ".cursor").symlink_to(sample.home / ".cursor")
    run("snapshot", snap, "--data", other.home, code=3)
    assert [entry["path"] for entry in manifest(snap)["files"]] == [GLOBAL]


def test_every_path_inside_a_snapshot_belongs_to_it(run, sample, app, snap):
    run("snapshot", snap)
    for path in [snap, *snap.rglob("*")]:
        layout = locate(path)
        assert (layout.kind, layout.root, layout.is_own) == (DataKind.SNAPSHOT, snap, False)
    lone = run.json("inventory", "--data", next(snap.rglob(app.id)) / "state.vscdb")
    assert (lone["conversations"]["total"], len(lone["workspaces"])) == (0, 1)


@posix_only
def test_a_symlink_into_a_snapshot_belongs_to_it(run, app, snap, tmp_path):
    run("snapshot", snap)
    (tmp_path / "other/.config").mkdir(parents=True)
    (tmp_path / "other/.config/Cursor").symlink_to(snap / "captured")
    assert locate(tmp_path / "other").kind is DataKind.SNAPSHOT


@linux_only
def test_a_database_larger_than_the_memory_cap_is_streamed(sample, app, snap):
    """Set CURSORKIT_TEST_GIB=4.5 to pass the 32-bit boundary too, which takes a while."""
    import resource

    sql(sample.database, "PRAGMA wal_checkpoint(TRUNCATE)")
    with sample.database.open("r+b") as file:
        file.seek(int(float(os.environ.get("CURSORKIT_TEST_GIB", 0.25)) * 2**30))
        file.write(b"the end")

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (128 * 2**20,) * 2)

    for command in ("snapshot", "verify"):
        subprocess.run(
            [sys.executable, "-m", "cursorkit", command, snap], preexec_fn=cap, check=True
        )
    with sample.database.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    assert f"{digest}  {GLOBAL}\n" in (snap / "SHA256SUMS").read_text(encoding="utf-8")
    assert (snap / GLOBAL).stat().st_size == sample.database.stat().st_size
