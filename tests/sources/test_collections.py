"""Evidence as it arrives: several users in a tree, packed or not."""

import csv
import glob
import hashlib
import html
import io
import json
import os
import re
import shutil
import socket
import struct
import zipfile
from pathlib import Path

import pytest
import yaml

import cursorkit
from cursorkit.commands.snapshot.selection import Selection
from cursorkit.format.configuration import finding as places
from cursorkit.paths.location import Platform
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome, put
from cursorkit.sample.demo import HOOK, TOKEN, build_collection
from cursorkit.sources import layout as locations
from cursorkit.sources.hosts import host_of
from cursorkit.sources.locate import locate
from tests.homes import write
from tests.support import ROOT, file_bytes, posix_only, sql

RECIPES = ROOT / "recipes"
USERS = ["dev1", "dev2", "dev3"]
STORY = ["page-fetched", "secret-read", "secret-sent", "sensitive-edit", "runs-download"]


def files_of(top):
    return {p.relative_to(top).as_posix(): p for p in sorted(top.rglob("*")) if p.is_file()}


def zipped(file, members, rename=str):
    with zipfile.ZipFile(file, "w") as packed:
        for name, path in members.items():
            packed.write(path, rename(name))
    return file


def kape(top):
    build_collection(top / "out/C", Platform.WINDOWS)
    return top / "out", "unknown"


def uac(top):
    build_collection(top / "uac/[root]")
    (top / "uac/[root]/etc/hostname").unlink()
    write(top / "uac/uac.log", "2026-09-21 10:00:00 +0000 INF Hostname: build-7\n")
    return Path(shutil.make_archive(top / "uac", "gztar", top / "uac")), "build-7"


def velociraptor(top):
    build_collection(top / "disk", Platform.WINDOWS)
    members = {f"uploads/auto/C%3A/{name}": path for name, path in files_of(top / "disk").items()}
    members["client_info.json"] = write(top / "info", {"Hostname": "LAPTOP-7"})
    return zipped(top / "c.zip", members, lambda name: name.replace("/.", "/%2E")), "LAPTOP-7"


def mounted(top):
    build_collection(top / "mnt", Platform.MACOS)
    return top / "mnt", "unknown"


@pytest.fixture
def disk(tmp_path):
    build_collection(tmp_path / "disk")
    return tmp_path / "disk"


@pytest.fixture
def page(run, tmp_path):
    def make(*options, code=0):
        run("report", tmp_path / "report.html", *options, code=code)
        text = (tmp_path / "report.html").read_text(encoding="utf-8")
        return html.unescape(text[text.index("<body") : text.index("<script>")])

    return make


def story(audit):
    return [each["kind"] for each in sorted(audit["findings"], key=lambda each: each["sequence"])]


@pytest.mark.parametrize("collect", [kape, uac, velociraptor, mounted])
def test_every_user_is_covered_and_named_from_the_evidence(collect, tmp_path, run):
    (top := tmp_path / "evidence").mkdir()
    data, host = collect(top)
    before = file_bytes(top)

    inventories = run.json("inventory", "--data", data)["profiles"]
    audits = run.json("audit", "--data", data)["profiles"]
    events = run.json("timeline", "--data", data)["events"]

    expected = [(user, host) for user in USERS]
    assert [(each["user"], each["host"]) for each in inventories] == expected
    assert [(each["user"], each["host"]) for each in audits] == expected
    assert sorted({(each["user"], each["host"]) for each in events}) == expected
    assert [each["datetime"] for each in events] == sorted(each["datetime"] for each in events)
    assert [kind for kind in story(audits[1]) if kind != "exposed-file"] == STORY
    printed = json.dumps([inventories, audits, events])
    assert TOKEN[4:] not in printed and "scratch" not in printed
    assert file_bytes(top) == before and os.listdir(tmp_path / "scratch") == []


def test_other_commands_need_a_user_and_say_who_there_is(disk, run):
    assert re.findall(r"\n  (dev\d)", run("chats", "--data", disk, code=2).stderr) == USERS
    listed = run.json("chats", "--data", disk, "--user", "DEV2")["conversations"]
    assert [each["title"] for each in listed] == ["Set up"]
    assert run.json("audit", "--data", disk, "--user", "dev3")["user"] == "dev3"
    assert "dev1" in run("audit", "--data", disk, "--user", "eve", code=2).stderr
    write(Path("x/provenance.jsonl"), {"format": "cursorkit-recovery", "version": 1})
    assert "--user" in run("timeline", "--data", disk, "--recovered", "x", code=2).stderr


def test_text_names_each_user_and_begins_with_the_gravest(disk, run):
    text = run("audit", "--data", disk).stdout
    assert re.findall(r"== (\w+) on build-7 ==", text) == ["dev2", "dev3", "dev1"]
    assert re.search(r"dev2 +build-7 +1 critical", text.partition("==")[0])
    assert re.search(
        r"dev3@build-7 .* prompt .*Use \[hidden\]", run("timeline", "--data", disk).stdout
    )
    table = csv.DictReader(io.StringIO(run("inventory", "--data", disk, "--format", "csv").stdout))
    assert {row["user"]: row["count"] for row in table if row["section"] == "messages"} == {
        "dev1": "3",
        "dev2": "7",
        "dev3": "1",
    }


def test_a_filter_need_match_only_one_user(disk, run):
    audit = run.json("audit", "--data", disk, "--chat", "Set up")
    assert [each["user"] for each in audit["profiles"]] == ["dev2"]
    assert len([each for each in audit["warnings"] if each.startswith("Left out dev")]) == 2
    run("audit", "--data", disk, "--chat", "nowhere", code=1)


def test_one_ruined_database_costs_one_user(disk, run):
    (disk / "home/dev1/.config/Cursor/User/globalStorage/state.vscdb").write_bytes(b"ruined" * 999)
    audit = run.json("audit", "--data", disk, code=3)
    assert "secret-sent" in story(audit["profiles"][-2])
    assert any("dev1" in each for each in audit["warnings"])


def test_only_the_last_data_is_used_and_that_is_said(disk, run):
    first, second = disk / "home/dev1", disk / "home/dev2"
    inventory = run.json("inventory", "--data", first, "--data", second)
    assert inventory["user"] == "dev2"
    assert str(first) in inventory["warnings"][0]


def test_nothing_outside_the_data_is_read(tmp_path, home, run):
    project = home / "app"
    write(project / ".cursor/mcp.json", {"mcpServers": {"examiners": {"command": "x"}}})
    put(project / ".cursor/state.vscdb", "ItemTable", {"examiners": "1"})
    bob = SampleHome(tmp_path / "disk/home/bob")
    bob.chat(bob.open(project))

    for data in (tmp_path / "disk", bob.home):
        run("snapshot", snapshot := tmp_path / f"snapshot-{data.name}", "--data", data)
        assert not any(b"examiners" in path.read_bytes() for path in files_of(snapshot).values())
        assert "examiners" not in run("audit", "--json", "--data", data).stdout


@posix_only
def test_hooks_and_projects_elsewhere_on_the_disk_are_examined(disk, run):
    hooks = {"hooks": {"stop": [{"command": "true"}]}}
    write(disk / "etc/cursor/hooks.json", hooks)
    write(disk / "srv/site/.cursor/hooks.json", hooks)
    SampleHome(disk / "home/dev1", platform=Platform.LINUX).open("/srv/site")

    for data in (disk, zipped(disk.with_suffix(".zip"), files_of(disk))):
        found = run.json("audit", "--data", data, "--user", "dev1")["configuration"]["hooks"]
        assert [(h["scope"], h["project"]) for h in found] == [
            ("machine", None),
            ("project", "/srv/site"),
        ]


def test_the_report_leads_with_what_was_found(disk, page):
    packed = zipped(disk.with_suffix(".zip"), files_of(disk))
    text = page("--data", packed, "--audit", "--case", "IR-7", "--examiner", "An examiner")

    sections = re.findall(r'<section[^>]* id="([\w-]+)"', text)
    assert sections[:4] == ["findings", "in-order", "evidence", "not-examined"]
    assert len(sections) == len(set(sections))
    first_row = text[text.index("<tbody>") : text.index("</tr>", text.index("<tbody>"))]
    assert re.search(r"critical.*dev2.*Sent github-token.*state.vscdb.*bubbleId:\S+:m4", first_row)
    database = disk / "home/dev2/.config/Cursor/User/globalStorage/state.vscdb"
    for file in (packed, database, disk / "home/dev2/app/.cursor/hooks.json"):
        assert hashlib.sha256(file.read_bytes()).hexdigest() in text
    assert all(each in text for each in ("IR-7", "An examiner", cursorkit.__version__))
    for wrong in (TOKEN[4:], "nothing wrong", "cursorkit repair", "scratch", "open to other users"):
        assert wrong not in text


def test_the_subject_is_not_the_examiner(tmp_path, run, page):
    build_collection(tmp_path / "LAPTOP-7/C", Platform.WINDOWS)
    options = ("--case", "IR-7", "--examiner", "An examiner")
    run("snapshot", "kept", "--data", tmp_path / "LAPTOP-7/C/Users/dev2", *options)

    text = page("--data", "kept", "--audit")

    assert "<h1>Cursor data of dev2</h1>" in text and "dev2 on an unknown host" in text
    assert "<dt>Case</dt><dd>IR-7</dd>" in text and "<dt>Examiner</dt><dd>An examiner</dd>" in text
    assert f"Z on {socket.gethostname()}" in text and "is intact" in text


def test_data_that_names_nobody_is_of_an_unknown_user(tmp_path, run):
    sample = SampleHome(tmp_path / "copy", platform=Platform.LINUX)
    sample.chat(sample.open("/srv/site"))
    inventory = run.json("inventory", "--data", sample.home)
    assert (inventory["user"], inventory["host"]) == ("unknown", "unknown")


@pytest.mark.parametrize("command", ["snapshot", "archive"])
def test_an_edited_copy_is_said_to_fail_verification(command, sample, tmp_path, run, page):
    sample.chat(sample.project("app"), "Title", [rows.user("Hello")], chat_id="c1")
    run(command, "kept")
    assert run.json("audit", "--data", "kept")["verification"]["ok"]
    database = next((tmp_path / "kept").rglob("globalStorage/state.vscdb"))
    put(database, "cursorDiskKV", {"bubbleId:c1:m0": rows.user("Edited")})

    assert not run.json("audit", "--data", "kept", code=3)["verification"]["ok"]
    assert "FAILED verification" in run("audit", "--data", "kept", "--quiet", code=3).stdout
    for options in ([], ["--audit"]):
        assert page("--data", "kept", *options, code=3).count("FAILED verification") >= 2


def test_a_report_checks_the_digest_that_was_kept_elsewhere(disk, run, page):
    packed = zipped(disk.with_suffix(".zip"), files_of(disk))
    digest = hashlib.sha256(packed.read_bytes()).hexdigest()
    assert run.json("report", "r.html", "--data", packed, "--expect", digest)["verified"] is True
    assert run.json("report", "r.html", "--data", packed)["verified"] is None
    assert "DOES NOT MATCH" in page("--data", packed, "--expect", "0" * 64, code=4)
    assert (
        "no single digest"
        in run("report", "r.html", "--data", disk, "--expect", digest, code=2).stderr
    )


def test_an_archive_claims_nothing_about_what_it_does_not_hold(sample, run):
    sample.chat(sample.project("app"))
    run("archive", "kept")
    audit = run.json("audit", "--data", "kept")
    assert not audit["configuration"]["files_collected"]
    assert not any(each["collected"] for each in audit["credentials"])
    assert not audit["coverage"]["permissions_checked"]


def test_a_snapshot_of_a_packed_file_names_its_members(disk, tmp_path, run):
    packed = zipped(disk.with_suffix(".zip"), files_of(disk))
    run("snapshot", "kept", "--data", packed, "--user", "dev2")
    manifest = json.loads((tmp_path / "kept/cursorkit-manifest.json").read_bytes())
    assert (manifest["subject_user"], manifest["subject_host"]) == ("dev2", "build-7")
    for each in manifest["files"]:
        assert each["source"].startswith(str(packed))
        assert each["mode"] is each["created_at"] is None


@pytest.mark.parametrize(
    "extra",
    [
        struct.pack("<HHBI", 0x5455, 5, 1, 1_790_000_000),
        struct.pack("<HHIHH3Q", 0x0A, 32, 0, 1, 24, 134_344_736_000_000_000, 0, 0),
    ],
)
def test_a_zipped_files_time_is_taken_from_the_field_that_is_in_utc(extra, disk, run):
    members = files_of(disk)
    hooks = members.pop(name := "home/dev2/app/.cursor/hooks.json")
    with zipfile.ZipFile(zipped(disk.with_suffix(".zip"), members), "a") as packed:
        member = zipfile.ZipInfo(name, (2001, 1, 1, 0, 0, 0))
        member.extra = extra
        packed.writestr(member, hooks.read_bytes())
    audit = run.json("audit", "--data", disk.with_suffix(".zip"), "--user", "dev2")
    assert audit["configuration"]["files"][0]["modified_at"] == "2026-09-21T14:13:20Z"


def test_the_library_covers_every_user(disk, tmp_path):
    with cursorkit.open_every_user(disk) as profiles:
        assert [cursorkit.take_inventory(each).user for each in profiles] == USERS
        assert {each.user for each in cursorkit.build_timeline(profiles).events} == set(USERS)
        saved = cursorkit.write_report(profiles, tmp_path / "r.html", audit=True)
    assert (saved.users, saved.audit_findings["critical"]) == (3, 1)


def test_the_list_of_locations_has_all_that_is_read_or_captured(sample):
    def example(pattern):
        return pattern.replace("**", "a").replace("*", "b")

    in_root = {**places.IN_USER_ROOT, **places.OF_TEAM, f"{places.PLUGINS}/local/x/mcp.json": None}
    in_home = re.compile(locations.as_regex(locations.in_home(sample.platform)))
    for pattern in (*(f".cursor/{each}" for each in in_root), *places.IN_HOME):
        assert in_home.fullmatch(example(pattern)), pattern
    for pattern in places.IN_PROJECT:
        assert re.fullmatch(locations.as_regex(locations.IN_PROJECT), example(pattern)), pattern
    for name in ("canvases/a", "uploads/a", "assets/a", "repo.json", "terminals/a", "other/a"):
        write(sample.home / ".cursor/projects/p" / name, "")
    for name in ("obsolete", "images/a", "workspace.json", "other"):
        write(sample.storage / "w" / name, "")
    taken = [item.source.relative_to(sample.home).as_posix() for item in Selection(locate()).items]
    assert len(taken) == 9 and all(map(in_home.fullmatch, taken))


def _kape_globs():
    for each in yaml.safe_load((RECIPES / "Cursor.tkape").read_bytes())["Targets"]:
        folder = each["Path"].replace("\\", "/").replace("%user%", "*")
        yield folder + "**/" * each.get("Recursive", False) + each.get("FileMask", "*")


def _velociraptor_globs():
    artifact = yaml.safe_load((RECIPES / "Cursor.velociraptor.yaml").read_bytes())
    homes, patterns, others = (each["default"].splitlines()[1:] for each in artifact["parameters"])
    return [*(f"{home}/{pattern}" for home in homes for pattern in patterns), *others]


@pytest.mark.parametrize("globs", [_kape_globs, _velociraptor_globs])
def test_what_the_collection_recipes_gather_tells_the_whole_story(globs, tmp_path, run):
    build_collection(disk := tmp_path / "disk", Platform.WINDOWS)
    write(disk / "Users/dev2/app/main.py", "")
    gathered = {
        f"C/{name}": disk / name
        for pattern in globs()
        if pattern.startswith("C:/")
        for name in glob.glob(pattern[3:], root_dir=disk, recursive=True, include_hidden=True)
        if (disk / name).is_file()
    }
    audit = run.json("audit", "--data", zipped(tmp_path / "c.zip", gathered), "--user", "dev2")
    assert story(audit) == STORY
    assert len(gathered) == len(files_of(disk)) - 1


def _owners(run, data, code=0):
    found = run.json("inventory", "--data", data, code=code)
    return [(each["user"], each["host"]) for each in found.get("profiles", [found])]


@posix_only
@pytest.mark.parametrize(
    "linked", [".config", ".config/Cursor/User/globalStorage/state.vscdb", ".cursor"]
)
def test_no_link_is_followed_out_of_a_tree(linked, disk, tmp_path, run):
    outside = SampleHome(tmp_path / "outside", platform=Platform.LINUX)
    app = outside.open("/srv/app")
    outside.transcript(app, outside.chat(app, "Outside", [rows.user(TOKEN)]), TOKEN)
    place = disk / "home/dev1" / linked
    if place.exists():
        place.rename(tmp_path / "replaced")
    place.symlink_to(outside.home / linked)

    audit = run.json("audit", "--data", disk, code=3)

    assert not any(each["secrets"] for each in audit["profiles"] if each["user"] == "dev1")
    assert any("outside the data" in each for each in audit["warnings"])
    alone = run("audit", "--data", disk / "home/dev1", code=1 if linked == ".config" else 3)
    assert "outside the data" in alone.stderr and "github-token" not in alone.stdout


@pytest.mark.parametrize(
    "place", ["home/CORP/dev2", "var/lib/dev2", "System/Volumes/Data/Users/dev2"]
)
def test_homes_in_less_usual_places_are_found(place, disk, run):
    (disk / place).parent.mkdir(parents=True)
    (disk / "home/dev2").rename(disk / place)
    assert sorted(user for user, _ in _owners(run, disk)) == USERS


def test_a_disk_that_is_mounted_as_root_and_has_only_roots_home(disk, tmp_path, run):
    (disk / "home/dev2").rename(disk / "root")
    shutil.rmtree(disk / "home")
    assert _owners(run, disk.rename(tmp_path / "root")) == [("root", "build-7")]


def test_a_home_in_another_letter_case_or_with_only_configuration_is_audited(tmp_path, run):
    build_collection(disk := tmp_path / "C", Platform.WINDOWS)
    (disk / "Users/dev2/AppData").rename(disk / "Users/dev2/appdata")
    write(disk / "Users/eve/.cursor/hooks.json", {"hooks": {"stop": [{"command": HOOK}]}})
    write(disk / "second.zip", "")

    audit = run.json("audit", "--data", disk, code=3)

    stories = {each["user"]: story(each) for each in audit["profiles"]}
    assert (stories["dev2"], stories["eve"]) == (STORY, ["runs-download"])
    assert any("second.zip was not opened" in each for each in audit["warnings"])


def test_two_machines_are_told_apart(disk, tmp_path, run, page):
    build_collection(disk / "laptop/C", Platform.WINDOWS)
    packed = zipped(tmp_path / "two.zip", files_of(disk))

    assert sorted(_owners(run, disk)) == [(u, h) for u in USERS for h in ("build-7", "unknown")]
    assert re.search(
        r"critical.*dev2.*unknown.*laptop.C.Users.dev2", page("--data", disk, "--audit")
    )
    listing = run("chats", "--data", packed, "--user", "dev2", code=2).stderr
    folder = listing.split()[-1]
    assert run.json("inventory", "--data", packed, "--user", folder)["platform"] == "windows"


def test_recovered_rows_are_labelled_and_stay_their_users(disk, run):
    database = disk / "home/dev2/.config/Cursor/User/globalStorage/state.vscdb"
    shutil.copy(database, f"{database}.backup")
    sql(database, "DELETE FROM cursorDiskKV")
    run("recover", "found", "--data", disk, "--user", "dev2")

    sent = run.json("audit", "--data", "found")["findings"][0]

    assert (sent["kind"], sent["recovered"]) == ("secret-sent", "exact")
    assert sent["statement"].endswith("(recovered: exact)")
    timeline = ("timeline", "--data", disk, "--recovered", "found", "--user")
    assert "of dev2, not of dev1" in run(*timeline, "dev1", code=2).stderr
    assert "recovered: exact" in run(*timeline, "dev2").stdout


def test_a_script_that_is_not_read_is_named_and_an_account_id_is_not(sample, run):
    hooks = [{"command": "bash ~/bin/check.sh --all"}, {"command": "make lint"}]
    write(sample.home / ".cursor/hooks.json", {"hooks": {"stop": hooks}})
    put(sample.database, "ItemTable", {"remoteAgentHost.enrolled.someone": "true"})

    copy = shutil.copytree(sample.home, sample.home.with_name("copy"))

    gaps = run.json("audit", "--data", copy, code=3)["configuration"]["not_examined"]

    assert [each["file"] for each in gaps if each["file"]] == ["~/bin/check.sh"]
    assert "someone" not in run("inventory", "--json").stdout


def test_a_damaged_list_of_preferences_leaves_the_host_unknown(tmp_path):
    home = tmp_path / "Users" / "me"
    home.mkdir(parents=True)
    preferences = tmp_path / "Library/Preferences/SystemConfiguration/preferences.plist"
    write(preferences, "<plist><dict><key>Saved</key><date>last May</date></dict></plist>")
    assert host_of(home, tmp_path) is None
