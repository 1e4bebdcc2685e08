"""Finds and reads the agent's transcripts, under `.cursor/projects/<slug>/agent-transcripts`.

A transcript is either JSON lines (`.jsonl`) or plain text (`.txt`).
"""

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
from cursorkit.system.files import ListDirectory, open_text, parts_under, read_json
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_list, as_text, dig

# These name the other entries of a project's folder, beside its transcripts.
TOOL_OUTPUT_FOLDERS = ("agent-tools", "terminals")
CITED_BY_CHATS = (*PROJECT_FOLDERS, "terminals", "repo.json")
TRUST_FILE = ".workspace-trusted"
# The user gave trust and approvals to one path, and only the user may give them to another.
PATH_BOUND_FILES = (TRUST_FILE, "mcp-approvals.json", "worker.sock")

_SPEAKER_LINE = re.compile(r"(user|assistant):\s*")
# Group 1 is the label of a block in brackets. Group 2 is set instead for the end of a turn.
_BLOCK_HEADING = re.compile(
    r"^(?:\[(Thinking|Tool call|Tool result)\] ?|(Turn ended): (?=success\.|error|aborted))",
    re.MULTILINE,
)
_ARGUMENT_NAME = re.compile(r"^  (\w+):(?: |$)", re.MULTILINE)
_BEFORE_UNINDENTED_LINE = re.compile(r"\n(?=\S)")


def json_messages(lines: Iterable[str]) -> Iterator[Json]:
    """Yields the messages of a JSON-lines transcript.

    A damaged line yields a `BadJsonError`, and an unknown kind of event a `NotUnderstood`.
    """
    for number, line in enumerate(lines, 1):
        try:
            value = jsontext.parse(line) if line.strip() else {}
        except BadJsonError as error:
            yield BadJsonError(f"line {number} is {error}")
            continue
        if isinstance(value, dict) and "role" in value:
            yield _split_off_redacted_thinking(value) if REDACTED in line else value
        elif dig(value, "type") == "turn_ended":
            if value.get("status") == "error" or value.get("error"):
                yield {"role": "system", "error": value.get("error") or "no reason is stored"}
        elif dig(value, "type"):
            yield NotUnderstood(f"transcript event '{kind_name(value['type'])}'")
        elif line.strip():
            yield BadJsonError(f"line {number} is neither a message nor an event")


def _split_off_redacted_thinking(message: Json) -> Json:
    """Turns a redaction mark at the end of an answer into a part of its own, in place.

    Such a mark stands for thinking that was removed. Returns the message.
    """
    if message["role"] != "assistant":
        return message
    parts = as_list(dig(message, "message", "content"))
    for part in list(parts):
        lines = (as_text(dig(part, "text")) or "").split("\n")
        if lines[-1] == REDACTED:
            while lines and lines[-1] in (REDACTED, ""):
                lines.pop()
            part["text"] = "\n".join(lines)
            parts.append({"type": "redacted-reasoning"})
    return message


def plain_messages(lines: Iterable[str]) -> Iterator[Json]:
    """Yields the messages of a plain-text transcript, split at `user:` and `assistant:` lines."""
    role = "unknown"
    section_lines: list[str] = []
    for line in lines:
        if speaker := _SPEAKER_LINE.fullmatch(line):
            yield from _section_messages(role, "".join(section_lines))
            role = speaker[1]
            section_lines = []
        else:
            section_lines.append(line)
    yield from _section_messages(role, "".join(section_lines))


def _section_messages(role: str, text: str) -> Iterator[Json]:
    """Yields the message in one speaker's section of a plain transcript, then any failed turns."""
    headings = list(_BLOCK_HEADING.finditer(text))
    if role == "user":  # a user may have pasted anything, so only the end of a turn counts
        headings = [heading for heading in headings if heading[2]]
    opening_text = text[: headings[0].start()] if headings else text
    parts: list[Json] = [{"type": "text", "text": opening_text.strip()}]
    unanswered_calls: dict[str, list[Json]] = {}  # by the name of the tool
    errors = []
    for heading, next_heading in pairwise([*headings, None]):
        assert heading
        label, turn_end = heading.groups()
        block_end = next_heading.start() if next_heading else None
        block = text[heading.end() : block_end].rstrip()
        # A block ends at its first unindented line. But the lines of a long argument are not
        # indented, so a tool call that a result follows runs up to that result.
        runs_to_result = label == "Tool call" and next_heading and next_heading[1] == "Tool result"
        texts_after_block: list[str] = []
        if not runs_to_result:
            block, *texts_after_block = _BEFORE_UNINDENTED_LINE.split(block, maxsplit=1)
        first_line, _, body = block.partition("\n")
        tool_name = first_line.strip()
        if turn_end:
            if block.startswith("error"):
                errors.append(block.partition(": ")[2])
        elif label == "Thinking":
            parts.append({"type": "reasoning", "text": _dedented(block).strip() or REDACTED})
        elif label == "Tool call":
            call = {"type": "tool_use", "name": tool_name, "input": _parse_arguments(body)}
            parts.append(call)
            unanswered_calls.setdefault(tool_name, []).append(call)
        elif calls := unanswered_calls.get(tool_name):
            oldest_call = calls.pop(0)
            oldest_call["result"] = _dedented(body).strip()
        else:
            parts.append({"type": "tool_result", "name": tool_name, "result": _dedented(body)})
        for text_after_block in texts_after_block:
            parts.append({"type": "text", "text": text_after_block.strip()})
    if len(parts) > 1 or parts[0]["text"]:
        yield {"role": role, "content": parts}
    for error in errors:
        yield {"role": "system", "error": error or "no reason is stored"}


def _dedented(text: str) -> str:
    """Removes one level of indentation, two spaces, from each line that has it."""
    return re.sub("^  ", "", text, flags=re.MULTILINE)


def _parse_arguments(body: str) -> Json:
    """Parses a tool call's `name: value` lines into a dict. With no such line, returns the text."""
    leading_text, *names_and_values = _ARGUMENT_NAME.split(body)
    arguments: dict[str, str] = {}
    for name, value in zip(names_and_values[::2], names_and_values[1::2], strict=True):
        if name in arguments:  # this line of a long value only looks like an argument
            last_name = next(reversed(arguments))
            arguments[last_name] += f"  {name}: {value}"
        else:
            arguments[name] = value
    if not arguments:
        return leading_text.strip()
    return {name: value.rstrip() for name, value in arguments.items()}


class Transcripts(FileStore):
    """Finds and reads the transcript files that the agent writes for chats and their subagents."""

    format = Format.TRANSCRIPT
    attribution = Attribution.TRANSCRIPT_FOLDER
    description = "Transcripts"
    inner = "agent-transcripts"

    def roots(self, layout: Layout) -> list[Path]:
        return [root / "projects" for root in layout.project_roots]

    def folder_names(self, location: Location, platform: Platform) -> list[str]:
        return ids.project_slugs(location)

    def parts(self, entry: Path, folder: Path, list_directory: ListDirectory) -> Iterator[Copy]:
        """Yields a `Copy` for each transcript of one chat, and of each of its subagents."""
        chat_id = self.chat_id_of(entry)
        files = list_directory(entry) or [entry]  # an entry is a directory or a single file
        for file in files:
            if is_transcript(file):
                yield Copy(self.format, chat_id, file, entry, folder)
            elif file.name == "subagents":
                for child in filter(is_transcript, list_directory(file)):
                    yield Copy(self.format, self.chat_id_of(child), child, entry, folder, chat_id)

    def copies(
        self, layout: Layout, list_directory: ListDirectory, only: Container[str] | None = None
    ) -> Iterator[Copy]:
        """Yields the transcripts in each project's folder, then those that have no project."""
        yield from super().copies(layout, list_directory, only)
        # The chats of a window with no folder are kept outside any project's folder.
        for root in self.roots(layout):
            for entry in list_directory(root / self.inner):
                chat_id = self.chat_id_of(entry)
                if chat_id and (only is None or chat_id in only):
                    for copy in self.parts(entry, root, list_directory):
                        yield replace(copy, is_loose=True)

    def owner_of(self, layout: Layout, path: Path) -> str | None:
        """Returns the id of the chat whose transcript, or directory of them, `path` belongs to."""
        for root in self.roots(layout):
            if names := parts_under(path, root / self.inner):  # the chat has no project
                return self.chat_id_of(Path(names[0]))
        return super().owner_of(layout, path)

    def stated_location(self, folder: Path, platform: Platform) -> Location | None:
        """Returns the project path that the folder's `.workspace-trusted` file names."""
        with suppress(UnreadableError):  # older versions of Cursor leave the file empty
            return parse_stored(dig(read_json(folder / TRUST_FILE), "workspacePath"), platform)
        return None

    def content(self, file: Path) -> StoredContent:
        """Returns a transcript's content, with a quick reader of just its prompts."""
        return replace(
            super().content(file), read_prompts=lambda _: read_transcript(file, only_prompts=True)
        )

    def read(self, file: Path, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        return read_transcript(file)

    def encoding_problem(self, file: Path) -> str | None:
        """Returns a problem if a transcript is not valid UTF-8, and otherwise None."""
        try:
            deque(transcript_lines(file, errors="strict"), maxlen=0)  # decodes, and keeps nothing
        except UnicodeError:
            return "is not UTF-8, so it can't be read as written. Save it as UTF-8"
        return None


def read_transcript(file: Path, *, only_prompts: bool = False) -> Iterator[StoredMessage]:
    """Yields the messages of a transcript file, in either format.

    With `only_prompts`, it saves time by skipping the JSON lines that can't be a user's.
    """
    lines = transcript_lines(file)
    is_plain = file.suffix == ".txt"
    source = Source(file)
    if only_prompts and not is_plain:
        lines = (line for line in lines if '"user"' in line)
    parse_lines = plain_messages if is_plain else json_messages
    try:
        for value in parse_lines(lines):
            yield StoredMessage(None, value, source)
    except OSError as error:
        raise UnreadableError(explain_os_error(error, file)) from error


def is_transcript(file: Path) -> bool:
    """Returns True if a file is named like a transcript.

    Hidden files are not: a Mac leaves a `._name` beside each file in archives and on foreign disks.
    """
    return file.suffix in (".jsonl", ".txt") and not file.name.startswith(".")


def transcript_lines(file: Path, errors: str = "replace") -> Iterator[str]:
    """Yields a transcript's lines. A line past the size limit comes in pieces."""
    if not file.is_file():
        raise UnreadableError(f"{file} is not a regular file. Move it aside.")
    with open_text(file, errors) as text:
        yield from iter(lambda: text.readline(MAX_VALUE_BYTES), "")
