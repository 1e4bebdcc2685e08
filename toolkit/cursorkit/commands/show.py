"""Implements `show`, which reads one conversation with its messages."""

from collections.abc import Iterable
from dataclasses import dataclass

from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, ShownMessage, dialogue_of, shown_messages, summarise
from cursorkit.errors import UsageError
from cursorkit.secrets.redaction import Redactor, with_redactor
from cursorkit.text.wording import count


@dataclass(frozen=True)
class ShownChat:
    """Holds one conversation. Its messages are read lazily, so the profile must still be open."""

    conversation: ChatSummary
    messages: Iterable[ShownMessage]


def show_chat(
    profile: Profile, chat: str, *, copy: int = 1, dialogue: bool = False, redact: bool = False
) -> ShownChat:
    """Reads one conversation, named by its id, a prefix of its id, or words of its title.

    `copy` chooses among the chat's stored copies, of which 1 is the fullest. `dialogue` gives only
    what the user and the assistant said.
    """

    def show(redactor: Redactor) -> ShownChat:
        """Finds the chosen copy of the chat, and passes it through the redactor."""
        conversation = profile.catalog.find_chat(chat, loosely=True)
        versions = conversation.versions or [conversation]
        if not 1 <= copy <= len(versions):
            copies = count(len(versions), "copy", "copies")
            raise UsageError(f"Chat {conversation.id} has {copies}, so there is no copy {copy}.")
        version = versions[copy - 1]
        messages = (
            dialogue_of(profile.messages(version)) if dialogue else shown_messages(profile, version)
        )
        summary = redactor(summarise(version, profile.catalog))
        return ShownChat(summary, map(redactor, messages))

    return with_redactor(profile, redact, show)
