"""Records an operation, so that it can be finished after a crash, or undone."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec

from cursorkit.change.plan.model import Intent, Plan
from cursorkit.change.plan.spool import PAYLOAD, damaged_journal
from cursorkit.change.plan.steps import EditRows, Step
from cursorkit.change.state_directory import journals_directory, name_for
from cursorkit.errors import ChatLossError, JournalError, UnreadableError
from cursorkit.paths.location import Location, parse_uri
from cursorkit.sources.layout import Layout
from cursorkit.sources.versioned import parse_versioned
from cursorkit.system import disk, host
from cursorkit.system.copying import stamp
from cursorkit.system.files import files_in, list_directory, native_path, walk
from cursorkit.system.hashing import hash_file
from cursorkit.version import __version__

FORMAT = "cursorkit-journal"
VERSION = 3
_HEADER = "operation.json"
_PLAN = "plan.json"
_PROGRESS = "progress"
_BEGUN = "begun"
_INCOMING = "incoming"
_ABANDONED = "abandoned"
_DONE, _SKIPPED = b".", b"-"
_POSTSCRIPT = "postscript.txt"


class Status(StrEnum):
    """Says whether an operation is unfinished, applied, undone or superseded."""

    UNFINISHED = "unfinished"
    APPLIED = "applied"
    UNDONE = "undone"
    SUPERSEDED = "superseded"  # an undo that was cut short, and that a later one took over


@dataclass
class JournalHeader:
    """Holds what `operation.json` says of an operation."""

    format: str
    version: int
    tool_version: str
    data: str
    started_at: datetime
    status: Status
    command: str
    arguments: list[str]
    summary: str
    plan_sha256: str
    undoes: str | None = None
    skipped: list[int] = field(default_factory=list)


@dataclass
class _StoredPlan:
    """Holds what `plan.json` says: the operation's intent and its steps."""

    intent: Intent
    steps: list[Step]


def list_journals(layout: Layout) -> list["Journal"]:
    """Returns the journals of a data directory's operations, oldest first."""
    try:
        entries = list_directory(journals_directory(layout))
    except PermissionError as error:
        error.add_note(
            "If cursorkit was once run as root or from an elevated shell, that folder is theirs. "
            "Make yourself its owner, or run the command from such a shell."
        )
        raise
    numbered = [Journal(path) for path in entries if path.name.partition("-")[0].isdecimal()]
    return sorted(numbered, key=lambda journal: journal.number)


class Journal:
    """Reads and updates one operation's directory: its plan, its progress and what it set aside."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.id = directory.name
        self.number = int(self.id.partition("-")[0])

    @classmethod
    def create(cls, plan: Plan) -> "Journal":
        """Writes a plan's journal, which gets its name once it is all on disk.

        Hold the write lock.
        """
        layout, intent, now = plan.profile.layout, plan.intent, datetime.now(UTC)
        parent = journals_directory(layout)
        incoming = parent / _INCOMING
        disk.remove(incoming)
        try:
            if plan.spool and os.name == "nt":  # moved, it would keep the scratch folder's ACL
                shutil.copytree(plan.spool, incoming)
                disk.remove(plan.spool)
            elif plan.spool:
                shutil.move(plan.spool, incoming)
            incoming.mkdir(exist_ok=True)
            if intent.is_final:
                intent = replace(intent, chats=[replace(chat, title=None) for chat in intent.chats])
            stored = _encode(_StoredPlan(intent, plan.journalled_steps), layout.data_directory)
            header = JournalHeader(
                format=FORMAT,
                version=VERSION,
                tool_version=__version__,
                data=str(layout.data_directory),
                started_at=now,
                status=Status.UNFINISHED,
                command=intent.command,
                arguments=intent.arguments,
                summary=intent.summary[0] if intent.summary else "",
                plan_sha256=hashlib.sha256(stored).hexdigest(),
                undoes=intent.undoes,
            )
            (incoming / _PLAN).write_bytes(stored)
            (incoming / _HEADER).write_bytes(_encode(header, incoming))
            (incoming / _PROGRESS).touch()
            (incoming / _BEGUN).touch()
            for path in (incoming, *walk(incoming)):
                path.chmod(0o700 if path.is_dir() else 0o600)
            disk.sync_tree(incoming)
            number = max((journal.number for journal in list_journals(layout)), default=0) + 1
            directory = parent / f"{number:04}-{now:%Y%m%d-%H%M%S}"
            disk.rename(incoming, directory)
        finally:
            disk.remove(incoming)
        disk.sync(parent, fully=True)
        return cls(directory)

    @cached_property
    def header(self) -> JournalHeader:
        """Reads the journal's header, or raises `JournalError` if it is damaged or too new."""
        path = self.directory / _HEADER
        try:
            return parse_versioned(
                path, path.read_bytes(), JournalHeader, FORMAT, VERSION, JournalError
            )
        except (OSError, ValueError) as error:
            raise damaged_journal(path, error) from error

    @cached_property
    def _stored(self) -> _StoredPlan:
        """Reads the stored plan, checked against its checksum, with its paths made absolute."""
        path, base = self.directory / _PLAN, self.header.data

        def absolute(kind: type, relative: str) -> Path:
            return native_path(os.path.normpath(os.path.join(base, relative)))

        if name_for(base) != self.directory.parent.name:
            raise JournalError(
                f"Operation {self.id} was made through {base}, which now leads to other data or "
                "none. Point that link at this data again."
            )
        try:
            data = path.read_bytes()
            if hashlib.sha256(data).hexdigest() != self.header.plan_sha256:
                raise ValueError("it does not match its checksum")
            stored = msgspec.convert(json.loads(data), _StoredPlan, dec_hook=absolute)
        except (OSError, ValueError) as error:
            raise damaged_journal(path, error) from error
        if stored.intent.brings_chats is None:  # the first journals of version 1 do not record it
            stored.intent.brings_chats = stored.intent.command == "import"
        return stored

    @property
    def intent(self) -> Intent:
        """Returns what the operation was for, and where it meant to leave each chat."""
        return self._stored.intent

    @property
    def steps(self) -> list[Step]:
        """Returns all the steps of the operation, whether or not they have run."""
        return self._stored.steps

    @property
    def is_abandoned(self) -> bool:
        """Returns True if the user gave the operation up, so it can't be finished or undone."""
        return (self.directory / _ABANDONED).exists()

    @property
    def _readable_header(self) -> JournalHeader | None:
        """Returns the operation's name, time and status, or None if that file is damaged."""
        with suppress(JournalError):
            return self.header
        return None

    @property
    def is_unfinished(self) -> bool:
        """Returns True if the operation was begun and not finished, even if it can't be read."""
        header = self._readable_header
        is_open = (
            header.status is Status.UNFINISHED if header else (self.directory / _PROGRESS).exists()
        )
        return is_open and not self.is_abandoned

    @property
    def is_applied(self) -> bool:
        """Returns True if the operation finished, and was neither undone nor abandoned."""
        header = self._readable_header
        return header is not None and header.status is Status.APPLIED and not self.is_abandoned

    @property
    def undoes(self) -> str | None:
        """Returns the id of the operation that this one undoes, if it is an undo."""
        return header.undoes if (header := self._readable_header) else None

    @property
    def is_in_effect(self) -> bool:
        """Returns True if the operation is applied, and is not itself an undo."""
        return self.is_applied and self.undoes is None

    @property
    def last_written_ns(self) -> int:
        """Returns when the operation last recorded any progress."""
        stamps = (stamp(self.directory / name) for name in (_HEADER, _PROGRESS))
        return max(found.modified_ns for found in stamps if found)

    @property
    def is_readable(self) -> bool:
        """Returns True if the journal's header and plan can be read."""
        try:
            return self._stored is not None
        except JournalError:
            return False

    @property
    def steps_done(self) -> int:
        """Returns how many steps are recorded as done."""
        progress = self.directory / _PROGRESS
        return progress.stat().st_size if progress.exists() else len(self.steps)

    @property
    def steps_in_doubt(self) -> range:
        """Returns the numbers of the steps that may or may not have run: one, or one group."""
        done, begun = self.steps_done, stamp(self.directory / _BEGUN)
        return range(done, min(max(done + 1, begun.size if begun else 0), len(self.steps)))

    def begun_steps(self) -> list[tuple[int, Step]]:
        """Returns the steps that ran or may have run, with their numbers."""
        progress = self.directory / _PROGRESS
        marks = progress.read_bytes() if progress.exists() else b""
        skipped = {
            *self.header.skipped,
            *(number for number, mark in enumerate(marks) if mark in _SKIPPED),
        }
        begun = enumerate(self.steps[: self.steps_in_doubt.stop])
        return [(number, step) for number, step in begun if number not in skipped]

    def origins(self) -> dict[Path, str | None]:
        """Maps each database that the operation merges into another to its chat lists' digest."""
        steps = (step for step in self.steps if isinstance(step, EditRows))
        return {
            origin: digest
            for step in steps
            for origin, digest in zip_longest(step.origins, step.origin_digests)
        }

    def changes_under(self, path: Path) -> bool:
        """Returns True if a begun step changes something at or under a path."""
        return any(step.path.is_relative_to(path) for _, step in self.begun_steps())

    def displaced(self, index: int) -> Path:
        """Returns where in the journal a step puts the file or folder that it sets aside."""
        return self.directory / "displaced" / f"{index}-{self.steps[index].path.name}"

    def _checksums(self, index: int) -> dict[str, str]:
        """Hashes each file that a step has set aside."""
        place = self.displaced(index)
        files = {name: place / name for name in files_in(place)} if place.is_dir() else {"": place}
        return {
            name: hash_file(file)
            for name, file in files.items()
            if file.is_file() and not file.is_symlink() and not name.endswith("-shm")
        }

    def record_checksums(self, index: int) -> None:
        """Stores the hashes of what a step has set aside, except in an undo, which is final."""
        if self.header.undoes is None:
            checksums = json.dumps(self._checksums(index)).encode()
            disk.write_file(self.directory / f"displaced-{index}.json", checksums)

    def check_checksums(self, index: int) -> None:
        """Raises `JournalError` unless what a step set aside is there and unchanged."""
        place, listing = self.displaced(index), self.directory / f"displaced-{index}.json"
        if not os.path.lexists(place):
            raise damaged_journal(place, "it is missing")
        try:
            recorded = dict(json.loads(listing.read_bytes())) if listing.exists() else {}
        except (ValueError, TypeError) as error:
            raise damaged_journal(listing, error) from error
        found = self._checksums(index) if recorded else {}
        for name, digest in recorded.items():
            if found.get(name) != digest:
                raise damaged_journal(place / name, "it does not match its checksum")

    def begin_group(self, end: int) -> None:
        """Records that any of the steps before number `end` may run before one is recorded."""
        os.truncate(self.directory / _BEGUN, end)
        disk.sync(self.directory / _BEGUN)

    def record_steps(self, count: int) -> None:
        """Records that the next steps are done."""
        self._record(_DONE * count)

    def record_skipped_step(self) -> None:
        """Records that the next step was passed over."""
        self._record(_SKIPPED)

    def _record(self, mark: bytes) -> None:
        """Appends a byte for each step to the progress file, which is sound at any length."""
        with (self.directory / _PROGRESS).open("ab") as file:
            file.write(mark)
        disk.sync(self.directory / _PROGRESS)

    @property
    def postscript(self) -> str:
        """Returns what was noted after the operation had ended, or an empty text."""
        with suppress(OSError):
            return (self.directory / _POSTSCRIPT).read_text(encoding="utf-8", errors="replace")
        return ""

    def add_postscript(self, text: str) -> None:
        """Notes something for `log` to show, such as that Cursor could not be started again."""
        disk.write_once(self.directory / _POSTSCRIPT, text.encode(errors="backslashreplace"))

    def abandon(self) -> None:
        """Marks the operation as given up, so that it can be neither finished nor undone."""
        disk.write_file(self.directory / _ABANDONED, b"")

    def set_status(self, status: Status) -> None:
        """Stores the operation's new status, and deletes what only an unfinished one needs."""
        begun = {number for number, _ in self.begun_steps()}
        self.header.skipped = [number for number in range(self.steps_done) if number not in begun]
        self.header.status = status
        disk.write_file(self.directory / _HEADER, _encode(self.header, self.directory))
        if status is Status.APPLIED:
            disk.remove(self.directory / _PROGRESS)
            disk.remove(self.directory / _BEGUN)
        disk.remove(self.directory / PAYLOAD)
        self.forget_rows()

    def forget_rows(self) -> None:
        """Deletes the row changes, which hold text, of a finished operation that has no undo."""
        if self.is_applied and self.intent.is_final:
            for step in self.steps:
                if isinstance(step, EditRows):
                    disk.remove(self.directory / step.spool)


def _encode(value: Any, base: Path) -> bytes:
    """Encodes a header or a plan as JSON, with its paths relative to `base`."""

    def relative(path: Path) -> str:
        try:
            return Path(os.path.relpath(str(path), str(base))).as_posix()
        except ValueError:  # on another Windows drive
            return str(path)

    # The standard encoder, because msgspec's rejects the lone surrogates in some titles.
    return json.dumps(msgspec.to_builtins(value, enc_hook=relative), indent=1).encode()


def unfinished_journal(layout: Layout) -> Journal | None:
    """Returns the journal of the latest unfinished operation, if there is one."""
    return next(
        (journal for journal in reversed(list_journals(layout)) if journal.is_unfinished), None
    )


def describe_unfinished(journal: Journal, layout: Layout) -> str:
    """Tells the user which commands finish an unfinished operation, or roll it back."""
    text = f"Operation {journal.id} is unfinished. Finish it with "
    text += f"`{layout.command(journal.header.command, *journal.header.arguments)}`"
    if journal.header.undoes:
        return f"{text}."
    return f"{text}, or roll it back with `{layout.command('undo')}`."


@contextmanager
def naming_the_way_out(journal: Journal, layout: Layout) -> Iterator[None]:
    """Adds to an error how to abandon the operation, so that it can't block all others."""
    try:
        yield
    except (JournalError, ChatLossError, UnreadableError) as error:
        if journal.is_in_effect and journal.is_readable:
            for command in migrations_back(journal.intent, layout, with_folder=True):
                error.add_note(f"To move its chats back without the journal: {command}")
        abandon = layout.command("undo", journal.number, "--abandon")
        error.add_note(f"To leave the data as it is, and give operation {journal.id} up: {abandon}")
        raise


def migrations_back(intent: Intent, layout: Layout, *, with_folder: bool = False) -> Iterator[str]:
    """Yields the `migrate` commands that would reverse an operation's first few moves."""
    for pair in intent.path_pairs[:3]:
        old, new = ((parse_uri(uri) or Location("/")).display(host.platform()) for uri in pair)
        must_move = with_folder and os.path.exists(new) and not os.path.exists(old)
        flags = ["--move-folder"] if must_move else []
        yield layout.command("migrate", new, old, *flags)


def unfinished_warning(layout: Layout) -> str | None:
    """Returns the warning for a reading command to give if an operation is unfinished."""
    try:
        journal = unfinished_journal(layout)
        return describe_unfinished(journal, layout) if journal else None
    except JournalError as error:
        return f"An operation is unfinished. {error}"
    except OSError:
        return None  # a state directory that we may not read must not stop a read
