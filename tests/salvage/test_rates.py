"""Recovery against known truth. tools/measure/recovery_rates.py runs the whole matrix."""

import os

import pytest

from tests.salvage import scenarios
from tests.salvage.truth import (
    ITEMS,
    KV,
    compact,
    provenance_of,
    rows_of,
    run_recovery,
    set_aside_of,
)
from tools.measure import recovery_histories as histories
from tools.measure.recovery_rates import measure

# Each of these histories once gave a row that was never stored.
FOUND_FAULTS = [29, 44, 79, 237, 288, 381, 707, 1531, 11153, 11955]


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
    assert score.exact + score.labelled >= 0.95 * score.surviving
    if journal == "wal" or page_size == 65536:  # else no long row can be proven
        assert score.exact >= 0.95 * score.surviving
    assert (score.wrong, score.stale) == (0, 0)


@pytest.mark.parametrize("scenario", scenarios.ALL[1:], ids=lambda each: each.__name__)
def test_no_history_gives_a_wrong_row(scenario):
    score = measure(scenario, 20, auto_vacuum="incremental", seed=2)
    assert score.surviving > 10
    assert score.exact + score.labelled >= 0.95 * score.surviving
    assert score.wrong == 0


@pytest.mark.parametrize(
    "seed", [*FOUND_FAULTS, *range(int(os.environ.get("CURSORKIT_HISTORIES", 10)))]
)
def test_every_exact_row_was_once_stored(seed, tmp_path):
    assert histories.play(seed, tmp_path)[1].wrong == 0


def test_nothing_in_a_file_tells_a_spliced_value_from_a_stored_one(new_store, tmp_path):
    """Two histories end in the same bytes. Only one of them stored what those bytes spell."""

    def message(start, end):
        return compact({"text": start * 1000 + "-" * 4000 + end * 1000})

    files = []
    for first in (message("a", "b"), message("a", "d")):
        store = new_store()
        name = store.put(KV, "bubbleId:c:m", first)
        spare = store.put(ITEMS, "spare", "s" * 30_000)
        store.put(KV, "bubbleId:c:next", compact({"text": "n" * 1500}))
        store.put(KV, "bubbleId:c:last", compact({"text": "l" * 2000}))
        store.put(*name, message("c", "d"))
        store.delete([spare, name])
        store.put(KV, "bubbleId:c:new", compact({"text": "x" * 2000}))
        files.append(store.seize(tmp_path / f"evidence-{len(files)}"))
    assert files[0].read_bytes() == files[1].read_bytes()

    result, _ = run_recovery(files[0], tmp_path / "out")

    assert name not in rows_of(result.database)
    spliced = ("doubtful", "pages-maybe-reused", *name, message("a", "d").encode())
    assert spliced in set_aside_of(result.directory)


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
