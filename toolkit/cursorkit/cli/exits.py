"""Turns errors into messages and exit codes. No other module does."""

import errno
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from cursorkit.cli.console import supports_ansi_escapes
from cursorkit.errors import CursorkitError, CursorRunningError, explain_os_error
from cursorkit.output.json_writer import json_line, schema_name
from cursorkit.output.text import escape_controls
from cursorkit.text.wording import command_line

# Keys in click's `Context.meta`: the raw arguments, and whether the JSON result is printed already.
ARGUMENTS = "cursorkit.arguments"
DOCUMENT_PRINTED = "cursorkit.document-printed"

# Exit codes.
FAILURE = 1
USAGE = 2
PARTIAL = 3
PROBLEMS_FOUND = 4
INTERRUPTED = 130
_EXIT_CODES_BY_KIND = {
    "usage": USAGE,
    "no-data": 10,
    "cursor-running": 11,
    "interrupted": INTERRUPTED,
}
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_SECONDS_TO_CLEAN_UP = 5


def _may_be_closed_pipe(error: OSError) -> bool:
    """Returns whether the error could come from writing to a pipe whose reader has gone."""
    return error.errno in (errno.EPIPE, errno.EINVAL) and not error.filename  # EINVAL on Windows


def echo(text: str, *, err: bool = False, newline: bool = True) -> bool:
    """Prints a line, and returns False if the stream is a pipe whose reader has gone.

    Later writes to that stream are discarded. So `| head` neither stops a change halfway nor turns
    the exit code into a success.
    """
    try:
        click.echo(text, err=err, nl=newline)
    except OSError as error:
        if not _may_be_closed_pipe(error):
            raise
        stream = sys.stderr if err else sys.stdout
        with suppress(OSError, ValueError), open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
        return False
    return True


@contextmanager
def exit_codes(arguments: list[str]) -> Iterator[None]:
    """Catches any error in the block, prints its message and exits with the matching code.

    `arguments` is the raw command line. If it has `--json`, the error is also printed as JSON.
    """
    try:
        with termination_as_interrupt():
            yield
    except click.exceptions.Exit:
        raise
    except click.UsageError as error:
        _print_json_error(arguments, "usage", error.format_message())
        raise
    except click.ClickException as error:
        _fail(arguments, "failure", error.format_message(), error)
    except (KeyboardInterrupt, click.Abort) as error:
        _fail(arguments, "interrupted", "Interrupted.", error)
    except CursorRunningError as error:
        _fail(
            arguments, error.kind, f"{error}\n  {_command_for_another_terminal(arguments)}", error
        )
    except CursorkitError as error:
        _fail(arguments, error.kind, str(error), error)
    except OSError as error:
        # Other causes give the same errno, so only a second failed write proves a closed pipe.
        if _may_be_closed_pipe(error) and not echo(""):
            sys.exit(0)
        _fail(arguments, "failure", explain_os_error(error), error)
    except MemoryError as error:
        _fail(arguments, "failure", "Out of memory. Close other programs and try again.", error)
    except Exception as error:
        if os.environ.get("CURSORKIT_DEBUG"):
            raise
        # The exception's own text could quote stored data, so only its type is shown.
        message = (
            f"Unexpected {type(error).__name__}, which is a bug in cursorkit. "
            "Set CURSORKIT_DEBUG=1 to see where it happened."
        )
        _fail(arguments, "failure", message, error)


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Makes the signals that ask a process to stop raise `KeyboardInterrupt` within the block.

    Clean-up code then runs, so private copies of the data are removed even if the terminal closes.
    """
    ignore_until = 0.0

    def interrupt(number: int, frame: object) -> None:
        """Raises `KeyboardInterrupt`, unless an earlier signal did so a few seconds ago."""
        nonlocal ignore_until
        if time.monotonic() > ignore_until:  # a second signal would cut the clean-up short
            ignore_until = time.monotonic() + _SECONDS_TO_CLEAN_UP
            raise KeyboardInterrupt

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        numbers = [getattr(signal, name) for name in _STOP_SIGNALS if hasattr(signal, name)]
        for number in numbers:
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                previous_handlers[number] = signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _command_for_another_terminal(arguments: list[str]) -> str:
    """Returns the current command in a form that works when pasted into another terminal.

    That terminal has neither this working directory nor this environment, so both are spelled out.
    """
    from cursorkit.system.host import shell_directory
    from cursorkit.text.wording import change_directory

    data = os.environ.get("CURSORKIT_DATA")
    has_data_option = any(argument.partition("=")[0] == "--data" for argument in arguments)
    if data and not has_data_option:
        arguments = [*arguments, "--data", data]
    command = command_line(*arguments)
    directory = shell_directory()
    return f"{change_directory(directory)}\n  {command}" if directory else command


def _print_json_error(arguments: list[str], kind: str, message: str) -> None:
    """Prints an error as a JSON document, if `--json` was given and none was printed yet."""
    if "--json" in arguments and not click.get_current_context().meta.get(DOCUMENT_PRINTED):
        exit_code = _EXIT_CODES_BY_KIND.get(kind, FAILURE)
        error = {"kind": kind, "message": message, "exit_code": exit_code}
        echo(json_line({"schema": schema_name("error"), "error": error, "warnings": []}))


def _fail(arguments: list[str], kind: str, message: str, error: BaseException) -> NoReturn:
    """Prints an error message with the exception's notes, and exits with the code for `kind`."""
    from cursorkit.secrets.redaction import masked_title

    message = "\n".join([message, *getattr(error, "__notes__", ())])
    # A message may list chats by their titles.
    message = "\n".join(masked_title(line) or "" for line in message.split("\n"))
    _print_json_error(arguments, kind, message)
    clear_line = "\r\x1b[K" if supports_ansi_escapes(sys.stderr) else ""
    echo(f"{clear_line}Error: {escape_controls(message)}", err=True)
    sys.exit(_EXIT_CODES_BY_KIND.get(kind, FAILURE))
