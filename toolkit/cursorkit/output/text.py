"""Makes stored text inert on a terminal."""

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
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"([\\`*_\[\]<>|&~])")
_CONTAINER = re.compile(rf"{REMOTE}://((?:dev|attached)-container\+[0-9a-f]{{16,}}[^/\s]*)")


def escape_controls(text: str) -> str:
    """Text that a terminal shows and does not obey. Line breaks and tabs stay."""
    text = text.replace("\r\n", "\n")
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return text if text.isprintable() else re.sub("[\n\t\u2028\u2029]", " ", escape_controls(text))


def columns(text: str) -> int:
    """How wide a terminal shows it."""
    if text.isascii():
        return len(text)
    from wcwidth import width

    return width(text)


def shorten(text: str, width: int, *, keep_end: bool = False) -> str:
    """To a number of terminal columns."""
    if 2 * len(text) <= width or (total := columns(text)) <= width:
        return text
    if text.isascii() and text.isprintable() and width > 3:  # wcwidth takes long to import
        return "..." + text[3 - width :] if keep_end else text[: width - 3] + "..."
    from wcwidth import clip

    return (
        "..." + clip(text, total - width + 3, total)
        if keep_end
        else clip(text, 0, width - 3) + "..."
    )


def markdown_text(text: str) -> str:
    """One line that Markdown shows as written."""
    return _MARKDOWN.sub(r"\\\1", one_line(text))


def terminal_width() -> int | None:
    """None when output is piped, so that nothing is cut."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def html_environment(**options: Any) -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    blocks: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, **options}
    loader = PackageLoader("cursorkit.output")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, **blocks)


def with_tilde(text: str) -> str:
    """With `~` for this user's home and short names for containers, but in a command to paste."""
    words, name, command = text.partition("cursorkit ")
    home = str(Path.home()).rstrip("/\\")
    case = re.IGNORECASE if os.name == "nt" else 0
    pattern = rf"(?<![^\s('\"]){re.escape(home)}(?=[/\\]|[.,:)]?(?:\s|$))"
    words = _CONTAINER.sub(_container_name, words)
    return (re.sub(pattern, "~", words, flags=case) if home else words) + name + command


def _container_name(address: re.Match[str]) -> str:
    source = container_source(Location("/", REMOTE, address[1]))
    tag = hashlib.sha256(address[1].encode()).hexdigest()[:4]  # twins have one source
    return f"(container {tag} of {source}) " if source else f"(container {tag}) "


def shown_place(place: str) -> str:
    """Short on a terminal. A pipe gets the whole, which other commands accept."""
    return with_tilde(place) if terminal_width() else place


def whose(user: str, host: str) -> str:
    name = "an unknown user" if user == UNKNOWN else user
    return f"{name} on {'an unknown host' if host == UNKNOWN else host}"


def user_heading(user: str, host: str, form: str) -> list[str]:
    """Between the results of several users."""
    if form == "markdown":
        return ["", "---", "", f"**{markdown_text(whose(user, host))}**", ""]
    return ["", one_line(f"== {whose(user, host)} ==")]


def verdict(result: Verification) -> str:
    if result.ok:
        amount = f"{count(result.files, 'file')} ({size(result.bytes)})"
        return f"{result.directory} is intact: {amount} match."
    return f"{result.directory} FAILED verification: {count(len(result.problems), 'problem')}."
