"""The values in an MCP server's settings that may be credentials, whatever they look like."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cursorkit.format.configuration.model import McpServer
from cursorkit.format.credentials import HIDDEN
from cursorkit.text.jsontext import to_bytes

_SECRET_NAME = re.compile(
    r"(?i)(?:key|token|secret|pass(?:word|wd|phrase)?|pwd?|(?<![a-z])pat|credentials?|"
    r"auth(?:orization)?|cookie|signature)$"
)
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +")
_REFERENCE = re.compile(r"\$\{[\w:]+\}")
_PARAMETER = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
_OPTION = re.compile(r"-{0,2}([\w.-]+)(?:=|: ?(?!//))(.+)", re.DOTALL)
_PATH = re.compile(r"[~.]*[/\\]|[A-Za-z]:[/\\]")
# Some services put the credential in the address, as one unnamed part of its path.
_OPAQUE = re.compile(r"[A-Za-z0-9]{20,}[\w=+-]*|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# These change what a program runs, so an examiner needs their values.
_LOADERS = re.compile(r"(?:PYTHON|NODE_)?PATH|NODE_OPTIONS|PYTHONSTARTUP|(?:LD|DYLD)_\w+|BASH_ENV")


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name[-16:]) is not None


def named_literals(server: McpServer) -> Iterator[tuple[str, str]]:
    """Each value that stands under a secret's name and is no variable, with where it stands."""
    for member, name, value in _named(server):
        value = _SCHEME.sub("", value, count=1)
        if value and is_secret_name(name) and not (_REFERENCE.search(value) or _PATH.match(value)):
            yield f"{server.name}.{member}.{name.lstrip('-')}", value


def distinctive_literals(server: McpServer) -> set[bytes]:
    """Those to mask wherever they turn up. A plain word, such as a project's key, is not."""
    values = (value for _, value in named_literals(server))
    return {to_bytes(v) for v in values if len(v) >= (8 if re.search(r"\d", v) else 16)}


def _named(server: McpServer) -> Iterator[tuple[str, str, str]]:
    groups = {"env": server.environment, "headers": server.headers, "auth": server.auth}
    for member, pairs in groups.items():
        yield from ((member, name, value) for name, value in pairs.items())
    words = [*(server.command or "").split(), *server.arguments]
    for before, word in zip(["", *words], words, strict=False):
        if option := _OPTION.fullmatch(word):
            yield "args", option[1], option[2]
        if before.startswith("-") and "=" not in before and not word.startswith("-"):
            yield "args", before, word
    yield from (("url", name, value) for name, value in _PARAMETER.findall(server.target))


def without_literals(server: McpServer) -> McpServer:
    """A copy that shows the names of its variables and headers, and not their values."""
    named = sorted({value for _, value in named_literals(server)}, key=len, reverse=True)

    def hidden(text: str) -> str:
        for value in named:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", HIDDEN, text)
        return _OPAQUE.sub(lambda m: m[0] if m[0].isalpha() else HIDDEN, text)

    def values(pairs: dict[str, str]) -> dict[str, str]:
        return {name: hidden(v) if _is_shown(name, v) else HIDDEN for name, v in pairs.items()}

    return replace(
        server,
        command=server.command and hidden(server.command),
        arguments=list(map(hidden, server.arguments)),
        url=server.url and hidden(server.url),
        environment=values(server.environment),
        headers=values(server.headers),
        auth=values(server.auth),
    )


def _is_shown(name: str, value: str) -> bool:
    return bool(_LOADERS.fullmatch(name)) or not _REFERENCE.sub("", _SCHEME.sub("", value)).strip()
