"""Cuts a chat down to what was said."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cursorkit.chats.shown import ShownMessage
from cursorkit.format.model import Message, ToolCall
from cursorkit.format.tool_calls import UNSUCCESSFUL, Act, act_of, outcome_of, paths_of
from cursorkit.text.wording import count, some

_COUNTED = {
    Act.COMMAND: ("ran {}", "command", None),
    Act.READ: ("read {}", "file", None),
    Act.SEARCH: ("{}", "search", "searches"),
}
_NAMED = {Act.CHANGE: "edited", Act.DELETE: "deleted", Act.PROPOSE: "proposed code for"}
_LONGEST_NAME = 40


@dataclass
class _Run:
    """Tool calls with nothing said between them."""

    first: Message
    counts: Counter[Act] = field(default_factory=Counter)
    files: dict[Act, dict[str, None]] = field(default_factory=dict)
    failures: int = 0

    def add(self, call: ToolCall) -> None:
        act = act_of(call)
        has_failed = outcome_of(call, act)[0] in UNSUCCESSFUL
        self.failures += has_failed
        named = [pair for pair in paths_of(call, act) if pair[0] in _NAMED and not has_failed]
        for kind, path in named:
            self.add_file(kind, path)
        if not (named or call.is_result):
            self.counts[act if act in _COUNTED else Act.OTHER] += 1

    def add_file(self, act: Act, path: str) -> None:
        name = path.replace("\\", "/").rpartition("/")[2]
        self.files.setdefault(act, {})[name if len(name) <= _LONGEST_NAME else "a file"] = None

    def message(self) -> Iterator[ShownMessage]:
        parts = [
            form.format(count(self.counts[act], one, many))
            for act, (form, one, many) in _COUNTED.items()
            if self.counts[act]
        ]
        parts += [f"{_NAMED[act]} {some(names)}" for act, names in self.files.items()]
        if others := self.counts[Act.OTHER]:
            parts.append(count(others, "other tool call" if parts else "tool call"))
        line = ", ".join(parts) + f" ({self.failures:,} did not succeed)" * bool(self.failures)
        if line := line.strip():
            role = "user" if self.first.role == "user" else "assistant"
            yield _bare(self.first, role, actions=line[0].upper() + line[1:])


def _bare(message: Message, role: str, text: str = "", actions: str | None = None) -> ShownMessage:
    place = message.position + 1, message.id, role, message.created_at, message.model
    error, unknown = (None, []) if actions else (message.error, list(message.unknown))
    return ShownMessage(
        *place, text, "", [], [], message.gap, message.listed, "", error, unknown, actions
    )


def dialogue_of(messages: Iterable[Message]) -> Iterator[ShownMessage]:
    """Prompts and answers, with gaps and failed turns, which explain a missing answer."""
    run: _Run | None = None
    for message in messages:
        text = "" if message.role in ("system", "tool") else message.text.strip("\n")
        is_said = text.strip() or message.gap or message.error
        if run and (is_said or message.role == "user" or run.first.role == "user"):
            yield from run.message()
            run = None
        if is_said:
            yield _bare(message, message.role, text)
        code = [b.path for b in message.code_blocks if b.path and b.content.strip() not in text]
        if message.tool_calls or code:
            run = run or _Run(message)
            for call in message.tool_calls:
                run.add(call)
            for path in () if message.tool_calls else code:
                run.add_file(Act.PROPOSE, path)
    yield from run.message() if run else ()
