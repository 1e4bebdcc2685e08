"""The secrets that Cursor itself stores, which no output may show."""

import re

from cursorkit.format.keys import ENROLLED, family_name
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json

HIDDEN = "[hidden]"

_SECRET_KEYS = re.compile(
    r"cursorAuth/|secret://|mcpOAuth\.|telemetry\.|terminal\.history\.entries\.|"
    r"src\.vs\.platform\.reactivestorage\..*\.applicationUser$"
)
_SECRET_MEMBERS = re.compile(
    r"(EncryptionKey|apiKey|accessKey|secretKey|accessToken|refreshToken|openAIBaseUrl|authInfo)$"
    r"|^telemetry\."
)
_MEMBER_NAME = re.compile(r'\b(\w{1,60})\\*"\s*:')


def is_secret_key(key: str) -> bool:
    """Whether a row's whole value is secret."""
    return _SECRET_KEYS.match(key) is not None


def is_secret_member(name: object) -> bool:
    return isinstance(name, str) and _SECRET_MEMBERS.search(name) is not None


def names_secret_member(text: str) -> bool:
    """For JSON that is too damaged, or too deep, to be taken apart."""
    return any(map(is_secret_member, _MEMBER_NAME.findall(text)))


def printable_key(key: str) -> str:
    """Some key names hold server names and account ids."""
    return (
        f"{family_name(key)}{HIDDEN}"
        if key.startswith(("secret://", "mcpOAuth.", ENROLLED))
        else key
    )


def hide_secret_members(value: Json) -> Json:
    """A copy with every secret member replaced, also in JSON that sits inside a string."""
    if isinstance(value, dict):
        return {
            name: HIDDEN if is_secret_member(name) else hide_secret_members(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [hide_secret_members(item) for item in value]
    if isinstance(value, str) and value[:1] in ("{", "[") and (inner := jsontext.try_parse(value)):
        hidden = hide_secret_members(inner)
        return value if hidden == inner else jsontext.dumps(hidden)
    return value
