"""The one place where errors become messages and exit codes."""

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

from cursorkit.cli.console import takes_escapes
from cursorkit.errors import CursorkitError, CursorRunningError, explain_os_error
from cursorkit.output.json_writer import json_line, schema_name
from cursorkit.output.text import escape_controls
from cursorkit.text.wording import command_line

ARGUMENTS = "cursorkit.arguments"
DOCUMENT_PRINTED = "cursorkit.document-printed"

FAILURE = 1
USAGE = 2
PARTIAL = 3
PROBLEMS_FOUND = 4
INTERRUPTED = 130
_CODES = {"usage": USAGE, "no-data": 10, "cursor-running": 11, "interrupted": INTERRUPTED}
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_SECONDS_TO_CLEAN_UP = 5


def _may_be_closed_pipe(error: OSError) -> bool:
    return error.errno in (errno.EPIPE, errno.EINVAL) and not error.filename  # EINVAL on Windows


def echo(text: str, *, err: bool = False, newline: bool = True) -> bool:
    """Print a line. False if its reader has gone, after which that stream takes anything.

    So `| head` neither stops a change halfway nor turns the exit code into a success.
    """
    try:
        click.echo(text, err=err, nl=newline)
    except OSError as error:
        if not _may_be_closed_pipe(error):
            raise
        with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), (sys.stderr if err else sys.stdout).fileno())
        return False
    return True


@contextmanager
def exit_codes(arguments: list[str]) -> Iterator[None]:
    try:
        with termination_as_interrupt():
            yield
    except click.exceptions.Exit:
        raise
    except click.UsageError as error:
        _print_document(arguments, "usage", error.format_message())
        raise
    except click.ClickException as error:
        _fail(arguments, "failure", error.format_message(), error)
    except (KeyboardInterrupt, click.Abort) as error:
        _fail(arguments, "interrupted", "Interrupted.", error)
    except CursorRunningError as error:
        _fail(arguments, error.kind, f"{error}\n  {_whole_command(arguments)}", error)
    except CursorkitError as error:
        _fail(arguments, error.kind, str(error), error)
    except OSError as error:
        # The same codes come from other causes, so only a second failed write proves it.
        if _may_be_closed_pipe(error) and not echo(""):
            sys.exit(0)
        _fail(arguments, "failure", explain_os_error(error), error)
    except MemoryError as error:
        _fail(arguments, "failure", "Out of memory. Close other programs and try again.", error)
    except Exception as error:
        if os.environ.get("CURSORKIT_DEBUG"):
            raise
        # The exception's own text could quote stored data, so only its type is shown.
        message = f"Unexpected {type(error).__name__}, which is a bug in cursorkit. "
        _fail(
            arguments, "failure", message + "Set CURSORKIT_DEBUG=1 to see where it happened.", error
        )


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """So that private copies are removed when the terminal closes or we are asked to stop."""
    quiet_until = 0.0

    def interrupt(number: int, frame: object) -> None:
        nonlocal quiet_until
        if time.monotonic() > quiet_until:  # a second signal would cut the clean-up short
            quiet_until = time.monotonic() + _SECONDS_TO_CLEAN_UP
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _STOP_SIGNALS if hasattr(signal, name)]
    previous = {
        number: signal.signal(number, interrupt)
        for number in numbers
        if is_main and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _whole_command(arguments: list[str]) -> str:
    """Another terminal has neither this directory nor this environment."""
    from cursorkit.system.host import shell_directory
    from cursorkit.text.wording import change_directory

    data = os.environ.get("CURSORKIT_DATA")
    is_given = any(argument.partition("=")[0] == "--data" for argument in arguments)
    command = command_line(*arguments, *(["--data", data] if data and not is_given else []))
    directory = shell_directory()
    return f"{change_directory(directory)}\n  {command}" if directory else command


def _print_document(arguments: list[str], kind: str, message: str) -> None:
    if "--json" in arguments and not click.get_current_context().meta.get(DOCUMENT_PRINTED):
        error = {"kind": kind, "message": message, "exit_code": _CODES.get(kind, FAILURE)}
        echo(json_line({"schema": schema_name("error"), "error": error, "warnings": []}))


def _fail(arguments: list[str], kind: str, message: str, error: BaseException) -> NoReturn:
    message = "\n".join([message, *getattr(error, "__notes__", ())])
    _print_document(arguments, kind, message)
    clear_line = "\r\x1b[K" if takes_escapes(sys.stderr) else ""
    echo(f"{clear_line}Error: {escape_controls(message)}", err=True)
    sys.exit(_CODES.get(kind, FAILURE))
