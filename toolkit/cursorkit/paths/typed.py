"""Parses paths as people type them: relative, with `~`, as URIs, or on a remote host."""

import re

from cursorkit.errors import UsageError
from cursorkit.paths.location import FILE, REMOTE, Location, Platform, parse_native, parse_uri

_REMOTE_SHORTHAND = re.compile(
    r"(ssh-remote|wsl|tunnel|dev-container|attached-container|k8s-container|codespaces)"
    r"(\+|%2[Bb])[^/\\]+(/|$)"
)
# Groups 1 and 2 are the host and path of `ssh://host/path`, and 3 and 4 those of `host:/path`.
_SSH = re.compile(r"ssh://([^/]+)(/.*)?|((?:[\w.-]+@)?[\w.-]{2,}):(/(?!/).*|~.*|)", re.DOTALL)
_WSL_MOUNT = re.compile(r"/mnt/([a-z])(?=/|$)")
_WSL_HOSTS = ("wsl.localhost", "wsl$")
_EXAMPLE_PATHS = {
    Platform.LINUX: "/home/me/code/app",
    Platform.MACOS: "/Users/me/code/app",
    Platform.WINDOWS: r"C:\code\app",
}


def parse_typed(
    text: str, platform: Platform, *, cwd: Location | None, home: Location | None
) -> Location:
    """Parses a path that the user typed, by the rules of the system that wrote the data.

    Symlinks are not resolved, because Cursor does not resolve them. `cwd` and `home` are None when
    they have no meaning on that system.
    """
    if platform is Platform.WINDOWS:
        # cmd.exe turns the `\"` that ends a quoted folder into a literal quote.
        text = text.strip('"')
        text = _WSL_MOUNT.sub(r"\1:", text, count=1)
        if cwd and cwd.has_drive and re.match(r"\\(?![\\/])", text):  # on the current drive
            text = cwd.segments[0] + text
    if not text:
        raise UsageError("A path is empty. Give the folder's full path.")
    ssh = _SSH.fullmatch(text)
    if ssh and ssh[3] not in (FILE, REMOTE):
        host = ssh[1] or ssh[3]
        path = ssh[2] or ssh[4] or "/"
        if ":" in host or path.startswith(("/~", "~")):
            raise UsageError(
                f"Cursor does not name a place as '{text}'. Give the host as your SSH "
                "configuration names it, and the full path: ssh-remote+HOST/srv/app."
            )
        return _without_dots(Location(path, REMOTE, f"ssh-remote+{host}"))
    if _REMOTE_SHORTHAND.match(text):
        text = f"{REMOTE}://" + re.sub(r"^([^/]*):(?=/|$)", r"\1", text)  # as in scp's box:/srv
    location = parse_uri(text) if ":/" in text else None
    if location is None:
        location = parse_native(text, platform)
    if location is None:
        with_slashes = text.replace("\\", "/") if platform is Platform.WINDOWS else text
        parts = with_slashes.split("/")
        base = cwd
        if parts[0] == "~":
            base = home
            parts = parts[1:]
        if base is None or (platform is not Platform.WINDOWS and re.match(r"[A-Za-z]:\\", text)):
            raise UsageError(
                f"'{text}' is not a full path on {platform.value}, the system that wrote this "
                f"data. Write it like {_EXAMPLE_PATHS[platform]}."
            )
        location = base.join(*parts)
    return _without_dots(location)


def _without_dots(location: Location) -> Location:
    """Resolves the `.` and `..` segments of a path, never going above its root or drive."""
    segments: list[str] = []
    for segment in location.segments:
        if segment == "..":
            root_length = 1 if location.has_drive else 0
            if len(segments) > root_length:
                segments.pop()
        elif segment != ".":
            segments.append(segment)
    return location.with_segments(segments)


def is_relative(text: str) -> bool:
    """Returns True if the meaning of a typed path depends on the working directory."""
    is_rooted = re.match(r"[\\/~]|[\w+.@-]+:", text) or _REMOTE_SHORTHAND.match(text)
    return bool(text) and not is_rooted


def in_wsl(location: Location) -> Location | None:
    """Converts a path on Windows's share of a WSL distribution to Cursor's remote location for it.

    Returns None for any other location.
    """
    if location.is_remote or location.authority.lower() not in _WSL_HOSTS or not location.segments:
        return None
    distribution, *rest = location.segments
    return Location("/", REMOTE, f"wsl+{distribution}").join(*rest)
