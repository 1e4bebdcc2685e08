"""Path arguments, as a journal keeps them."""

import os
import re

from cursorkit.system.host import working_directory


def is_relative(text: str) -> bool:
    return bool(text) and not re.match(r"[\\/~]|[\w+.@-]+:|[\w-]+(\+|%2[Bb])[^/]+/", text)


def absolute_argument(typed: str | os.PathLike[str]) -> str:
    """A path argument in a form that means the same from any directory."""
    text = os.fspath(typed)
    if is_relative(text):
        return os.path.normpath(os.path.join(working_directory() or "", text))
    return text.rstrip("/\\") if len(text) > 3 else text
