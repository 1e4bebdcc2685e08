"""Names a folder or file as Cursor does, by the path rules of each operating system."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Generic, TypeVar
from urllib.parse import quote, unquote

# URI schemes.
FILE = "file"
REMOTE = "vscode-remote"

# The groups are the scheme, the authority and the path.
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?://([^/?#]*))?(/.*)?", re.DOTALL)
_DRIVE = re.compile(r"/[A-Za-z]:(?=/|$)")
_SSH_AS_HEX = re.compile(r"ssh-remote\+(7b(?:[0-9a-f]{2})+)")
_SSH_HOST = re.compile(r"[\w.@:-]+")

LocationKey = tuple[str, ...]
"""Holds a location's scheme, authority and path segments, normalised for comparison."""

_Item = TypeVar("_Item")


class Platform(StrEnum):
    """An operating system, by whose rules paths are spelled and compared."""

    LINUX = "linux"
    MACOS = "macos"
    WINDOWS = "windows"

    def fold(self, name: str) -> str:
        """Normalises a file name so that names this system usually treats as one compare equal."""
        if self is Platform.LINUX:
            return name
        if self is Platform.MACOS:
            name = unicodedata.normalize("NFC", name)
        return name.lower()


@dataclass(frozen=True)
class Location:
    """A local or remote folder or file, held as the parts of its URI.

    `path` is decoded, and has forward slashes and a lower-case drive letter: `/c:/Work/my app`.
    """

    path: str
    scheme: str = FILE
    authority: str = ""

    def __post_init__(self) -> None:
        if _DRIVE.match(self.path):
            object.__setattr__(self, "path", self.path[:2].lower() + self.path[2:])

    @property
    def is_remote(self) -> bool:
        """Returns True if the URI's scheme is anything but `file`."""
        return self.scheme != FILE

    @property
    def has_drive(self) -> bool:
        """Returns True if the path starts with a Windows drive letter."""
        return _DRIVE.match(self.path) is not None

    @property
    def segments(self) -> list[str]:
        """Returns the non-empty names between the path's slashes, including any drive."""
        return [segment for segment in self.path.split("/") if segment]

    @property
    def name(self) -> str:
        """Returns the last segment of the path."""
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        """Returns the folder that contains this location."""
        return self.with_segments(self.segments[:-1])

    def with_segments(self, segments: list[str]) -> "Location":
        """Returns a location with the same scheme and host, and a path made of `segments`."""
        path = "/" + "/".join(segments)
        if _DRIVE.fullmatch(path):
            path += "/"
        return replace(self, path=path)

    def join(self, *segments: str) -> "Location":
        """Returns this location with `segments` appended to its path."""
        return self.with_segments([*self.segments, *segments])

    def key(self, platform: Platform) -> LocationKey:
        """Returns a tuple that is equal for all spellings of one location.

        A parent's key is a prefix of its child's.
        """
        if self.path.startswith("//"):  # the extra slash may hide a drive letter
            return self.with_segments(self.segments).key(platform)
        segments = self.segments if self.is_remote else map(platform.fold, self.segments)
        return (self.scheme, _readable_authority(self.authority).lower(), *segments)

    def contains(self, other: "Location", platform: Platform) -> bool:
        """Returns True if `other` is this location or lies under it."""
        key = self.key(platform)
        return other.key(platform)[: len(key)] == key

    def uri(self) -> str:
        """Returns the encoded URI that Cursor writes: `file:///c%3A/Work/my%20app`."""
        slashes = "//" if self.authority or self.scheme == FILE else ""
        authority = _encode_authority(self.authority)
        return f"{self.scheme}:{slashes}{authority}{_encode_path(self.path)}"

    def fs_path(self, platform: Platform) -> str:
        """Returns the path in the platform's native form: `c:\\Work\\my app`."""
        if self.authority and not self.is_remote:
            text = f"//{self.authority}{self.path}"
        else:
            text = self.path[1:] if self.has_drive else self.path
        return text.replace("/", "\\") if platform is Platform.WINDOWS else text

    def display(self, platform: Platform) -> str:
        """Returns the form that cursorkit prints, and accepts back as an argument."""
        if self.is_remote:
            return f"{self.scheme}://{_readable_authority(self.authority)}{self.path}"
        return self.fs_path(platform)

    def uri_object(self, platform: Platform) -> dict[str, Any]:
        """Returns the JSON object that Cursor stores for a URI, with its cached spellings."""
        members: dict[str, Any] = {"$mid": 1, "fsPath": self.fs_path(platform)}
        if platform is Platform.WINDOWS:
            members["_sep"] = 1
        members |= {"external": self.uri(), "path": self.path, "scheme": self.scheme}
        if self.authority:
            members["authority"] = self.authority
        return members


def parse_uri(text: object) -> Location | None:
    """Parses a URI string, encoded or not. Returns None for anything else.

    A `#` or `?` counts as part of the path.
    """
    match = _URI.fullmatch(text) if isinstance(text, str) else None
    if match is None or not (match[2] or match[3]):
        return None
    return Location(_decode(match[3] or "/"), match[1].lower(), _decode(match[2] or ""))


def parse_uri_object(value: object) -> Location | None:
    """Parses the JSON object that Cursor stores for a URI. Returns None for anything else."""
    if not isinstance(value, dict):
        return None
    path, scheme, authority = value.get("path"), value.get("scheme"), value.get("authority")
    if isinstance(path, str) and isinstance(scheme, str) and path.startswith("/"):
        return Location(path, scheme, authority if isinstance(authority, str) else "")
    return None


def parse_native(text: str, platform: Platform) -> Location | None:
    """Parses an absolute path in any spelling that the platform takes. None if it is relative."""
    if platform is not Platform.WINDOWS:
        return Location(text) if text.startswith("/") else None
    text = text.replace("\\", "/")
    if text[:8].upper() == "//?/UNC/":
        text = "//" + text[8:]
    text = text.removeprefix("//?/")
    if text.startswith("//"):
        host, _, path = text[2:].partition("/")
        return Location("/" + path, FILE, host)
    if _DRIVE.match("/" + text):
        return Location("/" + text)
    return Location(text) if text.startswith("/") else None


def parse_stored(value: object, platform: Platform) -> Location | None:
    """Parses a URI object, a URI string or an absolute path. Returns None for anything else."""
    if isinstance(value, str):
        return parse_uri(value) or parse_native(value, platform)
    return parse_uri_object(value)


def _encode_path(text: str) -> str:
    """Percent-encodes the path of a URI."""
    return quote(text, safe="/", errors="surrogatepass")


def _decode(text: str) -> str:
    """Decodes percent escapes, or returns the text unchanged if they are not valid UTF-8."""
    try:
        return unquote(text, errors="strict")
    except UnicodeError:
        return text  # a literal `%` in an unencoded URI


def _encode_authority(authority: str) -> str:
    """Percent-encodes the `user@host:port` part of a URI, with the host in lower case."""
    if "@" in authority:
        user, at_sign, host = authority.partition("@")
    else:
        user = at_sign = ""
        host = authority
    host = host.lower()
    name, colon, port = host.rpartition(":")
    encoded_user = ":".join(map(_encode_name, user.rsplit(":", 1)))
    if colon:
        return f"{encoded_user}{at_sign}{_encode_name(name)}:{port}"
    return f"{encoded_user}{at_sign}{_encode_name(host)}"


def _encode_name(text: str) -> str:
    """Percent-encodes a user or host name, keeping colons and square brackets."""
    return quote(text, safe=":[]", errors="surrogatepass")


def _readable_authority(authority: str) -> str:
    """Rewrites an SSH authority that is spelled in hex to name its host. Others are unchanged.

    Cursor spells one SSH host two ways: by name, and as the hex of `{"hostName": …}`.
    """
    if match := _SSH_AS_HEX.fullmatch(authority.lower()):
        with suppress(ValueError, RecursionError):
            details = json.loads(bytes.fromhex(match[1]))
            if "hostName" in details and {*details} <= {"hostName", "user"}:
                user = f"{details['user']}@" if "user" in details else ""
                name = f"{user}{details['hostName']}"
                return f"ssh-remote+{name}" if _SSH_HOST.fullmatch(name) else authority
    return authority


class PlaceIndex(Generic[_Item]):
    """Indexes items by location, to find all the items at or under a folder."""

    def __init__(self, items: Iterable[tuple[Location | None, _Item]], platform: Platform) -> None:
        self._platform = platform
        self._items_by_ancestor: dict[LocationKey, list[_Item]] = defaultdict(list)
        for place, item in items:
            if not place:
                continue
            key = place.key(platform)
            for length in range(2, len(key) + 1):  # the first two parts are scheme and authority
                self._items_by_ancestor[key[:length]].append(item)

    def under(self, place: Location) -> list[_Item]:
        """Returns the items whose location is `place` or lies under it."""
        return list(self._items_by_ancestor.get(place.key(self._platform), ()))
