"""A new index era or a new store is one class and one line. The commands need no change."""

import json
from enum import StrEnum

import pytest

from cursorkit.format import indexes, stores
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.indexes.headers import workspace_id_in
from cursorkit.format.model import Source, StoredMessage
from cursorkit.format.stores.base import FileStore
from cursorkit.sample.builder import SampleHome
from cursorkit.sqlite.rows import text_row
from tests.support import contents, cursor_id, sql


class NewName(StrEnum):
    """Stands for the members that a new index or store adds to `Format` and `Attribution`."""

    CHAT_CARDS = "chat-cards"
    NOTEBOOK = "notebook"
    NOTEBOOK_FOLDER = "notebook-folder"


class ChatCards(Index):
    """A table with a card for each chat, and its workspace in a column."""

    attribution = NewName.CHAT_CARDS
    is_global = True

    def holds(self, table, key):
        return table == "chatCards"

    def chat_of(self, key):
        return key

    def exists(self, rows):
        return rows.has("chatCards")

    def entries(self, rows, workspace_id=None, only=None):
        for row in rows.scan("chatCards"):
            if only is None or row.key in only:
                place = rows.columns("chatCards", row.key, ["place"])["place"]
                yield Entry(row.key, row.json(), place, Source(rows.path, "chatCards", row.key))

    def put(self, editor, headers):
        for chat_id, header in headers.items():
            editor.set_index_row(
                "chatCards", text_row(chat_id, header), {"place": workspace_id_in(header)}
            )
        return True

    def rebind(self, editor, chat_ids, edit):
        self.put(editor, {each.chat_id: edit(each) for each in self.entries(editor, only=chat_ids)})
        return set()

    def remove(self, editor, chat_ids):
        for chat_id in chat_ids:
            editor.drop("chatCards", chat_id)


class Notebooks(FileStore):
    """`~/.cursor/notebooks/<folder's name>/<chat>.notes`, with a message on each line."""

    format = NewName.NOTEBOOK
    attribution = NewName.NOTEBOOK_FOLDER
    description = "Notebooks"

    def roots(self, layout):
        return [root / "notebooks" for root in layout.project_roots]

    def folder_names(self, location, platform):
        return [location.name]

    def read(self, file, open_database):
        for line in file.read_text(encoding="utf-8").splitlines():
            yield StoredMessage(None, {"role": "user", "text": line}, Source(file))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(indexes, "INDEXES", [ChatCards(), *indexes.INDEXES])
    monkeypatch.setattr(stores, "STORES", [*stores.STORES, Notebooks()])


def upgrade(sample):
    """As the Cursor of that era would leave the data."""
    sql(sample.database, "CREATE TABLE chatCards (id TEXT PRIMARY KEY, place TEXT, value TEXT)")
    sql(
        sample.database,
        "INSERT INTO chatCards SELECT composerId, workspaceId, value FROM composerHeaders",
    )
    sql(sample.database, "DROP TABLE composerHeaders")


def printed(run, *arguments):
    """Unchecked: the published schemas list only the real eras and stores."""
    return json.loads(run(*arguments, "--json").stdout)


def cards(sample):
    return dict(sql(sample.database, "SELECT id, place FROM chatCards"))


def notebooks(home):
    found = (home / ".cursor/notebooks").glob("*/*")
    return {f"{file.parent.name}/{file.name}": file.read_bytes() for file in found}


@pytest.fixture
def scene(sample, home):
    app = sample.project("app")
    chat = sample.chat(app, "On a card")
    upgrade(sample)
    (home / ".cursor/notebooks/app").mkdir(parents=True)
    (home / ".cursor/notebooks/app/jotted.notes").write_bytes(b"One\nTwo\n")
    return app, chat


def test_they_are_listed_and_read(scene, run):
    app, chat = scene
    found = {each["id"]: each for each in printed(run, "chats")["conversations"]}
    facts = {n: (c["workspace_id"], c["attribution"], c["format"]) for n, c in found.items()}
    assert facts == {
        chat: (app.id, "chat-cards", "paged"),
        "jotted": (app.id, "notebook-folder", "notebook"),
    }
    assert [each["text"] for each in printed(run, "show", "jotted")["messages"]] == ["One", "Two"]
    assert run.json("doctor")["findings"] == []


def test_they_follow_a_move_and_its_undo(scene, sample, home, run):
    _, chat = scene
    shop = (home / "app").rename(home / "shop")
    before = contents(home)
    moved = run.json("migrate", home / "app", shop, "--yes")
    assert {each["id"] for each in moved["chats"]} == {chat, "jotted"}
    assert cards(sample) == {chat: cursor_id(shop)}
    assert notebooks(home) == {"shop/jotted.notes": b"One\nTwo\n"}
    run("undo", "--yes")
    assert contents(home) == before


def test_they_are_imported_and_that_is_undone(scene, home, tmp_path, run):
    _, chat = scene
    desktop = SampleHome(tmp_path / "desktop")
    store = desktop.project("store")
    upgrade(desktop)
    before, data = contents(desktop.home), ("--data", desktop.home)
    run("snapshot", tmp_path / "snapshot")
    run(
        "import",
        tmp_path / "snapshot",
        "--map",
        f"{home / 'app'}={desktop.home / 'store'}",
        *data,
        "--yes",
    )
    assert cards(desktop) == {chat: store.id}
    assert notebooks(desktop.home) == {"store/jotted.notes": b"One\nTwo\n"}
    assert printed(run, "show", chat, *data)["messages"][0]["text"].startswith("On a card")
    run("undo", *data, "--yes")
    assert contents(desktop.home) == before
