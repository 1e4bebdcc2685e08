"""Keeps what cursorkit remembers about a data directory besides its journals.

That is the archives that it wrote, what it has searched for lost chats, and the chats that the
user has declined. The file holds ids, paths and counts, and none of a chat's text.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path

import msgspec

from cursorkit.change.state_directory import journals_directory
from cursorkit.chats.losses import is_intact
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError, explain_os_error
from cursorkit.format.messages.times import epoch_ms
from cursorkit.format.model import Conversation, State
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sources.versioned import parse_versioned
from cursorkit.system import disk
from cursorkit.system.copying import stamp
from cursorkit.text.jsontext import dumps, to_bytes

_FORMAT = "cursorkit-memory"
_VERSION = 1
_NAME = "memory.json"


@dataclass
class Memory:
    """Holds what is remembered, or what is to be added to that."""

    archives: dict[str, dict[str, int]] = field(default_factory=dict)
    """By archive, the chats that this data gave it, each with its last use in milliseconds."""
    salvaged_files: dict[str, dict[str, int]] = field(default_factory=dict)
    """By `file_signature`, the chats that a damaged file was found to hold, in the same form."""
    searched_chats: dict[str, int] = field(default_factory=dict)
    """By chat, how many messages it still lacked once a repair had tried every source."""
    secured_chats: dict[str, int] = field(default_factory=dict)
    """By chat, how many messages it lacked when what the free pages had of it was kept."""
    declined: dict[str, bool] = field(default_factory=dict)
    """By chat, whether the user has given it up."""
    deleted: dict[str, bool] = field(default_factory=dict)
    """By chat, whether the user had deleted it. The sign of that is lost with the database."""
    declined_moves: dict[str, bool] = field(default_factory=dict)
    """By `move_name`, the moves that `protect` had left waiting, and that the user cancelled."""
    suggested: dict[str, bool] = field(default_factory=dict)
    """The commands that the user has been told of, so that each is suggested only once."""


def move_name(old_uri: str, new_uri: str) -> str:
    """Returns the name by which a move from one folder to another is remembered."""
    return f"{old_uri} {new_uri}"


def last_use_ms(chat: Conversation) -> int:
    """Returns when a chat was last saved, in milliseconds, or 0 if that is not known."""
    return epoch_ms(chat.saved_at) if chat.saved_at else 0


def file_signature(path: Path) -> str:
    """Returns a name for a file's present state, which changes if the file is written to."""
    found = stamp(path)
    return f"{path}:{found.size}:{found.modified_ns}" if found else str(path)


def recall(layout: Layout, warnings: Warnings) -> Memory:
    """Reads what is remembered about a data directory. A damaged file is a warning."""
    file = journals_directory(layout) / _NAME
    try:
        return parse_versioned(file, file.read_bytes(), Memory, _FORMAT, _VERSION)
    except (FileNotFoundError, NotADirectoryError):
        return Memory()
    except (OSError, ValueError) as error:
        cause = explain_os_error(error) if isinstance(error, OSError) else error
        warnings.add_unreadable(
            file,
            f"Your archives were not checked, since {file} can't be read: {cause}. Run "
            "`cursorkit archive` into each of them again, or give one to "
            "`cursorkit repair --from`.",
        )
        return Memory()


def remember(layout: Layout, learned: Memory, warnings: Warnings) -> None:
    """Adds to what is remembered. A failure is only a warning, as the work itself is done."""
    try:
        known = recall(layout, Warnings())
    except CursorkitError as error:  # a later release has written the file
        warnings.add(str(error))
        return
    merged = {
        kind.name: getattr(known, kind.name) | getattr(learned, kind.name)
        for kind in fields(Memory)
    }
    for root, chats in learned.archives.items():
        # An archive keeps its own version of a chat that has gone back in time.
        earlier = known.archives.get(root, {})
        latest = {chat_id: max(used, earlier.get(chat_id, 0)) for chat_id, used in chats.items()}
        merged["archives"][root] = earlier | latest
    if merged == msgspec.to_builtins(known):
        return
    file = journals_directory(layout) / _NAME
    try:
        disk.make_private_directories(file.parent)
        with disk.atomic_write(file, private=True) as written:
            document = {"format": _FORMAT, "version": _VERSION, **merged}
            written.temporary.write_bytes(to_bytes(dumps(document)))
    except OSError as error:
        warnings.add(f"`cursorkit doctor` won't know of this: {explain_os_error(error, file)}")


def remember_archive(profile: Profile, root: Path, chats: Iterable[Conversation]) -> None:
    """Remembers that an archive holds these chats, and which of its chats were deleted since.

    Nothing is remembered of data that is only a copy to examine.
    """
    layout = profile.layout
    if layout.user_directory is None or layout.is_frozen or layout.is_evidence:
        return
    in_editor = (chat for chat in chats if is_intact(chat) and not chat.is_outside_editor)
    learned = Memory(archives={os.fspath(root): {chat.id: last_use_ms(chat) for chat in in_editor}})
    known = _recall_quietly(layout)
    archived_ids = {chat_id for chat_ids in known.archives.values() for chat_id in chat_ids}
    for chat in profile.catalog.conversations.values():
        if chat.state is State.DELETED and chat.id in archived_ids:
            learned.deleted[chat.id] = True
        elif known.deleted.get(chat.id) and is_intact(chat):
            learned.deleted[chat.id] = False
    remember(layout, learned, profile.warnings)


def _recall_quietly(layout: Layout) -> Memory:
    """Reads what is remembered, or gives an empty memory if that fails for any reason."""
    with suppress(CursorkitError):
        return recall(layout, Warnings())
    return Memory()
