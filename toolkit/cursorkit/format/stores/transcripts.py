"""The agent's transcript files, under `.cursor/projects/<slug>/agent-transcripts`."""

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format.model import Attribution, Copy, Format, Source, StoredMessage
from cursorkit.format.stores.base import FileStore, OpenDatabase
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.paths.platform import Platform
from cursorkit.sources.layout import Layout
from cursorkit.system.files import ListDirectory
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, dig

_SPEAKER = re.compile(r"(user|assistant):\s*")
TOOL_OUTPUT_FOLDERS = ("agent-tools", "terminals")
CITED_BY_CHATS = (*TOOL_OUTPUT_FOLDERS, "canvases", "uploads", "assets", "repo.json")
# Trust and approvals were given to one path, and are the user's to give again.
GIVEN_TO_THE_PATH = (".workspace-trusted", "mcp-approvals.json", "worker.sock")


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
            if _is_transcript(file):
                yield Copy(self.format, chat_id, file, entry, folder)
            elif file.name == "subagents":
                for child in filter(_is_transcript, list_directory(file)):
                    yield Copy(self.format, self.chat_id_of(child), child, entry, folder, chat_id)

    def read(self, file: Path, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        parse, source = _plain_messages if file.suffix == ".txt" else _json_messages, Source(file)
        try:
            yield from (StoredMessage(None, value, source) for value in parse(_lines(file)))
        except OSError as error:
            raise UnreadableError(explain_os_error(error, file)) from error

    def flaw(self, file: Path) -> str | None:
        try:
            deque(_lines(file, errors="strict"), maxlen=0)
        except UnicodeError:
            return "is not UTF-8, so it can't be read as written. Save it as UTF-8"
        return None


def _is_transcript(file: Path) -> bool:
    """A Mac leaves a `._name` beside each file in archives and on foreign disks."""
    return file.suffix in (".jsonl", ".txt") and not file.name.startswith(".")


def _lines(file: Path, errors: str = "replace") -> Iterator[str]:
    if not file.is_file():
        raise UnreadableError(f"{file} is not a regular file. Move it aside.")
    with file.open(encoding="utf-8-sig", errors=errors) as text:
        yield from iter(lambda: text.readline(MAX_VALUE_BYTES), "")


def _json_messages(lines: Iterator[str]) -> Iterator[Json | BadJsonError]:
    for number, line in enumerate(lines, 1):
        try:
            value = jsontext.parse(line) if line.strip() else {}
        except BadJsonError as error:
            yield BadJsonError(f"line {number} is {error}")
            continue
        if isinstance(value, dict) and "role" in value:
            yield value
        elif line.strip() and not dig(value, "type"):  # events, such as `turn_ended`, have one
            yield BadJsonError(f"line {number} is neither a message nor an event")


def _plain_messages(lines: Iterator[str]) -> Iterator[Json]:
    role = "unknown"
    body: list[str] = []
    for line in lines:
        if speaker := _SPEAKER.fullmatch(line):
            if text := "".join(body).strip():
                yield {"role": role, "text": text}
            role, body = speaker[1], []
        else:
            body.append(line)
    if text := "".join(body).strip():
        yield {"role": role, "text": text}
