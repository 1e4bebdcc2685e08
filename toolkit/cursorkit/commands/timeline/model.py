"""What a timeline holds."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from cursorkit.chats.users import UNKNOWN
from cursorkit.format.approvals import Approval
from cursorkit.format.tool_calls import Outcome


class EventKind(StrEnum):
    """What happened. Events of one instant come in this order."""

    CHAT_CREATED = "chat-created"
    PROMPT = "prompt"
    STATEMENT = "statement"
    TOOL_CALL = "tool-call"
    FILE_EDIT = "file-edit"
    CONFIGURATION_CHANGED = "configuration-changed"
    CHAT_UPDATED = "chat-updated"


@dataclass(slots=True)
class Event:
    """One thing that happened, with the fields that Timesketch asks for. Every text is masked."""

    datetime: datetime
    timestamp_desc: str
    message: str
    kind: EventKind
    conversation_id: str
    """Empty for a configuration file."""
    message_id: str | None
    workspace: str | None
    tool: str | None
    outcome: Outcome | None
    file: str
    table: str | None
    key: str | None
    time_field: str
    approval: Approval | None = None
    recovered: str | None = None
    """For a row that `recover` found, its status there, such as `exact` or `doubtful`."""
    user: str = UNKNOWN
    host: str = UNKNOWN


@dataclass(frozen=True)
class EventCounts:
    """How many events there are of each kind."""

    dated: dict[str, int]
    undated: dict[str, int]
    """Of each kind, the events with no stored time. They are not in the timeline."""


@dataclass(frozen=True)
class Timeline:
    """Events in time order. They are read as they are taken, while the profile is open."""

    counts: EventCounts
    events: Iterable[Event]
