"""Path arguments, as a journal keeps them."""

import os
import re
from collections.abc import Iterable

from cursorkit.chats.filter import ChatFilter
from cursorkit.paths.typed import is_relative
from cursorkit.system.host import working_directory

_WORKSPACE_ID = re.compile(r"[0-9a-f]{32}|\d{13}|empty-window")


def absolute_argument(typed: str | os.PathLike[str]) -> str:
    """A path argument in a form that means the same from any directory."""
    text = os.fspath(typed)
    if is_relative(text) and not is_workspace_id(text):
        return os.path.normpath(os.path.join(working_directory() or "", text))
    return text.rstrip("/\\") if len(text) > 3 else text


def is_workspace_id(text: str) -> bool:
    """A hash, or the time at which an empty window was opened. A folder of that name wins."""
    return _WORKSPACE_ID.fullmatch(text) is not None and not os.path.lexists(text)


def filter_arguments(chosen: ChatFilter) -> list[str]:
    flags: dict[str, Iterable[object]] = {
        "--chat": chosen.chats,
        "--workspace": chosen.workspaces,
        "--since": [chosen.since],
        "--until": [chosen.until],
        "--title": [chosen.title],
        "--state": sorted(chosen.states or ()),
    }
    return [word for flag, given in flags.items() for v in given if v for word in (flag, str(v))]
