"""Shares work on many chats with other processes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import ChatStore
from cursorkit.format.model import Conversation
from cursorkit.reporting import Warnings
from cursorkit.sources.folders import Folders
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import map_items

Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_CHATS = 40


def map_chats(
    profile: Profile,
    work: Callable[[ChatStore, Conversation, Item], Result],
    items: Sequence[tuple[Conversation, Item]],
    label: str,
) -> Iterator[Result]:
    """`work(store, chat, item)` for each, in order. It must not ask for another chat."""
    database = profile.global_database
    shared = {
        number: (replace(chat, messages=0, bytes=0, links=[], _measure=None), item)
        for number, (chat, item) in enumerate(items)
        if database and not database.is_small and _is_all_in(chat, database)
    }
    if not database or len(shared) < FEWEST_CHATS:
        for done, (chat, item) in enumerate(items, 1):
            yield work(profile.chats, chat, item)
            profile.progress(label, done, len(items))
        return
    alone = partial(_alone, profile.catalog.folders, work)
    results = map_items(database, alone, [*shared.values()], label, profile.progress)
    for number, (chat, item) in enumerate(items):
        if number in shared:
            result, warnings = next(results)
            profile.warnings.update(warnings)
            yield result
        else:
            yield work(profile.chats, chat, item)


def _is_all_in(chat: Conversation, database: Database) -> bool:
    files = {source and source.file for source in (chat.record, chat.row_store)}
    return files == {database.path} and not (chat.reader or chat.versions)


def _alone(
    folders: Folders,
    work: Callable[[ChatStore, Conversation, Item], Result],
    database: Database,
    item: tuple[Conversation, Item],
) -> tuple[Result, Warnings]:
    store = ChatStore(Catalog(folders, {}, {}), lambda _: database, Warnings())
    return work(store, *item), store.warnings
