"""Keeps the Markdown of a message readable, and keeps it from reaching beyond the message.

Its HTML stays text, it loads no image, it links only to the web, its headings rank below ours,
and a code block that it leaves open is closed.
"""

import re
from collections.abc import Iterator

from cursorkit.output.text import escape_controls

_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})(.*)")
_HEADING = re.compile(r"^( {0,3})(#{1,6})(?= |$)")
_TICKS = re.compile(r"`+")
_LANGUAGE = re.compile(r"[\w+#-]{1,30}")
# Cursor cites code as `first line:last line:path` where a fence names its language.
_CITATION = re.compile(r"(\d+):(\d+):(.+)")
_INLINE = re.compile(
    r"(?P<kept>\\.|\]\(https?://[^\s<>`()\\\"'|]{1,2000}\))"
    r"|(?P<address>(?i:://|www\.))"
    r"|(?P<span>(?P<ticks>`++).{1,2000}?(?<!`)(?P=ticks)(?!`))"
    r"|`+|<|!(?=\[)|\][(:]"
)
_ACTIVE = re.compile(r"[\\`<\[\]]")


def fenced(text: str, language: str = "") -> str:
    """A code block that nothing in the text can end."""
    text = escape_controls(text).strip("\n")
    fence = "`" * max(3, 1 + max(map(len, _TICKS.findall(text)), default=0))
    return f"{fence}{language if _LANGUAGE.fullmatch(language) else ''}\n{text}\n{fence}"


def safe_markdown(text: str) -> str:
    return "\n".join(_blocks(iter(escape_controls(text).split("\n"))))


def _blocks(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        opening = _FENCE.fullmatch(line)
        if opening is None:
            line = _HEADING.sub(lambda match: match[1] + (match[2] + "##")[:6], line)
            # After a tab, a fence could open or not, depending on the list that it is in.
            yield _inline(line).replace("~~~", "\\~~~")
            continue
        indent, fence, info = opening.groups()
        body = []
        for inner in lines:
            if inner.strip().startswith(fence) and not inner.strip().strip(fence[0]):
                break
            body.append(inner.removeprefix(indent))
        if cited := _CITATION.fullmatch(info.strip()):
            yield f"\n{_escaped(cited[3])}, lines {cited[1]} to {cited[2]}:\n"
            info = cited[3].rpartition(".")[2]
        yield fenced("\n".join(body), info.strip())


def _escaped(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", text).replace("~", "\\~")


def _inline(line: str) -> str:
    # A span is safe only if every reader pairs its backticks as we do. One with a table's bar in
    # it is split, and a bare address can swallow the backtick that follows it.
    address_end = -1

    def replace(match: re.Match[str]) -> str:
        nonlocal address_end
        found = match[0]
        if match["address"]:
            address_end = match.end()
            return found
        is_swallowed = address_end >= 0 and " " not in line[address_end : match.start()]
        address_end = match.start() if is_swallowed else -1
        if is_swallowed and ("`" in found or "<" in found):
            return "".join(f"&#{ord(each)};" for each in found)
        if match["kept"]:
            return found
        if match["span"]:
            return _escaped(found) if "|" in found else found
        return f"]\\{found[1]}" if found[0] == "]" else "".join(f"\\{each}" for each in found)

    return _INLINE.sub(replace, line)
