"""Narrows a search to the chats and message rows whose raw bytes pass a test."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.chats.store import shares_a_row
from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.model import Conversation, Source
from cursorkit.format.tables import DISK_KV
from cursorkit.sqlite.scanning import begin_keys_passing, keys_passing

_SEARCHED = (keys.MESSAGE.prefix, keys.RECORD.prefix)
_FEW = 0.2  # below this share of the messages, reading by key beats reading the whole table


@dataclass
class Candidates:
    records: set[str] = field(default_factory=set)
    """Chats that may hold a match in their own record or file."""
    rows: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By chat, the ids of the message rows that may hold one."""
    unscanned: set[str] = field(default_factory=set)
    """Chats whose every message must be read."""

    def add(self, other: "Candidates") -> None:
        self.records |= other.records
        self.unscanned |= other.unscanned
        for chat_id, names in other.rows.items():
            self.rows[chat_id] |= names

    def includes(self, chat_id: str) -> bool:
        return chat_id in self.rows or chat_id in self.records or chat_id in self.unscanned

    def rows_of(self, chat_id: str) -> set[str] | None:
        return None if chat_id in self.unscanned else self.rows.get(chat_id, set())

    def of(self, chat_id: str) -> "Candidates":
        rows = {chat_id: self.rows[chat_id]} if chat_id in self.rows else {}
        return Candidates(self.records & {chat_id}, rows, self.unscanned & {chat_id})


@dataclass(frozen=True)
class _OrCutShort:
    """A row that has lost its end may have held a match. Whoever reads it names it."""

    passes: Callable[[bytes], bool]

    def __call__(self, value: bytes) -> bool:
        return self.passes(value) or not value.endswith(b"}")


def begin_candidates(profile: Profile, passes: Callable[[bytes], bool]) -> None:
    """For a search of all chats, before the catalog is built."""
    test = _OrCutShort(passes)
    profile.look_ahead(lambda database: begin_keys_passing(database, DISK_KV, _SEARCHED, test))


def find_candidates(
    profile: Profile, chats: list[Conversation], passes: Callable[[bytes], bool] | None
) -> Candidates:
    found = Candidates()
    tables: dict[tuple[Path, str], dict[str, Conversation]] = defaultdict(dict)
    for chat in chats:
        if passes is None or chat.reader or ":" in chat.id:  # a colon makes keys ambiguous
            found.unscanned.add(chat.id)
            continue
        for source in (chat.record, chat.row_store):
            if source and source.table and not (source is chat.record and shares_a_row(chat)):
                tables[source.file, source.table][chat.id] = chat
            elif source:
                found.records.add(chat.id)
    total = sum(chat.listed_messages + 1 for chat in profile.catalog.conversations.values())
    for (file, table), wanted in tables.items():
        is_few = sum(chat.listed_messages + 1 for chat in wanted.values()) < _FEW * total
        try:
            for key in _passing(
                profile, Source(file, table), wanted, _OrCutShort(passes or bool), by_key=is_few
            ):
                family, chat_id, name = keys.parse(key)
                if chat_id in wanted and family is keys.RECORD:
                    found.records.add(chat_id)
                elif chat_id in wanted:
                    found.rows[chat_id].update([name] if name else [])
        except UnreadableError as error:
            # Read chat by chat instead, so that a damaged page costs only the chats on it.
            profile.warnings.add_unreadable(file, str(error))
            found.unscanned.update(wanted)
    return found


def _passing(
    profile: Profile,
    source: Source,
    chats: dict[str, Conversation],
    passes: Callable[[bytes], bool],
    *,
    by_key: bool,
) -> Iterator[str]:
    database, table = profile.reader.open(source.file), source.table or ""
    if not by_key:
        yield from keys_passing(database, table, _SEARCHED, passes, profile.progress)
        return
    for chat_id in chats:
        rows = keys.chat_rows(database, table, chat_id, (keys.RECORD, keys.MESSAGE))
        yield from (row.key for _, row in rows if row.value and passes(row.value))
