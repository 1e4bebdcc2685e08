"""Finds file texts in an agent's state, and in the shared rows that outlive a deleted chat."""

import hashlib
import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cursorkit.format import keys
from cursorkit.format.blobs import fetching
from cursorkit.format.blobs.agent_state import AgentState, StepCall, call_of
from cursorkit.format.blobs.fetching import BlobSource, EndlessStateError
from cursorkit.format.file_versions.calls import NOT_ITS_HASH, FileCall, stated_success
from cursorkit.format.file_versions.chat import LONGEST_PROMPT, ChatData, ChatSource
from cursorkit.format.file_versions.model import (
    FileMoment,
    FileSighting,
    Locate,
    Phase,
    VersionSource,
)
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages.parsing import parse_message
from cursorkit.format.messages.times import parse_time
from cursorkit.format.messages.tool_calls import Act, act_of
from cursorkit.format.model import Source, ToolCall
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.scanning import keys_passing
from cursorkit.text.bytesearch import contains
from cursorkit.text.jsontext import BadJsonError, as_text, to_bytes, to_text, try_parse
from cursorkit.text.protobuf import Fields, NotProtobufError


class AgentStateTexts(ChatSource):
    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        for open_state in chat.states:
            try:
                if state := open_state(chat.open):
                    yield from self._steps(chat, state)
                    yield from self._files(chat, state)
            except (BadJsonError, EndlessStateError) as error:
                _warn(chat, error)

    def _steps(self, chat: ChatData, state: AgentState) -> Iterator[FileSighting]:
        blobs, last = state.blobs(), FileMoment(not_before=chat.started, chat_id=chat.id)
        turn = 0
        for step in state.calls():
            if isinstance(step, BadJsonError):
                if not chat.record:  # the editor's own rows have the same calls
                    _warn(chat, step)
                continue
            name, time = step.call.text(fetching.CALL_ID), parse_time(fetching.time_of(step.call))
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

    def _files(self, chat: ChatData, state: AgentState) -> Iterator[FileSighting]:
        blobs, source = state.blobs(), VersionSource.AGENT_STATE
        for path, *digests in state.files():
            if not (place := chat.locate(path, chat.undated(), is_link=False)):
                continue
            moments = chat.edits.get(place, (chat.undated(),) * 2)
            for digest, at, phase in zip(digests, moments, (Phase.FIRST, Phase.LAST), strict=True):
                seen = FileSighting(place, source, blobs.source(digest), at, phase, is_weak=True)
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
) -> Iterator[FileSighting]:
    """Raises `NotProtobufError`."""
    path = fetching.file_path(step.call)
    if not (path and (place := locate(path, moment, is_link=False))):
        return
    part, stored_in = fetching.call_part(step.call), blobs.source(step.step)
    call = ToolCall(part["toolName"], status=part.get("status"), arguments=part["args"])
    try:
        result = fetching.file_result(step.call, blobs.afresh().data)
    except BadJsonError as error:
        yield FileSighting(place, VersionSource.READ, stored_in, moment).lost(error)
        return
    if (act := act_of(call)) in (Act.READ, Act.CHANGE, Act.DELETE):
        yield from FileCall(call, act, place, stored_in, moment, result).sightings()


_CALL_STEP = b"\x12"
_PATH_WITHIN = 8192
_STATED_RESULT = b'"highLevelToolCallResult"'
_CONTENT_KEY = re.compile(re.escape(to_bytes(keys.CONTENT.prefix)) + rb"[0-9a-f]{64}")


def _may_hold_call(may_name: Callable[[bytes], bool], blob: bytes) -> bool:
    if blob[:2] in (b"12", b"7b"):
        with suppress(ValueError):  # the global database may keep one as hex text
            blob = bytes.fromhex(blob.decode())
    if blob[:1] == _CALL_STEP:
        return may_name(blob[:_PATH_WITHIN])
    return blob[:1] == b"{" and contains(blob, _STATED_RESULT) and may_name(blob)


class LeftoverCalls:
    """Every stored step and tool result, whichever chat it was part of."""

    def __init__(self, database: Database, locate: Locate, known: Container[str | None]) -> None:
        """`known` are the ids of the calls that have been read in their chats."""
        self._blobs = BlobSource(database, DISK_KV, keys.BLOB.prefix)
        self._locate, self._known = locate, known

    def keys(self, may_name: Callable[[bytes], bool], progress: Progress) -> list[str]:
        test = partial(_may_hold_call, may_name)
        return list(keys_passing(self._blobs.database, DISK_KV, [keys.BLOB.prefix], test, progress))

    def sightings(self, key: str, position: int) -> Iterator[FileSighting]:
        # A blob that is not what its key says may be anything, so it is no file's version.
        with suppress(BadJsonError, NotProtobufError, ValueError):
            digest = bytes.fromhex(key.removeprefix(keys.BLOB.prefix))
            data, moment = self._blobs.afresh().data(digest), FileMoment(position=(position, 0))
            read = self._step if data[:1] == _CALL_STEP else self._result
            for seen in read(digest, data, moment):
                if seen.is_whole or seen.is_absence:
                    yield replace(seen, is_weak=True)

    def _step(self, digest: bytes, data: bytes, moment: FileMoment) -> Iterator[FileSighting]:
        call = call_of(Fields(data))
        if (name := call.text(fetching.CALL_ID)) not in self._known:
            time = parse_time(fetching.time_of(call))
            moment = moment._replace(time=time, not_before=time, event=name or None)
            yield from step_sightings(StepCall(digest, call), moment, self._locate, self._blobs)

    def _result(self, digest: bytes, data: bytes, moment: FileMoment) -> Iterator[FileSighting]:
        value, stored_in = try_parse(data), self._blobs.source(digest)
        result = stated_success(value)
        path = as_text(result.get("path"))
        for call in parse_message(value, "", None, stored_in).tool_calls[:1]:
            act = act_of(call)
            is_new = call.id not in self._known and act in (Act.READ, Act.CHANGE, Act.DELETE)
            if is_new and path and (place := self._locate(path, moment, is_link=False)):
                call = replace(call, status=call.status or "completed")
                yield from FileCall(call, act, place, stored_in, moment, result).sightings()


def _cites_content(row: bytes) -> bool:
    return contains(row, to_bytes(keys.CONTENT.prefix))


def uncited_contents(database: Database, progress: Progress) -> list[str]:
    """The keys of the texts that no message or record names any more, oldest write first."""
    stored = dict.fromkeys(database.keys_as_written(DISK_KV, keys.CONTENT.prefix))
    citing = [keys.MESSAGE.prefix, keys.RECORD.prefix]
    for key in keys_passing(database, DISK_KV, citing, _cites_content, progress) if stored else ():
        row = database.get(DISK_KV, key)
        for cited in _CONTENT_KEY.findall((row and row.value) or b""):
            stored.pop(to_text(cited), None)
    return list(stored)


def content_sighting(database: Database, key: str, position: int) -> Iterator[FileSighting]:
    stored_in, moment = Source(database.path, DISK_KV, key), FileMoment(position=(position, 0))
    seen = FileSighting(None, VersionSource.LEFTOVER, stored_in, moment)
    try:
        if (row := database.get(DISK_KV, key)) and (data := row.data()):
            is_intact = key == keys.CONTENT.key(hashlib.sha256(data).hexdigest())
            yield seen.holding(data) if is_intact else seen.in_part(data, NOT_ITS_HASH)
    except BadJsonError as error:
        yield seen.lost(error)
