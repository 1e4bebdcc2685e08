"""Reads the actions of many chats at once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cursorkit.chats.actions import Action, actions_of, paired_actions
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format import keys, records
from cursorkit.format.messages import members_if_action, parse_message
from cursorkit.format.model import Conversation, Format, Message, Source
from cursorkit.format.tool_calls import Act
from cursorkit.sqlite.database import Row
from cursorkit.text.jsontext import BadJsonError, Json

_MOST_CHATS_READ_BY_KEY = 8


def read_actions(profile: Profile, chats: Mapping[str, Conversation]) -> Iterator[Action]:
    """In no particular order: message rows are read as they lie in the file, which is fastest."""
    by_table: dict[tuple[Path, str], dict[str, Conversation]] = defaultdict(dict)
    for chat in chats.values():
        if len(versions := chat.distinct_versions) > 1:
            yield from _once_each(paired_actions(_messages(profile, each)) for each in versions)
        elif chat.row_store and _has_only_rows(profile, chat):
            by_table[chat.row_store.file, chat.row_store.table or ""][chat.id] = chat
        elif chat.messages:
            yield from paired_actions(_messages(profile, chat))
    for (file, table), wanted in by_table.items():
        try:
            yield from _from_rows(profile, file, table, wanted)
        except UnreadableError as error:
            profile.warnings.add_unreadable(file, str(error))


def _once_each(copies: Iterable[list[Action]]) -> Iterator[Action]:
    """What several copies of a chat record was done once."""
    earlier: Counter[object] = Counter()
    for actions in copies:
        seen: Counter[object] = Counter()
        for action in actions:
            names = tuple(path.replace("\\", "/").rpartition("/")[2] for _, path in action.paths)
            deed = action.act, action.text, () if action.act is Act.PROMPT else names
            seen[deed] += 1
            if seen[deed] > earlier[deed]:
                yield action
        earlier |= seen


def _has_only_rows(profile: Profile, chat: Conversation) -> bool:
    """With fewer rows than its list names, the slow way is taken, which names the gaps."""
    if (
        chat.format not in (Format.MESSAGE_ROWS, Format.PAGED)
        or chat.listed_messages > chat.messages
    ):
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


def _from_rows(
    profile: Profile, file: Path, table: str, chats: Mapping[str, Conversation]
) -> Iterator[Action]:
    database = profile.reader.open(file)
    rows: Iterable[Row] = database.scan(table, keys.MESSAGE.prefix)
    if len(chats) <= _MOST_CHATS_READ_BY_KEY:
        named = (
            k for c in sorted(chats) for k in database.keys_as_written(table, keys.MESSAGE.under(c))
        )
        rows = filter(None, (database.get(table, key) for key in named))
    total, done = sum(chat.messages for chat in chats.values()), 0
    for row in rows:
        _, chat_id, name = keys.parse(row.key)
        if chat_id not in chats or row.is_null:
            continue
        done += 1
        if not done & 0xFF:
            profile.progress("Reading messages", done, total)
        source = Source(file, table, row.key)
        try:
            if (value := members_if_action(row.data())) is not None:
                message = parse_message(value, chats[chat_id].id, name, source)
                if message.unknown:
                    profile.chats.note_unknown(message.unknown)
                yield from actions_of(message, value)
        except BadJsonError as error:
            profile.warnings.add(f"Skipped {source}: {error}.")
