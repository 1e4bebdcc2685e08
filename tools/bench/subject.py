"""A generated profile, and the means to run commands on it and on nothing else."""

import os
import shutil
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from tools.bench import process
from tools.bench.large import generate, load_truth
from tools.bench.page_cache import evict, files_under, warm

CURSORKIT = Path(sys.executable).with_name("cursorkit")
REWRITE = """
import apsw, os, sys
source = apsw.Connection(sys.argv[1], flags=apsw.SQLITE_OPEN_READONLY)
source.execute("VACUUM INTO ?", [sys.argv[2]])
with open(sys.argv[2], "r+b") as copy:
    os.fsync(copy)
"""


class Subject:
    def __init__(self, home, work, time_limit):
        self.home, self.work, self.time_limit = home, work, time_limit
        self.truth = load_truth(home)
        self.database = Path(self.truth.database)
        if not self.database.is_relative_to(home):
            sys.exit(f"{home} was generated elsewhere, and names that place. Generate a new one.")
        self.memory_cap = 0
        self.is_cold = False
        self.state = work / "state"
        (work / "copies").mkdir(parents=True, exist_ok=True)
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "CURSORKIT_STATE_DIR": str(self.state),
            "CURSORKIT_TMPDIR": str(work / "copies"),
        }

    @property
    def database_files(self):
        wal = Path(f"{self.database}-wal")
        return [self.database, *([wal] if wal.exists() else [])]

    @property
    def database_bytes(self):
        return sum(file.stat().st_size for file in self.database_files)

    @property
    def data_files(self):
        return files_under(self.database.parents[1]) + files_under(self.home / ".cursor")

    def set_cache(self, files):
        if self.is_cold:
            os.sync()
            evict(files)
        else:
            warm(files)

    def leave_a_wal(self):
        """As an open Cursor has: about 2 MB of changes that the main file lacks."""
        if len(self.database_files) > 1 and self.database_files[1].stat().st_size:
            return
        with closing(apsw.Connection(os.fspath(self.database))) as connection:
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            for number in range(20):
                row = f"workbench.pending.{number}", os.urandom(50_000).hex()
                connection.execute("INSERT INTO ItemTable VALUES (?, ?)", row)

    def run(self, *command):
        return process.run(
            command, self.environment, time_limit=self.time_limit, memory_cap=self.memory_cap
        )

    def cursorkit(self, *arguments):
        return self.run(CURSORKIT, *arguments, "--json")

    @contextmanager
    def output(self, name):
        """A path for a command to write to, which is removed afterwards."""
        try:
            yield self.work / name
        finally:
            shutil.rmtree(self.work / name, ignore_errors=True)

    def cp(self):
        real_copy = ["--reflink=never"] if sys.platform == "linux" else []
        with self.output("cp") as directory:
            directory.mkdir()
            return self.run("cp", *real_copy, *self.database_files, directory).succeeded()

    def rewrite(self):
        """What SQLite itself needs to write the database anew, and the disk to take it."""
        with self.output("rewrite") as directory:
            directory.mkdir()
            copy = directory / "state.vscdb"
            return self.run(sys.executable, "-c", REWRITE, self.database, copy).succeeded()

    def restic(self):
        """A first backup of the database into a repository that exists already."""
        with self.output("restic") as directory:
            command = ["env", "RESTIC_PASSWORD=bench", "restic", "--no-cache", "-r", directory]
            self.run(*command, "init").succeeded()
            return self.run(*command, "backup", *self.database_files).succeeded()

    def sha256sum(self):
        tool = ["sha256sum"] if shutil.which("sha256sum") else ["shasum", "-a", "256"]
        return self.run(*tool, *self.data_files).succeeded()


@contextmanager
def temporary_subject(directory, shape, time_limit):
    try:
        generate(directory / "home", shape)
        yield Subject(directory / "home", directory, time_limit)
    finally:
        shutil.rmtree(directory, ignore_errors=True)
