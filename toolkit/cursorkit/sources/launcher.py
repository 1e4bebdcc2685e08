"""Finds the program that starts Cursor, and starts it."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from cursorkit.paths.platform import Platform
from cursorkit.system import host
from cursorkit.system.processes import start_detached

_KEPT = ("VSCODE_PORTABLE", "VSCODE_APPDATA")


def find_launcher() -> Path | None:
    """On Windows the program itself: its `cursor.cmd` would let a shell read the folder's name."""
    found = shutil.which("cursor")
    places = [Path(found)] if found and "remote-cli" not in found else []
    if host.platform() is Platform.WINDOWS:
        local = host.variable("LOCALAPPDATA")
        folders = [*(Path(found).parents[:4] if found else ()), local and local / "Programs/cursor"]
        places = [folder / "Cursor.exe" for folder in folders if folder]
    elif host.platform() is Platform.MACOS:
        inside = "Applications/Cursor.app/Contents/Resources/app/bin/cursor"
        places += [Path("/", inside), Path.home() / inside]
    return next(filter(Path.is_file, places), None)


def launch(launcher: Path, arguments: Sequence[str]) -> None:
    """Without the variables by which a terminal in Cursor talks to the Cursor that has gone."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT or not name.startswith(("VSCODE_", "ELECTRON_"))
    }
    start_detached([os.fspath(launcher), *arguments], Path.home(), environment)
