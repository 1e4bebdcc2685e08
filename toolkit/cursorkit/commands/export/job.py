"""Exports chats to a folder, with a file for each and a page that lists them."""

import os
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cursorkit.archives.reading import verify_data
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import map_chats
from cursorkit.chats.shown import ChatSummary, ShownMessage, dialogue_of, shown_message, summarise
from cursorkit.chats.store import ChatStore, in_reading_order
from cursorkit.commands.export.folder import ExportFolder, ExportOutcome
from cursorkit.commands.export.formats import FORMATS, FileFormat, FormatName, require_format
from cursorkit.commands.export.names import file_stem, project_folder_name
from cursorkit.commands.export.stamps import Draft, chat_key, write_draft
from cursorkit.errors import CursorkitError, UsageError, explain_os_error
from cursorkit.format.model import Conversation, Message
from cursorkit.output.chat_files import (
    IndexEntry,
)
from cursorkit.secrets.redaction import Redactor, redacting
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import absolute_path, list_directory
from cursorkit.system.processes import started_at
from cursorkit.text.wording import count

if TYPE_CHECKING:  # the rules take long to import, and a plain export needs none
    from cursorkit.secrets.leaks import LeakCheck

_DRAFTS_FOLDER = re.compile(rf"\.drafts-(\d{{1,9}}){re.escape(disk.PARTIAL_SUFFIX)}")


_INDEX_KEY = chat_key("\0index")


@dataclass(frozen=True)
class ExportOptions:
    """Holds the options of `export_chats` that decide what the files contain and where they go."""

    dialogue: bool
    by_project: bool
    index: bool
    redactor: Redactor


@dataclass(frozen=True)
class ExportedFile:
    """Describes the file that one chat was exported to."""

    conversation_id: str
    path: Path
    messages: int
    gaps: int
    outcome: ExportOutcome
    copy: int = 1
    """Which copy of the chat this is. Copies that went on separately get a file each."""


@dataclass(frozen=True)
class Export:
    """Lists the files that one export wrote or found unchanged."""

    directory: Path
    files: list[ExportedFile]
    index: Path | None = None


def write_chats(
    profile: Profile,
    directory: str | os.PathLike[str],
    file_format: FileFormat,
    chosen: ChatFilter,
    options: ExportOptions,
) -> Export:
    """Writes a file for each distinct version of the chosen chats, and then any index page."""
    destination = absolute_path(directory)
    require_output_directory(profile.layout, destination)
    selected = chosen.select(profile.catalog)
    files: list[ExportedFile] = []
    chats = [version for chat in selected for version in chat.distinct_versions]
    try:
        make_private_directories(destination)
        is_redacted = options.redactor.leaks is not None
        folder = ExportFolder(destination, file_format, profile.warnings, is_redacted=is_redacted)
        with _folder_for_drafts(destination) as drafts:
            writer = _ChatWriter(profile, folder, drafts, file_format, options)
            with closing(writer.write(in_reading_order(chats))) as written:
                files.extend(written)
            export = Export(destination, files, writer.write_index())
        if options.redactor.leaks:
            _warn_of_earlier_files(profile, folder, export)
        return export
    except OSError as error:
        raise CursorkitError(
            f"The export stopped after {len(files):,} of {len(chats):,} chats. "
            + explain_os_error(error, destination)
        ) from error


@contextmanager
def _folder_for_drafts(destination: Path) -> Iterator[Path]:
    """Gives a `with` block a hidden folder in the export's own, and removes it afterwards.

    It first removes any that a killed export has left, since its drafts may show secrets.
    """
    for entry in list_directory(destination):
        match = _DRAFTS_FOLDER.fullmatch(entry.name)
        if match and started_at(int(match[1])) is None:
            disk.remove(entry)
    drafts = disk.partial_name(destination / f"drafts-{os.getpid()}")
    make_private_directories(drafts)
    try:
        yield drafts
    finally:
        disk.remove(drafts)


def _draft_chat(
    drafts: Path,
    file_format: FileFormat,
    options: ExportOptions,
    leaks: "LeakCheck | None",
    store: ChatStore,
    chat: Conversation,
    named: tuple[str, ChatSummary],
) -> Draft:
    """Renders a chat into a draft. `named` is the key for its stamp, and its redacted summary."""
    key, summary = named
    counts: Counter[bool] = Counter()

    def read_and_count() -> Iterator[Message]:
        """Yields the chat's messages, and counts them by whether they are a gap."""
        for message in store.messages(chat):
            counts[message.gap is not None] += 1
            yield message

    messages: Iterable[ShownMessage]
    if options.dialogue:
        messages = dialogue_of(read_and_count())
    else:
        messages = (shown_message(store, message) for message in read_and_count())
    body = file_format.body(summary, map(options.redactor, messages))
    draft = write_draft(drafts / key, file_format, body, leaks)
    return draft._replace(messages=counts[False], gaps=counts[True])


def _warn_of_earlier_files(profile: Profile, folder: ExportFolder, export: Export) -> None:
    """Warns if a redacted export's folder also has earlier exports, which may show secrets."""
    files = (
        entry for entries in (*folder.files.values(), folder.of_other_formats) for entry in entries
    )
    stamped = {file for file, stamp in files if not stamp.is_redacted}
    current = {export.index, *(file.path for file in export.files)}
    if earlier := stamped - current:
        profile.warnings.add(
            f"{folder.directory} also has {count(len(earlier), 'file')} of an earlier export, "
            "which may show secrets, in the index too. To hand it over, export to a new folder."
        )


def _copy_key(chat: Conversation) -> str:
    """Returns the stamp's key for one copy of a chat. The first copy has the chat's own key."""
    number = chat.copy_number
    return chat_key(chat.id if number == 1 else f"{chat.id}\0{number}")


class _ChatWriter:
    """Renders chats and their index page into an export folder."""

    def __init__(
        self,
        profile: Profile,
        folder: ExportFolder,
        drafts: Path,
        file_format: FileFormat,
        options: ExportOptions,
    ) -> None:
        self._profile = profile
        self._folder = folder
        self._format = file_format
        self._options = options
        self._drafts = drafts
        chats = profile.catalog.conversations.values()
        self._chats_by_key = {
            _copy_key(version): version for chat in chats for version in chat.versions or [chat]
        }
        locations = {self._shown_location(chat) for chat in self._chats_by_key.values()}
        self._projects_per_name = Counter(map(project_folder_name, locations))
        # An exported file stays where it is, even if its project has been renamed since.
        if options.by_project:
            subfolders = list_directory(folder.directory)
        else:
            subfolders = [
                folder.directory / self._project_folder(location) for location in locations
            ]
        for subfolder in subfolders:
            folder.scan(subfolder)

    def _shown_location(self, chat: Conversation) -> str | None:
        """Returns the path of a chat's project as the export shows it, redacted if need be."""
        return self._options.redactor(self._profile.catalog.display(chat.location))

    def _project_folder(self, location: str | None) -> str:
        """Returns a project's folder name, with its parent's name if projects share the name."""
        is_ambiguous = self._projects_per_name[project_folder_name(location)] > 1
        return project_folder_name(location, with_parent=is_ambiguous)

    def write(self, chats: list[Conversation]) -> Generator[ExportedFile]:
        """Renders versions of chats, many of them in helper processes, and gives each its file."""
        profile, options = self._profile, self._options
        named = [
            (chat, (_copy_key(chat), options.redactor(summarise(chat, profile.catalog))))
            for chat in chats
        ]
        leaks = options.redactor.leaks
        work = partial(_draft_chat, self._drafts, self._format, options, leaks)
        with closing(map_chats(profile, work, named, "Exporting")) as drafts:
            for draft, (chat, (key, summary)) in zip(drafts, named, strict=True):
                profile.reader.prove()  # before the file gets its name
                directory = self._folder.directory
                if options.by_project:
                    directory /= self._project_folder(summary.location)
                path, outcome = self._folder.place(key, directory / file_stem(summary), draft)
                yield ExportedFile(chat.id, path, draft.messages, draft.gaps, outcome, summary.copy)

    def write_index(self) -> Path | None:
        """Writes a page that lists every exported file, even those of chats that are gone.

        Returns None if the format has no such page, or if none was asked for and none exists.
        """
        folder = self._folder
        if self._format.index is None or not (self._options.index or folder.files[_INDEX_KEY]):
            return None
        entries = []
        for key, files in folder.files.items():
            if key == _INDEX_KEY:
                continue
            for file, _ in files:
                entries.append(self._index_entry(key, file, is_only_file=len(files) == 1))
        # The sort is stable, so the result is by project, and newest first within a project.
        entries.sort(key=lambda entry: (-(entry.time.timestamp() if entry.time else 0), entry.link))
        entries.sort(key=lambda entry: (entry.project is None, entry.project or ""))
        page = self._format.index(entries)
        draft = write_draft(
            self._drafts / "index", self._format, page, self._options.redactor.leaks
        )
        path, _ = folder.place(_INDEX_KEY, folder.directory / "index", draft)
        return path

    def _index_entry(self, key: str, file: Path, *, is_only_file: bool) -> IndexEntry:
        """Returns a file's entry in the index, under the chat's title or else the file's name.

        The title is used only if the chat still exists and has no other file.
        """
        link = file.relative_to(self._folder.directory).as_posix()
        chat = self._chats_by_key.get(key)
        if chat is None:
            return IndexEntry(None, None, file.stem, link)
        title = self._options.redactor(chat.title) if is_only_file else None
        time = chat.updated_at or chat.created_at
        if title and chat.copy_number > 1:
            title = f"{title} (copy {chat.copy_number})"
        return IndexEntry(self._shown_location(chat), time, title or file.stem, link)


def export_chats(
    profile: Profile,
    directory: str | os.PathLike[str],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    format: FormatName = "markdown",
    dialogue: bool = False,
    redact: bool = False,
    rules: str | os.PathLike[str] | None = None,
    by_project: bool = False,
    index: bool = False,
) -> Export:
    """Writes a file for each conversation. Only an unedited earlier export is ever replaced.

    `index` adds a page that lists the files, as does `by_project`. Later exports keep that page
    current. `rules` is a gitleaks configuration, by which `redact` also masks. A folder that holds
    a redacted export takes no plain one.
    """
    require_format(format)
    if index and FORMATS[format].index is None:
        raise UsageError("An index page needs the format markdown or html.")
    if not chosen.chats:
        profile.expect_full_scan()
    verify_data(profile)
    with redacting(profile, redact, rules) as redactor:
        options = ExportOptions(dialogue, by_project, index or by_project, redactor)
        return write_chats(profile, directory, FORMATS[format], chosen, options)
