"""Tells what the standard streams are connected to, and draws the progress bar on stderr."""

import os
import shutil
import sys
import time
from typing import IO, Any

import click

from cursorkit.output.text import one_line

if sys.platform == "win32":
    import ctypes
    import msvcrt

    _INTERPRETS_ESCAPES = 0x0004  # ENABLE_VIRTUAL_TERMINAL_PROCESSING

    def _handle(stream: IO[Any]) -> ctypes.c_void_p:
        return ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))

    def _console_mode(stream: IO[Any]) -> int | None:
        mode = ctypes.c_ulong()
        is_console = ctypes.windll.kernel32.GetConsoleMode(_handle(stream), ctypes.byref(mode))
        return mode.value if is_console else None

    def _is_console(stream: IO[Any]) -> bool:
        return _console_mode(stream) is not None

    def _turn_on_escapes(stream: IO[Any]) -> bool:
        mode = (_console_mode(stream) or 0) | _INTERPRETS_ESCAPES
        return bool(ctypes.windll.kernel32.SetConsoleMode(_handle(stream), mode))
else:

    def _is_console(stream: IO[Any]) -> bool:
        return True

    def _turn_on_escapes(stream: IO[Any]) -> bool:
        return True


def is_terminal(stream: IO[Any] | None) -> bool:
    """To `isatty`, Windows's NUL is a terminal too."""
    return stream is not None and stream.isatty() and _is_console(stream)


def takes_escapes(stream: IO[Any]) -> bool:
    """Windows's classic console prints a colour code as text until it is told not to."""
    return is_terminal(stream) and _turn_on_escapes(stream)


def has_pager() -> bool:
    """Windows's own `more` garbles UTF-8."""
    return is_terminal(sys.stdout) and (os.name != "nt" or bool(os.environ.get("PAGER")))


_SECONDS_BEFORE_SHOWING = 0.4
_SECONDS_BETWEEN_UPDATES = 0.1
_BAR_WIDTH = 24


class ProgressBar:
    def __init__(self) -> None:
        self._next_update = time.monotonic() + _SECONDS_BEFORE_SHOWING
        self._shown = 0

    def __call__(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if now < self._next_update:
            return
        self._next_update = now + _SECONDS_BETWEEN_UPDATES
        share = min(done / total, 1) if total else 0
        bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
        line = f"[{bar}] {share:4.0%} {one_line(label)}"[: shutil.get_terminal_size().columns - 1]
        click.echo("\r" + line.ljust(self._shown), nl=False, err=True)
        self._shown = len(line)

    def clear(self) -> None:
        if self._shown:
            click.echo("\r" + " " * self._shown + "\r", nl=False, err=True)
            self._shown = 0
