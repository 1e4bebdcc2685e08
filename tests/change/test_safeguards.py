"""Each check between a plan and the data is made to fail once, by the trouble that it is for."""

import gzip
import os
import shutil
from contextlib import contextmanager

import pytest

from cursorkit import api
from cursorkit.change import waiting
from cursorkit.change.apply import applying, archiving, compacting, crash_files, swapping
from cursorkit.change.apply import live_database as tables
from cursorkit.change.plan import rows, spool
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Intent, PlannedChat
from cursorkit.change.plan.steps import (
    AddFile,
    EditRows,
    EditSearchIndex,
    Move,
    RemoveFile,
    UntrackChats,
    WriteFile,
)
from cursorkit.chats.profile import open_data
from cursorkit.errors import ChatLossError, CursorkitError, JournalError, StalePlanError
from cursorkit.sample.builder import Era, SampleHome
from cursorkit.sources.locate import locate
from cursorkit.sqlite import database as databases
from cursorkit.system.locks import try_lock
from tests.change.scenes import leave_as_after_a_crash
from tests.commands.migrate.scenes import LIST, rename
from tests.homes import put, write
from tests.rich import search_index, tracking_database
from tests.support import contents, md5, sql
from tests.whole_chat import EVERY_PART, PINS, REGISTRY, parts_found, whole_chat

DATABASE = "User/globalStorage/state.vscdb"
PRUNE = ["prune", "--chat", "whole", "--archive", "vault", "--yes"]


@pytest.fixture
def app(sample, home):
    (home / "app").mkdir()
    workspace = whole_chat(sample, home / "app")
    sample.chat(workspace, "Kept", chat_id="kept")
    search_index(sample.database, {"whole": "Words"})
    return workspace


@pytest.fixture
def laptop(sample, tmp_path):
    laptop = SampleHome(tmp_path / "laptop")
    app = laptop.project("app")
    laptop.transcript(app, laptop.chat(app, chat_id="abroad"), "Hello")
    return laptop


def after(monkeypatch, module, name, trouble):
    """Has `trouble` follow each call of a function, with the same arguments."""
    function = getattr(module, name)

    def followed(*arguments):
        result = function(*arguments)
        trouble(*arguments)
        return result

    monkeypatch.setattr(module, name, followed)


def first_step(plan, kind):
    return next(step for step in plan.steps if isinstance(step, kind))


class TestTheArchiveIsReadBack:
    def refusal(self, run, home):
        before = contents(home)
        output = run(*PRUNE, code=1).stderr
        assert contents(home) == before
        return output

    @pytest.mark.parametrize("lost", ["checkpoint", "*.jsonl", "earlier/*"])
    def test_what_it_lacks_is_not_removed(
        self, sample, app, home, run, tmp_path, monkeypatch, lost
    ):
        def lose(plan, step):
            if lost == "checkpoint":
                sql(step.path / DATABASE, "DELETE FROM cursorDiskKV WHERE key LIKE 'newFamily%'")
            for file in step.path.rglob(lost):
                file.unlink()

        after(monkeypatch, applying, "fill_archive", lose)
        assert "does not have" in self.refusal(run, home)

    def test_the_search_index_keeps_what_it_lacks(self, app, home, run, monkeypatch):
        def lose(plan, step):
            saved = first_step(plan, EditSearchIndex).saved
            (file,) = step.path.rglob(saved)
            file.unlink()

        after(monkeypatch, applying, "fill_archive", lose)
        assert "conversation-search.db, so that is not removed" in self.refusal(run, home)

    def test_a_chat_that_cannot_be_read_there_stays(self, app, home, run, monkeypatch):
        monkeypatch.setattr(archiving.Archiver, "add_chats", lambda archiver, chats: None)
        assert "can't be read whole in the archive" in self.refusal(run, home)

    def test_an_archive_that_is_being_written_is_not_used(self, app, home, run, tmp_path):
        run("archive", "vault")
        descriptor = try_lock(tmp_path / "vault/lock")
        assert "Another cursorkit is writing" in self.refusal(run, home)
        os.close(descriptor)

    def test_a_damaged_list_there_is_not_overwritten(self, app, home, run, tmp_path):
        run("archive", "vault", "--chat", "kept")
        put(tmp_path / "vault" / DATABASE, {REGISTRY: "{cut off"}, "ItemTable")
        assert "of the archive is damaged" in self.refusal(run, home)

    def test_an_undo_names_the_row_that_it_has_lost_since(self, app, run, tmp_path):
        run(*PRUNE)
        sql(tmp_path / "vault" / DATABASE, "DELETE FROM cursorDiskKV WHERE key LIKE 'newFamily%'")
        assert "newFamily:whole:x" in run("undo", "--yes", code=1).stderr


class TestVerifyingAnArchive:
    @pytest.fixture
    def vault(self, sample, app, run, tmp_path):
        run("archive", "vault")
        put(sample.database, {"newFamily:whole:x": "Saved again"})
        run("archive", "vault")
        run("verify", "vault")
        return tmp_path / "vault"

    def test_an_earlier_value(self, vault, run):
        sql(vault / DATABASE, "UPDATE cursorkit_earlier SET value = CAST('other' AS BLOB)")
        assert "an earlier value of" in run("verify", vault, code=4).output

    def test_a_page_that_no_row_is_on(self, vault, run):
        data = bytearray((vault / DATABASE).read_bytes())
        data[36:40] = (7).to_bytes(4)  # the number of free pages
        (vault / DATABASE).write_bytes(data)
        assert "reelist" in run("verify", vault, code=4).output

    @pytest.mark.parametrize("words", ["not found", "no longer a regular file"])
    def test_a_file(self, vault, run, words):
        (file,) = vault.rglob("*.jsonl")
        file.unlink()
        if words != "not found":
            file.mkdir()
        assert words in run("verify", vault, code=4).output


class TestCompacting:
    def refusal(self, sample, run):
        output = run(*PRUNE, code=1).stderr
        assert sql(sample.database, "SELECT 1 FROM cursorDiskKV WHERE key = 'bubbleId:whole:m0'")
        assert sql(sample.database, "PRAGMA integrity_check") == [("ok",)]
        return output

    def test_a_copy_that_differs_is_not_used(self, sample, app, run, monkeypatch):
        def spoil(new, part):
            new.run("UPDATE main.cursorDiskKV SET value = '{}' WHERE key = 'bubbleId:kept:m0'")

        after(monkeypatch, compacting, "_copy", spoil)
        assert "differs from the original" in self.refusal(sample, run)

    def test_a_copy_that_is_not_sound_is_not_used(self, sample, app, run, monkeypatch):
        open_source = swapping.open_source

        def spoiling(path):
            for temporary in path.parent.glob("*state.vscdb*partial*"):
                with temporary.open("r+b") as file:
                    file.seek(36)  # the number of free pages
                    file.write((7).to_bytes(4))
            return open_source(path)

        monkeypatch.setattr(swapping, "open_source", spoiling)
        assert "is not sound" in self.refusal(sample, run)

    def test_what_is_written_meanwhile_is_not_lost(self, sample, app, run, monkeypatch):
        def cursor_writes(new, part):
            if part[0] == list(new.tables)[-1]:
                put(sample.database, {"written:meanwhile": "x" * 5000})

        after(monkeypatch, compacting, "_compare", cursor_writes)
        assert "changed while its new file was made" in self.refusal(sample, run)
        assert sql(sample.database, "SELECT 1 FROM cursorDiskKV WHERE key = 'written:meanwhile'")

    def test_a_wal_that_was_folded_in_only_in_part_stays(self, sample, monkeypatch):
        class Stalling(crash_files.apsw.Connection):
            def wal_checkpoint(self, **options):
                return 10, 9

        leave_as_after_a_crash(sample.database, "wal")
        monkeypatch.setattr(crash_files.apsw, "Connection", Stalling)
        with pytest.raises(StalePlanError):
            crash_files.fold_in_pending_files(sample.database, lambda: None)
        assert os.path.getsize(f"{sample.database}-wal")


class TestAfterThePreview:
    @contextmanager
    def refused(self, make_plan, words, error=StalePlanError):
        """The block is what happens between the preview and the answer. No operation begins."""
        with open_data() as profile:
            plan = make_plan(profile)
            yield plan
            with pytest.raises(error, match=words):
                applying.apply_plan(plan)
            assert api.read_log(profile).operations == []

    @pytest.fixture
    def migrating(self, home, app):
        new = rename(home / "app", home / "shop")
        return lambda profile: api.plan_migration(profile, home / "app", new)

    def test_a_database_is_gone(self, sample, migrating):
        with self.refused(migrating, "is gone"):
            sample.database.unlink()

    def test_what_was_to_move_is_gone(self, migrating):
        with self.refused(migrating, "went away") as plan:
            shutil.rmtree(first_step(plan, Move).path)

    def test_its_new_place_is_taken(self, migrating):
        with self.refused(migrating, "appeared") as plan:
            write(first_step(plan, Move).target, "Someone else's")

    def test_the_place_of_a_new_file_is_taken(self, laptop):
        with self.refused(lambda p: api.plan_import(p, laptop.home), "appeared") as plan:
            write(first_step(plan, AddFile).path, "Someone else's")

    def test_a_file_that_was_to_go_has_grown(self, app):
        def destroying(profile):
            return api.plan_prune(profile, api.ChatFilter(chats=["whole"]), destroy=True)

        with self.refused(destroying, "changed after") as plan:
            write(first_step(plan, RemoveFile).path, "New words")

    @pytest.mark.parametrize("name", ["file-*", "rows-*"])
    def test_what_was_staged_is_damaged(self, laptop, name):
        with self.refused(
            lambda p: api.plan_import(p, laptop.home), "checksum", JournalError
        ) as plan:
            for file in (plan.spool / spool.PAYLOAD).glob(name):
                file.write_bytes(file.read_bytes().swapcase())

    def test_a_list_of_changes_is_longer_than_was_planned(self, migrating):
        with self.refused(migrating, "more rows", JournalError) as plan:
            file = plan.spool / first_step(plan, EditRows).spool
            file.write_bytes(file.read_bytes() + gzip.compress(b"more"))

    def test_another_operation_has_been_interrupted(self, laptop, migrating, stop, monkeypatch):
        with open_data() as profile:
            plan = migrating(profile)
            stop(lambda step: True, "import", laptop.home)
            with pytest.raises(CursorkitError, match="is unfinished"):
                applying.apply_plan(plan)

    def test_the_operation_to_finish_has_been_finished(self, laptop, stop, run):
        stop(lambda step: True, "import", laptop.home)
        with open_data() as profile:
            plan = api.plan_import(profile, laptop.home)
            run("import", laptop.home, "--yes")
            with pytest.raises(StalePlanError, match="no longer unfinished"):
                applying.apply_plan(plan)


class TestDuringTheWrite:
    @pytest.fixture
    def commands(self, home, app, laptop):
        """By kind of step, a command that has one."""
        tracking_database(home, whole="Its code")
        destroying = ["prune", "--chat", "whole", "--no-archive", "--yes"]

        def command(kind):
            if kind in (Move, WriteFile):
                return ["migrate", home / "app", rename(home / "app", home / "shop"), "--yes"]
            return ["import", laptop.home, "--yes"] if kind is AddFile else destroying

        return command

    @pytest.mark.parametrize("kind", [WriteFile, RemoveFile])
    def test_a_file_that_has_just_changed_is_left(self, commands, run, monkeypatch, kind):
        run_step, changed = applying._run_step, []

        def changing_first(journal, number, step, *others):
            if isinstance(step, kind):
                changed.append(write(step.path, "New words"))
            run_step(journal, number, step, *others)

        monkeypatch.setattr(applying, "_run_step", changing_first)
        assert "changed after the preview" in run(*commands(kind), code=1).stderr
        assert changed[0].read_text() == "New words"

    @pytest.mark.parametrize(
        ("kind", "words"),
        [
            (Move, "is missing"),
            (WriteFile, "differs"),
            (AddFile, "is missing"),
            (RemoveFile, "is still there"),
            (EditSearchIndex, "conversation-search.db differs"),
            (UntrackChats, "ai-code-tracking.db differs"),
        ],
    )
    def test_a_step_that_had_no_effect_is_noticed(self, commands, run, monkeypatch, kind, words):
        run_step = applying._run_step

        def idle(journal, number, step, *others):
            is_idle = isinstance(step, kind) and (kind is not Move or step.path.suffix == ".png")
            if not is_idle:
                run_step(journal, number, step, *others)

        monkeypatch.setattr(applying, "_run_step", idle)
        assert words in run(*commands(kind), code=1).stderr

    def test_a_file_that_arrives_damaged_is_noticed(self, commands, run, monkeypatch):
        def spoil(journal, number, step, *others):
            if isinstance(step, AddFile):
                step.path.write_bytes(step.path.read_bytes().swapcase())

        after(monkeypatch, applying, "_run_step", spoil)
        assert "abroad.jsonl differs" in run(*commands(AddFile), code=1).stderr

    def test_a_part_that_goes_missing_is_noticed(self, sample, commands, run, monkeypatch):
        def lose_draft(*arguments):
            sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = 'composerDraft:whole'")

        after(monkeypatch, applying, "_run_step", lose_draft)
        assert "lacks its unsent draft" in run(*commands(Move), code=1).stderr

    def test_a_row_that_reads_back_otherwise_is_noticed(self, sample, commands, run, monkeypatch):
        def spoil(journal, number, *others):
            if number == len(journal.steps) - 1:
                put(sample.database, {"checkpointId:kept:k0": "{}"})

        after(monkeypatch, applying, "_run_step", spoil)
        message = run(*commands(Move), code=1).stderr
        assert "did not read back as planned" in message
        assert "checkpointId:kept:k0" in message

    def test_a_row_that_changes_just_before_the_lock_is_left(
        self, sample, commands, run, monkeypatch
    ):
        def cursor_saves(live):
            if live.path == sample.database:
                put(sample.database, {"checkpointId:kept:k0": "New words"})

        after(monkeypatch, tables.LiveDatabase, "stop_reading", cursor_saves)
        assert "changed after the preview" in run(*commands(Move), code=1).stderr
        assert sql(sample.database, "SELECT key FROM cursorDiskKV WHERE value = 'New words'") == [
            ("checkpointId:kept:k0",)
        ]

    def test_a_chat_that_ends_up_elsewhere_is_noticed(self, sample, home, app, run, monkeypatch):
        def list_twice(*arguments):
            put(app.database, {LIST: {"allComposers": [{"composerId": "kept"}]}}, "ItemTable")

        (home / "other").mkdir()
        after(monkeypatch, applying, "_run_step", list_twice)
        result = run("attach", "kept", "--to", home / "other", "--yes", code=1)
        assert "chat kept is listed under" in result.stderr

    def test_a_difference_that_gives_another_value_is_not_written(
        self, sample, commands, run, monkeypatch
    ):
        make_delta = rows.make_delta
        monkeypatch.setattr(
            "cursorkit.change.plan.rows.make_delta",
            lambda old, new: make_delta(old, new.replace(b"shop", b"shoe")),
        )
        assert "does not give the planned value" in run(*commands(Move), code=1).stderr
        assert "shoe" not in str(contents(sample.home))

    def test_a_file_that_came_during_an_interruption_is_not_taken_for_ours(self, laptop, stop, run):
        due = []
        stop(lambda step: isinstance(step, AddFile) and not due.append(step), "import", laptop.home)
        write(due[0].path, "Someone else's")
        assert "appeared after the preview" in run("import", laptop.home, "--yes", code=1).stderr


class TestUndoing:
    def test_an_unfinished_operation_comes_first(self, laptop, app, stop, run):
        run(*PRUNE)
        stop(lambda step: True, "import", laptop.home)
        assert "is unfinished" in run("undo", "1", "--yes", code=1).stderr

    def test_an_abandoned_operation_is_not_undone(self, laptop, stop, run):
        stop(lambda step: isinstance(step, AddFile), "import", laptop.home)
        run("undo", "--abandon", "--yes")
        assert "was abandoned" in run("undo", "1", "--yes", code=1).stderr
        assert "No operation is unfinished" in run("undo", "--abandon", "--yes", code=1).stderr

    def test_no_chat_goes_back_into_a_damaged_list(self, home, run):
        sample = SampleHome(home, Era.WORKSPACE_LIST)
        app = sample.project("app")
        sample.chat(app, chat_id="whole")
        run(*PRUNE)
        put(app.database, {LIST: "{cut off"}, "ItemTable")
        assert "is damaged, so no chat can go back" in run("undo", "--yes", code=1).stderr

    def test_a_file_that_the_journal_has_lost_is_named(self, home, app, run, tmp_path):
        run("migrate", home / "app", rename(home / "app", home / "shop"), "--yes")
        (displaced,) = tmp_path.rglob(f"displaced/*-{app.id}")
        shutil.rmtree(displaced)
        before = contents(home / ".cursor")
        assert "it is missing" in run("undo", "--yes", code=1).stderr
        assert contents(home / ".cursor") == before

    def test_a_change_that_is_being_made_or_has_gone_is_not_cancelled(self, sample, monkeypatch):
        layout = locate()
        monkeypatch.setattr(waiting.time, "sleep", lambda seconds: None)
        holding = waiting.holding_waiting(waiting.waiting_file(layout))
        with holding, pytest.raises(CursorkitError, match="being made now"):
            waiting.cancel_waiting(layout, "any")
        with pytest.raises(StalePlanError, match="no longer waiting"):
            waiting.cancel_waiting(layout, "any")


def test_a_workspace_with_a_value_too_large_to_read_is_not_merged(
    sample, home, app, run, monkeypatch
):
    put(app.database, {"large": "x" * 9000}, "ItemTable")
    limited = databases._VALUE.replace(str(databases.MAX_VALUE_BYTES), "8000")
    monkeypatch.setattr(databases, "_VALUE", limited)
    result = run("migrate", home / "app", rename(home / "app", home / "shop"), "--yes", code=1)
    assert "'large' is past the size limit" in result.stderr


def without_row(key):
    def mistake(builder, sample, app):
        editor = builder.rows(sample.database)
        editor.remove("cursorDiskKV", editor.get("cursorDiskKV", key))

    return mistake


def emptied(key, table="ItemTable"):
    def mistake(builder, sample, app):
        editor = builder.rows(app.database if key == PINS else sample.database)
        if table == "ItemTable":
            editor.edit_json(table, key, lambda value: type(value)())
        else:
            row = editor.get(table, key)
            editor.put(table, row._replace(value=b"{}"), row)

    return mistake


def store_directory(sample, folder="app"):
    return sample.home / ".cursor/chats" / md5(sample.home / folder) / "whole"


def store_moved(builder, sample, app):
    builder.move(store_directory(sample), store_directory(sample, "other"))


def store_doubled(builder, sample, app):
    builder.add_file(
        store_directory(sample) / "store.db", store_directory(sample, "other") / "store.db"
    )


def store_left(builder, sample, app):
    store_doubled(builder, sample, app)
    folders = {"old_cli_folder": md5(sample.home / "app"), "cli_folder": md5(sample.home / "other")}
    builder.intent.chats.append(PlannedChat("whole", None, app.id, app.id, True, **folders))


def rebound(builder, sample, app):
    editor = builder.rows(sample.database)
    editor.edit_json(
        "composerHeaders", "kept", lambda h: h | {"workspaceIdentifier": {"id": "other"}}
    )
    editor.set_index_row(
        "composerHeaders", editor.get("composerHeaders", "kept"), {"workspaceId": "other"}
    )


def half_rebound(builder, sample, app):
    editor = builder.rows(sample.database)
    editor.set_index_row(
        "composerHeaders", editor.get("composerHeaders", "kept"), {"workspaceId": "other"}
    )
    builder.intent.chats.append(PlannedChat("kept", None, app.id, "other", listed=True))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (without_row("checkpointId:kept:k0"), "lose one of its checkpointId rows"),
        (emptied("composerDraft:whole", "cursorDiskKV"), "lose its unsent draft"),
        (emptied(REGISTRY), "lose a plan"),
        (emptied(PINS), "lose its pin"),
        (
            lambda builder, _, app: builder.displace(app.directory / "images"),
            "links to .*whole.png",
        ),
        (lambda builder, *_: builder.required.rows.add("agentKv:blob:00"), "come without"),
        (store_moved, "a folder that the plan does not name"),
        (store_doubled, "of two folders"),
        (store_left, "command-line chats of its old folder"),
        (rebound, "a workspace that the plan does not name"),
        (half_rebound, "still be listed under its old workspace"),
    ],
)
def test_a_plan_that_loses_a_part_is_refused(sample, home, app, mistake, words):
    with open_data() as profile:
        builder = PlanBuilder(profile, Intent("anything"))
        mistake(builder, sample, app)
        with pytest.raises(ChatLossError, match=words):
            builder.finish()
    assert parts_found(sample, home / "app") == EVERY_PART


def test_a_list_that_is_a_bare_value_is_left_as_it_is(sample, home, app, run):
    put(sample.database, {REGISTRY: "7"}, "ItemTable")
    with open_data() as profile:
        editor = PlanBuilder(profile, Intent("anything")).rows(sample.database)
        assert editor.edit_json("ItemTable", REGISTRY, lambda value: {"new": 1}) is False
        assert editor.get("ItemTable", REGISTRY).value == b"7"
