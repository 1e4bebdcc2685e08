"""Writes restored files: whole or not at all, never over another, and never outside DEST."""

import os
import re
import shutil
from functools import cache
from pathlib import Path

from cursorkit.commands.files.model import Omission
from cursorkit.errors import CursorkitError, explain_os_error
from cursorkit.sources.layout import Layout
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.files import is_within
from cursorkit.system.hashing import hash_file

# On Windows these would name a device, a stream, a drive, or another file.
_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f<>:"\\|?*]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)',
    re.IGNORECASE,
)


class NotWrittenError(Exception):
    def __init__(self, kind: Omission, reason: str) -> None:
        super().__init__(reason.rstrip("."))
        self.kind = kind


def is_plain_name(name: str, *, on_windows: bool = os.name == "nt") -> bool:
    if name in ("", ".", "..") or "\0" in name or "/" in name:
        return False
    return not (on_windows and _NOT_ON_WINDOWS.search(name))


def check_destination(layout: Layout, target: Path, *, is_folder: bool) -> None:
    if not is_folder and os.path.isdir(target):
        raise CursorkitError(f"{target} is a directory. For one file, name a new file in it.")
    if not is_folder and os.path.lexists(target):
        raise CursorkitError(f"{target} exists, and restore never overwrites. Name a new file.")
    require_output_directory(layout, target if is_folder else target.parent)


class RestoreTarget:
    def __init__(self, layout: Layout, root: Path) -> None:
        self._layout, self._root = layout, root
        self._prepare = cache(self._make_directory)

    def write(self, names: list[str], staged: Path) -> Path:
        """With no names, the root is the file. `staged` is named by its SHA-256."""
        if not all(map(is_plain_name, names)):
            raise NotWrittenError(Omission.UNWRITABLE, "its name is not valid on this system")
        file = self._root.joinpath(*names)
        try:
            if names and not is_within(file.parent, self._root):
                raise NotWrittenError(Omission.UNWRITABLE, "a symlink would lead out of DEST")
            if not os.path.lexists(file):
                self._prepare(file.parent)
                _create(file, staged)
                if hash_file(file) != staged.name:
                    raise NotWrittenError(
                        Omission.UNWRITABLE, f"{file} reads back wrong. Delete it"
                    )
                return file
            if file.is_file() and hash_file(file) == staged.name:
                raise NotWrittenError(Omission.ALREADY_THERE, "it is there already")
        except OSError as error:
            raise NotWrittenError(Omission.UNWRITABLE, explain_os_error(error, file)) from error
        except (CursorkitError, UnicodeError) as error:
            raise NotWrittenError(Omission.UNWRITABLE, str(error)) from error
        raise NotWrittenError(Omission.EXISTS, "another file is there, and is never overwritten")

    def _make_directory(self, directory: Path) -> None:
        require_output_directory(self._layout, directory)
        disk.make_private_directories(directory)


def _create(file: Path, staged: Path) -> None:
    with disk.atomic_write(file, private=True) as pending:
        shutil.copyfile(staged, pending.temporary)
        disk.sync(pending.temporary)
        try:
            os.link(pending.temporary, file)  # unlike a rename, it fails if the name is taken
            pending.path = None
        except OSError:
            if os.path.lexists(file):
                raise
            # This file system has no hard links, so the file is renamed into place.
