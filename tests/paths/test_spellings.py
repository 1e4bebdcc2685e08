import json

import pytest

from cursorkit.errors import UsageError
from cursorkit.paths.location import Location, Platform, parse_native, parse_uri, parse_uri_object
from cursorkit.paths.mapping import MentionCounter, PathMap
from cursorkit.paths.typed import parse_typed
from tests.support import ROOT

LINUX, MACOS, WINDOWS = Platform.LINUX, Platform.MACOS, Platform.WINDOWS
ANSWERS = json.loads((ROOT / "fixtures/vscode-uri.json").read_bytes())


@pytest.mark.parametrize("answer", ANSWERS, ids=range(len(ANSWERS)))
def test_spellings_agree_with_vscode(answer):
    platform = WINDOWS if answer["platform"] == "win32" else LINUX
    theirs = answer["object"]
    location = parse_uri_object(theirs)
    if answer["input"]:
        assert parse_native(answer["input"], platform) == location
    assert location.uri() == answer["uri"]
    assert location.fs_path(platform) == answer["fsPath"]
    assert parse_uri(answer["uri"]).key(platform) == location.key(platform)
    ours = location.uri_object(platform)
    assert list(ours) == list(theirs)
    # Either case of the drive letter occurs in `path`.
    assert ours == theirs | {"path": theirs["path"].replace("C:", "c:").replace("D:", "d:")}


def typed(text, platform, cwd="/home/me/code", home="/home/me"):
    return parse_typed(text, platform, cwd=cwd and Location(cwd), home=home and Location(home))


@pytest.mark.parametrize(
    "text",
    [
        "C:\\Dev\\My App\\",
        "c:/dev/my app",
        "\\\\?\\C:\\Dev\\My App",
        'C:\\Dev\\My App"',
        '"C:\\Dev\\My App"',
        '"C:\\Dev\\My App',
        "/mnt/c/Dev/My App",
        "file:///C:/Dev/My%20App",
        "file:///C:/Dev/My App",
        "C:\\Dev\\other\\..\\.\\My App",
        "C:\\..\\Dev\\My App",
    ],
)
def test_each_way_to_type_a_windows_folder(text):
    stored = parse_uri("file:///c%3A/Dev/My%20App")
    assert typed(text, WINDOWS).key(WINDOWS) == stored.key(WINDOWS)


@pytest.mark.parametrize(
    "text", ["app", "./app/", "../code/app", "~/code/app", "//home/me/code/app"]
)
def test_each_way_to_type_a_posix_folder(text):
    assert typed(text, LINUX) == Location("/home/me/code/app")


@pytest.mark.parametrize(("text", "platform"), [("", LINUX), ("app", WINDOWS), ("C:\\app", MACOS)])
def test_a_path_that_means_nothing_on_that_system_is_refused(text, platform):
    with pytest.raises(UsageError, match="full path"):
        typed(text, platform, cwd=None if platform is WINDOWS else "/home/me")


def test_one_ssh_host_has_two_spellings():
    as_hex = b'{"hostName":"Box"}'.hex()
    stored = parse_uri(f"vscode-remote://ssh-remote%2B{as_hex}/srv/app")
    assert stored.key(LINUX) == typed("ssh-remote+box/srv/app", LINUX).key(LINUX)
    assert stored.key(LINUX) != typed("ssh-remote+other/srv/app", LINUX).key(LINUX)


@pytest.mark.parametrize(
    ("platform", "case", "accents"),
    [(LINUX, False, False), (MACOS, True, True), (WINDOWS, True, False)],
)
def test_what_each_system_takes_for_one_name(platform, case, accents):
    key = Location("/p/caf\u00e9").key(platform)
    assert (Location("/p/CAF\u00c9").key(platform) == key) is case
    assert (Location("/p/cafe\u0301").key(platform) == key) is accents


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("/p/app", "/p/app/v 2"),
        ("/p/app/", "/p/app/v 2/"),
        ("/p/app/app/x", "/p/app/v 2/app/x"),
        ("file:///p/app/a%20b#L1", "file:///p/app/v%202/a%20b#L1"),
        ("/p/app-v2/x", None),
        ("/p/app copy", None),
        ("/p/App", None),
        ("/q/p/app", None),
        ("/p/app/../other", None),
        ("see /p/app", None),
        ("vscode-remote://wsl%2Bu/p/app", None),
        ("", None),
    ],
)
def test_mapping_takes_whole_segments_from_the_start_once(before, after):
    mapping = PathMap([(Location("/p/app"), Location("/p/app/v 2"))], LINUX)
    assert mapping.text(before) == (after or before)


def test_mapping_keeps_each_kind_of_windows_spelling():
    mapping = PathMap([(Location("/c:/Dev/app"), Location("/d:/Shop"))], WINDOWS)
    assert mapping.text("C:\\dev\\APP\\Main.py") == "d:\\Shop\\Main.py"
    assert mapping.text("c:/Dev/app/x") == "d:/Shop/x"
    assert mapping.text("/C:/Dev/app/x") == "/d:/Shop/x"
    assert mapping.text("file:///C:/Dev/app/x") == "file:///d%3A/Shop/x"
    cached = {"path": "/c:/Dev/app", "scheme": "file", "_fsPath": "", "_formatted": None}
    assert mapping.uri_object(cached) == cached | {"path": "/d:/Shop", "_fsPath": "d:\\Shop"}


def test_mentions_leave_out_siblings_and_the_new_path():
    counter = MentionCounter(Location("/p/app"), Location("/p/app/v2"), LINUX)
    assert counter.count(b"/p/app, /p/app/x /p/app-v2 /p/app.old /p/app/v2/x") == 2
