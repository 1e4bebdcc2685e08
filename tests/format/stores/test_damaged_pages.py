"""A damaged page costs the chats that are on it, and no others."""

import json

import pytest

from cursorkit.format import keys
from cursorkit.format.model import Format
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import connect, put

PAGE_BYTES = 4096
INDEX_LEAF = 10
TOKEN = "ghp_" + "q8Zr3LmW0vXc5Tn7" + "Ky2Hd9Bf4Js6Pg1AeUoR"


def zero_pages_with(database, text, kind=None):
    data = bytearray(database.read_bytes())
    starts = range(0, len(data), PAGE_BYTES)
    hit = [at for at in starts if text.encode() in data[at : at + PAGE_BYTES]]
    hit = [at for at in hit if kind in (None, data[at])]
    assert hit
    for at in hit:
        data[at : at + PAGE_BYTES] = bytes(PAGE_BYTES)
    database.write_bytes(data)


def zero_root_of(database, table):
    with connect(database) as connection:
        sql = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        ((root,),) = connection.execute(sql, [table]).fetchall()
    with database.open("r+b") as file:
        file.seek((root - 1) * PAGE_BYTES)
        file.write(bytes(PAGE_BYTES))


@pytest.fixture
def chats(sample):
    """In the order of their keys. Each row that has a mark fills a page."""
    project, ids = sample.project("app"), [f"{n}0000000-0000-4000-8000-{n:012}" for n in range(4)]
    for number, chat_id in enumerate(ids):
        messages = [rows.user(f"prompt-{number} heron".ljust(3000)), rows.assistant("." * 3000)]
        sample.chat(
            project, "A chat", messages, chat_id=chat_id, text=f"record-{number}".ljust(3000)
        )
    return ids


@pytest.mark.parametrize(("mark", "states"), [("record-1", "adaa"), ("prompt-1", "aaaa")])
def test_the_other_chats_are_listed_and_searched(sample, chats, run, mark, states):
    zero_pages_with(sample.database, mark)
    listed = {each["id"]: each for each in run.json("chats", code=3)["conversations"]}
    assert "".join(listed[each]["state"][0] for each in chats) == states
    others = [chats[0], *chats[2:]]
    assert [listed[each]["messages"] for each in others] == [2, 2, 2]
    found = {each["conversation_id"] for each in run.json("search", "heron", code=3)["matches"]}
    assert found >= set(others)


@pytest.mark.usefixtures("every_database_is_large")
@pytest.mark.parametrize(
    "command",
    [["inventory"], ["doctor"], ["audit"], ["timeline"], ["report", "r.html"], ["export", "out"]],
    ids=" ".join,
)
def test_a_scan_of_many_chats_names_the_damage(sample, chats, run, monkeypatch, tmp_path, command):
    for _ in range(12):
        sample.chat(sample.project("other"))
    zero_pages_with(sample.database, "record-1")
    monkeypatch.chdir(tmp_path)
    result = run(*command, code=4 if command == ["doctor"] else 3)
    assert f"{sample.database} is damaged" in " ".join(result.output.split())


def test_such_a_database_is_not_written_to(sample, chats, run):
    zero_pages_with(sample.database, "record-1")
    before = sample.database.read_bytes()
    new = (sample.home / "app").rename(sample.home / "shop")
    assert "recover" in run("migrate", sample.home / "app", new, "--yes", code=1).stderr
    assert sample.database.read_bytes() == before


def test_a_damaged_page_of_the_key_index_costs_only_its_keys(sample, chats, run):
    put(sample.database, "cursorDiskKV", {f"bubbleId:{chats[1]}:x{n:04}": "{}" for n in range(400)})
    first = f"bubbleId:{chats[1]}:x0000"
    zero_pages_with(sample.database, first, INDEX_LEAF)
    listed = {each["id"]: each for each in run.json("chats", code=3)["conversations"]}
    assert [(listed[each]["state"], listed[each]["messages"]) for each in chats[2:]] == [
        ("active", 2)
    ] * 2


def test_a_damaged_page_of_a_message_list_costs_only_its_chat(sample, chats, run):
    paged = sample.chat(sample.project("shop"), "Long", chat_id="0-paged", form=Format.PAGED)
    with connect(sample.database) as connection:
        page = json.dumps([{"bubbleId": "m0", "filler": "." * 9000 + "in-the-list" + "." * 9000}])
        key = f"{keys.MESSAGE_PAGE.under(paged)}000000"
        connection.execute("UPDATE cursorDiskKV SET value = ? WHERE key = ?", [page, key])
    zero_pages_with(sample.database, "in-the-list")
    listed = {each["id"]: each for each in run.json("chats", code=3)["conversations"]}
    assert [listed[each]["state"] for each in (paged, *chats)] == ["damaged", *["active"] * 4]


def test_without_the_headers_the_records_still_name_the_chats(sample, chats, run):
    zero_root_of(sample.database, "composerHeaders")
    listed = run.json("chats", code=3)["conversations"]
    assert {each["id"]: each["messages"] for each in listed} == dict.fromkeys(chats, 2)


def talk(sample, middle, others=0):
    """A chat whose second message is `middle`. Each message fills a page, or more."""
    project = sample.project("app")
    command = rows.tool("run_terminal_cmd", {"command": "echo later"}, "." * 3000)
    said = [rows.user("heron".ljust(3000)), rows.assistant(middle), rows.user("." * 3000), command]
    chat = sample.chat(project, "Long", [*said, rows.user(f"{TOKEN} ".ljust(3000, "."))])
    for _ in range(others):
        sample.chat(project, "Other", [rows.user("." * 3000)])
    return chat


def test_a_damaged_message_is_one_gap(sample, run):
    chat = talk(sample, "." * 9000 + "in-the-middle" + "." * 9000)
    zero_pages_with(sample.database, "in-the-middle")
    messages = run.json("show", chat, code=3)["messages"]
    assert [bool(each["gap"]) for each in messages] == [False, True, False, False, False]


@pytest.mark.parametrize("others", [0, 12], ids=["by key", "by scan"])
def test_an_audit_reads_past_the_damage(sample, run, others):
    chat = talk(sample, "." * 9000 + "in-the-middle" + "." * 9000, others)
    sample.chat(sample.project("shop"), "Spoilt", text="record".rjust(3000, "x"))
    zero_pages_with(sample.database, "in-the-middle")
    zero_pages_with(sample.database, "xrecord")
    found = run.json("audit", code=3)
    assert [each["conversation_id"] for each in found["secrets"]] == [chat]
    assert not others or "echo later" in [each["command"] for each in found["commands"]]


def test_a_row_that_lost_its_end_is_named_though_sqlite_sees_no_fault(sample, run):
    chat = talk(sample, "." * 9000 + "kingfisher")
    zero_pages_with(sample.database, "kingfisher")
    assert f"{chat} has messages that can't" in " ".join(
        run.json("search", "kingfisher")["warnings"]
    )
    (finding,) = run.json("doctor", "--deep", code=4)["findings"]
    assert (finding["kind"], finding["chat_ids"]) == ("damaged", [chat])


def test_a_deep_check_ends_in_a_report(sample, run):
    talk(sample, "." * 9000 + "in-the-middle" + "." * 9000)
    zero_pages_with(sample.database, "in-the-middle")
    assert run.json("doctor", "--deep", code=4)["findings"][0]["kind"] == "integrity"


def test_a_damaged_table_does_not_hide_the_secrets_in_another(sample, run):
    chat = talk(sample, "Hello")
    zero_root_of(sample.database, "ItemTable")
    assert [each["conversation_id"] for each in run.json("audit", code=3)["secrets"]] == [chat]


def test_what_damage_hides_is_not_blamed_on_an_upgrade(sample, chats, run):
    zero_root_of(sample.database, "sqlite_autoindex_ItemTable_1")
    assert [each["kind"] for each in run.json("doctor", code=4)["findings"]] == ["integrity"]


@pytest.mark.usefixtures("every_database_is_large")
def test_an_all_clear_says_what_was_not_read(chats, run):
    assert "--deep checks all" in run.json("doctor")["verdict"]
    assert "--deep" not in run.json("doctor", "--deep")["verdict"]
