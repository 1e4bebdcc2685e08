"""Reads a state's turns: each a prompt with its steps, or a command that the user ran."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from cursorkit.format.model import StoredMessage
from cursorkit.format.state import calls
from cursorkit.format.state.blob_source import BlobSource
from cursorkit.format.times import STEP_TIME
from cursorkit.text.jsontext import BadJsonError, Json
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
        if original := call.raw(calls.TRUNCATED, 1):
            try:
                yield from self._steps(self._blobs.fields(original), depth + 1)
                return
            except BadJsonError:
                if not call.raw(calls.TRUNCATED, 5):
                    raise
        yield step
        for inner in call_of(step).inner(calls.TASK, 2, 1).all(1) if self._with_subagents else ():
            yield from self._steps(Fields(inner), depth + 1)

    def _value(self, step: Fields) -> Json:
        if _CALL not in step:
            kind = min(step, default=_REPLY)
            name = {_REPLY: "text", _THINKING: "reasoning"}.get(kind, f"step {kind}")
            return {"role": "assistant", "content": [{"type": name, "text": step.text(kind, 1)}]}
        call = call_of(step)
        part = calls.call_part(call, self._blobs.text)
        return {"role": "assistant", "content": [part], STEP_TIME: calls.time_of(call)}


def call_of(step: Fields) -> Fields:
    """Empty if the step is no tool call."""
    call = step.inner(_CALL)
    return call.inner(calls.TRUNCATED, 5) if call.raw(calls.TRUNCATED, 5) else call
