import csv
import io
import json
import os
import re
import shutil

import pytest
from markdown_it import MarkdownIt

from cursorkit.output import tables
from cursorkit.sources.layout import APPLICATION_DATA
from cursorkit.system import host
from tests.homes import APP, Home, chat, header, put, write
from tests.support import cursor_id, posix_only, sql


@pytest.fixture
def own(home):
    return Home(home, APPLICATION_DATA[host.platform()] / "Cursor")


def project(own, name, /, *texts, **members):
    """A real folder that was opened, with one chat of the same name."""
    folder = own.root / name
    folder.mkdir(exist_ok=True)
    own.workspace(folder.as_uri(), cursor_id(folder))
    own.headers(header(name, cursor_id(folder)))
    own.put(chat(name, *texts, **members))
    return folder


def test_bytes_per_table_family_and_chat(own, run):
    own.put({"bubbleId:a:1": "x" * 5000, "bubbleId:a:2": "é" * 500, "checkpointId:a:1": b"x" * 900})
    own.put({"bubbleId:b:1": "x" * 1000, "bubbleId:b:2": None, "agentKv:blob:0": b"x" * 2000})
    own.put({"theme": "x" * 100}, "ItemTable")
    inventory = run.json("inventory")
    assert [tuple(each.values()) for each in inventory["tables"]] == [
        ("cursorDiskKV", 6, 9900),
        ("ItemTable", 1, 100),
    ]
    assert [(k["family"], k["rows"], k["bytes"], k["share"]) for k in inventory["key_types"]] == [
        ("bubbleId", 4, 7000, 0.7),
        ("agentKv", 1, 2000, 0.2),
        ("checkpointId", 1, 900, 0.09),
        ("theme", 1, 100, 0.01),
    ]
    assert [(c["id"], c["bytes"]) for c in inventory["largest_chats"]] == [("a", 6900), ("b", 1000)]
    assert inventory["databases"][0]["bytes"] == own.database.stat().st_size
    table = run("inventory", "--all").stdout
    assert "cursorDiskKV 9.9 kB, ItemTable 100 B" in table
    assert "is unused" not in table


def test_free_pages_are_what_vacuum_gives_back(own, run):
    own.put({"agentKv:blob:0": b"x" * 400_000})
    sql(own.database, "DELETE FROM cursorDiskKV")
    (database,) = run.json("inventory")["databases"]
    assert re.search(r"39[\d.]+ kB of that is unused", run("inventory").stdout)
    sql(own.database, "VACUUM")
    assert database["free_bytes"] == database["bytes"] - own.database.stat().st_size


def test_files_that_are_only_reported(own, run):
    for name in ("state.vscdb.backup", "anysphere.cursor-agent-host/data.sqlite"):
        write(own.database.parent / name, "never opened")
    write(own.data / "User/profiles/p/globalStorage/state.vscdb", "never opened")
    databases = run.json("inventory")["databases"]
    assert {each["role"]: each["free_bytes"] for each in databases} == {
        "global": 0,
        "spare": None,
        "settings": None,
        "agent-host": None,
    }


def test_unknown_families_and_tables_are_counted_and_reported(own, run):
    own.put({"hologram:a:1": "123", "hologram:b": "45"})
    sql(own.database, 'CREATE TABLE "new ""one" AS SELECT 1234 AS a')
    inventory = run.json("inventory")
    found = [(k["family"], k["rows"], k["bytes"], k["known"]) for k in inventory["key_types"]]
    assert found == [("hologram", 2, 5, False), ('new "one', 1, 4, False)]
    assert "hologram" in inventory["warnings"][0]
    assert "hologram (unknown)" in run("inventory", "--all").stdout


def test_statuses_and_the_next_step(own, run):
    project(own, "here", "Hi")
    assert "Stranded" not in run("inventory").stdout
    project(own, "moved", "Hi").rename(own.root / "shop")
    project(own, "blank").rmdir()
    own.workspace((own.root / "here").as_uri(), APP)
    own.headers(header("older"))
    own.put(chat("older", "Hi"))
    workspaces = run.json("inventory")["workspaces"]
    assert sorted(
        (os.path.basename(w["location"]), w["status"], w["stranded"]) for w in workspaces
    ) == [
        ("blank", "missing", False),
        ("here", "present", False),
        ("here", "present", True),
        ("moved", "missing", True),
    ]
    last = run("inventory", "--data", own.data).stdout.split("\n\n")[0].splitlines()[-1]
    assert last.startswith("Stranded: 2 chats of 2 folders")
    assert "cursorkit doctor --data" in last


def test_remote_folders_are_never_stranded(own, run):
    for name, uri in enumerate(("vscode-remote://tunnel+box/a", "vscode-remote://new%2Bx/a")):
        own.workspace(uri, f"w{name}", chat(f"c{name}", "Hi"))
    put(own.data / "User/workspaceStorage/empty-window/state.vscdb", chat("c", "Hi"))
    assert [
        (w["location"], w["status"], w["stranded"]) for w in run.json("inventory")["workspaces"]
    ] == [
        ("vscode-remote://new+x/a", "remote", False),
        ("vscode-remote://tunnel+box/a", "remote", False),
        (None, "uncheckable", False),
    ]


@posix_only
def test_windows_data_seen_from_another_system(tmp_path, run):
    other = Home(tmp_path / "mnt/c/Users/u", "AppData/Roaming/Cursor")
    other.workspace("file:///c%3A/Dev/My%20App", items=chat("a", "Hi"))
    inventory = run.json("inventory", "--data", other.data)
    (workspace,) = inventory["workspaces"]
    assert (inventory["platform"], workspace["location"]) == ("windows", "c:\\Dev\\My App")
    assert (workspace["status"], workspace["stranded"]) == ("uncheckable", False)


@posix_only
def test_a_symlinked_folder_is_a_second_workspace_and_an_alias(own, run):
    (own.root / "link").symlink_to(project(own, "real", "Hi"))
    link, real = cursor_id(project(own, "link", "Hi")), cursor_id(own.root / "real")
    workspaces = run.json("inventory")["workspaces"]
    assert {each["id"]: each["aliases"] for each in workspaces} == {link: [real], real: [link]}
    assert run("inventory").stdout.count("present, alias") == 2


def test_the_default_view_fits_a_screen(own, run, monkeypatch):
    for number in range(12):
        folder = project(own, f"{'long-' * 8}{number}", "Hi", name="A long title " * 20)
        own.put({f"family{number}{'x' * 70}:1": "1"})
    folder.rmdir()
    monkeypatch.setattr(tables, "terminal_width", lambda: 80)
    lines = run("inventory").stdout.splitlines()
    assert len(lines) <= 40
    assert (
        max(len(each) for each in lines if not each.startswith(("Cursor data", "Stranded"))) <= 80
    )  # a path and a command are never cut
    assert any("long-11  missing" in line for line in lines)
    everything = run("inventory", "--all").stdout
    assert (everything.count("\nfamily"), everything.count("present")) == (12, 11)


TITLE = '=1+1, "a" | <b>*x*\x1b[2J\nnext \ud83d'


def test_csv_is_one_inert_table(own, run):
    project(own, "app", "Hi", "Hello", name=TITLE)
    rows = list(
        csv.DictReader(io.StringIO(run("inventory", "--format", "csv").stdout), strict=True)
    )
    counts = {(row["section"], row["name"]): row["count"] for row in rows}
    assert (counts["conversations", "active"], counts["key_type", "bubbleId"]) == ("1", "2")
    assert rows[-1]["name"] == '\'=1+1, "a" | <b>*x*\\x1b[2J\nnext \\ud83d'
    assert all(len(row) == 8 and None not in row.values() for row in rows)


def test_markdown_shows_stored_text_as_written(own, run):
    project(own, "app", "Hi", name=TITLE)
    html = MarkdownIt().enable("table").render(run("inventory", "--format", "markdown").stdout)
    assert html.count("<table>") == 5
    assert "=1+1, &quot;a&quot; | &lt;b&gt;*x*\\x1b[2J next \\ud83d</td>" in html


def test_no_output_shows_a_secret(own, run):
    project(own, "app", "Hi", blobEncryptionKey="MARKER")
    own.put({"composerData:cut": '{"blobEncryptionKey":"MARKER'})
    keys = ["cursorAuth/accessToken", "secret://MARKER", "mcpOAuth.MARKER"]
    own.put(dict.fromkeys(keys, "MARKER"), "ItemTable")
    for options in (["--all"], ["--json"], ["--format", "csv"], ["--format", "markdown"]):
        output = run("inventory", *options).output
        assert "cursorAuth" in output
        assert "MARKER" not in output
    assert "MARKER" not in json.dumps(run.json("show", "app"))


@pytest.mark.parametrize("harm", ["text", "truncated", "directory"])
def test_one_unreadable_workspace_does_not_stop_it(own, run, harm):
    project(own, "app", "Hi")
    database = own.workspace(items={"big": "x" * 50_000})
    if harm == "directory":
        database.unlink()
        shutil.copytree(own.database.parent, database)
    else:
        database.write_bytes(b"text" * 50 if harm == "text" else database.read_bytes()[:9000])
    inventory = run.json("inventory", code=3)
    assert (inventory["conversations"]["active"], len(inventory["workspaces"])) == (1, 2)
    assert [each["path"] for each in inventory["databases"] if each["error"]] == [str(database)]
    assert str(database) in run("inventory", "--quiet", code=3).stderr
