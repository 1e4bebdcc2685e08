"""Builds a home with a few chats, and loses them in the ways that users have reported."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

from cursorkit.sample.builder import Era, SampleHome, assistant, user
from tests.homes import put
from tests.rich import give_blobs
from tests.support import cursor_id, link, listed, sql

ERAS = [Era.WORKSPACE_LIST, Era.GLOBAL_LIST, Era.HEADER_TABLE]
NAMES = ("alpha", "beta", "gamma")
LOGIN = "cursorAuth/accessToken"


def said(name):
    return [f"{name} {word}" for word in ("question", "answer", "follow-up", "last word")]


class Victim:
    """A user's Cursor, with the project `code/app` and three chats in it."""

    def __init__(self, home, era=Era.HEADER_TABLE, *, transcripts=False, blobs=False):
        self.sample = SampleHome(home, era)
        self.folder, self.database = home / "code/app", self.sample.database
        self.backup = self.database.with_name("state.vscdb.backup")
        self.workspace = self.sample.project("code/app")
        put(self.database, {LOGIN: "old login", "theme": "dark"}, "ItemTable")
        for name in NAMES:
            self.chat(name, transcript=transcripts)
            if blobs:
                give_blobs(self.database, name, name)

    def chat(self, name, *, transcript=False, **members):
        kinds = (user, assistant, user, assistant)
        messages = [kind(text) for kind, text in zip(kinds, said(name), strict=True)]
        messages[0]["context"] = {"fileSelections": [{"uri": link(self.folder / "main.py")}]}
        self.sample.chat(self.workspace, name.title(), messages, chat_id=name, **members)
        if transcript:
            self.sample.transcript(self.workspace, name, *said(name))

    def close_cursor(self):
        shutil.copyfile(self.database, self.backup)

    def start_afresh(self):
        """Cursor has thrown its database away, and the user has logged in again."""
        self.database.unlink(missing_ok=True)
        SampleHome(self.sample.home, self.sample.era)
        put(self.database, {LOGIN: "new login"}, "ItemTable")

    def set_aside(self):
        return self.database.rename(self.database.with_name("state.vscdb.corrupted.1790000009000"))

    def delete_rows(self, pattern, *, vacuum=True):
        with closing(sqlite3.connect(self.database, isolation_level=None)) as connection:
            connection.execute("PRAGMA secure_delete = OFF")
            connection.execute("DELETE FROM cursorDiskKV WHERE key GLOB ?", (pattern,))
            if vacuum:
                connection.execute("VACUUM")

    def delete_in_cursor(self, name, *, vacuum=False):
        """The rows go, and a nameless, archived header stays."""
        self.delete_rows(f"*:{name}*", vacuum=vacuum)
        [(stored,)] = sql(
            self.database, "SELECT value FROM composerHeaders WHERE composerId = ?", name
        )
        header = {
            **json.loads(stored),
            "isArchived": True,
            "lastUpdatedAt": int(time.time() * 1000),
        }
        del header["name"]
        statement = "UPDATE composerHeaders SET value = ?, isArchived = 1 WHERE composerId = ?"
        sql(self.database, statement, json.dumps(header), name)

    def shown(self):
        """The texts of each chat that the project's sidebar lists, read as Cursor would."""
        found = {}
        for name in listed(self.sample.data, cursor_id(self.folder)):
            record = self.stored(f"composerData:{name}")
            entries = record and (record.get("fullConversationHeadersOnly") or self._pages(name))
            messages = (
                self.stored(f"bubbleId:{name}:{each['bubbleId']}") for each in entries or ()
            )
            if texts := [message and message["text"] for message in messages]:
                found[name] = texts
        return found

    def _pages(self, name):
        pattern = f"composerConvHeaders:{name}:*"
        pages = sql(
            self.database, "SELECT value FROM cursorDiskKV WHERE key GLOB ? ORDER BY key", pattern
        )
        return [entry for (page,) in pages for entry in json.loads(page)]

    def stored(self, key):
        found = sql(self.database, "SELECT value FROM cursorDiskKV WHERE key = ?", key)
        return json.loads(found[0][0]) if found and found[0][0] else None

    def setting(self, key):
        return sql(self.database, "SELECT value FROM ItemTable WHERE key = ?", key)[0][0]

    def blobs(self):
        return set(sql(self.database, "SELECT * FROM cursorDiskKV WHERE key GLOB 'agentKv:*'"))


WHOLE = {name: said(name) for name in NAMES}


def ruin_header(file):
    with open(file, "r+b") as opened:
        opened.write(b"\xff" * 100)


def ruin_page_with(file, text):
    """Overwrites the page that holds a text."""
    data = file.read_bytes()
    with open(file, "r+b") as opened:
        opened.seek(data.index(text.encode()) // 4096 * 4096)
        opened.write(b"\xee" * 4096)
