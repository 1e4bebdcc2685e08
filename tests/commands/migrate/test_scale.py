"""A migration's cost follows the chats that move, not the database."""

from pathlib import Path

from tests.support import listed
from tools.bench.large import Shape, generate


def test_the_journal_is_under_one_percent_when_one_project_of_50_moves(tmp_path, run):
    shape = Shape(30_000_000, chats=150, empty_chats=10, deleted_chats=0, messages=2_000)
    truth = generate(tmp_path / "large", shape)
    database, project = Path(truth.database), truth.projects[0]
    new = Path(project.folder).rename(f"{project.folder}-renamed")
    data = ["--data", tmp_path / "large"]
    run("migrate", project.folder, new, "--no-copy", "--yes", *data)
    assert listed(database.parents[2], new) == set(project.chats)
    (operation,) = run.json("log", *data)["operations"]
    assert operation["journal_bytes"] < database.stat().st_size / 100
