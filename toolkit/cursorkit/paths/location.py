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


class Platform(StrEnum):
    """An operating system, by whose rules paths are spelled and compared."""

    LINUX = "linux"
    MACOS = "macos"
    WINDOWS = "windows"

    def fold(self, name: str) -> str:
        """A form that is equal for two names of one file, on this system's usual volume."""
        if self is Platform.LINUX:
            return name
        if self is Platform.MACOS:
            name = unicodedata.normalize("NFC", name)
        return name.lower()


FILE = "file"
REMOTE = "vscode-remote"

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?://([^/?#]*))?(/.*)?", re.DOTALL)
_DRIVE = re.compile(r"/[A-Za-z]:(?=/|$)")
_SSH_AS_HEX = re.compile(r"ssh-remote\+(7b(?:[0-9a-f]{2})+)")
_SSH_HOST = re.compile(r"[\w.@:-]+")

LocationKey = tuple[str, ...]


@dataclass(frozen=True)
class Location:
    """A folder or file. `path` is decoded, and has forward slashes: `/c:/Work/my app`."""

    path: str
    scheme: str = FILE
    authority: str = ""

    def __post_init__(self) -> None:
        if _DRIVE.match(self.path):
            object.__setattr__(self, "path", self.path[:2].lower() + self.path[2:])

    @property
    def is_remote(self) -> bool:
        return self.scheme != FILE

    @property
    def has_drive(self) -> bool:
        return _DRIVE.match(self.path) is not None

    @property
    def segments(self) -> list[str]:
        return [segment for segment in self.path.split("/") if segment]

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return self.with_segments(self.segments[:-1])

    def with_segments(self, segments: list[str]) -> "Location":
        path = "/" + "/".join(segments)
        return replace(self, path=path + "/" if _DRIVE.fullmatch(path) else path)

    def join(self, *segments: str) -> "Location":
        return self.with_segments([*self.segments, *segments])

    def key(self, platform: Platform) -> LocationKey:
        """Equal for all spellings of one place; a parent's key is a prefix of its child's."""
        if self.path.startswith("//"):  # the extra slash may hide a drive letter
            return self.with_segments(self.segments).key(platform)
        segments = self.segments if self.is_remote else map(platform.fold, self.segments)
        return (self.scheme, _named_authority(self.authority).lower(), *segments)

    def contains(self, other: "Location", platform: Platform) -> bool:
        """Whether `other` is this place or lies under it."""
        key = self.key(platform)
        return other.key(platform)[: len(key)] == key

    def uri(self) -> str:
        """The encoded form that Cursor writes: `file:///c%3A/Work/my%20app`."""
        slashes = "//" if self.authority or self.scheme == FILE else ""
        return f"{self.scheme}:{slashes}{_encode_authority(self.authority)}{_encode(self.path)}"

    def fs_path(self, platform: Platform) -> str:
        """The native form: `c:\\Work\\my app`."""
        if self.authority and not self.is_remote:
            text = f"//{self.authority}{self.path}"
        else:
            text = self.path[1:] if self.has_drive else self.path
        return text.replace("/", "\\") if platform is Platform.WINDOWS else text

    def display(self, platform: Platform) -> str:
        """The form that we print, and accept back as an argument."""
        if self.is_remote:
            return f"{self.scheme}://{_named_authority(self.authority)}{self.path}"
        return self.fs_path(platform)

    def uri_object(self, platform: Platform) -> dict[str, Any]:
        """The object that Cursor stores for a URI, caches included."""
        members: dict[str, Any] = {"$mid": 1, "fsPath": self.fs_path(platform)}
        if platform is Platform.WINDOWS:
            members["_sep"] = 1
        members |= {"external": self.uri(), "path": self.path, "scheme": self.scheme}
        if self.authority:
            members["authority"] = self.authority
        return members


def parse_uri(text: object) -> Location | None:
    """Read a URI string, encoded or not. A `#` or `?` counts as part of the path."""
    match = _URI.fullmatch(text) if isinstance(text, str) else None
    if match is None or not (match[2] or match[3]):
        return None
    return Location(_decode(match[3] or "/"), match[1].lower(), _decode(match[2] or ""))


def parse_uri_object(value: object) -> Location | None:
    if not isinstance(value, dict):
        return None
    path, scheme, authority = value.get("path"), value.get("scheme"), value.get("authority")
    if isinstance(path, str) and isinstance(scheme, str) and path.startswith("/"):
        return Location(path, scheme, authority if isinstance(authority, str) else "")
    return None


def parse_native(text: str, platform: Platform) -> Location | None:
    """Read an absolute path in any spelling that the platform takes."""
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
    """Read a URI object, a URI string or an absolute path."""
    if isinstance(value, str):
        return parse_uri(value) or parse_native(value, platform)
    return parse_uri_object(value)


def _encode(text: str) -> str:
    return quote(text, safe="/", errors="surrogatepass")


def _decode(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeError:
        return text  # a literal `%` in an unencoded URI


def _encode_authority(authority: str) -> str:
    user, at, host = authority.partition("@") if "@" in authority else ("", "", authority)
    name, colon, port = host.lower().rpartition(":")
    encoded_user = ":".join(map(_encode_name, user.rsplit(":", 1)))
    if colon:
        return f"{encoded_user}{at}{_encode_name(name)}:{port}"
    return f"{encoded_user}{at}{_encode_name(port)}"


def _encode_name(text: str) -> str:
    return quote(text, safe=":[]", errors="surrogatepass")


def _named_authority(authority: str) -> str:
    """Cursor spells one SSH host two ways: by name, and as the hex of `{"hostName": …}`."""
    if match := _SSH_AS_HEX.fullmatch(authority.lower()):
        with suppress(ValueError, RecursionError):
            details = json.loads(bytes.fromhex(match[1]))
            if "hostName" in details and {*details} <= {"hostName", "user"}:
                user = f"{details['user']}@" if "user" in details else ""
                name = f"{user}{details['hostName']}"
                return f"ssh-remote+{name}" if _SSH_HOST.fullmatch(name) else authority
    return authority


_Item = TypeVar("_Item")


class PlaceIndex(Generic[_Item]):
    def __init__(self, items: Iterable[tuple[Location | None, _Item]], platform: Platform) -> None:
        self._platform = platform
        self._under: dict[LocationKey, list[_Item]] = defaultdict(list)
        for place, item in items:
            key = place.key(platform) if place else ()
            for length in range(2, len(key) + 1):
                self._under[key[:length]].append(item)

    def under(self, place: Location) -> list[_Item]:
        return list(self._under.get(place.key(self._platform), ()))
