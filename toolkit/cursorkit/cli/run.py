"""Runs one command: opens its data, tries again if Cursor changes it, and sets the exit code."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from cursorkit.change.state_directory import has_operations
from cursorkit.chats.profile import Profile, open_data, open_every_user
from cursorkit.cli import exits
from cursorkit.cli.printer import LongOutputError, Printer
from cursorkit.errors import DataChangedError
from cursorkit.output.json_writer import schema_name
from cursorkit.text.wording import command_line

_TRIES_BY_PAGE, _MOST_TRIES = 3, 6
_SECONDS_OF_RETRYING = 2


@dataclass
class Run:
    """One run of a command, with the options that all commands share."""

    name: str
    data: str | None
    json: bool
    no_copy: bool
    quiet: bool
    full_copy: bool | None = False
    user: str | None = None
    printer: Printer = field(init=False)

    def __post_init__(self) -> None:
        self.printer = Printer(self.name, json=self.json, quiet=self.quiet)

    @contextmanager
    def open(self, data: str | None = None) -> Iterator[Profile]:
        """Opens `--data`, or other data of any kind that `--data` accepts."""
        try:
            with open_data(self.data if data is None else data, **self._open_options) as profile:
                self._begin(profile)
                yield profile
                _note_unfinished(profile)
        finally:
            self.printer.clear_progress()

    @contextmanager
    def open_every_user(self) -> Iterator[list[Profile]]:
        """Opens the data of each user that `--data` holds."""
        try:
            with open_every_user(self.data, **self._open_options) as profiles:
                for profile in profiles:
                    self._begin(profile)
                yield profiles
                for profile in profiles:
                    _note_unfinished(profile)
        finally:
            self.printer.clear_progress()

    @property
    def _open_options(self) -> dict[str, Any]:
        return {
            "user": self.user,
            "no_copy": self.no_copy,
            "full_copy": self.full_copy,
            "progress": self.printer.progress,
        }

    def _begin(self, profile: Profile) -> None:
        self.printer.profiles.append(profile)
        self.printer.may_ask_for_whole_copy = self.full_copy is False
        if has_operations(profile.layout):
            from cursorkit.change.waiting import waiting_news

            if news := waiting_news(profile.layout, is_shown=self.name in ("log", "undo")):
                self.printer.tell(news, prefix="")

    def suggest(self, *arguments: object) -> str:
        """Returns a command to paste, which works on the same data as this run."""
        words = list(arguments)
        if self.data:
            words += ["--data", self.data]
        if self.user:
            words += ["--user", self.user]
        return command_line(*words)

    def until_consistent(self, attempt: Callable[[], None]) -> None:
        """Calls `attempt` again if Cursor changed a page that it read; at last, on a whole copy."""
        started = time.monotonic()
        for tries in range(1, _MOST_TRIES + 1):
            try:
                attempt()
                return
            except DataChangedError as error:
                if self.printer.has_printed or tries == _MOST_TRIES:
                    raise
                is_slow = time.monotonic() - started > _SECONDS_OF_RETRYING
                if is_slow or tries >= _TRIES_BY_PAGE or isinstance(error, LongOutputError):
                    self.prefer_whole_copy()
                self.printer.profiles.clear()

    def prefer_whole_copy(self) -> None:
        """Has each database that is opened from now on copied whole, if there is room."""
        if not self.full_copy:
            self.full_copy = None

    def stream(self, result: object, lines: Callable[[], Iterable[str]]) -> None:
        """Prints a result that is read as it is printed, with its data open. Then call `exit`."""
        if self.json:
            self.printer.hold_document(result)
        else:
            self.printer.print_lines(lines())

    def finish(
        self, result: object, text: Callable[[], str | Iterable[str]], *, problems: bool = False
    ) -> None:
        """Prints the result as JSON, or the warnings and then `text()`, and sets the exit code."""
        if self.json:
            self.printer.hold_document(result)
        else:
            self.printer.print_warnings()
            lines = text()
            for line in [lines] if isinstance(lines, str) else lines:
                self.printer.echo(line)
        self.exit(problems=problems)

    def finish_for_users(
        self, results: Sequence[tuple[Profile, object]], text: Callable[[], str | Iterable[str]]
    ) -> None:
        """Finishes as `finish` does. Over several users, the JSON holds a document for each."""
        if len(self.printer.profiles) == 1:
            self.finish(results[0][1], text)
            return
        documents = [
            {
                "schema": schema_name(self.name),
                **vars(result),
                "warnings": list(map(profile.layout.as_given, profile.warnings.messages)),
            }
            for profile, result in results
        ]
        self.finish(SimpleNamespace(profiles=documents), text)

    def exit(self, *, problems: bool = False) -> None:
        """Ends the run: with 4 for `problems`, else with 3 if a whole file was unreadable."""
        if self.json:
            self.printer.print_document()
        else:
            self.printer.print_warnings()
        if problems:
            sys.exit(exits.PROBLEMS_FOUND)
        if any(profile.warnings.unreadable for profile in self.printer.profiles):
            sys.exit(exits.PARTIAL)


def _note_unfinished(profile: Profile) -> None:
    if has_operations(profile.layout):
        from cursorkit.change.journal import unfinished_warning

        if warning := unfinished_warning(profile.layout):
            profile.warnings.add(warning)
