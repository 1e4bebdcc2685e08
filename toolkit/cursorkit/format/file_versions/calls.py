"""Finds the versions of files in the tool calls that edit, write, delete or read a file."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from cursorkit.format import keys
from cursorkit.format.blobs.fetching import BlobSource, file_path, file_result
from cursorkit.format.file_versions.chat import ChatData, ChatSource, count_lines, count_utf16_units
from cursorkit.format.file_versions.model import (
    FileMoment,
    FileSighting,
    Grade,
    Phase,
    VersionSource,
    text_bytes,
)
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages.texts import ENCODED_MEMBER
from cursorkit.format.messages.tool_calls import (
    UNSUCCESSFUL,
    ActionKind,
    Outcome,
    act_of,
    outcome_of,
    paths_of,
)
from cursorkit.format.model import Source, ToolCall
from cursorkit.paths.location import Location
from cursorkit.text.bytesearch import contains
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_text, dig, to_bytes, try_parse
from cursorkit.text.protobuf import Fields, NotProtobufError, decode_base64

HASH_MISMATCH_NOTE = "It does not match the hash that it is stored under."
UNKNOWN_OUTCOME_NOTE = "Whether it was applied is not recorded."
_UNFINISHED_NOTE = "The call did not finish, so its text may be cut short."

_FINISHED_STATUSES = ("completed", "success", "rejected")
_FILE_ACTS = (ActionKind.READ, ActionKind.CHANGE, ActionKind.DELETE)
_WRITE_TOOL_NAME = re.compile(r"(write|write_?file|create_?file)(_v\d+)?", re.IGNORECASE)
_TEXT_BEFORE_MEMBERS = ("contentsBeforeEdit", "beforeFullFileContent")
_TEXT_AFTER_MEMBERS = ("contentsAfterEdit", "afterFullFileContent")
_WHOLE_TEXT_MEMBERS = ("contents", "content")
"""The members that hold a file's text in the arguments of a write, or the result of a read."""
_FRAGMENT_MEMBERS = (
    "streamingContent",
    "contents",
    "new_string",
    "newString",
    "code_edit",
    "codeEdit",
)
_TRUNCATION_FLAGS = (
    "didDowngradeToLineRange",
    "didShortenLineRange",
    "didSetDefaultLineRange",
    "didShortenCharRange",
    "exceededLimit",
)
_NUMBERED_FIRST_LINE = re.compile(rb" *1\|")
_BYTE_ORDER_MARK_SIZE = 3
_ENCODED_MEMBER_BYTES = to_bytes(ENCODED_MEMBER)


@dataclass
class FileCall:
    """Turns one tool call on one file into sightings, whichever format the call is stored in."""

    call: ToolCall
    act: ActionKind
    location: Location
    stored_in: Source
    moment: FileMoment
    result: dict[str, Json]
    read_content: Callable[[Json], tuple[bytes, bool]] | None = None
    """Reads a text that the result cites by key, as `ChatData.read_content` does."""
    is_in_model_message: bool = False
    """True if the call is part of a message in the model's own format, as in a transcript. That
    format has no status, but it holds the arguments parsed, so they are known to be complete."""

    def __post_init__(self) -> None:
        """Works out from the call's status and result whether it finished and was applied."""
        self._arguments = as_dict(self.call.raw_arguments) | as_dict(self.call.arguments)
        outcome = outcome_of(self.call, self.act)[0]
        if self.result.get("rejected"):
            outcome = Outcome.REJECTED
        elif self.result.get("applyFailed") or self.result.get("fileNotFound"):
            outcome = Outcome.FAILED
        status = self.call.status
        if not status:
            self._is_finished = self.is_in_model_message
        elif outcome in (Outcome.UNKNOWN, Outcome.CANCELLED):
            self._is_finished = False
        else:
            self._is_finished = status in _FINISHED_STATUSES
            if not self._is_finished and outcome not in UNSUCCESSFUL:
                outcome = Outcome.UNKNOWN  # a call that is under way can have a result already
        self._applied: bool | None = None
        if outcome is not Outcome.UNKNOWN:
            self._applied = outcome in (Outcome.SUCCEEDED, Outcome.COMPLETED)

    def sightings(self) -> Iterator[FileSighting]:
        """Yields what the call shows of its file: before and after a change, or as it was read."""
        if self.act is ActionKind.CHANGE:
            before = self._sighting_before_edit()
            after = self._sighting_after_edit()
            if before:
                yield before
            if after:
                yield after
        elif self._applied and self.act is ActionKind.DELETE:
            yield from self._sightings_of_deletion()
        elif self._applied and (sighting := self._sighting_of_read()):
            yield sighting

    def _new_sighting(self, source: VersionSource, phase: Phase = Phase.BEFORE) -> FileSighting:
        """Returns a sighting of this call's file that has no text yet, and so means "absent"."""
        return FileSighting(self.location, source, self.stored_in, self.moment, phase)

    def _sighting_before_edit(self) -> FileSighting | None:
        """Returns the file's state just before this edit, or None if the call does not store it."""
        sighting = self._new_sighting(VersionSource.BEFORE_EDIT)
        if self.result.get("fileWasCreated"):
            return sighting
        inline_text = _first_text(self.result, _TEXT_BEFORE_MEMBERS)
        if not self._fill_from_result(sighting, "beforeContentId", inline_text):
            return None
        if sighting.text and not sighting.text.size and sighting.is_whole:
            sighting.text = None  # an empty text is how Cursor records that the file is new
        return sighting

    def _sighting_after_edit(self) -> FileSighting | None:
        """Returns the file's text after this edit, from the call's result or else its arguments.

        Returns None for an edit that stores no text and was not applied.
        """
        is_write = _WRITE_TOOL_NAME.fullmatch(self.call.name) is not None
        source = VersionSource.WRITE if is_write else VersionSource.EDIT
        sighting = self._new_sighting(source, Phase.AFTER)
        sighting.applied = self._applied
        if self._applied is None:
            sighting.notes += (UNKNOWN_OUTCOME_NOTE,)
        inline_text = _first_text(self.result, _TEXT_AFTER_MEMBERS)
        if self._fill_from_result(
            sighting, "afterContentId", inline_text, is_inline_complete=self._is_finished
        ):
            return sighting
        sighting.is_last_resort = True
        sent_text = _first_text(self._arguments, _TEXT_AFTER_MEMBERS)
        if sent_text is None and is_write:
            sent_text = _first_text(self._arguments, _WHOLE_TEXT_MEMBERS)
        if sent_text is not None:
            if self._is_finished:
                return sighting.set_text(sent_text)
            return sighting.set_partial_text(sent_text, _UNFINISHED_NOTE)
        if fragment := _first_text(self._arguments, _FRAGMENT_MEMBERS):
            return sighting.set_partial_text(fragment, "Only a fragment of the edit is stored.")
        if self._applied is False:
            return None
        return sighting.set_problem("the edit did not store the file's text")

    def _fill_from_result(
        self,
        sighting: FileSighting,
        key_member: str,
        inline_text: bytes | None,
        *,
        is_inline_complete: bool = True,
    ) -> bool:
        """Gives a sighting the text in the row that the call's result cites, or else `inline_text`.

        `key_member` is the member of the result that holds that row's key. Returns False, and
        leaves the sighting as it is, if the result neither cites nor holds a text.
        """
        if self.read_content and self.result.get(key_member):
            try:
                data, is_intact = self.read_content(self.result[key_member])
                if is_intact:
                    sighting.set_text(data)
                    return True
                if inline_text is None:
                    sighting.set_partial_text(data, HASH_MISMATCH_NOTE)
                    return True
            except BadJsonError as error:
                if inline_text is None:
                    sighting.set_problem(error)
                    return True
        if inline_text is None:
            return False
        if self.result.get("eolSequence") == "\r\n" and b"\r" not in inline_text:
            inline_text = inline_text.replace(b"\n", b"\r\n")
        if is_inline_complete:
            sighting.set_text(inline_text)
        else:
            sighting.set_partial_text(inline_text, _UNFINISHED_NOTE)
        return True

    def _sightings_of_deletion(self) -> Iterator[FileSighting]:
        """Yields the file's text just before this call deleted it, and then the file's absence."""
        sighting = self._new_sighting(VersionSource.DELETE)
        data = text_bytes(self.result.get("prevContent"))
        if data and self._is_shorter_than_file(data):
            yield sighting.set_partial_text(data, "It is shorter than the file was.")
        elif data:
            yield sighting.set_text(data)
        else:
            sighting.is_last_resort = True
            yield sighting.set_problem("the deletion did not store the file's text")
        yield self._new_sighting(VersionSource.DELETE, Phase.AFTER)

    def _sighting_of_read(self) -> FileSighting | None:
        """Returns the text that this call read from the file, or None if it stores no text."""
        data = _first_text(self.result, _WHOLE_TEXT_MEMBERS)
        if not data:
            return None
        sighting = self._new_sighting(VersionSource.READ)
        if reason := self._why_read_is_partial(data):
            sighting.is_last_resort = True
            return sighting.set_partial_text(data, reason)
        return sighting.set_text(data, Grade.REBUILT)

    def _why_read_is_partial(self, data: bytes) -> str | None:
        """Returns why the text of a read may not be the whole file, or None if it is whole."""
        lines_in_file = self.result.get("totalLinesInFile") or self.result.get("totalLines")
        lines_read = count_lines(data)
        character_limit = self._arguments.get("charsLimit")
        is_at_limit = (
            type(character_limit) is int
            and 0 < character_limit <= len(data)
            and character_limit <= count_utf16_units(data)
        )
        is_flagged = any(map(self.result.get, _TRUNCATION_FLAGS))
        if is_at_limit or is_flagged or self._is_shorter_than_file(data):
            return "The read was cut short."
        if _NUMBERED_FIRST_LINE.match(data):
            return "The read has line numbers in it."
        if lines_in_file != lines_read and self.result.get("fileSize") != len(data):
            if type(lines_in_file) is int:
                return f"The read has {lines_read:,} of the file's {lines_in_file:,} lines."
            return "Nothing shows that the read took in the whole file."
        # A placeholder line for the lines that were left out can make the count come out right.
        starts_past_top = self._arguments.get("offset") not in (None, 0, 1)
        line_limit = self._arguments.get("limit")
        stops_early = type(line_limit) is int and 0 < line_limit < lines_read - 1
        if starts_past_top or stops_early:
            return "The read asked for a range of lines."
        return None

    def _is_shorter_than_file(self, data: bytes) -> bool:
        """Returns True if a text is too short for the file size that the call's result states.

        The file may have been larger by a byte order mark, and by a carriage return on each line.
        """
        file_size = self.result.get("fileSize")
        if isinstance(file_size, str) and re.fullmatch("[0-9]{1,18}", file_size):
            file_size = int(file_size)
        if type(file_size) is not int:
            return False
        return file_size > len(data) + data.count(b"\n") + _BYTE_ORDER_MARK_SIZE


def _first_text(holder: dict[str, Json], members: tuple[str, ...]) -> bytes | None:
    """Returns, as bytes, the first of an object's `members` that is a text, even an empty one."""
    for member in members:
        text = text_bytes(holder.get(member))
        if text is not None:
            return text
    return None


def structured_result(message: Json) -> dict[str, Json]:
    """Returns the structured result that a tool's message holds beside the text the model saw.

    It is empty unless the call succeeded.
    """
    result = dig(message, "providerOptions", "cursor", "highLevelToolCallResult")
    return as_dict(dig(result, "output", "success"))


class ToolCallTexts(ChatSource):
    """Finds the versions of files in the tool calls of a chat's messages."""

    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        """Yields the file versions in a chat's tool calls, each paired with its result."""
        # In the model's own format, a call's result comes in a later message.
        awaiting_result: dict[str, list[FileCall]] = {}
        for message, value, moment, is_extra_copy in chat.messages():
            for index, call in enumerate(message.tool_calls):
                if call.is_result:
                    answered = awaiting_result.pop(call.id or "", [])
                    file_calls = [_with_result(file_call, call, value) for file_call in answered]
                else:
                    call_moment = moment._replace(
                        position=(moment.position[0], index), event=call.id or moment.event
                    )
                    file_calls = list(_file_calls(chat, call, value, message.source, call_moment))
                    if call.id and call.result is None and "role" in value and not is_extra_copy:
                        awaiting_result.setdefault(call.id, []).extend(file_calls)
                        continue
                for file_call in file_calls:
                    if is_extra_copy:
                        yield from _weak_whole_sightings(file_call)
                    else:
                        yield from file_call.sightings()
        for unanswered in awaiting_result.values():
            for file_call in unanswered:
                yield from file_call.sightings()


def _weak_whole_sightings(file_call: FileCall) -> Iterator[FileSighting]:
    """Yields only the whole texts of a call, each marked as weak.

    That is how an extra copy of a chat adds only the texts that the main copy lacks.
    """
    for sighting in file_call.sightings():
        if sighting.is_whole:
            yield replace(sighting, is_time_guessed=True)


def _with_result(file_call: FileCall, answer: ToolCall, answer_message: Json) -> FileCall:
    """Returns a copy of a call, completed with the result that a later message holds."""
    call = replace(
        file_call.call, result=answer.result or "", status=answer.status, error=answer.error
    )
    result = _parsed_result(answer) | structured_result(answer_message)
    return replace(file_call, call=call, result=result)


def _parsed_result(call: ToolCall) -> dict[str, Json]:
    """Returns a call's result as an object, with the members of its `success` at the top level.

    A string in a tool's own message is never parsed: it may be a JSON file that the tool read.
    """
    is_json_text = isinstance(call.result, str) and not call.is_result
    result = as_dict(try_parse(call.result) if is_json_text else call.result)
    return result | as_dict(result.get("success"))


def _file_calls(
    chat: ChatData, call: ToolCall, message: Json, stored_in: Source, moment: FileMoment
) -> Iterator[FileCall]:
    """Yields a `FileCall` for each wanted file that a tool call reads, changes or deletes."""
    call_act = act_of(call)
    if call_act not in _FILE_ACTS:
        return
    tool_data = as_dict(message.get("toolFormerData"))
    paths, is_link = _paths_of_call(call, call_act, tool_data)
    for act, path in paths:
        location = chat.locate(path, moment, is_link=is_link)
        if not location:
            continue
        result = {}
        if len(paths) == 1:  # with several files, the result can't be tied to one of them
            result = _protobuf_result(chat, tool_data, stored_in) | _parsed_result(call)
        if act is not ActionKind.READ:
            chat.record_edit(location, moment)
        yield FileCall(
            call,
            act,
            location,
            stored_in,
            moment,
            result,
            chat.read_content,
            is_in_model_message="role" in message,
        )


def _paths_of_call(
    call: ToolCall, act: ActionKind, tool_data: Json
) -> tuple[list[tuple[ActionKind, str]], bool]:
    """Returns the act and path of each file that a call names, and whether the paths are links.

    A link is a path that is rewritten when the chat's project is moved.
    """
    paths = paths_of(call, act)
    links = []
    if tool_data.get("params"):
        links = paths_of(ToolCall(call.name, arguments=call.arguments), act)
    if len(paths) == len(links) == 1:
        # A patch names its file too, but by the path that the file had then, so the link wins.
        file_act, _ = paths[0]
        _, linked_path = links[0]
        return [(file_act, linked_path)], True
    if not paths:
        with suppress(NotProtobufError):
            if path := file_path(_protobuf_call(tool_data)):
                return [(act, path)], False
    return paths, False


def _protobuf_call(tool_data: Json) -> Fields:
    """Decodes the base64 protobuf form of a stored tool call. It is empty if the call has none."""
    encoded = as_text(tool_data.get(ENCODED_MEMBER)) or ""
    return Fields(decode_base64(to_bytes(encoded)))


def _protobuf_result(chat: ChatData, tool_data: Json, stored_in: Source) -> dict[str, Json]:
    """Returns what the protobuf form of a tool call says of its file, if that can be read."""
    with suppress(NotProtobufError, BadJsonError):  # the call is then treated as having no text
        call = _protobuf_call(tool_data)
        if call.data:
            blobs = BlobSource(chat.open(stored_in.file), DISK_KV, keys.BLOB.prefix)
            return file_result(call, blobs.data)
    return {}


def may_hide_path(message: bytes) -> bool:
    """Returns True if a stored message may name a file only in base64, where no search sees it."""
    return contains(message, _ENCODED_MEMBER_BYTES) and not contains(message, b'"params":"{\\"')
