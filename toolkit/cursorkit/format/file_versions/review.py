"""The texts that the editor keeps so that a chat's edits can be reviewed and taken back."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cursorkit.format import keys
from cursorkit.format.file_versions.calls import NO_OUTCOME, NOT_ITS_HASH
from cursorkit.format.file_versions.chat import BaseLines, ChatData, ChatSource, review_hunks
from cursorkit.format.file_versions.model import (
    FileMoment,
    FileSighting,
    Grade,
    Phase,
    VersionSource,
    text_bytes,
)
from cursorkit.format.indexes.headers import pending_edit_owner
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages.times import parse_time
from cursorkit.format.model import Source
from cursorkit.paths.location import parse_uri, parse_uri_object
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    as_list,
    as_text,
    dig,
    to_bytes,
    try_parse,
)

_BASES_KEPT = 32
_APPLIED = ("accepted", "completed")
_NEVER_APPLIED = ("rejected", "cancelled", "aborted")
_FINISHED = (*_APPLIED, "rejected")
_TAKEN_BACK = "It is the work that restoring a checkpoint took back."


class _Base(NamedTuple):
    stored_in: Source
    data: bytes | None
    """None if the chat made the file."""
    is_intact: bool = True


def _uri(value: Json) -> str | None:
    """In the one spelling that keys have."""
    location = parse_uri_object(value) or parse_uri(value)
    return location.uri() if location else None


def _original_states(chat: ChatData) -> dict[str, Json]:
    return as_dict(chat.record.get("originalFileStates"))


def _base(chat: ChatData, uri: str) -> _Base:
    """A file's text when the chat first touched it. Raises `BadJsonError`."""
    states = _original_states(chat)
    name = uri if uri in states else next((each for each in states if _uri(each) == uri), uri)
    state, record = as_dict(states.get(name)), chat.record_source or Source(Path())
    inline, cited = text_bytes(state.get("content")), as_text(state.get("contentKey")) or ""
    is_new = state.get("isNewlyCreated")
    if inline or (inline is not None and not cited):
        return _Base(record, None if is_new and not inline else inline)
    if keys.CONTENT.has(cited):
        data, is_intact = chat.content(cited)
        return _Base(record, None if is_new and not data else data, is_intact)
    for key in filter(keys.ORIGINAL_FILE.has, (cited, keys.ORIGINAL_FILE.key(chat.id, name))):
        if found := chat.get(key):
            data = found[1].data()
            return _Base(found[0], data if data or (state and not is_new) else None)
    if is_new:
        return _Base(record, None)
    raise BadJsonError("its base text is no longer stored")


def _rebuilt(chat: ChatData, seen: FileSighting, uri: str, diff: Json) -> FileSighting:
    try:
        if uri not in chat.bases:
            base = _base(chat, uri)
            if not base.is_intact:
                raise BadJsonError("its base text does not match its hash")
            if len(chat.bases) >= _BASES_KEPT:
                chat.bases.clear()
            chat.bases[uri] = BaseLines(base.data or b"")
        data = chat.bases[uri].changed(review_hunks(diff))
        seen.has_mask = chat.bases[uri].has_mask
        return seen.holding(data, Grade.REBUILT) if data or _existed(chat, uri, diff) else seen
    except BadJsonError as error:
        return seen.lost(error)


def _existed(chat: ChatData, uri: str, diff: Json) -> bool:
    return bool(diff) or _base(chat, uri).data is not None


class BaseTexts(ChatSource):
    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        states = _original_states(chat)
        stored = (keys.parse(key).rest for key in chat.keys(keys.ORIGINAL_FILE))
        for uri in {_uri(each): each for each in (*stored, *states)}.values():
            first = chat.moment_of(dig(states, uri, "firstEditBubbleId"))
            if not (place := chat.locate(uri, first or chat.undated(), is_link=True)):
                continue
            moment = first or chat.edits.get(place, (chat.undated(),))[0]
            stored_in = chat.record_source or Source(Path())
            seen = FileSighting(place, VersionSource.BASE_TEXT, stored_in, moment, Phase.FIRST)
            seen.is_weak = first is None
            try:
                seen.stored_in, data, is_intact = _base(chat, uri)
            except BadJsonError as error:
                seen.is_last_resort = True
                yield seen.lost(error)
                continue
            if data is None:
                yield seen
            else:
                yield seen.holding(data) if is_intact else seen.in_part(data, NOT_ITS_HASH)


class Checkpoints(ChatSource):
    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        previous: dict[str, tuple[Json, FileSighting]] = {}
        for number, key in enumerate(chat.keys(keys.CHECKPOINT), 1):
            if not (found := chat.get(key)):
                continue
            (stored_in, row), name = found, keys.parse(key).rest
            try:
                value = row.json() if chat.may_name(row.data()) else None
            except BadJsonError as error:
                chat.warnings.add(f"Skipped {stored_in}: {error}.")
                continue
            moment, phase = chat.checkpoints.get(name, (chat.undated(number), Phase.AFTER))
            for uri, diff, is_shown in _checkpoint_files(value):
                if not (place := chat.locate(uri, moment, is_link=True)):
                    continue
                seen = FileSighting(place, VersionSource.CHECKPOINT, stored_in, moment, phase)
                # Each checkpoint repeats every file, and most have not changed since the last.
                if diff is not None and uri in previous and previous[uri][0] == diff:
                    same = previous[uri][1]
                    seen = replace(
                        same, place=place, stored_in=stored_in, moment=moment, phase=phase
                    )
                elif diff is not None:
                    text = _rebuilt(chat, seen, uri, diff).text
                    previous[uri] = diff, replace(seen, text=text and text.without_data())
                if not is_shown:
                    seen.is_weak, seen.phase = True, Phase.FIRST
                if name == chat.record.get("latestCheckpointId") and not moment.not_before:
                    seen.notes = (_TAKEN_BACK, *seen.notes)
                yield seen


def _checkpoint_files(value: Json) -> Iterator[tuple[str, Json, bool]]:
    """Each file, its diff or None if it did not exist, and whether the editor showed that text."""
    pending = set()
    for entry in as_list(dig(value, "activeInlineDiffs")):
        for member, is_shown in (("originalTextDiffWrtV0", False), ("newTextDiffWrtV0", True)):
            if (uri := _uri(dig(entry, "uri"))) and entry.get(member) is not None:
                pending.add(uri)
                yield uri, entry[member], is_shown
    for entry in as_list(dig(value, "files")):
        if (uri := _uri(dig(entry, "uri"))) and uri not in pending:
            if entry.get("isNewlyCreated"):
                yield uri, None, True
            elif (diff := entry.get("originalModelDiffWrtV0")) is not None:
                yield uri, diff, True
    for entry in as_list(dig(value, "nonExistentFiles")):
        if (uri := _uri(dig(entry, "uri"))) and uri not in pending:
            yield uri, None, True


class CodeBlockDiffs(ChatSource):
    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        for name, blocks in as_dict(chat.record.get("codeBlockData")).items():
            listed = map(as_dict, as_list(blocks) or as_dict(blocks).values())
            in_message: Counter[str | None] = Counter()  # one answer can hold several for a file
            for block in listed if (uri := _uri(name)) else ():
                time = parse_time(block.get("createdAt"))
                moment = chat.moment_of(block.get("bubbleId"))
                moment = moment or FileMoment(time, time, chat_id=chat.id)
                moment = moment._replace(
                    position=(moment.position[0], in_message[moment.message_id])
                )
                in_message[moment.message_id] += 1
                if place := chat.locate(name, moment, is_link=True):
                    stored_in = chat.record_source or Source(Path())
                    seen = FileSighting(
                        place, VersionSource.CODE_BLOCK, stored_in, moment, Phase.AFTER
                    )
                    yield from self._block(chat, seen, uri or "", block)

    def _block(
        self, chat: ChatData, seen: FileSighting, uri: str, block: dict[str, Json]
    ) -> Iterator[FileSighting]:
        status, diffs = block.get("status"), block
        seen.applied = True if status in _APPLIED else False if status in _NEVER_APPLIED else None
        if name := as_text(block.get("diffId")):
            try:
                if not (found := chat.get(keys.CODE_BLOCK_DIFF.key(chat.id, name))):
                    raise BadJsonError("its diff is no longer stored")
                seen.stored_in, diffs = found[0], as_dict(found[1].json())
            except BadJsonError as error:
                seen.is_last_resort = True
                yield seen.lost(error)
                return
        if (diff := diffs.get("originalModelDiffWrtV0")) is not None:
            before = replace(
                seen, source=VersionSource.BEFORE_EDIT, phase=Phase.BEFORE, applied=True
            )
            yield _rebuilt(chat, before, uri, diff)
        if (diff := diffs.get("newModelDiffWrtV0")) is not None:
            seen.notes += (NO_OUTCOME,) if seen.applied is None else ()
            text = _rebuilt(chat, seen, uri, diff).text
            if text and status not in _FINISHED:
                seen.in_part(text.data or b"", "The edit did not finish.")
            yield seen


class PendingEdits(ChatSource):
    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        for stored_in in chat.pending_edits:
            row = chat.open(stored_in.file).get(DISK_KV, stored_in.key or "")
            value = as_dict(try_parse(row and row.value))
            uri, lines = _uri(value.get("uri")), value.get("originalTextLines")
            call = chat.moment_of(dig(value, "composerMetadata", "toolCallId"))
            time = parse_time(value.get("createdAt"))
            alone = FileMoment(time, time, chat_id=chat.id or None)
            if not (uri and lines and (place := chat.locate(uri, call or alone, is_link=True))):
                continue
            moment = call or chat.edits.get(place, (alone,))[0]
            seen = FileSighting(place, VersionSource.PENDING_EDIT, stored_in, moment, is_weak=True)
            if not (isinstance(lines, list) and all(type(line) is str for line in lines)):
                yield seen.lost("its lines are malformed")
            elif data := to_bytes("\n".join(lines)):
                yield seen.holding(data, Grade.REBUILT)


def pending_edits(database: Database) -> Iterator[tuple[str, Source, bytes]]:
    """Each with the id of its chat, or an empty one. Their keys don't name it."""
    for row in database.rows(DISK_KV, keys.INLINE_DIFF.prefix):
        if isinstance(value := try_parse(row.value), dict):
            uri = to_bytes(_uri(value.get("uri")) or "")
            yield pending_edit_owner(value) or "", Source(database.path, DISK_KV, row.key), uri


def base_text_owners(database: Database) -> Iterator[tuple[str, bytes]]:
    """Chats, each with bytes that name the files of which it has a base text."""
    for key in database.keys(DISK_KV, keys.ORIGINAL_FILE.prefix):
        _, chat_id, uri = keys.parse(key)
        yield chat_id, to_bytes(uri)
    for row in database.rows(DISK_KV, keys.RECORD.prefix):
        yield keys.parse(row.key).owner_id, row.value or b""
