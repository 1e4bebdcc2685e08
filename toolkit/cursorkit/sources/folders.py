"""What this machine can tell about the folders that the data names."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from cursorkit.errors import UsageError
from cursorkit.paths import ids
from cursorkit.paths.location import REMOTE, Location, Platform, parse_native
from cursorkit.paths.typed import in_wsl, parse_typed
from cursorkit.sources.layout import Layout
from cursorkit.system import host
from cursorkit.system.files import is_within, native_path, real_path

_VOLUME = re.compile(r"/Volumes/[^/]+|/(?:run/)?media/[^/]+(?:/[^/]+)?|/mnt/[^/]+")
_HOME = re.compile(r"(?:/[a-z]:)?/(?:Users|home)/[^/]+|/root(?=/|$)")


class FolderStatus(StrEnum):
    """Whether a workspace's folder is on this machine."""

    PRESENT = "present"
    MISSING = "missing"
    REMOTE = "remote"
    UNCHECKABLE = "uncheckable"


def guess_platform(layout: Layout, locations: Iterable[Location]) -> Platform:
    """The system that wrote the data, from the shape of its paths and of its directories."""
    local = [location for location in locations if not location.is_remote]
    # Chats imported from another system are a minority, and must not change the rules.
    if 2 * sum(bool(each.has_drive or each.authority) for each in local) > len(local):
        return Platform.WINDOWS
    if layout.platform:
        return layout.platform
    tops = {location.path.split("/")[1] for location in local}
    if tops & {"Users", "Volumes"}:
        return Platform.MACOS
    if "home" in tops or (local and host.platform() is Platform.WINDOWS):
        return Platform.LINUX
    return host.platform()


def host_spellings(location: Location) -> list[Location]:
    """A share's host is hashed as it was typed and stored in lower case, so we can only guess."""
    name = "" if location.is_remote else location.authority
    if not name:
        return [location]
    names = (name, name.lower(), name.upper(), name.capitalize())
    return [replace(location, authority=each) for each in dict.fromkeys(names)]


class Folders:
    """The folders that the data names. Unless `is_local`, we claim nothing about them."""

    def __init__(self, layout: Layout, platform: Platform, known: list[Location]) -> None:
        self.platform = platform
        self._layout = layout
        self._known = [location for location in known if not location.is_remote]
        self._remotes = {(each.scheme, each.authority) for each in known if each.is_remote}
        self._in_wsl = [each for each in known if each.authority.lower().startswith("wsl+")]
        self.is_same_system = platform is host.platform()
        self.is_local = self.is_same_system and self._looks_local()

    def _looks_local(self) -> bool:
        if self._layout.is_own:
            return True
        if self._layout.is_evidence:
            return False
        if self._layout.taken_on is not None:
            import socket

            if self._layout.taken_on != socket.gethostname():
                return False
        # `/home` or `C:\Users` is on every machine; something two levels down is evidence.
        depth = 3 if self.platform is Platform.WINDOWS else 2
        return any(
            os.path.exists(self.native(location.with_segments(location.segments[:depth])))
            for location in self._known
            if not location.authority
        )

    def native(self, location: Location) -> Path:
        path = location.fs_path(self.platform)
        # A bare `c:` would be the current directory on that drive.
        is_drive = self.platform is Platform.WINDOWS and path.endswith(":")
        return native_path(path + "\\" if is_drive else path)

    def location_of(self, path: str | Path) -> Location | None:
        return parse_native(str(path), self.platform) if self.is_same_system else None

    @property
    def home(self) -> Location | None:
        """The home directory of the user whose data this is, as that machine spelled it."""
        if self._layout.is_own:
            return self.location_of(Path.home())
        if self.is_local and self._layout.home:
            here = self.location_of(self._layout.home)
            if here and any(here.contains(known, self.platform) for known in self._known):
                return here
        homes = Counter(match[0] for known in self._known if (match := _HOME.match(known.path)))
        return Location(homes.most_common(1)[0][0]) if homes else None

    def parse(self, text: str) -> Location:
        """Read a path that the user typed."""
        # Chats imported from Windows with no map keep their paths, whatever this system is.
        foreign = (
            None if self.platform is Platform.WINDOWS else parse_native(text, Platform.WINDOWS)
        )
        if foreign and (foreign.has_drive or foreign.authority):
            known = (each for each in self._known if foreign.contains(each, Platform.WINDOWS))
            if found := next(known, None):
                return found.with_segments(found.segments[: len(foreign.segments)])
        real, spelled = (
            self._parse_from(directory, text)
            for directory in (host.working_directory(), host.shell_directory())
        )
        if self.platform is Platform.WINDOWS and not self._is_known(real):
            real = spelled = self._through_wsl(real) or (
                spelled if self._is_known(spelled) else real
            )
        is_usual = real.scheme == REMOTE and "+" in real.authority
        if real.is_remote and not is_usual and (real.scheme, real.authority) not in self._remotes:
            raise UsageError(
                f"'{text}' is no kind of place that Cursor has opened. Give a folder's path, or a "
                "remote one like ssh-remote+HOST/srv/app or wsl+Ubuntu/home/me/app."
            )
        if real != spelled and self._is_known(spelled) and not self._is_known(real):
            return spelled  # Cursor has only ever opened it through the shell's symlink
        return real

    def _through_wsl(self, typed: Location) -> Location | None:
        """The place in WSL that a Linux path, or one on a distribution's share, stands for."""
        if shared := in_wsl(typed):
            is_used = any(shared.with_segments([]).contains(e, self.platform) for e in self._in_wsl)
            return shared if is_used else None
        if typed.is_remote or typed.has_drive or typed.authority:
            return None
        hosts = {each.authority.lower(): each.with_segments([]) for each in self._in_wsl}
        if here := os.environ.get("WSL_DISTRO_NAME"):
            hosts = {here: Location("/", REMOTE, f"wsl+{here}")}
        places = [each.join(*typed.segments) for each in hosts.values()]
        opened = [p for p in places if any(p.contains(e, self.platform) for e in self._in_wsl)]
        if len(opened) == 1 or (here and places):
            return (opened or places)[0]
        if places:
            named = " or ".join(each.authority + each.path for each in opened or places)
            raise UsageError(f"{typed.path} has no drive. If it is in WSL, write it as {named}")
        return None

    def _parse_from(self, directory: str | None, text: str) -> Location:
        cwd = self.location_of(directory) if directory else None
        if directory and self.platform is Platform.WINDOWS and "WSL_DISTRO_NAME" in os.environ:
            cwd = cwd or parse_typed(directory, self.platform, cwd=None, home=None)
        home = self.home or self.location_of(Path.home())
        return parse_typed(text, self.platform, cwd=cwd, home=home)

    def _is_known(self, location: Location) -> bool:
        return any(location.contains(each, self.platform) for each in self._known)

    def resolved(self, location: Location) -> Location:
        """With this machine's symlinks followed."""
        if not self.is_local or location.is_remote:
            return location
        return self.location_of(real_path(self.native(location))) or location

    def through_links_of(self, model: Location, location: Location) -> Location:
        """A real path, spelled through the symlink that `model` is, if it lies behind that."""
        for length in range(len(model.segments) - 1, 0, -1):
            link = model.with_segments(model.segments[:length])
            if not (self.is_local and not link.is_remote and os.path.islink(self.native(link))):
                continue
            if (target := self.resolved(link)).contains(location, self.platform):
                return link.join(*location.segments[len(target.segments) :])
        return location

    def status(self, location: Location | None) -> FolderStatus:
        if location is not None and location.is_remote:
            return FolderStatus.REMOTE
        if location is None or not self.is_local:
            return FolderStatus.UNCHECKABLE
        try:
            os.stat(self.native(location))
        except (FileNotFoundError, NotADirectoryError):
            unplugged = self._is_unplugged(location)
            return FolderStatus.UNCHECKABLE if unplugged else FolderStatus.MISSING
        except (OSError, ValueError):
            return FolderStatus.UNCHECKABLE
        return FolderStatus.PRESENT

    def _is_unplugged(self, location: Location) -> bool:
        if self.platform is Platform.WINDOWS:
            return not os.path.exists(self.native(location.with_segments(location.segments[:1])))
        volume = _VOLUME.match(location.path)
        try:
            return volume is not None and not os.listdir(volume[0])
        except OSError:
            return True

    def salt(self, location: Location) -> int | None:
        """The salt of the folder that is there now, if we can see one."""
        if location.is_remote or not self.is_same_system:
            return None
        try:
            return host.folder_salt(self.native(location))
        except (OSError, ValueError):
            return None

    def ids_with_salt(self, location: Location, salt: int) -> list[str]:
        salts = ids.salts_to_try(salt, self.platform)
        spellings = host_spellings(location)
        return [ids.folder_id(place, self.platform, each) for place in spellings for each in salts]

    def is_current(self, workspace_id: str, location: Location) -> bool | None:
        """Whether opening this folder now gives this id. None when we can't tell."""
        salt = self.salt(location) if self.is_local else None
        if salt is not None and workspace_id in self.ids_with_salt(location, salt):
            return True
        return None if salt is None or location.authority else False  # see `host_spellings`

    def as_on_disk(self, location: Location) -> Location:
        """With the letter case that a file dialog would give Cursor."""
        if self.platform is Platform.LINUX or location.is_remote or not self.is_same_system:
            return location
        found = location.with_segments(location.segments[: int(location.has_drive)])
        for segment in location.segments[int(location.has_drive) :]:
            try:
                names = os.listdir(self.native(found))
            except OSError:
                names = []
            folded = self.platform.fold(segment)
            same = (name for name in names if self.platform.fold(name) == folded)
            name = segment if segment in names else next(same, segment)
            is_mac = self.platform is Platform.MACOS
            found = found.join(unicodedata.normalize("NFC", name) if is_mac else name)
        return found

    def is_case_sensitive(self, location: Location) -> bool:
        """Whether the volume tells `app` from `App` although its system usually does not."""
        if self.platform is Platform.LINUX or not self.is_local or location.is_remote:
            return False
        path = self.native(location)
        other = path.parent / path.name.swapcase()
        if other.name == path.name or not os.path.exists(path):
            return False
        return not os.path.exists(other) or not os.path.samefile(path, other)

    def inside_data(self, location: Location) -> Path | None:
        """Where a project folder is to be found. Never outside the data, unless that is our own."""
        layout = self._layout
        if location.is_remote:
            return None
        if self.is_local and os.path.exists(here := self.native(location)):
            bounds = filter(None, (layout.root, layout.home))
            if layout.is_own or any(is_within(here, each) for each in bounds):
                return here
        home = self.home if layout.home and not layout.is_own else None
        top = home and home.with_segments(home.segments[: int(home.has_drive)])
        for place, directory in ((home, layout.home), (top, layout.disk)):
            if place and directory and place.contains(location, self.platform):
                rest = location.segments[len(place.segments) :]
                is_plain = not any(part == ".." or "\\" in part or ":" in part for part in rest)
                if is_plain and is_within(directory.joinpath(*rest), directory):
                    return directory.joinpath(*rest)
        return None
