"""The timed commands, each with the check of its answer against the generator's truth."""

import hashlib
import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import apsw

from cursorkit.protection.schedulers import ScheduledJob
from cursorkit.protection.settings import ProtectionFiles, ProtectionSettings
from tests.support import cursor_id
from tools.bench.locks import lock_times
from tools.bench.measurement import Job
from tools.bench.page_cache import files_under
from tools.bench.process import expect
from tools.bench.subject import CURSORKIT, Subject


def reading(check):
    """A job that needs nothing set up. `check(subject)` runs it, and returns the outcome."""

    @contextmanager
    def prepare(subject):
        yield lambda: (check(subject), "")

    return prepare


def query(database, statement, *bindings):
    with closing(sqlite3.connect(f"{Path(database).as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute(statement, bindings).fetchall()


def chats_of(projects):
    return {chat for project in projects for chat in project.chats}


def inventory(subject, *flags):
    outcome, truth = subject.cursorkit("inventory", *flags), subject.truth
    found = outcome.document()
    counts = found["conversations"]
    expect("active and empty", (counts["active"], counts["empty"]), (truth.active, truth.empty))
    expect("deleted", counts["deleted"], len(truth.deleted_chats))
    expect("messages", found["messages"], truth.messages)
    expect("workspaces", len(found["workspaces"]), len(truth.projects))
    rows = sum(each["rows"] for each in found["key_types"] if each["table"] == "cursorDiskKV")
    expect("rows", rows, truth.rows)
    return outcome


def chats(subject):
    outcome, truth = subject.cursorkit("chats"), subject.truth
    active = [each for each in outcome.document()["conversations"] if each["state"] == "active"]
    owners = {chat: project.workspace_id for project in truth.projects for chat in project.chats}
    expect("active", len(active), truth.active)
    expect("messages", sum(each["messages"] for each in active), truth.messages)
    expect("misplaced", [c["id"] for c in active if owners.get(c["id"]) != c["workspace_id"]], [])
    return outcome


def chats_table(subject, *flags):
    outcome, truth = subject.run(CURSORKIT, "chats", *flags).succeeded(), subject.truth
    rows = re.findall(r"^(\S+) +[-\d]+ [:\d]+ +([\d,]+) ", outcome.stdout, re.MULTILINE)
    expect("chats", len(rows), truth.active)
    expect("messages", sum(int(number.replace(",", "")) for _, number in rows), truth.messages)
    return outcome


def show_one(subject):
    chat = subject.truth.token_chat
    outcome = subject.run(CURSORKIT, "show", chat[:8]).succeeded()
    expect("its first prompt is shown", subject.truth.token in outcome.stdout, True)
    return outcome


def search_for(word, least_share):
    """`least_share` of the messages have the word, by how the profile is made."""

    def check(subject):
        outcome = subject.cursorkit("search", word)
        found = len(outcome.document()["matches"])
        is_right = found >= least_share * subject.truth.messages if least_share else found == 0
        expect(f"{found} matches are plausible", is_right, True)
        return outcome

    return check


def search_words(subject):
    outcome = subject.cursorkit("search", "weir", "heron")
    found = {chat["conversation_id"] for chat in outcome.document()["chats"]}
    expect("chats with the words", found, set(subject.truth.phrase_chats))
    return outcome


def search(subject):
    outcome = subject.cursorkit("search", subject.truth.phrase)
    found = {match["conversation_id"] for match in outcome.document()["matches"]}
    expect("chats with the phrase", found, set(subject.truth.phrase_chats))
    return outcome


def show(subject):
    outcome = subject.cursorkit("show", subject.truth.token_chat)
    expect("messages", len(outcome.document()["messages"]), subject.truth.messages)
    return outcome


def files(name):
    def check(subject):
        project = subject.truth.projects[0]
        outcome = subject.cursorkit("files", Path(project.folder, name))
        whole = [each for each in outcome.document()["versions"] if each["grade"] != "partial"]
        chats = {each["conversation_id"] for each in whole}
        expect("whole versions, all of its chats", bool(chats) and chats <= {*project.chats}, True)
        return outcome

    return check


def audit(subject):
    outcome = subject.cursorkit("audit")
    found = {secret["conversation_id"] for secret in outcome.document()["secrets"]}
    expect("chats with a secret", found, {subject.truth.token_chat})
    expect("the token is printed", subject.truth.token in outcome.stdout, False)
    return outcome


def recover(subject):
    with subject.output("recovered") as directory:
        outcome, truth = subject.cursorkit("recover", directory), subject.truth
        statement = "SELECT key FROM cursorDiskKV WHERE instr(CAST(value AS TEXT), ?)"
        keys = query(outcome.document()["database"], statement, truth.deleted_phrase)
    found = {key.split(":")[1] for (key,) in keys}
    expect("a deleted message is recovered", bool(found), True)
    expect("invented chats", found - set(truth.deleted_chats), set())
    return outcome


@contextmanager
def salvage(subject):
    """Of a copy whose header is ruined, so that SQLite can read no row of it."""

    def once():
        subject.set_cache([damaged / "state.vscdb"])
        with subject.output("salvaged") as directory:
            outcome = subject.cursorkit("recover", directory, "--data", damaged / "state.vscdb")
            rows = query(outcome.document()["database"], "SELECT count(*) FROM cursorDiskKV")[0][0]
        expect(f"{rows} rows are at least the live ones", rows >= subject.truth.rows, True)
        return outcome, ""

    with subject.output("damaged") as damaged:
        damaged.mkdir()
        with shutil.copyfile(subject.database, damaged / "state.vscdb").open("r+b") as file:
            file.write(bytes(100))
        yield once


def snapshot(subject):
    with subject.output("snapshot") as directory:
        outcome = subject.cursorkit("snapshot", directory)
        sources = [file for file in subject.data_files if not file.name.endswith("-shm")]
        wanted = [file for file in sources if file.stat().st_size]
        expect("files", outcome.document()["files"], len(wanted))
        checksums = (directory / "SHA256SUMS").read_text(encoding="utf-8")
        for file in (subject.database, directory / "captured/User/globalStorage/state.vscdb"):
            with file.open("rb") as opened:
                digest = hashlib.file_digest(opened, "sha256").hexdigest()
            expect(f"{file} has the listed digest", digest in checksums, True)
    return outcome


@contextmanager
def renamed(old):
    old = Path(old)
    new = old.rename(old.with_name(f"moved-{old.name}"))
    try:
        yield new
    finally:
        new.rename(old)


def doctor(subject):
    old = subject.truth.projects[0].folder
    with renamed(old) as new:
        outcome = subject.cursorkit("doctor")
    findings = outcome.document(codes=(4,))["findings"]
    moves = [(each["old"], each["new"]) for each in findings if each["kind"] == "moved"]
    expect("moves", moves, [(old, str(new))])
    return outcome


@contextmanager
def migrated(subject, old, *flags):
    """Renames a folder and migrates it. Afterwards it undoes both, and adds the undo's outcome."""
    projects = [each for each in subject.truth.projects if Path(each.folder).is_relative_to(old)]
    with renamed(old) as new:
        outcomes = {"migrate": subject.cursorkit("migrate", old, new, "--yes", *flags)}
        found = outcomes["migrate"].document()
        try:
            expect("applied", found["applied"], True)
            moved = {chat["id"] for chat in found["chats"]} - set(subject.truth.deleted_chats)
            expect("moved chats", moved, chats_of(projects))
            new_id = cursor_id(new / Path(projects[0].folder).relative_to(old))
            statement = "SELECT composerId FROM composerHeaders WHERE workspaceId = ?"
            listed = {chat for (chat,) in query(subject.database, statement, new_id)}
            expect("chats listed in the new place", listed, set(projects[0].chats))
            yield outcomes
        finally:
            outcomes["undo"] = subject.cursorkit("undo", "--yes").succeeded()


def migration(*flags, everything=False, timed="migrate"):
    def journal_bytes(subject):
        return sum(file.stat().st_size for file in files_under(subject.state))

    def once(subject):
        first, before = Path(subject.truth.projects[0].folder), journal_bytes(subject)
        old = first.parent if everything else first
        with lock_times(subject.database) as locks, migrated(subject, old, *flags) as outcomes:
            share = (journal_bytes(subject) - before) / subject.database_bytes
        return outcomes[timed], f"journal {share:.2%} longest lock {max(locks, default=0):.2f} s"

    @contextmanager
    def prepare(subject):
        yield partial(once, subject)

    return prepare


@contextmanager
def diff(subject):
    """Between a snapshot from before a migration and one from after it."""
    project = subject.truth.projects[0]

    def once():
        subject.set_cache(files_under(before) + files_under(after))
        outcome = subject.cursorkit("diff", before, after)
        found = outcome.document()
        changes = found["conversations"]
        expect("changed chats", {chat["id"] for chat in changes["changed"]}, set(project.chats))
        expect("added and removed chats", changes["added"] + changes["removed"], [])
        expect("moved workspaces", len(found["workspaces"]["moved"]), 1)
        return outcome, ""

    with subject.output("before") as before, subject.output("after") as after:
        subject.cursorkit("snapshot", before).succeeded()
        with migrated(subject, project.folder):
            subject.cursorkit("snapshot", after).succeeded()
        yield once


def archive_first(subject):
    with subject.output("archive") as directory:
        outcome = subject.cursorkit("archive", directory)
        expect("archived chats", len(outcome.document()["added"]), subject.truth.active)
    return outcome


def save_a_chat_again(subject):
    with closing(apsw.Connection(os.fspath(subject.database))) as connection:
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        changed = "json_set(CAST(value AS TEXT), '$.subtitle', hex(randomblob(8)))"
        statement = (
            f"REPLACE INTO cursorDiskKV SELECT key, {changed} FROM cursorDiskKV WHERE key = ?"
        )
        connection.execute(statement, [f"composerData:{subject.truth.token_chat}"])


@contextmanager
def archive_again(subject):
    """After one chat was saved again."""

    def once():
        save_a_chat_again(subject)
        outcome = subject.cursorkit("archive", directory)
        expect("updated chats", outcome.document()["updated"], [subject.truth.token_chat])
        return outcome, ""

    with subject.output("archive") as directory:
        subject.cursorkit("archive", directory).succeeded()
        yield once


def scheduled_run(*, after_a_turn):
    """A run of `protect`, started as a scheduler would. No job is installed."""

    def once(subject, files):
        before = files.read_record()
        if after_a_turn:
            save_a_chat_again(subject)
        command = ScheduledJob(sys.executable, files, 15).command
        outcome, after = subject.run(*command).succeeded(), files.read_record()
        expect("chats in the archive", after.archived_chats, subject.truth.active)
        has_added = after.archive_signature != before.archive_signature
        expect("the archive was written to", has_added, after_a_turn or not before.last_success)
        return outcome, f"processor {outcome.cpu_seconds:.2f} s"

    @contextmanager
    def prepare(subject):
        with subject.output("archive") as directory, subject.output("protection") as folder:
            subject.cursorkit("archive", directory).succeeded()
            files = ProtectionFiles(folder)
            job = ("cron", sys.executable, None, True, subject.environment)
            files.save_settings(ProtectionSettings(str(directory), 15, True, *job))
            once(subject, files)
            yield partial(once, subject, files)

    return prepare


def pruning(timed):
    """Of half of the projects. It is undone afterwards, and `timed` names one of the two."""

    def once(subject):
        projects = subject.truth.projects[::2]
        chosen = [word for each in projects for word in ("--workspace", each.folder)]
        before = chat_rows(subject.database)
        with subject.output("archive") as directory:
            command = ["prune", *chosen, "--archive", directory]
            estimate = subject.cursorkit(*command, "--dry-run").document()["bytes_after"]
            outcomes = {"prune": subject.cursorkit(*command, "--yes")}
            found = outcomes["prune"].document()
            freed = found["bytes_before"] - subject.database_bytes
            outcomes["undo"] = subject.cursorkit("undo", "--yes").succeeded()
        expect("chats of other projects", set(found["removed"]) - chats_of(projects), set())
        expect("the rows after the undo", chat_rows(subject.database) == before, True)
        estimated = found["bytes_before"] - estimate
        return outcomes[timed], f"freed {freed / 1e6:,.0f} MB of {estimated / 1e6:,.0f} estimated"

    @contextmanager
    def prepare(subject):
        yield partial(once, subject)

    return prepare


def chat_rows(database, prefix=""):
    """The key and size of each row, with what the WAL holds."""
    with closing(apsw.Connection(os.fspath(database), apsw.SQLITE_OPEN_READONLY)) as connection:
        statement = "SELECT key, octet_length(value) FROM cursorDiskKV WHERE key GLOB ?"
        return dict(connection.execute(statement, [f"{prefix}*"]))


@contextmanager
def wiped(subject):
    """As after Cursor has replaced its database with an empty one. It gives the old one's path."""
    with subject.output("aside") as aside:
        folder = subject.database.parent
        with closing(apsw.Connection(os.fspath(subject.database))) as connection:
            tables = connection.execute("SELECT sql FROM sqlite_schema WHERE sql NOT NULL")
            schema = ";".join(statement for (statement,) in tables)
        folder.rename(aside)
        folder.mkdir()
        with closing(apsw.Connection(os.fspath(subject.database))) as connection:
            connection.execute(f"PRAGMA journal_mode = WAL; {schema}").fetchall()
        try:
            yield aside / subject.database.name
        finally:
            shutil.rmtree(folder)
            aside.rename(folder)
            shutil.rmtree(subject.state / "journal", ignore_errors=True)


def after_a_wipe(command, *, from_archive=True):
    """Brings every chat back, from an archive or from the file that Cursor set aside."""

    def once(subject, archive):
        before = chat_rows(subject.database, "bubbleId:")
        with wiped(subject) as old:
            if not from_archive:
                os.link(old, f"{subject.database}.corrupted.1790000000000")
            source = [archive] if command == "import" else []
            outcome = subject.cursorkit(command, *source, "--yes").succeeded()
            expect("the messages", chat_rows(subject.database, "bubbleId:") == before, True)
        return outcome, ""

    @contextmanager
    def prepare(subject):
        with subject.output("archive") as archive:
            if from_archive:
                subject.cursorkit("archive", archive).succeeded()
            yield partial(once, subject, archive)

    return prepare


def export(subject):
    with subject.output("export") as directory:
        outcome = subject.cursorkit("export", directory).succeeded()
        expect("files", len(list(directory.rglob("*.md"))), subject.truth.active)
    return outcome


def show_help(subject):
    outcome = subject.run(CURSORKIT, "--help").succeeded()
    expect("migrate is listed", "migrate" in outcome.stdout, True)
    return outcome


def import_click(subject):
    return subject.run(sys.executable, "-c", "import click").succeeded()


# `recover` comes before anything that writes, which would reuse the free pages.
JOBS = {
    job.name: job
    for job in (
        Job("help", reading(show_help), 3, import_click, copies=0),
        Job("show", reading(show_one), 0.4, large_target=0.05, is_frugal=True),
        Job("chats", reading(chats_table), 0.6, large_target=0.2, is_frugal=True),
        Job("chats-full-copy", reading(lambda subject: chats_table(subject, "--full-copy"))),
        Job("chats-json", reading(chats)),
        Job("doctor", reading(doctor), 0.6, large_target=0.2),
        Job("inventory", reading(inventory), 1, large_target=0.8),
        Job("search", reading(search), 1.8, large_target=2),
        Job("search-words", reading(search_words)),
        Job("search-member-name", reading(search_for("text", 0)), 8),
        Job("search-common", reading(search_for("session", 0.3)), 8),
        Job("files", reading(files("main.py")), 2),
        Job("files-project", reading(files("")), 3),
        Job("audit", reading(audit), 6),
        Job("recover", reading(recover), 15),
        Job("salvage", salvage, copies=3),
        Job("snapshot", reading(snapshot), 1.2, Subject.sha256sum),
        Job("archive", reading(archive_first), 2, Subject.rewrite, copies=2),
        Job("archive-restic", reading(archive_first), 0.5, Subject.restic, copies=2),
        Job("archive-again", archive_again, 1.5, copies=2),
        Job("protect-idle", scheduled_run(after_a_turn=False), copies=2),
        Job("protect-turn", scheduled_run(after_a_turn=True), copies=2),
        Job("export", reading(export), 2, Subject.rewrite),
        Job("import", after_a_wipe("import"), 4, Subject.rewrite, copies=4),
        Job("repair", after_a_wipe("repair"), 4, Subject.rewrite, copies=4),
        Job("repair-set-aside", after_a_wipe("repair", from_archive=False), 4, Subject.rewrite, 4),
        Job("migrate", migration(), 2, large_target=0.5, is_frugal=True),
        Job("migrate-all", migration(everything=True), 4, Subject.rewrite),
        Job("migrate-all-undo", migration(everything=True, timed="undo"), 3, Subject.rewrite),
        Job("diff", diff, 4, copies=3),
        Job("prune", pruning("prune"), 3, Subject.rewrite, copies=2),
        Job("prune-undo", pruning("undo"), 2.5, Subject.rewrite, copies=2),
    )
}
