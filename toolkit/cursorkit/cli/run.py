"""One run of a command: how it opens its data, prints and exits."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import IO, Any

import click

from cursorkit.change.state_directory import has_operations
from cursorkit.chats.profile import Profile, open_data, open_every_user
from cursorkit.cli import exits
from cursorkit.cli.console import ProgressBar, takes_escapes
from cursorkit.errors import DataChangedError
from cursorkit.output.json_writer import json_line, json_members, schema_name
from cursorkit.output.text import escape_controls, one_line, with_tilde
from cursorkit.reporting import Progress, Topic, no_progress
from cursorkit.system.scratch import scratch_parent
from cursorkit.text.wording import command_line

_MOST_WARNINGS = 10
_IN_MEMORY = 4_000_000
_CHUNK = 64 * 1024
_TRIES_BY_PAGE, _MOST_TRIES = 3, 6
_SECONDS_OF_RETRYING = 2


class _LongOutputError(DataChangedError):
    """It can't be held back, and once it has begun the run could not start again."""


@dataclass
class Run:
    """One run of a command: its shared options, and the data that it has opened."""

    name: str
    data: str | None
    json: bool
    no_copy: bool
    quiet: bool
    full_copy: bool | None = False
    user: str | None = None
    profiles: list[Profile] = field(default_factory=list)
    _bar: ProgressBar = field(default_factory=ProgressBar)
    _warned: set[str] = field(default_factory=set)
    _document: IO[str] | None = None
    _news: list[str] = field(default_factory=list)
    _has_printed: bool = False

    @property
    def progress(self) -> Progress:
        return self._bar if sys.stderr.isatty() and not self.quiet else no_progress

    @property
    def colour(self) -> bool:
        return not os.environ.get("NO_COLOR") and takes_escapes(sys.stdout)

    @contextmanager
    def open(self, data: str | None = None) -> Iterator[Profile]:
        """Open `--data`, or other data of any kind that it accepts."""
        try:
            with open_data(self.data if data is None else data, **self._how_to_open) as found:
                self._begin(found)
                yield found
                _note_unfinished(found)
        finally:
            self._bar.clear()

    @contextmanager
    def open_every_user(self) -> Iterator[list[Profile]]:
        try:
            with open_every_user(self.data, **self._how_to_open) as found:
                for profile in found:
                    self._begin(profile)
                yield found
                for profile in found:
                    _note_unfinished(profile)
        finally:
            self._bar.clear()

    @property
    def _how_to_open(self) -> dict[str, Any]:
        names = ("user", "no_copy", "full_copy", "progress")
        return {name: getattr(self, name) for name in names}

    def _begin(self, profile: Profile) -> None:
        self.profiles.append(profile)
        is_own_run = click.get_current_context().meta.get(exits.CONFIRMED)
        if not is_own_run and has_operations(profile.layout):
            from cursorkit.change.waiting import waiting_news

            if news := waiting_news(profile.layout, is_shown=self.name in ("log", "undo")):
                self.tell(news, prefix="")

    def tell(self, news: str, prefix: str = "Warning: ") -> None:
        if self.json:
            self._news.append(news)
        else:
            self.echo(one_line(prefix + with_tilde(news)), err=True)

    def suggest(self, *arguments: object) -> str:
        """A command to paste that works on the same data."""
        flags = {"--data": self.data, "--user": self.user}
        return command_line(*arguments, *(w for flag, v in flags.items() if v for w in (flag, v)))

    @property
    def warnings(self) -> list[str]:
        found = (
            each.layout.as_given(message)
            for each in self.profiles
            for message in each.warnings.messages
        )
        return list(dict.fromkeys([*self._news, *found]))

    def _as_given(self, text: str) -> str:
        """A packed file's members are named as if it were a folder, in JSON too."""
        for packed, place in filter(None, {each.layout.unpacked for each in self.profiles}):
            is_json = self.json and json_line(place)[1:-1] in text
            old, new = (json_line(each)[1:-1] if is_json else str(each) for each in (place, packed))
            text = text.replace(old, new)
        return text

    def clear_progress(self) -> None:
        self._bar.clear()

    def echo(self, text: str, *, err: bool = False) -> None:
        """Print text that is already inert."""
        self._prove()
        self._has_printed |= not err
        self._bar.clear()
        exits.echo(self._as_given(text), err=err)

    def print_warnings(self) -> None:
        if self.name != "inventory":  # nearly everyone has deleted a chat
            for profile in self.profiles:
                self._warned.update(
                    map(profile.layout.as_given, profile.warnings.about(Topic.DELETED_CHATS))
                )
        fresh = [message for message in self.warnings if message not in self._warned]
        self._warned.update(fresh)
        major = {
            p.layout.as_given(each)
            for p in self.profiles
            for each in p.warnings.unreadable.values()
        }
        minor = [] if self.quiet else [message for message in fresh if message not in major]
        fresh = [message for message in fresh if message in major] + minor
        for message in fresh[:_MOST_WARNINGS]:
            self.echo(f"Warning: {escape_controls(message)}", err=True)
        if len(fresh) > _MOST_WARNINGS:
            self.echo(f"... and {len(fresh) - _MOST_WARNINGS:,} more warnings (--json).", err=True)

    def _prove(self) -> None:
        for profile in self.profiles:
            profile.reader.prove()

    def proven(self, pieces: Iterable[str]) -> Iterator[str]:
        """Held back until what they were read from is proven, so that a run can start again."""
        held, size = list[str](), 0
        for piece in pieces:
            held.append(self._as_given(piece))
            size += len(piece)
            paged = [each for profile in self.profiles for each in profile.reader.paged.values()]
            if paged and size < _IN_MEMORY:
                continue
            live = [each.moment for each in paged if each.moment.wal_header or each.rereading]
            if live and self.full_copy is False and not self._has_printed:
                raise _LongOutputError(live[0].changed())
            yield from self._released(held)
            held, size = [], 0
        yield from self._released(held)

    def _released(self, pieces: list[str]) -> list[str]:
        self._prove()
        self._has_printed = True
        return pieces

    def until_consistent(self, attempt: Callable[[], None]) -> None:
        """If Cursor changed a page that was needed, try again; in the end, with a whole copy."""
        started = time.monotonic()
        for tries in range(1, _MOST_TRIES + 1):
            try:
                return attempt()
            except DataChangedError as error:
                if self._has_printed or tries == _MOST_TRIES:
                    raise
                is_slow = time.monotonic() - started > _SECONDS_OF_RETRYING
                if is_slow or tries >= _TRIES_BY_PAGE or isinstance(error, _LongOutputError):
                    self.full_copy = self.full_copy or None
                self.profiles.clear()
        return None

    def print_lines(self, lines: Iterable[str]) -> None:
        """Each line as it comes on a terminal, and otherwise through the stream's buffer."""
        is_live = sys.stdout.isatty()
        for line in self.proven(lines):
            if is_live:
                self.echo(line)
            else:
                sys.stdout.write(line + "\n")
        sys.stdout.flush()

    def hold_document(self, result: object) -> None:
        """It is printed at the end, so that a failure prints no half of it."""
        self._document = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            _IN_MEMORY, "w+", encoding="ascii", dir=str(scratch_parent())
        )
        click.get_current_context().call_on_close(self._document.close)
        for piece in json_members({"schema": schema_name(self.name), **vars(result)}):
            self._document.write(self._as_given(piece))

    def stream(self, result: object, lines: Callable[[], Iterable[str]]) -> None:
        """For a result that is read as it is printed, while its data is open. Then call `exit`."""
        if self.json:
            self.hold_document(result)
        else:
            self.print_lines(lines())

    def finish(
        self, result: object, text: Callable[[], str | Iterable[str]], *, problems: bool = False
    ) -> None:
        """Print the result as JSON, or warnings and then `text()`. Then set the exit code."""
        if self.json:
            self.hold_document(result)
        else:
            self.print_warnings()
            lines = text()
            for line in [lines] if isinstance(lines, str) else lines:
                self.echo(line)
        self.exit(problems=problems)

    def finish_for_users(
        self, results: Sequence[tuple[Profile, object]], text: Callable[[], str | Iterable[str]]
    ) -> None:
        """Where the data has several users, the JSON holds a whole document for each."""
        documents = [
            {
                "schema": schema_name(self.name),
                **vars(result),
                "warnings": list(map(profile.layout.as_given, profile.warnings.messages)),
            }
            for profile, result in results
        ]
        is_one = len(self.profiles) == 1
        self.finish(results[0][1] if is_one else SimpleNamespace(profiles=documents), text)

    def print_document(self) -> None:
        if document := self._document:
            document.write("".join([",\n", *json_members({"warnings": self.warnings}), "\n}"]))
            document.seek(0)
            click.get_current_context().meta[exits.DOCUMENT_PRINTED] = True
            self.echo("{")
            while chunk := document.read(_CHUNK):
                exits.echo(chunk, newline=False)
            self.echo("")
            self._document = None

    def exit(self, *, problems: bool = False) -> None:
        """End the run: with 4 for `problems`, else with 3 if a whole file was unreadable."""
        if self.json:
            self.print_document()
        else:
            self.print_warnings()
        if problems:
            sys.exit(exits.PROBLEMS_FOUND)
        if any(profile.warnings.unreadable for profile in self.profiles):
            sys.exit(exits.PARTIAL)


def _note_unfinished(profile: Profile) -> None:
    if has_operations(profile.layout):
        from cursorkit.change.journal import unfinished_warning

        if warning := unfinished_warning(profile.layout):
            profile.warnings.add(warning)
