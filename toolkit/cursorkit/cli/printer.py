"""Prints a command's results, warnings and progress, as text or as one JSON document."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import click

from cursorkit.chats.profile import Profile
from cursorkit.cli import exits
from cursorkit.cli.console import ProgressBar, supports_ansi_escapes
from cursorkit.errors import DataChangedError
from cursorkit.output.json_writer import json_line, json_members, schema_name
from cursorkit.output.text import escape_controls, one_line, with_tilde
from cursorkit.reporting import Progress, Topic, no_progress
from cursorkit.system.scratch import scratch_parent

_MAX_WARNINGS = 10
_MOST_HELD_CHARACTERS = 4_000_000
_CHUNK_CHARACTERS = 64 * 1024


class LongOutputError(DataChangedError):
    """Raised when output is too long to hold back, so the run must restart on a whole copy."""


class Printer:
    """Prints the output of one run of a command.

    Cursor may write while the data is read, so nothing is printed until all that was read is known
    to come from one state of the data.
    """

    def __init__(self, command: str, *, json: bool, quiet: bool) -> None:
        self._command = command
        self._json = json
        self._quiet = quiet
        self.profiles: list[Profile] = []
        """The profiles that the run has opened. Their warnings are printed too."""
        self.has_printed = False
        """True once part of the result is printed, after which the run can't start again."""
        self.may_ask_for_whole_copy = False
        """True if `hold_until_consistent` may raise `LongOutputError`."""
        self._bar = ProgressBar()
        self._printed_warnings: set[str] = set()
        self._notices: list[str] = []
        self._document: IO[str] | None = None

    @property
    def progress(self) -> Progress:
        """Returns the progress callback: a bar if stderr is a terminal, unless `--quiet`."""
        return self._bar if sys.stderr.isatty() and not self._quiet else no_progress

    @property
    def colour(self) -> bool:
        """Returns whether stdout should be coloured: it supports that, and NO_COLOR is not set."""
        return not os.environ.get("NO_COLOR") and supports_ansi_escapes(sys.stdout)

    def clear_progress(self) -> None:
        """Erases the progress bar, if it is showing."""
        self._bar.clear()

    def echo(self, text: str, *, err: bool = False) -> None:
        """Prints a line whose control characters have been escaped already."""
        self._require_consistent()
        if not err:
            self.has_printed = True
        self._bar.clear()
        exits.echo(self._with_packed_paths(text), err=err)

    def print_notice(self, message: str, prefix: str = "Warning: ") -> None:
        """Prints a message to stderr at once, or adds it to the JSON document's warnings."""
        if self._json:
            self._notices.append(message)
        else:
            self.echo(one_line(prefix + with_tilde(message)), err=True)

    def _with_packed_paths(self, text: str) -> str:
        """Replaces the directory where a zip or tar file was unpacked with that file's own path."""
        for unpacked in {profile.layout.unpacked for profile in self.profiles}:
            if unpacked is None:
                continue
            packed_file, directory = unpacked
            escaped_directory = json_line(directory)[1:-1]
            if self._json and escaped_directory in text:
                text = text.replace(escaped_directory, json_line(packed_file)[1:-1])
            else:
                text = text.replace(str(directory), str(packed_file))
        return text

    def _all_warnings(self) -> list[str]:
        """Returns the stored notices and the warnings of every opened profile, each once."""
        messages = list(self._notices)
        for profile in self.profiles:
            messages += map(profile.layout.as_given, profile.warnings.messages)
        return list(dict.fromkeys(messages))

    def print_warnings(self) -> None:
        """Prints the warnings that were not printed yet, those of unreadable files first."""
        serious: set[str] = set()
        for profile in self.profiles:
            as_given = profile.layout.as_given
            warnings = profile.warnings
            serious.update(map(as_given, warnings.serious))
            # Nearly everyone has deleted a chat, so only `inventory` warns of that.
            if self._command != "inventory":
                self._printed_warnings.update(map(as_given, warnings.about(Topic.DELETED_CHATS)))
        unprinted = [
            message for message in self._all_warnings() if message not in self._printed_warnings
        ]
        self._printed_warnings.update(unprinted)
        shown = [message for message in unprinted if message in serious]
        if not self._quiet:
            shown += [message for message in unprinted if message not in serious]
        for message in shown[:_MAX_WARNINGS]:
            self.echo(f"Warning: {escape_controls(message)}", err=True)
        if len(shown) > _MAX_WARNINGS:
            self.echo(f"... and {len(shown) - _MAX_WARNINGS:,} more warnings (--json).", err=True)

    def _require_consistent(self) -> None:
        """Raises `DataChangedError` unless all that was read comes from one state of the data."""
        for profile in self.profiles:
            profile.reader.prove()

    def hold_until_consistent(self, pieces: Iterable[str]) -> Iterator[str]:
        """Yields pieces of output, each only once the pages behind it are known to be consistent.

        While a database is read page by page, output is held back up to a limit: until something
        is printed, a run whose data has changed can still start again.
        """
        held: list[str] = []
        held_characters = 0
        for piece in pieces:
            held.append(self._with_packed_paths(piece))
            held_characters += len(piece)
            copies = [copy for profile in self.profiles for copy in profile.reader.paged.values()]
            if copies and held_characters < _MOST_HELD_CHARACTERS:
                continue
            # These are the databases that Cursor may still be writing to.
            live = [
                copy.consistency
                for copy in copies
                if copy.consistency.wal_header or copy.reread_check
            ]
            if live and self.may_ask_for_whole_copy and not self.has_printed:
                raise LongOutputError(live[0].changed())
            yield from self._release(held)
            held = []
            held_characters = 0
        yield from self._release(held)

    def _release(self, pieces: list[str]) -> list[str]:
        """Returns held output for printing, after checking that the data is consistent."""
        self._require_consistent()
        self.has_printed = True
        return pieces

    def print_lines(self, lines: Iterable[str]) -> None:
        """Prints each line as it comes on a terminal, and otherwise through the stream's buffer."""
        is_terminal = sys.stdout.isatty()
        for line in self.hold_until_consistent(lines):
            if is_terminal:
                self.echo(line)
            else:
                sys.stdout.write(line + "\n")
        sys.stdout.flush()

    def hold_document(self, result: object) -> None:
        """Stores a result's JSON for `print_document`, so that a failure never prints half."""
        self._document = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            _MOST_HELD_CHARACTERS, "w+", encoding="ascii", dir=str(scratch_parent())
        )
        click.get_current_context().call_on_close(self._document.close)
        for piece in json_members({"schema": schema_name(self._command), **vars(result)}):
            self._document.write(self._with_packed_paths(piece))

    def print_document(self) -> None:
        """Prints the JSON that `hold_document` stored, if any, with the warnings at its end."""
        document = self._document
        if document is None:
            return
        document.write("".join([",\n", *json_members({"warnings": self._all_warnings()}), "\n}"]))
        document.seek(0)
        click.get_current_context().meta[exits.DOCUMENT_PRINTED] = True
        self.echo("{")
        while chunk := document.read(_CHUNK_CHARACTERS):
            exits.echo(chunk, newline=False)
        self.echo("")
        self._document = None
