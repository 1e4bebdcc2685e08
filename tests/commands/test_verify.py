import json
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, file_bytes, posix_only

STORED = ROOT / "fixtures" / "snapshot-v1"
MANIFEST = "cursorkit-manifest.json"
GLOBAL = "captured/User/globalStorage/state.vscdb"
DEEP = pytest.param(b"[" * 9999, id="deep")


@pytest.fixture
def snap(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "snap"))


def problems(run, snap):
    return {each["path"]: each["kind"] for each in run.json("verify", snap, code=4)["problems"]}


def edit_manifest(snap, edit):
    members = json.loads((snap / MANIFEST).read_bytes())
    edit(members)
    (snap / MANIFEST).write_text(json.dumps(members), encoding="utf-8")


def test_the_stored_example_of_version_1_verifies_and_opens(run):
    before = file_bytes(STORED)
    result = run.json("verify", STORED)
    assert (result["ok"], result["files"], result["host"]) == (True, 6, "laptop")
    chats = run.json("chats", "--data", STORED)["conversations"]
    assert sorted((chat["id"], chat["messages"], chat["location"]) for chat in chats) == [
        ("chat-1", 3, "/home/dev/app"),
        ("cli-1", 2, "/home/dev/app"),
    ]
    assert file_bytes(STORED) == before


def test_each_changed_missing_and_extra_file_is_named(run, snap):
    data = bytearray((snap / GLOBAL).read_bytes())
    data[-1] ^= 1
    (snap / GLOBAL).write_bytes(data)
    transcript, description = next(snap.rglob("*.jsonl")), next(snap.rglob("workspace.json"))
    transcript.unlink()
    description.write_bytes(b"{}")
    (snap / f"{GLOBAL}-wal").touch()
    (snap / "notes.txt").touch()
    expected = {
        GLOBAL: "changed",
        description.relative_to(snap).as_posix(): "changed",
        transcript.relative_to(snap).as_posix(): "missing",
        f"{GLOBAL}-wal": "extra",
        "notes.txt": "extra",
    }
    assert problems(run, snap) == expected
    text = run("verify", snap, code=4).stdout
    assert "FAILED" in text
    assert all(path in text for path in expected)


def test_an_edited_manifest_is_noticed(run, snap):
    edit_manifest(snap, lambda members: members.update(host="elsewhere"))
    assert problems(run, snap) == {MANIFEST: "changed"}


def test_edited_or_missing_checksums_are_noticed(run, snap):
    checksums = snap / "SHA256SUMS"
    checksums.write_bytes(checksums.read_bytes().partition(b"\n")[2])
    assert problems(run, snap) == {"SHA256SUMS": "changed"}
    checksums.unlink()
    assert problems(run, snap) == {"SHA256SUMS": "missing"}


@posix_only
def test_a_symlink_is_not_followed_even_to_the_same_bytes(run, snap, tmp_path):
    directory = (snap / GLOBAL).parent
    directory.symlink_to(directory.rename(tmp_path / "outside"))
    assert problems(run, snap) == {GLOBAL: "missing", "captured/User/globalStorage": "extra"}
    assert "is a symlink" in run("inventory", "--data", snap, code=1).stderr


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda m: m.update(version=2, files=None), "newer"),
        (lambda m: m.update(version="1"), "damaged"),
        (lambda m: m.pop("files"), "damaged"),
        (lambda m: m.update(platform="plan9"), "damaged"),
        (lambda m: m["files"][0].update(sha256="abc"), "malformed"),
        (lambda m: m["files"].append(m["files"][0]), "twice"),
        (lambda m: m["files"][0].update(path="../outside"), "outside the snapshot"),
        (lambda m: m["files"][0].update(path="captured/../../outside"), "outside the snapshot"),
        (lambda m: m["files"][0].update(path="/outside"), "outside the snapshot"),
        (lambda m: m["files"][0].update(path="C:\\outside"), "outside the snapshot"),
        (lambda m: m["files"][0].update(path="captured/a\0"), "outside the snapshot"),
        (lambda m: m.update(config_roots=[".."]), "outside the snapshot"),
        (lambda m: m.update(project_stores={"w": "/outside"}), "outside the snapshot"),
    ],
)
def test_a_bad_manifest_is_refused(run, snap, edit, cause):
    edit_manifest(snap, edit)
    for command in (["verify", snap], ["inventory", "--data", snap]):
        message = run(*command, code=1).stderr
        assert cause in message
        assert MANIFEST in message


@pytest.mark.parametrize("content", [None, b"", b'{"format": ', b"[]", b"\xff\xfe\x00", DEEP])
def test_a_lost_or_unparsable_manifest_is_refused(run, snap, content):
    (snap / MANIFEST).unlink()
    if content is not None:
        (snap / MANIFEST).write_bytes(content)
    for command in (["verify", snap], ["inventory", "--data", snap / GLOBAL]):
        assert "is damaged" in run(*command, code=1).stderr


def test_what_is_no_snapshot_is_refused(run, home):
    assert "is not a snapshot" in run("verify", home, code=1).stderr
    assert "does not exist" in run("verify", "nowhere", code=1).stderr
