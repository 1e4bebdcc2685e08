"""The agent's transcript files, under `.cursor/projects/<slug>/agent-transcripts`."""

import re
from collections import deque
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from cursorkit import jsontext
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.jsontext import BadJsonError, Json, dig
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.storage.files import ListDirectory, parts_under, text_encoding
from cursorkit.storage.layout import Layout

FOLDER = "agent-transcripts"
_SUFFIXES = (".jsonl", ".txt")
_SPEAKER = re.compile(r"(user|assistant):\s*")


class Transcript(NamedTuple):
    chat_id: str
    file: Path
    entry: Path
    """The file or directory in `agent-transcripts` that holds it."""
    parent_id: str | None = None

    @property
    def project_directory(self) -> Path:
        return self.entry.parent.parent


def chat_id_of(entry: Path) -> str:
    return entry.name.partition(".")[0]


def _is_transcript(file: Path) -> bool:
    """A Mac leaves a `._name` beside each file in archives and on foreign disks."""
    return file.suffix in _SUFFIXES and not file.name.startswith(".")


def owner_of(layout: Layout, path: Path) -> str | None:
    """The chat whose entry in `agent-transcripts` this is, or lies in."""
    for root in layout.project_roots:
        match parts_under(path, root / "projects"):
            case (_, folder, entry, *_) if folder == FOLDER:
                return chat_id_of(Path(entry))
    return None


def find_transcripts(
    layout: Layout, list_directory: ListDirectory, only: Container[str] | None = None
) -> Iterator[Transcript]:
    for root in layout.project_roots:
        for project in list_directory(root / "projects"):
            for entry in list_directory(project / FOLDER):
                chat_id = chat_id_of(entry)
                if not chat_id or (only is not None and chat_id not in only):
                    continue
                for file in list_directory(entry) or [entry]:
                    if _is_transcript(file):
                        yield Transcript(chat_id, file, entry)
                    elif file.name == "subagents":
                        for child in filter(_is_transcript, list_directory(file)):
                            yield Transcript(chat_id_of(child), child, entry, chat_id)


def transcript_messages(file: Path) -> Iterator[Json | BadJsonError]:
    """Each message's JSON, or the error that stands for an unreadable line."""
    try:
        lines = _lines(file)
        yield from _plain_messages(lines) if file.suffix == ".txt" else _json_messages(lines)
    except OSError as error:
        raise UnreadableError(explain_os_error(error, file)) from error


def has_invalid_bytes(file: Path) -> bool:
    try:
        deque(_lines(file, errors="strict"), maxlen=0)
    except UnicodeError:
        return True
    return False


def _lines(file: Path, errors: str = "replace") -> Iterator[str]:
    if not file.is_file():
        raise UnreadableError(f"{file} is not a regular file. Move it aside.")
    with file.open("rb") as raw:
        encoding = text_encoding(raw.read(4))
    with file.open(encoding=encoding, errors=errors) as text:
        while line := text.readline(MAX_VALUE_BYTES):
            yield line.lstrip("\ufeff")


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
