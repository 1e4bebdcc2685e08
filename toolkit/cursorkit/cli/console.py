"""Tells what the standard streams are connected to, and draws the progress bar on stderr."""

import os
import shutil
import sys
import time
from typing import IO, Any

import click

from cursorkit.output.text import one_line

_SECONDS_BEFORE_SHOWING = 0.4
_SECONDS_BETWEEN_UPDATES = 0.1
_BAR_WIDTH = 24

if sys.platform == "win32":
    import ctypes
    import msvcrt

    _ANSI_ESCAPES_FLAG = 0x0004  # ENABLE_VIRTUAL_TERMINAL_PROCESSING

    def _windows_handle(stream: IO[Any]) -> ctypes.c_void_p:
        """Returns the Windows handle of a stream's file."""
        return ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))

    def _console_mode(stream: IO[Any]) -> int | None:
        """Returns the mode flags of a stream's Windows console, or None if it is no console."""
        mode = ctypes.c_ulong()
        is_console = ctypes.windll.kernel32.GetConsoleMode(
            _windows_handle(stream), ctypes.byref(mode)
        )
        return mode.value if is_console else None

    def _is_console(stream: IO[Any]) -> bool:
        """Returns whether a stream is a real Windows console."""
        return _console_mode(stream) is not None

    def _enable_ansi_escapes(stream: IO[Any]) -> bool:
        """Tells a Windows console to obey ANSI escape codes, and returns whether it agreed."""
        mode = (_console_mode(stream) or 0) | _ANSI_ESCAPES_FLAG
        return bool(ctypes.windll.kernel32.SetConsoleMode(_windows_handle(stream), mode))
else:

    def _is_console(stream: IO[Any]) -> bool:
        """Returns True, since outside Windows `isatty` needs no second check."""
        return True

    def _enable_ansi_escapes(stream: IO[Any]) -> bool:
        """Returns True, since outside Windows a terminal obeys ANSI escape codes already."""
        return True


def is_terminal(stream: IO[Any] | None) -> bool:
    """Returns whether a stream is a terminal. `isatty` alone says so of Windows's NUL too."""
    return stream is not None and stream.isatty() and _is_console(stream)


def supports_ansi_escapes(stream: IO[Any]) -> bool:
    """Returns whether a stream is a terminal that obeys ANSI escape codes, enabling them first.

    Windows's classic console prints a colour code as text until it is told not to.
    """
    return is_terminal(stream) and _enable_ansi_escapes(stream)


def has_pager() -> bool:
    """Returns whether output can go through a pager.

    On Windows that takes `$PAGER`, because Windows's own `more` garbles UTF-8.
    """
    return is_terminal(sys.stdout) and (os.name != "nt" or bool(os.environ.get("PAGER")))


class ProgressBar:
    """Draws a progress bar on stderr when called as a `Progress` callback.

    It appears only after a short delay, and is redrawn at most ten times a second.
    """

    def __init__(self) -> None:
        self._next_update = time.monotonic() + _SECONDS_BEFORE_SHOWING
        self._drawn_length = 0

    def __call__(self, label: str, done: int, total: int) -> None:
        """Redraws the progress bar, unless it was drawn a moment ago."""
        now = time.monotonic()
        if now < self._next_update:
            return
        self._next_update = now + _SECONDS_BETWEEN_UPDATES
        fraction = min(done / total, 1) if total else 0
        bar = ("#" * round(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
        max_length = shutil.get_terminal_size().columns - 1
        line = f"[{bar}] {fraction:4.0%} {one_line(label)}"[:max_length]
        click.echo("\r" + line.ljust(self._drawn_length), nl=False, err=True)
        self._drawn_length = len(line)

    def clear(self) -> None:
        """Erases the bar from the terminal, if it is showing."""
        if self._drawn_length:
            click.echo("\r" + " " * self._drawn_length + "\r", nl=False, err=True)
            self._drawn_length = 0
