"""The branches for macOS and Windows, run on any host with injected answers."""

import ctypes
import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from cursorkit.errors import UnreadableError
from cursorkit.paths.location import Location, Platform, parse_uri
from cursorkit.sources.folders import Folders, guess_platform
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.system import copying, host
from tests.homes import write
from tests.support import linux_only, posix_only

BORN = 1_700_000_000_123_600_000


@pytest.fixture
def acting_as(monkeypatch, tmp_path):
    def acting_as(platform, **status):
        monkeypatch.setattr(host, "platform", lambda: platform)
        monkeypatch.setattr(host, "stat", lambda path: SimpleNamespace(**status))
        return Folders(Layout(DataKind.PROFILE, tmp_path, None, is_own=True), platform, [])

    return acting_as


@pytest.mark.parametrize("status", [{"st_birthtime": 1700000000.1236}, {"st_birthtime_ns": BORN}])
def test_a_macos_id_comes_from_the_birth_time(acting_as, status):
    folders = acting_as(Platform.MACOS, st_ino=4242, st_ctime_ns=1, **status)
    app = Location("/srv/work/app")
    assert folders.salt(app) == 1700000000124
    assert folders.is_current("9fe82391765f1a2912d52153b262778a", app)
    assert not folders.is_current("0f2425d22e5fc91fe0002b0044be1929", app)


@pytest.mark.parametrize(
    "status", [{"st_ctime_ns": BORN}, {"st_ctime_ns": 1, "st_birthtime_ns": BORN}]
)
def test_a_windows_id_before_and_after_python_3_12(acting_as, status):
    folders = acting_as(Platform.WINDOWS, **status)
    assert folders.salt(Location("/C:/Work/App")) == 1700000000123
    assert folders.is_current("1e03d7f65ade7a6fb6e8c47c74b8c7b2", Location("/C:/Work/App"))


@pytest.mark.parametrize(("off_by", "matches"), [(-1, True), (1, True), (2, False)])
def test_a_birth_time_may_be_a_millisecond_off(acting_as, off_by, matches):
    folders = acting_as(Platform.MACOS, st_birthtime_ns=BORN + off_by * 10**6)
    found = folders.is_current("9fe82391765f1a2912d52153b262778a", Location("/srv/work/app"))
    assert found is matches


@posix_only
def test_a_typed_name_takes_the_disks_case_and_composed_accents(acting_as, tmp_path):
    (tmp_path / "Cafe\u0301").mkdir()
    found = acting_as(Platform.MACOS).as_on_disk(Location(f"{tmp_path}/caf\u00e9/New"))
    assert found.path == f"{tmp_path}/Caf\u00e9/New"


@linux_only
def test_whether_a_mac_volume_tells_cases_apart(acting_as, tmp_path):
    folders, app = acting_as(Platform.MACOS), Location(f"{tmp_path}/app")
    (tmp_path / "app").mkdir()
    assert folders.is_case_sensitive(app)
    (tmp_path / "APP").symlink_to("app")  # both names reach one folder, as on the usual volume
    assert not folders.is_case_sensitive(app)


@posix_only
@pytest.mark.parametrize("path", ["/Volumes/Unplugged disk/app", "/mnt/unplugged-disk/app", "/\0"])
def test_what_cannot_be_seen_is_not_missing(acting_as, path):
    assert acting_as(Platform.MACOS).status(Location(path)) == "uncheckable"


@pytest.mark.parametrize(
    ("uris", "place", "expected"),
    [
        (["file:///c%3A/a", "vscode-remote://wsl%2Bu/home/a"], None, "windows"),
        (["file://host/share/a"], None, "windows"),
        (["file:///Users/u/a"], None, "macos"),
        (["file:///home/u/a"], None, "linux"),
        (["file:///c%3A/a", "file:///d%3A/b"], Platform.LINUX, "windows"),
        (["file:///Users/u/a", "file:///Users/u/b", "file:///c%3A/a"], Platform.MACOS, "macos"),
    ],
)
def test_the_system_that_wrote_the_data(tmp_path, uris, place, expected):
    layout = Layout(DataKind.PROFILE, tmp_path, None, platform=place)
    assert guess_platform(layout, map(parse_uri, uris)) == expected


@pytest.fixture
def clonefile(monkeypatch):
    """Stands in for the system call, and records each use."""
    fake = SimpleNamespace(works=True, calls=[])

    def call(source, target, flags):
        fake.calls.append(source)
        if fake.works:
            shutil.copy(os.fsdecode(source), os.fsdecode(target))
        return 0 if fake.works else -1

    monkeypatch.setattr(copying, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: SimpleNamespace(clonefile=call))
    monkeypatch.setattr(os, "chflags", lambda path, flags: None, raising=False)
    return fake


@pytest.mark.parametrize("works", [True, False])
def test_a_mac_clones_and_else_streams(clonefile, tmp_path, works):
    clonefile.works = works
    source, reported = write(tmp_path / "source", bytes(range(256)) * 9000), []
    copying.copy_file(source, tmp_path / "copy", lambda label, done, total: reported.append(done))
    assert (tmp_path / "copy").read_bytes() == source.read_bytes()
    assert (len(clonefile.calls), reported[-1:]) == (1, [] if works else [256 * 9000])
    assert sys.platform == "win32" or (tmp_path / "copy").stat().st_mode & 0o777 == 0o600


def test_a_mac_never_clones_a_directory(clonefile, tmp_path):
    with pytest.raises(UnreadableError, match="not a regular file"):
        copying.copy_file(tmp_path, tmp_path / "copy")
    assert clonefile.calls == []


@pytest.mark.skipif(not hasattr(os, "copy_file_range"), reason="needs Linux's copy_file_range")
def test_streaming_takes_over_where_the_kernel_stops(tmp_path, monkeypatch):
    in_kernel = os.copy_file_range

    def once(source, target, count):
        if os.lseek(source, 0, os.SEEK_CUR):
            raise OSError(18, "Invalid cross-device link")
        return in_kernel(source, target, 1000)

    monkeypatch.setattr(os, "copy_file_range", once)
    source = write(tmp_path / "source", bytes(range(256)) * 9000)
    copying.copy_file(source, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == source.read_bytes()


def test_a_clone_is_unlocked_and_stays_compressed(clonefile, tmp_path, monkeypatch):
    compressed, immutable, append_only = 0x20, 0x2, 0x4
    source, flags, stat = write(tmp_path / "source", b"data"), [], os.stat
    status = SimpleNamespace(st_mode=0o100644, st_flags=compressed | immutable | append_only)
    monkeypatch.setattr(os, "chflags", lambda path, value: flags.append(value))
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: status if path == tmp_path / "copy" else stat(path))
        assert copying.clone_file(source, tmp_path / "copy")
    assert flags == [compressed]
