"""Finds the versions of files that the editor keeps so that a user can review and undo edits.

Most are stored as a line diff against a base text: the file's text when the chat first touched it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cursorkit.format import keys
from cursorkit.format.file_versions.calls import HASH_MISMATCH_NOTE, UNKNOWN_OUTCOME_NOTE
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

_MAX_CACHED_BASE_TEXTS = 32
_APPLIED_STATUSES = ("accepted", "completed")
_NEVER_APPLIED_STATUSES = ("rejected", "cancelled", "aborted")
_FINISHED_STATUSES = (*_APPLIED_STATUSES, "rejected")
_TAKEN_BACK_NOTE = "It is the work that restoring a checkpoint took back."


class _BaseText(NamedTuple):
    """Holds a file's text from when a chat first touched it."""

    stored_in: Source
    data: bytes | None
    """None if the chat created the file."""
    is_intact: bool = True
    """False if the text does not match the hash that it is stored under."""


def _canonical_uri(value: Json) -> str | None:
    """Returns a stored URI, a string or an object, in the one spelling that row keys use."""
    location = parse_uri_object(value) or parse_uri(value)
    return location.uri() if location else None


def _original_file_states(chat: ChatData) -> dict[str, Json]:
    """Returns the entries, by URI, in which a chat's record holds or cites its base texts."""
    return as_dict(chat.record.get("originalFileStates"))


def _read_base_text(chat: ChatData, uri: str) -> _BaseText:
    """Returns a file's text from when a chat first touched it, or raises `BadJsonError`.

    The text is in the chat's record, in a row named by its hash, or in a row named by its URI.
    """
    states = _original_file_states(chat)
    stored_uri = uri
    if uri not in states:
        stored_uri = next((other for other in states if _canonical_uri(other) == uri), uri)
    state = as_dict(states.get(stored_uri))
    record_source = chat.record_source or Source(Path())
    inline_text = text_bytes(state.get("content"))
    cited_key = as_text(state.get("contentKey")) or ""
    is_new_file = state.get("isNewlyCreated")
    if inline_text or (inline_text is not None and not cited_key):
        return _BaseText(record_source, None if is_new_file and not inline_text else inline_text)
    if keys.CONTENT.has(cited_key):
        data, is_intact = chat.read_content(cited_key)
        return _BaseText(record_source, None if is_new_file and not data else data, is_intact)
    candidate_keys = (cited_key, keys.ORIGINAL_FILE.key(chat.id, stored_uri))
    for key in filter(keys.ORIGINAL_FILE.has, candidate_keys):
        if source_and_row := chat.find_row(key):
            source, row = source_and_row
            data = row.data()
            file_existed = data or (state and not is_new_file)
            return _BaseText(source, data if file_existed else None)
    if is_new_file:
        return _BaseText(record_source, None)
    raise BadJsonError("its base text is no longer stored")


def _fill_from_diff(chat: ChatData, sighting: FileSighting, uri: str, diff: Json) -> FileSighting:
    """Gives a sighting the text that a diff makes of its file's base text, and returns it.

    If the text can't be rebuilt, the sighting gets the reason as its problem instead.
    """
    try:
        if uri not in chat.base_text_cache:
            base = _read_base_text(chat, uri)
            if not base.is_intact:
                raise BadJsonError("its base text does not match its hash")
            if len(chat.base_text_cache) >= _MAX_CACHED_BASE_TEXTS:
                chat.base_text_cache.clear()
            chat.base_text_cache[uri] = BaseLines(base.data or b"")
        base_lines = chat.base_text_cache[uri]
        data = base_lines.with_hunks(review_hunks(diff))
        sighting.has_mask = base_lines.has_mask
        # With no text, no diff and no base text, the file did not exist.
        if data or diff or _read_base_text(chat, uri).data is not None:
            sighting.set_text(data, Grade.REBUILT)
    except BadJsonError as error:
        sighting.set_problem(error)
    return sighting


class BaseTexts(ChatSource):
    """Finds the text that each file had when a chat first touched it."""

    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        """Yields the base text of each wanted file, dated by the chat's first edit of it."""
        states = _original_file_states(chat)
        uris_in_keys = [keys.parse(key).rest for key in chat.keys(keys.ORIGINAL_FILE)]
        # Of several spellings of one URI, the record's is kept.
        distinct_uris = {_canonical_uri(uri): uri for uri in (*uris_in_keys, *states)}.values()
        for uri in distinct_uris:
            stated_moment = chat.moment_of(dig(states, uri, "firstEditBubbleId"))
            location = chat.locate(uri, stated_moment or chat.undated_moment(), is_link=True)
            if not location:
                continue
            moment = stated_moment or chat.first_edit(location, default=chat.undated_moment())
            stored_in = chat.record_source or Source(Path())
            sighting = FileSighting(
                location, VersionSource.BASE_TEXT, stored_in, moment, Phase.FIRST
            )
            sighting.is_time_guessed = stated_moment is None
            try:
                base = _read_base_text(chat, uri)
            except BadJsonError as error:
                sighting.is_last_resort = True
                yield sighting.set_problem(error)
                continue
            sighting.stored_in = base.stored_in
            if base.data is None:
                yield sighting
            elif base.is_intact:
                yield sighting.set_text(base.data)
            else:
                yield sighting.set_partial_text(base.data, HASH_MISMATCH_NOTE)


class Checkpoints(ChatSource):
    """Finds the versions of files in a chat's checkpoints, to which the user can restore them."""

    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        """Yields the state of each wanted file at each of a chat's checkpoints."""
        # Each checkpoint repeats every file, and most files have not changed since the last one.
        # So each file's last diff is kept here with its sighting, to avoid rebuilding the text.
        last_rebuilt: dict[str, tuple[Json, FileSighting]] = {}
        for number, key in enumerate(chat.keys(keys.CHECKPOINT), 1):
            source_and_row = chat.find_row(key)
            if not source_and_row:
                continue
            stored_in, row = source_and_row
            checkpoint_id = keys.parse(key).rest
            try:
                checkpoint = row.json() if chat.may_name_wanted_file(row.data()) else None
            except BadJsonError as error:
                chat.warnings.add(f"Skipped {stored_in}: {error}.")
                continue
            undated = (chat.undated_moment(number), Phase.AFTER)
            moment, phase = chat.checkpoints.get(checkpoint_id, undated)
            is_latest = checkpoint_id == chat.record.get("latestCheckpointId")
            for uri, diff, was_shown in _checkpoint_files(checkpoint):
                location = chat.locate(uri, moment, is_link=True)
                if not location:
                    continue
                sighting = FileSighting(
                    location, VersionSource.CHECKPOINT, stored_in, moment, phase
                )
                if diff is not None:
                    last_diff, last_sighting = last_rebuilt.get(uri, (None, None))
                    if last_sighting and last_diff == diff:
                        sighting = replace(
                            last_sighting,
                            place=location,
                            stored_in=stored_in,
                            moment=moment,
                            phase=phase,
                        )
                    else:
                        _fill_from_diff(chat, sighting, uri, diff)
                        text_without_data = sighting.text and sighting.text.without_data()
                        last_rebuilt[uri] = (diff, replace(sighting, text=text_without_data))
                if not was_shown:
                    sighting.is_time_guessed = True
                    sighting.phase = Phase.FIRST
                if is_latest and not moment.not_before:
                    sighting.notes = (_TAKEN_BACK_NOTE, *sighting.notes)
                yield sighting


def _checkpoint_files(checkpoint: Json) -> Iterator[tuple[str, Json, bool]]:
    """Yields each file in a checkpoint: the URI, the diff, and whether the editor showed it.

    The diff is None if the file did not exist. A file with an edit still under review comes twice:
    as it would be if the edit were rejected, which was not shown, and as it is with the edit.
    """
    uris_under_review = set()
    for entry in as_list(dig(checkpoint, "activeInlineDiffs")):
        uri = _canonical_uri(dig(entry, "uri"))
        for member, was_shown in (("originalTextDiffWrtV0", False), ("newTextDiffWrtV0", True)):
            if uri and entry.get(member) is not None:
                uris_under_review.add(uri)
                yield uri, entry[member], was_shown
    for entry in as_list(dig(checkpoint, "files")):
        uri = _canonical_uri(dig(entry, "uri"))
        if not uri or uri in uris_under_review:
            continue
        diff = entry.get("originalModelDiffWrtV0")
        if entry.get("isNewlyCreated"):
            yield uri, None, True
        elif diff is not None:
            yield uri, diff, True
    for entry in as_list(dig(checkpoint, "nonExistentFiles")):
        uri = _canonical_uri(dig(entry, "uri"))
        if uri and uri not in uris_under_review:
            yield uri, None, True


class CodeBlockDiffs(ChatSource):
    """Finds the versions of files before and after each code block that an answer proposed."""

    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        """Yields the wanted files' texts before and after each code block in a chat's record."""
        for stored_uri, stored_blocks in as_dict(chat.record.get("codeBlockData")).items():
            uri = _canonical_uri(stored_uri)
            if not uri:
                continue
            blocks = as_list(stored_blocks) or as_dict(stored_blocks).values()
            # One answer can hold several blocks for a file, so they are numbered within it.
            blocks_per_message: Counter[str | None] = Counter()
            for block in map(as_dict, blocks):
                time = parse_time(block.get("createdAt"))
                moment = chat.moment_of(block.get("bubbleId"))
                if moment is None:
                    moment = FileMoment(time, time, chat_id=chat.id)
                position = (moment.position[0], blocks_per_message[moment.message_id])
                moment = moment._replace(position=position)
                blocks_per_message[moment.message_id] += 1
                if location := chat.locate(stored_uri, moment, is_link=True):
                    stored_in = chat.record_source or Source(Path())
                    after = FileSighting(
                        location, VersionSource.CODE_BLOCK, stored_in, moment, Phase.AFTER
                    )
                    yield from self._block_sightings(chat, after, uri, block)

    def _block_sightings(
        self, chat: ChatData, after: FileSighting, uri: str, block: dict[str, Json]
    ) -> Iterator[FileSighting]:
        """Yields a file's text before one code block, then fills in and yields `after`."""
        status = block.get("status")
        if status in _APPLIED_STATUSES:
            after.applied = True
        elif status in _NEVER_APPLIED_STATUSES:
            after.applied = False
        else:
            after.applied = None
        diffs = block  # they are in the block itself, unless it names a row
        if diff_id := as_text(block.get("diffId")):
            try:
                source_and_row = chat.find_row(keys.CODE_BLOCK_DIFF.key(chat.id, diff_id))
                if not source_and_row:
                    raise BadJsonError("its diff is no longer stored")
                source, row = source_and_row
                diffs = as_dict(row.json())
            except BadJsonError as error:
                after.is_last_resort = True
                yield after.set_problem(error)
                return
            after.stored_in = source
        diff_before = diffs.get("originalModelDiffWrtV0")
        if diff_before is not None:
            before = replace(
                after, source=VersionSource.BEFORE_EDIT, phase=Phase.BEFORE, applied=True
            )
            yield _fill_from_diff(chat, before, uri, diff_before)
        diff_after = diffs.get("newModelDiffWrtV0")
        if diff_after is not None:
            if after.applied is None:
                after.notes += (UNKNOWN_OUTCOME_NOTE,)
            _fill_from_diff(chat, after, uri, diff_after)
            if after.text and status not in _FINISHED_STATUSES:
                after.set_partial_text(after.text.data or b"", "The edit did not finish.")
            yield after


class PendingEdits(ChatSource):
    """Finds the text that a file had before an edit that is not yet accepted or rejected."""

    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        """Yields the original text of each wanted file that has an edit awaiting review."""
        for stored_in in chat.pending_edits:
            row = chat.open(stored_in.file).get(DISK_KV, stored_in.key or "")
            edit = as_dict(try_parse(row and row.value))
            uri = _canonical_uri(edit.get("uri"))
            lines = edit.get("originalTextLines")
            call_moment = chat.moment_of(dig(edit, "composerMetadata", "toolCallId"))
            time = parse_time(edit.get("createdAt"))
            own_moment = FileMoment(time, time, chat_id=chat.id or None)
            if not (uri and lines):
                continue
            location = chat.locate(uri, call_moment or own_moment, is_link=True)
            if not location:
                continue
            moment = call_moment or chat.first_edit(location, default=own_moment)
            sighting = FileSighting(
                location, VersionSource.PENDING_EDIT, stored_in, moment, is_time_guessed=True
            )
            if not (isinstance(lines, list) and all(type(line) is str for line in lines)):
                yield sighting.set_problem("its lines are malformed")
            elif data := to_bytes("\n".join(lines)):
                yield sighting.set_text(data, Grade.REBUILT)


def pending_edits(database: Database) -> Iterator[tuple[str, Source, bytes]]:
    """Yields the chat id, row and file URI of each edit that is not yet accepted or rejected.

    The keys of these rows name no chat, so the id is read from the value. It is empty if absent.
    """
    for row in database.rows(DISK_KV, keys.INLINE_DIFF.prefix):
        edit = try_parse(row.value)
        if isinstance(edit, dict):
            uri = to_bytes(_canonical_uri(edit.get("uri")) or "")
            yield pending_edit_owner(edit) or "", Source(database.path, DISK_KV, row.key), uri


def base_text_mentions(database: Database) -> Iterator[tuple[str, bytes]]:
    """Yields chat ids, each with bytes to search for the files that the chat has base texts of.

    The bytes are the URI in the key of a base text's row, or else a chat's whole unparsed record.
    """
    for key in database.keys(DISK_KV, keys.ORIGINAL_FILE.prefix):
        _, chat_id, uri = keys.parse(key)
        yield chat_id, to_bytes(uri)
    for row in database.rows(DISK_KV, keys.RECORD.prefix):
        yield keys.parse(row.key).owner_id, row.value or b""
