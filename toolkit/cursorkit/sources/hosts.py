"""Whose home a directory is, and on which machine, as far as the evidence itself says."""

import plistlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath
from xml.parsers.expat import ExpatError

from cursorkit.errors import UnreadableError
from cursorkit.system.files import is_within, read_small
from cursorkit.text.jsontext import Json, as_text, dig, to_text, try_parse

_HOME_PARENTS = ("users", "home")


def _from_uac(data: bytes) -> Json:
    found = re.search(r"\bHostname: *(\S+)", to_text(data))
    return found and found[1]


HOST_FILES: dict[str, Callable[[bytes], Json]] = {
    "etc/hostname": lambda data: to_text(data).strip(),
    "Library/Preferences/SystemConfiguration/preferences.plist": lambda data: dig(
        plistlib.loads(data), "System", "Network", "HostNames", "LocalHostName"
    ),
    "client_info.json": lambda data: (
        dig(try_parse(data), "Hostname") or dig(try_parse(data), "hostname")
    ),
    "uac.log": _from_uac,
}
_DISK_IN = {"client_info.json": ("uploads",), "uac.log": ("[root]",)}


def user_of(home: PurePath) -> str | None:
    """A copy that lies anywhere else may have been given any name."""
    return home.name if home.parent.name.lower() in _HOME_PARENTS or home.name == "root" else None


def disk_of(home: Path, tree: Path) -> Path | None:
    """The directory in `tree` that stands for the top of the home's disk. None if it is no home."""
    if user_of(home):
        disk = home.parent if home.name == "root" else home.parent.parent
    elif user_of(home.parent) or home.parent.parts[-2:] == (
        "var",
        "lib",
    ):  # a domain's, a service's
        disk = home.parent.parent.parent
    else:
        return None
    return disk if disk.is_relative_to(tree) else None


def host_of(home: Path, tree: Path) -> str | None:
    """A file counts only for the disk that it describes: another machine's may lie beside that."""
    if (disk := disk_of(home, tree)) is None:
        return None
    for directory in (each for each in (disk, *disk.parents) if each.is_relative_to(tree)):
        below = disk.relative_to(directory).parts[:1]
        for name, parse in HOST_FILES.items():
            with suppress(UnreadableError, ValueError, ExpatError):
                file = directory / name
                is_its_own = below == _DISK_IN.get(name, ()) and is_within(file, tree)
                if is_its_own and (host := as_text(parse(read_small(file)))):
                    return host[:255]
    return None
