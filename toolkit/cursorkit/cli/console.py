"""What the standard streams are connected to, which on Windows takes more than `isatty`."""

import os
import sys
from typing import IO, Any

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
