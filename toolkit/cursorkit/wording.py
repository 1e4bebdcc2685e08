"""Small pieces of English that messages share."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterable

_SAFE_ON_WINDOWS = re.compile(r"[\w\-./:\\=+]+")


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
    before = text[:index].rpartition("\n")[2][-60:]
    line = before + text[index:].partition("\n")[0][:30]
    indent = " " * sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in before)
    return f"  {line}\n  {indent}^".replace("\t", " ")


def command_line(*arguments: object, windows: bool = os.name == "nt") -> str:
    """A cursorkit command, quoted for pasting into this system's shell."""
    quote = _quote_for_windows if windows else shlex.quote
    return " ".join(quote(str(argument)) for argument in ("cursorkit", *arguments))


def _quote_for_windows(argument: str) -> str:
    """Double quotes suit both cmd and PowerShell, unless PowerShell would expand inside them."""
    if _SAFE_ON_WINDOWS.fullmatch(argument):
        return argument
    if "$" in argument or "`" in argument or argument.count("%") > 1 or '"' in argument:
        return "'" + argument.replace("'", "''") + "'"
    return '"' + re.sub(r"(\\+)$", r"\1\1", argument) + '"'


def change_directory(directory: str, windows: bool = os.name == "nt") -> str:
    """`pushd` also changes the drive, in both cmd and PowerShell."""
    return f"pushd {_quote_for_windows(directory)}" if windows else f"cd {shlex.quote(directory)}"
