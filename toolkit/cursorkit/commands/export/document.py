"""Exports chats as one document, to a file or as text for a pipe."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from cursorkit.archives.reading import verify_data
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ShownMessage, messages_to_show, summarise
from cursorkit.commands.export.folder import ExportOutcome
from cursorkit.commands.export.formats import FORMATS, FormatName, require_format
from cursorkit.commands.export.job import Export, ExportedFile
from cursorkit.commands.export.stamps import (
    ExportStamp,
    chat_key,
    file_checksum,
    is_untouched,
    read_stamp,
    write_draft,
)
from cursorkit.errors import CursorkitError, UsageError, explain_os_error
from cursorkit.format.model import Conversation
from cursorkit.output.chat_files import render_html, render_json, render_plain_markdown
from cursorkit.secrets.redaction import Redactor, redacting
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.files import absolute_path
from cursorkit.text.wording import count

_FORMATS_BY_SUFFIX: dict[str, FormatName] = {
    ".md": "markdown",
    ".markdown": "markdown",
    ".txt": "markdown",
    ".html": "html",
    ".htm": "html",
    ".json": "json",
}
_OTHER_SUFFIXES = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".csv", ".xlsx", ".zip", ".jsonl")
# How a document begins where no stamp does that.
_OPENINGS = {"markdown": "", "html": "<!doctype html>\n", "json": "{\n"}


def format_named_by(destination: str | os.PathLike[str]) -> FormatName | None:
    """Returns the format that a file's name asks for, or None if the name is a directory's."""
    path = absolute_path(destination)
    if os.fspath(destination).endswith(("/", os.sep)) or path.is_dir():
        return None
    suffix = path.suffix.lower()
    if suffix in _OTHER_SUFFIXES:
        raise UsageError(
            f"export writes .md, .html and .json files, and no {suffix} file. For a PDF, print the "
            "HTML from a browser. For a zip file, run `cursorkit archive`."
        )
    return _FORMATS_BY_SUFFIX.get(suffix)


@dataclass
class _Document:
    """Renders the chosen chats one after another."""

    profile: Profile
    chats: list[Conversation]
    format: FormatName
    dialogue: bool
    tail: int | None
    redactor: Redactor
    counts: list[Counter[str]] = field(default_factory=list)
    """For each chat that has been rendered, how many `messages` and `gaps` it was shown with."""

    def _redacted_and_counted(self, messages: Iterable[ShownMessage]) -> Iterator[ShownMessage]:
        """Yields one chat's messages as they are exported, and adds their numbers to `counts`."""
        counts: Counter[str] = Counter()
        self.counts.append(counts)
        for message in messages:
            counts["gaps" if message.gap else "messages"] += 1
            yield self.redactor(message)

    def body(self) -> Iterator[str]:
        """Yields the document without its opening."""
        for number, chat in enumerate(self.chats):
            messages, abridgement = messages_to_show(
                self.profile, chat, dialogue=self.dialogue, tail=self.tail
            )
            content = (
                self.redactor(summarise(chat, self.profile.catalog)),
                self._redacted_and_counted(messages),
                self.redactor(abridgement),
            )
            if self.format == "html":
                yield from render_html(*content)
            elif self.format == "json":
                yield from render_json(*content)
            else:
                yield "\n" if number else ""
                yield from render_plain_markdown(*content)
            self.profile.progress("Exporting", number + 1, len(self.chats))


def _choose_chats(profile: Profile, chosen: ChatFilter, format: FormatName) -> list[Conversation]:
    """Returns each version of the chats for one document, or raises if they don't fit into one."""
    require_format(format)
    verify_data(profile)
    chats = chosen.select(profile.catalog)
    if not chats:
        raise CursorkitError("No chat matches, so nothing was exported. See `cursorkit chats`.")
    if format == "markdown":
        return [version for chat in chats for version in chat.distinct_versions]
    if len(chats) > 1:
        raise UsageError(
            f"One {format.upper()} file holds one chat, and {count(len(chats), 'chat')} match. "
            "Choose one with --chat, or name a directory."
        )
    return chats


def export_text(
    profile: Profile,
    chosen: ChatFilter = EVERY_CHAT,
    *,
    format: FormatName = "markdown",
    dialogue: bool = False,
    tail: int | None = None,
    redact: bool = False,
    rules: str | os.PathLike[str] | None = None,
) -> Iterator[str]:
    """Yields the chosen chats as one document, piece by piece. Only Markdown takes several.

    With `tail`, each chat has only its first prompt, the files that were touched, and so many of
    its last messages.
    """
    chats = _choose_chats(profile, chosen, format)
    with redacting(profile, redact, rules) as redactor:
        yield _OPENINGS[format]
        for piece in _Document(profile, chats, format, dialogue, tail, redactor).body():
            if redactor.leaks:
                redactor.leaks.require_none(piece.encode("utf-8", "backslashreplace"), "the export")
            yield piece


def export_file(
    profile: Profile,
    file: str | os.PathLike[str],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    format: FormatName | None = None,
    dialogue: bool = False,
    tail: int | None = None,
    redact: bool = False,
    rules: str | os.PathLike[str] | None = None,
) -> Export:
    """Writes what `export_text` gives to a file, whose name says the format unless that is given.

    The only file that it replaces is an unedited export of the same chats, with no more messages.
    """
    path = absolute_path(file)
    format = format or format_named_by(path) or "markdown"
    require_output_directory(profile.layout, path.parent)
    chats = _choose_chats(profile, chosen, format)
    kind = FORMATS[format]
    key = chat_key("\0".join(["document", *sorted(chat.id for chat in chats)]))
    messages = sum(profile.catalog.measured(chat).messages for chat in chats)
    is_update = _require_replaceable(path, format, key, messages, is_redacted=redact)
    try:
        disk.make_private_directories(path.parent)
        with (
            redacting(profile, redact, rules) as redactor,
            disk.atomic_write(path, private=True) as pending,
        ):
            document = _Document(profile, chats, format, dialogue, tail, redactor)
            end_of_head = ["---\n\n"] if format == "markdown" else []
            body = chain(end_of_head, document.body())
            draft = write_draft(pending.temporary, kind, body, redactor.leaks)
            checksum = file_checksum(path.name, draft.digest)
            kind.fill_in(draft.file, ExportStamp(key, messages, checksum, is_redacted=redact))
            profile.reader.prove()  # before the file gets its name
    except OSError as error:
        raise CursorkitError(f"{path} was not written. {explain_os_error(error)}") from error
    outcome = ExportOutcome.UPDATED if is_update else ExportOutcome.CREATED
    files = [
        ExportedFile(chat.id, path, counts["messages"], counts["gaps"], outcome, chat.copy_number)
        for chat, counts in zip(chats, document.counts, strict=True)
    ]
    return Export(path.parent, files)


def _require_replaceable(
    path: Path, format: FormatName, key: str, messages: int, *, is_redacted: bool
) -> bool:
    """Raises unless nothing is lost by writing to a path. Returns True if a file is there."""
    if not os.path.lexists(path):
        return False
    stamp = read_stamp(path)
    if stamp is None or not is_untouched(path, stamp, FORMATS[format].head(stamp)):
        reason = "is not an export as cursorkit left it"
    elif stamp.chat != key:
        reason = "holds other chats"
    elif stamp.messages > messages:
        reason = "has messages that the data no longer has"
    elif stamp.is_redacted and not is_redacted:
        reason = "is redacted, and a plain export would put the secrets back"
    else:
        return True
    raise CursorkitError(f"{path} {reason}, so it is kept. Name a new file, or delete that one.")
