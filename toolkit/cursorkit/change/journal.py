"""The record of an operation, from which it is finished after a crash, or undone."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from cursorkit.change import disk
from cursorkit.change.plan import Intent, Plan
from cursorkit.change.rows import PAYLOAD, damaged_journal
from cursorkit.change.steps import Step
from cursorkit.errors import JournalError
from cursorkit.storage import host
from cursorkit.storage.files import decode_text, list_directory
from cursorkit.storage.layout import Layout
from cursorkit.version import __version__
from cursorkit.wording import command_line

FORMAT = "cursorkit-journal"
VERSION = 1
_HEADER = "operation.json"
_PLAN = "plan.json"
_PROGRESS = "progress"
_INCOMING = "incoming"


class Status(StrEnum):
    UNFINISHED = "unfinished"
    APPLIED = "applied"
    UNDONE = "undone"
    SUPERSEDED = "superseded"  # an undo that was cut short, and that a later one took over


@dataclass
class Header:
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


@dataclass
class _StoredPlan:
    intent: Intent
    steps: list[Step]


def journals_directory(layout: Layout) -> Path:
    """Each data directory has its own, so that one's operations never show for another."""
    state = host.variable("CURSORKIT_STATE_DIR")
    if state is None:
        import platformdirs

        state = platformdirs.user_state_path("cursorkit", appauthor=False)
    return state.absolute() / "journals" / _name_for(layout.data_directory)


def _name_for(data_directory: Path | str) -> str:
    real = os.path.normcase(os.path.realpath(data_directory))
    return hashlib.sha256(os.fsencode(real)).hexdigest()[:16]


def make_private_directories(directory: Path) -> None:
    for path in (directory.parent.parent, directory.parent, directory):
        if not path.is_dir():
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            disk.sync(path.parent)


def list_journals(layout: Layout) -> list["Journal"]:
    """Oldest first."""
    entries = list_directory(journals_directory(layout))
    numbered = [Journal(path) for path in entries if path.name.partition("-")[0].isdecimal()]
    return sorted(numbered, key=lambda journal: journal.number)


def unfinished_journal(layout: Layout) -> "Journal | None":
    return next((each for each in reversed(list_journals(layout)) if each.is_unfinished), None)


def command_on(layout: Layout, *arguments: object) -> str:
    """A command to paste that works on this data."""
    return command_line(*arguments, *([] if layout.is_own else ["--data", layout.root]))


def describe_unfinished(journal: "Journal", layout: Layout) -> str:
    text = f"Operation {journal.id} is unfinished. Finish it with "
    text += f"`{command_on(layout, journal.header.command, *journal.header.arguments)}`"
    return text + (
        "." if journal.header.undoes else f", or roll it back with `{command_on(layout, 'undo')}`."
    )


def unfinished_warning(layout: Layout) -> str | None:
    try:
        journal = unfinished_journal(layout)
        return describe_unfinished(journal, layout) if journal else None
    except JournalError as error:
        return f"An operation is unfinished. {error}"
    except OSError:
        return None  # a state directory that we may not read must not stop a read


class Journal:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.id = directory.name
        self.number = int(self.id.partition("-")[0])

    @classmethod
    def create(cls, plan: Plan) -> "Journal":
        """It gets its name only when all of it is on disk. Call it under the write lock."""
        layout, intent, now = plan.profile.layout, plan.intent, datetime.now(UTC)
        parent = journals_directory(layout)
        incoming = parent / _INCOMING
        disk.remove(incoming)
        try:
            if plan.spool:
                shutil.move(plan.spool, incoming)
            incoming.mkdir(exist_ok=True)
            stored = _encode(_StoredPlan(intent, plan.steps), layout.data_directory)
            header = Header(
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
            for path in (incoming, *incoming.rglob("*")):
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
    def header(self) -> Header:
        path = self.directory / _HEADER
        try:
            members = json.loads(decode_text(path.read_bytes()).lstrip("\ufeff"))
            if members["format"] != FORMAT:
                raise ValueError("it is not a cursorkit journal")
            if members["version"] > VERSION:
                raise JournalError(
                    f"The journal {self.directory} has format version {members['version']}, from "
                    f"a newer cursorkit; this one reads version {VERSION}. Upgrade cursorkit."
                )
            return msgspec.convert(members, Header)
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise damaged_journal(path, error) from error

    @cached_property
    def _stored(self) -> _StoredPlan:
        path, base = self.directory / _PLAN, self.header.data

        def absolute(kind: type, relative: str) -> Path:
            return Path(os.path.normpath(os.path.join(base, relative)))

        if _name_for(base) != self.directory.parent.name:
            raise JournalError(
                f"Operation {self.id} was made through {base}, which now leads to other data or "
                "none. Point that link at this data again."
            )
        try:
            data = path.read_bytes()
            if hashlib.sha256(data).hexdigest() != self.header.plan_sha256:
                raise ValueError("it does not match its checksum")
            return msgspec.convert(json.loads(data), _StoredPlan, dec_hook=absolute)
        except (OSError, ValueError) as error:
            raise damaged_journal(path, error) from error

    @property
    def intent(self) -> Intent:
        return self._stored.intent

    @property
    def steps(self) -> list[Step]:
        return self._stored.steps

    @property
    def is_unfinished(self) -> bool:
        """Known even of a journal that we can't read, by its progress file."""
        try:
            return self.header.status is Status.UNFINISHED
        except JournalError:
            return (self.directory / _PROGRESS).exists()

    @property
    def is_in_effect(self) -> bool:
        """Whether it changed the data and has not been undone. False if we can't tell."""
        try:
            return self.header.status is Status.APPLIED and self.header.undoes is None
        except JournalError:
            return False

    @property
    def is_readable(self) -> bool:
        try:
            return self._stored is not None
        except JournalError:
            return False

    @property
    def steps_done(self) -> int:
        """The step after these may have been begun."""
        progress = self.directory / _PROGRESS
        return progress.stat().st_size if progress.exists() else len(self.steps)

    def displaced(self, index: int) -> Path:
        return self.directory / "displaced" / f"{index}-{self.steps[index].path.name}"

    def record_step(self) -> None:
        """One byte a step: an append that small is never half written."""
        with (self.directory / _PROGRESS).open("ab") as file:
            file.write(b".")
        disk.sync(self.directory / _PROGRESS)

    def set_status(self, status: Status) -> None:
        self.header.status = status
        disk.write_file(self.directory / _HEADER, _encode(self.header, self.directory))
        if status is Status.APPLIED:
            disk.remove(self.directory / _PROGRESS)
        disk.remove(self.directory / PAYLOAD)


def _encode(value: Any, base: Path) -> bytes:
    def relative(path: Path) -> str:
        try:
            return Path(os.path.relpath(path, base)).as_posix()
        except ValueError:  # on another Windows drive
            return str(path)

    # The standard encoder, because msgspec's rejects the lone surrogates in some titles.
    return json.dumps(msgspec.to_builtins(value, enc_hook=relative), indent=1).encode()
