"""Looks at a home directory from outside, with none of cursorkit's own code."""

import hashlib
import json
import os
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

ROOT = Path(__file__).parents[1]
"""The repository."""

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals, modes or symlinks")
windows_only = pytest.mark.skipif(os.name != "nt", reason="needs Windows, or Wine")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's inodes and names")


def sql(database, statement, *bindings):
    """Run one statement on a database, as Cursor might."""
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement, bindings).fetchall()


def value(database, key, table="cursorDiskKV"):
    found = sql(database, f"SELECT value FROM {table} WHERE key = ?", key)
    return json.loads(found[0][0]) if found else None


def rows(database):
    """Every row of every table with its storage classes, read from a copy."""
    with tempfile.TemporaryDirectory() as directory:
        for suffix in ("", "-wal", "-journal"):
            if os.path.exists(f"{database}{suffix}"):
                shutil.copyfile(f"{database}{suffix}", Path(directory, f"db{suffix}"))
        with closing(sqlite3.connect(Path(directory, "db"))) as connection:
            connection.text_factory = lambda data: data.decode("utf-8", "surrogateescape")
            tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            return {
                (table, row[0]): row[1:]
                for (table,) in tables.fetchall()
                for row in connection.execute(f"SELECT * FROM {table}")
            }


def file_bytes(root):
    """Every entry under a directory, byte for byte."""
    return {
        path.relative_to(root).as_posix(): path.read_bytes() if path.is_file() else None
        for path in root.rglob("*")
    }


def contents(root):
    """Like `file_bytes`, but a database that cursorkit edits counts by its rows."""
    found = {}
    for name, data in file_bytes(root).items():
        if not name.endswith((".vscdb-wal", ".vscdb-shm")):
            found[name] = rows(root / name) if name.endswith((".vscdb", "-tracking.db")) else data
    return found


def cursor_id(folder, as_path=None):
    """The id that Cursor gives a folder on this machine, or gave it at another path."""
    status, path = os.stat(folder), str(as_path or folder)
    if sys.platform == "win32":
        born = getattr(status, "st_birthtime_ns", status.st_ctime_ns)
        salt, path = born // 10**6, path[0].lower() + path[1:]
    elif sys.platform == "darwin":
        salt = int(status.st_birthtime * 1000 + 0.5)
    else:
        salt = status.st_ino
    return hashlib.md5(f"{path}{salt}".encode()).hexdigest()


def listed(data, workspace):
    """Ids of the chats that a window on a folder, or on a workspace id, would list."""
    workspace_id = cursor_id(workspace) if isinstance(workspace, Path) else workspace
    found = set()
    stored = rows(data / "User/globalStorage/state.vscdb")
    for (table, key), row in stored.items():
        if table == "composerHeaders" and row[0] == workspace_id:
            header = next(json.loads(cell) for cell in row if str(cell).startswith("{"))
            if header["workspaceIdentifier"]["id"] == workspace_id:
                found.add(key)
    listing = json.loads(stored.get(("ItemTable", "composer.composerHeaders"), ["{}"])[0])
    for header in listing.get("allComposers", []):
        if header.get("workspaceIdentifier", {}).get("id") == workspace_id:
            found.add(header["composerId"])
    database = data / "User/workspaceStorage" / workspace_id / "state.vscdb"
    stored = rows(database) if database.exists() else {}
    for key, member, id_member in (
        ("composer.composerData", "allComposers", "composerId"),
        ("workbench.panel.aichat.view.aichat.chatdata", "tabs", "tabId"),
    ):
        listing = json.loads(stored.get(("ItemTable", key), ["{}"])[0])
        found |= {entry[id_member] for entry in listing.get(member, [])}
    return found


def uri_path(path):
    text = Path(path).as_posix()
    return f"/{text[0].lower()}{text[1:]}" if os.name == "nt" else text


def uri(path):
    return "file://" + quote(uri_path(path), safe="/")


def link(path):
    return {"$mid": 1, "external": uri(path), "path": uri_path(path), "scheme": "file"}


def md5(text):
    return hashlib.md5(str(text).encode()).hexdigest()


def slug_directory(home, folder):
    return home / ".cursor/projects" / re.sub("[^A-Za-z0-9]+", "-", uri_path(folder)).strip("-")


def data_directory(home):
    parents = {"win32": "AppData/Roaming", "darwin": "Library/Application Support"}
    return home / parents.get(sys.platform, ".config") / "Cursor"
