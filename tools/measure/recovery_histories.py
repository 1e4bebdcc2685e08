"""Random write histories, to show that no row is called exact unless it was once stored.

Run it as a module for the figures in docs/development/recovery.md.
"""

import argparse
import hashlib
import random
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.salvage.truth import HEADERS, ITEMS, KV, Score, Store, compact, score
from tools.measure.recovery_rates import table

_OTHER_DIGITS = str.maketrans("123456789", "234567891")


class History:
    def __init__(self, path, seed):
        self.random = choose = random.Random(f"history {seed}")
        self.journal = choose.choice(["wal", "wal", "delete", "delete", "persist"])
        self.store = Store(
            path,
            page_size=choose.choice([512, 1024, 1024, 4096, 4096, 4096, 16384, 65536]),
            auto_vacuum=choose.choice(["none", "none", "incremental", "incremental", "full"]),
            journal=self.journal,
            seed=seed,
        )
        # How many bytes a rowid takes decides what a free block's header leaves of a cell.
        rowid = choose.choice([1, 100, 1000, 16_300, 3_000_000])
        for name in (KV, ITEMS):
            self.store.sql(f"INSERT INTO {name} (rowid, key, value) VALUES (?, 'a', '1')", (rowid,))
            self.store.note(name, "a", "1")
        self.favourite = None  # the chat that the last steps all concern
        page = min(self.store.page_size, 4096)
        self.size = choose.choice(
            [
                lambda: choose.randrange(2, 120),
                lambda: min(int(choose.lognormvariate(7.6, 1.0)), 20_000),
                lambda: min(int(choose.lognormvariate(7.6, 1.0)), 20_000),
                lambda: choose.randrange(2, page * 3),
                lambda: page * 3 // 2 + choose.randrange(3),  # any row's pages fit any other
            ]
        )

    def play(self):
        steps = [
            *[self.add_chat, self.save_at_equal_length, self.set_chat_to_null, self.delete_chat]
            * 3,
            *[self.save_at_another_length, self.delete_rows, self.checkpoint] * 2,
            self.vacuum,
        ]
        for _ in range(self.random.randint(2, 4)):
            self.add_chat()
        for _ in range(self.random.choice([0, 1, 3, 6, 10])):
            self.random.choice(steps)()
        if self.random.random() < 0.5:
            self.favourite = self._chat()
            self.save_at_equal_length()
        self.random.choice([self.set_chat_to_null, self.delete_chat])()
        for step in (self.add_chat, self.checkpoint):
            if self.random.random() < 0.5:
                step()

    def add_chat(self):
        store, choose = self.store, self.random
        chat = store.add_chat(choose.randint(2, 12), size=self.size, rewrites=choose.random() < 0.3)
        for number in range(choose.choice([0, 3, 20])):
            folder = "/".join(
                choose.choices(["home", "me", "shop", "src"], k=choose.randint(1, 14))
            )
            text, data = store.prose(choose.choice([20, 200, self.size()])), choose.randbytes(40)
            row = choose.choice(
                [
                    *[(KV, f"ofsContent:{chat}:file:///{folder}/{number}.py", text)] * 3,
                    (KV, f"checkpointId:{chat}:{store.new_id()}", compact({"files": [text]})),
                    (KV, f"agentKv:artifact:{chat}:{number}", choose.randbytes(self.size())),
                    (KV, f"agentKv:blob:{hashlib.sha256(data).hexdigest()}", data),
                    (ITEMS, f"workbench.panel.{chat[:8]}.{number}", choose.choice(["true", text])),
                ]
            )
            store.chats[chat].append(store.put(*row))

    def save_at_equal_length(self):
        self._save(lambda value: value.translate(_OTHER_DIGITS))

    def save_at_another_length(self):
        self._save(lambda value: value.translate(_OTHER_DIGITS) + "7" * self.random.randint(1, 60))

    def _save(self, change):
        """The text changes from end to end, so that any mixture of two versions shows."""
        store, save = self.store, self.random.choice([self.store.put, self.store.update])
        for name in self._some_rows():
            value = store.live[name]
            if isinstance(value, str) and name[1].startswith("ofsContent:"):
                save(*name, change(value))
            elif isinstance(value, str) and name[1].startswith("bubbleId:"):
                head, mark, text = value.partition('"text":"')
                save(*name, f'{head}{mark}{change(text[:-2])}"}}')

    def _some_rows(self):
        names = [name for name in self.store.chats.get(self._chat(), ()) if name in self.store.live]
        return self.random.sample(names, min(len(names), self.random.choice([1, 3, 10, 99])))

    def _chat(self):
        return self.favourite or self.random.choice(sorted(self.store.chats) or [None])

    def set_chat_to_null(self):
        """As Cursor deletes a chat."""
        store, save = self.store, self.random.choice([self.store.put, self.store.update])
        names = [name for name in store.chats.pop(self._chat(), ()) if name in store.live]
        with store.connection:
            for name in sorted(names):
                if name[0] == HEADERS:
                    store.delete([name])
                else:
                    value = store.live[name]
                    save(*name, None)
                    store.deleted[name] = value
                    del store.live[name]

    def delete_chat(self):
        names = self.store.chats.pop(self._chat(), ())
        self.store.delete(sorted(name for name in names if name in self.store.live))

    def delete_rows(self):
        for name in self._some_rows():
            self.store.delete([name])

    def checkpoint(self):
        self.store.sql(f"PRAGMA wal_checkpoint({self.random.choice(['RESTART', 'TRUNCATE'])})")

    def vacuum(self):
        self.store.sql(self.random.choice(["VACUUM", "PRAGMA incremental_vacuum(5)"]))


def play(seed, directory, **options):
    """The journal mode of the history with this seed, and its score."""
    history = History(directory / "live" / "state.vscdb", seed)
    history.play()
    evidence = history.store.seize(directory / "evidence")
    history.store.close()
    return history.journal, score(history.store, evidence, directory / "out", **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--histories", type=int, default=3000)
    parser.add_argument("--include-doubtful", action="store_true", help="count those as exact")
    options = parser.parse_args()
    scores = defaultdict(Score)
    for seed in range(options.first, options.first + options.histories):
        with tempfile.TemporaryDirectory() as name:
            journal, result = play(seed, Path(name), include_doubtful=options.include_doubtful)
        if result.wrong:
            print(f"Seed {seed}: {result.wrong} wrong", flush=True)
        scores[journal] += result
        scores["all"] += result
    print(table("Journal", dict(sorted(scores.items(), reverse=True))))


if __name__ == "__main__":
    main()
