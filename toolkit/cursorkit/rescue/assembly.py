"""Works out the best version of one chat that the data and all sources together can give.

One version supplies the record, and with it the list of messages. Each listed message then comes
from whichever place has it in the best state. A transcript fills what is left.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cached_property
from pathlib import Path

from cursorkit.chats.compare import Relation
from cursorkit.chats.losses import is_intact
from cursorkit.chats.profile import Profile
from cursorkit.edits.adding.rows import (
    VersionComparison,
    compare_with_destination,
    replaced_rebuilt_ids,
)
from cursorkit.format import keys
from cursorkit.format.blobs.completeness import FirstOfDatabases
from cursorkit.format.indexes.headers import saved_at
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages import rebuilt, records
from cursorkit.format.messages.parsing import parse_message
from cursorkit.format.model import Conversation, Format, Message, Source, State
from cursorkit.rescue.from_transcript import RebuiltText, text_from_transcript
from cursorkit.rescue.sources import ChatSupply
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import Json, try_parse


class RowQuality(IntEnum):
    """Ranks the states in which a place can have a row."""

    ABSENT = auto()
    """It has no such row, or one that can't be read."""
    REBUILT = auto()
    DOUBTFUL = auto()
    """It was found in free pages, or its secrets are masked."""
    SOUND = auto()


@dataclass(eq=False)
class ChatOffer:
    """Holds a chat as one place has it. `supply` is None for the live data."""

    supply: ChatSupply | None
    profile: Profile
    chat: Conversation

    @cached_property
    def record(self) -> dict[str, Json]:
        """Returns the chat's record in the editor, or an empty object if it has none."""
        return {} if self.chat.is_outside_editor else self.profile.chats.record(self.chat)

    @cached_property
    def entries(self) -> list[dict[str, Json]]:
        """Returns the entries of the chat's list of message rows."""
        return self.profile.chats.message_list(self.chat) if self.record else []

    @property
    def knows_its_messages(self) -> bool:
        """Returns True if this version lists its messages, or holds them in its record."""
        return bool(self.entries or records.embedded_messages(self.record))

    @property
    def has_content(self) -> bool:
        """Returns True if this version has more than an index entry or a transcript."""
        is_stored = bool(self.chat.record or self.chat.row_store)
        return is_stored and self.chat.format is not Format.TRANSCRIPT

    @property
    def preference(self) -> tuple[object, ...]:
        """Returns a sort key by which the version that should supply the record is the largest."""
        is_masked = self.supply is not None and self.supply.is_redacted
        is_all_rebuilt = bool(self.entries) and all(map(rebuilt.has_new_id, self.entries))
        has_whole_list = len(self.entries) >= self.chat.listed_messages
        return (
            self.knows_its_messages,
            not (is_masked or is_all_rebuilt),
            has_whole_list,
            saved_at(self.record),
            not rebuilt.is_rebuilt(self.record),
            len(self.entries),
            self.chat.state is State.ACTIVE,
            -self.supply.kind if self.supply else 0,
        )

    def row(self, key: str) -> Row | None:
        """Reads one of the chat's rows from where this place keeps its messages."""
        source = self._table
        row = self.profile.chats.open(source.file).get(source.table or "", key) if source else None
        return row if row and row.value is not None else None

    @cached_property
    def _table(self) -> Source | None:
        """Returns the table that has the chat's rows, or would have them."""
        database = self.profile.global_database
        return self.chat.row_store or (Source(database.path, DISK_KV) if database else None)

    def quality(self, key: str) -> RowQuality:
        """Reads a row, and says in what state this place has it."""
        row = self.row(key)
        if row is None or records.is_damaged(row) or (self.supply and self.supply.is_altered(row)):
            return RowQuality.ABSENT
        if rebuilt.is_rebuilt_row(row):
            return RowQuality.REBUILT
        if self.supply and (key in self.supply.doubtful_keys or self.supply.is_redacted):
            return RowQuality.DOUBTFUL
        return RowQuality.SOUND

    def release(self) -> None:
        """Frees what has been read of the chat, which is read again if it is needed."""
        for name in ("record", "entries"):
            self.__dict__.pop(name, None)


@dataclass(eq=False)
class Assembly:
    """Says where each part of a chat comes from, and what the chat will still lack."""

    chat_id: str
    live: ChatOffer | None
    offers: list[ChatOffer]
    """The versions in the sources, the most preferred first."""
    main: ChatOffer | None = None
    """The version that is imported, for its record or for whatever else the live one lacks."""
    takes_record: bool = False
    has_diverged: bool = False
    """A source has a later version that went its own way, which can come only as a copy."""
    entries: list[Json] = field(default_factory=list)
    is_new_list: bool = False
    """The record that the chat will have lists no messages, so it is given `entries`."""
    is_list_guessed: bool = False
    """No version lists the messages. So `entries` were made from their rows, and may lack some."""
    holders: dict[str, tuple[ChatOffer, RowQuality]] = field(default_factory=dict)
    """By key, the place with the best version of each message, and of each other lost row."""
    text: RebuiltText | None = None
    has_other_branch: bool = False
    """Its transcript has turns that do not follow from this version, and that stay only there."""
    keeps_rebuilt: bool = False
    """The live chat has rebuilt messages after all that the source's version has."""
    rebuilds_state: bool = False
    message_counts: Counter[RowQuality] = field(default_factory=Counter)
    """How many of the listed messages have their best version in each state."""
    messages: int = 0
    """How many messages the chat will have."""
    is_gone: bool = False
    """Nothing is left of the chat but its title."""

    @property
    def base(self) -> ChatOffer | None:
        """Returns the version whose record the chat will have."""
        return self.main if self.takes_record else self.live

    @property
    def fills(self) -> dict[str, ChatOffer]:
        """Returns the rows that come from elsewhere than the record, each with its place."""
        return {
            key: offer
            for key, (offer, _) in self.holders.items()
            if offer is not self.base and offer is not self.live
        }

    @property
    def missing_messages(self) -> int:
        """Returns how many listed messages neither a source nor the transcript has."""
        from_text = len(self.text.fills) if self.text else 0
        return self.message_counts[RowQuality.ABSENT] - from_text

    @property
    def is_text_only(self) -> bool:
        """Returns True if some of the chat's messages will be text from its transcript."""
        has_rebuilt = self.keeps_rebuilt or self.message_counts[RowQuality.REBUILT] > 0
        return self.text is not None or has_rebuilt

    @property
    def is_whole(self) -> bool:
        """Returns True if the sources have all of the chat, so that nothing has to be rebuilt."""
        return not (self.missing_messages or self.is_gone or self.text or self.rebuilds_state)

    @property
    def gains(self) -> bool:
        """Returns True if the chat gets messages or a record that the live data lacks."""
        has_new_record = (self.takes_record or self.is_new_list) and not self.is_gone
        return bool(self.fills or self.text or has_new_record)

    def release(self) -> None:
        """Frees what planning this chat does not need, so that many chats fit in memory."""
        for offer in _places(self):
            offer.release()
        if self.is_new_list or self.text or self.rebuilds_state:
            return
        self.entries = []
        self.holders = {key: held for key, held in self.holders.items() if held[0] is not self.base}

    def read_message(self, name: str) -> Message | None:
        """Reads and parses the best version of a listed message, if any place has one."""
        key = keys.MESSAGE.key(self.chat_id, name)
        offer, _ = self.holders.get(key, (None, None))
        row = offer.row(key) if offer else None
        return row and parse_message(try_parse(row.value), self.chat_id, name, Source(Path()))


def assemble(
    chat_id: str,
    live: ChatOffer | None,
    offers: Sequence[ChatOffer],
    blobs: FirstOfDatabases,
    *,
    is_named: bool,
) -> Assembly:
    """Chooses the record and each message of one chat from the live data and the sources.

    `blobs` reads the blobs of all of them. `is_named` says that the user asked for this chat.
    """
    ranked = sorted(offers, key=lambda offer: offer.preference, reverse=True)
    assembly = Assembly(chat_id, live, ranked)
    _choose_record(assembly, blobs)
    _choose_list(assembly)
    message_keys = _message_keys(assembly)
    _choose_rows(assembly, message_keys)
    assembly.message_counts.update(quality for _, quality in assembly.holders.values())
    assembly.message_counts[RowQuality.ABSENT] = len(message_keys) - len(assembly.holders)
    _count_messages(assembly)
    if len(ranked) > 1 or not assembly.takes_record:
        _choose_rows(assembly, _other_lost_rows(assembly))
    record = assembly.base.record if assembly.base else {}
    # A chat that is still in Cursor may end before its transcript because the user went back in it.
    was_lost = live is None or not is_intact(live.chat)
    has_rows = not records.embedded_messages(record) and (assembly.entries or assembly.is_gone)
    adds_later = bool(has_rows) and (was_lost or is_named)
    if live and assembly.takes_record and any(map(rebuilt.has_new_id, live.entries)):
        adds_later = False  # it has those turns already, and they stay
    if assembly.missing_messages or adds_later:
        text = _text_for(assembly, adds_later=adds_later)
        assembly.has_other_branch = text is not None and text.is_another_branch
        assembly.text = None if assembly.has_other_branch else text
        _count_messages(assembly)
    has_messages = bool(assembly.text or assembly.holders)
    assembly.rebuilds_state = has_messages and not (record and _has_state(record, blobs))
    assembly.release()
    return assembly


def _message_keys(assembly: Assembly) -> list[str]:
    """Returns the keys of the message rows that the chat lists, each once."""
    record = assembly.base.record if assembly.base else {}
    held = set(map(records.message_id, records.embedded_messages(record)))
    names = dict.fromkeys(map(records.message_id, assembly.entries))
    return [keys.MESSAGE.key(assembly.chat_id, name) for name in names if name and name not in held]


def _count_messages(assembly: Assembly) -> None:
    """Works out how many messages the chat will have, and whether anything is left of it."""
    base = assembly.base
    later = len(assembly.text.later) if assembly.text else 0
    if assembly.entries or later:
        assembly.messages = len(assembly.entries) - assembly.missing_messages + later
    elif base and base.has_content:
        assembly.messages = base.profile.catalog.measured(base.chat).messages
    is_empty_anyway = base is not None and base.chat.state is State.EMPTY and bool(base.record)
    assembly.is_gone = not (assembly.messages or is_empty_anyway)


def _has_state(record: Json, blobs: FirstOfDatabases) -> bool:
    """Returns False if a record's agent state needs a blob that no place has."""
    return all(blobs.holder(DISK_KV, key) for key in rebuilt.state_blobs(record))


def _choose_record(assembly: Assembly, blobs: FirstOfDatabases) -> None:
    """Picks the source's version to import, and decides whether to take its record."""
    live = assembly.live
    live_knows = live is not None and live.knows_its_messages
    candidates = [
        offer
        for offer in assembly.offers
        if offer.has_content and (offer.knows_its_messages or not live_knows)
    ]
    for offer in candidates:
        comparison = _compare(offer, live)
        if comparison.replaces and _improves_on_rebuilt(offer, live, comparison, blobs):
            assembly.main, assembly.takes_record = offer, True
            assembly.keeps_rebuilt = live is not None and _keeps_rebuilt(offer, live)
            return
        is_later = live is not None and saved_at(offer.record) > saved_at(live.record)
        assembly.has_diverged |= comparison.relation is Relation.DIVERGED and is_later
    if live is None or not rebuilt.is_rebuilt(live.record):
        with_entry = (offer for offer in assembly.offers if offer.chat.is_indexed)
        assembly.main = next(iter(candidates), None) or (next(with_entry, None) if live else None)


def _keeps_rebuilt(offer: ChatOffer, live: ChatOffer) -> bool:
    """Returns True if the live chat has rebuilt messages that a source's version can't replace."""
    rebuilt_ids = set(map(records.message_id, filter(rebuilt.has_new_id, live.entries)))
    if not rebuilt_ids:
        return False
    sides = (offer.profile.chats, offer.chat, live.profile.chats, live.chat)
    return bool(rebuilt_ids - replaced_rebuilt_ids(*sides))


def _compare(offer: ChatOffer, live: ChatOffer | None) -> VersionComparison:
    """Compares a source's version of a chat with the live one, as `import` will."""
    if live is None or offer.chat.is_outside_editor:
        is_new = live is None or live.chat.state is State.DELETED
        return VersionComparison(Relation.CONTINUES if is_new else Relation.EQUALS)
    comparison = compare_with_destination(
        offer.profile.chats, offer.chat, live.profile.chats, live.chat
    )
    is_masked = offer.supply is not None and offer.supply.is_redacted
    if is_masked and not comparison.is_only_version:
        return VersionComparison(Relation.EQUALS)
    return comparison


def _improves_on_rebuilt(
    offer: ChatOffer, live: ChatOffer | None, comparison: VersionComparison, blobs: FirstOfDatabases
) -> bool:
    """Returns False for a version that lacks all that the live one was rebuilt for lack of."""
    if live is None or not rebuilt.is_rebuilt(live.record):
        return True
    if rebuilt.is_rebuilt(offer.record) or offer.chat.state is not State.ACTIVE:
        return False
    if comparison.is_only_version:
        return True
    if not rebuilt.is_rebuilt_title(live.chat.title):
        return _has_state(offer.record, blobs)
    names = filter(None, map(records.message_id, live.entries))
    return all(
        offer.quality(key) > RowQuality.REBUILT
        for key in (keys.MESSAGE.key(live.chat.id, name) for name in names)
        if live.quality(key) is RowQuality.REBUILT
    )


def _places(assembly: Assembly) -> list[ChatOffer]:
    """Returns every version of the chat, first the one that supplies its record."""
    return list(dict.fromkeys(filter(None, [assembly.base, assembly.live, *assembly.offers])))


def _choose_list(assembly: Assembly) -> None:
    """Takes the chosen record's list of messages, or else another's, or makes one from the rows."""
    base = assembly.base
    if base and base.knows_its_messages:
        assembly.entries = list(base.entries)
        return
    places = [offer for offer in _places(assembly) if not offer.chat.is_outside_editor]
    if listing := next((offer for offer in places if offer.entries), None):
        assembly.entries, assembly.is_new_list = list(listing.entries), True
        return
    lists = [(offer, offer.profile.chats.list_rows(offer.chat)[0]) for offer in places]
    times: dict[str, tuple[Json, float | None]] = {}
    for offer, entries in lists:
        for entry in entries:
            name = records.message_id(entry) or ""
            row = offer.row(keys.MESSAGE.key(assembly.chat_id, name))
            sent = parse_message(try_parse(row and row.value), "", name, Source(Path())).created_at
            times.setdefault(name, (entry, sent.timestamp() if sent else None))
    dated = list(times.values())
    if all(sent for _, sent in dated):
        dated.sort(key=lambda pair: pair[1] or 0)
    assembly.entries = [entry for entry, _ in dated]
    assembly.is_new_list = assembly.is_list_guessed = bool(dated)


def _choose_rows(assembly: Assembly, row_keys: Sequence[str]) -> None:
    """Notes for each key the first place that has its row in the best state, if any has it."""
    places = _places(assembly)
    for key in row_keys:
        best = RowQuality.ABSENT
        for offer in places:
            quality = offer.quality(key)
            if quality > best:
                best = quality
                assembly.holders[key] = offer, quality
            if best is RowQuality.SOUND:
                break


def _other_lost_rows(assembly: Assembly) -> list[str]:
    """Returns the keys of the checkpoints and the like that the chat names, and may have lost."""
    used = dict.fromkeys([assembly.base, *(offer for offer, _ in assembly.holders.values())])
    named: set[str] = set()
    for offer in filter(None, used):
        if not offer.chat.is_outside_editor:
            named |= offer.profile.chats.named_keys(offer.chat)
            if database := offer.profile.global_database:
                named.update(database.keys(DISK_KV, keys.CHECKPOINT.under(assembly.chat_id)))
    own = (key for key in named if keys.chat_of(key) == assembly.chat_id)
    return sorted(key for key in own if not keys.MESSAGE.has(key))


def _text_for(assembly: Assembly, *, adds_later: bool) -> RebuiltText | None:
    """Returns what the chat's longest transcript adds to the messages that survive."""
    file = max(_transcripts(assembly), key=lambda path: path.stat().st_size, default=None)
    if file is None:
        return None
    read = assembly.read_message
    return text_from_transcript(file, assembly.entries, read, adds_later=adds_later)


def _transcripts(assembly: Assembly) -> Iterator[Path]:
    """Yields the chat's transcripts in the live data and in the sources."""
    for offer in _places(assembly):
        yield from filter(Path.is_file, offer.chat.transcripts)
