"""Other tools for the same jobs, each installed apart and given a scratch profile as HOME."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support import cursor_id
from tools.bench import jobs
from tools.bench.measurement import Job, Measurement, measure
from tools.bench.process import expect
from tools.bench.subject import temporary_subject

SECONDS_TO_INSTALL = 600


class NotInstalledError(Exception):
    pass


def _call(*command):
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_TO_INSTALL)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NotInstalledError(str(error)) from error
    if done.returncode:
        raise NotInstalledError(done.stderr.strip().partition("\n")[0])
    return done.stdout.strip()


def _from_pypi(package, directory, python):
    _call(python, "-m", "venv", directory)
    _call(directory / "bin" / "python", "-m", "pip", "install", "-q", package)
    script = f"from importlib.metadata import version; print(version({package!r}))"
    return directory / "bin" / package, _call(directory / "bin" / "python", "-c", script)


def _from_npm(package, directory, python):
    _call("npm", "install", "--prefix", directory, package)
    program = directory / "node_modules" / ".bin" / package
    return program, _call(program, "--version")


def _move(program):
    @contextmanager
    def prepare(subject):
        """It has no undo, so each run moves another project."""
        projects = (each for each in subject.truth.projects if each.era == "header-table")

        def once():
            project = next(projects)
            new = Path(f"{project.folder}-moved")
            outcome = subject.run(program, project.folder, new).succeeded()
            backups = list(subject.database.parent.glob("state.vscdb.bak-*"))
            backup_bytes = sum(file.stat().st_size for file in backups)
            for file in backups:
                file.unlink()
            statement = "SELECT count(*) FROM composerHeaders WHERE workspaceId = ?"
            [(listed,)] = jobs.query(subject.database, statement, cursor_id(new))
            share = f"{listed} of {len(project.chats)} chats listed in the new place"
            return outcome, f"{share}; backup of {backup_bytes / 1e6:,.0f} MB"

        yield once

    return [Job("migration", prepare, copies=2)]


def _counting(command, wanted):
    """A peer's answer is reported, and not judged: it may not aim to read every era."""

    @contextmanager
    def prepare(subject):
        def once():
            outcome = subject.run(*command(subject)).succeeded()
            expect("it printed an answer", bool(outcome.stdout.strip()), True)
            ids = wanted(subject.truth)
            named = sum(chat in outcome.stdout for chat in ids)
            return outcome, f"names {named} of {len(ids)} chats" if ids else ""

        yield once

    return prepare


def _cleaner(program):
    def command(*words):
        return lambda subject: [program, "--user-dir", subject.database.parents[1], *words]

    listing = _counting(command("list", "--all", "--json"), lambda t: jobs.chats_of(t.projects))
    return [
        Job("statistics", _counting(command("stats", "--json"), lambda truth: [])),
        Job("listing", listing),
    ]


def _history(program):
    def command(subject):
        return [program, "--json", "search", subject.truth.phrase]

    return [Job("search", _counting(command, lambda truth: truth.phrase_chats))]


# The one that writes comes last.
PEERS = {
    "cursor-chat-cleaner": (_from_pypi, _cleaner),
    "cursor-history": (_from_npm, _history),
    "cursor-move": (_from_pypi, _move),
}


def newest_python():
    """cursor-move needs 3.12. A version manager's stub may be on PATH and still not run."""
    names = [shutil.which(f"python3.{minor}") for minor in (14, 13, 12)]
    versions = Path(sys.base_prefix).parent.glob("3.1[2-9]*/bin/python3")
    for python in filter(None, [*names, *sorted(versions, reverse=True)]):
        if subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return os.fspath(python)
    return sys.executable


def measure_peers(work, shape, repeats, time_limit, python):
    found = []
    with temporary_subject(work / "peers", shape, time_limit) as subject:
        for package, (install, jobs_of) in PEERS.items():
            try:
                program, version = install(package, subject.work / package, python)
            except NotInstalledError as error:
                found.append(Measurement(package, "", remark=f"not installed: {error}"))
                continue
            for job in jobs_of(program):
                found.append(measure(job, subject, repeats, f"{package} {version}: {job.name}"))
    return found
