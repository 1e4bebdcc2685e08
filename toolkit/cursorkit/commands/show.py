"""One conversation with its messages."""

from collections.abc import Iterable
from dataclasses import dataclass

from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, ShownMessage, dialogue_of, shown_messages, summarise
from cursorkit.errors import UsageError
from cursorkit.secrets.redaction import Redactor, with_redactor
from cursorkit.text.wording import count


@dataclass(frozen=True)
class ShownChat:
    """A conversation. Its messages are read as they are taken, while the profile is open."""

    conversation: ChatSummary
    messages: Iterable[ShownMessage]


def show_chat(
    profile: Profile, chat: str, *, copy: int = 1, dialogue: bool = False, redact: bool = False
) -> ShownChat:
    """Read one conversation, by its id, the start of that, or words of its title.

    `copy` chooses among several, the fullest first. `dialogue` gives only what was said.
    """

    def show(redacted: Redactor) -> ShownChat:
        found = profile.catalog.find_chat(chat, loosely=True)
        versions = found.versions or [found]
        if not 1 <= copy <= len(versions):
            has = count(len(versions), "copy", "copies")
            raise UsageError(f"Chat {found.id} has {has}, so there is no copy {copy}.")
        version = versions[copy - 1]
        messages = (
            dialogue_of(profile.messages(version)) if dialogue else shown_messages(profile, version)
        )
        return ShownChat(redacted(summarise(version, profile.catalog)), map(redacted, messages))

    return with_redactor(profile, redact, show)
