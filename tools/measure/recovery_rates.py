"""Prints the rates in docs/development/recovery.md. Run it as a module."""

import argparse
import itertools
import tempfile
from collections import defaultdict
from pathlib import Path

from tabulate import tabulate

from tests.salvage import scenarios
from tests.salvage.truth import Score, Store, score

PAGE_SIZES = (1024, 4096, 16384, 65536)
HEADERS = ("Rows lost", "Bytes survive", "Exact", "Exact or set aside", "Stale", "Claimed", "Wrong")


def measure(scenario, messages, **settings):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        store = Store(directory / "live" / "state.vscdb", **settings)
        evidence, wanted = scenario(store, directory / "evidence", messages)
        store.close()
        return score(store, evidence, directory / "out", wanted)


def table(title, scores):
    def share(part, result):
        return f"{part / result.surviving:.1%}" if result.surviving else ""

    rows = [
        (
            name,
            s.lost,
            s.surviving,
            share(s.exact, s),
            share(s.exact + s.labelled, s),
            s.stale,
            s.claimed,
            s.wrong,
        )
        for name, s in scores.items()
    ]
    return tabulate(rows, (title, *HEADERS), tablefmt="github", intfmt=",")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=[each.__name__ for each in scenarios.ALL])
    parser.add_argument("--messages", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--page-sizes", type=int, nargs="+", default=PAGE_SIZES)
    parser.add_argument("--each", action="store_true", help="print every run")
    options = parser.parse_args()
    by_scenario, by_setting = defaultdict(Score), defaultdict(Score)
    settings = (options.page_sizes, ("none", "incremental", "full"), ("delete", "wal"))
    for name, size, vacuum, journal, seed in itertools.product(
        options.scenarios, *settings, options.seeds
    ):
        result = measure(
            getattr(scenarios, name),
            options.messages,
            page_size=size,
            auto_vacuum=vacuum,
            journal=journal,
            seed=seed,
        )
        if options.each:
            print(name, size, vacuum, journal, seed, result, flush=True)
        by_scenario[name] += result
        if name == "deleted":
            for label in (f"page size {size}", f"auto-vacuum {vacuum}", f"journal {journal}"):
                by_setting[label] += result
    print(table("History", by_scenario))
    if by_setting:
        print("\n" + table("Setting (deleted)", dict(sorted(by_setting.items()))))


if __name__ == "__main__":
    main()
