"""Recognises the files that file managers and sync programs drop into any folder."""

import os
from pathlib import Path

_NAMES = frozenset(
    {
        *(".ds_store", ".localized", "icon\r"),  # macOS
        *("desktop.ini", "thumbs.db"),  # Windows
        ".directory",  # KDE
        *(".dropbox", ".dropbox.attr", ".stfolder", ".stignore"),
    }
)
_APPLE_DOUBLE = "._"  # a Mac puts one beside each file on a foreign disk


def is_litter(name: str) -> bool:
    return name.lower() in _NAMES or name.startswith(_APPLE_DOUBLE)


def is_empty_but_for_litter(directory: Path) -> bool:
    return all(map(is_litter, os.listdir(directory)))
