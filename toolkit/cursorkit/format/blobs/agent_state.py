"""Reads a chat's messages from its agent state, a protobuf that cites blobs by hash.

Its context is what the model saw, with tool calls in full. After a summary, the earlier part of
that is in archives, or gone. Its turns are never summarised, and have the times.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from cursorkit.format.blobs import fetching
from cursorkit.format.blobs.fetching import BlobSource, EndlessStateError
from cursorkit.format.messages.parsing import parse_message
from cursorkit.format.messages.times import STEP_TIME, epoch_ms, parse_time
from cursorkit.format.model import Message, OpenDatabase, Source, StoredMessage
from cursorkit.text.jsontext import BadJsonError, Json, as_dict
from cursorkit.text.protobuf import Fields, NotProtobufError

USER_SHELL = "UserShell"
_AGENT_TURN, _SHELL_TURN = 1, 2
_REPLY, _CALL, _THINKING = 1, 2, 3
_DEEPEST = 8


class StepCall(NamedTuple):
    step: bytes
    """The digest of the step that holds it."""
    call: Fields
    prompt: str = ""


class TurnReader:
    def __init__(self, blobs: BlobSource, *, with_subagents: bool) -> None:
        """`with_subagents` gives a subagent's steps too, for a state that has no other of them."""
        self._blobs = blobs.afresh()
        self._with_subagents = with_subagents

    def messages(self, turn: bytes) -> Iterator[StoredMessage]:
        try:
            fields = self._blobs.fields(turn)
            agent, shell = fields.inner(_AGENT_TURN), fields.inner(_SHELL_TURN)
            if not (agent.data or shell.data):
                raise BadJsonError("its turn is of no known kind")
        except (BadJsonError, NotProtobufError) as error:
            yield self._gap(turn, error)
            return
        if shell.data:
            yield from self._guarded(shell.raw(1), partial(self._command, shell))
        if agent.raw(1):
            yield from self._guarded(agent.raw(1), self._prompt)
        for step in agent.all(2):
            yield from self._guarded(bytes(step), self._step)

    def calls(self, turn: bytes) -> Iterator[StepCall | BadJsonError]:
        try:
            agent = self._blobs.fields(turn).inner(_AGENT_TURN)
        except (BadJsonError, NotProtobufError) as error:
            yield BadJsonError(str(error))
            return
        said = next(self._guarded(agent.raw(1), self._prompt)).value
        prompt = said["content"] if isinstance(said, dict) else ""
        for digest in map(bytes, agent.all(2)):
            try:
                for step in self._steps(self._blobs.fields(digest)):
                    if _CALL in step:
                        yield StepCall(digest, call_of(step), prompt)
            except (BadJsonError, NotProtobufError) as error:
                yield BadJsonError(str(error))

    def _gap(self, digest: bytes, error: ValueError) -> StoredMessage:
        is_explained = isinstance(error, BadJsonError)
        cause = error if is_explained else BadJsonError(f"its blob is malformed: {error}")
        return StoredMessage(digest[:32].hex(), cause, self._blobs.source(digest))

    def _guarded(
        self, digest: bytes, read: Callable[[bytes], Iterator[Json]]
    ) -> Iterator[StoredMessage]:
        try:
            for value in read(digest):
                yield StoredMessage(digest.hex(), value, self._blobs.source(digest))
        except (BadJsonError, NotProtobufError) as error:
            yield self._gap(digest, error)

    def _prompt(self, digest: bytes) -> Iterator[Json]:
        message = self._blobs.fields(digest)
        text = self._blobs.text(message.raw(18)) if message.raw(18) else ""
        yield {"role": "user", "content": text or message.text(1)}

    def _command(self, turn: Fields, digest: bytes) -> Iterator[Json]:
        part: dict[str, Json] = {"type": "tool-call", "toolName": USER_SHELL}
        part["args"] = {"command": self._leaf(digest).text(1) or self._blobs.text(digest)}
        try:
            output = self._leaf(turn.raw(2))
            text = output.text(1) + output.text(2) if output.data else self._blobs.text(turn.raw(2))
            part["result"] = {
                "output": text,
                "exitCode": output.number(3) or (0 if output.data else None),
            }
        except BadJsonError as error:
            part["result"] = {"lost": str(error)}
        yield {"role": "user", "content": [part]}

    def _leaf(self, digest: bytes) -> Fields:
        """Empty if it is plain text."""
        message = Fields(self._blobs.data(digest), may_be_cut=True)
        return Fields() if message.flaw or not {*message} <= {1, 2} else message

    def _step(self, digest: bytes) -> Iterator[Json]:
        return map(self._value, self._steps(self._blobs.fields(digest)))

    def _steps(self, step: Fields, depth: int = 0) -> Iterator[Fields]:
        """The step as it was before any truncation, and then those of its subagent."""
        if depth > _DEEPEST:
            raise BadJsonError("its steps are nested too deep")
        call = step.inner(_CALL)
        if original := call.raw(fetching.TRUNCATED, 1):
            try:
                yield from self._steps(self._blobs.fields(original), depth + 1)
                return
            except BadJsonError:
                if not call.raw(fetching.TRUNCATED, 5):
                    raise
        yield step
        for inner in (
            call_of(step).inner(fetching.TASK, 2, 1).all(1) if self._with_subagents else ()
        ):
            yield from self._steps(Fields(inner), depth + 1)

    def _value(self, step: Fields) -> Json:
        if _CALL not in step:
            kind = min(step, default=_REPLY)
            name = {_REPLY: "text", _THINKING: "reasoning"}.get(kind, f"step {kind}")
            return {"role": "assistant", "content": [{"type": name, "text": step.text(kind, 1)}]}
        call = call_of(step)
        part = fetching.call_part(call, self._blobs.text)
        return {"role": "assistant", "content": [part], STEP_TIME: fetching.time_of(call)}


def call_of(step: Fields) -> Fields:
    """Empty if the step is no tool call."""
    call = step.inner(_CALL)
    return call.inner(fetching.TRUNCATED, 5) if call.raw(fetching.TRUNCATED, 5) else call


_CONTEXT, _TURNS, _WORKSPACES, _OLD_ARCHIVE, _ARCHIVES, _TIMINGS = 1, 8, 9, 11, 13, 14
_OLD_FILES, _FILES, _SUBAGENTS, _STARTED_AT, _STORED_SUBAGENTS = 12, 15, 16, 26, 31


def _parsed(stored: StoredMessage) -> Message:
    return parse_message(stored.value, "", stored.id, stored.source)


def _leniently(data: bytes | memoryview) -> Fields:
    return Fields(data, may_be_cut=True)


@dataclass
class _Outline:
    """What one pass over the turns tells."""

    prompts: int = 0
    calls: int = 0
    answers: int = 0
    gaps: int = 0
    last_prompt: str = ""
    call_times: dict[str | None, int] = field(default_factory=dict)
    commands: dict[int, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    """The turns in which the user ran one, by the number of prompts before them."""


class AgentState:
    def __init__(self, data: bytes, blobs: BlobSource, source: Source) -> None:
        self._fields, self._blobs, self._source = _leniently(data), blobs, source
        self.context = list(map(bytes, self._fields.all(_CONTEXT)))
        self.turns = list(map(bytes, self._fields.all(_TURNS)))
        archives = chain(self._fields.all(_OLD_ARCHIVE), self._fields.all(_ARCHIVES))
        self.archives = list(map(bytes, archives))
        self.flaw = self._fields.flaw and f"its state is cut off or malformed: {self._fields.flaw}"

    @classmethod
    def at(cls, root: bytes, blobs: BlobSource) -> "AgentState":
        """Raises `BadJsonError` if that blob is absent."""
        return cls(blobs.stored(root), blobs, blobs.source(root))

    def times(self) -> tuple[datetime | None, datetime | None]:
        """When the chat started, and the time of its latest turn."""
        timings = (parse_time(_leniently(each).number(2)) for each in self._fields.all(_TIMINGS))
        started = parse_time(self._fields.number(_STARTED_AT))
        return started, max(filter(None, timings), default=None)

    def workspaces(self) -> list[str]:
        return [bytes(each).decode(errors="replace") for each in self._fields.all(_WORKSPACES)]

    def blobs(self) -> BlobSource:
        return self._blobs.afresh()

    def files(self) -> Iterator[tuple[str, bytes, bytes]]:
        """Each edited file's path, and the digests of its first and its latest text, if kept."""
        for entry in map(_leniently, self._fields.all(_OLD_FILES)):
            yield entry.text(1), b"", entry.raw(2)
        for entry in map(_leniently, self._fields.all(_FILES)):
            texts = _leniently(entry.raw(2))
            yield entry.text(1), texts.raw(2), texts.raw(1)

    def calls(self) -> Iterator[StepCall | BadJsonError]:
        """The tool calls of its turns, as stored. An error stands for each part that is lost."""
        reader = self._turn_reader()
        try:
            for turn in self.turns:
                yield from reader.calls(turn)
        except EndlessStateError:
            yield BadJsonError("the rest only repeats itself")

    def subagents(self) -> Iterator[str]:
        entries = chain(self._fields.all(_SUBAGENTS), self._fields.all(_STORED_SUBAGENTS))
        return filter(None, (_leniently(each).text(1) for each in entries))

    def subagent(self, chat_id: str) -> "AgentState":
        """Raises `BadJsonError`."""
        for number in (_SUBAGENTS, _STORED_SUBAGENTS):
            for entry in map(_leniently, self._fields.all(number)):
                if entry.text(1) == chat_id:
                    held = entry.raw(2) if number == _SUBAGENTS else self._blobs.data(entry.raw(2))
                    return AgentState(_leniently(held).raw(1), self._blobs, self._source)
        raise BadJsonError("its state is absent")

    def messages(self) -> Iterator[StoredMessage]:
        """From the context, unless the turns have more."""
        try:
            yield from self._fuller() if self.turns else self._context()
        except EndlessStateError:
            yield StoredMessage(None, BadJsonError("the rest only repeats itself"), self._source)
        if self.flaw:
            yield StoredMessage(None, BadJsonError(self.flaw), self._source)

    def _fuller(self) -> Iterator[StoredMessage]:
        outline, prompts, after_turns, has_more = self._outline(), 0, None, False
        calls = gaps = 0
        for place, message in enumerate(map(_parsed, self._context())):
            has_more |= message.role == "assistant"
            calls += sum(not call.is_result for call in message.tool_calls)
            gaps += message.gap is not None
            if message.role == "user":
                prompts += 1
                if outline.last_prompt and outline.last_prompt in message.text:
                    after_turns = -1
                elif after_turns == -1:
                    after_turns = place
        has_less = calls < outline.calls or (outline.answers and not has_more)
        has_less = has_less or (gaps and prompts == outline.prompts and not outline.gaps)
        if prompts >= outline.prompts and (prompts or has_more) and not has_less:
            yield from self._with_times_and_commands(outline)
            return
        reader = self._turn_reader()
        for turn in self.turns:
            yield from reader.messages(turn)
        if after_turns and after_turns > 0:  # a prompt that has no turn yet
            yield from islice(self._context(), after_turns, None)

    def _turn_reader(self) -> TurnReader:
        return TurnReader(self._blobs, with_subagents=not any(self.subagents()))

    def _outline(self) -> _Outline:
        outline, reader = _Outline(), self._turn_reader()
        try:
            for turn in self.turns:
                for message in map(_parsed, reader.messages(turn)):
                    call = next(iter(message.tool_calls), None)
                    outline.gaps += message.gap is not None
                    outline.answers += message.role == "assistant"
                    outline.calls += bool(call and call.name != USER_SHELL)
                    if call and call.name == USER_SHELL:
                        outline.commands[outline.prompts].append(turn)
                    elif call and call.id and message.created_at:
                        outline.call_times[call.id] = epoch_ms(message.created_at)
                    elif message.role == "user":
                        outline.prompts, outline.last_prompt = outline.prompts + 1, message.text
        except EndlessStateError:
            pass  # it becomes a gap if the turns are what is read
        return outline

    def _with_times_and_commands(self, outline: _Outline) -> Iterator[StoredMessage]:
        reader, prompts = self._turn_reader(), 0
        for stored in self._context():
            message = _parsed(stored)
            if message.role == "user":
                for turn in outline.commands.pop(prompts, ()):
                    yield from reader.messages(turn)
                prompts += 1
            started = (outline.call_times.get(c.id) for c in message.tool_calls if not c.is_result)
            if time := min(filter(None, started), default=None):
                as_dict(stored.value)[STEP_TIME] = time
            yield stored
        for turn in chain.from_iterable(outline.commands.values()):
            yield from reader.messages(turn)

    def _context(self) -> Iterator[StoredMessage]:
        """The instructions that it begins with, what summaries replaced, and then the rest."""
        blobs, summaries, archived = (
            self._blobs.afresh(),
            set[bytes](),
            list[bytes | StoredMessage](),
        )
        for digest in dict.fromkeys(self.archives):
            try:
                archive = blobs.fields(digest)
                archived += map(bytes, archive.all(1))
                summaries.add(archive.raw(4))
            except BadJsonError as error:
                lost = BadJsonError(f"what a summary replaced is lost: {error}")
                archived.append(StoredMessage(digest[:32].hex(), lost, blobs.source(digest)))

        def read(digest: bytes | StoredMessage) -> StoredMessage:
            if isinstance(digest, StoredMessage):
                return digest
            try:
                value = blobs.message(digest)
                value |= {"role": "system"} if digest in summaries else {}
            except BadJsonError as error:
                value = error
            return StoredMessage(digest[:32].hex(), value, blobs.source(digest))

        opening: list[bytes] = []
        for digest in self.context if archived else ():
            if digest in summaries or _parsed(stored := read(digest)).role != "system":
                break
            opening.append(digest)
            yield stored
        shown = set(opening)
        yield from (read(e) for e in archived if isinstance(e, StoredMessage) or e not in shown)
        yield from map(read, self.context[len(opening) :])


OpenState = Callable[[OpenDatabase], AgentState | None]
