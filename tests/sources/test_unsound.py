"""Evidence that is altered or damaged fails, and someone else's data is kept apart from ours."""

import errno
import gzip
import io
import os
import shutil
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import pytest

from cursorkit.paths.location import Platform
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome
from cursorkit.sample.demo import build_collection
from cursorkit.system import hashing
from tests.homes import write
from tests.support import ROOT, sql

THOROUGH = (
    ["audit"],
    ["timeline"],
    ["report", "report.html"],
    ["recover", "recovered"],
    ["export", "exported"],
    ["archive", "archived"],
)


def posix_only(test):
    return pytest.mark.skipif(os.name == "nt", reason="needs POSIX")(test)


@pytest.fixture
def disk(tmp_path):
    build_collection(tmp_path / "disk")
    return tmp_path / "disk"


@pytest.fixture(params=["snapshot", "archive"])
def kept(request, sample, run):
    app = sample.project("app")
    sample.chat(app, "Title", [rows.user("rm -rf /srv")], chat_id="c1")
    sample.transcript(app, "c1", "Hello there")
    run(request.param, "kept")
    return Path("kept")


@pytest.mark.parametrize("is_packed", [False, True])
def test_every_thorough_command_fails_on_an_edit_of_the_same_length(kept, is_packed, run):
    database = next(kept.rglob("globalStorage/state.vscdb"))
    sql(database, "UPDATE cursorDiskKV SET value = replace(value, 'rm -rf', 'ls -lh')")
    data = shutil.make_archive("kept", "zip", kept) if is_packed else kept

    for command in THOROUGH:
        assert "FAILED verification" in run(*command, "--data", data, "--quiet", code=3).stderr
    assert "FAILED verification" in run("diff", data, "--quiet", code=3).stderr
    assert "No differences." not in run("diff", data, data, code=3).stdout


@pytest.mark.parametrize("command", [["chats"], ["show", "c1"], ["search", "rm"], ["inventory"]])
@pytest.mark.parametrize("change", [Path.unlink, lambda file: file.write_text("")])
def test_a_quick_command_checks_the_sizes(kept, command, change, run):
    run(*command, "--data", kept)
    change(next(kept.rglob("c1.jsonl")))
    assert "c1.jsonl" in run(*command, "--data", kept, "--quiet", code=3).stderr


def test_a_snapshot_of_an_altered_archive_does_not_pass_for_sound(sample, run):
    sample.chat(sample.project("app"), "Title", [rows.user("rm -rf /srv")])
    run("archive", "kept")
    database = Path("kept/User/globalStorage/state.vscdb")
    sql(database, "UPDATE cursorDiskKV SET value = replace(value, 'rm -rf', 'ls -lh')")
    run("snapshot", "taken", "--data", "kept", code=3)
    assert not run.json("audit", "--data", "taken", "--chat", "Title", code=3)["is_complete"]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE cursorDiskKV SET value = replace(value, 'rm -rf', 'ls -lh')",
        "DELETE FROM cursorDiskKV WHERE instr(value, 'rm -rf')",
        "INSERT INTO cursorDiskKV VALUES ('bubbleId:gone:new', '{}')",
    ],
)
def test_recovered_rows_that_were_edited_fail(change, sample, run):
    sample.chat(sample.project("app"), "Title", [rows.user("rm -rf /srv")], chat_id="gone")
    shutil.copyfile(sample.database, f"{sample.database}.backup")
    sql(sample.database, "DELETE FROM cursorDiskKV")
    run("recover", "found")
    run("timeline", "--recovered", "found")
    sql("found/state.vscdb", change)
    for command in (
        ["audit", "--data"],
        ["timeline", "--recovered"],
        ["report", "r", "--recovered"],
    ):
        assert "FAILED verification" in run(*command, "found", code=3).stderr


def tar_of(disk):
    """The bytes of a tar file of the homes, and where the second user's begin."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as packed:
        packed.add(disk / "home", "home")
    with tarfile.open(fileobj=io.BytesIO(data.getvalue())) as packed:
        return data.getvalue(), packed.getmember("home/dev2").offset


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


EVERYONE = ["dev1", "dev2", "dev3"]
DAMAGE = {
    "a damaged header": (lambda data, at: flipped(data, at + 3), EVERYONE),
    "a blank header": (lambda data, at: data[:at] + bytes(512) + data[at + 512 :], EVERYONE),
    "a cut between members": (lambda data, at: data[:at], ["dev1"]),
    "a cut in a header": (lambda data, at: data[: at + 100], ["dev1"]),
    "a wrong checksum": (lambda data, at: flipped(gzip.compress(data), -6), EVERYONE),
    "no checksum": (lambda data, at: gzip.compress(data)[:-8], EVERYONE),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_tar_file_gives_a_partial_result(name, disk, run):
    damage, users = DAMAGE[name]
    Path("disk.tar").write_bytes(damage(*tar_of(disk)))

    audit = run.json("audit", "--data", "disk.tar", code=3)

    assert [each["user"] for each in audit.get("profiles", [audit])] == users
    assert any("DAMAGED" in each for each in audit["warnings"])
    run("report", "report.html", "--data", "disk.tar", "--audit", code=3)
    assert "FAILED verification" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_sound_tar_file_raises_no_alarm(mode, form, disk, run):
    with tarfile.open("disk.tar", mode, format=form) as packed:
        packed.add(disk / "home", "home")
    assert run.json("inventory", "--data", "disk.tar")["warnings"] == []


def test_a_packed_snapshot_with_a_wrong_checksum_fails_verification(kept, run):
    packed = Path(shutil.make_archive("kept", "gztar", kept))
    run("verify", packed)
    packed.write_bytes(flipped(packed.read_bytes(), -6))
    assert "DAMAGED" in run("verify", packed, code=4).stdout


def zip_of(disk):
    with zipfile.ZipFile("disk.zip", "w") as packed:
        for file in sorted(disk.rglob("*")):
            packed.write(file, file.relative_to(disk).as_posix())
    return Path("disk.zip")


@pytest.mark.parametrize("find", [bytes.index, bytes.rindex])
@pytest.mark.parametrize("text", [b"app/.cursor/hooks.json", b"sessionStart"])
def test_a_zip_file_with_a_damaged_name_or_member_gives_a_partial_result(find, text, disk, run):
    data = zip_of(disk).read_bytes()
    Path("disk.zip").write_bytes(flipped(data, find(data, text) + 7))
    assert "DAMAGED" in run("audit", "--data", "disk.zip", code=3).stderr


def test_a_name_that_is_too_long_costs_one_member(disk, run):
    name = f"home/dev1/.cursor/rules/{'x' * 300}.mdc"
    with zipfile.ZipFile(zip_of(disk), "a") as packed:
        packed.writestr(name, "Hi")
    audit = run.json("audit", "--data", "disk.zip", code=3)
    assert len(audit["profiles"]) == 3 and any(name in each for each in audit["warnings"])


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_zip_file_from_macos_keeps_its_accents(form, disk, run):
    name = unicodedata.normalize(form, "josé").encode()
    stand_in = "q" * len(name)
    (disk / "home/dev1").rename(disk / "home" / stand_in)
    Path("disk.zip").write_bytes(zip_of(disk).read_bytes().replace(stand_in.encode(), name))
    assert run.json("audit", "--data", "disk.zip", "--user", "josé")["user"] == name.decode()


def test_files_that_kape_moved_are_named(disk, run):
    (disk / "LongFileNames").mkdir()
    assert "LongFileNames" in run("inventory", "--data", disk).stderr
    for name in ("recipes/Cursor.tkape", "docs/evidence.md"):
        assert "--tdd false" in (ROOT / name).read_text(encoding="utf-8")


class TestEveryUserAtOnce:
    def test_one_digest_vouches_for_all(self, disk, run):
        taken = run.json("snapshot", "taken", "--data", disk, "--case", "IR-7")
        digest = taken["manifest_sha256"]
        assert taken["users"] == EVERYONE
        assert run.json("verify", "taken", "--expect", digest)["files"] == taken["files"]
        run("verify", shutil.make_archive("taken", "zip", "taken"), "--expect", digest)
        report = run.json("report", "r.html", "--audit", "--data", "taken", "--expect", digest)
        assert (report["users"], report["verified"]) == (3, True)
        assert run("diff", "taken", disk, "--user", "dev2").stdout.endswith("No differences.\n")

    @pytest.mark.parametrize("change", ["removed", "replaced", "added"])
    def test_a_users_snapshot_cant_be_swapped(self, change, disk, run):
        run("snapshot", "taken", "--data", disk)
        if change != "added":
            shutil.rmtree("taken/dev2")
        if change != "removed":
            shutil.copytree("taken/dev1", "taken/dev2" if change == "replaced" else "taken/dev4")
        run("verify", "taken", code=4)
        assert "FAILED verification" in run("audit", "--data", "taken", code=3).stderr

    def test_the_first_version_of_the_list_is_read(self, run):
        assert run.json("verify", ROOT / "fixtures/snapshot-set-v1")["subject_user"] == "ann, bob"


class TestALockedFile:
    @pytest.fixture
    def lock(self, monkeypatch):
        """Has Windows refuse some reads of the global database."""

        def refuse(times):
            refusals = iter(range(times))
            open_source = hashing.open_source

            class Locked(io.FileIO):
                def read(self, size=-1):
                    if next(refusals, None) is not None:
                        raise PermissionError(errno.EACCES, "Permission denied")
                    return super().read(size)

            def opening(path):
                return Locked(path) if path.parent.name == "globalStorage" else open_source(path)

            monkeypatch.setattr(hashing, "open_source", opening)
            monkeypatch.setattr("time.sleep", lambda seconds: None)

        return refuse

    def test_it_is_tried_again(self, sample, run, lock):
        sample.chat(sample.project("app"))
        lock(2)
        assert not run.json("snapshot", "taken")["partial"]

    def test_else_the_source_is_named(self, sample, run, lock):
        sample.chat(sample.project("app"))
        lock(100)
        assert f"Left out {sample.database}" in run("snapshot", "taken", code=3).stderr


class TestSomeoneElsesHome:
    @posix_only
    @pytest.mark.parametrize(
        "linked", [".cursor", ".cursor/projects", ".config", ".config/Cursor/User/globalStorage"]
    )
    def test_no_link_leads_to_the_examiners_data(self, linked, sample, run, tmp_path):
        app = sample.project("app")
        sample.transcript(app, sample.chat(app, "Examiner's own"), "Examiner's own")
        subject = SampleHome(tmp_path / "subject")
        subject.cli_chat(subject.project("app").location, "theirs", "Hi")
        shutil.rmtree(subject.home / linked, ignore_errors=True)
        (subject.home / linked).symlink_to(sample.home / linked)

        for command in (["chats"], ["search", "own", "--everywhere"], ["timeline"]):
            result = run(*command, "--data", subject.home, code=3)
            assert "Examiner" not in result.output and "outside the data" in result.stderr

    @pytest.mark.parametrize("place", ["disk/home/ann", "cases/seventh"])
    def test_the_examiners_folders_explain_no_move(self, place, run, tmp_path):
        ann = SampleHome(tmp_path / "ann")
        ann.chat(ann.project("code/app"))
        (tmp_path / place).parent.mkdir(parents=True)
        ann.home.rename(tmp_path / place)
        run("snapshot", "taken", "--data", place)

        for data in (place, "taken"):
            [workspace] = run.json("inventory", "--data", data)["workspaces"]
            assert (workspace["status"], workspace["stranded"]) == ("uncheckable", False)
            assert run.json("doctor", "--data", data)["findings"] == []

    def test_a_mounted_home_is_not_ours_for_having_our_paths(self, sample, run, tmp_path):
        subject = SampleHome(tmp_path / "disk/home/admin", platform=Platform.LINUX)
        subject.chat(subject.open((sample.home / "app").as_posix()))
        [workspace] = run.json("inventory", "--data", subject.home)["workspaces"]
        assert workspace["status"] == "uncheckable"


@pytest.mark.skipif(not hasattr(os, "O_NOATIME"), reason="only Linux can keep access times")
def test_an_audit_changes_no_access_time(sample, run):
    app = sample.project("app")
    sample.transcript(app, sample.chat(app), "Hi")
    write(sample.home / ".cursor/hooks.json", {"hooks": {"stop": [{"command": "./a.sh"}]}})
    for name in ("a.sh", "plans/a.plan.md", "mcp.json", "auth.json"):
        write(sample.home / ".cursor" / name, "{}")
    files = [file for file in sample.home.rglob("*") if file.is_file()]
    for file in files:
        os.utime(file, (1_000_000, file.stat().st_mtime))

    run("audit"), run("timeline"), run("report", "report.html", "--audit")

    assert [file for file in files if file.stat().st_atime != 1_000_000] == []


@pytest.fixture
def altered(sample, run):
    """An archive in which a command was edited."""
    sample.chat(sample.project("app"), "Title", [rows.user("rm -rf /srv")])
    run("archive", "altered")
    edit = "UPDATE cursorDiskKV SET value = replace(value, 'rm -rf', 'ls -lh')"
    sql("altered/User/globalStorage/state.vscdb", edit)
    return "altered"


@pytest.mark.parametrize("command", ["snapshot", "archive"])
def test_a_copy_of_altered_evidence_does_not_pass_for_sound(command, altered, run):
    run(command, "copy", "--data", altered, code=3)
    assert "FAILED verification" in run("audit", "--data", "copy", code=3).stderr


def test_a_sound_archive_takes_nothing_from_altered_evidence(altered, run):
    run("archive", "sound")
    assert "failed verification" in run("archive", "sound", "--data", altered, code=1).stderr


def test_damage_to_a_zip_file_counts_for_every_user_in_its_snapshot(disk, run):
    file = Path(shutil.make_archive("disk", "zip", disk))
    with zipfile.ZipFile(file) as packed:
        member = next(each for each in packed.infolist() if each.filename.endswith(".json"))
    data = bytearray(file.read_bytes())
    data[member.header_offset + 35 + len(member.filename)] ^= 255
    file.write_bytes(data)

    users = run.json("snapshot", "all", "--data", file, code=3)["users"]

    assert len(users) > 1
    for user in users:
        assert "FAILED verification" in run("audit", "--data", f"all/{user}", code=3).stderr
