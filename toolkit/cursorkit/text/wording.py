"""Builds the small pieces of English, and the commands to paste, that messages share."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from enum import Enum, auto

_PLAIN_ON_WINDOWS = re.compile(r"[\w\-./:\\=+]+")
_ACTIVE_IN_POWERSHELL = re.compile(r'[`"“”„]|\$[\w{(?^$:]')
_APOSTROPHE = re.compile("['‘’‚‛]")
_BACKSLASHES_BEFORE_QUOTE = re.compile(r'(\\+)(?="|\Z)')


class Shell(Enum):
    POSIX = auto()
    CMD = auto()
    POWERSHELL = auto()


def current_shell() -> Shell:
    """Of the two on Windows, only cmd sets PROMPT."""
    if os.name != "nt":
        return Shell.POSIX
    return Shell.CMD if "PROMPT" in os.environ else Shell.POWERSHELL


def quote(argument: str, shell: Shell) -> str:
    """On Windows, in a form that suits both shells wherever there is one."""
    if shell is Shell.POSIX:
        return shlex.quote(argument)
    if _PLAIN_ON_WINDOWS.fullmatch(argument):
        return argument
    if shell is Shell.POWERSHELL and _ACTIVE_IN_POWERSHELL.search(argument):
        return "'" + _APOSTROPHE.sub(r"\g<0>\g<0>", argument) + "'"
    if shell is Shell.CMD and _names_variable(argument):
        # cmd expands inside quotes too, but no variable has quotes in its name.
        return "%".join(map(_double_quoted, argument.split("%")))
    return _double_quoted(argument)


def _double_quoted(text: str) -> str:
    return '"' + _BACKSLASHES_BEFORE_QUOTE.sub(r"\1\1", text).replace('"', '""') + '"'


def _names_variable(text: str) -> bool:
    """At its prompt cmd leaves `%NAME%` alone unless NAME is set, so a URI's escapes are safe."""
    known = {*map(str.upper, os.environ), "CD", "DATE", "TIME", "RANDOM", "ERRORLEVEL"}
    return any(name.partition(":")[0].upper() in known for name in text.split("%")[1:-1])


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(byte_count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(byte_count) < 999.95 or unit == "GB":
            break
        byte_count /= 1000
    return f"{byte_count:,.0f} B" if unit == "B" else f"{byte_count:,.1f} {unit}"


def some(names: Iterable[str], most: int = 3) -> str:
    """`a, b, c and 4 more`."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def folded(text: str) -> str:
    """The same for texts that differ only in letter case, or in how accents are composed."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def pointing_at(text: str, index: int) -> str:
    """The line of `text` that holds `index`, with a caret under that place."""
    from wcwidth import width

    before = text[:index].rpartition("\n")[2][-60:]
    line = before + text[index:].partition("\n")[0][:30]
    indent = " " * width(before.replace("\t", " "))
    return f"  {line}\n  {indent}^".replace("\t", " ")


def command_line(*arguments: object, shell: Shell | None = None) -> str:
    """A cursorkit command, quoted for pasting into the user's shell."""
    shell = shell or current_shell()
    return " ".join(quote(str(argument), shell) for argument in ("cursorkit", *arguments))


def change_directory(directory: str, shell: Shell | None = None) -> str:
    """`pushd` also changes the drive, in both cmd and PowerShell."""
    shell = shell or current_shell()
    if shell is Shell.POWERSHELL and ("[" in directory or "`" in directory):  # else a wildcard
        return f"pushd -LiteralPath {quote(directory, shell)}"
    return f"{'cd' if shell is Shell.POSIX else 'pushd'} {quote(directory, shell)}"


def timestamp(time: datetime) -> str:
    """RFC 3339, in UTC."""
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
