"""What a person would read in a tool call: Cursor's nested JSON opened, its bookkeeping gone."""

import json
from collections.abc import Iterator

from cursorkit.format.credentials import HIDDEN, is_secret_member
from cursorkit.format.model import ToolCall
from cursorkit.limits import MAX_NESTING
from cursorkit.text.jsontext import Json, try_parse

TOO_DEEP = f"[nested more than {MAX_NESTING} levels deep]"

# Ids, settings and second copies of what another member says.
_BOOKKEEPING = frozenset(
    {
        "afterContentId",
        "beforeContentId",
        "charsLimit",
        "codeblockId",
        "detailedLines",
        "editor",
        "effectiveUri",
        "noCodeblock",
        "notInterrupted",
        "numCharactersInRequestedRange",
        "parsingResult",
        "repositoryInfo",
        "requestedSandboxPolicy",
        "reviewData",
        "shouldAutoFixLints",
        "startedAtMs",
        "totalLinesInFile",
    }
)


def opened(value: Json) -> Json:
    """A call's arguments or result, parsed if stored as JSON text, with secret members hidden."""
    return _rebuilt(_parsed(value), 0, readable=False)


def readable(value: Json) -> Json:
    """Like `opened`, less the bookkeeping, and with JSON in deeper strings parsed too.

    JSON of several lines is a file or a command's output, so it stays the text that it is.
    """
    return _rebuilt(_parsed(value), 0, readable=True)


def _parsed(value: Json) -> Json:
    if isinstance(value, str) and value[:1] in ("{", "[", '"'):
        inner = try_parse(value)
        return value if inner is None else inner
    return None if value == "null" else value


def _rebuilt(value: Json, depth: int, *, readable: bool) -> Json:
    if isinstance(value, str) and value.startswith(('{"', '[{"')) and "\n" not in value:
        inner = _rebuilt(try_parse(value), depth, readable=readable)
        if readable:
            return value if inner is None else inner
        return value if inner == try_parse(value) else json.dumps(inner, ensure_ascii=False)
    if not isinstance(value, dict | list):
        return value
    if depth >= MAX_NESTING:
        return TOO_DEEP
    if isinstance(value, list):
        return [_rebuilt(item, depth + 1, readable=readable) for item in value]
    return {
        name: HIDDEN if is_secret_member(name) else _rebuilt(item, depth + 1, readable=readable)
        for name, item in value.items()
        if not (readable and name in _BOOKKEEPING)
    }


def strings_in(value: Json) -> Iterator[str]:
    """Every stored string of a readable value, in order. Member names are not among them."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += reversed(value.values())
        elif isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, str) and value is not HIDDEN and value is not TOO_DEEP:
            yield value


def tool_strings(call: ToolCall) -> Iterator[str]:
    raw = None if call.raw_arguments is call.arguments else call.raw_arguments
    for value in (call.arguments, raw, call.result, call.details, call.error):
        yield from strings_in(readable(value))
