"""Another program, PyPI's `cursor-chat-cleaner`, reads a migrated profile back.

It reads only the header table.
"""

import json
import os
import shutil
import subprocess
import sysconfig

from cursorkit.paths.location import Platform
from cursorkit.sample.builder import HEADER_SCHEMA, Era, SampleHome
from tests.support import sql, value

PROGRAM = shutil.which("cursor-chat-cleaner", path=sysconfig.get_path("scripts"))


def read(home, *arguments):
    environment = os.environ | {"HOME": str(home), "USERPROFILE": str(home)}
    command = [PROGRAM, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def places(home):
    chats = json.loads(read(home, "list", "--all", "--json"))
    return {chat["id"]: (chat["workspace_id"], chat["workspace"]) for chat in chats}


def test_it_finds_the_chats_at_the_new_folder(tmp_path, run):
    sample = SampleHome(tmp_path / "mac", Era.HEADER_TABLE, Platform.MACOS)
    old, new, other = (f"/Users/nobody/{name}" for name in ("app", "my shop", "app-v2"))
    source, target, sibling = map(sample.open, (old, new, other))
    ours, theirs = sample.chat(source), sample.chat(sibling)
    before = places(sample.home)
    assert before[ours] == (source.id, old)
    run("migrate", old, new, "--data", sample.home, "--yes")
    assert places(sample.home) == {ours: (target.id, new), theirs: (sibling.id, other)}
    run("undo", "--data", sample.home, "--yes")
    assert places(sample.home) == before


def test_it_reads_a_real_chat_as_before(real_home, run):
    database = real_home / "Library/Application Support/Cursor/User/globalStorage/state.vscdb"
    (header,) = value(database, "composer.composerHeaders", "ItemTable")["allComposers"]
    chat, workspace_id = header["composerId"], header["workspaceIdentifier"]["id"]
    sql(database, HEADER_SCHEMA)  # as a newer Cursor would, on its first start
    insert = "INSERT INTO composerHeaders (composerId, workspaceId, value) VALUES (?, ?, ?)"
    sql(database, insert, chat, workspace_id, json.dumps(header))
    old, new = "/Users/dev/projects/temp/cursortest2", "/Users/dev/work/notes app"
    before = read(real_home, "view", chat)
    run("migrate", old, new, "--data", real_home, "--yes")
    assert places(real_home)[chat][1] == new
    after = read(real_home, "view", chat)
    assert len(before.splitlines()) > 10
    # It prints the folder's name and each tool's path argument, which are links.
    for was, now in zip(before.splitlines()[1:], after.splitlines()[1:], strict=True):
        assert now in (was, was.replace(old.encode(), new.encode()))
