"""Whose home a directory is, and on which machine, as far as the evidence itself says."""

import plistlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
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


def user_of(home: Path) -> str | None:
    """A copy that lies anywhere else may have been given any name."""
    return home.name if home.parent.name.lower() in _HOME_PARENTS or home.name == "root" else None


def disk_of(home: Path, tree: Path) -> Path | None:
    """The directory in `tree` that stands for the top of the home's disk."""
    disk = home.parent if home.name == "root" else home.parent.parent
    return disk if user_of(home) and disk.is_relative_to(tree) else None


def host_of(home: Path, tree: Path) -> str | None:
    for directory in (each for each in home.parents if each.is_relative_to(tree)):
        for name, parse in HOST_FILES.items():
            with suppress(UnreadableError, ValueError, ExpatError):
                file = directory / name
                if is_within(file, tree) and (host := as_text(parse(read_small(file)))):
                    return host[:255]
    return None
