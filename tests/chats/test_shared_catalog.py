"""The records of very many chats are read by helpers too, with the same outcome."""

import pickle

import pytest

from cursorkit.format.model import Format
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from cursorkit.sqlite import parallel
from cursorkit.system import workers

pytestmark = pytest.mark.usefixtures("every_database_is_large")

LATE = "2031-02-03T04:05:06"


@pytest.fixture
def sent(monkeypatch):
    """The results that came from a helper, which here is given every batch."""
    results = []

    def all_elsewhere(here, elsewhere, items):
        helper = pickle.loads(pickle.dumps(elsewhere))
        for item in items:
            batch = pickle.loads(pickle.dumps(helper(item)))
            results.extend(batch)
            yield batch
        helper._database.close()

    monkeypatch.setattr(parallel, "FEWEST_LOOKUPS", 1)
    monkeypatch.setattr(parallel, "_LOOKUPS_PER_BATCH", 2)
    monkeypatch.setattr(workers, "map_shared", all_elsewhere)
    return results


@pytest.fixture
def chats(sample):
    project = sample.project("app")
    said = [rows.user("Why?"), {**rows.assistant("So."), "createdAt": f"{LATE}.000Z"}]
    for form in (Format.MESSAGE_ROWS, Format.PAGED, Format.INLINE):
        sample.chat(project, form.name, said, form=form)
    broken, deleted = (sample.chat(project, title, said) for title in ("BROKEN", "DELETED"))
    put(sample.database, "cursorDiskKV", {f"composerData:{broken}": "{"})
    put(sample.database, "cursorDiskKV", {f"composerData:{deleted}": None})


def test_each_kind_of_record_is_listed(chats, sent, run):
    lines = run("chats").stdout.splitlines()
    for title in ("MESSAGE_ROWS", "PAGED", "INLINE"):
        (line,) = [line for line in lines if title in line]
        assert line.split()[1:4] == ["2031-02-03", "04:05", "2"]
    assert "damaged" in next(line for line in lines if "BROKEN" in line)
    assert not [line for line in lines if "DELETED" in line]


def test_messages_that_a_record_holds_are_not_sent(chats, sent, run):
    run("chats")
    names = {each.header["name"] for each in sent if hasattr(each, "header")}
    assert names == {"MESSAGE_ROWS", "PAGED"}
    assert b"Why?" not in pickle.dumps(sent)


def test_the_warnings_are_those_of_one_process(chats, sent, run, monkeypatch):
    shared = run("chats")
    monkeypatch.setattr(parallel, "FEWEST_LOOKUPS", 1000)
    alone = run("chats")
    assert "is damaged" in alone.stderr
    assert (shared.stdout, shared.stderr) == (alone.stdout, alone.stderr)
