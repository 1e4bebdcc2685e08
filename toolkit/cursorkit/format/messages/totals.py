"""One pass over a copy of a chat: how much it has, from when, and what was said in it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from cursorkit.format.messages.parsing import parse_message, title_from
from cursorkit.format.messages.tool_calls import command_of
from cursorkit.format.model import Conversation, Message, NotUnderstood, Source, StoredMessage

Moment = tuple[datetime, Source, str | None]


def _fingerprint(text: str) -> int:
    return hash("".join(text.split()))


@dataclass
class MessageTotals:
    messages: int = 0
    gaps: int = 0
    first_gap: str | None = None
    title: str | None = None
    earliest: Moment | None = None
    latest: datetime | None = None
    prompts: list[int] = field(default_factory=list)
    """A fingerprint of each. Every kind of copy has these."""
    said: list[int] = field(default_factory=list)
    """The same of each prompt, answer and command."""
    unknown: Counter[str] = field(default_factory=Counter)

    def add(self, stored: Iterable[StoredMessage]) -> "MessageTotals":
        for name, value, source, _ in stored:
            if isinstance(value, NotUnderstood):
                self.unknown[str(value)] += 1
            else:
                self._add(parse_message(value, "", name, source))
        return self

    def _add(self, message: Message) -> None:
        if message.gap:
            self.gaps, self.first_gap = self.gaps + 1, self.first_gap or message.gap
            return
        self.messages += 1
        self.unknown.update(message.unknown)
        if time := message.created_at:
            moment = time, message.source, message.time_field
            self.earliest = min(self.earliest or moment, moment, key=lambda each: each[0])
            self.latest = max(self.latest or time, time)
        if message.role == "user" and message.text:
            self.title = self.title or title_from(message.text)
            self.prompts.append(_fingerprint(message.text))
        texts = [message.text] if message.role in ("user", "assistant") else []
        self.said += map(_fingerprint, filter(None, [*texts, *map(command_of, message.tool_calls)]))

    def describe(self, chat: Conversation) -> None:
        """Give the chat the times, and if it has none the title."""
        if self.earliest and self.latest:
            chat.note_start(*self.earliest)
            chat.note_activity(self.latest)
        if self.title and not chat.title:
            chat.title, chat.is_named = self.title, False
