"""Chats with every kind of part, built with none of cursorkit's code."""

import base64
import hashlib
import sqlite3
from contextlib import closing

from fixtures.loader import field
from tests.format.agent_data import Blobs, reply
from tests.homes import put
from tests.support import rows, sql, value

SYSTEM_PROMPT = "You are a coding agent, and every chat begins with these words."


def state_text(data):
    return "~" + base64.b64encode(data).decode()


def edit_record(database, chat, **members):
    record = value(database, f"composerData:{chat}") | members
    put(database, {f"composerData:{chat}": record})


def give_blobs(database, chat, words):
    """A state, a file's content and a tool call that cites a blob. Returns the keys of its own."""
    blobs = Blobs()
    system = blobs.said("system", SYSTEM_PROMPT)
    state = field(1, system) + field(8, blobs.turn(words, reply(f"About {words}")))
    read = blobs.add(f"What the tool read for {words}".encode())
    text = f"The file of {words}\n"
    content = "composer.content." + hashlib.sha256(text.encode()).hexdigest()
    stored = {f"agentKv:blob:{digest.hex()}": data for digest, data in blobs.items()}
    call = base64.b64encode(field(8, field(2, field(1, field(10, read))))).decode()
    put(database, stored | {content: text})
    put(database, {f"newFamily:{chat}:x": {"toolCallBinary": call, "after": content}})
    edit_record(database, chat, conversationState=state_text(state))
    return {*stored, content} - {f"agentKv:blob:{system.hex()}"}


def say(database, chat, name, text, at):
    """Continue a chat whose list is in its record."""
    listed = value(database, f"composerData:{chat}")["fullConversationHeadersOnly"]
    entry = {"bubbleId": name, "type": 1}
    put(database, {f"bubbleId:{chat}:{name}": {**entry, "text": text}})
    edit_record(database, chat, fullConversationHeadersOnly=[*listed, entry], lastUpdatedAt=at)


def cut_short(database, chat, length, at):
    listed = value(database, f"composerData:{chat}")["fullConversationHeadersOnly"]
    for entry in listed[length:]:
        sql(
            database,
            "DELETE FROM cursorDiskKV WHERE key = ?",
            f"bubbleId:{chat}:{entry['bubbleId']}",
        )
    edit_record(database, chat, fullConversationHeadersOnly=listed[:length], lastUpdatedAt=at)


def delete(database, chat):
    sql(database, "DELETE FROM cursorDiskKV WHERE instr(key, ?)", chat)
    sql(database, "DELETE FROM composerHeaders WHERE composerId = ?", chat)
    put(database, {f"composerData:{chat}": None})


def chat_rows(database):
    """Every row of a chat, and every blob."""
    found = {
        key: cells for (table, key), cells in rows(database).items() if table == "cursorDiskKV"
    }
    return {key: cells for key, cells in found.items() if "migratedToTable" not in key}


def texts(run, chat, *data):
    return [each["text"] for each in run.json("show", chat, *data)["messages"]]


def titles(run, *data):
    return {each["id"]: each["title"] for each in run.json("chats", *data)["conversations"]}


def search_index(database, texts):
    path = database.with_name("conversation-search.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(
            """PRAGMA journal_mode = WAL;
            CREATE TABLE conversations (fts_rowid INTEGER PRIMARY KEY, source, id, title);
            CREATE VIRTUAL TABLE conversation_fts USING fts5(title, body, branches);
            CREATE TABLE conversation_search_candidates (id PRIMARY KEY, updated_at);"""
        )
        for number, (chat, text) in enumerate(texts.items(), 1):
            source = "cloud-cache" if chat.startswith("bc-") else "local"
            connection.execute(
                "INSERT INTO conversations VALUES (?, ?, ?, 'T')", (number, source, chat)
            )
            connection.execute(
                "INSERT INTO conversation_fts (rowid, title, body) VALUES (?, 'T', ?)",
                (number, text),
            )
            connection.execute("INSERT INTO conversation_search_candidates VALUES (?, 1)", (chat,))
    return path


def made_up_token():
    return "ghp" + "_" + hashlib.sha256(b"token").hexdigest()[:18] + "QwErTyUiOpAsDfGhJk"


def tracking_database(home, **texts):
    path = home / ".cursor/ai-tracking/ai-code-tracking.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        for table in ("tracked_file_content", "a_new_table"):
            connection.execute(f"CREATE TABLE {table} (conversationId, content)")
            connection.executemany(f"INSERT INTO {table} VALUES (?, ?)", texts.items())
    return path
