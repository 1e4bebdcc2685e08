"""Says where the journals of a data directory's operations are kept."""

import hashlib
import os
from pathlib import Path

from cursorkit.sources.layout import Layout
from cursorkit.system import host
from cursorkit.system.files import may_exist, real_path

KEPT_SUFFIX = ".vscdb"
FREE_PAGES_PREFIX = "free-pages-"
"""Begins the name of a kept database that holds lost rows from free pages."""


def journals_directory(layout: Layout) -> Path:
    """Returns the folder with one data directory's journals. Each has its own."""
    return journals_directory_of(layout.data_directory)


def journals_directory_of(data_directory: Path) -> Path:
    """Returns the folder of journals for a data directory, which need not exist any longer."""
    return host.state_directory() / "journals" / name_for(data_directory)


def kept_directory(layout: Layout) -> Path:
    """Returns where chats are kept that only one of Cursor's `.backup` files held."""
    return journals_directory(layout) / "kept"


def has_operations(layout: Layout) -> bool:
    """Returns False if no journal was ever written, so that their code need not be loaded."""
    return may_exist(journals_directory(layout))


def name_for(data_directory: Path | str) -> str:
    """Returns the name of a data directory's folder of journals: a hash of its real path."""
    real = os.path.normcase(str(real_path(data_directory)))
    return hashlib.sha256(os.fsencode(real)).hexdigest()[:16]
