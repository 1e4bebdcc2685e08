"""Reads a chat's messages from its agent state, a protobuf that cites blobs by hash.

A state holds the chat twice. Its context is the list of messages that the model saw, with tool
calls in full. After a summary, the earlier part of the context is in archives, or gone. Its turns
are never summarised, and have the times. A turn is either a prompt with the agent's steps in answer
to it, or a shell command that the user ran.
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
"""The tool name that is given to a shell command which the user ran."""
_MAX_STEP_DEPTH = 8

# The fields of a state.
CONTEXT, TURNS, WORKSPACES, _OLD_ARCHIVE, _ARCHIVES, _TIMINGS = 1, 8, 9, 11, 13, 14
_OLD_FILES, _FILES, _SUBAGENTS, _STARTED_AT, _STORED_SUBAGENTS = 12, 15, 16, 26, 31
# The fields of a turn, and those of its two kinds.
_AGENT_TURN, _SHELL_TURN = 1, 2
_PROMPT, _STEPS = 1, 2
_COMMAND, _OUTPUT = 1, 2
# The fields of a prompt: its text, or the digest of a blob with its text.
_PROMPT_TEXT, _PROMPT_BLOB = 1, 18
# The fields of a step.
_REPLY, _CALL, _THINKING = 1, 2, 3
# The fields of a truncated call: the digest of the original step, and the call itself inline.
_ORIGINAL_STEP, _INLINE_CALL = 1, 5
# The fields of an archive: the digests of the messages that a summary replaced, and of the summary.
_REPLACED_MESSAGES, _SUMMARY = 1, 4


class StepCall(NamedTuple):
    """Holds one protobuf tool call from a turn, with the prompt that began the turn."""

    step: bytes
    """The digest of the step that holds the call."""
    call: Fields
    prompt: str = ""


class TurnReader:
    """Reads the messages and tool calls in the turns of an agent state."""

    def __init__(self, blobs: BlobSource, *, with_subagents: bool) -> None:
        """Takes `with_subagents` to include subagents' steps, if the state has no other copy."""
        self._blobs = blobs.afresh()
        self._with_subagents = with_subagents

    def messages(self, turn: bytes) -> Iterator[StoredMessage]:
        """Yields the messages of the turn with this digest, and a gap for each unreadable part."""
        try:
            fields = self._blobs.fields(turn)
            agent = fields.inner(_AGENT_TURN)
            shell = fields.inner(_SHELL_TURN)
            if not (agent.data or shell.data):
                raise BadJsonError("its turn is of no known kind")
        except (BadJsonError, NotProtobufError) as error:
            yield self._gap(turn, error)
            return
        if shell.data:
            yield from self._read_or_gap(shell.raw(_COMMAND), partial(self._read_command, shell))
        if agent.raw(_PROMPT):
            yield from self._read_or_gap(agent.raw(_PROMPT), self._read_prompt)
        for step in agent.all(_STEPS):
            yield from self._read_or_gap(bytes(step), self._read_step)

    def calls(self, turn: bytes) -> Iterator[StepCall | BadJsonError]:
        """Yields the tool calls of the turn with this digest, and an error for each lost part."""
        try:
            agent = self._blobs.fields(turn).inner(_AGENT_TURN)
        except (BadJsonError, NotProtobufError) as error:
            yield BadJsonError(str(error))
            return
        message = next(self._read_or_gap(agent.raw(_PROMPT), self._read_prompt)).value
        prompt = message["content"] if isinstance(message, dict) else ""
        for digest in map(bytes, agent.all(_STEPS)):
            try:
                for step in self._expand_step(self._blobs.fields(digest)):
                    if _CALL in step:
                        yield StepCall(digest, call_of(step), prompt)
            except (BadJsonError, NotProtobufError) as error:
                yield BadJsonError(str(error))

    def _gap(self, digest: bytes, error: ValueError) -> StoredMessage:
        """Builds the stand-in for a message whose blob could not be read."""
        is_explained = isinstance(error, BadJsonError)
        cause = error if is_explained else BadJsonError(f"its stored content is malformed: {error}")
        return StoredMessage(digest[:32].hex(), cause, self._blobs.source(digest))

    def _read_or_gap(
        self, digest: bytes, read: Callable[[bytes], Iterator[Json]]
    ) -> Iterator[StoredMessage]:
        """Yields the messages that `read` finds in a blob, and then a gap if `read` fails."""
        try:
            for value in read(digest):
                yield StoredMessage(digest.hex(), value, self._blobs.source(digest))
        except (BadJsonError, NotProtobufError) as error:
            yield self._gap(digest, error)

    def _read_prompt(self, digest: bytes) -> Iterator[Json]:
        """Yields the user's prompt in a blob as one JSON message."""
        message = self._blobs.fields(digest)
        text_digest = message.raw(_PROMPT_BLOB)
        text = self._blobs.text(text_digest) if text_digest else ""
        yield {"role": "user", "content": text or message.text(_PROMPT_TEXT)}

    def _read_command(self, turn: Fields, digest: bytes) -> Iterator[Json]:
        """Yields a shell command that the user ran, with its output, as one JSON message."""
        command = self._shell_fields(digest).text(1) or self._blobs.text(digest)
        result: dict[str, Json]
        try:
            output = self._shell_fields(turn.raw(_OUTPUT))
            if output.data:
                result = {
                    "output": output.text(1) + output.text(2),
                    "exitCode": output.number(3) or 0,
                }
            else:
                result = {"output": self._blobs.text(turn.raw(_OUTPUT)), "exitCode": None}
        except BadJsonError as error:
            result = {"lost": str(error)}
        part = {
            "type": "tool-call",
            "toolName": USER_SHELL,
            "args": {"command": command},
            "result": result,
        }
        yield {"role": "user", "content": [part]}

    def _shell_fields(self, digest: bytes) -> Fields:
        """Parses the blob of a shell command or its output.

        Returns no fields if it is plain text.
        """
        message = Fields(self._blobs.data(digest), may_be_cut=True)
        is_protobuf = not message.flaw and set(message) <= {1, 2}
        return message if is_protobuf else Fields()

    def _read_step(self, digest: bytes) -> Iterator[Json]:
        """Returns the JSON messages of the step with this digest, and of its subagent's steps."""
        return map(self._step_message, self._expand_step(self._blobs.fields(digest)))

    def _expand_step(self, step: Fields, depth: int = 0) -> Iterator[Fields]:
        """Yields a step as it was before any truncation, then its subagent's steps if wanted."""
        if depth > _MAX_STEP_DEPTH:
            raise BadJsonError("its steps are nested too deep")
        call = step.inner(_CALL)
        if original := call.raw(fetching.TRUNCATED, _ORIGINAL_STEP):
            try:
                yield from self._expand_step(self._blobs.fields(original), depth + 1)
                return
            except BadJsonError:
                if not call.raw(fetching.TRUNCATED, _INLINE_CALL):
                    raise
        yield step
        if self._with_subagents:
            task_result = call_of(step).inner(fetching.TASK, 2, 1)  # a successful result
            for subagent_step in task_result.all(1):
                yield from self._expand_step(Fields(subagent_step), depth + 1)

    def _step_message(self, step: Fields) -> Json:
        """Converts one step, which is a reply, a thought or a tool call, into a JSON message."""
        if _CALL not in step:
            kind = min(step, default=_REPLY)
            name = {_REPLY: "text", _THINKING: "reasoning"}.get(kind, f"step {kind}")
            return {"role": "assistant", "content": [{"type": name, "text": step.text(kind, 1)}]}
        call = call_of(step)
        part = fetching.call_part(call, self._blobs.text)
        return {"role": "assistant", "content": [part], STEP_TIME: fetching.time_of(call)}


def call_of(step: Fields) -> Fields:
    """Returns a step's tool call, unwrapped if truncated. It has no fields for any other step."""
    call = step.inner(_CALL)
    if call.raw(fetching.TRUNCATED, _INLINE_CALL):
        return call.inner(fetching.TRUNCATED, _INLINE_CALL)
    return call


def _parse_stored(stored: StoredMessage) -> Message:
    """Parses a stored message into a `Message` that has no conversation id."""
    return parse_message(stored.value, "", stored.id, stored.source)


def _parse_leniently(data: bytes | memoryview) -> Fields:
    """Parses a protobuf message. If it is malformed, the fields before the flaw are kept."""
    return Fields(data, may_be_cut=True)


@dataclass
class _TurnTotals:
    """Holds the counts and times that one pass over a state's turns collects."""

    prompts: int = 0
    calls: int = 0
    answers: int = 0
    gaps: int = 0
    last_prompt: str = ""
    call_times: dict[str | None, int] = field(default_factory=dict)
    """The time of each tool call in epoch milliseconds, by the call's id."""
    commands: dict[int, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    """The turns in which the user ran a shell command, by the number of prompts before them."""


class AgentState:
    """Reads the messages, tool calls, edited files and subagents in one agent state."""

    def __init__(self, data: bytes, blobs: BlobSource, source: Source) -> None:
        self._fields = _parse_leniently(data)
        self._blobs = blobs
        self._source = source
        self.context = list(map(bytes, self._fields.all(CONTEXT)))
        self.turns = list(map(bytes, self._fields.all(TURNS)))
        archives = chain(self._fields.all(_OLD_ARCHIVE), self._fields.all(_ARCHIVES))
        self.archives = list(map(bytes, archives))
        self.flaw: str | None = None
        if self._fields.flaw:
            self.flaw = f"its state is cut off or malformed: {self._fields.flaw}"

    @classmethod
    def at(cls, root: bytes, blobs: BlobSource) -> "AgentState":
        """Opens the state in the blob with the digest `root`. Raises `BadJsonError` if absent."""
        return cls(blobs.stored(root), blobs, blobs.source(root))

    def times(self) -> tuple[datetime | None, datetime | None]:
        """Returns when the chat started, and the time of its latest turn."""
        turn_times = (
            parse_time(_parse_leniently(timing).number(2)) for timing in self._fields.all(_TIMINGS)
        )
        started = parse_time(self._fields.number(_STARTED_AT))
        return started, max(filter(None, turn_times), default=None)

    def workspaces(self) -> list[str]:
        """Returns the URIs of the workspaces that the state records for the chat."""
        return [bytes(uri).decode(errors="replace") for uri in self._fields.all(WORKSPACES)]

    def blobs(self) -> BlobSource:
        """Returns a reader of the state's blobs, with its count of repeated reads reset."""
        return self._blobs.afresh()

    def files(self) -> Iterator[tuple[str, bytes, bytes]]:
        """Yields each edited file's path, with the digests of its first and its latest text.

        A digest is empty if that text was not kept.
        """
        for entry in map(_parse_leniently, self._fields.all(_OLD_FILES)):
            yield entry.text(1), b"", entry.raw(2)
        for entry in map(_parse_leniently, self._fields.all(_FILES)):
            texts = _parse_leniently(entry.raw(2))
            yield entry.text(1), texts.raw(2), texts.raw(1)

    def calls(self) -> Iterator[StepCall | BadJsonError]:
        """Yields the protobuf tool calls of all turns, and an error for each part that is lost."""
        reader = self._turn_reader()
        try:
            for turn in self.turns:
                yield from reader.calls(turn)
        except EndlessStateError:
            yield BadJsonError("the rest only repeats itself")

    def subagents(self) -> Iterator[str]:
        """Returns the chat ids of the subagents whose states this state holds or cites."""
        entries = chain(self._fields.all(_SUBAGENTS), self._fields.all(_STORED_SUBAGENTS))
        return filter(None, (_parse_leniently(entry).text(1) for entry in entries))

    def subagent(self, chat_id: str) -> "AgentState":
        """Returns the state of one subagent. Raises `BadJsonError` if it is absent or damaged."""
        for field_number in (_SUBAGENTS, _STORED_SUBAGENTS):
            for entry in map(_parse_leniently, self._fields.all(field_number)):
                if entry.text(1) != chat_id:
                    continue
                data = entry.raw(2)
                if field_number == _STORED_SUBAGENTS:  # the entry holds only a blob's digest
                    data = self._blobs.data(data)
                return AgentState(_parse_leniently(data).raw(1), self._blobs, self._source)
        raise BadJsonError("its state is absent")

    def messages(self) -> Iterator[StoredMessage]:
        """Yields the chat's messages from the context, or from the turns if they have more."""
        try:
            if self.turns:
                yield from self._most_complete_messages()
            else:
                yield from self._context_messages()
        except EndlessStateError:
            yield StoredMessage(None, BadJsonError("the rest only repeats itself"), self._source)
        if self.flaw:
            yield StoredMessage(None, BadJsonError(self.flaw), self._source)

    def _most_complete_messages(self) -> Iterator[StoredMessage]:
        """Compares the context with the turns, and yields the messages of the more complete one."""
        turns = self._count_turns()
        prompts = calls = gaps = 0
        has_answer = False
        follows_last_turn = False
        first_without_turn = None  # the position in the context of a prompt that has no turn yet
        for position, message in enumerate(map(_parse_stored, self._context_messages())):
            calls += sum(not call.is_result for call in message.tool_calls)
            if message.gap is not None:
                gaps += 1
            if message.role == "assistant":
                has_answer = True
            elif message.role == "user":
                prompts += 1
                if turns.last_prompt and turns.last_prompt in message.text:
                    follows_last_turn = True
                    first_without_turn = None
                elif follows_last_turn:
                    follows_last_turn = False
                    first_without_turn = position

        is_empty = not prompts and not has_answer
        has_fewer = prompts < turns.prompts or calls < turns.calls
        lacks_answers = turns.answers and not has_answer
        has_avoidable_gaps = gaps and not turns.gaps and prompts == turns.prompts
        if not (is_empty or has_fewer or lacks_answers or has_avoidable_gaps):
            yield from self._with_times_and_commands(turns)
            return
        reader = self._turn_reader()
        for turn in self.turns:
            yield from reader.messages(turn)
        if first_without_turn is not None:
            yield from islice(self._context_messages(), first_without_turn, None)

    def _turn_reader(self) -> TurnReader:
        """Makes a `TurnReader` that includes subagents' steps only if they have no own states."""
        return TurnReader(self._blobs, with_subagents=not any(self.subagents()))

    def _count_turns(self) -> _TurnTotals:
        """Reads all turns once, to count their messages and to collect times and shell commands."""
        totals = _TurnTotals()
        reader = self._turn_reader()
        try:
            for turn in self.turns:
                for message in map(_parse_stored, reader.messages(turn)):
                    call = next(iter(message.tool_calls), None)
                    if message.gap is not None:
                        totals.gaps += 1
                    if message.role == "assistant":
                        totals.answers += 1
                    if call and call.name == USER_SHELL:
                        totals.commands[totals.prompts].append(turn)
                        continue
                    if call:
                        totals.calls += 1
                    if call and call.id and message.created_at:
                        totals.call_times[call.id] = epoch_ms(message.created_at)
                    elif message.role == "user":
                        totals.prompts += 1
                        totals.last_prompt = message.text
        except EndlessStateError:
            pass  # if the turns are read again, this error recurs and becomes a gap
        return totals

    def _with_times_and_commands(self, totals: _TurnTotals) -> Iterator[StoredMessage]:
        """Yields the context's messages, with call times and user commands added from the turns."""
        reader = self._turn_reader()
        prompts = 0
        for stored in self._context_messages():
            message = _parse_stored(stored)
            if message.role == "user":
                for turn in totals.commands.pop(prompts, ()):
                    yield from reader.messages(turn)
                prompts += 1
            call_times = (
                totals.call_times.get(call.id) for call in message.tool_calls if not call.is_result
            )
            if time := min(filter(None, call_times), default=None):
                as_dict(stored.value)[STEP_TIME] = time
            yield stored
        for turn in chain.from_iterable(totals.commands.values()):
            yield from reader.messages(turn)

    def _context_messages(self) -> Iterator[StoredMessage]:
        """Yields the messages that the model saw, including those that summaries replaced.

        The opening system messages come first, then the replaced messages, and then the rest.
        """
        blobs = self._blobs.afresh()
        summaries: set[bytes] = set()
        archived: list[bytes | StoredMessage] = []  # each message's digest, or a lost archive's gap
        for digest in dict.fromkeys(self.archives):
            try:
                archive = blobs.fields(digest)
                archived += map(bytes, archive.all(_REPLACED_MESSAGES))
                summaries.add(archive.raw(_SUMMARY))
            except BadJsonError as error:
                lost = BadJsonError(f"what a summary replaced is lost: {error}")
                archived.append(StoredMessage(digest[:32].hex(), lost, blobs.source(digest)))

        def read_message(digest: bytes) -> StoredMessage:
            """Returns the message in a blob, or a gap. A summary gets the role `system`."""
            try:
                value = blobs.message(digest)
                if digest in summaries:
                    value["role"] = "system"
            except BadJsonError as error:
                value = error
            return StoredMessage(digest[:32].hex(), value, blobs.source(digest))

        opening: list[bytes] = []
        if archived:
            for digest in self.context:
                if digest in summaries:
                    break
                stored = read_message(digest)
                if _parse_stored(stored).role != "system":
                    break
                opening.append(digest)
                yield stored
        already_yielded = set(opening)
        for item in archived:
            if isinstance(item, StoredMessage):
                yield item
            elif item not in already_yielded:
                yield read_message(item)
        yield from map(read_message, self.context[len(opening) :])


OpenState = Callable[[OpenDatabase], AgentState | None]
