"""Turns the lines of a transcript, in JSONL or plain text, into messages."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from cursorkit.format.messages import REDACTED, kind_name
from cursorkit.format.model import NotUnderstood
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_list, as_text, dig

_SPEAKER = re.compile(r"(user|assistant):\s*")
_BLOCK = re.compile(
    r"^(?:\[(Thinking|Tool call|Tool result)\] ?|(Turn ended): (?=success\.|error|aborted))",
    re.MULTILINE,
)
_ARGUMENT = re.compile(r"^  (\w+):(?: |$)", re.MULTILINE)
_UNINDENTED = re.compile(r"\n(?=\S)")


def json_messages(lines: Iterable[str]) -> Iterator[Json]:
    for number, line in enumerate(lines, 1):
        try:
            value = jsontext.parse(line) if line.strip() else {}
        except BadJsonError as error:
            yield BadJsonError(f"line {number} is {error}")
            continue
        if isinstance(value, dict) and "role" in value:
            yield _with_thinking_apart(value) if REDACTED in line else value
        elif dig(value, "type") == "turn_ended":
            if value.get("status") == "error" or value.get("error"):
                yield {"role": "system", "error": value.get("error") or "no reason is stored"}
        elif dig(value, "type"):
            yield NotUnderstood(f"transcript event '{kind_name(value['type'])}'")
        elif line.strip():
            yield BadJsonError(f"line {number} is neither a message nor an event")


def _with_thinking_apart(message: Json) -> Json:
    """A mark at the end of an answer stands for thinking that was removed."""
    parts = as_list(dig(message, "message", "content")) if message["role"] == "assistant" else []
    for part in list(parts):
        lines = (as_text(dig(part, "text")) or "").split("\n")
        if lines[-1] == REDACTED:
            while lines and lines[-1] in (REDACTED, ""):
                lines.pop()
            part["text"] = "\n".join(lines)
            parts.append({"type": "redacted-reasoning"})
    return message


def plain_messages(lines: Iterable[str]) -> Iterator[Json]:
    role = "unknown"
    body: list[str] = []
    for line in lines:
        if speaker := _SPEAKER.fullmatch(line):
            yield from _section(role, "".join(body))
            role, body = speaker[1], []
        else:
            body.append(line)
    yield from _section(role, "".join(body))


def _section(role: str, text: str) -> Iterator[Json]:
    """One speaker's lines. A user may have pasted anything, so only the end of a turn counts."""
    heads = [each for each in _BLOCK.finditer(text) if role != "user" or each[2]]
    parts: list[Json] = [
        {"type": "text", "text": text[: heads[0].start() if heads else None].strip()}
    ]
    waiting: dict[str, list[Json]] = {}
    failures = []
    for head, following in pairwise([*heads, None]):
        assert head
        block = text[head.end() : following.start() if following else None].rstrip()
        # The lines of a long argument are not indented, so only a result shows where it ends.
        is_closed = head[1] == "Tool call" and following and following[1] == "Tool result"
        block, *said = [block] if is_closed else _UNINDENTED.split(block, maxsplit=1)
        name, _, body = block.partition("\n")
        if head[2]:
            failures += (
                [] if block.endswith(("success.", "aborted.")) else [block.partition(": ")[2]]
            )
        elif head[1] == "Thinking":
            parts.append({"type": "reasoning", "text": _dedented(block).strip() or REDACTED})
        elif head[1] == "Tool call":
            parts.append({"type": "tool_use", "name": name.strip(), "input": _arguments(body)})
            waiting.setdefault(name.strip(), []).append(parts[-1])
        elif calls := waiting.get(name.strip()):
            calls.pop(0)["result"] = _dedented(body).strip()
        else:
            parts.append({"type": "tool_result", "name": name.strip(), "result": _dedented(body)})
        parts += [{"type": "text", "text": each.strip()} for each in said]
    if parts[1:] or parts[0]["text"]:
        yield {"role": role, "content": parts}
    yield from ({"role": "system", "error": each or "no reason is stored"} for each in failures)


def _dedented(text: str) -> str:
    return re.sub("^  ", "", text, flags=re.MULTILINE)


def _arguments(body: str) -> Json:
    before, *pieces = _ARGUMENT.split(body)
    named: dict[str, str] = {}
    for name, value in zip(pieces[::2], pieces[1::2], strict=True):
        if name in named:  # a line of a long value that only looks like an argument
            named[next(reversed(named))] += f"  {name}: {value}"
        else:
            named[name] = value
    return {name: value.rstrip() for name, value in named.items()} or before.strip()
