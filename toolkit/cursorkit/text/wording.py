"""Builds the small pieces of English, and the commands to paste, that messages share."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from enum import Enum, auto

_PLAIN_ON_WINDOWS = re.compile(r"[\w\-./:\\=+]+")
_SPECIAL_IN_POWERSHELL = re.compile(r'[`"“”„]|\$[\w{(?^$:]')
_APOSTROPHE = re.compile("['‘’‚‛]")
_BACKSLASHES_BEFORE_QUOTE = re.compile(r'(\\+)(?="|\Z)')


class Shell(Enum):
    """A command shell, by whose rules arguments are quoted."""

    POSIX = auto()
    CMD = auto()
    POWERSHELL = auto()


def current_shell() -> Shell:
    """Guesses the user's shell. On Windows, cmd sets PROMPT and PowerShell does not."""
    if os.name != "nt":
        return Shell.POSIX
    return Shell.CMD if "PROMPT" in os.environ else Shell.POWERSHELL


def quote(argument: str, shell: Shell) -> str:
    """Quotes an argument for a shell. On Windows, it suits both cmd and PowerShell if it can."""
    if shell is Shell.POSIX:
        return shlex.quote(argument)
    if _PLAIN_ON_WINDOWS.fullmatch(argument):
        return argument
    if shell is Shell.POWERSHELL and _SPECIAL_IN_POWERSHELL.search(argument):
        return "'" + _APOSTROPHE.sub(r"\g<0>\g<0>", argument) + "'"
    if shell is Shell.CMD and _has_cmd_variable(argument):
        # cmd expands inside quotes too, but no variable has quotes in its name.
        return "%".join(map(_double_quoted, argument.split("%")))
    return _double_quoted(argument)


def _double_quoted(text: str) -> str:
    """Wraps text in double quotes, escaped as a Windows command line requires."""
    return '"' + _BACKSLASHES_BEFORE_QUOTE.sub(r"\1\1", text).replace('"', '""') + '"'


def _has_cmd_variable(text: str) -> bool:
    """Returns True if `text` holds a `%NAME%` that cmd would expand.

    At its prompt cmd leaves `%NAME%` alone unless NAME is set, so a URI's escapes are safe.
    """
    variables = {*map(str.upper, os.environ), "CD", "DATE", "TIME", "RANDOM", "ERRORLEVEL"}
    return any(name.partition(":")[0].upper() in variables for name in text.split("%")[1:-1])


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Formats a number with its noun in the singular or plural: `1 chat`, `1,200 chats`."""
    if number != 1:
        noun = plural or noun + "s"
    return f"{number:,} {noun}"


def size(byte_count: float) -> str:
    """Formats a number of bytes in decimal units: `512 B`, `1.5 MB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(byte_count) < 999.95 or unit == "GB":
            break
        byte_count /= 1000
    return f"{byte_count:,.0f} B" if unit == "B" else f"{byte_count:,.1f} {unit}"


def first_few(names: Iterable[str], most: int = 3) -> str:
    """Lists the first few names and counts the rest: `a, b, c and 4 more`."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def folded(text: str) -> str:
    """Normalises text for comparisons that ignore letter case and how accents are composed."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def pointing_at(text: str, index: int) -> str:
    """Returns the part of a line of `text` around `index`, with a caret under that character."""
    from wcwidth import width

    before = text[:index].rpartition("\n")[2][-60:]
    line = before + text[index:].partition("\n")[0][:30]
    indent = " " * width(before.replace("\t", " "))
    return f"  {line}\n  {indent}^".replace("\t", " ")


def command_line(*arguments: object, shell: Shell | None = None) -> str:
    """Builds a cursorkit command, quoted for pasting into the user's shell."""
    shell = shell or current_shell()
    return " ".join(quote(str(argument), shell) for argument in ("cursorkit", *arguments))


def change_directory(directory: str, shell: Shell | None = None) -> str:
    """Builds the shell command that changes to a directory.

    On Windows that is `pushd`, which also changes the drive, in both cmd and PowerShell.
    """
    shell = shell or current_shell()
    if shell is Shell.POWERSHELL and ("[" in directory or "`" in directory):
        # Without -LiteralPath, PowerShell would read the name as a wildcard pattern.
        return f"pushd -LiteralPath {quote(directory, shell)}"
    command = "cd" if shell is Shell.POSIX else "pushd"
    return f"{command} {quote(directory, shell)}"


def timestamp(time: datetime) -> str:
    """Formats a UTC time in RFC 3339, with milliseconds and a final `Z`."""
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
