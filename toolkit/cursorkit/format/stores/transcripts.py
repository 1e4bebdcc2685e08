"""Reads the agent's transcript files, under `.cursor/projects/<slug>/agent-transcripts`."""

import io
import re
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format.blobs.cited_files import PROJECT_FOLDERS
from cursorkit.format.messages.parsing import REDACTED, kind_name
from cursorkit.format.model import (
    Attribution,
    Copy,
    Format,
    NotUnderstood,
    OpenDatabase,
    Source,
    StoredMessage,
)
from cursorkit.format.stores.base import FileStore, StoredContent
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.paths import ids
from cursorkit.paths.location import Location, Platform, parse_stored
from cursorkit.sources.layout import Layout
from cursorkit.system.files import ListDirectory, open_buffered, parts_under, read_json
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


TOOL_OUTPUT_FOLDERS = ("agent-tools", "terminals")
CITED_BY_CHATS = (*PROJECT_FOLDERS, "terminals", "repo.json")
# Trust and approvals were given to one path, and are the user's to give again.
TRUST = ".workspace-trusted"
GIVEN_TO_THE_PATH = (TRUST, "mcp-approvals.json", "worker.sock")


class Transcripts(FileStore):
    format = Format.TRANSCRIPT
    attribution = Attribution.TRANSCRIPT_FOLDER
    description = "Transcripts"
    inner = "agent-transcripts"

    def roots(self, layout: Layout) -> list[Path]:
        return [root / "projects" for root in layout.project_roots]

    def folder_names(self, location: Location, platform: Platform) -> list[str]:
        return ids.project_slugs(location)

    def parts(self, entry: Path, folder: Path, list_directory: ListDirectory) -> Iterator[Copy]:
        chat_id = self.chat_id_of(entry)
        for file in list_directory(entry) or [entry]:
            if is_transcript(file):
                yield Copy(self.format, chat_id, file, entry, folder)
            elif file.name == "subagents":
                for child in filter(is_transcript, list_directory(file)):
                    yield Copy(self.format, self.chat_id_of(child), child, entry, folder, chat_id)

    def copies(
        self, layout: Layout, list_directory: ListDirectory, only: Container[str] | None = None
    ) -> Iterator[Copy]:
        yield from super().copies(layout, list_directory, only)
        for root in self.roots(layout):  # chats of a window with no folder
            for entry in list_directory(root / self.inner):
                if (chat_id := self.chat_id_of(entry)) and (only is None or chat_id in only):
                    found = self.parts(entry, root, list_directory)
                    yield from (replace(each, is_loose=True) for each in found)

    def owner_of(self, layout: Layout, path: Path) -> str | None:
        loose = (parts_under(path, root / self.inner) for root in self.roots(layout))
        name = next((names[0] for names in loose if names), None)
        return self.chat_id_of(Path(name)) if name else super().owner_of(layout, path)

    def stated_place(self, folder: Path, platform: Platform) -> Location | None:
        with suppress(UnreadableError):  # older versions leave it empty
            return parse_stored(dig(read_json(folder / TRUST), "workspacePath"), platform)
        return None

    def content(self, file: Path) -> StoredContent:
        return replace(
            super().content(file), read_prompts=lambda _: read_transcript(file, only_prompts=True)
        )

    def read(self, file: Path, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        return read_transcript(file)

    def flaw(self, file: Path) -> str | None:
        try:
            deque(transcript_lines(file, errors="strict"), maxlen=0)
        except UnicodeError:
            return "is not UTF-8, so it can't be read as written. Save it as UTF-8"
        return None


def read_transcript(file: Path, *, only_prompts: bool = False) -> Iterator[StoredMessage]:
    lines, is_plain, source = transcript_lines(file), file.suffix == ".txt", Source(file)
    if only_prompts and not is_plain:
        lines = (line for line in lines if '"user"' in line)
    try:
        for value in plain_messages(lines) if is_plain else json_messages(lines):
            yield StoredMessage(None, value, source)
    except OSError as error:
        raise UnreadableError(explain_os_error(error, file)) from error


def is_transcript(file: Path) -> bool:
    """A Mac leaves a `._name` beside each file in archives and on foreign disks."""
    return file.suffix in (".jsonl", ".txt") and not file.name.startswith(".")


def transcript_lines(file: Path, errors: str = "replace") -> Iterator[str]:
    if not file.is_file():
        raise UnreadableError(f"{file} is not a regular file. Move it aside.")
    with io.TextIOWrapper(open_buffered(file), encoding="utf-8-sig", errors=errors) as text:
        yield from iter(lambda: text.readline(MAX_VALUE_BYTES), "")
