"""Expected values are from VS Code's own tests, or were computed from its rule elsewhere."""

import hashlib

import pytest

from cursorkit.paths import ids
from cursorkit.paths.location import Location, Platform, parse_stored

LINUX, MACOS, WINDOWS = Platform.LINUX, Platform.MACOS, Platform.WINDOWS
BORN = 1_700_000_000_123_600_000


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("path", "platform", "salt", "expected"),
    [
        ("/hello/test", LINUX, 1611312115129, "1d726b3d516dc2a6d343abf4797eaaef"),
        ("/hello/test", MACOS, 1611312115129, "1d726b3d516dc2a6d343abf4797eaaef"),
        ("\\hello\\test", WINDOWS, 1611312115129, "9a8441e897e5174fa388bc7ef8f7a710"),
        ("vscode-remote:/hello/test", LINUX, 7, "786de4f224d57691f218dc7f31ee2ee3"),
        ("/srv/work/app", LINUX, 4242, "0f2425d22e5fc91fe0002b0044be1929"),
        ("/srv/work/app", MACOS, 1700000000124, "9fe82391765f1a2912d52153b262778a"),
        ("C:\\Work\\App", WINDOWS, 1700000000123, "1e03d7f65ade7a6fb6e8c47c74b8c7b2"),
        ("vscode-remote://wsl+Ubuntu/srv/work/app", WINDOWS, 7, "65d55e608c7adc4a2a55772f3b01696f"),
        ("/srv/work/app", LINUX, 0, "90af6fd51700a9c7fa279e8b54f9b050"),
    ],
)
def test_folder_ids(path, platform, salt, expected):
    assert ids.folder_id(parse_stored(path, platform), platform, salt) == expected


@pytest.mark.parametrize(
    ("path", "platform", "expected"),
    [
        ("/hello/test", LINUX, "e36736311be12ff6d695feefe415b3e8"),
        ("\\hello\\test", WINDOWS, "9f3efb614e2cd7924e4b8076e6c72233"),
        ("vscode-remote:/hello/test", LINUX, "786de4f224d57691f218dc7f31ee2ee3"),
        ("/srv/Work/Team.code-workspace", LINUX, "b0f9172d6c675b4c74149e89c636a504"),
        ("/srv/Work/Team.code-workspace", MACOS, "0a4d49f1c954f57d4ff58a642980c434"),
        ("vscode-remote://wsl+U/T", WINDOWS, md5("vscode-remote://wsl%2bu/t")),
        ("vscode-remote://wsl+U/T", LINUX, md5("vscode-remote://wsl%2Bu/T")),
    ],
)
def test_workspace_file_ids(path, platform, expected):
    assert ids.workspace_file_id(parse_stored(path, platform), platform) == expected


def test_birth_time_is_rounded_half_up_on_macos_and_floored_on_windows():
    assert ids.birth_time_salt(BORN, MACOS) == 1700000000124
    assert ids.birth_time_salt(BORN, WINDOWS) == 1700000000123
    assert ids.birth_time_salt(1_700_000_000_122_500_000, MACOS) == 1700000000123


def test_a_huge_inode_is_printed_as_javascript_does():
    assert ids.inode_salt(2**53) == 9007199254740992
    assert ids.inode_salt(2**60 + 1) == 1152921504606847000
    assert ids.inode_salt(2**64 - 1) == 18446744073709552000


@pytest.mark.parametrize(
    ("path", "first", "also"),
    [
        ("/srv/my_app.v2", "srv-my-app-v2", "srv-my_app.v2"),
        ("/srv/é/My  App/", "srv-My-App", "srv-My-App"),
        ("/srv/team.code-workspace", "srv-team-code-workspace", "srv-team.code-workspace"),
        ("/C:/w/a-b", "c-w-a-b", "C-w-a-b"),
    ],
)
def test_slugs(path, first, also):
    slugs = ids.project_slugs(Location(path))
    assert slugs[0] == first
    assert also in slugs


@pytest.mark.parametrize("path", ["/", "/..", "/日本"])
def test_a_slug_never_names_the_projects_folder_or_its_parent(path):
    assert ids.project_slugs(Location(path)) == []


def test_history_hash():
    assert ids.history_hash("file:///srv/work/app/main.py") == "502d5084"
    assert ids.history_hash("file:///srv/work/app/b.txt") == "-36b06176"


def test_cli_hashes():
    assert ids.cli_chat_hashes(Location("/srv/work/app"), LINUX) == [
        "90af6fd51700a9c7fa279e8b54f9b050"
    ]
    assert ids.cli_chat_hashes(Location("/c:/W"), WINDOWS) == [md5("C:\\W"), md5("c:\\W")]


def test_backup_hash_is_lower_cased_except_on_linux():
    assert ids.backup_hash(Location("/srv/App"), LINUX) == md5("/srv/App")
    assert ids.backup_hash(Location("/srv/App"), MACOS) == md5("/srv/app")
    remote = Location("/App", "vscode-remote", "wsl+U")
    assert ids.backup_hash(remote, LINUX) == md5("vscode-remote://wsl%2bu/app")
