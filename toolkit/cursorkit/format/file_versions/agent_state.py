"""The texts in an agent's state: in the steps of its turns, and in its map of edited files."""

from collections.abc import Iterator

from cursorkit.format.file_versions.calls import FileCall
from cursorkit.format.file_versions.chat import LONGEST_PROMPT, ChatData, ChatSource
from cursorkit.format.file_versions.model import FileMoment, Locate, Phase, Sighting, VersionSource
from cursorkit.format.model import ToolCall
from cursorkit.format.state import calls
from cursorkit.format.state.blob_source import BlobSource, EndlessStateError
from cursorkit.format.state.reader import AgentState
from cursorkit.format.state.turns import StepCall
from cursorkit.format.times import parse_time
from cursorkit.format.tool_calls import Act, act_of
from cursorkit.text.jsontext import BadJsonError
from cursorkit.text.protobuf import NotProtobufError


class AgentStateTexts(ChatSource):
    def sightings(self, chat: ChatData) -> Iterator[Sighting]:
        for open_state in chat.states:
            try:
                if state := open_state(chat.open):
                    yield from self._steps(chat, state)
                    yield from self._files(chat, state)
            except (BadJsonError, EndlessStateError) as error:
                _warn(chat, error)

    def _steps(self, chat: ChatData, state: AgentState) -> Iterator[Sighting]:
        blobs, last = state.blobs(), FileMoment(not_before=chat.started, chat_id=chat.id)
        turn = 0
        for step in state.calls():
            if isinstance(step, BadJsonError):
                if not chat.record:  # the editor's own rows have the same calls
                    _warn(chat, step)
                continue
            name, time = step.call.text(calls.CALL_ID), parse_time(calls.time_of(step.call))
            known = chat.moment_of(name) or chat.moment_of(step.step.hex())
            position = (last.position[0], last.position[1] + 1)
            prompt = step.prompt[:LONGEST_PROMPT] or None
            # A step tells only its prompt's text. Messages count their turns upwards.
            turn -= prompt != last.prompt
            last = known or FileMoment(
                time, time or last.not_before, position, chat.id, None, prompt, name or None, turn
            )
            try:
                for seen in step_sightings(step, last, chat.locate, blobs):
                    if seen.place and seen.source is not VersionSource.READ and not known:
                        chat.note_edit(seen.place, last)
                    yield seen
            except NotProtobufError as error:
                _warn(chat, error)

    def _files(self, chat: ChatData, state: AgentState) -> Iterator[Sighting]:
        blobs, source = state.blobs(), VersionSource.AGENT_STATE
        for path, *digests in state.files():
            if not (place := chat.locate(path, chat.undated(), is_link=False)):
                continue
            moments = chat.edits.get(place, (chat.undated(),) * 2)
            for digest, at, phase in zip(digests, moments, (Phase.FIRST, Phase.LAST), strict=True):
                seen = Sighting(place, source, blobs.source(digest), at, phase, is_weak=True)
                try:
                    if digest and (data := blobs.data(digest)):
                        yield seen.holding(data)
                except BadJsonError as error:
                    yield seen.lost(error)


def _warn(chat: ChatData, error: Exception) -> None:
    cause = str(error) or "it only repeats itself"
    chat.warnings.add(f"Chat {chat.id} has lost part of its state, and any version in it: {cause}.")


def step_sightings(
    step: StepCall, moment: FileMoment, locate: Locate, blobs: BlobSource
) -> Iterator[Sighting]:
    """Raises `NotProtobufError`."""
    path = calls.file_path(step.call)
    if not (path and (place := locate(path, moment, is_link=False))):
        return
    part, stored_in = calls.call_part(step.call), blobs.source(step.step)
    call = ToolCall(part["toolName"], status=part.get("status"), arguments=part["args"])
    try:
        result = calls.file_result(step.call, blobs.afresh().data)
    except BadJsonError as error:
        yield Sighting(place, VersionSource.READ, stored_in, moment).lost(error)
        return
    if (act := act_of(call)) in (Act.READ, Act.CHANGE, Act.DELETE):
        yield from FileCall(call, act, place, stored_in, moment, result).sightings()
