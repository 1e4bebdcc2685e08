"""Finds versions of files in a chat's agent state, and in the shared rows that outlive a chat."""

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
from cursorkit.format.file_versions.calls import HASH_MISMATCH_NOTE, FileCall, structured_result
from cursorkit.format.file_versions.chat import MAX_PROMPT_LENGTH, ChatData, ChatSource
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
from cursorkit.format.messages.tool_calls import ActionKind, act_of
from cursorkit.format.model import Source, ToolCall
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.scanning import keys_passing
from cursorkit.text.bytesearch import contains
from cursorkit.text.jsontext import BadJsonError, as_text, to_bytes, to_text, try_parse
from cursorkit.text.protobuf import Fields, NotProtobufError

_CALL_STEP_TAG = b"\x12"
"""The first byte of a protobuf blob that is a tool-call step."""
_HEX_BLOB_STARTS = (b"12", b"7b")
"""The first byte of a tool-call step and of a JSON object, in a blob that is stored as hex."""
_PATH_SEARCH_BYTES = 8192
"""How much of the start of a tool-call step is searched for its file's path."""
_STRUCTURED_RESULT_MEMBER = b'"highLevelToolCallResult"'
_CONTENT_KEY = re.compile(re.escape(to_bytes(keys.CONTENT.prefix)) + rb"[0-9a-f]{64}")


class AgentStateTexts(ChatSource):
    """Finds the versions of files in a chat's agent states: in tool calls and in lists of files."""

    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        """Yields the file versions in each of a chat's agent states, and warns of damage."""
        for open_state in chat.states:
            try:
                if state := open_state(chat.open):
                    yield from self._sightings_in_calls(chat, state)
                    yield from self._sightings_in_file_list(chat, state)
            except (BadJsonError, EndlessStateError) as error:
                _warn_of_lost_state(chat, error)

    def _sightings_in_calls(self, chat: ChatData, state: AgentState) -> Iterator[FileSighting]:
        """Yields the versions of files in a state's tool calls.

        A call that the chat's messages also have takes its moment from there. Any other call is
        placed just after the call before it.
        """
        blobs = state.blobs()
        moment = FileMoment(not_before=chat.started, chat_id=chat.id)
        turn = 0
        for step in state.calls():
            if isinstance(step, BadJsonError):
                if not chat.record:  # otherwise the editor's own rows have the same calls
                    _warn_of_lost_state(chat, step)
                continue
            previous = moment
            call_id = step.call.text(fetching.CALL_ID)
            time = parse_time(fetching.time_of(step.call))
            message_moment = chat.moment_of(call_id) or chat.moment_of(step.step.hex())
            prompt = step.prompt[:MAX_PROMPT_LENGTH] or None
            # A step gives only its prompt's text, so a change of text starts a new turn. These
            # turns count downwards, to stay apart from those of messages, which count upwards.
            if prompt != previous.prompt:
                turn -= 1
            moment = message_moment or FileMoment(
                time=time,
                not_before=time or previous.not_before,
                position=(previous.position[0], previous.position[1] + 1),
                chat_id=chat.id,
                prompt=prompt,
                event=call_id or None,
                turn=turn,
            )
            try:
                for sighting in step_sightings(step, moment, chat.locate, blobs):
                    is_edit = sighting.source is not VersionSource.READ
                    if sighting.place and is_edit and not message_moment:
                        chat.record_edit(sighting.place, moment)
                    yield sighting
            except NotProtobufError as error:
                _warn_of_lost_state(chat, error)

    def _sightings_in_file_list(self, chat: ChatData, state: AgentState) -> Iterator[FileSighting]:
        """Yields the first and the latest text that a state keeps of each file that it edited."""
        blobs = state.blobs()
        undated = chat.undated_moment()
        for path, first_digest, latest_digest in state.files():
            location = chat.locate(path, undated, is_link=False)
            if not location:
                continue
            first_edit, last_edit = chat.edits.get(location, (undated, undated))
            versions = (
                (first_digest, first_edit, Phase.FIRST),
                (latest_digest, last_edit, Phase.LAST),
            )
            for digest, moment, phase in versions:
                if not digest:
                    continue
                stored_in = blobs.source(digest)
                sighting = FileSighting(
                    location,
                    VersionSource.AGENT_STATE,
                    stored_in,
                    moment,
                    phase,
                    is_time_guessed=True,
                )
                try:
                    if data := blobs.data(digest):
                        yield sighting.set_text(data)
                except BadJsonError as error:
                    yield sighting.set_problem(error)


def _warn_of_lost_state(chat: ChatData, error: Exception) -> None:
    """Warns that a part of a chat's agent state can't be read."""
    cause = str(error) or "it only repeats itself"  # an `EndlessStateError` has no message
    chat.warnings.add(f"Chat {chat.id} has lost part of its state, and any version in it: {cause}.")


def step_sightings(
    step: StepCall, moment: FileMoment, locate: Locate, blobs: BlobSource
) -> Iterator[FileSighting]:
    """Yields the versions of a wanted file in one tool call of an agent state.

    Raises `NotProtobufError` if the call is malformed.
    """
    path = fetching.file_path(step.call)
    if not path:
        return
    location = locate(path, moment, is_link=False)
    if not location:
        return
    part = fetching.call_part(step.call)
    stored_in = blobs.source(step.step)
    call = ToolCall(part["toolName"], status=part.get("status"), arguments=part["args"])
    try:
        result = fetching.file_result(step.call, blobs.afresh().data)
    except BadJsonError as error:
        yield FileSighting(location, VersionSource.READ, stored_in, moment).set_problem(error)
        return
    act = act_of(call)
    if act in (ActionKind.READ, ActionKind.CHANGE, ActionKind.DELETE):
        yield from FileCall(call, act, location, stored_in, moment, result).sightings()


def _may_hold_call(may_name_wanted_file: Callable[[bytes], bool], blob: bytes) -> bool:
    """Returns True if an unparsed blob may be a tool call, or a tool's result, on a wanted file."""
    if blob[:2] in _HEX_BLOB_STARTS:
        with suppress(ValueError):  # the global database may keep a blob as hex text
            blob = bytes.fromhex(blob.decode())
    if blob[:1] == _CALL_STEP_TAG:
        return may_name_wanted_file(blob[:_PATH_SEARCH_BYTES])
    return (
        blob[:1] == b"{"
        and contains(blob, _STRUCTURED_RESULT_MEMBER)
        and may_name_wanted_file(blob)
    )


class LeftoverCalls:
    """Finds versions of files in every tool-call blob of a database, whichever chat it was from."""

    def __init__(self, database: Database, locate: Locate, known: Container[str | None]) -> None:
        """Takes in `known` the ids of the calls to skip, as they were read with their chats."""
        self._blobs = BlobSource(database, DISK_KV, keys.BLOB.prefix)
        self._locate = locate
        self._known_call_ids = known

    def keys(self, may_name_wanted_file: Callable[[bytes], bool], progress: Progress) -> list[str]:
        """Scans all blobs, and returns the keys of those that may be a call on a wanted file."""
        test = partial(_may_hold_call, may_name_wanted_file)
        return list(keys_passing(self._blobs.database, DISK_KV, [keys.BLOB.prefix], test, progress))

    def sightings(self, key: str, position: int) -> Iterator[FileSighting]:
        """Yields the whole texts and the absences of files that one blob shows, marked as weak."""
        # A blob that does not match its hash may be anything, so it is not taken as a version.
        with suppress(BadJsonError, NotProtobufError, ValueError):
            digest = bytes.fromhex(key.removeprefix(keys.BLOB.prefix))
            data = self._blobs.afresh().data(digest)
            moment = FileMoment(position=(position, 0))
            if data[:1] == _CALL_STEP_TAG:
                sightings = self._sightings_in_step(digest, data, moment)
            else:
                sightings = self._sightings_in_result(digest, data, moment)
            for sighting in sightings:
                if sighting.is_whole or sighting.is_absence:
                    yield replace(sighting, is_time_guessed=True)

    def _sightings_in_step(
        self, digest: bytes, data: bytes, moment: FileMoment
    ) -> Iterator[FileSighting]:
        """Yields the versions of a file in a protobuf tool-call blob, unless its call is known."""
        call = call_of(Fields(data))
        call_id = call.text(fetching.CALL_ID)
        if call_id in self._known_call_ids:
            return
        time = parse_time(fetching.time_of(call))
        moment = moment._replace(time=time, not_before=time, event=call_id or None)
        yield from step_sightings(StepCall(digest, call), moment, self._locate, self._blobs)

    def _sightings_in_result(
        self, digest: bytes, data: bytes, moment: FileMoment
    ) -> Iterator[FileSighting]:
        """Yields the versions of a file in a JSON tool-result blob, unless its call is known."""
        message = try_parse(data)
        stored_in = self._blobs.source(digest)
        result = structured_result(message)
        path = as_text(result.get("path"))
        calls = parse_message(message, "", None, stored_in).tool_calls
        if not calls:
            return
        call = calls[0]
        act = act_of(call)
        if call.id in self._known_call_ids or act not in (
            ActionKind.READ,
            ActionKind.CHANGE,
            ActionKind.DELETE,
        ):
            return
        if path and (location := self._locate(path, moment, is_link=False)):
            call = replace(call, status=call.status or "completed")
            yield from FileCall(call, act, location, stored_in, moment, result).sightings()


def _cites_content(value: bytes) -> bool:
    """Returns True if a row's unparsed value contains the key prefix of a stored file text."""
    return contains(value, to_bytes(keys.CONTENT.prefix))


def uncited_contents(database: Database, progress: Progress) -> list[str]:
    """Returns the keys of the file texts that no message or record cites, oldest write first."""
    uncited_keys = dict.fromkeys(database.keys_as_written(DISK_KV, keys.CONTENT.prefix))
    if not uncited_keys:
        return []
    citing_prefixes = [keys.MESSAGE.prefix, keys.RECORD.prefix]
    for key in keys_passing(database, DISK_KV, citing_prefixes, _cites_content, progress):
        row = database.get(DISK_KV, key)
        if row and row.value:
            for cited_key in _CONTENT_KEY.findall(row.value):
                uncited_keys.pop(to_text(cited_key), None)
    return list(uncited_keys)


def content_sighting(database: Database, key: str, position: int) -> Iterator[FileSighting]:
    """Yields the file text that is stored under a hash as a sighting of an unnamed file.

    Yields nothing if the row is absent or empty.
    """
    stored_in = Source(database.path, DISK_KV, key)
    moment = FileMoment(position=(position, 0))
    sighting = FileSighting(None, VersionSource.LEFTOVER, stored_in, moment)
    try:
        row = database.get(DISK_KV, key)
        data = row.data() if row else b""
        if not data:
            return
        if key == keys.CONTENT.key(hashlib.sha256(data).hexdigest()):
            yield sighting.set_text(data)
        else:
            yield sighting.set_partial_text(data, HASH_MISMATCH_NOTE)
    except BadJsonError as error:
        yield sighting.set_problem(error)
