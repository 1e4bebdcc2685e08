"""Recognises and hides the secrets that Cursor itself stores, which no output may show."""

import re
from typing import Any

from cursorkit.format.keys import ENROLLED, family_name
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json

HIDDEN = "[hidden]"

_SECRET_KEYS = re.compile(
    r"cursorAuth/|secret://|mcpOAuth\.|telemetry\.|terminal\.history\.entries\.|"
    r"src\.vs\.platform\.reactivestorage\..*\.applicationUser$"
)
_SECRET_MEMBER_ENDINGS = (
    *("EncryptionKey", "apiKey", "accessKey", "secretKey", "accessToken", "refreshToken"),
    *("openAIBaseUrl", "authInfo"),
)
_KEYS_WITH_PRIVATE_NAMES = ("secret://", "mcpOAuth.", ENROLLED)
_UNPARSED_MEMBERS = {ending: re.compile(rf'{ending}\\*"\s*:') for ending in _SECRET_MEMBER_ENDINGS}


def is_secret_key(key: str) -> bool:
    """Returns True if the whole value of the row with this key is secret."""
    return _SECRET_KEYS.match(key) is not None


def is_secret_member(name: object) -> bool:
    """Returns True if Cursor keeps a secret in the JSON members that have this name."""
    if not isinstance(name, str):
        return False
    return name.endswith(_SECRET_MEMBER_ENDINGS) or name.startswith("telemetry.")


def names_secret_member(text: str) -> bool:
    """Returns True if the name of a secret member appears in unparsed JSON.

    This is for JSON that is too damaged, or too deeply nested, to be parsed.
    """
    return any(
        ending in text and member.search(text) for ending, member in _UNPARSED_MEMBERS.items()
    )


def printable_key(key: str) -> str:
    """Returns a row's key, with its end hidden if that holds a server's name or an account id."""
    if key.startswith(_KEYS_WITH_PRIVATE_NAMES):
        return f"{family_name(key)}{HIDDEN}"
    return key


class TreeMasker:
    """Makes a masked copy of a JSON value, and of any JSON that is nested in its strings.

    This class only walks the value. A subclass overrides the other methods to say what to mask.
    """

    def hides_member(self, name: str) -> bool:
        """Returns True if the whole value of an object's member is secret."""
        return False

    def looks_into(self, text: str) -> bool:
        """Returns True if a string may be JSON that has to be parsed to be masked."""
        return text[:1] in ("{", "[")

    def masked_name(self, name: str) -> str:
        """Masks the name of an object's member."""
        return name

    def masked_string(self, text: str, member: str) -> str:
        """Masks a string, given the name of the member that holds it."""
        return text

    def masked_array(self, items: list[Any], member: str) -> list[Any]:
        """Masks an array, given the name of the member that holds it."""
        return [self.masked(item, member) for item in items]

    def masked_object(self, value: Any) -> Any:
        """Masks a value that is not a string, an array or a JSON object."""
        return value

    def masked(self, value: Any, member: str = "") -> Any:
        """Returns a masked copy of a value. `member` is the name of the member that holds it."""
        if isinstance(value, dict):
            return {
                self.masked_name(name): (
                    HIDDEN if self.hides_member(name) else self.masked(item, name)
                )
                for name, item in value.items()
            }
        if isinstance(value, list):
            return self.masked_array(value, member)
        if type(value) is not str:
            return self.masked_object(value)
        if self.looks_into(value) and (nested := jsontext.try_parse(value)):
            masked_nested = self.masked(nested, member)
            if masked_nested != nested:
                value = jsontext.dumps(masked_nested)
        return self.masked_string(value, member)


class _MemberHider(TreeMasker):
    """Hides the values of Cursor's own secret members, and nothing else."""

    def hides_member(self, name: str) -> bool:
        return is_secret_member(name)


def hide_secret_members(value: Json) -> Json:
    """Returns a copy of a JSON value in which each of Cursor's own secret members is hidden."""
    return _MemberHider().masked(value)
