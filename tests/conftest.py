import gc
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from cursorkit import limits
from cursorkit.change.apply import grouping, swapping
from cursorkit.chats import looking_ahead
from cursorkit.cli.main import cli
from cursorkit.sample.builder import Era, SampleHome
from cursorkit.sources import running
from cursorkit.sqlite import bulk
from cursorkit.system import copying, workers
from tests.homes import Home
from tools.generated_docs import check_document

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
gc.set_threshold(20_000)  # or the collector keeps walking the thousands of collected tests


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a home, a state directory and a scratch directory of its own."""
    home = tmp_path / "home"
    home.mkdir()
    (tmp_path / "scratch").mkdir()
    for name in (
        *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "CURSORKIT_DATA", "NO_COLOR"),
        "XDG_DATA_HOME",
        *("CURSOR_CONFIG_DIR", "CURSOR_DATA_DIR", "VSCODE_APPDATA", "VSCODE_PORTABLE"),
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("APPDATA", str(home / "AppData" / "Roaming"))
    monkeypatch.setenv("CURSORKIT_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("CURSORKIT_TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setenv("CURSORKIT_DEBUG", "1")
    monkeypatch.chdir(tmp_path)
    return home


@pytest.fixture(autouse=True)
def skip_without_symlinks(monkeypatch):
    """Windows lets only an administrator, or Developer Mode, make one."""
    make = os.symlink

    def symlink(*arguments, **options):
        try:
            make(*arguments, **options)
        except OSError as error:
            if error.winerror == 1314:  # ERROR_PRIVILEGE_NOT_HELD
                pytest.skip("needs the right to make symlinks")
            raise

    if os.name == "nt":
        monkeypatch.setattr(os, "symlink", symlink)


@pytest.fixture
def quick_writes(monkeypatch):
    """Listing this machine's processes and syncing its disk would be a third of each test."""
    monkeypatch.setattr(running, "list_processes", lambda also: iter(()))
    monkeypatch.setattr(running, "evidence_of_open_database", lambda layout: None)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def sample(home):
    """This user's Cursor, in the newest era."""
    return SampleHome(home)


@pytest.fixture(params=list(Era))
def each_era(request, home):
    return SampleHome(home, request.param)


@pytest.fixture
def samples():
    """The folder of rows written by real Cursor, which is not part of the project."""
    if not SAMPLES.is_dir():
        pytest.skip("the captures of real Cursor data are not beside this checkout")
    return SAMPLES


@pytest.fixture
def real_home(samples, tmp_path):
    """A writable copy of a macOS home that holds two real chats."""
    copy = Path(shutil.copytree(samples / "macos-home", tmp_path / "mac"))
    for path in [copy, *copy.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    return copy


class Command:
    """Runs cursorkit in this process, and checks its exit code."""

    def __call__(self, *arguments, code=0, input=None):
        words = [str(argument) for argument in arguments]
        result = CliRunner().invoke(cli, words, input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, code=0):
        """The document that `--json` prints, checked against its schema."""
        document = json.loads(self(*arguments, "--json", code=code).stdout)
        check_document(document)
        return document


@pytest.fixture
def run():
    return Command()


@pytest.fixture
def every_database_is_large(monkeypatch):
    """As on a file system that can't clone, with a helper process at hand."""
    monkeypatch.setattr(limits, "SMALL_DATABASE_BYTES", 0)
    monkeypatch.setattr(copying, "clone_file", lambda source, target: False)
    monkeypatch.setattr(workers, "_helpers", lambda: 1)


@pytest.fixture
def in_bulk(monkeypatch):
    """Every change takes the paths of a large one, though with no helper process."""
    monkeypatch.setattr(limits, "SMALL_DATABASE_BYTES", 0)
    monkeypatch.setattr(swapping, "COPIED_PER_BYTE_LOCKED", 10**9)
    monkeypatch.setattr(looking_ahead, "FEWEST_CHATS", 1)
    monkeypatch.setattr(grouping, "FEWEST_STEPS", 0)
    monkeypatch.setattr(bulk, "_BATCH_ROWS", 3)
    monkeypatch.setattr(workers, "_helpers", lambda: 0)


@pytest.fixture(autouse=True)
def _in_bulk_if_asked(request):
    if os.environ.get("CURSORKIT_TEST_IN_BULK"):
        request.getfixturevalue("in_bulk")


@pytest.fixture
def vault(tmp_path):
    """Where an archive goes."""
    return tmp_path / "vault"


@pytest.fixture
def other(tmp_path):
    """Another machine's home, with one workspace and no chats."""
    other = Home(tmp_path / "other")
    other.workspace()
    return other


@pytest.fixture
def pacific_time():
    """This machine's clock is eight hours behind UTC, and seven in summer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "PST8PDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()
