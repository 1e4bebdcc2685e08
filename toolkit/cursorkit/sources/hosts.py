"""Works out whose home a directory is, and on which machine, from the collected files alone."""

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


def _host_in_uac_log(data: bytes) -> Json:
    """Returns the host name in a log of UAC, the Unix-like Artifacts Collector."""
    match = re.search(r"\bHostname: *(\S+)", to_text(data))
    return match[1] if match else None


HOST_FILES: dict[str, Callable[[bytes], Json]] = {
    "etc/hostname": lambda data: to_text(data).strip(),
    "Library/Preferences/SystemConfiguration/preferences.plist": lambda data: dig(
        plistlib.loads(data), "System", "Network", "HostNames", "LocalHostName"
    ),
    "client_info.json": lambda data: (
        dig(try_parse(data), "Hostname") or dig(try_parse(data), "hostname")
    ),
    "uac.log": _host_in_uac_log,
}
"""The files that state a machine's name, each with the function that reads the name from it."""

# A collection tool writes its own file beside this folder, which holds the copy of the disk.
_DISK_FOLDER_BESIDE = {"client_info.json": ("uploads",), "uac.log": ("[root]",)}


def user_of(home: PurePath) -> str | None:
    """Returns the user name that a home's path gives, as in `/home/NAME`, `Users/NAME` or `/root`.

    A copy of a home that lies anywhere else may have been given any name, so it gives None.
    """
    return home.name if home.parent.name.lower() in _HOME_PARENTS or home.name == "root" else None


def disk_of(home: Path, tree: Path) -> Path | None:
    """Returns the directory in `tree` that stands for the root of a home's disk.

    Returns None if the path is not that of a home, or the root would lie outside `tree`.
    """
    if user_of(home):
        disk = home.parent if home.name == "root" else home.parent.parent
    elif user_of(home.parent) or home.parent.parts[-2:] == ("var", "lib"):
        # A domain user's home is /home/DOMAIN/NAME, and a service's is /var/lib/NAME.
        disk = home.parent.parent.parent
    else:
        return None
    return disk if disk.is_relative_to(tree) else None


def host_of(home: Path, tree: Path) -> str | None:
    """Returns the name of the machine that a home came from, if a file in `tree` states it.

    A file counts only for the disk that it describes, since another machine's may lie nearby.
    """
    disk = disk_of(home, tree)
    if disk is None:
        return None
    for directory in (disk, *disk.parents):
        if not directory.is_relative_to(tree):
            continue
        step_towards_disk = disk.relative_to(directory).parts[:1]
        for name, parse in HOST_FILES.items():
            # plistlib raises AttributeError for a malformed date.
            with suppress(UnreadableError, ValueError, ExpatError, AttributeError):
                file = directory / name
                describes_disk = step_towards_disk == _DISK_FOLDER_BESIDE.get(name, ())
                if describes_disk and is_within(file, tree):
                    host = as_text(parse(read_small(file)))
                    if host:
                        return host[:255]
    return None
