"""Says when a chat was last used, from positive evidence only."""

from datetime import UTC, datetime
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.format import stores
from cursorkit.format.headers import states_update_time
from cursorkit.format.model import Conversation, Copy
from cursorkit.format.stores.cli import read_meta_file
from cursorkit.reporting import Warnings
from cursorkit.system.copying import pending_files, stamp


def last_use(profile: Profile, chat: Conversation) -> datetime | None:
    """Returns None if nothing tells. That a chat began long ago does not make it old."""
    times = [chat.updated_at]
    if chat.updated_at is None and not chat.reader:
        times += [message.created_at for message in profile.chats.messages(chat)]
        times += [] if chat.messages else [chat.created_at]
    for copy in chat.copies:
        if _may_be_later(chat, copy):
            times += map(_modified_at, (copy.file, *pending_files(copy.file)))
    return max(filter(None, times), default=None)


def _may_be_later(chat: Conversation, copy: Copy) -> bool:
    """Whether a copy may have turns that the chat's stated times know nothing of."""
    store = stores.file_store(copy.format)
    if store and not store.is_text:
        return not states_update_time(read_meta_file(copy.entry, Warnings()))
    fullest = chat.fullest
    return fullest is not chat and fullest.record is not None and fullest.record.file == copy.file


def _modified_at(file: Path) -> datetime | None:
    found = stamp(file)
    return datetime.fromtimestamp(found.modified_ns / 1e9, UTC) if found else None
