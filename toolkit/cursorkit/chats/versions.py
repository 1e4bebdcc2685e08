"""Tells which of two copies of a chat is the newer."""

from collections.abc import Iterator
from enum import Enum, auto

from cursorkit.chats.store import ChatStore
from cursorkit.format.headers import saved_at
from cursorkit.format.messages import parse_message
from cursorkit.format.model import Conversation, Format, State
from cursorkit.format.records import message_identity


class VersionComparison(Enum):
    """How the source's copy of a chat compares with the destination's."""

    ONLY_COPY = auto()
    """The destination has no list of its messages, though it may have rows of them."""
    NEWER = auto()
    SAME_AGE = auto()
    OLDER = auto()
    DIVERGED = auto()

    @property
    def replaces(self) -> bool:
        return self in (VersionComparison.ONLY_COPY, VersionComparison.NEWER)

    @property
    def is_behind(self) -> bool:
        return self in (VersionComparison.OLDER, VersionComparison.DIVERGED)


Said = dict[str, str | None]
"""The text of each message that a chat lists, by its id. None where it is lost."""


def said_in(store: ChatStore, chat: Conversation) -> Said:
    said: Said = {}
    for place, each in enumerate(store.stored_messages(chat)):
        if each.listed:
            message = parse_message(each.value, chat.id, each.id, each.source)
            name = str(place) if chat.reader else each.id or message_identity(each.value, place)
            said[name] = None if message.gap else message.text
    return said


def beyond(said: Said, other: Said) -> Iterator[str]:
    """The messages that `other` lacks, or has in other words. An answer may have grown there."""
    for name, text in said.items():
        theirs = other.get(name)
        if name not in other or not (theirs is None or theirs.startswith(text or "")):
            yield name


def holds(whole: Said, part: Said) -> bool:
    return next(beyond(part, whole), None) is None


def compare_versions(
    source: ChatStore, chat: Conversation, destination: ChatStore, present: Conversation | None
) -> VersionComparison:
    are_files = present is not None and chat.format is present.format is Format.CLI
    if present is None or present.record is None or not (present.record.table or are_files):
        return VersionComparison.ONLY_COPY
    if chat.state is not State.ACTIVE:
        return VersionComparison.SAME_AGE
    if not (are_files or destination.message_ids(present)):
        return VersionComparison.ONLY_COPY
    if not (are_files or source.message_ids(chat)):
        return VersionComparison.SAME_AGE
    ours, theirs = said_in(destination, present), said_in(source, chat)
    # The record's own time: an index entry may be newer than the content that survived.
    their_time, our_time = saved_at(source.record(chat)), saved_at(destination.record(present))
    has_more = not holds(ours, theirs) or their_time > our_time
    if not holds(theirs, ours):
        return VersionComparison.DIVERGED if has_more else VersionComparison.OLDER
    if their_time < our_time:
        return VersionComparison.OLDER
    return VersionComparison.NEWER if has_more else VersionComparison.SAME_AGE
