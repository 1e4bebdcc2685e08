"""Counts what the data holds that cursorkit does not understand."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.chats.store import in_reading_order
from cursorkit.errors import UnreadableError
from cursorkit.format.messages import parse_message
from cursorkit.format.model import Conversation
from cursorkit.format.records import message_id
from cursorkit.format.stores.unknown import unknown_databases

_BYTES_READ_WHOLE = 32 << 20
_SAMPLED_CHATS, _SAMPLED_MESSAGES = 100, 20


@dataclass(frozen=True)
class Unknown:
    """One kind of thing that cursorkit does not understand."""

    what: str
    count: int
    example: str
    """A chat's id, or a file."""


def find_unknown(profile: Profile, *, deep: bool) -> tuple[list[Unknown], bool]:
    """And whether the editor's messages were only sampled, as many are unless `deep`."""
    catalog, counts, examples = profile.catalog, Counter[str](), dict[str, str]()
    chats = [c for c in catalog.conversations.values() if c.messages and not c.reader]
    is_sample = not deep and sum(chat.bytes for chat in chats) > _BYTES_READ_WHOLE
    if is_sample:  # a new format shows in the newest messages
        chats.sort(key=lambda chat: -chat.updated_at.timestamp() if chat.updated_at else 0)
        del chats[_SAMPLED_CHATS:]
    found = [(what, place) for what, places in catalog.unknown.items() for place in places]
    found += [("store", str(path)) for path in _unread_databases(profile)]
    for what, place in chain(found, _in_messages(profile, chats, is_sample)):
        counts[what] += 1
        examples.setdefault(what, place)
    return [Unknown(what, n, examples[what]) for what, n in counts.most_common()], is_sample


def _in_messages(
    profile: Profile, chats: list[Conversation], is_sample: bool
) -> Iterator[tuple[str, str]]:
    for done, chat in enumerate(in_reading_order(chats), 1):
        last = None
        with suppress(UnreadableError):  # reading the messages says so
            if is_sample:
                entries = profile.chats.message_list(chat)[-_SAMPLED_MESSAGES:]
                last = set(filter(None, map(message_id, entries)))
        for name, value, source, _ in profile.chats.stored_messages(chat, last):
            if isinstance(value, dict):
                yield from (
                    (what, chat.id) for what in parse_message(value, chat.id, name, source).unknown
                )
        profile.progress("Checking formats", done, len(chats))


def _unread_databases(profile: Profile) -> Iterator[Path]:
    """The agent host's own database is one only if it has rows."""
    known, hosts = {f.path for f in profile.catalog.databases}, profile.layout.agent_host_stores()
    for path in unknown_databases(profile.layout, known):
        with suppress(UnreadableError):
            database = profile.reader.open(path) if path in hosts else None
            if database and not any(database.measure(table)[0] for table in database.tables):
                continue
        yield path
