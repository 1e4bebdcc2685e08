"""Summarises one copy of a chat in a single pass: its counts, its times and its texts' hashes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from cursorkit.format.messages.parsing import parse_message, title_from
from cursorkit.format.messages.tool_calls import command_of
from cursorkit.format.model import Conversation, Message, NotUnderstood, Source, StoredMessage

_SourcedTime = tuple[datetime, Source, str | None]
"""A time, with the row and the member that it was read from."""


def _fingerprint(text: str) -> int:
    """Hashes a text, ignoring its whitespace. The hash is valid only within this process."""
    return hash("".join(text.split()))


@dataclass
class MessageTotals:
    """Accumulates the counts, times, title and text fingerprints of a chat's messages."""

    messages: int = 0
    gaps: int = 0
    first_gap: str | None = None
    title: str | None = None
    earliest: _SourcedTime | None = None
    latest: datetime | None = None
    prompts: list[int] = field(default_factory=list)
    """A fingerprint of each prompt. Every kind of copy has the prompts."""
    said: list[int] = field(default_factory=list)
    """A fingerprint of each prompt, answer and command."""
    unknown: Counter[str] = field(default_factory=Counter)
    """How often each thing occurs that cursorkit does not understand."""

    def add(self, stored: Iterable[StoredMessage]) -> "MessageTotals":
        """Parses stored messages and adds them to the totals. Returns the totals."""
        for message_id, value, source, _ in stored:
            if isinstance(value, NotUnderstood):
                self.unknown[str(value)] += 1
            else:
                self._add_message(parse_message(value, "", message_id, source))
        return self

    def _add_message(self, message: Message) -> None:
        """Adds one parsed message, or one gap, to the totals."""
        if message.gap:
            self.gaps += 1
            self.first_gap = self.first_gap or message.gap
            return
        self.messages += 1
        self.unknown.update(message.unknown)
        if time := message.created_at:
            if self.earliest is None or time < self.earliest[0]:
                self.earliest = (time, message.source, message.time_field)
            if self.latest is None or time > self.latest:
                self.latest = time
        if message.role == "user" and message.text:
            self.title = self.title or title_from(message.text)
            self.prompts.append(_fingerprint(message.text))
        if message.role in ("user", "assistant") and message.text:
            self.said.append(_fingerprint(message.text))
        for call in message.tool_calls:
            if command := command_of(call):
                self.said.append(_fingerprint(command))

    def describe(self, chat: Conversation) -> None:
        """Updates a chat's times from its messages, and gives it a title if it has none."""
        if self.earliest and self.latest:
            chat.note_start(*self.earliest)
            chat.note_activity(self.latest)
        if self.title and not chat.title:
            chat.title = self.title
            chat.is_named = False
