"""Stores how a data directory is protected, and how its last scheduled run went."""

import json
import math
import os
import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from cursorkit.errors import CursorkitError, UsageError, explain_os_error
from cursorkit.sources.versioned import parse_versioned
from cursorkit.system import disk
from cursorkit.text.dates import MINUTES_IN_UNIT
from cursorkit.text.wording import count

SETTINGS_NAME = "protection.json"
DEFAULT_MINUTES = 15
_SETTINGS_FORMAT = "cursorkit-protection"
_RECORD_FORMAT = "cursorkit-last-run"
_VERSION = 1

# The variables that say where Cursor's data and cursorkit's own files are. A scheduler starts its
# jobs without those that a shell sets.
_LOCATING_VARIABLES = (
    *("HOME", "USERPROFILE", "APPDATA", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
    *("CURSOR_CONFIG_DIR", "CURSOR_DATA_DIR", "VSCODE_APPDATA", "VSCODE_PORTABLE"),
    *("CURSORKIT_STATE_DIR", "CURSORKIT_TMPDIR"),
)
_INTERVAL = re.compile(r"(\d{1,5})? ?([a-z]+?)s?")
_MINUTES_IN_UNIT = {"m": 1, **MINUTES_IN_UNIT}  # nobody asks for a backup in months
_Stored = TypeVar("_Stored")


@dataclass(frozen=True)
class ProtectionSettings:
    """Holds what the user has set up for one data directory."""

    archive: str
    every_minutes: int
    follows_moves: bool
    scheduler: str
    program: str
    """The Python that the scheduled job starts."""
    data: str | None
    """The path of Cursor's data, or None if that is to be looked for in the usual places."""
    is_own_data: bool
    environment: dict[str, str]
    format: str = _SETTINGS_FORMAT
    version: int = _VERSION

    @property
    def minutes_between_starts(self) -> int:
        """Returns how often the job is started. A start at which no run is due ends at once.

        Every scheduler can start a job at the same minutes of each hour. Since that is at least
        hourly, a run that was missed is soon made up for, even under cron.
        """
        return math.gcd(self.every_minutes, 60)


@dataclass
class RunRecord:
    """Holds what the last run left for the next one, and for `protect --status`."""

    last_success: datetime | None = None
    problem: str | None = None
    """Why the last run failed, or what it left undone."""
    put_off: str | None = None
    """Why the last start made no run, if the reason is one that passes."""
    is_archive_damaged: bool = False
    archived_chats: int = 0
    archive_bytes: int = 0
    data_signature: str | None = None
    """The state of Cursor's files before the last run, unless that run left something to do."""
    archive_signature: str | None = None
    chats: dict[str, bool] = field(default_factory=dict)
    """The editor's chats that had their content, each with whether an index listed it."""
    vanished: list[str] = field(default_factory=list)
    notified: list[str] = field(default_factory=list)
    """The vanished chats that the user has been told of."""
    has_notified_failure: bool = False
    folders: dict[str, str | None] = field(default_factory=dict)
    """By path, the identity that each project folder had when it was last seen there."""
    folders_signature: str | None = None
    """The state of the project folders when moves were last looked for, unless one is pending."""
    format: str = _RECORD_FORMAT
    version: int = _VERSION


@dataclass(frozen=True)
class ProtectionFiles:
    """Reads and writes the files of one data directory's protection."""

    directory: Path
    """The folder with that data directory's journals."""

    @property
    def settings(self) -> Path:
        """Returns the path of the settings, which exist as long as protection is on."""
        return self.directory / SETTINGS_NAME

    @property
    def record(self) -> Path:
        """Returns the path of the record of the last run."""
        return self.directory / "last-run.json"

    @property
    def run_mark(self) -> Path:
        """Returns the path of an empty file that exists until a run has written its record."""
        return self.directory / "run-unrecorded"

    @property
    def error_log(self) -> Path:
        """Returns the file that gets what a job prints, as when Python can't start it."""
        return self.directory / "run-errors.log"

    def read_settings(self) -> ProtectionSettings | None:
        """Returns the settings, or None if protection is off."""
        try:
            return _read(self.settings, ProtectionSettings, _SETTINGS_FORMAT)
        except (OSError, ValueError) as error:
            cause = explain_os_error(error) if isinstance(error, OSError) else f"{error}."
            raise CursorkitError(
                f"{self.settings} can't be read: {cause} Run `cursorkit protect DIR` again, with "
                "your archive for DIR."
            ) from error

    def read_record(self) -> RunRecord:
        """Returns the record of the last run. A lost one only makes the next run look at all."""
        try:
            return _read(self.record, RunRecord, _RECORD_FORMAT) or RunRecord()
        except (OSError, ValueError):
            return RunRecord()

    def save_settings(self, settings: ProtectionSettings) -> None:
        """Writes the settings, atomically, and forgets what an earlier job printed."""
        _write(self.settings, settings)
        self.error_log.unlink(missing_ok=True)

    def save_record(self, record: RunRecord) -> None:
        """Writes the record of a run, atomically."""
        _write(self.record, record)
        self.run_mark.unlink(missing_ok=True)

    def mark_run(self) -> None:
        """Notes that a run has begun. An empty file can be made even on a full disk."""
        self.run_mark.touch(0o600)

    def remove(self) -> None:
        """Deletes all of these files."""
        for file in (self.settings, self.record, self.run_mark, self.error_log):
            file.unlink(missing_ok=True)


def _read(file: Path, kind: type[_Stored], format_name: str) -> _Stored | None:
    """Parses one of the two files, or returns None if it is absent."""
    if not os.path.exists(file):
        return None
    return parse_versioned(file, file.read_bytes(), kind, format_name, _VERSION)


def _write(file: Path, content: object) -> None:
    """Writes a dataclass as JSON that only its owner can read."""
    disk.make_private_directories(file.parent)
    with disk.atomic_write(file, private=True) as written:
        written.temporary.write_bytes(json.dumps(msgspec.to_builtins(content), indent=1).encode())


def environment_to_keep() -> dict[str, str]:
    """Returns the variables of this process that a scheduled run needs too."""
    return {name: os.environ[name] for name in (*_LOCATING_VARIABLES, "PATH") if name in os.environ}


def restore_environment(kept: dict[str, str]) -> None:
    """Makes this process find each file where the command that set protection up found it."""
    for name in _LOCATING_VARIABLES:
        os.environ.pop(name, None)
    paths = filter(None, (os.environ.get("PATH"), kept.get("PATH")))
    os.environ.update(kept, PATH=os.pathsep.join(paths))


def parse_interval(text: str) -> int:
    """Returns the minutes in an interval as people type it, such as `15m` or `2 hours`."""
    words = " ".join(text.lower().split())
    if words.isdecimal():
        raise UsageError(
            f"'{text}' has no unit. Write {words}m for minutes, or {words}h for hours."
        )
    match = _INTERVAL.fullmatch(words)
    if match and match[2] in _MINUTES_IN_UNIT and int(match[1] or 1) > 0:
        return int(match[1] or 1) * _MINUTES_IN_UNIT[match[2]]
    raise UsageError(
        f"'{text}' is not a whole number of just minutes, hours or days. Write 90m, 2h or 1d."
    )


def describe_interval(minutes: int) -> str:
    """Words an interval: `every 15 minutes`, `every hour`."""
    for unit in ("day", "hour", "minute"):
        number, rest = divmod(minutes, _MINUTES_IN_UNIT[unit])
        if not rest:
            break
    return f"every {unit}" if number == 1 else f"every {count(number, unit)}"
