import io
import shutil
import tarfile
import zipfile
from collections import namedtuple

import pytest

from cursorkit.reporting import Warnings, no_progress
from cursorkit.sample.builder import SampleHome
from cursorkit.sources import packed
from tests.homes import put, write
from tests.rich import titles
from tests.support import file_bytes


@pytest.fixture
def laptop(tmp_path):
    laptop = SampleHome(tmp_path / "laptop")
    app = laptop.open("c:/app" if laptop.platform == "windows" else "/srv/app")
    laptop.chat(app, "Old laptop", chat_id="c1")
    laptop.transcript(app, "loose", "Only a transcript")
    write(laptop.home / "Documents/diary.txt", "Not Cursor's")
    put(laptop.data.with_name("Code") / "User/globalStorage/state.vscdb", {"another": "editor"})
    return laptop


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("is_wrapped", [True, False])
def test_a_packed_home_is_read_and_imported(laptop, sample, run, tmp_path, form, is_wrapped):
    file = shutil.make_archive("old", form, *([".", "laptop"] if is_wrapped else ["laptop"]))
    assert titles(run, "--data", file) == {"c1": "Old laptop", "loose": "Only a transcript"}
    output = run("inventory", "--data", file, "--json").output
    assert "scratch" not in output
    run("import", file, "--yes")
    assert titles(run).keys() == {"c1", "loose"}
    assert "is packed" in run("repair", "--data", file, "--yes", code=1).output
    assert list((tmp_path / "scratch").iterdir()) == []


def test_each_kind_of_data_can_be_packed(laptop, run, tmp_path):
    run("snapshot", "snap", "--data", "laptop")
    for number, folder in enumerate(
        (laptop.data, laptop.data / "User", laptop.database.parent, tmp_path / "snap")
    ):
        for parts in ([folder], [folder.parent, folder.name]):
            file = shutil.make_archive(f"{number}-{len(parts)}", "zip", *parts)
            assert "c1" in titles(run, "--data", file), parts
    assert run.json("verify", "3-2.zip")["ok"]


def test_only_cursors_files_are_taken_and_none_leads_outside(laptop, tmp_path):
    with tarfile.open("bad.tar", "w") as made:
        made.add("laptop")
        for name in (
            "../../escaped/.cursor/chats/x",
            "/absolute/.cursor/chats/x",
            "a/..\\..\\.cursor/chats/x",
        ):
            made.addfile(tarfile.TarInfo(name), io.BytesIO())
        link = tarfile.TarInfo("laptop/.cursor/chats/link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        made.addfile(link)
    target, warnings = tmp_path / "a/b/out", Warnings()
    target.parent.mkdir(parents=True)

    packed.unpack(tmp_path / "bad.tar", target, warnings, no_progress)

    taken = [name for name, data in file_bytes(tmp_path / "a").items() if data is not None]
    assert all(name.startswith("b/out/") for name in taken)
    assert not [name for name in taken if "diary" in name or "/Code/" in name or "link" in name]
    assert "Left out 3 members" in warnings.messages[0]


def test_what_would_not_fit_is_refused_before_it_is_unpacked(run, monkeypatch):
    with zipfile.ZipFile("big.zip", "w", zipfile.ZIP_DEFLATED) as made:
        made.writestr("User/globalStorage/state.vscdb", bytes(20_000_000))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(10_000_000))
    monkeypatch.setattr(packed, "_take", None)
    assert "Not enough disk space for unpacking" in run("chats", "--data", "big.zip", code=1).output


def test_bad_containers_get_advice(laptop, run, tmp_path):
    whole = {
        form: (tmp_path / shutil.make_archive("old", form, "laptop")).read_bytes()
        for form in ("zip", "gztar")
    }
    shutil.make_archive("other", "zip", "laptop/Documents")
    for name, data, code, advice in (
        ("cut.zip", whole["zip"][:-200], 1, "cut off or damaged"),
        ("cut.tgz", whole["gztar"][:-400], 3, "is DAMAGED"),
        ("other.zip", None, 10, "none of Cursor's files"),
        ("old.7z", b"7z\xbc\xaf\x27\x1c", 1, "Unpack it"),
        ("disk.E01", b"EVF\x09\x0d\x0a\xff\x00", 1, "Mount it read-only"),
        ("disk", bytes(510) + b"\x55\xaa", 1, "Mount it read-only"),
    ):
        if data:
            write(tmp_path / name, data)
        output = run("chats", "--data", name, code=code).output
        assert advice in output
        assert "ruined" not in output
