"""The texts in shared rows, which stay when their chat is deleted."""

import hashlib
import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cursorkit.format import keys
from cursorkit.format.file_versions.agent_state import step_sightings
from cursorkit.format.file_versions.calls import NOT_ITS_HASH, FileCall, stated_success
from cursorkit.format.file_versions.model import FileMoment, Locate, Sighting, VersionSource
from cursorkit.format.messages import parse_message
from cursorkit.format.model import Source
from cursorkit.format.state import calls
from cursorkit.format.state.blob_source import BlobSource
from cursorkit.format.state.turns import StepCall, call_of
from cursorkit.format.tables import DISK_KV
from cursorkit.format.times import parse_time
from cursorkit.format.tool_calls import Act, act_of
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.scanning import keys_passing
from cursorkit.text.bytesearch import contains
from cursorkit.text.jsontext import BadJsonError, as_text, to_bytes, to_text, try_parse
from cursorkit.text.protobuf import Fields, NotProtobufError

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

    def sightings(self, key: str, position: int) -> Iterator[Sighting]:
        # A blob that is not what its key says may be anything, so it is no file's version.
        with suppress(BadJsonError, NotProtobufError, ValueError):
            digest = bytes.fromhex(key.removeprefix(keys.BLOB.prefix))
            data, moment = self._blobs.afresh().data(digest), FileMoment(position=(position, 0))
            read = self._step if data[:1] == _CALL_STEP else self._result
            for seen in read(digest, data, moment):
                if seen.is_whole or seen.is_absence:
                    yield replace(seen, is_weak=True)

    def _step(self, digest: bytes, data: bytes, moment: FileMoment) -> Iterator[Sighting]:
        call = call_of(Fields(data))
        if (name := call.text(calls.CALL_ID)) not in self._known:
            time = parse_time(calls.time_of(call))
            moment = moment._replace(time=time, not_before=time, event=name or None)
            yield from step_sightings(StepCall(digest, call), moment, self._locate, self._blobs)

    def _result(self, digest: bytes, data: bytes, moment: FileMoment) -> Iterator[Sighting]:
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


def content_sighting(database: Database, key: str, position: int) -> Iterator[Sighting]:
    stored_in, moment = Source(database.path, DISK_KV, key), FileMoment(position=(position, 0))
    seen = Sighting(None, VersionSource.LEFTOVER, stored_in, moment)
    try:
        if (row := database.get(DISK_KV, key)) and (data := row.data()):
            is_intact = key == keys.CONTENT.key(hashlib.sha256(data).hexdigest())
            yield seen.holding(data) if is_intact else seen.in_part(data, NOT_ITS_HASH)
    except BadJsonError as error:
        yield seen.lost(error)
