"""An unknown row comes along, and a bad one costs only itself."""

import json

import pytest

from cursorkit.sample.builder import put
from tests.commands.importing.scenes import WINDOWS_APP, bring
from tests.support import contents, listed, rows, sql


def test_rows_of_unknown_families_come_with_their_chat(sample, laptop, shop, home, run):
    workspace = laptop.open(WINDOWS_APP)
    laptop.chat(workspace, chat_id="c1"), laptop.chat(workspace, chat_id="c10")
    ours = ["composerNewKind:c1:1", "anotherKind:c1", "agentKv:newKind:c1:x"]
    others = ["composerNewKind:c10:1", "anotherKind:setting", "no colon"]
    put(laptop.database, "cursorDiskKV", dict.fromkeys([*ours, *others], b"\0opaque"))
    before = contents(home)
    bring(run, laptop.home, shop, "--chat", "c1")
    assert {key for (_, key), row in rows(sample.database).items() if row == (b"\0opaque",)} == {
        *ours
    }
    run("undo", "--yes")
    assert contents(home) == before


@pytest.mark.parametrize(
    "member",
    ['"context":' + "[" * 600 + "]" * 600, '"composerId":null', '"composerId":7', '"name":[]'],
)
def test_one_bad_header_does_not_stop_the_others(each_era, laptop, shop, home, run, member):
    workspace = laptop.open(WINDOWS_APP)
    chats = {laptop.chat(workspace, chat_id="bad"), laptop.chat(workspace, chat_id="good")}
    header = json.dumps({"workspaceIdentifier": {"id": workspace.id}})[:-1] + f",{member}}}"
    sql(laptop.database, "UPDATE composerHeaders SET value = ? WHERE composerId = 'bad'", header)
    before = contents(home)
    bring(run, laptop.home, shop)
    assert listed(each_era.data, shop) == chats
    run("undo", "--yes")
    assert contents(home) == before
