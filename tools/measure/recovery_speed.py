"""Times `recover` against `cp` on a large database: python -m tools.measure.recovery_speed DIR"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.salvage.truth import Store


class _Forgetful(Store):
    """Keeps no values, so that gigabytes fit."""

    def put(self, table, key, value):
        name = super().put(table, key, value)
        self.live[name] = None
        self.versions.clear()
        return name


def build(path, size, deleted_share):
    store = _Forgetful(path, auto_vacuum="incremental", journal="wal")
    while path.stat().st_size < size:
        with store.connection:
            store.add_chat(100)
    for chat in store.random.sample(sorted(store.chats), int(len(store.chats) * deleted_share)):
        store.delete_chat(chat)
    store.close()


def timed(*command):
    """Seconds, and peak memory in MB."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command))).pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="keeps the database for the next run")
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--deleted", type=float, default=0.05, help="share of the chats")
    options = parser.parse_args()
    database = options.directory / f"{options.gigabytes}-{options.deleted}" / "state.vscdb"
    if not database.exists():
        build(database, options.gigabytes * 1e9, options.deleted)
        print("Built. Run again to time it: a child process would inherit this one's peak memory.")
        return
    work = Path(tempfile.mkdtemp(dir=options.directory))
    try:
        for _ in range(2):  # the first fills the cache
            copying, _ = timed("cp", database, work / "copy")
            (work / "copy").unlink()
        command = (sys.executable, "-m", "cursorkit", "recover", work / "out", "--data", database)
        seconds, memory = timed(*command)
    finally:
        shutil.rmtree(work)
    print(
        f"cp {copying:.1f} s; recover {seconds:.1f} s ({seconds / copying:.1f}x), {memory:.0f} MB"
    )


if __name__ == "__main__":
    main()
