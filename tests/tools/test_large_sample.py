from pathlib import Path

import pytest

from cursorkit.errors import CursorkitError
from tests.support import listed, rows
from tools.bench.large import Shape, generate, load_truth


def test_the_truth_describes_the_generated_profile(run, home):
    shape = Shape(6_000_000, projects=10, chats=30, empty_chats=4, deleted_chats=1, messages=500)
    truth = generate(home, shape)
    database = Path(truth.database)
    assert load_truth(home) == truth
    assert database.stat().st_size == pytest.approx(6_000_000, rel=0.2)

    stored = {
        key: row[0] for (table, key), row in rows(database).items() if table == "cursorDiskKV"
    }

    def chats_with(text):
        return {key.split(":")[1] for key, value in stored.items() if text in str(value)}

    assert chats_with(truth.phrase) == set(truth.phrase_chats)
    assert chats_with(truth.token) == {truth.token_chat}
    assert chats_with(truth.deleted_phrase) == set()
    assert truth.deleted_phrase.encode() in database.read_bytes()
    for project in (truth.projects[0], truth.projects[9]):
        assert listed(database.parents[2], Path(project.folder)) == set(project.chats)
    found = run.json("inventory")
    counts = found["conversations"]
    assert (counts["active"], counts["empty"], counts["deleted"]) == (26, 4, 1)
    assert (truth.active, truth.empty, truth.messages) == (26, 4, found["messages"])

    with pytest.raises(CursorkitError, match="not empty"):
        generate(home, shape)
