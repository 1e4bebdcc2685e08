"""Checks the project folders that Cursor's data names against this machine's file system."""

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

_MOUNT_POINT = re.compile(r"/Volumes/[^/]+|/(?:run/)?media/[^/]+(?:/[^/]+)?|/mnt/[^/]+")
_PARTS_OF_A_HOME = 3  # the root, `home` or `Users`, and the name
_HOME_DIRECTORY = re.compile(r"(?:/[a-z]:)?/(?:Users|home)/[^/]+|/root(?=/|$)")


class FolderStatus(StrEnum):
    """Says whether a workspace's folder is on this machine."""

    PRESENT = "present"
    MISSING = "missing"
    REMOTE = "remote"
    UNCHECKABLE = "uncheckable"


def guess_platform(layout: Layout, locations: Iterable[Location]) -> Platform:
    """Guesses which operating system wrote the data, from its stored paths and its directories."""
    local = [location for location in locations if not location.is_remote]
    windows_paths = [location for location in local if location.has_drive or location.authority]
    # Chats imported from another system are a minority, and must not change the path rules.
    if 2 * len(windows_paths) > len(local):
        return Platform.WINDOWS
    if layout.platform:
        return layout.platform
    top_folders = {location.path.split("/")[1] for location in local}
    if top_folders & {"Users", "Volumes"}:
        return Platform.MACOS
    if "home" in top_folders or (local and host.platform() is Platform.WINDOWS):
        return Platform.LINUX
    return host.platform()


def host_spellings(location: Location) -> list[Location]:
    """Returns a network share's location with its host name in each likely letter case.

    Cursor hashes the host name as it was typed but stores it in lower case, so the typed spelling
    can only be guessed. A location that is not on a share has one spelling.
    """
    if location.is_remote or not location.authority:
        return [location]
    name = location.authority
    spellings = (name, name.lower(), name.upper(), name.capitalize())
    return [replace(location, authority=spelling) for spelling in dict.fromkeys(spellings)]


class Folders:
    """Answers questions about the project folders that Cursor's data names.

    `is_same_system` is true if this kind of operating system wrote the data, and `is_local` if the
    data also seems to come from this machine. Only then is a folder called present or missing.
    """

    def __init__(self, layout: Layout, platform: Platform, known: list[Location]) -> None:
        self.platform = platform
        self.clock = layout.clock
        self._layout = layout
        self._local_locations = [location for location in known if not location.is_remote]
        self._remote_hosts = {
            (location.scheme, location.authority) for location in known if location.is_remote
        }
        self._wsl_locations = [
            location for location in known if location.authority.lower().startswith("wsl+")
        ]
        self.is_same_system = platform is host.platform()
        self.is_local = self.is_same_system and self._looks_local()

    def _looks_local(self) -> bool:
        """Returns True if the data seems to have been written on this machine."""
        if self._layout.is_own:
            return True
        if self._layout.is_evidence:
            return False
        if self._layout.taken_on is not None:
            import socket

            if self._layout.taken_on != socket.gethostname():
                return False
        if self._layout.home and not self._layout.is_frozen:
            return self._is_home_of_this_machine(self._layout.home)
        # `/home` or `C:\Users` is on every machine, so only a folder one level deeper counts.
        depth = 3 if self.platform is Platform.WINDOWS else 2
        return any(
            os.path.exists(self.native(location.with_segments(location.segments[:depth])))
            for location in self._local_locations
            if not location.authority
        )

    def _is_home_of_this_machine(self, home: Path) -> bool:
        """Returns True if a home other than this user's is in its place here, or is a copy.

        A home such as `/mnt/disk/home/ann` is another machine's, even if `/home/ann` exists here.
        """
        if self._holds_known_folder(home):
            return True
        is_in_its_place = len(home.parts) <= _PARTS_OF_A_HOME
        if self._layout.user and not is_in_its_place:
            return False
        parents = (self.native(location).parent for location in self._local_locations)
        return self._holds_known_folder(Path.home()) or any(
            len(parent.parts) >= _PARTS_OF_A_HOME and os.path.isdir(parent) for parent in parents
        )

    def _holds_known_folder(self, directory: Path) -> bool:
        """Returns True if the data names a folder at or under a directory of this machine."""
        location = self.location_of(directory)
        return location is not None and self._contains_known_location(location)

    @property
    def home_of_another_user(self) -> Path | None:
        """Returns the home of the data's owner, if that is another user of this machine."""
        layout = self._layout
        if layout.is_own or layout.home is None or self._holds_known_folder(Path.home()):
            return None
        return layout.home if self._holds_known_folder(layout.home) else None

    def native(self, location: Location) -> Path:
        """Converts a location to a path that this machine's file functions accept."""
        path = location.fs_path(self.platform)
        # A bare `c:` would be the current directory on that drive.
        is_drive = self.platform is Platform.WINDOWS and path.endswith(":")
        return native_path(path + "\\" if is_drive else path)

    def location_of(self, path: str | Path) -> Location | None:
        """Converts a path on this machine to a location, or to None for another system's data."""
        return parse_native(str(path), self.platform) if self.is_same_system else None

    @property
    def home(self) -> Location | None:
        """Returns the home directory of the data's owner, as the owner's machine spelled it."""
        if self._layout.is_own:
            return self.location_of(Path.home())
        if self.is_local and self._layout.home:
            home = self.location_of(self._layout.home)
            if home and self._contains_known_location(home):
                return home
        matches = (_HOME_DIRECTORY.match(known.path) for known in self._local_locations)
        homes = Counter(match[0] for match in matches if match)
        if not homes:
            return None
        commonest_home, _ = homes.most_common(1)[0]
        return Location(commonest_home)

    def parse(self, text: str) -> Location:
        """Parses a path that the user typed, preferring a spelling that Cursor has opened."""
        if imported := self._imported_windows_location(text):
            return imported
        working_directory = host.working_directory()  # with symlinks resolved
        shell_directory = host.shell_directory()  # with symlinks kept
        real = self._parse_relative_to(working_directory, text)
        via_shell = self._parse_relative_to(shell_directory, text)
        if self.platform is Platform.WINDOWS and not self._contains_known_location(real):
            if wsl_location := self._wsl_location_for(real):
                real = wsl_location
            elif self._contains_known_location(via_shell):
                real = via_shell
            via_shell = real
        is_usual_remote = real.scheme == REMOTE and "+" in real.authority
        is_known_remote = (real.scheme, real.authority) in self._remote_hosts
        if real.is_remote and not is_usual_remote and not is_known_remote:
            raise UsageError(
                f"'{text}' is no kind of place that Cursor has opened. Give a folder's path, or a "
                "remote one like ssh-remote+HOST/srv/app or wsl+Ubuntu/home/me/app."
            )
        if (
            real != via_shell
            and self._contains_known_location(via_shell)
            and not self._contains_known_location(real)
        ):
            return via_shell  # Cursor has only ever opened the folder through the shell's symlink
        return real

    def _imported_windows_location(self, text: str) -> Location | None:
        """Matches a typed Windows path to a stored location in data that is not from Windows.

        Chats imported from Windows with no path map keep their paths, whatever this system is.
        """
        if self.platform is Platform.WINDOWS:
            return None
        typed = parse_native(text, Platform.WINDOWS)
        if typed and (typed.has_drive or typed.authority):
            for known in self._local_locations:
                if typed.contains(known, Platform.WINDOWS):
                    return known.with_segments(known.segments[: len(typed.segments)])
        return None

    def _wsl_location_for(self, typed: Location) -> Location | None:
        """Returns the WSL location meant by a Linux path, or by a path on a distribution's share.

        Raises `UsageError` if it is unclear which distribution is meant.
        """
        if on_share := in_wsl(typed):
            distribution_root = on_share.with_segments([])
            return on_share if self._contains_known_wsl_location(distribution_root) else None
        if typed.is_remote or typed.has_drive or typed.authority:
            return None
        roots = {known.authority.lower(): known.with_segments([]) for known in self._wsl_locations}
        if current_distribution := os.environ.get("WSL_DISTRO_NAME"):
            roots = {current_distribution: Location("/", REMOTE, f"wsl+{current_distribution}")}
        candidates = [root.join(*typed.segments) for root in roots.values()]
        if not candidates:
            return None
        opened = [place for place in candidates if self._contains_known_wsl_location(place)]
        likeliest = opened or candidates
        if len(opened) == 1 or current_distribution:
            return likeliest[0]
        choices = " or ".join(place.authority + place.path for place in likeliest)
        raise UsageError(f"{typed.path} has no drive. If it is in WSL, write it as {choices}")

    def _parse_relative_to(self, directory: str | None, text: str) -> Location:
        """Parses a typed path as if `directory` were the working directory."""
        cwd = self.location_of(directory) if directory else None
        if directory and self.platform is Platform.WINDOWS and "WSL_DISTRO_NAME" in os.environ:
            cwd = cwd or parse_typed(directory, self.platform, cwd=None, home=None)
        home = self.home or self.location_of(Path.home())
        return parse_typed(text, self.platform, cwd=cwd, home=home)

    def _contains_known_location(self, location: Location) -> bool:
        """Returns True if the data names a local folder at or under this location."""
        return any(location.contains(known, self.platform) for known in self._local_locations)

    def _contains_known_wsl_location(self, location: Location) -> bool:
        """Returns True if the data names a WSL folder at or under this location."""
        return any(location.contains(known, self.platform) for known in self._wsl_locations)

    def resolved(self, location: Location) -> Location:
        """Returns a location with its symlinks resolved, if it is on this machine."""
        if not self.is_local or location.is_remote:
            return location
        return self.location_of(real_path(self.native(location))) or location

    def through_links_of(self, model: Location, location: Location) -> Location:
        """Respells a real path to go through a symlink among the ancestors of `model`.

        The location comes back unchanged if it lies behind none of those symlinks.
        """
        for length in range(len(model.segments) - 1, 0, -1):
            link = model.with_segments(model.segments[:length])
            if not self.is_local or link.is_remote or not os.path.islink(self.native(link)):
                continue
            target = self.resolved(link)
            if target.contains(location, self.platform):
                return link.join(*location.segments[len(target.segments) :])
        return location

    def status(self, location: Location | None) -> FolderStatus:
        """Returns whether a folder is present, missing, remote or impossible to check from here."""
        if location is not None and location.is_remote:
            return FolderStatus.REMOTE
        if location is None or not self.is_local:
            return FolderStatus.UNCHECKABLE
        try:
            os.stat(self.native(location))
        except (FileNotFoundError, NotADirectoryError):
            if self._is_on_unmounted_volume(location):
                return FolderStatus.UNCHECKABLE
            return FolderStatus.MISSING
        except (OSError, ValueError):
            return FolderStatus.UNCHECKABLE
        return FolderStatus.PRESENT

    def _is_on_unmounted_volume(self, location: Location) -> bool:
        """Returns True if a location's drive is absent, or its mount point is absent or empty."""
        if self.platform is Platform.WINDOWS:
            drive = location.with_segments(location.segments[:1])
            return not os.path.exists(self.native(drive))
        mount_point = _MOUNT_POINT.match(location.path)
        if mount_point is None:
            return False
        try:
            return not os.listdir(mount_point[0])
        except OSError:
            return True

    def salt(self, location: Location) -> int | None:
        """Returns the inode or birth time that Cursor hashes into a folder's workspace id.

        It is read from the folder that is at the location now. None means that none can be seen.
        """
        if location.is_remote or not self.is_same_system:
            return None
        try:
            return host.folder_salt(self.native(location))
        except (OSError, ValueError):
            return None

    def ids_with_salt(self, location: Location, salt: int) -> list[str]:
        """Returns the possible workspace ids of a folder, from its path and inode or birth time."""
        nearby_salts = ids.salts_to_try(salt, self.platform)
        return [
            ids.folder_id(spelling, self.platform, nearby_salt)
            for spelling in host_spellings(location)
            for nearby_salt in nearby_salts
        ]

    def is_current(self, workspace_id: str, location: Location) -> bool | None:
        """Returns whether opening a folder now would give this workspace id, or None if unknown."""
        salt = self.salt(location) if self.is_local else None
        if salt is None:
            return None
        if workspace_id in self.ids_with_salt(location, salt):
            return True
        if location.authority:
            return None  # the share's host may have been typed in a case that we did not try
        return False

    def as_on_disk(self, location: Location) -> Location:
        """Respells a location in the disk's letter case, as a file dialog would give Cursor."""
        if self.platform is Platform.LINUX or location.is_remote or not self.is_same_system:
            return location
        respelled = _disk_root(location)
        drive_segments = 1 if location.has_drive else 0
        for segment in location.segments[drive_segments:]:
            try:
                entries = os.listdir(self.native(respelled))
            except OSError:
                entries = []
            name = segment
            if segment not in entries:
                folded = self.platform.fold(segment)
                matches = (entry for entry in entries if self.platform.fold(entry) == folded)
                name = next(matches, segment)
            if self.platform is Platform.MACOS:
                name = unicodedata.normalize("NFC", name)
            respelled = respelled.join(name)
        return respelled

    def is_case_sensitive(self, location: Location) -> bool:
        """Returns True if a folder's volume tells `app` from `App` on macOS or Windows.

        Those systems usually do not. On Linux, where it is the rule, the answer is False.
        """
        if self.platform is Platform.LINUX or not self.is_local or location.is_remote:
            return False
        path = self.native(location)
        other_case = path.parent / path.name.swapcase()
        if other_case.name == path.name or not os.path.exists(path):
            return False
        return not os.path.exists(other_case) or not os.path.samefile(path, other_case)

    def inside_data(self, location: Location) -> Path | None:
        """Returns the path at which a project folder can be read, or None if there is none.

        The path never leads outside the given data, unless that is the current user's own.
        """
        layout = self._layout
        if location.is_remote:
            return None
        if self.is_local:
            path = self.native(location)
            if os.path.exists(path):
                bounds = filter(None, (layout.root, layout.home))
                if layout.is_own or any(is_within(path, bound) for bound in bounds):
                    return path
        stored_home = self.home if layout.home and not layout.is_own else None
        if stored_home is None:
            return None
        # Each pair is a folder as the data spells it, and the directory here that is its copy.
        copies = ((stored_home, layout.home), (_disk_root(stored_home), layout.disk))
        for original, copy in copies:
            if copy and original.contains(location, self.platform):
                relative = location.segments[len(original.segments) :]
                may_escape = any(name == ".." or "\\" in name or ":" in name for name in relative)
                if not may_escape and is_within(copy.joinpath(*relative), copy):
                    return copy.joinpath(*relative)
        return None


def _disk_root(location: Location) -> Location:
    """Returns the drive of a location, or its root directory if it has no drive."""
    return location.with_segments(location.segments[:1] if location.has_drive else [])
