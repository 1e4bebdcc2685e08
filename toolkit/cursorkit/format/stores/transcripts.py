"""The agent's transcript files, under `.cursor/projects/<slug>/agent-transcripts`."""

import io
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format.cited_files import PROJECT_FOLDERS
from cursorkit.format.model import Attribution, Copy, Format, OpenDatabase, Source, StoredMessage
from cursorkit.format.stores.base import Content, FileStore
from cursorkit.format.transcript_lines import json_messages, plain_messages
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.paths import ids
from cursorkit.paths.location import Location, parse_stored
from cursorkit.paths.platform import Platform
from cursorkit.sources.layout import Layout
from cursorkit.system.files import ListDirectory, parts_under, read_json
from cursorkit.system.opening import open_buffered
from cursorkit.text.jsontext import dig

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

    def content(self, file: Path) -> Content:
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
