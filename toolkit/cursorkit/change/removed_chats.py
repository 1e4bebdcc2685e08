"""Reads from the journals which chats cursorkit has removed or rebuilt, and where they are kept."""

from dataclasses import dataclass, field
from pathlib import Path

from cursorkit.change.journal import list_journals
from cursorkit.change.plan.model import Removal
from cursorkit.sources.layout import Layout
from cursorkit.system.files import native_path


@dataclass
class ChatHistory:
    """Holds what the last operation on each chat did with it."""

    pruned: dict[str, Path | None] = field(default_factory=dict)
    """The chats that were pruned, each with its archive, or None if it was destroyed."""
    withdrawn: set[str] = field(default_factory=set)
    """The chats that were imported or copied, and that an undo has taken out again."""
    brought: set[str] = field(default_factory=set)
    """The chats that an operation brought in, and that no later one has taken out."""
    rebuilt: set[str] = field(default_factory=set)
    """The chats that a repair has at some time rebuilt from text."""
    archives: dict[Path, set[str]] = field(default_factory=dict)
    """Every archive that a prune wrote to, with the chats that went there."""


def read_chat_history(layout: Layout) -> ChatHistory:
    """Goes through the applied operations, oldest first, and notes what became of each chat."""
    history = ChatHistory()
    journals = [journal for journal in list_journals(layout) if journal.is_readable]
    repairs = {journal.id for journal in journals if journal.intent.restored}
    for journal in journals:
        intent = journal.intent
        archive = native_path(intent.archive) if intent.archive else None
        if archive:
            history.archives.setdefault(archive, set()).update(chat.id for chat in intent.chats)
        if not journal.is_applied:
            continue
        history.rebuilt.update(chat.id for chat in intent.restored if chat.rebuilt)
        for chat in intent.chats:
            history.pruned.pop(chat.id, None)
            history.withdrawn.discard(chat.id)
            if chat.arrival:
                history.brought.add(chat.id)
            if chat.removes is not Removal.CHAT:
                continue
            history.brought.discard(chat.id)
            if intent.undoes is None:
                history.pruned[chat.id] = archive
            elif intent.undoes not in repairs:  # after that, the chat is lost as it was before
                history.withdrawn.add(chat.id)
    return history
