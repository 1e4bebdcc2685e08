"""Tells which of two copies of a chat is the newer."""

from enum import Enum, auto

from cursorkit.chats.store import ChatStore
from cursorkit.format.headers import saved_at
from cursorkit.format.model import Conversation, State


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


def compare_versions(
    source: ChatStore, chat: Conversation, destination: ChatStore, present: Conversation | None
) -> VersionComparison:
    if present is None or present.record is None or not present.record.table:
        return VersionComparison.ONLY_COPY
    if chat.state is not State.ACTIVE:
        return VersionComparison.SAME_AGE
    if not (ours := destination.message_ids(present)):
        return VersionComparison.ONLY_COPY
    if not (theirs := source.message_ids(chat)):
        return VersionComparison.SAME_AGE
    # The record's own time: an index entry may be newer than the content that survived.
    their_time, our_time = saved_at(source.record(chat)), saved_at(destination.record(present))
    if ours - theirs:
        return (
            VersionComparison.DIVERGED
            if theirs - ours or their_time > our_time
            else VersionComparison.OLDER
        )
    if their_time < our_time:
        return VersionComparison.OLDER
    return (
        VersionComparison.NEWER
        if theirs - ours or their_time > our_time
        else VersionComparison.SAME_AGE
    )
