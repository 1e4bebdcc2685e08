"""Runs one command: opens its data, tries again if Cursor changes it, and sets the exit code."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

from cursorkit.change.state_directory import has_operations
from cursorkit.chats.profile import (
    Profile,
    ReadMode,
    open_every_user_in_mode,
    open_in_mode,
)
from cursorkit.cli import exits
from cursorkit.cli.printer import LongOutputError, Printer
from cursorkit.errors import CursorkitError, DataChangedError
from cursorkit.output.json_writer import schema_name
from cursorkit.sources.locate import locate
from cursorkit.text.dates import UTC_CLOCK, Clock
from cursorkit.text.wording import command_line

_MAX_TRIES = 6
# After this many tries, or this many seconds, databases are copied whole and not page by page.
_TRIES_BEFORE_WHOLE_COPY = 3
_SECONDS_BEFORE_WHOLE_COPY = 2


@dataclass
class Run:
    """Represents one run of a command, and holds the options that all commands share."""

    name: str
    data: str | None
    json: bool
    mode: ReadMode
    quiet: bool
    user: str | None = None
    printer: Printer = field(init=False)

    def __post_init__(self) -> None:
        self.printer = Printer(self.name, json=self.json, quiet=self.quiet)

    @contextmanager
    def open(self, data: str | None = None) -> Iterator[Profile]:
        """Opens the profile that `--data` names, or the one at `data` if that is given.

        `data` may be of any kind that `--data` accepts.
        """
        try:
            source = self.data if data is None else data
            with open_in_mode(source, self.user, self.mode, self.printer.progress) as profile:
                self._register_profile(profile)
                yield profile
                _warn_of_unfinished_operation(profile)
        finally:
            self.printer.clear_progress()

    @contextmanager
    def open_every_user(self) -> Iterator[list[Profile]]:
        """Opens a profile for each user whose data is in `--data`."""
        try:
            progress = self.printer.progress
            with open_every_user_in_mode(self.data, self.user, self.mode, progress) as profiles:
                for profile in profiles:
                    self._register_profile(profile)
                yield profiles
                for profile in profiles:
                    _warn_of_unfinished_operation(profile)
        finally:
            self.printer.clear_progress()

    def _register_profile(self, profile: Profile) -> None:
        """Hands a newly opened profile to the printer, and reports on any waiting change."""
        self.printer.profiles.append(profile)
        self.printer.may_ask_for_whole_copy = self.mode is ReadMode.COPY_PAGES
        if has_operations(profile.layout):
            from cursorkit.change.waiting import waiting_news

            shows_waiting_change = self.name in ("log", "undo")
            for notice in waiting_news(profile.layout, is_shown=shows_waiting_change):
                self.printer.print_notice(notice, prefix="")

    @property
    def clock(self) -> Clock:
        """Returns the clock by which this run reads and shows times that have no zone."""
        if self.printer.profiles:
            return self.printer.profiles[0].layout.clock
        try:
            return locate(self.data).clock
        except CursorkitError:  # it is a collection, or opening it will say what is wrong
            return UTC_CLOCK

    def suggest(self, *arguments: object) -> str:
        """Returns a command to paste, which works on the same data as this run."""
        words = list(arguments)
        if self.data:
            words += ["--data", self.data]
        if self.user:
            words += ["--user", self.user]
        return command_line(*words)

    def retry_until_consistent(self, attempt: Callable[[], None]) -> None:
        """Calls `attempt`, and calls it again if Cursor changed a database page that it read.

        Later tries work on whole copies. Once output has been printed, there is no further try.
        """
        started = time.monotonic()
        for tries in range(1, _MAX_TRIES + 1):
            try:
                attempt()
                return
            except DataChangedError as error:
                if self.printer.has_printed or tries == _MAX_TRIES:
                    raise
                is_slow = time.monotonic() - started > _SECONDS_BEFORE_WHOLE_COPY
                has_failed_often = tries >= _TRIES_BEFORE_WHOLE_COPY
                if is_slow or has_failed_often or isinstance(error, LongOutputError):
                    self.prefer_whole_copy()
                self.printer.profiles.clear()

    def prefer_whole_copy(self) -> None:
        """Makes this run copy each database that it opens from now on whole, if there is room."""
        if self.mode in (ReadMode.COPY_PAGES, ReadMode.COPY_PAGES_IF_IDLE):
            self.mode = ReadMode.COPY_WHOLE_IF_ROOM

    def prefer_whole_copy_while_in_use(self) -> None:
        """Makes this run copy each database whole if Cursor has it open, and there is room."""
        if self.mode is ReadMode.COPY_PAGES:
            self.mode = ReadMode.COPY_PAGES_IF_IDLE

    def stream(self, result: object, lines: Callable[[], Iterable[str]]) -> None:
        """Prints a lazily read result as text lines, or stores its JSON for `exit` to print.

        Call this while the data is still open, and call `exit` afterwards.
        """
        if self.json:
            self.printer.hold_document(result)
        else:
            self.printer.print_lines(lines())

    def finish(
        self,
        result: object,
        text: Callable[[], str | Iterable[str]],
        *,
        problems: bool = False,
        is_partial: bool = False,
    ) -> None:
        """Prints the result as JSON, or the warnings and then `text()`, and sets the exit code."""
        if self.json:
            self.printer.hold_document(result)
        else:
            self.printer.print_warnings()
            lines = text()
            if isinstance(lines, str):
                lines = [lines]
            for line in lines:
                self.printer.echo(line)
        self.exit(problems=problems, is_partial=is_partial)

    def finish_for_users(
        self,
        results: Sequence[tuple[Profile, object]],
        text: Callable[[], str | Iterable[str]],
        *,
        is_partial: bool = False,
    ) -> None:
        """Prints the results of one or more users, and sets the exit code.

        With several users, the JSON has a `profiles` array that holds a document for each.
        """
        if len(self.printer.profiles) == 1:
            _, only_result = results[0]
            self.finish(only_result, text, is_partial=is_partial)
            return
        documents = [
            {
                "schema": schema_name(self.name),
                **vars(result),
                "warnings": list(map(profile.layout.as_given, profile.warnings.messages)),
            }
            for profile, result in results
        ]
        self.finish(SimpleNamespace(profiles=documents), text, is_partial=is_partial)

    def exit(self, *, problems: bool = False, is_partial: bool = False) -> None:
        """Prints the stored JSON or the remaining warnings, and exits unless all went well.

        The exit code is 4 for `problems`, or else 3 for `is_partial` or a file that was unreadable
        or unsound.
        """
        if self.json:
            self.printer.print_document()
        else:
            self.printer.print_warnings()
        if problems:
            sys.exit(exits.PROBLEMS_FOUND)
        if is_partial or any(profile.warnings.serious for profile in self.printer.profiles):
            sys.exit(exits.PARTIAL)


def _warn_of_unfinished_operation(profile: Profile) -> None:
    """Adds a warning to the profile if an earlier change to its data was left unfinished."""
    if has_operations(profile.layout):
        from cursorkit.change.journal import unfinished_warning

        if warning := unfinished_warning(profile.layout):
            profile.warnings.add(warning)
