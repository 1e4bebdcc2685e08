"""The texts in tool calls that edit, write, delete or read a file."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from cursorkit.format import keys
from cursorkit.format.blobs.fetching import BlobSource, file_path, file_result
from cursorkit.format.file_versions.chat import ChatData, ChatSource, count_lines, count_units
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
    Act,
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

NOT_ITS_HASH = "It does not match the hash that it is stored under."
NO_OUTCOME = "Whether it was applied is not recorded."
_UNFINISHED = "The call did not finish, so its text may be cut short."
_FINISHED = ("completed", "success", "rejected")
_ACTS = (Act.READ, Act.CHANGE, Act.DELETE)
_WRITES = re.compile(r"(write|write_?file|create_?file)(_v\d+)?", re.IGNORECASE)
_BEFORE = ("contentsBeforeEdit", "beforeFullFileContent")
_AFTER = ("contentsAfterEdit", "afterFullFileContent")
_FRAGMENTS = ("streamingContent", "contents", "new_string", "newString", "code_edit", "codeEdit")
_SHORTENED = (
    *("didDowngradeToLineRange", "didShortenLineRange", "didSetDefaultLineRange"),
    *("didShortenCharRange", "exceededLimit"),
)
_NUMBERED_LINE = re.compile(rb" *1\|")
_BYTE_ORDER_MARK = 3
_ENCODED = to_bytes(ENCODED_MEMBER)


@dataclass
class FileCall:
    """One call on one file, from whichever form it is stored in."""

    call: ToolCall
    act: Act
    place: Location
    stored_in: Source
    moment: FileMoment
    result: dict[str, Json]
    content: Callable[[Json], tuple[bytes, bool]] | None = None
    is_in_model_message: bool = False
    """As in a transcript. That form has no status, and holds the arguments parsed, so whole."""

    def __post_init__(self) -> None:
        self._arguments = as_dict(self.call.raw_arguments) | as_dict(self.call.arguments)
        self._outcome = outcome_of(self.call, self.act)[0]
        if self.result.get("rejected"):
            self._outcome = Outcome.REJECTED
        elif self.result.get("applyFailed") or self.result.get("fileNotFound"):
            self._outcome = Outcome.FAILED
        status = self.call.status
        self._is_finished = status in _FINISHED if status else self.is_in_model_message
        if status and self._outcome in (Outcome.UNKNOWN, Outcome.CANCELLED):
            self._is_finished = False
        elif status and not self._is_finished and self._outcome not in UNSUCCESSFUL:
            self._outcome = Outcome.UNKNOWN  # one that is under way can have a result already
        self._applied: bool | None = self._outcome in (Outcome.SUCCEEDED, Outcome.COMPLETED)
        if self._outcome is Outcome.UNKNOWN:
            self._applied = None

    def sightings(self) -> Iterator[FileSighting]:
        if self.act is Act.CHANGE:
            yield from filter(None, (self._before_edit(), self._after_edit()))
        elif self._applied and self.act is Act.DELETE:
            yield from self._deletion()
        elif self._applied and (read := self._read()):
            yield read

    def _sighting(self, source: VersionSource, phase: Phase = Phase.BEFORE) -> FileSighting:
        return FileSighting(self.place, source, self.stored_in, self.moment, phase)

    def _before_edit(self) -> FileSighting | None:
        seen = self._sighting(VersionSource.BEFORE_EDIT)
        if self.result.get("fileWasCreated"):
            return seen
        if not self._fill(seen, "beforeContentId", _first_text(self.result, _BEFORE)):
            return None
        if seen.text and not seen.text.size and seen.is_whole:  # how a new file is recorded
            seen.text = None
        return seen

    def _after_edit(self) -> FileSighting | None:
        is_write = _WRITES.fullmatch(self.call.name) is not None
        seen = self._sighting(VersionSource.WRITE if is_write else VersionSource.EDIT, Phase.AFTER)
        seen.applied = self._applied
        seen.notes += (NO_OUTCOME,) if self._applied is None else ()
        if self._fill(
            seen, "afterContentId", _first_text(self.result, _AFTER), is_vouched=self._is_finished
        ):
            return seen
        seen.is_last_resort = True
        sent = _first_text(self._arguments, (*_AFTER, *(("contents", "content") * is_write)))
        if sent is not None:
            return seen.holding(sent) if self._is_finished else seen.in_part(sent, _UNFINISHED)
        if fragment := _first_text(self._arguments, _FRAGMENTS):
            return seen.in_part(fragment, "Only a fragment of the edit is stored.")
        return (
            None if self._applied is False else seen.lost("the edit did not store the file's text")
        )

    def _fill(
        self, seen: FileSighting, cited: str, inline: bytes | None, *, is_vouched: bool = True
    ) -> bool:
        """From the row that the result cites, or else the text that it holds."""
        if self.content and self.result.get(cited):
            try:
                data, is_intact = self.content(self.result[cited])
                if is_intact or inline is None:
                    return bool(
                        seen.holding(data) if is_intact else seen.in_part(data, NOT_ITS_HASH)
                    )
            except BadJsonError as error:
                if inline is None:
                    return bool(seen.lost(error))
        if inline is None:
            return False
        if self.result.get("eolSequence") == "\r\n" and b"\r" not in inline:
            inline = inline.replace(b"\n", b"\r\n")
        return bool(seen.holding(inline) if is_vouched else seen.in_part(inline, _UNFINISHED))

    def _deletion(self) -> Iterator[FileSighting]:
        seen, data = (
            self._sighting(VersionSource.DELETE),
            text_bytes(self.result.get("prevContent")),
        )
        if data and self._is_short(data):
            yield seen.in_part(data, "It is shorter than the file was.")
        elif data:
            yield seen.holding(data)
        else:
            seen.is_last_resort = True
            yield seen.lost("the deletion did not store the file's text")
        yield self._sighting(VersionSource.DELETE, Phase.AFTER)

    def _read(self) -> FileSighting | None:
        if not (data := _first_text(self.result, ("contents", "content"))):
            return None
        seen = self._sighting(VersionSource.READ)
        if doubt := self._doubt_of_read(data):
            seen.is_last_resort = True
            return seen.in_part(data, doubt)
        return seen.holding(data, Grade.REBUILT)

    def _doubt_of_read(self, data: bytes) -> str | None:
        total = self.result.get("totalLinesInFile") or self.result.get("totalLines")
        lines, limit = count_lines(data), self._arguments.get("charsLimit")
        is_at_limit = type(limit) is int and 0 < limit <= len(data) and limit <= count_units(data)
        if is_at_limit or any(map(self.result.get, _SHORTENED)) or self._is_short(data):
            return "The read was cut short."
        if _NUMBERED_LINE.match(data):
            return "The read has line numbers in it."
        if total != lines and self.result.get("fileSize") != len(data):
            if type(total) is int:
                return f"The read has {lines:,} of the file's {total:,} lines."
            return "Nothing shows that the read took in the whole file."
        # A line that stands for those left out can make the count come out right.
        first, most = self._arguments.get("offset"), self._arguments.get("limit")
        is_range = first not in (None, 0, 1) or (type(most) is int and 0 < most < lines - 1)
        return "The read asked for a range of lines." if is_range else None

    def _is_short(self, data: bytes) -> bool:
        size = self.result.get("fileSize")
        size = int(size) if isinstance(size, str) and re.fullmatch("[0-9]{1,18}", size) else size
        return type(size) is int and size > len(data) + data.count(b"\n") + _BYTE_ORDER_MARK


def _first_text(holder: dict[str, Json], names: tuple[str, ...]) -> bytes | None:
    return next((t for name in names if (t := text_bytes(holder.get(name))) is not None), None)


def stated_success(message: Json) -> dict[str, Json]:
    """The result that a tool's message holds beside the one that the model saw."""
    stated = dig(message, "providerOptions", "cursor", "highLevelToolCallResult")
    return as_dict(dig(stated, "output", "success"))


class ToolCallTexts(ChatSource):
    def sightings(self, chat: ChatData) -> Iterator[FileSighting]:
        waiting: dict[str, list[FileCall]] = {}
        for message, value, moment, is_copy in chat.messages():
            for index, call in enumerate(message.tool_calls):
                if call.is_result:
                    found = [
                        _answered(each, call, value) for each in waiting.pop(call.id or "", ())
                    ]
                else:
                    position, event = (moment.position[0], index), call.id or moment.event
                    at = moment._replace(position=position, event=event)
                    found = list(_file_calls(chat, call, value, message.source, at))
                    if call.id and call.result is None and "role" in value and not is_copy:
                        waiting.setdefault(call.id, []).extend(found)
                        continue
                for each in found:
                    yield from _echoes(each) if is_copy else each.sightings()
        for unanswered in waiting.values():
            for each in unanswered:
                yield from each.sightings()


def _echoes(call: FileCall) -> Iterator[FileSighting]:
    """A further copy of a chat adds only the texts that the first lacks."""
    return (replace(seen, is_weak=True) for seen in call.sightings() if seen.is_whole)


def _answered(asked: FileCall, answer: ToolCall, message: Json) -> FileCall:
    call = replace(asked.call, result=answer.result or "", status=answer.status, error=answer.error)
    return replace(asked, call=call, result=_result_of(answer) | stated_success(message))


def _result_of(call: ToolCall) -> dict[str, Json]:
    """A tool's own message is never parsed: it may be the text of a JSON file that was read."""
    is_encoded = isinstance(call.result, str) and not call.is_result
    result = as_dict(try_parse(call.result) if is_encoded else call.result)
    return result | as_dict(result.get("success"))


def _file_calls(
    chat: ChatData, call: ToolCall, message: Json, stored_in: Source, moment: FileMoment
) -> Iterator[FileCall]:
    if (act := act_of(call)) not in _ACTS:
        return
    stored = as_dict(message.get("toolFormerData"))
    paths, is_link = _paths(call, act, stored)
    for each_act, path in paths:
        if not (place := chat.locate(path, moment, is_link=is_link)):
            continue
        result = (
            _encoded_result(chat, stored, stored_in) | _result_of(call) if len(paths) == 1 else {}
        )
        if each_act is not Act.READ:
            chat.note_edit(place, moment)
        yield FileCall(
            call, each_act, place, stored_in, moment, result, chat.content, "role" in message
        )


def _paths(call: ToolCall, act: Act, stored: Json) -> tuple[list[tuple[Act, str]], bool]:
    """The files of a call, and whether they are named by a link, which a move has rewritten."""
    paths = paths_of(call, act)
    links = (
        paths_of(ToolCall(call.name, arguments=call.arguments), act) if stored.get("params") else []
    )
    if len(paths) == len(links) == 1:  # a patch names its file too, as it was called then
        return [(paths[0][0], links[0][1])], True
    with suppress(NotProtobufError):
        if not paths and (path := file_path(_encoded_call(stored))):
            return [(act, path)], False
    return paths, False


def _encoded_call(stored: Json) -> Fields:
    return Fields(decode_base64(to_bytes(as_text(stored.get(ENCODED_MEMBER)) or "")))


def _encoded_result(chat: ChatData, stored: Json, beside: Source) -> dict[str, Json]:
    with suppress(NotProtobufError, BadJsonError):  # the call then says that it has no text
        if (call := _encoded_call(stored)).data:
            blobs = BlobSource(chat.open(beside.file), DISK_KV, keys.BLOB.prefix)
            return file_result(call, blobs.data)
    return {}


def may_hide_path(message: bytes) -> bool:
    """Whether a stored message may name a file only in base64."""
    return contains(message, _ENCODED) and not contains(message, b'"params":"{\\"')
