"""Exports chats to a folder, with a file for each.

Each file starts with a stamp that identifies its chat and holds a checksum. A later export uses the
stamp to replace only the files of an earlier export that nobody has touched since.
"""

import hashlib
import itertools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from cursorkit.archives.reading import verify_data
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import map_chats
from cursorkit.chats.shown import ChatSummary, ShownMessage, dialogue_of, shown_message, summarise
from cursorkit.chats.store import ChatStore, in_reading_order
from cursorkit.errors import CursorkitError, UsageError, explain_os_error
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.model import Conversation, Message
from cursorkit.output.chat_files import (
    IndexEntry,
    render_html,
    render_html_index,
    render_json,
    render_markdown,
    render_markdown_index,
)
from cursorkit.reporting import Warnings
from cursorkit.secrets.redaction import Redactor, redacting
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.copying import create_private
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import absolute_path, is_real_directory, list_directory
from cursorkit.system.processes import started_at
from cursorkit.text import bytesearch
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import count, folded

if TYPE_CHECKING:  # the rules take long to import, and a plain export needs none
    from cursorkit.secrets.leaks import LeakCheck

_TITLE_BYTES = 60
_ID_LENGTH = 8
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt).")
_STAMP = re.compile(
    rb"cursorkit-export/([123]) chat=([0-9a-f]{32}) messages=(\d{9}) check=([0-9a-f]{32})"
    rb"(?: redacted=([01]))?"
)
_STAMP_SEARCH_BYTES = 16 << 10  # the user's own front matter may have pushed the stamp down
_DRAFTS_FOLDER = re.compile(rf"\.drafts-(\d{{1,9}}){re.escape(disk.PARTIAL_SUFFIX)}")
_SUFFIXES = (".md", ".html", ".json")
_MARKER = HIDDEN.encode()

FormatName = Literal["markdown", "html", "json"]


def _hyphenate(text: str) -> str:
    """Keeps a text's letters, combining marks and digits, and joins the words with hyphens."""
    kept = (char if unicodedata.category(char)[0] in "LMN" else " " for char in text)
    return "-".join("".join(kept).split())


def _slug(text: str) -> str:
    """Turns a text into short, lower-case, hyphenated words that are safe in a file name."""
    words = _hyphenate(unicodedata.normalize("NFC", text[:500].lower()))
    return words.encode()[:_TITLE_BYTES].decode(errors="ignore").strip("-")


def file_stem(chat: ChatSummary) -> str:
    """Returns the name of a chat's file, without a suffix: its date, title and short id.

    The date comes first, so the name is never hidden, an option or a device such as `CON`.
    """
    time = chat.created_at or chat.updated_at
    short_id = re.sub("[^0-9a-z]", "", chat.id.lower())[:_ID_LENGTH]
    parts = [
        time.date().isoformat() if time else "undated",
        _slug(chat.title or "") or "untitled",
        short_id,
    ]
    if chat.copy > 1:
        parts.append(f"copy-{chat.copy}")
    return "-".join(filter(None, parts))


def project_folder_name(location: str | None, *, with_parent: bool = False) -> str:
    """Returns the name of the folder that a project's chats are exported to.

    `with_parent` includes the name of the project's parent folder.
    """
    segments = re.split(r"[/\\]", (location or "").removesuffix(".code-workspace"))
    last_segments = segments[-2:] if with_parent else segments[-1:]
    name = _slug(" ".join(last_segments)) or "no-project"
    return f"{name}-project" if _WINDOWS_DEVICE.fullmatch(name) else name


class UniqueNames:
    """Hands out file names that are unique even where case and Unicode form are ignored."""

    def __init__(self, existing: Iterable[str]) -> None:
        self._taken = set(map(folded, existing))
        self._numbers: dict[str, itertools.count[int]] = {}

    def claim(self, stem: str, suffix: str) -> str:
        """Reserves and returns an unused file name, adding a number to the stem if necessary."""
        numbers = self._numbers.setdefault(stem, itertools.count(1))
        candidates = (
            f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in numbers
        )
        name = next(candidate for candidate in candidates if folded(candidate) not in self._taken)
        self._taken.add(folded(name))
        return name


class ExportStamp(NamedTuple):
    """Marks a file as an export of one chat, and shows whether the file was changed since."""

    chat: str
    """The chat's key, from `chat_key`."""
    messages: int
    """How many of the chat's messages were readable."""
    check: str
    """The checksum of the file's name and body, from `file_checksum`."""
    version: int = 3
    is_redacted: bool | None = False
    """None in a stamp before version 3, which does not say."""

    def __str__(self) -> str:
        """Formats the stamp at a fixed length, so it can be filled in after the body is written."""
        text = (
            f"cursorkit-export/{self.version} chat={self.chat} messages={self.messages:09} "
            f"check={self.check}"
        )
        return text if self.is_redacted is None else f"{text} redacted={self.is_redacted:d}"


BLANK_STAMP = ExportStamp("0" * 32, 0, "0" * 32)


def _digest(text: str) -> str:
    """Returns the first 32 hex digits of a text's SHA-256."""
    return hashlib.sha256(to_bytes(text)).hexdigest()[:32]


def chat_key(chat_id: str) -> str:
    """Returns the fixed-length key that identifies a chat in a stamp."""
    return _digest(chat_id)


def file_checksum(name: str, body_digest: str) -> str:
    """Returns the checksum for a stamp, which covers the file's name as well as its body.

    A file that was copied or renamed thus fails the check, and is left to its user.
    """
    return _digest(f"{folded(name)}/{body_digest}")


def read_stamp(file: Path) -> ExportStamp | None:
    """Returns the stamp near the start of a regular file, or None if none can be read there."""
    try:
        if file.is_symlink() or not file.is_file():
            return None
        with file.open("rb") as stream:
            match = _STAMP.search(stream.read(_STAMP_SEARCH_BYTES))
    except OSError:
        return None
    if match is None:
        return None
    version, chat, messages, check, redacted = match.groups()
    is_redacted = None if redacted is None else redacted == b"1"
    return ExportStamp(chat.decode(), int(messages), check.decode(), int(version), is_redacted)


def is_untouched(file: Path, stamp: ExportStamp, head: bytes) -> bool:
    """Returns True if an exported file still has the head, body and name that it was given."""
    try:
        with file.open("rb") as stream:
            if stream.read(len(head)) != head:
                return False
            body_digest = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return False
    return file_checksum(file.name, body_digest) == stamp.check


@dataclass(frozen=True)
class FileKind:
    """Describes a type of exported file: its suffix, and how its head holds the stamp."""

    suffix: str
    heads: dict[int, str]
    """How a file begins in each version of the stamp, with `%s` for the stamp."""

    def head(self, stamp: ExportStamp) -> bytes:
        """Returns the bytes that a file with this stamp begins with."""
        return f"{self.heads[stamp.version] % str(stamp)}\n".encode()


class ExportOutcome(StrEnum):
    """Says what an export did with a chat's file."""

    CREATED = "created"
    UPDATED = "updated"
    UNCHANGED = "unchanged"


class Draft(NamedTuple):
    """Describes a file whose body is written, and which has yet to get its stamp and its name."""

    file: Path
    digest: str
    """The SHA-256 of its body."""
    markers: int
    """How often its body has the marker of a masked secret."""
    messages: int = 0
    gaps: int = 0


def write_draft(
    file: Path, kind: FileKind, body: Iterable[str], leaks: "LeakCheck | None"
) -> Draft:
    """Writes a blank stamp and a body to a file. With `leaks`, the body must pass that check."""
    digest = hashlib.sha256()
    markers = 0
    with create_private(file) as stream:
        stream.write(kind.head(BLANK_STAMP))
        for piece in body:
            data = piece.encode("utf-8", "backslashreplace")
            if leaks:
                leaks.require_none(data, f"a file in {file.parent.parent}")
            if bytesearch.contains(data, _MARKER):
                markers += data.count(_MARKER)
            digest.update(data)
            stream.write(data)
    return Draft(file, digest.hexdigest(), markers)


class ExportFolder:
    """Tracks the stamped files in an export's directory, and writes or replaces them safely."""

    def __init__(
        self, directory: Path, kind: FileKind, warnings: Warnings, *, is_redacted: bool
    ) -> None:
        """Scans `directory` for the files of earlier exports.

        In a redacted export, a replaced file does not keep its earlier name, which may spell a
        secret.
        """
        self._is_redacted = is_redacted
        self.directory = directory
        self._kind = kind
        self._warnings = warnings
        self.files: dict[str, list[tuple[Path, ExportStamp]]] = defaultdict(list)
        """The stamped files found or written so far, by the chat key in their stamp."""
        self.of_other_formats: list[tuple[Path, ExportStamp]] = []
        self._names: dict[Path, UniqueNames] = {}
        self.scan(directory)

    def scan(self, folder: Path) -> None:
        """Records the names and stamped files in a folder, once. A linked subfolder is skipped."""
        if folder in self._names or not (folder == self.directory or is_real_directory(folder)):
            return
        existing = list_directory(folder)
        self._names[folder] = UniqueNames(file.name for file in existing)
        for file in existing:
            stamp = read_stamp(file) if file.suffix in _SUFFIXES else None
            if stamp and stamp.is_redacted and not self._is_redacted:
                raise self._holds_redacted_error(file)
            if stamp and file.suffix == self._kind.suffix:
                self.files[stamp.chat].append((file, stamp))
            elif stamp:
                self.of_other_formats.append((file, stamp))

    def _holds_redacted_error(self, file: Path) -> CursorkitError:
        """Builds the error that keeps a plain export out of a folder that is meant for others."""
        return CursorkitError(
            f"{self.directory} holds a redacted export ({file.name}), and a plain one would put "
            "the secrets back. Add --redact, or name another folder."
        )

    def place(self, key: str, new_name: Path, draft: Draft) -> tuple[Path, ExportOutcome]:
        """Stamps a draft, and puts it over an untouched earlier export of `key`, or in a new file.

        `new_name` is the path for a new file, without a suffix.
        """
        old_stamp: ExportStamp | None = None
        if replaceable := self._replaceable_file(key, draft.messages):
            target, old_stamp = replaceable
            # An older stamp does not say whether its file was redacted.
            may_be_redacted = old_stamp.is_redacted is None and not self._is_redacted
            if may_be_redacted and target.read_bytes().count(_MARKER) > draft.markers:
                raise self._holds_redacted_error(target)
        else:
            target = self._new_path(new_name)
        renamed_from = None
        if self._is_redacted and old_stamp and not target.name.startswith(new_name.name):
            self.files[key].remove((target, old_stamp))
            renamed_from = target
            target = self._new_path(new_name)
            old_stamp = None
        checksum = file_checksum(target.name, draft.digest)
        stamp = ExportStamp(key, draft.messages, checksum, is_redacted=self._is_redacted)
        if stamp == old_stamp:
            draft.file.unlink()
            return target, ExportOutcome.UNCHANGED
        with draft.file.open("r+b") as file:
            file.write(self._kind.head(stamp))
        if old_stamp is None:
            # Fails if something took the name meanwhile, where a rename would replace it.
            target.touch(mode=0o600, exist_ok=False)
            self.files[key].append((target, stamp))
        disk.rename(draft.file, target, replacing=True)
        if renamed_from:
            renamed_from.unlink()
        is_new = not (old_stamp or renamed_from)
        return target, ExportOutcome.CREATED if is_new else ExportOutcome.UPDATED

    def _replaceable_file(self, key: str, messages: int) -> tuple[Path, ExportStamp] | None:
        """Returns an earlier export of `key` that can be replaced with nothing lost.

        If there is none, it warns of each earlier file that has to be kept.
        """
        reasons_to_keep = []
        for file, stamp in sorted(
            self.files[key], key=lambda file_and_stamp: -file_and_stamp[1].messages
        ):
            if stamp.messages > messages:
                reasons_to_keep.append(f"{file} has messages that the data no longer has")
            elif is_untouched(file, stamp, self._kind.head(stamp)):
                return file, stamp
            else:
                reasons_to_keep.append(f"{file} was edited or renamed after it was exported")
        for reason in reasons_to_keep:
            self._warnings.add(f"{reason}, so it is kept, and a new file is written.")
        return None

    def _new_path(self, wanted: Path) -> Path:
        """Creates the folder of `wanted`, and returns an unused path in it, with the suffix."""
        folder = wanted.parent
        if folder != self.directory and os.path.lexists(folder) and not is_real_directory(folder):
            raise CursorkitError(f"{folder} is in the way of a project's folder. Move it aside.")
        disk.make_private_directories(folder)
        self.scan(folder)
        return folder / self._names[folder].claim(wanted.name, self._kind.suffix)


_INDEX_KEY = chat_key("\0index")


@dataclass(frozen=True)
class FileFormat(FileKind):
    """Describes an export format: its type of file, and how a chat and the index are rendered."""

    body: Callable[[ChatSummary, Iterable[ShownMessage]], Iterable[str]]
    index: Callable[[list[IndexEntry]], Iterable[str]] | None = None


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


FORMATS = {
    "markdown": FileFormat(
        ".md",
        {1: "<!-- %s -->", **dict.fromkeys((2, 3), "---\nstamp: %s")},
        render_markdown,
        render_markdown_index,
    ),
    "html": FileFormat(
        ".html",
        dict.fromkeys((1, 2, 3), "<!doctype html><!-- %s -->"),
        render_html,
        render_html_index,
    ),
    "json": FileFormat(".json", dict.fromkeys((1, 2, 3), '{"stamp": "%s",'), render_json),
}


def require_format(name: str) -> None:
    """Raises `UsageError` unless there is an export format of this name."""
    if name not in FORMATS:
        raise UsageError(f"There is no format '{name}'. Choose one of: {', '.join(FORMATS)}.")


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
