"""Recovery against known truth. tests/commands/recover/measure.py runs the whole matrix."""

import pytest

from tests.commands.recover import scenarios
from tests.commands.recover.measure import measure
from tests.commands.recover.truth import provenance_of, rows_of, run_recovery


@pytest.mark.parametrize(
    ("page_size", "auto_vacuum", "journal"),
    [
        (512, "none", "wal"),
        (1024, "incremental", "delete"),
        (4096, "incremental", "wal"),
        (4096, "none", "delete"),
        (4096, "full", "wal"),
        (8192, "none", "persist"),
        (65536, "incremental", "delete"),
    ],
)
def test_deleted_rows_whose_bytes_survive_come_back(page_size, auto_vacuum, journal):
    settings = {"page_size": page_size, "auto_vacuum": auto_vacuum, "journal": journal}
    score = measure(scenarios.deleted, 15, **settings)
    assert score.surviving > 40
    assert score.exact >= 0.95 * score.surviving
    assert (score.wrong, score.stale) == (0, 0)


@pytest.mark.parametrize("scenario", scenarios.ALL[1:], ids=lambda each: each.__name__)
def test_no_history_gives_a_wrong_row(scenario):
    score = measure(scenario, 20, auto_vacuum="incremental", seed=2)
    assert score.surviving > 10
    assert score.exact + score.labelled >= 0.95 * score.surviving
    assert score.wrong == 0


def test_an_old_start_is_not_joined_to_a_newer_end():
    """In this history the first version of a message survives, and leads to the second's pages."""
    score = measure(scenarios.rewritten, 60, page_size=512, seed=1)
    assert score.labelled > 0
    assert score.wrong == 0


def test_doubtful_rows_fill_gaps_only_when_asked(new_store, tmp_path):
    store = new_store(page_size=1024, seed=1)
    evidence, wanted = scenarios.rewritten_since(store, tmp_path / "evidence", 20)
    strict, _ = run_recovery(evidence, tmp_path / "strict")
    loose, _ = run_recovery(evidence, tmp_path / "loose", include_doubtful=True)
    before, after = rows_of(strict.database), rows_of(loose.database)
    added = after.keys() - before.keys()
    assert strict.doubtful_included == 0
    assert loose.doubtful_included == len(added) > 0
    assert before.items() <= after.items()
    assert sum(after[name] == wanted[name] for name in added) > 0.9 * len(added)
    labels = {
        (line["table"], line["key"]): line["status"]
        for line in provenance_of(loose.directory)
        if line["stored_in"] == "state.vscdb"
    }
    assert {labels[name] for name in added} == {"doubtful"}
