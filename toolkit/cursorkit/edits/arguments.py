"""Spells a command's arguments as its journal keeps them, the same from any directory."""

import os
import re
from collections.abc import Iterable

from cursorkit.chats.filter import ChatFilter
from cursorkit.paths.typed import is_relative
from cursorkit.system.host import working_directory

_WORKSPACE_ID = re.compile(r"[0-9a-f]{32}|\d{13}|empty-window")


def absolute_argument(typed: str | os.PathLike[str]) -> str:
    """Returns a typed path in a form that means the same from any directory."""
    text = os.fspath(typed)
    if is_relative(text) and not is_workspace_id(text):
        return os.path.normpath(os.path.join(working_directory() or "", text))
    return text.rstrip("/\\") if len(text) > 3 else text


def is_workspace_id(text: str) -> bool:
    """Returns True if a text looks like a workspace id, and no folder here has that name."""
    return _WORKSPACE_ID.fullmatch(text) is not None and not os.path.lexists(text)


def filter_arguments(chosen: ChatFilter) -> list[str]:
    """Returns the command-line options that would select the same chats as a filter."""
    flags: dict[str, Iterable[object]] = {
        "--chat": chosen.chats,
        "--workspace": chosen.workspaces,
        "--since": [chosen.since],
        "--until": [chosen.until],
        "--title": [chosen.title],
        "--state": sorted(chosen.states or ()),
    }
    return [
        word
        for flag, given in flags.items()
        for value in given
        if value
        for word in (flag, str(value))
    ]
