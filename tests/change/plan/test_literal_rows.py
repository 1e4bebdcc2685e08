"""Writes over rows that are spelled out literally, with every expected value spelled out too."""

import json

import pytest

from fixtures.loader import PROFILES, load
from tests.machine.editor import connect
from tests.support import contents, listed, rows, sql, value

OLD, NEW = "0f2425d22e5fc91fe0002b0044be1929", "5" * 32
each_profile = pytest.mark.parametrize(
    "name", sorted(path.stem for path in PROFILES.glob("*.sql") if path.stem != "fallback")
)


def profile(name, directory):
    """A data directory from another machine, where `/srv/work/shop` has been opened once."""
    load(name, directory)
    opened = directory / "User/workspaceStorage" / NEW
    opened.mkdir()
    (opened / "workspace.json").write_bytes(b'{"folder":"file:///srv/work/shop"}')
    return directory


@pytest.fixture(autouse=True)
def _not_this_machine(monkeypatch):
    monkeypatch.setattr("cursorkit.sources.folders.Folders._looks_local", lambda self: False)


def database(data):
    return data / "User/globalStorage/state.vscdb"


def migrate(run, data):
    return run("migrate", "/srv/work/app", "/srv/work/shop", "--data", data, "--yes")


def said(run, data):
    return [each["text"] for each in run.json("show", "talk", "--data", data)["messages"]]


@each_profile
def test_migrate_and_undo(tmp_path, run, name):
    data = profile(name, tmp_path / "data")
    before = contents(data)
    migrate(run, data)
    assert (listed(data, OLD), listed(data, NEW)) == (set(), {"talk", "blank"})
    assert said(run, data) == ["Is 1900 a leap year?", "No, it is not."]
    run("undo", "--data", data, "--yes")
    assert contents(data) == before


@each_profile
def test_import_and_undo(tmp_path, run, name):
    source, data = load(name, tmp_path / "source"), profile("header-table-paged", tmp_path / "data")
    sql(database(data), "DELETE FROM composerHeaders")
    sql(database(data), "DELETE FROM cursorDiskKV WHERE instr(key, ':')")
    before = contents(data)
    run("import", source, "--map", "/srv/work/app=/srv/work/shop", "--data", data, "--yes")
    assert listed(data, NEW) == {"talk"}
    assert said(run, data) == ["Is 1900 a leap year?", "No, it is not."]
    run("undo", "--data", data, "--yes")
    assert contents(data) == before


@pytest.mark.parametrize(
    ("chat", "members", "columns"),
    [
        ("c", {}, (10, None, 0, 0, 10, None, "")),
        ("c", {"lastUpdatedAt": 20, "isArchived": True}, (10, 20, 1, 0, 20, None, "")),
        ("c", {"conversationCheckpointLastUpdatedAt": 30}, (10, None, 0, 0, 10, 30, "")),
        ("task-1", {}, (10, None, 0, 1, 10, None, "")),
        (
            "c",
            {"subagentInfo": {"parentComposerId": "p", "subagentTypeName": "explore"}},
            (10, None, 0, 1, 10, None, "explore"),
        ),
        (
            "c",
            {"subagentInfo": {"parentComposerId": "p"}, "isBestOfNSubcomposer": True},
            (10, None, 0, 0, 10, None, ""),
        ),
    ],
)
def test_the_columns_of_a_written_header(tmp_path, run, chat, members, columns):
    source, data = (
        load("global-list-rows", tmp_path / "source"),
        profile("header-table-paged", tmp_path / "data"),
    )
    header = {"composerId": chat, "name": "N", "createdAt": 10, "workspaceIdentifier": {"id": OLD}}
    with connect(database(source)) as connection:
        listing = json.dumps({"allComposers": [header | members]})
        connection.execute(
            "INSERT INTO ItemTable VALUES ('composer.composerHeaders', ?)", (listing,)
        )
        connection.execute("UPDATE cursorDiskKV SET key = replace(key, 'talk', ?)", (chat,))
    run("import", source, "--map", "/srv/work/app=/srv/work/shop", "--data", data, "--yes")
    assert rows(database(data))["composerHeaders", chat][:-1] == (NEW, *columns)
    assert sql(database(data), "SELECT DISTINCT typeof(value) FROM composerHeaders") == [("text",)]


def test_a_move_changes_no_column_but_the_workspaces(tmp_path, run):
    data = profile("header-table-paged", tmp_path / "data")
    migrate(run, data)
    time = 1717243200000
    stored = rows(database(data))["composerHeaders", "talk"]
    assert stored[:-1] == (NEW, None, time, None, None, time, None, None)


HISTORY = """text rawText thinking name subtitle chatTitle title result rawArgs command
parsingResult
content contents originalContents originalTextLines newTextLines conversationState toolCallBinary
signature newModelDiffWrtV0 originalModelDiffWrtV0 precomputedDiff terminalSelections"""
WORDS = """pattern query prompt description explanation instructions oldString newString old_string
new_string streamingContent codeEdit patch searchTerm markdown message code lines"""
LINKS = """context mentions params allAttachedFileCodeChunksUris selectedImages fileSelections
folderSelections newlyCreatedFiles newlyCreatedFolders nonExistentFiles uri symbolToURI contentKey
inlineDiffNewlyCreatedResources workspaceIdentifier agentLocation agentLocationHistory
trackedGitRepos draftTarget gitWorktree planUri"""


def test_each_member_that_is_history_stays_and_each_link_changes(tmp_path, run):
    def message(link):
        kept = "/srv/work/app/a.py"
        arguments = dict.fromkeys(f"{HISTORY} {WORDS}".split(), kept) | {"path": link}
        members = dict.fromkeys(LINKS.split(), link) | {"richText": kept, "unknown": kept}
        return members | {"toolFormerData": {"params": json.dumps(arguments)}}

    data, key = profile("header-table-paged", tmp_path / "data"), "bubbleId:talk:a"
    stored = json.dumps(message("/srv/work/app/a.py"))
    sql(database(data), "UPDATE cursorDiskKV SET value = ? WHERE key = ?", stored, key)
    migrate(run, data)
    assert value(database(data), key) == message("/srv/work/shop/a.py")


OPAQUE = """composerConversationState:talk messageRequestContext:talk:z codeBlockDiff:talk:d
codeBlockPartialInlineDiffFates:talk:d agentKv:checkpoint:talk agentKv:bubbleCheckpoint:talk:z
agentKv:artifact:talk:1 agentKv:blob:00 composer.content.00 composerNewKind:talk:1"""


def test_opaque_rows_stay_byte_for_byte(tmp_path, run):
    data = profile("header-table-paged", tmp_path / "data")
    stored = '{"uri":{"scheme":"file","path":"/srv/work/app/a.py"}}'
    for key in OPAQUE.split():
        sql(database(data), "INSERT INTO cursorDiskKV VALUES (?, ?)", key, stored)
    migrate(run, data)
    assert {rows(database(data))["cursorDiskKV", key] for key in OPAQUE.split()} == {(stored,)}
