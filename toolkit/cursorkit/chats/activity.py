"""Reads the actions of many chats at once."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cursorkit.chats.actions import Action, actions_of, paired_actions
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format import keys, records, stores
from cursorkit.format.messages import members_if_action, parse_message
from cursorkit.format.model import Conversation, Format, Message, Source
from cursorkit.format.requests import OutboundKind
from cursorkit.format.tool_calls import Act
from cursorkit.reporting import Warnings
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import Rowids, map_items, map_parts
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import BadJsonError, Json

_MOST_CHATS_READ_BY_KEY = 8
_FIRST_CD = re.compile(r"\A\s*cd [^&;\n]+&&")


def read_actions(
    profile: Profile, chats: Mapping[str, Conversation], *, statements: bool = False
) -> Iterator[Action]:
    """In no particular order. A command, fetch or search that only a transcript has comes last.

    `statements` adds what the agent said.
    """
    deeds: Counter[tuple[str, int]] = Counter()
    for action in _stored_actions(profile, chats, statements):
        if deed := _deed_of(action):
            deeds[deed] += 1
        yield action
    for chat in chats.values():
        read = {each.record.file for each in chat.distinct_versions if each.record}
        for file in (each for each in chat.transcripts if each not in read):
            source, reader = Source(file), partial(stores.TRANSCRIPTS.read, file)
            copy = Conversation(chat.id, record=source, reader=reader)
            seen: Counter[tuple[str, int]] = Counter()
            for action in paired_actions(_messages(profile, copy)):
                if deed := _deed_of(action):
                    seen[deed] += 1
                    if seen[deed] > deeds[deed]:
                        deeds[deed] += 1
                        yield action


def _deed_of(action: Action) -> tuple[str, int] | None:
    """For the calls that every store spells alike."""
    if action.act is Act.COMMAND:
        # Cursor may store a command without the `cd` that the model put before it.
        return action.chat_id, hash(_FIRST_CD.sub("", action.text or "").strip())
    if action.request and action.request.kind is not OutboundKind.MCP:
        return action.chat_id, hash(action.request[:2])
    return None


def _stored_actions(
    profile: Profile, chats: Mapping[str, Conversation], statements: bool
) -> Iterator[Action]:
    """Message rows are read as they lie in the file, which is fastest."""
    by_table: dict[tuple[Path, str], dict[str, Conversation]] = defaultdict(dict)
    paired = partial(paired_actions, statements=statements)
    for chat in chats.values():
        if len(versions := chat.distinct_versions) > 1:
            yield from _once_each(paired(_messages(profile, each)) for each in versions)
        elif chat.row_store and _has_only_rows(profile, chat):
            by_table[chat.row_store.file, chat.row_store.table or ""][chat.id] = chat
        elif profile.catalog.quick_count(chat):
            yield from paired(_messages(profile, chat))
    for (file, table), wanted in by_table.items():
        try:
            yield from _from_rows(profile, file, table, wanted, statements)
        except UnreadableError as error:
            profile.warnings.add_unreadable(file, str(error))


def _once_each(copies: Iterable[list[Action]]) -> Iterator[Action]:
    """What several copies of a chat record was done once."""
    earlier: Counter[object] = Counter()
    for actions in copies:
        seen: Counter[object] = Counter()
        for action in actions:
            names = tuple(path.replace("\\", "/").rpartition("/")[2] for _, path in action.paths)
            is_web = action.request and action.request.kind is not OutboundKind.MCP
            text = action.request.target if action.request and is_web else action.text
            deed = action.act, text, () if action.act is Act.PROMPT else names
            seen[deed] += 1
            if seen[deed] > earlier[deed]:
                yield action
        earlier |= seen


def _has_only_rows(profile: Profile, chat: Conversation) -> bool:
    """With fewer rows than its list names, the slow way is taken, which names the gaps."""
    if chat.format not in (
        Format.MESSAGE_ROWS,
        Format.PAGED,
    ) or chat.listed_messages > profile.catalog.quick_count(chat):
        return False
    with suppress(UnreadableError):
        return not records.held_messages(profile.chats.record(chat))
    return True


def _messages(profile: Profile, chat: Conversation) -> Iterator[tuple[Message, Json]]:
    for name, value, source, _ in profile.chats.stored_messages(chat):
        if isinstance(value, BadJsonError):
            profile.warnings.add(f"Skipped {source}: {value}.")
        else:
            message = parse_message(value, chat.id, name, source)
            profile.chats.note_unknown(message.unknown)
            yield message, value


@dataclass
class _Batch:
    actions: list[Action] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)
    warnings: Warnings = field(default_factory=Warnings)


def _from_rows(
    profile: Profile, file: Path, table: str, chats: Mapping[str, Conversation], statements: bool
) -> Iterator[Action]:
    database, label = profile.reader.open(file), "Reading messages"
    if len(chats) <= max(_MOST_CHATS_READ_BY_KEY, len(profile.catalog.conversations) // 10):
        read = partial(_of_chat, table, statements)
        batches = map_items(database, read, sorted(chats), label, profile.progress)
    else:
        scan = partial(_of_part, table, statements, set(chats))
        batches = map_parts(database, table, scan, label, profile.progress)
    for batch in batches:
        profile.chats.note_unknown(sorted(batch.unknown))
        profile.warnings.update(batch.warnings)
        yield from batch.actions


def _of_chat(table: str, statements: bool, database: Database, chat_id: str) -> _Batch:
    batch = _Batch()
    try:
        written = database.keys_as_written(table, keys.MESSAGE.under(chat_id))
        rows = filter(None, (database.get(table, key) for key in written))
        _add_actions(batch, rows, Source(database.path, table), {chat_id}, statements)
    except UnreadableError as error:
        batch.warnings.add_unreadable(database.path, str(error))
    return batch


def _of_part(
    table: str, statements: bool, chats: set[str], database: Database, rowids: Rowids
) -> _Batch:
    batch = _Batch()
    rows = database.scan_past_damage(table, keys.MESSAGE.prefix, rowids, batch.warnings)
    _add_actions(batch, rows, Source(database.path, table), chats, statements)
    return batch


def _add_actions(
    batch: _Batch, rows: Iterable[Row], place: Source, chats: set[str], statements: bool
) -> None:
    for row in rows:
        _, chat_id, name = keys.parse(row.key)
        if chat_id not in chats:
            continue
        source = Source(place.file, place.table, row.key)
        try:
            value = members_if_action(row.data())
            value = row.json() if value is None and statements else value
            if value is not None:
                message = parse_message(value, chat_id, name, source)
                batch.unknown.update(message.unknown)
                batch.actions += actions_of(message, value, statements=statements)
        except BadJsonError as error:
            batch.warnings.add(f"Skipped {source}: {error}.")
