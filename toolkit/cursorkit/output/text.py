"""Prepares text for display: escapes it, fits it to the terminal, and shortens paths.

It also holds the HTML template environment, and the phrases that several commands share.
"""

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cursorkit.chats.profile import UNKNOWN
from cursorkit.format.indexes.workspaces import container_source
from cursorkit.paths.location import REMOTE, Location
from cursorkit.sources.verification import Verification
from cursorkit.text.wording import count, size

if TYPE_CHECKING:
    from jinja2 import Environment


# Control characters, the marks that reorder text, and lone surrogates.
_UNSAFE_CHARACTER = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_SAFE_ASCII = bytes(code for code in range(128) if not _UNSAFE_CHARACTER.match(chr(code)))
_MARKDOWN_SYNTAX = re.compile(r"([\\`*_\[\]<>|&~])")
_CONTAINER_ADDRESS = re.compile(rf"{REMOTE}://((?:dev|attached)-container\+[0-9a-f]{{16,}}[^/\s]*)")


def escape_controls(text: str) -> str:
    """Escapes control characters, so that a terminal shows them and does not obey them.

    Line breaks and tabs stay.
    """
    if text.isascii() and not text.encode().translate(None, _SAFE_ASCII):
        return text  # as nearly all text is, which this finds out far quicker
    text = text.replace("\r\n", "\n")
    return _UNSAFE_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Returns text as one safe line: controls are escaped, line breaks and tabs become spaces."""
    return text if text.isprintable() else re.sub("[\n\t\u2028\u2029]", " ", escape_controls(text))


def display_width(text: str) -> int:
    """Returns how many terminal columns the text takes up."""
    if text.isascii():
        return len(text)
    from wcwidth import width

    return width(text)


def shorten(text: str, width: int, *, keep_end: bool = False) -> str:
    """Cuts text to `width` terminal columns, with "..." at its end, or start if `keep_end`."""
    if 2 * len(text) <= width:  # no character is wider than two columns
        return text
    full_width = display_width(text)
    if full_width <= width:
        return text
    if text.isascii() and text.isprintable() and width > 3:  # wcwidth takes long to import
        return "..." + text[3 - width :] if keep_end else text[: width - 3] + "..."
    from wcwidth import clip

    if keep_end:
        return "..." + clip(text, full_width - width + 3, full_width)
    return clip(text, 0, width - 3) + "..."


def markdown_text(text: str) -> str:
    """Returns text as one line, escaped so that Markdown shows it as written."""
    return _MARKDOWN_SYNTAX.sub(r"\\\1", one_line(text))


def terminal_width() -> int | None:
    """Returns the terminal's width, or None if stdout is piped and so nothing should be cut."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def html_environment(**options: Any) -> "Environment":
    """Returns a Jinja environment for the package's HTML templates, with autoescaping on."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    settings: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, **options}
    loader = PackageLoader("cursorkit.output")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, **settings)


def with_tilde(text: str) -> str:
    """Replaces this user's home directory with `~`, and container addresses with short names.

    Everything from "cursorkit " on is left as it is, since that is a command to paste.
    """
    prose, program, arguments = text.partition("cursorkit ")
    home = str(Path.home()).rstrip("/\\")
    prose = _CONTAINER_ADDRESS.sub(_container_name, prose)
    if home:
        flags = re.IGNORECASE if os.name == "nt" else 0
        pattern = rf"(?<![^\s('\"]){re.escape(home)}(?=[/\\]|[.,:)]?(?:\s|$))"
        prose = re.sub(pattern, "~", prose, flags=flags)
    return prose + program + arguments


def _container_name(address: re.Match[str]) -> str:
    """Returns a short, readable name for a matched container address."""
    source = container_source(Location("/", REMOTE, address[1]))
    # The tag tells apart containers that were made from the same source.
    tag = hashlib.sha256(address[1].encode()).hexdigest()[:4]
    return f"(container {tag} of {source}) " if source else f"(container {tag}) "


def abbreviate_paths(text: str) -> str:
    """Abbreviates the paths in text for a terminal, as `with_tilde` does.

    A pipe gets them whole, so that other commands accept them.
    """
    return with_tilde(text) if terminal_width() else text


def describe_owner(user: str, host: str) -> str:
    """Returns the phrase "USER on HOST", which says so if either is unknown."""
    user_name = "an unknown user" if user == UNKNOWN else user
    host_name = "an unknown host" if host == UNKNOWN else host
    return f"{user_name} on {host_name}"


def user_heading(user: str, host: str, form: str) -> list[str]:
    """Returns the heading lines that go above one user's results when there are several users."""
    if form == "markdown":
        return ["", "---", "", f"**{markdown_text(describe_owner(user, host))}**", ""]
    return ["", one_line(f"== {describe_owner(user, host)} ==")]


def describe_verification(result: Verification) -> str:
    """Returns a sentence that says whether a snapshot or an archive passed verification."""
    if result.ok:
        amount = f"{count(result.files, 'file')} ({size(result.bytes)})"
        return f"{result.directory} is intact: {amount} match."
    return f"{result.directory} FAILED verification: {count(len(result.problems), 'problem')}."
