"""Implements `show`, which reads one conversation with its messages."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import (
    Abridgement,
    ChatSummary,
    ShownMessage,
    messages_to_show,
    summarise,
)
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.model import State
from cursorkit.rescue.archived_chats import archives_with_pruned_chats, how_to_bring_back
from cursorkit.secrets.redaction import redacting
from cursorkit.text.wording import count


@dataclass(frozen=True)
class ShownChat:
    """Holds one conversation. Its messages are read lazily, so the profile must still be open."""

    conversation: ChatSummary
    messages: Iterable[ShownMessage]
    archived: str | None = None
    """For a pruned chat, the archive that it is read from and the command that brings it back."""
    abridgement: Abridgement | None = None
    """With `tail`, how many messages are left out, and the files that the chat touched."""


def show_chat(
    profile: Profile,
    chat: str,
    *,
    copy: int = 1,
    dialogue: bool = False,
    tail: int | None = None,
    redact: bool = False,
    rules: str | os.PathLike[str] | None = None,
) -> ShownChat:
    """Reads one conversation, named by its id, a prefix of its id, words of its title, or `last`.

    `copy` chooses among the chat's stored copies, of which 1 is the fullest. `dialogue` gives only
    what the user and the assistant said. `tail` gives only the first prompt and so many of the last
    messages. A chat that was pruned is read from its archive.
    """
    holder, name = _find_in_archive(profile, chat) or (profile, chat)
    with redacting(profile, redact, rules, also=[holder]) as redactor:
        conversation = holder.catalog.find_chat(name)
        versions = conversation.versions or [conversation]
        if not 1 <= copy <= len(versions):
            copies = count(len(versions), "copy", "copies")
            raise UsageError(f"Chat {conversation.id} has {copies}, so there is no copy {copy}.")
        version = versions[copy - 1]
        messages, abridgement = messages_to_show(holder, version, dialogue=dialogue, tail=tail)
        summary = redactor(summarise(version, holder.catalog))
        archived = None if holder is profile else how_to_bring_back(profile, holder, name)
        return ShownChat(summary, map(redactor, messages), archived, redactor(abridgement))


def _find_in_archive(profile: Profile, name: str) -> tuple[Profile, str] | None:
    """Returns the archive and id of the pruned chat that a name fits, unless a live one fits it."""
    with suppress(CursorkitError):
        present = profile.catalog.find_chat(name)
        if present.state is not State.DELETED:
            return None
        name = present.id
    for archive, chat_ids in archives_with_pruned_chats(profile):
        chats = {chat_id: archive.catalog.conversations[chat_id] for chat_id in chat_ids}
        with suppress(CursorkitError):
            pruned = replace(archive.catalog, conversations=chats)
            return archive, pruned.find_chat(name).id
    return None
