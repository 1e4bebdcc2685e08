"""Situations that the tests of journals and undo share."""

import json
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

from cursorkit.sample.builder import Era, put
from tests.commands.migrate.scenes import LIST, TABS, busy_project, rename
from tests.support import (
    rows,
    sql,
    value,
)


def migrated(sample, run, opened=False):
    """Returns the old workspace, the new one, and the chat that moved."""
    old, chat = busy_project(sample)
    folder = rename(sample.home / "code/app", sample.home / "code/shop")
    if opened:
        sample.open(folder)
    run("migrate", sample.home / "code/app", folder, "--yes")
    return old, sample.open(folder), chat


def edit(database, table, key, change):
    stored = value(database, key, table)
    change(stored)
    put(database, table, {key: stored})


def edit_header(sample, workspace, chat, **members):
    def update(listing):
        next(each for each in listing["allComposers"] if each["composerId"] == chat).update(members)

    if sample.era is Era.HEADER_TABLE:
        ((header,),) = sql(sample.database, "SELECT value FROM composerHeaders")
        text = json.dumps(json.loads(header) | members)
        sql(sample.database, "UPDATE composerHeaders SET value = ?, recency = 99", text)
    elif sample.era is Era.GLOBAL_LIST:
        edit(sample.database, "ItemTable", "composer.composerHeaders", update)
    else:
        edit(workspace.database, "ItemTable", LIST, update)


def continue_chat(sample, workspace, chat):
    """One more message, and a new title."""
    if sample.era is Era.CHAT_TABS:

        def update(stored):
            stored["tabs"][0]["bubbles"].insert(-1, {"type": "ai", "text": "Added since"})
            stored["tabs"][0]["chatTitle"] = "Renamed"

        edit(workspace.database, "ItemTable", TABS, update)
        return

    def update(record):
        listing = [{"bubbleId": f"m{n}", "type": 2} for n in range(4)]
        record.update(fullConversationHeadersOnly=listing, name="Renamed")

    put(
        sample.database, "cursorDiskKV", {f"bubbleId:{chat}:m3": {"type": 2, "text": "Added since"}}
    )
    edit(sample.database, "cursorDiskKV", f"composerData:{chat}", update)
    edit_header(sample, workspace, chat, name="Renamed")


def latest(run):
    return Path(run.json("log")["operations"][0]["journal"])


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def named_commands(message):
    return [shlex.split(line)[1:] for line in re.findall(r": (cursorkit .*)", message)]


PAGES = 40


def leave_as_after_a_crash(database, mode):
    """Returns the rows that SQLite itself would then find."""
    sql(database, f"PRAGMA journal_mode = {mode}")
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.executescript("PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = 2; BEGIN")
        for number in range(PAGES):
            connection.execute("INSERT INTO ItemTable VALUES (?, zeroblob(4000))", (f"k{number}",))
        if mode == "wal":
            connection.execute("COMMIT")
        files = list(database.parent.glob(f"{database.name}*"))
        saved = {file: file.read_bytes() for file in files if not file.name.endswith("-shm")}
    for file, data in saved.items():
        file.write_bytes(data)
    assert len(saved) == 2
    return rows(database)
