"""Writes a file for each chat, and a page that lists them."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.dialogue import dialogue_of
from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, ShownMessage, shown_message, summarise
from cursorkit.chats.store import in_reading_order
from cursorkit.commands.export.folder import ExportFolder, ExportOutcome, FileKind
from cursorkit.commands.export.names import folder_of, stem_of
from cursorkit.commands.export.stamps import chat_key
from cursorkit.errors import CursorkitError, explain_os_error
from cursorkit.format.model import Conversation, Message
from cursorkit.secrets.redaction import Redactor
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import list_directory
from cursorkit.system.native import absolute_path
from cursorkit.text.wording import count

_INDEX_KEY = chat_key("\0index")


class IndexEntry(NamedTuple):
    project: str | None
    time: datetime | None
    title: str
    link: str


@dataclass(frozen=True)
class FileFormat(FileKind):
    body: Callable[[ChatSummary, Iterable[ShownMessage]], Iterable[str]]
    index: Callable[[list[IndexEntry]], Iterable[str]] | None = None


@dataclass(frozen=True)
class ExportOptions:
    dialogue: bool
    by_project: bool
    index: bool
    redacted: Redactor


@dataclass(frozen=True)
class ExportedFile:
    """One chat's file."""

    conversation_id: str
    path: Path
    messages: int
    gaps: int
    outcome: ExportOutcome
    copy: int = 1
    """Copies of a chat that went on separately get a file each."""


@dataclass(frozen=True)
class Export:
    """The files of one export."""

    directory: Path
    files: list[ExportedFile]
    index: Path | None = None


def write_chats(
    profile: Profile,
    directory: str | os.PathLike[str],
    form: FileFormat,
    chosen: ChatFilter,
    options: ExportOptions,
) -> Export:
    destination = absolute_path(directory)
    require_output_directory(profile.layout, destination)
    selected, files = chosen.select(profile.catalog), []
    chats = [version for chat in selected for version in chat.distinct_versions]
    try:
        make_private_directories(destination)
        is_redacted = options.redacted.mask is not None
        folder = ExportFolder(destination, form, profile.warnings, renames=is_redacted)
        writer = _Writer(profile, folder, form, options)
        for chat in in_reading_order(chats):
            files.append(writer.write(chat))
            profile.progress("Exporting", len(files), len(chats))
        export = Export(destination, files, writer.write_index())
        if is_redacted:
            _note_unredacted(profile, folder, export)
        return export
    except OSError as error:
        raise CursorkitError(
            f"The export stopped after {len(files):,} of {len(chats):,} chats. "
            + explain_os_error(error, destination)
        ) from error


def _note_unredacted(profile: Profile, folder: ExportFolder, export: Export) -> None:
    stamped = {file for files in folder.files.values() for file, _ in files}
    if others := stamped - {export.index, *(each.path for each in export.files)}:
        profile.warnings.add(
            f"{folder.directory} also has {count(len(others), 'file')} of an earlier export, which "
            "may show secrets, in the index too. To hand it over, export to a new folder."
        )


def _key_of(chat: Conversation) -> str:
    number = chat.copy_number
    return chat_key(chat.id if number == 1 else f"{chat.id}\0{number}")


class _Writer:
    def __init__(
        self, profile: Profile, folder: ExportFolder, form: FileFormat, options: ExportOptions
    ) -> None:
        self._profile, self._folder, self._form, self._options = profile, folder, form, options
        self._messages = self._gaps = 0
        chats = profile.catalog.conversations.values()
        self._known = {_key_of(each): each for chat in chats for each in chat.versions or [chat]}
        places = {self._place(chat) for chat in self._known.values()}
        self._namesakes = Counter(map(folder_of, places))
        # A file stays where it is, also when its project has been renamed since.
        inner = [folder.directory / self._project_folder(place) for place in places]
        for each in list_directory(folder.directory) if options.by_project else inner:
            folder.look_in(each)

    def _place(self, chat: Conversation) -> str | None:
        return self._options.redacted(self._profile.catalog.display(chat.location))

    def _project_folder(self, place: str | None) -> str:
        return folder_of(place, with_parent=self._namesakes[folder_of(place)] > 1)

    def write(self, chat: Conversation) -> ExportedFile:
        profile, options, folder = self._profile, self._options, self._folder.directory
        summary = options.redacted(summarise(chat, profile.catalog))
        messages = (
            dialogue_of(self._counted(chat))
            if options.dialogue
            else (shown_message(profile, each) for each in self._counted(chat))
        )
        folder /= self._project_folder(summary.location) if options.by_project else ""
        path, outcome = self._folder.write(
            _key_of(chat),
            folder / stem_of(summary),
            self._form.body(summary, map(options.redacted, messages)),
            lambda: self._messages,
        )
        return ExportedFile(chat.id, path, self._messages, self._gaps, outcome, summary.copy)

    def _counted(self, chat: Conversation) -> Iterator[Message]:
        self._messages = self._gaps = 0
        for message in self._profile.messages(chat):
            self._gaps += message.gap is not None
            self._messages += message.gap is None
            yield message
        self._profile.reader.prove()  # before the file takes its name

    def write_index(self) -> Path | None:
        """Of every exported file in the directory, those of chats that are gone included."""
        folder, entries = self._folder, []
        if self._form.index is None or not (self._options.index or folder.files[_INDEX_KEY]):
            return None
        for key, files in folder.files.items():
            for file, _ in files if key != _INDEX_KEY else ():
                link, chat = file.relative_to(folder.directory).as_posix(), self._known.get(key)
                title = self._options.redacted(chat.title) if chat and not files[1:] else None
                time = (chat.updated_at or chat.created_at) if chat else None
                title = (
                    f"{title} (copy {chat.copy_number})"
                    if title and chat and chat.copy_number > 1
                    else title
                )
                entries.append(
                    IndexEntry(self._place(chat) if chat else None, time, title or file.stem, link)
                )
        entries.sort(key=lambda each: (-(each.time.timestamp() if each.time else 0), each.link))
        entries.sort(key=lambda each: (each.project is None, each.project or ""))
        page = self._form.index(entries)
        return folder.write(_INDEX_KEY, folder.directory / "index", page, lambda: 0)[0]
