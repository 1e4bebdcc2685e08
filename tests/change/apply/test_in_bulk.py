"""A large change takes other paths than a small one, and must be as safe on them.

CURSORKIT_TEST_IN_BULK=1 sends the changes of any other test down these paths too.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from cursorkit import DataChangedError, archive_chats, open_data
from cursorkit.change.apply import applying, live_database, swapping
from cursorkit.change.apply.grouping import groups_of
from cursorkit.change.plan.steps import (
    EditRows,
    MakeDirectory,
    Move,
    RemoveDirectory,
    WriteFile,
)
from cursorkit.chats import scan
from cursorkit.commands.prune import removal
from cursorkit.sample import builder as said
from cursorkit.sample.builder import SampleHome, put
from cursorkit.sources import running
from cursorkit.system import workers
from tests.change.crashing import Rig, each_fault, each_part, interrupt
from tests.change.scenes import leave_as_after_a_crash
from tests.commands.migrate.scenes import busy_project, rename
from tests.rescue.losing import Victim
from tests.support import contents, file_bytes, listed, posix_only, rows, sql
from tests.whole_chat import whole_chat

pytestmark = pytest.mark.usefixtures("in_bulk")


def migrating(home, tmp_path, run):
    sample = SampleHome(home)
    busy_project(sample)
    busy_project(sample, "code/api", "api")
    rename(home / "code", home / "work")
    return ["migrate", home / "code", home / "work"], [home / "work/app", home / "work/api"]


def importing(home, tmp_path, run):
    (home / "app").mkdir()
    sample = SampleHome(home)
    for name in ("one", "two"):
        whole_chat(sample, home / "app", name)
    run("archive", tmp_path / "vault")
    sql(sample.database, "DELETE FROM cursorDiskKV")
    sql(sample.database, "DELETE FROM composerHeaders")
    return ["import", tmp_path / "vault"], [home / "app"]


def pruning(home, tmp_path, run):
    (home / "app").mkdir()
    for name in ("whole", "kept"):
        whole_chat(SampleHome(home), home / "app", name)
    return ["prune", "--chat", "whole", "--archive", tmp_path / "state/archive"], [home / "app"]


@pytest.fixture(params=[migrating, importing, pruning])
def scene(request, home, tmp_path, run, monkeypatch):
    monkeypatch.setattr(removal, "time", SimpleNamespace(time=lambda: 2_000_000_000))
    return request.param(home, tmp_path, run)


@each_fault
@each_part
def test_a_stopped_change_can_be_finished_or_undone(scene, tmp_path, monkeypatch, fault, part):
    arguments, folders = scene
    Rig(tmp_path, monkeypatch, folders).check_command(arguments, fault, part, sample=2)


@each_fault
@each_part
def test_its_stopped_undo_can_be_finished(scene, run, tmp_path, monkeypatch, fault, part):
    arguments, folders = scene
    rig = Rig(tmp_path, monkeypatch, folders)
    run(*arguments, "--yes")
    rig.check_undo(fault, part, sample=1)


def test_helper_processes_and_short_locks_give_the_same_data(scene, home, run, monkeypatch):
    arguments, _ = scene
    before = contents(home)
    with monkeypatch.context() as patch:
        patch.setattr(workers, "_helpers", lambda: 1)
        run(*arguments, "--yes")
        in_bulk = contents(home)
        run("undo", "--yes")
    assert contents(home) == before != in_bulk

    monkeypatch.setattr("cursorkit.limits.SMALL_DATABASE_BYTES", 10**9)
    run(*arguments, "--yes")

    assert contents(home) == in_bulk


class TestSwapping:
    @pytest.fixture
    def command(self, home, tmp_path, run):
        return [*importing(home, tmp_path, run)[0], "--yes"]

    def test_no_write_lock_is_taken(self, command, sample, run, monkeypatch):
        monkeypatch.setattr(live_database.LiveDatabase, "locked", interrupt)
        run(*command)
        assert {"one", "two"} <= listed(sample.data, sample.home / "app")

    def test_a_disk_without_room_for_a_copy_gets_short_locks(self, command, run, monkeypatch):
        full = SimpleNamespace(disk_usage=lambda path: SimpleNamespace(free=1000))
        monkeypatch.setattr(swapping, "shutil", full)
        monkeypatch.setattr(applying, "write_by_swapping", interrupt)
        assert "Done" in run(*command).stdout

    def test_a_copy_that_differs_is_not_used(self, command, sample, run, monkeypatch):
        def spoiling(source, target, progress):
            target.write_bytes(source.read_bytes()[:-1] + b"\x7f")

        monkeypatch.setattr(swapping, "copy_file", spoiling)
        before = rows(sample.database)
        assert "differs from it" in run(*command, code=1).stderr
        assert rows(sample.database) == before

    def test_rows_that_do_not_read_back_are_not_swapped_in(self, command, sample, run, monkeypatch):
        write_to_copy = live_database.write_to_copy

        def spoiling(copy, *others):
            write_to_copy(copy, *others)
            copy.run("UPDATE cursorDiskKV SET value = 'other' WHERE key = 'composerData:two'")

        monkeypatch.setattr(live_database, "write_to_copy", spoiling)
        before = rows(sample.database)
        assert "composerData:two' did not read back" in run(*command, code=1).stderr
        assert rows(sample.database) == before

    def test_what_cursor_writes_meanwhile_is_not_lost(self, command, sample, run, monkeypatch):
        write_to_copy = live_database.write_to_copy

        def with_cursor(*arguments):
            write_to_copy(*arguments)
            put(sample.database, "ItemTable", {"written.meanwhile": "x" * 5000})

        with monkeypatch.context() as patch:
            patch.setattr(live_database, "write_to_copy", with_cursor)
            assert "changed while its new file was made" in run(*command, code=1).stderr
        run(*command)

        assert ("ItemTable", "written.meanwhile") in rows(sample.database)
        assert {"one", "two"} <= listed(sample.data, sample.home / "app")


class TestRowsThatStayInTheirArchive:
    @pytest.fixture
    def stopped(self, home, tmp_path, run, monkeypatch):
        command = [*importing(home, tmp_path, run)[0], "--yes"]
        with monkeypatch.context() as patch:
            patch.setattr(applying, "_run_step", interrupt)
            run(*command, code=130)
        return command

    def test_the_journal_has_no_copy_of_them(self, stopped, tmp_path):
        (plan,) = tmp_path.glob("state/journals/*/*/plan.json")
        steps = json.loads(plan.read_bytes())["steps"]
        assert any(step.get("sources") for step in steps)
        assert b"Words of" not in b"".join(filter(None, file_bytes(plan.parent).values()))

    def test_an_archive_that_is_gone_is_named(self, stopped, home, tmp_path, run):
        before = contents(home)
        (tmp_path / "vault").rename(tmp_path / "unplugged")
        assert "Put it back" in run(*stopped, code=1).stderr
        assert contents(home) == before

        (tmp_path / "unplugged").rename(tmp_path / "vault")
        run(*stopped)

        assert "Words of one" in run("show", "one").stdout

    def test_a_row_that_the_archive_has_replaced_since_is_found(self, stopped, tmp_path, run):
        other = SampleHome(tmp_path / "other")
        other.chat(other.project("app"), "Later", [said.user("Other words")], chat_id="one")
        run("archive", tmp_path / "vault", "--data", other.home)
        assert "Other words" in run("show", "one", "--data", tmp_path / "vault").stdout

        run(*stopped)

        assert "Words of one" in run("show", "one").stdout


@pytest.mark.usefixtures("every_database_is_large")
class TestScanningAnIdleDatabase:
    def test_it_needs_no_copy_and_leaves_no_trace(self, sample, home, vault):
        sample.chat(sample.project("app"))
        before = file_bytes(home)
        with open_data() as profile:
            assert len(archive_chats(profile, vault).added) == 1
            assert profile.reader.paged[sample.database].is_idle
            assert profile.reader.readable_file(sample.database).stat().st_size == 0
        assert file_bytes(home) == before

    def test_a_write_meanwhile_is_noticed_before_anything_counts(self, sample, vault, run):
        sample.chat(sample.project("app"))

        def cursor_starts(label, done, total):
            if label == "Archiving":
                put(sample.database, "ItemTable", {"written.meanwhile": 1})

        with pytest.raises(DataChangedError), open_data(progress=cursor_starts) as profile:
            archive_chats(profile, vault)

        assert sql(vault / "User/globalStorage/state.vscdb", "SELECT * FROM cursorDiskKV") == []

    def test_one_that_cursor_has_open_is_read_with_care(self, sample, vault, monkeypatch):
        sample.chat(sample.project("app"))
        monkeypatch.setattr(running, "find_running_cursor", lambda layout: "process 7")
        with open_data(full_copy=False) as profile:
            archive_chats(profile, vault)
            assert not profile.reader.paged[sample.database].is_idle


def test_helper_processes_export_the_same_files(sample, run, monkeypatch):
    app = sample.project("app")
    for number in range(30):
        sample.chat(app, f"Chat {number}")
    run("export", "alone", "--index")
    monkeypatch.setattr(scan, "FEWEST_CHATS", 1)
    monkeypatch.setattr(workers, "_helpers", lambda: 1)

    run("export", "shared", "--index")

    assert len(os.listdir("shared")) == 31
    assert file_bytes(Path("shared")) == file_bytes(Path("alone"))


def test_an_export_removes_the_drafts_that_a_killed_one_left(sample, run):
    sample.chat(sample.project("app"))
    left = Path("out/.drafts-999999999.cursorkit-partial")
    left.mkdir(parents=True)
    (left / "draft").write_bytes(b"A secret")
    run("export", "out", "--redact")
    assert [file.suffix for file in Path("out").iterdir()] == [".md"]


A, B, C = Path("/a"), Path("/b"), Path("/c")


@pytest.mark.parametrize(
    ("steps", "sizes"),
    [
        ([MakeDirectory(A), WriteFile(A / "f", None, b""), Move(B, A / "b")], [3]),
        ([RemoveDirectory(A / "inner"), RemoveDirectory(A)], [2]),
        ([Move(A, B), Move(B, C)], [1, 1]),
        ([Move(A, B), Move(C, A)], [1, 1]),
        ([Move(A, B), WriteFile(B / "f", None, b"")], [1, 1]),
        ([WriteFile(A / "f", None, b""), Move(A, B)], [1, 1]),
        ([Move(A / "f", B), RemoveDirectory(A)], [1, 1]),
        ([MakeDirectory(A), EditRows(B, "rows"), MakeDirectory(C)], [1, 1, 1]),
        ([MakeDirectory(A), Move(B, C, is_project=True)], [1, 1]),
    ],
)
def test_no_step_shares_a_group_with_one_that_it_disturbs(steps, sizes):
    assert [len(group) for group in groups_of(steps, 0, one_by_one=False)] == sizes


def test_groups_need_fewer_syncs(sample, home, run, monkeypatch):
    for number in range(8):
        sample.chat(sample.project(f"code/{number}"))
    command = ["migrate", home / "code", rename(home / "code", home / "work"), "--yes"]
    syncs = []
    monkeypatch.setattr(os, "fsync", syncs.append)
    run(*command)
    grouped = len(syncs)
    run("undo", "--yes")
    monkeypatch.setattr("cursorkit.change.apply.grouping.FEWEST_STEPS", 10**9)
    syncs.clear()

    run(*command)

    assert grouped < len(syncs) - 3 * 8


@posix_only
@pytest.mark.parametrize("linked", ["state.vscdb", "."])
def test_a_crashed_database_behind_a_link_is_changed(sample, home, run, tmp_path, linked):
    chat = sample.chat(sample.project("app"))
    place = sample.database.parent / linked
    place.rename(tmp_path / "elsewhere")
    place.symlink_to(tmp_path / "elsewhere")
    leave_as_after_a_crash(sample.database.resolve(), "wal")
    rename(home / "app", home / "shop")
    run("migrate", home / "app", home / "shop", "--yes")
    assert listed(sample.data, home / "shop") == {chat}


@posix_only
def test_pages_are_read_with_a_scratch_directory_behind_a_link(sample, run, tmp_path, monkeypatch):
    chat = sample.chat(sample.project("app"))
    (tmp_path / "link").symlink_to(tmp_path / "scratch")
    monkeypatch.setenv("CURSORKIT_TMPDIR", str(tmp_path / "link"))
    assert [each["id"] for each in run.json("chats")["conversations"]] == [chat]


def test_abandoning_removes_the_new_file_that_was_not_swapped_in(home, tmp_path, run, monkeypatch):
    command, _ = importing(home, tmp_path, run)

    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(live_database, "write_to_copy", stop)
        run(*command, "--yes", code=130)
    left = SampleHome(home).database.with_name(".state.vscdb.cursorkit-partial")
    left.write_bytes(b"as a kill leaves it")
    run("undo", "--abandon", "--yes")
    assert not left.exists()


def test_a_swapped_database_keeps_its_extended_attributes(home, tmp_path, run):
    command, _ = importing(home, tmp_path, run)
    database = SampleHome(home).database
    try:
        os.setxattr(database, "user.tag", b"mine")
    except (AttributeError, OSError):
        pytest.skip("needs extended attributes")
    run(*command, "--yes")
    assert os.getxattr(database, "user.tag") == b"mine"


def test_doctor_does_not_promise_again_what_a_repair_found_empty(home, run):
    victim = Victim(home)
    emptying = "UPDATE cursorDiskKV SET value = NULL WHERE value GLOB '*alpha answer*'"
    sql(victim.database, f"{emptying} AND key GLOB 'bubbleId:*'")
    sql(victim.database, "VACUUM")
    victim.set_aside()
    victim.start_afresh()
    run("repair", "--yes")
    verdict = run.json("doctor", code=4)["verdict"]
    assert verdict.startswith("1 chat is incomplete. For 1, no source here has the rest.")
