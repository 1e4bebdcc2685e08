"""One check refuses any plan that would lose a chat, whichever planner made it."""

import copy
import shutil

import pytest

from cursorkit.change.apply import applying
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Intent, PlannedChat, Removal
from cursorkit.chats.profile import open_data
from cursorkit.errors import ChatLossError
from cursorkit.sample.builder import Era, SampleHome
from tests.commands.migrate.scenes import LIST, TABS, busy_project, rename
from tests.support import contents, file_bytes, md5, rows, sql


class Scene:
    def __init__(self, home):
        self.sample = sample = SampleHome(home)
        self.a, self.b = sample.project("a"), sample.project("b")
        sample.chat(self.a, chat_id="new")
        sample.chat(self.a, chat_id="old", era=Era.WORKSPACE_LIST)
        sample.chat(self.a, chat_id="tab", era=Era.CHAT_TABS)
        self.transcript = sample.transcript(self.a, "new")
        self.cli = sample.cli_chat(self.a.location, "cli")

    def edit(self, builder, key, change, database=None, table="ItemTable"):
        builder.rows(database or self.a.database).edit_json(table, key, change, create=True)

    def remove(self, builder, key):
        editor = builder.rows(self.sample.database)
        editor.remove("cursorDiskKV", editor.get("cursorDiskKV", key))


def entry(name):
    return lambda value: (
        value | {"allComposers": [*value.get("allComposers", []), {"composerId": name}]}
    )


MISTAKES = {
    "a workspace set aside": (lambda s, b: b.displace(s.a.directory), "listed nowhere"),
    "a list emptied": (lambda s, b: s.edit(b, LIST, lambda _: {}), "listed nowhere"),
    "a header dropped": (
        lambda s, b: b.rows(s.sample.database).drop("composerHeaders", "new"),
        "listed nowhere",
    ),
    "a second workspace": (
        lambda s, b: s.edit(b, LIST, entry("new"), s.b.database),
        "two workspaces",
    ),
    "a second entry": (lambda s, b: s.edit(b, LIST, entry("old")), "listed twice"),
    "the JSON without its column": (
        lambda s, b: s.edit(
            b,
            "new",
            lambda h: h | {"workspaceIdentifier": {"id": s.b.id}},
            s.sample.database,
            "composerHeaders",
        ),
        "two workspaces",
    ),
    "a tab cut short": (
        lambda s, b: s.edit(b, TABS, lambda _: {"tabs": [{"tabId": "tab", "bubbles": []}]}),
        "lose messages",
    ),
    "a message row": (lambda s, b: s.remove(b, "bubbleId:old:m1"), "lose messages"),
    "a record": (lambda s, b: s.remove(b, "composerData:old"), "lose messages"),
    "a page": (lambda s, b: s.remove(b, "composerConvHeaders:new:000001"), "lose messages"),
    "a transcript": (lambda s, b: b.displace(s.transcript.parent), "lose messages"),
    "a transcript cut short": (lambda s, b: b.write_file(s.transcript, b"{}"), "lose messages"),
    "a command-line chat": (lambda s, b: b.displace(s.cli), "lose messages"),
    "a command-line store": (lambda s, b: b.displace(s.cli / "store.db"), "lose messages"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_plan_that_harms_a_chat_is_refused_though_it_names_none(home, name):
    scene, (mistake, message) = Scene(home), MISTAKES[name]
    before = file_bytes(home)
    with open_data() as profile:
        builder = PlanBuilder(profile, Intent("anything"))
        mistake(scene, builder)
        with pytest.raises(ChatLossError, match=message):
            builder.finish()
    assert file_bytes(home) == before


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        (lambda s: PlannedChat("new", None, s.a.id, s.b.id, True), "not be listed under"),
        (lambda s: PlannedChat("cli", None, None, None, False, cli_folder="x"), "not be among"),
        (lambda s: PlannedChat("tab", None, s.a.id, None, False, removes=Removal.CHAT), "still be"),
    ],
)
def test_a_plan_that_does_not_do_what_it_states_is_refused(home, stated, message):
    scene = Scene(home)
    with open_data() as profile, pytest.raises(ChatLossError, match=message):
        PlanBuilder(profile, Intent("anything", chats=[stated(scene)])).finish()


def test_the_plan_states_each_chats_messages(home, run):
    Scene(home)
    chats = run.json("migrate", home / "a", rename(home / "a", home / "c"), "--dry-run")["chats"]
    assert {c["id"]: c["messages"] for c in chats} == {"new": 3, "old": 3, "tab": 3, "cli": 2}


@pytest.mark.parametrize("store", ["messages", "cli", "transcript"])
def test_what_goes_missing_during_the_write_is_no_success(sample, home, run, monkeypatch, store):
    _, chat = busy_project(sample)
    new, verify = rename(home / "code/app", home / "code/shop"), applying.verify

    def losing(*arguments):
        if store == "messages":
            sql(sample.database, "DELETE FROM cursorDiskKV WHERE key = ?", f"bubbleId:{chat}:m2")
        elif store == "cli":
            sql(next(home.glob(".cursor/chats/*/*/store.db")), "DELETE FROM blobs")
        else:
            next(home.glob(".cursor/projects/*/*/*/*.jsonl")).write_bytes(b"")
        verify(*arguments)

    monkeypatch.setattr(applying, "verify", losing)
    result = run("migrate", home / "code/app", new, "--yes", code=1)
    assert "is not whole" in result.stderr
    assert "Done" not in result.stdout


def cli_copies(home):
    stores = home.glob(".cursor/chats/*/cli/store.db")
    return {path.parent.parent.name: len(rows(path)) - 2 for path in stores}


def moved_cli_chat(sample, home, order, *texts_there):
    """Which copy is read first depends on the two hashes."""
    old = sample.project("app")
    sample.cli_chat(old.location, "cli", "one", "two", "three")
    names = (home / f"shop{number}" for number in range(1000))
    new = rename(home / "app", next(n for n in names if (md5(n) < md5(home / "app")) == order))
    sample.cli_chat(sample.open(new).location, "cli", *texts_there)
    return new


@pytest.mark.parametrize("order", [True, False])
def test_a_command_line_chat_that_cannot_move_is_not_said_to(sample, home, run, order):
    new = moved_cli_chat(sample, home, order, "another")
    before = cli_copies(home)
    result = run("migrate", home / "app", new, "--yes")
    assert "Move 0 chats" in result.stdout
    assert "chat cli does not move" in result.stderr
    assert cli_copies(home) == before


@pytest.mark.parametrize("order", [True, False])
def test_a_command_line_chat_replaces_an_earlier_state_of_itself(sample, home, run, order):
    new = moved_cli_chat(sample, home, order, "one")
    before = contents(home)
    assert "Move 1 chat " in run("migrate", home / "app", new, "--yes").stdout
    assert list(cli_copies(home).values()) == [3]
    run("undo", "--yes")
    assert contents(home) == before


def test_a_moved_workspaces_backup_goes_into_the_journal(sample, home, run):
    old = sample.project("app")
    sample.chat(old, era=Era.WORKSPACE_LIST)
    shutil.copy(old.database, f"{old.database}.backup")
    new = rename(home / "app", home / "shop")
    before = contents(home)
    run("migrate", home / "app", new, "--yes")
    assert not list(sample.storage.rglob("*.backup"))
    run("undo", "--yes")
    assert contents(home) == before


def test_a_tab_with_as_many_messages_but_other_ones_is_refused(home):
    scene = Scene(home)

    def reworded(stored):
        stored["tabs"][0]["bubbles"][0] = {"type": "user", "text": "Something else"}
        return stored

    with open_data() as profile, pytest.raises(ChatLossError, match="lose messages"):
        builder = PlanBuilder(profile, Intent("test"))
        scene.edit(builder, TABS, lambda stored: reworded(copy.deepcopy(stored)))
        builder.finish()
