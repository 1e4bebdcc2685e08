"""Keeps the lost rows that lie in the global database's free pages, before a write reuses those.

What is kept goes into a database in our state directory, which `doctor` and `repair` then read.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import closing

from cursorkit.archives.writing import create_tables
from cursorkit.change.memory import Memory, recall, remember
from cursorkit.change.plan.model import Intent
from cursorkit.change.state_directory import FREE_PAGES_PREFIX, KEPT_SUFFIX, kept_directory
from cursorkit.chats.losses import find_losses
from cursorkit.chats.profile import Profile
from cursorkit.format.blobs.completeness import BlobClosure, FirstOfDatabases
from cursorkit.format.keys import DISK_KV, chat_rows
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.sqlite.writing import OwnDatabase
from cursorkit.system import disk
from cursorkit.text.wording import count


def keep_lost_rows(profile: Profile, intent: Intent, *, is_about_to_write: bool) -> list[str]:
    """Keeps what free pages hold of the chats that lack something. Returns what to tell the user.

    `intent` is that of the change at hand. A repair that is written now has taken those rows
    itself, but one that waits for Cursor to quit will need them later.
    """
    layout = profile.layout
    if profile.global_database is None:
        return []
    memory = recall(layout, profile.warnings)
    losses = find_losses(profile)
    lacking = {chat_id: losses.absent_messages.get(chat_id, 0) for chat_id in losses.chat_ids}
    done = memory.secured_chats | memory.searched_chats
    lacking = {
        chat_id: number
        for chat_id, number in lacking.items()
        if done.get(chat_id) != number and not memory.declined.get(chat_id)
    }
    for chat in intent.chats:
        if intent.is_final and chat.removes:
            lacking.pop(chat.id, None)
    for restored in intent.restored:
        if is_about_to_write:
            lacking.pop(restored.id, None)
        else:
            lacking.setdefault(restored.id, 0)
    if not lacking:
        return []
    kept_rows = _keep_rows_of(profile, lacking.keys())
    remember(layout, Memory(secured_chats=lacking), profile.warnings)
    if not kept_rows or intent.restored:
        return []
    return [
        f"Free pages held {count(kept_rows, 'lost row')}, which a write would overwrite, so a copy "
        f"is kept. To bring them back: {layout.command('repair')}"
    ]


def _keep_rows_of(profile: Profile, chat_ids: Collection[str]) -> int:
    """Saves these chats' rows from the free pages, and the blobs that they cite.

    Returns how many rows were found. No file is left if there were none.
    """
    from cursorkit.salvage.reading import salvage_database  # few changes need it

    live = profile.global_database
    salvage = salvage_database(profile, live.path) if live else None
    found = salvage.profile.global_database if salvage else None
    if live is None or salvage is None or found is None:
        return 0
    file = kept_directory(profile.layout) / f"{FREE_PAGES_PREFIX}{time.time_ns()}{KEPT_SUFFIX}"
    disk.make_private_directories(file.parent)
    number = 0
    with (
        disk.atomic_write(file, private=True) as written,
        closing(OwnDatabase(written.temporary)) as kept,
    ):
        kept.run("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        create_tables(kept)
        kept.run("BEGIN")
        for row in _lost_rows(live, found, chat_ids):
            kept.put(DISK_KV, row)
            number += 1
        kept.run("COMMIT")
    if not number:
        disk.remove(file)
    return number


def _lost_rows(live: Database, found: Database, chat_ids: Collection[str]) -> Iterator[Row]:
    """Yields the chats' own rows that were `found`, and then the found blobs that they reach."""
    closure = BlobClosure(FirstOfDatabases([live, found]))
    for chat_id in chat_ids:
        for _, row in chat_rows(found, DISK_KV, chat_id):
            closure.add([row])
            yield row
        closure.add(row for _, row in chat_rows(live, DISK_KV, chat_id))
    absent_keys = (key for key in sorted(closure.present) if live.size_of(DISK_KV, key) is None)
    yield from filter(None, (found.get(DISK_KV, key) for key in absent_keys))
