"""Paths as people type them."""

import re

from cursorkit.errors import UsageError
from cursorkit.paths.location import FILE, REMOTE, Location, Platform, parse_native, parse_uri

_REMOTE_SHORTHAND = re.compile(
    r"(ssh-remote|wsl|tunnel|dev-container|attached-container|k8s-container|codespaces)"
    r"(\+|%2[Bb])[^/\\]+(/|$)"
)
_SSH = re.compile(r"ssh://([^/]+)(/.*)?|((?:[\w.-]+@)?[\w.-]{2,}):(/(?!/).*|~.*|)", re.DOTALL)
_WSL_MOUNT = re.compile(r"/mnt/([a-z])(?=/|$)")
_WSL_HOSTS = ("wsl.localhost", "wsl$")
_EXAMPLES = {
    Platform.LINUX: "/home/me/code/app",
    Platform.MACOS: "/Users/me/code/app",
    Platform.WINDOWS: r"C:\code\app",
}


def parse_typed(
    text: str, platform: Platform, *, cwd: Location | None, home: Location | None
) -> Location:
    """Read an argument by the rules of the system that wrote the data.

    Symlinks are not resolved, because Cursor does not resolve them. `cwd` and `home` are None
    when they have no meaning on that system.
    """
    if platform is Platform.WINDOWS:
        # cmd.exe turns the `\"` that ends a quoted folder into a literal quote.
        text = _WSL_MOUNT.sub(r"\1:", text.strip('"'), count=1)
        if cwd and cwd.has_drive and re.match(r"\\(?![\\/])", text):  # on the current drive
            text = cwd.segments[0] + text
    if not text:
        raise UsageError("A path is empty. Give the folder's full path.")
    if (ssh := _SSH.fullmatch(text)) and ssh[3] not in (FILE, REMOTE):
        name, path = ssh[1] or ssh[3], ssh[2] or ssh[4] or "/"
        if ":" in name or path.startswith(("/~", "~")):
            raise UsageError(
                f"Cursor does not name a place as '{text}'. Give the host as your SSH "
                "configuration names it, and the full path: ssh-remote+HOST/srv/app."
            )
        return _without_dots(Location(path, REMOTE, f"ssh-remote+{name}"))
    if _REMOTE_SHORTHAND.match(text):
        text = f"{REMOTE}://" + re.sub(r"^([^/]*):(?=/|$)", r"\1", text)  # as in scp's box:/srv
    location = parse_uri(text) if ":/" in text else None
    location = location or parse_native(text, platform)
    if location is None:
        parts = (text.replace("\\", "/") if platform is Platform.WINDOWS else text).split("/")
        base, parts = (home, parts[1:]) if parts[0] == "~" else (cwd, parts)
        if base is None or (platform is not Platform.WINDOWS and re.match(r"[A-Za-z]:\\", text)):
            raise UsageError(
                f"'{text}' is not a full path on {platform.value}, the system that wrote this "
                f"data. Write it like {_EXAMPLES[platform]}."
            )
        location = base.join(*parts)
    return _without_dots(location)


def _without_dots(location: Location) -> Location:
    segments: list[str] = []
    for segment in location.segments:
        if segment == "..":
            del segments[max(len(segments) - 1, int(location.has_drive)) :]
        elif segment != ".":
            segments.append(segment)
    return location.with_segments(segments)


def is_relative(text: str) -> bool:
    """Whether what it names depends on the working directory."""
    is_rooted = re.match(r"[\\/~]|[\w+.@-]+:", text) or _REMOTE_SHORTHAND.match(text)
    return bool(text) and not is_rooted


def in_wsl(location: Location) -> Location | None:
    """The place that Cursor opens through WSL, for one on Windows's share of a distribution."""
    if location.is_remote or location.authority.lower() not in _WSL_HOSTS or not location.segments:
        return None
    distribution, *rest = location.segments
    return Location("/", REMOTE, f"wsl+{distribution}").join(*rest)
