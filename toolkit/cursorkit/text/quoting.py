"""Quotes one argument for the shell that the user will paste it into."""

import os
import re
import shlex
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
