"""What `prune --json` prints."""

from dataclasses import dataclass, field

from cursorkit.change.plan import Plan, Removal
from cursorkit.change.preview import Preview
from cursorkit.chats.space import Space
from cursorkit.commands.prune.planner import PruningAdvice, Saving


@dataclass
class Pruning(Preview):
    """What a prune will do, or has done."""

    removed: list[str] = field(default_factory=list)
    bytes_before: int = 0
    bytes_after: int = 0
    """Of the global database and its WAL. An estimate, unless `applied`."""
    space: Space | None = None
    choices: list[Saving] = field(default_factory=list)
    """These two are given by a bare `prune`."""


def pruning_of(plan: Plan, preview: Preview) -> Pruning:
    intent = plan.intent
    removed = [chat.id for chat in intent.chats if chat.removes is Removal.CHAT]
    return Pruning(
        **vars(preview),
        removed=removed,
        bytes_before=intent.bytes_before or 0,
        bytes_after=intent.bytes_after or 0,
    )


def no_pruning(advice: PruningAdvice) -> Pruning:
    notes, size = [advice.doubt] if advice.doubt else [], advice.space.database_bytes
    nothing = Preview([], notes, [], [], 0, 0, [], [], [], None)
    return Pruning(
        **vars(nothing),
        bytes_before=size,
        bytes_after=size,
        space=advice.space,
        choices=advice.choices,
    )
