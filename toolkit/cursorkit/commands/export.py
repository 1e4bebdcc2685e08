"""Exports a file for each chat, replacing only untouched files of an earlier export."""

import hashlib
import itertools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple

from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, ShownMessage, dialogue_of, shown_message, summarise
from cursorkit.chats.store import in_reading_order
from cursorkit.errors import CursorkitError, UsageError, explain_os_error
from cursorkit.format.model import Conversation, Message
from cursorkit.output.chat_files import (
    IndexEntry,
    _html,
    _html_index,
    _json,
    _markdown,
    _markdown_index,
)
from cursorkit.reporting import Warnings
from cursorkit.secrets.redaction import Redactor, with_redactor
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import absolute_path, is_real_directory, list_directory
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import count, folded

_TITLE_BYTES = 60
_ID_LENGTH = 8
_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt).")


def _words(text: str) -> str:
    """Letters, their marks and digits, joined by hyphens."""
    kept = (each if unicodedata.category(each)[0] in "LMN" else " " for each in text)
    return "-".join("".join(kept).split())


def _short_words(text: str) -> str:
    words = _words(unicodedata.normalize("NFC", text[:500].lower()))
    return words.encode()[:_TITLE_BYTES].decode(errors="ignore").strip("-")


def stem_of(chat: ChatSummary) -> str:
    """It starts with a date, so it is never hidden, an option or a device such as `CON`."""
    time = chat.created_at or chat.updated_at
    short_id = re.sub("[^0-9a-z]", "", chat.id.lower())[:_ID_LENGTH]
    parts = (
        time.date().isoformat() if time else "undated",
        _short_words(chat.title or "") or "untitled",
        short_id,
        f"copy-{chat.copy}" * (chat.copy > 1),
    )
    return "-".join(filter(None, parts))


def folder_of(location: str | None, *, with_parent: bool = False) -> str:
    """A folder's name for a project."""
    names = re.split(r"[/\\]", (location or "").removesuffix(".code-workspace"))
    name = _short_words(" ".join(names[-2:] if with_parent else names[-1:])) or "no-project"
    return f"{name}-project" if _DEVICE.fullmatch(name) else name


class Names:
    """Hands out names that differ from all others even where case and accents don't count."""

    def __init__(self, existing: Iterable[str]) -> None:
        self._taken = set(map(folded, existing))
        self._numbers: dict[str, itertools.count[int]] = {}

    def fresh(self, stem: str, suffix: str) -> str:
        numbers = self._numbers.setdefault(stem, itertools.count(1))
        names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in numbers)
        name = next(each for each in names if folded(each) not in self._taken)
        self._taken.add(folded(name))
        return name


_STAMP = re.compile(
    rb"cursorkit-export/([12]) chat=([0-9a-f]{32}) messages=(\d{9}) check=([0-9a-f]{32})"
)
_HEAD_BYTES = 16 << 10  # the user's own front matter may have pushed it down


class ExportStamp(NamedTuple):
    chat: str
    messages: int
    """How many were readable."""
    check: str
    version: int = 2

    def __str__(self) -> str:
        """Always of one length, so that it can be filled in once the rest is written."""
        return (
            f"cursorkit-export/{self.version} chat={self.chat} messages={self.messages:09} "
            f"check={self.check}"
        )


BLANK = ExportStamp("0" * 32, 0, "0" * 32)


def _digest(text: str) -> str:
    return hashlib.sha256(to_bytes(text)).hexdigest()[:32]


def chat_key(chat_id: str) -> str:
    return _digest(chat_id)


def check_of(name: str, body_digest: str) -> str:
    """The name counts too: a file that was copied or renamed is its user's."""
    return _digest(f"{folded(name)}/{body_digest}")


def read_stamp(file: Path) -> ExportStamp | None:
    try:
        if file.is_symlink() or not file.is_file():
            return None
        with file.open("rb") as stream:
            match = _STAMP.search(stream.read(_HEAD_BYTES))
    except OSError:
        return None
    return match and ExportStamp(match[2].decode(), int(match[3]), match[4].decode(), int(match[1]))


def is_untouched(file: Path, stamp: ExportStamp, head: bytes) -> bool:
    try:
        with file.open("rb") as stream:
            if stream.read(len(head)) != head:
                return False
            body_digest = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return False
    return check_of(file.name, body_digest) == stamp.check


@dataclass(frozen=True)
class FileKind:
    suffix: str
    heads: dict[int, str]
    """How a file begins in each version of the stamp, with `%s` for the stamp."""

    def head(self, stamp: ExportStamp) -> bytes:
        return f"{self.heads[stamp.version] % str(stamp)}\n".encode()


class ExportOutcome(StrEnum):
    """What an export did with a chat's file."""

    CREATED = "created"
    UPDATED = "updated"
    UNCHANGED = "unchanged"


class ExportFolder:
    def __init__(
        self, directory: Path, kind: FileKind, warnings: Warnings, *, renames: bool
    ) -> None:
        """With `renames`, a file does not keep an earlier name, which may spell a secret."""
        self._renames = renames
        self.directory, self._kind, self._warnings = directory, kind, warnings
        self.files: dict[str, list[tuple[Path, ExportStamp]]] = defaultdict(list)
        """Those that carry a stamp, by its key."""
        self._names: dict[Path, Names] = {}
        self.look_in(directory)

    def look_in(self, folder: Path) -> None:
        if folder in self._names or not (folder == self.directory or is_real_directory(folder)):
            return
        existing = list_directory(folder)
        self._names[folder] = Names(each.name for each in existing)
        for file in existing:
            if file.name.endswith(self._kind.suffix) and (stamp := read_stamp(file)):
                self.files[stamp.chat].append((file, stamp))

    def write(
        self, key: str, new_name: Path, body: Iterable[str], messages: Callable[[], int]
    ) -> tuple[Path, ExportOutcome]:
        """`new_name` has no suffix. `messages` gives how many the body had, once it is written."""
        digest = hashlib.sha256()
        with disk.atomic_write(self.directory / key, private=True, durable=False) as written:
            with written.temporary.open("wb") as file:
                file.write(self._kind.head(BLANK))
                for piece in body:
                    data = piece.encode("utf-8", "backslashreplace")
                    digest.update(data)
                    file.write(data)
                target, old = self._own_file(key, messages()) or (self._new_file(new_name), None)
                former = None
                if self._renames and old and not target.name.startswith(new_name.name):
                    self.files[key].remove((target, old))
                    former, target, old = target, self._new_file(new_name), None
                stamp = ExportStamp(key, messages(), check_of(target.name, digest.hexdigest()))
                file.seek(0)
                file.write(self._kind.head(stamp))
            if old is None:
                # Fails if something took the name meanwhile, where a rename would replace it.
                target.touch(mode=0o600, exist_ok=False)
                self.files[key].append((target, stamp))
            written.path = None if stamp == old else target
        if former:
            former.unlink()
        if stamp == old:
            return target, ExportOutcome.UNCHANGED
        return target, ExportOutcome.UPDATED if old or former else ExportOutcome.CREATED

    def _own_file(self, key: str, messages: int) -> tuple[Path, ExportStamp] | None:
        """An earlier export that can be replaced with nothing lost."""
        kept = []
        for file, stamp in sorted(self.files[key], key=lambda pair: -pair[1].messages):
            if stamp.messages > messages:
                kept.append(f"{file} has messages that the data no longer has")
            elif is_untouched(file, stamp, self._kind.head(stamp)):
                return file, stamp
            else:
                kept.append(f"{file} was edited or renamed after it was exported")
        for cause in kept:
            self._warnings.add(f"{cause}, so it is kept, and a new file is written.")
        return None

    def _new_file(self, wanted: Path) -> Path:
        folder = wanted.parent
        if folder != self.directory and os.path.lexists(folder) and not is_real_directory(folder):
            raise CursorkitError(f"{folder} is in the way of a project's folder. Move it aside.")
        disk.make_private_directories(folder)
        self.look_in(folder)
        return folder / self._names[folder].fresh(wanted.name, self._kind.suffix)


_INDEX_KEY = chat_key("\0index")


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


FormatName = Literal["markdown", "html", "json"]


FORMATS = {
    "markdown": FileFormat(
        ".md", {1: "<!-- %s -->", 2: "---\nstamp: %s"}, _markdown, _markdown_index
    ),
    "html": FileFormat(
        ".html", dict.fromkeys((1, 2), "<!doctype html><!-- %s -->"), _html, _html_index
    ),
    "json": FileFormat(".json", dict.fromkeys((1, 2), '{"stamp": "%s",'), _json),
}


def export_chats(
    profile: Profile,
    directory: str | os.PathLike[str],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    format: FormatName = "markdown",
    dialogue: bool = False,
    redact: bool = False,
    by_project: bool = False,
    index: bool = False,
) -> Export:
    """Write a file per conversation. Only an unedited earlier export is ever replaced.

    `index` adds a page that lists them, as does `by_project`. Later exports keep it current.
    """
    if format not in FORMATS:
        raise UsageError(f"There is no format '{format}'. Choose one of: {', '.join(FORMATS)}.")
    if index and FORMATS[format].index is None:
        raise UsageError("An index page needs the format markdown or html.")

    def export(redacted: Redactor) -> Export:
        options = ExportOptions(dialogue, by_project, index or by_project, redacted)
        return write_chats(profile, directory, FORMATS[format], chosen, options)

    return with_redactor(profile, redact, export)
