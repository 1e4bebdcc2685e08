"""Writes each chat under a temporary name, then gives it a new name or that of its last export."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, ShownMessage, shown_messages, summarise
from cursorkit.chats.store import in_reading_order
from cursorkit.commands.export import stamps
from cursorkit.commands.export.names import Names, stem_of
from cursorkit.commands.export.stamps import ExportStamp
from cursorkit.errors import CursorkitError, explain_os_error
from cursorkit.format.model import Conversation
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.disk import make_private_directories
from cursorkit.system.native import absolute_path


@dataclass(frozen=True)
class FileFormat:
    suffix: str
    first_line: str
    """With `%s` for the stamp."""
    body: Callable[[ChatSummary, Iterable[ShownMessage]], Iterable[str]]

    def stamped(self, stamp: ExportStamp) -> bytes:
        return f"{self.first_line % str(stamp)}\n".encode()


class ExportOutcome(StrEnum):
    """What an export did with a chat's file."""

    CREATED = "created"
    UPDATED = "updated"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class ExportedFile:
    """One chat's file."""

    conversation_id: str
    path: Path
    messages: int
    gaps: int
    outcome: ExportOutcome


@dataclass(frozen=True)
class Export:
    """The files of one export."""

    directory: Path
    files: list[ExportedFile]


def write_chats(
    profile: Profile, directory: str | os.PathLike[str], form: FileFormat, chosen: ChatFilter
) -> Export:
    destination = absolute_path(directory)
    require_output_directory(profile.layout, destination)
    chats, files = chosen.select(profile.catalog), []
    try:
        make_private_directories(destination)
        writer = _Writer(profile, destination, form)
        for chat in in_reading_order(chats):
            files.append(writer.write(chat))
            profile.progress("Exporting", len(files), len(chats))
    except OSError as error:
        raise CursorkitError(
            f"The export stopped after {len(files):,} of {len(chats):,} chats. "
            + explain_os_error(error, destination)
        ) from error
    return Export(destination, files)


class _Writer:
    def __init__(self, profile: Profile, directory: Path, form: FileFormat) -> None:
        self._profile = profile
        self._directory = directory
        self._form = form
        existing = sorted(os.listdir(directory))
        self._names = Names(existing)
        self._earlier: dict[str, list[tuple[Path, ExportStamp]]] = defaultdict(list)
        for name in existing:
            if name.endswith(form.suffix) and (stamp := stamps.read_stamp(directory / name)):
                self._earlier[stamp.chat].append((directory / name, stamp))
        self._messages = self._gaps = 0

    def write(self, chat: Conversation) -> ExportedFile:
        key, digest = stamps.chat_key(chat.id), hashlib.sha256()
        summary = summarise(chat, self._profile.catalog)
        with disk.atomic_write(self._directory / key, private=True, durable=False) as written:
            with written.temporary.open("wb") as file:
                file.write(self._form.stamped(stamps.BLANK))
                for piece in self._form.body(summary, self._counted(chat)):
                    data = piece.encode("utf-8", "backslashreplace")
                    digest.update(data)
                    file.write(data)
                target, old = self._own_file(key) or (self._new_file(chat), None)
                stamp = ExportStamp(
                    key, self._messages, stamps.check_of(target.name, digest.hexdigest())
                )
                file.seek(0)
                file.write(self._form.stamped(stamp))
            if old is None:
                # Fails if something took the name meanwhile, where a rename would replace it.
                target.touch(mode=0o600, exist_ok=False)
            written.path = None if stamp == old else target
        outcome = (
            ExportOutcome.UNCHANGED
            if stamp == old
            else ExportOutcome.UPDATED
            if old
            else ExportOutcome.CREATED
        )
        return ExportedFile(chat.id, target, self._messages, self._gaps, outcome)

    def _counted(self, chat: Conversation) -> Iterator[ShownMessage]:
        self._messages = self._gaps = 0
        for message in shown_messages(self._profile, chat):
            self._gaps += message.gap is not None
            self._messages += message.gap is None
            yield message

    def _own_file(self, key: str) -> tuple[Path, ExportStamp] | None:
        """An earlier export that can be replaced with nothing lost."""
        kept = []
        for file, stamp in sorted(self._earlier[key], key=lambda pair: -pair[1].messages):
            if stamp.messages > self._messages:
                kept.append(f"{file} has messages that the data no longer has")
            elif stamps.is_untouched(file, stamp, self._form.stamped(stamp)):
                return file, stamp
            else:
                kept.append(f"{file} was edited or renamed after it was exported")
        for cause in kept:
            self._profile.warnings.add(f"{cause}, so it is kept, and the chat gets a new file.")
        return None

    def _new_file(self, chat: Conversation) -> Path:
        return self._directory / self._names.fresh(stem_of(chat), self._form.suffix)
