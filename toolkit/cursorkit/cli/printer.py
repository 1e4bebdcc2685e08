"""Prints a command's results, warnings and progress, as text or as one JSON document."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import click

from cursorkit.chats.profile import Profile
from cursorkit.cli import exits
from cursorkit.cli.console import ProgressBar, takes_escapes
from cursorkit.errors import DataChangedError
from cursorkit.output.json_writer import json_line, json_members, schema_name
from cursorkit.output.text import escape_controls, one_line, with_tilde
from cursorkit.reporting import Progress, Topic, no_progress
from cursorkit.system.scratch import scratch_parent

_MOST_WARNINGS = 10
_MOST_HELD_CHARACTERS = 4_000_000
_CHUNK_CHARACTERS = 64 * 1024


class LongOutputError(DataChangedError):
    """The output is too long to hold back, so the run needs a whole copy before it prints."""


class Printer:
    """Prints for one run of a command, and only what was read from one moment of the data."""

    def __init__(self, command: str, *, json: bool, quiet: bool) -> None:
        self._command, self._json, self._quiet = command, json, quiet
        self.profiles: list[Profile] = []
        """The data that the run has opened. Its warnings are printed too."""
        self.has_printed = False
        """Some of the result is out, so the run can't start again."""
        self.may_ask_for_whole_copy = False
        """`held_until_proven` may raise `LongOutputError`."""
        self._bar = ProgressBar()
        self._printed_warnings: set[str] = set()
        self._news: list[str] = []
        self._document: IO[str] | None = None

    @property
    def progress(self) -> Progress:
        return self._bar if sys.stderr.isatty() and not self._quiet else no_progress

    @property
    def colour(self) -> bool:
        return not os.environ.get("NO_COLOR") and takes_escapes(sys.stdout)

    def clear_progress(self) -> None:
        self._bar.clear()

    def echo(self, text: str, *, err: bool = False) -> None:
        """Prints a line whose control characters have been escaped already."""
        self._prove_consistent()
        if not err:
            self.has_printed = True
        self._bar.clear()
        exits.echo(self._with_typed_paths(text), err=err)

    def tell(self, news: str, prefix: str = "Warning: ") -> None:
        """Prints a message to stderr at once, or adds it to the JSON document's warnings."""
        if self._json:
            self._news.append(news)
        else:
            self.echo(one_line(prefix + with_tilde(news)), err=True)

    def _with_typed_paths(self, text: str) -> str:
        """Names the members of a zip or tar file by that file, not by where they were unpacked."""
        for packed, place in filter(None, {profile.layout.unpacked for profile in self.profiles}):
            escaped_place = json_line(place)[1:-1]
            if self._json and escaped_place in text:
                text = text.replace(escaped_place, json_line(packed)[1:-1])
            else:
                text = text.replace(str(place), str(packed))
        return text

    def _warnings(self) -> list[str]:
        messages = list(self._news)
        for profile in self.profiles:
            messages += map(profile.layout.as_given, profile.warnings.messages)
        return list(dict.fromkeys(messages))

    def print_warnings(self) -> None:
        """Prints the warnings that were not printed yet, those of unreadable files first."""
        serious: set[str] = set()
        for profile in self.profiles:
            as_given, warnings = profile.layout.as_given, profile.warnings
            serious.update(map(as_given, warnings.unreadable.values()))
            if self._command != "inventory":  # nearly everyone has deleted a chat
                self._printed_warnings.update(map(as_given, warnings.about(Topic.DELETED_CHATS)))
        new = [message for message in self._warnings() if message not in self._printed_warnings]
        self._printed_warnings.update(new)
        shown = [message for message in new if message in serious]
        if not self._quiet:
            shown += [message for message in new if message not in serious]
        for message in shown[:_MOST_WARNINGS]:
            self.echo(f"Warning: {escape_controls(message)}", err=True)
        if len(shown) > _MOST_WARNINGS:
            self.echo(f"... and {len(shown) - _MOST_WARNINGS:,} more warnings (--json).", err=True)

    def _prove_consistent(self) -> None:
        for profile in self.profiles:
            profile.reader.prove()

    def held_until_proven(self, pieces: Iterable[str]) -> Iterator[str]:
        """Yields pieces of output, each only once the pages behind it are known to be consistent.

        Until something is printed, a run whose data has changed can still start again.
        """
        held: list[str] = []
        characters = 0
        for piece in pieces:
            held.append(self._with_typed_paths(piece))
            characters += len(piece)
            copies = [copy for profile in self.profiles for copy in profile.reader.paged.values()]
            if copies and characters < _MOST_HELD_CHARACTERS:
                continue
            live = [copy.moment for copy in copies if copy.moment.wal_header or copy.rereading]
            if live and self.may_ask_for_whole_copy and not self.has_printed:
                raise LongOutputError(live[0].changed())
            yield from self._release(held)
            held, characters = [], 0
        yield from self._release(held)

    def _release(self, pieces: list[str]) -> list[str]:
        self._prove_consistent()
        self.has_printed = True
        return pieces

    def print_lines(self, lines: Iterable[str]) -> None:
        """Prints each line as it comes on a terminal, and otherwise through the stream's buffer."""
        is_terminal = sys.stdout.isatty()
        for line in self.held_until_proven(lines):
            if is_terminal:
                self.echo(line)
            else:
                sys.stdout.write(line + "\n")
        sys.stdout.flush()

    def hold_document(self, result: object) -> None:
        """Writes a result's JSON aside for `print_document`, so a failure prints no half of it."""
        self._document = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            _MOST_HELD_CHARACTERS, "w+", encoding="ascii", dir=str(scratch_parent())
        )
        click.get_current_context().call_on_close(self._document.close)
        for piece in json_members({"schema": schema_name(self._command), **vars(result)}):
            self._document.write(self._with_typed_paths(piece))

    def print_document(self) -> None:
        """Prints the JSON document that is held, if any, with the warnings at its end."""
        document = self._document
        if document is None:
            return
        document.write("".join([",\n", *json_members({"warnings": self._warnings()}), "\n}"]))
        document.seek(0)
        click.get_current_context().meta[exits.DOCUMENT_PRINTED] = True
        self.echo("{")
        while chunk := document.read(_CHUNK_CHARACTERS):
            exits.echo(chunk, newline=False)
        self.echo("")
        self._document = None
