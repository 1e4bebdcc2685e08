"""Takes a prompt out of the tags that the agent wraps it in for the model."""

import re
from datetime import datetime
from typing import NamedTuple

from cursorkit.format.times import parse_prompt_time

TIME_TAG = "<timestamp>"
_OPENING, _CLOSING = "<user_query>", "</user_query>"
_TIME = re.compile(r"<timestamp>([^<]{0,200})</timestamp>")
_NOT_TYPED = re.compile(
    r"\s*(<(user_info|project_layout|rules|git_status|system[_-]reminder|attached_files|"
    r"(system|task|agent)_notification)[\s>]|\[Previous conversation summary\])"
)
_TITLE_LENGTH = 60
# Whatever might be a secret, or say that one follows. Titles are printed unmasked.
_ENDS_A_TITLE = re.compile(
    r"\S{31}|(?=\S*\d)\S{8}|\S*(=|://|\w:\S)|-\w|--|"
    r"\S*(pass|pwd|secret|token|key|auth|credential)\w*\W*:|bearer$|password$|is:$",
    re.IGNORECASE,
)


class Prompt(NamedTuple):
    text: str
    context: str = ""
    """What Cursor sent with it, such as attached files."""
    time: datetime | None = None
    is_typed: bool = True
    has_unread_time: bool = False


def unwrap_prompt(text: str) -> Prompt:
    start, end = text.find(_OPENING), text.rfind(_CLOSING)
    is_wrapped = start >= 0 and (end > start or text.lstrip().startswith("<"))
    if is_wrapped:
        end = end if end > start else len(text)
        before, after = text[:start], text[end + len(_CLOSING) :]
        typed, stamp = text[start + len(_OPENING) : end], _TIME.search(before)
        context = _TIME.sub("", before, count=1).strip() + "\n" + after.strip()
    elif stamp := _TIME.match(text):
        typed, context = text[stamp.end() :], ""
    else:
        return Prompt(text, is_typed=not _NOT_TYPED.match(text))
    time = stamp and parse_prompt_time(stamp[1])
    if stamp and not time:
        context = f"{stamp[1]}\n{context.strip()}"
    is_typed = is_wrapped or not _NOT_TYPED.match(typed)
    return Prompt(typed.strip(), context.strip(), time, is_typed, bool(stamp and not time))


def title_from(prompt: str) -> str | None:
    """The prompt's first words."""
    words, title = prompt[:1000].strip().partition("\n")[0].split(), ""
    for word in words:
        if not word.isascii() and not title and not any(map(str.isdigit, word)):
            word = word[: _TITLE_LENGTH // 2]  # some scripts have no spaces
        elif _ENDS_A_TITLE.match(word) or len(title) + len(word) > _TITLE_LENGTH:
            return f"{title}..." if title else None
        title = f"{title} {word}".lstrip()
    return title or None
